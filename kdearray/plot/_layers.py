"""What gets drawn: single densities on NumPy, each with its observations, label and style."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import cbook, colors
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ..densities import Density
from ..supports import Simplex
from ._text import literal

Floats = NDArray[np.float64]

#: The length of matplotlib's colour cycle.
MAX_GROUPS = 10
#: More marks than this show nothing new, and make a figure slow to draw and large to store.
MAX_MARKS = 5000
_LEGEND_STYLE = {"color", "linestyle", "linewidth", "alpha"}


class Layer(NamedTuple):
    density: Any
    #: (n, columns) observations of positive weight, with their zeros, or None without data.
    rows: Any
    weights: Any
    label: str | None
    style: dict[str, Any]

    @property
    def color(self) -> Any:
        return self.style["color"]

    def draws(self, count: int = 4096) -> Floats:
        """(count, columns) points that show where the mass is. They are the same every time."""
        return np.reshape(self.density.sample(count, 0), (count, -1))

    def marks(self) -> Floats:
        """The rows, or `MAX_MARKS` of them chosen by weight."""
        rows: Floats = self.rows
        if len(rows) <= MAX_MARKS:
            return rows
        luck = np.log(np.random.default_rng(0).exponential(size=len(rows))) - np.log(self.weights)
        chosen: Floats = rows[np.argpartition(luck, MAX_MARKS)[:MAX_MARKS]]
        return chosen

    def panel(self, groups: list[list[int]]) -> Layer:
        """For one panel of a matrix, whose columns are the sums of these groups of columns."""
        # Without its names, since one that is a number would be found before that index.
        density = self.density.evolve(layout=self.density.layout._replace(names=None))
        columns = [column for group in groups for column in group]
        if not isinstance(density.support, Simplex):
            density = density.marginal(columns)
        elif len(columns) == len(groups):
            density = density.subcomposition(columns)
        else:
            density = density.amalgamate(groups)
        if self.rows is None:
            return self._replace(density=density, label=None)
        rows = np.stack([self.rows[:, group].sum(axis=1) for group in groups], axis=1)
        return self._replace(density=density, rows=rows, label=None)


def layers_of(density: Density, label: Any, style: dict[str, Any]) -> list[Layer]:
    """One layer for each member of the batch."""
    count = math.prod(density.batch_shape)
    if not 0 < count <= MAX_GROUPS:
        raise ValueError(
            f"A plot tells 1 to {MAX_GROUPS} densities apart, and this batch holds {count}. "
            "Fit a part of the batch, such as kde(data[:5])."
        )
    members = list(np.ndindex(density.batch_shape))
    if not density.batch_shape:
        labels = [label]
    elif label is None:
        labels = [", ".join(map(str, index)) for index in members]
    else:
        labels = _one_each(label, count, "label")
    style = cbook.normalize_kwargs(style, Line2D)
    color = style.pop("color", None)
    shared = color is None or colors.is_color_like(color) or not density.batch_shape
    styles = [
        style if each is None else style | {"color": each}
        for each in ([color] * count if shared else _one_each(color, count, "color"))
    ]
    density = density.to(np)
    return [
        _layer(_member(density, index), name, look)
        for index, name, look in zip(members, labels, styles, strict=True)
    ]


def colored(layers: list[Layer], ax: Axes) -> list[Layer]:
    """With the next entries of the axes' cycle, for the layers that have no colour yet."""

    def next_style() -> dict[str, Any]:
        (probe,) = ax.plot([], [], transform=ax.transData)  # the only public way to take a turn
        probe.remove()
        return {"color": probe.get_color(), "linestyle": probe.get_linestyle()}

    return [
        layer if "color" in layer.style else layer._replace(style=next_style() | layer.style)
        for layer in layers
    ]


def add_legend(ax: Axes, layers: list[Layer], shown: bool, **placement: Any) -> None:
    """With an empty line for each of these layers, which a legend made later finds too."""
    for layer in layers:
        if layer.label is not None:
            look = {key: layer.style[key] for key in layer.style.keys() & _LEGEND_STYLE}
            ax.add_artist(Line2D([], [], label=layer.label, **look))
    if shown and ax.get_legend_handles_labels()[0]:
        ax.legend(**placement)


def _one_each(values: Any, count: int, name: str) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values) or len(each := list(values)) != count:
        raise ValueError(f"Give a `{name}` for each of the {count} members, not {values!r}.")
    return each


def _member(density: Density, index: tuple[int, ...]) -> Density:
    """In float64, so that nodes stay apart far from zero and close to a bound."""
    return density.map_arrays(
        lambda array: np.asarray(array[index], float if array.dtype.kind == "f" else None)
    )


def _layer(density: Any, label: Any, style: dict[str, Any]) -> Layer:
    label = None if label is None else literal(label)
    if (data := getattr(density, "data", None)) is None:
        return Layer(density, None, None, label, style)
    if (zeros := getattr(density, "zeros", None)) is not None:
        data = np.where(zeros, 0.0, data)
        data /= data.sum(axis=1, keepdims=True)
    present = (weights := density.weights) > 0
    return Layer(density, data.reshape(len(data), -1)[present], weights[present], label, style)
