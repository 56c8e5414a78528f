"""The densities that `test_contract.py` checks. To add one, add an entry to `CASES`.

Every case is fitted to eight rows in the open unit cube, and its bounds are 0, 1 or infinite.
Data, queries and changes of units are short binary fractions, so float32 holds them exactly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy import linalg, special, stats

import kdearray as ka

LINE, ABOVE, BELOW, UNIT = (-math.inf, math.inf), (0, math.inf), (-math.inf, 1), (0, 1)
NEGATIVE, PERIODIC = "negative-reflect", "periodic"
# These stand for a kernel that needs no boundary method.
ASYMMETRIC = ("beta", "gamma")
CLOSED = ("reflect", "linear", "none", PERIODIC, *ASYMMETRIC)

# One row falls in each stratum of each column, which keeps the rules' bandwidths resolvable.
STRATA = np.array([0, 12, 22, 28, 32, 36, 42, 52, 64]) / 64
ROWS = len(STRATA) - 1

# Panels for quadrature: narrow among the data, and widening into the tails.
LINE_PANELS = 0.5 + 0.5 * np.sinh(np.linspace(-3, 3, 15))
LOG_PANELS = np.sinh(np.linspace(-3.2, 3.2, 21))
LOGIT_PANELS = 2 * np.sinh(np.linspace(-3.5, 3.5, 29))


class Sample(NamedTuple):
    data: np.ndarray  # (n, columns)
    weights: np.ndarray | None
    bandwidth: np.ndarray | str | None
    covariance: np.ndarray | None


class Change(NamedTuple):
    """Something that, by the library's promise, changes nothing but what it must."""

    units: float = 1.0
    shift: float = 0.0
    mirror: bool = False
    reorder: bool = False
    shuffle: bool = False
    padding: tuple[float, ...] = ()

    def of_rows(self, sample):
        data, weights = sample.data, sample.weights
        if self.padding:
            weights = np.r_[[0] * len(self.padding), np.ones(ROWS) if weights is None else weights]
            data = np.r_[np.outer(self.padding, np.ones(data.shape[1])), data]
        order = np.arange(len(data))
        if self.shuffle:
            order = np.random.default_rng(0).permutation(order)
        return sample._replace(
            data=data[order], weights=None if weights is None else weights[order]
        )


def gauss_legendre(*axes):
    """Nodes and weights of the product rule on each axis's panels, given by their edges."""
    t, w = np.polynomial.legendre.leggauss(24 if len(axes) == 1 else 12)
    nodes, weights = [], []
    for edges in axes:
        half = np.diff(edges)[:, None] / 2
        nodes.append((edges[:-1, None] + half * (1 + t)).ravel())
        weights.append((half * w).ravel())
    points = np.stack(np.meshgrid(*nodes), axis=-1).reshape(-1, len(axes))
    return points, np.prod(np.meshgrid(*weights), axis=0).ravel()


@dataclass(frozen=True)
class Box:
    """A product of lines, half lines and intervals."""

    support: tuple
    boundary: tuple

    @property
    def columns(self):
        return len(self.support)

    dimension = columns

    @property
    def mapped(self):
        return np.array([b not in (*CLOSED, NEGATIVE) for b in self.boundary])

    @property
    def periodic(self):
        return np.array([b == PERIODIC for b in self.boundary])

    @property
    def options(self):
        axes = list(zip(self.support, self.boundary, strict=True))
        support = [ka.Periodic(*ends) if b == PERIODIC else ends for ends, b in axes]
        boundary = [None if b == PERIODIC else b for _, b in axes]
        return {"support": support, "boundary": None if boundary[0] in ASYMMETRIC else boundary}

    def outside(self, points):
        lo, hi = np.transpose(self.support)
        return ((((points < lo) | (points > hi)) & ~self.periodic) | np.isinf(points)).any(axis=1)

    def walls(self):
        """For each finite bound: its axis, its place, the way in, and its boundary method."""
        for axis, (ends, method) in enumerate(zip(self.support, self.boundary, strict=True)):
            for bound, inward in zip(ends, (1, -1), strict=True):
                if math.isfinite(bound) and method != PERIODIC:
                    yield axis, bound, inward, method

    def quadrature(self, kinks):
        axes = []
        for k, (lo, hi) in enumerate(self.support):
            x, method = kinks[:, k], self.boundary[k]
            if not self.mapped[k]:
                images = np.r_[x, -x] + 2 * np.arange(-3, 4)[:, None] if (lo, hi) != LINE else x
                images = x % 1 if method == PERIODIC else images
                edges = np.clip(np.r_[LINE_PANELS, 0, 1, images.ravel()], max(lo, -5), min(hi, 6))
                if method in ASYMMETRIC:
                    edges = np.clip(np.r_[edges, 0.01, 0.99, -12, -8, 9, 13], lo, hi)
            elif (lo, hi) == UNIT:
                edges = special.expit(LOGIT_PANELS)
            else:
                edges = np.exp(LOG_PANELS - 1) if lo == 0 else 1 - np.exp(LOG_PANELS - 1)
            axes.append(np.unique(np.r_[edges, x[(x > lo) & (x < hi)]]))
        return gauss_legendre(*axes)

    def changed(self, change, sample, queries):
        """The space, sample and queries after a change, and the factor by which it thins pdf."""
        # Mirroring one axis alone, and stretching each differently, also moves the covariance.
        scale = change.units ** np.arange(1.0, self.columns + 1)
        scale[0] *= -1 if change.mirror else 1
        order = np.roll(np.arange(self.columns), int(change.reorder))

        def move(x):
            return ((x - change.shift - (scale < 0)) * scale)[:, order]  # 1 - x, if mirrored

        ends = np.sort(move(np.transpose(self.support)), axis=0).T.tolist()
        space = Box(tuple(map(tuple, ends)), tuple(self.boundary[k] for k in order))
        power = {"beta": 0, "gamma": 0.5}.get(self.boundary[0], 1 - self.mapped)
        working = np.sign(scale) * np.abs(scale) ** power
        sample = sample._replace(data=move(sample.data))
        if sample.covariance is not None:
            covariance = sample.covariance * np.outer(working, working)
            sample = sample._replace(covariance=covariance[np.ix_(order, order)])
        elif not isinstance(sample.bandwidth, str):
            sample = sample._replace(bandwidth=(sample.bandwidth * np.abs(working))[order])
        return space, sample, move(queries), abs(scale.prod())


@dataclass(frozen=True)
class Simplex:
    """Compositions. Their rows, and the queries, are not closed."""

    columns: int
    measure: str
    #: Whether the density may be positive where a part is zero.
    edges: bool = False

    @property
    def dimension(self):
        return self.columns - 1

    @property
    def options(self):
        return {"support": ka.Simplex(self.measure)}

    def outside(self, points):
        beyond = points < 0 if self.edges else points <= 0
        return (beyond | np.isinf(points)).any(axis=1)

    def walls(self):
        return ()

    def quadrature(self, kinks):
        if self.measure == "aitchison":
            nodes, weights = gauss_legendre(*[np.r_[-30, -20, LOG_PANELS, 20, 30]] * self.dimension)
            return np.exp(nodes @ linalg.helmert(self.columns)), weights
        # Each node breaks a stick: a part takes that share of what the earlier ones left.
        shares, weights = gauss_legendre(*[special.expit(LOGIT_PANELS)] * self.dimension)
        left = np.cumprod(np.c_[np.ones(len(shares)), 1 - shares], axis=1)
        return left * np.c_[shares, np.ones(len(shares))], weights * left[:, :-1].prod(axis=1)

    def changed(self, change, sample, queries):
        order = np.roll(np.arange(self.columns), int(change.reorder))
        if change.mirror:  # an odd permutation mirrors the log-ratio coordinates
            order[:2] = order[1::-1]
        totals = change.units * (1 + change.shift * np.arange(ROWS))[:, None]
        sample = sample._replace(data=(sample.data * totals)[:, order])
        if sample.covariance is not None:
            basis = linalg.helmert(self.columns)
            turn = basis @ basis[:, order].T
            sample = sample._replace(covariance=turn @ sample.covariance @ turn.T)
        return self, sample, change.units * queries[:, order], 1.0


def box(*axes):
    """From one support, or one (support, boundary) pair, for each axis."""
    pairs = [axis if isinstance(axis[0], tuple) else (axis, "reflect") for axis in axes]
    return Box(*zip(*pairs, strict=True))


def naive(data, bandwidth, weights, support, **_):
    return ka.naive(data, bandwidth, weights=weights, support=support)


def beta(method):
    # Drawn in from the bounds, since floats cannot resolve the mass under a pole at 1.
    return lambda data, weights, **_: ka.Beta.fit(0.125 + 0.75 * data, method, weights)


def dirichlet(method):
    return lambda data, weights, **_: ka.Dirichlet.fit(0.25 + data, method, weights)


def beta_and_kde(data, weights, bandwidth, **_):
    """Components on different supports: (0, 1) and the line."""
    parts = [beta("moments")(data, weights), ka.kde(data, bandwidth, weights=weights)]
    return ka.Mixture(parts, [2, 3])


def two_kdes(data, **options):
    wide = options | {"bandwidth": 0.75, "covariance": None}
    return ka.Mixture([ka.kde(data, **options), ka.kde(data, **wide)], [3, 1])


@dataclass(frozen=True)
class Case:
    space: Box | Simplex
    kernel: str | None = "gaussian"
    #: Takes the data and the options of `ka.kde`.
    make: Callable = ka.kde
    #: The range of given bandwidths.
    widths: tuple[float, float] = (0.0625, 0.5)
    #: Each sample is fitted with a given bandwidth and with this rule, if there is one.
    rule: str | None = "silverman"
    weighted: bool = False
    correlated: bool = False
    #: Whether the outermost rows are exactly 0 and 1.
    on_bounds: bool = False
    #: The fields of `Change` that the estimator is not meant to ignore.
    exempt: tuple[str, ...] = ()
    #: Where the density is not smooth, besides the edges of compact kernels.
    kinks: tuple[float, ...] = ()

    @st.composite
    def samples(draw, self):
        """The same data with a given bandwidth, and with the rule."""
        digits = st.binary(min_size=ROWS, max_size=ROWS).map(lambda row: np.array(list(row)))
        data = np.empty((ROWS, self.space.columns))
        for k in range(self.space.columns):
            values = STRATA[:-1] + np.diff(STRATA) * (draw(digits) % 15 + 1) / 16
            data[:, k] = values[((2 * k + 1) * np.arange(ROWS) + k) % ROWS]  # never collinear
        if self.on_bounds:
            data = np.where(data < STRATA[1], 0, np.where(data > STRATA[-2], 1, data))
        weights = draw(digits) % 4 + 1.0 if self.weighted else None
        steps = st.integers(*(round(64 * width) for width in self.widths))
        axes = self.space.dimension if self.correlated or isinstance(self.space, Box) else 1
        sigma = np.array([draw(steps) / 64 for _ in range(axes)])
        given = Sample(data, weights, sigma, None)
        if self.correlated:
            rho = draw(st.sampled_from([0.625, -0.5, 0.25, -0.125]))
            covariance = np.outer(sigma, sigma) * (rho + (1 - rho) * np.eye(axes))
            given = Sample(data, weights, None, covariance)
        return [given, *[Sample(data, weights, self.rule, None)] * bool(self.rule)]

    def fit(self, xp, sample):
        data, weights, bandwidth, covariance = (
            xp.asarray(field) if isinstance(field, np.ndarray) else field for field in sample
        )
        options = {"weights": weights, "bandwidth": bandwidth, "covariance": covariance}
        return self.make(data, kernel=self.kernel, **options, **self.space.options)

    @property
    def compact(self):
        return self.kernel not in (None, "gaussian", "dirichlet", *ASYMMETRIC)

    def quadrature(self, density, sample, cuts=()):
        """Nodes and weights, on panels within which the density is smooth."""
        kinks = np.outer([*self.kinks, *cuts], np.ones(self.space.columns))
        if self.compact:
            reach = np.asarray(density.to(np).bandwidth) * density.kernel.half_width
            kinks = np.r_[kinks, sample.data - reach, sample.data, sample.data + reach]
            # The linear correction begins where the kernel meets a bound.
            kinks = np.r_[kinks, [reach, 1 - reach]] if "linear" in self.space.boundary else kinks
        return self.space.quadrature(kinks)

    def changed(self, change, sample, queries):
        change = change._replace(**{name: Change._field_defaults[name] for name in self.exempt})
        space, sample, queries, factor = self.space.changed(change, sample, queries)
        return replace(self, space=space), change.of_rows(sample), queries, factor


def adaptive(data, **options):
    return ka.kde(data, adaptive=True, **options)


MAPPED = {"widths": (0.375, 0.75)}
SKEWED = {"widths": (0.1875, 0.5)}
CORRELATED = {"correlated": True, "rule": "normal-reference"}
# A beta density has no units to change, and behaves like a fractional power at 0 and 1.
BETA = {"exempt": ("units", "shift"), "kinks": tuple(special.expit(np.arange(-16, 17, 2)))}

CASES = {
    "gaussian": Case(box(LINE)),
    "epanechnikov": Case(box(LINE), "epanechnikov", rule="scott"),
    "biweight": Case(box(LINE), "biweight", rule="normal-reference", weighted=True),
    "triweight": Case(box(LINE), "triweight", rule="sheather-jones"),
    "triangular": Case(box(LINE), "triangular", weighted=True),
    "rectangular": Case(box(LINE), "rectangular"),
    "naive": Case(box(LINE), "rectangular", naive, rule=None, weighted=True),
    "reflect-above": Case(box(ABOVE), weighted=True),
    "reflect-below": Case(box(BELOW), "biweight"),
    "reflect-interval": Case(box(UNIT), widths=(0.0625, 4)),
    "reflect-interval-compact": Case(box(UNIT), "epanechnikov", widths=(0.0625, 2), weighted=True),
    "negative-half-line": Case(box((BELOW, NEGATIVE)), "triangular", weighted=True),
    "negative-interval": Case(box((UNIT, NEGATIVE)), widths=(0.0625, 2)),
    "adaptive": Case(box(UNIT), make=adaptive, widths=(0.125, 0.5), weighted=True),
    "linear-half-line": Case(box((ABOVE, "linear")), weighted=True),
    "linear-interval": Case(box((UNIT, "linear")), widths=(0.0625, 4), on_bounds=True),
    "linear-compact": Case(box((UNIT, "linear")), "epanechnikov", rule="sheather-jones"),
    "beta-kernel": Case(box((UNIT, "beta")), "beta", widths=(0.125, 2), rule="sheather-jones"),
    "beta-kernel-on-bounds": Case(box((UNIT, "beta")), "beta", **SKEWED, on_bounds=True),
    "gamma-kernel": Case(box((ABOVE, "gamma")), "gamma", **SKEWED, weighted=True),
    "gamma-kernel-on-bound": Case(box((BELOW, "gamma")), "gamma", **SKEWED, on_bounds=True),
    "periodic": Case(box((UNIT, PERIODIC)), widths=(0.0625, 2), weighted=True, on_bounds=True),
    "periodic-compact": Case(box((UNIT, PERIODIC)), "biweight", rule="sheather-jones"),
    "log": Case(box((ABOVE, "log")), **MAPPED, weighted=True),
    "logit": Case(box((UNIT, "logit")), **MAPPED, rule="scott"),
    "probit": Case(box((UNIT, "probit")), **MAPPED),
    "exponential": Case(box((UNIT, ka.Transform(stats.expon()))), **MAPPED, exempt=("mirror",)),
    "plane-correlated": Case(box(LINE, LINE), **CORRELATED, widths=(0.125, 0.5)),
    "box-correlated": Case(box(UNIT, ABOVE), **CORRELATED, widths=(0.125, 0.5), weighted=True),
    "box-mixed": Case(box((UNIT, NEGATIVE), (BELOW, "log")), widths=(0.25, 0.5)),
    "cylinder": Case(box((UNIT, PERIODIC), ABOVE), **CORRELATED, widths=(0.125, 0.5)),
    "box-linear": Case(
        box((UNIT, "linear"), (UNIT, PERIODIC)), widths=(0.125, 0.5), kinks=(0.125, 0.875)
    ),
    "box-beta-kernel": Case(box(*[(UNIT, "beta")] * 2), "beta", **SKEWED, on_bounds=True),
    "simplex-lebesgue": Case(Simplex(3, "lebesgue"), **MAPPED, **CORRELATED),
    "simplex-aitchison": Case(Simplex(3, "aitchison"), **MAPPED, weighted=True),
    "dirichlet-kernel": Case(Simplex(3, "lebesgue", True), "dirichlet", **SKEWED, weighted=True),
    "dirichlet-kernel-cv": Case(
        Simplex(2, "aitchison"), "dirichlet", **SKEWED, rule="likelihood-cv"
    ),
    "dirichlet-moments": Case(
        Simplex(3, "lebesgue"), None, dirichlet("moments"), rule=None, exempt=("units", "shift")
    ),
    "dirichlet-mle": Case(
        Simplex(2, "lebesgue"),
        None,
        dirichlet("mle"),
        rule=None,
        weighted=True,
        exempt=("units", "shift"),
    ),
    "beta-moments": Case(box((UNIT, "none")), None, beta("moments"), rule=None, **BETA),
    "beta-mle": Case(box((UNIT, "none")), None, beta("mle"), rule=None, weighted=True, **BETA),
    "mixture": Case(box(LINE), make=beta_and_kde, **BETA),
    "mixture-simplex": Case(Simplex(2, "lebesgue"), make=two_kdes, **MAPPED),
}
