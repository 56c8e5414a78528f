"""All that quadrature needs to know of a density: its values, its support and where to look."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._backend import Array
from ..transforms import helmert


@dataclass(frozen=True)
class Known:
    """One or several densities on d axes. On the simplex, these are the log-ratio coordinates."""

    #: From (m, d) points to (densities, m).
    logpdf: Callable[[Array], Array]
    #: The lower and upper ends of the support, (2, d).
    bounds: Array
    #: Boxes, (k, 2, d), that cover the peaks and are not many times wider than they are.
    boxes: Array
    #: For each axis, where a density is known not to be smooth, infinite bounds included.
    corners: tuple[Array, ...]
    on_simplex: bool = False
    #: SciPy rounds (x - loc) / scale before its formulas see it. This stands in for |loc|.
    rounded_from: float | None = None

    @property
    def dimension(self) -> int:
        return len(self.corners)

    def pdf(self, x: Array) -> Array:
        """(densities, *x.shape) on one axis. A formula that overflows far out counts as zero."""
        with np.errstate(all="ignore"):
            values = np.exp(self.logpdf(x.reshape(-1, 1)))
        return np.where(np.isnan(values), 0.0, values).reshape(len(values), *x.shape)


def together(first: Known, second: Known) -> Known:
    """The densities of both, to be integrated on one mesh."""
    return Known(
        lambda x: np.concatenate([first.logpdf(x), second.logpdf(x)]),
        hull(np.stack([first.bounds, second.bounds])),
        np.concatenate([first.boxes, second.boxes]),
        tuple(map(np.union1d, first.corners, second.corners)),
        first.on_simplex,
        second.rounded_from,
    )


def log_parts(working: Array) -> Array:
    """The logarithms of the proportions at these log-ratio coordinates."""
    logs = working @ helmert(working.shape[-1] + 1)
    return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)


def log_jacobian(logs: Array) -> Array:
    """log(√D·∏x), which turns a Lebesgue density on the simplex into an Aitchison one."""
    return logs.sum(axis=-1) + 0.5 * math.log(logs.shape[-1])


def unbounded(dimension: int) -> Array:
    return np.repeat([[-math.inf], [math.inf]], dimension, axis=1)


def around(means: Array, sds: Array) -> Array:
    return np.stack([means - 6 * sds, means + 6 * sds], axis=1)


def hull(boxes: Array) -> Array:
    return np.stack([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])
