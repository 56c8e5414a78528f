"""The Gaussian expansion in two and three dimensions, by matrix products over tiles.

Points are sorted into small tiles. Those of one tile share a patch of the lattice, and as the
kernel is a product over axes, a block of them reaches the whole patch in one matrix product.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from .._backend import Array, library
from ._cells import PAGE, Cells, Frame, cheapest, plane_remainder
from ._costs import lattice_cost
from ._problem import Operands, Spec, Term
from ._ragged import over_ragged
from ._window import Expansion, Reader, Window

T = TypeVar("T")


class _Blocks(NamedTuple):
    """Blocks of points, each from one tile."""

    rows: Array  # (blocks, size): where each point came from, or past the end for padding
    offsets: Array  # (blocks, d, size), from the tile's middle
    corner: Array  # (blocks,): the first node of the tile's patch


class Lattice(Expansion):
    """Takes one member at a time."""

    def __init__(self, operands: Operands, spec: Spec) -> None:
        super().__init__(operands, spec)
        _, self.dimension, count = operands.centres.shape
        self.rows = count + operands.queries.shape[-1]
        self.halo = math.ceil(self.stencil / self.spacing - 0.5)
        #: Tiles and patches, in nodes along each axis.
        self.tile = PAGE
        self.patch = self.tile + 2 * self.halo
        self.width = self.tile * self.spacing
        positions = (np.arange(self.patch) - (self.patch - 1) / 2) * self.spacing
        self.positions = self.xp.constant(positions[:, None], operands.centres)

    def widest(self) -> float:
        most = min(max(16 * self.rows, 2**22), 2**26)
        nodes = min((32 if self.xp.traces else 128) * self.rows + 2**17, most)
        if self.spec.for_picture and self.xp.traces:  # a wider window could not be resolved
            nodes = min(nodes, self.operands.queries.shape[-1] * 2**self.dimension // 3 + 2**14)
        return max((nodes ** (1 / self.dimension) - self.patch) * self.spacing / 2, 2 * self.margin)

    def cost(self) -> float:
        return lattice_cost(self.operands, self.spec, self.patch)

    def fit(self, half: list[float]) -> tuple[float, ...]:
        return tuple(math.ceil(2 * h / self.width) * self.width / 2 for h in half)

    def nodes(self, window: Window) -> int:
        return math.prod(self._shape(window))

    def spread(self, window: Window, points: Array, columns: Array, wanted: Array) -> Array:
        xp, count = self.xp, 1 if columns is None else columns.shape[1]
        if cells := self._cells(window):
            lattice = cells.spread(Frame.of(self, window, points), points, columns)
            extra = cells.halo * PAGE - self.halo
            kept = [slice(extra, extra + size) for size in self._shape(window)]
            return xp.reshape(lattice[:, :, kept[0], kept[1]], (1, count, -1))
        factor = (self.spacing * math.sqrt(2 / math.pi)) ** self.dimension
        factor /= points.shape[-1] if columns is None else 1
        within = self._patch_nodes(window, points)

        def to_patches(rows: Array, offsets: Array) -> Array:
            first, *middle, last = (
                self._profile(offsets, axis)[1] for axis in range(self.dimension)
            )
            live = xp.astype(rows < points.shape[-1], points.dtype)[:, None, :] * factor
            if columns is not None:
                index = xp.minimum(rows, points.shape[-1] - 1)
                live = live * xp.moveaxis(xp.look_up(columns[0, ...], index), 0, 1)
            for axis in [live, *middle]:
                first = _outer(axis, first) if axis is live else _outer(first, axis)
            return xp.reshape(xp.product(first, last.mT), (rows.shape[0], count, -1))

        def add(blocks: _Blocks, lattice: list[Array]) -> list[Array]:
            patches = xp.map_blocks(to_patches, blocks[:2], self._at_once(blocks), axis=0)
            if patches.dtype == xp.float32:  # add up a tile's blocks first, or ties would drift
                same = blocks.corner[:, None] == blocks.corner
                earlier = xp.tril(xp.ones_like(same), k=-1)
                leads = same & ~xp.any(same & earlier, axis=1, keepdims=True)
                merged = xp.astype(leads, patches.dtype) @ xp.reshape(patches, (same.shape[0], -1))
                patches = xp.reshape(merged, patches.shape)
            index = blocks.corner[:, None] + within
            return [xp.scatter_add(old, index, patches[:, k, :]) for k, old in enumerate(lattice)]

        # Zeros cost nothing until they are touched, and most nodes never are.
        like = {"dtype": points.dtype, **xp.place(points)}
        blank = [xp.zeros(self.nodes(window), **like) for _ in range(count)]
        whitened = self.operands.whiten(points - window.anchor)
        filled = self._over_blocks(window, whitened, wanted, add, blank)
        return (filled[0][None, :] if count == 1 else xp.stack(filled))[None, ...]

    def reader(self, window: Window, lattice: Array, terms: tuple[Term, ...]) -> Reader:
        xp, within = self.xp, self._patch_nodes(window, lattice)
        cells = self._cells(window)
        rows, rim = (len(terms) + 1, 2 * cells.width) if cells else (len(terms), 1e-3)
        keys = [(k % lattice.shape[1], *(f.power for f in term)) for k, term in enumerate(terms)]

        def from_patches(offsets: Array, corner: Array) -> Array:
            blocks, _, size = offsets.shape
            patches = xp.look_up(lattice[0, ...], corner[:, None] + within)
            profiles = [
                _hermite(*self._profile(offsets, axis), max(key[axis + 1] for key in keys))
                for axis in range(self.dimension)
            ]
            # Axes are summed out from the first, and terms share what they have in common.
            partial: dict[tuple[int, ...], Array] = {
                (column,): patches[column, ...] for column in range(lattice.shape[1])
            }
            for axis, factors in enumerate(profiles):
                for key in dict.fromkeys(key[: axis + 2] for key in keys):
                    rest, factor = partial[key[:-1]], factors[key[-1]]
                    if axis == 0:
                        partial[key] = xp.product(
                            xp.reshape(rest, (blocks, self.patch, -1)).mT, factor
                        )
                    else:
                        rest = xp.reshape(rest, (blocks, self.patch, -1, size))
                        partial[key] = xp.contract(rest, factor)
            found = [partial[key] for key in keys]
            if cells:
                highest = xp.max(patches[0, ...], axis=-1)[:, None, None]
                found.append(xp.broadcast_to(plane_remainder(cells) * highest, found[0].shape))
            return xp.concat(found, axis=1)

        def fill(blocks: _Blocks, values: Array) -> Array:
            found = xp.map_blocks(from_patches, blocks[1:], self._at_once(blocks), axis=0)
            found = xp.reshape(xp.moveaxis(found, 1, 0), (1, rows, -1))
            return xp.put_rows(values, xp.reshape(blocks.rows, (1, -1)), found)

        def read(points: Array, wanted: Array) -> tuple[Array, Array]:
            whitened = self.operands.whiten(points - window.anchor)
            blank = xp.filled((1, rows, points.shape[-1]), 0.0, points)
            values = self._over_blocks(window, whitened, wanted, fill, blank)
            doubt = xp.map_blocks(
                lambda y: window.unseen(y, 0.0, rim), (whitened,), xp.rows_at_once
            )
            return values[:, : len(terms), :], doubt + (
                self.lost + xp.sum(values[:, len(terms) :, :], axis=1)
            )

        return read

    def _cells(self, window: Window) -> Cells | None:
        """A picture of a plane needs so few digits that moments are quicker than sorting."""
        count = self.operands.centres.shape[-1]
        pages = tuple(round(2 * half / self.width) for half in window.half)
        if not self.spec.for_picture or self.dimension > 2 or count < 100 * math.prod(pages):
            return None
        return cheapest(self.spacing, -(-self.halo // PAGE), count, pages, 0.5 * self.error, 0.0)

    def _over_blocks(
        self,
        window: Window,
        whitened: Array,
        wanted: Array,
        step: Callable[[_Blocks, T], T],
        state: T,
    ) -> T:
        """Apply `step` to blocks of the wanted points that lie in the window."""
        xp, (_, _, length) = self.xp, whitened.shape
        tiles = [round(2 * half / self.width) for half in window.half]
        total = math.prod(tiles)
        grid = np.indices(tiles).reshape(self.dimension, -1)
        middles = xp.constant((grid + 0.5) * self.width - np.array(window.half)[:, None], whitened)
        corners = xp.indices(np.ravel_multi_index(grid * self.tile, self._shape(window)), whitened)

        def tile_of(points: Array, wanted: Array) -> Array:
            key, inside = 0.0, True if wanted is None else wanted[0, :]
            for axis, half in enumerate(window.half):
                along = xp.floor((points[0, axis, :] + half) * (1 / self.width))
                key, inside = (
                    key * tiles[axis] + along,
                    inside & (along >= 0) & (along < tiles[axis]),
                )
            return xp.as_index(xp.where(inside, key, float(total)))

        keys = xp.map_blocks(tile_of, (whitened, wanted), xp.rows_at_once)
        order = xp.order_by(keys, total + 1)
        counts = xp.scatter_add(xp.indices(np.zeros(total + 1), keys), keys, xp.ones_like(keys))[
            :-1
        ]
        starts = xp.cumulative_sum(counts) - counts
        size = self._block_size(length)

        def run(tile: Array, rank: Array, state: T) -> T:
            slot = rank[:, None] * size + xp.count_up(size, rank)
            live = slot < xp.look_up(counts, tile)[:, None]
            rows = xp.look_up(
                order, xp.minimum(xp.look_up(starts, tile)[:, None] + slot, length - 1)
            )
            offsets = xp.look_up(whitened[0, ...], rows) - xp.look_up(middles, tile)[:, :, None]
            offsets = xp.moveaxis(xp.where(live, offsets, 0.0), 0, 1)
            return step(
                _Blocks(xp.where(live, rows, length), offsets, xp.look_up(corners, tile)), state
            )

        each = max(self.patch**self.dimension, size * self.patch ** (self.dimension - 1))
        at_once = 2 ** (19 if xp.traces else 21) // each
        if xp.accelerated:  # each round waits for the host, but merging blocks is quadratic
            at_once = min(2**25 // each, 2048)
        return over_ragged((counts + size - 1) // size, run, state, at_once)

    def _block_size(self, length: int) -> int:
        """Larger blocks share a patch among more points, but leave more of them empty."""
        return min(
            max(2 ** round(math.log2(length / 1000)), 16), 256 if self.dimension == 2 else 64
        )

    def _at_once(self, blocks: _Blocks) -> int:
        pairs = blocks.rows.shape[1] * self.patch ** (self.dimension - 1)
        return max((2 if self.dimension == 3 else 1) * self.xp.tile_size(1) // pairs, 1)

    def _shape(self, window: Window) -> list[int]:
        return [round(2 * half / self.spacing) + 2 * self.halo for half in window.half]

    def _patch_nodes(self, window: Window, like: Array) -> Array:
        """The nodes of a patch, counted from its corner."""
        nodes = np.indices((self.patch,) * self.dimension).reshape(self.dimension, -1)
        return self.xp.indices(np.ravel_multi_index(nodes, self._shape(window)), like)

    def _profile(self, offsets: Array, axis: int) -> tuple[Array, Array]:
        """(blocks, nodes, size): each point's distance y from each node, and exp(-y²)."""
        apart = offsets[:, axis, None, :] - self.positions
        exponent = -apart
        exponent *= apart
        return apart, self.xp.exp(exponent)


def _outer(slow: Array, fast: Array) -> Array:
    product = slow[:, :, None, :] * fast[:, None, :, :]
    return library(product).reshape(product, (product.shape[0], -1, product.shape[-1]))


def _hermite(apart: Array, profile: Array, power: int) -> list[Array]:
    """He_k(2·apart)·profile, for k up to `power`."""
    found = [profile]
    for k in range(power):
        raised = 2 * apart * found[k]
        found.append(raised - k * found[k - 1] if k else raised)
    return found
