"""Sums of products of Poisson probabilities, which is what beta, gamma and Dirichlet kernels are.

One side of each pair is a real count a, and the other a rate c: log P = a·log c - c - log Γ(a + 1).
Those three terms cancel badly for a narrow kernel, so they are always taken about a reference.
Autodiff goes through the tiles, and makes them again on the way back. On a GPU with Triton, dot
products that are accurate enough go to `_dot_products` instead.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from .._backend import Array, library
from .._stirling import stirling
from ._direct import add_up, tile_shape
from ._dot_products import compute_log_dot_sum, sum_exponentials
from ._fused import is_worth_fusing
from ._problem import Sums


class Side(NamedTuple):
    """The queries or the centres."""

    #: (*batch, parts, rows): counts or rates.
    values: Array
    #: (*batch, any, rows), whose dot product with the other side's is added to log P. Or None.
    extras: Array = None


def log_poisson(counts: Array, rates: Array) -> Array:
    """log P, entry by entry."""
    return _varying(counts, rates) + _at_reference(counts)


def log_poisson_sum(
    queries: Side,
    centres: Side,
    weights: Array,
    query_mask: Array,
    own_rows: Array = None,
    *,
    queries_count: bool,
    tolerance: float,
) -> Array:
    """(*batch, m): log Σ weight·∏ P over the centres. `queries_count` says which side is which.

    Queries outside `query_mask` may be skipped. None selects them all. Each query leaves out the
    centre in its entry of `own_rows`, if that is given.
    """
    xp = library(centres.values)
    batch = centres.values.shape[:-2]
    members, rows = math.prod(batch), queries.values.shape[-1]
    if members * rows == 0:
        return xp.filled((*batch, rows), 0.0, weights)

    def flat(x: Array) -> Array:
        return xp.reshape(xp.broadcast_to(x, (*batch, *x.shape[-2:])), (members, *x.shape[-2:]))

    def flat_rows(x: Array) -> Array:
        return None if x is None else flat(x[..., None, :])[:, 0, :]

    sides = [Side(*(x if x is None else flat(x) for x in side)) for side in (queries, centres)]
    evaluator = _Evaluator(
        sides[1], flat_rows(weights), queries_count, tolerance, own_rows is not None
    )
    is_fused = is_worth_fusing(sides[0].values, sides[1].values)
    method = evaluator.sum_fused if is_fused else evaluator.sum_blocks
    level = _apply_masked(method, sides[0], flat_rows(own_rows), flat_rows(query_mask))
    # What `_log` made huge stands for a zero or a pole.
    huge = xp.abs(level) > xp.largest(level) ** 0.3
    level = xp.where(huge, xp.where(level > 0, math.inf, xp.full_like(level, -math.inf)), level)
    return xp.reshape(level, (*batch, rows))


def _apply_masked(
    method: Callable[[Side, Array, Array], Array], queries: Side, rows: Array, query_mask: Array
) -> Array:
    """`method` on the queries in `query_mask`, which it gets alone where shapes may shrink."""
    xp = library(queries.values)
    if query_mask is None or xp.traces:
        return method(queries, rows, query_mask)

    def fill(index: Array, level: Array) -> Array:
        *selected, selected_rows = (
            x if x is None else xp.take_rows(x, index) for x in (*queries, rows)
        )
        return xp.put_rows(level, index, method(Side(*selected), selected_rows, None))

    initial = xp.zeros_like(queries.values[:, 0, :])
    return xp.over_selected(query_mask, fill, initial, query_mask.shape[-1])


class _Evaluator:
    """Holds the centres. Methods take queries, the rows that they leave out, and a mask."""

    def __init__(
        self, centres: Side, weights: Array, queries_count: bool, tolerance: float, leave_out: bool
    ) -> None:
        xp = self.xp = library(weights)
        self.centres, self.weights = centres, weights
        self.queries_count, self.tolerance = queries_count, tolerance
        mean = xp.stop_gradient(xp.mean(centres.values, axis=-1, keepdims=True))
        self.middle = xp.maximum(mean, 1.0)
        self.sources = _Table.of(centres, self.middle, counts=not queries_count, slot=1)
        if leave_out:
            rows = xp.broadcast_to(xp.count_up(weights.shape[-1], weights), weights.shape)
            self.sources = self.sources._replace(row=rows)
        #: The products of a query are accurate if its magnitude is below this.
        self.max_magnitude = tolerance / (4 * xp.epsilon(weights)) - xp.max(
            self.sources.magnitude, axis=None
        )

    def sum_fused(self, queries: Side, rows: Array, query_mask: Array) -> Array:
        """By the Triton program, for the queries whose products are accurate."""
        xp, targets = self.xp, self._build_targets(queries, rows)
        is_accurate = targets.magnitude < self.max_magnitude

        def run_program() -> Array:
            features = xp.where(is_accurate, targets.features, 0.0), self.sources.features
            return compute_log_dot_sum(*features, self.weights, rows, self.sources.row)

        initial = xp.zeros_like(queries.values[:, 0, :])
        fused = xp.cond(xp.any(is_accurate, axis=None), run_program, lambda: initial)
        is_accurate = is_accurate[:, 0, :]
        pending = ~is_accurate if query_mask is None else query_mask & ~is_accurate
        # Products in float64 are far faster than tiles of logarithms, but JAX may lack that type.
        if self.tolerance and not xp.traces and initial.dtype == xp.float32:
            # Not at a zero, whose logarithm in float64 would overflow a gradient in float32.
            is_widened = pending & (targets.magnitude[:, 0, :] < xp.largest(initial) ** 0.3)
            widened = _apply_masked(self._sum_in_float64, queries, rows, is_widened)
            fused, pending = xp.where(is_widened, widened, fused), pending & ~is_widened
        return xp.where(pending, _apply_masked(self.sum_blocks, queries, rows, pending), fused)

    def _sum_in_float64(self, queries: Side, rows: Array, query_mask: Array) -> Array:
        level = log_poisson_sum(
            Side(*map(_to_float64, queries)),
            Side(*map(_to_float64, self.centres)),
            _to_float64(self.weights),
            query_mask,
            rows,
            queries_count=self.queries_count,
            tolerance=self.tolerance,
        )
        return self.xp.astype(level, self.weights.dtype)

    def sum_blocks(self, queries: Side, rows: Array, query_mask: Array) -> Array:
        """By tiles of the array API, skipping blocks that have no query in `query_mask`."""
        xp, sources = self.xp, self.sources
        # A tile of few features is so quick that a larger one is needed to repay its calls.
        pairs = max(xp.tile_size(sources.features.shape[1]), 2**19 // sources.features.shape[1])
        if xp.accelerated:  # tiles are large, and a gradient keeps one for each part
            pairs //= 1 + sources.values.shape[1]
        down, across = tile_shape(pairs, queries.values, sources.values)

        def block(*arrays: Array) -> Array:
            return self._sum_block(_Table(*arrays), across)

        def block_if(query_mask: Array, *arrays: Array) -> Array:
            needed = xp.any(query_mask, axis=None)
            return xp.cond(
                needed, lambda: block(*arrays), lambda: xp.zeros_like(arrays[0][:, 0, :])
            )

        targets = self._build_targets(queries, rows)
        if query_mask is None:
            return xp.map_blocks(xp.recomputed(block), targets, down)
        return xp.map_blocks(xp.recomputed(block_if), (query_mask, *targets), down)

    def _build_targets(self, queries: Side, rows: Array) -> _Table:
        return _Table.of(queries, self.middle, self.queries_count, slot=0)._replace(row=rows)

    def _sum_block(self, near: _Table, across: int) -> Array:
        xp = self.xp

        def by_products(far: _Table) -> Array:
            return near.features.mT @ far.features

        def by_pairs(far: _Table) -> Array:
            exponent = near.rest.mT @ far.rest
            for k in range(far.values.shape[1]):
                pair = near.values[:, k, :, None], far.values[:, k, None, :]
                exponent += _varying(*(pair if self.queries_count else pair[::-1]))
            return exponent

        def total(exponents: Callable[[_Table], Array]) -> Array:
            @xp.recomputed
            def tile(columns: Array, *arrays: Array) -> Sums:
                far = _Table(*arrays)
                return sum_exponentials(exponents(far), columns, near.row, far.row)

            arrays = (self.weights[:, None, :], *self.sources)
            return add_up(tile, arrays, across, 1, near.values).level()

        accurate = xp.max(near.magnitude, axis=None) < self.max_magnitude
        return xp.cond(accurate, *(functools.partial(total, e) for e in (by_products, by_pairs)))


class _Table(NamedTuple):
    """One side, ready for both ways to make a tile."""

    values: Array
    #: Their dot product is the whole exponent. It rounds like a number of the two `magnitude`s.
    features: Array
    magnitude: Array
    #: Their dot product is what `_varying` leaves out.
    rest: Array
    #: (b, rows), if pairs in the same row are left out.
    row: Array = None

    @staticmethod
    def of(side: Side, middle: Array, counts: bool, slot: int) -> _Table:
        xp, values = library(middle), side.values
        if counts:
            slopes, own = values - middle, _varying(values, middle)
            constant = xp.sum(_at_reference(values), axis=1, keepdims=True)
        else:
            slopes, own = _log(values / middle), _varying(middle, values)
            constant = xp.zeros_like(values[:, :1, :])
        own = xp.sum(own, axis=1, keepdims=True)

        def beside_one(term: Array) -> list[Array]:
            pair = [term, xp.ones_like(term)]
            return [pair[slot], pair[1 - slot], *([] if side.extras is None else [side.extras])]

        return _Table(
            values,
            xp.concat([slopes, *beside_one(own + constant)], axis=1),
            xp.abs(xp.stop_gradient(own)),
            xp.concat(beside_one(constant), axis=1),
        )


def _to_float64(x: Array) -> Array:
    return None if x is None else library(x).astype(x, library(x).float64)


def _varying(counts: Array, rates: Array) -> Array:
    """log P less its value at a rate of max(count, 1). Both terms see the same rounded ratio."""
    xp = library(counts)
    reference = xp.where(counts > 1, counts, 1.0)
    ratio = rates * (1 / reference)
    return counts * _log(ratio) - reference * (ratio - 1)


def _at_reference(counts: Array) -> Array:
    xp = library(counts)
    small, large = xp.where(counts > 1, 1.0, counts), xp.where(counts > 1, counts, 1.0)
    return xp.where(
        counts > 1,
        -0.5 * xp.log(2 * math.pi * large) - stirling(large),
        -1 - xp.special("gammaln", small + 1),
    )


def _log(x: Array) -> Array:
    """Huge but finite at zero, so that a count of zero cancels it."""
    xp = library(x)
    if xp.surely(positive := x > 0):
        return xp.log(x)
    return xp.where(positive, xp.log(xp.where(positive, x, 1.0)), -(xp.largest(x) ** 0.6))
