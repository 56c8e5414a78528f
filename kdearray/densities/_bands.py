"""Confidence bands for the true density, by the Bayesian bootstrap of an estimate with less bias.

Twice the estimate, less the one at √2 times the bandwidth, has no bias of order h². Resampling
that difference also counts the variance that the correction adds (Cheng and Chen 2019).
"""

from __future__ import annotations

import math
import numbers
import statistics
from typing import TYPE_CHECKING, Any

from .._backend import Array, Random, compiled, library, move, progress_bar
from ..kernels import Polynomial
from ._probability import seeded

if TYPE_CHECKING:
    from ._kernel import KDE

MAX_RESAMPLES = 2**20


def band(
    density: KDE,
    queries: Any,
    level: float,
    simultaneous: bool,
    resamples: int,
    seed: Any,
    progress: bool,
) -> tuple[Array, Array]:
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"`level` is a probability between 0 and 1, such as 0.95, not {level!r}.")
    if not isinstance(resamples, numbers.Integral) or resamples < 2:
        raise ValueError(f"`resamples` must be a whole number of at least 2, not {resamples!r}.")
    if resamples > MAX_RESAMPLES:
        raise ValueError(
            f"That is {resamples:,} resamples, and the limit is {MAX_RESAMPLES:,}. Each costs two "
            "calls of `pdf`, and a few thousand are plenty."
        )
    queries, density = density._meet(queries)
    density, seed = seeded(density, seed)
    with progress_bar(library(density), progress, "bootstrap", resamples * (1 + simultaneous)):
        return _band(
            density,
            move(queries, density.first_array()),
            seed,
            level=float(level),
            simultaneous=bool(simultaneous),
            resamples=int(resamples),
            progress=bool(progress),
        )


@compiled
def _band(
    density: KDE,
    queries: Array,
    seed: Any,
    *,
    level: float,
    simultaneous: bool,
    resamples: int,
    progress: bool,
) -> tuple[Array, Array]:
    xp, (points, shape) = library(density), density._arrange(queries)
    random, rows, smoothing = (
        xp.random(seed, density.first_array()),
        density.observations,
        density.smoothing,
    )
    # A few digits are enough.
    rough = density.evolve(requested_tolerance=max(density.tolerance, 1e-5))

    def both(weights: Array) -> Array:
        def log_heights(factor: Array) -> Array:
            trial = rough.evolve(
                observations=rows.evolve(weights=weights),
                smoothing=smoothing.evolve(width=smoothing.width * factor),
            )
            return trial._logpdf(points)[None, ...]

        return xp.map_blocks(log_heights, (xp.constant([1, math.sqrt(2)], weights),), 1, axis=0)

    def corrected(logs: Array) -> Array:
        return 2 * xp.exp(logs[0, ...] - log_unit) - xp.exp(logs[1, ...] - log_unit)

    def deviation(random: Random) -> Array:
        if progress:
            xp.tick()
        weights = density.weights * -xp.log(random.uniform(density.weights.shape))
        return corrected(both(weights / xp.sum(weights, axis=-1, keepdims=True))) - middle

    # Heights are in units of the greater one at each point, since their squares could overflow.
    logs = both(density.weights)
    log_unit = xp.max(logs, axis=0)
    log_unit = xp.where(xp.isinf(log_unit), 0.0, log_unit)
    middle = corrected(logs)
    squares = random.repeat(resamples, lambda _, r, total: total + deviation(r) ** 2, 0 * middle)
    variance = squares / resamples
    z: Array = statistics.NormalDist().inv_cdf((1 + level) / 2)
    if simultaneous and points.shape[-1]:
        rank, usable = xp.count_up(resamples, middle), variance > 0

        def record(i: Array, random: Random, worst: Array) -> Array:
            ratios = xp.where(usable, deviation(random) ** 2 / xp.where(usable, variance, 1.0), 0.0)
            return xp.where(rank == i, xp.max(ratios, axis=-1, keepdims=True), worst)

        worst = random.repeat(
            resamples, record, xp.filled((*density.batch_shape, resamples), 0.0, middle)
        )
        k = min(math.ceil(level * (resamples + 1)), resamples) - 1
        z = _root(xp.sort(worst, axis=-1, stable=False)[..., k : k + 1])
    # The variance grows with the density, so solve (middle - f)² = z²·f·variance/plain for f.
    # Where a compact kernel ends, only the wider one varies, and that ratio would have a pole.
    depth = math.log(4) if isinstance(density.kernel, Polynomial) else 300.0
    gap = xp.where(xp.isinf(logs[0, ...]), math.log(4), log_unit - logs[0, ...])
    half = z**2 / 2 * variance * xp.exp(log_unit + xp.minimum(gap, depth))
    middle = xp.where(middle < 0, 0.0, middle) * xp.exp(log_unit)
    upper = middle + half + _root(half) * _root(2 * middle + half)
    lower = middle * (middle / xp.where(upper > 0, upper, 1.0))
    exact = xp.exp(density._logpdf(points))
    return xp.reshape(xp.minimum(lower, exact), shape), xp.reshape(xp.maximum(upper, exact), shape)


def _root(x: Array) -> Array:
    """With a gradient of zero where there is no variance."""
    xp = library(x)
    return xp.where(x == 0, 0.0, xp.sqrt(xp.where(x == 0, 1.0, x)))
