"""A mixture whose components are the members of a batch."""

from __future__ import annotations

from collections.abc import Callable

from .. import _statistics
from .._backend import Array, Random, compiled, library
from .._parts import Groups
from ._density import Density
from ._mixture import updated
from ._probability import choose_rows


class Stack(Density):
    """A mixture over the last batch axis of a density: one program for any number of members."""

    shares: Array
    members: Density

    @staticmethod
    def of(members: Density, shares: Array) -> Stack:
        return Stack(members.chart, members.layout, shares, members)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.shares.shape[:-1])

    def _summed(self, values: Array) -> Array:
        """From (*batch, members, ...)."""
        xp, axis = library(values), len(self.batch_shape)
        shares = xp.reshape(self.shares, self.shares.shape + (1,) * (values.ndim - axis - 1))
        return xp.sum(values * shares, axis=axis)

    def _logpdf(self, queries: Array) -> Array:
        def block(queries: Array) -> Array:
            return _log_sum(self.shares, self.members._logpdf(queries[..., None, :, :]))

        xp = library(queries)
        return xp.map_blocks(block, (queries,), 2**16) if xp is library(self) else block(queries)

    def _cdf(self, queries: Array, upper: bool) -> Array:
        return self._summed(self.members._cdf(queries[..., None, :, :], upper))

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        return lambda x: self._cdf(x[..., None, :], upper)

    def _at_offsets(self, offsets: Array) -> Array:
        return self._logpdf(offsets)

    def _knots(self, count: int) -> Array:
        xp, points = library(self), self.members._to_points(self.members._knots(32)[..., None, :])
        return xp.sort(xp.reshape(points, (*self.batch_shape, -1)), axis=-1, stable=False)

    def _box(self, lows: Array, highs: Array) -> Array:
        return self._summed(self.members._box(lows[..., None, :, :], highs[..., None, :, :]))

    def _derivatives(self, queries: Array, wanted: tuple[tuple[int, ...], ...]) -> list[Array]:
        return list(map(self._summed, self.members._derivatives(queries[..., None, :, :], wanted)))

    def _draw(self, random: Random, size: int) -> Array:
        xp, points = library(self), self.members._draw(random.within_batch(), size)
        chosen = choose_rows(random, size, self.shares[..., None, :], self.shares)
        shape = (*self.batch_shape, 1, *points.shape[-2:])
        index = xp.broadcast_to(chosen[..., None, None, :], shape)
        return xp.take_along_axis(points, index, axis=-3)[..., 0, :, :]

    def _mean(self) -> Array:
        return self._summed(self.members._mean())

    def _covariance(self) -> Array:
        means = self.members._mean()
        apart = means - self._summed(means)[..., None, :, :]
        return self._summed(self.members._covariance() + apart * apart.mT)

    def _marginal(self, axes: tuple[int, ...]) -> Density:
        return Stack.of(self.members._marginal(axes), self.shares)

    def _conditional(self, axes: tuple[int, ...], values: Array) -> tuple[Density, Array]:
        members, logs = self.members._conditional(axes, values[..., None, :, :])
        shares, total = updated(self.shares, [logs[..., 0]])
        return Stack.of(members, shares), total

    def _grouped(self, groups: Groups) -> Density:
        return Stack.of(self.members._grouped(groups), self.shares)

    def _share(self) -> Density:
        return Stack.of(self.members._share(), self.shares)

    def _contrast(self, weights: tuple[float, ...]) -> Density:
        return Stack.of(self.members._contrast(weights), self.shares)

    def _witness(self) -> Array:
        return self.shares[..., 0]


@compiled
def _log_sum(shares: Array, logs: Array) -> Array:
    return _statistics.log_total(logs.mT, shares[..., None, :])
