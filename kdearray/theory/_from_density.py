"""What quadrature needs to know of one of our own densities."""

from __future__ import annotations

import math

import numpy as np

from .._backend import Array, library
from ..densities import KDE, Beta, Density, Mixture, Symmetric
from ..supports import Simplex
from ..transforms import helmert
from ._known import Known, around, log_jacobian, log_parts, unbounded


def in_float64(density: Density) -> Density:
    """The same density on NumPy, summed directly: an engine's error would pass for detail."""
    if hasattr(density, "faces"):
        raise ValueError(
            "A density with atoms or faces has no squared error. Use one of its `faces`."
        )
    if isinstance(density, Mixture):
        density = density.evolve(components=tuple(map(in_float64, density.components)))
    if isinstance(density, KDE):
        density = density.evolve(requested_tolerance=0.0)
    return density.map_arrays(lambda array: to_float64(array, "the density"))


def to_float64(array: Array, name: str) -> Array:
    xp = library(array)
    if not xp.readable(array):
        raise ValueError(f"The theory must read {name}. Call it outside jit, vmap and grad.")
    return np.asarray(xp.to_numpy(array), dtype=np.float64)


def from_density(density: Density) -> Known:
    """For a float64 density on NumPy, or a batch of them."""
    support = density.support

    def logpdf(points: Array) -> Array:
        # Spelt out, or m points would be dealt out to a batch of m members.
        shared = (*[1] * len(density.batch_shape), len(points), -1)
        if not isinstance(support, Simplex):
            return density.logpdf(points.reshape(shared)).reshape(-1, len(points))
        logs = log_parts(points)
        values = density.logpdf(np.exp(logs).reshape(shared)).reshape(-1, len(points))
        return values + log_jacobian(logs) if support.measure == "lebesgue" else values

    bounds = _bounds(density)
    boxes, corners = _landmarks(density)
    if np.isnan(boxes).any():
        raise ValueError("The density holds NaN, from bad input under jit or vmap. Fit it again.")
    corners = np.clip(corners, *bounds)
    on_simplex = isinstance(support, Simplex)
    return Known(
        logpdf, bounds, np.clip(boxes, *bounds), tuple(map(np.unique, corners.T)), on_simplex
    )


def _bounds(density: Density) -> Array:
    if isinstance(density.support, Simplex):
        return unbounded(density.dimension)
    return np.array(density.chart.frame, dtype=float).T


def _landmarks(density: Density) -> tuple[Array, Array]:
    """Boxes, (k, 2, d), and corners, (j, d)."""
    bounds = _bounds(density)
    if isinstance(density, Mixture):
        boxes, corners = zip(*map(_landmarks, density.components), strict=True)
        return np.concatenate(boxes), np.concatenate(corners)
    if isinstance(density, KDE) and not density.isotropic:
        boxes, corners = _kernel_landmarks(density.symmetric())
        return boxes, np.concatenate([corners, bounds])
    if isinstance(density, Beta):
        total = density.a + density.b
        sd = np.sqrt(density.a * density.b / (total + 1)) / total
        return around((density.a / total).reshape(-1, 1), sd.reshape(-1, 1)), bounds
    if isinstance(density.support, Simplex):
        logs = np.log(np.maximum(density.sample(256, 0), 1e-300))
        draws = (logs @ helmert(density.dimension + 1).T).reshape(-1, 256, density.dimension)
        return around(draws.mean(axis=1), draws.std(axis=1)), bounds
    # Any other density is searched for from the middle of its support.
    lo, hi = np.where(np.isfinite(bounds), bounds, np.clip(0, *bounds) + np.array([[-8], [8]]))
    return np.array([[lo, hi]]), bounds


def _kernel_landmarks(density: Symmetric) -> tuple[Array, Array]:
    d = density.dimension
    bandwidths = density.bandwidth.reshape(-1, 1, d)
    centres = density.centres.reshape(len(bandwidths), -1, d)
    lo, hi = np.array(density.chart.bounds, dtype=float).T
    # One box for each occupied cell of a lattice, so that their number does not grow with n.
    pitch, origin = 3 * bandwidths.min(axis=(0, 1)), centres.min(axis=(0, 1))
    cells = np.unique(np.floor((centres - origin) / pitch).reshape(-1, d), axis=0)
    boxes = np.clip(origin + pitch * np.stack([cells - 2, cells + 3], axis=1), lo, hi)
    corners = np.empty((0, d))
    aligned = not np.any(density.covariance * (1 - np.eye(d)))
    if density.kernel.half_width < math.inf and aligned:
        peaked = any(getattr(density.kernel, "coefficients", ())[1::2])
        sides = np.array([-1, 1, 0] if peaked else [-1, 1]).reshape(-1, 1, 1, 1)
        corners = (centres + sides * density.kernel.half_width * bandwidths).reshape(-1, d)
        corners = np.where(corners < lo, 2 * lo - corners, np.minimum(corners, 2 * hi - corners))
    if isinstance(density.support, Simplex):
        return boxes, corners
    with np.errstate(over="ignore"):
        boxes, corners = (density.chart.inverse(x.mT).mT for x in (boxes, corners))
    return np.clip(boxes, -1e150, 1e150), corners
