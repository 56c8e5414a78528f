"""The integrated squared error of any fitted density."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backend import Array
from ..densities import Density
from ..supports import Simplex
from . import _cubature
from ._approximate import approximate
from ._from_density import from_density, in_float64
from ._integrated import require_square_integrable
from ._known import Known, log_jacobian, log_parts, together
from ._options import read_truth
from ._piecewise import squared_distance

_MOST_AXES = 3
#: Smooth members of a batch share a mesh, this many at a time.
_SHARING = 50


def ise(density: Density, truth: Any) -> Any:
    """The integral of (density - truth)²: a float, or an array with one for each member of a batch.

    It covers both supports, in up to three dimensions. On the simplex, both densities and the
    integral are in the measure of `density`. A density with a pole as strong as |t|^-0.5 has an
    infinite error.

    >>> from scipy import stats
    >>> import kdearray as ka
    >>> round(ise(ka.Beta(1, 1), stats.beta(2, 2)), 6)
    0.2
    """
    if not isinstance(density, Density):
        raise ValueError(
            f"`ise` takes a kdearray density and then the truth, not a {type(density).__name__}. "
            "Fit one first, as with kde(x)."
        )
    if density.dimension > _MOST_AXES:
        raise ValueError(
            f"Quadrature stops at {_MOST_AXES} dimensions, but the density has "
            f"{density.dimension}. Estimate the error by Monte Carlo, or compare log-likelihoods."
        )
    known, on_simplex = read_truth(truth), isinstance(density.support, Simplex)
    if (known.dimension, known.on_simplex) != (density.dimension, on_simplex):
        raise ValueError(
            f"The density is {_space(density.dimension, on_simplex)}, but the truth is "
            f"{_space(known.dimension, known.on_simplex)}. Give a truth on the same space."
        )
    lebesgue = on_simplex and density.support.measure == "lebesgue"
    if lebesgue and np.min(getattr(truth, "alpha", 1)) <= 0.5:
        raise ValueError(
            "The integrated squared error is infinite, because R(f) is for a Dirichlet truth with "
            'an alpha of 0.5 or less. Fit with support=Simplex(measure="aitchison").'
        )
    density, shape = in_float64(density), density.batch_shape
    if known.dimension == 1 and not on_simplex:
        errors = _on_the_line(density, known)
    else:
        errors = _in_space(density, known, lebesgue)
    return np.reshape(errors, shape) if shape else float(errors[0])


def _on_the_line(density: Density, truth: Known) -> list[float]:
    errors = []
    # Members with corners of their own would each pay for the corners of all the others.
    smooth = len(from_density(density).corners[0]) <= 4
    for members in _members(density, _SHARING if smooth else 1):
        *fits, target = approximate(together(members, truth))
        require_square_integrable(target)
        errors += [squared_distance(fit, target) for fit in fits]
    return errors


def _in_space(density: Density, truth: Known, lebesgue: bool) -> list[float]:
    def log_weight(points: Array) -> Array:
        # Each of the two Aitchison densities is divided by the Jacobian, and dx brings one back.
        return -log_jacobian(log_parts(points))

    errors = []
    for member in _members(density, 1):
        pair = together(member, truth)
        errors.append(_cubature.squared_distance(pair, log_weight if lebesgue else None))
    return errors


def _members(density: Density, size: int) -> list[Known]:
    shape = density.batch_shape
    count = math.prod(shape)
    flat = density.map_arrays(lambda array: array.reshape(count, *array.shape[len(shape) :]))

    def part(start: int) -> Known:
        return from_density(flat.map_arrays(lambda array: array[start : start + size]))

    return [part(start) for start in range(0, count, size)]


def _space(dimension: int, on_simplex: bool) -> str:
    return f"on a simplex of {dimension + 1} parts" if on_simplex else f"{dimension}-dimensional"
