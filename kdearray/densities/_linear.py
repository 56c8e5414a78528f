"""The estimate with a local linear correction at its bounds (Jones and Foster 1996).

With u = (x - X)/h, let m be the mean of u under the kernels at x. For data that is flat up to the
bound, u has mass a, mean μ and variance v. The estimate is the plain one times exp(μ(μ - m)/v)/a,
with one such factor for each axis, and is then normalised.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .. import _statistics
from .._backend import Array, forbid, library, static
from .._engines import Factor, log_kernel_sum
from .._quadrature import Mesh, Plan, Table, in_use
from ..boundary import Box
from ..kernels import Kernel, Polynomial, gaussian
from . import _reflection
from ._derivatives import in_closed_form
from ._kernel import KDE
from ._meshed import Meshed
from ._smoothing import Smoothing, apart_from, uncorrelated
from ._symmetric import REACH, Symmetric
from ._taylor import Axes, Taylor

#: The most pairs of a row and a node that leaving one out may take.
MAX_PAIRS = 2**32


class LocalLinear(KDE, Meshed):
    chart: Box = static()
    kernel: Kernel = static()

    def plain(self) -> Symmetric:
        """The estimate without the correction, which leaks over these bounds."""
        return Symmetric(*(getattr(self, name) for name in self._fields))

    def symmetric(self) -> Symmetric:
        return self.plain().evolve(chart=self.chart.reflected())

    def _usable(self, correlation: Array) -> Array:
        usable = _reflection.usable_correlation(correlation, self.chart)
        free = self.dimension - len(self.chart.linear)
        return None if usable is None or free < 2 else apart_from(self.chart.linear, usable)

    def _checked(self, smoothing: Smoothing) -> Smoothing:
        smoothing = uncorrelated(smoothing, self.chart.linear, "The linear correction")
        xp, width = library(self), smoothing.width
        lengths = [math.inf] * self.dimension
        for axis in self.chart.linear:
            lengths[axis] = self.chart.frame[axis].hi - self.chart.frame[axis].lo
        # The variance of u within the interval is a third power of their ratio, which underflows.
        lost = width * xp.largest(width) ** -0.3 > xp.constant(lengths, width)
        message = "The bandwidth is too many times wider than the interval. Use a smaller one."
        return self.plain()._checked(smoothing.evolve(width=forbid(lost, message, width, 1)))

    def _edges(self, axis: int, plan: Plan, beyond: Array = 0.0) -> tuple[Array, Array]:
        return self.plain()._edges(axis, plan, beyond)

    def _knots(self, count: int) -> Array:
        return self.plain()._knots(count)

    def _smooth_over(self, axis: int, x: Array) -> Array:
        return self.plain()._smooth_over(axis, x) / 2

    def _log_shape(self, offsets: Array, wanted: Array) -> Array:
        offsets = self.plain()._among_data(offsets, wanted)
        logs, means = self._sums(offsets)
        return logs + self._log_factor(offsets, means)

    def _sums(self, offsets: Array, leave_out: bool = False) -> tuple[Array, Array]:
        """The plain estimate in logs, and each linear axis's m as (*batch, axes, rows)."""
        sums = self.plain().sums()
        spec = sums.spec(leave_out)
        (term,) = spec.terms
        terms = tuple((*term[:k], Factor(power=1), *term[k + 1 :]) for k in self.chart.linear)
        operands = sums.operands._replace(queries=offsets)
        level, means = log_kernel_sum(operands, spec._replace(terms=(term, *terms)))
        return level - sums.log_volume, means * self.kernel.radius

    def _insets(self, offsets: Array, axis: int) -> list[tuple[int, Array]]:
        """For each bound of an axis: the way in, and the distance from it in bandwidths."""
        x, sigma = offsets[..., axis, :], self.smoothing.bandwidth[..., axis, None]
        ends = zip((1, -1), self.chart.frame[axis], self.plain()._bounds(), strict=True)
        return [
            (way, way * (x - end[..., axis, None]) / sigma)
            for way, b, end in ends
            if math.isfinite(b)
        ]

    def _moment(self, insets: list[tuple[int, Array]], order: int) -> Array:
        """The integral of u^order·K(u) over the values of u that data could give."""
        sides = dict(insets)
        far = library(insets[0][1]).constant([10.0 * self.kernel.radius], insets[0][1])
        below, above = (self.kernel.partial_moment(sides.get(way, far), order) for way in (1, -1))
        return below - above if order == 1 else below + above

    def _log_factor(self, offsets: Array, means: Array) -> Array:
        xp, total = library(offsets), 0.0
        for k, axis in enumerate(self.chart.linear):
            insets = self._insets(offsets, axis)
            mass, first, second = (self._moment(insets, order) for order in range(3))
            mean, m = first / mass, means[..., k, :]
            for way, inset in insets:  # rounding in a sum that cancels must not put data outside
                m = xp.where(way * m > inset + 0.01, way * inset, m)
            total = total + mean * (mean - m) / (second / mass - mean * mean) - xp.log(mass)
        return total

    def _derivatives(self, queries: Array, wanted: tuple[Axes, ...]) -> list[Array]:
        return in_closed_form(self, queries, wanted)

    def _series(self, offsets: Array, wanted: Array, order: int) -> tuple[Array, Taylor]:
        """As for the plain estimate, with the series of `_log_factor`."""
        offsets = self.plain()._among_data(offsets, wanted)
        series, *tilted = self.plain().sums().series(offsets, self.chart.linear, order)
        corrected = series
        for axis, each in zip(self.chart.linear, tilted, strict=True):
            mass, first, second = (self._moment_series(offsets, axis, k, order) for k in range(3))
            mean, m = first / mass, each.times(self.kernel.radius) / series
            exponent = mean * (mean - m) / (second / mass - mean * mean)
            corrected = corrected * exponent.growth() / mass.relative()
        return self._at_offsets(offsets), corrected

    def _moment_series(self, offsets: Array, axis: int, power: int, order: int) -> Taylor:
        """Of `_moment`, which changes by the integrand's value at each bound."""
        xp, kernel, insets = library(offsets), self.kernel, self._insets(offsets, axis)
        series = Taylor({(): self._moment(insets, power)}, order)
        for way, inset in insets:
            rate = way / self.smoothing.bandwidth[..., axis, None]
            near = inset < min(REACH, kernel.half_width)
            u = Taylor({(): xp.where(near, inset, 0.0), (axis,): rate}, order)
            if isinstance(kernel, Polynomial):
                height = u.times(1 / kernel.radius).polynomial(kernel.coefficients)
                height = height.times(1 / (kernel.coefficients[0] * kernel.area * kernel.radius))
            else:
                height = (u * u).times(-0.5).growth().times(kernel.pdf(u.coefficients[()]))
            integrand = math.prod([u.times(way)] * power, start=height)
            series += integrand.times(rate * xp.astype(near, inset.dtype)).integral(axis)
        return series

    def _shares(self) -> Array:
        """(*batch, n): each row's part of the plain estimate's mass within the bounds."""
        sums = self.plain().sums()
        kept = [self._moment(self._insets(sums.centres, k), 0) for k in self.chart.linear]
        cancelled = sums.kept() if self.chart.reflects else None
        return math.prod(
            kept, start=self.weights if cancelled is None else self.weights * cancelled
        )

    def _zones(self) -> Mesh:
        """A mesh that covers the places where the correction does anything."""
        if self.dimension > 1:
            return self._mesh(self._plan())[0]
        xp, plain, depth = library(self), self.plain(), self._depth()
        (lo, hi), (lower, upper) = self.chart.frame[0], plain._bounds()
        steps = depth * xp.constant(np.linspace(0, 1, 9 if self.kernel == gaussian else 129), depth)
        # An open end gets one empty panel, beyond which a table is then exactly level.
        low = lower + steps if lo > -math.inf else upper - 2 * depth
        high = upper - xp.flip(steps, axis=-1) if hi < math.inf else lower + 2 * depth
        return Mesh([plain.with_kinks(xp.concat([low, high], axis=-1), 0, 3072)], 16)

    def _depth(self) -> Array:
        """In one dimension, how far from a bound the correction reaches."""
        xp, (lo, hi) = library(self), self.chart.frame[0]
        reach = xp.stop_gradient(self.smoothing.bandwidth) * min(REACH, self.kernel.half_width)
        return xp.minimum(reach, (hi - lo) / 2)

    def _gain(self, mesh: Mesh) -> tuple[Array, Array]:
        """What the correction adds at the nodes, and their weights."""
        xp, (offsets, weights) = library(self), mesh.nodes()
        offsets = self.plain()._among_data(offsets, in_use(weights))
        logs, means = self._for_integrals()._sums(offsets)
        gain = xp.exp(logs) * xp.expm1(self._log_factor(offsets, means))
        if self.dimension == 1:
            x, (lower, upper) = offsets[..., 0, :], self.plain()._bounds()
            gain = xp.where(xp.minimum(x - lower, upper - x) > self._depth(), 0.0, gain)
        return gain, weights

    def _log_mass(self) -> Array:
        xp, (gain, weights) = library(self), self._gain(self._zones())
        return xp.log(
            sum(xp.sum(x, axis=-1, keepdims=True) for x in (gain * weights, self._shares()))
        )

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        xp, mesh, plain = library(self), self._zones(), self.plain()
        (gain, weights), leaky = self._gain(mesh), plain._tail(upper)
        table = Table.of(mesh, gain).integrated(0, upper)
        mass = sum(xp.sum(x, axis=-1, keepdims=True) for x in (gain * weights, self._shares()))
        bounded, start = math.isfinite(self.chart.frame[0][upper]), plain._bounds()[upper]

        def tail(offsets: Array) -> Array:
            masses = leaky(xp.concat([start, offsets], axis=-1) if bounded else offsets)
            masses = masses[..., 1:] - masses[..., :1] if bounded else masses
            return (masses + table.at(offsets[..., None, :])) / mass

        return tail

    def left_out(self, slopes: bool) -> tuple[Array, Array]:
        xp, centres = library(self), self.observations.present
        logs, means = self._sums(centres, leave_out=True)
        masses = _statistics.sum_of_others(self._shares()) + self._gains_without_each()
        return logs + self._log_factor(centres, means) - xp.log(masses), None

    def _gains_without_each(self) -> Array:
        """(*batch, n): the integral of `_gain`, with each row in turn taken out of the sums."""
        xp, plain = library(self), self.plain()
        offsets, shares = self._zones().nodes()
        offsets = plain._among_data(offsets, in_use(shares))
        if (pairs := self.observations.size * shares.shape[-1]) > MAX_PAIRS:
            raise ValueError(
                f"Leaving one out would normalise the linear estimate anew for each row, over "
                f"{pairs:,} pairs, and the limit is {MAX_PAIRS:,}. Use the plug-in bandwidth."
            )
        logs, means = self._sums(offsets)
        heights, sigma = xp.exp(logs)[..., None, :], self.smoothing.bandwidth[..., None]

        def block(centres: Array, weights: Array) -> Array:
            own = weights[..., None] * xp.exp(plain.sums().each_kernel(offsets, centres))
            rest = heights - own
            alive = rest > 1e3 * xp.epsilon(rest) * heights
            u = (offsets[..., None, :] - centres[..., None]) / sigma[..., None]
            moments = [
                (heights * means[..., k, None, :] - own * u[..., axis, :, :])
                / xp.where(alive, rest, 1.0)
                for k, axis in enumerate(self.chart.linear)
            ]
            others = xp.moveaxis(xp.stack(moments, axis=-2), -3, 0)
            factors = xp.moveaxis(xp.expm1(self._log_factor(offsets, others)), 0, -2)
            return xp.sum(xp.where(alive, rest * factors, 0.0) * shares[..., None, :], axis=-1)

        size = max(2**18 // math.prod(shares.shape), 1)
        return xp.map_blocks(xp.recomputed(block), (self.observations.present, self.weights), size)
