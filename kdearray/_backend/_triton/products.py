"""Sums of exponentials of dot products, on tensor cores.

Tensor cores multiply 16-bit numbers. For float32 accuracy, `split_operand` writes each number as
a sum of such parts, and `sum_by_products` adds the products of parts that are large enough to
count. A single part in float64 takes the same path.
"""

import triton
import triton.language as tl

from .common import INFINITY, LN_2, LOG2_E, fill_largest, locate_block

#: Split operands are padded to a multiple of this many rows, so that tiles need no masks.
ROW_ALIGNMENT = tl.constexpr(256)


@triton.jit
def split_operand(
    sizes,
    features,
    offsets,
    parts,
    biases,
    FEATURE_COUNT: tl.constexpr,
    PADDED_COUNT: tl.constexpr,
    PART_COUNT: tl.constexpr,
    SUBTRACT_NORM: tl.constexpr,
):
    """From (batch, FEATURE_COUNT, rows) `features` to (batch, PART_COUNT, PADDED_COUNT, padded).

    `biases` are `offsets`, less |features|²/2 if `SUBTRACT_NORM`, and -inf in the padding.
    """
    dtype: tl.constexpr = biases.dtype.element_ty
    row_count = tl.load(sizes)
    block_count = tl.cdiv(row_count, ROW_ALIGNMENT)
    stride = block_count.to(tl.int64) * ROW_ALIGNMENT
    batch_index = (tl.program_id(0) // block_count).to(tl.int64)
    index = tl.program_id(0) % block_count * ROW_ALIGNMENT + tl.arange(0, ROW_ALIGNMENT)
    is_row = index < row_count

    square = tl.zeros((ROW_ALIGNMENT,), tl.float64)
    for k in tl.range(PADDED_COUNT, loop_unroll_factor=4):
        pointers = features + (batch_index * FEATURE_COUNT + k) * row_count + index
        values = tl.load(pointers, is_row & (k < FEATURE_COUNT), 0.0).to(dtype)
        square += values.to(tl.float64) * values.to(tl.float64)
        if SUBTRACT_NORM:  # the bias of a point this far away makes its pairs underflow anyway
            limit: tl.constexpr = 6e4 if parts.dtype.element_ty == tl.float16 else 1e18
            values = tl.minimum(tl.maximum(values, -limit), limit)
        parts_of_feature = _split_values(values, parts.dtype.element_ty, PART_COUNT)
        for part in tl.static_range(PART_COUNT):
            row = (batch_index * PART_COUNT + part) * PADDED_COUNT + k
            tl.store(parts + row * stride + index, parts_of_feature[part])

    bias = -0.5 * square if SUBTRACT_NORM else tl.zeros_like(square)
    if offsets is not None:
        bias += tl.load(offsets + batch_index * row_count + index, is_row)
    tl.store(biases + batch_index * stride + index, tl.where(is_row, bias * LOG2_E, -INFINITY))


@triton.jit
def sum_by_products(
    sizes,
    targets,
    target_biases,
    target_rows,
    sources,
    source_biases,
    source_rows,
    columns,
    sums,
    shifts,
    PART_COUNT: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
    COLUMN_PART_COUNT: tl.constexpr,
    COLUMN_COUNT: tl.constexpr,
    COLUMN_BLOCK: tl.constexpr,
    TARGET_BLOCK: tl.constexpr,
    SOURCE_BLOCK: tl.constexpr,
):
    """Σ exp(target·source + both biases) over the sources, and then that sum under each column.

    Points, biases and `columns` come from `split_operand`. Pairs whose `target_rows` and
    `source_rows` are equal are left out. Those two and `columns` may be None.
    """
    PADDED_COLUMNS: tl.constexpr = (COLUMN_COUNT + COLUMN_BLOCK - 1) // COLUMN_BLOCK * COLUMN_BLOCK
    dtype: tl.constexpr = sums.dtype.element_ty
    target_count, source_count = tl.load(sizes), tl.load(sizes + 1)
    target_stride = tl.cdiv(target_count, ROW_ALIGNMENT).to(tl.int64) * ROW_ALIGNMENT
    source_stride = tl.cdiv(source_count, ROW_ALIGNMENT).to(tl.int64) * ROW_ALIGNMENT
    batch_index, target_index, start, stop, slot = locate_block(sizes, TARGET_BLOCK)
    is_target = target_index < target_count
    feature = tl.arange(0, FEATURE_BLOCK)[:, None]
    column = tl.program_id(2) * COLUMN_BLOCK + tl.arange(0, COLUMN_BLOCK)

    targets += (batch_index * PART_COUNT * FEATURE_COUNT + feature) * target_stride + target_index
    sources += (batch_index * PART_COUNT * FEATURE_COUNT + feature) * source_stride
    target = _load_parts(targets, FEATURE_COUNT * target_stride, PART_COUNT)
    if target_rows is not None:
        target_row = tl.load(target_rows + batch_index * target_count + target_index, is_target)

    largest = -fill_largest(TARGET_BLOCK, source_biases.dtype.element_ty)
    total = tl.zeros((TARGET_BLOCK,), dtype)
    moments = tl.zeros((TARGET_BLOCK, COLUMN_BLOCK), dtype)
    for block in tl.range(start // SOURCE_BLOCK, tl.cdiv(stop, SOURCE_BLOCK)):
        index = block * SOURCE_BLOCK + tl.arange(0, SOURCE_BLOCK)
        source = _load_parts(sources + index, FEATURE_COUNT * source_stride, PART_COUNT)
        products = _multiply_parts([part.T for part in target], source)
        for first in tl.range(FEATURE_BLOCK, FEATURE_COUNT, FEATURE_BLOCK):
            more_target = _load_parts(
                targets + first * target_stride, FEATURE_COUNT * target_stride, PART_COUNT
            )
            more_source = _load_parts(
                sources + first * source_stride + index, FEATURE_COUNT * source_stride, PART_COUNT
            )
            products += _multiply_parts([part.T for part in more_target], more_source)

        exponent = products * LOG2_E + tl.load(source_biases + batch_index * source_stride + index)
        if target_rows is not None:
            source_row = tl.load(source_rows + batch_index * source_count + index, index < stop)
            exponent = tl.where(target_row[:, None] == source_row, -INFINITY, exponent)
        raised = tl.maximum(largest, tl.max(exponent, axis=1))
        pairs = tl.exp2((exponent - raised[:, None]).to(dtype))
        ratio, largest = tl.exp2((largest - raised).to(dtype)), raised
        total = total * ratio + tl.sum(pairs, axis=1)

        if columns is not None:
            row = batch_index * COLUMN_PART_COUNT * PADDED_COLUMNS + column
            pointers = columns + row * source_stride + index[:, None]
            weights = _load_parts(pointers, PADDED_COLUMNS * source_stride, COLUMN_PART_COUNT)
            pair_parts = _split_values(pairs, columns.dtype.element_ty, COLUMN_PART_COUNT)
            # Added outside the tensor cores, whose truncation would build up over the tiles.
            moments = moments * ratio[:, None] + _multiply_parts(pair_parts, weights)

    sums += slot * (1 + COLUMN_COUNT) * target_count
    if tl.program_id(2) == 0:
        shift = largest + tl.load(target_biases + batch_index * target_stride + target_index)
        shift = tl.maximum(shift * LN_2, -fill_largest(TARGET_BLOCK, dtype), tl.PropagateNan.ALL)
        tl.store(shifts + slot * target_count + target_index, shift, is_target)
        tl.store(sums + target_index, total, is_target)
    if columns is not None:
        pointers = sums + (1 + column).to(tl.int64) * target_count + target_index[:, None]
        tl.store(pointers, moments, is_target[:, None] & (column < COLUMN_COUNT))


@triton.jit
def _split_values(values, dtype: tl.constexpr, PART_COUNT: tl.constexpr):
    """Parts of type `dtype`, largest first, that add up to nearly `values`."""
    parts = ()
    for _ in tl.static_range(PART_COUNT - 1):
        if dtype == tl.bfloat16:  # a conversion would compete with exp2 for its hardware unit
            bits = values.to(tl.int32, bitcast=True)
            rounded = ((bits + 0x8000) & -0x10000).to(tl.float32, bitcast=True)
        else:
            rounded = values.to(dtype).to(values.dtype)
        parts += (rounded.to(dtype),)
        values -= rounded
    return parts + (values.to(dtype),)


@triton.jit
def _load_parts(pointers, stride, PART_COUNT: tl.constexpr):
    parts = ()
    for part in tl.static_range(PART_COUNT):
        parts += (tl.load(pointers + part * stride),)
    return parts


@triton.jit
def _multiply_parts(left, right):
    """The matrix product of two split operands."""
    dtype: tl.constexpr = tl.float64 if left[0].dtype == tl.float64 else tl.float32
    total = tl.zeros((left[0].shape[0], right[0].shape[1]), dtype)
    # Tensor cores truncate as they accumulate, so the smallest products come first.
    for order in tl.static_range(len(left) - 1, -1, -1):
        for k in tl.static_range(order + 1):
            total = tl.dot(left[k], right[order - k], total, out_dtype=dtype)
    return total
