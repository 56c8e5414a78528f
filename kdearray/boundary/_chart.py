"""What every support and boundary method has to provide."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from .._backend import Array, library
from .._engines import Mirror
from ..supports import Interval


class Chart(ABC):
    """A support, with a map from it to the working coordinates in which kernels are placed.

    Points are (..., columns, rows), and working points (..., dimension, rows): each axis is then
    contiguous, which NumPy needs to be fast. A chart holds no arrays.
    """

    #: Whether the working axes mean something on their own, so that each may have a bandwidth.
    has_axes = True

    @property
    @abstractmethod
    def support(self) -> Any:
        """The support as the option of that name would give it."""

    @property
    @abstractmethod
    def method(self) -> str | list[str]:
        """The name of what is done at the bounds, or one for each axis. Empty without any."""

    @property
    @abstractmethod
    def columns(self) -> int: ...

    @property
    @abstractmethod
    def bounds(self) -> tuple[Interval, ...]:
        """The support in working coordinates."""

    @property
    @abstractmethod
    def mirrors(self) -> tuple[Mirror, ...]:
        """What happens at each of those bounds."""

    @functools.cached_property
    def reflects(self) -> bool:
        return any(mirror.reflects for mirror in self.mirrors)

    @property
    def is_identity(self) -> bool:
        """Whether working coordinates are the data's own."""
        return False

    @functools.cached_property
    def lengths(self) -> tuple[float, ...]:
        """The distance between each working axis's two mirrors, or infinity."""
        axes = zip(self.bounds, self.mirrors, strict=True)
        return tuple(hi - lo if mirror.encloses else math.inf for (lo, hi), mirror in axes)

    @property
    def periodic(self) -> tuple[int, ...]:
        """The axes that wrap round."""
        return tuple(k for k, mirror in enumerate(self.mirrors) if mirror.periodic)

    @abstractmethod
    def contains(self, points: Array) -> Array:
        """Where the density may be positive. It is false at NaN and infinity."""

    @abstractmethod
    def faults(self, data: Array) -> Iterator[tuple[Array, str]]:
        """Each way for finite data not to be contained: where, as (..., any, n), and why."""

    @abstractmethod
    def forward(self, points: Array) -> tuple[Array, Array]:
        """Contained points in working coordinates, and the log-Jacobian, or None for zero."""

    @abstractmethod
    def log_jacobian(self, working: Array) -> Array:
        """The second result of `forward`, from its first."""

    @abstractmethod
    def inverse(self, working: Array) -> Array: ...

    def confine(self, points: Array) -> Array:
        """Results of `inverse`, moved back where rounding has put them outside."""
        return points

    @abstractmethod
    def interior_point(self) -> list[float]: ...

    @property
    @abstractmethod
    def frame(self) -> tuple[Interval, ...]:
        """The support along each axis of a grid."""

    def from_frame(self, nodes: Array) -> Array:
        """The points that a grid's nodes stand for."""
        return nodes

    @abstractmethod
    def extent(
        self, offsets: Array, origin: Array, margin: Array, ends: Callable[[Array], Array]
    ) -> Array:
        """(..., axes, 2): the frame's part within `margin` of working points, offsets + origin.

        `ends` takes values along each axis to the two that should count as outermost.
        """

    @abstractmethod
    def step(self, working: Array, step: Array) -> Array:
        """What a (..., d) step in working coordinates comes to in the frame, at its shortest."""

    def locate(self, points: Array) -> tuple[Array, Array, Array]:
        """Like `forward` for any points, and which of them are contained, or None for all."""
        xp = library(points)
        inside = self.contains(points)
        if xp.surely(inside):
            return *self.forward(points), None
        # A stand-in keeps NaN out of the gradients of the points that do count.
        stand_in = xp.constant(self.interior_point(), points)[:, None]
        return *self.forward(xp.where(inside[..., None, :], points, stand_in)), inside
