"""Values against R, SciPy, closed forms and sums written out from their definitions."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from conftest import without
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, special, stats

import kdearray as ka

SLOW_ON_JAX = True

R = json.loads((Path(__file__).parent / "data" / "r_reference.json").read_text())
RULES = ["silverman", "scott", "normal-reference"]

pytestmark = pytest.mark.usefixtures("quick_compilation")

#: Each kernel with variance one, and its efficiency.
KERNELS = {
    "gaussian": (stats.norm(), math.sqrt(36 * math.pi / 125)),
    "epanechnikov": (stats.beta(2, 2, -(5**0.5), 2 * 5**0.5), 1),
    "biweight": (stats.beta(3, 3, -(7**0.5), 2 * 7**0.5), math.sqrt(3087 / 3125)),
    "triweight": (stats.beta(4, 4, -3, 6), 3 / (5 * 5**0.5) / (350 / 429 / 3)),
    "triangular": (stats.triang(0.5, -(6**0.5), 2 * 6**0.5), math.sqrt(243 / 250)),
    "rectangular": (stats.uniform(-(3**0.5), 2 * 3**0.5), math.sqrt(108 / 125)),
}

# Binary fractions, which float32 holds exactly.
X = np.array([[3, 40], [9, 5], [14, 22], [20, 61], [33, 30], [35, 48], [51, 57], [62, 44]]) / 64
W = np.array([1, 2, 0.5, 4, 1, 3, 0.25, 2])
Q = np.array([[0, 16], [1, 64], [10, 0], [17, 33], [32, 32], [45, 7], [63, 60], [64, 41]]) / 64
x, q = X[:, 0], Q[:, 0]


def check(xp, actual, expected, atol=0):
    assert_allclose(xp.to_numpy(actual), expected, rtol=xp.tolerance, atol=atol)


def check_rule(xp, actual, expected):
    assert_allclose(xp.to_numpy(actual), expected, rtol=1e-5 if xp.dtype == np.float32 else 1e-12)


def roughness(kernel):
    shape = KERNELS[kernel][0]
    return 2 * integrate.quad(lambda u: shape.pdf(u) ** 2, 0, shape.support()[1], epsrel=1e-13)[0]


def kernel_sum(queries, data, weights, covariance, kernel="gaussian"):
    """The mean of product kernels, after whitening by diag(σ)·R^½."""
    sigma = np.sqrt(np.diag(covariance))
    root = sigma[:, None] * linalg.sqrtm(covariance / np.outer(sigma, sigma))
    u = (queries[..., None, :] - data) @ np.linalg.inv(root).T
    heights = KERNELS[kernel][0].pdf(u).prod(axis=-1) / np.linalg.det(root)
    return np.average(heights, axis=-1, weights=weights)


def image_sum(queries, support, signs, *estimate, tiles=12):
    """The kernel sum at each query and at its mirror images, which carry the axis's sign."""
    axes = []
    for values, (lo, hi), sign in zip(queries.T, support, signs, strict=True):
        if lo is None or hi is None:
            axes.append([(values, 1)] + [(2 * b - values, sign) for b in (lo, hi) if b is not None])
        else:
            shifts = 2 * (hi - lo) * np.arange(-tiles, tiles + 1)
            pair = [(values, 1), (2 * lo - values, sign)]
            axes.append([(image + shift, s) for image, s in pair for shift in shifts])
    images, factors = zip(*(zip(*c, strict=True) for c in itertools.product(*axes)), strict=True)
    return np.prod(factors, axis=1) @ kernel_sum(np.array(images).mT, *estimate)


# Kernels


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_constants(name):
    kernel, (shape, efficiency) = getattr(ka.kernels, name), KERNELS[name]
    assert kernel.roughness == pytest.approx(roughness(name), rel=1e-11)
    assert kernel.efficiency == pytest.approx(efficiency, rel=1e-12)
    end = shape.support()[1]
    assert kernel.half_width == pytest.approx(end, rel=1e-12)
    for power in (0, 2):  # the mass and the variance
        half = integrate.quad(lambda u, k: u**k * kernel.pdf(u), 0, end, (power,), epsrel=1e-13)[0]
        assert 2 * half == pytest.approx(1, rel=1e-11)


@without("jax32")
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_shape(xp, name):
    kernel, shape, u = getattr(ka.kernels, name), KERNELS[name][0], np.arange(-13, 14, 2) / 4
    check(xp, kernel.pdf(xp.asarray(u)), shape.pdf(u))
    check(xp, kernel.cdf(xp.asarray(u)), shape.cdf(u), atol=4 * np.finfo(xp.dtype).eps)


def test_a_kernel_of_ones_own():
    f = ka.kde(x, 0.125, kernel=ka.kernels.Polynomial("parabola", (7, 0, -7)))
    assert_allclose(f.pdf(q), kernel_sum(Q[:, :1], X[:, :1], None, [[1 / 64]], "epanechnikov"))


# Densities without bounds


@without("jax32")
@pytest.mark.parametrize("kernel", KERNELS)
def test_weighted_correlated_product_kernels(xp, kernel):
    covariance = np.array([[4, -3], [-3, 9]]) / 64
    options = {"covariance": xp.asarray(covariance), "weights": xp.asarray(W), "kernel": kernel}
    f = ka.kde(xp.asarray(X), **options)
    check(xp, f.pdf(xp.asarray(Q)), kernel_sum(Q, X, W, covariance, kernel))
    check_rule(xp, f.covariance, covariance)
    check_rule(xp, f.bandwidth, [2 / 8, 3 / 8])


@without("jax32")
@pytest.mark.parametrize("dimension", [1, 5])
def test_scipy(xp, dimension):
    rng = np.random.default_rng(0)
    mix = np.eye(dimension) + 0.3
    data, queries = (xp.rounded(rng.normal(size=(n, dimension)) @ mix) for n in (300, 40))
    weights = xp.rounded(rng.exponential(size=300))
    # SciPy's "silverman" is the normal reference rule.
    expected = stats.gaussian_kde(data.T, "silverman", weights)
    f = ka.kde(xp.asarray(data), "normal-reference", weights=xp.asarray(weights))
    check_rule(xp, f.covariance, expected.covariance)
    check(xp, f.pdf(xp.asarray(queries)), expected.pdf(queries.T))


def test_naive_counts_strictly_inside_the_box(xp):
    data, queries = np.array([0, 1, 2, 2, 3, 5, 8, 9.0]), np.arange(-3, 13.0)
    for half_width in (1, 2, 3, 7):  # 3 and 7 do not survive a division by √3 and back
        counts = (abs(queries[:, None] - data) < half_width).sum(axis=1)
        f = ka.naive(xp.asarray(data), half_width)
        check(xp, f.pdf(xp.asarray(queries)), counts / (2 * half_width * 8))
        check_rule(xp, f.bandwidth, half_width / 3**0.5)


@without("jax32")
@pytest.mark.parametrize("name", R["bivariate"])
def test_densities_from_r(xp, name):
    entry = R["bivariate"][name]
    f = ka.kde(xp.asarray(entry["x"]), covariance=xp.asarray(entry["pdf"]["covariance"]))
    check(xp, f.pdf(xp.asarray(entry["pdf"]["points"])), entry["pdf"]["values"])


# Bounds

REFLECTIONS = {
    "half-line": ([(None, 1)], "gaussian", 0.25),
    "interval": ([(0, 1)], "gaussian", 0.125),
    "interval-wide": ([(0, 1)], "gaussian", 1.5),
    "interval-flat": ([(0, 1)], "gaussian", 3),
    "interval-wide-compact": ([(0, 1)], "epanechnikov", 1.5),
}


@without("jax32")
@pytest.mark.parametrize(("support", "kernel", "h"), REFLECTIONS.values(), ids=REFLECTIONS)
def test_reflection(xp, support, kernel, h):
    data = np.r_[X[:-1, :1], [[1]]]  # one observation is on the bound
    f = ka.kde(xp.asarray(data), h, kernel=kernel, weights=xp.asarray(W), support=support)
    expected = image_sum(Q[:, :1], support, [1], data, W, [[h * h]], kernel)
    check(xp, f.pdf(xp.asarray(Q[:, :1])), expected)


@without("jax32")
@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_reflection_with_correlated_axes(xp, kernel):
    for covariance in np.array([[[4, -3], [-3, 9]], [[64, 40], [40, 48]]]) / 64:
        f = ka.kde(xp.asarray(X), covariance=covariance, kernel=kernel, support=(0, 1))
        expected = image_sum(Q, [(0, 1)] * 2, [1, 1], X, None, covariance, kernel, tiles=5)
        check(xp, f.pdf(xp.asarray(Q)), expected)


@without("jax32")
def test_negative_reflection_on_a_half_line(xp):
    f = ka.kde(xp.asarray(x), 0.25, support=(0, None), boundary="negative-reflect")
    bumps = stats.norm.pdf(q[:, None], x, 0.25) - stats.norm.pdf(q[:, None], -x, 0.25)
    mass = np.mean(2 * stats.norm.cdf(x / 0.25) - 1)
    check(xp, f.pdf(xp.asarray(q)), bumps.mean(axis=1) / mass)


def test_negative_reflection_on_an_interval_is_a_sine_series(xp):
    k = np.arange(1, 100)
    for h in (0.125, 0.5, 1, 5):
        f = ka.kde(xp.asarray(x), h, support=(0, 1), boundary="negative-reflect")
        modes = np.sin(np.pi * np.outer(k, x)).mean(axis=1) * np.exp(-((np.pi * k * h) ** 2) / 2)
        mass = modes @ ((k % 2) * 2 / (np.pi * k))
        expected = np.sin(np.pi * np.outer(q, k)) @ modes / mass
        check(xp, f.pdf(xp.asarray(q)), expected, atol=1e-14)


def test_negative_reflection_of_a_compact_kernel_as_wide_as_the_interval():
    def unnormalised(queries):
        return image_sum(queries, [(0, 1)], [-1], X[:, :1], W, [[0.14]], "biweight", tiles=2)

    f = ka.kde(
        x, 0.14**0.5, kernel="biweight", weights=W, support=(0, 1), boundary="negative-reflect"
    )
    grid = np.linspace(0, 1, 4097)
    mass = integrate.simpson(unnormalised(grid[:, None]), x=grid)
    assert_allclose(f.pdf(q), unnormalised(Q[:, :1]) / mass, rtol=1e-9, atol=1e-15)


def test_rules_drop_the_correlation_of_a_negatively_reflected_axis():
    f = ka.kde(X, "normal-reference", support=(0, 1), boundary=["negative-reflect", "reflect"])
    assert_allclose(f.covariance, np.diag(X.var(axis=0, ddof=1)) / 8 ** (1 / 3), rtol=1e-12)


@without("jax32")
@pytest.mark.parametrize(
    ("boundary", "law"),
    [("logit", stats.logistic), ("probit", stats.norm), (ka.Transform(stats.t(3)), stats.t(3))],
    ids=["logit", "probit", "student"],
)
def test_transformation(xp, boundary, law):
    f = ka.kde(xp.asarray(4 * x - 1), 0.5, support=(-1, 3), boundary=boundary)
    y = law.ppf(q[1:-1])
    heights = stats.norm.pdf(y[:, None], law.ppf(x), 0.5).mean(axis=1) / law.pdf(y) / 4
    check(xp, f.pdf(xp.asarray(4 * q - 1)), np.r_[0, heights, 0])


def test_transformation_reflects_where_the_distribution_ends():
    f = ka.kde(x, 0.5, support=(0, 1), boundary=ka.Transform(stats.expon()))
    y, centres = -np.log1p(-Q[1:-1, :1]), -np.log1p(-X[:, :1])
    expected = image_sum(y, [(0, None)], [1], centres, None, [[0.25]]) / (1 - q[1:-1])
    assert_allclose(f.pdf(q[1:-1]), expected, rtol=1e-9)


@without("jax32")
def test_log_gives_a_mixture_of_lognormals(xp):
    expected = stats.lognorm.pdf(q[:, None], 0.5, scale=x).mean(axis=1)
    for sign, support in [(1, (2, None)), (-1, (None, 2))]:
        f = ka.kde(xp.asarray(2 + sign * x), 0.5, support=support, boundary="log")
        check(xp, f.pdf(xp.asarray(2 + sign * q)), expected)


# The simplex


@without("jax32")
@pytest.mark.parametrize("measure", ["aitchison", "lebesgue"])
def test_compositions_from_r(xp, measure):
    entry = R["bivariate"]["skye_ilr"]
    points = special.softmax(np.array(entry["pdf"]["points"]) @ linalg.helmert(3), axis=1)
    expected = np.array(entry["pdf"]["values"])
    if measure == "lebesgue":
        expected /= 3**0.5 * points.prod(axis=1)
    f = ka.kde(xp.asarray(entry["compositions"]), "normal-reference", support=ka.Simplex(measure))
    check_rule(xp, f.covariance, entry["normal-reference"])
    f = f.replace(covariance=entry["pdf"]["covariance"])
    check(xp, f.pdf(xp.asarray(points)), expected)


@without("jax32")
@pytest.mark.parametrize(("rule", "factor"), [("silverman", 0.9), ("scott", 1.06)])
def test_rules_of_thumb_scale_the_whole_covariance_on_the_simplex(xp, rule, factor):
    entry = R["bivariate"]["skye_ilr"]
    f = ka.kde(xp.asarray(entry["compositions"]), rule, support="simplex")
    check_rule(xp, f.covariance, (factor * 23 ** (-1 / 6)) ** 2 * np.cov(entry["x"], rowvar=False))


@pytest.mark.parametrize("rule", RULES)
def test_two_parts_agree_with_logit(rule):
    shares = np.r_[x, 0.9999]  # the outlier makes the rules of thumb use the quartiles
    parts = ka.kde(np.c_[shares, 1 - shares], rule, support="simplex")
    logit = ka.kde(shares, rule, support=(0, 1), boundary="logit")
    assert_allclose(parts.pdf(np.c_[q, 1 - q]), logit.pdf(q), rtol=1e-9)


# Rules


@without("jax32")
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", R["univariate"])
def test_rules_from_r(xp, name, rule):
    entry = R["univariate"][name]
    data = entry["x"]
    expected = entry.get(rule, (4 / 3 / len(data)) ** 0.2 * np.std(data, ddof=1))
    check_rule(xp, ka.kde(xp.asarray(data), rule).bandwidth, expected)


@without("jax32")
@pytest.mark.parametrize("name", R["bivariate"])
def test_normal_reference_from_r(xp, name):
    entry = R["bivariate"][name]
    f = ka.kde(xp.asarray(entry["x"]), "normal-reference")
    check_rule(xp, f.covariance, entry["normal-reference"])


def textbook_rule(data, rule):
    n, d = data.shape
    if rule == "normal-reference":
        return (4 / ((d + 2) * n)) ** (2 / (d + 4)) * np.atleast_2d(np.cov(data.T))
    spread = np.minimum(data.std(axis=0, ddof=1), stats.iqr(data, axis=0) / 1.34)
    return np.diag(({"silverman": 0.9, "scott": 1.06}[rule] * spread * n ** (-1 / (d + 4))) ** 2)


@pytest.mark.parametrize("kernel", KERNELS)
def test_rules_adapt_to_the_kernel(kernel):
    ratio = roughness(kernel) / roughness("gaussian")
    for rule, d in itertools.product(RULES, (1, 2)):
        expected = ratio ** (2 * d / (d + 4)) * textbook_rule(X[:, :d], rule)
        assert_allclose(ka.kde(X[:, :d], rule, kernel=kernel).covariance, expected, rtol=1e-10)


def test_rules_work_in_transformed_coordinates():
    f = ka.kde(X, "scott", support=[(0, None), (0, 1)], boundary=["log", "probit"])
    expected = textbook_rule(np.c_[np.log(x), stats.norm.ppf(X[:, 1])], "scott")
    assert_allclose(f.covariance, expected, rtol=1e-12)


# Heavy tails in one column and none in the other, so that both measures of spread are used.
TIED = np.array([[-40, 0], [1, 0], [1, 1], [2, 1], [2, 5], [2, 6], [3, 6], [5, 7], [5, 7], [60, 7]])
TIED_WEIGHTS = np.array([1, 3, 1, 0.5, 2, 4, 1, 0.25, 3, 2])


@without("jax64")
@pytest.mark.parametrize("rule", RULES)
def test_weighted_rules(xp, rule):
    def covariance(data, weights):
        return ka.kde(xp.asarray(data), rule, weights=xp.asarray(weights)).covariance

    for weight in (1e-30, 1, 1e30):
        check_rule(xp, covariance(TIED, np.full(10, weight)), textbook_rule(TIED, rule))
    expected = xp.to_numpy(covariance(TIED, TIED_WEIGHTS))
    check_rule(xp, covariance(-TIED, TIED_WEIGHTS), expected)
    for seed in range(5):  # tied values of different weights change places
        order = np.random.default_rng(seed).permutation(10)
        check_rule(xp, covariance(TIED[order], TIED_WEIGHTS[order]), expected)


@pytest.mark.parametrize("n", range(2, 10))
def test_equal_weights_give_numpys_quartiles_at_every_size(n):
    data = np.random.default_rng(n).standard_cauchy((n, 1))
    f = ka.kde(data, "silverman", weights=np.full(n, 0.3))
    assert_allclose(f.covariance, textbook_rule(data, "silverman"), rtol=1e-12)


def test_weighted_rules_use_kishs_size():
    data, size = TIED[:, 1], TIED_WEIGHTS.sum() ** 2 / (TIED_WEIGHTS**2).sum()
    expected = 0.9 * np.cov(data, aweights=TIED_WEIGHTS) ** 0.5 * size**-0.2
    assert_allclose(ka.kde(data, "silverman", weights=TIED_WEIGHTS).bandwidth, expected, rtol=1e-12)


def test_whole_weights_repeat_rows():
    repeated = ka.kde(np.repeat(x, (4 * W).astype(int)), 0.1)
    assert_allclose(ka.kde(x, 0.1, weights=W).pdf(q), repeated.pdf(q), rtol=1e-12)
    assert_array_equal(ka.kde(x, 0.1, weights=np.ones(8)).weights, ka.kde(x, 0.1).weights)
