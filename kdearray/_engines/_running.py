"""Exact sums of polynomial kernels in one dimension, from running sums over sorted points.

Each half of the kernel is a polynomial in the margin 1 - |u|, so its sum follows from the power
sums of the points that it covers. Those restart in cells no wider than the half, and are measured
from the cell's first or last point. Nothing outside the kernel is ever added and then subtracted.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend import Array, library
from ..kernels import Polynomial, horner
from ._images import Engine
from ._problem import Factor, Operands, Spec, Sums, degree

_STRETCH = 16


def running_engine(operands: Operands, spec: Spec) -> Engine:
    xp = library(operands.centres)
    if not spec.transposed:
        columns = operands.common_weights() if operands.columns is None else operands.columns
        running = Running(operands.centres, columns, operands.scale, spec)
        return lambda points, wanted, floor: running.at(points)

    def over_queries(points: Array, wanted: Array, floor: Array) -> Sums:
        columns = operands.columns * xp.exp(-operands.level)[:, None, :]
        if wanted is not None:
            columns = xp.where(wanted[:, None, :], columns, 0.0)
        sums = Running(points, columns, operands.scale, spec).at(operands.centres)
        signs = xp.constant([(-1.0) ** degree(term) for term in spec.terms], columns)
        return Sums(sums.values * signs[:, None], sums.shift)

    return over_queries


class _Part(NamedTuple):
    """The sources from `start` up to `stop` that are still to be added, and the total so far."""

    start: Array
    stop: Array
    total: Array


class Running:
    def __init__(self, sources: Array, columns: Array, scale: Array, spec: Spec) -> None:
        xp = self.xp = library(sources)
        assert isinstance(spec.kernel, Polynomial)
        self.scale, self.terms = scale, spec.terms
        self.polynomials = [_in_margin(spec.kernel, factor) for (factor,) in spec.terms]
        self.powers = max(map(len, self.polynomials))
        order = xp.argsort(sources[:, 0, :], axis=-1, stable=False)
        self.sorted = xp.take_rows(sources[:, 0, :], order)
        columns = xp.take_rows(columns, order)

        self.passed = None
        if spec.cumulative:
            padded = xp.concat([xp.zeros_like(columns[..., :1]), columns], axis=-1)
            self.passed = _running_total(padded, xp.zeros_like(padded[:, 0, :], dtype=xp.bool))

        # Dividing by a power of two is exact, so no cell is wider than it should be.
        width = xp.power_of_two_below(scale)
        cell = xp.floor(self.sorted / width)
        apart = (cell[:, 1:] != cell[:, :-1]) | (self.sorted[:, 1:] - self.sorted[:, :-1] > width)
        edge = xp.ones_like(cell[:, :1], dtype=xp.bool)
        opens, closes = xp.concat([edge, apart], axis=1), xp.concat([apart, edge], axis=1)
        forward = self._scan(self.sorted, columns, opens)
        backward = self._scan(*(xp.flip(x, axis=-1) for x in (self.sorted, columns, closes)))
        to_first, to_last = forward[0], xp.flip(backward[0], axis=-1)
        row = xp.count_up(cell.shape[1], cell)
        self.first, self.last = row - to_first, row + to_last
        #: Power sums from the cell's first point up to each row, then from each row to its last.
        self.table = xp.concat([forward[1], xp.flip(backward[1], axis=-1)], axis=-1)

    def _scan(self, points: Array, columns: Array, opens: Array) -> tuple[Array, Array]:
        """How far into its cell each row is, and the running sums of column·offset^power."""
        xp = self.xp
        depth = _running_total(xp.as_index(~opens)[:, None, :], opens)[:, 0, :]
        origin = xp.take_rows(points, xp.count_up(points.shape[1], points) - depth)
        offset = ((points - origin) / self.scale)[:, None, :]
        powers = [columns]
        for _ in range(self.powers - 1):
            powers.append(powers[-1] * offset)
        return depth, _running_total(xp.concat(powers, axis=1), opens)

    def at(self, targets: Array) -> Sums:
        size = max(self.xp.rows_at_once // (2 * targets.shape[0]), 256)
        xp, points, order = self.xp, targets[:, 0, :], None
        if not xp.traces and self.sorted.shape[1] > 2**16:  # in order, they stay in the cache
            order = xp.argsort(points, axis=-1, stable=False)
            points = xp.take_rows(points, order)
        values = xp.map_blocks(self._block, (points,), size)
        if order is not None:
            values = xp.put_rows(xp.empty_like(values), order, values)
        return Sums(values, xp.zeros_like(points))

    def _block(self, targets: Array) -> Array:
        xp = self.xp
        # The very comparisons of the direct sum, so that ties on the kernel's edge agree with it.
        start = self._count(targets, lambda apart: apart >= self.scale)
        below = self._count(targets, lambda apart: apart > 0)
        stop = self._count(targets, lambda apart: apart > -self.scale)
        odd = [degree(term) % 2 == 1 for term in self.terms]
        left, right = self._half(targets, start, below, 1), self._half(targets, below, stop, -1)
        if self.passed is not None:  # the polynomial is the mass beyond |u|
            return xp.take_rows(self.passed, below) - left + right
        if not any(odd):
            return left + right
        beyond = self._half(targets, self._count(targets, lambda apart: apart >= 0), stop, -1)
        return left + xp.where(
            xp.constant(list(map(float, odd)), left)[:, None] > 0, -beyond, right
        )

    def _count(self, targets: Array, before: Callable[[Array], Array]) -> Array:
        """By bisection, how many sources pass a test of target - source that the first ones do."""
        xp, length = self.xp, self.sorted.shape[1]

        def halve(i: Array, count: Array) -> Array:
            step = 2 ** (length.bit_length() - 1) >> i
            passed = before(targets - xp.take_rows(self.sorted, count + (step - 1)))
            return count + xp.as_index(passed) * step

        steps = xp.indices(length.bit_length(), targets)
        return xp.minimum(xp.repeat(steps, halve, xp.as_index(xp.zeros_like(targets))), length)

    def _half(self, targets: Array, start: Array, stop: Array, side: int) -> Array:
        """The terms over sources on one side, where u has the sign of `side`, taken as positive."""
        xp, length = self.xp, self.sorted.shape[1]

        def add_cell(part: _Part) -> _Part:
            # A cell is no wider than the half, so the half takes its head or its tail.
            last = xp.take_rows(self.last, part.start)
            whole = xp.take_rows(self.first, part.start) == part.start
            end = xp.minimum(last + 1, part.stop)
            origin = xp.take_rows(self.sorted, xp.where(whole, part.start, last))
            sums = xp.take_rows(
                self.table, xp.where(whole, xp.maximum(end - 1, 0), length + part.start)
            )
            live = part.start < part.stop
            margin = xp.where(live, (self.scale - xp.abs(targets - origin)) / self.scale, 0.0)
            added = xp.where(live[:, None, :], self._evaluate(sums, margin, side), 0.0)
            return _Part(xp.maximum(end, part.start), part.stop, part.total + added)

        blank = xp.filled((targets.shape[0], len(self.terms), targets.shape[1]), 0.0, targets)
        going = lambda part: xp.any(part.start < part.stop, axis=None)  # noqa: E731
        return xp.while_loop(going, add_cell, _Part(start, stop, blank)).total

    def _evaluate(self, sums: Array, margin: Array, side: int) -> Array:
        """Each polynomial's sum, from its Taylor series about the margin of the cell's origin."""
        xp, columns = self.xp, sums.shape[1] // self.powers
        values = []
        for k, coefficients in enumerate(self.polynomials):
            value = 0.0
            for power in range(len(coefficients)):
                series = [side**power * math.comb(j, power) * c for j, c in enumerate(coefficients)]
                value = (
                    value
                    + horner(series[power:], margin) * sums[:, power * columns + k % columns, :]
                )
            values.append(value)
        return xp.stack(values, axis=1)


def _in_margin(kernel: Polynomial, factor: Factor) -> list[float]:
    """A factor at positive u, as a polynomial in 1 - u."""
    if factor.order < 0:
        return list(kernel.tail)
    profile = (-1) ** factor.order * np.polynomial.Polynomial(kernel.from_edge).deriv(factor.order)
    return [float(c) for c in (profile * np.polynomial.Polynomial([1, -1]) ** factor.power).coef]


def _running_total(values: Array, opens: Array) -> Array:
    """Cumulative sums of (b, c, n) values that restart wherever the (b, n) mask `opens` holds."""
    xp = library(values)
    members, count, length = values.shape
    stretches = -(-length // _STRETCH)
    if stretches < 4:
        return _doubling(values[..., None], opens[:, None, :, None], length)[0][..., 0]

    def across(x: Array) -> Array:
        padded = xp.concat([x, x[..., : stretches * _STRETCH - length]], axis=-1)
        return xp.transposed(xp.reshape(padded, (*x.shape[:-1], stretches, _STRETCH)))

    # First within short stretches, all at once, and then from one stretch to the next.
    within = _doubling if xp.traces or xp.accelerated else _one_by_one
    sums, opened = within(across(values), across(opens[:, None, :]), _STRETCH)
    carried = _doubling(sums[:, :, -1, :, None], opened[:, :, -1, :, None], stretches)[0][..., 0]
    carried = xp.concat([xp.zeros_like(carried[..., :1]), carried[..., :-1]], axis=-1)
    sums = xp.where(opened, sums, sums + carried[:, :, None, :])
    return xp.reshape(sums.mT, (members, count, -1))[..., :length]


def _one_by_one(values: Array, opened: Array, length: int) -> tuple[Array, Array]:
    """`_doubling` in more steps, which together pass over the values only once."""
    xp = library(values)
    sums, since = list(xp.unstack(values, axis=-2)), list(xp.unstack(opened, axis=-2))
    for k in range(1, length):
        sums[k] = xp.where(since[k], sums[k], sums[k] + sums[k - 1])
        since[k] = since[k] | since[k - 1]
    return xp.stack(sums, axis=-2), xp.stack(since, axis=-2)


def _doubling(values: Array, opened: Array, length: int) -> tuple[Array, Array]:
    """Running sums along axis -2, and whether they have restarted since its beginning."""
    xp = library(values)
    row = xp.count_up(length, values)

    def step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier = row - (1 << i)
        exists = (earlier >= 0)[:, None]
        sums, opened = (xp.take(x, xp.maximum(earlier, 0), axis=-2) for x in state)
        return xp.where(exists & ~state[1], state[0] + sums, state[0]), state[1] | (exists & opened)

    return xp.repeat(xp.indices((length - 1).bit_length(), values), step, (values, opened))
