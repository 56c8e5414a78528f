"""Every public method on GPU arrays, against NumPy's float64 on the same numbers."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from conftest import ON_GPU
from numpy.testing import assert_allclose

import kdearray as ka

AS_USERS_CALL = True
pytestmark = pytest.mark.parametrize("xp", ON_GPU, indirect=True)

UNIT, SIMPLEX = {"support": (0, 1)}, {"support": "simplex"}
QUERY_COUNT = 200


class Call(NamedTuple):
    data: str
    run: Callable
    size: int = 600
    #: The error allowed, as a fraction of the largest value, in float32 and in float64.
    tolerances: tuple[float, float] = (3e-4, 1e-7)


def sample_data(name, size):
    """Skewed, with two modes and a long tail."""
    rng = np.random.default_rng(9)
    skewed = rng.gamma(3, size=(size, 8)) + 6 * (rng.uniform(size=(size, 1)) < 0.3)
    unit = 1 - np.exp(-skewed / 5)
    samples = {"line": skewed[:, 0], "unit": unit[:, 0], "square": unit[:, :2]}
    samples |= {"plane": skewed[:, :2], "space": skewed[:, :3], "8d": skewed}
    samples |= {"parts": skewed[:, :3], "counts": np.floor(skewed[:, :3] / 2) + np.eye(3)[0]}
    samples |= {"atoms": np.clip(1.3 * unit[:, 0] - 0.2, 0, 1), "rounded": skewed[:, 0].round()}
    return samples[name]


def call_method(data, use, size=600, tolerances=Call._field_defaults["tolerances"], **options):
    return Call(data, lambda x, q: use(ka.kde(x, **options), q), size, tolerances)


def call_pdf(data, size=600, **options):
    return call_method(data, lambda f, q: f.pdf(q), size, **options)


def call_at_data(data, size, **options):
    """As many queries as rows, which is what takes the linear engines."""
    return Call(data, lambda x, _: ka.kde(x, **options).pdf(x), size)


def summarise_draws(f, _):
    return f.sample(20_000, 0).mean(0)


def estimate_pdf(data, **options):
    return Call(data, lambda x, q: ka.estimate(x, **options).pdf(q), tolerances=(3e-2, 1e-4))


# An optimum is only as precise as the square root of its loss. Draws differ between libraries.
SEARCHED, RANDOM = {"tolerances": (1e-2, 1e-5)}, {"tolerances": (0.05, 0.05)}
SELECTORS = ["silverman", "scott", "normal-reference", "sheather-jones", "plug-in", "isj"]
CALLS = {
    **{f"pdf-{name}": call_pdf(name) for name in ("line", "rounded", "8d")},
    **{f"pdf-{name}": call_pdf(name, **SEARCHED) for name in ("plane", "space")},
    "series": call_at_data("line", 400_000),
    "series-reflect": call_at_data("unit", 400_000, **UNIT),
    "lattice": call_at_data("plane", 400_000, bandwidth=0.3),
    "running-sums": call_at_data("line", 200_000, kernel="biweight", bandwidth=0.2),
    "neighbours": call_at_data("plane", 30_000, kernel="biweight", bandwidth=0.05),
    "weights": Call("line", lambda x, q: ka.kde(x, weights=x).logpdf(q)),
    "batch": Call("line", lambda x, q: ka.kde(x.reshape(4, -1, 1)).pdf(q)),
    **{name: call_pdf("unit", boundary=name, **UNIT) for name in ("linear", "probit")},
    "periodic": call_pdf("unit", support=ka.Periodic(0, 1)),
    "square": call_pdf("square", support=[(0, 1)] * 2, **SEARCHED),
    "naive": Call("rounded", lambda x, q: ka.naive(x, 1.5).pdf(q)),
    "adaptive": call_pdf("line", adaptive=True),
    "atoms": call_method("atoms", lambda f, q: f.cdf(q), atoms=True, **UNIT),
    "beta-kernel": call_pdf("unit", kernel="beta"),
    "gamma-kernel": call_pdf("line", kernel="gamma"),
    "dirichlet-kernel": call_pdf("parts", kernel="dirichlet", **SEARCHED),
    **{
        f"zeros-{name}": call_pdf("counts", support=ka.Simplex(zeros=name), bandwidth=0.4)
        for name in ("replace", "counts", "faces")
    },
    **{name: call_method("line", lambda f, _: f.bandwidth, bandwidth=name) for name in SELECTORS},
    **{
        name: call_method("line", lambda f, _: f.bandwidth, bandwidth=name, **SEARCHED)
        for name in ("least-squares-cv", "likelihood-cv")
    },
    **{
        name: call_method("plane", lambda f, _, name=name: getattr(f, name), bandwidth=0.5)
        for name in ("data", "centres", "weights", "covariance")
    },
    "replace": call_method("line", lambda f, q: f.replace(bandwidth=1, kernel="triweight").pdf(q)),
    "pickle": call_method("line", lambda f, q: pickle.loads(pickle.dumps(f)).pdf(q), bandwidth=1),
    **{
        f"grid-{name}": call_method(
            name, lambda f, _: f.grid(64, (0, 20))[1], 20_000, (2e-3, 2e-3), bandwidth=0.5
        )
        for name in ("line", "plane")
    },
    **{
        f"{name}-{data}": call_method(
            data, lambda f, q, name=name: getattr(f, name)(q), bandwidth=1
        )
        for name in ("cdf", "sf", "derivative")
        for data in ("line", "plane")
    },
    "ppf": call_method("unit", lambda f, q: f.ppf(q), bandwidth=0.05, **UNIT),
    "probability": call_method("plane", lambda f, q: f.probability(q, q + 1), bandwidth=1),
    "sample": call_method("plane", summarise_draws, bandwidth=1, **RANDOM),
    "sample-dirichlet": call_method(
        "parts", summarise_draws, kernel="dirichlet", bandwidth=0.2, **RANDOM
    ),
    "region_probability": call_method(
        "line", lambda f, _: f.region_probability(lambda x: x < 5)[0], bandwidth=1, **RANDOM
    ),
    "band": call_method("line", lambda f, q: f.band(q)[1], bandwidth=0.5, tolerances=(0.1, 0.1)),
    "loo_logpdf": call_method("8d", lambda f, _: f.loo_logpdf()),
    "outlier_scores": call_method(
        "plane", lambda f, _: f.outlier_scores(), bandwidth=1, tolerances=(2e-3, 1e-4)
    ),
    **{
        name: call_method(
            "plane", lambda f, _, name=name: getattr(ka.bandwidth, name)(f), bandwidth=1
        )
        for name in ("likelihood_loss", "least_squares_loss")
    },
    **{
        f"{name}-{data}": call_method(
            data, lambda f, _, name=name: getattr(f, name)(), bandwidth=1.5, tolerances=(1e-3, 1e-5)
        )
        for name in ("mean", "cov", "entropy", "modes")
        for data in ("line", "plane")
    },
    "level": call_method("plane", lambda f, _: f.level(0.9), bandwidth=1, **SEARCHED),
    "hdi": call_method("line", lambda f, _: f.hdi(), bandwidth=1, **SEARCHED),
    "marginal": call_method("plane", lambda f, q: f.marginal(0).pdf(q[:, 0]), bandwidth=1),
    "conditional": call_method(
        "plane", lambda f, q: f.conditional({0: 3.0}).pdf(q[:, 1]), bandwidth=1
    ),
    **{
        name: call_method("parts", use, bandwidth=0.3, **SIMPLEX, **SEARCHED)
        for name, use in {
            "subcomposition": lambda f, q: f.subcomposition([0, 1]).pdf(q[:, :2]),
            "amalgamate": lambda f, q: f.amalgamate([[0], [1, 2]]).pdf(q[:, :2]),
            "part": lambda f, q: f.part(0).cdf(q[:, 0] / 20),
            "log_ratio": lambda f, q: f.log_ratio(0, 1).pdf(q[:, 0] / 5),
        }.items()
    },
    "log-ratios": Call(
        "parts", lambda x, _: ka.simplex.clr(ka.simplex.ilr_inverse(ka.simplex.alr(x)))
    ),
    "balance": Call("parts", lambda x, _: ka.simplex.balance(ka.simplex.closure(x), [0], [1, 2])),
    "Beta.fit": Call("unit", lambda x, q: ka.Beta.fit(x, method="mle").ppf(q)),
    "Dirichlet.fit": Call("parts", lambda x, q: ka.Dirichlet.fit(x).pdf(q)),
    "Mixture": Call(
        "unit", lambda x, q: ka.Mixture([ka.Beta.fit(x), ka.kde(x, 0.1, **UNIT)], [1, 2]).cdf(q)
    ),
    "estimate-line": estimate_pdf("line"),
    "estimate-unit": estimate_pdf("unit", **UNIT),
    "estimate-parts": estimate_pdf("parts", **SIMPLEX),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_matches_numpy(xp, call):
    rows = xp.rounded(sample_data(call.data, call.size + QUERY_COUNT))
    x, q = rows[: call.size], rows[call.size :]
    # `to_numpy` checks that the result has stayed on the device.
    actual, expected = xp.to_numpy(call.run(xp.asarray(x), xp.asarray(q))), call.run(x, q)
    tolerance = call.tolerances[xp.dtype == np.float64]
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_host_methods(xp):
    from matplotlib.figure import Figure

    x = xp.rounded(sample_data("line", 600))
    f, expected = ka.kde(xp.asarray(x), 0.5), ka.kde(x, 0.5)
    assert repr(f) == repr(expected)
    assert_allclose(f.to(np).pdf(x), expected.pdf(x), xp.tolerance)
    errors = [ka.theory.mise(g, n=100, bandwidth=0.5) for g in (f, expected)]
    assert_allclose(*errors, 1e-4)
    actual_curve = f.plot(Figure().add_subplot()).lines[0]
    assert_allclose(actual_curve.get_ydata(), expected.pdf(actual_curve.get_xdata()), atol=1e-3)
