"""The simplex with its edges, in the proportions themselves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from .._backend import Array, library
from ._log_ratio import LogRatio


@dataclass(frozen=True)
class Proportions(LogRatio):
    """Its working points keep all D parts, though they have only D - 1 dimensions."""

    @property
    def method(self) -> str:
        return ""

    def contains(self, points: Array) -> Array:
        xp = library(points)
        amounts = xp.all((points >= 0) & (points < math.inf), axis=-2)
        return amounts & xp.any(points > 0, axis=-2)

    def faults(self, data: Array) -> Iterator[tuple[Array, str]]:
        return itertools.islice(super().faults(data), 2)

    def forward(self, points: Array) -> tuple[Array, Array]:
        closed = points / library(points).sum(points, axis=-2, keepdims=True)
        return closed, self.log_jacobian(closed)

    def log_jacobian(self, working: Array) -> Array:
        if self.simplex.measure == "lebesgue":
            return None
        xp, zero = library(working), working <= 0
        logs = xp.where(zero, -math.inf, xp.log(xp.where(zero, 1.0, working)))
        return xp.sum(logs, axis=-2) + 0.5 * math.log(self.parts)

    def inverse(self, working: Array) -> Array:
        return working
