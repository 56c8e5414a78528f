"""The simplex, in isometric log-ratio coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .. import _statistics
from .._backend import Array, library
from .._engines import Mirror
from .._parts import ZEROS
from ..supports import Interval, Simplex
from ..transforms import helmert
from ._chart import Chart


@dataclass(frozen=True)
class LogRatio(Chart):
    """z = log(x) @ helmert(D).T. Reordering the parts rotates z, so its axes mean nothing."""

    simplex: Simplex
    parts: int

    has_axes = False

    @property
    def support(self) -> Simplex:
        return self.simplex

    @property
    def method(self) -> str:
        return "log-ratio"

    @property
    def columns(self) -> int:
        return self.parts

    @property
    def bounds(self) -> tuple[Interval, ...]:
        return (Interval(),) * (self.parts - 1)

    @property
    def mirrors(self) -> tuple[Mirror, ...]:
        return (Mirror(),) * (self.parts - 1)

    def contains(self, points: Array) -> Array:
        return library(points).all((points > 0) & (points < math.inf), axis=-2)

    def faults(self, data: Array) -> Iterator[tuple[Array, str]]:
        yield data < 0, "The compositions have {count} negative part(s). Parts are amounts."
        yield (
            library(data).all(data == 0, axis=-2, keepdims=True),
            "The compositions have {count} empty row(s), with no proportions. Drop them.",
        )
        yield data == 0, "The compositions have {count} zero(s), which have no log-ratio. " + ZEROS

    def forward(self, points: Array) -> tuple[Array, Array]:
        xp = library(points)
        logs = xp.log(points / xp.sum(points, axis=-2, keepdims=True))
        working = xp.constant(helmert(self.parts), points) @ logs
        return working, self._from_logs(logs)

    def log_jacobian(self, working: Array) -> Array:
        return self._from_logs(library(working).log(self.inverse(working)))

    def _from_logs(self, logs: Array) -> Array:
        if self.simplex.measure == "aitchison":
            return None
        return -library(logs).sum(logs, axis=-2) - 0.5 * math.log(self.parts)

    def inverse(self, working: Array) -> Array:
        xp = library(working)
        logs = xp.constant(helmert(self.parts).T, working) @ working
        return _statistics.softmax(logs, axis=-2)

    @property
    def frame(self) -> tuple[Interval, ...]:
        return (Interval(0, 1),) * (self.parts - 1)

    def from_frame(self, nodes: Array) -> Array:
        xp = library(nodes)
        last = 1 - xp.sum(nodes, axis=-2, keepdims=True)
        # Nodes on the far edge must not land beside it by rounding.
        last = xp.where(xp.abs(last) > 4 * xp.epsilon(nodes), last, 0.0)
        return xp.concat([nodes, last], axis=-2)

    def extent(
        self, offsets: Array, origin: Array, margin: Array, ends: Callable[[Array], Array]
    ) -> Array:
        xp = library(offsets)
        shares = _statistics.extent_of(self.inverse(offsets + origin)[..., :-1, :])
        # A move of length r changes the odds of any part by a factor of at most exp(√2·r).
        most = math.sqrt(2) * xp.max(margin, axis=-1)[..., None, None]
        odds = xp.exp(most * xp.constant([-1, 1], offsets)) * shares / (1 - shares)
        return 1 / (1 + 1 / odds)

    def step(self, working: Array, step: Array) -> Array:
        xp = library(working)
        shares = self.inverse(working)
        smallest = xp.min(shares, axis=(-2, -1))[..., None]
        return xp.broadcast_to(smallest * xp.min(step, axis=-1, keepdims=True), step.shape)

    def interior_point(self) -> list[float]:
        return [1.0] * self.parts
