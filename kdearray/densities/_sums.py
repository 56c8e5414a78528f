"""A kernel estimate in working coordinates, as operands of the kernel sum and a normaliser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _statistics
from .._backend import Array, library
from .._engines import (
    Factor,
    Operands,
    Spec,
    log_kernel_sum,
    log_kernel_sum_and_derivatives,
    log_kernel_sum_and_slopes,
    plain_spec,
)
from .._engines._derivatives import in_queries
from . import _reflection
from ._taylor import Taylor, derivatives_of

if TYPE_CHECKING:
    from ._symmetric import Symmetric


class KernelSum:
    """Points are (*batch, d, m), measured from the observations' origin."""

    def __init__(self, density: Symmetric) -> None:
        self.density, chart, observations = density, density.chart, density.observations
        self.centres, self.weights = observations.present, observations.weights
        xp = self.xp = library(self.centres)
        scale = density.smoothing.scale(density.kernel)
        self.mix, log_determinant = density.smoothing.whitening()
        self.bounds = density.mirror_positions()
        weights, sharpness = self.weights, None
        if density.factors is not None:
            # The widest kernel sets the scale, so that every bound on a kernel's reach still holds.
            widest = xp.stop_gradient(xp.max(density.factors, axis=-1, keepdims=True))
            scale, sharpness = scale * widest, widest / density.factors
            sharpest = xp.stop_gradient(xp.max(sharpness, axis=-1, keepdims=True))
            heights = density.weights * (sharpness / sharpest) ** density.dimension
            total = xp.sum(heights, axis=-1, keepdims=True)
            weights = heights / total
            log_determinant = log_determinant - xp.log(total) - density.dimension * xp.log(sharpest)
        elif chart.reflects:
            scale = _reflection.saturate(scale, self.mix, density.kernel, chart)
        self.log_volume = xp.log(scale * density.kernel.area)
        if scale.shape[-1] > 1 or sharpness is not None:
            self.log_volume = xp.sum(self.log_volume, axis=-1, keepdims=True) + log_determinant
        self.operands = Operands(
            None,
            self.centres,
            weights,
            scale,
            self.mix,
            *self.bounds,
            None,
            sharpness,
            observations.known_extent,
        )

    def spec(self, leave_out: bool = False) -> Spec:
        f = self.density
        return plain_spec(f.kernel, f.tolerance, f.chart.mirrors, f.for_picture, leave_out)

    def log_density(self, points: Array, emphasis: Array = None) -> Array:
        operands = Operands(points, *self.operands[1:])
        if emphasis is not None:
            operands = operands._replace(emphasis=emphasis)
        level, _ = log_kernel_sum(operands, self.spec())
        log_mass = self.log_mass() if self.density.chart.reflects else None
        level -= self.log_volume if log_mass is None else self.log_volume + log_mass
        return level

    def scores(self, points: Array, slopes: bool) -> tuple[Array, Array]:
        """The log density at `points`, or for None at each centre without that centre.

        With `slopes`, also its derivatives as in `log_kernel_sum_and_slopes`; otherwise None.
        """
        xp, leave_out = self.xp, points is None
        operands = self.operands._replace(queries=self.centres if leave_out else points)
        run = log_kernel_sum_and_slopes if slopes else log_kernel_sum
        level, derivatives = run(operands, self.spec(leave_out=leave_out))
        log_mass = self.log_mass(leave_out)
        values = level - (self.log_volume if log_mass is None else self.log_volume + log_mass)
        if not slopes:
            return values, None
        # Narrowing an axis also raises the kernel, and changes what negative reflection leaves.
        dimension, step = self.density.dimension, xp.epsilon(level) ** (1 / 3)
        rows = list(xp.unstack(derivatives, axis=-2))
        for axis, mirror in enumerate(self.density.chart.mirrors):
            row = axis if self.mix is None else axis * (dimension + 1)
            rows[row] = rows[row] + 1
            if mirror.negative:
                change = step * (np.arange(dimension) == axis)
                wide, narrow = (self.log_mass(leave_out, np.exp(s * change)) for s in (1, -1))
                rows[row] = rows[row] + (wide - narrow) / (2 * step)
        return values, xp.stack(rows, axis=-2)

    def log_mass(self, leave_out: bool = False, widening: Array = None) -> Array:
        """(*batch, 1), or (*batch, n) without each centre in turn. None is a mass of one."""
        xp, density = self.xp, self.density
        kept = self.kept(widening)
        if kept is None and not leave_out:
            return None
        if kept is None and self.weights is None:
            return xp.log1p(xp.filled((1,), -1 / self.centres.shape[-1], self.centres))
        shares = density.weights if kept is None else density.weights * kept
        return xp.log(
            _statistics.sum_of_others(shares)
            if leave_out
            else xp.sum(shares, axis=-1, keepdims=True)
        )

    def kept(self, widening: Array = None) -> Array:
        """(*batch, n): what negative reflection leaves of each centre's mass, or None."""
        scale, sharpness = self.operands.scale[..., None], self.operands.sharpness
        if widening is not None:
            scale = scale * self.xp.constant(widening, scale)[:, None]
        if sharpness is not None:
            scale = scale / sharpness[..., None, :]
        f = self.density
        return _reflection.masses(self.centres, scale, self.bounds, f.kernel, f.chart.mirrors)

    def relative_derivatives(
        self, points: Array, wanted: Sequence[tuple[int, ...]]
    ) -> tuple[Array, list[Array]]:
        """The log sum over the kernel's volume, and its derivatives of one order over itself."""
        operands, log_scale = self.operands._replace(queries=points), -self.log_volume
        if operands.sharpness is not None:
            weights = operands.weights * operands.sharpness ** len(wanted[0])
            total = self.xp.sum(weights, axis=-1, keepdims=True)
            operands, log_scale = (
                operands._replace(weights=weights / total),
                log_scale + self.xp.log(total),
            )
        level, ratios = log_kernel_sum_and_derivatives(operands, self.spec(), wanted)
        return level + log_scale, ratios

    def series(self, points: Array, axes: Sequence[int], order: int) -> list[Taylor]:
        """Near the points, over the sum there: the sum, and that of u·K(u) for each axis."""
        operands, spec = self.operands._replace(queries=points), self.spec()
        (plain,), dimension = spec.terms, self.density.dimension
        starts = [plain, *((*plain[:k], Factor(power=1), *plain[k + 1 :]) for k in axes)]
        wanted = [each for k in range(order + 1) for each in derivatives_of(k, dimension)]
        tables = [
            {each: in_queries(each, operands, spec._replace(terms=(start,))) for each in wanted}
            for start in starts
        ]
        terms = tuple(dict.fromkeys(t for table in tables for row in table.values() for t in row))
        _, means = log_kernel_sum(operands, spec._replace(terms=terms))
        found = dict(zip(terms, (1.0, *self.xp.unstack(means, axis=-2)), strict=True))

        def total(row: Mapping[Any, Array]) -> Array:
            factors = (x if isinstance(x, float) else x[..., None] for x in row.values())
            return sum(x * found[term] for term, x in zip(row, factors, strict=True))

        return [Taylor.of({a: total(row) for a, row in table.items()}, order) for table in tables]

    def each_kernel(self, points: Array, centres: Array) -> Array:
        """(*batch, n, m): the log of each centre's own kernel with its images, at the points."""
        xp, operands, rows = self.xp, self.operands, centres.shape[-1]
        batch = self.centres.shape[:-2]

        def for_each_row(x: Array) -> Array:
            if x is None:
                return None
            own = x.shape[len(batch) :]
            return xp.broadcast_to(xp.reshape(x, (*batch, 1, *own)), (*batch, rows, *own))

        scale, mix, lower, upper = map(for_each_row, operands[3:7])
        scale = scale if operands.sharpness is None else scale / operands.sharpness[..., None]
        single = Operands(
            for_each_row(points), centres.mT[..., None], None, scale, mix, lower, upper
        )
        level, _ = log_kernel_sum(single, self.spec()._replace(tolerance=0.0))
        log_volume = xp.sum(xp.log(scale * self.density.kernel.area), axis=-1)
        return level - (log_volume + self.density.smoothing.whitening()[1])[..., None]

    def fold_inside(self, points: Array) -> tuple[Array, Array]:
        return _reflection.fold_inside(points, self.bounds, self.density.chart.mirrors)
