"""The Gaussian sum from the difference of every pair, unrolled over the axes. Exact to rounding."""

import math

import triton
import triton.language as tl

from .common import INFINITY, LN_2, LOG2_E, fill_largest, locate_block

#: Scales a whitened difference u so that its square is the base-2 logarithm of exp(u²/2).
UNIT = tl.constexpr(math.sqrt(0.5 / math.log(2)))


@triton.jit
def sum_by_differences(
    sizes,
    targets,
    sources,
    columns,
    offsets,
    scale,
    mix,
    sums,
    shifts,
    DIMENSION: tl.constexpr,
    TERMS: tl.constexpr,
    COLUMN_COUNT: tl.constexpr,
    LEAVE_OUT: tl.constexpr,
    TARGET_FACTOR: tl.constexpr,
    SOURCE_FACTOR: tl.constexpr,
    TARGET_BLOCK: tl.constexpr,
    SOURCE_BLOCK: tl.constexpr,
):
    """For each term k, Σ columns[k]·∏ u[axis]·exp(offsets - |u|²/2) over the sources.

    u is mix·(target - source)/scale, and the product is over the axes in `TERMS[k]`. After its
    coordinates, a point has its row index if `LEAVE_OUT`, and then any factor on u. `columns`,
    `offsets` and `mix` may be None, and a single column serves every term.
    """
    TARGET_ROWS: tl.constexpr = DIMENSION + LEAVE_OUT + TARGET_FACTOR
    SOURCE_ROWS: tl.constexpr = DIMENSION + LEAVE_OUT + SOURCE_FACTOR
    dtype: tl.constexpr = sums.dtype.element_ty
    target_count, source_count = tl.load(sizes), tl.load(sizes + 1)
    batch_index, target_index, start, stop, slot = locate_block(sizes, TARGET_BLOCK)

    # Targets lie along the last axis, so that each thread sums its own without communication.
    clamped = tl.minimum(target_index, target_count - 1)[None, :]
    target = _load_rows(targets, batch_index, target_count, clamped, TARGET_ROWS)
    NORM_ONLY: tl.constexpr = len(TERMS) == 1 and len(TERMS[0]) == 0
    whitener = _load_whitener(scale, mix, batch_index, DIMENSION, NORM_ONLY)

    nearest = fill_largest(TARGET_BLOCK, dtype)
    totals = (tl.zeros((TARGET_BLOCK,), dtype),) * len(TERMS)
    # Whole tiles and then single sources, since masks would add a fifth to the instructions.
    remainder = stop - (stop - start) % SOURCE_BLOCK
    for phase in tl.static_range(2):
        for first in tl.range(
            remainder if phase else start,
            stop if phase else remainder,
            1 if phase else SOURCE_BLOCK,
        ):
            index = tl.cast(first, tl.int64) + tl.arange(0, 1 if phase else SOURCE_BLOCK)[:, None]
            source = _load_rows(sources, batch_index, source_count, index, SOURCE_ROWS)
            axes = _whiten_pairs(target, source, whitener, mix is None)
            if TARGET_FACTOR or SOURCE_FACTOR:
                factor = target[TARGET_ROWS - 1] if TARGET_FACTOR else source[SOURCE_ROWS - 1]
                axes = [u * factor for u in axes]

            square = _dot(axes, axes)
            if DIMENSION == 1:
                # A bare product would be fused, unrounded, into the subtraction of its own rounded
                # minimum. Far from the data, the exponential of that residual overflows.
                square = tl.fma(axes[0], axes[0], tl.zeros_like(square))
            if offsets is not None:
                square -= tl.load(offsets + batch_index * source_count + index) * LOG2_E
            if LEAVE_OUT:
                square = tl.where(target[DIMENSION] == source[DIMENSION], INFINITY, square)
            lowered = tl.minimum(nearest, tl.min(square, axis=0))
            pairs, ratio = tl.exp2(lowered[None, :] - square), tl.exp2(lowered - nearest)
            nearest = lowered

            weights = _load_rows(columns, batch_index, source_count, index, COLUMN_COUNT)
            totals = _accumulate_terms(totals, ratio, pairs, axes, weights, TERMS)

    is_target = target_index < target_count
    tl.store(shifts + slot * target_count + target_index, -nearest * LN_2, is_target)
    for term in tl.static_range(len(TERMS)):
        total = totals[term]
        for _ in tl.static_range(len(TERMS[term])):
            total *= 1 / UNIT
        tl.store(sums + (slot * len(TERMS) + term) * target_count + target_index, total, is_target)


@triton.jit
def _load_rows(array, batch_index, length, index, COUNT: tl.constexpr):
    """array[batch_index, :, index] of a (batch, COUNT, length) array, as a tuple."""
    rows = ()
    for row in tl.static_range(COUNT):
        rows += (tl.load(array + (batch_index * COUNT + row) * length + index),)
    return rows


@triton.jit
def _dot(left, right):
    total = left[0] * right[0]
    for k in tl.static_range(1, len(left)):
        total += left[k] * right[k]
    return total


@triton.jit
def _load_whitener(scale, mix, batch_index, DIMENSION: tl.constexpr, NORM_ONLY: tl.constexpr):
    """The rows of `UNIT`·mix/scale. Without `mix`, each holds only its diagonal entry."""
    widths = _load_rows(scale, batch_index, 1, 0, DIMENSION)
    inverse = [1 / width.to(tl.float64) * UNIT for width in widths]
    if mix is None:
        rows = [(entry,) for entry in inverse]
    else:
        rows = ()
        for row in tl.static_range(DIMENSION):
            entries = _load_rows(mix, batch_index * DIMENSION + row, 1, 0, DIMENSION)
            rows += (_multiply_entries(entries, inverse),)
        if NORM_ONLY:
            rows = _triangularise(rows)
    return [_cast_entries(entries, scale.dtype.element_ty) for entries in rows]


@triton.jit
def _triangularise(rows):
    """Rotate the rows of a matrix until row k has only its first k + 1 entries.

    That keeps the norm of its product with any vector, and halves the work for each pair.
    """
    triangle = ()
    for k in tl.static_range(len(rows) - 1, -1, -1):
        pivot, remaining = rows[k], ()
        for other in tl.static_range(k):
            norm = tl.sqrt(pivot[k] * pivot[k] + rows[other][k] * rows[other][k])
            cosine = tl.where(norm == 0, 1.0, pivot[k] / norm)
            sine = tl.where(norm == 0, 0.0, rows[other][k] / norm)
            remaining += (_combine_rows(cosine, rows[other], -sine, pivot, k),)
            pivot = _combine_rows(cosine, pivot, sine, rows[other], k + 1)
        triangle, rows = (pivot,) + triangle, remaining
    return triangle


@triton.jit
def _combine_rows(a, left, b, right, COUNT: tl.constexpr):
    entries = ()
    for k in tl.static_range(COUNT):
        entries += (a * left[k] + b * right[k],)
    return entries


@triton.jit
def _multiply_entries(left, right):
    entries = ()
    for k in tl.static_range(len(left)):
        entries += (left[k] * right[k],)
    return entries


@triton.jit
def _cast_entries(entries, dtype: tl.constexpr):
    return [entry.to(dtype) for entry in entries]


@triton.jit
def _whiten_pairs(target, source, whitener, IS_DIAGONAL: tl.constexpr):
    """(sources, targets) for each axis of u. Subtracting first is exact for nearby points."""
    differences = ()
    for axis in tl.static_range(len(whitener)):
        differences += (target[axis] - source[axis],)
    axes = ()
    for row in tl.static_range(len(whitener)):
        axes += (_dot(whitener[row], (differences[row],) if IS_DIAGONAL else differences),)
    return axes


@triton.jit
def _accumulate_terms(totals, ratio, pairs, axes, weights, TERMS: tl.constexpr):
    updated = ()
    for term in tl.static_range(len(TERMS)):
        values = pairs
        if len(weights) > 0:
            values *= weights[term % len(weights)]
        for k in tl.static_range(len(TERMS[term])):
            # A pair that underflows may have an infinite u.
            values *= tl.where(pairs > 0, axes[TERMS[term][k]], 0.0)
        updated += (totals[term] * ratio + tl.sum(values, axis=0),)
    return updated
