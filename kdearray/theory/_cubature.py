"""The squared distance between two densities on several axes, by adaptive product rules."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import reduce
from itertools import pairwise, product

import numpy as np
from numpy.polynomial import legendre

from .._backend import Array
from ._known import Known, hull

#: About the most points at which the densities are evaluated.
_BUDGET = 3_000_000
_BLOCK = 100_000
_TOLERANCE = 1e-8
#: Nodes along each axis of a cell. Fewer will do in the small cells between a kernel's corners.
_ORDER, _LEAST_ORDER = 12, 4


def squared_distance(pair: Known, log_weight: Callable[[Array], Array] | None) -> float:
    """The integral of (f - g)², times a weight if one is given."""
    span = hull(pair.boxes)
    cells, order = _first_cells(pair, span)
    kept = np.empty((0, *cells.shape[1:]))
    results, spent = np.empty((0, 4 + pair.dimension)), 0
    while True:
        size = len(cells) * order**pair.dimension
        blocks = np.array_split(cells, size // _BLOCK + 1)
        fresh = [_integrate(pair, log_weight, block, order, span) for block in blocks]
        cells, results, spent = np.vstack([kept, cells]), np.vstack([results, *fresh]), spent + size
        (total, roughness, *masses), errors = results[:, :4].sum(axis=0), results[:, 4:]
        if not math.isfinite(total):
            return math.inf
        # Between densities that are all but equal, the difference is rounding and never settles.
        error = errors.sum() / (total + 1e-14 * roughness)
        worst = errors.max(axis=1)
        room = (_BUDGET - spent) // (2 * order**pair.dimension)
        if error <= _TOLERANCE or room < 1:
            break
        chosen = np.argsort(-worst)[: min(room, np.count_nonzero(worst >= worst.max() / 20))]
        kept, results = np.delete(cells, chosen, axis=0), np.delete(results, chosen, axis=0)
        cells = _halve(cells[chosen], errors[chosen].argmax(axis=1), span)
    doubt = max(error, *(abs(mass - 1) for mass in masses))
    if doubt > 1e-3:
        message = f"The quadrature did not converge, and the error may be off by {doubt:.1%}."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return float(total)


def _first_cells(pair: Known, span: Array) -> tuple[Array, int]:
    """Cells, (k, 2, d), small enough for their nodes to see every peak, and their order."""
    d = pair.dimension
    edges = [np.union1d(corners, ends) for corners, ends in zip(pair.corners, span.T, strict=True)]
    order = min(_ORDER, int((_BUDGET / 2 / math.prod(map(len, edges))) ** (1 / d)))
    if order < _LEAST_ORDER:  # too many corners to respect them all
        order, edges = _ORDER, [np.unique(ends) for ends in np.vstack([pair.bounds, span]).T]
    cells = np.array(list(product(*map(pairwise, edges)))).transpose(0, 2, 1)
    settled: list[Array] = []
    while len(cells):
        if (len(cells) + sum(map(len, settled))) * order**d > 10 * _BUDGET:
            raise ValueError(
                f"The density has too many separate peaks to integrate in {d} dimensions. "
                "Use a wider bandwidth, or estimate the error by Monte Carlo."
            )
        blocks = np.array_split(cells, len(cells) * len(pair.boxes) // _BLOCK + 1)
        excess = np.vstack([_width_in_boxes(block, pair.boxes) for block in blocks])
        wide = excess.max(axis=1) > 0.7 * order / _ORDER
        settled.append(cells[~wide])
        cells = _halve(cells[wide], excess[wide].argmax(axis=1), span)
    return np.vstack(settled), order


def _width_in_boxes(cells: Array, boxes: Array) -> Array:
    """Each cell's widths, (k, d), in units of the narrowest box that it overlaps."""
    overlaps = ((cells[:, None, 0] < boxes[:, 1]) & (cells[:, None, 1] > boxes[:, 0])).all(axis=-1)
    units = np.where(overlaps[..., None], boxes[:, 1] - boxes[:, 0], math.inf).min(axis=1)
    widths = cells[:, 1] - cells[:, 0]
    return np.divide(widths, units, out=np.zeros_like(widths), where=(units > 0) & (units < np.inf))


def _place(cells: Array, t: Array, span: Array) -> tuple[Array, Array]:
    """The points a share t along each axis, (k, d, len(t)), and their slopes in t.

    An infinite cell is stretched rationally, on the scale of its distance from the middle.
    """
    lo, hi = cells[:, 0, :, None], cells[:, 1, :, None]
    infinite = np.isinf(hi - lo)
    start, side = np.where(np.isinf(lo), hi, lo), np.where(np.isinf(lo), -1, 1)
    length = np.where(infinite, np.abs(start - span.mean(axis=0)[:, None]), hi - lo)
    shrink = np.where(infinite, 1 - t, 1.0)
    return start + side * length * t / shrink, length / shrink**2


def _halve(cells: Array, axes: Array, span: Array) -> Array:
    rows = np.arange(len(cells))
    middles = _place(cells, np.array([0.5]), span)[0][rows, axes, 0]
    lower, upper = cells.copy(), cells.copy()
    lower[rows, 1, axes] = upper[rows, 0, axes] = middles
    return np.vstack([lower, upper])


def _integrate(
    pair: Known, log_weight: Callable[[Array], Array] | None, cells: Array, order: int, span: Array
) -> Array:
    """For each cell: the integral, that of g², both masses, and the error along each axis."""
    d = pair.dimension
    nodes, weights = legendre.leggauss(order)
    x, slopes = _place(cells, (nodes + 1) / 2, span)
    indices = np.indices((order,) * d).reshape(d, -1)
    points = np.stack([x[:, axis, indices[axis]].ravel() for axis in range(d)], axis=-1)
    volumes = reduce(np.multiply, [(slopes * weights / 2)[:, a, indices[a]] for a in range(d)])
    with np.errstate(all="ignore"):
        logs = pair.logpdf(points)
        masses = (np.exp(logs).reshape(2, len(cells), -1) * volumes).sum(axis=-1)
        f, g = np.exp(logs if log_weight is None else logs + log_weight(points) / 2)
        terms = ((f - g).reshape(volumes.shape) * np.sqrt(volumes)).reshape(-1, *(order,) * d)
        # The rule is exact for the square of the interpolant, so its last terms show the error.
        degrees = np.arange(order - (2 if order > 6 else 1), order)
        last = legendre.legvander(nodes, order - 1)[:, degrees]
        last = last * np.sqrt(weights[:, None] * (degrees + 0.5))
        series = [terms, *(np.moveaxis(terms, axis + 1, -1) @ last for axis in range(d))]
        total, *errors = [(values**2).reshape(len(cells), -1).sum(axis=1) for values in series]
        roughness = (g.reshape(volumes.shape) ** 2 * volumes).sum(axis=1)
    return np.column_stack([total, roughness, *masses, *errors])
