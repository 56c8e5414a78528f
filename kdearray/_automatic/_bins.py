"""One column of data as counts in cells. Nothing else in a 1-D fit sees the rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _order, _statistics
from .._backend import Array, library
from .._histograms import histogram
from .._quadrature import rank_in
from ..densities._ruler import Bridged, Ruler, resized

#: Cells in which ties are found, and cells of the result.
FINE, TABLE = 8192, 1024
# A prime, so that ties at simple fractions of the scale do not fall on edges.
_ZOOM = 1009


class Cells(NamedTuple):
    """Even in u = arcsinh z. For the last three, see `Ruler.geometry`."""

    counts: Array
    u: Array
    z: Array
    y: Array
    from_lower: Array
    from_upper: Array

    @staticmethod
    def of(ruler: Ruler, edges: Array, counts: Array, size: int) -> Cells:
        xp, edges = library(edges), edges[:: TABLE // size]
        u = (edges[1:] + edges[:-1]) / 2
        merged = xp.sum(xp.reshape(counts, (size, -1)), axis=1)
        return Cells(merged, u, xp.sinh(u), *ruler.geometry(xp.sinh(u)))

    def log_widths(self) -> Array:
        """In x, up to a constant."""
        xp = library(self.u)
        return xp.log(xp.cosh(self.u)) + self.from_lower + self.from_upper


def _gaps(t: Array, weights: Array, first: Array, last: Array) -> tuple[Array, Array]:
    """`Bridged.before` and `after`, for the gaps around seven even cuts."""
    xp, size = library(t), _statistics.effective_size(t, weights)
    cuts = first + (last - first) * xp.constant(np.arange(1, 8)[:, None] / 8, t)
    low = xp.max(xp.where(t <= cuts, t, first), axis=1)
    high = xp.min(xp.where(t >= cuts, t, last), axis=1)
    runs = xp.concat([low, last]) - xp.concat([first, high])  # negative where two cuts share a gap
    solid = xp.sum(xp.nonnegative(runs), axis=0)
    # Among a few rows, chance alone makes wide gaps. An outlier or two must stay far away.
    share = _statistics.mean(xp.astype(t < cuts, t.dtype), weights)
    vast = (runs[:-1] >= 0) & (solid > 0) & (high - low > solid * (6 + (50 / size) ** 3))
    vast &= size * xp.minimum(share, 1 - share) > 2.5
    before = xp.stack([(low + high) / 2, xp.where(vast, high - low - solid, 1.0)])  # room for tails
    kept = xp.where(vast, solid / 4, 1.0)
    return before, xp.stack([resized(before[0, :], before, xp.stack([low, kept])), kept])


def binned(x: Array, weights: Array, ruler: Ruler) -> tuple[Bridged, Array, Array, Array]:
    """The ruler fitted to the data, the cells' edges and counts, and z for each bound.

    Counts add up to the effective size. Rows on a bound are spread over the half of the way from
    it to the nearest other row.
    """
    xp, on_bounds = library(x), [x == end for end in (ruler.lower, ruler.upper)]
    inside = ~(on_bounds[0] | on_bounds[1])
    t = _in_blocks(ruler.forward, x if xp.surely(inside) else xp.where(inside, x, ruler.pivot))
    first, last = (end[0, ...] for end in _statistics.extremes(t[None, :]))
    # The search is slow, so look first. Rows on a bound need true logarithms, and rule it out.
    span = xp.where(last > first, last - first, 1.0)
    coarse = _masses(
        _in_blocks(lambda t: xp.as_index((t - first) / span * 31 + 0.5), t), None, 32, t
    )
    sparse, none = xp.all(inside) & (xp.count_nonzero(coarse) <= 12), xp.filled((2, 7), 1.0, t)

    def bridged() -> tuple[Array, Array, Array]:
        before, after = _gaps(t, weights, first, last)
        return resized(t, before, after), before, after

    t, before, after = xp.cond(sparse, bridged, lambda: (t, none, none))
    first, last = (resized(end, before, after) for end in (first, last))
    if not xp.surely(inside):
        t = xp.where(on_bounds[0], first - 3, xp.where(on_bounds[1], last + 3, t))
    centre, scale = _centre_and_scale(t, weights)

    def to_u(t: Array) -> Array:
        return xp.asinh(xp.clip((t - centre) / scale, -1e8, 1e8))

    start, stop = to_u(xp.min(t, axis=0)) - 0.6, to_u(xp.max(t, axis=0)) + 0.6
    cell = _in_blocks(lambda t: xp.as_index((to_u(t) - start) * (FINE / (stop - start))), t)
    cell = cell if xp.surely(inside) else xp.where(inside, cell, FINE)
    below, distortion = _without_rounding(_masses(cell, weights, FINE + 1, t)[:FINE])

    edges = start + (stop - start) * xp.constant(np.linspace(0, 1, TABLE + 1), x)
    t = centre + scale * xp.sinh(edges)
    stand_ins = []
    for marks, end, sign in zip(on_bounds, (first, last), (1, -1), strict=True):
        share = _mean(xp.astype(marks, x.dtype), weights)
        below = below + sign * share * xp.exp(xp.minimum(sign * (t - end) + math.log(2), 0.0))
        # Among the rows that were spread, or else within 2% of the way to the middle.
        stand_ins.append(xp.where(share > 0, end - 1.5 * sign, centre - 4 * sign))
    # Coarse rounding hides detail, so it counts as less data.
    size = 1 / (1 / _statistics.effective_size(x, weights) + 0.05 * distortion)
    counts = size * xp.nonnegative(below[1:] - below[:-1])
    gaps = (xp.stack([g[0, :] - centre, g[1, :]]) / scale for g in (before, after))
    return (
        Bridged(ruler.lower, ruler.upper, ruler.pivot, centre, scale, ruler.bounded, *gaps),
        edges,
        counts,
        (xp.concat(stand_ins) - centre) / scale,
    )


def interpolate(x: Array, knots: Array, values: Array) -> Array:
    """Along straight lines, and level beyond the ends."""
    xp, piece = library(x), rank_in(knots[1:-1], x)
    (low, high), (first, last) = ([xp.take(y, piece + k) for k in (0, 1)] for y in (knots, values))
    return first + (last - first) * xp.clip(
        (x - low) / xp.where(high > low, high - low, 1.0), 0.0, 1.0
    )


def _in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    """A chain of elementwise steps, kept within the cache."""
    return library(x).map_blocks(function, (x,), library(x).rows_at_once)


def _mean(values: Array, weights: Array) -> Array:
    return _statistics.mean(values[None, :], weights)


def _masses(index: Array, weights: Array, bins: int, like: Array) -> Array:
    found = histogram(index, weights, bins, like)
    return found / index.shape[-1] if weights is None else found


def _centre_and_scale(t: Array, weights: Array) -> tuple[Array, Array]:
    """About the median and 0.7 of the IQR, from histograms that close in on them."""
    xp, v = library(t), np.linspace(-1, 1, 2 * _ZOOM + 1)[1::2]
    nodes, levels = xp.constant(v / (1 - np.abs(v)), t), xp.constant([[0.2], [0.45], [0.7]], t)

    def zoom(state: tuple[Array, ...]) -> tuple[Array, ...]:
        rounds, centre, scale, _ = state

        def cell(t: Array) -> Array:
            position = ((t - centre) / (scale + xp.abs(t - centre)) + 1) * (_ZOOM / 2)
            return xp.as_index(xp.minimum(xp.nonnegative(position), _ZOOM - 1.0))

        masses = _masses(_in_blocks(cell, t), weights, _ZOOM, t)
        below = xp.cumulative_sum(masses, include_initial=True)
        below = xp.minimum(xp.maximum(below, levels), levels + 0.1)
        quartiles = (below[:, 1:] - below[:, :-1]) @ nodes / 0.1
        width = quartiles[2:] - quartiles[:1]
        return (
            rounds + 1,
            centre + scale * quartiles[1:2],
            scale * xp.maximum(0.7 * width, 1 / _ZOOM),
            width,
        )

    mean = _mean(t, weights)
    start = xp.indices(0, t), mean, _mean(xp.abs(t - mean), weights), xp.zeros_like(mean)
    # One round is enough unless there are gross outliers. Four fail if half of the rows are tied.
    _, centre, scale, width = xp.while_loop(lambda s: (s[0] < 4) & (s[3][0] <= 0.05), zoom, start)

    def unresolved() -> tuple[Array, Array]:
        """They also fail if an outlier lies 1e13 deviations away."""
        low, high = _order.quartiles(t[None, :], weights)
        return (
            xp.where(high > low, (low + high) / 2, centre),
            xp.where(high > low, 0.7 * (high - low), _mean(xp.abs(t - centre), weights)),
        )

    return xp.cond(width[0] > 0.05, lambda: (centre, scale), unresolved)


def _without_rounding(masses: Array) -> tuple[Array, Array]:
    """The mass below each edge of the table, with each occupied cell spread halfway to the next.

    Also a measure of how much that may have distorted each row's likelihood.
    """
    xp = library(masses)
    rank = xp.constant(np.arange(FINE), masses)
    seen = xp.cumulative_sum(xp.astype(masses > 0, masses.dtype))
    index, occupied = rank_in(seen, rank + 1), rank < seen[-1]
    masses = xp.where(occupied, xp.take(masses, xp.minimum(index, FINE - 1)), 0.0)
    at = xp.astype(index, masses.dtype)
    gaps = xp.where(occupied[1:], at[1:] - at[:-1], FINE / 8)
    left, right = xp.concat([gaps[:1], gaps]), xp.concat([gaps, gaps[-1:]])
    right = xp.where(rank == seen[-1] - 1, left, right)
    left, right = xp.minimum(left, 1.5 * right), xp.minimum(right, 1.5 * left)
    knots = xp.where(
        occupied[:, None], xp.stack([at + (1 - left) / 2, at + (1 + right) / 2], axis=1), 2.0 * FINE
    )
    below = xp.cumulative_sum(masses, include_initial=True)
    steps = xp.reshape(xp.stack([below[:-1], below[1:]], axis=1), (-1,))
    edges = xp.constant(np.arange(0, FINE + 1, FINE // TABLE), masses)
    return interpolate(edges, xp.reshape(knots, (-1,)), steps), xp.sum(
        masses[:-2] * masses[1:-1] * masses[2:], axis=0
    )
