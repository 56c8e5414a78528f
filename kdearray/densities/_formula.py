"""Densities that are given by formulas in working coordinates. The support is dealt with here."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from .._backend import Array, Even, Random, compiled_if_needed, library, match, move
from .._observations import Precise
from . import _derivatives, _probability
from ._density import Density
from ._summaries import DRAWS, Nodes


class Formula(Density):
    #: The highest order of derivative that a stencil gets right in float32.
    orders_in_single: ClassVar[int] = 2

    @abstractmethod
    def _log_density(self, points: Precise, log_jacobian: Array, inside: Array) -> Array:
        """(*batch, m), from (d, m) or (*batch, d, m).

        Where `inside` is false, the points are stand-ins whose values will be dropped. The
        log-Jacobian is added afterwards, and is given only to show where accuracy matters.
        """

    def _box_mass(self, lows: Array, highs: Array) -> Array:
        """`_box` between offsets, which are infinite at and beyond the bounds."""
        raise NotImplementedError

    def _draw_offsets(self, random: Random, size: int) -> Array:
        shares = random.uniform((*self.batch_shape, size))
        return self._offsets_at(shares)[..., None, :]

    def _smooth_over(self, axis: int, x: Array) -> Array:
        """The length over which the density may change much, at these values of one column."""
        raise NotImplementedError

    def _harmless(self) -> Array:
        """(*batch, d, 1): offsets that are cheap to evaluate."""
        return library(self).zeros_like(self._origin)

    def _logpdf(self, queries: Array) -> Array:
        """The chart runs in the queries' library, which may be more precise."""
        like, queries = self.first_array(), self._widened(queries)
        points, log_jacobian, inside = self.chart.locate(queries)
        outside = None
        if inside is not None:
            outside = match(_probability.nan_if_missing(queries) - math.inf, like)
            inside = move(inside, like)
        if log_jacobian is not None:
            log_jacobian = match(log_jacobian, like)
        return _on_support(self, Precise.of(points, like), log_jacobian, inside, outside)

    def _cdf(self, queries: Array, upper: bool) -> Array:
        return _tail_at(self, self._placed(queries), upper=upper)

    def _prepared_cdf(self, upper: bool) -> Callable[[Array], Array]:
        tail = self._tail(upper)
        return lambda points: _within_bounds(self, tail, self._placed(points), upper)

    def _box(self, lows: Array, highs: Array) -> Array:
        return _box_between(self, self._placed(lows), self._placed(highs))

    def _derivatives(self, queries: Array, wanted: tuple[tuple[int, ...], ...]) -> list[Array]:
        return _derivatives.by_stencil(self, queries, wanted)

    def _draw(self, random: Random, size: int) -> Array:
        return self._to_points(self._draw_offsets(random, size))

    def _at_offsets(self, offsets: Array) -> Array:
        return self._log_density(Precise(offsets + self._origin, None), None, None)

    def _nodes(self, fine: bool = False) -> Nodes:
        xp, like = library(self), self.first_array()
        if self.chart.columns > 1:
            offsets = self._draw_offsets(Even(xp, like, len(self.batch_shape)), DRAWS)
            weights = xp.ones_like(offsets[..., 0, :])
        else:
            offsets, weights = self._at_quantiles(DRAWS)
        return self._as_nodes(offsets, weights, self._at_offsets(offsets))

    def _as_nodes(self, offsets: Array, weights: Array, log_heights: Array) -> Nodes:
        """From working coordinates, and relative weights."""
        xp = library(offsets)
        log_jacobian = self.chart.log_jacobian(offsets + self._origin)
        if log_jacobian is not None and log_heights is not None:
            log_heights = xp.where(log_heights > -math.inf, log_heights + log_jacobian, -math.inf)
        weights = weights / xp.sum(weights, axis=-1, keepdims=True)
        return Nodes(self._to_points(offsets), weights, log_heights)

    def _widened(self, queries: Array) -> Array:
        like, source = self.first_array(), library(queries)
        if queries.dtype is like.dtype or source.epsilon(queries) <= library(like).epsilon(like):
            return queries
        return source.astype(queries, source.float64)

    def _placed(self, queries: Array) -> tuple[Precise, Array]:
        """The results of `Box.place`, for a compiled function."""
        like = self.first_array()
        points, side = self._needs_axes("box").place(self._widened(queries))
        return Precise.of(points, like), None if side is None else match(side, like)

    def _offsets(self, placed: tuple[Precise, Array]) -> Array:
        points, side = placed
        offsets = points.minus(self._origin)
        return offsets if side is None else library(side).where(side == 0, offsets, side * math.inf)


@compiled_if_needed
def _on_support(
    density: Formula, points: Precise, log_jacobian: Array, inside: Array, outside: Array
) -> Array:
    values = density._log_density(points, log_jacobian, inside)
    if log_jacobian is not None:
        values = values + log_jacobian
    if inside is not None:
        values = library(values).where(inside, values, outside)
    return density._guard(values)


@compiled_if_needed
def _tail_at(density: Formula, placed: tuple[Precise, Array], *, upper: bool) -> Array:
    return _within_bounds(density, density._tail(upper), placed, upper)


def _within_bounds(
    density: Formula, tail: Callable[[Array], Array], placed: tuple[Precise, Array], upper: bool
) -> Array:
    xp, (points, side) = library(density), placed
    offsets = points.minus(density._origin)
    if side is not None:
        offsets = xp.where(side == 0, offsets, xp.stop_gradient(density._harmless()))
    masses = tail(offsets[..., 0, :])
    masses = xp.where(masses < 0, 0.0, xp.where(masses > 1, 1.0, masses))
    if side is not None:
        side = side[..., 0, :]
        masses = xp.where(side == 0, masses, (1 - side if upper else 1 + side) / 2)
    return density._guard(masses)


@compiled_if_needed
def _box_between(density: Formula, *corners: tuple[Precise, Array]) -> Array:
    xp = library(density)
    ends = xp.broadcast_arrays(*map(density._offsets, corners))
    masses = density._box_mass(*(xp.where(xp.isnan(end), math.inf, end) for end in ends))
    return density._guard(xp.where(masses < 0, 0.0, xp.where(masses > 1, 1.0, masses)))
