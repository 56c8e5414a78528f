"""Probabilities, quantiles, draws and summaries: closed forms, hard inputs, batches and JAX."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import TORCH64, without
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kdearray as ka

SLOW_ON_JAX = True
pytestmark = pytest.mark.usefixtures("quick_compilation")
RNG = np.random.default_rng(0)
PLANE = RNG.normal(size=(40, 2)) @ [[1, 0.8], [0, 0.6]]


def z(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


DATA = {
    "normal": RNG.normal(size=30_000),
    "flat": RNG.uniform(-3, 3, 30_000),
    "rounded": np.round(RNG.normal(size=30_000)),
    "cauchy": RNG.standard_cauchy(30_000),
    "clusters": RNG.normal(size=30_000) + 2000 * RNG.integers(-2, 3, 30_000),
}


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize("x", DATA.values(), ids=DATA)
@without("jax32")
def test_fast_tails_keep_their_relative_accuracy(xp, x, kernel):
    x, w, h = xp.rounded(x), xp.rounded(np.arange(len(x)) % 5), 0.125
    ends = x[w > 0].min(), x[w > 0].max()
    reach = (12 if xp.tolerance > 1e-6 else 30) * h
    q = xp.rounded(np.r_[x[:9000], *(np.linspace(e - reach, e + reach, 6000) for e in ends)])
    f, cdf = (
        ka.kde(xp.asarray(x), h, kernel=kernel, weights=xp.asarray(w)),
        getattr(ka.kernels, kernel).cdf,
    )
    for method, side in ((f.cdf, 1), (f.sf, -1)):
        expected = cdf(side * (q[::140, None] - x) / h) @ w / w.sum()
        tiny = 1e-36 if kernel == "gaussian" else 1e-5 * xp.tolerance
        assert_allclose(xp.to_numpy(method(xp.asarray(q)))[::140], expected, xp.tolerance, tiny)


@pytest.mark.parametrize(
    "options",
    [
        {"support": (0, 1)},
        {"support": (None, 1), "boundary": "negative-reflect"},
        {"support": ka.Periodic(0, 1), "kernel": "triangular"},
        {"support": ka.Periodic(0, 1)},
    ],
)
@without("jax64")
def test_fast_tails_fold_like_direct_ones(xp, options):
    x, q = np.random.default_rng(0).uniform(1e-3, 1 - 1e-3, size=(2, 4000))
    f = ka.kde(xp.asarray(x), 0.0625, **options)
    exact = ka.kde(xp.rounded(x), 0.0625, tolerance=0, **options)
    for name in ("cdf", "sf"):
        found = xp.to_numpy(getattr(f, name)(xp.asarray(q)))
        assert_allclose(
            found[:99], getattr(exact, name)(xp.rounded(q[:99])), atol=xp.tolerance / 10
        )


@pytest.mark.parametrize("x", DATA.values(), ids=DATA)
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_quantiles_of_hard_data(x, kernel):
    f, p = ka.kde(x, 0.05, kernel=kernel), np.r_[1e-12, 1e-6, RNG.random(5000), 1 - 1e-9]
    q = f.ppf(p)
    assert np.all(np.abs(f.cdf(q) - p) <= 2e-9 * p + 4 * np.spacing(np.abs(q)) * f.pdf(q))


@pytest.mark.parametrize("xp", ["numpy", "strict", "jax64", TORCH64], indirect=True)
def test_adaptive_tails_keep_their_relative_accuracy(xp):
    x, factors, q = z(200), np.linspace(0.5, 3, 200), np.linspace(-14, 14, 2000)
    f = ka.kde(xp.asarray(x), 0.25, adaptive=xp.asarray(factors))
    for method, side in ((f.cdf, 1), (f.sf, -1)):
        expected = stats.norm.cdf(side * (q[:, None] - x) / (0.25 * factors)).mean(axis=1)
        assert_allclose(xp.to_numpy(method(xp.asarray(q))), expected, 1e-9)


def test_quantiles_are_the_inverse_of_the_cdf():
    assert_allclose(ka.kde([0, 1, 5], 2).ppf([0.05, 0.95]), [-2.469, 7.085], atol=5e-4)
    assert ka.kde([0.0], 1).ppf(1e-300) == pytest.approx(stats.norm.ppf(1e-300))
    assert ka.Beta(0.01, 3).ppf(0.1) == pytest.approx(stats.beta.ppf(0.1, 0.01, 3), 1e-6, 0)
    assert_allclose(ka.naive([0, 10], 1).ppf([0.5 - 1e-8, 0.5 + 1e-8]), [1, 9], atol=1e-7)


def test_samples_agree_with_the_density_at_a_bound():
    f = ka.kde((np.arange(400) + 0.5) / 400, 0.15, support=(0, 1))
    assert np.mean(f.sample(100_000, 0) < 0.05) == pytest.approx(0.05, abs=0.003)


def test_a_level_is_that_of_a_normal_in_any_dimension():
    p = np.array([0.1, 0.5, 0.95])
    for d, close in ((1, 1e-4), (2, 2e-3), (3, 3e-3), (6, 5e-3)):
        f = ka.kde(np.zeros((1, d)), 2.0)
        squares = -2 * np.log(f.level(p) / f.pdf(np.zeros(d)))
        assert_allclose(stats.chi2.cdf(squares, d), p, atol=close)
        assert f.entropy() == pytest.approx(d * stats.norm.entropy(scale=2), abs=close)


def test_summaries_survive_an_outlier_and_a_heavy_tail():
    f = ka.kde(np.r_[z(50), 1e9], 0.3)
    assert_allclose(f.modes(), [0, 1e9], atol=1e-5)
    bulk = ka.kde(z(50), 0.3).entropy(), stats.norm.entropy(scale=0.3)
    assert f.entropy() == pytest.approx(np.dot(bulk, [50, 1]) / 51 + stats.entropy([50, 1]), 1e-6)
    g = ka.kde(RNG.standard_cauchy((3000, 2)), 0.1)
    assert np.mean(g.pdf(g.sample(40_000, 0)) > g.level(0.7)) == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize(
    ("dimension", "rho", "close"), [(2, 0.6, 1e-12), (2, -0.995, 1e-9), (4, 0.5, 1e-4)]
)
def test_boxes_under_a_correlated_kernel(dimension, rho, close):
    x, covariance = RNG.normal(size=(5, dimension)), 0.5 * (rho + (1 - rho) * np.eye(dimension))
    lower, upper = np.full(dimension, -0.7), np.linspace(0.5, 2, dimension)
    each = [
        stats.multivariate_normal(row, covariance, abseps=1e-6).cdf(upper, lower_limit=lower, rng=0)
        for row in x
    ]
    found = ka.kde(x, covariance=covariance).probability(lower, upper)
    assert found == pytest.approx(np.mean(each), abs=close)


def test_a_correlated_compact_kernel_goes_through_a_table():
    f = ka.kde(PLANE, kernel="biweight")
    draws = f.sample(200_000, 0)
    assert f.cdf([0.3, 0.1]) == pytest.approx(np.all(draws < [0.3, 0.1], axis=1).mean(), abs=4e-3)
    assert f.marginal(1).cdf(0.1) == pytest.approx(f.cdf([np.inf, 0.1]), abs=1e-5)
    assert_allclose(f.cov(), np.cov(draws.T), atol=0.02)


def test_a_far_condition_keeps_its_mass():
    wide = [(-60, None), (-60, None)]
    bounded, plain = (
        ka.kde(PLANE, covariance=[[0.1, 0.09], [0.09, 0.1]], support=s) for s in (wide, None)
    )
    a, b = (f.conditional({0: 12.0}) for f in (bounded, plain))
    assert_allclose(
        [a.mean(), a.cov(), a.ppf(0.3), a.entropy()],
        [b.mean(), b.cov(), b.ppf(0.3), b.entropy()],
        1e-6,
    )
    assert_allclose(a.modes(), b.modes(), atol=1e-5)
    assert ".conditional({0: 12})" in repr(a)


def test_columns_go_by_name():
    frame = pd.DataFrame(np.c_[PLANE, PLANE.sum(axis=1) ** 2], columns=["a", "b", "c"])
    f = ka.kde(frame)
    g = f.marginal(["c", "a"])
    assert g.names == ("c", "a")
    assert_allclose(g.pdf(frame), ka.kde(frame[["c", "a"]], covariance=g.covariance).pdf(frame))
    given = f.conditional({"b": 0.5, "c": 1})
    assert (given.names, given.mean().shape) == (("a",), ())
    assert given.pdf(0.2) == pytest.approx(f.pdf([0.2, 0.5, 1]) / f.marginal([1, 2]).pdf([0.5, 1]))
    assert ka.kde(frame["a"]).names == f.marginal("a").names == ("a",)


def test_a_mixture_is_conditioned_by_bayess_rule():
    f = ka.Mixture([ka.kde(PLANE), ka.kde(np.abs(PLANE), 0.3, support=(0, None))], [1, 2])
    for value in (0.5, -0.5):
        expected = f.pdf([value, 0.4]) / f.marginal(0).pdf(value)
        assert f.conditional({0: value}).pdf(0.4) == pytest.approx(expected)


def test_modes_and_intervals_of_two_bumps():
    f = ka.kde([-10.0, 10.0], 1, weights=[1, 1.5])
    assert_allclose(f.modes(), [10, -10], atol=1e-6)
    intervals = f.hdi(0.9)
    assert f.probability(*intervals.T).sum() == pytest.approx(0.9, abs=1e-4)
    assert_allclose(f.pdf(intervals), f.level(0.9), 1e-5)
    assert f.hdi(0.2).shape == (1, 2)
    assert_allclose(ka.Beta(0.5, 0.5).modes(), [0, 1])
    assert_allclose(ka.Beta(1, 3).hdi(0.875), [[0, 0.5]], atol=1e-4)
    assert ka.kde([0.0], 1, support=(-1, None), boundary="log").modes() == pytest.approx(
        np.exp(-1) - 1
    )


def test_modes_in_several_dimensions():
    corners = 10.0 * np.eye(4)
    f = ka.kde(np.r_[corners + 0.1, corners - 0.1], 1, weights=[1, 2, 3, 4] * 2)
    assert_allclose(f.modes(), corners[::-1], atol=1e-5)
    edge = ka.kde([[0.02, 0.5], [0.1, 0.5]], 0.2, support=(0, 1), boundary="linear")
    assert_allclose(edge.modes()[0, 0], 0, atol=1e-6)


METHODS = {
    "cdf": lambda f: f.cdf([-1.0, 0.25]),
    "probability": lambda f: f.probability(0.1, [0.2, 0.7]),
    "ppf": lambda f: f.ppf([0.1, 0.6]),
    "derivative": lambda f: f.derivative([0.1, 0.6], 2),
    "mean": lambda f: f.mean(),
    "cov": lambda f: f.cov(),
    "entropy": lambda f: f.entropy(),
    "level": lambda f: f.level(0.5),
    "modes": lambda f: f.modes()[..., :1, :],
    "hdi": lambda f: f.hdi(0.5)[..., :1, :],
}
OPTIONS = {
    "reflect": {"support": (0, 1)},
    "linear": {"support": (0, 1), "boundary": "linear"},
    "gamma": {"kernel": "gamma"},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_batch_is_its_members(method, options):
    x, w = np.random.default_rng(0).random((2, 2, 3, 9))
    w[..., 0], x[..., 0] = 0, np.nan
    h = np.linspace(0.1, 0.3, 6).reshape(2, 3, 1)
    batch = ka.kde(x[..., None], h, weights=w, **options)
    found = method(batch)
    for i in np.ndindex(2, 3):
        member = ka.kde(x[i][1:, None], h[i], weights=w[i][1:], **options)
        assert_allclose(found[i], method(member), 1e-6, 1e-9)
    assert batch.sample(5, 0).shape == (2, 3, 5, 1)


@pytest.mark.parametrize(
    ("size", "options"),
    [(30, {"support": (0, 1)}), (2000, {"kernel": "biweight"}), (30, OPTIONS["linear"])],
)
def test_queries_have_gradients_under_jit(x64, size, options):
    x, w = np.random.default_rng(0).uniform(0.1, 0.9, (2, size))

    def summary(h, x, w, q):
        f = ka.kde(x, h, weights=w, **options)
        return f.cdf(q).sum() + f.ppf(q[:3]).sum() + f.cov()

    point = (0.1, x, w, np.linspace(0.05, 0.95, size))
    found = jax.jit(jax.grad(summary, range(4)))(*point)
    for k, slope in enumerate(found):
        direction = np.cos(np.arange(slope.size)).reshape(slope.shape)
        up, down = (
            [p + s * direction if j == k else p for j, p in enumerate(point)] for s in (1e-5, -1e-5)
        )
        change = (summary(*up) - summary(*down)) / 2e-5
        assert np.sum(slope * direction) == pytest.approx(change, 1e-3, 1e-6)


def test_boxes_and_conditionals_have_gradients(x64):
    def summary(h):
        f = ka.kde(
            np.abs(PLANE), covariance=h * np.array([[1, 0.5], [0.5, 1]]), support=[(0, 4), None]
        )
        return (
            f.cdf([1.0, np.inf])
            + f.probability([0.2, 0.1], [1, 2])
            + f.conditional({0: 0.2}).mean()
        )

    assert jax.grad(summary)(0.2) == pytest.approx((summary(0.2001) - summary(0.1999)) / 2e-4, 1e-5)


def test_draws_on_jax():
    key, x = jax.random.key(0), jnp.asarray(z(50))

    def spread(h, weights=None):
        return jnp.var(ka.kde(x, h, weights=weights).sample(50_000, key))

    assert jax.jit(jax.grad(spread))(0.5) == pytest.approx(1, abs=0.05)
    with pytest.raises(ValueError, match="stop_gradient"):
        jax.grad(spread, 1)(0.5, jnp.ones(50))
    with pytest.raises(ValueError, match="stop_gradient"):
        jax.grad(lambda h: ka.kde(x, h).level(0.5))(0.5)
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda f: f.modes())(ka.kde(x, 0.5))
    f = ka.kde(z(50), 0.5)
    assert isinstance(f.sample(3, key), jax.Array)
    assert_array_equal(f.sample(3, key), f.sample(3, jax.random.PRNGKey(0)))
    assert len(np.unique(jax.vmap(lambda k: f.sample(2, k))(jax.random.split(key, 3)))) == 6
    assert np.isnan(jax.jit(f.ppf)(jnp.array([0.5, 2.0]))[1])


@without("jax64")
def test_seeds_and_sizes(xp):
    f, generator = (
        ka.kde(xp.asarray(z(9)), 0.5, weights=xp.asarray(np.arange(9))),
        np.random.default_rng(5),
    )
    draws = [xp.to_numpy(f.sample(4, seed)) for seed in (5, generator, generator, None)]
    assert_array_equal(draws[0], draws[1])
    assert len(np.unique(draws)) == 12
    assert (
        f.sample(0, 1).shape == f.cdf(xp.asarray([])).shape == f.ppf(xp.asarray([])).shape == (0,)
    )


def test_missing_queries_spoil_only_themselves():
    f = ka.kde(np.abs(z(9)), 0.5, support=(0, None))
    for method in (f.cdf, f.sf, f.ppf, f.level, f.derivative, lambda q: f.probability(0, q)):
        assert_array_equal(np.isnan(method([0.5, np.nan])), [False, True])


LINE, SIMPLEX = ka.kde(z(9), 0.5), ka.kde(np.exp(PLANE), 0.5, support="simplex")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LINE.ppf(95), "divide by 100"),
        (lambda: LINE.probability(1, 0), "lower corner first"),
        (lambda: LINE.sample(2.5), "whole number"),
        (lambda: LINE.sample(10**10), "the limit is"),
        (lambda: LINE.sample(2, "seed"), "JAX key"),
        (lambda: LINE.derivative(0, 0), "1, 2, 3 or 4"),
        (lambda: LINE.conditional({0: 1}), "fixes every column"),
        (lambda: LINE.band(0, 95), "between 0 and 1"),
        (lambda: ka.kde(PLANE).ppf(0.5), "one dimension"),
        (lambda: ka.kde(PLANE).hdi(), "one dimension"),
        (lambda: ka.kde(PLANE).marginal([2]), "no column 2"),
        (lambda: ka.kde(PLANE).marginal([0, -2]), "only once"),
        (lambda: ka.kde(PLANE, 1, kernel="biweight").conditional({0: 50}), "zero at the condition"),
        (lambda: ka.kde(PLANE, 1, support=(-9, 9)).conditional({0: 50}), "zero at the condition"),
        (lambda: ka.kde(PLANE, 1, kernel="rectangular").modes(), "flat"),
        (lambda: SIMPLEX.cdf([1, 1]), "on the simplex"),
    ],
)
def test_requests_without_a_meaning_say_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_bands_cover_the_truth_about_as_often_as_stated():
    q, hits = np.array([-1.5, 0, 0.7]), []
    for seed in range(60):
        f = ka.kde(np.random.default_rng(seed).normal(size=300), "silverman")
        lower, upper = f.band(q, 0.8, resamples=40, seed=seed)
        assert np.all((lower <= f.pdf(q)) & (f.pdf(q) <= upper))
        hits.append((lower < stats.norm.pdf(q)) & (stats.norm.pdf(q) < upper))
    assert 0.7 < np.mean(hits) < 0.92


@without("jax64")
def test_a_simultaneous_band_is_wider_and_shows_progress(xp, capsys):
    f, q = ka.kde(xp.asarray(z(200)), 0.3), xp.asarray(np.linspace(-2, 2, 30))
    lower, upper = map(xp.to_numpy, f.band(q, resamples=50))
    assert capsys.readouterr().err == ""
    least, most = map(xp.to_numpy, f.band(q, resamples=50, simultaneous=True, progress=True))
    assert np.all((least >= 0) & (least < lower) & (upper < most))
    assert "100/100" in capsys.readouterr().err


@without("jax64")
def test_cross_validation_shows_progress(xp, capsys):
    x = xp.asarray(z(30) ** 3)
    f = ka.kde(x, "likelihood-cv", progress=True)
    assert "cross-validation" in capsys.readouterr().err
    assert xp.to_numpy(f.bandwidth) == pytest.approx(
        ka.kde(z(30) ** 3, "likelihood-cv").bandwidth, 1e-3
    )


@without("jax64")
def test_every_kind_pickles(xp):
    x = xp.asarray(stats.norm.cdf(PLANE))
    plane = ka.kde(x, 0.2, support=[(0, 1), ka.Periodic(0, 1)], boundary="linear")
    for f in (plane.conditional({1: 0.5}), ka.kde(x[:, 0], 0.2, kernel="beta")):
        copy = pickle.loads(pickle.dumps(f))
        assert_array_equal(xp.to_numpy(copy.pdf(x[:, 1])), xp.to_numpy(f.pdf(x[:, 1])))
