"""Zeros that stand for small amounts: below a detection limit, or too rare to be counted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import _statistics
from .._backend import (
    Array,
    Value,
    as_weights,
    column_names,
    compiled_if_needed,
    forbid,
    library,
    match,
    move,
    prevailing,
    static,
)
from .._observations import Observations, observe, read_weights
from .._parts import explained
from ..boundary import Chart
from ._layout import Layout


class Filling(Value):
    """How zeros were filled in, so that queries can be treated alike."""

    #: (*batch, D, 1): what a zero becomes, in the data's units.
    amounts: Array
    #: (*batch, 1, 1): the mean total of a row, which gives other units a scale.
    total: Array
    #: (*batch, D, n): one where the data was zero. None if the rows are no longer the data's.
    marks: Array
    counts: bool = static()

    def applied(self, points: Array) -> Array:
        """(..., D, m) queries. Rows that are no compositions stay as they are."""
        xp = library(points)
        own = xp.sum(points, axis=-2, keepdims=True)
        if not self.counts:
            return _replaced(points, self.amounts / self.total)
        closed = _are_proportions(points, own)
        added = xp.where(closed, own * self.amounts / self.total, self.amounts)
        needed = ~closed | xp.any(points == 0, axis=-2, keepdims=True)
        return xp.where(needed & _is_composition(points), points + added, points)

    def grouped(self, members: Array, kept: Array) -> Filling:
        """For sums of parts, by a (groups, D) matrix, which hold this mean share of a row."""
        return Filling(members @ self.amounts, self.total * kept, None, self.counts)


def observe_parts(
    rows: Array, weights: Any, chart: Chart, given: Any, zeros: str
) -> tuple[Observations, Filling | None]:
    """`observe` for compositions, after their zeros have been filled in as `zeros` asks."""
    with explained(rows, weights, given, zeros=zeros == "raise"):
        if zeros not in ("replace", "counts"):
            return observe(rows, weights, chart, given), None
        shares = read_weights(as_weights(weights, rows), rows.shape[:-1])
        rows = move(rows, prevailing(rows, shares))
        limits = _limits(chart.support.detection_limit, column_names(given), rows.shape[-1])
        shares = None if shares is None else match(shares, rows)
        filled, filling = _fill(rows, shares, limits, counts=zeros == "counts")
        observations = observe(filled, weights, chart, given)
    return observations, filling.map_arrays(lambda x: match(x, observations.offsets))


def _limits(given: Any, names: Any, parts: int) -> Array:
    """(D,), with NaN for the default."""
    limits = np.full(parts, np.nan)
    if given and isinstance(given[0], tuple):
        keys, values = zip(*given, strict=True)
        limits[list(Layout(False, names).positions(keys, parts))] = values
    elif given:
        if len(given) not in (1, parts):
            raise ValueError(
                f"There are {len(given)} detection limits for {parts} parts. Give one each."
            )
        limits[:] = given
    return limits


@compiled_if_needed
def _fill(rows: Array, weights: Array, limits: Array, *, counts: bool) -> tuple[Array, Filling]:
    """(*batch, n, D) data without its zeros. `limits` is (D,) in the data's units, or NaN."""
    xp = library(rows)
    points = xp.transposed(rows)
    usable = _is_composition(points)
    usable = usable if weights is None else usable & (weights != 0)[..., None, :]
    totals = xp.sum(xp.where(usable, points, 1.0), axis=-2, keepdims=True)
    total = _statistics.mean(totals, weights)[..., None]
    zero = usable & (points == 0)
    if counts:
        message = (
            '{count} row(s) hold proportions, but zeros="counts" needs the counts themselves. '
            'Multiply by the totals, or use zeros="replace".'
        )
        fractions = usable & _are_proportions(points, totals)
        points = forbid(fractions, message, points, 2)
        amounts, filled = xp.full_like(points[..., :1], 0.5), xp.where(usable, points + 0.5, points)
    else:
        limits = xp.constant(limits, rows)[:, None]
        known, positive = ~xp.isnan(limits), usable & (points > 0)
        shares = xp.where(positive, xp.where(positive, points, 1.0) / totals, math.inf)
        least, limits = xp.min(shares, axis=-1, keepdims=True), xp.where(known, limits, 0.0)
        message = (
            "{count} part(s) are zero in every row, so nothing shows their detection limit. "
            "Drop them, or give Simplex(detection_limit=...)."
        )
        least = forbid(~known & (least == math.inf), message, xp.where(known, 0.0, least), 2)
        amounts, share = 0.65 * (limits + least * total), 0.65 * (limits / totals + least)
        message = (
            "In {count} row(s), the amounts put in for zeros would make up the whole. Give "
            "Simplex(detection_limit=...) in the data's units, or drop the rarest parts."
        )
        crowded = xp.sum(xp.where(zero, share, 0.0), axis=-2) >= 1
        filled = forbid(crowded, message, _replaced(points, share), 1)
    return filled.mT, Filling(amounts, total, xp.astype(zero, rows.dtype), counts)


def _are_proportions(points: Array, totals: Array) -> Array:
    """Fractions that add up to about one or less, which cannot be counts."""
    return (totals < 1.5) & library(points).any(points % 1 != 0, axis=-2, keepdims=True)


def _is_composition(points: Array) -> Array:
    xp = library(points)
    amounts = xp.all((points >= 0) & (points < math.inf), axis=-2, keepdims=True)
    return amounts & xp.any(points > 0, axis=-2, keepdims=True)


def _replaced(points: Array, shares: Array) -> Array:
    """Zeros become these shares, and the other parts shrink in proportion."""
    xp = library(points)
    zero = _is_composition(points) & (points == 0)
    added = xp.where(zero, shares, 0.0)
    total = xp.sum(xp.where(xp.isfinite(points), points, 0.0), axis=-2, keepdims=True)
    left = 1 - xp.sum(added, axis=-2, keepdims=True)
    return xp.where(zero, added * total / xp.where(left > 0, left, 1.0), points)
