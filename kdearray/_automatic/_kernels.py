"""Kernel candidates on a line: Gaussian, with multiplicative corrections (Jones et al. 1995)."""

from __future__ import annotations

import math

import numpy as np

from .._backend import Array, library
from ._bins import TABLE, Cells, interpolate
from ._scores import TINY, Candidates, normalised

# As shares of the kernels' own grid.
_BANDWIDTHS = np.geomspace(0.001, 0.3, 13)[:, None]
# On what leaving one out loses, and a head start for the one candidate that fits any shape.
_COST, _HEAD_START = 2.1, 1.0
# Six rounds amount to the kernel 1 - (1 - K)⁶, which at zero is 1.718 times K.
_ROUNDS, _AT_ZERO = 6, 1.718


def candidate(cells: Cells) -> Candidates:
    """Their blend. It is made on a grid that is nearly even in x itself, except in the tails."""
    xp, s = library(cells.y), library(cells.y).asinh(cells.y / 3)
    first = xp.min(xp.where(cells.counts > 0, s, s[-1]), axis=0)
    last = xp.max(xp.where(cells.counts > 0, s, s[0]), axis=0)
    margin = 0.15 * (last - first)
    low, high = xp.maximum(first - margin, s[0]), xp.minimum(last + margin, s[-1])
    cuts = low + (high - low) * xp.constant(np.linspace(0, 1, TABLE + 1), s)
    running = xp.cumulative_sum(cells.counts)
    below = interpolate(cuts[1:-1], s, running - cells.counts / 2)
    below = xp.concat([0 * running[:1], below, running[-1:]])
    counts = xp.nonnegative(below[1:] - below[:-1])

    (blend, cost), _ = _corrected(counts).blend(counts)
    logs = interpolate(s, (cuts[1:] + cuts[:-1]) / 2, xp.log(blend[0, :]))
    logs -= 8 * xp.nonnegative(xp.maximum(low - s, s - high)) / margin
    return Candidates(normalised(logs + cells.log_widths() - xp.log(xp.cosh(s)))[None, :], cost)


def _corrected(counts: Array) -> Candidates:
    xp = library(counts)
    waves = xp.constant(_BANDWIDTHS * math.pi, counts) * xp.constant(np.arange(TABLE + 1), counts)
    gain = xp.exp(-0.5 * xp.minimum(waves, 9.0) ** 2)
    own = xp.constant(1 / (_BANDWIDTHS * TABLE * math.sqrt(2 * math.pi)), counts)

    def smooth(x: Array) -> Array:
        # A part of a row is added everywhere, so that ratios tend to one in gaps.
        return (
            xp.nonnegative(xp.fft.irfft(xp.fft.rfft(x, n=2 * TABLE) * gain)[:, :TABLE]) + 0.3 * own
        )

    target = smooth(counts)
    p = xp.repeat(
        xp.indices(_ROUNDS, counts),
        lambda _, p: p * target / smooth(p),
        xp.mean(counts) + 0 * target,
    )
    lost = -_AT_ZERO * xp.log1p(-xp.minimum(own / target, 1 / 1.3)) @ counts - 1
    return Candidates(
        p / xp.sum(p, axis=1, keepdims=True) + TINY, _COST * xp.nonnegative(lost) - _HEAD_START
    )
