"""How a sum changes with its operands, written as more sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from .._backend import Array, library
from .._matrices import pick
from ..kernels import Polynomial
from ._problem import Operands, Spec, Term


class Piece(NamedTuple):
    """Term number `of` changes by coefficient · (tangent number `tangent`) · term."""

    of: int
    coefficient: float
    tangent: int
    term: Term


class Change(NamedTuple):
    """The effect of one operand's tangent on every term."""

    #: The rows that the tangents vary with.
    varies_with: Literal["queries", "centres", "nothing"]
    tangents: Array  # (b, any, rows or 1)
    pieces: list[Piece]
    #: (b, 1, n): a factor for each centre on a change that varies with the queries, or None.
    per_centre: Array = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(piece.term for piece in self.pieces)

    def factors(self) -> Array:
        """Each piece's tangent."""
        return pick(self.tangents, [piece.tangent for piece in self.pieces])

    def collect(self, values: Array, terms: int) -> Array:
        """From the value of each piece, the change in each term."""
        matrix = np.zeros((terms, len(self.pieces)))
        for k, piece in enumerate(self.pieces):
            matrix[piece.of, k] = piece.coefficient
        return library(values).constant(matrix, values) @ values


def scaling(varies_with: Literal["queries", "centres"], tangent: Array, spec: Spec) -> Change:
    """The change from multiplying each row's contribution by 1 + tangent."""
    pieces = [Piece(k, 1.0, 0, term) for k, term in enumerate(spec.terms)]
    return Change(varies_with, tangent[:, None, :], pieces)


def movements(operands: Operands, tangents: Operands, spec: Spec) -> Iterator[Change]:
    """The changes that act through u: from the queries, the centres and the bandwidth."""
    xp = library(operands.scale)
    members, dimension = operands.scale.shape
    mix, scale = operands.mix, operands.scale[:, :, None]
    each_axis = [(axis, axis) for axis in range(dimension)]
    all_pairs = [(a, b) for a in range(dimension) for b in range(dimension)]

    def whitened(tangent: Array) -> Array:
        return tangent / scale if mix is None else mix @ (tangent / scale)

    def pieces(pairs: list[tuple[int, int]], alter: Callable[[Term, int], Term]) -> list[Piece]:
        return [
            Piece(k, coefficient, number, alter(slope, b))
            for k, term in enumerate(spec.terms)
            for number, (a, b) in enumerate(pairs)
            for coefficient, slope in _differentiate(term, a, spec)
        ]

    def times_u(term: Term, axis: int) -> Term:
        return _with(term, axis, power=term[axis].power + 1)

    sharpness = None if operands.sharpness is None else operands.sharpness[:, None, :]
    if tangents.centres is not None:
        moved = -whitened(tangents.centres)
        moved = moved if sharpness is None else moved * sharpness
        yield Change("centres", moved, pieces(each_axis, lambda term, _: term))

    if tangents.sharpness is not None:
        growth = tangents.sharpness[:, None, :] / sharpness
        yield Change("centres", growth, [p._replace(tangent=0) for p in pieces(each_axis, times_u)])

    if tangents.queries is not None:
        if mix is None or operands.lower is None:
            moved, pairs = whitened(tangents.queries), each_axis
        else:
            parts = mix[:, :, :, None] * (tangents.queries / scale)[:, None, :, :]
            moved, pairs = xp.reshape(parts, (members, dimension**2, parts.shape[-1])), all_pairs
        yield Change("queries", moved, pieces(pairs, partial(_mirrored, spec=spec)), sharpness)

    # The bandwidth moves u by stretch @ u.
    if mix is None and tangents.scale is not None:
        yield Change("nothing", -tangents.scale[:, :, None] / scale, pieces(each_axis, times_u))
    elif tangents.scale is not None or tangents.mix is not None:
        stretch = xp.reshape(compute_stretch(operands, tangents), (members, dimension**2, 1))
        yield Change("nothing", stretch, pieces(all_pairs, times_u))


def compute_stretch(operands: Operands, tangents: Operands) -> Array:
    """(b, d, d): the matrix S for which the tangents of `mix` and `scale` move u by S·u."""
    xp, mix = library(operands.mix), operands.mix
    change = xp.zeros_like(mix) if tangents.mix is None else tangents.mix
    if tangents.scale is not None:
        change = change - mix * (tangents.scale / operands.scale)[:, None, :]
    return change @ xp.linalg.inv(mix)


def stretches(pairs: list[tuple[int, int]], spec: Spec) -> list[tuple[float, Term]]:
    """For each (a, b), u_b times the kernel's derivative in u_a, as a sign and a term."""
    slopes = ((b, next(_differentiate(spec.terms[0], a, spec))) for a, b in pairs)
    return [(sign, _with(term, b, power=term[b].power + 1)) for b, (sign, term) in slopes]


def in_queries(axes: tuple[int, ...], operands: Operands, spec: Spec) -> dict[Term, Array]:
    """The kernel's derivative in these axes of the query: terms, and (*batch,) coefficients."""
    mix, scale = operands.mix, operands.scale
    found: dict[Term, Array] = {spec.terms[0]: 1.0}
    for b in axes:
        earlier, found = found, defaultdict(float)
        for a in [b] if mix is None else range(len(spec.mirrors)):
            rate = (1 if mix is None else mix[..., a, b]) / scale[..., b]
            for term, coefficient in earlier.items():
                for factor, slope in _differentiate(term, a, spec):
                    found[_mirrored(slope, b, spec)] += coefficient * factor * rate
    return found


def _mirrored(term: Term, axis: int, spec: Spec) -> Term:
    """A mirrored image moves against its query."""
    return _with(term, axis, odd=term[axis].odd != spec.mirrors[axis].reflects)


def _differentiate(term: Term, axis: int, spec: Spec) -> Iterator[tuple[float, Term]]:
    power, order, _ = term[axis]
    if power:
        yield power, _with(term, axis, power=power - 1)
    if order < 0:
        yield 1 / spec.kernel.area, _with(term, axis, order=0)
    elif not isinstance(spec.kernel, Polynomial):
        yield -1, _with(term, axis, power=power + 1)
    elif spec.kernel.continuous:
        yield 1, _with(term, axis, order=order + 1)
    else:
        raise ValueError(
            f"The {spec.kernel.name} kernel jumps at its edges, so a gradient in the bandwidth, "
            "the data or the queries would miss the points that cross them. Use a continuous "
            "kernel, such as 'gaussian' or 'biweight'."
        )


def _with(term: Term, axis: int, **changes: int) -> Term:
    return (*term[:axis], term[axis]._replace(**changes), *term[axis + 1 :])  # type: ignore[arg-type]
