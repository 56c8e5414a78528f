"""Two columns: contours over the plane."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from . import _contours, _percents
from ._axes import Picture, axes_for
from ._contours import Sheet, spread
from ._layers import Floats, Layer, add_legend, colored
from ._options import Options
from ._text import name_axis
from ._view import apply_bounds, note_outliers, projections, stick, to_page, window


def plot(target: Any, layers: list[Layer], options: Options) -> Axes:
    names, support = layers[0].density.names, layers[0].density.support
    ax: Axes = axes_for(target, Picture("contour plot", names, projections(support[0])))
    layers = colored(layers, ax)
    drawn = draw(ax, layers, options, options.views(2), notes=True)
    if options.percents is not False:
        _percents.label(ax, drawn)
    for axis, name in zip((ax.xaxis, ax.yaxis), names or (), strict=False):
        name_axis(axis, name)
    if ax.name == "polar":
        ax.yaxis.labelpad = 28  # clear of the angles
    add_legend(ax, layers, options.legend)
    return ax


def draw(
    ax: Axes, layers: list[Layer], options: Options, views: Floats, notes: bool = False
) -> list[_contours.Contours]:
    drawn = []
    for layer in layers:
        density, draws = layer.density, layer.draws()
        page = to_page(ax, density.support[0]).transform
        # A tail far outside the last contour would only take up room.
        tail = min(0.002, (1 - options.shares[0]) / 20)
        wanted = np.clip(draws, *np.quantile(draws, [tail, 1 - tail], axis=0))
        if options.points:
            wanted = np.r_[wanted, layer.marks()]
        ends = [window(layer, wanted[:, k], density.support[k], views[k]) for k in range(2)]
        if all(lo < hi for lo, hi in ends):
            sheet = Sheet(density.logpdf, _nodes(ends, draws), page, draws)
            levels = _contours.log_levels(density, options)
            drawn.append(_contours.draw(ax, layer, sheet, levels, options.fill))
            ax.update_datalim(corners := page(np.transpose(ends)))
            stick(drawn[-1].lines, *corners.T)
        if options.points:
            _contours.scatter(ax, page(layer.marks()), layer.color)
        for k, name in enumerate((density.names or "xy") if notes else ()):
            note_outliers(ax, layer, draws[:, k], ends[k], views[k], f"{name}: ")
    apply_bounds(ax, views)
    return drawn


def _nodes(ends: list[tuple[float, float]], draws: Floats) -> Any:
    def along(lo: float, hi: float, column: Floats, size: int) -> Floats:
        # Just inside the ends, since a transform's density is zero on a bound whatever its limit.
        shares = np.clip(np.linspace(0, 1, 2 * size // 3), 1e-9, 1 - 1e-9)
        return spread(lo + (hi - lo) * shares, column)

    return lambda size: [along(*ends[k], draws[:, k], size) for k in range(2)]
