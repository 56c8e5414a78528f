"""More than three parts: a triangle for each pair, against the rest or against one fixed part."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from . import _ternary
from ._axes import Picture, axes_for
from ._layers import Layer, add_legend, colored
from ._options import Options

#: The most rows of triangles, each of which takes about three inches.
MAX_ROWS = 5


def plot(target: Any, layers: list[Layer], options: Options) -> Any:
    density = layers[0].density
    parts, names = density.dimension + 1, _ternary.part_names(density)
    fixed = [] if options.third is None else list(density.layout.positions([options.third], parts))
    paired = [k for k in range(parts) if k not in fixed]
    if (size := len(paired) - 1) > MAX_ROWS:
        raise ValueError(
            f"A ternary matrix is readable up to {MAX_ROWS + 1} parts, or one more with `third`, "
            f"and this density has {parts}. Choose some with `subcomposition`, or merge some with "
            "`amalgamate`."
        )
    limits = _ternary.read_zoom(options.zoom, density)
    kind = "ternary matrix" + "".join(f" against {names[k]}" for k in fixed)
    axes = axes_for(target, Picture(kind, density.names, ("ternary",), size))
    layers = colored(layers, axes[0, 0])
    for (x, left), (y, right) in itertools.combinations(enumerate(paired), 2):
        ax, top = axes[y - 1, x], fixed or [k for k in paired if k not in (left, right)]
        if not ax.has_data():
            ax.tick_params(labelsize="x-small", length=2, pad=2)
            for axis in (ax.taxis, ax.laxis, ax.raxis):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        panels = [layer.panel([top, [left], [right]]) for layer in layers]
        corners = [names[top[0]] if fixed else "rest", names[left], names[right]]
        view = np.array([limits[top[0]] if fixed else (0, 1), limits[left], limits[right]])
        _ternary.draw(ax, panels, options, corners, view)
    _ternary.note_measure(axes[0, -1], density)
    add_legend(axes[0, -1], layers, options.legend, loc="center")
    return axes
