"""The sum of the kernels' distribution functions on a line, whose derivatives are kernel sums."""

from __future__ import annotations

from .._backend import Array, Operation, library
from ..kernels import Kernel
from ._choice import kernel_sums
from ._derivatives import movements
from ._primitive import apply_batched, effect_of, log_kernel_sum, plain_spec
from ._problem import Factor, Mirror, Operands, Spec


def cumulative_sum(operands: Operands, kernel: Kernel, tolerance: float, mirror: Mirror) -> Array:
    """(*batch, m): the mass below each query, plus a constant if the lower end cancels or wraps.

    It is within `tolerance` of itself, or of the mass that crosses a bound. There is no sharpness.
    """
    term = (Factor(order=-1, odd=mirror.reflects and not mirror.negative),)
    spec = Spec(kernel, tolerance, (mirror._replace(negative=False),), (term,))
    return apply_batched(_CUMULATIVE, operands, spec)[0][..., 0, :]


def turned(operands: Operands, mirror: Mirror) -> tuple[Operands, Mirror]:
    """The same sum, seen from the other end of the line."""
    xp = library(operands.centres)

    def minus(x: Array) -> Array:
        return None if x is None else -x

    changed = operands._replace(
        queries=minus(operands.queries),
        centres=-operands.centres,
        lower=minus(operands.upper),
        upper=minus(operands.lower),
        extent=None if operands.extent is None else -xp.flip(operands.extent, axis=-1),
    )
    return changed, mirror._replace(lower=mirror.upper, upper=mirror.lower)


def _evaluate(operands: Operands, spec: Spec) -> tuple[Array]:
    xp = library(operands.centres)
    if operands.columns is None:
        sums = kernel_sums(operands, spec)
        return (sums.values * xp.exp(sums.shift)[:, None, :],)

    # Error bounds need weights of one sign, so the two signs are taken as two members.
    def twice(x: Array) -> Array:
        return None if x is None else xp.concat([x, x])

    parts = xp.nonnegative(xp.concat([operands.columns, -operands.columns])[:, 0, :])
    totals = xp.sum(parts, axis=-1, keepdims=True)
    weights = xp.where(totals > 0, parts / totals, 1 / parts.shape[-1])
    both = Operands(*map(twice, operands))._replace(weights=weights, columns=None, extent=None)
    values, members = _evaluate(both, spec)[0] * totals[:, :, None], operands.columns.shape[0]
    # A NaN among the columns has to reach the result.
    spoiled = 0 * xp.sum(operands.columns, axis=-1, keepdims=True)
    return (values[:members, ...] - values[members:, ...] + spoiled,)


def _tangent(
    operands: Operands, tangents: Operands, spec: Spec
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    xp = library(operands.centres)
    (result,) = xp.apply(_CUMULATIVE, operands, spec)
    moved = xp.zeros_like(result)
    columns = tangents.columns
    if operands.columns is None and tangents.weights is not None:
        columns = tangents.weights[:, None, :]
    if columns is not None:
        moved += xp.apply(_CUMULATIVE, operands._replace(columns=columns), spec)[0]
    if changes := list(movements(operands, tangents, spec)):
        plain = plain_spec(spec.kernel, spec.tolerance, spec.mirrors, False, False)
        level, _ = log_kernel_sum(xp.stop_gradient(operands._replace(columns=None)), plain)
        columns = operands.common_weights() if operands.columns is None else operands.columns
        effect = effect_of(changes, operands._replace(level=level, columns=columns), plain)
        moved += effect * xp.exp(level)[:, None, :]
    return (result,), (moved,)


def _transpose(operands: Operands, cotangent: Array, spec: Spec) -> Array:
    """P(q - x) is P((-x) - (-q)), and the images of one are those of the other."""
    ((factor,),), (mirror,) = spec.terms, spec.mirrors
    swapped = operands._replace(
        queries=operands.centres, centres=operands.queries, weights=None, extent=None
    )
    swapped, mirror = turned(swapped, mirror)
    term = (factor._replace(odd=mirror.reflects and not factor.odd),)
    spec = spec._replace(mirrors=(mirror,), terms=(term,))
    return library(cotangent).apply(_CUMULATIVE, swapped._replace(columns=cotangent), spec)[0]


_CUMULATIVE = Operation(
    "cumulative_sum",
    _evaluate,
    lambda operands, spec: (operands.queries.shape,),
    _tangent,
    rows=lambda spec: ("queries",),
    transpose=_transpose,
)
