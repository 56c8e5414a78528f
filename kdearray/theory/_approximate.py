"""Fit piecewise polynomials to functions, by halving every panel that does not fit yet."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from .._backend import Array
from ._known import Known
from ._piecewise import TERMS, Piecewise, Power

#: Chebyshev's extrema on (0, 1). Unlike Gauss's nodes, they see a jump just inside an edge.
_SAMPLES = (1 - np.cos(np.linspace(0, math.pi, TERMS))) / 2


@dataclass(frozen=True)
class Mesher:
    """How closely to fit, and where floating point or good sense says to stop."""

    #: A typical width of the function's features.
    spread: float
    #: No panel is narrower than this, even at zero, where floats would allow it.
    shortest: float
    #: An error is ignored if it is this small a probability,
    negligible: float
    #: or this small a share of the panel's height.
    tolerance: float = 2e-13
    rounded_from: float | None = None

    @staticmethod
    def of(known: Known, negligible: float) -> Mesher:
        widths = np.diff(known.boxes[..., 0]).ravel()
        if not widths.any():
            raise ValueError("The density is too narrow for float64 where it lies. Centre it.")
        widths = widths[widths > 0]
        spread, shortest = float(np.median(widths)), 2.0**-60 * widths.min()
        return Mesher(spread, shortest, negligible, rounded_from=known.rounded_from)

    def grain(self, x: Array) -> Array:
        """The step between the points that the function can tell apart."""
        return np.spacing(np.maximum(np.abs(x), self.rounded_from or 0.0))

    def finest(self, x: Array) -> Array:
        """The width of the narrowest panel at x."""
        finest = np.maximum(1024 * self.grain(x), self.shortest)
        if self.rounded_from is None:
            return finest
        # A pole's exponent is misread both from too near, by rounding, and from too far.
        return np.maximum(finest, np.sqrt(self.grain(x)) * math.sqrt(self.spread))

    def first_edges(self, corners: Array, landmarks: Array) -> Array:
        """Both kinds of point, without slivers between them. Corners stay exactly in place."""
        corners, landmarks = self._apart(corners), self._apart(landmarks)
        fences = np.concatenate([[-math.inf], corners, [math.inf]])
        after = np.searchsorted(fences, landmarks)
        clearance = np.minimum(fences[after] - landmarks, landmarks - fences[after - 1])
        return np.union1d(corners, landmarks[clearance > 2 * self.finest(landmarks)])

    def _apart(self, x: Array) -> Array:
        x = np.unique(x[np.isfinite(x)])
        return x[np.diff(x, prepend=-math.inf) > 1024 * self.grain(x)]

    def fit(self, function: Callable[[Array], Array], edges: Array) -> list[Piecewise]:
        """One fit for each leading row of the function's values, all on one mesh."""
        lo, hi, tolerance = edges[:-1], edges[1:], self.tolerance
        rounds: list[tuple[Array, ...]] = []
        while len(lo):
            if len(lo) > 500 + 4 * len(edges):  # only a noisy formula fails everywhere at once
                tolerance *= 100
            coefficients, fits = self._interpolate(function, lo, hi, tolerance)
            done = fits.all(axis=1) | (hi - lo < 2 * self.finest(np.maximum(-lo, hi)))
            depths = np.full(done.sum(), len(rounds))
            rounds.append((lo[done], coefficients[done], fits[done], depths))
            lo, hi = lo[~done], hi[~done]
            middle = lo + (hi - lo) / 2
            lo, hi = np.concatenate([lo, middle]), np.concatenate([middle, hi])
        columns = [np.concatenate(column) for column in zip(*rounds, strict=True)]
        order = np.argsort(columns[0])
        lo, coefficients, fits, depths = (column[order] for column in columns)
        mesh = np.append(lo, edges[-1])
        pieces = [Piecewise(mesh, rows, depths, {}) for rows in np.moveaxis(coefficients, 2, 0)]
        for panel in np.flatnonzero(~fits.all(axis=1)):
            for pole, other in (mesh[[panel, panel + 1]], mesh[[panel + 1, panel]]):
                if pole in edges:
                    heights = function(pole + (other - pole) * np.array([1.0, 2, 4, 8]))
                    for k in np.flatnonzero(~fits[panel]):
                        _continue_as_power(pieces[k], int(panel), heights[k])
        return pieces

    def _interpolate(
        self, function: Callable[[Array], Array], lo: Array, hi: Array, tolerance: float
    ) -> tuple[Array, Array]:
        """Coefficients, (panels, TERMS, functions), and whether each series has converged."""
        lo, hi = lo[:, None], hi[:, None]
        width, grain = hi - lo, self.grain(np.maximum(-lo, hi))
        inset = 2 * grain + 1e-12 * width  # an edge itself may be a jump or a pole
        x = np.clip(lo + width * _SAMPLES, lo + inset, hi - inset)
        values = np.moveaxis(np.nan_to_num(function(x), posinf=0.0), 0, 2)
        # Solving at the points as they were rounded keeps their rounding out of the fit.
        basis = legendre.legvander(2 * (x - lo) / width - 1, TERMS - 1)
        coefficients = np.linalg.solve(basis, values)
        sizes = np.abs(coefficients)
        error = sizes[:, -3:].max(axis=1)
        allowed = tolerance * values.max(axis=1) + self.negligible / np.maximum(width, self.spread)
        stalled = error > 0.05 * sizes[:, -8:-3].max(axis=1)
        noise = 4 * grain / width * np.ptp(values, axis=1)
        # A pole or a zero is not noise, however few floats there are in its panel.
        noisy = stalled & (error <= np.minimum(noise, 1e-5 * values.min(axis=1)))
        return coefficients, (error <= allowed) | noisy


def _continue_as_power(piece: Piecewise, panel: int, heights: Array) -> None:
    """Give a panel the power law that its heights at 1, 2, 4 and 8 widths follow, if any."""
    steps = np.diff(heights)
    with np.errstate(all="ignore"):
        exponent, check = np.log2(steps[1:] / steps[:-1])
    if not (abs(exponent - check) < 0.1 and abs(exponent) > 1e-3):
        return
    exponent = max(exponent, -0.999)
    height = steps[0] / (2**exponent - 1)
    piece.coefficients[panel] = 0
    piece.coefficients[panel, 0] = heights[0] - height * exponent / (exponent + 1)
    piece.powers[piece.edges[panel]] = Power(height, exponent, piece.widths[panel])


def approximate(known: Known, negligible: float = 1e-15) -> list[Piecewise]:
    """Each of the densities, down to where a panel's probability is `negligible`."""
    mesher = Mesher.of(known, negligible)
    ends = known.boxes.min(), known.boxes.max()
    tails = [_tail(known, mesher, end, side) for end, side in zip(ends, (-1, 1), strict=True)]
    landmarks = np.concatenate([known.boxes.ravel(), *tails])
    pieces = mesher.fit(known.pdf, mesher.first_edges(known.corners[0], landmarks))
    for piece in pieces:
        mass, extrapolated = piece.masses.sum(), np.isin(piece.edges[:-1], list(piece.powers))
        if not abs(mass - 1) < 1e-5 + piece.masses[extrapolated].sum():
            raise ValueError(
                f"The density integrates to {mass:.6g} by quadrature, not to one. Check its "
                "formula and its support, and centre it if it is very narrow for where it lies."
            )
    return pieces


def _tail(known: Known, mesher: Mesher, start: float, side: int) -> Array:
    """Ever longer steps along an open end of the support, until what is left is negligible."""
    if math.isfinite(known.bounds[max(side, 0), 0]):
        return np.empty(0)
    distances, steps = mesher.spread * 4.0 ** np.arange(-1, 7), []
    while distances[-1] < 1e290:
        x = start + side * distances
        small = (known.pdf(x).max(axis=0) * distances < mesher.negligible).tolist()
        if small[-1]:
            steps.append(x[: small.index(True) + 1])
            break
        steps.append(x)
        distances = distances * 4.0 ** len(distances)
    return np.concatenate(steps)
