"""Marginals and conditionals: reading the request, for any kind of density."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._backend import Array, as_coordinates, compiled, forbid, library, match, move, prevailing

if TYPE_CHECKING:
    from ._density import Density


def marginal(density: Density, axes: Any) -> Density:
    single, (kept,) = (
        density.layout.is_key(axes),
        density.layout.groups([axes], density.chart.columns),
    )
    if len(kept) == 1 and not density.chart.has_axes:
        return density.part(axes if single else next(iter(axes)))
    density._needs_axes("marginal of several")
    layout = density.layout.along(kept, single or density.layout.scalar)
    if kept != tuple(range(density.chart.columns)):
        density = _marginal(density, axes=kept)
    return density.evolve(layout=layout)


@compiled
def _marginal(density: Density, *, axes: tuple[int, ...]) -> Density:
    return density._marginal(axes)


def conditional(density: Density, values: Mapping[Any, Any]) -> Density:
    density._needs_axes("conditional")
    if not isinstance(values, Mapping):
        raise ValueError(f"Give the condition as {{column: value}}, not {type(values).__name__}.")
    columns, batch = density.chart.columns, density.batch_shape
    axes = density.layout.positions(list(values), columns)
    if len(axes) == columns:
        raise ValueError("The condition fixes every column, which leaves no density. Use `pdf`.")
    given = [as_coordinates(value, "the condition") for value in values.values()]
    if any(value.shape not in ((), batch) for value in given):
        raise ValueError(
            "Each value of the condition is one number"
            + (f", or one for each member: {batch}." if batch else ". For several, use jax.vmap.")
        )
    model = prevailing(*given)
    xp, given = library(model), [move(value, model) for value in given]
    stacked = xp.stack([xp.broadcast_to(match(x, model), batch) for x in given], axis=-1)
    result = _possible(*density.beside(model)._conditional(axes, stacked[..., None]))
    kept = others(axes, columns)
    return result.evolve(layout=density.layout.along(kept, scalar=len(kept) == 1))


@compiled
def _possible(density: Density, log_height: Array) -> Density:
    bad = ~(log_height[..., 0] > -math.inf)
    message = (
        "The density is zero at the condition, so there is nothing to normalise. Give a value "
        "inside the support that a kernel reaches, or use the Gaussian kernel."
    )
    return density.map_arrays(lambda array: forbid(bad, message, array, 0))


def others(axes: tuple[int, ...], count: int) -> tuple[int, ...]:
    return tuple(k for k in range(count) if k not in axes)
