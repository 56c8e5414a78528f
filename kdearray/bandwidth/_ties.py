"""Finding ties, which draw a bandwidth towards zero, by histograms that merge across chunks."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Across, Array, in_one_pass, library
from .._histograms import Contents, bin_of, flattened, histogram, maxima


def find_ties(points: Array, weights: Array, middle: Array, scale: Array) -> tuple[Array, Array]:
    """For each axis, the usual gap between tied values or else 0, and the commonest one's share."""
    xp, bins = library(points), 1025 if points.shape[-1] < 10_000 else 4097
    # Arithmetic on rounded values leaves them a few digits short of equal.
    slack = xp.epsilon(points) ** 0.7 * scale[..., None]

    def placed(points: Array, weights: Array) -> tuple[Array, Array]:
        points = points - middle[..., None]
        index = bin_of(points, -8 * scale[..., None], 8 * scale[..., None], bins)
        if weights is not None:
            index = library(index).where(weights[..., None, :] > 0, index, bins)
        return points, index

    def contents(points: Array, weights: Array) -> Contents:
        points, index = placed(points, weights)
        return Contents.of(index, points, bins + 1, [None, points])

    totals, low, high = in_one_pass(contents, (points, weights), Contents.merged)
    counts, sums = xp.unstack(totals, axis=-1)
    means, single = sums / xp.maximum(counts, 1.0), high - low <= slack

    # Among a few strays, the tied value is the one nearest to the bin's mean.
    def nearest(points: Array, weights: Array) -> _Nearest:
        xp, (points, index) = library(points), placed(points, weights)
        flat = flattened(index, bins + 1)
        apart = xp.abs(points - xp.look_up(xp.reshape(means, (-1,)), flat))
        least = -maxima(index, -apart, bins + 1)
        close = apart - xp.look_up(xp.reshape(least, (-1,)), flat) <= slack
        return _Nearest(least, histogram(index, xp.astype(close, points.dtype), bins + 1, points))

    def merge(parts: _Nearest, across: Across) -> _Nearest:
        least = across.min(parts.distance)
        return _Nearest(least, across.sum(parts.rows * (parts.distance - least <= slack)))

    ties = in_one_pass(nearest, (points, weights), merge).rows
    ties = xp.where(single | (ties > 2), ties, 0.0)
    ties = xp.where(ties > 1, ties, 0.0)[..., :bins]
    counts, means, single = counts[..., :bins], means[..., :bins], single[..., :bins]

    total = xp.sum(counts, axis=-1, keepdims=True)
    share = xp.sum(ties, axis=-1, keepdims=True) / total
    # Where most rows lie on several tied values, those are the lattice and the rest are strays.
    lattice = (share > 0.5) & (xp.count_nonzero(ties, axis=-1, keepdims=True) > 2)
    step = _median_gap(means, xp.where(lattice, ties, counts), single | lattice)
    commonest = xp.max(ties, axis=-1)
    return xp.where(share[..., 0] > 0.3, step, 0.0), xp.where(
        commonest > 4, commonest / total[..., 0], 0.0
    )


class _Nearest(NamedTuple):
    distance: Array
    rows: Array


def _median_gap(places: Array, counts: Array, single: Array) -> Array:
    """Between neighbouring occupied bins. One that holds several values counts as no gap."""
    xp = library(places)
    order = xp.argsort(xp.astype(counts == 0, xp.int8), axis=-1, stable=True)
    places, counts, single = (
        xp.take_along_axis(x, order, axis=-1) for x in (places, counts, single)
    )
    # A pair of neighbours counts as much as its rarer value, so that stragglers have no say.
    pairs = xp.minimum(counts[..., 1:], counts[..., :-1])
    real = single[..., 1:] & single[..., :-1] & (pairs > 0)
    gaps = xp.where(real, places[..., 1:] - places[..., :-1], 0.0)
    order = xp.argsort(gaps, axis=-1, stable=False)
    cumulative = xp.cumulative_sum(xp.take_along_axis(pairs, order, axis=-1), axis=-1)
    median = xp.count_nonzero(2 * cumulative < cumulative[..., -1:], axis=-1, keepdims=True)
    return xp.take_along_axis(gaps, xp.take_along_axis(order, median, axis=-1), axis=-1)[..., 0]
