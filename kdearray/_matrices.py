"""Small matrices, such as covariances, and picking from them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ._backend import Array, library


def identity(like: Array) -> Array:
    xp = library(like)
    return xp.eye(like.shape[-1], dtype=like.dtype, **xp.place(like))


def pick(x: Array, axes: Sequence[int], axis: int = -2) -> Array:
    """Some axes of (*batch, d, rows) points, or rows of a matrix."""
    xp = library(x)
    return xp.take(x, xp.indices(axes, x), axis=axis)


def gather(rows: Array, index: Array) -> Array:
    """(*batch, any, m) from (*batch, any, n) rows, at each member's (*batch, m) indices."""
    xp, members = library(rows), math.prod(index.shape[:-1])
    flat = xp.reshape(rows, (members, *rows.shape[-2:]))
    found = xp.take_rows(flat, xp.reshape(index, (members, index.shape[-1])))
    return xp.reshape(found, (*rows.shape[:-1], index.shape[-1]))


def block(matrix: Array, rows: Sequence[int], columns: Sequence[int]) -> Array:
    return pick(pick(matrix, rows), columns, -1)


def square_root(matrix: Array) -> Array:
    """The symmetric root. The gradient of `eigh` is NaN at equal eigenvalues, so it gets none."""
    xp = library(matrix)
    values, vectors = xp.linalg.eigh(xp.stop_gradient(matrix))
    roots = xp.sqrt(values)
    root = (vectors * roots[..., None, :]) @ vectors.mT
    # Each Newton step leaves the value alone, and makes one more order of derivative right.
    for _ in range(3 if xp.differentiates(matrix) else 0):
        residual = vectors.mT @ (matrix - root @ root) @ vectors
        step = residual / (roots[..., :, None] + roots[..., None, :])
        root = root + vectors @ step @ vectors.mT
    return root


def invert_square_root(matrix: Array) -> tuple[Array, Array]:
    """The inverse of `square_root`, and the logarithm of the root's determinant."""
    xp = library(matrix)
    if xp.differentiates(matrix):
        root = square_root(matrix)
        return xp.linalg.inv(root), xp.linalg.slogdet(root)[1]
    values, vectors = xp.linalg.eigh(matrix)
    roots = xp.sqrt(values)
    return (vectors / roots[..., None, :]) @ vectors.mT, xp.sum(xp.log(roots), axis=-1)


def split_covariance(covariance: Array) -> tuple[Array, Array]:
    """Standard deviations and an exactly symmetric correlation matrix."""
    xp = library(covariance)
    spread = xp.sqrt(xp.linalg.diagonal(covariance))
    scaled = covariance / spread[..., :, None] / spread[..., None, :]
    return spread, (scaled + scaled.mT) / 2


def is_singular(matrix: Array) -> Array:
    """Whether a correlation matrix is singular or worse, allowing for rounding."""
    xp = library(matrix)
    finite = xp.all(xp.isfinite(matrix), axis=(-2, -1), keepdims=True)
    matrix = xp.stop_gradient(xp.where(finite, matrix, 0.0))
    # Data that passed through float32 leaves about 1e-14 even in float64.
    smallest = max(1e-12, 8 * xp.epsilon(matrix)) * matrix.shape[-1]
    return ~(xp.linalg.eigvalsh(matrix)[..., 0] > smallest)
