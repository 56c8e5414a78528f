"""The automatic estimate of several columns without bounds, or of compositions."""

from __future__ import annotations

import functools
import math

import numpy as np

from .._backend import Array, compiled, forbid, library
from .._matrices import pick
from .._observations import Observations
from .._statistics import extent_of
from ..boundary import Chart, Proportions
from ..densities import Density, Symmetric
from ..densities._blend import Blend
from ..densities._dirichlets import DirichletMixture
from ..densities._filling import Filling
from ..densities._layout import Layout
from ..densities._smoothing import Smoothing
from ..densities._stack import Stack
from ..kernels import gaussian
from . import _mixtures
from ._families import NAMES, Fit, fit
from ._members import for_each_member


@compiled
def in_space(
    observations: Observations, filling: Filling | None, *, chart: Chart, layout: Layout
) -> Blend:
    xp, origin, points = library(observations), observations.origin, observations.present
    low, high = xp.unstack(extent_of(points), axis=-1)
    # Closing a composition rounds it.
    noise = 16 * xp.epsilon(points) * (1 + xp.abs(low + origin[..., 0])) * float(not chart.has_axes)
    message = "Cannot estimate a density from constant data: all rows are equal."
    points = forbid(xp.all(high - low <= noise, axis=-1), message, points, 0)
    zeros = None if filling is None or filling.counts else filling.marks
    run = functools.partial(fit, on_simplex=not chart.has_axes)
    found = for_each_member(
        run, observations.batch_shape, points, origin, observations.shares, zeros
    )

    parts = _as_densities(found, chart, layout, origin)
    kept = [k for k in range(len(parts)) if k == 0 or not xp.surely(found.shares[..., k] < 1e-12)]
    shares, sizes = pick(found.shares, kept, -1), pick(found.sizes, kept, -1)
    spoiled = 0 * points[..., 0, :1]
    return object.__new__(Blend).evolve(
        chart=chart,
        layout=layout,
        shares=shares / xp.sum(shares, axis=-1, keepdims=True) + spoiled,
        components=tuple(parts[k] for k in kept),
        sizes=sizes,
        candidates=tuple(NAMES[k] for k in kept),
        filling=filling,
    )


def _as_densities(found: Fit, chart: Chart, layout: Layout, origin: Array) -> list[Density]:
    """In the order of `NAMES`. A normal or Student density is a kernel estimate on one place."""
    xp, batch = library(origin), origin.shape[:-2]

    def kernels(centres: Array, weights: Array, matrix: Array, factors: Array = None) -> Symmetric:
        own = origin if centres.ndim == origin.ndim else origin[..., None, :, :]
        rows = Observations(centres, weights, own + 0 * centres[..., :1], extent_of(centres))
        return Symmetric(chart, layout, rows, Smoothing.of(matrix), factors, gaussian, None)

    def student(means: Array, matrices: Array, widest: float) -> Symmetric:
        # On the simplex, a wider kernel would put its draws on the edges in float32.
        scales = _student_scales(means.shape[-1], widest if chart.has_axes else 20)
        factors, shares = (xp.constant(x, means) + 0 * means[..., :1] for x in scales)
        return kernels(means[..., None] + 0 * shares[..., None, :], shares, matrices, factors)

    def used(name: str, *arrays: Array) -> list[Array]:
        size = xp.max(found.sizes[..., NAMES.index(name)], axis=None)
        return [pick(x, range(xp.size_for(size, x.shape[len(batch)])), len(batch)) for x in arrays]

    parts: list[Density] = [
        student(found.broad_mean, found.broad_matrix, 1e6),
        kernels(found.centres, found.weights, found.covariance),
    ]
    shares, means, matrices = used(
        "normal", found.normal_shares, found.normal_means, found.normal_matrices
    )
    parts.append(Stack.of(kernels(means[..., None], None, matrices), shares))
    shares, means, matrices = used(
        "Student", found.student_shares, found.student_means, found.student_matrices
    )
    parts.append(Stack.of(student(means, matrices, 50), shares))
    if not chart.has_axes:
        shares, alpha = used("Dirichlet", found.dirichlet_shares, found.alpha)
        closed = Proportions(chart.support, chart.columns)
        parts.append(DirichletMixture(closed, layout, alpha.mT - 1, shares))
    return parts


def _student_scales(dimension: int, widest: float) -> tuple[Array, Array]:
    """A Student density as a mixture of normals: their factors on its scale, and their shares."""
    half = _mixtures.FREEDOM / 2
    step = 1.3 / math.sqrt(half + dimension / 2)
    precisions = np.exp(np.arange(math.log(6 + dimension / 2), -2 * math.log(widest), -step))
    shares = precisions**half * np.exp(-half * precisions)
    return precisions**-0.5, shares / shares.sum()
