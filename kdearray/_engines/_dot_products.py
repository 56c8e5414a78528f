"""Sums of exp(target·source), as operations that a GPU's Triton program can evaluate.

The exponent is bilinear, so each derivative is the same sum under other columns of weights.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._backend import Array, Operation, library
from ._direct import add_up, tile_shape
from ._problem import Sums, compute_capped_exp


class _Operands(NamedTuple):
    targets: Array  # (b, features, m)
    sources: Array  # (b, features, n)
    #: (b, m) and (b, n), or None twice. A pair is left out where they are equal.
    target_rows: Array
    source_rows: Array
    #: (b, n), nonnegative, for the logarithmic sum.
    weights: Array = None
    #: (b, c, n), for the linear sum.
    columns: Array = None


def compute_log_dot_sum(
    targets: Array, sources: Array, weights: Array, target_rows: Array, source_rows: Array
) -> Array:
    """(b, m): log Σ weights·exp(target·source) over the sources."""
    operands = _Operands(targets, sources, target_rows, source_rows, weights)
    return library(targets).apply(_LOG_SUM, operands, None)[0]


def sum_exponentials(
    exponent: Array, columns: Array, target_rows: Array, source_rows: Array
) -> Sums:
    """One tile of (b, m, n) exponents under (b, c, n) columns. It may overwrite `exponent`."""
    xp = library(exponent)
    if target_rows is not None:
        exponent = xp.where(
            target_rows[:, :, None] == source_rows[..., None, :], -math.inf, exponent
        )
    pairs, shift = xp.shifted_decay(exponent)
    return Sums(xp.weighted_sums(pairs, columns), shift)


def _sum_pairs(operands: _Operands) -> Sums:
    targets, sources, target_rows, source_rows, weights, columns = operands
    xp = library(targets)
    if xp.triton_capability:
        from .._backend._triton.sums import sum_by_products

        offsets = None if weights is None else xp.log(weights)
        rows = None if target_rows is None else (target_rows, source_rows)
        # Features may be too large for float16: a huge one stands for the logarithm of zero.
        part_type = "bf16" if targets.dtype == xp.float32 else "fp64"
        values, shift = sum_by_products(targets, sources, offsets, columns, rows, part_type, False)
        return Sums(values if columns is None else values[:, 1:, :], shift)

    columns = weights[:, None, :] if columns is None else columns
    down, across = tile_shape(xp.tile_size(sources.shape[1]), targets, sources)

    def sum_block(targets: Array, target_rows: Array) -> Sums:
        def sum_tile(columns: Array, sources: Array, source_rows: Array) -> Sums:
            return sum_exponentials(targets.mT @ sources, columns, target_rows, source_rows)

        return add_up(sum_tile, (columns, sources, source_rows), across, columns.shape[1], targets)

    return xp.map_blocks(sum_block, (targets, target_rows), down)


def _evaluate_linear_sum(operands: _Operands, _: None) -> tuple[Array]:
    values, shift = _sum_pairs(operands)
    return (values * compute_capped_exp(shift)[:, None, :],)


def _apply_linear_sum(operands: _Operands, columns: Array) -> Array:
    return library(columns).apply(_LINEAR_SUM, operands._replace(columns=columns), None)[0]


def _differentiate_columns(operands: _Operands, tangents: _Operands) -> Array:
    """The tangent of the linear sum."""
    xp, columns = library(operands.targets), operands.columns
    batch_size, column_count, source_count = columns.shape

    def sum_features(target_side: Array, source_side: Array) -> Array:
        """Σ columns·(target_side·source_side)·exp(target·source)."""
        products = columns[:, :, None, :] * source_side[:, None, :, :]
        sums = _apply_linear_sum(operands, xp.reshape(products, (batch_size, -1, source_count)))
        sums = xp.reshape(sums, (batch_size, column_count, *target_side.shape[1:]))
        return xp.sum(sums * target_side[:, None, :, :], axis=2)

    changes = []
    if tangents.targets is not None:
        changes.append(sum_features(tangents.targets, operands.sources))
    if tangents.sources is not None:
        changes.append(sum_features(operands.targets, tangents.sources))
    if tangents.columns is not None:
        changes.append(_apply_linear_sum(operands, tangents.columns))
    return sum(changes[1:], changes[0])


def _differentiate_log_sum(
    operands: _Operands, tangents: _Operands, _: None
) -> tuple[tuple[Array], tuple[Array]]:
    xp, sources = library(operands.targets), operands.sources
    (log_sum,) = xp.apply(_LOG_SUM, operands, None)
    # One more feature divides by the sum. A sum that is zero or infinite gets no gradient.
    limit = xp.largest(log_sum) ** 0.3
    is_finite = ~(xp.abs(log_sum[:, None, :]) > limit)
    targets = xp.where(is_finite, operands.targets, 0.0)
    targets = xp.concat([targets, xp.where(is_finite, -log_sum[:, None, :], -limit)], axis=1)
    sources = xp.concat([sources, xp.ones_like(sources[:, :1, :])], axis=1)

    def append_zero(tangent: Array) -> Array:
        if tangent is None:
            return None
        return xp.concat([tangent, xp.zeros_like(tangent[:, :1, :])], axis=1)

    normalised = operands._replace(
        targets=targets, sources=sources, weights=None, columns=operands.weights[:, None, :]
    )
    changes = tangents._replace(
        targets=append_zero(tangents.targets),
        sources=append_zero(tangents.sources),
        columns=None if tangents.weights is None else tangents.weights[:, None, :],
    )
    return (log_sum,), (_differentiate_columns(normalised, changes)[:, 0, :],)


_LOG_SUM = Operation(
    "log_dot_sum",
    lambda operands, _: (_sum_pairs(operands).level(),),
    lambda operands, _: (operands.targets.shape[::2],),
    _differentiate_log_sum,
    rows=lambda _: ("targets", "target_rows"),
)
_LINEAR_SUM = Operation(
    "linear_dot_sum",
    _evaluate_linear_sum,
    lambda operands, _: ((*operands.columns.shape[:2], operands.targets.shape[-1]),),
    lambda operands, tangents, _: (
        (_apply_linear_sum(operands, operands.columns),),
        (_differentiate_columns(operands, tangents),),
    ),
    rows=lambda _: ("targets", "target_rows"),
    transpose=lambda operands, cotangent, _: _apply_linear_sum(
        _Operands(operands.sources, operands.targets, operands.source_rows, operands.target_rows),
        cotangent,
    ),
)
