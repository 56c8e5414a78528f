"""One tile of the direct Gaussian sum, as two matrix products.

Expanding the square, -|t - s|²/2 = t·s - |t|²/2 - |s|²/2, and each power of t - s likewise. That
cancels for a target far from the chosen middle, so `accurate` says when it may be used.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import NamedTuple

from .._backend import Array, library
from .._matrices import pick
from ._differences import in_one_pass
from ._problem import Operands, Spec, Sums, Term, degree

#: A product of coordinates, as their axes with repeats.
Monomial = tuple[int, ...]


class MomentExpansion(NamedTuple):
    """Each term as Σ coefficient · (monomial of the target) · (moment of the sources)."""

    moment_columns: list[int]
    moment_monomials: list[Monomial]
    term_count: int
    # These three are padded to the same number of entries for each term.
    coefficients: list[float]
    monomials: list[Monomial]
    moments: list[int]

    @staticmethod
    def from_spec(spec: Spec, column_count: int) -> MomentExpansion:
        return _expand(spec.terms, column_count, spec.transposed)

    def compute_moments(self, sources: Array, columns: Array) -> Array:
        """Each whitened source's contribution to each moment. Columns of None are ones."""
        if not any(self.moment_monomials):
            return columns
        monomials = _evaluate_monomials(sources, self.moment_monomials)
        return monomials if columns is None else pick(columns, self.moment_columns) * monomials

    def combine_moments(self, targets: Array, moments: Sums) -> Sums:
        """The terms at the whitened targets, from the moments summed under the kernel."""
        xp = library(targets)
        if self.moments == [0]:
            return moments
        parts = (
            xp.constant(self.coefficients, targets)[:, None]
            * _evaluate_monomials(targets, self.monomials)
            * pick(moments.values, self.moments)
        )
        shape = (targets.shape[0], self.term_count, -1, targets.shape[-1])
        return Sums(xp.sum(xp.reshape(parts, shape), axis=2), moments.shift)


class Products:
    """Holds the sources' side of both products."""

    def __init__(
        self,
        sources: Array,
        columns: Array,
        offsets: Array,
        middle: Array,
        operands: Operands,
        spec: Spec,
    ) -> None:
        xp = self.xp = library(sources)
        self.operands, self.spec = operands, spec
        self.middle = middle
        self.expansion = MomentExpansion.from_spec(spec, columns.shape[1])
        self.power = max(2, *map(degree, spec.terms))
        whitened, square = self.whiten(sources)
        own = -0.5 * square if offsets is None else offsets[:, None, :] - 0.5 * square
        self.features = xp.concat([whitened, own, xp.ones_like(own), *self._rows(sources)], axis=1)
        self.moments = self.expansion.compute_moments(whitened, columns)
        self.finite = xp.max(square, axis=None) < xp.largest(square) ** (1 / self.power)

    def whiten(self, points: Array) -> tuple[Array, Array]:
        """Whitened points, and their squared lengths."""
        points = self.operands.whiten(points - self.middle)
        return points, self.xp.sum(points * points, axis=1, keepdims=True)

    def target_features(self, targets: Array) -> Array:
        whitened, square = self.whiten(targets)
        return self.xp.concat(
            [whitened, self.xp.ones_like(square), -0.5 * square, *self._rows(targets)], axis=1
        )

    def _rows(self, points: Array) -> list[Array]:
        return [points[:, -1:, :]] if self.spec.leave_out else []

    def accurate(self, features: Array) -> Array:
        """Whether these targets lose less than the tolerance.

        Only the targets' lengths matter. A source much longer than they are is far from them,
        and then its rounding error is no more than that of the difference.
        """
        epsilon = self.xp.epsilon(features)
        allowed = self.spec.truncation(epsilon) / (4 * epsilon)
        longest = -2 * self.xp.min(features[:, len(self.spec.mirrors) + 1, :], axis=None)
        return self.finite & (longest < allowed ** (2 / self.power))

    def tile(self, targets: Array, moments: Array, sources: Array) -> Sums:
        """The moments of some sources, weighted by the kernel. Takes features, not points."""
        if self.spec.leave_out:
            others = targets[:, -1, :, None] != sources[:, -1:, :]
            exponent = self.xp.where(others, targets[:, :-1, :].mT @ sources[:, :-1, :], -math.inf)
        else:
            exponent = targets.mT @ sources
        if moments.shape[1] == 1 and in_one_pass(moments, 1):
            return Sums(*self.xp.decayed_sums(exponent, [moments]))
        pairs, shift = self.xp.shifted_decay(exponent)
        return Sums(self.xp.weighted_sums(pairs, moments), shift)

    def terms(self, targets: Array, moments: Sums) -> Sums:
        """Combine moments into the terms that were asked for."""
        return self.expansion.combine_moments(targets[:, : len(self.spec.mirrors), :], moments)


def get_monomial(term: Term) -> Monomial:
    return tuple(axis for axis, factor in enumerate(term) for _ in range(factor.power))


def _evaluate_monomials(points: Array, monomials: list[Monomial]) -> Array:
    xp, dimension = library(points), points.shape[1]
    table = xp.concat([points, xp.ones_like(points[:, :1, :])], axis=1)
    slots = list(itertools.zip_longest(*monomials, fillvalue=dimension))
    factors = (pick(table, slot) for slot in slots or [(dimension,) * len(monomials)])
    return functools.reduce(operator.mul, factors)


@functools.lru_cache(maxsize=256)
def _expand(terms: tuple[Term, ...], columns: int, transposed: bool) -> MomentExpansion:
    moments: dict[tuple[int, Monomial], int] = {}
    rows = []
    for k, term in enumerate(terms):
        powers = {axis: factor.power for axis, factor in enumerate(term) if factor.power}
        row = []
        for taken in itertools.product(*(range(power + 1) for power in powers.values())):
            shares = list(zip(powers, powers.values(), taken, strict=True))
            source = tuple(axis for axis, _, share in shares for _ in range(share))
            target = tuple(axis for axis, power, share in shares for _ in range(power - share))
            sign = (-1) ** len(target if transposed else source)
            ways = math.prod(math.comb(power, share) for _, power, share in shares)
            moment = moments.setdefault((k % columns, source), len(moments))
            row.append((float(sign * ways), target, moment))
        rows.append(row)
    longest = max(map(len, rows))
    entries = [entry for row in rows for entry in row + [(0.0, (), 0)] * (longest - len(row))]
    return MomentExpansion(
        [column for column, _ in moments],
        [monomial for _, monomial in moments],
        len(terms),
        *map(list, zip(*entries, strict=True)),
    )
