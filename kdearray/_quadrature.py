"""Gauss's rule on panels that follow the data, and the polynomials through its nodes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ._backend import Array, library


class Plan(NamedTuple):
    """How finely an axis is cut."""

    #: Nodes in a panel, and its width in bandwidths.
    order: int
    width: float
    #: Limits on the number of panels, which override the width.
    least: int
    most: int


def cover(points: Array, reach: Array, step: Array, ends: Array, plan: Plan) -> tuple[Array, Array]:
    """Edges of panels over all that is within `reach` of (*batch, n) points, and between `ends`.

    A gap costs one panel. Where shapes are fixed, the spare panels have no width. The second
    result is the panels' width over `step`, which exceeds one if there were too few. It is
    infinite where floats themselves are too far apart to resolve a step.
    """
    xp = library(points)
    points, reach, step, ends = xp.stop_gradient((points, reach, step, ends))
    ordered = xp.sort(points, axis=-1, stable=False)
    blurred = 8 * xp.epsilon(points) * xp.maximum(-ordered[..., :1], ordered[..., -1:]) > step
    gaps, width = ordered[..., 1:] - ordered[..., :-1], step
    for _ in range(2):
        # The panel that spans a gap must not reach into the mass on either side.
        margin = reach + width
        first = xp.maximum(ordered[..., :1] - margin, ends[..., :1])
        last = xp.minimum(ordered[..., -1:] + margin, ends[..., 1:])
        inner = xp.cumulative_sum(xp.minimum(gaps, 2 * margin), axis=-1, include_initial=True)
        places = inner + (ordered[..., :1] - first)
        total = places[..., -1:] + (last - ordered[..., -1:])
        count = xp.clip(xp.ceil(total / step), float(plan.least), float(plan.most))
        count = xp.where(blurred, float(plan.most), count)
        width = total / count
    rank = xp.count_up(xp.size_for(xp.max(count, axis=None), plan.most) + 1, points)
    marks = xp.astype(rank, points.dtype) * width
    nearest = rank_in((places[..., 1:] + places[..., :-1]) / 2, marks)
    at, covered = (xp.take_along_axis(x, nearest, axis=-1) for x in (ordered, places))
    edges = xp.minimum(xp.maximum(at + (marks - covered), first), last)
    edges = xp.where(rank == 0, first, xp.where(rank >= xp.as_index(count), last, edges))
    return edges, xp.where(blurred, math.inf, width / step)


def with_edges(edges: Array, more: Array) -> Array:
    """Cut the panels also at these points, where they lie among them."""
    xp = library(edges)
    more = xp.minimum(xp.maximum(xp.stop_gradient(more), edges[..., :1]), edges[..., -1:])
    return xp.sort(xp.concat([edges, more], axis=-1), axis=-1, stable=False)


def rank_in(table: Array, x: Array) -> Array:
    """How many of the sorted (*batch, k) `table` are below each of the (*batch, m) `x`."""
    xp, members = library(x), math.prod(x.shape[:-1])
    if table.shape[-1] == 0:
        return xp.as_index(xp.zeros_like(x))
    flat = (xp.reshape(y, (members, y.shape[-1])) for y in (table, x))
    return xp.reshape(xp.rank_in(*flat), x.shape)


class Mesh(NamedTuple):
    """The product of each axis's panels."""

    edges: Sequence[Array]
    order: int

    def nodes(self) -> tuple[Array, Array]:
        """(*batch, d, nodes), and their (*batch, nodes) weights."""
        xp, dimension = library(self.edges[0]), len(self.edges)
        batch = self.edges[0].shape[:-1]
        places, shares = (xp.constant(x, self.edges[0]) for x in unit_rule(self.order))
        axes, weights = [], []
        for axis, edges in enumerate(self.edges):
            width = (edges[..., 1:] - edges[..., :-1])[..., None]
            shape = (*batch, *(-1 if a == axis else 1 for a in range(dimension)))
            axes.append(xp.reshape(edges[..., :-1, None] + width * places, shape))
            weights.append(xp.reshape(width * shares, shape))
        points = xp.stack(xp.broadcast_arrays(*axes), axis=len(batch))
        return xp.reshape(points, (*batch, dimension, -1)), xp.reshape(
            math.prod(weights), (*batch, -1)
        )


def in_use(weights: Array) -> Array:
    """Which nodes are not in spare panels, or None where shapes are not fixed."""
    return weights > 0 if library(weights).traces else None


class Table(NamedTuple):
    """A function as a Legendre series in each cell of a mesh."""

    edges: Sequence[Array]
    #: (*batch, panels, terms, panels, terms, ...), a pair for each axis.
    series: Array

    @staticmethod
    def of(mesh: Mesh, values: Array) -> Table:
        """From the values at `mesh.nodes()`."""
        xp, dimension = library(values), len(mesh.edges)
        cells = [size for edges in mesh.edges for size in (edges.shape[-1] - 1, mesh.order)]
        series = xp.reshape(values, (*values.shape[:-1], *cells))
        for axis in range(-1, -2 * dimension, -2):
            terms = xp.moveaxis(series, axis, -1) @ xp.constant(_to_series(mesh.order), values)
            series = xp.moveaxis(terms, -1, axis)
        return Table(mesh.edges, series)

    def integrated(self, axis: int, downwards: bool = False) -> Table:
        """Its integral along one axis, from the first edge or else to the last."""
        xp = library(self.series)
        series, places = self._in_unit_panels(axis)
        whole = xp.flip(series[..., 0], axis=-1) if downwards else series[..., 0]
        passed = xp.cumulative_sum(whole, axis=-1, include_initial=True)[..., :-1]
        passed = xp.flip(passed, axis=-1) if downwards else passed
        series = series @ xp.constant(_to_integral(series.shape[-1], downwards), series)
        series = xp.concat([series[..., :1] + passed[..., None], series[..., 1:]], axis=-1)
        return Table(self.edges, xp.moveaxis(series, (-2, -1), places))

    def without_last(self) -> Table:
        """Its integral over the whole of the last axis."""
        series, _ = self._in_unit_panels(len(self.edges) - 1)
        return Table(self.edges[:-1], library(series).sum(series[..., 0], axis=-1))

    def _in_unit_panels(self, axis: int) -> tuple[Array, tuple[int, int]]:
        """The series times the panels' widths, with this axis last, and where it came from."""
        xp, dimension, edges = library(self.series), len(self.edges), self.edges[axis]
        places = (2 * (axis - dimension), 2 * (axis - dimension) + 1)
        widths = edges[..., 1:] - edges[..., :-1]
        widths = xp.reshape(widths, (*edges.shape[:-1], *(1, 1) * (dimension - 1), -1, 1))
        return xp.moveaxis(self.series, places, (-2, -1)) * widths, places

    def at(self, points: Array) -> Array:
        """At (*batch, d, m) points. Beyond the mesh it keeps the value at its edge."""
        xp, batch = library(points), self.edges[0].shape[:-1]
        members, sizes = math.prod(batch), self.series.shape[len(batch) :]
        flat = xp.reshape(self.series, (members, -1))

        def block(points: Array) -> Array:
            index, basis = xp.indices([[0]], points), xp.constant([[1.0]], points)
            for axis, edges in enumerate(self.edges):
                panels, terms = sizes[2 * axis : 2 * axis + 2]
                panel, along = _located(edges, points[..., axis, :], terms)
                own = panel[..., None, :] * terms + xp.count_up(terms, panel)[:, None]
                rows = (*batch, index.shape[-2] * terms, points.shape[-1])
                index = index[..., :, None, :] * (panels * terms) + own[..., None, :, :]
                index = xp.reshape(index, rows)
                basis = xp.reshape(basis[..., :, None, :] * along[..., None, :, :], rows)
            found = xp.take_rows(flat, xp.reshape(index, (members, rows[-2] * rows[-1])))
            return xp.sum(xp.reshape(found, rows) * basis, axis=-2)

        size = max(4 * xp.rows_at_once // (members * math.prod(sizes[1::2])), 1)
        return xp.map_blocks(xp.recomputed(block), (points,), size)


def _located(edges: Array, x: Array, terms: int) -> tuple[Array, Array]:
    """Each point's panel, and the Legendre polynomials there: (*batch, terms, m)."""
    xp = library(x)
    x = xp.where(
        x < edges[..., :1], edges[..., :1], xp.where(x > edges[..., -1:], edges[..., -1:], x)
    )
    panel = rank_in(edges[..., 1:-1], xp.stop_gradient(x))
    low, high = (xp.take_along_axis(edges, panel + k, axis=-1) for k in (0, 1))
    t = ((x - low) + (x - high)) / xp.where(high > low, high - low, 1.0)
    basis = [xp.ones_like(t), t]
    for k in range(2, terms):
        basis.append((2 - 1 / k) * t * basis[-1] - (1 - 1 / k) * basis[-2])
    return panel, xp.stack(basis, axis=-2)


@functools.cache
def unit_rule(order: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights on the unit interval."""
    nodes, weights = legendre.leggauss(order)
    return (1 + nodes) / 2, weights / 2


@functools.cache
def _to_series(order: int) -> Array:
    return np.linalg.inv(legendre.legvander(2 * unit_rule(order)[0] - 1, order - 1)).T


@functools.cache
def _to_integral(terms: int, downwards: bool) -> Array:
    side = -1 if downwards else 1
    return side * legendre.legint(np.eye(terms), lbnd=-side, scl=0.5).T
