"""The direct sum keeps its tolerance on every path: tiles, products, differences and folds."""

import tracemalloc

import numpy as np
import pytest
from plain_sums import plain_logpdf

import kdearray as ka

SLOW_ON_JAX = True


def assert_within_tolerance(xp, actual, expected, tolerance=None):
    allowed = xp.tolerance if tolerance is None else tolerance
    rounding = 16 * np.finfo(xp.dtype).eps
    np.testing.assert_allclose(
        xp.to_numpy(actual), expected, atol=allowed + 4 * rounding, rtol=rounding
    )


def correlated(dimension, width, rng):
    factor = np.eye(dimension) + 0.3 * rng.normal(size=(dimension, dimension)) / dimension**0.5
    return width**2 * factor @ factor.T


@pytest.mark.parametrize("tolerance", [None, 0])
@pytest.mark.parametrize(("n", "m", "dimension"), [(2501, 1003, 5), (70_001, 37, 1), (300, 301, 9)])
def test_many_tiles(xp, n, m, dimension, tolerance):
    rng = np.random.default_rng(n)
    x, q = (xp.rounded(rng.standard_t(4, size=(size, dimension))) for size in (n, m))
    weights, covariance = rng.exponential(size=n), xp.rounded(correlated(dimension, 0.5, rng))
    f = ka.kde(xp.asarray(x), covariance=covariance, weights=weights, tolerance=tolerance)
    expected = plain_logpdf(x, q, covariance, weights)
    assert_within_tolerance(xp, f.logpdf(xp.asarray(q)), expected, tolerance)


@pytest.mark.parametrize("apart", [1e2, 1e4, 1e6])
def test_far_clusters_do_not_cancel(xp, apart):
    rng = np.random.default_rng(0)
    x, q = (
        xp.rounded(rng.normal(size=(400, 4)) + apart * (np.arange(400) % 2)[:, None]) for _ in "xq"
    )
    covariance = xp.rounded(correlated(4, 0.7, rng))
    f = ka.kde(xp.asarray(x), covariance=covariance)
    assert_within_tolerance(xp, f.logpdf(xp.asarray(q)), plain_logpdf(x, q, covariance))


def test_outliers_that_overflow_when_squared(xp):
    rng = np.random.default_rng(0)
    x, q = (xp.rounded(rng.normal(size=(400, 4))) for _ in "xq")
    huge = np.finfo(xp.dtype).max ** 0.75 * np.array([[1.0] * 4, [-1.0] * 4])
    f = ka.kde(xp.asarray(np.concatenate([huge, x])), 0.5)
    expected = plain_logpdf(x, q, 0.25 * np.eye(4)) + np.log(400 / 402)
    assert_within_tolerance(xp, f.logpdf(xp.asarray(q)), expected)
    assert xp.to_numpy(f.pdf(xp.asarray(2 * huge))).tolist() == [0, 0]


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize(
    ("box", "full"),
    [
        ([(0, 1)], False),
        ([(0, 1), (None, 1)], True),
        ([(0, 1), (0, None), (0, 1), (None, 1)], False),
    ],
)
def test_mirror_images(xp, kernel, box, full):
    rng = np.random.default_rng(1)
    dimension = len(box)
    x, q = (xp.rounded(rng.beta(0.7, 2, size=(size, dimension))) for size in (40, 50))
    for width in (0.02, 0.3):
        covariance = correlated(dimension, width, rng) if full else width**2 * np.eye(dimension)
        options = {"covariance": covariance} if full else {"bandwidth": width}
        f = ka.kde(xp.asarray(x), kernel=kernel, support=box, **options)
        expected = plain_logpdf(x, q, covariance, None, kernel, box)
        if kernel == "gaussian":
            assert_within_tolerance(xp, f.logpdf(xp.asarray(q)), expected)
        else:
            density = np.exp(expected)
            np.testing.assert_allclose(
                xp.to_numpy(f.pdf(xp.asarray(q))),
                density,
                rtol=xp.tolerance,
                atol=16 * np.finfo(xp.dtype).eps * density.max(),
            )


def test_far_tail_along_a_correlated_axis_takes_distant_images():
    rng = np.random.default_rng(2)
    x, box = rng.uniform(size=(20, 2)), [(0, 1), (None, None)]
    q, covariance = np.array([[0.3, 12.0], [0.9, -20.0]]), 0.04 * np.array([[1, 0.8], [0.8, 1]])
    actual = ka.kde(x, covariance=covariance, support=box).logpdf(q)
    np.testing.assert_allclose(
        actual, plain_logpdf(x, q, covariance, box=box, tiles=15), rtol=1e-12
    )


def test_a_box_of_many_axes_is_a_product_of_intervals():
    rng = np.random.default_rng(3)
    x, q = rng.uniform(size=(60, 12)), rng.uniform(size=(5, 12))
    f = ka.kde(x, support=(0, 1))
    each = [
        [
            plain_logpdf(row[None, [a]], q[:, [a]], f.covariance[[a]][:, [a]], box=[(0, 1)])
            for a in range(12)
        ]
        for row in x
    ]
    np.testing.assert_allclose(f.pdf(q), np.exp(np.sum(each, axis=1)).mean(axis=0), rtol=1e-9)


def test_memory_does_not_follow_the_pairs():
    x = np.random.default_rng(4).normal(size=(10_000, 5))
    f = ka.kde(x)
    tracemalloc.start()
    f.pdf(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.03 * 8 * len(x) ** 2
