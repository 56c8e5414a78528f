"""The power spectrum of binned data, from which a density's roughness follows at any bandwidth.

ψ_α = Σ w_i·w_j·D^α φ_G(x_i - x_j) is, by Parseval's theorem, Σ power(ω)·(iω)^α·exp(-ωᵀGω/2). One
pass over the data serves every G, and its bins merge across chunks.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backend import Across, Array, in_one_pass, library
from .._engines import Mirror


class Spectrum(NamedTuple):
    power: Array  # (*batch, *frequencies)
    #: For each axis, (*batch, frequencies).
    frequencies: tuple[Array, ...]
    #: (*batch, d): the width of a bin.
    step: Array

    def sum_reflections(self) -> Spectrum:
        """From the result of `spectrum`, that of the data with all its images together."""
        return self._replace(power=library(self.power).sum(self.power, axis=0))

    def log_roughness(self, order: int, log_g: Array) -> Array:
        """In one dimension, log |ψ_order| at a pilot bandwidth g. Both are (*batch, 1)."""
        xp = library(log_g)
        square = xp.minimum((self.frequencies[0] * xp.exp(log_g)) ** 2, 160.0)
        terms = xp.exp(-0.5 * square) * self.power
        for _ in range(order // 2):
            terms *= square
        total = xp.sum(terms, axis=-1, keepdims=True)
        return xp.log(xp.maximum(total, 1 / xp.largest(total) ** 0.5)) - order * log_g

    def derivatives(self, order: int, pilot: Array) -> Array:
        """(*batch, d, ..., d): every ψ of this order, at a (*batch, d, d) pilot covariance."""
        xp, dimension = library(pilot), len(self.frequencies)
        batch = pilot.shape[:-2]

        def along(x: Array, axis: int | None) -> Array:
            return xp.reshape(x, (*batch, *(-1 if a == axis else 1 for a in range(dimension))))

        omega = [along(x, axis) for axis, x in enumerate(self.frequencies)]
        pairs = itertools.combinations_with_replacement(range(dimension), 2)
        exponent = sum(
            along(pilot[..., a, b], None) * (-0.5 if a == b else -1) * omega[a] * omega[b]
            for a, b in pairs
        )
        table = self.power * xp.exp(xp.maximum(exponent, -80.0))
        for x in self.frequencies:  # each axis in turn gives way to its powers, at the end
            powers = xp.stack([x**k for k in range(order + 1)], axis=-1)
            table = xp.reshape(table, (*batch, x.shape[-1], -1)).mT @ powers
        counts = tensor_powers(order, dimension)
        index = np.ravel_multi_index(np.moveaxis(counts, -1, 0), (order + 1,) * dimension)
        return (-1) ** (order // 2) * xp.look_up(
            xp.reshape(table, (*batch, -1)), xp.indices(index, pilot)
        )


def tensor_powers(order: int, dimension: int) -> Array:
    """(d, ..., d, d): how often each entry of a tensor of derivatives takes each axis."""
    return np.eye(dimension, dtype=int)[np.indices((dimension,) * order)].sum(axis=0)


class Window(NamedTuple):
    """The part of each axis that is binned: (*batch, d, 1) each."""

    low: Array
    high: Array

    @staticmethod
    def around(
        extremes: tuple[Array, Array],
        middle: Array,
        reach: Array,
        padding: Array,
        mirrors: Sequence[Array],
    ) -> Window:
        """The points within `reach` of `middle`, and then `padding` more, up to any mirrors."""
        xp, (low, high) = library(padding), (end[..., 0] for end in extremes)
        low, high = (
            xp.maximum(low, middle - reach) - padding,
            xp.minimum(high, middle + reach) + padding,
        )
        if mirrors[0] is not None:
            low, high = xp.maximum(low, mirrors[0]), xp.minimum(high, mirrors[1])
        return Window(low[..., None], high[..., None])

    def scaled(self, middle: Array, unit: Array) -> Window:
        return Window(*((end - middle[..., None]) / unit[..., None] for end in self))


def binned(
    points: Array, weights: Array, extremes: tuple[Array, Array], window: Window, bins: int
) -> tuple[Array, Array]:
    """Linear binning, (*batch, *bins), and the (*batch, 1) sum of squared weights left outside."""
    xp, rate = library(window.low), bins / (window.high - window.low)
    message = "The data's spread is too near the limits of its float type. Rescale the data."
    window = window._replace(low=xp.forbid(xp.isinf(rate) | (rate == 0), message, window.low, 2))
    tally = functools.partial(_tally, extremes=extremes, window=window, bins=bins)
    counts, outside = in_one_pass(tally, (points, weights), _added)
    unit = 1 / points.shape[-1] if weights is None else 1.0
    return counts * unit, outside * unit**2


class _Tally(NamedTuple):
    counts: Array
    outside: Array


def _added(parts: _Tally, across: Across) -> _Tally:
    return _Tally(*map(across.sum, parts))


def _tally(
    points: Array, weights: Array, extremes: tuple[Array, Array], window: Window, bins: int
) -> _Tally:
    xp, (*batch, dimension, _) = library(points), points.shape
    members, cells = math.prod(batch), bins**dimension
    first = cells * xp.reshape(xp.count_up(members, points), (*batch, 1))
    density = bins / (window.high - window.low)
    first_node = window.low + 0.5 / density
    holds_all = xp.surely((extremes[0] >= window.low) & (extremes[1] <= window.high))
    between_nodes = xp.surely(
        (extremes[0] > first_node) & (extremes[1] < window.high - 1 / density)
    )
    corners = list(itertools.product((0, 1), repeat=dimension))

    def add(state: list[Array], fresh: Array, points: Array, weights: Array) -> list[Array]:
        position = points - first_node
        position *= density
        outside, weights = state[-1], 1.0 if weights is None else weights
        if fresh is not None:
            weights = xp.where(fresh, weights, xp.zeros_like(points[..., 0, :]))
        if not holds_all:
            inside = xp.all((points >= window.low) & (points <= window.high), axis=-2)
            weights = weights * xp.ones_like(points[..., 0, :])
            outside = outside + xp.sum(xp.where(inside, 0.0, weights**2), axis=-1, keepdims=True)
            weights = xp.where(inside, weights, 0.0)
        if not between_nodes:
            position = xp.clip(position, 0.0, bins - 1.0)
        whole = xp.floor(position)
        position -= whole
        index, products = first if members > 1 else None, [weights]
        for axis in range(dimension):
            cell, share = xp.as_index(whole[..., axis, :]), position[..., axis, :]
            cell = cell * bins ** (dimension - 1 - axis) if axis < dimension - 1 else cell
            index = cell if index is None else index + cell
            products = [
                x for p in products for x in (p, share if isinstance(p, float) else p * share)
            ]
        return [*map(xp.scatter_add, state[:-1], [index] * len(corners), products), outside]

    blank = [xp.filled((members * cells,), 0.0, points) for _ in corners]
    blank.append(xp.filled((*batch, 1), 0.0, points))
    *moments, outside = xp.accumulate(add, blank, (points, weights), max(xp.rows_at_once, cells))
    # From the sums of the shares' products to what each node gets, one axis at a time.
    parts = [xp.reshape(moment, (*batch, *(bins,) * dimension)) for moment in moments]
    for axis in range(-1, -dimension - 1, -1):
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [whole - moved + xp.roll(moved, 1, axis=axis) for whole, moved in pairs]
    return _Tally(parts[0], outside)


def list_reflections(mirrors: tuple[Mirror, ...]) -> Array:
    """(reflections, d): the sign that each mirror image gives each axis. The identity is first."""
    signs = ((1, -1) if mirror.reflects and not mirror.periodic else (1,) for mirror in mirrors)
    return np.array(list(itertools.product(*signs)))


def spectrum(
    counts: Array, outside: Array, window: Window, mirrors: tuple[Mirror, ...]
) -> Spectrum:
    """The cross-spectrum of the data with each of `list_reflections`, on a new first axis.

    Mirrored axes need the estimator's own images, or an edge would pass for curvature.
    """
    xp, dimension, bins = library(counts), len(mirrors), counts.shape[-1]
    axes, images = tuple(range(-dimension, 0)), [counts]
    for axis, mirror in zip(axes, mirrors, strict=True):
        if mirror.reflects and not mirror.periodic:
            padded = [xp.concat([x, xp.zeros_like(x)], axis=axis) for x in images]
            sign = -1 if mirror.negative else 1
            images = [image for x in padded for image in (x, sign * xp.flip(x, axis=axis))]
    own, transforms = images[0], xp.fft.rfftn(xp.stack(images), axes=axes)
    real, imaginary = xp.real(transforms), xp.imag(transforms)
    power = real * real[:1, ...] + imaginary * imaginary[:1, ...]
    step = (window.high - window.low)[..., 0] / bins
    frequencies, volume, flat = [], xp.prod(step, axis=-1), xp.ones_like(power[0, ...])
    for axis in axes:
        length = own.shape[axis]
        cycles = np.fft.rfftfreq(length) if axis == -1 else np.fft.fftfreq(length)
        # Half of the last axis stands for all of it. Nyquist's term would tell left from right.
        copies = np.where(np.abs(cycles) == 0.5, 0, 1 + (axis == -1) * (cycles > 0)) / length
        shape = (-1, *(1,) * (-axis - 1))
        # Dividing by sinc⁴ undoes the blur of linear binning.
        power = power * xp.constant((copies / np.sinc(cycles) ** 4).reshape(shape), power)
        flat = flat * xp.constant(copies.reshape(shape), power)
        frequencies.append(xp.constant(2 * np.pi * cycles, power) / step[..., axis, None])
    each = (*volume.shape, *(1,) * dimension)
    # A point outside the window is taken to be alone, so it adds the same at every frequency.
    own_power = power[:1, ...] + flat * xp.reshape(outside, each)
    power = xp.concat([own_power, power[1:, ...]]) / xp.reshape(volume, each)
    return Spectrum(power, tuple(frequencies), step)
