"""A factor on the bandwidth for each observation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _statistics
from .._backend import Array, as_floats, compiled, compiled_if_needed, forbid, library
from .._quadrature import Table
from ..kernels import gaussian

if TYPE_CHECKING:
    from ._kernel import KDE
    from ._smoothing import Smoothing
    from ._symmetric import Symmetric


@compiled_if_needed
def square_root_law(fixed: Symmetric) -> Array:
    """Abramson's (1982) factors: the pilot density to the power -½, at a geometric mean of one."""
    sums = fixed.sums()
    logs = sums.log_density(sums.centres)
    return library(logs).exp((_statistics.mean(logs[..., None, :], sums.weights) - logs) / 2)


def read_factors(adaptive: Any, shape: tuple[int, ...]) -> Array:
    factors = as_floats(adaptive, "`adaptive`")
    if factors.shape not in (shape, shape[-1:]):
        raise ValueError(
            f"`adaptive` has shape {factors.shape}. Give True, False, or one factor for each "
            f"observation: {shape}."
        )
    return factors


@compiled
def checked_factors(density: KDE, factors: Array) -> Array:
    xp, weights = library(factors), density.weights
    factors = xp.where(weights == 0, 1.0, factors)
    message = "Adaptive factors must be positive and finite, but {count} of them are not."
    return forbid(~((factors > 0) & (factors < math.inf)), message, factors, 1)


def checked_range(smoothing: Smoothing, factors: Array) -> Smoothing:
    """Kernels are weighted by their heights, and the lowest must not underflow."""
    xp = library(factors)
    logs = smoothing.width.shape[-1] * xp.log(factors)
    lost = xp.max(logs, axis=-1) - xp.min(logs, axis=-1) > 0.9 * math.log(xp.largest(logs))
    message = (
        "The adaptive factors differ so much that the kernels' heights span more than the float "
        "type can hold. Use float64, fewer columns, or factors that are closer together."
    )
    return smoothing.evolve(width=forbid(lost, message, smoothing.width, 0))


def tail(density: Symmetric, upper: bool) -> Callable[[Array], Array]:
    """`Density._tail`. A kernel's mass costs ten times its height, so many points read a table."""
    xp = library(density)

    def by_pairs(offsets: Array) -> Array:
        points = offsets[..., None, :]
        far = xp.full_like(points, math.inf)
        return density._box_mass(*((points, far) if upper else (-far, points)))

    # With fixed shapes a mesh is always at its largest, and then the slower way.
    if xp.traces or density.batch_shape or density.kernel != gaussian:
        return by_pairs
    mesh, coarseness = density._mesh(density._plan())
    nodes = mesh.order * mesh.edges[0].shape[-1]
    tables: list[Table] = []

    def either(offsets: Array) -> Array:
        if not tables and xp.surely(coarseness <= 1) and nodes < 10 * offsets.shape[-1]:
            tables.append(density._table().integrated(0, upper))
        if not tables:
            return by_pairs(offsets)
        masses = tables[0].at(offsets[None, :])[None, :]

        def exactly(index: Array, masses: Array) -> Array:
            return xp.put_rows(masses, index, by_pairs(xp.take(offsets, index[0, :]))[None, :])

        # The table's error is absolute.
        far = masses * density.tolerance < 16 * xp.epsilon(masses)
        return xp.over_selected(far, exactly, masses, offsets.shape[-1])[0, :]

    return either
