"""Leave-one-out scores of a kernel estimate, in the data's own measure."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .. import _statistics
from .._backend import Array, compiled_if_needed, forbid, library
from ..kernels import Gaussian, Kernel, Polynomial, triangular

if TYPE_CHECKING:
    from ..densities import KDE, Symmetric

#: From an estimate and whether slopes are wanted: the (*batch,) loss, and its slopes or None.
#: They are derivatives in E as u becomes (I + E)·u: (*batch, d²), or (*batch, d) if uncorrelated.
Score = Callable[["KDE", bool], tuple[Array, Array]]

# Nodes on each axis, and the most points in all, where ∫f² takes quadrature.
_NODES = {1: 32, 2: 14, 3: 9}
_MAX_POINTS = 2**26
_CUBIC = Polynomial("cubic", (1, -3, 3, -1))


def loo_logpdf(f: KDE) -> Array:
    """See `KDE.loo_logpdf`."""
    return _evaluate(f, None)


def likelihood_loss(f: KDE) -> Array:
    """Minus the weighted mean of `f.loo_logpdf()`, for each member of a batch."""
    return _evaluate(f, likelihood)


def least_squares_loss(f: KDE) -> Array:
    """∫f² less twice the weighted mean of exp(`f.loo_logpdf()`), for each member of a batch.

    It estimates the integrated squared error, up to a constant.
    """
    return _evaluate(f, least_squares)


def _evaluate(f: KDE, score: Score | None) -> Array:
    if not hasattr(f, "left_out"):
        raise ValueError(
            f"Leaving one out takes a kernel estimate from kde, not a {type(f).__name__}."
        )
    return _checked(_with_others(f), score=score)


@compiled_if_needed
def _with_others(f: KDE) -> KDE:
    offsets = f.observations.offsets
    if f.observations.size > 1 / library(offsets).epsilon(offsets) * 2:
        raise ValueError("In float32, leaving one out takes at most 2²⁴ rows. Use float64.")
    alone = library(offsets).count_nonzero(f.weights, axis=-1) < 2
    message = "Leaving one out needs at least two observations of positive weight."
    return f.evolve(observations=f.observations.evolve(offsets=forbid(alone, message, offsets, 0)))


@compiled_if_needed
def _checked(f: KDE, *, score: Score | None) -> Array:
    if score is None:
        return f._guard(_left_out(f, False)[0])
    return f._guard(score(f, False)[0][..., None])[..., 0]


def _left_out(f: KDE, slopes: bool) -> tuple[Array, Array]:
    values, derivatives = f.left_out(slopes)
    values, weights = _in_data_measure(f, values, f.observations.present), f.observations.weights
    return values if weights is None else library(f).where(weights == 0, 0.0, values), derivatives


def _in_data_measure(f: KDE, log_density: Array, points: Array) -> Array:
    if f.chart.is_identity:
        return log_density
    log_jacobian = f.chart.log_jacobian(points + f.observations.origin)
    return log_density if log_jacobian is None else log_density + log_jacobian


def likelihood(f: KDE, slopes: bool) -> tuple[Array, Array]:
    values, derivatives = _left_out(f, slopes)
    weights = f.observations.weights
    loss = -_statistics.mean(values[..., None, :], weights)[..., 0]
    return loss, -_statistics.mean(derivatives, weights) if slopes else None


def least_squares(f: KDE, slopes: bool) -> tuple[Array, Array]:
    total = _squared_integral(f, slopes) - 2 * _mean_height(
        *_left_out(f, slopes), f.observations.weights
    )
    return total[..., 0], total[..., 1:] if slopes else None


def _mean_height(log_density: Array, derivatives: Array, weights: Array) -> Array:
    """The mean density, followed by its slopes if there are any."""
    xp = library(log_density)
    heights = xp.exp(log_density)[..., None, :]
    if derivatives is not None:
        heights = xp.concat([heights, heights * derivatives], axis=-2)
    return _statistics.mean(heights, weights)


def _squared_integral(f: KDE, slopes: bool) -> Array:
    """∫f² and its slopes. If it can, as the mean of the estimate with a self-convolved kernel."""
    if not f.has_slopes:
        # A search tries kernels too narrow for the mesh, and must not be refused for it.
        nodes = f._on_mesh()[0] if hasattr(f, "_on_mesh") else f._nodes()
        return _mean_height(nodes.log_heights, None, nodes.weights)
    f = f.symmetric()
    chart, smoothing = f.chart, f.smoothing
    unmapped = chart.is_identity or chart.log_jacobian(f.observations.origin) is None
    alike = f.factors is None and not any(mirror.negative for mirror in chart.mirrors)
    mirrored = any(mirror.reflects and not mirror.periodic for mirror in chart.mirrors)
    mirrored_alike = smoothing.correlation is None or not mirrored
    parts = _self_convolution(f.kernel, f.dimension)
    if not (unmapped and alike and mirrored_alike and parts):
        return _by_quadrature(f, slopes)
    total = 0.0
    for share, kernel, factor in parts:
        sums = (
            f.evolve(kernel=kernel)
            .with_trial(factor * smoothing.bandwidth, smoothing.correlation)
            .sums()
        )
        total = total + share * _mean_height(*sums.scores(sums.centres, slopes), sums.weights)
    return total


def _self_convolution(kernel: Kernel, dimension: int) -> list[tuple[float, Kernel, float]]:
    """K * K as Σ share·(kernel at factor·bandwidth), or nothing if it has no such form."""
    if kernel == triangular and dimension == 1:  # the cubic B-spline
        ratio = triangular.radius / _CUBIC.radius
        return [(4 / 3, _CUBIC, 2 * ratio), (-1 / 3, _CUBIC, ratio)]
    convolved = kernel.convolved if isinstance(kernel, Polynomial) else kernel
    return [] if convolved is None else [(1.0, convolved, math.sqrt(2))]


def _by_quadrature(f: Symmetric, slopes: bool) -> Array:
    """∫f² is the mean of f over draws from f, and those are a centre plus the kernel's noise."""
    sums, size, dimension = f.sums(), f.observations.size, f.dimension
    if dimension not in _NODES or size * _NODES[dimension] ** dimension > _MAX_POINTS:
        raise ValueError(
            "For this estimate ∫f² takes quadrature, which is limited to 3 dimensions and "
            f'{_MAX_POINTS:,} points. Use the likelihood ("likelihood-cv") instead.'
        )
    xp, operands = sums.xp, sums.operands
    nodes, shares = (xp.constant(x, sums.centres) for x in _kernel_nodes(f.kernel, dimension))
    noise = operands.scale[..., None] * (
        nodes if sums.mix is None else xp.linalg.inv(sums.mix) @ nodes
    )
    noise = (
        noise[..., None]
        if f.factors is None
        else noise[..., None] / operands.sharpness[..., None, None, :]
    )
    draws = xp.reshape(sums.centres[..., None, :] + noise, (*f.batch_shape, dimension, -1))
    points, signs = sums.fold_inside(draws)
    values, derivatives = sums.scores(points, slopes)
    weights = xp.reshape(shares[:, None] * f.weights[..., None, :], signs.shape) * signs
    if (log_mass := sums.log_mass()) is not None:
        weights = weights / xp.exp(log_mass)
    return _mean_height(
        _in_data_measure(f, values, points), 2 * derivatives if slopes else None, weights
    )


@functools.cache
def _kernel_nodes(kernel: Kernel, dimension: int) -> tuple[Array, Array]:
    """(d, nodes) in units of the kernel's profile, and their shares of its mass."""
    if isinstance(kernel, Gaussian):
        nodes, shares = np.polynomial.hermite_e.hermegauss(_NODES[dimension])
    else:
        half, shares = np.polynomial.legendre.leggauss(_NODES[dimension] // 2)
        nodes = np.concatenate([half - 1, half + 1]) / 2
        shares = np.tile(shares, 2) * kernel.pdf(nodes * kernel.radius)
    index = np.array(list(itertools.product(range(len(nodes)), repeat=dimension))).T
    return nodes[index], (shares / shares.sum())[index].prod(axis=0)
