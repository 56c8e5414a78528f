"""Contours that enclose given probabilities, on any sheet of nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.lines import Line2D
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import maximum_filter

from ._layers import Floats, Layer
from ._options import Options
from ._view import stick

#: The nodes along each side of a sheet, tried in turn.
_SIZES = (150, 400, 1000)
#: Log heights are cut off this far beyond the levels, since some are infinite.
_DEPTH = 8.0


class Sheet(NamedTuple):
    """A rectangle of coordinates (u, v) that covers the view. Points are (..., 2)."""

    logpdf: Callable[[Floats], Floats]
    #: About this many rising nodes along u, and along v.
    nodes: Callable[[int], Sequence[Floats]]
    to_page: Callable[[Floats], Floats]
    draws: Floats


class Contours(NamedTuple):
    lines: ContourSet
    shares: Floats


def spread(even: Floats, draws: Floats) -> Floats:
    """These rising nodes, and half as many again that crowd where the draws do."""
    draws = draws[(even[0] < draws) & (draws < even[-1])]
    crowded = np.quantile(draws, np.linspace(0, 1, len(even) // 2)) if draws.size else draws
    return np.union1d(even, crowded)


def log_levels(density: Any, options: Options) -> tuple[Floats, Floats]:
    """Rising log heights and their probabilities. On a plateau, the largest stands for all."""
    heights = np.maximum(density.level(options.shares, log=True), -1e300)
    # Just under the level, so that rounding cannot fray a plateau.
    logs = heights - 1e-7
    distinct = np.diff(logs, prepend=-np.inf) > 1e-9
    return logs[distinct], options.shares[distinct]


def draw(
    ax: Axes, layer: Layer, sheet: Sheet, levels: tuple[Floats, Floats], fill: bool
) -> Contours:
    """Log heights are contoured, because they are nearly straight between nodes even at a pole."""
    logs, shares = levels
    points, heights = _resolved(sheet, logs)
    x, y = np.moveaxis(sheet.to_page(points.reshape(-1, 2)).reshape(points.shape), -1, 0)
    if fill:
        tints = np.linspace(0.15, 0.4, len(logs))
        shades: Any = [(layer.color, tint) for tint in tints]
        areas = ax.contourf(x, y, heights, [*logs, logs[-1] + 100], colors=shades, gid="fill")
        stick(areas, [], [])
    style = dict(layer.style)
    widths = rcParams["lines.linewidth"] * np.linspace(1, 0.55, len(logs))[::-1]
    look = {
        "colors": None if "cmap" in style else [layer.color],
        "linewidths": style.pop("linewidth", widths),
        "linestyles": [style.pop("linestyle", "solid")],
    }
    del style["color"]
    return Contours(ax.contour(x, y, heights, logs, **look | style), shares)


def _resolved(sheet: Sheet, logs: Floats) -> tuple[Floats, Floats]:
    """The first sheet that is fine enough to tell the heights at the draws."""

    def heights_at(points: Floats) -> Floats:
        return np.clip(sheet.logpdf(points), float(logs[0] - _DEPTH), float(logs[-1] + _DEPTH))

    probes = sheet.draws[:500]
    exact = heights_at(probes)
    for size in _SIZES:
        nodes = tuple(sheet.nodes(size))
        points = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1)
        heights = _flooded(heights_at, points, _near(sheet.draws, nodes), logs[0])
        errors = np.abs(RegularGridInterpolator(nodes, heights, bounds_error=False)(probes) - exact)
        if np.sum(errors > 0.05) <= 0.05 * np.sum(np.isfinite(errors)):
            break
    return points, heights


def _near(draws: Floats, nodes: tuple[Floats, ...]) -> Any:
    """A mask of the nodes next to draws."""
    hit = np.zeros([len(along) for along in nodes], dtype=bool)
    u, v = (np.searchsorted(along[:-1], draws[:, k]) for k, along in enumerate(nodes))
    hit[u, v] = True
    return hit


def _flooded(heights_at: Callable[[Floats], Floats], points: Floats, seeds: Any, low: float) -> Any:
    """Heights outwards from the seeds, until they fall below `low`. Far tails are dear."""
    heights, known = np.full(seeds.shape, low - _DEPTH), np.zeros_like(seeds)
    while (wanted := maximum_filter(seeds, size=7) & ~known).any():
        heights[wanted] = heights_at(points[wanted])
        known, seeds = known | wanted, heights > low - 0.5
    return heights


def scatter(ax: Axes, page: Floats, color: Any) -> None:
    size, alpha = np.clip(12 / max(len(page), 1) ** 0.25, 1.5, 4), 0.5 if len(page) < 999 else 0.25
    look = {"marker": "o", "ms": size, "mew": 0, "color": color, "alpha": alpha, "zorder": 1.8}
    ax.add_artist(Line2D(*page.T, ls="", gid="points", **look))
