"""The interface that every density shares."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from .._backend import (
    Array,
    Random,
    Value,
    compiled_if_needed,
    library,
    move,
    prevailing,
    static,
)
from .._parts import Groups
from ..boundary import Box, Chart
from . import _columns, _derivatives, _grid, _peaks, _probability, _subparts, _summaries
from ._layout import Layout
from ._summaries import Nodes

if TYPE_CHECKING:
    from ._peaks import Footholds


class Density(Value, ABC):
    """A probability density: an immutable value, and a JAX pytree.

    It integrates to one over its support, is never negative, and is zero outside.

    Queries are shaped like the data. After `(n,)` they have any shape, and so has the result.
    After `(n, d)` they are `(..., d)`. After a batch they are `(m, d)` or `(*batch, m, d)`, and
    the result is `(*batch, m)`. When d is 1, `(m,)` is accepted too.
    """

    chart: Chart = static()
    layout: Layout = static()

    #: A peak that rises less than this above its surroundings, in logs, may be an artefact.
    ripple: ClassVar[float] = 1e-7
    #: So may one in the lowest parts, which hold this share of the mass.
    neglected: ClassVar[float] = 0.0

    def pdf(self, queries: Any) -> Array:
        """The density at the queries. A NaN query gives NaN there only."""
        return _values(*self._meet(queries), log=False)

    def logpdf(self, queries: Any) -> Array:
        """The logarithm of the density, which stays accurate where `pdf` underflows."""
        return _values(*self._meet(queries), log=True)

    def derivative(self, queries: Any, order: int = 1) -> Array:
        """A derivative of `pdf`, of order 1 to 4. Points with columns add that many axes of d."""
        return _derivatives.derivative(self, queries, order)

    def grid(
        self, size: Any = None, bounds: Any = None, tolerance: float = 1e-3
    ) -> tuple[tuple[Array, ...], Array]:
        """Evenly spaced axes, and the density on their grid: (*batch, *sizes).

        Parameters
        ----------
        size
            Nodes on each of the 1 to 3 axes. By default, enough to resolve the kernel.
        bounds
            (lo, hi) or one such pair for each axis, both ends included. They are a window: data
            outside still counts. A missing one follows the support and the mass. On the simplex
            the axes are the first D - 1 parts, and values outside it are zero.
        tolerance
            The error allowed, as a share of the grid's highest value. Zero asks for exact sums.
        """
        return _grid.grid(self, size, bounds, as_tolerance(tolerance))

    def cdf(self, queries: Any) -> Array:
        """The probability of lying at or below each query, in every column."""
        return _probability.tail(self, queries, upper=False)

    def sf(self, queries: Any) -> Array:
        """The probability of lying above each query in every column, accurate in the far tail."""
        return _probability.tail(self, queries, upper=True)

    def probability(self, lower: Any, upper: Any) -> Array:
        """The probability of the box between two corners, which are shaped like queries.

        An end may be infinite. On a periodic axis the box runs upwards, across the join if need be.
        """
        return _probability.box(self, lower, upper)

    def ppf(self, p: Any) -> Array:
        """The inverse of `cdf`, in one dimension. Where that is flat at `p`, any point there."""
        return _probability.quantile(self, p)

    def sample(self, n: int, seed: Any = None) -> Array:
        """`n` independent draws, shaped like the data.

        `seed` is an integer, a NumPy generator or a JAX key. A key gives JAX arrays.
        """
        return _probability.sample(self, n, seed)

    def region_probability(
        self, region: Callable[[Array], Array], draws: int = 100_000, seed: Any = 0
    ) -> tuple[Array, Array]:
        """The probability of any region, and its Monte Carlo standard error.

        `region` takes the result of `sample`, and says which draws lie inside. A further last
        axis in its answer asks for several regions at once.
        """
        return _probability.of_region(self, region, draws, seed)

    def mean(self) -> Array:
        """The mean of each column. On a periodic axis it is the circular mean."""
        return _summaries.mean(self)

    def cov(self) -> Array:
        """The covariance of the columns, or the variance of scalar points.

        On a periodic axis, deviations from the circular mean go the shorter way round.
        """
        return _summaries.covariance(self)

    def entropy(self) -> Array:
        """The differential entropy, -∫ f·log f, in nats."""
        return _summaries.entropy(self)

    def level(self, p: Any, *, log: bool = False) -> Array:
        """The height whose upper level set holds each probability `p`, or its logarithm."""
        return _summaries.level(self, p, log)

    def hdi(self, p: float = 0.95) -> Array:
        """(k, 2): the intervals, from left to right, in which `pdf` exceeds `level(p)`.

        One dimension. The members of a batch are padded with NaN. It cannot run under `jit`.
        """
        return _peaks.intervals(self, p)

    def modes(self) -> Array:
        """The local maxima, highest first, shaped like the data.

        The members of a batch are padded with NaN. It cannot run under `jit`.
        """
        return _peaks.modes(self)

    def marginal(self, axes: Any) -> Density:
        """The density of some columns, by index or name. One that is not in a list is scalar."""
        return _columns.marginal(self, axes)

    def conditional(self, values: Mapping[Any, Any]) -> Density:
        """The density of the other columns, given {column: value}. A single one is scalar."""
        return _columns.conditional(self, values)

    def subcomposition(self, parts: Any) -> Density:
        """On the simplex: the density of these parts alone, closed again. It is exact."""
        return _subparts.subcomposition(self, parts)

    def amalgamate(self, groups: Any) -> Density:
        """On the simplex: the density of sums of parts, from [[parts], ...] or {name: [parts]}.

        It is exact for Dirichlet kernels. For log-ratio kernels it rests on draws: see its `error`.
        """
        return _subparts.amalgamate(self, groups)

    def part(self, part: Any) -> Density:
        """On the simplex: the density of one part's share, on (0, 1). See `amalgamate`."""
        return _subparts.part(self, part)

    def log_ratio(self, numerator: Any, denominator: Any, balance: bool = False) -> Density:
        """On the simplex: the density of the log-ratio of two parts or geometric means of parts.

        With `balance`, it is scaled as `kdearray.simplex.balance` is. It is exact, but for more
        than two parts of a Dirichlet density.
        """
        return _subparts.log_ratio(self, numerator, denominator, balance)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw it, and return the matplotlib axes. See `kdearray.plot.plot` for the options."""
        from ..plot import plot

        return plot(self, ax, **options)

    def to(self, xp: Any) -> Self:
        """This density in the array library `xp`, such as `numpy` or `jax.numpy`."""
        return self.moved(xp.asarray(0.0))

    def moved(self, like: Array) -> Self:
        source, target, own = library(self), library(like), self.first_array()
        # Only a library that traces may narrow the type, as JAX does without x64.
        if target.traces and not source.traces and own.dtype == source.float64:
            sample = move(source.filled((1,), 0.0, own), like)
            if target.epsilon(sample) > source.epsilon(own):
                self.map_arrays(_within_float32)
        return super().moved(like)

    @property
    @abstractmethod
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch of independent densities; () for a single one."""

    @property
    def support(self) -> Any:
        """(lo, hi) or a `Periodic` for scalar points, one for each axis, or a `Simplex`."""
        return self.chart.support[0] if self.layout.scalar else self.chart.support

    @property
    def dimension(self) -> int:
        """The number of working coordinates: on the simplex, one fewer than there are parts."""
        return len(self.chart.mirrors)

    @property
    def names(self) -> tuple[Any, ...] | None:
        """The names of the data's columns, if it had any."""
        return self.layout.names

    # What each kind of density provides. Points are (*batch, columns, m). Queries may leave out
    # the batch, and be in any library. Offsets are working coordinates, less `_origin`.

    @abstractmethod
    def _logpdf(self, queries: Array) -> Array: ...

    def _cdf(self, queries: Array, upper: bool) -> Array:
        """In one dimension, the mass below the queries, or above them."""
        raise NotImplementedError

    def _prepared_cdf(self, upper: bool) -> Callable[[Array], Array]:
        """`_cdf` for many calls, on points in the density's own library."""
        tail = self._tail(upper)
        return lambda points: tail(points[..., 0, :])

    def _between(self, low: Array, high: Array) -> Array:
        """In one dimension, the mass between two points."""
        return _probability.from_tails(self, low, high)

    def _offsets_at(self, shares: Array) -> Array:
        """In one dimension, the quantiles at (*batch, m) shares strictly between 0 and 1."""
        return _probability.offsets_at(self, shares)

    def _quantiles(self, shares: Array) -> Array:
        return self._to_points(self._offsets_at(shares)[..., None, :])[..., 0, :]

    def _at_quantiles(self, count: int) -> tuple[Array, Array]:
        """In one dimension, offsets that crowd into the tails, and their relative weights."""
        xp, like = library(self), self.first_array()
        turns = (xp.astype(xp.count_up(count, like), like.dtype) + 0.5) * (math.pi / count)
        turns = xp.broadcast_to(turns, (*self.batch_shape, count))
        shares = xp.clip(xp.sin(turns / 2) ** 2, 0.0, 1 - xp.epsilon(like))
        return self._offsets_at(shares)[..., None, :], xp.sin(turns)

    def _box(self, lows: Array, highs: Array) -> Array:
        """In more dimensions, the mass between corners that are in order."""
        raise NotImplementedError

    def _derivatives(self, queries: Array, wanted: tuple[tuple[int, ...], ...]) -> list[Array]:
        """The derivative of the density in each tuple of axes."""
        raise NotImplementedError

    def _draw(self, random: Random, size: int) -> Array:
        raise NotImplementedError

    def _tail(self, upper: bool) -> Callable[[Array], Array]:
        """Like `_cdf`, for many calls on (*batch, m) offsets within the support."""
        raise NotImplementedError

    def _knots(self, count: int) -> Array:
        """About this many sorted offsets that follow the mass. None lies beyond the outer two."""
        raise NotImplementedError

    def _at_offsets(self, offsets: Array) -> Array:
        """The log density in working coordinates."""
        raise NotImplementedError

    def _nodes(self, fine: bool = False) -> Nodes:
        """Weighted points that stand for it. `fine` ones are dense enough to show a level set."""
        raise NotImplementedError

    def _mean(self) -> Array:
        """(*batch, columns, 1)."""
        return _summaries.mean_of(self._points(), self.chart)

    def _covariance(self) -> Array:
        return _summaries.covariance_of(self._points(), self.chart)

    def _entropy(self) -> Array:
        return _summaries.entropy_of(self._nodes())

    def _points(self) -> Nodes:
        """`_nodes`, whose heights may be left out."""
        return self._nodes()

    def _footholds(self) -> list[Footholds]:
        """Above one dimension, where to climb to the modes from. On NumPy, without a batch."""
        raise NotImplementedError

    def _marginal(self, axes: tuple[int, ...]) -> Density:
        raise NotImplementedError

    def _conditional(self, axes: tuple[int, ...], values: Array) -> tuple[Density, Array]:
        """Also the (*batch, 1) log density of these values, which may be -inf."""
        raise NotImplementedError

    def _grouped(self, groups: Groups) -> Density:
        """On the simplex, the sums of these groups of parts. Parts in no group are dropped."""
        raise NotImplementedError

    def _share(self) -> Density:
        """Of two parts, the first."""
        raise NotImplementedError

    def _contrast(self, weights: tuple[float, ...]) -> Density:
        """Σ weights·log(parts), for weights that add up to zero."""
        raise NotImplementedError

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        """(axes, 2): grid bounds that hold all but about 1e-3 of every member's mass."""
        raise NotImplementedError

    def _finest_step(self) -> Array:
        """The spacing along each axis that a grid needs to show all detail."""
        return math.inf

    def _for_picture(self, tolerance: float) -> Self:
        """This density, allowed errors up to `tolerance` of the highest value asked for."""
        return self

    @abstractmethod
    def _witness(self) -> Array:
        """A number for each member, which is NaN if a check failed where it could not raise."""

    @property
    def _origin(self) -> Array:
        like = self.first_array()
        return library(like).filled((*self.batch_shape, self.dimension, 1), 0.0, like)

    # What they share

    def _meet(self, queries: Any) -> tuple[Array, Self]:
        """The queries as floats, and this density in the library that wins."""
        array = self.layout.read(queries)
        return array, self.beside(array if array is queries else prevailing(array, queries))

    def _arrange(self, queries: Array) -> tuple[Array, tuple[int, ...]]:
        return self.layout.arrange(queries, self.batch_shape, self.chart.columns)

    def _to_points(self, offsets: Array) -> Array:
        return self.chart.confine(self.chart.inverse(offsets + self._origin))

    def _needs_axes(self, what: str) -> Box:
        if not isinstance(self.chart, Box):
            raise ValueError(
                f"The parts of a composition cannot vary one at a time, so there is no {what} on "
                "the simplex. Use `part`, `log_ratio`, `subcomposition` or `region_probability`."
            )
        return self.chart

    def _guard(self, values: Array) -> Array:
        """(*batch, ...) values, made NaN with their gradients in members whose checks failed."""
        xp = library(values)
        if not xp.traces:
            return values
        factor = xp.where(xp.isfinite(self._witness()), xp.filled((), 1.0, values), math.nan)
        return values * xp.reshape(factor, factor.shape + (1,) * (values.ndim - factor.ndim))


def _within_float32(array: Array) -> Array:
    xp = library(array)
    if 0 not in array.shape:
        size = float(xp.max(xp.where(xp.isfinite(array), xp.abs(array), 0.0), axis=None))
        if size > 3.4e38 or 0 < size < 1.2e-38:
            raise ValueError(
                f"This density holds a number of size {size:.1e}, and float32 cannot. Rescale the "
                "data, or switch on JAX's x64."
            )
    return array


def default_tolerance(like: Array) -> float:
    return 1e-4 if library(like).epsilon(like) > 1e-10 else 1e-9


def as_tolerance(tolerance: float) -> float:
    if not (isinstance(tolerance, numbers.Real) and 0 <= tolerance < 1):
        raise ValueError(f"`tolerance` is a relative error, from 0 to below 1, not {tolerance!r}.")
    return float(tolerance)


@compiled_if_needed
def _values(queries: Array, density: Density, *, log: bool) -> Array:
    points, shape = density._arrange(queries)
    values = density._logpdf(points)
    xp = library(values)
    return xp.reshape(values if log else xp.exp_over(values), shape)
