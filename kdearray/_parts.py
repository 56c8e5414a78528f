"""Groups of parts as matrices, and messages that name the part or row at fault."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._backend import Array, as_floats, column_names, is_chunked, library, row_labels
from .transforms import helmert

#: Disjoint tuples of the indices of parts.
Groups = tuple[tuple[int, ...], ...]

ZEROS = (
    'Choose what they mean with support=Simplex(zeros=...): "replace" for amounts below a '
    'detection limit, "counts" for counts, or "faces" for parts that are truly absent. Or use '
    'kernel="dirichlet", which accepts them.'
)


def membership(groups: Groups, parts: int) -> Array:
    """(groups, parts), one or zero."""
    return np.array([[float(k in group) for k in range(parts)] for group in groups])


def contrast(
    numerator: Sequence[int], denominator: Sequence[int], parts: int, normalised: bool
) -> tuple[float, ...]:
    """The weights on log(x) that give a log-ratio of geometric means, or else their balance."""
    above, below = membership((tuple(numerator), tuple(denominator)), parts)
    weights = above / above.sum() - below / below.sum()
    return tuple((weights / (math.hypot(*weights) if normalised else 1)).tolist())


def face_covariance(given: Any, present: Sequence[int], parts: int) -> Array:
    """From a covariance of the log-ratios of all parts, that of these parts alone."""
    covariance = as_floats(given, "the covariance")
    if covariance.shape != (parts - 1,) * 2:
        raise ValueError(f"The covariance must be {(parts - 1,) * 2}, in log-ratios of all parts.")
    matrix = helmert(len(present)) @ helmert(parts).T[list(present)]
    matrix = library(covariance).constant(matrix, covariance)
    return matrix @ covariance @ matrix.mT


@contextlib.contextmanager
def explained(parts: Array, weights: Any, given: Any, zeros: bool) -> Iterator[None]:
    """Where a check within fails, say which of the (..., D) `parts` are negative, empty or zero."""
    try:
        yield
    except ValueError as error:
        if message := _fault(parts, weights, given, zeros):
            raise ValueError(message) from error
        raise


def _fault(parts: Array, weights: Any, given: Any, zeros: bool) -> str | None:
    if is_chunked(parts):
        return None
    weights = as_floats(1.0 if weights is None else weights, "the weights")
    if not all(library(x).readable(x) for x in (parts, weights)):
        return None
    values, present = (
        np.atleast_2d(library(parts).to_numpy(parts)),
        library(weights).to_numpy(weights) != 0,
    )
    if present.shape not in ((), values.shape[:-1], values.shape[-2:-1]):
        return None
    present, is_table = np.broadcast_to(present, values.shape[:-1]), hasattr(given, "columns")
    names = column_names(given) if is_table else row_labels(given)
    labels = row_labels(given) if is_table else None

    def first_row(rows: Array) -> str:
        index = np.argwhere(rows)[0].tolist()
        return repr(labels[index[0]] if labels else index[0] if len(index) == 1 else tuple(index))

    def place(bad: Array) -> str:
        columns = np.flatnonzero(bad.reshape(-1, bad.shape[-1]).any(axis=0)).tolist()
        listed = ", ".join(repr(names[k] if names else k) for k in columns[:8])
        listed += ", ..." * (len(columns) > 8)
        return f"in part {listed}, first in row {first_row(bad.any(axis=-1))}"

    if (negative := (values < 0) & present[..., None]).any():
        return (
            f"The compositions have {negative.sum()} negative part(s), {place(negative)}. Parts "
            "are amounts: set a value below the detection limit to 0."
        )
    if (empty := (values == 0).all(axis=-1) & present).any():
        return (
            f"The compositions have {empty.sum()} empty row(s), with no proportions. The first is "
            f"row {first_row(empty)}. Drop them."
        )
    if zeros and (absent := (values == 0) & present[..., None]).any():
        return (
            f"The compositions have {absent.sum()} zero(s), {place(absent)}. A zero has no "
            f"log-ratio. {ZEROS}"
        )
    return None
