"""Summaries of weighted rows. At equal weights they are NumPy's (ddof=1, linear quantiles).

Points are (*batch, d, n) with no NaN. Weights are (*batch, n) and add up to one, or are None.
Summaries of each axis are (*batch, d).
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ._backend import Across, Array, in_one_pass, library
from ._matrices import split_covariance


def effective_size(points: Array, weights: Array) -> Array:
    """Kish's effective sample size, as (*batch, 1) or a plain number."""
    if weights is None:
        return points.shape[-1]
    return 1 / library(weights).sum(weights * weights, axis=-1, keepdims=True)


def mean(points: Array, weights: Array) -> Array:
    xp = library(points)
    if weights is None:
        return xp.sum(points, axis=-1) * (1 / points.shape[-1])
    return xp.sum(points * weights[..., None, :], axis=-1)


def sum_outer_products(deviations: Array, weights: Array) -> Array:
    """(*batch, d, d): Σ weight·deviation·deviationᵀ over the rows."""
    return _apply_weights(deviations, weights) @ deviations.mT


def _apply_weights(deviations: Array, weights: Array) -> Array:
    # On a CPU, JAX 0.12.2 can miscompile a fused Σ x·w·x of one axis, even to a negative value.
    return library(deviations).sealed(deviations * weights[..., None, :])


def heaviest(points: Array, weights: Array) -> Array:
    """The row of greatest weight, (*batch, d, 1)."""
    xp = library(points)
    index = xp.argmax(weights, axis=-1, keepdims=True)[..., None]
    return xp.take_along_axis(points, xp.broadcast_to(index, (*points.shape[:-1], 1)), axis=-1)


def moments(
    points: Array, weights: Array, span: Array, correlated: bool = False
) -> tuple[Array, Array, Array]:
    """The mean, the variance in units of a (*batch, d, 1) `span`, and any correlation.

    A span near the points' range keeps the squares from overflowing.
    """

    def of(points: Array, weights: Array) -> _Moments:
        xp, middle = library(points), mean(points, weights)[..., None]
        if weights is None:
            total = xp.filled((1,) * span.ndim, points.shape[-1], span)
        else:
            total = xp.sum(weights, axis=-1, keepdims=True)[..., None]
            middle = middle / xp.where(total > 0, total, 1.0)
        shifted = points - middle
        shifted *= 1 / span
        weighted = shifted if weights is None else _apply_weights(shifted, weights)
        squares = weighted @ shifted.mT if correlated else xp.vecdot(weighted, shifted)[..., None]
        return _Moments(total, middle, squares)

    def merge(parts: _Moments, across: Across) -> _Moments:
        total = across.sum(parts.total)
        middle = across.sum(parts.middle * (parts.total / (total + (total == 0))))
        apart = (parts.middle - middle) / span
        between = parts.total * apart * (apart.mT if correlated else apart)
        return _Moments(total, middle, across.sum(parts.squares + between))

    _, middle, squares = in_one_pass(of, (points, weights), merge)
    share = float(points.shape[-1] - 1) if weights is None else _unbiased_share(weights)
    if not correlated:
        return middle[..., 0], squares[..., 0] / share, None
    variance = library(squares).linalg.diagonal(squares) / share
    return middle[..., 0], variance, split_covariance(squares)[1]


class _Moments(NamedTuple):
    total: Array
    middle: Array
    squares: Array


class Extremes(NamedTuple):
    """The least and the greatest, each (*batch, d, 1)."""

    low: Array
    high: Array


def extremes(points: Array) -> Extremes:
    return in_one_pass(_extremes, (points,), _outermost)


def _extremes(points: Array) -> Extremes:
    xp = library(points)
    return Extremes(xp.min(points, axis=-1, keepdims=True), xp.max(points, axis=-1, keepdims=True))


def _outermost(parts: Extremes, across: Across) -> Extremes:
    return Extremes(across.min(parts.low), across.max(parts.high))


def extent_of(points: Array) -> Array:
    """The `extremes` side by side, (*batch, d, 2)."""
    return library(points).concat(extremes(points), axis=-1)


def sum_of_others(values: Array) -> Array:
    """For each positive value along the last axis, the sum of the rest, without cancellation."""
    xp = library(values)
    total = xp.sum(values, axis=-1, keepdims=True)
    dominant = values > 0.75 * total
    return xp.where(
        dominant, xp.sum(xp.where(dominant, 0.0, values), axis=-1, keepdims=True), total - values
    )


def _unbiased_share(weights: Array) -> Array:
    """1 - Σw²."""
    return library(weights).sum(weights * sum_of_others(weights), axis=-1, keepdims=True)


def log_total(logs: Array, weights: Array) -> Array:
    """log Σ weights·exp(logs) along the last axis. Zeros and poles stay out of the gradients."""
    xp = library(logs)
    logs = xp.where((weights == 0) & ~xp.isnan(logs), -math.inf, logs)
    peak = xp.stop_gradient(xp.max(logs, axis=-1))
    plain = ~xp.isinf(peak)
    shifted = xp.where(plain[..., None], logs, 0.0) - xp.where(plain, peak, 0.0)[..., None]
    return xp.where(plain, peak + xp.log(xp.sum(weights * xp.exp(shifted), axis=-1)), peak)


def softmax(logs: Array, axis: int) -> Array:
    """Proportions with these logarithms, up to a constant."""
    xp = library(logs)
    parts = xp.exp(logs - xp.stop_gradient(xp.max(logs, axis=axis, keepdims=True)))
    return parts / xp.sum(parts, axis=axis, keepdims=True)
