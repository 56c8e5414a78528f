"""The two estimators."""

from __future__ import annotations

import numbers
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._backend import Array
from ..densities import KDE, Faces
from ._fitting import KernelEstimator
from ._sample import Sample, read_vector, read_weights


class KernelDensity(DensityMixin, KernelEstimator):
    """A kernel density estimate, with the options of `kdearray.kde` as its parameters.

    Attributes
    ----------
    density_
        The fitted kdearray density.
    bandwidth_
        The kernel's standard deviation along each working axis. With `zeros="faces"`, those are
        the axes of the face of most dimensions.
    degenerate_
        Whether the selector refused the data as constant, singular or too short. Each axis then
        has the normal reference bandwidth, with a deviation of one where it is constant.

    Examples
    --------
    >>> model = KernelDensity(0.1, support=(0, 1)).fit([[0.1], [0.2], [0.25], [0.7]])
    >>> model.score_samples([[-1], [0.2]]).round(3)
    array([ -inf, 0.914])
    """

    density_: KDE | Faces

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the density of the rows of `X`, and ignore `y`.

        Weights that are all whole numbers count repeated rows. Others are relative importances.
        """
        X = validate_data(self, X, dtype=np.float64)
        sample = Sample.of(X, sample_weight, self.adaptive).present()
        density = self._as_asked(sample)
        self.density_ = self._last_resort(sample) if density is None else density
        self.bandwidth_ = np.array(self.density_.bandwidth)
        self.degenerate_ = density is None
        return self

    def score_samples(self, X: Any) -> Array:
        """The log density at each row."""
        queries = self._queries(X)
        return np.asarray(self.density_.logpdf(queries))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The total log-likelihood of the rows, each multiplied by its weight."""
        logs = self.score_samples(X)
        weights = read_weights(sample_weight, len(logs))
        return float(np.sum(weights * np.where(weights > 0, logs, 0.0)))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw rows. `random_state` is None, an integer, a `RandomState` or a `Generator`."""
        check_is_fitted(self)
        if not isinstance(random_state, numbers.Integral | np.random.Generator):
            random_state = int(check_random_state(random_state).randint(2**31 - 1))
        return np.asarray(self.density_.sample(n_samples, random_state))


class KernelDensityClassifier(ClassifierMixin, KernelEstimator):
    """Bayes' rule on one kernel density estimate for each class.

    With `zeros="replace"` all classes share their detection limits. With `zeros="faces"` a class
    cannot have a pattern of zeros that none of its rows had.

    Parameters
    ----------
    priors
        The probability of each class, in sorted order. By default, their shares of the weight.
        The other parameters are the options of `kdearray.kde`.

    Attributes
    ----------
    classes_, priors_
        The sorted labels, and their prior probabilities.
    densities_
        A kdearray density for each class. One whose weights are all zero has None, and no prior.
    borrowed_
        For each class, whether the selector refused its rows as constant, singular or too few.
        It then has the bandwidth that `KernelDensity` gives to the rows of all classes together.

    Examples
    --------
    >>> model = KernelDensityClassifier(0.5).fit([[0], [1], [4], [5]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [3]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        bandwidth: Any = None,
        *,
        covariance: Any = None,
        kernel: Any = "gaussian",
        support: Any = None,
        boundary: Any = None,
        adaptive: Any = False,
        atoms: bool = False,
        tolerance: float | None = None,
        priors: Any = None,
    ) -> None:
        super().__init__(
            bandwidth,
            covariance=covariance,
            kernel=kernel,
            support=support,
            boundary=boundary,
            adaptive=adaptive,
            atoms=atoms,
            tolerance=tolerance,
        )
        self.priors = priors

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate each class's density.

        Weights that are all whole numbers count repeated rows. Others are relative importances.
        """
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        sample = Sample.of(X, sample_weight, self.adaptive)
        totals = np.bincount(labels, sample.weights)
        priors = _read_priors(self.priors, totals)

        sample, labels = self._zeros_replaced(sample.present()), labels[sample.weights > 0]
        members = {k: sample.take(labels == k) for k in np.flatnonzero(totals).tolist()}
        densities = {k: self._as_asked(rows) for k, rows in members.items()}
        refused = [k for k, density in densities.items() if density is None]
        if refused:
            pool = sample._replace(adaptive=False)
            lender = self._as_asked(pool) or self._last_resort(pool)
            densities |= {k: self._smoothed_like(lender, members[k]) for k in refused}

        self.classes_, self.priors_ = classes, priors
        self.densities_ = [densities.get(k) for k in range(len(classes))]
        self.borrowed_ = np.isin(np.arange(len(classes)), refused)
        return self

    def _zeros_replaced(self, sample: Sample) -> Sample:
        """Heights can be compared only if every class moves a query's zeros to the same place."""
        if getattr(self.support, "zeros", None) != "replace":
            return sample
        probe = self._probe(sample)
        if probe.filling is None:
            return sample
        return sample._replace(points=probe.data, filling=probe.filling)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which stays accurate where that underflows."""
        queries = self._queries(X)
        with np.errstate(divide="ignore"):
            log_priors = np.log(self.priors_)
        joint = np.tile(log_priors, (len(queries), 1))
        for k, density in enumerate(self.densities_):
            if density is not None:
                joint[:, k] += np.asarray(density.logpdf(queries))
        # A row that no class can produce is no evidence for any of them.
        joint[~np.isfinite(joint.max(axis=1))] = log_priors
        return log_softmax(joint, axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability at each row: the priors, where every density is zero."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class at each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]


def _read_priors(priors: Any, totals: Array) -> Array:
    """The priors of classes with these total weights. One with no weight gets none."""
    if priors is None:
        return totals / totals.sum()
    given = read_vector(priors, "priors", len(totals), "class")
    if not np.isclose(given.sum(), 1):
        raise ValueError(f"`priors` add up to {given.sum():g}. Divide them by their sum.")
    kept = np.where(totals > 0, given, 0.0)
    if not kept.any():
        raise ValueError("Every class has a prior or a weight of zero. Give one of them both.")
    return kept / kept.sum()
