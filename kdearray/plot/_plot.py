"""The front door: choose the kind of picture, and check the options against it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..densities import Density
from ..supports import Simplex
from . import _corner, _curve, _plane, _ternary, _ternary_matrix
from ._layers import layers_of
from ._options import Options

_CURVE = {"rug", "histogram", "band", "bounds"}
_CONTOURS = {"levels", "percents", "points"}
#: What draws each kind of picture, and the options that it takes besides `fill` and `legend`.
_KINDS = {
    "curve": (_curve.plot, _CURVE),
    "contour plot": (_plane.plot, _CONTOURS | {"bounds"}),
    "corner plot": (_corner.plot, _CURVE | _CONTOURS),
    "ternary plot": (_ternary.plot, _CONTOURS | {"zoom"}),
    "ternary matrix": (_ternary_matrix.plot, _CONTOURS | {"zoom", "third"}),
}


def plot(
    density: Density,
    ax: Any = None,
    *,
    label: Any = None,
    legend: bool = True,
    fill: bool = False,
    bounds: Any = None,
    rug: bool = False,
    histogram: bool | int | Sequence[float] = False,
    band: bool | float = False,
    levels: float | Sequence[float] | None = None,
    percents: bool | None = None,
    points: bool | None = None,
    zoom: Any = False,
    third: Any = None,
    **style: Any,
) -> Any:
    """Draw a density, and return its axes, or the square array of them for a matrix.

    One column or two parts give a curve, two columns contours, and more a corner plot. Three parts
    give a ternary plot, and more a matrix of them. The members of a batch are drawn as groups.

    Parameters
    ----------
    ax
        Axes, a figure, or what an earlier call returned. By default the current axes, or a new
        figure if they hold another kind of picture. Empty axes make way for ternary ones or for
        a matrix.
    label
        The legend's entry, as plain text. A batch takes one for each member.
    legend
        Whether to draw the legend once there are labels.
    fill
        Shade under the curve, or inside the contours.
    bounds
        The view: (lo, hi), or one such pair for each column. None leaves an end to the density.
    rug
        Mark the observations under the curve.
    histogram
        True, a number of bins, or their edges. It is weighted, and on the density's scale.
    band
        True for the pointwise 95% confidence band, or its level.
    levels
        The probabilities that the contours enclose: by default 0.5, 0.8 and 0.95.
    percents
        Whether to write those on the contours. By default, yes.
    points
        Whether to draw the observations among the contours. By default, on the simplex only.
    zoom
        True fits the triangle to the data and the contours. Otherwise limits on the proportions:
        {part: (lo, hi)}, or a pair for each part.
    third
        The part at the top of every triangle of a matrix. By default, the sum of the other parts.
    **style
        For the line or the contours, such as `color` or `linestyle`. A batch takes a list of
        colours.
    """
    if not isinstance(density, Density):
        raise ValueError(f"Give a density, such as kde(x), not {type(density).__name__}.")
    kind = _kind(density)
    draw, allowed = _KINDS[kind]
    options = Options(
        legend, fill, bounds, rug, histogram, band, levels, percents, points, zoom, third
    )
    if unused := sorted(options.given() - allowed - {"fill", "legend"}):
        raise ValueError(
            f"This density is drawn as a {kind}, which has no `{unused[0]}`. "
            f"Its options are {', '.join(sorted(allowed))}."
        )
    layers = layers_of(density, label, style)
    options.check(layers[0])
    return draw(ax, layers, options)


def _kind(density: Density) -> str:
    if density.dimension == 1:
        return "curve"
    if isinstance(density.support, Simplex):
        return "ternary plot" if density.dimension == 2 else "ternary matrix"
    return "contour plot" if density.dimension == 2 else "corner plot"
