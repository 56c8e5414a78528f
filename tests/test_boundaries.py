"""The linear correction, beta and gamma kernels and periodic axes, against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import kdearray as ka

SLOW_ON_JAX = True
X = np.array([0.0, 0.03125, 0.125, 0.15625, 0.375, 0.5, 0.8125, 1.0])
W = np.array([1.0, 2, 1, 3, 1, 2, 1, 2])
Q = np.array([0.0, 2.0**-10, 0.0625, 0.25, 0.6875, 0.96875, 1.0])
CIRCLE = ka.Periodic(0, 360)


def normalised(shape, lo, hi, points=()):
    mass = integrate.quad(shape, lo, hi, points=points or None, epsabs=0, epsrel=1e-11, limit=500)[
        0
    ]
    return np.vectorize(lambda q: shape(q) / mass)


def jones_foster(x, w, h, kernel, lo, hi):
    def shape(q):
        u = (q - x) / h
        s0, s1 = (np.average(u**k * kernel.pdf(u), weights=w) / h for k in (0, 1))
        ends = (
            max((q - hi) / h, -min(kernel.half_width, 12)),
            min((q - lo) / h, kernel.half_width, 12),
        )
        t, v = special.roots_legendre(80)
        t, v = ends[0] + (t + 1) * np.ptp(ends) / 2, v * np.ptp(ends) / 2
        a0, a1, a2 = (v @ (t**k * kernel.pdf(t)) for k in range(3))
        j, c = (a2 * s0 - a1 * s1) / (a0 * a2 - a1**2), s0 / a0
        return c * np.exp(j / c - 1) if c else 0.0

    return shape


@pytest.mark.parametrize(
    ("kernel", "h", "hi"),
    [
        ("gaussian", 0.125, 1),
        ("gaussian", 32, 1),
        ("gaussian", 0.25, np.inf),
        ("biweight", 0.125, 1),
    ],
)
def test_linear_is_jones_and_fosters_estimate(xp, kernel, h, hi):
    shape = jones_foster(X, W, h, getattr(ka.kernels, kernel), 0, hi)
    kinks = np.clip(np.r_[X - h * 7**0.5, X + h * 7**0.5], 0, 1)
    expected = normalised(shape, 0, min(hi, 4), tuple(kinks))(Q)
    options = {"kernel": kernel, "support": (0, hi), "boundary": "linear"}
    f = ka.kde(xp.asarray(X), h, weights=xp.asarray(W), **options)
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(Q))), expected, xp.tolerance)


def test_linear_follows_a_slope_at_the_bound_where_reflection_cannot():
    x = stats.expon.ppf((np.arange(20_000) + 0.5) / 20_000)
    linear, mirrored = (ka.kde(x, 0.15, support=(0, None), boundary=b) for b in ("linear", None))
    assert linear.pdf(0) == pytest.approx(1, abs=0.03)
    assert mirrored.pdf(0) < 0.9


@pytest.mark.parametrize("hi", [30, None])
def test_linear_keeps_its_far_tail(hi):
    f = ka.kde([1, 2, 3.0], 0.5, support=(0, hi), boundary="linear")
    assert f.sf(9) == pytest.approx(integrate.quad(f.pdf, 9, 12, epsabs=0)[0], 1e-6, 0)


def test_linear_takes_three_mixed_axes():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=30), rng.beta(1, 2, 30), rng.uniform(0, 360, 30)]
    f = ka.kde(x, [0.6, 0.2, 50], support=[None, (0, 1), CIRCLE], boundary="linear")
    axes, values = f.grid((41, 81, 13), [(-7, 7), (0, 1), (0, 360)], tolerance=0)
    for axis in reversed(axes):
        rule = integrate.simpson if len(axis) == 81 else integrate.trapezoid
        values = rule(values, axis)
    assert values == pytest.approx(1, abs=1e-5)


def chen(kernel, x, w, b):
    def shape(q):
        if kernel == "gamma":
            each = np.where(
                x > 0, stats.gamma.pdf(x, q / b + 1, scale=b), stats.expon.pdf(q, scale=b)
            )
        else:
            each = stats.beta.pdf(x, q / b + 1, (1 - q) / b + 1)
            each = np.where(x % 1 > 0, each, stats.beta.pdf(q, 1 + x / b, 1 + (1 - x) / b))
        return np.average(each, weights=w)

    return shape


@pytest.mark.parametrize("h", [2.0**-6, 0.25, 2])
@pytest.mark.parametrize("kernel", ["beta", "gamma"])
def test_asymmetric_kernels_are_chens(xp, kernel, h):
    hi = 1 if kernel == "beta" else 2 + 60 * h * h
    shape = chen(kernel, X, W, h * h)
    queries = np.clip(X + np.array([[0], [h * h], [-h / 8]]), 0, 1)
    expected = normalised(shape, 0, hi, (*X, 30 * h * h, 1 - 30 * h * h))(queries)
    f = ka.kde(xp.asarray(X), h, kernel=kernel, weights=xp.asarray(W))
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(queries))), expected, xp.tolerance)


@pytest.mark.parametrize("kernel", ["beta", "gamma"])
def test_asymmetric_kernels_agree_between_products_and_pairs(kernel):
    x, q = np.random.default_rng(0).beta(0.5, 3, size=(2, 700))
    f = ka.kde(x, 0.02, kernel=kernel)
    assert_allclose(f.logpdf(q), f.replace(tolerance=0).logpdf(q), atol=1e-9)


@pytest.mark.parametrize("kernel", ["beta", "gamma"])
def test_asymmetric_kernels_select_in_their_working_coordinates(kernel):
    x = np.random.default_rng(0).beta(1, 3, 300)
    z, hi = (2 * np.arcsin(x**0.5), np.pi) if kernel == "beta" else (2 * x**0.5, None)
    assert ka.kde([0, 0.3], 0.3, kernel=kernel).centres[0] == 0
    f = ka.kde(x, kernel=kernel)
    assert_allclose(f.centres[:, 0], z)
    assert f.bandwidth == pytest.approx(ka.kde(z, support=(0, hi)).bandwidth)


METHODS = {
    "linear": {"support": (0, 1), "boundary": "linear"},
    "beta": {"kernel": "beta"},
    "gamma": {"kernel": "gamma"},
    "periodic": {"support": ka.Periodic(0, 1)},
}
every_method = pytest.mark.parametrize("options", METHODS.values(), ids=METHODS)


@every_method
def test_data_on_a_bound_keeps_its_mass(options):
    f = ka.kde([0.0, 0.5], 0.03, weights=[3, 7], **options)
    near = 1 - f.probability(0.25, 0.75)
    # A local line through a lone point on the bound is steep, and holds more than the point.
    assert 0.3 - 1e-3 < near < (0.5 if "boundary" in options else 0.301)


@every_method
def test_leaving_one_out_is_fitting_again(xp, options):
    expected = [
        ka.kde(np.delete(X, i), 0.25, weights=np.delete(W, i), **options).logpdf(X[i])
        for i in range(len(X))
    ]
    f = ka.kde(xp.asarray(X), 0.25, weights=xp.asarray(W), **options)
    assert_allclose(xp.to_numpy(f.loo_logpdf()), expected, atol=xp.tolerance)


@every_method
@pytest.mark.parametrize("name", ["likelihood", "least_squares"])
def test_cross_validation_finds_a_minimum(options, name):
    x = np.random.default_rng(1).beta(2, 6, 150)
    f, loss = (
        ka.kde(x, getattr(ka.bandwidth, f"{name}_cv"), **options),
        getattr(ka.bandwidth, f"{name}_loss"),
    )
    assert all(loss(f) < loss(f.replace(bandwidth=k * f.bandwidth)) for k in (0.99, 1.01))


@every_method
def test_gradients_match_differences(x64, options):
    def score(h, x, w):
        return ka.kde(x, h, weights=w, **options).logpdf(Q).sum()

    point = (0.2, X.clip(0.01, 0.99), W)
    found = jax.grad(score, (0, 1, 2))(*map(jnp.asarray, point))
    for k, direction in enumerate((1.0, np.cos(np.arange(8)), np.sin(np.arange(8)))):
        up, down = (
            [p + s * direction if j == k else p for j, p in enumerate(point)] for s in (1e-6, -1e-6)
        )
        assert np.sum(found[k] * direction) == pytest.approx(
            (score(*up) - score(*down)) / 2e-6, 1e-5
        )
    assert np.isfinite(jax.grad(score)(0.2, jnp.asarray(X), jnp.asarray(W)))


@pytest.mark.parametrize(
    ("kernel", "h", "n"), [("gaussian", 8, 3000), ("gaussian", 200, 9), ("triweight", 150, 900)]
)
def test_a_periodic_axis_wraps_the_kernel(xp, kernel, h, n):
    rng = np.random.default_rng(0)
    x, q = np.round(rng.normal(0, 40, n) * 8) / 8, np.arange(-400.0, 800, 3)
    apart = (q[:, None] - x + 180) % 360 - 180
    profile = getattr(ka.kernels, kernel).pdf
    expected = sum(profile((apart + 360 * k) / h).mean(axis=1) / h for k in range(-6, 7))
    f = ka.kde(xp.asarray(x), h, kernel=kernel, support=CIRCLE)
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(q))), expected, xp.tolerance)


def test_many_periodic_axes_fold_one_at_a_time():
    x, q = np.random.default_rng(0).uniform(0, 360, size=(2, 20, 12))
    apart = q[:, None] - x + 360 * np.arange(-3, 4)[:, None, None, None]
    expected = stats.norm.pdf(apart, scale=40).sum(axis=0).prod(axis=-1).mean(axis=-1)
    assert_allclose(ka.kde(x, 40, support=CIRCLE).pdf(q), expected, 1e-9)


@pytest.mark.parametrize(
    "selector",
    ["silverman", "sheather-jones", "plug-in", "isj", "likelihood-cv", "least-squares-cv"],
)
def test_turning_a_periodic_axis_changes_no_bandwidth(selector):
    x = np.degrees(np.random.default_rng(0).vonmises(0, 4, 300))
    fits = [ka.kde(x + turn, selector, support=CIRCLE) for turn in (0, 180, 777)]
    assert_allclose([f.bandwidth for f in fits], ka.kde(x, selector).bandwidth, rtol=0.02)
    assert_allclose([f.bandwidth for f in fits], fits[0].bandwidth, rtol=1e-6)
    assert_allclose(fits[2].pdf(x + 777), fits[0].pdf(x), rtol=1e-5)


def test_queries_on_a_circle_cross_the_join():
    f = ka.kde([355.0, 5.0], 10, support=CIRCLE)
    expected = stats.norm.cdf(1.5) - stats.norm.cdf(-0.5)
    assert_allclose(f.probability([350, -10, 710], [10, 10, 730]), expected)
    assert_allclose(f.probability([0, -np.inf, 30], [360, np.inf, 30]), [1, 1, 0], atol=1e-15)
    assert np.cos(np.radians([f.mean(), *f.modes()])) == pytest.approx(1)
    assert f.cov() == pytest.approx(125)
    assert_allclose(f.hdi(expected), [[350, 10]], atol=2e-3)
    assert f.support == CIRCLE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "beta", "support": (0, None)}, r"support such as \(0, 1\)"),
        ({"kernel": "gamma", "support": (0, 1)}, r"support such as \(0, None\)"),
        ({"kernel": "beta", "boundary": "reflect"}, "Leave out `boundary`"),
        ({"kernel": "beta", "adaptive": True}, "one bandwidth for all rows"),
        ({"kernel": "beta", "covariance": [[1, 0.5], [0.5, 1]]}, "correlated"),
        (
            {"support": (0, 1), "boundary": "linear", "covariance": [[1, 0.5], [0.5, 1]]},
            "correlated",
        ),
        ({"boundary": "linear"}, "needs a bound"),
        ({"support": CIRCLE, "boundary": "linear"}, "periodic axis has no bound"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        ka.kde(np.c_[X, X[::-1] ** 2], **options)


def test_limits_are_stated():
    with pytest.raises(ValueError, match="at most 3 columns"):
        ka.kde(np.zeros((9, 4)), 0.1, support=(0, 1), boundary="linear")
    with pytest.raises(ValueError, match="two finite ends"):
        ka.Periodic(0, None)
    with pytest.raises(ValueError, match="Call `kde` again"):
        ka.kde(X, 0.1, kernel="beta").replace(kernel="gaussian")
