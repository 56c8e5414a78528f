"""Finding axes to draw on: the ones given, the current ones, or new ones."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, blended_transform_factory


@dataclasses.dataclass
class Picture:
    """What axes remember, so that the next density can join those already on them."""

    kind: str
    names: tuple[Any, ...] | None
    #: The projections that it can be drawn on. The first is the one to make.
    projections: tuple[str, ...] = ("rectilinear",)
    #: The rows of a matrix, or 0 for a single panel.
    size: int = 0
    #: What `plot` returns.
    axes: Any = None

    def continues(self, earlier: Picture) -> bool:
        named = self.kind != "curve" and self.names and earlier.names
        same_columns = not named or self.names == earlier.names
        return (self.kind, self.size) == (earlier.kind, earlier.size) and same_columns


def axes_for(target: Any, picture: Picture) -> Any:
    """Axes, or a (size, size) array of them, whose upper triangle is blank."""
    if "ternary" in picture.projections:
        try:
            import mpltern  # noqa: F401 (adds the projection)
        except ImportError as error:
            raise ImportError(
                "Ternary plots need mpltern, from the extra kdearray[plot]: pip install mpltern"
            ) from error
    if target is None:
        target = _current(picture)
    if isinstance(target, FigureBase):
        target = target.gca()
    if isinstance(target, Axes) and _is_stale(target):
        target = _remembered(target).axes  # the caller still holds axes that made way
    if isinstance(target, Axes) and not picture.size:
        picture.axes = _single(target, picture)
    else:
        picture.axes = _matrix(target, picture)
    for ax in np.ravel(picture.axes):
        earlier = _remembered(ax) if ax.has_data() else None
        _check_order(picture.names, earlier and earlier.names)
        vars(ax)["_kdearray"] = earlier or picture
    return picture.axes


def _remembered(ax: Axes) -> Any:
    return vars(ax).get("_kdearray")


def _is_stale(ax: Axes) -> bool:
    return _remembered(ax) is not None and ax not in np.ravel(_remembered(ax).axes)


def _current(picture: Picture) -> Any:
    from matplotlib import pyplot

    if pyplot.get_fignums():
        if not pyplot.gcf().axes:
            return pyplot.gcf()
        ax = pyplot.gca()
        earlier = _remembered(ax)
        if earlier and (earlier.size or ax.has_data()):
            if picture.continues(earlier) and (earlier.size or ax.name in picture.projections):
                return earlier.axes
        elif picture.size or "ternary" in picture.projections:
            if _can_make_way(ax) or (ax.name == "ternary" and not picture.size):
                return ax
        elif ax.name in picture.projections:
            return ax
    if "ternary" in picture.projections:  # tall, or the layout lets fixed aspects crop the names
        width = 3.0 * picture.size or 5.4
        return pyplot.figure(figsize=(width, 1.07 * width), layout="constrained")
    inches = 1.9 * picture.size + 0.6
    return pyplot.figure(figsize=(inches, inches) if picture.size else None, layout="constrained")


def _single(ax: Axes, picture: Picture) -> Any:
    if ax.name in picture.projections:
        return ax
    if "ternary" not in picture.projections:
        raise ValueError(
            f"This {picture.kind} cannot be drawn on {ax.name} axes. Pass plain ones."
            + " Polar axes need a periodic first column." * (ax.name == "polar")
        )
    title, (figure, place) = ax.get_title(), _make_way(ax, picture)
    return _subplot(figure, place, "ternary", title)


def _subplot(figure: Any, place: Any, projection: str | None, title: str = "") -> Any:
    ax = figure.add_subplot(place, projection=projection, title=title)
    if projection == "ternary":
        # Level names under the lower corners. mpltern slants them, which long ones cannot afford.
        drop = ScaledTranslation(0, -2.9 * rcParams["font.size"] / 72, figure.dpi_scale_trans)
        base = blended_transform_factory(ax.transAxes, ax.transOuterAxes + drop)
        for axis, x, side in ((ax.laxis, -0.08, "left"), (ax.raxis, 1.08, "right")):
            axis.set_label_coords(x, 0, base)
            axis.label.set(ha=side, va="top")
    return ax


def _matrix(target: Any, picture: Picture) -> Any:
    size = picture.size
    axes = np.empty((size, size), dtype=object)
    if isinstance(target, Axes):
        figure, place = _make_way(target, picture)
        grid = place.subgridspec(size, size)
        for row, column in np.ndindex(size, size):
            projection = picture.projections[0] if column <= row else None
            axes[row, column] = _subplot(figure, grid[row, column], projection)
    elif size and np.shape(target) == axes.shape:
        for row, column in np.ndindex(size, size):
            ax = target[row][column]
            if column <= row:
                ax = _remembered(ax).axes[row, column] if _is_stale(ax) else _single(ax, picture)
            axes[row, column] = ax
    else:
        wanted = f"a {size} × {size} array of axes" if size else "one Axes"
        given = f"shape {np.shape(target)}" if np.ndim(target) else type(target).__name__
        raise ValueError(f"This {picture.kind} needs {wanted} or a figure as `ax`, not {given}.")
    for blank in axes[np.triu_indices(size, 1)]:
        if not blank.has_data():
            blank.set_axis_off()
            blank.add_artist(Line2D([], []))  # so that it counts as taken
    return axes


def _can_make_way(ax: Axes) -> bool:
    return not ax.has_data() and ax.get_subplotspec() is not None


def _make_way(ax: Axes, picture: Picture) -> tuple[Any, Any]:
    """Remove empty axes, and give their figure and their place in it."""
    if not _can_make_way(ax):
        raise ValueError(
            f"A {picture.kind} can only replace an empty subplot. Pass one, or what `plot` "
            "returned" + ("." if picture.size else ', or axes made with projection="ternary".')
        )
    figure, place = ax.figure, ax.get_subplotspec()
    ax.remove()
    vars(ax)["_kdearray"] = picture
    return figure, place


def _check_order(names: Any, earlier: Any) -> None:
    if names and earlier and names != earlier and set(names) == set(earlier):
        raise ValueError(
            f"The axes show {list(earlier)}, but this density has them as {list(names)}. "
            "Put them in that order with `marginal` or `subcomposition`."
        )
