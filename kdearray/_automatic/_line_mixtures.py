"""Mixtures on a line, all fitted at once to counts in cells."""

from __future__ import annotations

import numpy as np

from .._backend import Array, library
from ._scores import PARAMETER_COST, TINY, Candidates, normalised

# For each further component of a mixture: of the usual family, of the heavy one, and truncated.
_COMPONENT_COSTS = (4.8, 6.0, 4.8)
_EM_STEPS = 32
# For each family, how many components start on equal slices of the data, and how many on all of it.
STARTS = (
    ((1, 0), (2, 0), (3, 0), (5, 0), (1, 1), (2, 1), (5, 1)),
    ((1, 0), (2, 0), (6, 0), (1, 1)),
    ((1, 0), (2, 0)),
)


def mixtures(counts: Array, family: int, v: Array, y: Array, cut_widths: Array) -> Candidates:
    """Mixtures of exp(a·v - b·∫y dv), by EM with momentum.

    That is a normal in v if y = v, a gamma if y = exp v and a beta if y = expit v. In each, Stein's
    identity gives b = 1/cov(v, y) and a = b·mean(y), which is nearly maximum likelihood. If bounds
    cut v short, `cut_widths` are the cells' log widths, and steps make up for what was cut off.
    """
    xp, starts = library(counts), STARTS[family]
    slices = np.array(
        [
            (j, (i + 0.5) / k, k / (0.2 if wide else 0.35), 1) if i < k else (j, 0, 0, 0.4)
            for j, (k, wide) in enumerate(starts)
            for i in range(k + wide)
        ]
    )
    owns = 1.0 * (slices[:, :1] == np.arange(len(starts)))
    place, sharpness, height = (xp.constant(column[:, None], v) for column in slices.T[1:])
    rank = (xp.cumulative_sum(counts) - counts / 2) / xp.sum(counts, axis=0)
    parts = height * xp.exp(-0.5 * ((rank - place) * sharpness) ** 2) + 1e-9

    dv, dy = _steps(v), _steps(y)
    # Summed outwards from y = 0, or it would cancel.
    piece = (y[1:] + y[:-1]) / 2 * (v[1:] - v[:-1])
    area = xp.cumulative_sum(xp.nonnegative(piece), include_initial=True)
    area += xp.flip(xp.cumulative_sum(xp.flip(xp.nonnegative(-piece)), include_initial=True))
    terms, siblings = xp.stack([v, -area]), xp.constant(owns @ owns.T, v)
    slopes = dy / dv if cut_widths is None else xp.ones_like(v)
    powers = xp.stack([xp.ones_like(v), v, y, v * y, dv * dy, slopes], axis=1)
    moments, log_widths = powers * counts[:, None], xp.log(dv) if cut_widths is None else cut_widths

    def step(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        parts, old, ahead = state
        sums = (parts / (siblings @ parts)) @ moments
        size = sums[:, 0] + 1e-9
        _, mean_v, mean_y, mean_vy, cell, slope = xp.unstack(sums.mT / size, axis=0)
        covariance = mean_vy - mean_v * mean_y
        if cut_widths is not None:
            total, first, _, second = xp.unstack(parts @ powers[:, :4], axis=1)
            seen = xp.maximum(second / total - (first / total) ** 2, 1e-12)
            ratio = xp.where(i > 0, xp.clip(xp.exp(ahead[2, :]) / seen, 0.5, 30.0), 1.0)
            moved = ahead[1, :] + (mean_y - first / total) * xp.sqrt(ratio)
            mean_y, covariance = xp.where(i > 0, moved, mean_y), covariance * ratio
        # With weak priors on widths and weights, and no narrower than half a cell.
        covariance = (size * covariance + 0.03 * slope) / (size + 0.3)
        new = xp.stack([xp.log(size + 4), mean_y, xp.log(xp.maximum(covariance, cell / 4) + 1e-12)])
        ahead = xp.where((i > 2) & (i < _EM_STEPS - 2), new + 0.8 * (new - old), new)
        b = xp.exp(-ahead[2, :])
        parts = normalised(xp.stack([b * ahead[1, :], b], axis=1) @ terms + log_widths)
        return parts * xp.exp(ahead[0, :, None]) + TINY, new, ahead

    blank = xp.filled((3, len(slices)), 0.0, v)
    parts, *_ = xp.repeat(xp.indices(_EM_STEPS, v), step, (parts, blank, blank))
    total = xp.constant(owns.T, v) @ parts
    return Candidates(
        total / xp.sum(total, axis=1, keepdims=True),
        xp.constant(2 * PARAMETER_COST + _COMPONENT_COSTS[family] * (owns.sum(axis=0) - 1), v),
    )


def _steps(x: Array) -> Array:
    return library(x).concat([x[1:2] - x[:1], (x[2:] - x[:-2]) / 2, x[-1:] - x[-2:-1]])
