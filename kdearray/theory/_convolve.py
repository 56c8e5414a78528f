"""Integrals of a piecewise polynomial against a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backend import Array
from ..kernels import Kernel
from ._approximate import Mesher
from ._piecewise import NODES, WEIGHTS, Piecewise

#: Stretches integrated at once, so that their nodes stay in the cache.
_BLOCK = 2048


def kernel_cuts(kernel: Kernel, *, far_tails: bool) -> Array:
    """Points, in bandwidths, between which the kernel is as good as a polynomial."""
    if kernel.half_width < math.inf:
        return kernel.half_width * np.array([-1.0, 0.0, 1.0])
    return np.linspace(-24, 24, 25) if far_tails else np.linspace(-9, 9, 5)


def integrate_around(
    f: Piecewise, x: Array, cuts: Array, weight: Callable[[Array, Array], Array]
) -> Array:
    """For each x[i], the integral of weight(t, i)·f(x[i] + t) from the first cut to the last."""
    finite = np.where(np.isinf(cuts), 0.0, np.abs(cuts))
    slack = 2 * np.spacing(np.maximum(np.abs(x)[:, None], finite))
    first = np.searchsorted(f.edges[1:], (x[:, None] + cuts - slack)[:, :-1]).ravel()
    stop = np.searchsorted(f.edges[:-1], (x[:, None] + cuts + slack)[:, 1:], side="right").ravel()
    # A stretch is where one panel meets one span between cuts. They are numbered span by span.
    ends = np.cumsum(stop - first)
    count, totals = int((stop - first).sum()), np.zeros(len(x))
    for start in range(0, count, _BLOCK):
        stretches = np.arange(start, min(start + _BLOCK, count))
        spans = np.searchsorted(ends, stretches, side="right")
        panels = stop[spans] - (ends[spans] - stretches)
        owners, cut = np.divmod(spans, len(cuts) - 1)
        offsets, masses = _quadrature(f, panels, x[owners], cuts[cut], cuts[cut + 1])
        sums = np.einsum("ij,ij->j", weight(offsets, owners), masses)
        totals[owners[0] : owners[-1] + 1] += np.bincount(owners - owners[0], sums)
    return totals


def _quadrature(f: Piecewise, panels: Array, x: Array, lo: Array, hi: Array) -> tuple[Array, Array]:
    """Offsets from x, and their masses, for the parts of panels between x + lo and x + hi."""
    left, right = f.edges[panels] - x, f.edges[panels + 1] - x
    starts = np.maximum(left, lo)
    lengths = np.maximum(np.minimum(right, hi) - starts, 0.0)
    # Whole panels keep their own masses, as a narrow one far from x has no length as seen from x.
    masses = f.node_masses.T[:, panels]
    part = np.flatnonzero((left < lo) | (right > hi) | (left == hi))
    inset = np.minimum((starts - left)[part], f.widths[panels[part]])
    values = f.at_nodes(panels[part], inset, lengths[part])
    masses[:, part] = values * WEIGHTS[:, None] * lengths[part]
    return starts + lengths * NODES[:, None], masses


def convolve(f: Piecewise, x: Array, bandwidth: float, kernel: Kernel, cuts: Array) -> Array:
    """(K_h * f)(x), which is the estimator's expectation."""
    values = integrate_around(f, x, bandwidth * cuts, lambda t, _: kernel.pdf(t / bandwidth))
    return np.maximum(values / bandwidth, 0.0)


def smoothed(
    f: Piecewise, corners: Array, mesher: Mesher, bandwidth: float, kernel: Kernel
) -> Piecewise:
    """K_h * f on the whole line, given the corners of f and the mesher that fitted it."""
    cuts = kernel_cuts(kernel, far_tails=False)
    reach = bandwidth * cuts[-1]
    corners = (corners[:, None] + bandwidth * cuts).ravel()
    # Narrow panels mark features that the kernel spreads, and whose detail it wipes out.
    spreading = np.concatenate([f.edges[:-1][f.widths < reach], f.edges[[0, -1]]])
    landmarks = np.sort(np.concatenate([f.edges, spreading - reach, spreading + reach]))
    if kernel.half_width == math.inf:
        landmarks, corners = np.union1d(landmarks, corners[np.isfinite(corners)]), corners[:0]
    cells = np.floor((landmarks - np.median(f.edges)) / (2 * bandwidth))
    landmarks = np.append(landmarks[np.diff(cells, prepend=-math.inf) > 0], landmarks[-1])

    def expectation(x: Array) -> Array:
        return convolve(f, x.ravel(), bandwidth, kernel, cuts).reshape(1, *x.shape)

    # Looser than the fit of f, or that fit's own error would be chased.
    shortest = 1e-6 * min(bandwidth, mesher.spread)
    mesher = Mesher(mesher.spread, shortest, 10 * mesher.negligible, 10 * mesher.tolerance)
    (fit,) = mesher.fit(expectation, mesher.first_edges(corners, landmarks))
    return replace(fit, powers={})  # it is bounded, so the means of such panels are enough
