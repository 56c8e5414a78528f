"""The mixture of fitted families that `kdearray.estimate` makes in several dimensions."""

from __future__ import annotations

from typing import Self

import numpy as np

from .. import _order
from .._backend import Array, library, match, static
from .._parts import Groups, membership
from ..boundary import LogRatio
from ..transforms import helmert
from ._choice import Choice
from ._density import Density
from ._filling import Filling
from ._mixture import Mixture
from ._peaks import Footholds
from ._sampled import smoothed
from ._summaries import DRAWS, Nodes


class Blend(Choice, Mixture):
    """Its components have heavy tails and many scales, so its integrals go by its own draws."""

    #: (*batch, components): how many densities each one is a mixture of.
    sizes: Array
    candidates: tuple[str, ...] = static()
    filling: Filling | None = None

    def _labels(self) -> list[str]:
        sizes = np.reshape(library(self).to_numpy(self.sizes), (-1, len(self.candidates)))
        pairs = zip(self.candidates, sizes.max(axis=0), strict=True)
        return [f"mixture of {size:.0f} {name}" if size > 1 else name for name, size in pairs]

    def _logpdf(self, queries: Array) -> Array:
        if self.filling is not None:
            queries = self.filling.applied(match(queries, self.shares))
        return super()._logpdf(queries)

    def _for_picture(self, tolerance: float) -> Self:
        return super()._for_picture(tolerance).evolve(filling=None)

    def _nodes(self, fine: bool = False) -> Nodes:
        if self.chart.columns > 1:
            return self._drawn_nodes(heights=True)
        offsets, weights = self._at_quantiles(DRAWS // 16)
        weights = weights / library(self).sum(weights, axis=-1, keepdims=True)
        return Nodes(offsets, weights, self._logpdf(offsets))

    def _mean(self) -> Array:
        return super()._mean() if self.chart.has_axes else Density._mean(self)

    def _covariance(self) -> Array:
        return super()._covariance() if self.chart.has_axes else Density._covariance(self)

    def _points(self) -> Nodes:
        return self._drawn_nodes(heights=False)

    def _footholds(self) -> list[Footholds]:
        chart = self.chart if self.chart.has_axes else LogRatio(self.support, self.chart.columns)
        draws = self._even_draws(1024)
        starts = draws if chart.has_axes else chart.forward(np.maximum(draws, 1e-300))[0]
        low, high = np.quantile(starts, [0.25, 0.75], axis=-1)
        return [Footholds(chart, starts, np.diag(0.1 * (high - low)))]

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        xp = library(self)
        ends = _order.outermost(self._even_draws(8192)[..., : self.dimension, :], None, 3e-4)
        ends = xp.reshape(ends, (-1, self.dimension, 2))
        low, high = xp.min(ends[..., 0], axis=0), xp.max(ends[..., 1], axis=0)
        margin, frame = (high - low) / 20, xp.constant(self.chart.frame, low)
        ends = xp.stack([low - margin, high + margin], axis=-1)
        return xp.minimum(xp.maximum(ends, frame[:, :1]), frame[:, 1:])

    def _finest_step(self) -> Array:
        ends = self._extent(())
        return (ends[:, 1] - ends[:, 0]) / {1: 2048, 2: 256}.get(self.dimension, 64)

    def _grouped(self, groups: Groups) -> Density:
        xp, parts = library(self), self.chart.columns
        members = xp.constant(membership(groups, parts), self.shares)
        result: Density
        if all(len(group) == 1 for group in groups):
            result = super()._grouped(groups)
        else:
            chart = LogRatio(self.support, len(groups))
            sums = xp.maximum(members @ self._even_draws(4 * DRAWS), 1 / xp.largest(members) ** 0.9)
            result = smoothed(xp.constant(helmert(len(groups)), sums) @ xp.log(sums), chart)
        if self.filling is None:
            return result
        kept = xp.sum(members @ self._even_draws(256), axis=-2, keepdims=True)
        filling = self.filling.grouped(members, xp.mean(kept, axis=-1, keepdims=True))
        return result.evolve(filling=filling)

    def _share(self) -> Density:
        return super()._share().evolve(filling=None)

    def _contrast(self, weights: tuple[float, ...]) -> Density:
        return super()._contrast(weights).evolve(filling=None)
