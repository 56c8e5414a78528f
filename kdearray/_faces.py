"""Fitting a kernel estimate to each pattern of zeros, or between the atoms at the bounds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._backend import Array, compiled, forbid, library, match
from ._observations import observe
from ._parts import face_covariance
from .boundary import Box, Chart, Proportions
from .densities import KDE
from .densities._layout import Layout
from .densities._strata import Bound, Face, Faces
from .supports import Simplex
from .transforms import helmert

#: `kde`, with all options but those given here.
Fit = Callable[..., KDE]


def with_atoms(
    rows: Array, weights: Any, given: Any, chart: Chart, layout: Layout, fit: Fit
) -> Faces:
    if (
        not isinstance(chart, Box)
        or chart.columns > 1
        or chart.periodic
        or not chart.frame[0].bounded_ends
    ):
        raise ValueError(
            "Atoms lie at the bounds of one column, so give a support such as (0, 1) or (0, None). "
            'For compositions, use support=Simplex(zeros="faces").'
        )
    closed = Box.of(chart.frame, None)
    observations = observe(rows, weights, closed, given)
    points = observations.points
    every = observations.shares
    shares, within = _split(points, every, ends=tuple(chart.frame[0]))
    inner = fit(rows[..., 0] if layout.scalar else rows, weights=within)
    one = library(shares).ones_like(shares[..., 0])
    bounds = [(side,) for side, end in enumerate(chart.frame[0]) if math.isfinite(end)]
    faces = [Bound(closed, layout, one, None, present) for present in bounds]
    strata = Faces.of(closed, layout, [*faces, Bound(closed, layout, one, inner, (0, 1))], shares)
    return strata.evolve(rows=points, row_weights=every).beside(inner.first_array())


@compiled
def _split(points: Array, weights: Array, *, ends: tuple[float, ...]) -> tuple[Array, Array]:
    """The shares of each finite end and of the interior, and the weights of the rows there."""
    xp, x = library(points), points[..., 0, :]
    marks = [x == end for end in ends if math.isfinite(end)] + [(x > ends[0]) & (x < ends[1])]
    parts = xp.where(xp.stack(marks, axis=-2), weights[..., None, :], 0.0)
    shares = xp.sum(parts, axis=-1)
    message = "All the data lies on the bounds, which leaves nothing to smooth. Count it instead."
    return forbid(shares[..., -1] == 0, message, shares, 0), parts[..., -1, :]


def on_faces(
    rows: Array,
    weights: Any,
    given: Any,
    simplex: Simplex,
    layout: Layout,
    fit: Fit,
    options: dict[str, Any],
) -> Faces:
    """`options` holds `bandwidth`, `covariance` and `adaptive`, which differ between faces."""
    chart = Proportions(simplex, rows.shape[-1])
    observations = observe(rows, weights, chart, given)
    points = observations.points
    xp, every = library(points), observations.shares
    if points.ndim > 2 or not (xp.readable(points) and xp.readable(every)):
        raise ValueError(
            'With zeros="faces" the number of faces depends on the values, so it takes no batch '
            "and cannot be fitted under jit, vmap or grad. Fit outside: the result works there."
        )
    if np.ndim(options["adaptive"]):
        raise ValueError('With zeros="faces", `adaptive` is True or False.')
    values, masses = xp.to_numpy(points).T.astype(float), xp.to_numpy(every).astype(float)
    values, masses = values[masses > 0], masses[masses > 0]
    patterns, labels = np.unique(values > 0, axis=0, return_inverse=True)
    variation = _variation(values, masses) if len(patterns) > 1 else None

    def face(pattern: Array, own: Array) -> Face:
        present, inner = np.flatnonzero(pattern), None
        if len(present) > 1:
            data, support = values[own][:, present], Simplex(simplex.measure)
            given = None if weights is None else match(masses[own], points)
            here = functools.partial(
                fit, match(data, points), weights=given, support=support, **options
            )
            if (covariance := options["covariance"]) is not None:
                inner = here(covariance=face_covariance(covariance, present.tolist(), chart.parts))
            else:
                inner = _on_face(here, options, present, data, masses[own], variation)
        return Face(chart, layout, xp.ones_like(every[0]), inner, tuple(present.tolist()))

    faces = [face(pattern, labels == label) for label, pattern in enumerate(patterns)]
    strata = Faces.of(chart, layout, faces, xp.constant(np.bincount(labels, masses), points))
    model = next((face.inner for face in faces if face.inner), None)
    return strata.evolve(rows=points, row_weights=every).beside(model)


def _on_face(
    fit: Fit, options: dict[str, Any], present: Array, data: Array, weights: Array, variation: Array
) -> KDE:
    """A face with too few rows for a selector borrows its shape from all the data."""
    bandwidth, dimension = options["bandwidth"], len(present) - 1
    size = weights.sum() ** 2 / np.sum(weights**2)
    selects = bandwidth is None or isinstance(bandwidth, str) or callable(bandwidth)
    if not selects or variation is None:
        return fit()
    if size >= 4 * (dimension + 1):
        try:
            return fit()
        except ValueError as error:
            if not str(error).startswith("Cannot choose a bandwidth"):
                raise
    basis = helmert(len(present))
    values, vectors = np.linalg.eigh(-0.5 * basis @ variation[np.ix_(present, present)] @ basis.T)
    # Variances from different rows need not make a covariance matrix.
    pooled = vectors * np.maximum(values, 0.02 * values.mean()) @ vectors.T
    own = np.cov(basis @ np.log(data).T, aweights=weights, ddof=0)
    blend = (size * own + (dimension + 2) * pooled) / (size + dimension + 1)
    factor = (4 / (dimension + 2) / size) ** (2 / (dimension + 4))
    return fit(bandwidth=None, covariance=factor * blend)


def _variation(values: Array, weights: Array) -> Array:
    """(D, D): the variance of log(x_i / x_j) in the rows that hold both, or a typical one."""
    held = (values > 0) * weights[:, None]
    logs = np.log(np.where(values > 0, values, 1.0))
    total, first, second = (held.T @ (logs**k * (values > 0)) for k in range(3))
    share = 1 / np.where(total > 0, total, 1.0)
    squares = (second + second.T - 2 * (held * logs).T @ logs) * share
    variance = squares - ((first - first.T) * share) ** 2
    known = variance > 1e-10
    typical = variance[known].mean() if known.any() else 1.0
    return np.where(known, variance, typical) * (1 - np.eye(len(variance)))
