"""Serving queries from expansions: where to put each window, and which answers to keep."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._backend import Array, library
from .._statistics import extent_of, extremes
from ._costs import pair_cost
from ._images import fold, unfolded
from ._problem import Factor, Operands, Spec, Sums, degree, plain_term
from ._survey import best_place, within
from ._window import Expansion, Window

_MOST_WINDOWS = 64


class Served(NamedTuple):
    #: (b, terms, rows). A pending query's own row means nothing, and it adds to no other.
    values: Array
    #: (b, m): the queries whose error bound is not small enough.
    pending: Array
    #: (b, 1): for pictures, a lower bound on the highest point so far.
    peak: Array


def serve(expansion: Expansion, operands: Operands, spec: Spec) -> Served:
    """One window if all centres fit in it, or else as many as pay for themselves."""
    xp, queries = expansion.xp, operands.queries
    members, dimension, _ = queries.shape
    widest = min(expansion.widest(), expansion.precise)
    inner = widest - expansion.margin
    extent = _Extent(operands)

    def window_at(pivot: Array) -> Window:
        """A window near `pivot`, which does not hang over the data further than it must."""
        low, high = extent.around(pivot)
        middle = (low + high) / 2
        slack = xp.maximum((high - low) / 2 - inner, 0.0)
        anchor = pivot + _unwhiten(operands, middle - xp.minimum(xp.maximum(middle, -slack), slack))
        low, high = extent.around(anchor)
        needed = xp.max(xp.maximum(-low, high), axis=(0, 2)) + expansion.margin
        half = [
            xp.size_for(xp.minimum(needed[a], widest) + 1, int(widest)) for a in range(dimension)
        ]
        return Window(anchor, expansion.fit(list(map(float, half))), low, high)

    first = operands.centres[:, :, :1]
    low, high = extent.around(first)
    fits = xp.all(high - low <= 2 * inner, axis=None)
    nothing = xp.filled((members, 1), 0.0, queries)
    if xp.surely(fits):
        return _through(expansion, window_at(first), operands, spec, None, nothing)
    fits = fits if xp.traces else False  # reading it again would wait for a GPU

    def attempt(state: _Search) -> _Search:
        pivot, pairs = xp.cond(
            fits,
            lambda: (first, xp.inf + nothing[0, 0]),
            lambda: best_place(operands, state.untried, inner),
        )

        def tried() -> _Search:
            window, old = window_at(pivot), state.served
            new = _through(expansion, window, operands, spec, old.pending, old.peak)
            served = new._replace(values=old.values + new.values)
            # A query well inside that is still pending lies in a gap: no window will serve it.
            untried = xp.cond(
                fits,
                lambda: xp.zeros_like(new.pending),
                lambda: state.untried & new.pending & ~within(operands, queries - pivot, inner),
            )
            return _Search(state.count + 1, untried, served)

        worthwhile = pairs * pair_cost(operands, spec) > members * expansion.cost() / 2
        return xp.cond(worthwhile, tried, lambda: state._replace(count=state.count + _MOST_WINDOWS))

    everything = xp.ones_like(queries[:, 0, :], dtype=xp.bool)
    blank = Sums.empty(len(spec.terms), operands.centres if spec.transposed else queries).values
    start = _Search(xp.indices(0, queries), everything, Served(blank, everything, nothing))
    return xp.while_loop(
        lambda state: (state.count < _MOST_WINDOWS) & xp.any(state.untried, axis=None),
        attempt,
        start,
    ).served


class _Search(NamedTuple):
    count: Array
    untried: Array
    served: Served


def _through(
    expansion: Expansion, window: Window, operands: Operands, spec: Spec, wanted: Array, peak: Array
) -> Served:
    """Serve the `wanted` queries from one window, as far as their error bounds allow."""
    xp = expansion.xp
    # Error bounds are judged against the plain sum, which linear sums lack.
    terms, plain = spec.terms, (plain_term(spec.mirrors),)
    columns = None if operands.weights is None else operands.weights[:, None, :]
    if spec.transposed:
        terms = plain
    elif operands.columns is not None:
        terms, columns = (
            plain + terms,
            xp.concat([operands.common_weights(), operands.columns], axis=1),
        )
    values, doubt = _read(expansion, window, operands, spec._replace(terms=terms), columns, wanted)

    standard = xp.abs(values[:, 0, :]) if spec.cumulative else values[:, 0, :]
    if spec.for_picture:
        weight = picture_weight(operands)
        highest = xp.max((standard - doubt) * weight, axis=-1, keepdims=True)
        peak = xp.maximum(peak, highest)
        standard = xp.maximum(standard, peak / weight)
    served = doubt <= 0.9 * spec.allowed * standard
    pending = ~served
    if wanted is not None:
        served, pending = served & wanted, pending & wanted
    if spec.transposed:
        return Served(_hand_out(expansion, window, operands, spec, served), pending, peak)
    values = values[:, len(terms) - len(spec.terms) :, :]
    if wanted is not None:  # windows are added up
        values = xp.where(served[:, None, :], values, 0.0)
    return Served(values, pending, peak)


def picture_weight(operands: Operands) -> Array:
    """The factor that each query's sum is shown with, up to a constant."""
    if operands.emphasis is None:
        return 1.0
    xp = library(operands.emphasis)
    most = xp.maximum(
        xp.max(operands.emphasis, axis=-1, keepdims=True), -xp.largest(operands.emphasis)
    )
    return xp.maximum(xp.exp(operands.emphasis - most), 1 / math.sqrt(xp.largest(most)))


def _read(
    expansion: Expansion,
    window: Window,
    operands: Operands,
    spec: Spec,
    columns: Array,
    wanted: Array,
) -> tuple[Array, Array]:
    """Sums over the centres and their error bound, both folded."""
    xp = expansion.xp
    lattice = expansion.spread(window, operands.centres, columns, None)
    read = expansion.reader(window, lattice, unfolded(operands, spec)[1].terms)
    if operands.lower is None:
        return read(operands.queries, wanted)

    def engine(points: Array, needed: Array, floor: Array) -> Sums:
        values, doubt = read(points, needed)
        joined = xp.concat([values, doubt[:, None, :]], axis=1)
        joined = joined if xp.surely(needed) else xp.where(needed[:, None, :], joined, 0.0)
        return Sums(joined, xp.zeros_like(doubt))

    # Bounds add up over the images like one more term, of a sign that never flips.
    unsigned = (Factor(),) * len(spec.mirrors)
    spec = spec._replace(terms=(*spec.terms, unsigned), transposed=False)
    total = fold(engine, operands, spec, wanted, operands.level).values
    return total[:, :-1, :], total[:, -1, :]


def _hand_out(
    expansion: Expansion, window: Window, operands: Operands, spec: Spec, served: Array
) -> Array:
    """The transposed sums: the served queries are spread, and the centres read."""
    xp = expansion.xp
    columns = operands.columns * xp.exp(-xp.where(served, operands.level, 0.0))[:, None, :]
    nodes = xp.filled((served.shape[0], 1, expansion.nodes(window)), 0.0, columns)

    def engine(points: Array, needed: Array, floor: Array) -> Sums:
        return Sums(expansion.spread(window, points, columns, needed), nodes[:, 0, :])

    lattice = fold(engine, operands, spec, served, operands.level, into=nodes).values
    read = expansion.reader(window, lattice, unfolded(operands, spec)[1].terms)
    signs = xp.constant([(-1.0) ** degree(term) for term in spec.terms], columns)
    return read(operands.centres, None)[0] * signs[:, None]


class _Extent:
    """The smallest box around the centres, in whitened coordinates."""

    def __init__(self, operands: Operands) -> None:
        self.operands, self.points = operands, operands.centres
        if operands.mix is None and operands.extent is not None:
            self.points = operands.extent
        elif operands.mix is None:  # then two corners stand for them all
            self.points = extent_of(self.points)

    def around(self, anchor: Array) -> tuple[Array, Array]:
        return extremes(self.operands.whiten(self.points - anchor))


def _unwhiten(operands: Operands, vectors: Array) -> Array:
    if operands.mix is not None:
        vectors = library(vectors).linalg.inv(operands.mix) @ vectors
    return vectors * operands.scale[:, :, None]
