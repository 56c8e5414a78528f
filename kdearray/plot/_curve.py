"""One column, or two parts: the curve, with its rug, histogram, band and atoms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon
from matplotlib.transforms import Transform

from ..supports import Interval, Periodic, Simplex
from ._axes import Picture, axes_for
from ._layers import MAX_MARKS, Floats, Layer, add_legend, colored
from ._options import Options
from ._text import literal, name_axis, percent
from ._trace import ceiling_of, trace
from ._view import apply_bounds, note_outliers, projections, stick, to_page, window


def plot(target: Any, layers: list[Layer], options: Options) -> Axes:
    density = layers[0].density
    check_band(density, options)
    ax: Axes = axes_for(target, Picture("curve", None, projections(_support(density))))
    for layer in colored(layers, ax):
        draw(ax, layer, options, options.views(1)[0])
    name = density.names and density.names[0]
    if isinstance(density.support, Simplex):
        name = f"share of {'part 0' if name is None else name}"
    name_axis(ax.xaxis, name)
    if ax.name != "polar":
        name_axis(ax.yaxis, "density" + ", Aitchison measure" * _is_aitchison(density))
    add_legend(ax, [], options.legend)  # each curve is its own entry
    return ax


def check_band(density: Any, options: Options) -> None:
    if options.band and not hasattr(density, "band"):
        raise ValueError(
            f"`band` resamples a kernel estimate, and this curve is of a {type(density).__name__}. "
            "Leave it out, or call `kde` on that column."
        )


def draw(ax: Axes, layer: Layer, options: Options, bounds: Floats) -> None:
    density, support = layer.density, _support(layer.density)
    atoms, page = _atoms(density), to_page(ax, support)
    draws = layer.draws()[:, 0]
    draws = draws[~np.isin(draws, list(atoms))]
    wanted = np.r_[draws, _extremes(layer)] if options.rug and not atoms else draws
    lo, hi = ends = window(layer, wanted, support, bounds)
    transform = page + ax.transData

    # The line goes on past the window, where outliers are. Only `shown` counts for the limits.
    x, y, ceiling = _line(layer, draws, ends)
    line = Line2D(x, y, label=layer.label, transform=transform, **layer.style)
    ax.add_artist(line)
    inside = (lo <= x) & (x <= hi)
    shown = [np.c_[x, np.minimum(y, ceiling)][inside], np.array([(lo, 0), (hi, 0)])]
    if options.fill:
        _shade(ax, x, 0 * y, np.minimum(y, 1e3 * ceiling), transform, layer.color, "fill")
    if options.band and inside.any():
        at = x[inside][np.unique(np.linspace(0, inside.sum() - 1, 400).astype(int))]
        lower, upper = np.minimum(
            density.band(_queries(density, at), options.confidence), 1e3 * ceiling
        )
        _shade(ax, at, lower, upper, transform, layer.color, "band")
        has_pole = y[inside].max() > 1.2 * ceiling
        shown.append(np.c_[at, np.minimum(upper, ceiling * (1 if has_pole else 3))])
    if "histogram" in options.given() and lo < hi:
        bars = _bars(ax, *_histogram(layer, options.histogram, ends), transform, layer.color)
        shown.append(bars.reshape(-1, 2))
    if options.rug:
        _rug(ax, layer, ends, page + ax.get_xaxis_transform())
    for place, share in atoms.items():
        if not (place < bounds[0] or place > bounds[1]):
            _stem(ax, place, share, layer.color, inward=1 if place == support.lo else -1)
            shown.append(np.array([(place, 0)]))

    stick(line, [*ends, *atoms], [0])
    ax.update_datalim(page.transform(np.concatenate(shown)))
    apply_bounds(ax, bounds[None])
    note_outliers(ax, layer, draws, ends, bounds)


def _support(density: Any) -> Any:
    support = density.support
    if isinstance(support, Simplex):
        return Interval(0, 1)
    return support if isinstance(support, Interval | Periodic) else support[0]


def _is_aitchison(density: Any) -> bool:
    return getattr(density.support, "measure", None) == "aitchison"


def _atoms(density: Any) -> dict[float, float]:
    """The probability of each bound that has any."""
    if isinstance(density.support, Simplex):
        faces = getattr(density, "faces", {})
        atoms = {1 - face[0]: faces[face][0] for face in ((0,), (1,)) if face in faces}
    else:
        atoms = getattr(density, "atoms", {})
    return {float(place): float(share) for place, share in atoms.items() if share > 0}


def _extremes(layer: Layer) -> Floats:
    return np.array([layer.rows[:, 0].min(), layer.rows[:, 0].max()])


def _queries(density: Any, x: Floats) -> Floats:
    # On a bound, `pdf` would give an atom's probability, or the height where a zero is moved to.
    if hasattr(density, "faces") or getattr(density, "zeros", None) is not None:
        lo, hi = _support(density)
        gap = 1e-12 * np.ptp(x)
        x = np.clip(x, max(lo + gap, np.nextafter(lo, hi)), min(hi - gap, np.nextafter(hi, lo)))
    return np.c_[x, 1 - x] if isinstance(density.support, Simplex) else x[:, None]


def _line(layer: Layer, draws: Floats, ends: tuple[float, float]) -> tuple[Floats, Floats, float]:
    """Nodes, their finite heights, and the height that the axes should reach."""
    support, span = _support(layer.density), ends[1] - ends[0]
    if not span > 0:
        return np.empty(0), np.empty(0), 0.0

    def pdf(x: Floats) -> Floats:
        return np.ravel(layer.density.pdf(_queries(layer.density, x)))

    def ceiling(x: Floats, y: Floats) -> float:
        inside = (ends[0] <= x) & (x <= ends[1])
        return ceiling_of(x[inside], y[inside], (support.lo, support.hi), span)

    # However narrow a kernel is, draws and observations land on it.
    anchors = [np.linspace(*ends, 513), np.sort(draws)[::8]]
    if layer.rows is not None:
        anchors += [layer.marks()[:1000, 0], _extremes(layer)]
    x = np.concatenate(anchors)
    if isinstance(support, Periodic):
        x, support = ends[0] + (x - ends[0]) % (support.hi - support.lo), Interval()
        x = np.r_[x[x < ends[1]], anchors[0]]
    else:
        x = np.r_[x, np.clip([x.min() - span / 4, x.max() + span / 4], *support)]
    x, y = trace(pdf, x, span, ceiling(x, pdf(x)) or 1 / span)
    return x[np.isfinite(y)], y[np.isfinite(y)], ceiling(x, y)


def _histogram(layer: Layer, bins: Any, ends: tuple[float, float]) -> tuple[Floats, Floats]:
    """Edges and heights. Rows out of view or on an atom keep their share of the whole."""
    support, values = _support(layer.density), layer.rows[:, 0]
    weights = np.where(np.isin(values, list(_atoms(layer.density))), 0.0, layer.weights)
    if isinstance(support, Periodic):
        values = ends[0] + (values - ends[0]) % (support.hi - support.lo)
        support = Interval(ends[0], ends[0] + support.hi - support.lo)
    if np.ndim(bins):
        edges = np.unique(np.clip(np.asarray(bins, dtype=float), *support))
    else:
        lo, hi = ends[0], min(ends[1], support.hi)
        seen = values[(lo <= values) & (values <= hi)]
        if seen.size and np.ptp(seen) > 0:
            lo, hi = lo if lo == support.lo else seen.min(), hi if hi == support.hi else seen.max()
        rice = min(math.ceil(2.5 * np.sum(layer.weights**2) ** (-1 / 3)), 100)
        edges = np.linspace(lo, hi, 1 + (rice if isinstance(bins, bool | np.bool_) else bins))
    measure = edges
    if _is_aitchison(layer.density):
        with np.errstate(divide="ignore"):
            measure = np.log(edges / (1 - edges)) / math.sqrt(2)
    return edges, np.histogram(values, edges, weights=weights)[0] / np.diff(measure)


def _shade(
    ax: Axes, x: Floats, lower: Floats, upper: Floats, transform: Transform, color: Any, gid: str
) -> None:
    """Unlike `fill_between`, this leaves the limits alone."""
    if x.size:
        outline = np.r_[np.c_[x, upper], np.c_[x, lower][::-1]]
        ax.add_artist(Polygon(outline, fc=color, lw=0, alpha=0.2, transform=transform, gid=gid))


def _bars(ax: Axes, edges: Floats, heights: Floats, transform: Transform, color: Any) -> Floats:
    """Outlined, to tell them from a band. Their tops are in short steps, to bend on polar axes."""
    tops = np.linspace(edges[:-1], edges[1:], 16 if ax.name == "polar" else 2, axis=1)
    bars = np.stack([np.c_[tops[:, 0], tops, tops[:, -1]], np.pad(0 * tops, ((0, 0), (1, 1)))], -1)
    bars[:, 1:-1, 1] = heights[:, None]
    look: dict[str, Any] = {"fc": (color, 0.1), "ec": (color, 0.4), "lw": 0.6, "gid": "histogram"}
    ax.add_collection(PolyCollection(list(bars), transform=transform, **look), autolim=False)
    return bars


def _rug(ax: Axes, layer: Layer, ends: tuple[float, float], transform: Transform) -> None:
    x = layer.rows[:, 0]
    if len(x) > MAX_MARKS and (span := ends[1] - ends[0]) > 0:
        # One mark for each sliver of a pixel in the view, and ever fewer beyond it.
        slivers = np.round(np.arctan((x - np.mean(ends)) / span) * (MAX_MARKS / 4))
        x = x[np.unique(slivers, return_index=True)[1]]
    look: dict[str, Any] = {"marker": "|", "ms": 14, "mew": 0.8, "color": layer.color}
    if ax.name == "polar":  # round the rim
        look |= {"marker": ".", "mew": 0, "clip_on": False}
    y, alpha = np.full_like(x, ax.name == "polar"), np.clip(200 / len(x), 0.3, 0.7)
    ax.add_artist(Line2D(x, y, ls="", alpha=alpha, transform=transform, gid="rug", **look))


def _stem(ax: Axes, place: float, share: float, color: Any, inward: int) -> None:
    """A probability is no density, so its scale is the height of the axes."""
    transform = ax.get_xaxis_transform()
    look = {"color": color, "zorder": 3}
    stem = Line2D([place] * 2, [0, share], lw=2.5, marker="o", markevery=[1], gid="atom", **look)
    ax.add_artist(stem).set(transform=transform, clip_on=False)
    ax.annotate(
        literal(f"{percent(share)} at {place:g}"),
        (place, share),
        (7 * inward, 3),
        xycoords=transform,
        textcoords="offset points",
        ha="left" if inward > 0 else "right",
        fontsize="small",
        **look,
    )
