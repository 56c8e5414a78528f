"""The bandwidths that cross-validation searches among, and how a loss varies over them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from .._backend import Array, library
from .._matrices import identity, split_covariance, square_root
from .._search import positive_matrix, pull_back
from ._rules import normal_factor
from ._selector import Spread

if TYPE_CHECKING:
    from ..densities import KDE, Symmetric


# With ties, nothing narrower than this share of the reference is believed.
_TIED = 0.05


class Family(NamedTuple):
    """Parameters are logarithms relative to the normal reference: of one factor, of one for each
    axis, or of a matrix. Each axis's bandwidth is then held between its limits.
    """

    density: KDE
    reference: Array  # (*batch, d)
    #: The square root of the reference's correlation for a full matrix, or else None.
    root: Array
    least: Array
    most: Array
    #: (*batch, 1): whether the data has many ties.
    tied: Array
    #: (*batch, 1): about one over the density's height, to make a squared error a pure number.
    volume: Array

    @staticmethod
    def of(density: KDE, spread: Spread, matrix: str) -> Family:
        xp, dimension, chart = library(spread.points), density.dimension, spread.model.chart
        middle, scale = spread.robust(1.349)
        floor = scale * spread.floor(middle, scale)
        tied = xp.all(floor > 0, axis=-1, keepdims=True)
        narrowest = xp.where(
            floor > 0 if matrix == "diagonal" else tied, _TIED, xp.full_like(floor, 1e-9)
        )
        if not chart.has_axes and dimension > 1:
            floor, scale = xp.zeros_like(floor), spread.deviation
        most = _widest(spread.model, scale)
        if matrix == "scalar" and dimension > 1:
            logs = xp.sum(xp.log(scale), axis=-1) + xp.linalg.slogdet(spread.correlation)[1] / 2
            scale = xp.exp(logs / dimension)[..., None] * xp.ones_like(scale)
            floor = xp.max(floor, axis=-1, keepdims=True)
            most = xp.min(most, axis=-1, keepdims=True)
        reference = scale * normal_factor(spread)
        least = xp.minimum(xp.maximum(floor, narrowest * reference), most / 2)
        root = square_root(spread.correlation) if matrix == "full" else None
        volume = xp.prod(scale, axis=-1, keepdims=True)
        # Not at the middle itself, which an atom may put on a bound.
        typical = spread.middle[..., None]
        log_jacobian = chart.log_jacobian(typical + spread.model.observations.origin)
        volume = volume if log_jacobian is None else volume * xp.exp(-log_jacobian)
        return Family(density, reference, root, least, most, tied, xp.stop_gradient(volume))

    def at(self, parameters: Array) -> KDE:
        xp = library(parameters)
        if self.root is None:
            width, correlation = xp.exp(parameters), None
        else:
            matrix = positive_matrix(parameters, self.root.shape[-1])
            width, correlation = split_covariance(self.root @ matrix @ self.root)
            # Rounding must never make it singular.
            correlation += 100 * xp.epsilon(width) * (identity(width) - correlation)
        width = xp.minimum(xp.maximum(width * self.reference, self.least), self.most)
        return self.density.with_trial(width, correlation)

    def gradient(self, parameters: Array, trial: KDE, slopes: Array) -> Array:
        """From a loss's slopes at `trial`, as `_losses.Score` gives them."""
        xp, width = library(parameters), trial.smoothing.width
        if self.root is None:
            each = xp.where((width > self.least) & (width < self.most), -slopes, 0.0)
            return xp.sum(each, axis=-1, keepdims=True) if parameters.shape[-1] == 1 else each
        if trial.smoothing.correlation is None:
            slopes = slopes[..., None] * identity(width)
        slopes = xp.reshape(slopes, self.root.shape) @ xp.linalg.inv(self._whitener(parameters)).mT
        return pull_back(self._whitener, parameters, slopes)

    def thickness(self, parameters: Array) -> Array:
        """(*batch,): how many times wider than it may be a full matrix is, at its narrowest.

        Tied rows reward a kernel that collapses onto a line.
        """
        xp = library(parameters)
        if self.root is None:
            return xp.full_like(parameters[..., 0], math.inf)
        matrix = positive_matrix(xp.stop_gradient(parameters), self.root.shape[-1])
        variance = xp.linalg.eigvalsh(xp.where(xp.isfinite(matrix), matrix, 0.0))[..., 0]
        least = xp.where(
            self.tied[..., 0], _TIED, xp.full_like(variance, xp.epsilon(matrix) ** 0.5)
        )
        return xp.sqrt(xp.nonnegative(variance)) / least

    def _whitener(self, parameters: Array) -> Array:
        smoothing = self.at(parameters).smoothing
        mix, inverse = smoothing.whitening()[0], self.reference / smoothing.width
        return (identity(inverse) if mix is None else mix) * inverse[..., None, :]


def _widest(density: Symmetric, like: Array) -> Array:
    """Beyond these, reflection has nothing left to change, or negative reflection would fail."""
    xp, reach = library(like), min(density.kernel.half_width, 3)
    axes = zip(density.chart.bounds, density.chart.mirrors, strict=True)
    widest = [(0.999 if mirror.negative else 2) * (hi - lo) / reach for (lo, hi), mirror in axes]
    if density.factors is None:
        return xp.constant(widest, like)
    # The limit is infinite on an open axis, where its gradient would be NaN.
    factor = xp.stop_gradient(xp.max(density.factors, axis=-1, keepdims=True))
    return xp.constant(widest, like) / factor
