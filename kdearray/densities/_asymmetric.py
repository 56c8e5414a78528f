"""The estimates with beta and gamma kernels (Chen 1999, 2000), normalised.

With b = bandwidth², the gamma kernel is a Poisson probability of the count x/b at the rate X/b,
and the beta kernel is a product of two, one from each bound. An observation on a bound would
have no mass, so it takes the kernel with the two roles exchanged.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .. import _statistics
from .._backend import Array, library, static
from .._engines import Side, log_poisson, log_poisson_sum
from .._quadrature import Mesh, Plan, with_edges
from ..boundary import Axis, Box, as_chart
from ..kernels import Asymmetric, gaussian
from ..transforms import Arcsine, Root
from . import _reflection
from ._columns import others
from ._density import Density
from ._kernel import KDE
from ._meshed import Meshed
from ._smoothing import Smoothing, squarable, uncorrelated
from ._symmetric import Symmetric

# Counts from a bound: panels for the kernels that it affects, and the rate where that ends.
_ZONE, _CLEAR = (0.0, 0.03, 0.4, 3.0, 14.0, 40.0, 90.0), 30.0


def chart_for(kernel: Asymmetric, support: Any, boundary: Any, columns: int) -> Box:
    default, ends = ((0, 1), 2) if kernel.name == "beta" else ((0, None), 1)
    if boundary is not None:
        raise ValueError(
            f"The {kernel.name} kernel has its own way with bounds. Leave out `boundary`."
        )
    chart = as_chart(default if support is None else support, None, columns)
    fits = not chart.periodic and all(axis.bounded_ends == ends for axis in chart.frame)
    if not (fits and isinstance(chart, Box)):
        raise ValueError(
            f"The {kernel.name} kernel needs a support such as {default} on every axis, not "
            f"{support!r}. For other axes, use a symmetric kernel."
        )
    return chart


class Chen(KDE, Meshed):
    chart: Box = static()
    kernel: Asymmetric = static()

    def symmetric(self) -> Symmetric:
        rows, frame = self.observations, self.chart.frame
        maps = [Arcsine() if self._is_beta else Root(axis.hi < math.inf) for axis in frame]
        chart = Box(tuple(map(Axis, frame, maps)))
        rows = rows.placed_at(chart.forward(rows.points)[0], 0 * rows.origin)
        return Symmetric(chart, self.layout, rows, self.smoothing, None, gaussian, None)

    def _usable(self, correlation: Array) -> Array:
        return None

    def _checked(self, smoothing: Smoothing) -> Smoothing:
        smoothing = squarable(smoothing)
        return uncorrelated(smoothing, range(self.dimension), f"The {self.kernel.name} kernel")

    @property
    def _costly(self) -> bool:
        return True

    @property
    def _is_beta(self) -> bool:
        return self.kernel.name == "beta"

    def _unit(self) -> Array:
        """(*batch, d, 1): the length of one count."""
        b = self.smoothing.bandwidth[..., None] ** 2
        return b * library(b).constant(self.chart.lengths, b)[:, None] if self._is_beta else b

    def _counts(self, offsets: Array) -> list[Array]:
        """The distances from the one bound or both, in units of b."""
        xp, unit = library(offsets), self._unit()
        lower, upper = (end[..., None] for end in _reflection.bounds(self.chart, self._origin))
        if self._is_beta:
            distances = [offsets - lower, upper - offsets]
        else:
            rises = lower > -math.inf
            bound = xp.where(rises, lower, upper)
            distances = [xp.where(rises, offsets - bound, bound - offsets)]
        counts = [xp.where(distance < 0, 0.0, distance) / unit for distance in distances]
        most = xp.largest(unit) / 1e4  # far beyond any mass, and safe to multiply by a logarithm
        return [xp.where(count > most, most, count) for count in counts]

    def _sides(self, counts: list[Array], rates: list[Array]) -> tuple[Side, Side]:
        """Rows on a bound are moved a little way in, and extras then swap in their own kernel."""
        xp, on_bound = library(self), [rate == 0 for rate in rates]
        if all(xp.surely(~flags) for flags in on_bound):
            return Side(xp.concat(counts, axis=-2)), Side(xp.concat(rates, axis=-2))
        if self._is_beta:
            total = 1 / self.smoothing.bandwidth[..., None] ** 2
            near = xp.minimum(total / 2, 1.0)
            stand_ins = [(near, total - near), (total - near, near)]
            exact = [(0 * total, total), (total, 0 * total)]
        else:
            one = xp.ones_like(self._unit())
            stand_ins, exact = [(one,)], [(0 * one,)]
        swaps = []
        for flags, stand_in, own in zip(on_bound, stand_ins, exact, strict=True):
            rates = [xp.where(flags, new, old) for new, old in zip(stand_in, rates, strict=True)]
            swap = sum(map(log_poisson, own, counts)) - sum(map(log_poisson, counts, stand_in))
            swaps.append(swap)
        flags = xp.astype(xp.concat(on_bound, axis=-2), rates[0].dtype)
        return (
            Side(xp.concat(counts, axis=-2), xp.concat(swaps, axis=-2)),
            Side(xp.concat(rates, axis=-2), flags),
        )

    def _log_height(self) -> Array:
        """(*batch, 1): from the product of Poisson probabilities to a kernel of mass near one."""
        xp, logs = library(self), -library(self).log(self._unit())
        if self._is_beta:
            total = 1 / self.smoothing.bandwidth[..., None] ** 2
            logs = logs - log_poisson(total, total)
        return xp.sum(logs, axis=-2)

    def _log_shape(self, offsets: Array, wanted: Array, own_rows: Array = None) -> Array:
        sides = self._sides(self._counts(offsets), self._counts(self.observations.present))
        level = log_poisson_sum(
            *sides,
            self.weights,
            wanted,
            own_rows,
            queries_count=True,
            tolerance=self.tolerance,
        )
        return level + self._log_height()

    def _masses(self) -> Array:
        """(*batch, n): each row's kernel's mass, which only a bound makes other than one."""
        xp, rates = library(self), self._counts(self.observations.present)
        total = 1 / self.smoothing.bandwidth[..., None] ** 2
        edges = xp.constant(_ZONE, total) * xp.ones_like(total)
        edges = xp.minimum(edges, total / 2) if self._is_beta else edges
        counts, weights = Mesh([edges], 16).nodes()
        if self._is_beta:  # the same zone at the other end
            weights = xp.concat([weights, weights], axis=-1) * xp.exp(-log_poisson(total, total))
            counts = xp.concat([counts, total[..., None] - counts], axis=-2)
            counts = xp.concat([counts, xp.flip(counts, axis=-2)], axis=-1)
        near = functools.reduce(xp.minimum, rates)
        # Here each axis is a member of the batch, and the nodes are the centres.
        queries = xp.stack([xp.where(near > 0, rate, 1.0) for rate in rates], axis=-2)
        wanted = (near < _CLEAR) | (self._is_beta & (total < 2 * _ZONE[-1]))
        logs = log_poisson_sum(
            Side(queries),
            Side(counts),
            weights,
            wanted,
            queries_count=False,
            tolerance=self.tolerance,
        )
        # Chen's beta kernel has a mass of 1 + b in the interior, which `_log_height` takes out.
        on_bound = total / (total + 1) if self._is_beta else 1.0
        masses = xp.where(near > 0, xp.exp(xp.where(wanted, logs, 0.0)), on_bound)
        return xp.prod(masses, axis=-2)

    def _log_mass(self) -> Array:
        xp = library(self)
        return xp.log(xp.sum(self.weights * self._masses(), axis=-1, keepdims=True))

    def left_out(self, slopes: bool) -> tuple[Array, Array]:
        centres = self.observations.present
        logs = self._log_shape(centres, None, library(self).count_up(centres.shape[-1], centres))
        rest = _statistics.sum_of_others(self.weights * self._masses())
        return logs - library(self).log(rest), None

    def _plan(self) -> Plan:
        if self.dimension > 1:
            return super()._plan()
        return Plan(16, 3.0, 2, min(max(self.observations.size // 8, 512), 8192))

    def _edges(self, axis: int, plan: Plan, beyond: Array = 0.0) -> tuple[Array, Array]:
        xp, model = library(self), self.symmetric()
        # Towards a bound, a kernel falls off more slowly than a Gaussian.
        edges, coarseness = model._edges(axis, plan, 4.0)
        (lo, hi), method = model._needs_axes("mesh").maps[axis]
        edges = method.inverse(edges, lo, hi) - self._origin[..., axis, :]
        steps = xp.constant(np.geomspace(0.01, 3, 6) if plan.order > 8 else [0.2, 2.0], edges)
        steps = xp.stop_gradient(self._unit())[..., axis, :] * steps
        lower, upper = (
            end[..., axis, None] for end in _reflection.bounds(self.chart, self._origin)
        )
        graded = [lower + steps] * (lo > -math.inf) + [upper - steps] * (hi < math.inf)
        return with_edges(edges, xp.concat(graded, axis=-1)), coarseness

    def _smooth_over(self, axis: int, x: Array) -> Array:
        xp, (lo, hi), unit = library(x), self.chart.frame[axis], self._unit()[..., axis, :]
        return xp.sqrt(unit * xp.minimum(x - lo, hi - x)) / 2 + unit / 16

    def _marginal(self, axes: tuple[int, ...]) -> Density:
        dropped, result = others(axes, self.dimension), self._along(axes)
        if not dropped:
            return result
        return result._tilted(library(self).log(self._along(dropped)._masses()))[0]

    def _at(self, axes: tuple[int, ...], offsets: Array) -> tuple[Density, Array]:
        xp, given = library(self), self._along(axes)
        queries, centres = given._sides(
            given._counts(offsets), given._counts(given.observations.present)
        )
        logs = log_poisson(queries.values, centres.values)
        logs = logs if queries.extras is None else logs + queries.extras * centres.extras
        result = self._along(others(axes, self.dimension))
        result, total = result._tilted(xp.sum(logs, axis=-2) + given._log_height())
        return result, total + result._log_mass() - self._log_mass()
