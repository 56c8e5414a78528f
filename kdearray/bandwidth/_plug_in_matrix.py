"""The full plug-in matrix with an unconstrained pilot (Chacón and Duong 2010).

It works on sphered data: ψ₆ at the normal reference gives the pilot for ψ₄, which gives AMISE.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .. import _statistics
from .._backend import Array, library
from .._engines import Factor, log_kernel_sum
from .._matrices import identity, split_covariance, square_root
from .._search import minimise, positive_matrix, pull_back
from ..kernels import gaussian
from ._selector import Spread, from_gaussian
from ._spectrum import Window, binned, list_reflections, spectrum, tensor_powers

if TYPE_CHECKING:
    from ..densities import Symmetric

MAX_DIMENSION = 6

#: From an order and a pilot covariance, the tensor ψ. All are in sphered coordinates.
_Functionals = Callable[[int, Array], Array]


def plug_in_matrix(spread: Spread) -> tuple[Array, Array]:
    density = spread.model
    xp, d = library(spread.points), density.dimension
    if d > MAX_DIMENSION:
        raise ValueError(
            f"The plug-in takes at most {MAX_DIMENSION} dimensions, but the data has {d}. "
            'Use "normal-reference" or "likelihood-cv".'
        )
    root = square_root(spread.correlation)  # from sphered coordinates to standardised ones
    if not density.chart.has_axes:
        root = root @ xp.stop_gradient(_to_principal_axes(spread.deviation, root))
    functionals = (_by_spectrum if d <= 3 else _by_sums)(density, spread, root)
    size, eye = (xp.ones_like(spread.deviation[..., :1]) * spread.size)[..., None], identity(root)

    def reference(order: int) -> Array:
        return 2 * (2 / (size * (d + order))) ** (2 / (d + order + 2))

    sixth = functionals(6, reference(6) * eye) * _each(size * reference(4) ** (d / 2 + 3), 6)
    pilot = reference(4) * _least(_squared_bias, _paired(sixth, 6), d)
    fourth = _paired(functionals(4, pilot), 4)
    if density.chart.reflects:
        # Reflection can leave no curvature at all. A little of the normal's keeps H finite.
        fourth = fourth + 0.02 * 3 / 4 / (4 * math.pi) ** (d / 2) * _symmetric_square(eye)
    unit = (4 / ((d + 2) * size)) ** (2 / (d + 4))
    fourth = fourth * size * unit ** (d / 2 + 2) * (4 * math.pi) ** (d / 2)
    covariance = (
        unit * root @ _least(_amise, fourth, d) @ root.mT * from_gaussian(density.kernel, d) ** 2
    )
    if density.chart.has_axes:
        floor = spread.floor(spread.middle, spread.deviation)
        covariance = (
            covariance + eye * xp.nonnegative(floor**2 - xp.linalg.diagonal(covariance))[..., None]
        )
    width, correlation = split_covariance(covariance)
    return width * spread.deviation, correlation


def _to_principal_axes(deviation: Array, root: Array) -> Array:
    """The rotation that makes the bins independent of the basis that the data came in."""
    xp = library(root)
    factor = (deviation / xp.max(deviation, axis=-1, keepdims=True))[..., None] * root
    return xp.linalg.eigh(xp.stop_gradient(factor.mT @ factor))[1]


def _by_spectrum(density: Symmetric, spread: Spread, root: Array) -> _Functionals:
    xp, d, count = library(root), density.dimension, spread.points.shape[-1]
    middle, unit = spread.middle, spread.deviation
    bins = (96 if count < 5000 else 192) if d == 2 else (40 if count < 5000 else 64)
    padding = 3 * xp.ones_like(unit) * spread.size ** (-1 / (d + 8))
    if density.chart.reflects:  # the bins have to line up with the mirrors
        mirrors = density.mirror_positions()
        window = Window.around(spread.extremes, middle, 6 * unit, padding * unit, mirrors)
        counts = binned(spread.points, spread.weights, spread.extremes, window, bins)
        window = window.scaled(middle, unit)
    else:
        points = (xp.linalg.inv(root) / unit[..., None, :]) @ (spread.points - middle[..., None])
        extremes = _statistics.extremes(points)
        window = Window.around(extremes, xp.zeros_like(unit), 6.0, padding, (None, None))
        counts = binned(points, spread.weights, extremes, window, bins)
    spectra = spectrum(*counts, window, density.chart.mirrors)
    if not density.chart.reflects:
        return spectra.sum_reflections().derivatives
    volume = xp.linalg.det(root)[..., None, None]

    def wide(x: Array) -> Array:
        # For strongly correlated axes, the change of basis cancels every digit of float32.
        return x if xp.traces else xp.astype(x, xp.float64, copy=False)

    basis, signs = wide(root), list_reflections(density.chart.mirrors)
    frequencies = (xp.broadcast_to(wide(x), (len(signs), *x.shape)) for x in spectra.frequencies)
    spectra = spectra._replace(frequencies=tuple(frequencies))

    def to_constant(values: Array) -> Array:
        """For each reflection, a tensor that broadcasts over the batch."""
        return xp.constant(np.expand_dims(values, tuple(range(1, root.ndim - 1))), basis)

    def functionals(order: int, pilot: Array) -> Array:
        # ψ₄ is the Gram matrix of the folded second derivatives of an estimate at half the pilot.
        # Each image meets a mirrored half, so the pilot loses its correlations across that mirror.
        pilots = basis @ wide(pilot) @ basis.mT * to_constant(_average_with_image(signs))
        parts = spectra.derivatives(order, pilots) * to_constant(_sign_derivatives(signs, order))
        standardised = xp.sum(parts, axis=0)
        return xp.astype(_in_basis(standardised, basis, order), root.dtype) * _each(volume, order)

    return functionals


def _average_with_image(signs: Array) -> Array:
    """(reflections, d, d): the factors that average a matrix with its mirror image."""
    return (1 + signs[:, :, None] * signs[:, None, :]) / 2


def _sign_derivatives(signs: Array, order: int) -> Array:
    """(reflections, d, ..., d): the factor on each entry of ψ₄ or ψ₆ for each image.

    Two of the first four derivatives act on the image. Without their signs ψ₄ can be indefinite,
    and then AMISE has no minimum. ψ₆ is the derivative of ψ₄ in the pilot, made symmetric.
    """
    along = signs[:, np.indices((signs.shape[1],) * order)]
    if order == 4:
        return along[:, 2] * along[:, 3]
    pairs = [along[:, a] * along[:, b] for a, b in itertools.combinations(range(4), 2)]
    return np.mean(pairs, axis=0) * (1 + along[:, 4] * along[:, 5]) / 2


def _by_sums(density: Symmetric, spread: Spread, root: Array) -> _Functionals:
    """Above three dimensions there are too many bins, so take the pairs."""
    xp, d, mirrors = library(root), density.dimension, density.chart.mirrors

    def functionals(order: int, pilot: Array) -> Array:
        width, correlation = split_covariance(root @ pilot @ root.mT)
        trial = density.evolve(kernel=gaussian, factors=None)
        sums = trial.with_trial(width * spread.deviation, correlation).sums()
        powers, index = np.unique(
            tensor_powers(order, d).reshape(-1, d), axis=0, return_inverse=True
        )
        monomials = np.unique(
            np.concatenate([tensor_powers(k, d).reshape(-1, d) for k in range(2, order + 1, 2)]),
            axis=0,
        )
        terms = tuple(
            tuple(
                Factor(int(k), 0, m.reflects and m.negative != bool(k % 2))
                for k, m in zip(row, mirrors, strict=True)
            )
            for row in monomials
        )
        spec = sums.spec()
        spec = spec._replace(terms=spec.terms + terms)
        level, means = log_kernel_sum(sums.operands._replace(queries=sums.centres), spec)
        heights = xp.exp(level)[..., None, :]
        moments = _statistics.mean(xp.concat([heights, means * heights], axis=-2), spread.weights)
        # A Gaussian's derivative is a Hermite polynomial in u along each axis, times itself.
        hermite = np.array(
            [
                np.pad(np.polynomial.hermite_e.herme2poly([0] * k + [1]), (0, order - k))
                for k in range(order + 1)
            ]
        )
        columns = np.concatenate([np.zeros((1, d), int), monomials])
        matrix = hermite[powers[None, :, :], columns[:, None, :]].prod(axis=-1)
        whitened = xp.look_up(
            (moments[..., None, :] @ xp.constant(matrix, root))[..., 0, :],
            xp.indices(index.reshape((d,) * order), root),
        )
        whitener = root * (spread.deviation / sums.operands.scale)[..., None]
        whitener = whitener if sums.mix is None else sums.mix @ whitener
        height = xp.abs(xp.linalg.det(whitener)) / (2 * math.pi) ** (d / 2)
        return _in_basis(whitened, whitener, order) * _each(height[..., None, None], order)

    return functionals


def _in_basis(tensor: Array, basis: Array, order: int) -> Array:
    """Derivatives in y, from those in basis @ y."""
    xp, shape = library(tensor), tensor.shape
    for _ in range(order):
        tensor = xp.reshape(tensor, (*basis.shape[:-1], -1)).mT @ basis
    return xp.reshape(tensor, shape)


def _each(factor: Array, order: int) -> Array:
    return library(factor).reshape(factor, (*factor.shape[:-2], *(1,) * order))


def _paired(tensor: Array, order: int) -> Array:
    """A symmetric tensor as a matrix that acts on a flattened (d, d) one."""
    return library(tensor).reshape(tensor, (*tensor.shape[:-order], -1, tensor.shape[-1] ** 2))


def _symmetric_square(matrix: Array) -> Array:
    """The symmetrised M ⊗ M, as (d², d²)."""
    xp, d = library(matrix), matrix.shape[-1]
    outer = matrix[..., :, :, None, None] * matrix[..., None, None, :, :]
    total = outer + xp.moveaxis(outer, -3, -2) + xp.moveaxis(outer, -3, -1)
    return xp.reshape(total / 3, (*matrix.shape[:-2], d * d, d * d))


def _acting(tensor: Array, matrix: Array) -> Array:
    """A paired tensor with one pair of indices summed against a matrix, as a square matrix."""
    xp, batch = library(matrix), matrix.shape[:-2]
    side = math.isqrt(tensor.shape[-2])
    return xp.reshape(tensor @ xp.reshape(matrix, (*batch, -1, 1)), (*batch, side, side))


def _squared_bias(pilot: Array, sixth: Array) -> tuple[Array, Array]:
    """The squared leading bias of ψ₄ and its slope, in units where the reference pilot is I."""
    xp, d = library(pilot), pilot.shape[-1]
    inverse = xp.linalg.inv(pilot)
    height = 3 / (2 * math.pi) ** (d / 2) / xp.sqrt(xp.linalg.det(pilot))[..., None, None]
    diagonal = height * _symmetric_square(inverse)
    bias = diagonal + _acting(sixth, pilot) / 2
    slope = (
        _acting(sixth.mT, bias)
        - xp.sum(bias * diagonal, axis=(-2, -1), keepdims=True) * inverse
        - 4 * height * inverse @ _acting(bias, inverse) @ inverse
    )
    unit = (2 * math.pi) ** d
    return unit * xp.sum(bias * bias, axis=(-2, -1)), unit * slope


def _amise(covariance: Array, fourth: Array) -> tuple[Array, Array]:
    """AMISE and its slope, in units where the normal reference is I, with a variance term of 1."""
    xp = library(covariance)
    variance, curvature = 1 / xp.sqrt(xp.linalg.det(covariance)), _acting(fourth, covariance)
    slope = (curvature - variance[..., None, None] * xp.linalg.inv(covariance)) / 2
    return variance + xp.sum(curvature * covariance, axis=(-2, -1)) / 4, slope


def _least(loss: Callable[[Array, Array], tuple[Array, Array]], tensor: Array, d: int) -> Array:
    """The positive (d, d) matrix that minimises a loss, searched for from the identity."""

    def objective(parameters: Array, tensor: Array) -> tuple[Array, Array]:
        xp = library(parameters)
        value, slope = loss(positive_matrix(parameters, d), tensor)
        # Mirror images can make ψ indefinite, and the loss unbounded.
        value = xp.where(xp.max(parameters, axis=-1) < 2.5, value, math.inf)
        return value, pull_back(lambda p: positive_matrix(p, d), parameters, slope)

    def search(tensor: Array) -> Array:
        start = library(tensor).filled((*tensor.shape[:-2], d * (d + 1) // 2), 0.0, tensor)
        return positive_matrix(minimise(objective, tensor, start), d)

    return library(tensor).run_small(search, tensor)
