"""What quadrature needs to know of a frozen SciPy distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._backend import Array
from ..transforms import helmert
from ._known import Known, around, log_parts, unbounded

_QUANTILES = (0.001, 0.1, 0.5, 0.9, 0.999)


def from_scipy(truth: Any) -> Known:
    from scipy import stats

    if isinstance(getattr(truth, "dist", truth), stats.rv_discrete):
        raise ValueError("The truth is discrete, so it has no density. Give a continuous one.")
    if isinstance(getattr(truth, "dist", None), stats.rv_continuous):
        return _from_frozen(truth)
    if isinstance(truth, type(stats.multivariate_normal([0.0]))):
        boxes = around(truth.mean[None], np.sqrt(np.diag(truth.cov))[None])
        return _smooth(lambda x: np.reshape(truth.logpdf(x), (1, -1)), boxes)
    if isinstance(truth, type(stats.dirichlet([1.0, 1.0]))):
        return _from_dirichlet(np.asarray(truth.alpha, dtype=float))
    if callable(truth) and hasattr(truth, "pdf"):
        raise ValueError(
            "The truth is not frozen. Call it with its parameters, as in scipy.stats.norm(0, 1)."
        )
    raise ValueError(
        f"Cannot use a {type(truth).__name__} as the truth. Give a kdearray density, or a frozen "
        "SciPy distribution: a univariate one, multivariate_normal or dirichlet."
    )


def _from_frozen(truth: Any) -> Known:
    bounds = np.array(truth.support(), dtype=float)
    if bounds.shape != (2,):
        raise ValueError("The truth is a batch of distributions. Give its parameters as numbers.")
    if np.isnan(bounds).any():
        raise ValueError("The truth has invalid parameters. Check its shapes and its scale.")
    boxes = np.array(list(pairwise(truth.ppf(_QUANTILES))))[..., None]
    start = next((abs(end) for end in bounds if math.isfinite(end)), 0.0)
    return Known(lambda x: truth.logpdf(x.T), bounds[:, None], boxes, (bounds,), rounded_from=start)


def _from_dirichlet(alpha: Array) -> Known:
    from scipy.special import digamma, gammaln, polygamma

    def logpdf(points: Array) -> Array:  # SciPy's own refuses parts that underflow
        return (log_parts(points) @ alpha + constant)[None]

    constant = gammaln(alpha.sum()) - gammaln(alpha).sum() + 0.5 * math.log(len(alpha))
    basis = helmert(len(alpha))
    mean, sd = basis @ digamma(alpha), np.sqrt(basis**2 @ polygamma(1, alpha))
    return replace(_smooth(logpdf, around(mean[None], sd[None])), on_simplex=True)


def _smooth(logpdf: Callable[[Array], Array], boxes: Array) -> Known:
    bounds = unbounded(boxes.shape[-1])
    return Known(logpdf, bounds, boxes, tuple(bounds.T))
