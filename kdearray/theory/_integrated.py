"""The plain kernel estimator's integrated errors, and the bandwidths that minimise them."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, Literal

import numpy as np

from ..kernels import Kernel
from ._approximate import Mesher, approximate
from ._convolve import smoothed
from ._curvature import curvature
from ._options import as_bandwidth, as_size, read_kernel, read_univariate
from ._piecewise import Piecewise, squared_distance

#: The ratio of neighbouring bandwidths in the search for MISE's local minima.
_SCAN_RATIO = 1.25


def mise(truth: Any, *, n: Any, bandwidth: Any, kernel: str | Kernel = "gaussian") -> float:
    """The mean integrated squared error of the estimate from `n` points, over the whole line.

    >>> from scipy import stats
    >>> round(mise(stats.beta(2, 2), n=100, bandwidth=0.3), 3)
    0.15
    """
    bandwidth = as_bandwidth(bandwidth)
    return sum(_Risk(truth, as_size(n), read_kernel(kernel)).parts(bandwidth))


def amise(truth: Any, *, n: Any, bandwidth: Any, kernel: str | Kernel = "gaussian") -> float:
    """MISE's leading terms, h⁴R(f'')/4 + R(K)/(nh).

    R(f'') is taken over the whole line. So a jump or a kink anywhere, even at an end of the
    support, makes it infinite, which is a `ValueError`.
    """
    n, h, kernel = as_size(n), as_bandwidth(bandwidth), read_kernel(kernel)
    return float(h**4 * curvature(read_univariate(truth)) / 4 + kernel.roughness / (n * h))


def optimal_bandwidth(
    truth: Any,
    *,
    n: Any,
    kernel: str | Kernel = "gaussian",
    criterion: Literal["amise", "mise"] = "amise",
) -> float:
    """The bandwidth at which `amise` or `mise` is least.

    AMISE's is (R(K)/(n R(f'')))^(1/5). MISE's is the global minimum, found by a search. It also
    exists for a truth with jumps or kinks.

    >>> from scipy import stats
    >>> round(optimal_bandwidth(stats.norm(), n=100), 4)
    0.4217
    """
    n, kernel = as_size(n), read_kernel(kernel)
    if criterion == "amise":
        return math.pow(kernel.roughness / (n * curvature(read_univariate(truth))), 1 / 5)
    if criterion == "mise":
        return _least_mise(_Risk(truth, n, kernel))
    raise ValueError(f"Unknown criterion {criterion!r}. Use 'amise' or 'mise'.")


def require_square_integrable(truth: Piecewise) -> None:
    for x, power in truth.powers.items():
        if math.isinf(power.covariance(power)):
            raise ValueError(
                f"The integrated squared error is infinite, because R(f) is: the truth has a pole "
                f"like |t|^{power.exponent:.2g} at x = {x:.6g}. Use `mse` at chosen points, or a "
                "truth whose poles are weaker than |t|^-0.5."
            )


class _Risk:
    """MISE as a function of the bandwidth."""

    def __init__(self, truth: Any, n: float, kernel: Kernel) -> None:
        known = read_univariate(truth)
        self.n, self.kernel = n, kernel
        self.corners, self.mesher = known.corners[0], Mesher.of(known, 1e-15)
        (self.truth,) = approximate(known, self.mesher.negligible)
        require_square_integrable(self.truth)

    def parts(self, bandwidth: float) -> tuple[float, float]:
        """The integrals of the squared bias and of the variance."""
        mean = smoothed(self.truth, self.corners, self.mesher, bandwidth, self.kernel)
        variance = (self.kernel.roughness / bandwidth - mean.roughness) / self.n
        return float(squared_distance(mean, self.truth)), float(variance)


def _least_mise(risk: _Risk) -> float:
    """Scan outwards until no better bandwidth can lie beyond, then polish every dip."""
    from scipy.optimize import minimize_scalar

    truth_roughness, kernel_roughness = risk.truth.roughness, risk.kernel.roughness
    start: float = kernel_roughness / truth_roughness * risk.n**-0.2

    @cache
    def parts(step: float) -> tuple[float, float]:
        return risk.parts(start * _SCAN_RATIO**step)

    def error(step: float) -> float:
        return sum(parts(step))

    def hopeless_above(step: int) -> bool:
        # The squared bias grows with a Gaussian's width, and never falls by half for the others.
        # Near its ceiling R(f), the triangle inequality with R(K_h * f) ≤ R(K)/h says more.
        margin = 1 if math.isinf(risk.kernel.half_width) else 2
        ceiling = kernel_roughness / (start * _SCAN_RATIO**step)
        gap = max(math.sqrt(truth_roughness) - math.sqrt(ceiling), 0)
        return max(parts(step)[0] / margin, gap**2) > best

    def hopeless_below(step: int) -> bool:
        return (kernel_roughness / (start * _SCAN_RATIO**step) - truth_roughness) / risk.n > best

    lowest, highest, best = 0, 0, error(0)
    while not hopeless_below(lowest):
        lowest -= 1
        best = min(best, error(lowest))
    while not hopeless_above(highest):
        highest += 1
        best = min(best, error(highest))
    errors = np.pad([error(k) for k in range(lowest, highest + 1)], 1, constant_values=math.inf)
    dips = lowest + np.flatnonzero(errors[1:-1] <= np.minimum(errors[:-2], errors[2:]))
    minima = [
        minimize_scalar(error, bounds=(k - 1, k + 1), options={"xatol": 1e-7}, method="bounded")
        for k in dips.tolist()
    ]
    return float(start * _SCAN_RATIO ** min(minima, key=lambda found: found.fun).x)
