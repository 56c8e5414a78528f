"""Every public function at three sizes, through each interface, first calls included.

    python -m benchmarks.everything [name ...] [--sizes 100 10000] [--numpy]

Each line ends with the slowest warm time over that of a default fit and `pdf` of the same size and
dimension on NumPy, which stands for the sums that any method needs.
"""

import argparse
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

import kdearray as ka

from .harness import timed


class Call(NamedTuple):
    data: str
    run: Any
    #: Quadratic work stops at this size.
    most: float = np.inf
    jits: bool = True


@functools.cache
def samples(size):
    """Skewed, with two modes and a long tail. The second half of each are the queries."""
    rng = np.random.default_rng(9)
    skewed = rng.gamma(3, size=(2, size, 5)) + 6 * (rng.uniform(size=(2, size, 1)) < 0.3)
    return {
        "line": skewed[..., 0],
        "share": 1 - np.exp(-skewed[..., 0] / 5),
        "plane": skewed[..., :2],
        "space": skewed[..., :3],
        "5-d": skewed,
        "parts": skewed[..., :3] / skewed[..., :3].sum(axis=-1, keepdims=True),
    }


def pdf(data, most=np.inf, **options):
    return Call(data, lambda x, q: ka.kde(x, **options).pdf(q), most)


def method(data, use, most=np.inf, jits=True, **options):
    return Call(data, lambda x, q: use(ka.kde(x, **options), q), most, jits)


SELECTORS = (
    "silverman",
    "normal-reference",
    "sheather-jones",
    "plug-in",
    "isj",
    "least-squares-cv",
    "likelihood-cv",
)
UNIT, SIMPLEX = {"support": (0, 1)}, {"support": "simplex"}
CALLS = {
    **{f"pdf {name}": pdf(name) for name in ("line", "plane", "space")},
    "pdf 5-d": pdf("5-d", 1e4),
    "pdf parts": pdf("parts", **SIMPLEX),
    **{
        name: pdf("share", boundary=name, **UNIT)
        for name in ("reflect", "negative-reflect", "linear", "probit")
    },
    "periodic": pdf("share", support=ka.Periodic(0, 1)),
    "biweight": pdf("line", kernel="biweight"),
    "biweight plane": pdf("plane", 1e4, kernel="biweight"),
    "naive": Call("line", lambda x, q: ka.naive(x, 0.2).pdf(q)),
    "adaptive": pdf("line", 1e4, adaptive=True),
    "beta kernel": pdf("share", 1e4, kernel="beta"),
    "gamma kernel": pdf("line", 1e4, kernel="gamma"),
    "dirichlet kernel": pdf("parts", 1e4, kernel="dirichlet"),
    **{name: method("line", lambda f, _: f.bandwidth, bandwidth=name) for name in SELECTORS},
    "grid": method("line", lambda f, _: f.grid(512)[1]),
    "grid plane": method("plane", lambda f, _: f.grid(128)[1]),
    "cdf": method("line", lambda f, q: f.cdf(q)),
    "cdf plane": method("plane", lambda f, q: f.cdf(q[:100]), 1e4),
    "ppf": method("share", lambda f, q: f.ppf(q), **UNIT),
    "probability": method("line", lambda f, q: f.probability(q, q + 1)),
    "derivative": method("line", lambda f, q: f.derivative(q)),
    "sample": method("plane", lambda f, q: f.sample(len(q), 0)),
    "loo_logpdf": method("line", lambda f, _: f.loo_logpdf()),
    "least_squares_loss": method("line", lambda f, _: ka.bandwidth.least_squares_loss(f)),
    "outlier_scores": method("plane", lambda f, _: f.outlier_scores()),
    "band": method("line", lambda f, q: f.band(q[:100])[0]),
    **{
        f"{name} {data}": method(data, lambda f, _, name=name: getattr(f, name)(), jits=jits)
        for name, jits in {"mean": True, "cov": True, "entropy": True, "modes": False}.items()
        for data in ("line", "plane")
    },
    "level": method("plane", lambda f, _: f.level(0.9)),
    "hdi": method("line", lambda f, _: f.hdi(), jits=False),
    "marginal": method("plane", lambda f, q: f.marginal(0).pdf(q[:, 0])),
    "conditional": method("plane", lambda f, q: f.conditional({0: 3.0}).pdf(q[:, 1])),
    "subcomposition": method(
        "parts", lambda f, q: f.subcomposition([0, 1]).pdf(q[:, :2]), **SIMPLEX
    ),
    "part": method("parts", lambda f, q: f.part(0).pdf(q[:, 0]), **SIMPLEX),
    "log_ratio": method("parts", lambda f, q: f.log_ratio(0, 1).pdf(q[:, 0]), **SIMPLEX),
    "ilr": Call("parts", lambda x, _: ka.simplex.ilr(x)),
    "Beta.fit": Call("share", lambda x, q: ka.Beta.fit(x, method="mle").pdf(q)),
    "Dirichlet.fit": Call("parts", lambda x, q: ka.Dirichlet.fit(x).pdf(q)),
    "estimate line": Call("line", lambda x, q: ka.estimate(x).pdf(q)),
    "estimate parts": Call("parts", lambda x, q: ka.estimate(x, "simplex").pdf(q), 1e4),
}


def first_and_warm(function, *arrays):
    first = timed(lambda: function(*arrays))[0]
    return first, min(timed(lambda: function(*arrays))[0] for _ in range(1 if first > 1 else 3))


@functools.cache
def yardstick(data, size):
    call = CALLS[f"pdf {'line' if data == 'share' else data}"]
    return first_and_warm(call.run, *samples(size)[data])[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the rows whose names start with these")
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 10_000, 1_000_000])
    parser.add_argument("--numpy", action="store_true", help="leave JAX out")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"{'warm ms (first call, s)':30}{'NumPy':>17}{'JAX, eager':>17}{'JAX, jit':>17}    gap")
    for name, call in CALLS.items():
        for size in options.sizes:
            if size > call.most or not name.startswith(tuple(options.names) or ""):
                continue
            arrays = tuple(samples(size)[call.data])
            times = [first_and_warm(call.run, *arrays)]
            functions = [] if options.numpy else [call.run, jax.jit(call.run)][: 1 + call.jits]
            for function in functions:
                jax.clear_caches()
                times.append(first_and_warm(function, *jax.device_put(arrays)))
            cells = "".join(f"{1e3 * warm:10,.1f} ({first:4.1f})" for first, warm in times)
            gap = max(warm for _, warm in times) / yardstick(call.data, size)
            print(f"{name:21}{size:9,}{cells:51}{gap:7.1f}", flush=True)


if __name__ == "__main__":
    main()
