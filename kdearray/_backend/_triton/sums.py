"""The sum programs as functions of arrays: their grids, segments and buffers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._dispatch import library
from .._launch import Launch, Program
from .._library import Library
from .._loops import Array
from . import differences, products, tiles
from .tiles import Tile

# A segment's sums are added in sequence, so a longer one could drift in float32.
_MAX_SEGMENT_TILES = 512
# Enough program instances for each multiprocessor to get several.
_MIN_WARP_COUNT = 2**14
_MAX_PARTIAL_SUMS = 2**27
_MAX_GRID_HEIGHT = 65_535
_ROW_ALIGNMENT = int(products.ROW_ALIGNMENT.value)
_WORDS_PER_ENTRY = {"fp16": 0.5, "bf16": 0.5, "fp32": 1, "fp64": 2}


class ShiftedSums(NamedTuple):
    """values·exp(shift)."""

    values: Array  # (batch, columns, targets)
    shift: Array  # (batch, targets)


class _Buffer(NamedTuple):
    """Memory that passes between programs, in a type that the array library may lack."""

    words: Array
    element_type: str


def sum_by_differences(
    targets: Array,
    sources: Array,
    columns: Array,
    offsets: Array,
    scale: Array,
    mix: Array,
    terms: tuple[tuple[int, ...], ...],
    leave_out: bool,
) -> ShiftedSums:
    """See `differences.sum_by_differences`. A row after the coordinates and index is a factor."""
    dimension = scale.shape[1]
    tile = tiles.select_difference_tile(dimension, len(terms), _get_itemsize(scale))
    constants = {
        "DIMENSION": dimension,
        "TERMS": terms,
        "COLUMN_COUNT": 0 if columns is None else columns.shape[1],
        "LEAVE_OUT": int(leave_out),
        "TARGET_FACTOR": targets.shape[1] - dimension - leave_out,
        "SOURCE_FACTOR": sources.shape[1] - dimension - leave_out,
    }

    def sum_block(targets: Array) -> ShiftedSums:
        inputs = {"targets": targets, "sources": sources, "columns": columns, "offsets": offsets}
        inputs |= {"scale": scale, "mix": mix}
        shape = (targets.shape[0], len(terms), targets.shape[-1], sources.shape[-1])
        return _launch_sum(differences.sum_by_differences, inputs, constants, tile, shape, 1, scale)

    return _map_target_blocks(sum_block, (targets,), len(terms), sources.shape[-1], tile)


def sum_by_products(
    targets: Array,
    sources: Array,
    offsets: Array,
    columns: Array,
    rows: tuple[Array, Array] | None,
    part_type: str,
    subtract_norms: bool,
) -> ShiftedSums:
    """Σ exp(target·source + offsets), and after it that sum weighted by each of the `columns`.

    `part_type` is "fp16" for float32 features of moderate size, "bf16" for any float32 features,
    or "fp64". `subtract_norms` makes the exponent -|target - source|²/2. Pairs are left out where
    the two `rows`, (batch, targets) and (batch, sources), are equal.
    """
    xp, (batch_size, feature_count, source_count) = library(sources), sources.shape
    column_count = 0 if columns is None else columns.shape[1]
    tile = tiles.select_product_tile(part_type, feature_count, column_count, xp.triton_capability)
    part_count = {"fp16": 2, "bf16": 3, "fp64": 1}[part_type]
    column_type, column_part_count = ("bf16", max(part_count, 2))
    if _get_itemsize(sources) == 8:
        column_type, column_part_count = "fp64", 1
    split_options = (part_type, part_count, tile.features, subtract_norms)
    source_parts, source_biases = _split_operand(sources, offsets, *split_options)
    if columns is not None:
        columns, _ = _split_operand(columns, None, column_type, column_part_count, tile.columns)
    target_rows, source_rows = (
        (None, None) if rows is None else (xp.astype(each, xp.int32) for each in rows)
    )
    constants = {
        "PART_COUNT": part_count,
        "FEATURE_COUNT": _round_up(feature_count, tile.features),
        "FEATURE_BLOCK": tile.features,
        "COLUMN_PART_COUNT": column_part_count,
        "COLUMN_COUNT": column_count,
        "COLUMN_BLOCK": tile.columns,
    }

    def sum_block(targets: Array, target_rows: Array) -> ShiftedSums:
        parts, biases = _split_operand(targets, None, *split_options)
        inputs = {"targets": parts, "target_biases": biases, "target_rows": target_rows}
        inputs |= {"sources": source_parts, "source_biases": source_biases}
        inputs |= {"source_rows": source_rows, "columns": columns}
        shape = (batch_size, 1 + column_count, targets.shape[-1], source_count)
        depth = max(math.ceil(column_count / tile.columns), 1)
        return _launch_sum(products.sum_by_products, inputs, constants, tile, shape, depth, sources)

    arrays = (targets, target_rows)
    return _map_target_blocks(sum_block, arrays, 1 + column_count, source_count, tile)


def _split_operand(
    features: Array,
    offsets: Array,
    part_type: str,
    part_count: int,
    block: int,
    subtract_norm: bool = False,
) -> tuple[_Buffer, _Buffer]:
    xp, (batch_size, feature_count, row_count) = library(features), features.shape
    padded_count, padded_rows = (
        _round_up(feature_count, block),
        _round_up(row_count, _ROW_ALIGNMENT),
    )
    bias_type = "fp64" if part_type == "fp64" else "fp32"

    def describe(element_type: str, count: int) -> tuple[str, tuple[int, ...], Any]:
        word_count = int(padded_rows * _WORDS_PER_ENTRY[element_type])
        return element_type, (batch_size, count, word_count), xp.int32

    parts, biases = _launch(
        xp,
        products.split_operand,
        (row_count,),
        {"features": features, "offsets": offsets},
        {"parts": describe(part_type, part_count * padded_count), "biases": describe(bias_type, 1)},
        {
            "FEATURE_COUNT": feature_count,
            "PADDED_COUNT": padded_count,
            "PART_COUNT": part_count,
            "SUBTRACT_NORM": subtract_norm,
        },
        (batch_size * padded_rows // _ROW_ALIGNMENT, 1, 1),
        Tile(_ROW_ALIGNMENT, 0, warp_count=8, stage_count=1),
    )
    return _Buffer(parts, part_type), _Buffer(biases, bias_type)


def _map_target_blocks(
    function: Callable[..., ShiftedSums],
    arrays: tuple[Array, ...],
    column_count: int,
    source_count: int,
    tile: Tile,
) -> ShiftedSums:
    """Limit the targets of one launch, since each has a partial sum for every segment."""
    segment_count = math.ceil(source_count / (_MAX_SEGMENT_TILES * tile.sources))
    size = _MAX_PARTIAL_SUMS // (arrays[0].shape[0] * column_count * segment_count)
    return library(arrays[0]).map_blocks(function, arrays, max(size, tile.targets))


def _launch_sum(
    function: Any,
    inputs: dict[str, Any],
    constants: dict[str, Any],
    tile: Tile,
    shape: tuple[int, int, int, int],
    depth: int,
    like: Array,
) -> ShiftedSums:
    """Launch over blocks of targets, segments of sources and `depth` blocks of columns."""
    xp, (batch_size, column_count, target_count, source_count) = library(like), shape
    block_count = batch_size * math.ceil(target_count / tile.targets)
    tile_count = math.ceil(source_count / tile.sources)
    balanced = tile_count * block_count * depth * tile.warp_count // _MIN_WARP_COUNT
    segment_tiles = max(min(balanced, _MAX_SEGMENT_TILES), 8, -(-tile_count // _MAX_GRID_HEIGHT))
    segment_count = math.ceil(tile_count / segment_tiles)
    segment_length = math.ceil(tile_count / segment_count) * tile.sources
    element_type, outer = _get_element_type(like), (segment_count, batch_size)
    sums, shifts = _launch(
        xp,
        function,
        (target_count, source_count, segment_length),
        inputs,
        {
            "sums": (element_type, (*outer, column_count, target_count), like.dtype),
            "shifts": (element_type, (*outer, target_count), like.dtype),
        },
        constants | {"TARGET_BLOCK": tile.targets, "SOURCE_BLOCK": tile.sources},
        (block_count, segment_count, depth),
        tile,
    )
    if segment_count == 1:
        return ShiftedSums(sums[0], shifts[0])
    shift = xp.max(shifts, axis=0)
    return ShiftedSums(xp.sum(sums * xp.exp(shifts - shift)[:, :, None, :], axis=0), shift)


def _launch(
    xp: Library,
    function: Any,
    sizes: tuple[int, ...],
    inputs: dict[str, Any],
    outputs: dict[str, tuple[str, tuple[int, ...], Any]],
    constants: dict[str, Any],
    grid: tuple[int, int, int],
    tile: Tile,
) -> list[Array]:
    """Inputs are arrays, buffers or None. An output is an element type, a shape and a dtype."""
    arrays, signature = [xp.from_numpy(np.array(sizes, np.int32))], [("sizes", "i32", False)]
    for name, value in inputs.items():
        if isinstance(value, _Buffer):
            arrays.append(value.words)
            signature.append((name, value.element_type, True))
        elif value is not None:
            arrays.append(value)
            signature.append((name, _get_element_type(value), False))
    signature += [(name, output[0], True) for name, output in outputs.items()]
    program = Program(
        function, tuple(signature), tuple(constants.items()), tile.warp_count, tile.stage_count
    )
    return xp.run_launch(Launch(program, grid, arrays, [each[1:] for each in outputs.values()]))


def _get_itemsize(array: Array) -> int:
    return 4 if array.dtype == library(array).float32 else 8


def _get_element_type(array: Array) -> str:
    return "i32" if array.dtype == library(array).int32 else f"fp{8 * _get_itemsize(array)}"


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
