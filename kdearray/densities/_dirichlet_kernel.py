"""The estimate with the Dirichlet kernel (Aitchison and Lauder 1985): mean Dirichlet(x; 1 + X/b).

With b = bandwidth², a kernel has about that standard deviation in every direction of 2√x.
"""

from __future__ import annotations

import math
from typing import Any

from .. import _statistics
from .._backend import Array, Even, compiled, library, static
from .._matrices import gather
from ..boundary import LogRatio, Proportions
from ..kernels import Asymmetric, gaussian
from ..supports import Simplex
from ..transforms import helmert
from ._dirichlets import Dirichlets, log_dirichlet_sum
from ._kernel import KDE
from ._probability import choose_rows
from ._smoothing import Smoothing, squarable
from ._symmetric import Symmetric

# Cross-validation scores as many rows as keep it to this many pairs, and never fewer than these.
_PAIRS, _ROWS = 2**25, 256


class DirichletKDE(Dirichlets, KDE):
    chart: Proportions = static()
    kernel: Asymmetric = static()

    isotropic = True
    tolerance = KDE.tolerance
    _origin = KDE._origin

    def symmetric(self) -> Symmetric:
        xp, rows, parts = library(self), self.observations, self.chart.columns
        shares = rows.points
        roots = xp.where(shares > 0, xp.sqrt(xp.where(shares > 0, shares, 1.0)), 0.0)
        points = xp.constant(2 * helmert(parts), roots) @ roots
        rows = rows.placed_at(points, xp.zeros_like(points[..., :1]))
        chart = LogRatio(Simplex("aitchison"), parts)
        return Symmetric(chart, self.layout, rows, self.smoothing, None, gaussian, None)

    def with_smoothing(self, bandwidth: Any, covariance: Any) -> KDE:
        if covariance is not None:
            raise ValueError("The Dirichlet kernel has one width. Give `bandwidth`, a number.")
        return super().with_smoothing(bandwidth, covariance)

    def _usable(self, correlation: Array) -> Array:
        return None

    def _checked(self, smoothing: Smoothing) -> Smoothing:
        return squarable(smoothing)

    def _rows(self) -> tuple[Array, Array]:
        shares = self.observations.points
        return shares / self.smoothing.bandwidth[..., :1, None] ** 2, self.weights

    def left_out(self, slopes: bool) -> tuple[Array, Array]:
        shares = self.observations.points
        rows = library(self).count_up(self.observations.size, shares)
        return self._without(rows, shares, _statistics.sum_of_others(self.weights)), None

    def _outlier_heights(self) -> Array:
        return _inside_heights(self)

    def _without(self, rows: Array, shares: Array, rest: Array) -> Array:
        logs = log_dirichlet_sum(shares, *self._rows(), None, self.tolerance, rows)
        return logs - library(self).log(rest)

    def search_loss(self) -> Array:
        """The likelihood loss that the selector minimises.

        Rows are scored `_just_inside`. Of many, an evenly spread choice keeps the time linear.
        """
        xp, size, weights = library(self), self.observations.size, self.weights
        shares = self.observations.points
        moved, rest = _just_inside(shares), _statistics.sum_of_others(weights)
        rows = xp.count_up(size, shares)
        if (count := max(_PAIRS // size, _ROWS)) < size:
            # In an order that follows neither that of the rows nor that of the parts.
            order = xp.argsort(xp.sum(shares * shares, axis=-2), axis=-1, stable=False)
            ordered = xp.take_along_axis(xp.stop_gradient(weights), order, axis=-1)
            picked = choose_rows(Even(xp, shares, 0), count, shares, ordered)
            rows = xp.take_along_axis(order, picked, axis=-1)
            moved, rest = gather(moved, rows), xp.take_along_axis(rest, rows, axis=-1)
            weights = xp.take_along_axis(weights, rows, axis=-1)
            weights = weights / xp.stop_gradient(weights) / count
        return -xp.sum(
            xp.where(weights > 0, self._without(rows, moved, rest), 0.0) * weights, axis=-1
        )


def _just_inside(shares: Array) -> Array:
    """Zeros moved off the edge, on which only rows with the same zeros would count."""
    xp = library(shares)
    least = xp.min(xp.where(shares > 0, shares, math.inf), axis=-1, keepdims=True)
    least = xp.where(least < math.inf, least, xp.min(least, axis=-2, keepdims=True))
    moved = xp.where(shares > 0, shares, xp.minimum(0.65 * least, 0.1 / shares.shape[-2]))
    return moved / xp.sum(moved, axis=-2, keepdims=True)


@compiled
def _inside_heights(density: DirichletKDE) -> Array:
    rows = density.observations
    moved, rest = _just_inside(rows.points), _statistics.sum_of_others(density.weights)
    logs = density._without(library(rows).count_up(rows.size, moved), moved, rest)
    log_jacobian = density.chart.log_jacobian(moved)
    return logs if log_jacobian is None else logs + log_jacobian
