"""The geometry of compositions: closure, log-ratio coordinates and balances (Aitchison 1986).

Parts lie along the last axis, in any unit. Results are arrays, also for a DataFrame.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._backend import Array, as_floats, column_names, compiled, forbid, library
from ._parts import contrast, explained
from ._statistics import softmax
from .densities._layout import Layout
from .transforms import helmert

__all__ = [
    "alr",
    "alr_inverse",
    "balance",
    "balance_basis",
    "closure",
    "clr",
    "clr_inverse",
    "helmert",
    "ilr",
    "ilr_inverse",
]


def closure(x: Any) -> Array:
    """The proportions, which add up to one. Zeros stay zero.

    >>> closure([20, 30, 50])
    array([0.2, 0.3, 0.5])
    """
    parts = _read(x)
    with explained(parts, None, x, zeros=False):
        return _closed(parts, zeros=True)


def clr(x: Any) -> Array:
    """Centred log-ratios: the logarithm of each part over the geometric mean of all."""
    parts = _read(x)
    with explained(parts, None, x, zeros=True):
        return _centred(parts)


def clr_inverse(z: Any) -> Array:
    """The proportions with these centred log-ratios."""
    return _from_logs(_read(z))


def alr(x: Any, reference: Any = -1) -> Array:
    """Additive log-ratios: each other part over the `reference`, given by index or name."""
    logs = clr(x)
    (k,) = Layout(False, column_names(x)).positions([reference], logs.shape[-1])
    others = library(logs).concat([logs[..., :k], logs[..., k:][..., 1:]], axis=-1)
    return others - logs[..., k : k + 1]


def alr_inverse(z: Any, reference: int = -1) -> Array:
    """The proportions with these additive log-ratios."""
    ratios = _read(z, least=1)
    xp, (k,) = library(ratios), Layout(False).positions([reference], ratios.shape[-1] + 1)
    own = xp.zeros_like(ratios[..., :1])
    return _from_logs(xp.concat([ratios[..., :k], own, ratios[..., k:]], axis=-1))


def ilr(x: Any, basis: Any = None) -> Array:
    """Isometric log-ratios, log(x) @ basis.T. Estimates use the default, `helmert`."""
    logs = clr(x)
    return _product(logs, _read_basis(basis, logs.shape[-1]).T)


def ilr_inverse(z: Any, basis: Any = None) -> Array:
    """The proportions with these isometric log-ratios."""
    ratios = _read(z, least=1)
    return _from_logs(_product(ratios, _read_basis(basis, ratios.shape[-1] + 1)))


def balance(x: Any, numerator: Any, denominator: Any) -> Array:
    """√(rs/(r + s)) times the log-ratio of the geometric means of r and s parts.

    Each group is a part or a list of them, by index or name. Other parts may be zero.

    >>> float(balance([4, 1, 0], 0, 1).round(4))
    0.9803
    """
    parts, names = _read(x), column_names(x)
    groups = Layout(False, names).groups([numerator, denominator], parts.shape[-1])
    xp, used = library(parts), [*groups[0], *groups[1]]
    chosen = (
        x[[names[k] for k in used]] if names else xp.take(parts, xp.indices(used, parts), axis=-1)
    )
    weights = np.take(contrast(groups[0], groups[1], parts.shape[-1], normalised=True), used)
    return _product(clr(chosen), weights[:, None])[..., 0]


def balance_basis(signs: Sequence[Sequence[int]]) -> Array:
    """The `basis` for `ilr` whose coordinates are the balances of a sequential binary partition.

    Each of the D - 1 rows marks a numerator's parts with 1, a denominator's with -1, others with 0.
    """
    marks = np.sign(as_floats(signs, "the signs"))
    if marks.ndim != 2 or not np.all((marks.max(axis=1) > 0) & (marks.min(axis=1) < 0)):
        raise ValueError("Each row of the signs needs a 1 and a -1.")
    groups = ([np.flatnonzero(row == sign).tolist() for sign in (1, -1)] for row in marks)
    rows = [contrast(above, below, marks.shape[1], normalised=True) for above, below in groups]
    return _read_basis(rows, marks.shape[1])


def _read(x: Any, least: int = 2) -> Array:
    array = as_floats(x, "the compositions")
    if array.ndim == 0 or array.shape[-1] < least:
        raise ValueError(
            f"The last axis needs at least {least} column(s), not shape {array.shape}."
        )
    return array


def _read_basis(basis: Any, parts: int) -> Array:
    if basis is None:
        return helmert(parts)
    rows = np.asarray(basis, float)
    whole = (
        np.r_[rows, np.full((1, parts), parts**-0.5)] if rows.shape == (parts - 1, parts) else None
    )
    if whole is None or not np.allclose(whole @ whole.T, np.eye(parts), atol=1e-6):
        raise ValueError(
            f"The basis must have {parts - 1} orthonormal rows of {parts} entries that add up to "
            "zero. Signs give one if each row splits a group that an earlier row made."
        )
    return rows


@compiled
def _closed(parts: Array, *, zeros: bool) -> Array:
    xp = library(parts)
    total = xp.sum(parts, axis=-1, keepdims=True)
    bad = ~((parts >= 0 if zeros else parts > 0) & (total > 0) & (total < math.inf))
    message = "Found {count} part(s) in rows with missing or infinite values. Drop those rows."
    return forbid(bad, message, parts, 1) / total


@compiled
def _centred(parts: Array) -> Array:
    xp = library(parts)
    logs = xp.log(_closed(parts, zeros=False))
    return logs - xp.mean(logs, axis=-1, keepdims=True)


@compiled
def _from_logs(logs: Array) -> Array:
    return softmax(logs, axis=-1)


@compiled
def _product(rows: Array, matrix: Array) -> Array:
    return rows @ library(rows).constant(matrix, rows)
