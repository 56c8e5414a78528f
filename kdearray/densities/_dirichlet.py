"""The Dirichlet distribution, and its fits by moments and by maximum likelihood."""

from __future__ import annotations

import math
from typing import Any, Literal

from .. import _statistics
from .._backend import (
    Array,
    Value,
    as_floats,
    column_names,
    compiled,
    describe,
    forbid,
    library,
    row_labels,
)
from .._observations import Observations, Precise, observe, read_data
from .._parts import Groups, explained, membership
from .._stirling import dirichlet_entropy, dirichlet_maximum, log_power, log_ratio, stirling
from ..boundary import Proportions, as_chart
from ..supports import Simplex
from ._beta import Beta
from ._density import Density
from ._dirichlets import Dirichlets
from ._layout import Layout


class Dirichlet(Dirichlets):
    """The density on the simplex proportional to ∏ x^(α-1). Leading axes of `alpha` make a batch.

    It has one mode, and its parts are correlated only through their sum.
    """

    alpha: Array

    def __init__(self, alpha: Any, measure: Literal["lebesgue", "aitchison"] = "lebesgue") -> None:
        shapes = as_floats(alpha, "alpha")
        if shapes.ndim == 0 or shapes.shape[-1] < 2:
            raise ValueError(f"`alpha` needs a shape for each of two or more parts, not {alpha!r}.")
        names = row_labels(alpha) if shapes.ndim == 1 else column_names(alpha)
        chart = Proportions(Simplex(measure), shapes.shape[-1])
        Value.__init__(self, chart, Layout(False, names), _checked(shapes))

    @staticmethod
    def fit(
        data: Any, method: Literal["moments", "mle"] = "moments", weights: Any = None
    ) -> Dirichlet:
        """Fit to compositions of shape (n, D) or (*batch, n, D), in any unit.

        "moments" matches the means and the sum of the variances, and accepts zeros. "mle"
        maximises the likelihood, which is more efficient but refuses them.
        """
        if method not in ("moments", "mle"):
            raise ValueError(f"Unknown method {method!r}. Use 'moments' or 'mle'.")
        rows, _ = read_data(data)
        chart = Proportions(Simplex(), as_chart("simplex", None, rows.shape[-1]).columns)
        with explained(rows, weights, data, zeros=False):
            observations = observe(rows, weights, chart, data)
        return Dirichlet(_fit(observations, method=method)).evolve(
            layout=Layout(False, column_names(data))
        )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.alpha.shape[:-1])

    def _rows(self) -> tuple[Array, Array]:
        return self.alpha[..., None] - 1, library(self).ones_like(self.alpha[..., :1])

    def _shapes(self) -> tuple[Array, Array]:
        return self.alpha[..., None], self._rows()[1]  # α - 1 would round a small shape away

    def _log_density(self, points: Precise, log_jacobian: Array, inside: Array) -> Array:
        xp, x, alpha = library(self), points.head, self.alpha[..., None]
        total = xp.sum(alpha, axis=-2, keepdims=True)
        means = alpha / total
        # About the mean, as for `Beta`. The excesses add up to zero but for the closure's rounding.
        terms = log_power(alpha - 1, x, means, x - means) - total * (x - means)
        at_mean = stirling(total) + (self.dimension / 2) * xp.log(total / (2 * math.pi))
        at_mean = at_mean[..., 0, :] - xp.sum(stirling(alpha) + xp.log(means) / 2, axis=-2)
        logs = at_mean + xp.sum(terms, axis=-2)
        # Where a pole meets a zero, the sum of their powers decides. Aitchison's Jacobian wins.
        edge = xp.any(xp.isinf(terms), axis=-2)
        power = xp.sum(xp.where(x == 0, alpha - 1, 0.0), axis=-2)
        pole = (power < 0) & (log_jacobian is None)
        return xp.where(edge, xp.where(pole, math.inf, xp.full_like(logs, -math.inf)), logs)

    def _entropy(self) -> Array:
        xp, entropy = library(self), dirichlet_entropy(self.alpha)
        if self.support.measure == "lebesgue":
            return entropy
        total = xp.sum(self.alpha, axis=-1, keepdims=True)
        logs = xp.special("digamma", self.alpha) - xp.special("digamma", total)
        return entropy - xp.sum(logs, axis=-1) - 0.5 * math.log(self.chart.columns)

    def _grouped(self, groups: Groups) -> Density:
        members = library(self).constant(membership(groups, self.chart.columns).T, self.alpha)
        return Dirichlet(self.alpha @ members, self.support.measure)

    def _share(self) -> Density:
        return Beta(self.alpha[..., 0], self.alpha[..., 1])

    def __repr__(self) -> str:
        return f"Dirichlet(alpha={describe(self.alpha)})"


@compiled
def _checked(alpha: Array) -> Array:
    message = "The shapes of a Dirichlet distribution must be positive and finite."
    total = library(alpha).sum(alpha, axis=-1, keepdims=True)
    return forbid(~((alpha > 0) & (total < math.inf)), message, 1 * alpha, 1)


@compiled
def _fit(observations: Observations, *, method: str) -> Array:
    xp, offsets, weights = library(observations), observations.present, observations.weights
    shares = offsets + observations.origin
    mean = _statistics.mean(shares, weights)
    middle, variance, _ = _statistics.moments(offsets, weights, xp.ones_like(mean[..., None]))
    deviations = offsets - middle[..., None]
    variance = xp.sum(variance, axis=-1, keepdims=True)
    message = "Cannot fit a Dirichlet distribution to constant data. It needs two distinct rows."
    mean = forbid(~(variance > (4 * xp.epsilon(mean)) ** 2), message, mean, 1)
    if method == "moments":
        message = "{count} part(s) are zero in every row, so they have no shape. Drop them."
        mean = forbid(mean == 0, message, mean, 1)
        total = xp.sum(mean * (1 - mean), axis=-1, keepdims=True) / variance - 1
        message = (
            "No Dirichlet distribution has these moments: the rows vary too much. "
            'Use method="mle", or a kernel estimate.'
        )
        return mean * forbid(~(total > 0), message, total, 1)
    message = (
        "The compositions have {count} zero(s), where the likelihood is zero or unbounded. "
        'Use method="moments", or a kernel estimate.'
    )
    zero = shares == 0 if weights is None else (shares == 0) & (weights > 0)[..., None, :]
    mean = forbid(zero, message, mean, 2)
    logs = _statistics.mean(log_ratio(shares, mean[..., None], deviations), weights)
    return dirichlet_maximum(mean, logs)
