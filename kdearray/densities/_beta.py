"""The beta distribution, and its fits by moments and by maximum likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from .. import _statistics
from .._backend import (
    Array,
    Random,
    Value,
    as_floats,
    column_names,
    compiled,
    describe,
    forbid,
    library,
    match,
    move,
    prevailing,
)
from .._observations import Observations, Precise, observe, read_data
from .._stirling import dirichlet_entropy, dirichlet_maximum, log_power, log_ratio, stirling
from ..boundary import as_chart
from ._dirichlets import share_extent
from ._formula import Formula
from ._layout import Layout, check_size

_UNIT_INTERVAL = as_chart((0, 1), None, 1)


class Beta(Formula):
    """The density proportional to x^(a-1)·(1-x)^(b-1) on [0, 1]. Arrays of shapes make a batch.

    It beats any kernel estimate on data that follows it, and cannot show two interior modes.
    """

    a: Array
    b: Array

    def __init__(self, a: Any, b: Any) -> None:
        shapes = as_floats(a, "a"), as_floats(b, "b")
        try:
            batch = np.broadcast_shapes(*(shape.shape for shape in shapes))
        except ValueError:
            raise ValueError(
                f"a and b have shapes {tuple(shapes[0].shape)} and {tuple(shapes[1].shape)}, "
                "which do not broadcast. Give each as a number, or as one value for each member "
                "of the batch."
            ) from None
        check_size(math.prod(batch), "The broadcast shapes")
        moved = [move(shape, prevailing(*shapes)) for shape in shapes]
        like = max(moved, key=library(moved[0]).epsilon)
        checked = _checked(*(match(shape, like) for shape in moved))
        Value.__init__(self, _UNIT_INTERVAL, Layout(scalar=True), *checked)

    @staticmethod
    def fit(data: Any, method: Literal["moments", "mle"] = "moments", weights: Any = None) -> Beta:
        """Fit to shares in [0, 1], of shape (n,), (n, 1) or (*batch, n, 1).

        "moments" matches the mean and the variance (divisor n - 1), and accepts exact zeros and
        ones. "mle" maximises the likelihood, which is more efficient but refuses them.
        """
        if method not in ("moments", "mle"):
            raise ValueError(f"Unknown method {method!r}. Use 'moments' or 'mle'.")
        shares, scalar = read_data(data)
        if shares.shape[-1] != 1:
            raise ValueError(
                f"A beta distribution fits one column, but the data has shape {shares.shape}. "
                "For a batch of fits, give (*batch, n, 1)."
            )
        observations = observe(shares, weights, _UNIT_INTERVAL, data)
        layout = Layout(scalar, column_names(data))
        return Beta(*_fit(observations, method=method)).evolve(layout=layout)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.a.shape)

    def _log_density(self, points: Precise, log_jacobian: Array, inside: Array) -> Array:
        # Written about the mean: the usual log-gammas cancel badly once a + b is large.
        x = points.head[..., 0, :]
        xp = library(x)
        a, b = self.a[..., None], self.b[..., None]
        total = a + b
        mean, rest = a / total, b / total
        # A wider query may be nearer to one than this type can tell.
        above = -Precise(points.head - 1, points.tail).minus(xp.zeros_like(points.head))[..., 0, :]
        excess = x * rest - above * mean
        at_mean = 0.5 * (xp.log(total / (2 * math.pi)) - xp.log(mean * rest))
        at_mean += stirling(total) - stirling(a) - stirling(b)
        return at_mean + log_power(a - 1, x, mean, excess) + log_power(b - 1, above, rest, -excess)

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        xp, a, b = library(self), self.a[..., None], self.b[..., None]

        def below(x: Array) -> Array:
            return xp.special("betainc", x, a, b)

        def above(x: Array) -> Array:
            # 1 - x rounds a small x, which costs about (a + b)·eps of the result.
            rest = 1 - below(x)
            steep = (x < 0.5) & (rest * (a + b) > 1)
            return xp.where(steep, rest, xp.special("betainc", 1 - x, b, a))

        return above if upper else below

    def _knots(self, count: int) -> Array:
        xp, a, b = library(self), self.a[..., None], self.b[..., None]
        spread = xp.sqrt(xp.special("polygamma", a, 1) + xp.special("polygamma", b, 1))
        logits = xp.log(a / b) + spread * xp.constant(np.sinh(np.linspace(-3, 3, count)), a)
        return xp.concat([0 * a, xp.special("expit", logits), 0 * a + 1], axis=-1)

    def _draw_offsets(self, random: Random, size: int) -> Array:
        xp, shape = library(self), (*self.batch_shape, 1, size)
        a, b = (
            random.log_gamma(xp.broadcast_to(s[..., None, None], shape)) for s in (self.a, self.b)
        )
        return xp.special("expit", a - b)

    def _smooth_over(self, axis: int, x: Array) -> Array:
        xp, inset = library(x), library(x).minimum(x, 1 - x)
        spread = xp.sqrt(self._covariance()[..., 0])
        return xp.minimum(spread, xp.maximum(inset / 2, xp.epsilon(x) ** 0.5 * spread))

    def _mean(self) -> Array:
        return (self.a / (self.a + self.b))[..., None, None]

    def _covariance(self) -> Array:
        total = self.a + self.b
        return (self.a / total * self.b / total / (total + 1))[..., None, None]

    def _entropy(self) -> Array:
        return dirichlet_entropy(library(self).stack([self.a, self.b], axis=-1))

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        total = (self.a + self.b)[..., None, None]
        return share_extent(self.a[..., None, None] / total, total)

    def _witness(self) -> Array:
        return self.a + self.b

    def __repr__(self) -> str:
        return f"Beta(a={describe(self.a)}, b={describe(self.b)})"


@compiled
def _checked(a: Array, b: Array) -> tuple[Array, Array]:
    xp = library(a)
    a, b = a + xp.zeros_like(b), b + xp.zeros_like(a)
    bad = ~((a > 0) & (a / (a + b) > 0) & (b / (a + b) > 0))
    message = "The shapes a and b of a beta distribution, and a/b, must be positive and finite."
    return forbid(bad, message, a, 0), forbid(bad, message, b, 0)


@compiled
def _fit(observations: Observations, *, method: str) -> tuple[Array, Array]:
    offsets, origin, weights = observations.present, observations.origin, observations.weights
    low, high = _statistics.extremes(library(offsets).stop_gradient(offsets))
    middle, variance, _ = _statistics.moments(offsets, weights, high - low)
    unit = (high - low)[..., 0]
    message = "Cannot fit a beta distribution to constant data. It needs two distinct values."
    deviations = forbid(unit == 0, message, offsets - middle[..., None], 1)
    below, above = origin + offsets, (1 - origin) - offsets
    mean, rest = _statistics.mean(below, weights), _statistics.mean(above, weights)
    if method == "moments":
        total = (mean / unit) * (rest / unit) / variance - 1
        message = (
            "No beta distribution has these moments: the variance must be below mean·(1 - mean). "
            'Use method="mle", or a kernel estimate.'
        )
        total = forbid(~(total > 0), message, total, 1)
        return (mean * total)[..., 0], (rest * total)[..., 0]
    on_bound = (below == 0) | (above == 0)
    message = (
        "The data has {count} value(s) of exactly 0 or 1, where the likelihood is zero or "
        'unbounded. Use method="moments", or a kernel estimate.'
    )
    deviations = forbid(
        on_bound if weights is None else on_bound & (weights > 0)[..., None, :],
        message,
        deviations,
        2,
    )
    logs = [
        _statistics.mean(log_ratio(side, centre[..., None], sign * deviations), weights)
        for side, centre, sign in ((below, mean, 1), (above, rest, -1))
    ]
    spoiled = 0 * deviations[..., 0]
    xp, means = library(mean), [mean + spoiled, rest + spoiled]
    shapes = dirichlet_maximum(xp.concat(means, axis=-1), xp.concat(logs, axis=-1))
    return shapes[..., 0], shapes[..., 1]
