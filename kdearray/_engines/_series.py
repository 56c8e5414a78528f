"""The Gaussian expansion in one dimension, by power series on both sides of the lattice.

A matrix product takes the lattice to a series in each cell, which Horner's rule evaluates.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array
from ._cells import PAGE, Cells, Frame, cheapest, remainder, series
from ._costs import series_cost
from ._problem import Operands, Spec, Term
from ._window import Expansion, Reader, Window


class _Read(NamedTuple):
    values: Array
    doubt: Array


class Series(Expansion):
    def __init__(self, operands: Operands, spec: Spec) -> None:
        super().__init__(operands, spec)
        self.page = PAGE * self.spacing
        self.halo = math.ceil((self.stencil - self.spacing / 2) / self.page)
        self.sources, self.targets = operands.centres.shape[-1], operands.queries.shape[-1]

    def widest(self) -> float:
        # A window whose size is fixed in advance costs as much when it is empty.
        share = 0.5 if self.xp.traces else 4
        return min(self.margin + share * max(self.sources + self.targets, 4096) ** 0.5, 4096)

    def cost(self) -> float:
        return series_cost(self.operands, self.spec)

    def fit(self, half: list[float]) -> tuple[float, ...]:
        return (math.ceil(2 * half[0] / self.page) * self.page / 2,)

    def nodes(self, window: Window) -> int:
        return round(2 * window.half[0] / self.spacing) + 2 * self.halo * PAGE

    def spread(self, window: Window, points: Array, columns: Array, wanted: Array) -> Array:
        if wanted is not None:
            columns = self.xp.where(wanted[:, None, :], columns, 0.0)
        return self._plan(window)[0].spread(Frame.of(self, window, points), points, columns)

    def reader(self, window: Window, lattice: Array, terms: tuple[Term, ...]) -> Reader:
        xp, (source_cells, cells) = self.xp, self._plan(window)
        frame = Frame.of(self, window)
        (pages,), length = frame.pages, (2 * self.halo + 1) * PAGE
        if self.spec.cumulative:
            by_page = xp.sum(xp.reshape(lattice, (lattice.shape[0], -1, PAGE)), axis=-1)
            passed = xp.cumulative_sum(by_page, axis=-1, include_initial=True)
            lattice, passed = lattice / passed[:, -1:, None], passed[:, :pages] / passed[:, -1:]
        nearby = xp.indices(PAGE * np.arange(pages)[:, None] + np.arange(length), lattice)
        patches = [
            xp.reshape(xp.look_up(x, nearby), (-1, length)) for x in xp.unstack(lattice, axis=1)
        ]

        def on_cells(patches: Array, matrix: Array) -> Array:
            return xp.product(patches, xp.constant(matrix.T, lattice))

        tables = [
            [
                on_cells(patches[k % len(patches)], matrix)
                for matrix in series(cells, factor.power + factor.order)
            ]
            for k, (factor,) in enumerate(terms)
        ]
        if self.spec.cumulative:
            tables[0][0] += xp.reshape(passed, (-1, 1))
            # Series hold their relative error until a kernel has only 1e-12 of its mass left.
            doubt = xp.full_like(tables[0][0], 1e-12 * self.error)
        else:
            doubt = on_cells(xp.abs(patches[0]), remainder(source_cells, cells))
        tables = [[xp.reshape(table, (-1,)) for table in term] for term in tables]
        middles = xp.constant((np.arange(pages) + 0.5 - pages / 2) * self.page, lattice)
        unseen = (
            window.unseen(middles[None, None, :], (self.page + cells.width) / 2, 2 * cells.width)
            + self.lost
        )
        doubt = xp.reshape(doubt + xp.reshape(unseen, (-1, 1)), (-1,))

        def block(points: Array) -> _Read:
            index, offsets = cells.locate(points, frame)
            values = []
            for coefficients in tables:
                value = xp.look_up(coefficients[-1], index)
                for coefficient in coefficients[-2::-1]:
                    value *= offsets[0]
                    value += xp.look_up(coefficient, index)
                values.append(value[:, None, :])
            joined = values[0] if len(values) == 1 else xp.concat(values, axis=1)
            return _Read(joined, xp.look_up(doubt, index))

        size = max(xp.rows_at_once // lattice.shape[0], 1024)
        return lambda points, wanted: xp.map_blocks(block, (points,), size)

    def _plan(self, window: Window) -> tuple[Cells, Cells]:
        """The cells for sources and for targets."""
        pages = (round(2 * window.half[0] / self.page),)
        distance = 0.9 if self.spec.for_picture else 7.0
        targets = cheapest(
            self.spacing,
            self.halo,
            max(self.targets, self.sources // 50),
            pages,
            0.08 * self.error,
            distance,
        )
        error = 0.7 * self.error / (1 + targets.width)  # the bound varies over a target's cell
        return cheapest(self.spacing, self.halo, self.sources, pages, error, distance), targets
