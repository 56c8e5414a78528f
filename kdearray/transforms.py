"""Maps that take a half line, an interval or the simplex to coordinates without bounds.

A kernel estimate made there and mapped back can follow a pole or a long tail, and never leaks
over a bound. It cannot take data on a bound, which would map to infinity.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ._backend import Array, call_now, library

__all__ = [
    "Arcsine",
    "Log",
    "Logit",
    "Map",
    "Probit",
    "Root",
    "Transform",
    "log",
    "logit",
    "probit",
]


class Map(ABC):
    """An increasing map of one axis. A subclass must be hashable."""

    #: How many of the axis's two ends must be bounded.
    bounded_ends: ClassVar[int] = 2

    @property
    def image(self) -> tuple[float, float]:
        """Where the ends go. The estimate reflects at any that stays finite."""
        return -math.inf, math.inf

    @abstractmethod
    def forward(self, x: Array, lo: float, hi: float) -> Array:
        """The mapped points."""

    @abstractmethod
    def log_slope(self, y: Array, lo: float, hi: float) -> Array:
        """The logarithm of the map's slope at the points that map to `y`."""

    @abstractmethod
    def inverse(self, y: Array, lo: float, hi: float) -> Array:
        """The points that map to `y`."""


@dataclass(frozen=True)
class Log(Map):
    """log(x - lo), or -log(hi - x) on a half line that ends at hi."""

    bounded_ends = 1

    def forward(self, x: Array, lo: float, hi: float) -> Array:
        y = library(x).log(x - lo if hi == math.inf else hi - x)
        return y if hi == math.inf else -y

    def log_slope(self, y: Array, lo: float, hi: float) -> Array:
        return -y if hi == math.inf else y

    def inverse(self, y: Array, lo: float, hi: float) -> Array:
        return lo + library(y).exp(y) if hi == math.inf else hi - library(y).exp(-y)


@dataclass(frozen=True)
class Logit(Map):
    """log((x - lo) / (hi - x))."""

    def forward(self, x: Array, lo: float, hi: float) -> Array:
        xp = library(x)
        return xp.log((x - lo) / (hi - lo)) - xp.log((hi - x) / (hi - lo))

    def log_slope(self, y: Array, lo: float, hi: float) -> Array:
        return 2 * library(y).logaddexp(y / 2, -y / 2) - math.log(hi - lo)

    def inverse(self, y: Array, lo: float, hi: float) -> Array:
        return _from_nearer_end("expit", y, lo, hi)


@dataclass(frozen=True)
class Probit(Map):
    """The normal quantile of (x - lo) / (hi - lo)."""

    def forward(self, x: Array, lo: float, hi: float) -> Array:
        xp = library(x)
        # Shares near one are rounded, so measure from the nearer end.
        upper = hi - x < x - lo
        y = xp.special("ndtri", xp.where(upper, hi - x, x - lo) / (hi - lo))
        return xp.where(upper, -y, y)

    def log_slope(self, y: Array, lo: float, hi: float) -> Array:
        return 0.5 * y * y + math.log(math.sqrt(2 * math.pi) / (hi - lo))

    def inverse(self, y: Array, lo: float, hi: float) -> Array:
        return _from_nearer_end("ndtr", y, lo, hi)


@dataclass(frozen=True)
class Root(Map):
    """2√(x - lo), or its mirror image, in which a gamma kernel has the same width everywhere."""

    #: Whether the half line ends at hi.
    falls: bool = False

    bounded_ends = 1

    @property
    def image(self) -> tuple[float, float]:
        return (-math.inf, 0.0) if self.falls else (0.0, math.inf)

    def forward(self, x: Array, lo: float, hi: float) -> Array:
        return -2 * _root(hi - x) if self.falls else 2 * _root(x - lo)

    def log_slope(self, y: Array, lo: float, hi: float) -> Array:
        xp = library(y)
        return -xp.log(xp.abs(y) / 2)

    def inverse(self, y: Array, lo: float, hi: float) -> Array:
        return hi - y * y / 4 if self.falls else lo + y * y / 4


@dataclass(frozen=True)
class Arcsine(Map):
    """2·arcsin√((x - lo) / (hi - lo)), in which a beta kernel has the same width everywhere."""

    @property
    def image(self) -> tuple[float, float]:
        return 0.0, math.pi

    def forward(self, x: Array, lo: float, hi: float) -> Array:
        return 2 * library(x).atan2(_root((x - lo) / (hi - lo)), _root((hi - x) / (hi - lo)))

    def log_slope(self, y: Array, lo: float, hi: float) -> Array:
        xp = library(y)
        return -xp.log(xp.abs(xp.sin(y)) * ((hi - lo) / 2))

    def inverse(self, y: Array, lo: float, hi: float) -> Array:
        return lo + (hi - lo) * library(y).sin(y / 2) ** 2


def _root(x: Array) -> Array:
    """With a finite gradient at zero."""
    xp = library(x)
    return xp.where(x <= 0, 0.0, xp.sqrt(xp.where(x <= 0, 1.0, x)))


def _from_nearer_end(cdf: str, y: Array, lo: float, hi: float) -> Array:
    xp = library(y)
    inset = (hi - lo) * xp.special(cdf, xp.where(y > 0, -y, y))
    return xp.where(y > 0, hi - inset, lo + inset)


class Transform(Map):
    """The quantile function of any continuous distribution, on an interval rescaled to (0, 1).

    `distribution` has `ppf`, `logpdf` and `cdf`. A frozen SciPy distribution serves, on JAX by
    calls to the host. For gradients through the map, the three methods must be JAX functions.
    Where the distribution's own support ends, the estimate reflects.
    """

    def __init__(self, distribution: Any) -> None:
        if missing := [m for m in ("ppf", "logpdf", "cdf") if not hasattr(distribution, m)]:
            raise ValueError(
                f"Transform needs a distribution with ppf, logpdf and cdf, but {distribution!r} "
                f"has no {' or '.join(missing)}. Try a frozen one, such as scipy.stats.t(5)."
            )
        lo, median, hi = map(float, call_now(distribution.ppf, np.array([0.0, 0.5, 1.0])))
        if not math.isfinite(median):
            raise ValueError(f"The median of {distribution!r} is {median}. Check its parameters.")
        self.distribution = distribution
        # A quantile function written for the interior may give NaN at its ends.
        self._image = lo if lo > -math.inf else -math.inf, hi if hi < math.inf else math.inf

    @property
    def image(self) -> tuple[float, float]:
        return self._image

    def forward(self, x: Array, lo: float, hi: float) -> Array:
        xp = library(x)
        share = xp.minimum((x - lo) / (hi - lo), 1 - xp.epsilon(x) / 2)
        return xp.foreign(self.distribution.ppf, share)

    def log_slope(self, y: Array, lo: float, hi: float) -> Array:
        return -library(y).foreign(self.distribution.logpdf, y) - math.log(hi - lo)

    def inverse(self, y: Array, lo: float, hi: float) -> Array:
        return lo + (hi - lo) * library(y).foreign(self.distribution.cdf, y)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transform) and other.distribution is self.distribution

    def __hash__(self) -> int:
        return id(self.distribution)

    def __repr__(self) -> str:
        return f"Transform({self.distribution!r})"


log = Log()
logit = Logit()
probit = Probit()


@functools.cache
def helmert(parts: int) -> Array:
    """The (parts - 1, parts) basis of isometric log-ratio coordinates, as in SciPy."""
    rank = np.arange(1, parts)
    basis = np.tri(parts - 1, parts)
    basis[rank - 1, rank] = -rank
    return basis / np.sqrt(rank * (rank + 1))[:, None]
