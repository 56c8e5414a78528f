"""Histograms of (..., n) rows, one for each leading index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ._backend import Across, Array, library


class Contents(NamedTuple):
    """What each bin holds. It merges across chunks of the data."""

    #: (..., bins, k): the totals of k kinds of weight.
    totals: Array
    low: Array
    high: Array

    @staticmethod
    def of(index: Array, points: Array, bins: int, weights: Sequence[Array]) -> Contents:
        totals = [histogram(index, each, bins, points) for each in weights]
        low, high = -maxima(index, -points, bins), maxima(index, points, bins)
        return Contents(library(points).stack(totals, axis=-1), low, high)

    def merged(self, across: Across) -> Contents:
        return Contents(across.sum(self.totals), across.min(self.low), across.max(self.high))


def bin_of(points: Array, low: Array, high: Array, bins: int, all_inside: bool = False) -> Array:
    """Which of the bins that are centred from `low` to `high` each point is in, or else `bins`."""
    xp = library(points)
    position = points - low
    position /= xp.where(high > low, high - low, 1.0)
    position *= bins - 1
    position += 0.5
    if not all_inside:
        position = xp.where((points >= low) & (points <= high), position, float(bins))
    return xp.as_index(position)


def histogram(index: Array, weights: Array, bins: int, like: Array) -> Array:
    """(..., bins) from (..., n)."""
    xp, flat = library(index), flattened(index, bins)
    blank = xp.filled((math.prod(index.shape[:-1]) * bins,), 0.0, like)
    if weights is not None:
        totals = xp.scatter_add_many(blank, flat, xp.broadcast_to(weights, index.shape))
    elif index.shape[-1] * xp.epsilon(like) <= 2:
        totals = xp.scatter_add(blank, flat, 1.0)
    else:  # float32 stops counting at 2**24
        counts = xp.scatter_add(xp.astype(blank, flat.dtype), flat, xp.ones_like(flat))
        totals = xp.astype(counts, like.dtype)
    return xp.reshape(totals, (*index.shape[:-1], bins))


def flattened(index: Array, bins: int) -> Array:
    xp, count = library(index), math.prod(index.shape[:-1])
    if count == 1:
        return index
    return index + bins * xp.reshape(xp.count_up(count, index), (*index.shape[:-1], 1))


def maxima(index: Array, values: Array, bins: int) -> Array:
    """(..., bins), with -inf in the empty ones."""
    xp, shape = library(values), (*index.shape[:-1], bins)
    blank = xp.filled((math.prod(shape),), -math.inf, values)
    found = xp.scatter_max(blank, flattened(index, bins), xp.broadcast_to(values, index.shape))
    return xp.reshape(found, shape)
