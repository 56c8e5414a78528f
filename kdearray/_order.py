"""Quantiles of weighted rows, from histograms, which merge across chunks of the data.

Points are (*batch, d, n) with no NaN. Weights are (*batch, n) and add up to one, or are None.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from . import _statistics
from ._backend import Array, in_one_pass, is_chunked, library
from ._histograms import Contents, bin_of, histogram

# Up to this size, sorting is much quicker where it need not be compiled.
_SORTED = 4096
#: The points' extremes, if those are known.
_Ends = tuple[Array, Array] | None


def quartiles(points: Array, weights: Array, extremes: _Ends = None) -> tuple[Array, Array]:
    """Each (*batch, d). They are exactly equal where the middle half of the data is tied.

    With weights, a quantile is the average of the empirical quantile function over a window of
    one effective observation. That is symmetric, ignores the order of ties, and is continuous as
    a weight falls to zero.
    """
    xp, size = library(points), points.shape[-1]
    if weights is None:
        k, quarters = divmod(size - 1, 4)
        ranks = (k, k + bool(quarters), size - 1 - k - bool(quarters), size - 1 - k)
        if size <= _SORTED and not xp.traces and not is_chunked(points):
            ordered = xp.sort(points, axis=-1, stable=False)
            a, b, c, d = [ordered[..., rank] for rank in ranks]
        else:
            found = reaching(points, None, xp.constant(ranks, points) + 1, extremes)
            a, b, c, d = xp.unstack(found, axis=-1)
        return a + (b - a) * (quarters / 4), d + (c - d) * (quarters / 4)

    width = 1 / _statistics.effective_size(points, weights)
    starts = xp.constant([0.25, 0.75], points) * (1 - width)
    levels = xp.concat([starts, starts + width], axis=-1)[..., None, :]
    ends = reaching(points, weights, levels, extremes)
    results = []
    for k in (0, 1):
        first, last = ends[..., k, None], ends[..., k + 2, None]
        rise = xp.where(points >= last, last, xp.where(points <= first, first, points)) - first
        gap = (last - first)[..., 0]
        mean_rise = (
            _statistics.mean(rise, weights) - (1 - starts[..., k, None] - width) * gap
        ) / width
        # Tied values must give exactly that value, whatever the rounding in the weights.
        slack = xp.epsilon(points) ** 0.5 * gap
        value = xp.where(mean_rise >= gap - slack, last[..., 0], first[..., 0] + mean_rise)
        results.append(xp.where(mean_rise <= slack, first[..., 0], value))
    return results[0], results[1]


def outermost(points: Array, weights: Array, tail: float) -> Array:
    """(*batch, d, 2): the points beyond which at most this share lies, on either side."""
    size = points.shape[-1]
    skipped = math.floor(tail * size)
    levels = (skipped + 1, size - skipped) if weights is None else (tail, 1 - tail)
    return reaching(points, weights, library(points).constant(levels, points))


class _Bracket(NamedTuple):
    low: Array
    high: Array
    #: The weight that has to be gathered from `low` on.
    needed: Array
    rounds: Array


def reaching(points: Array, weights: Array, levels: Array, extremes: _Ends = None) -> Array:
    """(*batch, d, levels): the first points whose cumulative weight, or count, reaches `levels`."""
    xp = library(points)
    if weights is None and xp.prefers_sorting:
        ordered = xp.sort(xp.stop_gradient(points), axis=-1, stable=False)
        quantiles = xp.look_up(ordered, xp.minimum(xp.as_index(levels), points.shape[-1]) - 1)
    else:
        quantiles = _search_histograms(points, weights, levels, extremes)
    if not xp.differentiates(points):
        return quantiles
    # The result moves with the points that it was picked from.
    is_selected = xp.astype(points[..., None, :] == quantiles[..., None], points.dtype)
    if weights is not None:
        is_selected = is_selected * (xp.stop_gradient(weights) > 0)[..., None, None, :]
    motion = (points - xp.stop_gradient(points))[..., None, :]
    return quantiles + xp.sum(is_selected * motion, axis=-1) / xp.sum(is_selected, axis=-1)


def _search_histograms(points: Array, weights: Array, levels: Array, extremes: _Ends) -> Array:
    """Each round takes a histogram of a bracket, and narrows that to the points of one bin."""
    xp, (*outer, size) = library(points), points.shape
    shape, bins = (math.prod(outer), levels.shape[-1]), min(max(size // 4, 64), 4096)
    rows, masses = xp.stop_gradient((points, weights))
    ends = xp.stop_gradient(extremes) or _statistics.extremes(rows)
    if not is_chunked(points):
        rows, masses = _flat(rows, masses)

    def narrow_chunks(bracket: _Bracket) -> _Bracket:
        """The ends of every bin, taken with its weight, spare a second pass."""

        def contents(rows: Array, masses: Array) -> Contents:
            rows, masses = _flat(rows, masses)
            index = bin_of(rows, bracket.low[..., None], bracket.high[..., None], bins)
            return Contents.of(index, rows, bins + 1, [masses])

        totals, low, high = in_one_pass(contents, (rows, masses), Contents.merged)
        chosen, needed = _next_bin(totals[..., :bins, 0], bracket.needed)
        low, high = (xp.take_along_axis(x, chosen, axis=-1)[..., 0] for x in (low, high))
        return _Bracket(low, high, needed, bracket.rounds + 1)

    def narrow(bracket: _Bracket) -> _Bracket:
        nonlocal rows, masses
        low, high = bracket.low[..., None], bracket.high[..., None]
        index = bin_of(rows, low, high, bins, bracket.low.shape != shape)
        totals = histogram(index, masses, bins + 1, rows)[..., :bins]
        chosen, needed = _next_bin(totals, bracket.needed)
        inside = index == chosen
        if not xp.traces and size > _SORTED:  # later rounds need only these rows

            def kept(index: Array, _: tuple[Array, ...]) -> tuple[Array, ...]:
                real = (index < rows.shape[-1])[:, None, :]
                taken = [
                    None if x is None else xp.take_rows(x, index) for x in (rows, inside, masses)
                ]
                return xp.where(real, taken[0], math.inf), taken[1] & real, taken[2]

            rows, inside, masses = xp.over_selected(
                xp.any(inside, axis=1), kept, (rows, inside, masses), size
            )
        return _Bracket(
            xp.min(xp.where(inside, rows, math.inf), axis=-1),
            xp.max(xp.where(inside, rows, -math.inf), axis=-1),
            needed,
            bracket.rounds + 1,
        )

    low, high = (xp.reshape(end, (-1, 1)) for end in ends)
    if xp.traces:
        low, high = xp.broadcast_to(low, shape), xp.broadcast_to(high, shape)
    needed = xp.reshape(xp.broadcast_to(xp.stop_gradient(levels), (*outer, shape[1])), shape)
    quantiles = xp.while_loop(
        lambda b: xp.any(b.low < b.high, axis=None) & (b.rounds < 400),
        narrow_chunks if is_chunked(points) else narrow,
        _Bracket(low, high, needed, xp.indices(0, points)),
    ).low
    return xp.reshape(xp.broadcast_to(quantiles, shape), (*outer, shape[1]))


def _flat(points: Array, weights: Array) -> tuple[Array, Array]:
    """(axes of all members, 1, n)."""
    xp, shape = library(points), (-1, 1, points.shape[-1])
    if weights is not None:
        weights = xp.reshape(xp.broadcast_to(weights[..., None, :], points.shape), shape)
    return xp.reshape(points, shape), weights


def _next_bin(totals: Array, needed: Array) -> tuple[Array, Array]:
    """The bin in which the weight reaches `needed`, and how much is needed from there on."""
    xp = library(totals)
    cumulative = xp.cumulative_sum(totals, axis=-1)
    needed = xp.minimum(needed, cumulative[..., -1])[..., None]
    chosen = xp.count_nonzero((cumulative < needed) | (cumulative == 0), axis=-1, keepdims=True)
    return chosen, needed[..., 0] - xp.max(xp.where(cumulative < needed, cumulative, 0.0), axis=-1)
