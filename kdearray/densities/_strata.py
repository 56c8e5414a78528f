"""Densities with mass on the boundary: a mixture over faces, each in its own measure.

An interval is the simplex of two parts, the distances to its upper and lower end. Its faces are
(0,), the atom at the lower bound, (1,), that at the upper, and (0, 1), the interior.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from .. import _statistics
from .._backend import Array, Random, compiled, describe, library, match, static
from .._matrices import pick
from .._parts import Groups, face_covariance
from ..boundary import Chart, Proportions, as_chart
from . import _probability, _summaries
from ._density import Density
from ._layout import Layout
from ._mixture import Mixture


class Face(Density):
    """A density on one face of the simplex, which is zero everywhere else."""

    #: (*batch,) ones, so that a vertex has an array too.
    one: Array
    #: Over the parts that are present. None for a vertex.
    inner: Density | None
    present: tuple[int, ...] = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.one.shape)

    def _own(self, queries: Array) -> tuple[Array, Array]:
        """Which queries lie on this face, and their coordinates there."""
        xp = library(queries)
        marks = xp.constant(self._embedding().sum(axis=1, keepdims=True), queries) > 0
        fits = xp.where(marks, (queries > 0) & (queries < math.inf), queries == 0)
        return xp.all(fits, axis=-2), pick(queries, self.present)

    def _embedding(self) -> Array:
        return np.eye(self.chart.columns)[:, list(self.present)]

    def _embedded(self, points: Array) -> Array:
        return library(points).constant(self._embedding(), points) @ points

    def _logpdf(self, queries: Array) -> Array:
        xp, (own, points) = library(queries), self._own(queries)
        blank = _probability.nan_if_missing(queries)
        blank = match(xp.where(own, blank, blank - math.inf), self.one)
        if self.inner is None:
            return blank * self.one[..., None]
        # Other queries become missing ones, which cost nothing.
        logs = match(self.inner._logpdf(xp.where(own[..., None, :], points, math.nan)), self.one)
        return library(self).where(blank == 0, logs, blank)

    def replaced(self, options: dict[str, Any]) -> Density | None:
        """The result of `KDE.replace` on this face."""
        inner: Any = self.inner
        if inner is None:
            return None
        if options.get("covariance") is not None and self.chart.columns > 1:
            own = face_covariance(options["covariance"], self.present, self.chart.columns)
            options = options | {"covariance": own}
        replaced: Density = inner.replace(**options)
        return replaced

    def _vertex(self) -> Array:
        return self.one[..., None, None]

    def _draw(self, random: Random, size: int) -> Array:
        if self.inner is None:
            return library(self).broadcast_to(self._mean(), (*self._mean().shape[:-1], size))
        return self._embedded(self.inner._draw(random, size))

    def _mean(self) -> Array:
        return self._embedded(self._vertex() if self.inner is None else self.inner._mean())

    def _covariance(self) -> Array:
        if self.inner is None:
            return 0 * self._mean() * self._mean().mT
        embedding = library(self).constant(self._embedding(), self.one)
        return embedding @ self.inner._covariance() @ embedding.mT

    def _entropy(self) -> Array:
        return 0 * self.one if self.inner is None else self.inner._entropy()

    def _witness(self) -> Array:
        return self.one if self.inner is None else self.inner._witness()


class Bound(Face):
    """The same on an interval or a half line."""

    def _place(self) -> float:
        return self.chart.frame[0][self.present[0]]

    def _own(self, queries: Array) -> tuple[Array, Array]:
        x, (lo, hi) = queries[..., 0, :], self.chart.frame[0]
        return x == self._place() if self.inner is None else (x > lo) & (x < hi), queries

    def _embedding(self) -> Array:
        return np.eye(1)

    def _vertex(self) -> Array:
        return self._place() * super()._vertex()

    def _cdf(self, queries: Array, upper: bool) -> Array:
        if self.inner is not None:
            return self.inner._cdf(queries, upper)
        reached = (queries[..., 0, :] >= self._place()) != upper
        return (
            match(library(queries).astype(reached, queries.dtype), self.one) * self.one[..., None]
        )


class Strata(Mixture):
    """`pdf` is a face's probability times the density within it. At an atom, that is its mass.

    Heights on different faces cannot be compared. So `grid`, `level`, `hdi`, `modes` and
    `derivative` describe the interior, and the `p` of `level` and `hdi` is a share of its mass.
    """

    components: tuple[Face, ...]

    @classmethod
    def of(cls, chart: Chart, layout: Layout, faces: Sequence[Face], shares: Array) -> Self:
        strata = object.__new__(cls)
        return strata.evolve(chart=chart, layout=layout, shares=shares, components=tuple(faces))

    @property
    def faces(self) -> dict[tuple[int, ...], tuple[Array, Density | None]]:
        """For the indices of each face's parts: its probability, and the density within it."""
        xp, found = library(self), {}
        for present in dict.fromkeys(face.present for face in self.components):
            index = [k for k, face in enumerate(self.components) if face.present == present]
            shares, inner = pick(self.shares, index, -1), self.components[index[0]].inner
            total = xp.sum(shares, axis=-1)
            if inner is not None:
                if len(index) > 1:
                    inner = Mixture([self.components[k].inner for k in index], shares)  # type: ignore[misc]
                scalar = self.chart.columns == 1
                inner = inner.evolve(layout=self.layout if scalar else self.layout.along(present))
            found[present] = total, inner
        return found

    @property
    def atoms(self) -> dict[float, Array]:
        """On an interval or a half line: each bound's probability."""
        frame = self._needs_axes("atom").frame[0]
        return {frame[key[0]]: share for key, (share, _) in self.faces.items() if len(key) == 1}

    def _interior(self) -> tuple[Array, Density]:
        """Its probability, (*batch, 1), and its density."""
        share, inner = self.faces.get(tuple(range(max(self.chart.columns, 2))), (None, None))
        if inner is None:
            raise ValueError(
                "Every row has a zero, so nothing lies in the interior. Use one of `faces`, or "
                "fewer parts."
            )
        return share[..., None], inner

    def grid(
        self, size: Any = None, bounds: Any = None, tolerance: float = 1e-3
    ) -> tuple[tuple[Array, ...], Array]:
        share, inner = self._interior()
        axes, values = inner.grid(size, bounds, tolerance)
        return axes, values * library(self).reshape(share, (*self.batch_shape, *(1,) * len(axes)))

    def _nodes(self, fine: bool = False) -> _summaries.Nodes:
        share, inner = self._interior()
        nodes = inner._nodes(fine)
        return nodes._replace(log_heights=nodes.log_heights + library(self).log(share))

    def modes(self) -> Array:
        return self._interior()[1].modes()

    def _derivatives(self, queries: Array, wanted: tuple[tuple[int, ...], ...]) -> list[Array]:
        share, inner = self._interior()
        return [share * each for each in inner._derivatives(queries, wanted)]

    def _entropy(self) -> Array:
        xp, total = library(self), 0.0
        for share, inner in self.faces.values():
            within = 0.0 if inner is None else inner._entropy()
            total = total + share * (within - xp.log(xp.where(share > 0, share, 1.0)))
        return total

    def _quantiles(self, shares: Array) -> Array:
        xp, (lo, hi), (share, inner) = library(self), self.chart.frame[0], self._interior()
        first = self.atoms.get(lo, 0 * share[..., 0])[..., None]
        within = (shares > first) & (shares < first + share)
        points = inner._quantiles(xp.where(within, (shares - first) / share, 0.5))
        return xp.where(within, points, xp.where(shares <= first, lo, xp.full_like(points, hi)))

    def _between(self, low: Array, high: Array) -> Array:
        """Both ends are included."""
        masses, xp = super()._between(low, high), library(low)
        for place, share in self.atoms.items():
            masses = masses + share[..., None] * match(
                xp.astype(low[..., 0, :] == place, low.dtype), masses
            )
        return masses

    def _grouped(self, groups: Groups) -> Density:
        """Rows that hold none of these parts have no proportions, and are left out."""
        chart = Proportions(self.support, len(groups))

        def regrouped(face: Face) -> Face | None:
            own = [tuple(face.present.index(k) for k in g if k in face.present) for g in groups]
            present = tuple(k for k, group in enumerate(own) if group)
            inner = (
                face.inner._grouped(tuple(filter(None, own)))
                if face.inner and len(present) > 1
                else None
            )
            return Face(chart, Layout(False), face.one, inner, present) if present else None

        return Strata.of(chart, Layout(False), *self._mapped(regrouped))

    def _share(self) -> Density:
        chart, layout = as_chart((0, 1), None, 1), Layout(scalar=True)

        def on_interval(face: Face) -> Face:
            present = tuple(sorted(1 - k for k in face.present))
            return Bound(chart, layout, face.one, face.inner and face.inner._share(), present)

        return Strata.of(chart, layout, *self._mapped(on_interval))

    def _contrast(self, weights: tuple[float, ...]) -> Density:
        """Among the rows that hold all the parts in it."""

        def within(face: Face) -> Density | None:
            if face.inner is None or not set(np.flatnonzero(weights)) <= set(face.present):
                return None
            return face.inner._contrast(tuple(weights[k] for k in face.present))

        return Mixture(*self._mapped(within))

    def _mapped(self, change: Callable[[Face], Any]) -> tuple[list[Any], Array]:
        """The faces that `change` does not drop, and their shares among themselves."""
        changed = {k: new for k, face in enumerate(self.components) if (new := change(face))}
        if not changed:
            raise ValueError("No row holds these parts, so they have no density.")
        shares = pick(self.shares, list(changed), -1)
        return list(changed.values()), shares / library(self).sum(shares, axis=-1, keepdims=True)

    def __repr__(self) -> str:
        faces = {present: describe(share) for present, (share, _) in self.faces.items()}
        if self.chart.columns > 1:
            return f"{type(self).__name__}(support={self.support!r}, patterns={len(faces)})"
        atoms = ", ".join(f"{place:g}: {describe(share)}" for place, share in self.atoms.items())
        return f"{type(self).__name__}(atoms={{{atoms}}}, interior={self._interior()[1]!r})"


class Faces(Strata):
    """A kernel estimate on each face that the data occupies. `kdearray.kde` makes one."""

    #: (*batch, columns, n) and (*batch, n). Absent rows repeat another.
    rows: Array
    row_weights: Array

    @property
    def weights(self) -> Array:
        """Of the rows, adding up to one."""
        return 1 * self.row_weights

    @property
    def data(self) -> Array:
        """The observations, shaped as they came. Compositions are closed."""
        return self.layout.present(1 * self.rows)

    @property
    def bandwidth(self) -> Array:
        """That of the face of most dimensions. Each of `faces` has its own."""
        return self._widest().bandwidth

    @property
    def covariance(self) -> Array:
        """That of the face of most dimensions."""
        return self._widest().covariance

    def _widest(self) -> Any:
        face = max(self.components, key=lambda face: len(face.present))
        if face.inner is None:
            raise ValueError("All rows lie on vertices, so there is no kernel.")
        return face.inner

    def replace(self, **options: Any) -> Faces:
        """A copy with `KDE.replace` applied on each face. New weights need a new fit."""
        if "weights" in options or np.ndim(options.get("adaptive", False)):
            raise ValueError("Values for each row change what each face holds. Call `kde` again.")
        inners = [face.replaced(options) for face in self.components]
        moved = self.beside(next(filter(None, inners), None))
        pairs = zip(moved.components, inners, strict=True)
        return moved.evolve(components=tuple(face.evolve(inner=inner) for face, inner in pairs))

    def band(self, *arguments: Any, **options: Any) -> tuple[Array, Array]:
        raise ValueError("Each face has a measure of its own. Take the band of one of `faces`.")

    def loo_logpdf(self) -> Array:
        """As `KDE.loo_logpdf`. It is -inf for a row that is alone on its face."""
        return _loo_logpdf(self)

    def outlier_scores(self) -> Array:
        """As `KDE.outlier_scores`, within each row's face. A row that is alone there scores 1."""
        return _outlier_scores(self)

    def _by_row(
        self, each: Callable[[Any], Array], vertex: float, alone: float
    ) -> tuple[Array, Array]:
        """Values from each row's face, and the weight of the other rows there."""
        xp, weights = library(self), self.row_weights
        values, company = xp.zeros_like(weights), xp.zeros_like(weights)
        for face in self.components:
            own, inner = face._own(self.rows)[0] & (weights > 0), face.inner
            found: Array = vertex
            if inner is not None and inner.observations.size > 1:  # type: ignore[attr-defined]
                found = each(inner)
                if found.shape != weights.shape:  # it holds only its own rows, in order
                    rank = xp.cumulative_sum(xp.as_index(own), axis=-1) - 1
                    found = xp.take_along_axis(found, xp.maximum(rank, 0), axis=-1)
            values = xp.where(own, found, values)
            company = xp.where(own, _statistics.sum_of_others(xp.where(own, weights, 0.0)), company)
        return xp.where((company == 0) & (weights > 0), alone, values), company


@compiled
def _loo_logpdf(density: Faces) -> Array:
    xp, weights = library(density), density.row_weights
    logs, company = density._by_row(lambda inner: inner.loo_logpdf(), 0.0, -math.inf)
    shares = xp.where(company > 0, company / _statistics.sum_of_others(weights), 1.0)
    return logs + xp.log(shares)


@compiled
def _outlier_scores(density: Faces) -> Array:
    return density._by_row(lambda inner: inner.outlier_scores(), 0.0, 1.0)[0]
