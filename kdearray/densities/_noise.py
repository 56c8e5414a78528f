"""A symmetric estimate as a centre plus the kernel's noise: draws, and points that stand for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._backend import Array, Even, Random, library
from .._engines import axis_mass
from .._inverse import Guess, invert
from .._matrices import gather
from .._quadrature import in_use
from ._meshed import fine_plan
from ._probability import choose_rows
from ._summaries import DRAWS, Nodes, draws_per_row
from ._sums import KernelSum

if TYPE_CHECKING:
    from ._symmetric import Symmetric


def draws(density: Symmetric, random: Random, size: int) -> Array:
    sums = density.sums()
    return _around(sums, random, choose_rows(random, size, sums.centres, _shares(sums)))


def nodes(density: Symmetric, fine: bool, heights: bool) -> Nodes:
    """A mesh where one can resolve the kernel, and evenly spread draws elsewhere."""
    xp, rows = library(density), density.observations.size
    # Adaptive kernels take every pair of a row and a node.
    if density.dimension > 2 or (density.dimension == 2 and density.factors is not None):
        size = (
            min(DRAWS, 4 * rows * draws_per_row(rows))
            if heights
            else 2 * rows * draws_per_row(rows)
        )
        offsets, weights = _even_draws(density, size)
        logs = density._at_offsets(offsets) if heights else None
        return density._as_nodes(offsets, weights, logs)
    plan = density._plan()
    mesh, coarseness = density._mesh(fine_plan(plan, density.dimension) if fine else plan)
    offsets, weights = mesh.nodes()
    resolved = coarseness < 3
    if not xp.surely(resolved):
        drawn, shares = _even_draws(density, weights.shape[-1])
        offsets = xp.where(resolved[..., None], offsets, drawn)
        weights = xp.where(resolved, weights, shares)
    logs = density._for_integrals(fine)._at_offsets(offsets, in_use(weights))
    return density._as_nodes(offsets, weights * xp.exp(xp.where(resolved, logs, 0.0)), logs)


def _even_draws(density: Symmetric, size: int) -> tuple[Array, Array]:
    """Offsets, and weights of one that carry the gradient in the rows' shares."""
    xp, sums = library(density), density.sums()
    even, shares = Even(xp, sums.centres, len(density.batch_shape)), _shares(sums)
    # In order along one axis, the rows are spread evenly too, and their given order is forgotten.
    order = xp.argsort(sums.centres[..., 0, :], axis=-1, stable=False)
    ordered = (
        None if shares is None else xp.take_along_axis(xp.stop_gradient(shares), order, axis=-1)
    )
    index = xp.take_along_axis(order, choose_rows(even, size, sums.centres, ordered), axis=-1)
    offsets = _around(sums, even, index)
    if shares is None:
        return offsets, xp.ones_like(offsets[..., 0, :])
    chosen = xp.take_along_axis(shares, index, axis=-1)
    return offsets, chosen / xp.stop_gradient(chosen)


def _shares(sums: KernelSum) -> Array:
    """Each row's relative part of the mass, or None if all are equal."""
    kept = sums.kept() if sums.density.chart.reflects else None
    return sums.weights if kept is None else sums.density.weights * kept


def _around(sums: KernelSum, random: Random, index: Array) -> Array:
    xp, density, operands = sums.xp, sums.density, sums.operands
    centres, scale = gather(sums.centres, index), operands.scale[..., None]
    sharpness = operands.sharpness
    sharpness = None if sharpness is None else gather(sharpness[..., None, :], index)
    noise = density.kernel.noise(random, centres.shape)
    noise = noise if sums.mix is None else xp.linalg.inv(sums.mix) @ noise
    noise *= scale if sharpness is None else scale / sharpness
    noise += centres
    if not density.chart.reflects:
        return noise
    axes = list(xp.unstack(sums.fold_inside(noise)[0], axis=-2))
    for axis, mirror in enumerate(density.chart.mirrors):
        if mirror.negative:
            shares = random.uniform(index.shape)
            axes[axis] = _cancelled(sums, axis, centres, sharpness, shares)
    return xp.stack(axes, axis=-2)


def _cancelled(
    sums: KernelSum, axis: int, centres: Array, sharpness: Array, shares: Array
) -> Array:
    """Along an axis of negative reflection, quantiles of each centre's own kernel."""
    xp, operands = sums.xp, sums.operands
    lower, upper = (end[..., axis, None] for end in sums.bounds)
    far = 9 * operands.scale[..., axis, None]
    low = xp.maximum(centres[..., axis, :] - far, lower)
    high = xp.minimum(centres[..., axis, :] + far, upper)
    sharpness = xp.ones_like(low[..., None, :]) if sharpness is None else sharpness

    def mass(x: Array, centres: Array, sharpness: Array) -> Array:
        pairs = operands._replace(centres=centres[..., None, :], sharpness=sharpness)
        start = xp.broadcast_to(lower[..., None, None, :], pairs.centres.shape)
        stop = xp.broadcast_to(x[..., None, None, :], pairs.centres.shape)
        return axis_mass(start, stop, axis, pairs, sums.spec())[..., 0, :]

    def cdf(x: Array, centres: Array, sharpness: Array, total: Array) -> Array:
        return mass(x, centres, sharpness) / total[..., 0, :]

    total = mass(high, centres, sharpness)[..., None, :]
    return invert(cdf, shares, Guess.between(low, high), centres, sharpness, total)
