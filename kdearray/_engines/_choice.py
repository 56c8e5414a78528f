"""Which engines take a sum. Every choice gives the same answer within the tolerance."""

from __future__ import annotations

from collections.abc import Callable

from .._backend import Array, library
from ..kernels import Polynomial
from ._costs import pair_cost, running_cost, sorting_cost
from ._direct import direct_sums
from ._fused import is_fusable
from ._images import fold, folds_apart, unfolded
from ._lattice import Lattice
from ._leave_out import without_own
from ._leaves import BLOCK
from ._line import Line
from ._neighbours import Neighbours
from ._parts import over_parts
from ._problem import Operands, Spec, Sums
from ._running import running_engine
from ._series import Series
from ._survey import near_share, nearest_to_data
from ._window import Expansion
from ._windows import Served, picture_weight, serve

Route = Callable[[Operands, Spec], Sums]

# No other engine can beat the direct sum on fewer pairs than this.
_FEW_PAIRS = 2**14


def kernel_sums(operands: Operands, spec: Spec) -> Sums:
    """Every term of `spec`, summed over centres (or queries) and over mirror images."""
    return over_parts(_on_one_part, operands, spec)


def _on_one_part(operands: Operands, spec: Spec) -> Sums:
    members, _, queries = operands.queries.shape
    centres = operands.centres.shape[-1]
    if members * queries == 0:
        return Sums.empty(
            len(spec.terms), operands.centres if spec.transposed else operands.queries
        )
    route = direct if queries * centres < _FEW_PAIRS else choose(operands, spec)
    if members == 1:
        return route(operands, spec)
    xp = library(operands.queries)
    if route is direct and is_fusable(operands, spec):
        together = 2**26 // ((queries + centres) * (len(spec.mirrors) + len(spec.terms)))
    elif route is direct:
        together = xp.tile_size(1) // (queries * centres)
    else:
        together = 2**19 // (queries + centres) if len(spec.mirrors) == 1 else 1
    return _by_members(route, operands, spec, max(together, 1))


def choose(operands: Operands, spec: Spec) -> Route:
    """The route of least predicted cost, from sizes alone."""
    _, dimension, queries = operands.queries.shape
    if dimension > 3 or not spec.tolerance or operands.sharpness is not None:
        return direct
    costs = {direct: pair_cost(operands, spec) * queries * operands.centres.shape[-1]}
    if not isinstance(spec.kernel, Polynomial):
        expansion = _expansion(operands, spec)
        if expansion.precise > 1.5 * expansion.margin:
            costs[expanded] = expansion.cost()
        else:
            costs[pruned] = sorting_cost(operands, queries)
    elif dimension == 1:
        costs[running] = running_cost(operands, spec, len(spec.kernel.from_edge))
    else:
        costs[pruned] = sorting_cost(operands, queries)
    return min(costs, key=costs.__getitem__)


def direct(operands: Operands, spec: Spec) -> Sums:
    operands = operands.tagged(spec)
    if operands.lower is None or folds_apart(spec.mirrors, operands.mix):
        return direct_sums(operands.queries, None, operands, spec)
    return _directly(operands, spec, None, operands.level)


def expanded(operands: Operands, spec: Spec) -> Sums:
    return _completed(lambda given: serve(_expansion(given, spec), given, spec), operands, spec)


def pruned(operands: Operands, spec: Spec) -> Sums:
    xp = library(operands.queries)
    everything = xp.ones_like(operands.queries[:, 0, :], dtype=xp.bool)

    def nearby() -> Sums:
        return _from_leaves(operands.tagged(spec), spec, everything, operands.level)

    if not isinstance(spec.kernel, Polynomial):
        return nearby()
    # A kernel that covers most of the data leaves too little to skip.
    return xp.cond(near_share(operands, 1.0) < 0.3, nearby, lambda: direct(operands, spec))


def running(operands: Operands, spec: Spec) -> Sums:
    def sums(operands: Operands) -> Sums:
        return fold(running_engine(*unfolded(operands, spec)), operands, spec, None, operands.level)

    if not spec.leave_out:
        return sums(operands)
    xp = library(operands.queries)
    none = xp.zeros_like(operands.queries[:, 0, :], dtype=xp.bool)
    return _completed(lambda given: Served(sums(given).values, none, None), operands, spec)


def _completed(attempt: Callable[[Operands], Served], operands: Operands, spec: Spec) -> Sums:
    """What `attempt` can serve, and exact sums for the rest."""
    xp = library(operands.queries)
    values, pending, peak = (
        without_own(attempt, direct, operands, spec) if spec.leave_out else attempt(operands)
    )
    shift = xp.broadcast_to(xp.zeros_like(values[:1, 0, :1]), values[:, 0, :].shape)

    def with_rest() -> Sums:
        floor = operands.level
        if spec.for_picture:
            highest = xp.maximum(peak, _some_height(operands, spec))
            floor = xp.broadcast_to(xp.log(highest / picture_weight(operands)), pending.shape)
        given = operands.tagged(spec)

        def fill(index: Array, sums: Sums) -> Sums:
            def take(x: Array) -> Array:
                return None if x is None else xp.take_rows(x, index)

            chosen = given._replace(queries=take(given.queries), level=take(given.level))
            return sums.put(index, _exactly(chosen, spec, index < pending.shape[-1], take(floor)))

        if not xp.traces and not spec.transposed:  # shapes may shrink to the few that are pending
            zeros = xp.zeros(shift.shape, dtype=shift.dtype, **xp.place(shift))
            return xp.over_selected(pending, fill, Sums(values, zeros), pending.shape[-1])
        rest = _exactly(given, spec, pending, floor)
        if spec.transposed:
            return Sums(values, shift).plus(rest)
        joined = xp.where(pending[:, None, :], rest.values, values)
        return Sums(joined, xp.where(pending, rest.shift, 0.0))

    return xp.cond(xp.any(pending, axis=None), with_rest, lambda: Sums(values, shift))


def _some_height(operands: Operands, spec: Spec) -> Array:
    """(b, 1): a lower bound on a picture's peak, for data that is too scattered for any window."""
    xp = library(operands.queries)
    if len(spec.mirrors) == 1 or spec.leave_out:
        return xp.zeros_like(operands.scale[:, :1])
    index = nearest_to_data(operands)
    some = operands._replace(queries=xp.take_rows(operands.queries, index))
    weights = picture_weight(operands) * xp.ones_like(operands.queries[:, 0, :])
    heights = xp.exp(direct(some, spec).level()) * xp.take_rows(weights, index)
    return xp.max(xp.nonnegative(heights), axis=-1, keepdims=True)


def _expansion(operands: Operands, spec: Spec) -> Expansion:
    return (Series if len(spec.mirrors) == 1 else Lattice)(operands, spec)


def _exactly(operands: Operands, spec: Spec, wanted: Array, floor: Array) -> Sums:
    """The `wanted` queries, by sorting if there are enough of them to repay it."""
    xp, (members, _, queries) = library(wanted), operands.queries.shape
    fixed = sorting_cost(operands, 0)
    saving = pair_cost(operands, spec) * operands.centres.shape[-1] - (
        sorting_cost(operands, 1) - fixed
    )
    # A few scattered queries make blocks so wide that no leaf can be skipped.
    scattered = 0 if len(spec.mirrors) == 1 else BLOCK * 4 * 2 ** len(spec.mirrors)
    if saving * queries <= fixed or queries <= scattered:
        return _directly(operands, spec, wanted, floor)
    return xp.cond(
        xp.count_nonzero(wanted) > int(members * max(fixed / saving, scattered)),
        lambda: _from_leaves(operands, spec, wanted, floor),
        lambda: _directly(operands, spec, wanted, floor),
    )


def _directly(operands: Operands, spec: Spec, wanted: Array, floor: Array) -> Sums:
    single = unfolded(operands, spec)
    return fold(
        lambda points, needed, floor: direct_sums(points, needed, *single),
        operands,
        spec,
        wanted,
        floor,
    )


def _from_leaves(operands: Operands, spec: Spec, wanted: Array, floor: Array) -> Sums:
    xp = library(wanted)
    if floor is None:
        floor = xp.full_like(operands.queries[:, 0, :], -xp.inf)

    def one_member(wanted: Array, floor: Array, *arrays: Array) -> Sums:
        operands = Operands(*arrays)
        single, single_spec = unfolded(operands, spec)
        on_line = len(spec.mirrors) == 1 and not isinstance(spec.kernel, Polynomial)
        leaves = (Line if on_line else Neighbours)(single, single_spec)
        length = wanted.shape[-1]

        def engine(points: Array, needed: Array, floor: Array) -> Sums:
            def step(index: Array, total: Sums) -> Sums:
                chosen = single._replace(queries=xp.take_rows(points, index))
                if spec.transposed:
                    level, columns = (
                        xp.take_rows(x, index) for x in (single.level, single.columns)
                    )
                    chosen = chosen._replace(level=level, columns=columns)
                count = xp.count_nonzero(index < length)
                sums = leaves.sums(chosen, count, xp.take_rows(floor, index)[0, :])
                return total.plus(sums) if spec.transposed else total.put(index, sums)

            blank = Sums.empty(len(spec.terms), single.centres if spec.transposed else points)
            return xp.over_selected(needed, step, blank, max(2**14, length // 8))

        return fold(engine, operands, spec, wanted, floor)

    return xp.map_blocks(one_member, (wanted, floor, *operands), 1, axis=0)


def _by_members(route: Route, operands: Operands, spec: Spec, together: int) -> Sums:
    return library(operands.queries).map_blocks(
        lambda *arrays: route(Operands(*arrays), spec), operands, together, axis=0
    )
