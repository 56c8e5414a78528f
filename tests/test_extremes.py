"""Extreme units, weights and sizes, awkward arrays, and threads. Each is right or a clear error."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import kdearray as ka

AS_USERS_CALL = True
SLOW_ON_JAX = True

X = np.random.default_rng(0).beta(2, 3, (300, 2)).astype(np.float32).astype(float)
Q = np.array([0.03125, 0.1875, 0.40625, 0.65625, 0.96875])


def single(x):
    return np.asarray(x, np.float32)


def assert_near(actual, expected, share):
    assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


# Derivatives


def polynomial_piece(f, q, order, width):
    """From a fit to `pdf` over a stretch that is too short to hold a kink."""
    t = np.cos(np.linspace(0, np.pi, 41))
    fit = np.polynomial.Chebyshev.fit(t, f.pdf(q + width * t), 10)
    assert_allclose(fit(t), f.pdf(q + width * t), atol=1e-13, rtol=0)
    return fit.deriv(order)(0) / width**order


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triweight", "triangular"])
@pytest.mark.parametrize(
    "options",
    [{"boundary": "linear"}, {"boundary": "logit"}, {"boundary": "probit", "adaptive": True}],
    ids=["linear", "logit", "adaptive"],
)
def test_derivatives_with_a_correction_or_a_map(kernel, options):
    def fit(x):
        return ka.kde(x, 0.25, kernel=kernel, support=(0, 1), tolerance=0, **options)

    x, q = np.array([0.0625, 0.25, 0.5, 0.875]), np.array([7, 26, 71, 109]) / 128
    for order in (1, 2, 3, 4):
        expected = [polynomial_piece(fit(x), point, order, 0.003) for point in q]
        assert_near(fit(x).derivative(q, order), expected, 1e-11 * 400**order / 50)
        assert_near(fit(single(x)).derivative(single(q), order), expected, 1e-3)


@pytest.mark.parametrize("boundary", ["linear", "logit"])
def test_second_derivatives_among_many_kinks(xp, boundary):
    def fit(x):
        return ka.kde(x, 0.125, kernel="epanechnikov", support=(0, 1), boundary=boundary)

    exact = fit(X[:, 0])
    expected = (exact.derivative(Q + 1e-7) - exact.derivative(Q - 1e-7)) / 2e-7
    found = fit(xp.asarray(X[:, 0])).derivative(xp.asarray(Q), 2)
    assert_near(xp.to_numpy(found), expected, max(10 * xp.tolerance, 1e-6))


def test_mixed_derivatives_with_a_correction_and_a_map():
    f = ka.kde(X, [0.125, 0.5], support=(0, 1), boundary=["linear", "logit"], tolerance=0)
    q, steps = np.c_[Q, Q[::-1]], 1e-6 * np.eye(2)[:, None, :]
    for order, lower in enumerate([f.pdf, f.derivative, lambda q: f.derivative(q, 2)], 1):
        expected = np.moveaxis(lower(q + steps) - lower(q - steps), 0, -1) / 2e-6
        assert_near(f.derivative(q, order), expected, 1e-6)


def test_high_derivatives_of_a_beta_density_in_float32():
    density = 280 * np.polynomial.Polynomial.fromroots([0, 0, 0, 1, 1, 1, 1])
    f = ka.Beta(single(4), single(5))
    for order in (2, 3, 4):
        assert f.derivative(single(Q), order).dtype == np.float32
        assert_near(f.derivative(single(Q), order), density.deriv(order)(Q), 1e-4)
    with pytest.raises(ValueError, match="up to order 2"):
        f.to(jnp).derivative(Q, 3)


# Bands and levels


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize(("dtype", "power"), [(float, 600), (np.float32, 100)])
def test_bands_follow_the_units(kernel, dtype, power):
    def band(unit):
        f = ka.kde((X[:40, 0] * unit).astype(dtype), unit / 32, kernel=kernel)
        q = (np.linspace(-0.25, 1.25, 49) * unit).astype(dtype)
        return np.array(f.band(q, resamples=10, simultaneous=True), float) * unit

    for unit in (2.0**power, 2.0**-power):
        assert_near(band(unit), band(1.0), 1e-3)


def test_a_band_has_no_pole_where_a_compact_kernel_ends():
    f = ka.kde([0.0, 0.5], 5**-0.5, kernel="epanechnikov")
    assert f.band(1.5 - np.geomspace(1e-12, 0.1, 12), resamples=20)[1].max() < f.pdf(0.25)


def test_a_band_is_zero_outside_the_support_in_float32():
    assert_array_equal(ka.kde(single(Q), 0.1, support=(0, 1)).band(single([-1, 2]), resamples=2), 0)


def test_band_gradients_where_the_density_is_zero(x64):
    def width(h):
        f = ka.kde(X[:10, 0], h, kernel="biweight")
        lower, upper = f.band(np.array([0.4, 1.05, 9]), seed=jax.random.key(0), resamples=5)
        return jnp.sum(upper - lower)

    slope = (width(0.125 + 1e-6) - width(0.125 - 1e-6)) / 2e-6
    assert_allclose(jax.grad(width)(0.125), slope, 1e-5)


def test_levels_beyond_the_range_of_floats():
    flat = ka.Dirichlet(np.ones(40, np.float32))
    assert_allclose(flat.level(0.5, log=True), special.gammaln(40), 1e-5)
    with pytest.raises(ValueError, match="log=True"):
        flat.level(0.5)


# Requests that cannot fit

VAST = np.broadcast_to(0.5, (10**6, 1))


@pytest.mark.parametrize(
    "request_",
    [
        lambda: ka.kde(np.eye(6), 1).grid(512),
        lambda: ka.kde(X, 1).grid(10**400),
        lambda: ka.kde(X, 1).sample(10**12),
        lambda: ka.kde(X, 1).region_probability(np.isfinite, 10**12),
        lambda: ka.kde(X, 1).band(X, resamples=10**12),
        lambda: ka.kde(np.eye(50), 1).derivative(np.zeros(50), 4),
        lambda: ka.kde(Q, 1).probability(VAST, VAST.T),
        lambda: ka.Beta(np.ones(10**5), 1).pdf(VAST),
        lambda: ka.Beta(np.ones(10**5), 1).ppf(VAST),
        lambda: ka.Beta(VAST, VAST.T),
    ],
)
def test_what_cannot_fit_is_refused_with_the_limit(request_):
    with pytest.raises(ValueError, match=r"the limit is [\d,]+|at most 3 axes"):
        request_()


# Beyond the range or the resolution of floats


@pytest.mark.parametrize(("dtype", "parts"), [(np.float32, 40), (float, 200)])
def test_dirichlet_densities_of_very_many_parts(dtype, parts):
    rows = np.random.default_rng(0).dirichlet(np.ones(parts), 5).astype(dtype)
    closed = rows.astype(float) / rows.astype(float).sum(axis=1, keepdims=True)
    terms = [stats.dirichlet(1 + 4 * row).logpdf(closed.T) for row in closed]
    expected = special.logsumexp(terms, axis=0) - np.log(5)
    assert_allclose(ka.kde(rows, 0.5, kernel="dirichlet").logpdf(rows), expected, 1e-5)
    assert_allclose(ka.Dirichlet(np.ones(parts, dtype)).logpdf(rows), special.gammaln(parts), 1e-5)


def test_dirichlet_shapes_far_below_one(xp):
    alpha = xp.rounded([1e-20, 1e-6, 2])
    f, peer = ka.Dirichlet(xp.asarray(alpha)), stats.dirichlet(alpha)
    q = np.array([[0.25, 0.25, 0.5], [2.0**-100, 0.5, 0.5]])
    assert_allclose(xp.to_numpy(f.logpdf(xp.asarray(q))), peer.logpdf(q.T), xp.tolerance / 10, 1e-5)
    assert_allclose(xp.to_numpy(f.mean()), peer.mean(), xp.tolerance)


@pytest.mark.parametrize(("dtype", "b"), [(np.float32, 1e6), (float, 1e20), (float, 1e200)])
def test_a_beta_density_of_trace_amounts(dtype, b):
    f, t = ka.Beta(np.asarray(1, dtype), np.asarray(b, dtype)), np.array([0.1, 1, 3])
    assert_allclose(f.sf((t / b).astype(dtype)), np.exp(-t), 1e-4)
    assert_allclose(f.pdf((t / b).astype(dtype)), b * np.exp(-t), 1e-4)


@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e8), (float, 1e20)])
def test_an_outlier_where_floats_cannot_resolve_the_kernel(dtype, far):
    x = np.r_[X[:49, 0], far]
    f = ka.kde(x.astype(dtype), 0.125, support=(-9, None))
    assert_allclose(f.mean(), x.mean(), 1e-4)
    assert_allclose(f.entropy(), ka.kde(np.r_[x[:-1], 10], 0.125).entropy(), atol=0.02)


@pytest.mark.parametrize("h", [8, 12])
def test_moments_of_wide_lognormal_kernels(h):
    f = ka.kde(Q, h, support=(0, None), boundary="log")
    assert_allclose(f.mean(), Q.mean() * np.exp(h**2 / 2))
    assert_allclose(f.cov(), np.mean(Q**2) * np.exp(2 * h**2) - f.mean() ** 2)


def test_queries_near_the_largest_float():
    far = np.array([1e100, 1e308, -1e308])
    assert_array_equal(ka.kde(single(Q), 0.1).pdf(far), 0)
    assert_array_equal(ka.kde(Q, 0.1, kernel="gamma").pdf(far), 0)
    assert_array_equal(ka.kde(Q, 0.1).derivative(far, 4), 0)


LINEAR = {"support": (0, 1), "boundary": "linear"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ka.kde(Q, 1e-310), "limits of its float type"),
        (lambda: ka.kde(Q, 1e308), "limits of its float type"),
        (lambda: ka.kde(Q, 1e-170, kernel="beta"), "limits of its float type"),
        (lambda: ka.kde(X, 1e-170, kernel="dirichlet"), "limits of its float type"),
        (lambda: ka.kde(single(Q * 1e-37)), "limits of its float type"),
        (lambda: ka.kde([-8e307, 0, 8e307]), "limits of its float type"),
        (lambda: ka.kde(Q, 1e150, **LINEAR), "wider than the interval"),
        (lambda: ka.kde(Q, 1e20, support=(0, None), boundary="negative-reflect"), "cancel"),
        (lambda: ka.kde(single(np.eye(2, 30)), 1, adaptive=[0.01, 1]), "heights span"),
        (lambda: ka.kde(X[:50], 1e-4, kernel="beta").mean(), "too many bandwidths"),
        (lambda: ka.kde(X[:50], 1e-4, **LINEAR).entropy(), "too many bandwidths"),
        (lambda: ka.kde(1e-160 * X, 1e-161, support=(0, 1), boundary="linear").pdf(X), "Rescale"),
        (lambda: ka.Dirichlet([1e308] * 3), "finite"),
        (lambda: ka.kde(1e150 * Q).to(jnp), "float32 cannot"),
        (lambda: ka.kde(1e-150 * Q).pdf(jnp.zeros(3)), "float32 cannot"),
        (lambda: ka.estimate(X, weights=np.r_[1e100, np.ones(299)]), "all the weight"),
        (lambda: ka.estimate(single(Q), weights=[1e9, 1, 1, 1, 1]), "all the weight"),
    ],
)
def test_what_floats_cannot_hold_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


# Units, weights and layouts of arrays


def on_interval(**options):
    return lambda x, w, unit: ka.kde(x, unit / 8, weights=w, support=(0, unit), **options)


KINDS = {
    "plain": lambda x, w, unit: ka.kde(x, unit / 8, weights=w),
    "naive": lambda x, w, unit: ka.naive(x, unit / 8, weights=w),
    "adaptive": on_interval(adaptive=True),
    "negative": on_interval(boundary="negative-reflect"),
    "linear": on_interval(boundary="linear", kernel="biweight"),
    "logit": lambda x, w, unit: ka.kde(x, 0.5, weights=w, support=(0, unit), boundary="logit"),
    "periodic": lambda x, w, unit: ka.kde(x, unit / 8, weights=w, support=ka.Periodic(0, unit)),
    "gamma": lambda x, w, unit: ka.kde(x, unit**0.5 / 4, weights=w, kernel="gamma"),
    "mixture": lambda x, w, unit: ka.Mixture([ka.kde(x, unit / k, weights=w) for k in (2, 8)]),
}


def answers(f, q, unit):
    scaled = [f.pdf(q) * unit, f.ppf(Q) / unit, f.mean() / unit, f.cov() / unit / unit]
    logs = [f.logpdf(q) + np.log(unit), f.entropy() - np.log(unit)]
    return np.hstack([*scaled, *logs, f.cdf(q), f.sf(q), f.sample(5, 0) / unit])


def awkward(x):
    """The same values, read-only and running backwards with gaps."""
    view = np.repeat(x[::-1], 2, axis=0)[::-2]
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("n", [1, 2, 20])
def test_extreme_units_and_weights_in_awkward_arrays(kind, n):
    x, w = X[:n, 0], np.geomspace(1, 1e-8, n)
    expected = answers(kind(x, w, 1.0), Q, 1.0)
    for unit, total in ((2.0**498, 2.0**-900), (2.0**-498, 2.0**1023)):
        f = kind(awkward(x * unit), awkward(w * total), unit)
        assert_allclose(answers(f, awkward(Q * unit), unit), expected, 1e-6, 1e-9)
    for method in (f.pdf, f.logpdf, f.cdf, f.sf, f.ppf, f.level):
        assert method(np.zeros((0, 3))).shape == (0, 3)


def test_integrals_of_a_gamma_estimate_follow_the_units():
    def summary(unit):
        f = ka.kde(Q * unit, unit**0.5 / 4, kernel="gamma")
        return f.level(0.5) * unit, f.mean() / unit

    assert_allclose(summary(2.0**100), summary(1.0), 1e-9)


def test_weights_near_the_largest_float_under_jax():
    heights = jax.jit(lambda w: ka.kde(single(Q), 0.1, weights=w).pdf(Q))(single(3e38 * Q))
    assert_allclose(heights, ka.kde(Q, 0.1, weights=Q).pdf(Q), 1e-5)


def test_rows_on_the_highest_plateau_are_no_outliers():
    for unit in (1, 0.3, 7, 1e-150):
        f = ka.naive(np.array([0, 0.125, 0.25]) * unit, unit)
        assert_array_equal(f.outlier_scores(), 0)


@pytest.mark.parametrize("n", [30, 500])
def test_a_gross_outlier_changes_little_in_many_columns(n):
    x = np.random.default_rng(0).normal(size=(n, 5))
    clean = ka.kde(x, "normal-reference").covariance
    assert_array_equal(ka.kde(x).covariance, clean)
    for far in (1e3, 1e20):
        assert_allclose(ka.kde(np.r_[x, np.full((1, 5), far)]).covariance, clean, 0.01)


def test_an_outlier_in_every_column_does_not_look_singular():
    heights = [ka.estimate(np.r_[X[:50], [[far, far]]]).pdf(X[0]) for far in (1e3, 1e10)]
    assert_allclose(*heights, 0.01)


@pytest.mark.parametrize("namespace", [np, jnp], ids=["numpy", "eager"])
def test_the_default_for_bounded_and_strongly_correlated_float32(namespace):
    x = single(X @ [[1, 0.99], [0, 0.01]])
    expected = ka.kde(x.astype(float), support=(0, 1)).bandwidth
    assert_allclose(ka.kde(namespace.asarray(x), support=(0, 1)).bandwidth, expected, 0.01)


# Threads


@pytest.mark.parametrize("namespace", [np, jnp], ids=["numpy", "jax"])
def test_threads_agree_with_serial_calls(namespace):
    rng = np.random.default_rng(0)
    x, q = (namespace.asarray(rng.beta(2, 3, (n, 2))) for n in (3000, 1500))
    shared = ka.kde(x[:, 0], support=(0, 1))
    calls = 3 * [
        lambda: ka.kde(x).logpdf(q),
        lambda: ka.kde(x, kernel="biweight").grid(32)[1],
        lambda: ka.kde(x[:, 0], **LINEAR).pdf(q[:, 0]),
        lambda: ka.estimate(x[:, 0], (0, 1)).cdf(q[:, 0]),
        lambda: shared.ppf(q[:, 0]),
        lambda: shared.pdf(q),
    ]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda call: call(), calls))
    for found, call in zip(together, calls, strict=True):
        assert_array_equal(found, call())
