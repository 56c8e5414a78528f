"""Arithmetic on truncated Taylor series, which differentiates a formula in any array library."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._backend import Array

#: The axes of a derivative, in order and with repeats. () is the value itself.
Axes = tuple[int, ...]


def derivatives_of(order: int, dimension: int) -> tuple[Axes, ...]:
    return tuple(itertools.combinations_with_replacement(range(dimension), order))


def _factorial(axes: Axes) -> int:
    return math.prod(map(math.factorial, Counter(axes).values()))


@dataclass(frozen=True)
class Taylor:
    """A function near each of many points. Coefficients that are left out are zero."""

    coefficients: Mapping[Axes, Array]
    order: int

    @staticmethod
    def of(derivatives: Mapping[Axes, Array], order: int) -> Taylor:
        return Taylor({axes: x / _factorial(axes) for axes, x in derivatives.items()}, order)

    def derivative(self, axes: Axes) -> Array:
        return self.coefficients[axes] * _factorial(axes)

    def __add__(self, other: Taylor) -> Taylor:
        total = dict(self.coefficients)
        for axes, x in other.coefficients.items():
            total[axes] = total.get(axes, 0.0) + x
        return Taylor(total, self.order)

    def __sub__(self, other: Taylor) -> Taylor:
        return self + other.times(-1.0)

    def __mul__(self, other: Taylor) -> Taylor:
        total: dict[Axes, Array] = {}
        for (a, x), (b, y) in itertools.product(*(s.coefficients.items() for s in (self, other))):
            if len(axes := tuple(sorted(a + b))) <= self.order:
                total[axes] = total.get(axes, 0.0) + x * y
        return Taylor(total, self.order)

    def __truediv__(self, other: Taylor) -> Taylor:
        inverse = 1 / other.coefficients[()]
        change = other._change().times(-inverse)
        return (self * change.polynomial([1.0] * (self.order + 1))).times(inverse)

    def times(self, factor: Array) -> Taylor:
        return Taylor({axes: x * factor for axes, x in self.coefficients.items()}, self.order)

    def polynomial(self, coefficients: Sequence[float]) -> Taylor:
        """Σ coefficients[k]·self^k."""
        value = Taylor({}, self.order)
        for c in reversed(coefficients):
            value = value * self + Taylor({(): c}, self.order)
        return value

    def growth(self) -> Taylor:
        """exp(self), over its value at the points."""
        return self._change().polynomial([1 / math.factorial(k) for k in range(self.order + 1)])

    def relative(self) -> Taylor:
        """Over its value at the points."""
        return self.times(1 / self.coefficients[()])

    def integral(self, axis: int) -> Taylor:
        """Of a function of this axis alone, from the points."""
        raised = {(*a, axis): x / (len(a) + 1) for a, x in self.coefficients.items()}
        return Taylor({a: x for a, x in raised.items() if len(a) <= self.order}, self.order)

    def after(self, moves: Mapping[int, Taylor]) -> Taylor:
        """With some axes given as functions that are zero at the points."""
        total = Taylor({}, self.order)
        for axes, x in self.coefficients.items():
            term = Taylor({tuple(k for k in axes if k not in moves): x}, self.order)
            total += math.prod((moves[k] for k in axes if k in moves), start=term)
        return total

    def _change(self) -> Taylor:
        return Taylor({axes: x for axes, x in self.coefficients.items() if axes}, self.order)
