"""Weighted data in working coordinates, checked and centred."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._backend import (
    Across,
    Array,
    Value,
    as_floats,
    as_rows,
    as_weights,
    compiled,
    compiled_if_needed,
    forbid,
    in_one_pass,
    is_chunked,
    library,
    match,
    move,
    prevailing,
)
from ._matrices import pick
from ._statistics import extent_of, heaviest, mean
from .boundary import Chart


class Precise(NamedTuple):
    """Numbers in a narrow type, with what was lost by rounding to it (or None)."""

    head: Array
    tail: Array

    @staticmethod
    def of(x: Array, like: Array) -> Precise:
        """`x` for a compiled function that works in the library and type of `like`."""
        if type(x) is type(like) and x.dtype is like.dtype and library(x) is library(like):
            return Precise(x, None)
        source, target = library(x), library(like)
        tail = None
        if source.epsilon(x) < target.epsilon(like):
            head = source.astype(x, source.float32)
            lost = source.where(source.isinf(head), 0.0, x - source.astype(head, x.dtype))
            x, tail = head, match(lost, like)
        return Precise(match(x, like), tail)

    def minus(self, origin: Array) -> Array:
        if self.tail is None:
            return self.head - origin
        return library(origin).sealed(self.head - origin) + self.tail


class Observations(Value):
    """Rows of data and their weights. A row of zero weight is absent, and may hold NaN."""

    #: (*batch, d, n), measured from the origin.
    offsets: Array
    #: (*batch, n), adding up to one; None if all are equal.
    weights: Array
    #: (*batch, d, 1). It is exact in float32, so the offsets keep their detail when cast down.
    origin: Array
    #: (*batch, d, 2): the least and greatest offsets that are present. See `known_extent`.
    extent: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.offsets.shape[:-2])

    @property
    def size(self) -> int:
        return int(self.offsets.shape[-1])

    @property
    def shares(self) -> Array:
        """The weights, also where they are all equal."""
        if self.weights is not None:
            return self.weights
        return library(self.offsets).full_like(self.offsets[..., 0, :], 1 / self.size)

    @property
    def present(self) -> Array:
        """The offsets, with a harmless copy of another row in place of each absent one."""
        if self.weights is None or is_chunked(self.offsets):
            return self.offsets
        return _fill_absent(self.offsets, self.weights)

    @property
    def points(self) -> Array:
        """`present`, measured from zero. That rounds away the detail of data far from it."""
        return self.present + self.origin

    @property
    def known_extent(self) -> Array:
        """The extent, or None where the offsets may have changed since, or have a gradient."""
        return None if library(self.offsets).differentiates(self.offsets) else self.extent

    @property
    def suits_numpy(self) -> bool:
        return True

    def refreshed(self) -> Observations | None:
        xp, extent = library(self), extent_of(self.present)
        sound = all(x is None or xp.surely(xp.isfinite(x)) for x in (extent, self.weights))
        return self.evolve(extent=extent) if sound else None

    def along(self, axes: Sequence[int]) -> Observations:
        """Only these axes."""
        offsets, origin, extent = (pick(x, axes) for x in (self.offsets, self.origin, self.extent))
        return Observations(offsets, self.weights, origin, extent)

    def placed_at(self, offsets: Array, origin: Array) -> Observations:
        """The same rows somewhere else."""
        return Observations(offsets, self.weights, origin, extent_of(offsets))

    def reweighted(self, weights: Any) -> Observations:
        if is_chunked(self.offsets):
            raise ValueError("The weights of a Dask array cannot be replaced. Call `kde` again.")
        weights = read_weights(weights, (*self.batch_shape, self.size))
        moved = self.beside(weights)
        return _reweight(moved, None if weights is None else match(weights, moved.offsets))


def read_data(data: Any) -> tuple[Array, bool]:
    """Data as (*batch, n, columns), and whether it came as (n,)."""
    array = as_rows(data, "the data")
    if array.ndim == 0:
        raise ValueError("The data is a single number. Give an array of shape (n,) or (n, d).")
    if 0 in array.shape[-2:]:
        raise ValueError(f"The data is empty: its shape is {array.shape}. Give at least one row.")
    return (array[:, None], True) if array.ndim == 1 else (array, False)


def read_weights(weights: Any, shape: tuple[int, ...]) -> Array:
    """Weights of this shape that add up to one, in their own library."""
    if weights is None:
        return None
    array = as_floats(weights, "the weights")
    if array.shape not in (shape, shape[-1:]):
        raise ValueError(
            f"The weights have shape {array.shape}. Give one for each observation: {shape}."
        )
    return _normalise(array, shape=shape)


@compiled_if_needed
def _normalise(weights: Array, *, shape: tuple[int, ...]) -> Array:
    xp = library(weights)
    weights = xp.broadcast_to(weights, shape)
    bad = ~((weights >= 0) & (weights < math.inf))
    message = "Found {count} negative, missing or infinite weight(s). To omit a row, give it 0."
    weights = forbid(bad, message, weights, 1)
    most = xp.max(weights, axis=-1, keepdims=True)
    message = "All weights are zero in {count} sample(s). At least one must be positive."
    weights = forbid(most == 0, message, weights, 1)
    if xp.traces:  # a compiler may multiply by the reciprocal, and flush that to zero
        shrink = xp.where(most > 2.0**64, 2.0**-64, xp.ones_like(most))
        weights, most = weights * shrink, most * shrink
    weights = xp.where(weights == 0, 0.0, weights) / xp.stop_gradient(most)
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def observe(data: Array, weights: Any, chart: Chart, given: Any) -> Observations:
    """Check and map the result of `read_data(given)`, in the library that wins."""
    weights = read_weights(as_weights(weights, data), data.shape[:-1])
    winner = (
        data if weights is None and type(given) is type(data) else prevailing(data, given, weights)
    )
    like = None if winner is data else move(data[..., :0, :], winner)
    if weights is not None:
        weights = match(weights, data if like is None else like)
    return _observe(data, weights, like, chart=chart)


@compiled_if_needed
def _observe(data: Array, weights: Array, like: Array, *, chart: Chart) -> Observations:
    """Maps in the data's own library, which may have more precision than that of `like`."""
    xp = library(data)
    data = xp.transposed(data)
    extent = None
    if chart.is_identity and weights is None and like is None and not is_chunked(data):
        extent = extent_of(xp.stop_gradient(data))
    # The usual case: nothing to centre, and a box that holds two corners of the data holds it all.
    if extent is not None and not xp.traces:
        span = extent[..., 1:] - extent[..., :1]
        usual = xp.surely((xp.abs(extent[..., :1]) < 4.0 * span) & xp.isfinite(span))
        if usual and (not chart.reflects or xp.surely(chart.contains(extent))):
            return Observations(xp.asarray(data, copy=True), None, span - span, extent)
    points, _, inside = chart.locate(data)
    faults = {}
    if inside is not None:
        faults[_MISSING] = ~xp.isfinite(data)
        faults.update((message, bad) for bad, message in chart.faults(data))
        if weights is None and chart.is_identity:  # any fault is fatal, so nothing needs a mark
            points = data
        else:  # through a sum, so that the NaN of a failed check reaches this row's gradient too
            spoiled = xp.sum(data, axis=-2, keepdims=True) + math.nan
            points = xp.where(inside[..., None, :], points, spoiled)
    if like is None:
        return _admit(points, None, extent, weights, list(faults.values()), messages=tuple(faults))
    masks = [move(bad, like) for bad in faults.values()]
    return _admit(*Precise.of(points, like), None, weights, masks, messages=tuple(faults))


_MISSING = (
    "The data has {count} missing or infinite value(s), such as NaN. "
    "Drop those rows, or give them a weight of zero."
)


@compiled_if_needed
def _admit(
    head: Array,
    tail: Array,
    extent: Array,
    weights: Array,
    faults: list[Array],
    *,
    messages: tuple[str, ...],
) -> Observations:
    xp = library(head)
    if is_chunked(head):
        head, extent = _checked_chunks(head, weights, faults, messages)
        faults, messages = [], ()
    elif extent is None:
        extent = extent_of(
            xp.stop_gradient(head if weights is None else _fill_absent(head, weights))
        )
    for bad, message in zip(faults, messages, strict=True):
        bad = bad if weights is None else bad & (weights != 0)[..., None, :]
        head = xp.forbid(bad, message, head, 2)
    low, span = extent[..., :1], extent[..., 1:] - extent[..., :1]
    message = "The data overflows its float type. Rescale it, or use float64."
    head = xp.forbid(~xp.isfinite(span), message, head, 2)
    # Subtracting an origin is exact when all points are this close to it, and needless otherwise.
    rounded = xp.round_to_single(low)
    close = (4 * span <= xp.abs(low)) & (8 * xp.abs(low - rounded) < xp.abs(low))
    origin = xp.where(close, rounded, 0.0)
    observations = Observations(Precise(head, tail).minus(origin), weights, origin, extent - origin)
    return (
        observations
        if tail is None
        else observations.evolve(extent=extent_of(observations.present))
    )


class _Survey(NamedTuple):
    faults: Array
    low: Array
    high: Array
    #: Only meant where there are weights.
    middle: Array

    @staticmethod
    def of(points: Array, weights: Array, *faults: Array) -> _Survey:
        xp, low, high, present = library(points), points, points, True
        if weights is not None:
            present = (weights != 0)[..., None, :]
            low, high, points = (xp.where(present, points, x) for x in (math.inf, -math.inf, 0.0))
        counts = xp.asarray([xp.count(bad & present) for bad in faults])
        return _Survey(counts, xp.min(low, axis=-1), xp.max(high, axis=-1), mean(points, weights))

    def merged(self, across: Across) -> _Survey:
        faults, low, high, middle = self
        return _Survey(across.sum(faults), across.min(low), across.max(high), across.sum(middle))


def _checked_chunks(
    points: Array, weights: Array, faults: list[Array], messages: tuple[str, ...]
) -> tuple[Array, Array]:
    """The points and their extent, in one pass. Absent rows move to the mean for good."""
    xp = library(points)
    counts, low, high, middle = in_one_pass(_Survey.of, (points, weights, *faults), _Survey.merged)
    for count, message in zip(counts, messages, strict=True):
        if count:
            raise ValueError(message.replace("{count}", str(count)))
    if weights is not None:
        points = xp.where(
            (weights != 0)[..., None, :], points, xp.clip(middle, low, high)[..., None]
        )
    return points, xp.stack([low, high], axis=-1)


@compiled
def _reweight(observations: Observations, weights: Array) -> Observations:
    changed = observations.evolve(weights=weights)
    message = (
        "The new weights bring back {count} missing or invalid value(s). "
        "Leave those rows at a weight of zero."
    )
    bad = ~library(changed).isfinite(changed.present)
    return changed.evolve(
        offsets=forbid(bad, message, changed.offsets, 2), extent=extent_of(changed.present)
    )


def _fill_absent(points: Array, weights: Array) -> Array:
    xp = library(points)
    present = weights != 0
    if xp.surely(present):
        return points
    return xp.where(present[..., None, :], points, heaviest(points, weights))
