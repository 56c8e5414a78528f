"""One root finder and one minimiser for every array library.

Both take a function of (parameters, data), work on a whole batch at once, and give their result
the derivatives in the data that the implicit function theorem implies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._backend import Array, library
from ._matrices import identity


class _Secant(NamedTuple):
    rounds: Array
    old: Array
    old_residual: Array
    new: Array
    residual: Array
    done: Array


def fixed_point(
    residual: Callable[[Array, Any], Array], data: Any, start: Array, low: Array, high: Array
) -> Array:
    """The first root on the way that the residual points from `start`, or the limit on that way.

    All are (*batch, 1) logarithms. Strides are short, so as not to pass two roots at once.
    """
    xp = library(start)
    fixed, first, least, most = xp.stop_gradient((data, start, low, high))
    precision = 16 * xp.epsilon(start)

    def step(s: _Secant) -> _Secant:
        secant = s.residual * (s.new - s.old) / (s.old_residual - s.residual)
        bracketed = s.old_residual * s.residual < 0
        stride = xp.clip(
            xp.where(secant * s.residual > 0, 1.05 * secant, 2 * s.residual), -0.4, 0.4
        )
        trial = xp.minimum(xp.maximum(s.new + xp.where(bracketed, secant, stride), least), most)
        trial = xp.where(s.done, s.new, trial)
        value = xp.clip(residual(trial, fixed), -10.0, 10.0)
        # The Illinois rule: an end that is kept counts for less, so that it is soon replaced.
        kept = bracketed & (value * s.residual > 0)
        stuck = (xp.abs(trial - s.new) <= precision) & (s.rounds > 0)
        return _Secant(
            s.rounds + 1,
            xp.where(kept, s.old, s.new),
            xp.where(kept, s.old_residual / 2, s.residual),
            trial,
            value,
            stuck | ~(xp.abs(value) > precision),
        )

    zero = xp.zeros_like(first)
    state = _Secant(xp.indices(0, start), first, zero, first, zero, zero > 0)
    root = xp.while_loop(lambda s: (s.rounds < 100) & xp.any(~s.done, axis=None), step, state).new
    free = xp.implicit(lambda t: residual(t, data), root)
    return xp.where(root <= least, low, xp.where(root >= most, high, free))


#: From (*batch, p) parameters and data: the (*batch,) loss, and its gradient.
Objective = Callable[[Array, Any], tuple[Array, Array]]


class _Descent(NamedTuple):
    rounds: Array
    point: Array
    value: Array  # (*batch, 1)
    gradient: Array
    inverse_hessian: Array
    move: Array


def minimise(objective: Objective, data: Any, start: Array, progress: bool = False) -> Array:
    """A local minimum by BFGS with backtracking. Parameters are logarithms, or on that scale."""
    xp = library(start)
    fixed, start = xp.stop_gradient((data, start))
    precision, noise = (1e-7, 1e-10) if xp.epsilon(start) < 1e-10 else (1e-4, 1e-6)
    eye = identity(start)

    def length(vector: Array) -> Array:
        return xp.sqrt(xp.sum(vector * vector, axis=-1, keepdims=True))

    def step(s: _Descent) -> _Descent:
        if progress:
            xp.tick()
        move = xp.where(length(s.move) > precision, s.move, 0.0)
        value, gradient = objective(s.point + move, fixed)
        value, change = value[..., None], gradient - s.gradient
        better = (value <= s.value + noise * (1 + xp.abs(s.value))) & (value < math.inf)
        # Before any curvature is known, the matrix is zero.
        curvature = xp.sum(move * change, axis=-1, keepdims=True)[..., None]
        known = xp.any(s.inverse_hessian != 0, axis=(-2, -1), keepdims=True)
        matrix = xp.where(
            known, s.inverse_hessian, eye * curvature / length(change)[..., None] ** 2
        )
        shear = eye - move[..., :, None] * change[..., None, :] / curvature
        matrix = shear @ matrix @ shear.mT + move[..., :, None] * move[..., None, :] / curvature
        curved = better[..., None] & (curvature > 0)
        matrix = xp.where(curved, matrix, s.inverse_hessian)
        newton = -(matrix @ gradient[..., None])[..., 0]
        downhill = -gradient / length(gradient) * xp.maximum(2 * length(move), 0.1)
        onward = xp.where(curved[..., 0], newton, downhill)
        onward = xp.where(length(gradient) > 0, onward / xp.maximum(length(onward), 1.0), 0.0)
        finished = (length(s.move) <= precision) & (s.rounds > 0)
        return _Descent(
            s.rounds + 1,
            xp.where(better, s.point + move, s.point),
            xp.where(better, value, s.value),
            xp.where(better, gradient, s.gradient),
            matrix,
            xp.where(finished, s.move, xp.where(better, onward, 0.3 * move)),
        )

    def going(s: _Descent) -> Array:
        moving = xp.any(length(s.move) > precision, axis=None)
        return (s.rounds == 0) | (moving & (s.rounds < 60 + 10 * start.shape[-1]))

    zero = xp.zeros_like(start)
    state = _Descent(
        xp.indices(0, start), start, zero[..., :1] + math.inf, zero, zero[..., None] * eye, zero
    )
    state = xp.while_loop(going, step, state)
    point = state.point + xp.where(length(state.move) <= precision, state.move, 0.0)
    return xp.implicit(lambda parameters: objective(parameters, data)[1], point)


def symmetric_basis(dimension: int) -> Array:
    """(p, d, d): orthonormal, so that a search is the same on any axes. Diagonals come first."""
    pairs = [(a, a) for a in range(dimension)] + list(
        zip(*np.triu_indices(dimension, 1), strict=True)
    )
    basis = np.zeros((len(pairs), dimension, dimension))
    for k, (a, b) in enumerate(pairs):
        basis[k, a, b] = basis[k, b, a] = 1 if a == b else 0.5**0.5
    return basis


def positive_matrix(parameters: Array, dimension: int) -> Array:
    """Nearly exp(2Θ) for the symmetric Θ with these coordinates, and smooth where `eigh` is not."""
    xp = library(parameters)
    basis = xp.constant(symmetric_basis(dimension), parameters)
    logarithm = xp.sum(parameters[..., None, None] * basis, axis=-3)
    matrix = identity(logarithm) + logarithm / 32
    for _ in range(6):
        matrix = matrix @ matrix
    return matrix


def by_differences(loss: Callable[[Array], Array], parameters: Array) -> tuple[Array, Array]:
    """A loss and its gradient, as an `Objective` gives them, from nearby values alone."""
    xp, count = library(parameters), parameters.shape[-1]
    step = xp.epsilon(parameters) ** (1 / 4)
    values = xp.map_blocks(
        lambda one: loss(one[0, ...])[None, ...], (_nudged(parameters, step),), 1, axis=0
    )
    change = values[:count, ...] - values[count:, ...]
    return xp.mean(values, axis=0), xp.moveaxis(change, 0, -1) / (2 * step)


def _nudged(parameters: Array, step: float) -> Array:
    """(2p, *batch, p): each parameter in turn raised, and then each lowered."""
    count = parameters.shape[-1]
    nudges = step * np.concatenate([np.eye(count), -np.eye(count)])
    shape = (2 * count, *[1] * (parameters.ndim - 1), count)
    return parameters + library(parameters).constant(nudges.reshape(shape), parameters)


def pull_back(function: Callable[[Array], Array], parameters: Array, slope: Array) -> Array:
    """The gradient in the parameters, from the slope in the small matrix that they give.

    That map involves no data, so central differences serve. Their error cannot move a minimum.
    """
    xp = library(parameters)
    step, count = xp.epsilon(parameters) ** (1 / 3), parameters.shape[-1]
    values = function(_nudged(parameters, step))
    change = xp.sum((values[:count, ...] - values[count:, ...]) * slope, axis=(-2, -1))
    return xp.moveaxis(change, 0, -1) / (2 * step)
