"""The kernel sum, as an operation whose derivatives are more kernel sums.

Two operations are closed under differentiation to any order, forwards and in reverse:

- `_LOG_SUM` gives each query's level, log Σ w·K(u), and the mean of other terms under w·K(u).
- `_LINEAR_SUM` gives Σ column·term(u)/exp(level), over the centres or over the queries.

A third, `_QUADRATIC_SUM`, contracts the d² terms u_a·u_b with a matrix. None of them stores
anything the size of queries × centres.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from .._backend import Array, Operation, library
from .._matrices import pick
from ..kernels import Kernel
from . import _stretch
from ._choice import kernel_sums
from ._derivatives import Change, compute_stretch, in_queries, movements, scaling, stretches
from ._problem import Factor, Mirror, Operands, Spec, Term, compute_capped_exp, plain_term


@functools.lru_cache(maxsize=64)
def plain_spec(
    kernel: Kernel,
    tolerance: float,
    mirrors: tuple[Mirror, ...],
    for_picture: bool,
    leave_out: bool,
) -> Spec:
    term = plain_term(mirrors)
    cancels = Factor(odd=True) in term
    return Spec(kernel, tolerance, mirrors, (term,), False, for_picture, cancels, leave_out)


def log_kernel_sum(operands: Operands, spec: Spec) -> tuple[Array, Array]:
    """log Σ weight·profile(u) over centres and images, and the means of any further terms.

    The operands may have any batch shape in place of b, and queries may leave it out.
    """
    level, means = apply_batched(_LOG_SUM, operands, spec)
    return level, means


def apply_batched(operation: Operation, operands: Operands, spec: Spec) -> list[Array]:
    """Flatten the batch shape to one axis, and restore it in the results."""
    xp = library(operands.centres)
    batch, rows = operands.centres.shape[:-2], operands.queries.shape[-1]
    if not batch:
        operands = Operands(*[None if x is None else x[None, ...] for x in operands])
        return [x[0, ...] for x in xp.apply(operation, operands, spec)]
    queries, emphasis = operands.queries, operands.emphasis
    operands = operands._replace(
        queries=xp.broadcast_to(queries, (*batch, *queries.shape[-2:])),
        emphasis=None if emphasis is None else xp.broadcast_to(emphasis, (*batch, rows)),
    )
    members = math.prod(batch)
    flat = (
        None if x is None else xp.reshape(x, (members, *x.shape[len(batch) :])) for x in operands
    )
    results = xp.apply(operation, Operands(*flat), spec)
    return [xp.reshape(x, (*batch, *x.shape[1:])) for x in results]


def log_kernel_sum_and_derivatives(
    operands: Operands, spec: Spec, wanted: Sequence[tuple[int, ...]]
) -> tuple[Array, list[Array]]:
    """The log sum, and the sum's derivative over itself in each tuple of the query's axes.

    Each centre's sharpness, to the power of the order, has to be in its weight already.
    """
    expansions = [in_queries(axes, operands, spec) for axes in wanted]
    terms = tuple(dict.fromkeys(term for expansion in expansions for term in expansion))
    level, means = log_kernel_sum(operands, spec._replace(terms=spec.terms + terms))
    return level, [
        sum(factor[..., None] * means[..., terms.index(term), :] for term, factor in each.items())
        for each in expansions
    ]


def log_kernel_sum_and_slopes(operands: Operands, spec: Spec) -> tuple[Array, Array]:
    """The log sum, and its derivatives in E as u becomes (I + E)·u, for libraries without autodiff.

    They are (*batch, d², m) row by row, or only the diagonal (*batch, d, m) without `mix`.
    """
    xp, axes = library(operands.centres), range(len(spec.mirrors))
    pairs = [(a, b) for a in axes for b in axes if a == b or operands.mix is not None]
    signs, terms = zip(*stretches(pairs, spec), strict=True)
    distinct = tuple(dict.fromkeys(terms))
    level, means = log_kernel_sum(operands, spec._replace(terms=spec.terms + distinct))
    slopes = pick(means, list(map(distinct.index, terms)))
    return level, slopes * xp.constant(signs, means)[:, None]


def _log_sum(operands: Operands, spec: Spec) -> tuple[Array, Array]:
    """The first term is always the plain one, and has no mean among the results."""
    xp = library(operands.queries)
    sums = kernel_sums(operands, spec)
    means = sums.values[:, 1:, :]
    if len(spec.terms) > 1:
        total = sums.values[:, :1, :]
        means = xp.where(total > 0, means / total, 0.0)
    return sums.level(), means


def _log_sum_tangent(
    operands: Operands, tangents: Operands, spec: Spec
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    xp = library(operands.queries)
    count, stretch = len(spec.terms), None
    linear_terms: tuple[Term, ...] = ()
    if _stretch.moves_points(operands, tangents, spec):
        stretch, tangents = (
            compute_stretch(operands, tangents),
            tangents._replace(scale=None, mix=None),
        )
        linear_terms = tuple(
            _stretch.build_term(len(spec.mirrors), a) for a in range(len(spec.mirrors))
        )
    changes = list(movements(operands, tangents, spec))
    local = [c for c in changes if c.varies_with != "centres" and c.per_centre is None]
    remote = [
        change._replace(tangents=change.tangents * operands.common_weights())
        for change in changes
        if change.varies_with == "centres"
    ]
    if tangents.weights is not None:
        remote.append(scaling("centres", tangents.weights, spec))

    # Whatever does not vary with the centres comes from the same pass as the level.
    terms = dict.fromkeys((*spec.terms, *linear_terms, *(term for c in local for term in c.terms)))
    position = {term: k for k, term in enumerate(terms)}
    level, means = xp.apply(_LOG_SUM, operands, spec._replace(terms=tuple(terms)))
    table = xp.concat([xp.ones_like(level[:, None, :]), means], axis=1)

    moved = xp.zeros_like(table[:, :count, :])
    if stretch is not None:
        mean_u = pick(table, [position[term] for term in linear_terms])
        moved += _apply_stretch(operands._replace(level=level), stretch, mean_u, linear_terms, spec)
    for change in local:
        values = pick(table, [position[term] for term in change.terms]) * change.factors()
        moved += change.collect(values, count)
    for change in remote:
        values = _linear(operands._replace(level=level), change.factors(), change.terms, spec)
        moved += change.collect(values, count)
    for change in changes:
        if change.per_centre is not None:
            columns = pick(operands.common_weights() * change.per_centre, [0] * len(change.pieces))
            values = _linear(operands._replace(level=level), columns, change.terms, spec)
            moved += change.collect(values * change.factors(), count)
    means = means[:, : count - 1, :]
    return (level, means), (moved[:, 0, :], moved[:, 1:, :] - means * moved[:, :1, :])


def _apply_stretch(
    operands: Operands, stretch: Array, mean_u: Array, linear_terms: tuple[Term, ...], spec: Spec
) -> Array:
    """(b, 1, m): the change in the level as u moves by stretch @ u. See `_stretch`."""
    xp = library(stretch)
    queries, centres, is_near = _stretch.whiten_about_median(operands, spec)
    near, far = (
        operands._replace(level=xp.where(mask, operands.level, xp.inf), emphasis=None)
        for mask in (is_near, ~is_near)
    )
    from_centres = _linear(
        near, operands.common_weights() * (stretch @ centres), linear_terms, spec
    )
    from_points = xp.sum(from_centres - mean_u * (stretch @ queries), axis=1, keepdims=True)
    flat = xp.reshape(stretch, (stretch.shape[0], -1, 1))
    return xp.where(is_near[:, None, :], from_points, 0.0) - _quadratic(far, flat, spec)


def _quadratic(operands: Operands, columns: Array, spec: Spec) -> Array:
    return library(columns).apply(_QUADRATIC_SUM, operands._replace(columns=columns), spec)[0]


def _quadratic_sum_tangent(
    operands: Operands, tangents: Operands, spec: Spec
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Higher derivatives go through the d² terms."""
    xp, axes = library(operands.queries), range(len(spec.mirrors))
    terms = tuple(_stretch.build_term(len(axes), a, b) for a in axes for b in axes)

    def repeat(weights: Array) -> Array:
        return pick(weights, [0] * len(terms))

    weight_tangents = None if tangents.weights is None else repeat(tangents.weights[:, None, :])
    _, (changes,) = _linear_sum_tangent(
        operands._replace(columns=repeat(operands.common_weights())),
        tangents._replace(columns=weight_tangents),
        spec._replace(terms=terms, transposed=False),
    )
    moved = xp.sum(changes * operands.columns, axis=2 if spec.transposed else 1, keepdims=True)
    if tangents.columns is not None:
        moved += _quadratic(operands, tangents.columns, spec)
    return (_quadratic(operands, operands.columns, spec),), (moved,)


def _linear(operands: Operands, columns: Array, terms: tuple[Term, ...], spec: Spec) -> Array:
    operands = operands._replace(columns=columns, emphasis=None)
    return library(columns).apply(
        _LINEAR_SUM, operands, spec._replace(terms=terms, for_picture=False)
    )[0]


def _linear_sum(operands: Operands, spec: Spec) -> tuple[Array]:
    xp = library(operands.queries)
    # A query whose sum is zero has no shares to hand out.
    level = xp.where(operands.level > -xp.inf, operands.level, xp.inf)
    sums = kernel_sums(operands._replace(level=level), spec)
    shift = sums.shift if spec.transposed else sums.shift - level
    return (sums.values * compute_capped_exp(shift)[:, None, :],)


def _linear_sum_tangent(
    operands: Operands, tangents: Operands, spec: Spec
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    result = _linear(operands, operands.columns, spec.terms, spec)
    changes = list(movements(operands, tangents, spec))
    if tangents.level is not None:
        changes.append(scaling("queries", -tangents.level, spec))
    moved = library(result).zeros_like(result) + effect_of(changes, operands, spec)
    if tangents.columns is not None:
        moved += _linear(operands, tangents.columns, spec.terms, spec)
    return (result,), (moved,)


def effect_of(changes: Iterable[Change], operands: Operands, spec: Spec) -> Array:
    """How far these changes move a linear sum."""
    moved = 0.0
    for change in changes:
        columns = pick(operands.columns, [piece.of for piece in change.pieces])
        if change.per_centre is not None and not spec.transposed:
            columns = columns * change.per_centre
        if change.varies_with == ("queries" if spec.transposed else "centres"):
            values = _linear(operands, columns * change.factors(), change.terms, spec)
        else:
            values = _linear(operands, columns, change.terms, spec) * change.factors()
        if change.per_centre is not None and spec.transposed:
            values = values * change.per_centre
        moved += change.collect(values, len(spec.terms))
    return moved


def _log_sum_shapes(operands: Operands, spec: Spec) -> tuple[tuple[int, ...], ...]:
    members, _, rows = operands.queries.shape
    return (members, rows), (members, len(spec.terms) - 1, rows)


def _linear_sum_shapes(operands: Operands, spec: Spec) -> tuple[tuple[int, ...], ...]:
    members, _, rows = (operands.centres if spec.transposed else operands.queries).shape
    return ((members, len(spec.terms), rows),)


_LOG_SUM = Operation(
    "log_sum",
    _log_sum,
    _log_sum_shapes,
    _log_sum_tangent,
    rows=lambda spec: () if spec.for_picture or spec.leave_out else ("queries",),
)
_LINEAR_SUM = Operation(
    "linear_sum",
    _linear_sum,
    _linear_sum_shapes,
    _linear_sum_tangent,
    rows=lambda spec: () if spec.transposed or spec.leave_out else ("queries", "level"),
    transpose=lambda operands, cotangent, spec: _linear(
        operands, cotangent, spec.terms, spec._replace(transposed=not spec.transposed)
    ),
)
_QUADRATIC_SUM = Operation(
    "quadratic_sum",
    _stretch.sum_quadratic_forms,
    _stretch.get_result_shapes,
    _quadratic_sum_tangent,
    rows=_LINEAR_SUM.rows,
    transpose=lambda operands, cotangent, spec: _quadratic(
        operands, cotangent, spec._replace(transposed=not spec.transposed)
    ),
)
