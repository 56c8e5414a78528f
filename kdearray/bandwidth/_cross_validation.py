"""Selectors that minimise a leave-one-out loss of the very estimator in use."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from .._backend import Array, library, progress_bar
from .._search import by_differences, minimise
from ..kernels import Polynomial
from . import _losses
from ._family import Family
from ._selector import Selector, Spread

if TYPE_CHECKING:
    from ..densities import KDE

# The scan takes this many steps of this ratio, down from about four times the reference.
_STEPS, _RATIO = 9, math.log(1.65)


class _Scan(NamedTuple):
    rounds: Array
    #: (*batch, 1) each: the best overall scale so far, the next step, and the sweeps to go.
    middle: Array
    step: Array
    left: Array


@dataclass(frozen=True)
class _CrossValidation(Selector):
    #: By default "diagonal", and "full" on the simplex, whose axes mean nothing.
    matrix: Literal["scalar", "diagonal", "full"] | None = None
    #: Whether to count the evaluations of the loss on standard error.
    progress: bool = False

    @abstractmethod
    def score(self, family: Family, trial: KDE, slopes: bool) -> tuple[Array, Array]:
        """As `_losses.Score`, but free of the data's units."""

    def __post_init__(self) -> None:
        if self.matrix not in (None, "scalar", "diagonal", "full"):
            raise ValueError(f"`matrix` is 'scalar', 'diagonal' or 'full', not {self.matrix!r}.")

    def __call__(self, density: KDE) -> KDE:
        with progress_bar(library(density), self.progress, "cross-validation"):
            return super().__call__(density)

    def choose(self, density: KDE, spread: Spread) -> tuple[Array, Array]:
        xp, dimension, kernel = library(spread.points), density.dimension, spread.model.kernel
        matrix = self.matrix or ("diagonal" if density.chart.has_axes else "full")
        matrix = "scalar" if dimension == 1 or density.isotropic else matrix
        if matrix == "diagonal" and not density.chart.has_axes:
            raise ValueError(
                "On the simplex a diagonal matrix would depend on the order of the parts. "
                "Use 'scalar' or 'full'."
            )
        family = Family.of(density, spread, matrix)
        counts = {"scalar": 1, "diagonal": dimension, "full": dimension * (dimension + 1) // 2}
        widening = xp.constant(1.0 * (np.arange(counts[matrix]) < dimension), family.volume)
        smooth = not isinstance(kernel, Polynomial) or kernel.continuous
        best = self._scan(xp.stop_gradient(family), widening, smooth) * widening
        if smooth:
            best = minimise(self._objective, family, best, self.progress)
        else:  # this adds nothing, but makes asking for a gradient the error that it should be
            best = best + 0 * xp.tanh(self.score(family, family.at(best), False)[0])[..., None]
        chosen = family.at(best).smoothing
        # Ties reward ever narrower kernels, so a search that ends on the floor has found nothing.
        collapsed = (chosen.width <= 1.001 * family.least) | (family.thickness(best) < 2)[..., None]
        if matrix != "diagonal":
            collapsed = xp.any(collapsed, axis=-1, keepdims=True)
        fallback = family.at(xp.zeros_like(best)).smoothing
        width = xp.where(collapsed, fallback.width, chosen.width)
        if chosen.correlation is None:
            return width, None
        return width, xp.where(collapsed[..., None], fallback.correlation, chosen.correlation)

    def _scan(self, family: Family, widening: Array, smooth: bool) -> Array:
        """The best overall scale, (*batch, 1), which guards against a poor local minimum."""
        xp, sweeps = library(widening), 1 if smooth else 4
        rank = xp.count_up(_STEPS, widening)
        offsets = xp.constant(np.arange(_STEPS) - (_STEPS - 1) / 2, widening)

        def sweep(state: _Scan) -> _Scan:
            scales = state.middle + state.step * offsets

            def score(i: Array, losses: Array) -> Array:
                if self.progress:
                    xp.tick()
                scale = xp.sum(xp.where(rank == i, scales, 0.0), axis=-1, keepdims=True)
                trial = family.at(scale * widening)
                if smooth:  # a descent follows, so a few digits are enough
                    trial = trial.evolve(requested_tolerance=max(trial.tolerance, 1e-4))
                return xp.where(rank == i, self.score(family, trial, False)[0][..., None], losses)

            losses = xp.repeat(xp.indices(_STEPS, rank), score, xp.zeros_like(scales))
            # A compact kernel gives an infinite loss until it reaches the most isolated point.
            found = xp.any(losses < math.inf, axis=-1, keepdims=True)
            move = xp.where(found, _lowest(losses, family.tied, smooth) + offsets[0], float(_STEPS))
            return _Scan(
                state.rounds + 1,
                xp.where(state.left > 0, state.middle + move * state.step, state.middle),
                xp.where(found, state.step / 4, state.step),
                xp.where(found, state.left - 1, state.left),
            )

        def going(state: _Scan) -> Array:
            return xp.any(state.left > 0, axis=None) & (state.rounds < 6 + sweeps)

        zero = xp.zeros_like(family.volume)
        start = _Scan(xp.indices(0, rank), zero - 1.25 * _RATIO, zero + _RATIO, zero + sweeps)
        return xp.while_loop(going, sweep, start).middle

    def _objective(self, parameters: Array, family: Family) -> tuple[Array, Array]:
        if family.density.has_slopes:
            trial = family.at(parameters)
            loss, slopes = self.score(family, trial, True)
            gradient = family.gradient(parameters, trial, slopes)
        else:
            loss, gradient = by_differences(
                lambda nudged: self.score(family, family.at(nudged), False)[0], parameters
            )
        return library(loss).where(family.thickness(parameters) > 1, loss, math.inf), gradient


def _lowest(losses: Array, tied: Array, smooth: bool) -> Array:
    """Where along the last axis the minimum lies, between its points if the loss is smooth."""
    xp = library(losses)
    losses = xp.where(losses < math.inf, losses, math.inf)
    before = xp.concat([losses[..., :1], losses[..., :-1]], axis=-1)
    after = xp.concat([losses[..., 1:], losses[..., -1:]], axis=-1)
    # With ties, the loss falls towards the floor however good a real minimum is.
    dips = xp.where(~tied | (losses < before - 1e-6 * xp.abs(losses)), losses, math.inf)
    eligible = xp.where(xp.any(dips < math.inf, axis=-1, keepdims=True), dips, losses)
    best = xp.argmin(eligible, axis=-1, keepdims=True)
    left, right = (xp.take_along_axis(side - losses, best, axis=-1) for side in (before, after))
    bowl = (left > 0) & (right > 0) & (left + right < math.inf) & smooth
    return xp.astype(best, losses.dtype) + xp.where(bowl, (left - right) / (left + right) / 2, 0.0)


@dataclass(frozen=True)
class LikelihoodCV(_CrossValidation):
    """The bandwidth that minimises `likelihood_loss`. `matrix` is "scalar", "diagonal" or "full".

    It suits light tails, and models that are judged by likelihood. An isolated point widens it.
    """

    def score(self, family: Family, trial: KDE, slopes: bool) -> tuple[Array, Array]:
        if hasattr(trial, "search_loss"):
            return trial.search_loss(), None
        return _losses.likelihood(trial, slopes)


@dataclass(frozen=True)
class LeastSquaresCV(_CrossValidation):
    """The bandwidth that minimises `least_squares_loss`. `matrix` is as for `LikelihoodCV`.

    It assumes nothing about the density and ignores outliers, but varies much between samples.
    """

    def score(self, family: Family, trial: KDE, slopes: bool) -> tuple[Array, Array]:
        loss, derivatives = _losses.least_squares(trial, slopes)
        return loss * family.volume[..., 0], derivatives * family.volume if slopes else None
