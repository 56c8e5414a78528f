"""Direct sums between small groups of nearby points, for engines that skip far groups.

Everything here takes one member at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backend import Array, library
from ..kernels import Gaussian
from ._differences import difference_sums
from ._problem import Operands, Spec, Sums
from ._products import Products

#: Centres in a leaf, and queries in a block.
LEAF, BLOCK = 128, 32


class Groups(NamedTuple):
    """Points cut into groups of equal size. The last is filled up with copies."""

    points: Array  # (groups, d, size)
    rows: Array  # (groups, size): where each came from
    live: Array  # (groups, size): false for copies

    @staticmethod
    def of(points: Array, order: Array, count: Array | int, size: int) -> Groups:
        """The first `count` of (d, rows) points in this order."""
        xp = library(points)
        slots = xp.reshape(xp.count_up(-(-order.shape[0] // size) * size, order), (-1, size))
        rows = xp.look_up(order, xp.minimum(slots, count - 1))
        return Groups(xp.moveaxis(xp.look_up(points, rows), 0, 1), rows, slots < count)

    def gather(self, columns: Array) -> Array:
        """(c, rows) weights as (groups, c, size)."""
        xp = library(columns)
        return xp.moveaxis(xp.where(self.live, xp.look_up(columns, self.rows), 0.0), 0, 1)

    def scatter(self, sums: Sums, like: Array) -> Sums:
        """Sums for each slot of the groups, back in the rows of `like`."""
        xp = library(like)
        rows = xp.reshape(xp.where(self.live, self.rows, like.shape[-1]), (1, -1))
        return Sums.empty(sums.values.shape[1], like).put(rows, sums)


def heaviest(leaves: Groups, operands: Operands, spec: Spec) -> tuple[Array, Array]:
    """Each leaf's heaviest centres, (leaves, d, few), and the log of a weight that they all reach.

    Where rows leave themselves out it takes two, so that one is left for every query.
    """
    xp = library(leaves.points)
    weights = leaves.gather(operands.common_weights()[0, ...])[:, 0, :]
    slots = xp.count_up(LEAF, weights)
    # Among equals, one near the middle stands best for the leaf.
    ranking = weights * xp.constant(1 - 1e-5 * np.abs(np.arange(LEAF) - LEAF / 2), weights)
    best = xp.argmax(ranking, axis=-1, keepdims=True)
    if spec.leave_out:
        second = xp.argmax(xp.where(slots == best, -1.0, ranking), axis=-1, keepdims=True)
        best = xp.concat([best, second], axis=-1)
    return xp.take_rows(leaves.points, best), xp.log(xp.min(xp.take_rows(weights, best), axis=-1))


class Tiles:
    """Adds up the tiles between chosen blocks of queries and leaves of centres."""

    def __init__(self, blocks: Groups, leaves: Groups, operands: Operands, spec: Spec) -> None:
        self.xp, self.operands, self.spec = library(blocks.points), operands, spec
        self.targets, self.sources = (leaves, blocks) if spec.transposed else (blocks, leaves)
        columns = operands.common_weights() if operands.columns is None else operands.columns
        self.columns = self.sources.gather(columns[0, ...])
        self.offsets = (
            -self.xp.look_up(operands.level[0, :], blocks.rows) if spec.transposed else None
        )
        # A compiler fuses differences into one pass. Without one, each axis takes four.
        self.by_products = (
            not self.xp.traces and isinstance(spec.kernel, Gaussian) and len(spec.mirrors) > 1
        )
        #: How many tiles `add` should be given at a time.
        self.at_once = 128 if self.xp.traces else 1024

    def empty(self) -> Sums:
        """Sums for every slot of the targets' groups."""
        return Sums.empty(
            len(self.spec.terms), self.xp.reshape(self.targets.points[:, 0, :], (1, 1, -1))
        )

    def add(self, total: Sums, block: Array, leaf: Array, live: Array) -> Sums:
        xp = self.xp
        target, source = (leaf, block) if self.spec.transposed else (block, leaf)
        at_once = max(2 * xp.tile_size(1) // (LEAF * BLOCK * (1 if self.by_products else 2)), 1)
        found = xp.map_blocks(self._sums, (target, source, live), at_once, axis=0)

        # Tiles of one target are merged first, which also keeps float32 from drifting.
        count, terms, size = found.values.shape
        order = xp.argsort(target, stable=False)
        owners = xp.take(target, order)
        first = xp.searchsorted(owners, target)
        slots = first[:, None] * size + xp.count_up(size, first)
        merged = Sums.empty(terms, xp.reshape(found.shift, (1, 1, -1)))
        shift = xp.scatter_max(merged.shift[0, :], slots, found.shift)
        values = found.relative_to(xp.look_up(shift, slots))
        sums = [
            xp.scatter_add(merged.values[0, k, :], slots, values[:, k, :]) for k in range(terms)
        ]
        leads = xp.searchsorted(owners, owners) == xp.count_up(count, owners)
        rows = xp.where(leads, owners, self.targets.rows.shape[0])[:, None] * size
        rows = xp.reshape(rows + xp.count_up(size, rows), (1, -1))
        return total.put(
            rows, total.take(rows).plus(Sums(xp.stack(sums)[None, ...], shift[None, :]))
        )

    def _sums(self, target: Array, source: Array, live: Array) -> Sums:
        xp, count = self.xp, target.shape[0]
        scale, mix = (
            None if x is None else xp.broadcast_to(x, (count, *x.shape[1:]))
            for x in (self.operands.scale, self.operands.mix)
        )
        operands = self.operands._replace(scale=scale, mix=mix)
        targets = xp.take(self.targets.points, target, axis=0)
        sources, columns, offsets = [
            None if x is None else xp.take(x, source, axis=0)
            for x in (self.sources.points, self.columns, self.offsets)
        ]
        sums = None
        if self.by_products:
            products = Products(sources, columns, offsets, targets[:, :, :1], operands, self.spec)
            features = products.target_features(targets)
            if products.accurate(features):
                sums = products.terms(
                    features, products.tile(features, products.moments, products.features)
                )
        if sums is None:
            sums = difference_sums(targets, sources, columns, offsets, operands, self.spec)
        if xp.surely(live):
            return sums
        return Sums(
            xp.where(live[:, None, None], sums.values, 0.0),
            xp.where(live[:, None], sums.shift, -xp.largest(sums.shift)),
        )
