"""Estimates of where the work lies, from samples of the points. They steer only the speed."""

from __future__ import annotations

from .._backend import Array, library
from ._problem import Operands

# Centres within about this many bandwidths of a query count towards a Gaussian sum.
_REACH = 7.0


def estimate_median(points: Array) -> Array:
    """(b, d, 1): a point amid the data that outliers cannot move, as they would the mean."""
    xp = library(points)
    sample = xp.sort(xp.stop_gradient(_thinned(points, 128)), axis=-1, stable=False)
    return sample[:, :, sample.shape[-1] // 2, None]


def near_share(operands: Operands, distance: float) -> Array:
    """The share of pairs that lie this close."""
    queries, centres = _thinned(operands.queries, 32), _thinned(operands.centres, 64)
    return library(queries).mean(_close(operands, queries, centres, distance), axis=None)


def best_place(operands: Operands, untried: Array, distance: float) -> tuple[Array, Array]:
    """Where the `untried` queries within `distance` have the most pairs, and how many in all."""
    xp, (members, length) = library(untried), untried.shape
    stretches = min(64, length)
    stride = -(-length // stretches)
    padded = xp.concat([untried, xp.zeros_like(untried[:, : stretches * stride - length])], axis=-1)
    padded = xp.astype(xp.reshape(padded, (members, stretches, stride)), xp.int8)
    picked = xp.argmax(padded, axis=-1) + stride * xp.count_up(stretches, untried)
    queries = xp.take_rows(operands.queries, picked)

    stands_for = xp.astype(xp.count_nonzero(padded, axis=-1), queries.dtype)
    near = xp.mean(_close(operands, queries, _thinned(operands.centres, 256), _REACH), axis=-1)
    pairs = stands_for * near * operands.centres.shape[-1]
    shares = _close(operands, queries, queries, distance) * pairs[:, None, :]
    best = xp.argmax(xp.sum(shares, axis=-1), axis=-1, keepdims=True)
    pivot, shares = xp.take_rows(queries, best), xp.take_rows(shares.mT, best)
    total = xp.sum(shares, axis=1, keepdims=True)
    apart = xp.where(shares.mT > 0, queries - pivot, 0.0)
    return pivot + apart @ (shares / xp.maximum(total, 1.0)), xp.sum(total, axis=None)


def nearest_to_data(operands: Operands) -> Array:
    """(b, few): for each of a few centres, the index of the nearest query."""
    xp, centres = library(operands.queries), _thinned(operands.centres, 4)[:, :, :4]
    apart = (operands.whiten(operands.queries - x[..., None]) for x in xp.unstack(centres, axis=-1))
    return xp.stack([xp.argmin(xp.sum(x * x, axis=1), axis=-1) for x in apart], axis=-1)


def within(operands: Operands, apart: Array, distance: float) -> Array:
    """Whether (b, d, rows) differences are this short along every whitened axis."""
    xp = library(apart)
    return xp.max(xp.abs(operands.whiten(apart)), axis=1) < distance


def _thinned(points: Array, count: int) -> Array:
    # An odd step does not fall in with data that alternates between groups.
    return points[:, :, :: max(points.shape[-1] // count, 4) | 1]


def _close(operands: Operands, points: Array, others: Array, distance: float) -> Array:
    """(b, points, others), one or zero."""
    xp, apart = library(points), points[:, :, :, None] - others[:, :, None, :]
    near = within(operands, xp.reshape(apart, (*apart.shape[:2], -1)), distance)
    return xp.astype(xp.reshape(near, (apart.shape[0], *apart.shape[2:])), points.dtype)
