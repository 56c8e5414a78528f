"""Three parts: contours in a triangle, whose corners are top, left and right in turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.lines import Line2D
from scipy.special import expit, logit

from . import _contours, _percents
from ._axes import Picture, axes_for
from ._contours import Sheet, spread
from ._layers import Floats, Layer, add_legend, colored
from ._options import Options, read_pairs
from ._text import name_axis, note, percent

#: Nodes come this close to an edge, and no picture could show more.
_NEAREST = 1e-12


@dataclasses.dataclass
class _Zoom:
    """What a triangle remembers for overlays."""

    #: The least of each part that anything drawn has.
    least: Floats = dataclasses.field(default_factory=lambda: np.ones(3))
    #: Whether the limits follow that.
    fits: bool = False


def plot(target: Any, layers: list[Layer], options: Options) -> Any:
    density = layers[0].density
    limits, names = read_zoom(options.zoom, density), part_names(density)
    ax = axes_for(target, Picture("ternary plot", density.names, ("ternary",)))
    layers = colored(layers, ax)
    draw(ax, layers, options, names, limits)
    note_measure(ax, density)
    for layer in layers:
        if (share := _interior(layer.density)[0]) < 1 - 1e-9:
            note(ax, f"{percent(1 - share)} on edges", layer.color)
    add_legend(
        ax, layers, options.legend, loc="upper left", bbox_to_anchor=(0.8, 1.08), frameon=False
    )
    return ax


def part_names(density: Any) -> Sequence[Any]:
    return density.names or [f"part {k}" for k in range(density.dimension + 1)]


def read_zoom(zoom: Any, density: Any) -> Floats:
    """(parts, 2) limits on the proportions, from 0 to 1 where none are given."""
    parts = density.dimension + 1
    if isinstance(zoom, Mapping):
        given = dict(zip(density.layout.positions(list(zoom), parts), zoom.values(), strict=True))
        zoom = [given.get(k) for k in range(parts)]
    expected = "`zoom` is True, {part: (lo, hi)}, or one pair for each part"
    pairs = read_pairs(None if isinstance(zoom, bool | np.bool_) else zoom, parts, expected)
    limits = np.where(np.isnan(pairs), (0.0, 1.0), pairs)
    lows, highs = limits.T
    if lows.min() < 0 or highs.max() > 1 or not lows.sum() < 1 < highs.sum() or 0 in highs:
        raise ValueError(
            f"No composition lies within the zoom {limits.tolist()}. Limits are proportions from "
            "0 to 1. The lower ones must add up to less than 1, and the upper ones to more."
        )
    return limits


def note_measure(ax: Any, density: Any) -> None:
    """Contours differ by measure, and the eye assumes Lebesgue's: area on the page."""
    if density.support.measure == "aitchison":
        text = "Aitchison measure"
        if all(each.get_text() != text for each in ax.texts):
            note(ax, text, "0.45")


def draw(
    ax: Any, layers: list[Layer], options: Options, names: Sequence[Any], limits: Floats
) -> None:
    zoom = vars(ax).get("_kdearray_zoom") if ax.has_data() else None
    zoom = vars(ax)["_kdearray_zoom"] = zoom or _Zoom()
    if (limits != (0, 1)).any():
        # The default fit lets a wide trapezoid run off the figure.
        ax.set_ternary_lim(*limits.ravel() * ax.ternary_sum, fit="triangle")
        zoom.fits = False
    zoom.fits |= options.zoom is True
    view = np.array([(0.0, 1.0)] * 3) if zoom.fits else _limits(ax)
    drawn = []
    for layer in layers:
        if (interior := _interior(layer.density)[1]) is not None:
            draws, levels = interior.sample(4096, 0), _contours.log_levels(interior, options)
            sheet = _sheet(ax, interior, draws, view)
            drawn.append(_contours.draw(ax, layer, sheet, levels, options.fill))
            enclosed = draws[interior.logpdf(draws) >= levels[0][0]]
            zoom.least = np.vstack([zoom.least, enclosed]).min(axis=0)
        if layer.rows is not None:
            rows = layer.marks()
            rows = rows[rows.any(axis=1)]  # a panel's parts may all be zero
            rows = rows / rows.sum(axis=1, keepdims=True)
            zoom.least = np.vstack([zoom.least, rows]).min(axis=0)
            if options.points is not False:
                _scatter(ax, rows, layer.color, view)
    if zoom.fits and (side := 1 - zoom.least.sum()) > 0:
        ax.set_ternary_min(*np.maximum(zoom.least - 0.05 * side, 0) * ax.ternary_sum)
    if options.percents is not False:
        _percents.label(ax, drawn)
    for axis, name in zip((ax.taxis, ax.laxis, ax.raxis), names, strict=True):
        name_axis(axis, name)


def _interior(density: Any) -> tuple[float, Any]:
    """The probability that no part is zero, and the density given that, or None."""
    if not hasattr(density, "faces"):
        return 1.0, density
    share, interior = density.faces.get((0, 1, 2), (0.0, None))
    return float(share), interior if share > 0 else None


def _limits(ax: Any) -> Floats:
    limits: Floats = np.array([ax.get_tlim(), ax.get_llim(), ax.get_rlim()]) / ax.ternary_sum
    return np.clip(limits, 0, 1)


def _sheet(ax: Any, density: Any, draws: Floats, view: Floats) -> Sheet:
    """u is the top part's log-odds, and v the log-ratio of left to right.

    Every edge of the triangle is then a side of the sheet, so nodes can crowd against it.
    """

    def parts(points: Floats) -> Floats:
        u, v = np.moveaxis(points, -1, 0)
        return np.stack([expit(u), expit(-u) * expit(v), expit(-u) * expit(-v)], axis=-1)

    top, left, right = np.maximum(draws, _NEAREST).T
    draws = np.log(np.c_[top / (left + right), left / right])
    ends = np.clip([view[0], view[1] / (view[1] + view[2, ::-1])], _NEAREST, 1 - _NEAREST)

    def along(k: int, size: int) -> Floats:
        on_page = logit(np.linspace(ends[k, 0], ends[k, 1], size // 3))
        # Where a contour is about to meet an edge, it changes with the log of the distance.
        reach = np.quantile(draws[:, k], [0, 1]) + np.ptp(draws[:, k]) * np.array([-0.15, 0.15])
        in_logs = np.r_[np.linspace(-9, 9, size // 5), np.linspace(reach[0], reach[1], size // 3)]
        in_logs = np.clip(in_logs, on_page[0], on_page[-1])
        return spread(np.union1d(on_page, in_logs), draws[:, k])

    return Sheet(
        lambda points: density.logpdf(parts(points)),
        lambda size: [along(0, size), along(1, size)],
        lambda points: _to_page(ax, parts(points)),
        draws,
    )


def _to_page(ax: Any, parts: Floats) -> Floats:
    return np.asarray(ax.transProjection.transform(parts * ax.ternary_sum))


def _scatter(ax: Any, rows: Floats, color: Any, view: Floats) -> None:
    """Rows with a zero are rings on the edge. Those are not clipped, or half would be lost."""
    whole = rows.all(axis=1)
    _contours.scatter(ax, _to_page(ax, rows[whole]), color)
    seen = np.all((view[:, 0] - 1e-9 <= rows) & (rows <= view[:, 1] + 1e-9), axis=1)
    if (edge := rows[~whole & seen]).size:
        size = 0.75 * rcParams["lines.markersize"]
        look = {"marker": "o", "ms": size, "mfc": "none", "color": color, "zorder": 3}
        rings = ax.add_artist(Line2D(*_to_page(ax, edge).T, ls="", gid="zeros", **look))
        rings.set(clip_on=False, in_layout=False)
