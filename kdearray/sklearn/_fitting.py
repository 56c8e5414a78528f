"""From a weighted sample to a density, with a bandwidth even where a selector refuses."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._backend import Array
from .._kde import kde
from ..densities import KDE, Faces
from ..densities._strata import Face
from ..supports import Periodic, Simplex
from ._sample import Sample

# Counts are written out as up to this many rows, or this many for each row given if that is more.
_MOST_ROWS, _MOST_REPEATS = 100_000, 10
# How a selector's error begins when the data is constant, singular or too short.
_REFUSAL = "Cannot choose a bandwidth"


class KernelEstimator(BaseEstimator):
    """The options of `kdearray.kde`, and how they turn a sample into a density."""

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
    ) -> None:
        self.bandwidth = bandwidth
        self.covariance = covariance
        self.kernel = kernel
        self.support = support
        self.boundary = boundary
        self.adaptive = adaptive
        self.atoms = atoms
        self.tolerance = tolerance

    def _queries(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _support(self) -> Any:
        """The densities go by position, so detection limits by name become limits by index."""
        limits = getattr(self.support, "detection_limit", None)
        if not limits or not isinstance(limits[0], tuple):
            return self.support
        places = {name: k for k, name in enumerate(getattr(self, "feature_names_in_", ()))}
        by_index = tuple((places.get(part, part), limit) for part, limit in limits)
        return dataclasses.replace(self.support, detection_limit=by_index)

    def _kde(self, sample: Sample, bandwidth: Any = None, covariance: Any = None) -> KDE | Faces:
        density = kde(
            sample.points,
            bandwidth,
            covariance=covariance,
            kernel=self.kernel,
            weights=None if np.all(sample.weights == 1) else sample.weights,
            support=self._support(),
            boundary=self.boundary,
            adaptive=sample.adaptive,
            atoms=self.atoms,
            tolerance=self.tolerance,
        )
        return density if sample.filling is None else density.evolve(filling=sample.filling)

    def _probe(self, sample: Sample) -> KDE:
        """An estimate that only serves to read the data."""
        # A narrow kernel fits between any bounds.
        probe = self._kde(sample._replace(adaptive=False), 1e-12)
        if not isinstance(probe, Faces):
            return probe
        # Faces lend each other a bandwidth, so a sample that a selector refuses has only one.
        (inner,) = (face.inner for face in probe.components if face.inner is not None)
        assert isinstance(inner, KDE)
        return inner

    def _as_asked(self, sample: Sample) -> KDE | Faces | None:
        """The density that the options ask for, or None if the selector refuses the sample."""
        try:
            if sample.counted and self._selects():
                return self._from_counts(sample)
            return self._kde(sample, self.bandwidth, self.covariance)
        except ValueError as error:
            if str(error).startswith(_REFUSAL):
                return None
            raise

    def _selects(self) -> bool:
        named = isinstance(self.bandwidth, str) or callable(self.bandwidth)
        return self.covariance is None and (self.bandwidth is None or named)

    def _from_counts(self, sample: Sample) -> KDE | Faces:
        """Selectors would take counts for importances, so they are shown the repeated rows."""
        excess = sample.size / max(_MOST_ROWS, _MOST_REPEATS * len(sample.points))
        if excess <= 1:
            return self._kde(sample.repeated(sample.weights), self.bandwidth)
        thinned = sample.repeated(np.ceil(sample.weights / excess))._replace(adaptive=False)
        return self._smoothed_like(self._kde(thinned, self.bandwidth), sample)

    def _smoothed_like(self, model: KDE | Faces, sample: Sample) -> KDE | Faces:
        """The sample's density at another one's bandwidth. That one has all the sample's faces."""
        if isinstance(model, Faces):
            density = self._kde(sample._replace(adaptive=False), 1.0)
            assert isinstance(density, Faces)
            faces = (_face_like(face, model, sample.adaptive) for face in density.components)
            return density.evolve(components=tuple(faces))
        # Not every kernel takes a matrix, nor every support a width for each axis.
        widths, matrix = np.asarray(model.bandwidth), np.asarray(model.covariance)
        if np.array_equal(matrix, np.diag(np.diag(matrix))):
            if np.ptp(widths) == 0:
                return self._kde(sample, widths.flat[0])
            if not isinstance(model.support, Simplex):
                return self._kde(sample, widths)
        return self._kde(sample, covariance=matrix)

    def _last_resort(self, sample: Sample) -> KDE | Faces:
        """The normal reference rule without correlations, which any sample allows."""
        probe = self._probe(sample)
        centres = np.asarray(probe.centres)
        # Measured from one of its values, a constant column is exactly zero.
        points = centres - centres[0]
        for k, axis in enumerate(() if isinstance(probe.support, Simplex) else probe.support):
            if isinstance(axis, Periodic):
                points[:, k] = _unwrapped(points[:, k], sample.weights, axis.hi - axis.lo)
        deviations = points - np.average(points, axis=0, weights=sample.weights)
        variance = np.average(deviations**2, axis=0, weights=sample.weights)
        noise = 0.0
        if isinstance(probe.support, Simplex):  # axes mean nothing, and log-ratios are rounded
            variance, noise = variance.mean(), 1e-24
        factor = (4 / ((probe.dimension + 2) * sample.size)) ** (1 / (probe.dimension + 4))
        return self._kde(sample, factor * np.sqrt(np.where(variance > noise, variance, 1.0)))


def _face_like(face: Face, model: Faces, adaptive: bool) -> Face:
    """With the kernel that the model has on the same face."""
    own, lent = face.inner, model.faces[face.present][1]
    if not (isinstance(own, KDE) and isinstance(lent, KDE)):  # a vertex
        return face
    return face.evolve(inner=own.replace(covariance=lent.covariance, adaptive=adaptive))


def _unwrapped(values: Array, weights: Array, period: float) -> Array:
    """Moved by whole periods to lie nearest to their circular mean."""
    mean = np.angle(weights @ np.exp(2j * np.pi * values / period)) / (2 * np.pi)
    return values - period * np.round(values / period - mean)
