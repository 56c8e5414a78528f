"""The kernel candidate in several dimensions, which keeps the data's covariance."""

from __future__ import annotations

import math

from .._backend import Array, library
from ._rows import Rows, with_ridge

# In deviations of the data, and times n^(-1/(d+4)).
_WIDTHS = (0.35, 0.6, 1.0, 1.6)
# The most rows that a kernel is scored at.
_PROBES = 1024


def best_kernel(
    every: Rows, rows: Rows, index: Array, floor: Array, bulk: Array, rival: Array, cost: float
) -> tuple[Array, Array, Array]:
    """The score, centres and covariance of the best Gaussian kernel, by leaving one out.

    The centres of the bulk are drawn in, so that the estimate has the data's own covariance.
    """
    xp, d = library(floor), rows.z.shape[0]
    mass, mean, _, scatter = rows.moments(bulk[None, :] * rows.weights)
    covariance = with_ridge(scatter[0, ...] / mass, 1 / rows.size**2)
    blur, apart = rows.blurs(bulk * rows.weights) / mass, every.z - mean.mT
    # Rows are in order of distance, so each is as much in the bulk as the next one that was fitted.
    nearby = xp.searchsorted(index, xp.count_up(apart.shape[-1], index))
    bulk = xp.take(bulk, xp.minimum(nearby, index.shape[0] - 1))
    probes, chosen = rows.thinned(_PROBES)
    own = xp.take(index, chosen)

    def shrunk(h: Array) -> tuple[Array, Array]:
        return xp.sqrt(1 - h * h * bulk) * apart, h * h * covariance + blur

    def score(h: Array) -> Array:
        logs = _left_out(*shrunk(h[0]), every.weights, xp.take(apart, own, axis=-1), own)
        logs = xp.logaddexp(logs, xp.take(floor, chosen)) - xp.take(rival, chosen)
        # The rival's values take out most of the probes' noise. A wide kernel is mostly the
        # fitted normal, which has seen the row, so it pays that share of the cost.
        return rival @ rows.weights + logs @ probes.weights * rows.size / probes.size - h * cost

    widths = xp.minimum(xp.constant(_WIDTHS, floor) * every.size ** (-1 / (d + 4)), 0.95)
    scores = xp.map_blocks(score, (widths,), 1, axis=0)
    centres, covariance = shrunk(xp.take(widths, xp.argmax(scores)[None])[0])
    return xp.max(scores, axis=0), centres + mean.mT, covariance


def _left_out(
    centres: Array, covariance: Array, weights: Array, points: Array, own: Array
) -> Array:
    """The log estimate at each point, without the centre in its entry of `own`."""
    xp, root = library(centres), library(centres).linalg.cholesky(covariance)
    centres, points = (xp.linalg.inv(root) @ x for x in (centres, points))
    heights = xp.log(weights) - xp.sum(centres * centres, axis=0) / 2
    rank = xp.count_up(centres.shape[-1], own)

    def block(points: Array, own: Array) -> Array:
        exponents = points.mT @ centres + heights
        values, shift = xp.shifted_decay(xp.where(own[:, None] == rank, -math.inf, exponents))
        return xp.log(xp.sum(values, axis=-1)) + shift

    logs = xp.map_blocks(block, (points, own), max(xp.tile_size(1) // centres.shape[-1], 4))
    rest = xp.maximum(xp.sum(weights, axis=0) - xp.take(weights, own), 1e-9)
    volume = xp.sum(xp.log(xp.linalg.diagonal(root) * math.sqrt(2 * math.pi)), axis=0)
    # Far out, the expanded square cancels. It can never be right above the kernel's own height.
    return xp.minimum(logs - xp.sum(points * points, axis=0) / 2 - xp.log(rest), 0.0) - volume
