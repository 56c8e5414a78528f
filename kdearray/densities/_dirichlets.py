"""Weighted sums of many Dirichlet densities. Fewer parts or one share of them are such sums too."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np

from .. import _statistics
from .._backend import Array, Even, Random, library, static
from .._engines import Side, log_poisson, log_poisson_sum
from .._matrices import gather, pick
from .._observations import Precise
from .._parts import Groups, membership
from .._quadrature import Plan
from ..boundary import Box, LogRatio, Proportions, as_chart
from ._density import Density, default_tolerance
from ._formula import Formula
from ._layout import Layout
from ._meshed import Meshed
from ._peaks import Footholds
from ._probability import choose_rows
from ._sampled import smoothed
from ._summaries import DRAWS


def log_dirichlet_sum(
    shares: Array,
    powers: Array,
    weights: Array,
    wanted: Array,
    tolerance: float,
    rows: Array = None,
) -> Array:
    """log Σ weight·Dirichlet(shares; 1 + powers), for (..., D, m) and (*batch, D, n).

    A Dirichlet density is a product of Poisson probabilities, over that of their total.
    """
    xp, parts = library(powers), powers.shape[-2]
    totals = xp.sum(powers, axis=-2, keepdims=True) + (parts - 1)
    scale = xp.stop_gradient(xp.sum(totals * weights[..., None, :], axis=-1, keepdims=True) + 1)
    heights = (parts - 1) * xp.log(scale) - log_poisson(totals, scale)
    # With many parts the heights overflow, and the sum expects no term above one.
    tallest = xp.stop_gradient(xp.max(heights, axis=-1, keepdims=True))
    queries = Side(scale * shares, xp.ones_like(shares[..., :1, :]))
    return tallest[..., 0] + log_poisson_sum(
        queries,
        Side(powers, heights - tallest),
        weights,
        wanted,
        rows,
        queries_count=False,
        tolerance=tolerance,
    )


class Dirichlets(Formula):
    """What follows from a shape vector and a weight for each row."""

    @abstractmethod
    def _rows(self) -> tuple[Array, Array]:
        """The shapes less one, (*batch, D, n), and the weights, (*batch, n)."""

    def _shapes(self) -> tuple[Array, Array]:
        """`_rows`, with the shapes themselves."""
        powers, weights = self._rows()
        return powers + 1, weights

    @property
    def tolerance(self) -> float:
        """The relative error allowed in `pdf`."""
        return default_tolerance(self.first_array())

    @property
    def _origin(self) -> Array:
        like = self.first_array()
        return library(like).filled((*self.batch_shape, self.chart.columns, 1), 0.0, like)

    def _log_density(self, points: Precise, log_jacobian: Array, inside: Array) -> Array:
        xp = library(self)
        logs = log_dirichlet_sum(points.head, *self._rows(), inside, self.tolerance)
        # In Aitchison's measure, the Jacobian outweighs any pole.
        return logs if log_jacobian is None else xp.where(logs == math.inf, 0.0, logs)

    def _draw_offsets(self, random: Random, size: int) -> Array:
        return _statistics.softmax(_log_draws(*self._shapes(), random, size), axis=-2)

    def _mean(self) -> Array:
        shapes, weights = self._shapes()
        return _statistics.mean(_means(shapes)[0], weights)[..., None]

    def _covariance(self) -> Array:
        xp, (shapes, weights) = library(self), self._shapes()
        means, totals = _means(shapes)
        apart, noise = means - self._mean(), means * weights[..., None, :] / (totals + 1)
        own = xp.sum(noise, axis=-1, keepdims=True) * xp.constant(np.eye(self.chart.columns), means)
        return _statistics.sum_outer_products(apart, weights) + own - noise @ means.mT

    def _footholds(self) -> list[Footholds]:
        chart, (means, totals) = (
            LogRatio(self.support, self.chart.columns),
            _means(self._shapes()[0]),
        )
        width = math.sqrt(self.chart.columns / totals.max())
        return [Footholds(chart, chart.forward(means)[0], width * np.eye(self.dimension))]

    def _grouped(self, groups: Groups) -> Density:
        powers, weights = self._rows()
        members = library(self).constant(membership(groups, self.chart.columns), powers)
        powers = members @ powers + (library(self).sum(members, axis=-1, keepdims=True) - 1)
        return DirichletMixture(
            Proportions(self.support, len(groups)), Layout(False), powers, weights
        )

    def _share(self) -> Density:
        return BetaMixture(as_chart((0, 1), None, 1), Layout(scalar=True), *self._rows(), 0.0)

    def _contrast(self, weights: tuple[float, ...]) -> Density:
        xp, (powers, shares), line = library(self), self._rows(), Box.unbounded(1)
        used = np.argsort(weights)[::-1][[0, -1]].tolist()
        if np.count_nonzero(weights) == 2:
            pair = pick(powers, used)
            return BetaMixture(line, Layout(scalar=True), pair, shares, max(weights))
        logs = _log_draws(*self._shapes(), Even(xp, powers, len(self.batch_shape)), 4 * DRAWS)
        return smoothed(xp.constant([weights], logs) @ logs, line)

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        return share_extent(*_means(self._shapes()[0]))[:-1, :]

    def _finest_step(self) -> Array:
        xp, (_, totals) = library(self), _means(self._shapes()[0])
        return xp.max(totals, axis=None) ** -0.5 / 8 * xp.filled((self.dimension,), 1.0, totals)

    def _witness(self) -> Array:
        powers, weights = self._rows()
        return library(self).sum(powers[..., 0], axis=-1) + weights[..., 0]


class DirichletMixture(Dirichlets):
    """Fewer parts of an estimate with the Dirichlet kernel."""

    powers: Array
    weights: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.weights.shape[:-1])

    def _rows(self) -> tuple[Array, Array]:
        return self.powers, self.weights

    def __repr__(self) -> str:
        return f"DirichletMixture(n={self.weights.shape[-1]}, parts={self.chart.columns})"


class BetaMixture(Meshed):
    """One share, or one log-ratio, of a sum of Dirichlet densities."""

    powers: Array
    weights: Array
    #: The variable is this multiple of the share's logit. For zero, it is the share itself.
    stretch: float = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.weights.shape[:-1])

    @property
    def _costly(self) -> bool:
        return True

    def _log_shape(self, offsets: Array, wanted: Array) -> Array:
        xp, logs = library(offsets), 0.0
        shares = xp.concat([offsets, 1 - offsets], axis=-2)
        if self.stretch:
            logits = xp.concat([offsets, -offsets], axis=-2) / self.stretch
            logs = -xp.logaddexp(xp.zeros_like(logits), -logits)
            shares, logs = xp.exp(logs), xp.sum(logs, axis=-2) - math.log(self.stretch)
        found = log_dirichlet_sum(
            shares, self.powers, self.weights, wanted, default_tolerance(offsets)
        )
        return xp.where(found == math.inf, -found, found) + logs if self.stretch else found

    def _plan(self) -> Plan:
        return Plan(16, 3.0, 8, 512)

    def _edges(self, axis: int, plan: Plan, beyond: Array = 0.0) -> tuple[Array, Array]:
        """Even in the arcsine of the share's root, and widening in its logit towards the ends."""
        xp, powers = library(self), library(self).stop_gradient(self.powers)
        needed = xp.sqrt(xp.max(_means(powers + 1)[1], axis=-1)) * (math.pi / plan.width)
        count = xp.clip(xp.ceil(needed), float(plan.least), float(plan.most))
        ranks = xp.count_up(xp.size_for(xp.max(count, axis=None), plan.most) - 1, powers) + 1
        even = 2 * xp.log(
            xp.tan(xp.minimum(xp.astype(ranks, powers.dtype), count - 1) / count * (math.pi / 2))
        )
        slowest = xp.minimum(xp.min(powers, axis=(-2, -1))[..., None] + 1, 1.0)
        tails = xp.constant(np.sinh(np.linspace(-4.3, 4.3, 64)), powers) / slowest
        logits = xp.sort(xp.concat([even, tails], axis=-1), axis=-1, stable=False)
        if self.stretch:
            return logits * self.stretch, needed / count
        zero = xp.zeros_like(count)
        return xp.concat([zero, xp.special("expit", logits), zero + 1], axis=-1), needed / count

    def _draw_offsets(self, random: Random, size: int) -> Array:
        logs = _log_draws(self.powers + 1, self.weights, random, size)
        logits = logs[..., :1, :] - logs[..., 1:, :]
        return logits * self.stretch if self.stretch else library(self).special("expit", logits)

    def _smooth_over(self, axis: int, x: Array) -> Array:
        xp = library(x)
        width = xp.max(_means(self.powers + 1)[1], axis=-1) ** -0.5
        if self.stretch:
            return xp.broadcast_to(self.stretch * xp.minimum(width, 1.0), x.shape)
        inset = xp.maximum(xp.minimum(x, 1 - x), xp.epsilon(x) ** 0.5)
        return xp.minimum(width * xp.sqrt(inset), inset) / 2

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        xp, shapes = library(self), self.powers + 1
        if not self.stretch:
            return share_extent(*_means(shapes))[:1, :]
        middle = xp.log(shapes[..., 0, :] / shapes[..., 1, :])
        reach = 6 * xp.sqrt(xp.sum(xp.special("polygamma", shapes, 1), axis=-2))
        ends = [xp.min(middle - reach, axis=None), xp.max(middle + reach, axis=None)]
        return self.stretch * xp.stack(ends)[None, :]

    def _witness(self) -> Array:
        return self.powers[..., 0, 0] + self.weights[..., 0]

    def __repr__(self) -> str:
        kind = "log-ratio" if self.stretch else "share"
        return f"BetaMixture({kind}, n={self.weights.shape[-1]})"


def share_extent(means: Array, totals: Array) -> Array:
    """(D, 2): bounds on each share, over all rows and members of (*batch, D, n) `means`."""
    xp = library(means)
    # The second part covers a skewed tail, which falls off like an exponential.
    reach = 4 * xp.sqrt(means * (1 - means) / (totals + 1)) + 8 / totals
    low, high = (xp.reshape(x.mT, (-1, means.shape[-2])) for x in (means - reach, means + reach))
    return xp.clip(xp.stack([xp.min(low, axis=0), xp.max(high, axis=0)], axis=-1), 0.0, 1.0)


def _means(shapes: Array) -> tuple[Array, Array]:
    """Each row's mean, and the total of its shapes."""
    totals = library(shapes).sum(shapes, axis=-2, keepdims=True)
    return shapes / totals, totals


def _log_draws(shapes: Array, weights: Array, random: Random, size: int) -> Array:
    """The logarithms of parts that are not closed."""
    index = choose_rows(random, size, shapes, weights if shapes.shape[-1] > 1 else None)
    return random.log_gamma(gather(shapes, index))
