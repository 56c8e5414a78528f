"""The estimator as its definition states it, with all pairs in memory. It shares no code."""

import itertools
import math

import numpy as np

# Each compact kernel on (-1, 1), and its half-width in standard deviations.
SHAPES = {
    "epanechnikov": (lambda t: 3 / 4 * (1 - t**2), math.sqrt(5)),
    "biweight": (lambda t: 15 / 16 * (1 - t**2) ** 2, math.sqrt(7)),
    "triweight": (lambda t: 35 / 32 * (1 - t**2) ** 3, 3.0),
    "triangular": (lambda t: 1 - abs(t), math.sqrt(6)),
    "rectangular": (lambda t: 0.5 + 0 * t, math.sqrt(3)),
}


def inverse_root(correlation, xp):
    """Denman and Beavers' iteration, which unlike `eigh` is differentiable everywhere."""
    root, inverse = correlation, xp.eye(len(correlation))
    for _ in range(12):
        root, inverse = (root + xp.linalg.inv(inverse)) / 2, (inverse + xp.linalg.inv(root)) / 2
    return inverse


def images(lo, hi, tiles):
    """(sign, shift) of each map q -> sign·q + shift."""
    if lo is not None and hi is not None:
        periods = [2 * k * (hi - lo) for k in range(-tiles, tiles + 1)]
        return [(1, p) for p in periods] + [(-1, 2 * lo + p) for p in periods]
    return [(1, 0)] + [(-1, 2 * end) for end in (lo, hi) if end is not None]


def plain_logpdf(x, q, covariance, weights=None, kernel="gaussian", box=None, tiles=2, xp=np):
    """For (n, d) data and (m, d) queries, reflected into `box` if there is one."""
    weights = xp.ones(len(x)) if weights is None else weights
    sigma = xp.sqrt(xp.diag(covariance))
    whitener = inverse_root(covariance / sigma / sigma[:, None], xp) / sigma
    maps = np.array(
        list(
            itertools.product(
                *(images(*ends, tiles) for ends in box or [(None, None)] * len(sigma))
            )
        )
    )
    mirrored = q[:, None, :] * maps[..., 0] + maps[..., 1]
    u = (mirrored[:, :, None, :] - x) @ whitener.T
    if kernel == "gaussian":
        exponent = -0.5 * xp.sum(u * u, axis=-1) - len(sigma) / 2 * math.log(2 * math.pi)
        peak = xp.max(exponent, axis=(1, 2))
        heights = xp.exp(exponent - peak[:, None, None])
    else:
        shape, radius = SHAPES[kernel]
        peak, t = 0, u / radius
        heights = xp.prod(xp.where(abs(t) < 1, shape(t), 0) / radius, axis=-1)
    with np.errstate(divide="ignore"):
        level = xp.log(xp.sum(heights * weights, axis=(1, 2)) / xp.sum(weights))
    return peak + level + xp.linalg.slogdet(whitener)[1]
