"""A weighted sum of densities."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from .._backend import (
    Array,
    Even,
    Random,
    Value,
    as_floats,
    compiled,
    describe,
    library,
    match,
    prevailing,
)
from .._observations import read_weights
from .._parts import Groups
from .._statistics import log_total
from ..boundary import Box, Chart
from ..supports import Interval, Periodic, Simplex
from ._density import Density, default_tolerance
from ._layout import Layout
from ._peaks import Footholds
from ._probability import choose_rows
from ._summaries import DRAWS, Nodes, entropy_of


class Mixture(Density):
    """Σ weights[k]·components[k]. The weights are relative, and equal by default.

    Components are densities of any kind over the same kind of point. Their supports may differ.
    For a batch, the components share its shape, and weights are (k,) or (*batch, k).
    """

    shares: Array
    components: tuple[Density, ...]

    def __init__(self, components: Iterable[Density], weights: Any = None) -> None:
        components = tuple(components) if isinstance(components, Iterable) else ()
        chart, layout = _common_ground(components)
        shape = (*components[0].batch_shape, len(components))
        given = np.ones(shape[-1]) if weights is None else as_floats(weights, "the weights")
        if given.shape not in (shape, shape[-1:]):
            raise ValueError(
                f"The weights have shape {given.shape}. Give one for each component: {shape}."
            )
        model = prevailing(*(component.first_array() for component in components), given)
        components = tuple(component.beside(model) for component in components)
        # The least precise component sets the type.
        like = max(
            (component.first_array() for component in components), key=library(model).epsilon
        )
        weights = match(read_weights(given, shape), like)
        Value.__init__(self, chart, layout, weights, components)

    @property
    def weights(self) -> Array:
        """Of the components, adding up to one."""
        return self.shares

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.shares.shape[:-1])

    def _logpdf(self, queries: Array) -> Array:
        return _blend(self, [part._logpdf(queries) for part in self.components], log=True)

    def _cdf(self, queries: Array, upper: bool) -> Array:
        return _blend(self, [part._cdf(queries, upper) for part in self.components], log=False)

    def _box(self, lows: Array, highs: Array) -> Array:
        return _blend(self, [part._box(lows, highs) for part in self.components], log=False)

    def _derivatives(self, queries: Array, wanted: tuple[tuple[int, ...], ...]) -> list[Array]:
        each = zip(*(part._derivatives(queries, wanted) for part in self.components), strict=True)
        return [_blend(self, list(parts), log=False) for parts in each]

    def _draw(self, random: Random, size: int) -> Array:
        xp = library(self)
        chosen = choose_rows(random, size, self.shares[..., None, :], self.shares)
        points = xp.filled((*self.batch_shape, self.chart.columns, size), 0.0, self.shares)
        for k, part in enumerate(self.components):
            if xp.traces or self.batch_shape or isinstance(random, Even):
                drawn = match(part._draw(random, size), points)
                points = xp.where(chosen[..., None, :] == k, drawn, points)
                continue

            def put(index: Array, points: Array, part: Density = part) -> Array:
                drawn = match(part._draw(random, index.shape[-1]), points)
                return xp.put_rows(points[None, ...], index, drawn[None, ...])[0, ...]

            points = xp.over_selected(chosen[None, :] == k, put, points, size)
        return points

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        tails = [part._prepared_cdf(upper) for part in self.components]
        return lambda x: _blend(self, [tail(x[..., None, :]) for tail in tails], log=False)

    def _knots(self, count: int) -> Array:
        xp = library(self)
        each = (part._to_points(part._knots(count)[..., None, :]) for part in self.components)
        knots = xp.concat([match(points[..., 0, :], self.shares) for points in each], axis=-1)
        return xp.sort(knots, axis=-1, stable=False)

    def _at_offsets(self, offsets: Array) -> Array:
        return self._logpdf(offsets)

    def _even_draws(self, size: int) -> Array:
        return self._draw(Even(library(self), self.shares, len(self.batch_shape)), size)

    def _drawn_nodes(self, heights: bool) -> Nodes:
        points = self._even_draws(DRAWS)
        # One component's draws lie in the far tails of another, where exact sums are slow.
        rough = self._for_picture(max(default_tolerance(points), 1e-7))
        weights = library(self).full_like(points[..., 0, :], 1 / DRAWS)
        return Nodes(points, weights, rough._logpdf(points) if heights else None)

    def _nodes(self, fine: bool = False) -> Nodes:
        if self.dimension > 1:
            return self._drawn_nodes(heights=True)
        xp, nodes = library(self), self._joined([part._nodes(fine) for part in self.components])
        # Rounding can put a node on a bound, where only its own component knows its height.
        logs = self._logpdf(nodes.points)
        return nodes._replace(log_heights=xp.where(xp.isinf(logs), nodes.log_heights, logs))

    def _points(self) -> Nodes:
        return self._joined([part._points()._replace(log_heights=None) for part in self.components])

    def _joined(self, parts: list[Nodes]) -> Nodes:
        xp, shares = library(self), library(self).unstack(self.shares[..., None], axis=-2)
        parts = [p._replace(weights=p.weights * s) for p, s in zip(parts, shares, strict=True)]
        return Nodes(
            *(
                None
                if each[0] is None
                else xp.concat([match(x, self.shares) for x in each], axis=-1)
                for each in zip(*parts, strict=True)
            )
        )

    def _mean(self) -> Array:
        if self.chart.periodic:
            return super()._mean()
        return self._average([part._mean() for part in self.components])

    def _covariance(self) -> Array:
        if self.chart.periodic:
            return super()._covariance()
        means = [match(part._mean(), self.shares) for part in self.components]
        between = [(m - self._average(means)) * (m - self._average(means)).mT for m in means]
        return self._average([part._covariance() for part in self.components]) + self._average(
            between
        )

    def _entropy(self) -> Array:
        # One component's nodes know nothing of where another's support ends.
        return entropy_of(self._nodes(fine=True))

    def _average(self, matrices: list[Array]) -> Array:
        stacked = library(self).stack([match(x, self.shares) for x in matrices], axis=-1)
        return library(self).sum(stacked * self.shares[..., None, None, :], axis=-1)

    def _footholds(self) -> list[Footholds]:
        return [each for part in self.components for each in part._footholds()]

    def _marginal(self, axes: tuple[int, ...]) -> Density:
        return self._of([part._marginal(axes) for part in self.components], self.shares)

    def _conditional(self, axes: tuple[int, ...], values: Array) -> tuple[Density, Array]:
        parts, logs = zip(
            *(part._conditional(axes, values) for part in self.components), strict=True
        )
        weights, total = updated(self.shares, list(logs))
        return self._of(parts, weights), total

    def _grouped(self, groups: Groups) -> Density:
        return self._of([part._grouped(groups) for part in self.components], self.shares)

    def _share(self) -> Density:
        return self._of([part._share() for part in self.components], self.shares)

    def _contrast(self, weights: tuple[float, ...]) -> Density:
        return self._of([part._contrast(weights) for part in self.components], self.shares)

    def _of(self, components: Iterable[Density], weights: Array) -> Mixture:
        components = tuple(components)
        chart, layout = _common_ground(components)
        return self.evolve(chart=chart, layout=layout, shares=weights, components=components)

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        xp = library(self)
        ends = xp.stack([match(part._extent(sizes), self.shares) for part in self.components])
        return xp.stack([xp.min(ends[..., 0], axis=0), xp.max(ends[..., 1], axis=0)], axis=-1)

    def _finest_step(self) -> Array:
        xp = library(self)
        blank = xp.filled((self.dimension,), 0.0, self.shares)
        return xp.min(xp.stack([blank + part._finest_step() for part in self.components]), axis=0)

    def _for_picture(self, tolerance: float) -> Self:
        share = tolerance / len(self.components)
        return self.evolve(components=tuple(part._for_picture(share) for part in self.components))

    def _witness(self) -> Array:
        return self.shares[..., 0]

    def __repr__(self) -> str:
        return f"Mixture({list(self.components)}, weights={describe(self.shares)})"


@compiled
def _blend(mixture: Mixture, parts: list[Array], *, log: bool) -> Array:
    xp, weights = library(mixture), mixture.shares[..., None, :]
    stacked = xp.stack([match(part, weights) for part in parts], axis=-1)
    return mixture._guard(
        log_total(stacked, weights) if log else xp.sum(stacked * weights, axis=-1)
    )


@compiled
def updated(weights: Array, logs: list[Array]) -> tuple[Array, Array]:
    """The weights after Bayes's rule, and the log of their total before it."""
    xp = library(weights)
    stacked = xp.concat([match(part, weights) for part in logs], axis=-1)
    total = log_total(stacked, weights)[..., None]
    return weights * xp.exp(xp.where(weights > 0, stacked, -math.inf) - total), total


def _common_ground(components: tuple[Density, ...]) -> tuple[Chart, Layout]:
    """The smallest support that holds all components, and the layout that they share."""
    if not components or not all(isinstance(component, Density) for component in components):
        raise ValueError("A mixture needs a list of kdearray densities, such as Beta or kde(...).")
    if any(hasattr(component, "faces") for component in components):
        raise ValueError(
            "A density with atoms or faces has a measure of its own, so its heights cannot be "
            "added to others. Mix the densities in its `faces` instead."
        )
    first = components[0]
    names = {component.layout.names for component in components} - {None}
    if first.chart.columns == 1 and len(names) > 1:
        names = set()

    def kind(density: Density) -> tuple[Any, ...]:
        simplex = density.support.measure if isinstance(density.support, Simplex) else None
        circles = tuple((k, density.chart.frame[k]) for k in density.chart.periodic)
        return density.batch_shape, density.chart.columns, simplex, circles

    if len(set(map(kind, components))) > 1 or len(names) > 1:
        raise ValueError(
            "The components of a mixture must have the same batch shape and the same columns, "
            "the same periodic axes, and on the simplex the same measure. Fit them to data "
            "of one layout."
        )
    layout = Layout(any(c.layout.scalar for c in components), next(iter(names), None))
    if isinstance(first.support, Simplex):
        return first.chart, layout
    axes = zip(*(component.chart.frame for component in components), strict=True)
    hull = [Interval(min(i.lo for i in axis), max(i.hi for i in axis)) for axis in axes]
    support = (Periodic(*i) if k in first.chart.periodic else i for k, i in enumerate(hull))
    return Box.of(tuple(support), None), layout
