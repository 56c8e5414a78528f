"""Mixtures of normal, Student or Dirichlet densities, grown by splitting and fitted by EM."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from .._backend import Array, library
from .._engines import log_poisson
from ._rows import Rows, median, with_ridge

# Each is at most twice the one before.
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_STEPS = 12
#: Of the Student densities.
FREEDOM = 4.0
#: Akaike's cost of 1 for a parameter estimates leaving one out. A search among many needs more.
COST = 1.2


class Components(NamedTuple):
    shares: Array  # (k,)
    #: (k, d) means and (k, d, d) scale matrices, or (k, D) shapes and nothing.
    places: Array
    matrices: Array


class Step(NamedTuple):
    components: Components
    #: (k, n) each: the log of each component's share times its density, and its weight on each row.
    logs: Array
    pull: Array


#: From the rows, (k, n) responsibilities and the last step's pull.
Update = Callable[[Rows, Array, Array], Step]


class Grown(NamedTuple):
    score: Array
    #: The log density at each row.
    logs: Array
    size: Array
    components: Components


def elliptical(rows: Rows, owned: Array, pull: Array, heavy: bool) -> Step:
    """One step for normal components, or Student ones if `heavy`."""
    xp, d, counts = library(owned), rows.z.shape[0], owned @ rows.weights
    mass, mean, apart, scatter = rows.moments(owned * pull * rows.weights)
    # Each matrix leans on a pooled one, and that on a round one. Sizes are pooled in logs, so
    # that a component of outliers does not inflate the rest.
    trace = xp.sum(xp.linalg.diagonal(scatter), axis=-1) / mass + xp.epsilon(mass) ** 2
    total = xp.sum(mass, axis=0)
    pooled = (
        xp.sum(scatter / trace[:, None, None], axis=0)
        * xp.exp(mass @ xp.log(trace) / total)
        / total
    )
    prior = (d + 2) / 4
    matrices = with_ridge(
        (scatter + prior * with_ridge(pooled, 1 / (rows.size + d))) / (mass + prior)[:, None, None],
        0.0,
    )
    root = xp.linalg.cholesky(matrices)
    whitened = xp.linalg.inv(root) @ apart
    squares = xp.sum(whitened * whitened, axis=1)
    # One row alone cannot keep a component alive.
    shares = xp.maximum(counts - 1, 1e-30)
    shares = shares / xp.sum(shares, axis=0)
    level = (xp.log(shares) - xp.sum(xp.log(xp.linalg.diagonal(root)), axis=-1))[:, None]
    components = Components(shares, mean, matrices)
    if not heavy:
        return Step(components, level - d / 2 * math.log(2 * math.pi) - squares / 2, pull)
    power = (FREEDOM + d) / 2
    top = math.lgamma(power) - math.lgamma(FREEDOM / 2) - d / 2 * math.log(FREEDOM * math.pi)
    return Step(
        components,
        level + top - power * xp.log1p(squares / FREEDOM),
        2 * power / (FREEDOM + squares),
    )


def dirichlet(rows: Rows, owned: Array, pull: Array) -> Step:
    """In closed form, since Σ cov(x, log x) is (D - 1)/Σα."""
    xp, parts = library(owned), rows.y.shape[0]
    weights = (owned + 1e-9 / rows.size) * rows.weights
    # About a typical row, so that nothing cancels in a tight cluster.
    typical, x = rows.y[:, :1], xp.exp(rows.y)
    y, excess, counts = rows.y - typical, x - xp.exp(typical), xp.sum(weights, axis=-1)
    mean = weights @ x.mT / counts[:, None]
    spread = weights @ xp.sum(excess * y + x * rows.blur, axis=0)
    spread = xp.nonnegative(
        spread - xp.sum((weights @ excess.mT) * (weights @ y.mT), axis=-1) / counts
    )
    spread = (spread + xp.sum(spread, axis=0) / xp.sum(counts, axis=0)) / (counts + 1)
    total = (parts - 1) / (spread[:, None] + xp.epsilon(x) ** 1.5)
    alpha, shares = mean * total, counts / xp.sum(counts, axis=0)
    there = xp.sum(
        log_poisson(alpha, total * xp.exp(typical.mT)) + xp.log(alpha), axis=-1, keepdims=True
    )
    level = (
        xp.log(shares[:, None] / total) + there - log_poisson(total, total) + math.log(parts) / 2
    )
    return Step(Components(shares, alpha, alpha[:, :0]), level + alpha @ y, pull)


def broad(rows: Rows) -> Step:
    """One Student density, which gross outliers cannot move."""
    xp = library(rows.z)
    squares = xp.sum(
        (rows.z - rows.basis @ median(rows.y, rows.weights)) ** 2, axis=0, keepdims=True
    )
    usual = median(
        squares, xp.where(squares > xp.epsilon(squares) ** 1.5, rows.weights, 1e-20 * rows.weights)
    )
    start = Step(_blank(rows, 1, False), squares, 1 / (1 + squares / (FREEDOM * usual)))
    return xp.repeat(
        xp.indices(_STEPS, squares),
        lambda _, step: elliptical(rows, xp.ones_like(squares), step.pull, heavy=True),
        start,
    )


def in_bulk(rows: Rows, floor: Array, typical: Array) -> Array:
    """Near 1 for most rows and 0 for outliers, by how far the broad density is below `typical`."""
    xp = library(floor)
    return xp.exp(-2 * xp.nonnegative(typical - floor - 2 * (rows.z.shape[0] + FREEDOM)))


def grow(rows: Rows, update: Update, floor: Array, bulk: Array, cost: float, shapes: bool) -> Grown:
    """The best mixture of one family, beside a density `floor` that takes care of outliers."""
    xp, (d, count) = library(floor), rows.z.shape
    sizes = [size for size in _SIZES if size <= max(1, count / (d + 2))]
    table, most = xp.constant(sizes, floor), sizes[-1]
    # No split would reach a small and distant cluster.
    strays = (1 - bulk) @ rows.weights > 2.5

    def responsibilities(logs: Array) -> tuple[Array, Array]:
        peak = xp.maximum(xp.max(logs, axis=0), floor)
        values = xp.decay(logs - peak)
        total = xp.sum(values, axis=0) + xp.exp(floor - peak)
        return values / total, peak + xp.log(total)

    def stage(i: Array, state: tuple[Array, Grown]) -> tuple[Array, Grown]:
        owned, best = state
        size, before = (xp.take(table, xp.maximum(i - k, 0)[None])[0] for k in (0, 1))
        rank = xp.constant(list(range(xp.size_for(size, most))), floor)[:, None]
        owned = _split(rows, owned, before, size, rank)
        apart = xp.where(rank == 0, bulk, xp.where(rank == 1, 1 - bulk, 0.0))
        owned = xp.where((size == 2) & strays, apart, owned)

        def step(_: Array, state: tuple[Array, Step]) -> tuple[Array, Step]:
            found = update(rows, state[0], state[1].pull)
            found = found._replace(logs=xp.where(rank < size, found.logs, -math.inf))
            return responsibilities(found.logs)[0], found

        start = Step(_blank(rows, rank.shape[0], shapes), owned, xp.ones_like(owned))
        owned, found = xp.repeat(xp.indices(_STEPS, floor), step, (owned, start))
        logs = responsibilities(found.logs)[1]
        score = logs @ rows.weights - cost * size + COST
        better = score > best.score
        shares = xp.where(rank[:, 0] < size, found.components.shares, 0.0)
        new = (_padded(x, most) for x in found.components._replace(shares=shares))
        components = Components(
            *(xp.where(better, a, b) for a, b in zip(new, best.components, strict=True))
        )
        pairs = zip((score, logs, size), best[:3], strict=True)
        score, logs, size = (xp.where(better, a, b) for a, b in pairs)
        return owned * found.pull, Grown(score, logs, size, components)

    stages = xp.count_nonzero((table <= rows.size / (d + 2)) | (table == 1))
    first = xp.where(xp.count_up(xp.size_for(table[0], most), floor)[:, None] == 0, bulk, 0.0)
    nothing = Grown(-math.inf + rows.size, floor, 1 + 0 * rows.size, _blank(rows, most, shapes))
    return xp.repeat(stages, stage, (first, nothing))[1]


def _blank(rows: Rows, count: int, shapes: bool) -> Components:
    xp, d = library(rows.z), rows.z.shape[0]
    sizes = ((d + 1,), (0,)) if shapes else ((d,), (d, d))
    return Components(*(xp.filled((count, *size), math.nan, rows.z) for size in ((), *sizes)))


def _padded(x: Array, count: int) -> Array:
    """Further components repeat the first, with a share of zero."""
    xp = library(x)
    more = xp.broadcast_to(x[:1, ...] * float(x.ndim > 1), (count - x.shape[0], *x.shape[1:]))
    return xp.concat([x, more])


def _split(rows: Rows, owned: Array, before: Array, size: Array, rank: Array) -> Array:
    """From `before` components to `size`, by cutting the heaviest across their longest axes."""
    xp = library(owned)
    owned = xp.take(owned, xp.argsort(-(owned @ rows.weights), stable=True), axis=0)
    _, _, apart, scatter = rows.moments(owned * rows.weights)
    side = (xp.linalg.eigh(scatter)[1][:, None, :, -1] @ apart)[:, 0, :]
    # A row on the cut goes half to each side, so that the sign of the axis does not matter.
    width = xp.epsilon(side) ** 0.4 * xp.sqrt(xp.sum(apart * apart, axis=1)) + 1e-30
    side = xp.clip(side / width, -1.0, 1.0)
    source = xp.as_index(xp.where(rank < before, rank, rank - before)[:, 0])
    owned, side = (xp.take(x, source, axis=0) for x in (owned, side))
    kept = xp.where(rank < size - before, (1 + side) / 2, 1.0)
    return owned * xp.where(rank < before, kept, xp.where(rank < size, (1 - side) / 2, 0.0))
