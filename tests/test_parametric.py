"""Beta distributions and mixtures."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import BACKENDS, without
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import kdearray as ka

SLOW_ON_JAX = True

QUERIES = np.array([-1, 0, 2.0**-100, 2.0**-10, 0.25, 0.5, 0.875, 1 - 2.0**-20, 1, 2])
both_fits = pytest.mark.parametrize("method", ["moments", "mle"])


def draws(xp, a, b, seed=0):
    return xp.rounded(np.random.default_rng(seed).beta(a, b, 60))


def shapes(xp, f):
    return np.array([xp.to_numpy(f.a), xp.to_numpy(f.b)])


def expected_fit(x, method, weights=None):
    mean = np.average(x, weights=weights)
    moments = np.array([mean, 1 - mean]) * (mean * (1 - mean) / np.cov(x, aweights=weights) - 1)
    if method == "moments":
        return moments
    logs = np.average([np.log(x), np.log1p(-x)], axis=1, weights=weights)

    def shape(total):  # the likelihood equations, solved for a and b when their sum is known
        def score(log_shape, target):
            return special.digamma(np.exp(log_shape)) - special.digamma(total) - target

        return np.exp([optimize.brentq(score, -50, 50, (log,), xtol=1e-15) for log in logs])

    return shape(optimize.brentq(lambda t: shape(t).sum() / t - 1, 1e-4, 1e7, xtol=1e-15))


# The beta density


@pytest.mark.parametrize(
    ("a", "b"), [(2, 5), (1, 1), (1, 3), (0.5, 0.5), (0.25, 40), (11.5, 12.5), (1e-3, 1e-6)]
)
def test_beta_matches_scipy(xp, a, b):
    f, expected = ka.Beta(xp.asarray(a), xp.asarray(b)), stats.beta.logpdf(QUERIES, a, b)
    eps = np.finfo(xp.dtype).eps
    logs = xp.to_numpy(f.logpdf(xp.asarray(QUERIES)))
    assert_allclose(logs, expected, rtol=8 * eps, atol=64 * eps)
    heights = xp.to_numpy(f.pdf(xp.asarray(QUERIES)))
    assert_allclose(heights, np.exp(expected), xp.tolerance, np.finfo(xp.dtype).tiny)


@pytest.mark.parametrize(
    ("a", "b"), [(400, 600), (5e4, 5e4), (3e4, 7e4), (99_990, 10), (2, 99_998)]
)
def test_beta_with_large_shapes(xp, a, b):
    queries = xp.rounded(stats.beta.ppf(np.linspace(1e-4, 1 - 1e-4, len(QUERIES)), a, b))
    heights = ka.Beta(xp.asarray(a), xp.asarray(b)).pdf(xp.asarray(queries))
    assert_allclose(xp.to_numpy(heights), stats.beta.pdf(queries, a, b), xp.tolerance)


@without("jax64")
def test_beta_shapes_broadcast_to_a_batch(xp):
    a, b, queries = np.array([[1.5], [4]]), np.array([2, 3, 0.5]), np.array([0.25, 0.5, 2, np.nan])
    f = ka.Beta(xp.asarray(a), b)
    assert f.batch_shape == f.a.shape == f.b.shape == (2, 3)
    expected = stats.beta.pdf(queries, a[..., None], b[..., None])
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(queries))), expected, xp.tolerance)


def test_a_plain_number_takes_the_type_of_the_other_shape(xp):
    assert_array_equal(shapes(xp, ka.Beta(xp.asarray(2), 3)), [2, 3])
    assert_array_equal(shapes(xp, ka.Beta(2, xp.asarray(3))), [2, 3])


def test_beta_keeps_float32_and_the_library_of_integers():
    single = np.float32([2, 3])
    assert ka.Beta(single, 1).a.dtype == ka.Beta(1, single).a.dtype == np.float32
    assert_array_equal(shapes(BACKENDS["jax32"], ka.Beta(2, jnp.asarray(3))), [2, 3])


def test_beta_refuses_bad_shapes(xp):
    for bad in (0, -1, np.nan, np.inf):
        for a, b in [(bad, 1), (1, bad)]:
            with pytest.raises(ValueError, match="positive and finite"):
                ka.Beta(xp.asarray(a), xp.asarray(b))
    with pytest.raises(ValueError, match=r"\(2,\) and \(3,\).*broadcast"):
        ka.Beta(xp.asarray([1, 2]), xp.asarray([1, 2, 3]))


# Fits


@both_fits
@pytest.mark.parametrize(
    ("a", "b"), [(2, 5), (0.4, 0.6), (0.1, 3), (3, 5e4), (4e4, 6e4), (9e4, 30)]
)
def test_fit(xp, method, a, b):
    x = draws(xp, a, b)
    # At a + b = 1e5, the reference's own differences of digammas are good to about 1e-9.
    tolerance = max(xp.tolerance, 1e-13 * (a + b))
    assert_allclose(
        shapes(xp, ka.Beta.fit(xp.asarray(x), method)), expected_fit(x, method), tolerance
    )


def test_fit_matches_scipy():
    x = draws(BACKENDS["numpy"], 2, 5)
    f = ka.Beta.fit(x, "mle")
    assert_allclose([f.a, f.b], stats.beta.fit(x, floc=0, fscale=1)[:2], 1e-7)
    assert ka.Beta.fit(x).a == ka.Beta.fit(x, "moments").a


def test_likelihood_fit_with_tiny_shapes(xp):
    smallest = 1e-37 if xp.dtype == np.float32 else 1e-300
    x = xp.rounded(np.r_[np.geomspace(smallest, 0.5, 50), 1 - np.geomspace(1e-7, 0.5, 10)])
    expected = expected_fit(x, "mle")
    assert expected[0] < 0.03
    assert_allclose(shapes(xp, ka.Beta.fit(xp.asarray(x), "mle")), expected, xp.tolerance)


@without("jax64")
@both_fits
def test_fit_in_a_weighted_ragged_batch(xp, method):
    x = np.stack([draws(xp, 2, 5), draws(xp, 8, 0.7)])
    weights = xp.rounded(np.random.default_rng(1).exponential(size=x.shape))
    expected = [
        expected_fit(x[0], method, weights[0]),
        expected_fit(x[1, 4:], method, weights[1, 4:]),
    ]
    x[1, :4], weights[1, :4] = [np.nan, 0, 1, 7], 0
    f = ka.Beta.fit(xp.asarray(x[..., None]), method, xp.asarray(weights))
    assert_allclose(shapes(xp, f).T, expected, xp.tolerance)


def test_only_moments_accept_data_on_the_bounds(xp):
    x = np.r_[0, 1, 1, draws(xp, 2, 5)[3:]]
    assert_allclose(
        shapes(xp, ka.Beta.fit(xp.asarray(x))), expected_fit(x, "moments"), xp.tolerance
    )
    with pytest.raises(ValueError, match=r'3 value\(s\) of exactly 0 or 1.*"moments"'):
        ka.Beta.fit(xp.asarray(x), "mle")


def test_only_likelihood_fits_data_too_spread_for_any_moments(xp):
    x = xp.rounded(np.tile([0.001, 0.999], 30))
    with pytest.raises(ValueError, match=r'variance must be below.*"mle"'):
        ka.Beta.fit(xp.asarray(x))
    f = ka.Beta.fit(xp.asarray(x), "mle")
    assert_allclose(shapes(xp, f), expected_fit(x, "mle"), xp.tolerance)


@both_fits
def test_fit_refuses_bad_data(xp, method):
    for last, cause in [(0.3, "constant"), (30, "outside the support"), (np.nan, "1 missing")]:
        with pytest.raises(ValueError, match=cause):
            ka.Beta.fit(xp.asarray([0.3] * 59 + [last]), method)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0.1, 0.2], "bayes"), "Unknown method"),
        (([[0.1, 0.2], [0.3, 0.4]],), "one column"),
        (([0.1],), "two distinct values"),
        (([],), "empty"),
        (([0.1, 0.2], "mle", [1, 0]), "constant"),
    ],
)
def test_fit_refuses_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        ka.Beta.fit(*arguments)


def test_a_fit_to_a_table_finds_its_column_by_name():
    table = pd.DataFrame({"other": [0.9, 0.8, 0.7], "share": [0.1, 0.2, 0.4]})
    f = ka.Beta.fit(table[["share"]])
    assert_allclose(f.pdf(table), stats.beta.pdf(table["share"], f.a, f.b))


# Mixtures


def test_mixture_of_different_supports(xp):
    bump = ka.kde(xp.asarray([-1.0]), 0.5)
    f = ka.Mixture([ka.Beta(6, 2), bump, ka.Mixture([ka.Beta(2, 6), ka.Beta(1, 1)])], [1, 3, 4])
    parts = [stats.beta(6, 2), stats.norm(-1, 0.5), stats.beta(2, 6), stats.uniform()]
    expected = np.array([1, 3, 2, 2]) / 8 @ [part.pdf(QUERIES) for part in parts]
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(QUERIES))), expected, xp.tolerance)
    assert_allclose(xp.to_numpy(f.weights), [1 / 8, 3 / 8, 4 / 8])
    assert f.support == (-np.inf, np.inf)


def test_mixture_keeps_tails_poles_zeros_and_nan(xp):
    components = [ka.Beta(xp.asarray(a), b) for a, b in [(0.5, 900), (3, 800), (2, 0.5)]]
    f = ka.Mixture(components, [1, 1, 0])  # the absent component has a pole at 1
    tail = np.logaddexp(stats.beta.logpdf(0.75, 0.5, 900), stats.beta.logpdf(0.75, 3, 800))
    logs = xp.to_numpy(f.logpdf(xp.asarray([0.75, 0, 1, 2, np.nan])))
    expected = [tail - np.log(2), np.inf, -np.inf, -np.inf, np.nan]
    assert_allclose(logs, expected, 8 * np.finfo(xp.dtype).eps)
    assert f.support == (0, 1)


@without("jax64")
def test_mixture_in_a_batch(xp):
    a, queries = np.array([[2.0], [5.0]]), np.array([[0.25, 0.5, 0.75], [0.125, 0.375, 1.5]])
    components = [ka.Beta(xp.asarray(a[:, 0]), 3), ka.Beta(1, xp.asarray(a[:, 0]))]
    for weights in ([1, 3], [[1, 3], [1, 0]]):
        w = np.divide(weights, np.sum(weights, axis=-1, keepdims=True))
        expected = w[..., :1] * stats.beta.pdf(queries, a, 3) + w[..., 1:] * stats.beta.pdf(
            queries, 1, a
        )
        heights = ka.Mixture(components, weights).pdf(xp.asarray(queries[..., None]))
        assert_allclose(xp.to_numpy(heights), expected, xp.tolerance)


def test_mixture_follows_jax_weights_even_if_they_are_integers():
    for weights in (jnp.asarray([1.0, 3.0]), jnp.asarray([1, 3])):
        f = ka.Mixture([ka.Beta(2, 1), ka.Beta(1, 1)], weights)
        assert_allclose(BACKENDS["jax32"].to_numpy(f.pdf(0.25)), 0.875, 1e-6)


def test_mixture_of_tables_matches_columns_by_name():
    table = pd.DataFrame({"u": [0.0, 1, 2, 4], "v": [10.0, 30, 20, 70]})
    f = ka.Mixture([ka.kde(table[:3], 1), ka.kde(table[3:].to_numpy(), 1)], [3, 1])
    assert_allclose(f.pdf(table[["v", "u"]]), ka.kde(table, 1).pdf(table.to_numpy()))


def flat(support=None, names=None):
    return ka.kde(pd.DataFrame([[1.0, 2.0]], columns=names), 1, support=support)


@pytest.mark.parametrize(
    ("components", "weights", "cause"),
    [
        ([], None, "list of kdearray densities"),
        (ka.Beta(1, 2), None, "list of kdearray densities"),
        ([stats.norm()], None, "list of kdearray densities"),
        ([ka.Beta(1, 2), flat()], None, "same columns"),
        ([flat(names=["a", "b"]), flat(names=["b", "a"])], None, "same columns"),
        ([ka.Beta(1, 2), ka.Beta([1, 2], 2)], None, "same batch shape"),
        ([flat("simplex"), flat()], None, "same measure"),
        ([flat("simplex"), flat(ka.Simplex("aitchison"))], None, "same measure"),
        ([ka.Beta(1, 2)] * 2, [1, 2, 3], "one for each component"),
        ([ka.Beta(1, 2)] * 2, [1, -1], "1 negative"),
        ([ka.Beta(1, 2)] * 2, [0, 0], "All weights are zero"),
    ],
)
def test_mixture_refuses(components, weights, cause):
    with pytest.raises(ValueError, match=cause):
        ka.Mixture(components, weights)
