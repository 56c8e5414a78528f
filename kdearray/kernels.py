"""Kernels. Each symmetric one is a density with mean zero and variance one."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.polynomial import Polynomial as _Series

from ._backend import Array, Random, as_floats, library

__all__ = [
    "Asymmetric",
    "Gaussian",
    "Kernel",
    "Polynomial",
    "beta",
    "biweight",
    "dirichlet",
    "epanechnikov",
    "gamma",
    "gaussian",
    "rectangular",
    "triangular",
    "triweight",
]


class Kernel(ABC):
    """What `Gaussian` and `Polynomial` kernels share.

    Sums are taken over an unnormalised profile: exp(-t²/2), or a polynomial on (-1, 1).
    """

    name: str

    @property
    @abstractmethod
    def radius(self) -> float:
        """The profile's unit of length, in standard deviations."""

    @property
    @abstractmethod
    def area(self) -> float:
        """The integral of the profile."""

    @property
    @abstractmethod
    def half_width(self) -> float:
        """The distance beyond which the kernel is zero, in standard deviations."""

    @property
    @abstractmethod
    def roughness(self) -> float:
        """R(K), the integral of the kernel's square."""

    @property
    def efficiency(self) -> float:
        """The share of the data with which Epanechnikov's kernel reaches the same AMISE."""
        return epanechnikov.roughness / self.roughness

    @abstractmethod
    def pdf(self, u: Any) -> Array:
        """The kernel's height at `u`."""

    @abstractmethod
    def cdf(self, u: Any) -> Array:
        """The kernel's mass below `u`."""

    @abstractmethod
    def partial_moment(self, u: Array, order: int) -> Array:
        """The integral of t^order·K(t) from 0 to `u`, for orders up to 2."""

    def central_mass(self, u: Array) -> Array:
        """The mass between -u and u, which is 2·cdf(u) - 1 without the cancellation."""
        return 2 * self.partial_moment(u, 0)

    @abstractmethod
    def noise(self, random: Random, shape: tuple[int, ...]) -> Array:
        """Draws from the profile, in its own unit."""

    def __repr__(self) -> str:
        return f"<{self.name} kernel>"


@dataclass(frozen=True, repr=False)
class Gaussian(Kernel):
    """The normal density. It is smooth and positive everywhere, so `logpdf` is always finite."""

    name = "gaussian"
    radius = 1.0
    area = math.sqrt(2 * math.pi)
    half_width = math.inf
    roughness = 0.5 / math.sqrt(math.pi)

    def pdf(self, u: Any) -> Array:
        u = as_floats(u, "u")
        return library(u).exp(-0.5 * u * u) / self.area

    def cdf(self, u: Any) -> Array:
        u = as_floats(u, "u")
        return library(u).special("ndtr", u)

    def partial_moment(self, u: Array, order: int) -> Array:
        xp, limit = library(u), 1 / self.area if order == 1 else 0.5
        limits = xp.full_like(u, limit) if order == 1 else xp.sign(u) * limit
        return xp.piecewise(~(xp.abs(u) > 9), lambda u: self._moment(u, order), u, limits)

    def _moment(self, u: Array, order: int) -> Array:
        xp = library(u)
        if order == 1:
            return xp.expm1(-0.5 * u * u) * (-1 / self.area)
        mass = xp.special("erf", u / math.sqrt(2)) / 2
        if order == 0:
            return mass
        # The usual formula cancels near zero.
        small = xp.clip(u, -0.5, 0.5)
        series = horner([1 / math.prod(range(1, k, 2)) for k in range(4, 24, 2)], small * small)
        return xp.where(u == small, 0.0, mass) + self.pdf(u) * u * xp.where(
            u == small, small * small * series, -1.0
        )

    def noise(self, random: Random, shape: tuple[int, ...]) -> Array:
        return random.normal(shape)


@dataclass(frozen=True, repr=False)
class Polynomial(Kernel):
    """A compact kernel whose shape is Σ coefficients[k]·|t|^k for |t| < 1.

    The shape may have any height, but must not rise away from zero or go negative.

    >>> tricube = Polynomial("tricube", (1, 0, 0, -3, 0, 0, 3, 0, 0, -1))
    >>> round(tricube.efficiency, 3)
    0.998
    """

    name: str
    coefficients: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "coefficients", tuple(map(float, self.coefficients)))
        heights = self._shape(np.linspace(0, 1, 1001))
        slack = 1e-10 * heights[0]
        if not (heights[0] > 0 and heights[-1] >= -slack and np.diff(heights).max() <= slack):
            raise ValueError(
                f"The {self.name} kernel must be positive at 0, and must neither rise nor go "
                "negative between 0 and 1. Check its coefficients, which start at the constant."
            )

    @cached_property
    def _shape(self) -> Any:
        return _Series(self.coefficients) / (self.coefficients[0] or 1)

    @cached_property
    def area(self) -> float:
        return 2 * float(self._shape.integ()(1))

    @cached_property
    def radius(self) -> float:
        return math.sqrt(self.area / (2 * (self._shape * _Series([0, 0, 1])).integ()(1)))

    @property
    def half_width(self) -> float:
        return self.radius

    @cached_property
    def roughness(self) -> float:
        return 2 * float((self._shape**2).integ()(1)) / (self.area**2 * self.radius)

    @cached_property
    def from_edge(self) -> tuple[float, ...]:
        """The profile's coefficients in 1 - |t|, which do not cancel where it falls to zero."""
        exact = [Fraction(c) / Fraction(self.coefficients[0]) for c in self.coefficients]
        flipped = (
            (-1) ** k * sum(c * math.comb(j, k) for j, c in enumerate(exact))
            for k in range(len(exact))
        )
        return tuple(float(c) if abs(c) > 1e-12 else 0.0 for c in flipped)

    @cached_property
    def convolved(self) -> Polynomial | None:
        """The shape of the kernel convolved with itself, if that is one polynomial."""
        if any(self.coefficients[1::2]):
            return None
        # ∫ s^i·(s - t)^j ds from t - 1 to 1, in exact arithmetic, with t = 2τ.
        given = list(map(Fraction, self.coefficients))
        total = [Fraction(0)] * (2 * len(given))
        for (i, a), (j, b) in itertools.product(enumerate(given), repeat=2):
            for k in range(j + 1):
                top = i + k + 1
                factor = a * b * math.comb(j, k) * (-2) ** (j - k) / top
                total[j - k] += factor
                for e in range(top + 1):
                    total[j - k + e] -= factor * math.comb(top, e) * 2**e * (-1) ** (top - e)
        common = math.lcm(*(c.denominator for c in total))
        return Polynomial(f"convolved {self.name}", [float(c * common) for c in total])

    @property
    def continuous(self) -> bool:
        return self.from_edge[0] == 0

    def profile(self, margin: Array, order: int = 0) -> Array:
        """The profile, or a derivative of it in |t|, where 1 - |t| is `margin`."""
        xp = library(margin)
        coefficients = [
            (-1) ** order * math.perm(power, order) * c for power, c in enumerate(self.from_edge)
        ][order:] or [0.0]
        heights = horner(coefficients, xp.nonnegative(margin))
        return xp.where(margin > 0, heights, 0.0) if coefficients[0] else heights

    def pdf(self, u: Any) -> Array:
        u = as_floats(u, "u")
        xp = library(u)
        heights = self.profile(1 - xp.abs(u) / self.radius) / (self.area * self.radius)
        return xp.where(xp.isnan(u), u, heights)

    @cached_property
    def tail(self) -> tuple[float, ...]:
        """The mass beyond |t|, as coefficients in 1 - |t|."""
        return (0.0, *(c / (k + 1) / self.area for k, c in enumerate(self.from_edge)))

    def below(self, t: Array) -> Array:
        """The mass below `t`, in the profile's unit."""
        xp = library(t)
        beyond = horner(self.tail, xp.nonnegative(1 - xp.where(t > 0, t, -t)))
        return xp.where(t > 0, 1 - beyond, beyond)

    def cdf(self, u: Any) -> Array:
        u = as_floats(u, "u")
        xp = library(u)
        return xp.where(xp.isnan(u), u, self.below(u / self.radius))

    def partial_moment(self, u: Array, order: int) -> Array:
        xp = library(u)
        t = xp.clip(u / self.radius, -1.0, 1.0)
        coefficients = [float(c) / (k + order + 1) for k, c in enumerate(self._shape.coef)]
        return t ** (order + 1) * horner(coefficients, xp.abs(t)) * (self.radius**order / self.area)

    def noise(self, random: Random, shape: tuple[int, ...]) -> Array:
        share = 2 * random.uniform(shape) - 1
        xp, (power, coefficients) = library(share), self._inverse_tail
        margin = horner(coefficients, 2 * (1 - xp.abs(share)) ** (1 / power) - 1)
        return xp.sign(share) * (1 - margin)

    @cached_property
    def _inverse_tail(self) -> tuple[int, list[float]]:
        """1 - |t| is smooth in a root of the tail's mass: which root, and its interpolant."""
        power = next(k for k, c in enumerate(self.tail) if c)
        margins = (1 + np.polynomial.chebyshev.chebpts1(25)) / 2
        roots = (2 * horner(self.tail, margins)) ** (1 / power)
        fit = np.polynomial.chebyshev.chebfit(2 * roots - 1, margins, 20)
        return power, np.polynomial.chebyshev.cheb2poly(fit).tolist()


@dataclass(frozen=True, repr=False)
class Asymmetric:
    """A kernel that lives on the support, and grows narrower and more skewed towards a bound.

    It needs no boundary method and takes data on a bound. Its own parameter is b = bandwidth².
    """

    name: Literal["beta", "gamma", "dirichlet"]

    def __repr__(self) -> str:
        return f"<{self.name} kernel>"


def horner(coefficients: Sequence[float], x: Array) -> Array:
    if len(coefficients) == 1:
        return library(x).full_like(x, coefficients[0])
    value = coefficients[-1] * x
    for c in coefficients[-2:0:-1]:
        if c:
            value += c
        value *= x
    return value + coefficients[0] if coefficients[0] else value


gaussian = Gaussian()
epanechnikov = Polynomial("epanechnikov", (1, 0, -1))
biweight = Polynomial("biweight", (1, 0, -2, 0, 1))
triweight = Polynomial("triweight", (1, 0, -3, 0, 3, 0, -1))
triangular = Polynomial("triangular", (1, -1))
rectangular = Polynomial("rectangular", (1,))
beta = Asymmetric("beta")
gamma = Asymmetric("gamma")
dirichlet = Asymmetric("dirichlet")

_SYMMETRIC = (gaussian, epanechnikov, biweight, triweight, triangular, rectangular)
_BY_NAME: dict[str, Kernel | Asymmetric] = {
    **{kernel.name: kernel for kernel in _SYMMETRIC},
    **{kernel.name: kernel for kernel in (beta, gamma, dirichlet)},
}


def as_kernel(kernel: str | Kernel | Asymmetric) -> Kernel | Asymmetric:
    if isinstance(kernel, str) and kernel in _BY_NAME:
        return _BY_NAME[kernel]
    if isinstance(kernel, Gaussian | Polynomial | Asymmetric):
        return kernel
    raise ValueError(
        f"Unknown kernel {kernel!r}. Choose from {', '.join(map(repr, _BY_NAME))}, "
        "or make one with kdearray.kernels.Polynomial."
    )
