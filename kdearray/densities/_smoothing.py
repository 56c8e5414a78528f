"""The size and shape of the kernel: reading it, checking it, and whitening by it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._backend import Array, Value, as_floats, forbid, library, static
from .._matrices import (
    block,
    identity,
    invert_square_root,
    is_singular,
    pick,
    split_covariance,
)
from ..boundary import Chart
from ..kernels import Kernel


class Smoothing(Value):
    """H = diag(σ)·R·diag(σ). A kernel is a product over axes after whitening by diag(σ)·R^½."""

    #: (*batch, d): σ times `unit`.
    width: Array
    #: (*batch, d, d), or None for uncorrelated axes.
    correlation: Array
    #: Other than one only for the naive estimator, whose half-width has to be kept exactly.
    unit: float = static(default=1.0)

    @staticmethod
    def of(covariance: Array) -> Smoothing:
        width, correlation = split_covariance(covariance)
        return Smoothing(width, correlation if width.shape[-1] > 1 else None)

    @property
    def bandwidth(self) -> Array:
        return self.width / self.unit

    @property
    def covariance(self) -> Array:
        sigma = self.bandwidth
        correlation = identity(sigma) if self.correlation is None else self.correlation
        return sigma[..., :, None] * sigma[..., None, :] * correlation

    @property
    def suits_numpy(self) -> bool:
        return True

    def refreshed(self) -> Smoothing | None:
        xp, width, correlation = library(self), self.width, self.correlation
        sound = width is None or xp.surely((width > 0) & (width < math.inf))
        sound = sound and (correlation is None or xp.surely(xp.isfinite(correlation)))
        return self if sound else None

    def along(self, axes: tuple[int, ...]) -> Smoothing:
        correlation = self.correlation if len(axes) > 1 else None
        correlation = None if correlation is None else block(correlation, axes, axes)
        return self.evolve(width=pick(self.width, axes, -1), correlation=correlation)

    def scale(self, kernel: Kernel) -> Array:
        """The unit of the kernel's profile along each axis."""
        return (
            self.width if kernel.radius == self.unit else self.width * (kernel.radius / self.unit)
        )

    def whitening(self) -> tuple[Array, Array]:
        """R^-½ or None, and the logarithm of det R^½ as (*batch, 1) or 0."""
        if self.correlation is None:
            return None, 0.0
        inverse_root, log_determinant = invert_square_root(self.correlation)
        return inverse_root, log_determinant[..., None]


def uncorrelated(smoothing: Smoothing, axes: Sequence[int], method: str) -> Smoothing:
    """Refuse a correlation between any of these axes and another."""
    if smoothing.correlation is None:
        return smoothing
    allowed = apart_from(axes, smoothing.correlation)
    message = (
        f"{method} cannot take an axis that is correlated with another. "
        'Give a bandwidth for each axis, or use the Gaussian kernel with boundary="reflect".'
    )
    width = forbid(smoothing.correlation != allowed, message, smoothing.width, 2)
    free = smoothing.width.shape[-1] - len(axes)
    return smoothing.evolve(width=width, correlation=smoothing.correlation if free > 1 else None)


def apart_from(axes: Sequence[int], correlation: Array) -> Array:
    """The correlation with these axes set apart from all others."""
    xp = library(correlation)
    free = xp.constant([float(k not in axes) for k in range(correlation.shape[-1])], correlation)
    return correlation * xp.maximum(free[:, None] * free, identity(correlation))


OUT_OF_RANGE = (
    "The bandwidth is too near the limits of its float type. Rescale the data, or use float64."
)

#: Stands in until a bandwidth has been given or chosen.
UNSET = Smoothing(None, None)


def read(bandwidth: Any, covariance: Any, batch: tuple[int, ...], chart: Chart) -> Array:
    """Whichever option is given, as an array of a shape that will broadcast."""
    dimension = len(chart.mirrors)
    if covariance is not None:
        given = as_floats(covariance, "the covariance")
        square = (dimension, dimension)
        if (given.shape[-2:] or (1, 1)) != square or not _fits(given.shape, (*batch, *square)):
            raise ValueError(
                f"The covariance has shape {given.shape}, but must be {(*batch, *square)}."
                + " Its axes are the D - 1 log-ratio coordinates." * (not chart.has_axes)
            )
        return given
    given = as_floats(bandwidth, "the bandwidth")
    if given.ndim == 0:
        return given
    if batch and given.ndim == 1:
        raise ValueError(
            "A 1-D bandwidth is ambiguous for a batch. Give bandwidth[:, None] for one value per "
            "member, or bandwidth[None, :] for one per axis."
        )
    if not _fits(given.shape, (*batch, dimension)):
        raise ValueError(
            f"The bandwidth has shape {given.shape}, but must be a number or broadcast to "
            f"{(*batch, dimension)}. A full matrix goes in `covariance`."
        )
    if not chart.has_axes and given.shape[-1] > 1:
        raise ValueError(
            "On the simplex a bandwidth for each axis would depend on the order of the parts. "
            "Give one number, or `covariance` in log-ratio coordinates."
        )
    return given


def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(given in (1, size) for given, size in pairs)


def from_bandwidth(given: Array, correlation: Array, shape: tuple[int, ...]) -> Smoothing:
    xp = library(given)
    width = xp.filled(shape, 1.0, given) * given
    message = "The bandwidth must be positive and finite, but {count} value(s) are not."
    if not xp.surely(usable := (width > 8 / xp.largest(width)) & (width < xp.largest(width) / 64)):
        width = forbid(~((width > 0) & (width < math.inf)), message, width, 1)
        width = forbid(~usable, OUT_OF_RANGE, width, 1)
    return Smoothing(width, correlation)


def squarable(smoothing: Smoothing) -> Smoothing:
    """For kernels that count in units of b = bandwidth²."""
    xp, width = library(smoothing), smoothing.width
    lost = xp.abs(xp.log(width)) > 0.45 * math.log(xp.largest(width))
    return smoothing.evolve(width=forbid(lost, OUT_OF_RANGE, width, 1))


def from_covariance(given: Array, shape: tuple[int, ...]) -> Smoothing:
    xp = library(given)
    matrix = xp.broadcast_to(given, (*shape, shape[-1]))
    width, correlation = split_covariance(matrix)
    skew = xp.abs(matrix - matrix.mT) / width[..., :, None] / width[..., None, :]
    # Loose enough for a finite difference in one entry, and for rounding in float32.
    message = "The covariance must be symmetric. If this is a factor L of it, pass L @ L.T."
    width = forbid(skew > 1e-3, message, width, 2)
    message = "The covariance must be finite and positive definite. Check its eigenvalues."
    width = forbid(is_singular(correlation), message, width, 0)
    return Smoothing(width, correlation if shape[-1] > 1 else None)
