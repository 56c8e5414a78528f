"""Tile sizes, from instruction and register counts. The `tiles-*` benchmarks time others."""

from __future__ import annotations

from typing import NamedTuple


class Tile(NamedTuple):
    targets: int
    sources: int
    warp_count: int
    stage_count: int = 3
    #: For products: the features in one matrix product, and the columns of one program instance.
    features: int = 16
    columns: int = 16


def select_difference_tile(dimension: int, term_count: int, itemsize: int) -> Tile:
    """The largest tile whose differences and sums fit in registers."""
    words = itemsize // 4
    if term_count == 1 and dimension <= 4 and words == 1:
        return Tile(128, 16, 1)
    if (dimension + term_count) * words <= 12:
        return Tile(128, 8, 2)
    if (2 * dimension + term_count) * words <= 32:
        return Tile(128, 8, 4)
    return Tile(128, 2 if dimension * words <= 16 else 1, 4)


def select_product_tile(
    part_type: str, feature_count: int, column_count: int, capability: int
) -> Tile:
    """Only compute capability 9.0 is given more than 99 KiB of shared memory."""
    columns = _round_block(column_count, 64)
    if part_type == "fp64":
        return Tile(64, 32, 4, 2, 16, min(columns, 32))
    if part_type == "bf16":
        return Tile(128, 64 if feature_count <= 16 else 32, 8, 2, 16, min(columns, 32))
    features = _round_block(feature_count, 128 if capability == 90 else 32)
    if feature_count > features:
        return Tile(128, 32 if column_count else 64, 8, 2, min(features, 64), columns)
    if column_count:
        return Tile(128, 64 if features <= 64 else 32, 8, 2, features, columns)
    return Tile(128, 64, 4 if features <= 32 else 8, 3, features)


def _round_block(count: int, max_size: int) -> int:
    """A power of two from 16, the smallest side of a tensor-core product."""
    return min(max(1 << (count - 1).bit_length(), 16), max_size)
