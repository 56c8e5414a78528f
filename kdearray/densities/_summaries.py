"""Moments, entropy and levels, as sums over weighted points that stand for a density."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _statistics
from .._backend import Array, compiled_if_needed, forbid, library
from .._quadrature import rank_in
from ..boundary import Chart
from ._probability import arrange_shares, read_shares

if TYPE_CHECKING:
    from ._density import Density

#: How many evenly spread draws stand for a density that quadrature cannot take.
DRAWS = 2**16

_NO_GRADIENT = (
    "Levels are quantiles of heights at fixed points, so their gradient would be wrong. "
    "Use jax.lax.stop_gradient on the density."
)
_OUT_OF_RANGE = (
    "{count} level(s) lie beyond the range of this float type, as they do with very many columns. "
    "Use `level(p, log=True)`, and compare it with `logpdf`."
)


class Nodes(NamedTuple):
    points: Array  # (*batch, columns, k)
    weights: Array  # (*batch, k), adding up to one
    log_heights: Array  # (*batch, k)


def draws_per_row(rows: int) -> int:
    """About `DRAWS` in all. Fewer for very few rows, of which there may be one lot on each face."""
    return min(math.ceil(DRAWS / rows), DRAWS // 16)


@compiled_if_needed
def mean(density: Density) -> Array:
    middle = density._guard(density._mean())[..., 0]
    return middle[..., 0] if density.layout.scalar else middle


@compiled_if_needed
def covariance(density: Density) -> Array:
    matrix = density._guard(density._covariance())
    return matrix[..., 0, 0] if density.layout.scalar else matrix


@compiled_if_needed
def entropy(density: Density) -> Array:
    return density._guard(density._entropy())


def level(density: Density, p: Any, log: bool) -> Array:
    return _level(*read_shares(density, p), log=bool(log))


@compiled_if_needed
def _level(density: Density, shares: Array, *, log: bool) -> Array:
    xp = library(shares)
    density, shares = xp.refuse_gradient((density, shares), _NO_GRADIENT)
    shares, shape = arrange_shares(density, shares)
    logs = log_level(density._nodes(fine=True), shares)
    logs = xp.where(shares == 1, -math.inf, xp.where(xp.isnan(shares), shares, logs))
    if not log:
        lost = xp.isfinite(logs) & (xp.abs(logs) > math.log(xp.largest(logs)))
        logs = xp.exp(forbid(lost, _OUT_OF_RANGE, logs, 0))
    return xp.reshape(density._guard(logs), shape)


def log_level(nodes: Nodes, shares: Array) -> Array:
    heights, running = _from_the_top(nodes)
    return library(shares).take_along_axis(heights, rank_in(running[..., 1:-1], shares), axis=-1)


@compiled_if_needed
def enclosed(density: Density, logs: Array, weights: Array) -> Array:
    """The inverse of `level`, at (*batch, m) log heights. It is 0 where the weight is."""
    xp = library(logs)
    density, logs = xp.refuse_gradient((density, logs), _NO_GRADIENT)
    # In many dimensions a draw is nearer to its own centre than new data is to any.
    nodes = density._nodes(fine=True) if density.dimension <= 6 else Nodes(None, weights, logs)
    heights, running = _from_the_top(nodes)
    # A row on a plateau must not fall above or below it by rounding.
    slack = 32 * xp.epsilon(logs) * xp.where(xp.isinf(logs), 0.0, 1 + xp.abs(logs))
    shares = xp.take_along_axis(running, rank_in(-heights, -logs - slack), axis=-1)
    return density._guard(xp.where(weights == 0, 0.0, shares))


def _from_the_top(nodes: Nodes) -> tuple[Array, Array]:
    """Falling log heights, and the mass above each and in all."""
    xp = library(nodes.weights)
    order = xp.argsort(-nodes.log_heights, axis=-1, stable=False)
    heights, weights = (xp.take_along_axis(x, order, axis=-1) for x in nodes[:0:-1])
    running = xp.cumulative_sum(weights, axis=-1, include_initial=True)
    return heights, running / running[..., -1:]


def mean_of(nodes: Nodes, chart: Chart) -> Array:
    points, weights, _ = nodes
    # About one of the points, since the weights add up to one only within rounding.
    pivot = _statistics.heaviest(points, weights)
    middle = pivot + _statistics.mean(_weighty(points - pivot, weights), weights)[..., None]
    return circular_mean(points, weights, chart, middle)


def circular_mean(points: Array, weights: Array, chart: Chart, otherwise: Array) -> Array:
    """(*batch, d, 1): the mean direction on each periodic axis, and `otherwise` on the rest."""
    if not chart.periodic:
        return otherwise
    xp = library(points)
    axes = list(xp.unstack(otherwise, axis=-2))
    for axis in chart.periodic:
        lo, hi = chart.frame[axis]
        angles = (points[..., axis : axis + 1, :] - lo) * (2 * math.pi / (hi - lo))
        sine, cosine = (_statistics.mean(f(angles), weights) for f in (xp.sin, xp.cos))
        axes[axis] = lo + (xp.atan2(sine, cosine) / (2 * math.pi) % 1) * (hi - lo)
    return xp.stack(axes, axis=-2)


def shorter_way(apart: Array, chart: Chart) -> Array:
    """(..., d, m) differences, which on a periodic axis are then at most half a period."""
    if not chart.periodic:
        return apart
    xp = library(apart)
    axes = list(xp.unstack(apart, axis=-2))
    for axis in chart.periodic:
        axes[axis] = axes[axis] - chart.lengths[axis] * xp.round(axes[axis] / chart.lengths[axis])
    return xp.stack(axes, axis=-2)


def covariance_of(nodes: Nodes, chart: Chart) -> Array:
    apart = shorter_way(nodes.points - mean_of(nodes, chart), chart)
    apart = _weighty(apart, nodes.weights)
    return _statistics.sum_outer_products(apart, nodes.weights)


def _weighty(apart: Array, weights: Array) -> Array:
    """Far nodes have no weight, but they or their squares could overflow."""
    xp = library(apart)
    return xp.where(weights[..., None, :] > 8 / xp.largest(apart), apart, 0.0)


def entropy_of(nodes: Nodes) -> Array:
    xp = library(nodes.points)
    logs = xp.where(xp.isinf(nodes.log_heights), 0.0, nodes.log_heights)
    return -xp.sum(nodes.weights * logs, axis=-1)
