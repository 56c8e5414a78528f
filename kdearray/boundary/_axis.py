"""One axis of a box, and what is done at its ends."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import transforms
from .._backend import Array, library
from .._engines import Mirror
from ..supports import Interval, Periodic
from ..transforms import Map


@dataclass(frozen=True)
class Reflect:
    """Fold the mass that crosses a bound back inside, which leaves the estimate flat there.

    If `negative`, subtract it and normalise instead, which forces the estimate to zero at the
    bound. That suits data known to vanish there, and cannot take data on the bound.
    """

    negative: bool = False


@dataclass(frozen=True)
class Linear:
    """Fit a local line near a bound, kept positive as Jones and Foster (1996) do, and normalise.

    It follows a slope at the bound, where reflection would flatten it, but varies more there.
    """


@dataclass(frozen=True)
class _Wrap:
    """Join the two ends."""


_METHODS: dict[str, Reflect | Linear | Map] = {
    "reflect": Reflect(),
    "negative-reflect": Reflect(negative=True),
    "linear": Linear(),
    "log": transforms.log,
    "logit": transforms.logit,
    "probit": transforms.probit,
}


class Axis(NamedTuple):
    interval: Interval
    method: Reflect | Linear | _Wrap | Map = Reflect()

    @property
    def support(self) -> Interval | Periodic:
        return Periodic(*self.interval) if self.method == _Wrap() else self.interval

    @property
    def name(self) -> str:
        if self.method == _Wrap() or not self.interval.bounded_ends:
            return ""
        return next((name for name, m in _METHODS.items() if m == self.method), "transform")

    @property
    def bounds(self) -> Interval:
        """In working coordinates."""
        return Interval(*self.method.image) if isinstance(self.method, Map) else self.interval

    @property
    def mirror(self) -> Mirror:
        if self.method == Linear():
            return Mirror()
        (lo, hi), negative = self.bounds, self.method == Reflect(negative=True)
        return Mirror(lo > -math.inf, hi < math.inf, negative, self.method == _Wrap())

    @property
    def closed(self) -> bool:
        """Whether the density may be positive on the bounds."""
        return self.method in (Reflect(), Linear(), _Wrap())

    def contains(self, x: Array) -> Array:
        lo, hi = self.interval
        return (x >= lo) & (x <= hi) if self.closed else (x > lo) & (x < hi)

    def wrap(self, x: Array) -> Array:
        lo, hi = self.interval
        return library(x).where(self.contains(x), x, lo + (x - lo) % (hi - lo))

    def interior_point(self) -> float:
        lo, hi = self.interval
        if self.interval.bounded_ends == 1:
            return lo + max(abs(lo), 1) if hi == math.inf else hi - max(abs(hi), 1)
        return (lo + hi) / 2 if self.interval.bounded_ends else 0.0

    def innermost(self, kind: type[np.floating[Any]]) -> Array:
        """The least and the greatest numbers of this type that are contained."""
        ends = np.array(self.interval, kind)
        if self.closed:
            return ends
        # Compiled code reads a subnormal number as zero.
        return ends + [1, -1] * np.fmax(np.abs(np.spacing(ends)), np.finfo(kind).smallest_normal)


def as_axis(interval: Interval | Periodic, boundary: Any) -> Axis:
    method = _METHODS.get(boundary) if isinstance(boundary, str) else boundary
    plain = boundary is None or method == Reflect()
    if not plain and not isinstance(method, Reflect | Linear | Map):
        raise ValueError(
            f"Unknown boundary {boundary!r}. Choose from {', '.join(map(repr, _METHODS))}, "
            "or wrap a distribution in kdearray.Transform."
        )
    if isinstance(interval, Periodic):
        if not plain:
            raise ValueError(f"A periodic axis has no bound for {boundary!r}. Give None for it.")
        return Axis(Interval(interval.lo, interval.hi), _Wrap())
    if plain or method is None:
        return Axis(interval)
    if not interval.bounded_ends:
        raise ValueError(
            f"The boundary {boundary!r} needs a bound. Give a support, such as (0, None) or (0, 1)."
        )
    if isinstance(method, Map) and method.bounded_ends != interval.bounded_ends:
        kind, instead = (
            ("a half line", "logit") if method.bounded_ends == 1 else ("an interval", "log")
        )
        raise ValueError(
            f"The boundary {boundary!r} is for {kind}, but the support is {interval}. "
            f"Use {instead!r} or 'reflect'."
        )
    return Axis(interval, method)
