"""Lines, half lines, intervals and their products."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend import Array, library
from .._engines import Mirror
from ..supports import Interval, Periodic
from ..transforms import Map
from ._axis import Axis, Linear, Reflect, as_axis
from ._chart import Chart


@dataclass(frozen=True)
class Box(Chart):
    """Each axis is mapped, mirrored or wrapped on its own."""

    axes: tuple[Axis, ...]

    @staticmethod
    @functools.cache
    def unbounded(columns: int) -> Box:
        return Box((Axis(Interval()),) * columns)

    @staticmethod
    def of(support: tuple[Interval | Periodic, ...], boundary: Any) -> Box:
        if not isinstance(boundary, list | tuple):
            # A single method is meant for the axes that have bounds, if any do.
            bounded = [isinstance(axis, Interval) and axis.bounded_ends for axis in support]
            boundary = [boundary if ends or not any(bounded) else None for ends in bounded]
        if len(boundary) != len(support):
            raise ValueError(
                f"`boundary` lists {len(boundary)} methods, but the data has {len(support)} "
                "columns. Give one for each column, or a single one for all."
            )
        return Box(tuple(map(as_axis, support, boundary)))

    @property
    def support(self) -> tuple[Interval | Periodic, ...]:
        return tuple(axis.support for axis in self.axes)

    @property
    def method(self) -> str | list[str]:
        names = [axis.name for axis in self.axes]
        named = set(names) - {""}
        return names if len(named) > 1 else next(iter(named), "")

    def along(self, axes: Sequence[int]) -> Box:
        return Box(tuple(self.axes[k] for k in axes))

    @functools.cached_property
    def linear(self) -> tuple[int, ...]:
        """The axes that take the linear correction."""
        return tuple(k for k, axis in enumerate(self.axes) if axis.method == Linear())

    def reflected(self) -> Box:
        """With mirrors in place of the linear correction."""
        axes = enumerate(self.axes)
        return Box(tuple(a._replace(method=Reflect()) if k in self.linear else a for k, a in axes))

    @functools.cached_property
    def columns(self) -> int:
        return len(self.axes)

    @functools.cached_property
    def bounds(self) -> tuple[Interval, ...]:
        return tuple(axis.bounds for axis in self.axes)

    @functools.cached_property
    def mirrors(self) -> tuple[Mirror, ...]:
        return tuple(axis.mirror for axis in self.axes)

    @functools.cached_property
    def is_identity(self) -> bool:
        return not self.maps and not self.periodic

    @functools.cached_property
    def _bounded(self) -> dict[int, Axis]:
        axes = enumerate(self.axes)
        return {k: a for k, a in axes if a.interval.bounded_ends and k not in self.periodic}

    @functools.cached_property
    def maps(self) -> dict[int, tuple[Interval, Map]]:
        return {
            k: (i, method) for k, (i, method) in enumerate(self.axes) if isinstance(method, Map)
        }

    def contains(self, points: Array) -> Array:
        xp = library(points)
        finite = xp.isfinite(points)
        inside = finite[..., 0, :] if len(self.axes) == 1 else xp.all(finite, axis=-2)
        for k, axis in self._bounded.items():
            inside = inside & axis.contains(points[..., k, :])
        return inside

    def faults(self, data: Array) -> Iterator[tuple[Array, str]]:
        for k, axis in self._bounded.items():
            x, (lo, hi) = data[..., k : k + 1, :], axis.interval
            where = f"the support {axis.interval}" + f" of column {k}" * (self.columns > 1)
            hint = " If they are percentages, use support=(0, 100)." * (axis.interval == (0, 1))
            yield (
                (x < lo) | (x > hi),
                f"The data has {{count}} value(s) outside {where}. Drop them or widen it.{hint}",
            )
            if not axis.closed:
                fate = "map to infinity" if k in self.maps else "cancel their own mirror images"
                yield (
                    (x == lo) | (x == hi),
                    f"The data has {{count}} value(s) on a bound of {where}, where they would "
                    f'{fate}. Use boundary="reflect", which accepts them.',
                )

    def forward(self, points: Array) -> tuple[Array, Array]:
        if self.is_identity:
            return points, None
        xp = library(points)
        columns = list(xp.unstack(points, axis=-2))
        for k in self.periodic:
            columns[k] = self.axes[k].wrap(columns[k])
        for k, (interval, method) in self.maps.items():
            columns[k] = method.forward(columns[k], *interval)
        working = xp.stack(columns, axis=-2)
        return working, self.log_jacobian(working)

    def log_jacobian(self, working: Array) -> Array:
        slopes = [m.log_slope(working[..., k, :], *ends) for k, (ends, m) in self.maps.items()]
        return sum(slopes[1:], slopes[0]) if slopes else None

    def inverse(self, working: Array) -> Array:
        if not self.maps:
            return working
        xp = library(working)
        columns = list(xp.unstack(working, axis=-2))
        for k, (interval, method) in self.maps.items():
            columns[k] = method.inverse(columns[k], *interval)
        return xp.stack(columns, axis=-2)

    @property
    def frame(self) -> tuple[Interval, ...]:
        return tuple(axis.interval for axis in self.axes)

    def confine(self, points: Array) -> Array:
        xp = library(points)
        if not any(axis.interval.bounded_ends for axis in self.axes):
            return points
        kind = np.float32 if xp.epsilon(points) > 1e-10 else np.float64
        ends = xp.constant([axis.innermost(kind) for axis in self.axes], points)
        return xp.where(points < ends[:, :1], ends[:, :1], xp.minimum(points, ends[:, 1:]))

    def place(self, points: Array) -> tuple[Array, Array]:
        """Each coordinate mapped on its own, and -1 or 1 where it is on or beyond that end."""
        xp = library(points)
        ends = xp.constant(self.frame, points)
        within = (points > ends[:, :1]) & (points < ends[:, 1:])
        if xp.surely(within):
            return self.forward(points)[0], None
        stand_in = xp.constant(self.interior_point(), points)[:, None]
        side = xp.where(within, 0.0, xp.sign(xp.stop_gradient(points) - stand_in))
        return self.forward(xp.where(within, points, stand_in))[0], side

    def extent(
        self, offsets: Array, origin: Array, margin: Array, ends: Callable[[Array], Array]
    ) -> Array:
        xp = library(offsets)
        working = ends(offsets) + margin[..., None] * xp.constant([-1, 1], offsets) + origin
        bounds = xp.constant(self.bounds, offsets)
        if self.periodic:
            wraps = xp.constant([float(mirror.periodic) for mirror in self.mirrors], offsets) > 0
            working = xp.where(wraps[:, None], bounds, working)
        return self.inverse(xp.minimum(xp.maximum(working, bounds[:, :1]), bounds[:, 1:]))

    def step(self, working: Array, step: Array) -> Array:
        if not self.maps:
            return step
        xp = library(working)
        moved = self.inverse(working + step[..., None]) - self.inverse(working)
        return xp.min(xp.where(moved > 0, moved, xp.inf), axis=-1)

    def interior_point(self) -> list[float]:
        return [axis.interior_point() for axis in self.axes]
