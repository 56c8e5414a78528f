"""Kernels on draws from a density, where that has no closed form for what was asked."""

from __future__ import annotations

import math
from typing import Any

from .. import _statistics
from .. import bandwidth as selectors
from .._backend import Array, compiled, library, match
from .._observations import Observations
from ..boundary import Chart
from ..kernels import gaussian
from ._layout import Layout
from ._smoothing import UNSET
from ._symmetric import Symmetric


class Sampled(Symmetric):
    def error(self, queries: Any) -> Array:
        """A bound on the standard error of `pdf`. The draws are stratified, so it is generous."""
        array, density = self._meet(queries)
        return _sampling_error(density, match(array, density.first_array()))

    def left_out(self, slopes: bool) -> tuple[Array, Array]:
        raise ValueError(_DRAWS)

    def band(self, *arguments: Any, **options: Any) -> tuple[Array, Array]:
        raise ValueError(_DRAWS)

    def __repr__(self) -> str:
        return f"Sampled(draws={self.observations.size}, support={self.support!r})"


_DRAWS = "This density's rows are draws, not data. Fit `kde` to the merged parts themselves."


@compiled
def _sampling_error(density: Sampled, queries: Array) -> Array:
    """From the mean square of the kernels, which is the estimate at 1/√2 of the bandwidth."""
    xp, (points, shape), smoothing = library(density), density._arrange(queries), density.smoothing
    narrow = density.evolve(smoothing=smoothing.evolve(width=smoothing.width / math.sqrt(2)))
    sums, log_jacobian = density.sums(), density.chart.locate(points)[1]
    logs = narrow._logpdf(points) - sums.log_volume - density.dimension * math.log(2) / 2
    logs = logs if log_jacobian is None else logs + log_jacobian
    squares = xp.sum(density.weights**2, axis=-1, keepdims=True)
    return xp.reshape(xp.sqrt(xp.exp(logs) * squares), shape)


def smoothed(draws: Array, chart: Chart) -> Sampled:
    """From (*batch, d, n) points, which are drawn in so that the kernel adds no variance."""
    xp, origin = library(draws), library(draws).mean(draws, axis=-1, keepdims=True)
    apart = draws - origin
    rows = Observations(apart, None, origin, _statistics.extent_of(apart))
    density = Sampled(chart, Layout(scalar=False), rows, UNSET, None, gaussian, None)
    smoothing = selectors.default(density)(density).smoothing
    excess = xp.mean(smoothing.bandwidth**2 / xp.var(apart, axis=-1), axis=-1)[..., None, None]
    return density.evolve(
        observations=rows.placed_at(apart * xp.sqrt(1 - excess), origin), smoothing=smoothing
    )
