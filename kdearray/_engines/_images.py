"""The mirror images of a query.

Mirrors at both ends of an interval cut the line into tiles. Tile 0 is the interval itself, and
each other tile holds one image. We mirror queries and not centres, which keeps the mass at one
when the axes are correlated.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from .._backend import Array, library
from ..kernels import Gaussian, Kernel
from ._problem import Mirror, Operands, Spec, Sums

#: The most images that one query may have.
MAX_IMAGES = 10_000


class Image(NamedTuple):
    """One image along one axis."""

    points: Array
    #: -1 if it is mirrored, and 1 if it is only shifted.
    parity: Array
    #: How far it lies outside the support.
    gap: Array


def image(points: Array, number: Array, lower: Array, upper: Array, mirror: Mirror) -> Image:
    """Image `number` of `points`, counting outwards from the points themselves."""
    xp = library(points)
    away = xp.astype((number + 1) // 2, points.dtype)
    if mirror.periodic:
        moved = points + (upper - lower) * xp.where(number % 2 == 1, -away, away)
        gap = xp.nonnegative(xp.maximum(lower - moved, moved - upper))
        return Image(moved, xp.ones_like(away), gap)
    parity = 1 - 2 * (away % 2)
    if mirror.encloses:
        down = number % 2 == 1
        near, far = xp.where(down, lower, upper), xp.where(down, upper, lower)
        pivot, skipped = xp.where(parity < 0, near, far), (near - far) * (away - 1)
    else:
        near = pivot = lower if mirror.lower else upper
        skipped = xp.zeros_like(near)
    near, pivot, skipped = (xp.where(number == 0, 0.0, x) for x in (near, pivot, skipped))
    beyond = points - pivot
    beyond *= parity
    beyond += skipped
    return Image(near + beyond, parity, xp.abs(beyond) * xp.sign(away))


def reach(kernel: Kernel, scale: Array, mix: Array, depth: float | Array) -> Array:
    """Along each axis, the distance at which the kernel has fallen below exp(-depth)."""
    xp = library(scale)
    if isinstance(kernel, Gaussian):
        return scale * (2 * depth) ** 0.5
    return scale if mix is None else scale * xp.sum(xp.abs(xp.linalg.inv(mix)), axis=-1)


def tiles_within(kernel: Kernel, scale: Array, mix: Array, length: Array) -> Array:
    """How many tiles on each side hold images that count, except in far tails."""
    xp = library(scale)
    return xp.ceil(reach(kernel, scale, mix, -math.log(xp.epsilon(scale))) / length)


def folds_apart(mirrors: tuple[Mirror, ...], mix: Array) -> bool:
    """Whether each axis is folded on its own, so that their counts of images add, not multiply."""
    return mix is None and sum(mirror.reflects for mirror in mirrors) > 3


def negligible_depth(operands: Operands, spec: Spec) -> float:
    """Whatever lies this far below a query's sum, in logs, may be left out."""
    epsilon = library(operands.scale).epsilon(operands.scale)
    mirrored = sum(mirror.reflects for mirror in spec.mirrors)
    return min(mirrored, 8) * math.log(3) - math.log(
        max(spec.truncation(epsilon) / 16, epsilon / 2)
    )


def image_counts(operands: Operands, spec: Spec, lowest: Array = None) -> list[Array]:
    """How many images each axis needs, when no sum is below exp(lowest)."""
    scale, mix = operands.scale, operands.mix
    xp = library(scale)
    length = operands.upper - operands.lower
    depth = negligible_depth(operands, spec)
    distance = reach(spec.kernel, scale, mix, depth if lowest is None else depth - lowest)
    if isinstance(spec.kernel, Gaussian) and mix is None:
        # A query is within one length of every centre, which bounds how deep its sum can lie.
        enough = xp.hypot(length, reach(spec.kernel, scale, mix, depth))
        distance = enough if lowest is None else xp.minimum(distance, enough)
    enclosed = sum(mirror.encloses for mirror in spec.mirrors)
    fair_share = (MAX_IMAGES ** (1 / max(enclosed, 1)) - 1) // 2
    most = xp.maximum(tiles_within(spec.kernel, scale, mix, length), fair_share)
    tiles = xp.minimum(xp.ceil(distance / length), most)
    tiles = xp.as_index(xp.max(xp.where(most <= MAX_IMAGES, tiles, 0.0), axis=0))
    return [
        2 * tiles[axis] + 1 if mirror.encloses else xp.full_like(tiles[axis], 1 + mirror.reflects)
        for axis, mirror in enumerate(spec.mirrors)
    ]


#: Sums at some points, from the points, which of them to include (None for all), and the log of
#: a value that errors may be measured against where it exceeds the sum itself (or None).
Engine = Callable[[Array, Array, Array], Sums]


def unfolded(operands: Operands, spec: Spec) -> tuple[Operands, Spec]:
    """The sum that an `Engine` takes for each image."""
    if operands.lower is None:
        return operands, spec
    return operands._replace(lower=None, upper=None), spec._replace(
        mirrors=(Mirror(),) * len(spec.mirrors),
        terms=tuple(tuple(factor._replace(odd=False) for factor in term) for term in spec.terms),
    )


def fold(
    engine: Engine, operands: Operands, spec: Spec, wanted: Array, floor: Array, into: Array = None
) -> Sums:
    """Add up `engine` over the images of the `wanted` queries, skipping those too far out.

    Results have the rows of `into`: by default the queries, or if transposed the centres.
    """
    queries = operands.queries
    if operands.lower is None:
        return engine(queries, wanted, floor)
    if into is None:
        into = operands.centres if spec.transposed else queries
    xp = library(queries)
    depth = negligible_depth(operands, spec)
    mirrored = [axis for axis, mirror in enumerate(spec.mirrors) if mirror.reflects]
    if wanted is None:
        wanted = xp.ones_like(queries[:, 0, :], dtype=xp.bool)

    def measured(sums: Sums, floor: Array) -> _Folding:
        """The state once the queries' own sums tell how far out their images matter."""
        if operands.level is None:
            floor = xp.maximum(floor, sums.level())
        lowest = xp.min(xp.where(wanted & (floor > -xp.inf), floor, 0.0), axis=-1, keepdims=True)
        counts = image_counts(operands, spec, xp.minimum(lowest, 0.0))
        return _Folding(xp.indices(1, queries), counts, floor, sums)

    def add_image(state: _Folding) -> _Folding:
        number, needed = state.number, wanted
        points = list(xp.unstack(queries, axis=1))
        signs = xp.filled((len(spec.terms), 1), 1.0, queries)
        gaps = {}
        for axis in mirrored:
            number, digit = number // state.counts[axis], number % state.counts[axis]
            bounds = operands.lower[:, axis, None], operands.upper[:, axis, None]
            points[axis], parity, gaps[axis] = image(
                points[axis], digit, *bounds, spec.mirrors[axis]
            )
            signs *= 1 + (parity - 1) * xp.constant(
                [[float(term[axis].odd)] for term in spec.terms], signs
            )
        needed = needed & _within_reach(gaps, state.floor, depth, operands, spec)
        moved = xp.stack(points, axis=1)

        def signed(points: Array, needed: Array, floor: Array) -> Sums:
            part = engine(points, needed, floor)
            if spec.cumulative:
                part = _from_nearer_side(part, needed, state.number, spec)
            return Sums(part.values * signs, part.shift)

        def add_all() -> Sums:
            return state.sums.plus(signed(moved, needed, state.floor))

        def add_some(index: Array, sums: Sums) -> Sums:
            points, floor = xp.take_rows(moved, index), xp.take_rows(state.floor, index)
            part = signed(points, index < queries.shape[-1], floor)
            return sums.put(index, sums.take(index).plus(part))

        if xp.traces or spec.transposed:
            sums = xp.cond(xp.any(needed, axis=None), add_all, lambda: state.sums)
        else:
            sums = xp.over_selected(needed, add_some, state.sums, queries.shape[-1])
        following = state._replace(number=state.number + 1, sums=sums)
        return xp.cond(state.number == 0, lambda: measured(sums, state.floor), lambda: following)

    if floor is None:
        floor = xp.full_like(queries[:, 0, :], -xp.inf)
    if xp.traces:  # the queries themselves go through the loop, so that the engine compiles once
        zero = xp.indices(0, queries)
        start = _Folding(
            zero, [zero + 1] * len(spec.mirrors), floor, Sums.empty(len(spec.terms), into)
        )
    else:
        start = measured(engine(queries, wanted, floor), floor)
    return xp.while_loop(lambda s: s.number < math.prod(s.counts), add_image, start).sums


def _from_nearer_side(part: Sums, needed: Array, number: Array, spec: Spec) -> Sums:
    """Take one from the distribution function at images on the right, so that far ones vanish."""
    xp, (mirror,) = library(needed), spec.mirrors
    right = (number > 0) & ((number % 2 == 0) | (not mirror.lower))
    ones = xp.constant([[float(factor.order < 0)] for (factor,) in spec.terms], part.shift)
    zero = xp.zeros_like(part.shift)
    values = part.relative_to(zero) - xp.where(right, ones, 0.0)
    return Sums(xp.where(needed[:, None, :], values, 0.0), zero)


def _within_reach(
    gaps: dict[int, Array], floor: Array, depth: float, operands: Operands, spec: Spec
) -> Array:
    """Whether images this far outside can matter. NaN can, so that it reaches the gradients."""
    xp = library(floor)
    if not isinstance(spec.kernel, Gaussian):
        most = reach(spec.kernel, operands.scale, operands.mix, depth)
        return functools.reduce(
            operator.and_, (~(gap > most[:, a, None]) for a, gap in gaps.items())
        )
    squares = ((gap * (0.5**0.5 / operands.scale[:, a, None])) ** 2 for a, gap in gaps.items())
    drop = functools.reduce(operator.add if operands.mix is None else xp.maximum, squares)
    return ~((drop > depth) & (drop + floor > depth))


class _Folding(NamedTuple):
    number: Array
    counts: list[Array]
    #: The sum at each query itself, in logs, which decides how many images it needs.
    floor: Array
    sums: Sums
