"""What all kernel estimates share: their data, their options, and changing those."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from .. import bandwidth as selectors
from .._backend import Array, compiled_if_needed, describe, library, match, static
from .._matrices import pick, square_root
from .._observations import Observations
from .._statistics import extent_of, log_total
from ..kernels import Asymmetric, Kernel, as_kernel, dirichlet, gaussian
from . import _adaptive, _bands, _smoothing, _summaries
from ._density import as_tolerance, default_tolerance
from ._filling import Filling
from ._formula import Formula
from ._peaks import Footholds
from ._smoothing import Smoothing

if TYPE_CHECKING:
    from ._symmetric import Symmetric

_KEEP: Any = object()


class KDE(Formula):
    """A kernel density estimate. `kdearray.kde` makes one."""

    observations: Observations
    smoothing: Smoothing
    #: (*batch, n): each observation's factor on the bandwidth, or None for a fixed one.
    factors: Array
    kernel: Kernel | Asymmetric = static()
    #: None stands for the default of the float type in use.
    requested_tolerance: float | None = static()
    #: Whether the tolerance is a share of the highest value asked for, not of each value.
    for_picture: bool = static(default=False)
    #: What became of zeros in compositions, or None.
    filling: Filling | None = None

    #: Whether the kernel has one width, whatever the shape of the data.
    isotropic: ClassVar[bool] = False
    #: Whether `left_out` can give its slopes in the bandwidth.
    has_slopes: ClassVar[bool] = False

    def first_array(self) -> Array:
        return self.observations.offsets

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.observations.batch_shape

    @property
    def suits_numpy(self) -> bool:
        """Where a linear engine applies, or an adaptive `cdf` can be read from a table."""
        linear = self.dimension <= (3 if self.factors is None else 1)
        return linear and isinstance(self.kernel, Kernel) and self.requested_tolerance != 0

    def refreshed(self) -> Self | None:
        rows, factors = self.observations.refreshed(), self.factors
        sound = factors is None or library(factors).surely((factors > 0) & (factors < math.inf))
        if sound and rows is not None and self.smoothing.refreshed() is not None:
            return self.evolve(observations=rows)
        return None

    @property
    def bandwidth(self) -> Array:
        """The kernel's standard deviations, √diag(H): (*batch, d), or a scalar after (n,) data."""
        bandwidth = self.smoothing.bandwidth
        return bandwidth[..., 0] if self.layout.scalar else bandwidth

    @property
    def covariance(self) -> Array:
        """The kernel's covariance H in working coordinates, (*batch, d, d)."""
        return self.smoothing.covariance

    @property
    def data(self) -> Array:
        """The observations, shaped as they came, within rounding. Absent rows repeat another."""
        return _data(self)

    @property
    def zeros(self) -> Array:
        """(*batch, n, D): which parts of `data` were zeros that have been filled in, or None."""
        marks = None if self.filling is None else self.filling.marks
        return None if marks is None else marks.mT > 0

    @property
    def centres(self) -> Array:
        """The data in working coordinates, (*batch, n, d). Absent rows repeat another row."""
        return _centres(self)

    @property
    def weights(self) -> Array:
        """(*batch, n), adding up to one."""
        return 1 * self.observations.shares  # a copy, which the caller may change

    @property
    def tolerance(self) -> float:
        """The relative error allowed in `pdf`."""
        if self.requested_tolerance is not None:
            return self.requested_tolerance
        return default_tolerance(self.observations.offsets)

    def replace(
        self,
        *,
        bandwidth: Any = None,
        covariance: Any = None,
        kernel: str | Kernel | Asymmetric | None = None,
        weights: Any = _KEEP,
        adaptive: Any = _KEEP,
        tolerance: float | None = _KEEP,
    ) -> KDE:
        """A copy with some options of `kdearray.kde` changed. The rest stay as they are.

        A numeric `bandwidth` keeps the correlation, except on the simplex, where it gives the
        same width in every direction. Nothing is chosen again unless you ask: pass a selector for
        a new bandwidth, and `adaptive=True` for new factors.
        """
        density = self
        if weights is not _KEEP:
            observations = self.observations.reweighted(weights)
            density = self.beside(observations.offsets).evolve(observations=observations)
        if tolerance is not _KEEP:
            density = density.evolve(
                requested_tolerance=None if tolerance is None else as_tolerance(tolerance)
            )
        if kernel is not None:
            density = density.with_kernel(kernel)
        if adaptive is not _KEEP:
            density = density.with_factors(adaptive)
        if bandwidth is not None or covariance is not None:
            density = density.with_smoothing(bandwidth, covariance)
        elif kernel is not None or adaptive is not _KEEP:
            density = _smoothed(density, density.smoothing)
        return density.adapted() if _is(adaptive, True) else density

    def loo_logpdf(self) -> Array:
        """(*batch, n): at each observation, the log density of the estimate from all the others.

        An observation is dropped with its mirror images. Rows of zero weight give 0.
        """
        return selectors.loo_logpdf(self)

    def outlier_scores(self) -> Array:
        """(*batch, n): the probability within the contour at each row's leave-one-out height.

        A row that scores 0.99 lies outside the 99% contour of the others. Above six
        dimensions it is the share of the rows that lie higher. Absent rows score 0.
        """
        return _summaries.enclosed(self, self._outlier_heights(), self.weights)

    def _outlier_heights(self) -> Array:
        return self.loo_logpdf()

    def band(
        self,
        queries: Any,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        resamples: int = 200,
        seed: Any = 0,
        progress: bool = False,
    ) -> tuple[Array, Array]:
        """The lower and upper ends of a bootstrap confidence band for the true density.

        It allows for the bias of smoothing, so it is not centred on `pdf`, but it contains it.
        It holds with probability `level` at each query or, if `simultaneous`, at all at once.
        """
        return _bands.band(self, queries, level, simultaneous, resamples, seed, progress)

    # For selectors, and for `kde`

    @abstractmethod
    def symmetric(self) -> Symmetric:
        """An estimate in the same working coordinates that rules and plug-ins understand."""

    @abstractmethod
    def left_out(self, slopes: bool) -> tuple[Array, Array]:
        """`loo_logpdf` in the chart's coordinates, and slopes as `KernelSum.scores` has them."""

    def with_kernel(self, kernel: str | Kernel | Asymmetric) -> KDE:
        resolved = kernel_for(kernel, self.chart.has_axes)
        asymmetric = isinstance(resolved, Asymmetric) or isinstance(self.kernel, Asymmetric)
        if asymmetric and resolved != self.kernel:
            raise ValueError(
                f"The {self.kernel.name} and {resolved.name} kernels measure their bandwidths in "
                "different coordinates. Call `kde` again."
            )
        return self.evolve(kernel=resolved)

    def with_factors(self, adaptive: Any) -> KDE:
        """With the factors given. For True and False there are none, until `adapted`."""
        if not _is(adaptive, False) and not self.has_slopes:
            raise ValueError(
                "The linear correction and asymmetric kernels assume one bandwidth for all rows. "
                'Leave out `adaptive`, or use a symmetric kernel with "reflect" or a transform.'
            )
        if _is(adaptive, True) or _is(adaptive, False):
            return self.evolve(factors=None)
        given = _adaptive.read_factors(adaptive, (*self.batch_shape, self.observations.size))
        density = self.beside(given)
        factors = _adaptive.checked_factors(density, match(given, density.first_array()))
        return density.evolve(factors=factors)

    def adapted(self) -> KDE:
        """With the square-root law's factors, from this estimate as the pilot."""
        factors = _adaptive.square_root_law(self.symmetric())
        return _smoothed(self.evolve(factors=factors), self.smoothing)

    def with_smoothing(self, bandwidth: Any, covariance: Any) -> KDE:
        """Resolve the two options, of which one is given."""
        if covariance is not None and bandwidth is not None:
            raise ValueError("Give either `bandwidth` or `covariance`, not both.")
        if isinstance(bandwidth, str):
            return selectors.by_name(bandwidth)(self)
        if callable(bandwidth):
            return _chosen_by(bandwidth, self)
        given = _smoothing.read(bandwidth, covariance, self.batch_shape, self.chart)
        density = self.beside(given)
        given = match(given, density.observations.offsets)
        return _given(density, given, is_covariance=covariance is not None)

    def with_selected(self, bandwidth: Array, correlation: Array) -> KDE:
        """Take this bandwidth, and as much correlation as the method allows."""
        trial = self.with_trial(bandwidth, correlation)
        return _smoothed(trial, trial.smoothing) if self.chart.reflects else trial

    def with_trial(self, bandwidth: Array, correlation: Array) -> Self:
        """The same without checks, for use inside a search."""
        usable = None if correlation is None else self._usable(correlation)
        return self.evolve(smoothing=Smoothing(bandwidth, usable))

    @abstractmethod
    def _usable(self, correlation: Array) -> Array:
        """What the method can take of a selector's correlation, or None."""

    @abstractmethod
    def _checked(self, smoothing: Smoothing) -> Smoothing:
        """Refuse what the method cannot take."""

    # As a density

    @property
    def _origin(self) -> Array:
        return self.observations.origin

    def _logpdf(self, queries: Array) -> Array:
        if self.filling is not None:
            queries = self.filling.applied(match(queries, self.first_array()))
        return super()._logpdf(queries)

    def _for_integrals(self, rough: bool = False) -> Self:
        # Most of a mesh in several dimensions lies in the far tails, where exact sums are slow.
        tolerance = max(self.tolerance, 1e-5) if rough else self.tolerance
        return self.evolve(requested_tolerance=tolerance, for_picture=self.dimension > 1)

    def _harmless(self) -> Array:
        return self.observations.present[..., :1]

    def _along(self, axes: tuple[int, ...]) -> Self:
        """The estimate from only these columns, at the same bandwidth."""
        return self.evolve(
            chart=self._needs_axes("marginal").along(axes),
            layout=self.layout.along(axes),
            observations=self.observations.along(axes),
            smoothing=self.smoothing.along(axes),
        )

    def _tilted(self, logs: Array) -> tuple[Self, Array]:
        """With each row's weight times exp(logs), and the log of the total that they came to."""
        xp, weights, rows = library(logs), self.weights, self.observations
        total = log_total(logs, weights)[..., None]
        possible = total > -math.inf
        logs = xp.where(weights > 0, logs, -math.inf) - xp.where(possible, total, 0.0)
        tilted = rows.evolve(weights=xp.where(possible, weights * xp.exp(logs), weights))
        return self.evolve(observations=tilted.evolve(extent=extent_of(tilted.present))), total

    def _distance_from(self, axes: tuple[int, ...], offsets: Array) -> Array:
        xp = library(offsets)
        if self.smoothing.correlation is None:
            return 0.0
        apart = (pick(self.observations.present, axes) - offsets) / pick(
            self.smoothing.bandwidth[..., None], axes
        )
        return xp.stop_gradient(xp.min(xp.sum(xp.abs(apart), axis=-2), axis=-1, keepdims=True))

    def _footholds(self) -> list[Footholds]:
        model = self.symmetric()
        if not getattr(model.kernel, "continuous", True):
            raise ValueError(
                f"The {self.kernel.name} kernel is flat, so it has no peaks to climb in several "
                "dimensions. Use a smooth kernel."
            )
        basis = np.diag(model.smoothing.bandwidth)
        if model.smoothing.correlation is not None:
            basis = basis @ square_root(model.smoothing.correlation)
        basis = basis if self.factors is None else basis * self.factors.min()
        return [Footholds(model.chart, model.centres.T, basis)]

    def _extent(self, sizes: tuple[int, ...]) -> Array:
        return self.symmetric()._extent(sizes)

    def _finest_step(self) -> Array:
        return self.symmetric()._finest_step()

    def _witness(self) -> Array:
        # A failed check spoils a whole array, so one entry of each tells.
        witness = self.smoothing.width[..., 0] + self.observations.present[..., 0, 0]
        for each_row in (self.observations.weights, self.factors):
            witness = witness if each_row is None else witness + each_row[..., 0]
        return witness

    def __repr__(self) -> str:
        options = [f"batch={self.batch_shape}"] * bool(self.batch_shape)
        options += [f"n={self.observations.size}", f"support={self.support!r}"]
        if self.chart.method and not isinstance(self.kernel, Asymmetric):
            options.append(f"boundary={self.chart.method!r}")
        options += [f"kernel={self.kernel.name!r}", f"bandwidth={describe(self.bandwidth)}"]
        return f"KDE({', '.join(options + ['adaptive=True'] * (self.factors is not None))})"


def _is(option: Any, truth: bool) -> bool:
    return option is truth or option is np.bool_(truth)


def kernel_for(kernel: str | Kernel | Asymmetric, has_axes: bool) -> Kernel | Asymmetric:
    resolved = as_kernel(kernel)
    if not has_axes and resolved not in (gaussian, dirichlet):
        raise ValueError(
            f"On the simplex the {resolved.name} kernel would depend on the order of the parts. "
            "Use the Gaussian or the Dirichlet kernel."
        )
    return resolved


def _chosen_by(selector: Callable[[KDE], KDE], density: KDE) -> KDE:
    chosen = selector(density)
    if not isinstance(chosen, KDE):
        raise ValueError(
            f"A bandwidth callable must return the KDE, not {type(chosen).__name__}. "
            "End it with `return f.replace(bandwidth=h)`."
        )
    return chosen


@compiled_if_needed
def _data(density: KDE) -> Array:
    return density.layout.present(density._to_points(density.observations.present))


@compiled_if_needed
def _centres(density: KDE) -> Array:
    return density.symmetric().observations.points.mT


@compiled_if_needed
def _given(density: KDE, given: Array, *, is_covariance: bool) -> KDE:
    shape = (*density.batch_shape, density.dimension)
    if is_covariance:
        return _smoothed(density, _smoothing.from_covariance(given, shape))
    kept = density.smoothing.correlation if density.chart.has_axes else None
    return _smoothed(density, _smoothing.from_bandwidth(given, kept, shape))


@compiled_if_needed
def _smoothed(density: KDE, smoothing: Smoothing) -> KDE:
    return density.evolve(smoothing=density._checked(smoothing))
