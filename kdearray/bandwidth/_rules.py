"""Rules of thumb: bandwidths that would suit a normal density of the data's spread."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import _order
from .._backend import Array
from ._selector import Selector, Spread, from_gaussian

if TYPE_CHECKING:
    from ..densities import KDE


@dataclass(frozen=True)
class RuleOfThumb(Selector):
    """factor·min(sd, IQR/1.34)·n^(-1/(d+4)) on each axis: R's `bw.nrd0` at 0.9, `bw.nrd` at 1.06.

    It withstands outliers, but oversmooths data with several modes. On the simplex, where axes
    mean nothing, the factor goes on the whole covariance instead.
    """

    factor: float

    trims, is_rule = False, True

    def choose(self, density: KDE, spread: Spread) -> tuple[Array, Array]:
        dimension = density.dimension
        factor = (
            self.factor
            * from_gaussian(spread.model.kernel, dimension)
            * spread.size ** (-1 / (dimension + 4))
        )
        if density.chart.has_axes or dimension == 1:
            low, high = _order.quartiles(spread.points, spread.weights, spread.extremes)
            return factor * spread.robust_scale(high - low, 1.34), None
        return factor * spread.deviation, spread.correlation


@dataclass(frozen=True)
class NormalReference(Selector):
    """H = (4/((d+2)n))^(2/(d+4))·covariance, which minimises AMISE for normal data.

    It follows correlated data, but one far outlier inflates it.
    """

    trims, is_rule = False, True

    def choose(self, density: KDE, spread: Spread) -> tuple[Array, Array]:
        return normal_factor(spread) * spread.deviation, spread.correlation


@dataclass(frozen=True)
class TrimmedReference(NormalReference):
    """The normal reference without gross outliers, so that one bad row cannot flatten the rest."""

    trims = True
    glances = True


def normal_factor(spread: Spread) -> Array:
    """The normal reference bandwidth, in standard deviations of the data."""
    dimension = spread.model.dimension
    factor = (4 / ((dimension + 2) * spread.size)) ** (1 / (dimension + 4))
    return factor * from_gaussian(spread.model.kernel, dimension)
