"""The front door for automatic estimates."""

from __future__ import annotations

from typing import Any

from . import _automatic, _faces
from . import bandwidth as selectors
from ._backend import column_names, compiled_if_needed, forbid, library
from ._kde import kde
from ._observations import Observations, observe, read_data
from ._parts import explained
from ._statistics import sum_of_others
from .boundary import as_chart
from .densities import Density
from .densities._filling import observe_parts
from .densities._layout import Layout


def estimate(data: Any, support: Any = None, weights: Any = None) -> Density:
    """The most accurate density that we can find, with nothing to tune.

    Kernel estimates and parametric mixtures are fitted, scored by how well they predict rows that
    they have not seen, and blended. The `repr` and `chosen` say with what weights.

    Parameters
    ----------
    data
        Shape (n,), (n, d) or, for many independent estimates at once, (*batch, n, d).
    support
        As for `kde`. Data may lie on a bound. Zeros in compositions count as amounts too small to
        measure, unless a `Simplex` names a policy. For a periodic axis, or several columns with
        bounds, the result is the default of `kde`.
    weights
        Relative importances, (*batch, n). A row of zero weight is absent, and may hold NaN.

    Examples
    --------
    >>> import numpy as np
    >>> f = estimate(np.random.default_rng(0).exponential(size=1000), support=(0, None))
    >>> f.cdf([1, 2]).round(1)
    array([0.6, 0.9])
    """
    array, scalar = read_data(data)
    chart, layout = as_chart(support, None, array.shape[-1]), Layout(scalar, column_names(data))
    if chart.has_axes:
        if chart.periodic or (chart.columns > 1 and chart.reflects):
            return kde(data, support=support, weights=weights)
        if chart.columns == 1:
            rows = _balanced(observe(array, weights, chart, data))
            return _automatic.on_line(rows, chart=chart, layout=layout)
        # The rule refuses singular and transposed data, in the same words as `kde`.
        checked = kde(data, selectors.TrimmedReference(), weights=weights)
        rows = _balanced(checked.observations)
        rows = rows.evolve(offsets=rows.offsets + 0 * checked.smoothing.width[..., None])
        return _automatic.in_space(rows, None, chart=chart, layout=layout)
    simplex = chart.support
    if simplex.zeros == "faces":
        options = {"bandwidth": None, "covariance": None, "adaptive": False}
        with explained(array, weights, data, zeros=False):
            return _faces.on_faces(array, weights, data, simplex, layout, _on_face, options)
    zeros = simplex.zeros if simplex.names_a_policy else "replace"
    rows, filling = observe_parts(array, weights, chart, data, zeros)
    return _automatic.in_space(_balanced(rows), filling, chart=chart, layout=layout)


def _balanced(rows: Observations) -> Observations:
    return rows if rows.weights is None else _without_a_dominant_row(rows)


@compiled_if_needed
def _without_a_dominant_row(rows: Observations) -> Observations:
    """The fit would be a spike at that row, narrower than the gap between floats."""
    xp, rest = library(rows), sum_of_others(rows.weights)
    alone = (rest > 0) & (rest < 100 * xp.epsilon(rest))
    message = (
        "One row has all the weight but for rounding, so there is no spread to estimate. "
        "Check the weights, or use `kde` with a bandwidth."
    )
    return rows.evolve(offsets=forbid(alone, message, rows.offsets, 1))


def _on_face(data: Any, *, weights: Any, support: Any, covariance: Any, **_: Any) -> Any:
    if covariance is None:
        return estimate(data, support, weights)
    return kde(data, covariance=covariance, support=support, weights=weights)
