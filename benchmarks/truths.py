"""Known densities for `benchmarks.accuracy`. docs/accuracy.md says which took part in tuning."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

SUPPORTS = {
    "line": None,
    "half-line": (0, None),
    "interval": (0, 1),
    "simplex": "simplex",
    "space": None,
}
N, B, G = stats.norm, stats.beta, stats.gamma


@dataclass
class Mixture:
    """Of (weight, distribution) pairs, each with SciPy's `rvs` and `pdf`."""

    parts: list

    def __post_init__(self):
        weights, self.distributions = zip(*self.parts, strict=True)
        self.weights = np.array(weights) / sum(weights)

    def rvs(self, size, random_state):
        draws = np.stack([d.rvs(size, random_state=random_state) for d in self.distributions])
        return draws[random_state.choice(len(draws), size, p=self.weights), np.arange(size)]

    def pdf(self, x):
        return self.weights @ [d.pdf(x) for d in self.distributions]


def cut_normal(mean, sd, upper=1.0):
    return stats.truncnorm(-mean / sd, (upper - mean) / sd, mean, sd)


def drawn(family, seed):
    """A density of one column with random parameters. The seed also picks its kind, in turn."""
    rng = np.random.default_rng([seed, len(family)])
    r = rng.uniform

    def spread(low, high):
        return np.exp(r(np.log(low), np.log(high)))

    def mixed(*parts):
        return Mixture([(r(0.25, 1), part) for part in parts])

    def gamma(mean, shape):
        return G(shape, scale=mean / shape)

    def peak(low, high):
        mean, size = r(0.15, 0.85), spread(low, high)
        return B(mean * size, (1 - mean) * size)

    kinds = {
        "line": [
            lambda: stats.t(spread(2, 30)),
            lambda: stats.skewnorm(r(-6, 6)),
            lambda: mixed(N(), N(r(0.5, 3), r(0.4, 1))),
            lambda: mixed(N(), N(r(2, 6), r(0.7, 1))),
            lambda: mixed(N(), N(r(-1, 1), spread(0.1, 0.5))),
            lambda: mixed(*(N(2 * k + r(-0.5, 0.5), r(0.3, 0.9)) for k in range(3))),
            lambda: mixed(N(), N(), *(N(r(-2, 2), spread(0.07, 0.4)) for _ in range(3))),
            lambda: stats.gennorm(spread(1, 4)),
            lambda: G(spread(3, 30)),
            lambda: mixed(stats.logistic(0, 0.6), stats.gumbel_l(r(-4, 4), r(0.4, 1))),
        ],
        "half-line": [
            lambda: G(spread(0.6, 10)),
            lambda: stats.weibull_min(spread(0.6, 5)),
            lambda: stats.lognorm(spread(0.25, 1.3)),
            lambda: cut_normal(r(-1, 2), 1, np.inf),
            lambda: stats.burr12(spread(0.9, 3), spread(1, 4)),
            lambda: mixed(stats.expon(), gamma(r(2, 6), spread(8, 60))),
            lambda: mixed(gamma(1, spread(0.7, 6)), gamma(r(2, 5), spread(5, 30))),
            lambda: mixed(stats.lognorm(r(0.3, 0.8)), stats.weibull_min(r(2, 6), scale=r(1, 5))),
            lambda: mixed(stats.halfnorm(), cut_normal(r(1, 4), r(0.2, 1), np.inf)),
            lambda: mixed(*(gamma(2.2**k, spread(2, 40)) for k in range(3))),
        ],
        "interval": [
            lambda: B(spread(0.6, 8), spread(0.6, 8)),
            lambda: cut_normal(r(-0.1, 1.1), spread(0.12, 0.5)),
            lambda: stats.triang(r()),
            lambda: mixed(B(r(1, 3), r(4, 12)), B(r(4, 12), r(1, 3))),
            lambda: mixed(B(1, 1), peak(10, 80)),
            lambda: mixed(B(r(0.5, 1), r(0.5, 3)), peak(10, 50)),
            lambda: stats.johnsonsb(r(-1, 1), spread(0.6, 2)),
            lambda: mixed(*(cut_normal(r(), spread(0.07, 0.3)) for _ in range(2))),
            lambda: mixed(*(peak(6, 60) for _ in range(3))),
            lambda: stats.trapezoid(r(0, 0.4), r(0.5, 1)),
        ],
    }[family]
    return kinds[seed % len(kinds)]()


#: Densities that no tuning has seen.
UNSEEN = {
    "line": {
        "raised cosine": stats.cosine(),
        "Moyal": stats.moyal(),
        "noncentral t": stats.nct(5, 1.5),
        "normal-inverse Gaussian": stats.norminvgauss(1.5, 0.5),
        "shoulder": Mixture([(7, N(20, 4)), (3, N(28, 3))]),
        "two triangles": Mixture([(3, stats.triang(0.5, 0, 4)), (2, stats.triang(0.3, 3, 3))]),
        "four peaks": Mixture([(5 - k, N(k, 0.25)) for k in range(4)]),
    },
    "half-line": {
        "Nakagami": stats.nakagami(0.8),
        "Rice": stats.rice(2),
        "Fréchet": stats.invweibull(3),
        "exponential power": stats.exponpow(1.2),
        "noncentral chi-square": stats.ncx2(2, 3),
        "early and late failures": Mixture(
            [(1, stats.weibull_min(0.8, scale=200)), (3, stats.weibull_min(4, scale=900))]
        ),
    },
    "interval": {
        "Argus": stats.argus(1),
        "cut Weibull": stats.truncweibull_min(1.6, 0, 2, scale=0.5),
        "cut Pareto": stats.truncpareto(1, 3, -0.5, 0.5),
        "arch": stats.anglit(0.5, 2 / np.pi),
        "tent on a floor": Mixture([(1, B(1, 1)), (2, stats.triang(0.5, 0.3, 0.6))]),
        "two poles, one peak": Mixture([(1, B(0.5, 0.8)), (1, B(20, 8))]),
    },
}


@dataclass
class Mapped:
    """The image of a distribution. `back` undoes `forth`, and gives |det| of its own Jacobian."""

    base: object
    forth: Callable
    back: Callable

    def rvs(self, size, random_state):
        return self.forth(self.base.rvs(size, random_state=random_state))

    def pdf(self, x):
        source, jacobian = self.back(x)
        return self.base.pdf(source) * jacobian


@dataclass
class Independent:
    columns: list

    def rvs(self, size, random_state):
        return np.column_stack([c.rvs(size, random_state=random_state) for c in self.columns])

    def pdf(self, x):
        return np.prod([c.pdf(v) for c, v in zip(self.columns, x.T, strict=True)], axis=0)


def bent(base, curve):
    """With a function of the first column added to the second."""

    def shift(x):
        return curve(x[:, :1]) * np.eye(x.shape[1])[1]

    return Mapped(base, lambda x: x + shift(x), lambda x: (x - shift(x), 1))


def from_log_ratios(base):
    return Mapped(
        base,
        lambda v: special.softmax(np.pad(v, [(0, 0), (0, 1)]), axis=1),
        lambda x: (np.log(x[:, :-1] / x[:, -1:]), 1 / x.prod(axis=1)),
    )


def dirichlet(*alpha):
    """SciPy's takes its points as columns."""
    return Mapped(stats.dirichlet(alpha), lambda x: x, lambda x: (x.T, 1))


UNSEEN["simplex"] = {
    "Dirichlet": dirichlet(4, 1.5, 0.9),
    "two Dirichlets, 4 parts": Mixture([(1, dirichlet(9, 4, 2, 2)), (2, dirichlet(2, 3, 6, 5))]),
    "heavy log-ratios": from_log_ratios(
        stats.multivariate_t([0.5, 0], [[0.5, 0.3], [0.3, 0.4]], 7)
    ),
    "skewed log-ratios": from_log_ratios(Independent([stats.gumbel_r(0, 0.6), G(3, -1, 0.4)])),
    "arc": from_log_ratios(bent(Independent([N(), N(-1, 0.35)]), np.cosh)),
}
UNSEEN["space"] = {
    "three clusters": Mixture(
        [(k + 1, stats.multivariate_normal([2 * k, k * k], [[1, r], [r, 1]]))
         for k, r in enumerate([0.7, 0, -0.6])]
    ),
    "S-curve": bent(Independent([N(), N(0, 0.4)]), lambda v: 2 * np.tanh(2 * v)),
    "skewed by flat": Independent([G(2.5), B(2, 2)]),
    "heavy tails, 3-D": stats.multivariate_t(np.zeros(3), 0.5 + 0.5 * np.eye(3), 6),
    "bent, 3-D": bent(Independent([N(), stats.logistic(0, 0.4), stats.gumbel_r()]), np.abs),
}  # fmt: skip


def cases(family):
    """By name. Tuning used only seeds from 1,000 up."""
    seeds = range(20 * (family not in ("simplex", "space")))
    return UNSEEN[family] | {f"drawn {seed}": drawn(family, seed) for seed in seeds}
