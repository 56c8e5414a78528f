"""Small cells in which short power series stand in for the exponentials of the lattice.

Sources add the powers of their offsets to their cell's moments, and a matrix product for each axis
takes the moments to the lattice. Nothing is sorted. Cells and nodes are grouped in pages, so that
one matrix serves everywhere.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite

from .._backend import Array, library
from ._window import Expansion, Window

#: Nodes in a page.
PAGE = 8
_MERGED = 16
# The most rows that one scatter may add to a cell, before float32 drifts where all are tied.
_MAX_TIES = 2**18

#: For each tuple of powers, (b, *cells).
_Moments = dict[tuple[int, ...], Array]


class Frame(NamedTuple):
    """How points are placed among cells."""

    anchor: Array
    scale: Array
    mix: Array
    pages: tuple[int, ...]
    #: Whether all points are known to lie inside.
    holds_all: bool

    @staticmethod
    def of(expansion: Expansion, window: Window, points: Array = None) -> Frame:
        xp, operands = expansion.xp, expansion.operands
        pages = tuple(round(2 * half / (expansion.spacing * PAGE)) for half in window.half)
        holds_all = points is operands.centres and xp.surely(
            xp.maximum(-window.low, window.high) < xp.constant(window.half, points)[:, None] - 1
        )
        return Frame(window.anchor, operands.scale[:, :, None], operands.mix, pages, holds_all)


class Cells(NamedTuple):
    spacing: float
    #: How many pages on each side a cell reaches.
    halo: int
    per_page: int
    #: How many terms of the series are kept.
    order: int
    #: Whether series are interpolants at Chebyshev points, whose error is 2^(1 - order) of
    #: Taylor's. Only Taylor's can be cut off at a total degree over two axes.
    economised: bool

    @property
    def width(self) -> float:
        return self.spacing * PAGE / self.per_page

    def locate(self, points: Array, frame: Frame) -> tuple[Array, list[Array]]:
        """Each point's cell among those of all members, and its offsets from the cell's middle.

        Points outside go to the outermost cell, and `Window.unseen` covers the error of that.
        """
        xp, members = library(points), points.shape[0]
        positions = points - frame.anchor
        positions *= 1 / (frame.scale * self.width)
        if frame.mix is not None:
            positions = frame.mix @ positions
        index = xp.count_up(members, points)[:, None] if members > 1 else None
        offsets = []
        for position, pages in zip(xp.unstack(positions, axis=1), frame.pages, strict=True):
            half = pages * self.per_page // 2
            if not frame.holds_all:
                position = xp.clip(position, 0.0 - half, half - 1.0)
            if self.order == 1:
                position += half + 0.5
                cell = xp.as_index(position)
            else:
                whole = xp.round(position)
                position -= whole
                offsets.append(position)
                whole += half
                cell = xp.as_index(whole)
            if index is not None:
                cell += index * (2 * half)
            index = cell
        return index, offsets

    def spread(self, frame: Frame, points: Array, columns: Array) -> Array:
        """The lattice, (b, columns, *nodes), with `halo` pages around the window."""
        xp, (_, dimension, length) = library(points), points.shape

        def some_members(
            points: Array, columns: Array, anchor: Array, scale: Array, mix: Array
        ) -> Array:
            moments = self._moments(
                frame._replace(anchor=anchor, scale=scale, mix=mix), points, columns
            )
            return xp.stack([self._to_lattice(parts) for parts in moments], axis=1)

        together = max(max(xp.rows_at_once, 2**17) // length, 1)
        lattice = xp.map_blocks(some_members, (points, columns, *frame[:3]), together, axis=0)
        weight = 1 / length if columns is None else 1
        return lattice * (weight * (self.spacing * math.sqrt(2 / math.pi)) ** dimension)

    def _moments(self, frame: Frame, points: Array, columns: Array) -> list[_Moments]:
        xp, (members, dimension, length) = library(points), points.shape
        count = 1 if columns is None else columns.shape[1]
        powers = [
            p for p in itertools.product(range(self.order), repeat=dimension) if sum(p) < self.order
        ]

        shape = (members, *(pages * self.per_page for pages in frame.pages))
        cell_count = math.prod(shape)
        # A block should be long enough to repay bringing the cells into the cache. One that is
        # longer than `_MAX_TIES`, as a GPU prefers, is dealt out among copies of the cells.
        size = max(xp.rows_at_once, min(2 * cell_count, _MAX_TIES))
        copy_count = max(min(min(size, length) // _MAX_TIES, 4 * size // cell_count), 1)

        def add(moments: list[Array], fresh: Array, points: Array, columns: Array) -> list[Array]:
            index, offsets = self.locate(points, frame)
            if copy_count > 1:
                index += xp.count_up(points.shape[-1], points) % copy_count * cell_count
            added: list[Array] = []
            for weights in [1.0] if columns is None else xp.unstack(columns, axis=1):
                if fresh is not None:
                    weights = xp.where(fresh, weights, xp.zeros_like(points[:, 0, :]))
                # Powers rise like the digits of a counter, each one product after an earlier one.
                latest = [weights] * dimension
                for power in powers:
                    if any(power):
                        axis = max(a for a in range(dimension) if power[a])
                        weights, offset = latest[axis], offsets[axis]
                        weights = offset if isinstance(weights, float) else weights * offset
                        latest[axis:] = [weights] * (dimension - axis)
                    # Higher moments count for too little for their drift to matter.
                    scatter = xp.scatter_add_many if sum(power) < 2 else xp.scatter_add
                    added.append(scatter(moments[len(added)], index, weights))
            return added

        def merge_copies(moment: Array) -> Array:
            copies = xp.reshape(moment, (copy_count, *shape))
            return xp.sum(copies, axis=0) if copy_count > 1 else copies[0, ...]

        blank = [
            xp.zeros(copy_count * cell_count, dtype=points.dtype, **xp.place(points))
            for _ in range(count * len(powers))
        ]
        size = min(size, copy_count * _MAX_TIES)
        moments = iter(xp.accumulate(add, blank, (points, columns), size))
        return [{power: merge_copies(next(moments)) for power in powers} for _ in range(count)]

    def _to_lattice(self, moments: _Moments) -> Array:
        first = next(iter(moments.values()))
        xp = library(first)
        if self.order == 1 and first.ndim == 2:
            # Counts in very fine cells become three moments in coarser ones, for far less work.
            offsets = np.arange(_MERGED) / _MERGED
            powers = xp.constant(np.vander(offsets, 3, increasing=True), first)
            rows = xp.reshape(first, (-1, _MERGED))
            merged = xp.reshape(xp.product(rows, powers), (first.shape[0], -1, 3))
            coarse = self._replace(per_page=self.per_page // _MERGED, order=3, economised=False)
            return coarse._to_nodes(list(xp.unstack(merged, axis=-1)))
        for axis in reversed(range(first.ndim - 1)):
            moments = {
                head: xp.moveaxis(self._to_nodes([moments[power] for power in group]), -1, 1)
                for head, group in itertools.groupby(moments, key=operator.itemgetter(slice(axis)))
            }
        return moments[()]

    def _to_nodes(self, moments: list[Array]) -> Array:
        """Along the last axis, from moments of rising power to nodes."""
        xp, (*outer, length) = library(moments[0]), moments[0].shape
        paged = [xp.reshape(moment, (-1, self.per_page)) for moment in moments]
        rows = paged[0] if len(paged) == 1 else xp.concat(paged, axis=-1)
        basis = series(self, 0)[: len(moments)].reshape(rows.shape[-1], -1)
        patches = xp.reshape(
            xp.product(rows, xp.constant(basis, rows)), (*outer, -1, basis.shape[-1])
        )
        span, pages = 2 * self.halo + 1, length // self.per_page
        total = 0.0
        for k in range(span):
            part = xp.reshape(patches[..., k * PAGE : (k + 1) * PAGE], (*outer, pages * PAGE))
            before, after = (xp.filled((*outer, n * PAGE), 0.0, part) for n in (k, span - 1 - k))
            total += xp.concat([before, part, after], axis=-1)
        return total


@functools.lru_cache(maxsize=1024)
def cheapest(
    spacing: float, halo: int, rows: int, pages: tuple[int, ...], error: float, distance: float
) -> Cells:
    """Cells that keep this relative error up to this distance, in the least time.

    Fewer terms need finer cells. A term in a cell costs about as much as in four rows.
    """
    dimension = len(pages)

    def enough(order: int) -> Cells:
        growth = math.sqrt(distance**2 + 1.2 * order - 0.5)  # of each derivative over the last
        saving = 2 ** (order - 1) if dimension == 1 else 1
        width = (
            2 * (error * saving * math.factorial(order)) ** (1 / order) / (growth * dimension**0.5)
        )
        multiple = _MERGED if order == 1 else 2
        return Cells(
            spacing,
            halo,
            multiple * math.ceil(spacing * PAGE / min(width, 0.5) / multiple),
            order,
            dimension == 1,
        )

    def time(cells: Cells) -> float:
        terms = math.comb(cells.order - 1 + dimension, dimension)
        count = math.prod(along * cells.per_page for along in pages)
        # Rows get slower as their table outgrows the cache.
        return terms * (rows * (1 + count / 2**18) + (4 if cells.order > 1 else 2) * count)

    return min(map(enough, range(1, 17)), key=time)


def _from_nodes(cells: Cells) -> Array:
    """(cells, nodes): the distance of each cell in a page from each node of its patch."""
    nodes = np.arange(-cells.halo * PAGE, (cells.halo + 1) * PAGE) + 0.5
    return np.arange(cells.per_page)[:, None] * cells.width - cells.spacing * nodes


def _derivative(y: Array, power: int, order: int) -> Array:
    """A derivative of He_power(2y)·exp(-y²). Each one raises Hermite's H_k to -H_(k+1)."""
    if power < 0:  # the distribution function of exp(-y²)
        return library(y).special("ndtr", 2**0.5 * y)
    monomials = np.polynomial.hermite_e.herme2poly([0] * power + [1]) * 2.0 ** np.arange(power + 1)
    coefficients = np.r_[np.zeros(order), hermite.poly2herm(monomials)]
    return (-1) ** order * hermite.hermval(y, coefficients) * np.exp(-y * y)


@functools.lru_cache(maxsize=256)
def series(cells: Cells, power: int) -> Array:
    """(order, cells, nodes): each node's series in a cell, in offsets measured in cells."""
    y = _from_nodes(cells)
    if cells.economised:
        offsets = np.polynomial.chebyshev.chebpts1(cells.order) / 2
        values = _derivative(y.ravel() + cells.width * offsets[:, None], power, 0)
        return np.linalg.solve(np.vander(offsets, increasing=True), values).reshape(-1, *y.shape)
    terms = (
        _derivative(y, power, k) * cells.width**k / math.factorial(k) for k in range(cells.order)
    )
    return np.stack(list(terms))


@functools.lru_cache(maxsize=256)
def remainder(sources: Cells, targets: Cells) -> Array:
    """(cells, nodes): Lagrange's bound on what both series leave out, for a node of weight one."""
    around = _from_nodes(targets) + np.linspace(-0.5, 0.5, 7)[:, None, None] * (
        sources.width + targets.width
    )
    return sum(
        1.02
        * np.abs(_derivative(around, 0, c.order)).max(axis=0)
        * 2
        * (c.width / 4) ** c.order
        / math.factorial(c.order)
        for c in (sources, targets)
    )


@functools.lru_cache(maxsize=256)
def plane_remainder(cells: Cells) -> float:
    """In two dimensions, a bound on what the moments leave out, over the highest nearby node."""
    y = np.arange(-6, 6, cells.spacing)[:, None] + np.linspace(0, cells.spacing, 16)
    totals = [
        np.abs(_derivative(y, 0, k)).sum(axis=0).max() / math.factorial(k)
        for k in range(cells.order + 1)
    ]
    return float(np.dot(totals, totals[::-1]) * (cells.width / 2) ** cells.order)
