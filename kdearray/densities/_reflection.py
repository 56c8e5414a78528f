"""What reflection asks of the bandwidth, and the mass that negative reflection leaves."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from .._backend import Array, forbid, library
from .._engines import MAX_IMAGES, Mirror, folds_apart, tiles_within
from .._observations import Observations, Precise
from ..boundary import Chart
from ..kernels import Gaussian, Kernel
from ._smoothing import Smoothing, apart_from, uncorrelated


def bounds(chart: Chart, origin: Array) -> tuple[Array, Array]:
    """The lower and upper mirrors, (*batch, d), measured from the origin."""
    ends = Precise.of(np.array(chart.bounds), origin).minus(origin)
    xp = library(ends)
    ends = xp.where(xp.isnan(ends), xp.constant([-math.inf, math.inf], ends), ends)
    return ends[..., 0], ends[..., 1]


def saturate(scale: Array, mix: Array, kernel: Kernel, chart: Chart) -> Array:
    """Cap a Gaussian's width where a wider one would give the same estimate, from more images.

    On an interval of length L, the k-th Fourier mode decays as exp(-(πkσ/L)²/2), with σ the width
    given the other axes. Reflection is flat once mode 1 is lost to rounding. Negative reflection
    keeps only mode 1, by cancellation, so it stops where that costs as much as ignoring mode 2.
    """
    if not isinstance(kernel, Gaussian):
        return scale
    xp = library(scale)
    digits = math.log(4 / xp.epsilon(scale))
    widest = xp.constant(
        [
            length * math.sqrt(digits / 2 if mirror.negative else 2 * digits) / math.pi
            for length, mirror in zip(chart.lengths, chart.mirrors, strict=True)
        ],
        scale,
    )
    if mix is not None:
        widest = widest * xp.stop_gradient(xp.sqrt(xp.sum(mix * mix, axis=-2)))
    return xp.where(scale > widest, widest, scale)


def masses(
    centres: Array,
    scale: Array,
    ends: tuple[Array, Array],
    kernel: Kernel,
    mirrors: tuple[Mirror, ...],
) -> Array:
    """What negative reflection leaves of each centre's mass, (*batch, n), or None without it.

    `scale` is (*batch, d, 1), or has a column for each centre.
    """
    xp = library(centres)
    kept = []
    for axis, mirror in enumerate(mirrors):
        if not mirror.negative:
            continue
        sigma = scale[..., axis, :] / kernel.radius
        lower, upper = (end[..., axis, None] for end in ends)
        x = centres[..., axis, :]
        inset = xp.abs(xp.where(x - lower < upper - x, x - lower, upper - x)) / sigma
        mass = kernel.central_mass(inset)
        if mirror.encloses:
            # The kernel against a square wave, whose sign changes at every multiple of the length.
            length = (upper - lower) / sigma
            depth = min(kernel.half_width, math.sqrt(-2 * math.log(xp.epsilon(x))))
            most = 12 if isinstance(kernel, Gaussian) else 1
            for k in range(1, xp.size_for(depth / xp.min(length, axis=None) + 0.5, most) + 1):
                crossing = kernel.central_mass(k * length + inset)
                mass += (-1) ** k * (crossing - kernel.central_mass(k * length - inset))
        kept.append(mass)
    return functools.reduce(operator.mul, kept) if kept else None


def fold_inside(
    points: Array, ends: tuple[Array, Array], mirrors: tuple[Mirror, ...]
) -> tuple[Array, Array]:
    """The points of the support that (*batch, d, m) points are images of, and their signs."""
    xp = library(points)
    axes, sign = list(xp.unstack(points, axis=-2)), xp.ones_like(points[..., 0, :])
    for axis, mirror in enumerate(mirrors):
        if not mirror.reflects:
            continue
        lower, upper = (end[..., axis, None] for end in ends)
        if mirror.periodic:
            axes[axis] = lower + (axes[axis] - lower) % (upper - lower)
            continue
        bound, inward = (lower, 1) if mirror.lower else (upper, -1)
        inset = inward * (axes[axis] - bound)
        if mirror.encloses:
            inset = inset - 2 * (upper - lower) * xp.round(inset / (2 * (upper - lower)))
        axes[axis] = bound + inward * xp.abs(inset)
        sign = sign * xp.sign(inset) if mirror.negative else sign
    return xp.stack(axes, axis=-2), sign


def usable_correlation(correlation: Array, chart: Chart) -> Array:
    """A selector's correlation, without what would go negative or need too many images."""
    if math.prod(2 ** (mirror.lower + mirror.upper) for mirror in chart.mirrors) > 256:
        return None
    negative = _negative(chart)
    return apart_from(negative, correlation) if len(chart.mirrors) - len(negative) > 1 else None


def _negative(chart: Chart) -> list[int]:
    return [k for k, mirror in enumerate(chart.mirrors) if mirror.negative]


def checked(smoothing: Smoothing, factors: Array, kernel: Kernel, chart: Chart) -> Smoothing:
    """Refuse a kernel that would make the folded estimate negative, or take too many images."""
    if _negative(chart):
        smoothing = uncorrelated(smoothing, _negative(chart), "Negative reflection")
    width = smoothing.width
    xp = library(width)
    mix, _ = smoothing.whitening()
    scale = saturate(smoothing.scale(kernel), mix, kernel, chart)
    if factors is not None:
        scale = smoothing.scale(kernel) * xp.max(factors, axis=-1, keepdims=True)
    lengths = xp.constant(chart.lengths, width)
    negative = xp.constant([float(mirror.negative) for mirror in chart.mirrors], width) > 0
    if _negative(chart) and (factors is not None or not isinstance(kernel, Gaussian)):
        width = forbid(
            negative & (scale > lengths),
            f"The {kernel.name} kernel is wider than the interval, so negative reflection "
            "would go negative or cancel. Use a smaller bandwidth, or a fixed Gaussian kernel.",
            width,
            1,
        )
    least = xp.constant([1.0 + mirror.reflects for mirror in chart.mirrors], width)
    images = xp.maximum(2 * tiles_within(kernel, scale, mix, lengths) + 1, least)
    total = (xp.sum if folds_apart(chart.mirrors, mix) else xp.prod)(images, axis=-1)
    message = (
        f"Reflection would take more than {MAX_IMAGES:,} mirror images of each query. Use a "
        "smaller bandwidth, one for each axis instead of a covariance, or a transform."
    )
    return smoothing.evolve(width=forbid(total > MAX_IMAGES, message, width, 0))


def checked_mass(smoothing: Smoothing, rows: Observations, chart: Chart) -> Smoothing:
    """Refuse data so near a bound that negative reflection leaves nothing but rounding."""
    xp, width = library(rows), smoothing.width
    for axis in _negative(chart):
        low, high = (rows.extent[..., axis, k] for k in (0, 1))
        lower, upper = (end[..., axis] for end in bounds(chart, rows.origin))
        depth = xp.minimum(high - lower, upper - low)
        lost = depth < 1e3 * xp.epsilon(width) * xp.minimum(width[..., axis], upper - lower)
        message = (
            "Beside this bandwidth all the data lies on a bound, so negative reflection would "
            'cancel it. Use a smaller bandwidth, or boundary="reflect".'
        )
        width = forbid(lost, message, width, 0)
    return smoothing.evolve(width=width)
