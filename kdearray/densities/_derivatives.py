"""Derivatives of a density in its queries, for libraries with and without autodiff."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, compiled, compiled_if_needed, library, match, move
from .._observations import Precise
from ..boundary import Chart
from ..supports import Interval
from ..transforms import Map
from ._layout import check_size
from ._probability import nan_if_missing
from ._taylor import Axes, Taylor, derivatives_of

if TYPE_CHECKING:
    from ._density import Density
    from ._formula import Formula
    from ._linear import LocalLinear
    from ._symmetric import Symmetric

_POINTS = 9
#: The most entries that a derivative may have at one point. Each is a sum of its own.
MAX_ENTRIES = 2**14


def derivative(density: Density, queries: Any, order: int) -> Array:
    density._needs_axes("derivative by column")
    if not (isinstance(order, numbers.Integral) and 1 <= order <= 4):
        raise ValueError(f"The order of a derivative is 1, 2, 3 or 4, not {order!r}.")
    if (entries := density.dimension ** int(order)) > MAX_ENTRIES:
        raise ValueError(
            f"This derivative has {entries:,} entries at each point, and the limit is "
            f"{MAX_ENTRIES:,}. Take a marginal first, or a lower order."
        )
    return _tensor(*density._meet(queries), order=int(order))


@compiled_if_needed
def _tensor(queries: Array, density: Density, *, order: int) -> Array:
    points, shape = density._arrange(queries)
    axes = range(density.dimension)
    check_size(math.prod(shape) * len(axes) ** order, "This derivative")
    wanted = derivatives_of(order, len(axes))
    found = dict(zip(wanted, density._derivatives(points, wanted), strict=True))
    entries = [found[tuple(sorted(entry))] for entry in itertools.product(axes, repeat=order)]
    xp = library(entries[0])
    each = () if density.layout.scalar else (density.dimension,) * order
    return xp.reshape(xp.stack(entries, axis=-1), shape + each)


def in_closed_form(
    density: Symmetric | LocalLinear, queries: Array, wanted: tuple[Axes, ...]
) -> list[Array]:
    """From sums of the kernel's derivatives. A stencil would straddle a compact kernel's kinks."""
    like, chart = density.first_array(), density._needs_axes("derivative")
    queries = density._widened(queries)
    points, log_jacobian, inside = chart.locate(queries)
    slopes = {}
    if chart.maps:
        log_jacobian, usable = match(log_jacobian, like), _inside(chart, queries, inside)
        for axis in chart.maps:
            found = _map_slopes(usable[..., axis, :], *chart.maps[axis], order=len(wanted[0]))
            slopes[axis] = [match(x, like) for x in found]
    outside = match(nan_if_missing(queries), like)
    inside = None if inside is None else move(inside, like)
    return _expanded(
        density, Precise.of(points, like), log_jacobian, slopes, inside, outside, wanted=wanted
    )


@compiled_if_needed
def _expanded(
    density: Symmetric | LocalLinear,
    points: Precise,
    log_jacobian: Array,
    slopes: dict[int, list[Array]],
    inside: Array,
    outside: Array,
    *,
    wanted: tuple[Axes, ...],
) -> list[Array]:
    xp, order = library(density), len(wanted[0])
    logs, series = density._series(points.minus(density._origin), inside, order)
    for axis, (slope, *changes) in slopes.items():
        growth = Taylor.of({(axis,) * k: x for k, x in enumerate([1.0, *changes])}, order)
        series = series.after({axis: growth.times(slope).integral(axis)}) * growth
    heights = xp.exp(logs if log_jacobian is None else logs + log_jacobian)
    values = [xp.where(heights == 0, 0.0, series.derivative(axes)) * heights for axes in wanted]
    return [density._guard(x if inside is None else xp.where(inside, x, outside)) for x in values]


def _map_slopes(x: Array, interval: Interval, method: Map, *, order: int) -> list[Array]:
    """A map's slope, and the derivatives of that over itself. It has no kinks."""
    xp, (lo, hi) = library(x), interval
    x = x if xp.traces else xp.astype(x, xp.float64)
    return _slopes_by_stencil(x, lo=lo, hi=hi, method=method, order=order)


@compiled
def _slopes_by_stencil(x: Array, *, lo: float, hi: float, method: Map, order: int) -> list[Array]:
    xp, middle = library(x), _POINTS // 2
    inset = xp.stop_gradient(xp.minimum(x - lo, hi - x))
    step = xp.power_of_two_below(inset * xp.epsilon(x) ** 0.1 / 2)
    nearby = x[..., None] + step[..., None] * xp.constant(np.arange(_POINTS) - middle, x)
    logs = method.log_slope(method.forward(nearby, lo, hi), lo, hi)
    changes = xp.expm1(logs - logs[..., middle, None])
    return [xp.exp(logs[..., middle])] + [
        _over(xp.sum(changes * xp.constant(_weights(k)[:, middle], x), axis=-1), step, k)
        for k in range(1, order + 1)
    ]


def _over(x: Array, step: Array, order: int) -> Array:
    """x / step^order, of which the power alone might overflow."""
    for _ in range(order):
        x = x / step
    return x


def _inside(chart: Chart, points: Array, inside: Array) -> Array:
    xp = library(points)
    if inside is None:
        return points
    stand_in = xp.constant(chart.interior_point(), points)[:, None]
    return xp.where(inside[..., None, :], points, stand_in)


def by_stencil(density: Formula, queries: Array, wanted: tuple[Axes, ...]) -> list[Array]:
    """Differences lose digits with each order, so they are taken in float64 where there is one."""
    xp, like = library(density), density.first_array()
    if xp.epsilon(like) > 1e-10 and not xp.traces:
        density = density.map_arrays(
            lambda x: xp.astype(x, xp.float64) if x.dtype == like.dtype else x
        )
    elif xp.epsilon(like) > 1e-10 and len(wanted[0]) > density.orders_in_single:
        raise ValueError(
            "This density's derivatives come from differences, and in JAX's float32 those are "
            f"accurate only up to order {density.orders_in_single}. Use float64 or `f.to(numpy)`."
        )
    found = _by_stencil(density, match(queries, density.first_array()), wanted=wanted)
    return [match(x, like) for x in found]


@compiled
def _by_stencil(density: Formula, points: Array, *, wanted: tuple[Axes, ...]) -> list[Array]:
    """From the polynomial through nine nearby values along each axis, all within the support."""
    xp = library(points)
    points = xp.broadcast_to(points, (*density.batch_shape, *points.shape[-2:]))
    inside = density.chart.contains(points)
    blank = xp.where(xp.any(xp.isnan(points), axis=-2), math.nan, xp.zeros_like(points[..., 0, :]))
    points = _inside(density.chart, points, inside)
    results = []
    for axes in wanted:
        function = functools.partial(_heights, density)
        for axis, order in Counter(axes).items():
            function = functools.partial(_differenced, function, density, axis, order)
        results.append(density._guard(xp.where(inside, function(points), blank)))
    return results


def _heights(density: Formula, points: Array) -> Array:
    return library(points).exp(density._logpdf(points))


def _differenced(
    function: Callable[[Array], Array], density: Formula, axis: int, order: int, points: Array
) -> Array:
    xp, (lo, hi) = library(points), density.chart.frame[axis]
    x = xp.stop_gradient(points[..., axis, :])
    length = xp.stop_gradient(density)._smooth_over(axis, x) * xp.epsilon(x) ** 0.1
    # A power of two keeps the steps exact.
    step = xp.power_of_two_below(xp.minimum(length, (hi - lo) / (2 * _POINTS)))
    before = xp.full_like(x, _POINTS // 2)
    if axis not in density.chart.periodic:
        before = xp.minimum(before, xp.floor((x - lo) / step))
        before = xp.maximum(before, _POINTS - 1 - xp.floor((hi - x) / step))
    moves = (xp.constant(np.arange(_POINTS), x)[:, None] - before[..., None, :]) * step[
        ..., None, :
    ]
    along = xp.constant(1.0 * (np.arange(points.shape[-2]) == axis), x)[:, None, None]
    nearby = points[..., None, :] + along * moves[..., None, :, :]
    values = function(xp.reshape(nearby, (*points.shape[:-1], _POINTS * x.shape[-1])))
    weights = xp.look_up(xp.constant(_weights(order), x), xp.as_index(before))
    total = xp.sum(xp.moveaxis(weights, 0, -2) * xp.reshape(values, moves.shape), axis=-2)
    return _over(total, step, order)


@functools.cache
def _weights(order: int) -> Array:
    """[j, k]: the weight of point j in the derivative at point k."""
    ranks = np.arange(_POINTS)
    rows = []
    for j in ranks:
        basis = np.polynomial.Polynomial.fromroots(np.delete(ranks, j))
        rows.append(basis.deriv(order)(ranks) / basis(j))
    return np.array(rows)
