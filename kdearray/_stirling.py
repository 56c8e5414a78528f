"""Formulas for beta and Dirichlet densities that stay accurate when their shapes are large."""

from __future__ import annotations

import math

from ._backend import Array, library

# B₂ₖ/(2k(2k - 1)), the coefficients of 1/a^(2k-1) in Stirling's series.
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def stirling(a: Array, order: int = 0) -> Array:
    """log Γ(a) - (a - ½)·log(a) + a - ½·log(2π), or its first or second derivative."""
    xp = library(a)
    switch = 12.0 if xp.epsilon(a) < 1e-10 else 3.0
    small, inverse = xp.where(a < switch, a, 1.0), 1 / xp.where(a < switch, switch, a)
    if order == 0:
        leading = (small - 0.5) * xp.log(small) - small + 0.5 * math.log(2 * math.pi)
        direct = xp.special("gammaln", small) - leading
    elif order == 1:
        direct = xp.special("digamma", small) - xp.log(small) + 0.5 / small
    else:
        direct = xp.special("polygamma", small, 1) - (1 + 0.5 / small) / small
    series = xp.zeros_like(a)
    for k in reversed(range(len(_SERIES))):
        series = series * inverse**2 + _SERIES[k] * math.perm(2 * k + order, order)
    return xp.where(a < switch, direct, (-1) ** order * series * inverse ** (order + 1))


def log_ratio(x: Array, reference: Array, excess: Array) -> Array:
    """log(x / reference), given also x - reference to full precision."""
    xp = library(x)
    close = xp.abs(excess) < reference / 2
    near = xp.log1p(xp.where(close, excess, 0.0) / reference)
    return xp.where(close, near, xp.log(x / reference))


def log_power(exponent: Array, x: Array, mean: Array, excess: Array) -> Array:
    """exponent·log(x / mean), with its limits at x = 0."""
    xp = library(x)
    limit = xp.where(exponent > 0, -math.inf, xp.where(exponent < 0, math.inf, 0 * exponent))
    zero = x == 0
    ratio = log_ratio(xp.where(zero, mean, x), mean, xp.where(zero, 0.0, excess))
    return xp.where(zero, limit, exponent * ratio)


def dirichlet_entropy(alpha: Array) -> Array:
    """Over the last axis, with the leading terms of log Γ and ψ cancelled by hand."""
    xp, parts = library(alpha), alpha.shape[-1]
    total = xp.sum(alpha, axis=-1)

    def share(a: Array, power: int) -> Array:
        return (power - 0.5) * xp.log(a) + stirling(a) - (a - power) * (stirling(a, 1) - 0.5 / a)

    return (
        xp.sum(share(alpha, 1), axis=-1)
        - share(total, parts)
        + (parts - 1) * math.log(2 * math.pi) / 2
    )


def dirichlet_maximum(means: Array, logs: Array) -> Array:
    """The shapes of greatest likelihood, from each part's mean and its mean of log(x / mean).

    Newton's method on ψ(α) - ψ(Σα) = log(mean) + logs, with the leading terms kept apart.
    """
    xp = library(means)

    def total(x: Array) -> Array:
        return xp.sum(x, axis=-1, keepdims=True)

    def terms(a: Array) -> tuple[Array, Array]:
        """ψ(a) - log(a), and a - 1/ψ'(a)."""
        bend = a * stirling(a, 2) + 0.5 / a
        return stirling(a, 1) - 0.5 / a, a * bend / (1 + bend)

    def step(alpha: Array, means: Array, logs: Array) -> Array:
        (slope, lack), (whole_slope, whole_lack) = terms(alpha), terms(total(alpha))
        shares = alpha / total(alpha)
        excess = (shares - means) - means * total(shares - means)
        miss = log_ratio(shares, means, excess) + slope - whole_slope - logs
        shared = total(miss * (alpha - lack)) / (total(lack) - whole_lack)
        return xp.maximum(alpha - (miss + shared) * (alpha - lack), alpha / 4)

    fixed = xp.stop_gradient((means, logs))
    # From ψ(a) ≈ log(a - ½), which gives a start above the root.
    gap = -total(fixed[0] * xp.expm1(fixed[1]))
    start = 0.5 + (means.shape[-1] - 1) / 2 * fixed[0] * xp.exp(fixed[1]) / gap
    alpha = xp.repeat(xp.indices(25, means), lambda _, alpha: step(alpha, *fixed), start)
    # At the root, two more steps carry its first three derivatives and change nothing else.
    return step(step(alpha, means, logs), means, logs)
