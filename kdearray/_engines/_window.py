"""What the two Gaussian expansions share: the lattice that they rest on, and their window.

In units of the bandwidth, a Gaussian is the convolution of two narrower ones. On a lattice of
spacing Δ, the trapezoid rule gives, for each axis,

    (q - x)^k·exp(-(q - x)²/2) ≈ Δ·√(2/π)·Σ_g He_k(2(q - g))·exp(-(q - g)²)·exp(-(g - x)²).

Its relative error is 2·exp(-π²/2Δ²) however far q lies from x, and for k = 0 nothing in it is
negative. So sources are spread onto the lattice once, and each target reads from it. Keeping
only nodes within a distance c of each point loses at most exp(-c²) of the total weight.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from .._backend import Array, library
from ._problem import Operands, Spec, Term, degree


class Window(NamedTuple):
    """The box in which an expansion holds: a centre, and whitened distances from it."""

    anchor: Array  # (b, d, 1), in working coordinates
    half: tuple[float, ...]
    #: The extent of the centres, (b, d, 1).
    low: Array
    high: Array

    def unseen(self, whitened: Array, blur: float, rim: float) -> Array:
        """A bound on the sum over pairs that the window misses, within `blur` of these points.

        Points within `rim` of the window's edge count as outside.
        """
        xp = library(whitened)
        half = xp.constant(self.half, whitened)[:, None] - rim
        to_missed = xp.minimum(
            xp.where(self.low < -half, whitened + half, xp.inf),
            xp.where(self.high > half, half - whitened, xp.inf),
        )
        to_any = xp.maximum(self.low - whitened, whitened - self.high)
        outside = xp.any(xp.abs(whitened) > half - blur, axis=1)
        gap = xp.where(outside, xp.max(to_any, axis=1), xp.min(to_missed, axis=1))
        return xp.exp(-0.5 * xp.clip(gap - blur, 0.0, 12.0) ** 2)


#: From points and which of them to include (or None): their sums, (b, terms, rows), and a bound
#: on the absolute error of a plain sum under weights that add up to one, (b, rows).
Reader = Callable[[Array, Array], tuple[Array, Array]]


class Expansion(ABC):
    """A way to spread onto the lattice and read from it, planned for the sizes of one sum."""

    def __init__(self, operands: Operands, spec: Spec) -> None:
        self.operands, self.spec = operands, spec
        self.xp = xp = library(operands.centres)
        _, dimension, count = operands.centres.shape
        epsilon = xp.epsilon(operands.centres)
        self.error = max(spec.truncation(epsilon), epsilon)
        self.spacing = _spacing(0.1 * self.error / dimension, max(0, *map(degree, spec.terms)))
        # A lone centre should still be served this many bandwidths away.
        lone = 0 if spec.for_picture else 6 if dimension == 1 else 3
        lightest = 1e-4 if spec.for_picture else math.exp(-(lone**2) / 2) / count
        #: The most that cutting off the stencils can lose.
        self.lost = 0.5 * self.error * lightest
        self.stencil = math.sqrt(math.log(2 * dimension / self.lost))
        #: Beyond this distance, a whole cluster adds less than that.
        self.margin = math.sqrt(-2 * math.log(self.lost))
        if dimension == 1:  # where bounds are taken a page at a time
            self.margin += 8 * self.spacing
        #: Positions further than this from the anchor are rounded too coarsely.
        self.precise = spec.tolerance / (8 * epsilon)

    @abstractmethod
    def widest(self) -> float:
        """The largest half-width worth having for these sizes."""

    @abstractmethod
    def cost(self) -> float:
        """The time for one window, in nanoseconds for each member."""

    @abstractmethod
    def fit(self, half: list[float]) -> tuple[float, ...]:
        """The smallest possible half-widths that are at least these."""

    @abstractmethod
    def nodes(self, window: Window) -> int:
        """The number of nodes in the lattice."""

    @abstractmethod
    def spread(self, window: Window, points: Array, columns: Array, wanted: Array) -> Array:
        """The lattice, (b, columns, nodes). Columns of None are equal weights."""

    @abstractmethod
    def reader(self, window: Window, lattice: Array, terms: tuple[Term, ...]) -> Reader:
        """Term k reads column k, or the only column."""


def _spacing(error: float, power: int) -> float:
    """The lattice spacing at which terms up to this power have this relative error."""
    spacing = 0.5
    for _ in range(3):
        spacing = math.pi / math.sqrt(2 * math.log(2 * (math.pi / spacing) ** power / error))
    return spacing
