"""Modes and highest-density intervals. Their number depends on values, so they run on NumPy."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._backend import Array, compiled, library, match
from .._search import minimise
from ..boundary import Chart
from ._reflection import fold_inside
from ._summaries import Nodes, log_level, shorter_way

if TYPE_CHECKING:
    from ._density import Density

#: The most points that a search in several dimensions climbs from.
MAX_STARTS = 4096


class Footholds(NamedTuple):
    """Points near all modes, in a chart where `basis` @ (a unit vector) is about a bandwidth."""

    chart: Chart
    starts: Array  # (d, k)
    basis: Array  # (d, d)

    def distance(self, point: Array, points: Array) -> Array:
        if not self.chart.has_axes and not point.all():
            return np.where(np.abs(points - point).max(axis=0) < 1e-3, 0.0, np.inf)
        apart = self.chart.forward(points)[0] - self.chart.forward(point)[0]
        return np.linalg.norm(np.linalg.solve(self.basis, shorter_way(apart, self.chart)), axis=0)


def modes(density: Density) -> Array:
    on_line = density.chart.columns == 1
    points = _for_each_member(density, "modes", _line_modes if on_line else _climbed_modes)
    return density.layout.present(points)


def intervals(density: Density, p: float) -> Array:
    density._needs_axes("interval")
    if density.dimension > 1:
        raise ValueError("Intervals need one dimension. Take a marginal, or use `level`.")
    if not (isinstance(p, numbers.Real) and 0 < p < 1):
        raise ValueError(f"`p` is one probability between 0 and 1, not {p!r}.")
    return _for_each_member(density, "hdi", lambda member: _intervals(member, p=p)).mT


def _for_each_member(density: Density, name: str, find: Callable[[Density], Array]) -> Array:
    """(*batch, any, k), from each member's (any, k) in float64."""
    xp = library(density)

    def on_host(array: Array) -> Array:
        if not xp.readable(array):
            raise ValueError(
                f"The shape of `{name}` depends on values, so it cannot run under jit, vmap or "
                "grad. Call it outside; it takes a batch."
            )
        return np.asarray(xp.to_numpy(array), np.float64)

    whole = density.map_arrays(on_host)
    found = {}
    for index in np.ndindex(density.batch_shape):
        member = whole.map_arrays(lambda array, index=index: array[index])  # type: ignore[misc]
        if np.isfinite(member._witness()):
            found[index] = find(member)
    shapes = [(1 + (name == "hdi") if density.chart.columns == 1 else density.chart.columns, 0)]
    shapes += [x.shape for x in found.values()]
    result = np.full((*density.batch_shape, *np.max(shapes, axis=0)), np.nan)
    for index, x in found.items():
        result[index][:, : x.shape[1]] = x
    return match(result, density.first_array())


def _along_line(density: Density, nodes: Nodes) -> tuple[Array, Array]:
    """Sorted points and their log heights, from bound to bound. A circle is cut at its lowest."""
    x, index = np.unique(nodes.points[0], return_index=True)
    # Clipped so that a pole or a zero leaves digits for small differences.
    logs, (lo, hi) = np.clip(nodes.log_heights[index], -1e4, 1e4), density.chart.frame[0]
    if density.chart.periodic:
        cut = np.argmin(logs)
        return np.r_[x[cut:], x[: cut + 1] + (hi - lo)], np.r_[logs[cut:], logs[: cut + 1]]
    ends = np.where(np.isfinite([lo, hi]), [lo, hi], x[[0, -1]])
    return np.r_[ends[0], x, ends[1]], np.r_[logs[0], logs, logs[-1]]


@compiled
def _intervals(density: Density, *, p: float) -> Array:
    nodes = density._nodes(fine=True)
    x, logs = _along_line(density, nodes)
    excess = logs - log_level(nodes, np.array([p])) + 1e-7
    if np.all(excess >= 0):
        return np.transpose(density.chart.frame)
    k = np.flatnonzero((excess[:-1] < 0) != (excess[1:] < 0))
    crossings = x[k] + (x[k + 1] - x[k]) * excess[k] / (excess[k] - excess[k + 1])
    ends = np.r_[x[:1][excess[:1] >= 0], crossings, x[-1:][excess[-1:] >= 0]].reshape(-1, 2)
    if density.chart.periodic:
        ends = density.chart.forward(ends[:, None, :])[0][:, 0, :]
    return ends[np.argsort(ends[:, 0])].T


@compiled
def _line_modes(density: Density) -> Array:
    from scipy import signal

    nodes = density._nodes()
    x, logs = _along_line(density, nodes)
    lowest = log_level(nodes, np.array([1 - density.neglected]))[0] if density.neglected else -1e5
    # The tilt breaks ties, each of which would count as a peak of full prominence.
    logs = np.r_[-1e5, logs + np.linspace(0, 1e-9, len(logs)), -1e5]
    peaks, found = signal.find_peaks(logs, height=lowest, prominence=density.ripple)
    tops = np.full(len(peaks), density.ripple / 2), found["left_bases"], found["right_bases"]
    left, right = signal.peak_widths(logs, peaks, 1.0, tops)[2:]
    low, high = (
        x[np.clip(k.astype(int) - 1, 0, len(x) - 1)] for k in (np.floor(left), np.ceil(right))
    )

    def height(points: Array) -> Array:
        return density._logpdf(points.reshape(1, -1)).reshape(points.shape)

    ends, nudge = np.stack([low, high]), (high - low) / 1024
    for _ in range(24):
        middle = (low + high) / 2
        below, above = height(np.clip(middle + [[-1], [1]] * nudge, *ends))
        flat = ~(np.abs(above - below) > 1e-14)
        low, high = (
            np.where(flat | (above > below), middle, low),
            np.where(flat | (above < below), middle, high),
        )
    points = (low + high) / 2
    for end, bound in zip(ends, density.chart.frame[0], strict=True):
        points = np.where((end == bound) & (height(end) > height(points) - 1e-10), end, points)
    points = points[np.argsort(-height(points), stable=True)][None]
    return density.chart.forward(points)[0] if density.chart.periodic else points


@compiled
def _climbed_modes(density: Density) -> Array:
    footholds = density._footholds()
    summits = [_climb(density, each) for each in footholds]
    owners = np.repeat(np.arange(len(summits)), [each.shape[1] for each in summits])
    points = np.concatenate(summits, axis=1)
    if not points.size:
        raise ValueError(
            "This density has no mode: it rises without limit towards an edge. Ask for the modes "
            'of one part, or use Simplex(measure="aitchison").'
        )
    if not density.chart.has_axes:  # a climb in log-ratios only approaches an edge
        on_edge = np.where(points < 1e-5, 0.0, points)
        on_edge /= on_edge.sum(axis=0)
        points = np.where(density._logpdf(on_edge) >= density._logpdf(points), on_edge, points)
    left, kept = np.argsort(-density._logpdf(points), stable=True), []
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        left = left[~(footholds[owners[best]].distance(points[:, [best]], points[:, left]) < 0.1)]
    return points[:, kept]


def _climb(density: Density, footholds: Footholds) -> Array:
    from scipy import spatial

    chart, starts, basis = footholds
    dimension, bounds = len(basis), np.array(chart.bounds, float)
    walls = np.array(
        [[m.lower and not m.periodic, m.upper and not m.periodic] for m in chart.mirrors]
    )
    blur = np.minimum(0.3 * np.linalg.norm(basis, axis=1), np.diff(bounds)[:, 0] / 40)[:, None]

    def located(working: Array) -> Array:
        # Slowing down towards a bound makes a smooth peak of a slope that ends there.
        working = fold_inside(working, (bounds[:, 0], bounds[:, 1]), chart.mirrors)[0]
        for side in (0, 1):
            inset = np.where(walls[:, side, None], working - bounds[:, side, None], 0.0)
            inset *= np.exp(-np.abs(inset) / blur)
            working = working - inset
        return chart.confine(chart.inverse(working))

    def height(working: Array) -> Array:
        return np.minimum(density._logpdf(located(working)), 1e9)

    whitened = np.linalg.solve(basis, starts - starts[:, :1]).T
    _, index = np.unique(np.round(3 * whitened), axis=0, return_index=True)
    starts, whitened, heights = starts[:, index], whitened[index], height(starts[:, index])
    # A start with a higher one close by would only climb the same hill.
    _, near = spatial.KDTree(whitened).query(whitened, 2 * dimension + 1, distance_upper_bound=0.7)
    tops = np.flatnonzero(np.r_[heights, -np.inf][near].max(axis=1) <= heights)
    tops = tops[np.argsort(-heights[tops])][:MAX_STARTS]
    starts = starts[:, tops[heights[tops] > -np.inf]]
    nudges = 1e-4 * np.concatenate([np.eye(dimension), -np.eye(dimension)])[:, None, :]

    last = np.full(starts.T.shape, np.nan)
    losses = np.empty((2 * dimension, len(last)))

    def objective(moves: Array, _: None) -> tuple[Array, Array]:
        moved = np.any(moves != last, axis=1)
        working = starts.T[moved] + (moves[moved] + nudges) @ basis.T
        losses[:, moved] = -height(working.reshape(-1, dimension).T).reshape(working.shape[:2])
        last[moved] = moves[moved]
        return losses.mean(axis=0), (losses[:dimension] - losses[dimension:]).T / 2e-4

    # Off any line of symmetry, on which a climb would end at a saddle.
    aside = np.broadcast_to(0.05 * np.sin(math.e * np.arange(1, dimension + 1)), starts.T.shape)
    moves = minimise(objective, None, aside)
    if not chart.has_axes:  # a climb towards a pole on an edge never ends
        ended = np.abs(objective(moves, None)[1]).max(axis=1) < 1e-3
        starts, moves = starts[:, ended], moves[ended]
    return located(starts + basis @ moves.T)
