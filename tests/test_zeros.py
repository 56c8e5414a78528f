"""The three meanings of a zero part, and atoms at the bounds of an interval."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import without
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import kdearray as ka

SLOW_ON_JAX = True
pytestmark = pytest.mark.usefixtures("quick_compilation")
FULL = np.round(100 * np.random.default_rng(0).dirichlet([3, 4, 5], 40)) + 1
X = FULL.copy()
X[:6, 0] = X[6, 1] = 0
X[7:9, :2] = 0
FACES = ka.Simplex(zeros="faces")


def closed(x):
    return x / x.sum(axis=-1, keepdims=True)


def test_zeros_are_refused_with_their_count_and_the_choices():
    with pytest.raises(ValueError, match=r"11 zero.*part 0, 1.*replace.*counts.*faces.*dirichlet"):
        ka.kde(X, support="simplex")
    assert ka.kde(X, support="simplex", weights=X.min(axis=1)).pdf([0, 1, 1]) == 0


def replaced(x, shares):
    added = np.where(x == 0, shares, 0)
    return added + closed(x) * (1 - added.sum(axis=1, keepdims=True))


@without("jax64")
def test_replacing_by_the_smallest_share(xp):
    filled = replaced(X, 0.65 * np.where(X > 0, closed(X), 1).min(axis=0))
    padded, weights = np.r_[X, [[1e-9, np.nan, 0]]], np.r_[np.ones(40), 0]
    f = ka.kde(
        xp.asarray(padded), 0.5, support=ka.Simplex(zeros="replace"), weights=xp.asarray(weights)
    )
    assert_allclose(xp.to_numpy(f.data)[:40], filled, xp.tolerance)
    expected = ka.kde(filled, 0.5, support="simplex").pdf(filled)
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(1e4 * X))), expected, xp.tolerance)
    assert_array_equal(f.to(np).zeros[:40], X == 0)
    assert_array_equal(xp.to_numpy(f.pdf(xp.asarray([[0, 0, 0], [-1, 0, 3]]))), 0)


def test_detection_limits_are_in_the_units_of_the_data():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    expected = replaced(X, 0.65 * np.array([0.5, 2, 1]) / X.sum(axis=1, keepdims=True))
    for limits in ([0.5, 2, 9], {"b": 2, "a": 0.5}, pd.Series({"b": 2, "a": 0.5})):
        f = ka.kde(frame, support=ka.Simplex(zeros="replace", detection_limit=limits))
        assert_allclose(f.data, expected)
    g = ka.kde(1e4 * X, support=ka.Simplex(zeros="replace", detection_limit=[5e3, 2e4, 1]))
    assert_allclose(g.pdf(closed(X)), f.pdf(frame))
    assert np.all(f.subcomposition(["a", "c"]).pdf(frame) > 0)
    with pytest.raises(ValueError, match="make up the whole"):
        ka.kde(closed(X), support=ka.Simplex(zeros="replace", detection_limit=5))
    with pytest.raises(ValueError, match="zero in every row"):
        ka.kde(X[:6], 1, support=ka.Simplex(zeros="replace"))
    with pytest.raises(ValueError, match='needs zeros="replace"'):
        ka.Simplex(detection_limit=1)


@without("jax64")
def test_counts_gain_a_half_and_proportions_stay_a_density(xp):
    f = ka.kde(xp.asarray(X), 0.5, support=ka.Simplex(zeros="counts"))
    plain = ka.kde(X + 0.5, 0.5, support="simplex")
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(X))), plain.pdf(X + 0.5), xp.tolerance)
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(closed(FULL)))), plain.pdf(FULL), xp.tolerance)
    sub = f.subcomposition([0, 2]).pdf(xp.asarray(X[:, [0, 2]]))
    assert_allclose(
        xp.to_numpy(sub), plain.subcomposition([0, 2]).pdf(X[:, [0, 2]] + 0.5), xp.tolerance
    )


def test_counts_must_be_counts():
    with pytest.raises(ValueError, match=r"38 row.*proportions"):
        ka.kde(closed(X), support=ka.Simplex(zeros="counts"))
    f = ka.kde(X, support=ka.Simplex(zeros="counts"))
    assert f.pdf([1, 0, 0]) == pytest.approx(f.pdf([0.6, 0.2, 0.2]))
    assert f.pdf([0.9, 0.05, 0.049]) == pytest.approx(f.pdf([0.9, 0.05, 0.05]), 0.1)
    assert not f.grid(9, (0, 1))[1][0].any()


@without("jax64")
def test_each_face_holds_its_share_of_the_rows(xp):
    f = ka.kde(xp.asarray(X), 0.5, support=FACES)
    shares = {present: float(xp.to_numpy(share)) for present, (share, _) in f.faces.items()}
    assert shares == pytest.approx(
        {(0, 1, 2): 31 / 40, (1, 2): 6 / 40, (0, 2): 1 / 40, (2,): 2 / 40}
    )
    queries = np.array(
        [[1, 2, 3], [0, 2, 3], [0, 0, 5], [1, 2, 0], [0, 0, 0], [-1, 2, 3], [np.nan, 1, 0]]
    )
    expected = [
        31 / 40 * ka.kde(X[9:], 0.5, support="simplex").pdf([1, 2, 3]),
        6 / 40 * ka.kde(X[:6, 1:], 0.5, support="simplex").pdf([2, 3]),
        *(2 / 40, 0, 0, 0, np.nan),
    ]
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(queries))), expected, xp.tolerance)
    draws = xp.to_numpy(f.sample(40_000, 0))
    assert_allclose(draws.sum(axis=1), 1, 1e-6)
    for present, share in shares.items():
        rate = np.all((draws > 0) == np.isin(range(3), present), axis=1).mean()
        assert rate == pytest.approx(share, abs=0.007)
    assert_allclose(xp.to_numpy(f.mean()), draws.mean(axis=0), atol=0.004)
    assert_allclose(xp.to_numpy(f.cov()), np.cov(draws.T), atol=0.002)


def test_a_pattern_seen_once_borrows_a_sensible_width():
    f = ka.kde(X, support=FACES)
    _, lone = f.faces[0, 2]
    assert 0.5 < lone.bandwidth[0] / ka.simplex.ilr(FULL[:, [0, 2]]).std() < 2
    assert_allclose(f.covariance, ka.kde(X[9:], support="simplex").covariance)
    assert_allclose(
        ka.kde(FULL, support=FACES).pdf(FULL), ka.kde(FULL, support="simplex").pdf(FULL)
    )
    matrix = np.array([[0.2, 0.1], [0.1, 0.3]])
    assert_allclose(
        f.replace(covariance=matrix).pdf(X), ka.kde(X, covariance=matrix, support=FACES).pdf(X)
    )
    sparse = np.random.default_rng(0).poisson(1.0, size=(30, 25))
    assert np.isfinite(ka.kde(sparse, support=FACES).logpdf(sparse)).all()


def test_leaving_one_out_of_faces_is_fitting_again():
    weights = 1 + np.arange(40) % 3
    f = ka.kde(X, 0.5, support=FACES, weights=weights)
    expected = [
        ka.kde(np.delete(X, i, 0), 0.5, support=FACES, weights=np.delete(weights, i)).logpdf(X[i])
        for i in range(12)
    ]
    assert_allclose(f.loo_logpdf()[:12], expected)
    assert_allclose(f.outlier_scores()[6:9], [1, 0, 0])


def test_fewer_parts_keep_their_zeros():
    f = ka.kde(X, support=FACES)
    draws = f.sample(100_000, 0)
    assert f.part(0).atoms == pytest.approx({0: 8 / 40})
    assert f.part(2).atoms == pytest.approx({1: 2 / 40})
    assert f.part(0).cdf(0.2) == pytest.approx(np.mean(draws[:, 0] <= 0.2), abs=0.005)
    # Rows that hold neither part have no subcomposition.
    assert f.subcomposition([0, 1]).pdf([0, 1]) == pytest.approx(6 / 38)
    assert f.amalgamate([[0, 1], 2]).pdf([0, 1]) == pytest.approx(2 / 40)
    both = draws[np.all(draws[:, 1:] > 0, axis=1)]
    assert f.log_ratio(1, 2).cdf(0.0) == pytest.approx(np.mean(both[:, 1] < both[:, 2]), abs=0.005)
    assert f.level(0.5) == pytest.approx(31 / 40 * f.faces[0, 1, 2][1].level(0.5))


def test_faces_are_fitted_outside_jit_and_used_inside(x64):
    f = ka.kde(jnp.asarray(X), 0.5, support=FACES)

    def score(h, f):
        return f.replace(bandwidth=h).logpdf(X).mean()

    change = (score(0.5001, f.to(np)) - score(0.4999, f.to(np))) / 2e-4
    assert jax.jit(jax.grad(score))(0.5, f) == pytest.approx(change, 1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(f)).pdf(X), f.pdf(X))
    with pytest.raises(ValueError, match="Fit outside"):
        jax.jit(lambda x: ka.kde(x, 0.5, support=FACES))(X)


SHARES = np.r_[[0] * 5, [1] * 3, stats.beta.ppf((np.arange(12) + 0.5) / 12, 2, 3)]


@pytest.mark.parametrize("boundary", ["reflect", "logit"])
@without("jax64")
def test_atoms_at_the_bounds(xp, boundary):
    f = ka.kde(xp.asarray(SHARES), "scott", support=(0, 1), boundary=boundary, atoms=True)
    inner = ka.kde(xp.rounded(SHARES[8:]), "scott", support=(0, 1), boundary=boundary)

    def check(method, arguments, expected):
        found = method(*map(xp.asarray, arguments))
        assert_allclose(xp.to_numpy(found), expected, 10 * xp.tolerance, xp.tolerance)

    q = [-0.5, 0, 0.25, 1, 1.5]
    middle = 0.25 + 0.6 * inner.cdf(0.25)
    check(f.pdf, [q], [0, 0.25, 0.6 * inner.pdf(0.25), 0.15, 0])
    check(f.cdf, [q], [0, 0.25, middle, 1, 1])
    check(f.sf, [q], [1, 0.75, 1 - middle, 0, 0])
    check(f.ppf, [[0, 0.2, middle, 0.9, 1]], [0, 0, 0.25, 1, 1])
    check(f.probability, [[0, 0, 0.25, 1], [0, 0.25, 1, 2]], [0.25, middle, 1 - middle, 0.15])
    check(f.mean, [], 0.15 + 0.6 * inner.mean())
    check(f.entropy, [], 0.6 * inner.entropy() + stats.entropy([5, 3, 12]))
    draws = xp.to_numpy(f.sample(20_000, 0))
    assert_allclose([np.mean(draws == 0), np.mean(draws == 1)], [0.25, 0.15], atol=0.01)
    (axis,), values = f.grid(2001, (0, 1))
    assert integrate.trapezoid(xp.to_numpy(values), xp.to_numpy(axis)) == pytest.approx(
        0.6, abs=1e-3
    )


def test_atoms_on_a_half_line_in_a_batch_and_under_jit(x64):
    rain = np.maximum(np.random.default_rng(0).normal(size=(2, 50, 1)), 0)

    def fit(x):
        return ka.kde(x, 0.4, support=(0, None), boundary="log", atoms=True)

    f = jax.jit(fit)(rain)
    assert_allclose(f.atoms[0], np.mean(rain == 0, axis=(1, 2)))
    assert_allclose(f.ppf([0.1, 0.9])[1], fit(rain[1]).ppf([0.1, 0.9]))
    assert_allclose(
        f.loo_logpdf()[0, :5], [fit(np.delete(rain[0], i)).logpdf(rain[0, i, 0]) for i in range(5)]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ka.kde(SHARES, atoms=True), "give a support"),
        (lambda: ka.kde(SHARES[:8], 0.1, support=(0, 1), atoms=True), "nothing to smooth"),
        (lambda: ka.kde(X[:9], 0.5, support=FACES).level(0.5), "Every row has a zero"),
        (lambda: ka.kde(X, 0.5, support=FACES).replace(weights=X[:, 2]), "Call `kde` again"),
        (lambda: ka.Mixture([ka.kde(X, 0.5, support=FACES)]), "measure of its own"),
        (lambda: ka.Simplex(zeros="drop"), "Unknown zeros"),
    ],
)
def test_requests_without_a_meaning_say_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()
