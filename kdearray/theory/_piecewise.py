"""A function of one variable, held as a polynomial on each of many panels.

Positions within a panel are offsets from its edge, so a narrow peak far from zero loses no digits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from .._backend import Array

TERMS = 20
_nodes, _weights = legendre.leggauss(TERMS)
#: Gauss's rule on (0, 1), which is exact for the product of two panels' polynomials.
NODES, WEIGHTS = (_nodes + 1) / 2, _weights / 2
_TO_POWERS = np.array(
    [np.pad(legendre.leg2poly([0] * k + [1]), (0, TERMS - k - 1)) for k in range(TERMS)]
)


class Power(NamedTuple):
    """height·(t / width)^exponent plus a constant, at a distance t from one edge of a panel."""

    height: float
    exponent: float
    width: float

    def covariance(self, other: Power) -> float:
        """The integral over their panel of the product of the two, each less its mean."""
        p, q = self.exponent, other.exponent
        if p + q + 1 < 1e-4:  # a measured exponent of -1/2 may land on either side
            return math.inf
        return self.width * self.height * other.height * (1 / (p + q + 1) - 1 / (p + 1) / (q + 1))


@dataclass(frozen=True)
class Piecewise:
    """It is zero beyond its first and last edges."""

    edges: Array
    #: Legendre coefficients, (panels, TERMS).
    coefficients: Array
    #: How many halvings led to each panel.
    depths: Array
    #: By left edge, the panels too near a pole to be resolved. Their polynomial is their mean.
    powers: dict[float, Power]

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.edges)

    @cached_property
    def masses(self) -> Array:
        return self.widths * self.coefficients[:, 0]

    @cached_property
    def node_masses(self) -> Array:
        """The terms of each panel's quadrature, (panels, TERMS)."""
        values = self.coefficients @ legendre.legvander(_nodes, TERMS - 1).T
        return values * WEIGHTS * self.widths[:, None]

    @cached_property
    def roughness(self) -> float:
        """The integral of the square."""
        resolved = float(self.widths @ mean_square(self.coefficients))
        return resolved + sum(power.covariance(power) for power in self.powers.values())

    @cached_property
    def _monomials(self) -> Array:
        return (self.coefficients @ _TO_POWERS).T.copy()

    def at_nodes(self, panels: Array, starts: Array, lengths: Array) -> Array:
        """Values at the nodes of stretches that begin `starts` into `panels`, (TERMS, k)."""
        t = (starts + lengths * NODES[:, None]) * (2 / self.widths[panels]) - 1
        values = np.zeros_like(t)
        for row in self._monomials[::-1]:
            values *= t
            values += row[panels]
        return values

    def on_mesh(self, edges: Array) -> Array:
        """Values at the nodes of a mesh that includes this one's edges, (TERMS, panels)."""
        found = np.searchsorted(self.edges, edges[:-1], side="right") - 1
        inside = (found >= 0) & (found < len(self.widths))
        panels, values = found[inside], np.zeros((TERMS, len(found)))
        starts = edges[:-1][inside] - self.edges[panels]
        values[:, inside] = self.at_nodes(panels, starts, np.diff(edges)[inside])
        return values


def mean_square(coefficients: Array) -> Array:
    """The mean square of each Legendre series over its panel."""
    return coefficients**2 @ (1 / (2 * np.arange(coefficients.shape[-1]) + 1))


def squared_distance(f: Piecewise, g: Piecewise) -> float:
    """The integral of (f - g)². If both have a pole at one place, they must share their edges."""
    if math.isinf(f.roughness + g.roughness):
        return math.inf
    if f.edges is g.edges:
        total = float(f.widths @ mean_square(f.coefficients - g.coefficients))
    else:
        edges = np.union1d(f.edges, g.edges)
        total = float(WEIGHTS @ (f.on_mesh(edges) - g.on_mesh(edges)) ** 2 @ np.diff(edges))
    total += sum(power.covariance(power) for power in (*f.powers.values(), *g.powers.values()))
    total -= 2 * sum(f.powers[k].covariance(g.powers[k]) for k in f.powers.keys() & g.powers)
    return max(total, 0.0)
