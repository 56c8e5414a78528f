"""Several columns of data, made safe for fitting: equal rows merged, and rounding as a variance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import _statistics
from .._backend import Array, Even, library
from .._matrices import identity


class Rows(NamedTuple):
    """In order of their distance from the middle, which follows neither rows nor columns."""

    #: (columns, n): the logs of shares, or standardised columns.
    y: Array
    #: (d, columns), and the working coordinates basis @ y.
    basis: Array
    z: Array
    #: (columns, n): the variance of each entry, from rounding or from having been zero.
    blur: Array
    #: They add up to `size`, the effective one. A row that repeats another has none.
    weights: Array
    size: Array

    @staticmethod
    def of(y: Array, zeros: Array, weights: Array, basis: Array) -> Rows:
        xp = library(y)
        middle, spread = middle_and_spread(y, weights)
        # Equal rows come together, since they agree in both keys.
        order = xp.argsort(
            xp.constant(np.sqrt(np.arange(2, 2 + y.shape[0]) + 0.1), y) @ y, stable=False
        )
        squares = xp.take(xp.sum((basis @ (y - middle)) ** 2, axis=0), order)
        order = xp.take(order, xp.argsort(squares, stable=True))
        y, zeros, weights = (xp.take(x, order, axis=-1) for x in (y, zeros, weights))

        first = xp.any(_differs(y), axis=0)
        group = xp.cumulative_sum(xp.as_index(first)) - 1
        total, members = (
            xp.take(xp.scatter_add(xp.zeros_like(weights), group, x), group)
            for x in (weights, xp.astype(weights > 0, y.dtype))
        )
        total = xp.where(first, total, 0.0)
        mean = total / xp.maximum(members, 1.0)
        size = xp.sum(mean, axis=0) ** 2 / xp.sum(mean * mean, axis=0)
        # One is the variance of the log of a uniform amount.
        blur = xp.where(zeros > 0, 1.0, _rounding(y, total > 0))
        # A row that is much repeated, or very heavy, gets a kernel in proportion to that excess.
        fair = xp.maximum(1 / xp.sum(xp.astype(total > 0, y.dtype), axis=0), 0.05)
        apart = y - (y @ weights)[:, None]
        variance = xp.minimum(spread**2, (apart**2 @ weights)[:, None])
        heap = (total - xp.minimum(mean, fair)) * variance * size ** (-2 / (basis.shape[0] + 4))
        return Rows(y, basis, basis @ y, xp.maximum(blur, heap), total * size, size)

    def thinned(self, count: int) -> tuple[Rows, Array]:
        """At most this many evenly chosen rows, and where each came from."""
        xp = library(self.y)
        if self.y.shape[-1] <= count:
            return self, xp.count_up(self.y.shape[-1], self.y)
        index = Even(xp, self.y, 0).rows((1, count), 0, self.weights[None, :])[0, :]
        y, z, blur = (xp.take(x, index, axis=-1) for x in (self.y, self.z, self.blur))
        size = xp.minimum(self.size, float(count))
        return Rows(y, self.basis, z, blur, xp.ones_like(y[0, :]) * (size / count), size), index

    def moments(self, weights: Array) -> tuple[Array, Array, Array, Array]:
        """For (k, n) weights: totals, means, (k, d, n) deviations, and sums of squares."""
        xp = library(weights)
        mass = xp.sum(weights, axis=-1) + 1e-9
        mean = weights @ self.z.mT / mass[:, None]
        apart = self.z - mean[..., None]
        return (
            mass,
            mean,
            apart,
            _statistics.sum_outer_products(apart, weights) + self.blurs(weights),
        )

    def blurs(self, weights: Array) -> Array:
        return (self.basis * (weights @ self.blur.mT)[..., None, :]) @ self.basis.mT


def with_ridge(matrix: Array, share: Array) -> Array:
    """Plus this share of its trace on the diagonal, and enough to stay positive after rounding."""
    xp = library(matrix)
    trace = xp.sum(xp.linalg.diagonal(matrix), axis=-1)[..., None, None]
    return matrix + (
        trace * (share + 16 * xp.epsilon(matrix)) + xp.epsilon(matrix) ** 2
    ) * identity(matrix)


def median(values: Array, weights: Array) -> Array:
    """(k, 1), of each row of (k, n). The weights are relative, and (n,) or (k, n)."""
    xp = library(values)
    weights = weights / xp.sum(weights, axis=-1, keepdims=True)
    slack = xp.epsilon(values) ** 0.6
    order = xp.argsort(values, axis=-1, stable=False)
    below = xp.cumulative_sum(
        xp.take_along_axis(xp.broadcast_to(weights, values.shape), order, axis=-1), axis=-1
    )
    ends = xp.stack(
        [xp.count_nonzero(below < (0.5 + k * slack) * below[:, -1:], axis=-1) for k in (-1, 1)],
        axis=-1,
    )
    return xp.mean(
        xp.take_along_axis(values, xp.take_along_axis(order, ends, axis=-1), axis=-1),
        axis=-1,
        keepdims=True,
    )


def middle_and_spread(points: Array, weights: Array) -> tuple[Array, Array]:
    """The median, and the median distance from it of the values that differ from it."""
    xp, middle = library(points), median(points, weights)
    away = xp.abs(points - middle)
    differs = away > 64 * xp.epsilon(points) * xp.abs(middle)
    return middle, median(away, xp.where(differs, weights, 1e-20 * weights))


def _differs(values: Array) -> Array:
    """Whether each value differs from the one before by more than rounding."""
    xp = library(values)
    step = xp.abs(values[..., 1:] - values[..., :-1])
    changed = step > min(4096 * xp.epsilon(values), 5e-7) * xp.maximum(xp.abs(values[..., 1:]), 1.0)
    return xp.concat([xp.ones_like(changed[..., :1]), changed], axis=-1)


def _rounding(y: Array, counted: Array) -> Array:
    """For an entry that another row shares, gap²/6: with that variance, a spike gains nothing."""
    xp, (columns, count) = library(y), y.shape
    order = xp.argsort(xp.where(counted, y, math.inf), axis=-1, stable=False)
    ordered = xp.take_along_axis(y, order, axis=-1)
    live = xp.count_up(count, y) < xp.count_nonzero(counted)
    first = _differs(ordered) & live
    value = (
        xp.cumulative_sum(xp.as_index(first), axis=-1)
        - 1
        + count * xp.count_up(columns, y)[:, None]
    )
    blank = xp.filled((columns * count,), 0.0, y)
    ties = xp.scatter_add(1 * blank, value, xp.astype(xp.broadcast_to(live, y.shape), y.dtype))
    # The nearer of the gaps on either side is the one of greater inverse.
    closeness = xp.where(first[:, 1:], 1 / (ordered[:, 1:] - ordered[:, :-1]), 0.0)
    nearest = xp.scatter_max(
        xp.scatter_max(blank, value[:, 1:], closeness), value[:, :-1], closeness
    )
    variance = xp.look_up(xp.where((ties > 1) & (nearest > 0), nearest**-2 / 6, 0.0), value)
    return xp.take_along_axis(variance, xp.argsort(order, axis=-1, stable=False), axis=-1)
