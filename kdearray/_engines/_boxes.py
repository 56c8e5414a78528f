"""The mass that each kernel has in a box and its mirror images, summed over all pairs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._backend import Array, Even, library
from ..kernels import Kernel, gaussian
from ._direct import tile_shape
from ._images import MAX_IMAGES, image, tiles_within
from ._problem import Operands, Spec

#: From each axis's two ends, in standard deviations from the centre: the kernel's mass between.
_Mass = Callable[[Sequence[Array], Sequence[Array]], Array]

# Beyond this many deviations a normal has no mass that a float can hold.
_FAR = 39.0
# Points for each box, over all centres, where three or more axes are correlated.
_POINTS = 2**15


def box_sum(lows: Array, highs: Array, operands: Operands, spec: Spec) -> Array:
    """(*batch, m), for (*batch, d, m) corners within the mirrors. Correlation needs a Gaussian."""
    xp, centres = library(lows), operands.centres
    dimension, count = centres.shape[-2:]
    sharpness, weights = operands.sharpness, operands.weights
    if weights is None:
        weights = xp.full_like(centres[..., 0, :], 1 / count)
    correlation = None if operands.mix is None else xp.linalg.inv(operands.mix @ operands.mix)
    plackett = 32 if xp.traces else 4  # eager libraries integrate only the few pairs that count
    each = 1 if correlation is None else plackett if dimension == 2 else -(-_POINTS // count)
    shares = None
    if correlation is not None and dimension > 2:
        shares = Even(xp, centres, 0).uniform((dimension - 1, count * each))
        shares = xp.moveaxis(xp.reshape(shares, (dimension - 1, count, each)), -1, 1)

    @xp.recomputed
    def tile(low: Array, high: Array, *sources: Array) -> Array:
        weights, centres, sharpness, shares = sources
        pairs = operands._replace(
            centres=centres[..., None, :],
            sharpness=None if sharpness is None else sharpness[..., None, :],
        )
        ends = low[..., None], high[..., None]
        if correlation is None:
            masses = math.prod(axis_mass(*ends, a, pairs, spec) for a in range(dimension))
        else:
            if shares is None:
                joint = _plackett(correlation, weights[..., None, :])
            else:
                joint = _genz(correlation, shares)
            masses = _over_images(joint, *ends, range(dimension), pairs, spec)
        return xp.sum(masses * weights[..., None, :], axis=-1)

    @xp.recomputed
    def block(low: Array, high: Array) -> Array:
        def add(total: Array, fresh: Array, weights: Array, *others: Array) -> Array:
            weights = weights if fresh is None else xp.where(fresh, weights, 0.0)
            return total + tile(low, high, weights, *others)

        sources = (weights, centres, sharpness, shares)
        return xp.accumulate(add, xp.zeros_like(low[..., 0, :]), sources, across)

    most = 2**24 if xp.accelerated else 2**18
    down, across = tile_shape(min(xp.tile_size(1), most) // each, lows, centres)
    return xp.map_blocks(block, (lows, highs), down)


def axis_mass(lows: Array, highs: Array, axis: int, operands: Operands, spec: Spec) -> Array:
    """Along one uncorrelated axis. Corners and centres broadcast, as (*batch, d, any, any)."""
    return _over_images(
        lambda low, high: _between(spec.kernel, low[0], high[0]),
        lows,
        highs,
        [axis],
        operands,
        spec,
    )


def _over_images(
    mass: _Mass, lows: Array, highs: Array, axes: Sequence[int], operands: Operands, spec: Spec
) -> Array:
    xp, kernel, mirrors = library(lows), spec.kernel, spec.mirrors
    zero = xp.indices(0, lows)

    def along(x: Array, axis: int) -> Array:
        return x[..., axis, None, None]

    def images(axis: int) -> Array:
        if not mirrors[axis].encloses:
            return zero + (1 + mirrors[axis].reflects)
        length = (operands.upper - operands.lower)[..., axis]
        tiles = tiles_within(kernel, xp.stop_gradient(operands.scale[..., axis]), None, length)
        return 2 * xp.as_index(xp.max(xp.where(tiles < MAX_IMAGES, tiles, 0.0), axis=None)) + 1

    def one_image(number: Array) -> Array:
        sign = 1.0
        near: list[Array] = []
        far: list[Array] = []
        for axis, count in zip(axes, counts, strict=True):
            number, digit = number // count, number % count
            ends = [end[..., axis, :, :] for end in (lows, highs)]
            if mirrors[axis].reflects:
                walls = along(operands.lower, axis), along(operands.upper, axis)
                (a, parity, _), (b, _, _) = (image(x, digit, *walls, mirrors[axis]) for x in ends)
                ends = [xp.where(parity > 0, a, b), xp.where(parity > 0, b, a)]
                sign = sign * parity if mirrors[axis].negative else sign
            rate = kernel.radius / along(operands.scale, axis)
            rate = rate if operands.sharpness is None else rate * operands.sharpness
            most = xp.stop_gradient(_FAR / rate)  # clipped first, so that gradients stay finite
            for side, end in zip((near, far), ends, strict=True):
                apart = end - operands.centres[..., axis, :, :]
                side.append(xp.minimum(xp.maximum(apart, -most), most) * rate)
        return sign * mass(near, far)

    counts = [images(axis) for axis in axes]
    enclosed = any(mirrors[axis].encloses for axis in axes)
    most = MAX_IMAGES if enclosed else 2 ** sum(mirrors[axis].reflects for axis in axes)
    return xp.sum_over(zero + math.prod(counts), most, one_image)


def _between(kernel: Kernel, low: Array, high: Array) -> Array:
    """Taken from the nearer tail, where it does not cancel."""
    xp = library(low)
    side = xp.where(low > 0, -1.0, xp.ones_like(low))
    return side * (kernel.cdf(side * high) - kernel.cdf(side * low))


def _plackett(correlation: Array, shares: Array) -> _Mass:
    """A bivariate normal's cdf grows with ρ at the rate of its density (Plackett 1954)."""
    xp = library(correlation)
    nodes, weights = np.polynomial.legendre.leggauss(32)
    # With ρ = sin θ. The nodes crowd towards the far end, where a high ρ makes the integrand steep.
    turn = xp.asin(correlation[..., 0, 1, None, None, None])
    angles = turn * xp.constant(1 - ((1 - nodes) / 2) ** 2, turn)
    weights = turn * xp.constant(weights * (1 - nodes) / (4 * math.pi), turn)
    sine, rate = xp.sin(angles), -0.5 / xp.cos(angles) ** 2

    def excess(a: Array, b: Array) -> Array:
        exponent = a[..., None] - sine * b[..., None]
        exponent = exponent * exponent * rate  # autograd cannot square in place
        return xp.sum(xp.decay(exponent) * weights, axis=-1) * xp.exp(-0.5 * b * b)

    def at_corner(a: Array, b: Array, limit: Array) -> Array:
        """The excess is below exp(-max(a², b²)/2), so only centres near the corner add any."""
        near = xp.maximum(a * a, b * b) < limit
        if xp.traces:
            return xp.cond(xp.any(near, axis=None), lambda: excess(a, b), lambda: 0 * (a + b))
        batch, flat = a.shape[:-2], (math.prod(a.shape[:-2]), math.prod(a.shape[-2:]))

        def fill(index: Array, total: Array) -> Array:
            chosen = (xp.take_rows(xp.reshape(x, flat), index) for x in (a, b))
            found = excess(*(xp.reshape(x, (*batch, 1, index.shape[-1])) for x in chosen))
            return xp.put_rows(total, index, xp.reshape(found, index.shape))

        blank = xp.reshape(0 * (a + b), flat)
        return xp.reshape(xp.over_selected(xp.reshape(near, flat), fill, blank, 0), a.shape)

    def mass(low: Sequence[Array], high: Sequence[Array]) -> Array:
        apart = _between(gaussian, low[0], high[0]) * _between(gaussian, low[1], high[1])
        # Whatever is smaller is lost in the rounding of the largest term.
        least = xp.max(xp.stop_gradient(apart * shares), axis=-1, keepdims=True) * xp.epsilon(apart)
        limit = xp.minimum(-2 * xp.log(least), xp.full_like(least, (_FAR - 0.5) ** 2))
        alike = at_corner(high[0], high[1], limit) + at_corner(low[0], low[1], limit)
        unlike = at_corner(low[0], high[1], limit) + at_corner(high[0], low[1], limit)
        return apart + (alike - unlike)

    return mass


def _genz(correlation: Array, shares: Array) -> _Mass:
    """Each axis's mass, given points placed within the earlier ones (Genz 1992)."""
    xp = library(correlation)
    factor, epsilon = xp.linalg.cholesky(correlation), xp.epsilon(shares)

    def mass(low: Sequence[Array], high: Sequence[Array]) -> Array:
        total: Array = 1.0
        placed: list[Array] = []
        for a in range(len(low)):
            row = [factor[..., a, k, None, None, None] for k in range(a + 1)]
            mean = sum(x * y for x, y in zip(row, placed, strict=False))
            first, last = (
                gaussian.cdf((end[a][..., None, :] - mean) / row[a]) for end in (low, high)
            )
            total = total * (last - first)
            if a < shares.shape[0]:
                share = xp.clip(first + shares[a, ...] * (last - first), epsilon, 1 - epsilon)
                placed.append(xp.special("ndtri", share))
        return xp.mean(total, axis=-2)

    return mass
