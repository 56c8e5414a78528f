"""Inputs on which other libraries give wrong answers."""

import numpy as np
import pandas as pd
import pytest
from conftest import without
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import kdearray as ka

every_rule = pytest.mark.parametrize("rule", ["silverman", "scott", "normal-reference"])


def z(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def direct(queries, data, h):
    return stats.norm.pdf(np.asarray(queries)[:, None], data, h).mean(axis=1)


def pdf(xp, queries, data, *arguments, **options):
    return xp.to_numpy(ka.kde(xp.asarray(data), *arguments, **options).pdf(xp.asarray(queries)))


def bandwidth(xp, data, rule, **options):
    return xp.to_numpy(ka.kde(xp.asarray(data), rule, **options).bandwidth)


def rounding(xp):
    return 16 * float(np.finfo(xp.dtype).eps)


@every_rule
def test_rules_scale_with_the_units(xp, rule):
    data = np.random.default_rng(0).normal(size=50)
    extreme = 1e30 if xp.dtype == np.float32 else 1e300  # where squares overflow
    for unit in (1 / extreme, 1e-6, 0.01, 1e6, extreme):
        expected = unit * bandwidth(xp, data, rule)
        assert_allclose(bandwidth(xp, unit * data, rule), expected, rounding(xp))


def test_no_absolute_cut_off(xp):
    grid = 2500.0 * np.arange(-20, 21)
    mass = 2500 * pdf(xp, grid, [-5000, 0, 5000], 5000).sum()  # exact to 1e-15 for Gaussians
    assert mass == pytest.approx(1, abs=rounding(xp))


def test_a_kernel_narrower_than_the_gap_between_queries(xp):
    data, grid = xp.rounded(z(50)), xp.rounded(np.linspace(-10, 10, 101))
    u = (grid[:, None] - data) / 0.01
    expected = np.maximum(0, 0.75 / 5**0.5 * (1 - u**2 / 5)).mean(axis=1) / 0.01
    assert expected.any()
    assert_allclose(pdf(xp, grid, data, 0.01, kernel="epanechnikov"), expected, xp.tolerance)


def test_nothing_wraps_round_from_the_other_end(xp):
    data = xp.rounded(stats.expon.ppf((np.arange(200) + 0.5) / 200))
    grid = xp.rounded(np.linspace(0, data[-1], 64))
    heights = pdf(xp, grid, data, 0.3)
    assert heights[-1] == pytest.approx(0.00666, abs=5e-6)
    assert_allclose(heights, direct(grid, data, 0.3), xp.tolerance)


def test_one_far_outlier(xp):
    data, queries = xp.rounded(np.r_[z(50), 1e4]), [0, 1, 1e4]
    assert_allclose(pdf(xp, queries, data, 0.25), direct(queries, data, 0.25), xp.tolerance)


def test_far_tails_do_not_underflow(xp):
    queries = np.array([80, -80, 1e6])
    terms = stats.norm.logpdf(queries[:, None], [0, 1, 2], 0.8)
    logs = xp.to_numpy(ka.kde(xp.asarray([0, 1, 2]), 0.8).logpdf(xp.asarray(queries)))
    assert_allclose(logs, special.logsumexp(terms, axis=1) - np.log(3), rounding(xp))


def test_a_compact_kernel_on_array_queries(xp):
    heights = pdf(xp, [0.2, 0.5, 3], [0, 0.4, 1], 0.5 / 5**0.5, kernel="epanechnikov")
    assert_allclose(heights, [0.84, 0.48, 0], xp.tolerance)


@without("jax64")
@every_rule
def test_rules_ignore_rows_of_zero_weight(xp, rule):
    weights = xp.asarray(np.repeat([1, 0], 50))
    padded = bandwidth(xp, np.r_[z(50), 1000 + z(50)], rule, weights=weights)
    assert_allclose(padded, bandwidth(xp, z(50), rule), rounding(xp))


@without("jax64")
def test_a_million_small_weights_add_up_in_one_bin(xp):
    rng, size = np.random.default_rng(0), 10**6
    data = np.where(rng.uniform(size=size) < 0.7, 0, rng.exponential(size=size))
    chosen = bandwidth(xp, data, "silverman", weights=np.ones(size))
    assert_allclose(chosen, 0.9 * stats.iqr(data) / 1.34 * size**-0.2, 2e-3)


@pytest.mark.slow
def test_more_rows_in_one_bin_than_float32_can_count():
    data = np.random.default_rng(0).random(30_000_000, np.float32)
    data[0] = 1e6
    assert_allclose(ka.kde(data, "silverman").bandwidth, 0.45 / 1.34 * len(data) ** -0.2, 1e-3)


@without("jax64")
@pytest.mark.parametrize("weighted", [False, True])
def test_zero_interquartile_range(xp, weighted):
    data = [3] * 17 + [4, 6, 9]
    chosen = bandwidth(xp, data, "silverman", weights=[0.1] * 20 if weighted else None)
    assert_allclose(chosen, 0.9 * np.std(data, ddof=1) * 20**-0.2, rounding(xp))


@without("jax64")
@every_rule
def test_rules_do_not_collapse_on_rounded_data(xp, rule):
    rng = np.random.default_rng(0)
    assert bandwidth(xp, rng.normal(size=60).round(), rule) > 0.25
    large = rng.normal(40, 10, 100_000)
    expected = 0.9 if rule == "silverman" else 1.06
    assert bandwidth(xp, large.round(), rule) == pytest.approx(expected, rel=0.04)


@without("jax64")
@every_rule
def test_singular_data_is_always_an_error(xp, rule):
    for seed in range(20):
        parts = np.random.default_rng(seed).dirichlet([2, 3, 4], 50)
        with pytest.raises(ValueError, match='support="simplex"'):
            ka.kde(xp.asarray(parts), rule)


@without("jax64")
@every_rule
def test_constant_data_has_no_bandwidth(xp, rule):
    with pytest.raises(ValueError, match="constant"):
        ka.kde(xp.asarray([0.1] * 7), rule)


def test_constant_data_takes_a_given_bandwidth(xp):
    queries = [0, 0.1, 1]
    assert_allclose(pdf(xp, queries, [0.1] * 7, 0.5), direct(queries, 0.1, 0.5), xp.tolerance)


@pytest.mark.parametrize("outlier", [1e6, 0], ids=["alone", "with-a-row-at-zero"])
def test_float32_far_from_zero(xp, outlier):
    data, queries = np.r_[1e6 + (80 * z(50)).round() / 8, outlier], 1e6 + np.array([-30, 0.5, 17])
    assert_allclose(pdf(xp, queries, data, 3), direct(queries, data, 3), xp.tolerance)


@every_rule
def test_rows_and_columns_swapped(xp, rule):
    with pytest.raises(ValueError, match="transpose"):
        ka.kde(xp.asarray(np.random.default_rng(0).normal(size=(2, 500))), rule)


def test_missing_values_are_counted(xp):
    with pytest.raises(ValueError, match="3 missing or infinite"):
        ka.kde(xp.asarray([0, np.nan, 1, np.inf, 2, -np.inf, 3]), 0.5)


@pytest.mark.parametrize(
    "data",
    [
        [0, pd.NA, 1, None],
        pd.Series([0, pd.NA, 1, pd.NA], dtype="Int64"),
        np.ma.masked_equal([0, 9, 1, 9], 9),
    ],
    ids=["list", "nullable", "masked"],
)
def test_other_missing_values_are_counted(data):
    with pytest.raises(ValueError, match="2 missing"):
        ka.kde(data)


@pytest.mark.parametrize("kernel", ["gaussian", "rectangular"])
def test_a_nan_query_gives_nan_there_only(xp, kernel):
    heights = pdf(xp, [0.5, np.nan, np.inf], [0, 1, 2], 0.8, kernel=kernel)
    clean = pdf(xp, [0.5, 0.5, 0.5], [0, 1, 2], 0.8, kernel=kernel)
    assert_array_equal(heights, [clean[0], np.nan, 0])


@without("jax64")
def test_quantiles_invert_the_cdf_of_three_points(xp):
    f = ka.kde(xp.asarray([0, 1, 5]), 2)
    assert_allclose(xp.to_numpy(f.ppf(xp.asarray([0.05, 0.95]))), [-2.469, 7.085], atol=5e-4)


def test_draws_agree_with_the_density_at_a_bound():
    draws = ka.kde((np.arange(400) + 0.5) / 400, 0.15, support=(0, 1)).sample(200_000, seed=0)
    assert np.mean(draws < 0.05) == pytest.approx(0.05, abs=0.002)


def test_default_grids_resolve_a_narrow_kernel_and_survive_an_outlier():
    for x, h, kernel in ((z(50), 0.01, "epanechnikov"), (np.r_[z(50), 1e4], 0.25, "gaussian")):
        f = ka.kde(x, h, kernel=kernel)
        (axis,), values = f.grid()
        assert np.trapezoid(values, axis) == pytest.approx(1, abs=2e-3)
        assert_allclose(values, f.pdf(axis), atol=1e-3 * values.max())


SEARCHES = ["sheather-jones", "plug-in", "isj", "least-squares-cv", "likelihood-cv"]


@pytest.mark.parametrize("selector", SEARCHES)
def test_searches_ignore_units_absent_rows_and_ties(selector):
    x = np.random.default_rng(0).normal(size=60)
    expected = ka.kde(x, selector).bandwidth
    for unit in (1e-150, 1e-6, 0.01, 1e6, 1e150):
        assert_allclose(ka.kde(unit * x, selector).bandwidth, unit * expected, 1e-5)
    padded = ka.kde(np.r_[x, 1000 + x], selector, weights=np.repeat([1, 0], 60))
    assert_allclose(padded.bandwidth, expected, 1e-3)
    assert ka.kde(x.round(), selector).bandwidth > 0.49


@pytest.mark.parametrize("selector", SEARCHES[:3])
def test_plug_ins_do_not_collapse_on_large_rounded_data(selector):
    x = np.random.default_rng(0).normal(40, 10, 100_000).round()
    assert ka.kde(x, selector).bandwidth == pytest.approx(1.06, rel=0.1)
