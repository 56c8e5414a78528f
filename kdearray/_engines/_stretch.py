"""The derivative of a Gaussian log sum in a full bandwidth matrix, without its d² terms.

A change of bandwidth moves u by S·u, and the log sum by the mean of -uᵀ·S·u. As u is the difference
of two whitened points, that is also the effect of moving every point z by S·z, which takes 2d
terms. The two parts cancel for a query far from the origin of z, so those queries take the exact
`sum_quadratic_forms`.
"""

from __future__ import annotations

import math

from .._backend import Array, library
from ..kernels import Gaussian
from ._differences import FUSED_AXES
from ._fused import has_accurate_moments, is_worth_fusing
from ._problem import Factor, Operands, Spec, Term, compute_capped_exp
from ._survey import estimate_median

# `vmap` of a gradient over single queries would repeat the centres' side for each of them.
_MIN_QUERY_COUNT = 32
_TILE_ENTRIES = 2**25


def moves_points(operands: Operands, tangents: Operands, spec: Spec) -> bool:
    """Whether to take the bandwidth's tangent in this way."""
    return (
        operands.mix is not None
        and (tangents.mix is not None or tangents.scale is not None)
        and len(spec.mirrors) > FUSED_AXES
        and isinstance(spec.kernel, Gaussian)
        and len(spec.terms) == 1
        and operands.lower is None
        and operands.sharpness is None
        and spec.tolerance > 0
        and operands.queries.shape[-1] >= _MIN_QUERY_COUNT
        and is_worth_fusing(operands.queries, operands.centres)
    )


def build_term(dimension: int, *axes: int) -> Term:
    """The kernel times the product of u over these axes."""
    return tuple(Factor(axes.count(axis)) for axis in range(dimension))


def whiten_about_median(operands: Operands, spec: Spec) -> tuple[Array, Array, Array]:
    """The whitened queries and centres, and the (b, m) mask of queries that may use them."""
    xp, median = library(operands.centres), estimate_median(operands.centres)
    queries, centres = (operands.whiten(x - median) for x in (operands.queries, operands.centres))
    is_near = has_accurate_moments(xp.stop_gradient(queries * queries), operands.level, 2, spec)
    # The kernel of a centre beyond this underflows at every near query.
    is_moderate = xp.all(xp.abs(centres) < xp.largest(centres) ** 0.25, axis=1, keepdims=True)
    return xp.where(is_near[:, None, :], queries, 0.0), xp.where(is_moderate, centres, 0.0), is_near


def sum_quadratic_forms(operands: Operands, spec: Spec) -> tuple[Array]:
    """From (b, d², 1) `columns` S, each query's mean of uᵀ·S·u, (b, 1, m); or the transpose.

    Only queries of finite `level` take part, and the cost follows their number.
    """
    xp, (batch_size, dimension, query_count) = library(operands.queries), operands.queries.shape
    tagged, weights = operands.tagged(spec), operands.common_weights()
    side = max(math.isqrt(_TILE_ENTRIES // (batch_size * dimension)), 1)
    matrix_shape = (batch_size, dimension, dimension)

    def add_queries(total: Array, is_fresh: Array, index: Array) -> Array:
        queries = xp.take_rows(tagged.queries, index)[..., None]
        is_valid = index < query_count if is_fresh is None else (index < query_count) & is_fresh
        level = xp.where(is_valid, xp.take_rows(operands.level, index), xp.inf)[..., None]

        def add_centres(total: Array, is_fresh: Array, centres: Array, weights: Array) -> Array:
            differences = queries - centres[:, :, None, :]
            u = operands.whiten(xp.reshape(differences, (*differences.shape[:2], -1)))
            square = xp.reshape(xp.sum(u * u, axis=1), differences[:, 0, ...].shape)
            pairs = compute_capped_exp(-0.5 * square - level) * weights
            is_counted = pairs > 0 if is_fresh is None else (pairs > 0) & is_fresh
            if spec.leave_out:  # the last difference is that of the row indices
                is_counted = is_counted & (differences[:, -1, ...] != 0)
            u = xp.where(xp.reshape(is_counted, (batch_size, 1, -1)), u, 0.0)
            pairs = xp.where(is_counted, pairs, 0.0)
            if spec.transposed:
                pairs = pairs * xp.take_rows(operands.columns, index).mT
                outer = (u * xp.reshape(pairs, (batch_size, 1, -1))) @ u.mT
                return total + xp.reshape(outer, total.shape)
            forms = xp.sum(u * (xp.reshape(operands.columns, matrix_shape) @ u), axis=1)
            return total + xp.sum(pairs * xp.reshape(forms, pairs.shape), axis=-1)[:, None, :]

        initial = total if spec.transposed else xp.zeros_like(level.mT)
        sums = xp.accumulate(add_centres, initial, (tagged.centres, weights), side)
        return (
            sums
            if spec.transposed
            else xp.put_rows(total, xp.where(is_valid, index, query_count), sums)
        )

    def add_selected(index: Array, total: Array) -> Array:
        return xp.accumulate(add_queries, total, (index,), side)

    initial = xp.filled(get_result_shapes(operands, spec)[0], 0.0, operands.queries)
    return (xp.over_selected(xp.isfinite(operands.level), add_selected, initial, side),)


def get_result_shapes(operands: Operands, spec: Spec) -> tuple[tuple[int, ...]]:
    batch_size, dimension, query_count = operands.queries.shape
    return ((batch_size, dimension**2, 1) if spec.transposed else (batch_size, 1, query_count),)
