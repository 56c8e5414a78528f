"""Which stretch of an axis to show, and how it lies on the page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from ..supports import Periodic
from ._layers import Floats, Layer
from ._text import note, percent


def window(layer: Layer, draws: Floats, support: Any, bounds: Floats) -> tuple[float, float]:
    """The stretch of the support that is within `bounds`, or else that holds all but outliers."""
    lo, hi = support.lo, support.hi
    if not isinstance(support, Periodic) and draws.size:
        # The core must leave out a whole observation, even among few.
        tail = 0.025 if layer.rows is None else np.clip(1.5 / len(layer.rows), 0.025, 0.2)
        core = np.quantile(draws, [tail, 1 - tail])
        near = draws[np.abs(draws - core.mean()) <= 3.5 * np.ptp(core)]
        first, last, span = near.min(), near.max(), np.ptp(near)
        lo = lo if first - lo <= 0.4 * span else first - 0.05 * span
        hi = hi if hi - last <= 0.4 * span else last + 0.05 * span
    span = hi - lo
    lo, hi = np.where(np.isnan(bounds), (lo, hi), bounds)
    if lo >= hi:  # the one end that was given lies past all the mass
        lo, hi = (lo, lo + span) if np.isnan(bounds[1]) else (hi - span, hi)
    if isinstance(support, Periodic):
        return float(lo), float(hi)
    return float(np.clip(lo, *support)), float(np.clip(hi, *support))


def note_outliers(
    ax: Axes, layer: Layer, draws: Floats, ends: tuple[float, float], bounds: Floats, name: str = ""
) -> None:
    """Say how much an automatic window leaves out, if that is more than a thin tail."""
    for side, beyond in enumerate((draws < ends[0], draws > ends[1])):
        if np.isnan(bounds[side]) and (share := beyond.sum() / max(draws.size, 1)) >= 0.005:
            end = round(ends[side], 1 - math.floor(math.log10(ends[1] - ends[0] or 1)))
            where = f"{('below', 'above')[side]} {end:.12g}"
            note(
                ax, f"{name}about {percent(max(round(share, 2), 0.01))} {where}", layer.color, side
            )


def apply_bounds(ax: Axes, views: Floats) -> None:
    """Grow the axes to hold all that is on them, except at the ends that were given."""
    ax.autoscale_view()
    for name, view in zip("xy", views, strict=False):
        if not np.isnan(view).all():
            view = view * (_turn_of(ax) if name == "x" else 1)
            ax.set(**{f"{name}lim": [None if math.isnan(end) else end for end in view]})


def stick(artist: Any, x: Sequence[float], y: Sequence[float]) -> None:
    """Keep the axes' margins from reaching past these values, and no others."""
    artist.sticky_edges.x[:], artist.sticky_edges.y[:] = x, y


def projections(support: Any) -> tuple[str, ...]:
    return ("rectilinear", "polar") if isinstance(support, Periodic) else ("rectilinear",)


def to_page(ax: Any, support: Any) -> Affine2D:
    """From the first column's units to the axes' own: on polar axes, a period is a full turn."""
    if ax.name != "polar":
        return Affine2D()
    period = support.hi - support.lo
    vars(ax)["_kdearray_turn"] = turn = 2 * math.pi / period
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if period != 360:
        count = int(period) if period in (7, 12) else 8
        ticks = support.lo + period * np.arange(count) / count
        ax.set_xticks(ticks * turn % (2 * math.pi), [f"{tick:.3g}" for tick in ticks])
    return Affine2D().scale(turn, 1)


def _turn_of(ax: Axes) -> float:
    return float(vars(ax).get("_kdearray_turn", 1.0))
