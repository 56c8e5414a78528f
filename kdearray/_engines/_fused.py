"""The direct Gaussian sum on a GPU, by Triton programs that store no pairs.

Each method takes the arguments of the array API's `_direct._sum_all_pairs`, which is the reference.
Products are several times faster than differences above three dimensions, but they cancel for a
query far from the middle of the data. Such queries pass to the next, more exact method.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from .._backend import Array, library
from ..kernels import Gaussian
from ._problem import Operands, Spec, Sums, degree
from ._products import MomentExpansion, get_monomial
from ._survey import estimate_median

#: From targets, sources, columns, offsets, operands and spec.
PairSum = Callable[[Array, Array, Array, Array, Operands, Spec], Sums]

# Larger difference programs take over ten seconds to compile, or spill registers.
_MAX_WHITENER_ENTRIES, _MAX_REGISTER_COUNT = 36, 150
# A batch of problems with fewer pairs would be mostly padding. Fewer in all fit in one tile.
_MIN_PAIR_COUNT, _MIN_TOTAL_PAIR_COUNT = 2**10, 2**15


class ProductMethod(NamedTuple):
    sum_pairs: PairSum
    #: From queries and the logarithm of their sums: which of them `sum_pairs` gets right.
    is_accurate: Callable[[Array, Array], Array]


def is_worth_fusing(targets: Array, sources: Array) -> bool:
    """Whether the Triton programs are available, and this sum repays compiling one."""
    pair_count = targets.shape[-1] * sources.shape[-1]
    is_large = (
        pair_count >= _MIN_PAIR_COUNT and sources.shape[0] * pair_count >= _MIN_TOTAL_PAIR_COUNT
    )
    return is_large and bool(library(sources).triton_capability)


def is_fusable(operands: Operands, spec: Spec) -> bool:
    """Whether the Triton programs take this sum, one mirror image at a time."""
    is_gaussian = isinstance(spec.kernel, Gaussian) and not spec.cumulative
    return is_gaussian and is_worth_fusing(operands.queries, operands.centres)


def supports_differences(operands: Operands, spec: Spec) -> bool:
    """The program is unrolled, and holds its whitener, differences and sums in registers."""
    dimension = len(spec.mirrors)
    entry_count = dimension if operands.mix is None else dimension**2
    words = 1 if operands.scale.dtype == library(operands.scale).float32 else 2
    register_count = words * (entry_count + 4 * dimension + 3 * len(spec.terms))
    return entry_count <= _MAX_WHITENER_ENTRIES and register_count <= _MAX_REGISTER_COUNT


def sum_by_differences(
    targets: Array, sources: Array, columns: Array, offsets: Array, operands: Operands, spec: Spec
) -> Sums:
    from .._backend._triton import sums

    is_uniform = operands.columns is None and operands.weights is None
    values, shift = sums.sum_by_differences(
        targets,
        sources,
        None if is_uniform else columns,
        offsets,
        # The program takes target - source, and u is query - centre.
        -operands.scale if spec.transposed else operands.scale,
        operands.mix,
        tuple(map(get_monomial, spec.terms)),
        spec.leave_out,
    )
    return Sums(values * (1 / sources.shape[-1]) if is_uniform else values, shift)


def select_product_methods(operands: Operands, spec: Spec) -> list[ProductMethod]:
    """The methods to try in turn, before differences."""
    is_worthwhile = len(spec.mirrors) > 3 and max(map(degree, spec.terms)) <= 2
    if not (is_worthwhile and spec.tolerance and operands.sharpness is None):
        return []
    xp, middle = library(operands.scale), estimate_median(operands.centres)
    part_types = ["fp16"] * (operands.scale.dtype == xp.float32)
    if not (part_types and supports_differences(operands, spec)):
        part_types.append("fp64")
    return [
        ProductMethod(
            functools.partial(_sum_by_products, part_type, middle),
            functools.partial(_is_accurate, part_type, middle, operands, spec),
        )
        for part_type in part_types
    ]


def _sum_by_products(
    part_type: str,
    middle: Array,
    targets: Array,
    sources: Array,
    columns: Array,
    offsets: Array,
    operands: Operands,
    spec: Spec,
) -> Sums:
    from .._backend._triton import sums

    xp, count = library(targets), sources.shape[-1]
    rows = (targets[:, -1, :], sources[:, -1, :]) if spec.leave_out else None
    targets, sources = operands.whiten(targets - middle), operands.whiten(sources - middle)
    expansion = MomentExpansion.from_spec(spec, columns.shape[1])
    is_linear, moments = operands.columns is not None, None

    def clip(points: Array) -> Array:
        """A far point's kernel underflows, but its powers must stay finite to give zero."""
        return xp.clip(points, -(xp.largest(points) ** 0.25), xp.largest(points) ** 0.25)

    if is_linear:
        moments = expansion.compute_moments(clip(sources), columns)
    elif any(expansion.moment_monomials):
        moments = expansion.compute_moments(clip(sources), None)[:, 1:, :]
    if not is_linear and operands.weights is not None:
        # With the weights in the exponent, the first moment is the program's unweighted sum.
        offsets = xp.log(count * operands.weights)
    values, shift = sums.sum_by_products(targets, sources, offsets, moments, rows, part_type, True)
    result = Sums(values[:, 1:, :] if is_linear else values * (1 / count), shift)
    is_plain = moments is None and len(spec.terms) == 1
    return result if is_plain else expansion.combine_moments(clip(targets), result)


def _is_accurate(
    part_type: str, middle: Array, operands: Operands, spec: Spec, queries: Array, log_sums: Array
) -> Array:
    """Whether a query's error is within the tolerance, plus the rounding of a sum that small.

    Only the query's whitened position z matters. A centre that is much farther from the middle is
    also far from the query, and then its rounding error is no more than that of the difference.
    """
    xp = library(queries)
    epsilon = xp.epsilon(queries)
    whitened = operands.whiten(queries - middle)
    squares = whitened * whitened
    square, depth = xp.sum(squares, axis=1), xp.abs(log_sums)
    allowed = spec.truncation(epsilon) / (4 * epsilon) + 4 * depth
    if part_type == "fp64" and queries.dtype == xp.float32:
        # The product is exact, and the rounding of z moves the exponent by up to |z|·|u|·eps.
        allowed = allowed * allowed / (4 + depth)
    # Beyond this, a centre that matters could overflow float16.
    is_accurate = (square < allowed) & (square + depth < (1e7 if part_type == "fp16" else 1e15))
    if power := max(map(degree, spec.terms)):
        is_accurate = is_accurate & has_accurate_moments(squares, log_sums, power, spec)
    return is_accurate


def has_accurate_moments(squares: Array, log_sums: Array, power: int, spec: Spec) -> Array:
    """Whether moments of size |z|^power may cancel to terms of size |u|^power.

    `squares` are those of the queries' whitened coordinates z, (b, d, m).
    """
    xp = library(squares)
    error = 2.0**-17 if squares.dtype == xp.float32 else 4 * xp.epsilon(squares)
    ratio = (10 * spec.tolerance / error) ** (2 / power)
    return xp.max(squares, axis=1) < ratio * (1 + 2 * xp.abs(log_sums))
