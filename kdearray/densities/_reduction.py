"""Marginals, conditionals and moments of a symmetric estimate, in closed form where possible."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from .. import _statistics
from .._backend import Array, library
from .._matrices import block, pick, split_covariance
from ..boundary import Box
from . import _summaries
from ._columns import others
from ._smoothing import Smoothing

if TYPE_CHECKING:
    from ._symmetric import Symmetric


def marginal(density: Symmetric, axes: tuple[int, ...]) -> Symmetric:
    dropped, result = others(axes, density.dimension), density._along(axes)
    if not any(density.chart.mirrors[k].negative for k in dropped):
        return result
    return result._tilted(library(density).log(density._along(dropped).sums().kept()))[0]


def conditional(
    density: Symmetric, axes: tuple[int, ...], offsets: Array
) -> tuple[Symmetric, Array]:
    """Each kernel is weighted by its height at the condition. A Gaussian also moves and narrows."""
    xp, kept = library(density), others(axes, density.dimension)
    given, result = density._along(axes), density._along(kept)
    if density.smoothing.correlation is not None:
        correlation, sigma = density.smoothing.correlation, density.smoothing.bandwidth[..., None]
        across = block(correlation, kept, axes)
        slope = across @ xp.linalg.inv(block(correlation, axes, axes))
        apart = (offsets - given.observations.present) / pick(sigma, axes)
        rows = result.observations
        width, left = split_covariance(block(correlation, kept, kept) - slope @ across.mT)
        result = result.evolve(
            observations=rows.placed_at(
                rows.present + pick(sigma, kept) * (slope @ apart), rows.origin
            ),
            smoothing=Smoothing(
                width * result.smoothing.bandwidth, left if len(kept) > 1 else None
            ),
        )
    result, log_height = result._tilted(
        given.sums().each_kernel(offsets, given.observations.present)[..., 0]
    )
    for log_mass, sign in ((result.sums().log_mass(), 1), (density.sums().log_mass(), -1)):
        log_height = log_height if log_mass is None else log_height + sign * log_mass
    return result, log_height


def mean(density: Symmetric) -> Array:
    xp, rows = library(density), density.observations
    if _is_plain(density):
        return rows.origin + _statistics.mean(rows.present, rows.weights)[..., None]
    if density.dimension == 1 or not _has_marginals(density):
        return _summaries.mean_of(density._points(), density.chart)
    return xp.concat([mean(marginal(density, (k,))) for k in range(density.dimension)], axis=-2)


def covariance(density: Symmetric) -> Array:
    xp, rows, dimension = library(density), density.observations, density.dimension
    if _is_plain(density):
        weights, noise = density.weights, density.covariance
        apart = rows.present - _statistics.mean(rows.present, rows.weights)[..., None]
        if density.factors is not None:
            noise = noise * xp.sum(weights * density.factors**2, axis=-1)[..., None, None]
        return _statistics.sum_outer_products(apart, weights) + noise
    if dimension == 1 or not _has_marginals(density):
        return _summaries.covariance_of(density._points(), density.chart)
    entries = {}
    for a, b in itertools.combinations_with_replacement(range(dimension), 2):
        part = marginal(density, (a,) if a == b else (a, b))
        meshed = a != b and not _is_plain(part)
        matrix = (
            _summaries.covariance_of(part._points(), part.chart) if meshed else covariance(part)
        )
        entries[a, b] = entries[b, a] = matrix[..., 0, -1]
    flat = xp.stack([entries[pair] for pair in sorted(entries)], axis=-1)
    return xp.reshape(flat, (*density.batch_shape, dimension, dimension))


def _is_plain(density: Symmetric) -> bool:
    return density.chart.is_identity and not density.chart.reflects


def _has_marginals(density: Symmetric) -> bool:
    return isinstance(density.chart, Box) and density.separable
