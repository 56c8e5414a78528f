"""Probabilities, quantiles and draws: reading the request, for any kind of density."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import (
    Array,
    as_floats,
    compiled,
    compiled_if_needed,
    forbid,
    library,
    match,
    move,
    prevailing,
)
from .._inverse import Guess, invert
from ._layout import Layout, check_size

if TYPE_CHECKING:
    from ._density import Density


def tail(density: Density, queries: Any, upper: bool) -> Array:
    density._needs_axes("distribution function")
    return _tail(*density._meet(queries), upper=upper)


@compiled_if_needed
def _tail(queries: Array, density: Density, *, upper: bool) -> Array:
    points, shape = density._arrange(queries)
    if density.dimension == 1:
        masses = density._cdf(points, upper)
    else:
        far = library(points).full_like(points, math.inf)
        masses = density._box(*((points, far) if upper else (-far, points)))
    return library(masses).reshape(_spoiled(masses, points), shape)


def box(density: Density, lower: Any, upper: Any) -> Array:
    density._needs_axes("box")
    corners = [density.layout.read(corner, "the corners") for corner in (lower, upper)]
    try:
        shape = np.broadcast_shapes(*(corner.shape for corner in corners))
    except ValueError:
        raise ValueError(
            f"The corners have shapes {corners[0].shape} and {corners[1].shape}, which do not "
            "broadcast. Give both like queries."
        ) from None
    check_size(math.prod(shape), "The broadcast corners")
    model = prevailing(*corners)
    return _box(move(corners[0], model), move(corners[1], model), density.beside(model))


@compiled_if_needed
def _box(lower: Array, upper: Array, density: Density) -> Array:
    xp, chart = library(lower), density.chart
    (lows, shape), (highs, _) = map(density._arrange, xp.broadcast_arrays(lower, upper))
    wraps = xp.constant([float(mirror.periodic) for mirror in chart.mirrors], lows)[:, None] > 0
    message = "{count} lower end(s) of the box lie above the upper. Give the lower corner first."
    reversed_ = (lows > highs) & ~wraps
    failed = forbid(xp.any(reversed_, axis=-2), message, xp.ones_like(lows[..., 0, :]), 0)
    pieces = [(lows, highs)]
    for axis in chart.periodic:
        pieces = [part for piece in pieces for part in _arcs(*piece, axis, *chart.frame[axis])]
    low, high = (xp.concat(list(ends), axis=-1) for ends in zip(*pieces, strict=True))
    masses = density._between(low, high) if density.dimension == 1 else density._box(low, high)
    target = library(masses)
    each = target.reshape(masses, (*masses.shape[:-1], len(pieces), lows.shape[-1]))
    masses = target.sum(each, axis=-2) * match(failed, masses)
    return target.reshape(_spoiled(_spoiled(masses, lows), highs), shape)


def from_tails(density: Density, low: Array, high: Array) -> Array:
    """From whichever tail does not cancel."""
    ends, count = library(low).concat([low, high], axis=-1), low.shape[-1]
    below, above = density._cdf(ends, False), density._cdf(ends, True)
    xp = library(below)
    masses = xp.where(
        below[..., :count] < 0.5,
        below[..., count:] - below[..., :count],
        above[..., :count] - above[..., count:],
    )
    return xp.where(masses < 0, 0.0, masses)


def _arcs(lows: Array, highs: Array, axis: int, lo: float, hi: float) -> list[tuple[Array, Array]]:
    """A box's parts before and after the join of a periodic axis."""
    xp, period = library(lows), hi - lo
    whole = highs - lows >= period
    start = xp.where(whole, lo, lo + (xp.where(whole, lo, lows) - lo) % period)
    stop = start + xp.where(whole, period, xp.where(whole, 0.0, highs - lows) % period)
    chosen = (xp.count_up(lows.shape[-2], lows) == axis)[:, None]
    parts = (start, stop), (xp.full_like(start, -math.inf), stop - period)
    return [(xp.where(chosen, a, lows), xp.where(chosen, b, highs)) for a, b in parts]


def nan_if_missing(queries: Array) -> Array:
    """(..., m) zeros. The square makes a NaN query's own gradient NaN, and no other."""
    xp = library(queries)
    lost = xp.where(xp.isnan(queries), queries, 0.0)
    return xp.sum(lost * lost, axis=-2)


def _spoiled(values: Array, queries: Array) -> Array:
    if library(queries).surely(queries == queries):
        return values
    return values + match(nan_if_missing(queries), values)


def read_shares(density: Density, p: Any) -> tuple[Density, Array]:
    """The density and probabilities, in one library and float type."""
    shares = as_floats(p, "the probabilities")
    density = density.beside(shares)
    return density, match(shares, density.first_array())


def arrange_shares(density: Density, shares: Array) -> tuple[Array, tuple[int, ...]]:
    """(*batch, m) checked probabilities, and the shape of their results."""
    xp = library(shares)
    message = "{count} probabilities lie outside [0, 1]. If they are percentages, divide by 100."
    shares = forbid((shares < 0) | (shares > 1), message, shares, 0)
    arranged, shape = Layout(scalar=True).arrange(shares, density.batch_shape, 1)
    return xp.broadcast_to(arranged[..., 0, :], (*density.batch_shape, arranged.shape[-1])), shape


def quantile(density: Density, p: Any) -> Array:
    density._needs_axes("quantile")
    if density.dimension > 1:
        raise ValueError(
            f"Quantiles need one dimension, but this density has {density.dimension}. "
            "Take a marginal, or use `level`."
        )
    return _quantile(*read_shares(density, p))


@compiled_if_needed
def _quantile(density: Density, shares: Array) -> Array:
    xp = library(shares)
    shares, shape = arrange_shares(density, shares)
    within = (shares > 0) & (shares < 1)
    points = density._quantiles(shares if xp.surely(within) else xp.where(within, shares, 0.5))
    if not xp.surely(within):
        lo, hi = density.chart.frame[0]
        ends = xp.where(shares == 0, lo, xp.where(shares == 1, hi, shares))
        points = xp.where(within, points, ends)
    return xp.reshape(density._guard(points), shape)


def offsets_at(density: Density, shares: Array) -> Array:
    """Quantiles in working coordinates, for (*batch, m) shares strictly between 0 and 1."""
    xp, cdf = library(shares), density._tail(False)
    fixed = xp.stop_gradient(density)
    knots = fixed._knots(min(max(shares.shape[-1] // 2, 32), 4096))
    inner = knots[..., 1:-1]
    masses = xp.clip(xp.stop_gradient(cdf(inner)), 0.0, 1.0)
    heights = xp.exp(fixed._at_offsets(inner[..., None, :]))
    return invert(cdf, shares, Guess.from_knots(knots, masses, heights, xp.stop_gradient(shares)))


def sample(density: Density, size: int, seed: Any) -> Array:
    if not isinstance(size, numbers.Integral) or size < 0:
        raise ValueError(f"The number of draws must be a whole number, not {size!r}.")
    check_size(int(size) * density.chart.columns * math.prod(density.batch_shape), "The sample")
    return _sample(*seeded(density, seed), size=int(size))


def seeded(density: Density, seed: Any) -> tuple[Any, Any]:
    """The density in the library of a key, and the seed for a compiled function."""
    density = density.beside(seed)
    try:
        return density, library(density).seed(seed)
    except TypeError as error:
        raise ValueError(
            f"The seed must be an integer, a NumPy generator or a JAX key, not {seed!r}."
        ) from error


@compiled
def _sample(density: Density, seed: Any, *, size: int) -> Array:
    xp, like = library(density), density.first_array()
    if size == 0:
        points = xp.filled((*density.batch_shape, density.chart.columns, 0), 0.0, like)
    else:
        points = density._draw(xp.random(seed, like), size)
    return density.layout.present(density._guard(points))


def of_region(
    density: Density, region: Callable[[Array], Array], size: int, seed: Any
) -> tuple[Array, Array]:
    message = "A count of draws has no gradient. Use a smooth function of `sample` instead."
    points = sample(library(density).refuse_gradient(density, message), size, seed)
    xp, axis = library(points), len(density.batch_shape)
    inside = match(as_floats(region(points), "the region's answer"), points)
    if inside.shape[: axis + 1] != points.shape[: axis + 1] or size == 0:
        raise ValueError(
            f"The region got draws of shape {points.shape}, and must give True or False for each "
            f"of them, not shape {inside.shape}."
        )
    hits = xp.sum(inside, axis=axis)
    # Laplace's rule keeps the error above zero when no draw hits.
    share = (hits + 1) / (size + 2)
    return density._guard(hits / size), density._guard(xp.sqrt(share * (1 - share) / size))


def choose_rows(random: Any, size: int, rows: Array, weights: Array) -> Array:
    """(*batch, size) indices into the last axis of (*batch, any, n) `rows`."""
    xp, (*batch, _, count) = library(rows), rows.shape
    if weights is not None:
        message = (
            "Draws pick rows at random, so a gradient would miss how their weights change. Use "
            "jax.lax.stop_gradient on the weights or, in one dimension, `ppf` of uniform draws."
        )
        weights = xp.reshape(xp.refuse_gradient(weights, message), (-1, count))
    return xp.reshape(random.rows((math.prod(batch), size), count, weights), (*batch, size))
