"""Densities whose integrals, where they have no closed form, are taken on a mesh."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from .._backend import Array, Random, compiled, describe, forbid, library, match, move, static
from .._inverse import Guess, invert
from .._matrices import block, pick
from .._observations import Precise
from .._quadrature import Mesh, Plan, Table, in_use
from .._statistics import log_total
from ._columns import others
from ._density import Density
from ._formula import Formula
from ._peaks import Footholds
from ._summaries import Nodes

#: For each number of axes that are integrated at once.
PLANS = {1: Plan(16, 2.0, 4, 8192), 2: Plan(8, 1.5, 8, 64), 3: Plan(8, 2.5, 4, 10)}
_FINE = {1: 4096, 2: 64, 3: 10}

_TOO_COARSE = (
    "This estimate's integrals are taken on a mesh, and the data spans too many bandwidths for "
    "it. Use a larger bandwidth, or the Gaussian kernel with reflection or a transform."
)
_OUT_OF_RANGE = (
    "This estimate's integrals are taken on a mesh, whose volume in these units lies beyond the "
    "range of the float type. Rescale the data."
)


def plan_for(axes: int) -> Plan:
    if axes not in PLANS:
        raise ValueError(
            f"This has no closed form here, and quadrature takes at most 3 axes, not {axes}. "
            "Use fewer columns, or the Gaussian kernel with a bandwidth for each axis."
        )
    return PLANS[axes]


def fine_plan(plan: Plan, dimension: int) -> Plan:
    """With nodes dense enough to show a level set."""
    return plan._replace(least=_FINE[dimension], most=max(plan.most, _FINE[dimension]))


class Meshed(Formula):
    @abstractmethod
    def _log_shape(self, offsets: Array, wanted: Array) -> Array:
        """The log density plus `_log_mass`. Where `wanted` is false, anything finite or -inf."""

    def _log_mass(self) -> Array:
        return 0.0

    @abstractmethod
    def _edges(self, axis: int, plan: Plan, beyond: Array = 0.0) -> tuple[Array, Array]:
        """The results of `cover`, reaching `beyond` more bandwidths than the mass does."""

    def _plan(self) -> Plan:
        return plan_for(self.dimension)

    @property
    def _costly(self) -> bool:
        """Whether many values are better read from a table."""
        return False

    def _log_density(self, points: Precise, log_jacobian: Array, inside: Array) -> Array:
        return self._log_shape(points.minus(self._origin), inside) - self._log_mass()

    def _at_offsets(self, offsets: Array, wanted: Array = None) -> Array:
        logs = self._log_shape(offsets, wanted) - self._log_mass()
        return logs if wanted is None else library(logs).where(wanted, logs, -math.inf)

    def _for_integrals(self, rough: bool = False) -> Self:
        """This density, allowed errors that are small against its peak."""
        return self

    def _mesh(self, plan: Plan, axes: Sequence[int] = ()) -> tuple[Mesh, Array]:
        """Also how many times too wide its widest panels are, (*batch, 1)."""
        pairs = [self._edges(axis, plan) for axis in axes or range(self.dimension)]
        xp, (edges, coarseness) = library(self), zip(*pairs, strict=True)
        if len(edges) > 1:
            log_volume = sum(xp.log(each[..., -1:] - each[..., :1]) for each in edges)
            lost = xp.abs(log_volume) > math.log(xp.largest(log_volume)) - 8
            edges = tuple(forbid(lost, _OUT_OF_RANGE, each, 1) for each in edges)
        return Mesh(edges, plan.order), xp.max(xp.stack(coarseness), axis=0)

    def _table(self) -> Table:
        xp, (mesh, _) = library(self), self._mesh(self._plan())
        offsets, weights = mesh.nodes()
        heights = xp.exp(self._for_integrals()._at_offsets(offsets, in_use(weights)))
        total = xp.sum(weights * heights, axis=-1, keepdims=True)
        return Table.of(mesh, heights / forbid(xp.abs(total - 1) > 2e-3, _TOO_COARSE, total, 1))

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        table = self._table().integrated(0, upper)
        return lambda offsets: table.at(offsets[..., None, :])

    def _knots(self, count: int) -> Array:
        return self._edges(0, Plan(1, 1.0, min(count, 256), min(count, 256)))[0]

    def _box_mass(self, lows: Array, highs: Array) -> Array:
        xp, table, dimension = library(lows), self._table(), self.dimension
        for axis in range(dimension):
            table = table.integrated(axis)
        high = np.array(list(itertools.product((0.0, 1.0), repeat=dimension))).T
        corners = xp.where(
            xp.constant(high, lows)[..., None] > 0, highs[..., None, :], lows[..., None, :]
        )
        values = table.at(xp.reshape(corners, (*lows.shape[:-1], 2**dimension * lows.shape[-1])))
        values = xp.reshape(values, (*self.batch_shape, 2**dimension, lows.shape[-1]))
        return xp.constant((2 * high - 1).prod(axis=0), lows) @ values

    def _draw_offsets(self, random: Random, size: int) -> Array:
        if self.dimension == 1:
            return super()._draw_offsets(random, size)
        xp, tables = library(self), [self._table()]
        while len(tables) < self.dimension:
            tables.insert(0, tables[0].without_last())
        drawn = xp.filled((*self.batch_shape, 0, size), 0.0, self.first_array())
        for axis, table in enumerate(tables):  # each axis, given the earlier ones
            shares = random.uniform((*self.batch_shape, size))
            x = _quantiles_given(table.integrated(axis), drawn, shares)
            drawn = xp.concat([drawn, x[..., None, :]], axis=-2)
        return drawn

    def _nodes(self, fine: bool = False) -> Nodes:
        nodes, missed = self._on_mesh(fine)
        return nodes._replace(weights=forbid(missed, _TOO_COARSE, nodes.weights, 1))

    def _on_mesh(self, fine: bool = False) -> tuple[Nodes, Array]:
        """Also whether the nodes are too far apart to stand for it, (*batch, 1)."""
        xp, plan = library(self), self._plan()
        mesh, coarseness = self._mesh(fine_plan(plan, self.dimension) if fine else plan)
        offsets, weights = mesh.nodes()
        if fine and self._costly:
            logs = xp.log_or_minus_infinity(self._table().at(offsets))
        else:
            logs = self._for_integrals()._at_offsets(offsets, in_use(weights))
        masses = weights * xp.exp(logs)
        # Among many kernels that are not resolved, the mass can come out right by chance.
        missed = (xp.abs(xp.sum(masses, axis=-1, keepdims=True) - 1) > 5e-3) | (coarseness > 12)
        return self._as_nodes(offsets, masses, logs), missed

    def _marginal(self, axes: tuple[int, ...]) -> Density:
        return _resolved(Reduced.of(self, axes, (), None))

    def _conditional(self, axes: tuple[int, ...], values: Array) -> tuple[Density, Array]:
        """The chart runs in the values' library, which may be more precise."""
        like, chart = self.first_array(), self._needs_axes("conditional").along(axes)
        points, log_jacobian, inside = chart.locate(self._widened(values))
        log_jacobian = None if log_jacobian is None else match(log_jacobian, like)
        inside = None if inside is None else move(inside, like)
        return _given(self, Precise.of(points, like), log_jacobian, inside, axes=axes)

    def _at(self, axes: tuple[int, ...], offsets: Array) -> tuple[Density, Array]:
        """`_conditional` in working coordinates."""
        sliced = _resolved(Reduced.of(self, others(axes, self.dimension), axes, offsets))
        return sliced, sliced._log_mass() - self._log_mass()

    def _distance_from(self, axes: tuple[int, ...], offsets: Array) -> Array:
        """(*batch, 1): how many bandwidths from the data these values of some axes lie."""
        return 0.0


@compiled
def _given(
    density: Meshed, points: Precise, log_jacobian: Array, inside: Array, *, axes: tuple[int, ...]
) -> tuple[Density, Array]:
    result, log_height = density._at(axes, points.minus(pick(density._origin, axes)))
    log_height = log_height if log_jacobian is None else log_height + log_jacobian
    return result, log_height if inside is None else library(density).where(
        inside, log_height, -math.inf
    )


def _quantiles_given(table: Table, given: Array, shares: Array) -> Array:
    xp, edges = library(shares), table.edges[-1]
    low, high = (xp.broadcast_to(end, shares.shape) for end in (edges[..., :1], edges[..., -1:]))

    def mass(x: Array, given: Array) -> Array:
        return table.at(xp.concat([given, x[..., None, :]], axis=-2))

    def cdf(x: Array, given: Array, total: Array) -> Array:
        return mass(x, given) / total[..., 0, :]

    return invert(cdf, shares, Guess.between(low, high), given, mass(high, given)[..., None, :])


class Reduced(Meshed):
    """Some axes of a density, with each of the others either fixed or integrated over."""

    joint: Meshed
    #: (*batch, fixed, 1) offsets, or None.
    values: Array
    kept: tuple[int, ...] = static()
    fixed: tuple[int, ...] = static()

    orders_in_single = 1  # its steps are short, to keep clear of a compact kernel's kinks

    @staticmethod
    def of(joint: Meshed, kept: tuple[int, ...], fixed: tuple[int, ...], values: Array) -> Reduced:
        plan_for(joint.dimension - len(fixed))
        chart = joint._needs_axes("marginal").along(kept)
        return Reduced(chart, joint.layout.along(kept), joint, values, kept, fixed)

    def first_array(self) -> Array:
        return self.joint.first_array()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.joint.batch_shape

    @property
    def _origin(self) -> Array:
        return pick(self.joint._origin, self.kept)

    @property
    def _dropped(self) -> tuple[int, ...]:
        return others(self.kept + self.fixed, self.joint.dimension)

    @property
    def _costly(self) -> bool:
        return bool(self._dropped) or self.joint._costly

    def _plan(self) -> Plan:
        return plan_for(self.dimension + len(self._dropped))

    def _edges(self, axis: int, plan: Plan, beyond: Array = 0.0) -> tuple[Array, Array]:
        # Correlation carries the mass away from the data as far as the condition lies from it.
        if self.fixed:
            beyond = beyond + self.joint._distance_from(self.fixed, self.values)
        return self.joint._edges(self.kept[axis], plan, beyond)

    def _log_shape(self, offsets: Array, wanted: Array) -> Array:
        xp, batch = library(offsets), self.batch_shape
        if self.fixed:
            rest, weights = self.values, None
        elif self._dropped:
            rest, weights = self.joint._mesh(self._plan(), self._dropped)[0].nodes()
        else:
            rest, weights = offsets[..., :0, :1], None
        order = np.argsort(self.kept + self.fixed + self._dropped).tolist()

        def block(offsets: Array, wanted: Array) -> Array:
            pairs = (offsets.shape[-1], rest.shape[-1])
            parts = [
                xp.broadcast_to(x, (*batch, x.shape[-3], *pairs))
                for x in (offsets[..., None], rest[..., None, :])
            ]
            points = xp.reshape(xp.concat(parts, axis=-3), (*batch, len(order), math.prod(pairs)))
            if weights is None:
                return self.joint._log_shape(pick(points, order), wanted)
            live = xp.broadcast_to(weights[..., None, :] > 0, (*batch, *pairs))
            live = live if wanted is None else live & wanted[..., None]
            logs = self.joint._log_shape(
                pick(points, order), xp.reshape(live, (*batch, math.prod(pairs)))
            )
            return log_total(xp.reshape(logs, live.shape), weights[..., None, :])

        size = max(2**20 // (math.prod(batch) * rest.shape[-1]), 1)
        return xp.map_blocks(xp.recomputed(block), (offsets, wanted), size)

    def _log_mass(self) -> Array:
        if not self.fixed:
            return self.joint._log_mass()
        offsets, weights = self._mesh(self._plan())[0].nodes()
        return log_total(self._log_shape(offsets, in_use(weights)), weights)[..., None]

    def _smooth_over(self, axis: int, x: Array) -> Array:
        return self.joint._smooth_over(self.kept[axis], x)

    def _footholds(self) -> list[Footholds]:
        (whole,), nodes = self.joint._footholds(), self._nodes()
        chart = whole.chart.along(self.kept)  # type: ignore[attr-defined]
        starts = chart.forward(nodes.points[:, nodes.weights > 1e-9])[0]
        spread = block(whole.basis @ whole.basis.T, self.kept, self.kept)
        return [Footholds(chart, starts, np.linalg.cholesky(spread))]

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        xp, (points, weights, _) = library(self), self._nodes()
        live = (weights > 1e-4 / weights.shape[-1])[..., None, :]
        ends = [
            side * xp.max(xp.where(live, side * points, -math.inf), axis=-1) for side in (-1, 1)
        ]
        low, high = (xp.reshape(end, (-1, self.dimension)) for end in ends)
        return xp.stack([xp.min(low, axis=0), xp.max(high, axis=0)], axis=-1)

    def _finest_step(self) -> Array:
        return pick(self.joint._finest_step(), self.kept, -1)

    def _witness(self) -> Array:
        return self.joint._witness()

    def __repr__(self) -> str:
        if not self.fixed:
            return f"{self.joint!r}.marginal({list(self.kept)})"
        chart = self.joint._needs_axes("conditional").along(self.fixed)
        values = chart.inverse(self.values + pick(self.joint._origin, self.fixed))
        pairs = (f"{axis}: {describe(values[..., k, 0])}" for k, axis in enumerate(self.fixed))
        return f"{self.joint!r}.conditional({{{', '.join(pairs)}}})"


def _resolved(density: Reduced) -> Reduced:
    axes = density.kept + density._dropped
    coarse = density.joint._mesh(density._plan(), axes)[1][..., 0] > 6
    return density.map_arrays(lambda array: forbid(coarse, _TOO_COARSE, array, 0))
