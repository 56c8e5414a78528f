"""More than two columns: each one's curve on the diagonal, and each pair's contours below it."""

from __future__ import annotations

import itertools
from typing import Any

from matplotlib.ticker import MaxNLocator

from . import _curve, _percents, _plane
from ._axes import Picture, axes_for
from ._layers import Layer, add_legend, colored
from ._options import Options
from ._text import name_axis

MAX_COLUMNS = 8


def plot(target: Any, layers: list[Layer], options: Options) -> Any:
    size, names = layers[0].density.dimension, layers[0].density.names
    if size > MAX_COLUMNS:
        raise ValueError(
            f"A corner plot is readable up to {MAX_COLUMNS} columns, and this density has {size}. "
            "Choose some first: f.marginal([0, 1, 2]).plot()."
        )
    _curve.check_band(layers[0].panel([[0]]).density, options)
    axes = axes_for(target, Picture("corner plot", names, size=size))
    if not axes[0, 0].has_data():
        _arrange(axes, names or [f"column {k}" for k in range(size)])
    layers, views = colored(layers, axes[0, 0]), options.views(size)

    def marginals(*columns: int) -> list[Layer]:
        return [layer.panel([[column] for column in columns]) for layer in layers]

    for k in range(size):
        for layer in marginals(k):
            _curve.draw(axes[k, k], layer, options, views[k])
    drawn = {
        axes[y, x]: _plane.draw(axes[y, x], marginals(x, y), options, views[[x, y]])
        for x, y in itertools.combinations(range(size), 2)
    }
    if options.percents is not False:  # once the shared limits have settled
        for ax, contours in drawn.items():
            _percents.label(ax, contours)
    add_legend(axes[0, -1], layers, options.legend, loc="upper right")
    return axes


def _arrange(axes: Any, names: Any) -> None:
    """Share each column's scale, and keep ticks and names to the outside."""
    last = len(axes) - 1
    for x, y in itertools.combinations_with_replacement(range(last + 1), 2):
        ax = axes[y, x]
        if not ax.get_shared_x_axes().joined(ax, axes[x, x]) and x < y:
            ax.sharex(axes[x, x])
        if not ax.get_shared_y_axes().joined(ax, axes[y, 0]) and 0 < x < y:
            ax.sharey(axes[y, 0])
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.tick_params(labelbottom=y == last, labelleft=x == 0 < y, left=x < y)
        name_axis(ax.xaxis, names[x] if y == last else None)
        name_axis(ax.yaxis, names[y] if x == 0 < y else None)
        if x == y:
            ax.spines[["left", "top", "right"]].set_visible(False)
