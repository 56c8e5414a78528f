"""Fewer parts, or one share or log-ratio, of an estimate with Gaussian kernels on log-ratios."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import _statistics
from .._backend import Array, Even, library
from .._parts import Groups, membership
from ..boundary import Box, Chart, LogRatio, as_chart
from ..transforms import helmert
from ._layout import Layout
from ._smoothing import Smoothing
from ._summaries import draws_per_row

if TYPE_CHECKING:
    from ._symmetric import Symmetric


def contrast(density: Symmetric, weights: tuple[float, ...]) -> Symmetric:
    matrix = np.array([weights]) @ helmert(density.chart.columns).T
    return _projected(density, matrix, Box.unbounded(1)).evolve(filling=None)


def share(density: Symmetric) -> Symmetric:
    """Of two parts, the first."""
    chart = as_chart((0, 1), "logit", 1)
    return _projected(density, np.array([[math.sqrt(2)]]), chart).evolve(filling=None)


def grouped(density: Symmetric, groups: Groups) -> Symmetric:
    xp, rows, parts = library(density), density.observations, density.chart.columns
    members, chart = membership(groups, parts), LogRatio(density.support, len(groups))
    between = (
        helmert(len(groups)) @ (members / members.sum(axis=1, keepdims=True)) @ helmert(parts).T
    )
    result = _projected(density, between, chart)
    if members.sum() > len(groups):
        result = _summed(density, result, groups, between)
    if density.filling is None:
        return result
    members = xp.constant(members, rows.offsets)
    kept = xp.sum(members @ density.chart.inverse(rows.points), axis=-2, keepdims=True)
    filling = density.filling.grouped(members, _statistics.mean(kept, rows.weights)[..., None])
    if density.filling.marks is not None and result.observations.size == rows.size:
        filling = filling.evolve(
            marks=xp.astype(members @ (1 - density.filling.marks) == 0, members.dtype)
        )
    return result.evolve(filling=filling)


def _projected(density: Symmetric, matrix: Array, chart: Chart) -> Symmetric:
    """A linear map takes Gaussian kernels to Gaussian kernels."""
    rows = density.observations
    matrix = library(density).constant(matrix, rows.offsets)
    return density.evolve(
        chart=chart,
        layout=Layout(scalar=False),
        observations=rows.placed_at(matrix @ rows.present, matrix @ rows.origin),
        smoothing=Smoothing.of(matrix @ density.covariance @ matrix.mT),
    )


def _summed(density: Symmetric, means: Symmetric, groups: Groups, between: Array) -> Symmetric:
    """Given the log-ratios within the groups, those of their sums are Gaussian.

    So only the former are drawn, and each draw gets that exact kernel. Nothing is smoothed twice.
    """
    from ._sampled import Sampled

    xp, rows, parts = library(density), density.observations, density.chart.columns
    basis, eye = helmert(parts).T, np.eye(parts)
    within = np.concatenate([helmert(len(group)) @ eye[list(group)] for group in groups]) @ basis
    within, between = (xp.constant(x, rows.offsets) for x in (within, between))
    covariance, repeats = density.covariance, draws_per_row(rows.size)
    root = xp.linalg.cholesky(within @ covariance @ within.mT)
    effect = covariance @ within.mT @ xp.linalg.inv(root).mT

    def repeated(x: Array) -> Array:
        if x is None:
            return None
        return xp.reshape(xp.broadcast_to(x[..., None], (*x.shape, repeats)), (*x.shape[:-1], -1))

    factors = repeated(density.factors)
    moves = effect @ Even(xp, rows.offsets, 0).normal((within.shape[0], rows.size * repeats))
    moves = moves if factors is None else moves * factors[..., None, :]
    logs = xp.constant(basis, moves) @ (repeated(rows.points) + moves)
    sums = [
        _statistics.log_total(
            xp.take(logs, xp.indices(group, logs), axis=-2).mT, xp.ones_like(logs[..., :1, :1])
        )
        for group in groups
    ]
    centres = xp.constant(helmert(len(groups)), logs) @ xp.stack(sums, axis=-2)
    weights = None if rows.weights is None else repeated(rows.weights) / repeats
    drawn = rows.evolve(weights=weights).placed_at(centres, xp.zeros_like(centres[..., :1]))
    smoothing = Smoothing.of(between @ (covariance - effect @ effect.mT) @ between.mT)
    return Sampled(
        means.chart,
        means.layout,
        drawn,
        smoothing,
        factors,
        means.kernel,
        means.requested_tolerance,
    )
