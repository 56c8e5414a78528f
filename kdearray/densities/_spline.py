"""A density whose logarithm is a cubic spline in arcsinh z, with exponential tails in z."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._backend import Array, library
from .._matrices import gather
from .._quadrature import rank_in, unit_rule


class LogSpline(NamedTuple):
    """It is twice differentiable between its outer nodes. Points are (*batch, m)."""

    #: (*batch, 2) each: arcsinh z at the outer nodes, and the tails' rates and masses.
    ends: Array
    decay: Array
    tails: Array
    #: (*batch, 4, cells): the log density of the place within each cell, from 0 to 1.
    cubics: Array
    #: (*batch, nodes): the mass below each.
    masses: Array

    @staticmethod
    def of(ends: Array, values: Array, decay: Array) -> LogSpline:
        """`values` are log densities of z, which serve as B-spline coefficients: no overshoot."""
        xp, count = library(values), values.shape[-1]
        step = (ends[..., 1:] - ends[..., :1]) / (count - 1)
        u = ends[..., :1] + step * xp.astype(xp.count_up(count, values), values.dtype)
        c = values + xp.log(xp.cosh(u) * step)
        c = xp.concat([2 * c[..., :1] - c[..., 1:2], c, 2 * c[..., -1:] - c[..., -2:-1]], axis=-1)
        first = c[..., 1:] - c[..., :-1]
        second = first[..., 1:] - first[..., :-1]
        cubics = [
            c[..., 1:-2] + second[..., :-1] / 6,
            (first[..., :-2] + first[..., 1:-1]) / 2,
            second[..., :-1] / 2,
            (second[..., 1:] - second[..., :-1]) / 6,
        ]
        tails = xp.exp(values[..., :: count - 1]) / decay
        masses = xp.concat([tails[..., :1], _integral(cubics, 1.0)], axis=-1)
        masses = xp.cumulative_sum(masses, axis=-1)
        total = masses[..., -1:] + tails[..., 1:]
        cubics[0] = cubics[0] - xp.log(total)
        return LogSpline(ends, decay, tails / total, xp.stack(cubics, axis=-2), masses / total)

    def nodes(self) -> Array:
        xp = library(self.ends)
        return self._z(xp.astype(xp.count_up(self.masses.shape[-1], self.ends), self.ends.dtype))

    def log_height(self, z: Array) -> Array:
        xp, (cell, t, held, fall) = library(z), self._located(z)
        cubic = xp.unstack(gather(self.cubics, cell), axis=-2)
        return _value(cubic, t) - xp.log(self._step()) - xp.log1p(held * held) / 2 - fall

    def below(self, z: Array) -> Array:
        xp, (cell, t, held, fall) = library(z), self._located(z)
        mass, cubic = self._of_cells(cell)
        within = mass + _integral(cubic, t) - self.tails[..., 1:] * xp.expm1(-fall)
        return xp.where(z < held, self.tails[..., :1] * xp.exp(-fall), within)

    def reaching(self, shares: Array) -> Array:
        """The inverse of `below`, by Newton's method from a cell's straight line in logs."""
        xp, cell = library(shares), rank_in(self.masses[..., 1:-1], shares)
        mass, cubic = self._of_cells(cell)
        rise, whole = sum(cubic[1:]), _integral(cubic, 1.0)
        rise = xp.where(xp.abs(rise) < 1e-3, 1e-3, rise)
        part = xp.clip((shares - mass) / whole, 0.0, 1.0)
        t = xp.log1p(xp.maximum(part * xp.expm1(rise), xp.epsilon(part) - 1)) / rise
        for _ in range(3):
            t = xp.clip(
                t - (_integral(cubic, t) - part * whole) / xp.exp(_value(cubic, t)), 0.0, 1.0
            )
        z = self._z(xp.astype(cell, t.dtype) + t)
        for k, (beyond, way) in enumerate(((shares, -1), (1 - shares, 1))):
            fall = xp.log(xp.maximum(self.tails[..., k, None] / beyond, 1.0))
            z = z + way * fall / self.decay[..., k, None]
        return z

    def _step(self) -> Array:
        return (self.ends[..., 1:] - self.ends[..., :1]) / self.cubics.shape[-1]

    def _z(self, place: Array) -> Array:
        return library(place).sinh(self.ends[..., :1] + self._step() * place)

    def _of_cells(self, cell: Array) -> tuple[Array, Sequence[Array]]:
        xp = library(cell)
        table = xp.concat([self.masses[..., None, :-1], self.cubics], axis=-2)
        mass, *cubic = xp.unstack(gather(table, cell), axis=-2)
        return mass, cubic

    def _located(self, z: Array) -> tuple[Array, Array, Array, Array]:
        """The cell, the place in it, z held between the outer nodes, and the fall beyond those."""
        xp, outer = library(z), library(z).sinh(self.ends)
        low, high = outer[..., :1], outer[..., 1:]
        held = xp.where(z < low, low, xp.where(z > high, high, z))
        fall = (z - held) * xp.where(z < low, -self.decay[..., :1], self.decay[..., 1:])
        place = (xp.asinh(held) - self.ends[..., :1]) / self._step()
        cell = xp.minimum(xp.floor(xp.nonnegative(place)), self.cubics.shape[-1] - 1.0)
        return xp.as_index(cell), place - cell, held, fall


def _value(cubic: Sequence[Array], t: Array) -> Array:
    return cubic[0] + t * (cubic[1] + t * (cubic[2] + t * cubic[3]))


def _integral(cubic: Sequence[Array], t: Array) -> Array:
    """Of the cubic's exponential, from 0 to t."""
    xp, rule = library(cubic[0]), zip(*(x.tolist() for x in unit_rule(8)), strict=True)
    return t * sum(weight * xp.exp(_value(cubic, t * place)) for place, weight in rule)
