"""Rows with their weights, read as scikit-learn means them."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from .._backend import Array
from ..densities._filling import Filling


class Sample(NamedTuple):
    """Rows of data with what belongs to each."""

    points: Array
    weights: Array
    #: Whether the weights say how often each row was seen, rather than how much it matters.
    counted: bool
    #: A flag, or a factor for each row.
    adaptive: Any
    #: How zeros in the points were replaced, if that has been done already.
    filling: Filling | None = None

    @staticmethod
    def of(points: Array, sample_weight: Any, adaptive: Any) -> Sample:
        weights = read_weights(sample_weight, len(points))
        if np.ndim(adaptive):
            adaptive = read_vector(adaptive, "adaptive", len(points), "row")
        return Sample(points, weights, bool(np.all(weights % 1 == 0)), adaptive)

    def take(self, rows: Array) -> Sample:
        adaptive = self.adaptive[rows] if np.ndim(self.adaptive) else self.adaptive
        filling = self.filling and self.filling.evolve(marks=self.filling.marks[:, rows])
        return Sample(self.points[rows], self.weights[rows], self.counted, adaptive, filling)

    def present(self) -> Sample:
        return self.take(self.weights > 0)

    def repeated(self, counts: Array) -> Sample:
        rows = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
        return self.take(rows)._replace(weights=np.ones(len(rows)))

    @property
    def size(self) -> float:
        """The number of observations: the counts' total, or else Kish's effective size."""
        total = self.weights.sum()
        return float(total if self.counted else 1 / np.sum((self.weights / total) ** 2))


def read_vector(values: Any, name: str, size: int, each: str) -> Array:
    vector = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if vector.shape != (size,):
        raise ValueError(f"`{name}` has shape {vector.shape}. Give one for each {each}: ({size},).")
    if np.any(vector < 0):
        raise ValueError(f"`{name}` has negative values. Give zero or more for each {each}.")
    return vector


def read_weights(sample_weight: Any, size: int) -> Array:
    if sample_weight is None:
        return np.ones(size)
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(size, sample_weight)
    weights = read_vector(sample_weight, "sample_weight", size, "row")
    if not weights.any():
        raise ValueError("All sample weights are zero. At least one must be positive.")
    return weights
