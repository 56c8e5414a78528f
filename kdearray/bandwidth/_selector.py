"""What all built-in selectors share: measuring the data's spread, and refusing data with none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from .. import _order, _statistics
from .._backend import Array, compiled_if_needed, forbid, library
from .._matrices import identity, is_singular
from ..kernels import Kernel, gaussian
from ._ties import find_ties

if TYPE_CHECKING:
    from ..densities import KDE, Symmetric


class Spread(NamedTuple):
    """The data as a selector sees it, in working coordinates."""

    points: Array  # (*batch, d, n)
    weights: Array  # (*batch, n) or None
    size: Array  # the effective one: (*batch, 1) or a number
    deviation: Array  # (*batch, d)
    correlation: Array  # (*batch, d, d); None in one dimension
    extremes: tuple[Array, Array]  # (*batch, d, 1)
    #: (*batch, d): the mean of the rows behind the deviation and correlation.
    middle: Array
    #: An estimate with a symmetric kernel on these points, which smooths as the real one does.
    model: Symmetric

    def robust(self, normal_iqr: float) -> tuple[Array, Array]:
        """The quartiles' midpoint, and `robust_scale`."""
        low, high = _order.quartiles(self.points, self.weights, self.extremes)
        return (low + high) / 2, self.robust_scale(high - low, normal_iqr)

    def robust_scale(self, iqr: Array, normal_iqr: float) -> Array:
        """min(deviation, iqr / normal_iqr), unless the IQR says nothing about the spread."""
        xp, scale = library(iqr), iqr / normal_iqr
        if not xp.surely(positive := iqr > 0.0):
            scale = xp.where(positive, scale, self.deviation)
        if self.weights is not None:
            # One heavy row squeezes the quartiles together just as ties do.
            present = xp.astype(xp.count_nonzero(self.weights, axis=-1, keepdims=True), iqr.dtype)
            excess = xp.max(self.weights, axis=-1, keepdims=True) - xp.maximum(1 / present, 0.25)
            scale = xp.maximum(scale, 4 * excess * self.deviation)
        return xp.minimum(scale, self.deviation)

    def floor(self, middle: Array, scale: Array) -> Array:
        """The least bandwidth that ties allow on each axis, as a multiple of `scale`, or zero.

        That is half the step that the data was rounded to. One value that holds a fifth of the
        data has no step, but needs a floor as well: about half of Silverman's rule.
        """
        xp = library(scale)
        fixed = xp.stop_gradient(self)
        middle, scale = xp.stop_gradient((middle, scale))
        step, commonest = find_ties(fixed.points, fixed.weights, middle, scale)
        size = self.size if self.weights is None else fixed.size  # a plain number stays plain
        rule = xp.minimum(fixed.deviation / scale, 3.0) * size ** (-1 / (scale.shape[-1] + 4))
        return xp.maximum(step / scale, xp.where(commonest >= 0.2, rule, 0.0)) / 2


class Selector(ABC):
    """A selector that needs no provisional bandwidth, and is compiled. It must be hashable."""

    #: Whether gross outliers are kept out of the deviation and correlation of several columns.
    trims: ClassVar[bool] = True
    #: Whether it looks for them only if the extremes hint at one, which saves passes.
    glances: ClassVar[bool] = False
    #: Whether it needs only moments and quantiles, which do not repay compiling.
    is_rule: ClassVar[bool] = False

    @abstractmethod
    def choose(self, density: KDE, spread: Spread) -> tuple[Array, Array]:
        """The bandwidth for each axis, and their correlation or None."""

    def __call__(self, density: KDE) -> KDE:
        return (_by_rule if self.is_rule else _by_search)(density, selector=self)


def _select(density: KDE, *, selector: Selector) -> KDE:
    model = density.symmetric().unwrapped()
    spread = _measure_round(model) if density.isotropic else _measure(model, selector)
    return density.with_selected(*selector.choose(density, spread))


_by_rule, _by_search = compiled_if_needed(_select, light=True), compiled_if_needed(_select)

_CONSTANT = (
    "Cannot choose a bandwidth for constant data: all observations are equal in {count} "
    "column(s). Give a bandwidth."
)
_SINGULAR = (
    "Cannot choose a bandwidth for singular data: one column is a linear combination of the "
    'others. If the rows are parts of a whole, use support="simplex". Otherwise drop that '
    "column, or give a bandwidth."
)
_SINGULAR_PARTS = (
    "Cannot choose a bandwidth for singular compositions: some log-ratio of the parts is "
    "constant. Drop or merge parts, or give a bandwidth."
)


def _measure_round(density: Symmetric) -> Spread:
    """One deviation for all directions, which singular data has too."""
    points, weights = density.observations.present, density.observations.weights
    xp, extremes = library(points), _statistics.extremes(points)
    middle, variance, _ = _statistics.moments(points, weights, xp.ones_like(extremes[0]))
    deviation = xp.sqrt(xp.mean(variance, axis=-1, keepdims=True)) * xp.ones_like(variance)
    message = "Cannot choose a bandwidth for constant data: all rows are alike. Give a bandwidth."
    deviation = forbid(~(deviation > 16 * xp.epsilon(points)), message, deviation, 1)
    correlation = identity(deviation) * xp.ones_like(extremes[0]) if density.dimension > 1 else None
    size = _statistics.effective_size(points, weights)
    return Spread(points, weights, size, deviation, correlation, extremes, middle, density)


def _measure(density: Symmetric, selector: Selector) -> Spread:
    points, weights = density.observations.present, density.observations.weights
    xp = library(points)
    dimension, rows = points.shape[-2:]
    if 1 < dimension >= rows and not density.chart.has_axes:
        raise ValueError(
            f"Cannot choose a bandwidth from {rows} composition(s) of {dimension + 1} parts. Use "
            'fewer parts, a number for the bandwidth, kernel="dirichlet" or `estimate`. If the '
            "compositions are in columns, transpose the data."
        )
    if 1 < dimension >= rows:
        raise ValueError(
            f"Cannot choose a bandwidth from {rows} observation(s) in {dimension} dimensions. "
            "Observations go in rows, shape (n, d): if yours are in columns, as SciPy has them, "
            "transpose the data. Otherwise give a bandwidth."
        )
    extent = density.observations.known_extent
    low, high = (
        _statistics.extremes(points) if extent is None else (extent[..., :1], extent[..., 1:])
    )
    span = xp.stop_gradient(high - low)
    middle, variance, correlation = _statistics.moments(points, weights, span, dimension > 1)
    unit = span[..., 0]
    deviation = unit * xp.sqrt(variance)
    if density.chart.has_axes:
        deviation = xp.forbid(unit == 0.0, _CONSTANT, deviation, 1)
    else:
        # A constant log-ratio may line up with an axis, where its rounding would pass for spread.
        origin = density.observations.origin[..., 0]
        magnitude = xp.max(xp.abs(points[..., 0] + origin) + unit, axis=-1, keepdims=True)
        noise = 16 * xp.epsilon(points) * (1 + magnitude)
        thinnest = 1e-6 * xp.max(deviation, axis=-1, keepdims=True)
        flat = ~(deviation > xp.maximum(noise, thinnest))
        deviation = xp.forbid(flat, _SINGULAR_PARTS, deviation, 1)
    size = _statistics.effective_size(points, weights)
    spread = Spread(points, weights, size, deviation, correlation, (low, high), middle, density)
    if dimension == 1:
        return spread
    if selector.trims and density.chart.has_axes:
        spread = _trimmed_if_far(spread) if selector.glances else _trimmed(spread)
    message = _SINGULAR if density.chart.has_axes else _SINGULAR_PARTS
    return spread._replace(
        deviation=forbid(is_singular(spread.correlation), message, spread.deviation, 0)
    )


def _trimmed_if_far(spread: Spread) -> Spread:
    """Among n rows, k outliers lie about √(n/k) deviations out, however far away they are."""
    xp = library(spread.points)
    ends = xp.abs(xp.concat(spread.extremes, axis=-1) - spread.middle[..., None])
    farthest = xp.max(ends / spread.deviation[..., None], axis=(-2, -1))[..., None]
    far = (farthest > 6) | (4 * farthest**2 > spread.size)

    def summary(of: Spread) -> tuple[Array, Array, Array]:
        return of.middle, of.deviation, of.correlation

    middle, deviation, correlation = xp.cond(
        xp.any(far, axis=None), lambda: summary(_trimmed(spread, ~far)), lambda: summary(spread)
    )
    return spread._replace(middle=middle, deviation=deviation, correlation=correlation)


def _trimmed(spread: Spread, spared: Array = False) -> Spread:
    """The spread of the rows within ten robust deviations, unless those alone are singular."""
    xp = library(spread.points)
    middle, scale = (x[..., None] for x in xp.stop_gradient(spread).robust(1.349))
    if xp.surely(xp.abs(xp.concat(spread.extremes, axis=-1) - middle) <= 10 * scale):
        return spread
    near = xp.all(xp.abs(spread.points - middle) <= 10 * scale, axis=-2) | spared
    weights = spread.model.weights

    def measured(kept: Array) -> tuple[Array, Array, Array]:
        bulk = xp.where(kept, weights, 0.0)
        bulk = bulk / xp.sum(bulk, axis=-1, keepdims=True)
        given = xp.where(kept[..., None, :], spread.points, middle)
        mean, variance, correlation = _statistics.moments(given, bulk, scale, correlated=True)
        return mean, scale[..., 0] * xp.sqrt(variance), correlation

    _, deviation, correlation = xp.stop_gradient(measured(near))
    useless = is_singular(correlation) | xp.any(~(deviation > 1e-3 * scale[..., 0]), axis=-1)
    mean, deviation, correlation = measured(near | useless[..., None])
    # A check that failed on the whole data has left its deviation NaN, which must carry over.
    deviation = deviation * xp.where(xp.isnan(spread.deviation), xp.nan, xp.ones_like(deviation))
    return spread._replace(deviation=deviation, correlation=correlation, middle=mean)


def from_gaussian(kernel: Kernel, dimension: int) -> float:
    """The factor that turns a Gaussian kernel's AMISE-optimal bandwidth into this kernel's."""
    ratio = kernel.roughness / gaussian.roughness
    return float(ratio ** (dimension / (dimension + 4)))
