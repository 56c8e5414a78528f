"""R(f''), the integral of the squared second derivative, and whether it is finite."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import legendre

from .._backend import Array
from ._approximate import Mesher, approximate
from ._known import Known
from ._piecewise import TERMS, Piecewise, mean_square

#: Small enough for panels to follow a power law all the way to an end of the support.
_NEGLIGIBLE = 1e-60
#: Near a point where f behaves as |t|^p, R(f'') is finite only if p > 3/2.
_LEAST_EXPONENT = 1.501
#: Stencils overlap densely, so that it hardly matters where among them a corner falls.
_SHIFTS = 8
_STENCIL = (np.arange(-5 * _SHIFTS, 5 * _SHIFTS) + 0.5) / _SHIFTS


def curvature(known: Known) -> float:
    """R(f'') over the whole line, or a `ValueError` that says where it diverges."""
    (f,) = approximate(known, _NEGLIGIBLE)
    mesher = Mesher.of(known, _NEGLIGIBLE)
    sizes = np.abs(f.coefficients)
    noise = np.maximum(3 * sizes[:, -3:].max(axis=1), 2e-14 * sizes.max(axis=1))
    for x in _suspects(known, f, noise):
        exponent = _local_exponent(known, mesher, x)
        if exponent < _LEAST_EXPONENT:
            raise ValueError(
                f"AMISE is infinite, because R(f'') is: the truth has {_name(exponent)} at "
                f'x = {x:.6g}. Use `mise`, or criterion="mise" for the optimal bandwidth.'
            )
    # In a narrow panel, two derivatives would blow noise up past the signal.
    bends = legendre.legder(np.where(sizes > noise[:, None], f.coefficients, 0.0), 2, axis=1)
    bends *= 4 / f.widths[:, None] / f.widths[:, None]
    unresolved = sum(
        (height / width * p * (p - 1)) ** 2 / width / (2 * p - 3)
        for height, p, width in f.powers.values()
        if p > _LEAST_EXPONENT
    )
    return float(f.widths @ mean_square(bends) + unresolved)


def _suspects(known: Known, f: Piecewise, noise: Array) -> Array:
    """Edges where the value or the slope breaks, or towards which halving went on and on."""
    noise = noise + _NEGLIGIBLE / f.widths
    suspect = np.pad(f.depths > 10, (0, 1)) & _is_deepest(f.depths)
    for order in (0, 1):
        unit = (2 / f.widths) ** order
        series = legendre.legder(f.coefficients, order, axis=1)
        left, right = legendre.legval([-1, 1], series.T).T * unit
        error = np.pad(noise * unit * TERMS ** (2 * order + 1), 1)
        suspect |= np.abs(np.append(left, 0) - np.append(0, right)) > error[1:] + error[:-1]
    suspect[[0, -1]] = False  # unless they are ends of the support, the tails were cut there
    # Places known exactly come first, because they give the truest message.
    exact = np.isin(f.edges, np.append(known.corners[0], known.boxes))
    exact = exact & np.convolve(f.depths > 10, [True, True]) | np.isin(f.edges, known.bounds)
    return np.concatenate([f.edges[exact], f.edges[suspect & ~exact]])


def _is_deepest(depths: Array) -> Array:
    """For each edge, whether the panel after it is as deep as its neighbours."""
    padded = np.pad(depths, (1, 2))
    return (padded[1:-1] >= padded[:-2]) & (padded[1:-1] >= padded[2:])


def _local_exponent(known: Known, mesher: Mesher, x: float) -> float:
    """How fourth differences around x grow with their step, at the least step that shows them.

    It is 0 at a jump, 1 at a kink, p at |t|^p, and 4 where f is smooth.
    """
    steps = 2.0 ** np.arange(np.ceil(np.log2(64 * mesher.finest(x))), np.log2(mesher.spread) + 2)
    values = np.nan_to_num(known.pdf(x + steps[:, None] * _STENCIL)[0], posinf=0.0)
    differences = values
    for _ in range(4):
        differences = differences[:, _SHIFTS:] - differences[:, :-_SHIFTS]
    sizes = np.hypot.reduce(differences, axis=1)
    noise = 1e-9 * values.max(axis=1) + 100 * mesher.grain(x) / steps * np.ptp(values, axis=1)
    clear = np.flatnonzero((sizes > noise + _NEGLIGIBLE / steps)[:-1])
    return float(np.log2(sizes[clear[0] + 1] / sizes[clear[0]])) if len(clear) else 4.0


def _name(exponent: float) -> str:
    if abs(exponent) < 0.05:
        return "a jump"
    if abs(exponent - 1) < 0.05:
        return "a kink"
    return f"a {'pole' if exponent < 0 else 'kink'} like |t|^{exponent:.2g}"
