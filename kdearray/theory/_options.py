"""Reading and checking the arguments that the theory takes."""

from __future__ import annotations

import math
from typing import Any

from .._backend import as_floats
from ..densities import Density
from ..kernels import Kernel, as_kernel
from ._from_density import from_density, in_float64, to_float64
from ._from_scipy import from_scipy
from ._known import Known


def read_truth(truth: Any) -> Known:
    if not isinstance(truth, Density):
        return from_scipy(truth)
    if truth.batch_shape:
        raise ValueError(
            f"The truth is a batch of shape {truth.batch_shape}. Give one density at a time."
        )
    return from_density(in_float64(truth))


def read_univariate(truth: Any) -> Known:
    known = read_truth(truth)
    if known.dimension > 1 or known.on_simplex:
        raise ValueError(
            "The truth must be one-dimensional here, but it is multivariate. Give a marginal, "
            "or simulate and average `ise`."
        )
    return known


def as_bandwidth(bandwidth: Any) -> float:
    value = _as_number(bandwidth, "`bandwidth`")
    if not 0 < value < math.inf:
        raise ValueError(
            f"`bandwidth` must be positive and finite, not {value:g}. "
            "Give the kernel's standard deviation."
        )
    return value


def as_size(n: Any) -> float:
    value = _as_number(n, "`n`")
    if not 1 <= value < math.inf:
        raise ValueError(f"`n` must be finite and at least 1, not {value:g}. Give the sample size.")
    return value


def _as_number(given: Any, name: str) -> float:
    if given is None or isinstance(given, str) or callable(given):
        raise ValueError(f"The theory needs a fixed {name}, not {given!r}. Give a number.")
    array = to_float64(as_floats(given, name), name)
    if array.size != 1:
        raise ValueError(f"{name} has shape {array.shape}. Give one number at a time.")
    return float(array.item())


def read_kernel(kernel: str | Kernel) -> Kernel:
    resolved = as_kernel(kernel)
    if not isinstance(resolved, Kernel):
        raise ValueError(
            f"The theory is for symmetric kernels, not the {resolved.name} kernel. "
            "Simulate, and average `ise`."
        )
    return resolved
