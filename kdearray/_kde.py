"""The front door for kernel estimates: read the input, resolve names, choose a bandwidth."""

from __future__ import annotations

import functools
from typing import Any, cast

from . import _faces
from . import bandwidth as selectors
from ._backend import column_names
from ._observations import observe, read_data
from ._parts import explained
from .boundary import Box, Chart, Proportions, as_chart
from .densities import KDE, Chen, DirichletKDE, LocalLinear, Symmetric
from .densities._asymmetric import chart_for
from .densities._density import as_tolerance
from .densities._filling import observe_parts
from .densities._kernel import kernel_for
from .densities._layout import Layout
from .densities._meshed import PLANS
from .densities._smoothing import UNSET
from .kernels import Asymmetric, Kernel, as_kernel, dirichlet, rectangular


def kde(
    data: Any,
    bandwidth: Any = None,
    *,
    covariance: Any = None,
    kernel: str | Kernel | Asymmetric = "gaussian",
    weights: Any = None,
    support: Any = None,
    boundary: Any = None,
    adaptive: Any = False,
    atoms: bool = False,
    tolerance: float | None = None,
    progress: bool = False,
) -> KDE:
    """A kernel density estimate.

    Parameters
    ----------
    data
        Shape (n,), (n, d) or, for many independent estimates at once, (*batch, n, d).
    bandwidth
        The kernel's standard deviation in working coordinates: a number, one for each axis, the
        name of a selector, or a callable from `KDE` to `KDE`. The default is "sheather-jones" in
        one dimension, "plug-in" in two and three, and "normal-reference" without gross outliers
        above. For the Dirichlet kernel it is "likelihood-cv".
    covariance
        The kernel's full covariance matrix, in place of `bandwidth`.
    kernel
        "gaussian", "epanechnikov", "biweight", "triweight", "triangular", "rectangular", or a
        `kernels.Polynomial`. "beta" is for intervals and "gamma" for half lines, by default
        (0, 1) and (0, None). "dirichlet" is for the simplex.
    weights
        Relative importances, (*batch, n). A row of zero weight is absent, and may hold NaN.
    support
        (lo, hi) with None for an open end, a `Periodic`, a list of those, "simplex" or a `Simplex`.
    boundary
        "reflect" (the default), "negative-reflect", "linear", "log", "logit", "probit", a
        `Transform`, or a list with one for each axis.
    adaptive
        True for Abramson's square-root law, or a factor on the bandwidth for each observation.
    atoms
        Whether values exactly on a bound of one column are point masses. Like `zeros="faces"`,
        it gives a `Faces`, which has the methods of a `KDE` that keep their meaning.
    tolerance
        The relative error allowed in `pdf`: by default 1e-9 in float64 and 1e-4 in float32.
        Zero asks for the plain sum over all pairs.
    progress
        Whether cross-validation shows a progress bar. Other selectors take no time to speak of.

    Examples
    --------
    >>> f = kde([0.1, 0.2, 0.25, 0.7], 0.1, support=(0, 1))
    >>> f.pdf([-1, 0.2]).round(3)
    array([0.   , 2.494])
    """
    array, scalar = read_data(data)
    kind, chart = _estimator(as_kernel(kernel), support, boundary, array.shape[-1])
    resolved, layout = kernel_for(kernel, chart.has_axes), Layout(scalar, column_names(data))
    tolerance = None if tolerance is None else as_tolerance(tolerance)
    zeros = None if chart.has_axes else "keep" if kind is DirichletKDE else chart.support.zeros
    if atoms or zeros == "faces":
        fit = functools.partial(kde, kernel=kernel, tolerance=tolerance, progress=progress)
        options = {"bandwidth": bandwidth, "covariance": covariance, "adaptive": adaptive}
        if atoms:
            fit = functools.partial(fit, support=support, boundary=boundary, **options)
            return cast(KDE, _faces.with_atoms(array, weights, data, chart, layout, fit))
        with explained(array, weights, data, zeros=False):
            return cast(
                KDE, _faces.on_faces(array, weights, data, chart.support, layout, fit, options)
            )
    if zeros is None:
        observations, filling = observe(array, weights, chart, data), None
    else:
        observations, filling = observe_parts(array, weights, chart, data, zeros)
    density = kind(chart, layout, observations, UNSET, None, resolved, tolerance, False, filling)
    if covariance is None and bandwidth is None:
        bandwidth = selectors.default(density)
    elif callable(bandwidth) and not isinstance(bandwidth, selectors.Selector):
        density = selectors.default(density)(density)
    if progress:
        bandwidth = selectors.with_progress(bandwidth)
    if adaptive is False:
        return density.with_smoothing(bandwidth, covariance)
    return density.replace(bandwidth=bandwidth, covariance=covariance, adaptive=adaptive)


def _estimator(
    kernel: Kernel | Asymmetric, support: Any, boundary: Any, columns: int
) -> tuple[type[KDE], Chart]:
    if isinstance(kernel, Asymmetric):
        if kernel != dirichlet:
            return Chen, chart_for(kernel, support, boundary, columns)
        chart = as_chart("simplex" if support is None else support, boundary, columns)
        if chart.has_axes:
            raise ValueError('The Dirichlet kernel is for compositions. Use support="simplex".')
        return DirichletKDE, Proportions(chart.support, columns)
    chart = as_chart(support, boundary, columns)
    if boundary is None or not (isinstance(chart, Box) and chart.linear):
        return Symmetric, chart
    if columns not in PLANS:
        raise ValueError(
            f"The linear correction is normalised by quadrature, which takes at most {max(PLANS)} "
            f'columns, not {columns}. Use boundary="reflect".'
        )
    return LocalLinear, chart


def naive(data: Any, half_width: Any, *, weights: Any = None, support: Any = None) -> KDE:
    """The box estimator: the share of the data with |x - X| < half_width, over the box's volume.

    It is the rectangular kernel at a bandwidth of half_width/√3, but keeps the half-width itself,
    so that an observation exactly that far away is never counted.

    >>> naive([0, 1, 2, 2], 1).pdf([1, 1.5])
    array([0.125, 0.375])
    """
    if half_width is None or isinstance(half_width, str) or callable(half_width):
        raise ValueError(
            "`half_width` is a number, or one for each axis. "
            'To use a selector, call kde(data, selector, kernel="rectangular").'
        )
    density = kde(data, half_width, kernel=rectangular, weights=weights, support=support)
    return density.evolve(smoothing=density.smoothing.evolve(unit=rectangular.radius))
