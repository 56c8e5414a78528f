"""Writing on each contour the probability that it encloses."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import patheffects, rcParams
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from scipy.spatial import KDTree

from ._contours import Contours
from ._layers import Floats
from ._text import literal

_LABEL = "percent"


def label(ax: Axes, drawn: list[Contours]) -> None:
    """Write each contour's probability where it is clearest of the other lines and labels.

    `clabel` would cut gaps in the lines, which stop fitting when an overlay moves the limits.
    """
    ax.apply_aspect()
    size = 0.75 * rcParams["font.size"]
    em = size * ax.figure.dpi / 72
    sets = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    spots = {
        (each, k): _spots(ax, segments, em)
        for each in sets
        for k, segments in enumerate(each.allsegs)
    }
    taken = [ax.transData.transform(t.get_position()) for t in ax.texts if t.get_gid() == _LABEL]
    for lines, shares in drawn:
        for k in reversed(range(len(shares))):  # the innermost has the least choice
            places, onward, lengths = spots[lines, k]
            others = [spot[0] for key, spot in spots.items() if key != (lines, k)]
            room = _distance(places, np.reshape(taken, (-1, 2))) / em
            usable = (room > 2.6) & _inside(ax, places, em)
            if not usable.any():
                continue
            clear = _distance(places, np.concatenate([np.empty((0, 2)), *others])) / em
            bend = np.hypot(*(onward.mean(axis=1) - places).T) / em
            score = np.minimum(clear, 1.2) - 2 * bend + np.minimum(lengths / em, 12) / 12
            across, up = np.abs(onward[:, 1] - onward[:, 0]).T
            score += 0.3 * across / (across + up + 1e-9) + 0.05 * np.minimum(room, 6)
            best = np.argmax(np.where(usable, score, -np.inf))
            taken.append(places[best])
            colors: Any = lines.get_edgecolor()
            text = f"{100 * shares[k]:g}%"
            _write(ax, text, places[best], onward[best], colors[k % len(colors)], size)


def _spots(ax: Axes, segments: list[Floats], em: float) -> tuple[Floats, Floats, Floats]:
    """In pixels: places along a contour, those an em before and after, and their line's length."""
    found = [(np.empty((0, 2)), np.empty((0, 2, 2)), np.empty(0))]
    for segment in segments:
        pixels = ax.transData.transform(segment)
        if len(pixels := pixels[np.isfinite(pixels).all(axis=1)]) > 1:
            run = np.r_[0, np.cumsum(np.hypot(*np.diff(pixels, axis=0).T))]
            at = np.arange(0, run[-1], max(em / 3, run[-1] / 2000))[:, None] + [0, -em, em]
            near = np.stack([np.interp(at, run, column) for column in pixels.T], axis=-1)
            found.append((near[:, 0], near[:, 1:], np.full(len(at), run[-1])))
    places, onward, lengths = map(np.concatenate, zip(*found, strict=True))
    return places, onward, lengths


def _distance(places: Floats, others: Floats) -> Floats:
    return np.asarray(KDTree(others).query(places)[0])


def _inside(ax: Axes, places: Floats, em: float) -> Any:
    """Whether a label there would keep off the frame."""
    outline = ax.patch.get_transform().transform_path(ax.patch.get_path())
    shifts = em * np.array([(1.2, 0), (-1.2, 0), (0, 0.7), (0, -0.7)])
    return np.all([outline.contains_points(places + shift) for shift in shifts], axis=0)


def _write(ax: Axes, text: str, place: Floats, onward: Floats, color: Any, size: float) -> None:
    """Along the line, over a halo. On plain axes it turns with the line if the limits change."""
    to_data, plain = ax.transData.inverted().transform, ax.name == "rectilinear"
    (x, y), (left, right) = to_data(place), onward[np.argsort(onward[:, 0])]
    across, up = to_data(right) - to_data(left) if plain else right - left
    Axes.text(  # a ternary Axes' own method takes three coordinates
        ax,
        x,
        y,
        literal(text),
        rotation=np.degrees(np.arctan2(up, across)),
        rotation_mode="anchor",
        transform_rotates_text=plain,
        ha="center",
        va="center_baseline",
        color=color[:3],
        fontsize=size,
        path_effects=[patheffects.withStroke(linewidth=3.5, foreground=ax.get_facecolor())],
        clip_on=True,
        gid=_LABEL,
    )
