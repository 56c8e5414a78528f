"""The direct sum over all pairs, in tiles of bounded size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .._backend import Array, library
from ..kernels import Gaussian
from . import _fused
from ._differences import FUSED_AXES, difference_sums, in_one_pass
from ._problem import Operands, Spec, Sums
from ._products import Products

# Below this many pairs, preparing the matrix products costs more than they save.
_FEW_PAIRS = 2**15
# A Triton program takes about ten times as long for these pairs as a step of a loop waits.
_FUSED_STEP_PAIRS = 2**29


def direct_sums(queries: Array, query_mask: Array, operands: Operands, spec: Spec) -> Sums:
    """The sums for the queries in `query_mask`, or all of them for None."""
    xp = library(queries)
    if query_mask is not None and xp.surely(query_mask):
        query_mask = None
    operands = operands._replace(queries=queries)
    if operands.lower is not None or not _fused.is_fusable(operands, spec):
        return _sum_selected(_sum_all_pairs, query_mask, None, operands, spec)
    return _sum_fused(
        _fused.select_product_methods(operands, spec), query_mask, None, operands, spec
    )


def _sum_fused(
    methods: list[_fused.ProductMethod],
    query_mask: Array,
    previous: Sums | None,
    operands: Operands,
    spec: Spec,
) -> Sums:
    """Try `methods` in turn on the queries that are still pending, and then differences."""
    xp, queries = library(operands.queries), operands.queries
    if not methods:
        is_fused = _fused.supports_differences(operands, spec)
        sum_pairs = _fused.sum_by_differences if is_fused else _sum_all_pairs
        return _sum_selected(sum_pairs, query_mask, previous, operands, spec)

    method, *remaining = methods
    if spec.transposed:  # a level of +inf removes a query from every centre's sum
        is_accurate = method.is_accurate(queries, operands.level)
        masked = operands._replace(level=xp.where(is_accurate, operands.level, xp.inf))
        sums = _sum_selected(method.sum_pairs, query_mask, previous, masked, spec)
    else:
        sums = _sum_selected(method.sum_pairs, query_mask, previous, operands, spec)
        is_accurate = method.is_accurate(queries, sums.shift)
    pending = ~is_accurate if query_mask is None else query_mask & ~is_accurate
    return xp.cond(
        xp.any(pending, axis=None),
        lambda: _sum_fused(remaining, pending, sums, operands, spec),
        lambda: sums,
    )


def _sum_selected(
    sum_pairs: _fused.PairSum,
    query_mask: Array,
    previous: Sums | None,
    operands: Operands,
    spec: Spec,
) -> Sums:
    """Apply `sum_pairs` to the queries in `query_mask`, or to all for None.

    Their sums replace those in `previous` or, if transposed, are added to them.
    """
    xp, queries, centres = library(operands.queries), operands.queries, operands.centres
    columns = operands.common_weights() if operands.columns is None else operands.columns
    if query_mask is None and spec.transposed:
        return sum_pairs(centres, queries, columns, -operands.level, operands, spec)
    if query_mask is None:
        return sum_pairs(queries, centres, columns, None, operands, spec)

    def fill(index: Array, sums: Sums) -> Sums:
        targets = xp.take_rows(queries, index)
        return sums.put(index, sum_pairs(targets, centres, columns, None, operands, spec))

    def add(index: Array, sums: Sums) -> Sums:
        real = index < queries.shape[-1]
        sources = xp.take_rows(queries, index)
        weights = xp.where(real[:, None, :], xp.take_rows(columns, index), 0.0)
        offsets = xp.where(real, -xp.take_rows(operands.level, index), -xp.inf)
        return sums.plus(sum_pairs(centres, sources, weights, offsets, operands, spec))

    step, targets = (add, centres) if spec.transposed else (fill, queries)
    # Often only one or two are wanted, and a step of fixed shape costs as much when it is empty.
    size = max(4, xp.tile_size(1) // (8 * centres.shape[-1]))
    if sum_pairs is not _sum_all_pairs:
        size = max(128, _FUSED_STEP_PAIRS // (queries.shape[0] * centres.shape[-1]))
    initial = Sums.empty(len(spec.terms), targets) if previous is None else previous
    return xp.over_selected(query_mask, step, initial, size)


def _sum_all_pairs(
    targets: Array, sources: Array, columns: Array, offsets: Array, operands: Operands, spec: Spec
) -> Sums:
    """For each target, the terms summed over sources that weigh columns·exp(offsets)."""
    xp = library(targets)
    (members, dimension), count = operands.scale.shape, sources.shape[-1]
    if members * count * targets.shape[-1] * dimension <= _FEW_PAIRS:
        return difference_sums(targets, sources, columns, offsets, operands, spec)

    gaussian = isinstance(spec.kernel, Gaussian) and operands.lower is None and not spec.cumulative
    # On a GPU the products lose to this: they store their pairs, and wait for the host to branch.
    one_pass = gaussian and dimension <= FUSED_AXES and in_one_pass(targets, len(spec.terms))

    def by_differences(targets: Array) -> Sums:
        def tile(targets: Array, columns: Array, sources: Array, offsets: Array) -> Sums:
            return difference_sums(targets, sources, columns, offsets, operands, spec)

        def row(targets: Array) -> Sums:
            step = functools.partial(tile, targets)
            return add_up(step, (columns, sources, offsets), across, len(spec.terms), targets)

        # Several arrays of pairs are alive at once: about one for each axis and term.
        alive = dimension * (operands.mix is not None) + min(len(spec.terms), 4 * dimension)
        if one_pass:  # XLA may store whitened differences that several terms share
            alive = dimension * (operands.mix is not None and len(spec.terms) > 1)
        elif xp.accelerated and operands.lower is not None:  # loops over images store their state
            alive += 3 * dimension
        down, across = tile_shape(2 * xp.tile_size(1) // (1 + alive), targets, sources)
        return xp.map_blocks(row, (targets,), down)

    # A compiler fuses a few differences into one pass, which is nearly as fast and quicker to
    # build. And preparing the products costs as much as a dozen targets.
    few = dimension == 1 or (dimension <= 3 and count * targets.shape[-1] < 2**24)
    fused = (xp.traces and few and len(spec.terms) <= 2) or targets.shape[-1] < 12
    if one_pass or fused or not (gaussian and operands.sharpness is None and spec.tolerance):
        return by_differences(targets)

    middle = xp.mean(operands.centres, axis=-1, keepdims=True)
    products = Products(sources, columns, offsets, middle, operands, spec)
    pairs = xp.tile_size(max(dimension + 2, products.moments.shape[1]))
    down, across = tile_shape(pairs, targets, sources)

    def either(targets: Array, features: Array) -> Sums:
        def by_products() -> Sums:
            step = functools.partial(products.tile, features)
            arrays = (products.moments, products.features)
            return products.terms(
                features, add_up(step, arrays, across, arrays[0].shape[1], targets)
            )

        return xp.cond(products.accurate(features), by_products, lambda: by_differences(targets))

    return xp.map_blocks(either, (targets, products.target_features(targets)), down)


def tile_shape(pairs: int, targets: Array, sources: Array) -> tuple[int, int]:
    """How many targets and sources make a tile of about this many pairs, over all members."""
    pairs = max(pairs // max(math.prod(sources.shape[:-2]), 1), 1)
    xp = library(targets)
    least = max(min(targets.shape[-1], 256 if xp.traces or xp.accelerated else 32), 1)
    across = min(sources.shape[-1], max(pairs // least, 1))
    return max(pairs // across, 1), across


def add_up(
    tile: Callable[..., Sums], arrays: tuple[Array, ...], size: int, terms: int, targets: Array
) -> Sums:
    """The total of `tile` over blocks of sources. The first array holds their weights."""
    xp = library(targets)
    if arrays[0].shape[-1] <= size:
        return tile(*arrays)

    def step(total: Sums, fresh: Array, weights: Array, *others: Array) -> Sums:
        return total.plus(tile(weights if fresh is None else xp.where(fresh, weights, 0), *others))

    return xp.accumulate(step, Sums.empty(terms, targets), arrays, size)
