"""Families on a line whose log density is linear in their parameters, fitted to counts in cells."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._backend import Array, library
from ._bins import Cells
from ._scores import PARAMETER_COST, TINY, Candidates, normalised

_NEWTON_STEPS = 5

# Families whose log density is a combination of these terms of `_terms`. Some are named for the
# shape that they take at one value of a parameter, which the data's scale sets.
_POLYNOMIALS = {"log-quartic": "y y2 y3 y4"}
_SEXTIC = {"log-sextic": "w w2 w3 w4 w5 w6"}
SHAPES = (
    {
        "normal": "y y2",
        **_POLYNOMIALS,
        "Gumbel": "y exp(-z)",
        "mirrored Gumbel": "y exp(z)",
        "normal-Laplace": "y y2 |z|",
        "Student": "w t4 t16",
        "normal-Student": "y y2 t4",
        "skewed hyperbolic": "z hyp(z) w t1",
        **_SEXTIC,
    },
    {
        "truncated normal": "y y2",
        **_POLYNOMIALS,
        "exponential": "y",
        "half normal": "x2",
        "Lomax": "log(e+x)",
        "Weibull": "z x^k",
        "log-hyperbolic": "z hyp(z)",
        "inverse Gaussian": "log y 1/x",
        **_SEXTIC,
    },
    {
        "truncated normal": "y y2",
        **_POLYNOMIALS,
        "uniform": "",
        "exponential": "y",
        "beta(a, 1)": "lower",
        "beta(1, b)": "upper",
        "beta(a, a)": "log",
        "beta": "lower upper",
        "tilted beta": "lower upper y",
        "normal-hyperbolic": "y y2 hyp(y)",
    },
)


def _terms(cells: Cells) -> dict[str, Callable[[], Array]]:
    xp, z, log = library(cells.z), cells.z, cells.from_lower + cells.from_upper
    y = xp.clip(cells.y, -1e3, 1e3)
    w = xp.asinh(cells.y)

    def exp(v: Array) -> Array:
        return xp.exp(xp.minimum(v, 14.0))

    return {
        **{f"y{k}" if k > 1 else "y": lambda k=k: y**k for k in range(1, 5)},
        **{f"w{k}" if k > 1 else "w": lambda k=k: w**k for k in range(1, 7)},
        **{f"t{k}": lambda k=k: xp.log1p(z * z / k) for k in (1, 4, 16)},
        "z": lambda: z,
        "|z|": lambda: xp.sqrt(0.02 + z * z),
        "hyp(z)": lambda: xp.sqrt(1 + z * z),
        "hyp(y)": lambda: xp.sqrt(1 + y * y),
        "exp(z)": lambda: exp(z),
        "exp(-z)": lambda: exp(-z),
        "log": lambda: log,
        "lower": lambda: cells.from_lower,
        "upper": lambda: cells.from_upper,
        "x2": lambda: exp(2 * log),
        "1/x": lambda: exp(-log),
        "x^k": lambda: exp(z * xp.sign(log[-1])),
        "log(e+x)": lambda: xp.logaddexp(xp.ones_like(log), log),
    }


def log_linear(cells: Cells, models: list[list[str]], pilot: Array) -> Candidates:
    """Maximum likelihood for each list of terms, by Newton's method from the nearest to a pilot."""
    xp, terms, width = library(pilot), _terms(cells), max(map(len, models))
    used = list(dict.fromkeys(name for model in models for name in model))
    table = xp.stack([xp.zeros_like(pilot), *(terms[name]() for name in used)])
    table = table - table @ pilot[:, None]
    table = table / (xp.sqrt(table**2 @ pilot[:, None]) + TINY)
    rows = [
        [used.index(name) + 1 for name in model] + [0] * (width - len(model)) for model in models
    ]
    design = xp.reshape(
        xp.take(table, xp.indices(np.ravel(rows), pilot), axis=0), (len(models), width, -1)
    )
    ridge, lengths = xp.constant(1e-6 * np.eye(width), pilot), xp.constant([0, 0.03, 0.3, 1], pilot)
    shares, base = cells.counts / xp.sum(cells.counts, axis=0), cells.log_widths()

    def direction(p: Array, residual: Array) -> Array:
        centred = design - design @ p[..., None]
        hessian = (centred * p[..., None, :]) @ centred.mT + ridge
        return (xp.linalg.solve(hessian, centred @ residual[..., None]).mT @ design)[:, 0, :]

    def step(_: Array, logs: Array) -> Array:
        p = normalised(logs)
        trials = logs + lengths[:, None, None] * direction(p, shares - p)
        trials = trials - xp.max(trials, axis=-1, keepdims=True)
        scores = trials @ shares - xp.log(xp.sum(xp.exp(xp.maximum(trials, -60.0)), axis=-1))
        best = xp.argmax(xp.where(xp.isnan(scores), -xp.inf, scores), axis=0)
        return xp.sum(
            xp.where((xp.count_up(4, best)[:, None] == best)[..., None], trials, 0.0), axis=0
        )

    start = base + direction(pilot, pilot * (xp.log(pilot) - base))
    logs = xp.repeat(xp.indices(_NEWTON_STEPS, pilot), step, start)
    return Candidates(
        normalised(logs), xp.constant([PARAMETER_COST * len(model) for model in models], pilot)
    )
