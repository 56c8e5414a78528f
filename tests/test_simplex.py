"""Compositions: geometry, the Dirichlet kernel and fit, fewer parts, regions and outliers."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, special, stats

import kdearray as ka

SLOW_ON_JAX = True
NAMES = ["a", "b", "c", "d"]
X = np.random.default_rng(0).dirichlet([2, 3, 5, 4], 30)
FRAME = pd.DataFrame(100 * X, columns=NAMES)
every_kernel = pytest.mark.parametrize("kernel", ["gaussian", "dirichlet"])
seeds = st.integers(0, 2**32)


def test_log_ratios_and_their_inverses(xp):
    geometry, x = ka.simplex, xp.asarray(7 * X)
    logs = np.log(X)
    signs = [[1, 1, -1, -1], [1, -1, 0, 0], [0, 0, -1, 1]]
    basis = geometry.balance_basis(signs)
    expected = {
        (geometry.clr, geometry.clr_inverse, ()): logs - logs.mean(axis=1, keepdims=True),
        (geometry.alr, geometry.alr_inverse, ()): logs[:, :3] - logs[:, 3:],
        (geometry.alr, geometry.alr_inverse, (1,)): logs[:, [0, 2, 3]] - logs[:, 1:2],
        (geometry.ilr, geometry.ilr_inverse, ()): logs @ linalg.helmert(4).T,
    }
    for (forward, inverse, extra), values in expected.items():
        assert_allclose(xp.to_numpy(forward(x, *extra)), values, atol=xp.tolerance)
        assert_allclose(xp.to_numpy(inverse(forward(x, *extra), *extra)), X, xp.tolerance)
    balances = logs @ np.transpose(signs) / [2, 2**0.5, 2**0.5]
    assert_allclose(xp.to_numpy(geometry.ilr(x, basis)), balances, atol=xp.tolerance)
    assert_allclose(
        xp.to_numpy(geometry.balance(x, [0, 1], [2, 3])), balances[:, 0], atol=xp.tolerance
    )
    assert_allclose(xp.to_numpy(geometry.closure(x)), X, xp.tolerance)


def test_geometry_takes_names_and_refuses_what_has_no_log_ratio():
    assert_allclose(ka.simplex.balance(FRAME, "d", "c"), np.log(X[:, 3] / X[:, 2]) / 2**0.5)
    assert_allclose(ka.simplex.alr(FRAME, "a"), np.log(X[:, 1:] / X[:, :1]))
    assert_allclose(ka.simplex.clr_inverse([1000, 1000, -1000]), [0.5, 0.5, 0])
    with pytest.raises(ValueError, match=r"30 zero.*part 'b'"):
        ka.simplex.clr(FRAME.assign(b=0))
    with pytest.raises(ValueError, match="missing"):
        ka.simplex.closure([1, np.nan])
    with pytest.raises(ValueError, match="orthonormal"):
        ka.simplex.balance_basis([[1, -1, 0], [0, 1, -1]])


def stick_breaking(parts):
    """Nodes and weights: the trapezoid rule in the logit of each part's share of the rest."""
    t = np.linspace(-3, 3, {2: 300, 3: 90, 4: 50, 5: 30}[parts])
    logits = np.stack(np.meshgrid(*[2 * np.sinh(t)] * (parts - 1)), axis=-1).reshape(-1, parts - 1)
    shares, rests = special.expit(logits), special.expit(-logits)
    left = np.cumprod(np.c_[np.ones(len(shares)), rests], axis=1)
    steps = np.hypot(2, logits) * (t[1] - t[0]) * shares * rests * left[:, :-1]
    return left * np.c_[shares, np.ones(len(shares))], steps.prod(axis=1)


@every_kernel
@pytest.mark.parametrize("measure", ["lebesgue", "aitchison"])
@pytest.mark.parametrize("parts", [2, 3, 4, 5])
def test_unit_mass_in_both_measures(kernel, measure, parts):
    nodes, weights = stick_breaking(parts)
    if measure == "aitchison":
        weights = weights / (parts**0.5 * nodes.prod(axis=1))

    @given(seeds, st.floats(0.6, 1))
    def check(seed, width):
        x = np.random.default_rng(seed).dirichlet([4] * parts, 3)
        f = ka.kde(
            x, width / (1 + (kernel == "dirichlet")), kernel=kernel, support=ka.Simplex(measure)
        )
        assert f.pdf(nodes) @ weights == pytest.approx(1, abs=1e-5)

    check()


@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "dirichlet"}, *({"zeros": z} for z in ("replace", "counts", "faces"))],
)
@given(seed=seeds, order=st.integers(2, 5).flatmap(lambda parts: st.permutations(range(parts))))
def test_the_order_of_parts_changes_nothing(options, seed, order):
    rng = np.random.default_rng(seed)
    x = 50 * rng.dirichlet([2] * len(order), 60)
    if options:
        x[:3, 0] = x[3, 1] = 0
    support = ka.Simplex(zeros=options.get("zeros", "raise"))
    f, g = (
        ka.kde(rows, support=support, kernel=options.get("kernel", "gaussian"))
        for rows in (x, x[:, order])
    )
    assert_allclose(g.logpdf(x[:, order]), f.logpdf(x), atol=1e-5)


@pytest.mark.parametrize("selector", [None, "silverman", "likelihood-cv"])
@given(seed=seeds)
def test_two_parts_are_the_logit_estimate(selector, seed):
    x, q = np.random.default_rng(seed).beta(2, 3, size=(2, 40))
    f = ka.kde(np.c_[x, 1 - x], selector, support="simplex")
    g = ka.kde(x, selector, support=(0, 1), boundary="logit")
    assert_allclose(f.pdf(np.c_[q, 1 - q]), g.pdf(q), 1e-5)
    assert_allclose(f.part(0).cdf(q), g.cdf(q), 1e-5)


def dirichlet_sum(x, q, b):
    alpha = 1 + x / x.sum(axis=1, keepdims=True) / b
    logs = special.xlogy(alpha - 1, q[:, None] / q.sum(axis=1)[:, None, None]).sum(axis=-1)
    logs += special.gammaln(alpha.sum(axis=1)) - special.gammaln(alpha).sum(axis=1)
    return special.logsumexp(logs, axis=1) - math.log(len(x))


@pytest.mark.parametrize(("parts", "b"), [(3, 0.05), (3, 1e-4), (10, 1e-4)])
def test_the_dirichlet_kernel_is_a_mean_of_dirichlet_densities(xp, parts, b):
    rng = np.random.default_rng(0)
    x = rng.dirichlet([2] * parts, 300)
    x[:40, 0] = 0
    q = np.r_[[rng.dirichlet(1 + row / b) for row in x], x[:60] * np.r_[0, np.ones(parts - 1)]]
    x, q = xp.rounded(x), xp.rounded(q)
    f = ka.kde(xp.asarray(x), b**0.5, kernel="dirichlet")
    expected = dirichlet_sum(x, q, xp.rounded(b**0.5) ** 2)
    assert_allclose(
        xp.to_numpy(f.logpdf(xp.asarray(q))), expected, 4 * np.finfo(xp.dtype).eps, xp.tolerance
    )


def test_the_dirichlet_bandwidth_is_cross_validated():
    f = ka.kde(X, kernel="dirichlet")

    def loss(h):
        return -np.mean([dirichlet_sum(np.delete(X, i, 0), X[[i]], h * h) for i in range(len(X))])

    assert_allclose(f.bandwidth, optimize.minimize_scalar(loss, bounds=(0.05, 1)).x, 1e-3)
    assert ka.bandwidth.likelihood_loss(f) == pytest.approx(loss(f.bandwidth[0]))


def test_the_dirichlet_bandwidth_survives_zeros_ties_and_many_rows():
    rng = np.random.default_rng(0)
    x = rng.dirichlet([1, 2, 3], 7000)
    usual = ka.kde(x[:500], kernel="dirichlet").bandwidth[0]
    for changed in (np.where(x < 0.05, 0, x)[:500], np.round(x[:500], 1), np.r_[x[:250], x[:250]]):
        assert usual / 3 < ka.kde(changed, kernel="dirichlet").bandwidth[0] < 2 * usual
    many = ka.kde(x, kernel="dirichlet").bandwidth
    assert usual / 3 < many[0] < usual
    assert_allclose(ka.kde(rng.permutation(x)[:, ::-1], kernel="dirichlet").bandwidth, many, 1e-5)
    assert np.isfinite(ka.kde(rng.dirichlet([1] * 20, 8), kernel="dirichlet").loo_logpdf()).all()


def test_dirichlet_densities_match_scipy(xp):
    alpha = np.array([0.5, 2, 30, 4])
    f, peer = ka.Dirichlet(xp.asarray(alpha)), stats.dirichlet(alpha)
    assert_allclose(
        xp.to_numpy(f.logpdf(xp.asarray(X))), peer.logpdf(X.T), xp.tolerance / 10, xp.tolerance
    )
    for ours, theirs in ((f.mean, peer.mean), (f.cov, peer.cov), (f.entropy, peer.entropy)):
        assert_allclose(xp.to_numpy(ours()), theirs(), xp.tolerance)
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray([[0, 1, 1, 1], [1, 0, 1, 1]]))), [np.inf, 0])
    assert_allclose(xp.to_numpy(f.amalgamate([[0, 2], 1, 3]).alpha), [30.5, 2, 4])


def test_dirichlet_fits(xp):
    x = xp.asarray(X)
    best = optimize.root(
        lambda a: special.digamma(a) - special.digamma(a.sum()) - np.log(X).mean(axis=0),
        np.ones(4),
        tol=1e-13,
    )
    assert_allclose(xp.to_numpy(ka.Dirichlet.fit(x, "mle").alpha), best.x, xp.tolerance)
    peer = stats.dirichlet(xp.to_numpy(ka.Dirichlet.fit(x).alpha))
    assert_allclose(
        [*peer.mean(), peer.var().sum()],
        [*X.mean(axis=0), X.var(axis=0, ddof=1).sum()],
        xp.tolerance,
    )
    with pytest.raises(ValueError, match="30 zero"):
        ka.Dirichlet.fit(xp.asarray(X * [0, 1, 1, 1]), "mle")


@pytest.mark.parametrize("alpha", [[0.05, 0.1, 0.02], [3e4, 1e5, 2e6], [0.2, 50, 3000]])
def test_maximum_likelihood_at_extreme_shapes(alpha):
    x = np.random.default_rng(0).dirichlet(alpha, 4000).clip(1e-300)
    assert_allclose(ka.Dirichlet.fit(x, "mle").alpha, alpha, 0.08)


@every_kernel
def test_fewer_parts_against_quadrature(xp, kernel):
    f = ka.kde(
        xp.asarray(X[:8, :3]),
        0.375,
        kernel=kernel,
        support="simplex",
        weights=xp.asarray(np.arange(8.0)),
    )
    twin, shares = f.to(np).map_arrays(np.float64), np.array([0.125, 0.25, 0.5])
    # The third part takes t of the whole, or the second takes t of the rest.
    sub = integrate.quad_vec(
        lambda t: (1 - t) * twin.pdf(np.c_[shares * (1 - t), (1 - shares) * (1 - t), [t] * 3]), 0, 1
    )[0]
    part = integrate.quad_vec(
        lambda t: (1 - shares) * twin.pdf(np.c_[shares, np.outer(1 - shares, [t, 1 - t])]), 0, 1
    )[0]
    pairs, close = xp.asarray(np.c_[shares, 1 - shares]), 10 * xp.tolerance
    assert_allclose(xp.to_numpy(f.subcomposition([0, 1]).pdf(pairs)), sub, close)
    ratio = f.log_ratio(0, 1).pdf(xp.asarray(special.logit(shares)))
    assert_allclose(xp.to_numpy(ratio), sub * shares * (1 - shares), close)
    merged = f.amalgamate([0, [1, 2]])
    if kernel == "gaussian":
        assert np.all(
            np.abs(xp.to_numpy(merged.pdf(pairs)) - part) < xp.to_numpy(merged.error(pairs))
        )
        close = 1e-3
    assert_allclose(xp.to_numpy(merged.pdf(pairs)), part, close)
    assert_allclose(xp.to_numpy(f.part(0).pdf(xp.asarray(shares))), part, close)


@every_kernel
@pytest.mark.parametrize("adaptive", [False, True])
def test_one_share_or_balance_follows_the_draws(kernel, adaptive):
    f = ka.kde(FRAME, kernel=kernel, support="simplex", adaptive=adaptive and kernel == "gaussian")
    draws, p = f.sample(100_000, 0), np.array([0.01, 0.3, 0.9])
    reduced = [
        (f.part("b"), draws[:, 1]),
        (f.marginal("b"), draws[:, 1]),
        (f.amalgamate({"ab": ["a", "b"], "c": "c", "d": "d"}).part("ab"), draws[:, :2].sum(axis=1)),
        (f.subcomposition(["d", "a"]).part("d"), draws[:, 3] / draws[:, [0, 3]].sum(axis=1)),
        (f.log_ratio("c", "a"), np.log(draws[:, 2] / draws[:, 0])),
        (f.log_ratio(["a", "d"], "b", balance=True), ka.simplex.balance(draws, [0, 3], 1)),
    ]
    for g, values in reduced:
        assert_allclose([np.mean(values < x) for x in g.ppf(p)], p, atol=0.005)
        assert g.mean() == pytest.approx(values.mean(), abs=0.015 * values.std())
        assert g.cov() == pytest.approx(values.var(), 0.03)


@every_kernel
def test_names_follow_the_parts(kernel):
    f = ka.kde(FRAME, kernel=kernel, support="simplex")
    assert_allclose(
        f.pdf(FRAME[NAMES[::-1]]), ka.kde(1e4 * X, kernel=kernel, support="simplex").pdf(X), 1e-6
    )
    sub = f.subcomposition(["c", "a"])
    assert_allclose(sub.pdf(FRAME), sub.pdf(X[:, [2, 0]]))
    assert f.amalgamate([["a", "c"], "b", 3]).names == ("a + c", "b", "d")
    assert f.log_ratio("a", "b").names == ("log(a / b)",)
    assert ka.Dirichlet.fit(FRAME).part("c").names == ("c",)


@every_kernel
def test_regions_levels_and_outliers(kernel):
    f = ka.kde(np.r_[X, [[0.9, 0.001, 0.009, 0.09]]], kernel=kernel, support="simplex")
    chance, error = f.region_probability(lambda x: x > 0.3)
    assert np.all(np.abs(chance - [f.part(k).sf(0.3) for k in range(4)]) < 4 * error)
    assert_allclose(error, np.sqrt(chance * (1 - chance) / 100_000), 1e-3)
    level = f.level(0.8)
    assert f.region_probability(lambda x: f.pdf(x) > level)[0] == pytest.approx(0.8, abs=0.006)
    scores = f.outlier_scores()
    assert scores[-1] == scores.max() > 0.999
    assert_allclose(f.level(scores[:5]), np.exp(f.loo_logpdf()[:5]), 0.01)


def test_outlier_scores_stay_calibrated_with_many_parts():
    x = np.random.default_rng(0).dirichlet([3] * 60, 300)
    x[0, :5] *= 1000
    scores = ka.kde(x, support=ka.Simplex("aitchison")).outlier_scores()
    assert scores.argmax() == 0
    assert np.mean(scores > 0.95) == pytest.approx(0.05, abs=0.01)


def test_modes_on_the_simplex():
    assert_allclose(ka.Dirichlet([2, 3, 6]).modes(), [[1 / 8, 2 / 8, 5 / 8]], atol=1e-6)
    assert_allclose(ka.Dirichlet([2, 3, 5], "aitchison").modes(), [[0.2, 0.3, 0.5]], atol=1e-6)
    rows = np.array([[0, 0.3, 0.7], [0.8, 0.1, 0.1]])
    assert_allclose(
        ka.kde(np.repeat(rows, 3, axis=0), 0.1, kernel="dirichlet").modes(), rows, atol=1e-4
    )


def test_a_dirichlet_grid_has_its_edges_and_nothing_beyond():
    (a, b), values = ka.kde([[1, 1, 0], [1, 2, 3]], 0.5, kernel="dirichlet").grid(11, (0, 1))
    assert np.all(values[np.add.outer(a, b) > 1.01] == 0)
    assert values[5, 5] == pytest.approx(
        np.exp(dirichlet_sum(np.array([[1, 1, 0], [1, 2, 3]]), np.array([[1, 1, 0]]), 0.25)[0])
    )


@every_kernel
def test_jit_and_gradients(x64, kernel):
    x = X * (np.arange(4) + np.arange(30)[:, None] > 1) if kernel == "dirichlet" else X

    def score(h):
        f = ka.kde(x, h, kernel=kernel, support="simplex")
        merged = f.amalgamate([[0, 1], 2, 3]).logpdf([0.4, 0.3, 0.3])
        return f.logpdf(x).mean() + merged + f.subcomposition([0, 1]).logpdf([1, 2]) + f.mean()[0]

    slope = jax.jit(jax.grad(score))(0.3)
    assert slope == pytest.approx((score(0.3001) - score(0.2999)) / 2e-4, 1e-5)
    fitted = jax.jit(lambda x: ka.kde(x, kernel=kernel, support="simplex").bandwidth)(
        jnp.asarray(x)
    )
    assert_allclose(fitted, ka.kde(x, kernel=kernel, support="simplex").bandwidth, 1e-5)


@every_kernel
def test_a_batch_is_its_members(kernel):
    batch = ka.kde(X.reshape(2, 15, 4), kernel=kernel, support="simplex")
    for k, rows in enumerate(X.reshape(2, 15, 4)):
        member = ka.kde(rows, kernel=kernel, support="simplex")
        for method in (
            lambda f: f.part(1).cdf(0.3),
            lambda f: f.log_ratio([0, 1], 2).pdf(0.0),
            lambda f: f.outlier_scores(),
            lambda f: f.cov(),
        ):
            assert_allclose(method(batch)[k], method(member), 1e-4, 1e-7)


def faulty(**changes):
    frame = FRAME.set_axis([f"s{k}" for k in range(30)])
    for column, value in changes.items():
        frame.loc["s7", column] = value
    return frame


@pytest.mark.parametrize(
    ("kernel", "zeros"),
    [
        *itertools.product(["gaussian"], ["raise", "replace", "counts", "faces"]),
        ("dirichlet", "raise"),
    ],
)
@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (faulty(c=-1), r"1 negative part.*'c'.*row 's7'"),
        (faulty(a=0, b=0, c=0, d=0), r"1 empty row.*row 's7'"),
        (faulty(b=np.nan), "1 missing"),
        (FRAME.assign(site="x"), "column 'site'"),
    ],
)
def test_faults_are_named(kernel, zeros, frame, message):
    with pytest.raises(ValueError, match=message):
        ka.kde(frame, kernel=kernel, support=ka.Simplex(zeros=zeros))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.amalgamate([["a", "b"], "c"]), r"leave out the part\(s\) \['d'\]"),
        (lambda f: f.amalgamate([["a", "b"], ["b", "c", "d"]]), "only once"),
        (lambda f: f.subcomposition(["a"]), "at least two"),
        (lambda f: f.subcomposition(["a", "z"]), "no column 'z'"),
        (lambda f: f.marginal(["a", "b"]), "`subcomposition`"),
        (lambda f: f.part("a").part(0), "has parts"),
        (lambda f: f.part("a").loo_logpdf(), "draws, not data"),
        (lambda f: f.region_probability(lambda x: x[0]), "for each"),
        (lambda f: ka.kde(X, kernel="dirichlet", covariance=np.eye(3)), "one width"),
        (lambda f: ka.kde(X, "plug-in", kernel="dirichlet"), "one width"),
        (lambda f: ka.kde(X, kernel="dirichlet", support=(0, 1)), "for compositions"),
        (lambda f: ka.Dirichlet([1, 0]), "positive"),
        (lambda f: ka.Dirichlet([0.5, 2, 2]).modes(), "no mode"),
    ],
)
def test_requests_without_a_meaning_say_why(call, message):
    with pytest.raises(ValueError, match=message):
        call(ka.kde(FRAME, 0.3, support="simplex"))
