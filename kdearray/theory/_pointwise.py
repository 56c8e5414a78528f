"""The plain kernel estimator's mean and errors at given points."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend import Array, as_floats
from ..kernels import Kernel
from ._approximate import approximate
from ._convolve import convolve, integrate_around, kernel_cuts
from ._from_density import to_float64
from ._options import as_bandwidth, as_size, read_kernel, read_univariate


def expectation(
    truth: Any, x: Any, *, bandwidth: Any, kernel: str | Kernel = "gaussian", n: Any = None
) -> Array:
    """The estimate's mean at `x`, (K_h * f)(x). It is the same for any `n`, which is optional.

    >>> from scipy import stats
    >>> expectation(stats.uniform(), [0, 0.5], bandwidth=0.01).round(6)
    array([0.5, 1. ])
    """
    estimator = _Estimator(truth, 1 if n is None else n, bandwidth, kernel)
    return _at(x, estimator.expectation)


def bias(
    truth: Any, x: Any, *, bandwidth: Any, kernel: str | Kernel = "gaussian", n: Any = None
) -> Array:
    """The estimate's mean at `x`, less the truth. It is the same for any `n`, which is optional."""
    estimator = _Estimator(truth, 1 if n is None else n, bandwidth, kernel)
    return _at(x, estimator.bias)


def variance(
    truth: Any, x: Any, *, n: Any, bandwidth: Any, kernel: str | Kernel = "gaussian"
) -> Array:
    """The variance at `x` of the estimate from `n` observations, ((K_h² * f) - (K_h * f)²)/n."""
    return _at(x, _Estimator(truth, n, bandwidth, kernel).variance)


def mse(truth: Any, x: Any, *, n: Any, bandwidth: Any, kernel: str | Kernel = "gaussian") -> Array:
    """The mean squared error at `x`: the squared bias plus the variance."""
    estimator = _Estimator(truth, n, bandwidth, kernel)
    return _at(x, lambda points: estimator.bias(points) ** 2 + estimator.variance(points))


class _Estimator:
    """Its methods take finite points, (m,)."""

    def __init__(self, truth: Any, n: Any, bandwidth: Any, kernel: str | Kernel) -> None:
        self.n, self.bandwidth = as_size(n), as_bandwidth(bandwidth)
        self.kernel, self.truth = read_kernel(kernel), read_univariate(truth)
        (self.fit,) = approximate(self.truth, negligible=1e-100)
        self.cuts = kernel_cuts(self.kernel, far_tails=True)

    def expectation(self, x: Array) -> Array:
        return convolve(self.fit, x, self.bandwidth, self.kernel, self.cuts)

    def bias(self, x: Array) -> Array:
        return self.expectation(x) - self.truth.pdf(x)[0]

    def variance(self, x: Array) -> Array:
        # About the mean, as the two terms of the usual formula cancel at large bandwidths.
        h, mean = self.bandwidth, self.expectation(x)

        def squared_deviation(t: Array, owners: Array) -> Array:
            return (self.kernel.pdf(t / h) / h - mean[owners]) ** 2

        cuts = np.concatenate([[-math.inf], h * self.cuts, [math.inf]])
        with np.errstate(over="ignore"):
            return np.maximum(integrate_around(self.fit, x, cuts, squared_deviation), 0.0) / self.n


def _at(x: Any, function: Callable[[Array], Array]) -> Array:
    """Values in the shape of x: NaN at NaN, and their limit of zero at infinity."""
    points = to_float64(as_floats(x, "`x`"), "`x`")
    values, finite = np.where(np.isnan(points), math.nan, 0.0), np.isfinite(points)
    if finite.any():
        values[finite] = function(points[finite])
    return values[()]
