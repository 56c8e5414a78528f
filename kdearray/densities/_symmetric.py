"""The estimate with a symmetric kernel: map to working coordinates, sum kernels, fold."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import _order, _statistics
from .._backend import Array, Random, compiled_if_needed, library, match, move, static
from .._engines import box_sum, cumulative_sum, reach, turned
from .._observations import Precise
from .._parts import Groups
from .._quadrature import Plan, cover, with_edges
from ..boundary import Box
from ..kernels import Kernel, gaussian
from ..transforms import Root
from . import _adaptive, _log_ratios, _noise, _probability, _reduction, _reflection, _summaries
from ._density import Density
from ._derivatives import in_closed_form
from ._kernel import KDE
from ._meshed import Meshed
from ._smoothing import Smoothing
from ._summaries import Nodes
from ._sums import KernelSum
from ._taylor import Axes, Taylor, derivatives_of

# The share of the data that default grid bounds may leave out at each end of an axis.
_TAIL = 1e-4
# Beyond this many deviations, a Gaussian has less mass than float64 can add to one.
REACH = 8.3


class Symmetric(KDE, Meshed):
    kernel: Kernel = static()

    has_slopes = True

    def symmetric(self) -> Symmetric:
        return self

    def unwrapped(self) -> Symmetric:
        """With each periodic axis turned so that the data's mean direction is in its middle."""
        chart, rows = self.chart, self.observations
        if not chart.periodic:
            return self
        xp, points = library(self), rows.points
        wraps = xp.constant([float(mirror.periodic) for mirror in chart.mirrors], points)[:, None]
        direction = _summaries.circular_mean(points, rows.weights, chart, rows.origin)
        moved = _summaries.shorter_way(rows.present - (direction - rows.origin), chart)
        middles = xp.mean(xp.constant(chart.frame, points), axis=-1, keepdims=True)
        origin = xp.where(wraps > 0, middles, rows.origin)
        return self.evolve(observations=rows.placed_at(moved, origin))

    def mirror_positions(self) -> tuple[Array, Array]:
        """The lower and upper mirrors, (*batch, d) from the observations' origin, or None twice."""
        if not self.chart.reflects:
            return None, None
        return _reflection.bounds(self.chart, self.observations.origin)

    def sums(self) -> KernelSum:
        return KernelSum(self)

    def left_out(self, slopes: bool) -> tuple[Array, Array]:
        return self.sums().scores(None, slopes)

    def _usable(self, correlation: Array) -> Array:
        return _reflection.usable_correlation(correlation, self.chart)

    def _checked(self, smoothing: Smoothing) -> Smoothing:
        if self.factors is not None:
            smoothing = _adaptive.checked_range(smoothing, self.factors)
        if not self.chart.reflects:
            return smoothing
        smoothing = _reflection.checked(smoothing, self.factors, self.kernel, self.chart)
        return _reflection.checked_mass(smoothing, self.observations, self.chart)

    @property
    def separable(self) -> bool:
        """Whether its marginals and boxes follow from those of one kernel in closed form."""
        return self.smoothing.correlation is None or self.kernel == gaussian

    # Heights

    def _log_density(self, points: Precise, log_jacobian: Array, inside: Array) -> Array:
        sums = KernelSum(self)
        xp, queries = sums.xp, self._among_data(points.minus(self._origin), inside)
        # A grid's nodes are finite, so only a bound can put one outside.
        if not self.for_picture or (self.chart.is_identity and not self.chart.reflects):
            return sums.log_density(queries)
        emphasis = xp.zeros_like(queries[..., 0, :]) if log_jacobian is None else log_jacobian
        emphasis = emphasis if inside is None else xp.where(inside, emphasis, -xp.inf)
        return sums.log_density(queries, xp.stop_gradient(emphasis))

    def _log_shape(self, offsets: Array, wanted: Array) -> Array:
        return self.sums().log_density(self._among_data(offsets, wanted))

    def _among_data(self, offsets: Array, wanted: Array) -> Array:
        """Move unwanted points to where they are cheapest."""
        xp = library(offsets)
        if wanted is None:
            return offsets
        return xp.where(wanted[..., None, :], offsets, xp.stop_gradient(self._harmless()))

    def _derivatives(self, queries: Array, wanted: tuple[tuple[int, ...], ...]) -> list[Array]:
        if self._needs_axes("derivative").maps:
            return in_closed_form(self, queries, wanted)
        like, (points, _, inside) = self.first_array(), self.chart.locate(self._widened(queries))
        outside = match(_probability.nan_if_missing(queries), like)
        inside = None if inside is None else move(inside, like)
        return _derivatives(self, Precise.of(points, like), inside, outside, wanted=wanted)

    def _series(self, offsets: Array, wanted: Array, order: int) -> tuple[Array, Taylor]:
        """In working coordinates, the log density, and the density nearby over its value."""
        xp, sums, offsets = library(self), self.sums(), self._among_data(offsets, wanted)
        logs, log_mass = sums.log_density(offsets), sums.log_mass()
        found: dict[Axes, Array] = {(): 1.0}
        base = xp.where(logs > -xp.inf, logs if log_mass is None else logs + log_mass, 0.0)
        for k in range(1, order + 1):  # adaptive kernels are weighted anew for each order
            each = derivatives_of(k, self.dimension)
            level, ratios = sums.relative_derivatives(offsets, each)
            found |= {axes: xp.exp(level - base) * x for axes, x in zip(each, ratios, strict=True)}
        return logs, Taylor.of(found, order)

    def _smooth_over(self, axis: int, x: Array) -> Array:
        xp, chart = library(x), self._needs_axes("derivative")
        # A compact kernel has kinks, which a stencil should seldom straddle.
        length = self._narrowest()[..., axis, None] / (1 if self.kernel == gaussian else 32)
        if axis not in chart.maps:
            return xp.broadcast_to(length, x.shape)
        (lo, hi), method = chart.maps[axis]
        length = length * xp.exp(-method.log_slope(method.forward(x, lo, hi), lo, hi))
        return xp.minimum(length, xp.minimum(x - lo, hi - x) / 2)

    def _narrowest(self) -> Array:
        """(*batch, d): the least deviation of any kernel along each axis, given the others."""
        xp, step = library(self), self.smoothing.bandwidth
        if self.factors is not None:
            step = step * xp.min(self.factors, axis=-1, keepdims=True)
        mix = self.smoothing.whitening()[0]
        return step if mix is None else step / xp.sqrt(xp.sum(mix * mix, axis=-2))

    # Probabilities

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        if self.factors is not None:
            return _adaptive.tail(self, upper)
        xp, sums = library(self), self.sums()
        operands, (mirror,), log_mass = sums.operands, self.chart.mirrors, sums.log_mass()
        if upper:
            operands, mirror = turned(operands, mirror)
        from_bound = mirror.lower and (mirror.negative or mirror.periodic)

        def tail(offsets: Array) -> Array:
            points = -offsets if upper else offsets
            points = xp.concat([operands.lower, points], axis=-1) if from_bound else points
            given = operands._replace(queries=points[..., None, :])
            masses = cumulative_sum(given, self.kernel, self.tolerance, mirror)
            masses = masses[..., 1:] - masses[..., :1] if from_bound else masses
            return masses if log_mass is None else masses * xp.exp(-log_mass)

        return tail

    def _knots(self, count: int) -> Array:
        """Half are evenly spaced, and half are centres, for data that an outlier stretches."""
        xp, operands = library(self), self.sums().operands
        centres, scale = operands.centres[..., 0, :], operands.scale
        known = operands.extent
        ends = (_statistics.extent_of(operands.centres) if known is None else known)[..., 0, :]
        near, far = (4.0, 40.0) if self.kernel == gaussian else (1.0, 1.0)
        sides, bounds = xp.constant([-1, 1], scale), xp.concat(self._bounds(), axis=-1)
        near, far = (
            xp.minimum(xp.maximum(ends + sides * scale * k, bounds[..., :1]), bounds[..., 1:])
            for k in (near, far)
        )
        if self.chart.periodic:
            near = far = bounds
        shares = xp.constant(np.linspace(0, 1, count + 2)[1:-1], scale)
        even = near[..., :1] + (near[..., 1:] - near[..., :1]) * shares
        some = centres[..., :: max(4 * centres.shape[-1] // count, 1)]
        return with_edges(far, xp.concat([even, some], axis=-1))

    def _bounds(self) -> tuple[Array, Array]:
        return _reflection.bounds(self.chart, self._origin)

    def _box_mass(self, lows: Array, highs: Array) -> Array:
        if not self.separable:
            return super()._box_mass(lows, highs)
        xp, sums = library(self), self.sums()
        lower, upper = (end[..., None] for end in self._bounds())
        lows, highs = (
            xp.where(x < lower, lower, xp.where(x > upper, upper, x)) for x in (lows, highs)
        )
        operands = sums.operands._replace(weights=self.observations.weights)
        masses, log_mass = box_sum(lows, highs, operands, sums.spec()), sums.log_mass()
        return masses if log_mass is None else masses * xp.exp(-log_mass)

    def _draw_offsets(self, random: Random, size: int) -> Array:
        if self.dimension == 1 and self.chart.mirrors[0].negative:
            return super()._draw_offsets(random, size)
        return _noise.draws(self, random, size)

    # Integrals

    def _plan(self) -> Plan:
        plan = super()._plan()
        if self.dimension == 1:  # enough for the isolated points of a heavy tail
            size = self.observations.size
            most = plan.most if self.factors is not None else min(plan.most, 64 * size)
            plan = plan._replace(most=max(most, size // plan.order))
        return plan

    def _edges(self, axis: int, plan: Plan, beyond: Array = 0.0) -> tuple[Array, Array]:
        xp, sums = library(self), self.sums()
        points, scale = sums.centres[..., axis, :], sums.operands.scale
        ends = xp.stack([end[..., axis] for end in self._bounds()], axis=-1)
        far = reach(self.kernel, scale, sums.mix, REACH**2 / 2)[..., axis, None]
        scale, step = scale[..., axis, None], plan.width * self._narrowest()[..., axis, None]
        if self.kernel == gaussian:
            far = far + beyond * scale
            if self._in_logarithms(axis):
                # A variance in the data's units can weigh the tail by exp(2z).
                far, step = far + 2 * scale * xp.minimum(scale, 16.0), xp.minimum(step, plan.width)
        else:
            plan = plan._replace(least=max(plan.least, min(plan.most, 1024)))
        around = xp.concat([points, ends], axis=-1) if axis in self.chart.periodic else points
        edges, coarseness = cover(around, far, step, ends, plan)
        return self.with_kinks(edges, axis, plan.most), coarseness

    def _in_logarithms(self, axis: int) -> bool:
        """Whether an axis is mapped to pure numbers. A square root keeps units of its own."""
        if not isinstance(self.chart, Box):
            return True
        return axis in self.chart.maps and not isinstance(self.chart.maps[axis][1], Root)

    def with_kinks(self, edges: Array, axis: int, most: int) -> Array:
        """Cut panels at a compact kernel's kinks. Among many rows, each matters too little."""
        xp, sums = library(self), self.sums()
        if self.kernel == gaussian or sums.mix is not None or 3 * self.observations.size > most:
            return edges
        scale = sums.operands.scale[..., None]
        scale = scale if self.factors is None else scale / sums.operands.sharpness[..., None, :]
        kinks = xp.concat([sums.centres + side * scale for side in (-1, 0, 1)], axis=-1)
        return with_edges(edges, sums.fold_inside(kinks)[0][..., axis, :])

    def _nodes(self, fine: bool = False) -> Nodes:
        return _noise.nodes(self, fine, heights=True)

    def _points(self) -> Nodes:
        return _noise.nodes(self, fine=False, heights=False)

    def _mean(self) -> Array:
        return _reduction.mean(self)

    def _covariance(self) -> Array:
        return _reduction.covariance(self)

    def _marginal(self, axes: tuple[int, ...]) -> Density:
        return _reduction.marginal(self, axes) if self.separable else super()._marginal(axes)

    def _at(self, axes: tuple[int, ...], offsets: Array) -> tuple[Density, Array]:
        if self.smoothing.correlation is None or (self.separable and not self.chart.reflects):
            return _reduction.conditional(self, axes, offsets)
        return super()._at(axes, offsets)

    def _grouped(self, groups: Groups) -> Density:
        return _log_ratios.grouped(self, groups)

    def _share(self) -> Density:
        return _log_ratios.share(self)

    def _contrast(self, weights: tuple[float, ...]) -> Density:
        return _log_ratios.contrast(self, weights)

    # Grids

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        xp, origin = library(self), self.observations.origin
        points, weights = self.observations.present, self.observations.weights
        operands = self.sums().operands
        margin = reach(self.kernel, operands.scale, operands.mix, 7.0)

        def trim(points: Array) -> Array:
            # Where the nodes cannot resolve the whole range, they are better spent on the bulk.
            ends = _statistics.extent_of(points)
            coarse = (
                ends[..., 1] - ends[..., 0] > xp.constant(sizes, points) * self.smoothing.bandwidth
            )

            def bulk() -> Array:
                inner = _order.outermost(points, weights, _TAIL)
                return xp.where(coarse[..., None], inner, ends)

            return xp.cond(xp.any(coarse, axis=None), bulk, lambda: ends)

        ends = self.chart.extent(points, origin, 1.02 * margin, trim)
        ends = xp.reshape(ends, (-1, *ends.shape[-2:]))
        return xp.stack([xp.min(ends[..., 0], axis=0), xp.max(ends[..., 1], axis=0)], axis=-1)

    def _finest_step(self) -> Array:
        xp, origin = library(self), self.observations.origin
        step = self._narrowest() / (4 if self.kernel == gaussian else 8)
        step = self.chart.step(self.observations.present + origin, step)
        return xp.min(xp.reshape(step, (-1, self.dimension)), axis=0)

    def _for_picture(self, tolerance: float) -> Symmetric:
        return self.evolve(requested_tolerance=tolerance, for_picture=True, filling=None)


@compiled_if_needed
def _derivatives(
    density: Symmetric,
    points: Precise,
    inside: Array,
    outside: Array,
    *,
    wanted: tuple[tuple[int, ...], ...],
) -> list[Array]:
    xp, sums = library(density), density.sums()
    offsets = density._among_data(points.minus(density._origin), inside)
    (logs, ratios), log_mass = sums.relative_derivatives(offsets, wanted), sums.log_mass()
    heights = xp.exp(logs if log_mass is None else logs - log_mass)
    values = [heights * xp.where(heights == 0, 0.0, ratio) for ratio in ratios]
    return [density._guard(x if inside is None else xp.where(inside, x, outside)) for x in values]
