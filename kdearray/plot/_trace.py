"""Nodes for a curve: few where it is straight, and many where a narrow kernel bends it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ._layers import Floats

_MAX_NODES = 50_000


def trace(
    pdf: Callable[[Floats], Floats], nodes: Floats, span: float, ceiling: float
) -> tuple[Floats, Floats]:
    """Cut steps in three until no chord is off by 0.1% of `ceiling`, or by 1e-5 of the mass."""
    x = np.unique(nodes)
    y, rough = pdf(x), np.ones(len(x) - 1, dtype=bool)
    # Cutting never ends at a jump, so it stops far below the width of a pixel.
    while (at := np.flatnonzero(rough & (np.diff(x) > 1e-5 * span))).size and x.size < _MAX_NODES:
        inner = np.linspace(x[at], x[at + 1], 4, axis=1)[:, 1:3]
        heights = pdf(inner.ravel()).reshape(-1, 2)
        capped = np.minimum(np.c_[y[at], heights, y[at + 1]], 2 * ceiling)
        error = np.abs(capped - np.linspace(capped[:, 0], capped[:, 3], 4, axis=1)).max(axis=1)
        bent = error > np.minimum(1e-3 * ceiling, 1e-5 / (x[at + 1] - x[at]))
        rough = np.isin(np.arange(len(rough)), at[bent])
        at = np.repeat(at[bent] + 1, 2)
        x, y = np.insert(x, at, inner[bent].ravel()), np.insert(y, at, heights[bent].ravel())
        rough = np.insert(rough, at, True)
    return x, y


def ceiling_of(x: Floats, y: Floats, support: tuple[float, float], span: float) -> float:
    """The height that the axes should reach: the peak, unless it is a pole at a bound."""
    apart = np.minimum(x - support[0], support[1] - x) / span
    peak, beside, inner = (y[apart >= least].max(initial=0.0) for least in (0, 1e-4, 1e-2))
    return float(peak if peak <= 1.2 * beside else min(peak, 1.5 * max(inner, 1 / span)))
