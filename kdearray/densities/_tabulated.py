"""A density on a line whose logarithm is a table. `kdearray.estimate` makes one."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .._backend import Array, library, static
from .._observations import Precise
from .._quadrature import Mesh
from ._choice import Choice
from ._formula import Formula
from ._ruler import Ruler
from ._spline import LogSpline
from ._summaries import Nodes


class Tabulated(Choice, Formula):
    """A `LogSpline` in the coordinate z of a `Ruler`."""

    #: (*batch, nodes): the log density of z, up to a constant.
    values: Array
    #: (*batch, 2) each: arcsinh z at the outer nodes, and the rates at which the two tails fall.
    ends: Array
    decay: Array
    #: (*batch, 2): the z that a query on each bound stands for.
    stand_ins: Array
    ruler: Ruler
    origin: Array
    shares: Array
    candidates: tuple[str, ...] = static()

    ripple, neglected = 1e-3, 1e-4

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[:-1])

    @property
    def _origin(self) -> Array:
        return self.origin

    def _harmless(self) -> Array:
        return self.ruler.pivot[..., None]

    def _spline(self, turned: bool = False) -> LogSpline:
        xp = library(self)
        ends, values, decay = self.ends, self.values, self.decay
        if turned:
            ends, values, decay = (xp.flip(x, axis=-1) for x in (-ends, values, decay))
        return LogSpline.of(ends, values, decay)

    def _z(self, x: Array) -> Array:
        xp, ruler = library(x), self.ruler
        if not any(ruler.bounded) or xp.surely(within := (x > ruler.lower) & (x < ruler.upper)):
            return ruler.forward(x)
        z = ruler.forward(xp.where(within, x, ruler.pivot))
        low, high = self.stand_ins[..., :1], self.stand_ins[..., 1:]
        return xp.where(within, z, xp.where(x < ruler.pivot, low, high))

    def _blocks(self, function: Callable[[Array], Array], x: Array) -> Array:
        xp = library(x)
        x = xp.broadcast_to(x, (*self.batch_shape, x.shape[-1]))
        return xp.map_blocks(function, (x,), xp.rows_at_once)

    def _log_density(self, points: Precise, log_jacobian: Array, inside: Array) -> Array:
        spline = self._spline()

        def block(x: Array) -> Array:
            z = self._z(x)
            return spline.log_height(z) - self.ruler.log_stretch(z)

        return self._blocks(block, points.minus(self.origin)[..., 0, :])

    def _at_offsets(self, offsets: Array) -> Array:
        return self._log_density(Precise(self.origin, offsets), None, None)

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        spline, side = self._spline(upper), -1 if upper else 1
        return lambda x: self._blocks(lambda x: spline.below(side * self._z(x)), x)

    def _offsets_at(self, shares: Array) -> Array:
        spline = self._spline()
        return self._blocks(lambda shares: self.ruler.inverse(spline.reaching(shares)), shares)

    def _knots(self, count: int) -> Array:
        return self.ruler.inverse(self._edges())

    def _edges(self) -> Array:
        """In z: the nodes, and panels far into both tails."""
        xp, nodes = library(self), self._spline().nodes()
        # On a half line a tail is a power law, which a variance weighs by x².
        bounded = self.ruler.bounded
        growth = (
            2 * self.ruler.scale * xp.constant([any(bounded) and not b for b in bounded], nodes)
        )
        rates = xp.maximum(self.decay - growth, xp.maximum(self.decay / 8, growth / 2))
        depths = xp.constant(np.linspace(0, 6, 13)[1:] ** 2, nodes)
        left = nodes[..., :1] - xp.flip(depths) / rates[..., :1]
        right = nodes[..., -1:] + depths / rates[..., 1:]
        return xp.stop_gradient(xp.concat([left, nodes, right], axis=-1))

    def _nodes(self, fine: bool = False) -> Nodes:
        nodes, weights = Mesh([self._edges()], 32 if fine else 6).nodes()
        z = nodes[..., 0, :]
        logs, offsets = self._spline().log_height(z), self.ruler.inverse(z)[..., None, :]
        weights = weights * library(self).exp(logs)
        return self._as_nodes(offsets, weights, logs - self.ruler.log_stretch(z))

    def _mean(self) -> Array:
        return self._unless_divergent(super()._mean(), 1)

    def _covariance(self) -> Array:
        return self._unless_divergent(super()._covariance(), 2)

    def _unless_divergent(self, moment: Array, order: int) -> Array:
        if sum(self.ruler.bounded) != 1:
            return moment
        side = self.ruler.bounded.index(False)
        heavy = self.decay[..., side, None, None] <= order * self.ruler.scale[..., None]
        return library(self).where(heavy, (2 * side - 1) ** order * math.inf, moment)

    def _smooth_over(self, axis: int, x: Array) -> Array:
        """Long enough for a stencil to step over the table's own unevenness."""
        xp, x = library(x), x - self.origin[..., 0]
        z, cell = self._z(x), (self.ends[..., 1:] - self.ends[..., :1]) / self.values.shape[-1]
        step = 4 * cell * xp.sqrt(1 + z * z) * xp.exp(self.ruler.log_stretch(z))
        return step / xp.epsilon(x) ** 0.1

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        xp = library(self)
        shares = xp.broadcast_to(xp.constant([4e-4, 1 - 4e-4], self.values), self.ends.shape)
        ends = xp.reshape(self._quantiles(shares), (-1, 2))
        return xp.stack([xp.min(ends[:, 0]), xp.max(ends[:, 1])])[None, :]

    def _finest_step(self) -> Array:
        xp, (offsets, _) = library(self), self._at_quantiles(32)
        # Not at the outermost quantiles, which lie at any pole.
        peak = xp.max(self._at_offsets(offsets[..., 3:-3]), axis=None)
        return xp.reshape(0.01 * xp.exp(-peak), (1,))

    def _witness(self) -> Array:
        return self.values[..., 0] + self.ruler.scale[..., 0]
