"""`ka.theory` against closed forms, QUADPACK and simulation."""

import math
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import kdearray as ka
from kdearray import theory

KERNELS = ["gaussian", "epanechnikov", "biweight", "triweight", "triangular", "rectangular"]
GAUSSIAN_ROUGHNESS = 0.5 / math.sqrt(math.pi)
SAMPLE = np.random.default_rng(0).normal(size=30)


def quad(function, lo, hi, points=None):
    return integrate.quad(function, lo, hi, points=points, epsabs=0, epsrel=1e-10, limit=500)[0]


def normal(mean, sd):
    return ka.kde([mean], sd)


class NormalMixture:
    """The closed forms of Marron and Wand (1992), for the Gaussian kernel."""

    def __init__(self, weights, means, sds):
        self.weights, self.means, self.sds = map(np.array, (weights, means, sds))
        self.density = ka.Mixture(list(map(normal, means, sds)), weights)
        self.gaps = self.means[:, None] - self.means
        self.variances = self.sds[:, None] ** 2 + self.sds**2

    def overlap(self, extra):
        heights = stats.norm.pdf(self.gaps, scale=np.sqrt(self.variances + extra))
        return self.weights @ heights @ self.weights

    def mise(self, n, h):
        bias = (1 - 1 / n) * self.overlap(2 * h * h) - 2 * self.overlap(h * h) + self.overlap(0)
        return GAUSSIAN_ROUGHNESS / (n * h) + bias

    def curvature(self):
        z = self.gaps / np.sqrt(self.variances)
        fourth = (z**4 - 6 * z**2 + 3) * stats.norm.pdf(z) / self.variances**2.5
        return self.weights @ fourth @ self.weights


CLAW = NormalMixture([0.5] + [0.1] * 5, [0, -1, -0.5, 0, 0.5, 1], [1] + [0.1] * 5)
MIXTURES = {
    "claw": CLAW,
    "outlier": NormalMixture([0.1, 0.9], [0.0, 0.0], [1, 0.1]),
    "far apart": NormalMixture([0.3, 0.7], [-1e4, 1e6], [1e-3, 1e-2]),
    "needle": NormalMixture([0.999, 0.001], [0, 0.37], [1, 1e-6]),
}


def curvature(truth):
    """R(f''), read back from the AMISE optimum."""
    return GAUSSIAN_ROUGHNESS / theory.optimal_bandwidth(truth, n=1) ** 5


def mise_from_autocorrelation(psi, n, h, kernel, kinks=()):
    """MISE from psi(t), the integral of f(x)·f(x + t)."""
    kernel = getattr(ka.kernels, kernel)
    reach = min(kernel.half_width, 9)
    nodes, weights = np.polynomial.legendre.leggauss(40)

    def twice(u):
        edges = np.clip([u - reach, 0, u, reach], u - reach, reach)
        half = np.diff(edges)[:, None] / 2
        v = edges[:-1, None] + half * (nodes + 1)
        return np.sum(half * weights * kernel.pdf(v) * kernel.pdf(u - v))

    def integrand(u):
        return psi(h * u) * ((1 - 1 / n) * twice(u) - 2 * kernel.pdf(u))

    points = [reach, *(t / h for t in kinks if t / h < 2 * reach)]
    return kernel.roughness / (n * h) + psi(0) + 2 * quad(integrand, 0, 2 * reach, points)


# Pointwise errors


@pytest.mark.parametrize(("loc", "scale"), [(0, 1), (1e6, 1e-3), (0, 1e6), (0, 1e-20)])
@pytest.mark.parametrize("ratio", [1e-6, 0.3, 50])
def test_pointwise_errors_of_a_normal_truth(loc, scale, ratio):
    truth, h = stats.norm(loc, scale), ratio * scale
    x = loc + scale * np.array([[-12, -2.2], [0.4, 5]])
    mean = stats.norm.pdf(x, loc, math.hypot(scale, h))
    square = stats.norm.pdf(x, loc, math.hypot(scale, h / math.sqrt(2))) * GAUSSIAN_ROUGHNESS / h
    bias, variance = mean - truth.pdf(x), (square - mean**2) / 20
    options = {"n": 20, "bandwidth": h}
    assert_allclose(theory.expectation(truth, x, **options), mean, rtol=1e-9)
    assert_allclose(theory.bias(truth, x, **options), bias, rtol=1e-9, atol=1e-13 / scale)
    assert_allclose(theory.variance(truth, x, **options), variance, rtol=1e-7)
    assert_allclose(theory.mse(truth, x, **options), bias**2 + variance, rtol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS)
def test_pointwise_errors_across_a_jump(kernel):
    shape, h, x = getattr(ka.kernels, kernel), 0.4, [-0.3, 0.0, 0.5]
    reach = h * min(shape.half_width, 10)

    def moment(at, power):
        def integrand(y):
            return (shape.pdf((at - y) / h) / h) ** power * math.exp(-y)

        return quad(integrand, max(at - reach, 0), at + reach, [max(at, 0)])

    mean, square = np.array([[moment(at, power) for at in x] for power in (1, 2)])
    options = {"n": 7, "bandwidth": h, "kernel": kernel}
    assert_allclose(theory.expectation(stats.expon(), x, **options), mean, rtol=1e-9)
    assert_allclose(theory.variance(stats.expon(), x, **options), (square - mean**2) / 7, rtol=1e-9)


@pytest.mark.parametrize(
    "truth", [stats.beta(0.6, 0.6), stats.gamma(0.2), stats.cauchy(), stats.lognorm(2)]
)
@pytest.mark.parametrize("half_width", [0.01, 1e5])
def test_the_box_kernel_averages_the_distribution_function(truth, half_width):
    x = np.array([0, 0.003, 0.5, 1])
    mean = theory.expectation(truth, x, bandwidth=half_width / 3**0.5, kernel="rectangular")
    share = truth.cdf(x + half_width) - truth.cdf(x - half_width)
    assert_allclose(mean, share / (2 * half_width), rtol=1e-9)


def test_variance_does_not_cancel_at_a_huge_bandwidth():
    h = 1e4  # K_h(X) is then K_h(0)·(1 - X²/2h²), and X² has variance 2
    found = theory.variance(stats.norm(), 0, n=1, bandwidth=h)
    assert_allclose(found, 1 / (2 * math.pi * h**2) / (2 * h**4), rtol=1e-6)


def test_points_that_are_not_finite_or_absent():
    found = theory.mse(stats.norm(), [np.nan, -np.inf, 1e300], n=5, bandwidth=1)
    assert_allclose(found, [np.nan, 0, 0])
    assert theory.bias(stats.norm(), [], bandwidth=1).shape == (0,)
    assert theory.bias(ka.Beta(0.6, 2), 0, bandwidth=1) == -np.inf


# MISE


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.parametrize("h", [1e-8, 1e-3, 0.2, 1e7])
def test_mise_of_normal_mixtures(name, h):
    mixture = MIXTURES[name]
    assert_allclose(theory.mise(mixture.density, n=500, bandwidth=h), mixture.mise(500, h), 1e-9)


@pytest.mark.parametrize(("loc", "scale"), [(1e6, 1e-3), (0, 1e6), (-3, 1e-6)])
def test_errors_follow_the_units(loc, scale):
    standard = NormalMixture([1], [0], [1])
    for truth in (stats.norm(loc, scale), normal(loc, scale)):
        found = theory.mise(truth, n=1e6, bandwidth=0.07 * scale)
        assert_allclose(found * scale, standard.mise(1e6, 0.07), rtol=1e-8)
        assert_allclose(curvature(truth) * scale**5, standard.curvature(), rtol=1e-8)


AUTOCORRELATIONS = {
    "uniform": (stats.uniform(), lambda t: max(1 - t, 0)),
    "exponential": (stats.expon(), lambda t: math.exp(-t) / 2),
    "cauchy": (stats.cauchy(), lambda t: 2 / math.pi / (4 + t * t)),
    "laplace": (stats.laplace(0.3), lambda t: (1 + t) * math.exp(-t) / 4),
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", AUTOCORRELATIONS)
def test_mise_with_every_kernel(name, kernel):
    truth, psi = AUTOCORRELATIONS[name]
    for h in (1e-3, 0.6):
        expected = mise_from_autocorrelation(psi, 1000, h, kernel, kinks=[1])
        assert_allclose(theory.mise(truth, n=1000, bandwidth=h, kernel=kernel), expected, 1e-9)


@pytest.mark.parametrize("kernel", ["gaussian", "rectangular"])
def test_mise_with_a_pole(kernel):
    a = 0.6

    def psi(t):
        if t == 0:
            return special.gamma(2 * a - 1) / 2 ** (2 * a - 1) / special.gamma(a) ** 2
        return (t / 2) ** (a - 0.5) * special.kv(a - 0.5, t) / special.gamma(a) / math.sqrt(math.pi)

    expected = mise_from_autocorrelation(psi, 100, 0.1, kernel)
    for truth in (stats.gamma(a), stats.gamma(a, loc=5)):
        assert_allclose(theory.mise(truth, n=100, bandwidth=0.1, kernel=kernel), expected, 1e-7)


@pytest.mark.parametrize(
    ("truth", "roughness"),
    [
        (stats.beta(0.6, 0.6), special.beta(0.2, 0.2) / special.beta(0.6, 0.6) ** 2),
        (ka.Beta(0.6, 0.6), special.beta(0.2, 0.2) / special.beta(0.6, 0.6) ** 2),
        (stats.beta(0.6, 0.6, -3, 3), special.beta(0.2, 0.2) / special.beta(0.6, 0.6) ** 2 / 3),
        (stats.lognorm(3), math.exp(9 / 4) * GAUSSIAN_ROUGHNESS / 3),
        (stats.t(3), 5 / (4 * math.sqrt(3) * math.pi)),
        (stats.triang(0.3), 4 / 3),
        (stats.rv_histogram(([1, 3], [0, 0.3, 1]), density=False)(), 1 / 4.8 + 9 / 11.2),
    ],
)
def test_mise_tends_to_the_roughness_of_the_truth(truth, roughness):
    assert_allclose(theory.mise(truth, n=1, bandwidth=1e13), roughness, rtol=5e-8)


def test_mise_of_a_kernel_estimate_as_the_truth(xp):
    data = xp.rounded(SAMPLE)
    mixture = NormalMixture(np.full(30, 1 / 30), data, np.full(30, 0.25))
    truth = ka.kde(xp.asarray(data), 0.25)
    rtol = 1e-9 if xp.dtype == np.float64 else 1e-6
    assert_allclose(
        theory.mise(truth, n=50, bandwidth=truth.bandwidth), mixture.mise(50, 0.25), rtol
    )
    assert_allclose(curvature(truth), mixture.curvature(), rtol)


def test_mise_counts_what_leaks_out_of_the_support():
    def psi(t):
        return 1.2 * max(1 - t, 0) ** 3 * (1 + 3 * t + t * t)

    expected = mise_from_autocorrelation(psi, 100, 0.3, "gaussian", kinks=[1])
    assert_allclose(theory.mise(stats.beta(2, 2), n=100, bandwidth=0.3), expected, rtol=1e-9)


def test_mise_is_the_mean_of_ise():
    truth = stats.gamma(3, scale=0.5)
    data = truth.rvs((300, 20, 1), random_state=1)
    errors = theory.ise(ka.kde(data, 0.3), truth)
    assert abs(errors.mean() - theory.mise(truth, n=20, bandwidth=0.3)) < 3 * stats.sem(errors)


# AMISE and the optimal bandwidths


def gamma_curvature(a):
    terms = np.polynomial.Polynomial([(a - 1) * (a - 2), -2 * (a - 1), 1]) ** 2
    powers = 2 * a - 5 + np.arange(5)
    return terms.coef @ (special.gamma(powers) / 2**powers) / special.gamma(a) ** 2


def beta_curvature(a, b):
    terms = np.polynomial.Polynomial([(a - 1) * (a - 2), -2 * (a - 1) * (b - 1), (b - 1) * (b - 2)])
    k = np.arange(5)
    return (terms**2).coef @ special.beta(2 * a - 5 + k, 2 * b - 1 - k) / special.beta(a, b) ** 2


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (stats.cauchy(), 3 / (4 * math.pi)),
        (stats.logistic(), 1 / 42),
        (stats.lognorm(1), math.exp(25 / 4) * (9 + 20 + 12) / (32 * math.sqrt(math.pi))),
        *[(stats.gamma(a), gamma_curvature(a)) for a in (2.6, 3, 3.5, 10)],
        *[
            (family(a, b), beta_curvature(a, b))
            for family in (stats.beta, ka.Beta)
            for a, b in [(3, 3), (6, 4), (4, 2.7)]
        ],
        *[(mixture.density, mixture.curvature()) for mixture in MIXTURES.values()],
    ],
)
def test_amise_where_it_is_finite(truth, expected):
    found = theory.amise(truth, n=100, bandwidth=2, kernel="biweight")
    assert_allclose(found, 4 * expected + ka.kernels.biweight.roughness / 200, rtol=1e-7)


def test_amise_with_jumps_in_the_second_derivative_at_unknown_places():
    assert_allclose(curvature(stats.irwinhall(3)), 6, rtol=1e-5)


def test_a_biweight_estimate_is_smooth_enough_for_amise():
    edges = np.sort(np.concatenate([SAMPLE - 7**0.5, SAMPLE + 7**0.5]))
    nodes, weights = np.polynomial.legendre.leggauss(3)
    half = np.diff(edges)[:, None] / 2
    t = ((edges[:-1, None] + half * (nodes + 1))[..., None] - SAMPLE) / 7**0.5
    bends = np.mean((abs(t) < 1) * 15 / 16 * (12 * t * t - 4), axis=-1) / 7**1.5
    found = curvature(ka.kde(SAMPLE, 1, kernel="biweight"))
    assert_allclose(found, np.sum(half * weights * bends**2), rtol=1e-8)


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (stats.uniform(), "a jump at x = 0"),
        (stats.expon(1e6, 1e-3), r"a jump at x = 1e\+06"),
        (stats.truncnorm(-6, 6), "a jump at x = -6"),
        (stats.laplace(2), "a kink at x = 2"),
        (stats.laplace_asymmetric(2, 0.7), "a kink at x = 0.7"),
        (stats.triang(0.3), "a kink"),
        (stats.beta(2, 2), "a kink at x = 0"),
        (ka.Beta(5, 2), "a kink at x = 1"),
        (stats.gamma(2), "a kink at x = 0"),
        (stats.gamma(2.3), r"like \|t\|\^1.3"),
        (stats.gamma(2.5), r"like \|t\|\^1.5"),
        (stats.beta(4, 2.5), r"like \|t\|\^1.5 at x = 1"),
        (stats.gennorm(1.3), r"like \|t\|\^1.3 at x = 0"),
        (ka.Beta(0.6, 0.6), "a pole"),
        (ka.kde(SAMPLE, kernel="epanechnikov"), "a kink"),
        (ka.kde(abs(SAMPLE), support=(0, None)), "a jump at x = 0"),
        (ka.Mixture([normal(0, 1), ka.Beta(2, 3)], [1, 1e-4]), "a kink at x = 0"),
    ],
)
def test_amise_says_why_it_is_infinite(truth, cause):
    with pytest.raises(ValueError, match=f'{cause}.*criterion="mise"'):
        theory.amise(truth, n=100, bandwidth=0.1)
    with pytest.raises(ValueError, match=f'{cause}.*criterion="mise"'):
        theory.optimal_bandwidth(truth, n=100)


@pytest.mark.parametrize("n", [1, 53, 54])
def test_the_mise_optimum_is_global(n):
    """The claw's two local minima trade places between n = 53 and 54."""
    grid = np.geomspace(0.02, 5, 400)
    k = np.argmin([CLAW.mise(n, h) for h in grid])
    expected = optimize.minimize_scalar(lambda h: CLAW.mise(n, h), bracket=grid[k - 1 : k + 2]).x
    assert_allclose(theory.optimal_bandwidth(CLAW.density, n=n, criterion="mise"), expected, 1e-5)


def test_the_mise_optimum_exists_despite_jumps():
    truth, psi = AUTOCORRELATIONS["uniform"]
    h = theory.optimal_bandwidth(truth, n=100, kernel="epanechnikov", criterion="mise")
    errors = [mise_from_autocorrelation(psi, 100, h * k, "epanechnikov") for k in (0.999, 1, 1.001)]
    assert np.argmin(errors) == 1


# ISE


def gaussian_ise(centres, covariance, truth):
    def overlap(gaps, spread):
        return np.mean(stats.multivariate_normal(cov=spread).pdf(gaps))

    return (
        overlap(centres[:, None] - centres, 2 * covariance)
        - 2 * overlap(centres - truth.mean, covariance + truth.cov)
        + overlap(0 * truth.mean, 2 * truth.cov)
    )


@pytest.mark.parametrize(("d", "h"), [(1, 1e-5), (1, 0.3), (2, 0.01), (2, 0.4), (2, 30), (3, 0.5)])
def test_ise_of_gaussian_estimates(d, h):
    truth = stats.multivariate_normal(100 + np.arange(d), (np.eye(d) + 1) / 2)
    data = truth.rvs(15, random_state=2).reshape(15, d)
    density = ka.kde(data, covariance=h * h * truth.cov)
    assert_allclose(theory.ise(density, truth), gaussian_ise(data, h * h * truth.cov, truth), 1e-8)


@pytest.mark.parametrize(
    "options",
    [{}, {"boundary": "negative-reflect"}, {"boundary": "probit"}, {"boundary": "logit"}],
    ids=str,
)
@pytest.mark.parametrize("kernel", ["gaussian", "triangular"])
def test_ise_covers_both_supports(options, kernel):
    truth = stats.norm(0.5, 0.4)
    density = ka.kde([0.1, 0.35, 0.8], 0.2, kernel=kernel, support=(0, 1), **options)
    x = (np.arange(200_000) + 0.5) / 200_000
    inside = np.mean((density.pdf(x) - truth.pdf(x)) ** 2)
    outside = 2 * quad(lambda y: truth.pdf(y) ** 2, 1, 6)
    assert_allclose(theory.ise(density, truth), inside + outside, rtol=1e-8)


def test_ise_of_a_batch_with_poles(xp):
    a, b = xp.rounded([[0.55, 0.7], [3e4, 0.5]]), xp.rounded([[0.65, 2], [1e4, 2]])

    def overlap(a, b, c, d):
        logs = special.betaln(a + c - 1, b + d - 1) - special.betaln(a, b) - special.betaln(c, d)
        return np.exp(logs)

    expected = overlap(a, b, a, b) - 2 * overlap(a, b, 0.6, 0.6) + overlap(0.6, 0.6, 0.6, 0.6)
    assert expected[1, 1] == np.inf
    density = ka.Beta(xp.asarray(a), xp.asarray(b))
    assert_allclose(theory.ise(density, ka.Beta(0.6, 0.6)), expected, rtol=1e-7)


@pytest.mark.parametrize("d", [1, 2])
def test_ise_of_the_naive_estimator(d):
    data = np.random.default_rng(3).normal(size=(2, 12, d))
    gaps = abs(data[:, :, None] - data[:, None])
    square = np.maximum(1 - gaps, 0).prod(axis=-1).mean(axis=(1, 2))
    cross = (special.ndtr(data + 0.5) - special.ndtr(data - 0.5)).prod(axis=-1).mean(axis=1)
    found = theory.ise(ka.naive(data, 0.5), stats.multivariate_normal(np.zeros(d)))
    assert_allclose(found, square - 2 * cross + GAUSSIAN_ROUGHNESS**d, rtol=1e-8)


def test_ise_warns_when_it_runs_out_of_evaluations(monkeypatch):
    monkeypatch.setattr("kdearray.theory._cubature._BUDGET", 3000)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        theory.ise(ka.naive(SAMPLE.reshape(15, 2), 0.5), stats.multivariate_normal([0, 0]))


def test_ise_in_a_box():
    def on_axes(centre, h):
        supports, boundaries = [(0, 1), (0, None)], ["reflect", "log"]
        axes = zip(centre, supports, boundaries, strict=True)
        joint = ka.kde([centre], h, support=supports, boundary=boundaries)
        return joint, [ka.kde([c], h, support=s, boundary=b) for c, s, b in axes]

    def overlap(first, second):
        def along(axis, hi):
            return quad(lambda x: first[axis].pdf(x) * second[axis].pdf(x), 0, hi)

        return along(0, 1) * along(1, np.inf)

    (density, f), (truth, g) = on_axes([0.1, 2], 0.3), on_axes([0.6, 1], 0.8)
    expected = overlap(f, f) - 2 * overlap(f, g) + overlap(g, g)
    assert_allclose(theory.ise(density, truth), expected, rtol=1e-8)


@pytest.mark.parametrize("measure", ["lebesgue", "aitchison"])
@pytest.mark.parametrize("parts", [2, 3])
def test_ise_on_the_simplex(measure, parts):
    truth = stats.dirichlet([3, 4, 5][:parts])
    density = ka.kde(truth.rvs(10, random_state=4), 0.4, support=ka.Simplex(measure))
    nodes, weights = np.polynomial.legendre.leggauss(200)
    u, volumes = (nodes + 1) / 2, weights / 2
    x = np.column_stack([u, 1 - u])
    if parts == 3:
        x = np.column_stack([np.repeat(u, 200), np.kron((1 - u)[:, None], x)])
        volumes = np.kron(volumes * (1 - u), volumes)
    jacobian = math.sqrt(parts) * x.prod(axis=1) if measure == "aitchison" else 1
    expected = volumes @ ((density.pdf(x) - truth.pdf(x.T) * jacobian) ** 2 / jacobian)
    assert_allclose(theory.ise(density, truth), expected, rtol=1e-7)


def test_a_truth_on_the_simplex_is_put_in_the_measure_of_the_density():
    data = stats.dirichlet([2, 3, 4, 5]).rvs(3, random_state=5)
    density, truth = (ka.kde(data, 0.5, support=ka.Simplex(m)) for m in ("lebesgue", "aitchison"))
    assert theory.ise(density, truth) < 1e-20


def test_a_density_of_an_unknown_type_needs_only_pdf_and_support():
    class Squared(ka.Density):
        inner: ka.Beta
        batch_shape = property(lambda self: self.inner.batch_shape)

        def _logpdf(self, queries):
            return 2 * self.inner._logpdf(queries) - math.log(1.2)

        def _extent(self, sizes):
            return self.inner._extent(sizes)

        def _witness(self):
            return self.inner.a

    inner = ka.Beta(2, 2)
    squared = Squared(inner.chart, inner.layout, inner)
    assert theory.ise(squared, stats.beta(3, 3)) < 1e-20
    assert_allclose(curvature(squared), 720, rtol=1e-9)


# Bad input


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 0.5}, "at least 1"),
        ({"n": np.nan}, "at least 1"),
        ({"bandwidth": 0}, "positive and finite"),
        ({"bandwidth": np.inf}, "positive and finite"),
        ({"bandwidth": "silverman"}, "Give a number"),
        ({"bandwidth": [0.1, 0.2]}, "one number at a time"),
        ({"kernel": "cosine"}, "Unknown kernel"),
        ({"truth": stats.poisson(3)}, "discrete"),
        ({"truth": stats.norm}, "not frozen"),
        ({"truth": stats.norm(0, -1)}, "invalid parameters"),
        ({"truth": stats.norm([0, 1])}, "batch"),
        ({"truth": ka.Beta([2, 3], 3)}, "batch"),
        ({"truth": stats.multivariate_normal([0, 0])}, "one-dimensional"),
        ({"truth": stats.dirichlet([2, 2])}, "one-dimensional"),
        ({"truth": SAMPLE}, "Give a kdearray density"),
    ],
)
def test_bad_input(change, message):
    options = {"truth": stats.norm(), "n": 10, "bandwidth": 0.1} | change
    for function in (theory.mise, theory.amise):
        with pytest.raises(ValueError, match=message):
            function(**options)
    for function in (theory.expectation, theory.bias, theory.variance, theory.mse):
        with pytest.raises(ValueError, match=message):
            function(x=0, **options)


class Doubled(stats.rv_continuous):
    def _pdf(self, x):
        return 2 + 0 * x

    def _ppf(self, p):
        return p


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.optimal_bandwidth(stats.norm(), n=9, criterion="ise"), "criterion"),
        (lambda: theory.mise(stats.beta(2, 0.5), n=9, bandwidth=1), r"R\(f\) is.*x = 1"),
        (lambda: theory.mise(Doubled(a=0, b=1)(), n=9, bandwidth=1), "integrates to 2"),
        (lambda: theory.ise(ka.Beta(2, 2), stats.gamma(0.3)), r"R\(f\) is"),
        (lambda: theory.ise(stats.norm(), ka.Beta(2, 2)), "and then the truth"),
        (lambda: theory.ise(ka.kde(np.eye(4), 1), stats.norm()), "stops at 3 dimensions"),
        (lambda: theory.ise(ka.kde(np.eye(2), 1), stats.dirichlet([2, 2, 2])), "same space"),
        (
            lambda: theory.ise(ka.kde([[1, 2]], 1, support="simplex"), stats.dirichlet([0.5, 2])),
            r"R\(f\) is",
        ),
        (
            lambda: jax.jit(lambda h: theory.mise(stats.norm(), n=9, bandwidth=h))(1.0),
            "outside jit",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_scipy_is_imported_on_use_only():
    code = "import sys, kdearray; kdearray.theory.mise; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_example_in_the_docs_gives_the_values_it_shows():
    page = (Path(__file__).parents[1] / "docs" / "theory.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(code, names)
    shown = re.findall(r"^(\w+) = .*# ([\d.]+)$", code, re.MULTILINE)
    assert shown
    for name, value in shown:
        assert_allclose(names[name], float(value), rtol=5e-3)
