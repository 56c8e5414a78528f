"""A density's values on a regular grid: reading the request, and laying out the nodes."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, as_floats, compiled_if_needed, forbid, library, match

if TYPE_CHECKING:
    from ._density import Density

#: The most values that one grid may hold, over all members of a batch.
MAX_VALUES = 2**28
# For each dimension, the fewest and the most nodes that an axis gets by default.
_DEFAULT_SIZES = {1: (512, 2**20), 2: (128, 2048), 3: (48, 192)}


def grid(
    density: Density, size: Any, bounds: Any, tolerance: float
) -> tuple[tuple[Array, ...], Array]:
    dimension = density.dimension
    if dimension > 3:
        raise ValueError(
            f"Grids have at most 3 axes, but this density has {dimension}. "
            "Call pdf on the points that you need."
        )
    sizes = _read_sizes(size, dimension)
    _check_count(sizes or (), density)  # before any pass over the data
    given = _read_bounds(bounds, dimension)
    density = density.beside(given)
    like = density.first_array()
    ends = match(given, like)
    if not library(given).readable(given) or library(given).count(library(given).isnan(given)):
        ends = _completed(density, ends, sizes=sizes or (_DEFAULT_SIZES[dimension][1],) * dimension)
    sizes = sizes or _resolving_sizes(density, ends)
    _check_count(sizes, density)
    return _on_grid(density._for_picture(tolerance), _checked(ends), sizes=sizes)


def _check_count(sizes: tuple[int, ...], density: Density) -> None:
    if (total := math.prod(sizes) * math.prod(density.batch_shape)) > MAX_VALUES:
        raise ValueError(
            f"This grid would hold {total:,} values, and the limit is {MAX_VALUES:,}. "
            "Use a smaller size, or take the batch or the bounds in parts."
        )


def _read_sizes(size: Any, dimension: int) -> tuple[int, ...] | None:
    if size is None:
        return None
    sizes = tuple(size) if np.ndim(size) else (size,) * dimension
    if len(sizes) != dimension or not all(
        isinstance(s, numbers.Integral) and int(s) > 1 for s in sizes
    ):
        raise ValueError(
            f"The size must be a whole number of at least 2, or {dimension} of them, not {size!r}."
        )
    return tuple(map(int, sizes))


def _read_bounds(bounds: Any, dimension: int) -> Array:
    """(dimension, 2), with NaN wherever the default is wanted."""
    if bounds is None:
        return np.full((dimension, 2), np.nan)
    given = as_floats(bounds, "the bounds")
    if given.shape not in ((2,), (dimension, 2)):
        raise ValueError(f"The bounds must be (lo, hi), or {dimension} such pairs, not {bounds!r}.")
    return library(given).broadcast_to(given, (dimension, 2))


@compiled_if_needed
def _completed(density: Density, ends: Array, *, sizes: tuple[int, ...]) -> Array:
    """Fill in bounds that hold the mass, and that reach the support's own where those are near."""
    xp = library(ends)
    mass = xp.stop_gradient(density)._extent(sizes)
    support = xp.constant(density.chart.frame, ends)
    near = xp.abs(support - mass) <= mass[:, 1:] - mass[:, :1]
    return xp.where(xp.isnan(ends), xp.where(near, support, mass), ends)


@compiled_if_needed
def _checked(ends: Array) -> Array:
    width = ends[:, 1] - ends[:, 0]
    message = (
        "The bounds of a grid must be finite, with the lower one first. Check `bounds`. If you "
        "gave none, the density is narrower than the gap between floats there: centre the data."
    )
    return forbid(~((width > 0) & (width < math.inf)), message, ends, 1)


def _resolving_sizes(density: Density, ends: Array) -> tuple[int, ...]:
    fewest, most = _DEFAULT_SIZES[density.dimension]
    # A batch shares what a single density could have.
    most = max(
        fewest, int(most / max(math.prod(density.batch_shape), 1) ** (1 / density.dimension))
    )
    xp = library(ends)
    nodes = xp.stop_gradient((ends[:, 1] - ends[:, 0]) / density._finest_step())
    if not xp.readable(nodes):
        return (fewest,) * density.dimension
    return tuple(int(min(max(fewest, needed + 2), most)) for needed in xp.to_numpy(nodes))


@compiled_if_needed
def _on_grid(
    density: Density, ends: Array, *, sizes: tuple[int, ...]
) -> tuple[tuple[Array, ...], Array]:
    xp = library(ends)
    axes = []
    for axis, size in enumerate(sizes):
        lo, hi = ends[axis, 0], ends[axis, 1]
        rank = xp.astype(xp.count_up(size, ends), ends.dtype)
        axes.append(xp.where(rank == size - 1, hi, lo + rank * ((hi - lo) / (size - 1))))
    nodes = xp.reshape(xp.stack(xp.meshgrid(*axes, indexing="ij")), (len(sizes), -1))
    values = xp.exp(density._logpdf(density.chart.from_frame(nodes)))
    return tuple(axes), xp.reshape(values, (*density.batch_shape, *sizes))
