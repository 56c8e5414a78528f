"""The automatic estimate of one column."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import _order, _statistics
from .._backend import Array, compiled_if_needed, forbid, library
from .._observations import Observations
from ..boundary import Chart
from ..densities import _reflection
from ..densities._layout import Layout
from ..densities._ruler import Bridged, Ruler
from ..densities._tabulated import Tabulated
from . import _kernels, _parametric
from ._bins import TABLE, Cells, binned
from ._members import for_each_member
from ._scores import Candidates, normalised

# Parametric candidates are fitted on cells this many times as wide.
_MERGED = 4


class _Fit(NamedTuple):
    values: Array
    ends: Array
    decay: Array
    stand_ins: Array
    centre: Array
    scale: Array
    before: Array
    after: Array
    shares: Array


@compiled_if_needed
def on_line(observations: Observations, *, chart: Chart, layout: Layout) -> Tabulated:
    lo, hi = chart.frame[0]
    bounded = lo > -math.inf, hi < math.inf
    lower, upper = _reflection.bounds(chart, observations.origin)
    low, high = _statistics.extremes(observations.present)
    message = "Cannot estimate a density from constant data: all observations are equal."
    x = forbid(low == high, message, observations.present, 2)[..., 0, :]
    pivot = low[..., 0] + _statistics.mean(observations.present - low, observations.weights)
    # Measured from a mean that an outlier has dragged away, the rest would round to one value.
    first, third = _order.quartiles(observations.present, observations.weights, (low, high))
    dragged = (third > first) & (library(x).abs(pivot - first) > 100 * (third - first))
    pivot = library(x).where(dragged, (first + third) / 2, pivot)

    def fit(x: Array, weights: Array, lower: Array, upper: Array, pivot: Array) -> _Fit:
        return _fit(x, weights, Ruler(lower, upper, pivot, 0 * pivot, 0 * pivot + 1, bounded))

    found = for_each_member(fit, x.shape[:-1], x, observations.weights, lower, upper, pivot)
    scale = found.scale + 0 * x[..., :1]
    ruler = Bridged(lower, upper, pivot, found.centre, scale, bounded, found.before, found.after)
    names = ("kernel", *_parametric.names(sum(bounded)))
    return Tabulated(chart, layout, *found[:4], ruler, observations.origin, found.shares, names)


def _fit(x: Array, weights: Array, ruler: Ruler) -> _Fit:
    xp = library(x)
    ruler, edges, counts, stand_ins = binned(x, weights, ruler)
    cells, coarse = (Cells.of(ruler, edges, counts, size) for size in (TABLE, TABLE // _MERGED))
    (rough, cost), within = _parametric.candidates(coarse, sum(ruler.bounded)).blend(coarse.counts)
    # As a density of x it is smoothest, and exactly flat where the data is.
    logs = _refined(xp.log(rough[0, :]) - coarse.log_widths()) + cells.log_widths()
    both = Candidates.joined(_kernels.candidate(cells), Candidates(normalised(logs)[None, :], cost))
    (blend, _), weights = both.blend(counts)
    values = xp.log(blend[0, :] / xp.cosh(cells.u))

    # A tail goes on at its last slope, or at the mean slope from the top if that is steeper.
    outer, inner = slice(None, None, TABLE - 1), slice(1, None, TABLE - 3)
    last = (values[inner] - values[outer]) / xp.abs(cells.z[inner] - cells.z[outer])
    decay = xp.maximum(last, (xp.max(values, axis=0) - values[outer] + 2) / xp.abs(cells.z[outer]))
    shares = xp.concat([weights[:1], weights[1] * within])
    fitted = ruler.centre, ruler.scale, ruler.before, ruler.after
    return _Fit(values, cells.u[outer], decay, stand_ins, *fitted, shares)


def _refined(coarse: Array) -> Array:
    """Values in the middles of the finer cells, from a parabola through each cell's neighbours."""
    xp = library(coarse)
    t = xp.constant((np.arange(_MERGED) + 0.5) / _MERGED - 0.5, coarse)
    steps = coarse[1:] - coarse[:-1]
    before, after = xp.concat([steps[:1], steps])[:, None], xp.concat([steps, steps[-1:]])[:, None]
    return xp.reshape(
        coarse[:, None] + t * ((before + after) / 2 + t * (after - before) / 2), (-1,)
    )
