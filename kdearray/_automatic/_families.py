"""Fitting and weighing the families of candidates in several dimensions."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from .._backend import Array, library
from .._statistics import log_total
from ..transforms import helmert
from . import _mixtures
from ._rows import Rows, median, middle_and_spread
from ._shrunk import best_kernel

NAMES = ("broad Student", "kernel", "normal", "Student", "Dirichlet")
# A family's weight is exp(TEMPER × score).
_TEMPER = 0.35
# The most rows that mixtures are fitted to.
_FITTED = 16_384


class Fit(NamedTuple):
    """In working coordinates. Outside the simplex, the Dirichlet fields mean nothing."""

    #: For each of `NAMES` that applies: its weight, and its number of components.
    shares: Array
    sizes: Array
    centres: Array
    weights: Array
    covariance: Array
    broad_mean: Array
    broad_matrix: Array
    normal_shares: Array
    normal_means: Array
    normal_matrices: Array
    student_shares: Array
    student_means: Array
    student_matrices: Array
    dirichlet_shares: Array
    alpha: Array


def fit(points: Array, origin: Array, weights: Array, zeros: Array, on_simplex: bool) -> Fit:
    xp, d = library(points), points.shape[0]
    if on_simplex:
        basis, unit = xp.constant(helmert(d + 1), points), xp.ones_like(origin)
        middle, logs = -origin, basis.mT @ (points + origin)
        y = logs - log_total(logs.mT, xp.ones_like(logs[:1, :1]))
    else:
        basis, (middle, unit) = xp.constant(np.eye(d), points), middle_and_spread(points, weights)
        y = xp.clip((points - middle) / unit, -1e12, 1e12)
    every = Rows.of(y, xp.zeros_like(y) if zeros is None else zeros, weights, basis)
    rows, index = every.thinned(_FITTED)
    cost = _mixtures.COST * (1 + d * (d + 3) / 2)

    # Every candidate is fitted and scored beside this density, as if that had one row's weight.
    broad = _mixtures.broad(rows)
    floor = broad.logs[0, :] - xp.log(rows.size) - cost / rows.size
    bulk = _mixtures.in_bulk(rows, floor, median(floor[None, :], rows.weights)[0, 0])
    grow = functools.partial(_mixtures.grow, rows, floor=floor, bulk=bulk)
    families = [
        grow(functools.partial(_mixtures.elliptical, heavy=heavy), cost=cost, shapes=False)
        for heavy in (False, True)
    ]
    if on_simplex:
        families.append(grow(_mixtures.dirichlet, cost=_mixtures.COST * (d + 2), shapes=True))
    scores, logs = (xp.stack([family[k] for family in families]) for k in (0, 1))
    rival = xp.take(logs, xp.argmax(scores)[None], axis=0)[0, :]
    score, centres, covariance = best_kernel(every, rows, index, floor, bulk, rival, cost)
    scores = _TEMPER * xp.concat([score[None], scores])
    shares = xp.exp(scores - xp.max(scores, axis=0))
    shares = xp.concat([xp.ones_like(shares[:1]), every.size * shares / xp.sum(shares, axis=0)])

    def located(components: _mixtures.Components) -> tuple[Array, Array, Array]:
        shares, means, matrices = components
        return shares, means * unit.mT + middle.mT, matrices * unit * unit.mT

    _, broad_mean, broad_matrix = located(broad.components)
    return Fit(
        shares / (every.size + 1),
        xp.stack([xp.ones_like(score)] * 2 + [family.size for family in families]),
        centres * unit + middle,
        every.weights / every.size,
        covariance * unit * unit.mT,
        broad_mean[0, ...],
        broad_matrix[0, ...],
        *located(families[0].components),
        *located(families[1].components),
        *families[-1].components[:2],
    )
