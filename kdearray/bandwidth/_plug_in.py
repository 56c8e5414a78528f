"""Selectors that estimate the roughness in AMISE from the data, with pilot bandwidths."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .._backend import Array, library
from .._search import fixed_point
from ._plug_in_matrix import plug_in_matrix
from ._selector import Selector, Spread, from_gaussian
from ._spectrum import Spectrum, Window, binned, spectrum

if TYPE_CHECKING:
    from ..densities import KDE

_NORMAL_IQR = 1.349
_ROOT_PI = math.sqrt(math.pi)


class _Line(NamedTuple):
    """One-dimensional data in units of its robust scale. Bandwidths are (*batch, 1) logarithms."""

    spectrum: Spectrum
    log_size: Array
    least: Array
    most: Array
    #: Whether the data has many ties.
    tied: Array

    def psi(self, order: int, log_g: Array) -> Array:
        return self.spectrum.log_roughness(order, log_g)

    def optimum(self, log_psi: Array) -> Array:
        """AMISE's optimum for the Gaussian kernel, given ψ₄."""
        return -(math.log(2 * _ROOT_PI) + self.log_size + log_psi) / 5

    def within_limits(self, log_h: Array) -> Array:
        xp = library(log_h)
        return xp.maximum(xp.minimum(log_h, self.most), self.least)


def _survey(spread: Spread, bins: int) -> tuple[Array, Array, Window, Array, Array]:
    """The data's robust middle and scale, a window around them, and the results of `binned`."""
    xp = library(spread.points)

    def around(middle: Array, scale: Array) -> tuple[Array, Array, Window, Array, Array]:
        # Far enough for the widest pilot not to wrap round, and no further than the bins resolve.
        reach, padding = 12 * (bins / 1024) ** 0.5 * scale, 5 * spread.size ** (-1 / 9) * scale
        mirrors = spread.model.mirror_positions()
        window = Window.around(spread.extremes, middle, reach, padding, mirrors)
        return (
            middle,
            scale,
            window,
            *binned(spread.points, spread.weights, spread.extremes, window, bins),
        )

    if spread.points.shape[-1] < 20_000:
        return around(*spread.robust(_NORMAL_IQR))
    # Unless the tails are heavy, the bins of a large sample also give its quartiles.
    low, high = (end[..., 0] for end in spread.extremes)
    _, _, window, counts, outside = around((low + high) / 2, spread.deviation)
    before, step = (
        xp.cumulative_sum(counts, axis=-1) - counts,
        (window.high - window.low)[..., 0] / bins,
    )
    first, third = (
        window.low[..., 0]
        + step
        * xp.sum(
            xp.clip((p - before) / xp.maximum(counts, 1e-15), 0.0, 1.0), axis=-1, keepdims=True
        )
        for p in (0.25, 0.75)
    )
    scale = xp.minimum((third - first) / _NORMAL_IQR, spread.deviation)
    return xp.cond(
        xp.all((outside == 0) & (scale > spread.deviation / 3), axis=None),
        lambda: ((first + third) / 2, scale, window, counts, outside),
        lambda: around(*spread.robust(_NORMAL_IQR)),
    )


class _OnLine(Selector):
    """A plug-in selector for one dimension."""

    @abstractmethod
    def solve(self, line: _Line) -> Array: ...

    def bins(self, size: int) -> int:
        return 1024 if size < 2000 else 4096

    def choose(self, density: KDE, spread: Spread) -> tuple[Array, Array]:
        if density.dimension > 1:
            raise ValueError(
                f"{type(self).__name__} is for one dimension, but the data has "
                f'{density.dimension}. Use "plug-in".'
            )
        xp, bins = library(spread.points), self.bins(spread.points.shape[-1])
        middle, scale, window, counts, outside = _survey(spread, bins)
        size, window = xp.ones_like(scale) * spread.size, window.scaled(middle, scale)
        power_spectrum = spectrum(
            counts, outside, window, spread.model.chart.mirrors
        ).sum_reflections()

        # Rounding coarse enough to matter leaves central bins empty, and an atom fills one.
        nodes = window.low[..., 0] + power_spectrum.step * xp.astype(
            xp.count_up(bins, scale), scale.dtype
        )
        central = xp.abs(nodes + power_spectrum.step / 2) < 0.6
        gapped = xp.count_nonzero(central & (counts == 0), axis=-1) * 20 >= xp.count_nonzero(
            central, axis=-1
        )
        gapped = gapped | (xp.max(counts, axis=-1) > 0.09)
        floor = xp.cond(
            xp.any(gapped, axis=None),
            lambda: spread.floor(middle, scale),
            lambda: xp.zeros_like(scale),
        )
        conversion = from_gaussian(spread.model.kernel, 1)
        floor = xp.where(gapped[..., None], floor, 0.0)
        least = xp.maximum(floor / conversion, power_spectrum.step / 2)
        most = xp.maximum(xp.minimum((window.high - window.low)[..., 0] / 4, 4.0), least)
        line = _Line(power_spectrum, xp.log(size), xp.log(least), xp.log(most), floor > 0)
        return conversion * scale * xp.exp(xp.run_small(self.solve, line)), None


@dataclass(frozen=True)
class SheatherJones(_OnLine):
    """Sheather and Jones's (1991) solve-the-equation bandwidth, as R's `bw.SJ`. One dimension.

    It is the best all-round choice. It oversmooths features that are far narrower than the data's
    spread, where `ISJ` does better. Of several solutions it takes the largest.
    """

    def solve(self, line: _Line) -> Array:
        xp = library(line.log_size)
        fourth = line.psi(4, math.log(1.24) - line.log_size / 7)
        sixth = line.psi(6, math.log(1.23) - line.log_size / 9)
        # R averages over n(n - 1) pairs. Very uneven weights must not blow that up.
        pairs = -xp.log1p(-xp.minimum(xp.exp(-line.log_size), 0.5))
        link = math.log(1.357) + (fourth - sixth) / 7

        def residual(log_h: Array, data: tuple[_Line, Array, Array]) -> Array:
            line, link, pairs = data
            return line.optimum(line.psi(4, link + 5 / 7 * log_h) + pairs) - log_h

        oversmoothed = line.within_limits(math.log(1.144) - line.log_size / 5)
        return fixed_point(residual, (line, link, pairs), oversmoothed, line.least, line.most)


@dataclass(frozen=True)
class PlugIn(_OnLine):
    """The two-stage direct plug-in: R's `dpik`, and above one dimension `ks::Hpi` with
    `pilot="unconstr"` (Chacón and Duong 2010), which gives a full matrix. Up to six dimensions.

    It is steadier than cross-validation, and tends to oversmooth.
    """

    def choose(self, density: KDE, spread: Spread) -> tuple[Array, Array]:
        if density.isotropic and density.dimension > 1:
            raise ValueError(
                'The plug-in chooses a matrix, but this kernel has one width. Use "likelihood-cv".'
            )
        return super().choose(density, spread) if density.dimension == 1 else plug_in_matrix(spread)

    def solve(self, line: _Line) -> Array:
        sixth = line.psi(6, (math.log(2 * 2**4.5 / 7) - line.log_size) / 9)
        fourth = line.psi(4, (math.log(3 * 2**0.5 / _ROOT_PI) - sixth - line.log_size) / 7)
        return line.within_limits(line.optimum(fourth))


@dataclass(frozen=True)
class ISJ(_OnLine):
    """The improved Sheather-Jones bandwidth of Botev, Grotowski and Kroese (2010). One dimension.

    It never assumes a normal shape, so it resolves modes up to 1,000 bandwidths apart.
    Where a small sample leaves its
    equation without a root, or the root follows ties, it gives the `SheatherJones` bandwidth.
    """

    stages: int = 7

    def bins(self, size: int) -> int:
        return 4 * super().bins(size)

    def solve(self, line: _Line) -> Array:
        xp = library(line.log_size)

        def residual(log_h: Array, line: _Line) -> Array:
            # The square of a derivative of an estimate at h is a functional at √2·h.
            log_psi = line.psi(2 * self.stages, log_h + math.log(2) / 2)
            for s in range(self.stages - 1, 1, -1):
                constant = (
                    (1 + 0.5 ** (s + 0.5)) / 3 * math.prod(range(1, 2 * s, 2)) * 2**0.5 / _ROOT_PI
                )
                log_g = (math.log(constant) - line.log_size - log_psi) / (3 + 2 * s)
                log_psi = line.psi(2 * s, log_g + math.log(2) / 2)
            return line.optimum(log_psi) - log_h

        fallback = SheatherJones().solve(line)
        root = fixed_point(residual, line, fallback, line.least, line.most)
        # Beyond one scale the pilots see the padding, and far below the fallback they see ties.
        collapsed = (root <= line.least) | (line.tied & (root < fallback - math.log(3)))
        return xp.where((root < xp.minimum(line.most, 0.0)) & ~collapsed, root, fallback)
