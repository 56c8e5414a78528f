"""Selectors that estimate the bandwidth from the data."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import kdearray as ka
from kdearray.bandwidth import LeastSquaresCV, LikelihoodCV, least_squares_loss, likelihood_loss

SLOW_ON_JAX = True
R = json.loads((Path(__file__).parent / "data" / "r_reference.json").read_text())
PLUG_INS = ["sheather-jones", "plug-in", "isj"]
LOSSES = {"least-squares-cv": least_squares_loss, "likelihood-cv": likelihood_loss}
SELECTORS = [*PLUG_INS, *LOSSES]


def z(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def lumpy(n, dimension=1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, dimension)) + 3 * rng.integers(2, size=(n, 1))
    return x @ np.triu(np.ones((dimension, dimension)))


@pytest.mark.parametrize("name", ["sheather-jones", "plug-in", "least-squares-cv"])
def test_a_padded_batch_matches_r(xp, name):
    cases = R["univariate"].values()
    data = np.full((len(cases), 272, 1), np.nan)
    for row, case in zip(data, cases, strict=True):
        row[: len(case["x"]), 0] = case["x"]
    f = ka.kde(xp.asarray(data), name, weights=xp.asarray(~np.isnan(data[..., 0])))
    expected = [case.get(name) or case[f"{name} local minima"][0] for case in cases]
    np.testing.assert_allclose(xp.to_numpy(f.bandwidth)[:, 0], expected, rtol=1e-3)


def test_a_padded_batch_of_matrices_equals_separate_fits(xp):
    data, weights = np.stack([lumpy(80, 2, seed) for seed in (0, 1)]), np.ones((2, 80))
    data[1, :9], weights[1, :9] = np.nan, 0
    expected = [ka.kde(data[0]).covariance, ka.kde(data[1, 9:]).covariance]
    actual = ka.kde(xp.asarray(data), weights=xp.asarray(weights)).covariance
    np.testing.assert_allclose(xp.to_numpy(actual), expected, rtol=20 * xp.tolerance + 1e-6)


@pytest.mark.parametrize("name", R["bivariate"])
def test_the_plug_in_matrix_matches_r(xp, name):
    case = R["bivariate"][name]
    actual = xp.to_numpy(ka.kde(xp.asarray(case["x"])).covariance)
    np.testing.assert_allclose(actual, case["plug-in"], rtol=2e-2)


def test_pair_sums_and_the_spectrum_give_the_same_matrix(monkeypatch):
    from kdearray.bandwidth import _plug_in_matrix as module

    x = lumpy(200, 3)
    binned = ka.kde(x).covariance
    monkeypatch.setattr(module, "_by_spectrum", module._by_sums)
    np.testing.assert_allclose(binned, ka.kde(x).covariance, rtol=5e-3)


def test_isj_solves_its_equation():
    x = lumpy(150)[:, 0]
    h, apart = ka.kde(x, "isj").bandwidth, (x[:, None] - x).ravel()

    def roughness(s, t):
        g = np.sqrt(2 * t)
        hermite = np.polynomial.hermite_e.hermeval(apart / g, [0] * 2 * s + [1])
        return abs(np.mean(hermite * stats.norm.pdf(apart / g))) / g ** (2 * s + 1)

    value = roughness(7, h * h)
    for s in range(6, 1, -1):
        constant = (1 + 0.5 ** (s + 0.5)) / 3 * np.prod(np.arange(1, 2 * s, 2)) / np.sqrt(np.pi / 2)
        value = roughness(s, (constant / len(x) / value) ** (2 / (3 + 2 * s)))
    assert h == pytest.approx((2 * len(x) * np.sqrt(np.pi) * value) ** -0.2, rel=1e-4)


@pytest.mark.parametrize(
    ("dimension", "name"),
    [(1, "sheather-jones"), (2, "plug-in"), (3, "plug-in"), (4, "normal-reference")],
)
def test_defaults(dimension, name):
    x = lumpy(100, dimension)
    np.testing.assert_array_equal(ka.kde(x).covariance, ka.kde(x, name).covariance)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "biweight"},
        {"kernel": "triangular", "support": (0, 1)},
        {"support": (0, 1), "boundary": "negative-reflect"},
        {"support": (0, 1), "boundary": "probit"},
        {"adaptive": np.linspace(0.5, 2, 80), "weights": np.linspace(1, 2, 80)},
    ],
    ids=str,
)
def test_cross_validation_minimises_the_loss_of_its_own_estimator(name, options):
    f = ka.kde(np.random.default_rng(1).beta(3, 6, 80), name, **options)
    others = [
        LOSSES[name](f.replace(bandwidth=f.bandwidth * s))
        for s in (0.5, 0.8, 0.995, 1.005, 1.25, 2)
    ]
    assert LOSSES[name](f) <= min(others) + 1e-9


@pytest.mark.parametrize("selector", [LikelihoodCV, LeastSquaresCV])
@pytest.mark.parametrize("kernel", ["gaussian", "triweight"])
def test_richer_matrices_reach_their_own_minimum(selector, kernel):
    x = lumpy(120, 2)
    loss = likelihood_loss if selector is LikelihoodCV else least_squares_loss
    fits = [ka.kde(x, selector(m), kernel=kernel) for m in ("scalar", "diagonal", "full")]
    assert fits[0].bandwidth[0] == fits[0].bandwidth[1]
    assert fits[1].covariance[0, 1] == 0
    assert loss(fits[0]) > loss(fits[1]) > loss(fits[2])

    def at(v):
        factor = np.array([[v[0], 0], [v[1], v[2]]])
        return loss(fits[2].replace(covariance=factor @ factor.T))

    start = np.linalg.cholesky(fits[2].covariance)[np.tril_indices(2)]
    assert optimize.minimize(at, start, method="Nelder-Mead").fun > loss(fits[2]) - 1e-8


@pytest.mark.parametrize("name", LOSSES)
def test_the_rectangular_kernel_is_searched_without_gradients(name):
    x = lumpy(200)
    f = ka.kde(x, name, kernel="rectangular")
    assert LOSSES[name](f) <= min(LOSSES[name](f.replace(bandwidth=h)) for h in (0.1, 0.2, 0.9, 2))


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("support", [None, (-5, None)])
def test_promise_3_on_a_line(name, support):
    x, rng = lumpy(150)[:, 0], np.random.default_rng(2)
    weights = rng.uniform(0.5, 2, len(x))
    h, order = (
        ka.kde(x, name, weights=weights, support=support).bandwidth,
        rng.permutation(len(x) + 2),
    )
    for unit in (1e-6, -0.01, 1e6, 1e-140):
        data, padded = np.append(unit * (x + 7), [np.nan, 0]), np.append(weights, [0, 0])
        moved = support and ((2 * unit, None) if unit > 0 else (None, 2 * unit))
        other = ka.kde(data[order], name, weights=padded[order], support=moved)
        assert other.bandwidth == pytest.approx(abs(unit) * h, rel=1e-7)


@pytest.mark.parametrize("selector", ["plug-in", "likelihood-cv", LeastSquaresCV("full")], ids=str)
@pytest.mark.parametrize("dimension", [2, 3, 4])
def test_promise_3_for_columns(selector, dimension):
    x = lumpy(90, dimension)
    change = np.diag([1e4, -1, 1e-3, 2][:dimension])[:, ::-1]
    expected = change.T @ ka.kde(x, selector).covariance @ change
    np.testing.assert_allclose(ka.kde(x[::-1] @ change, selector).covariance, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "selector", ["plug-in", "likelihood-cv", "least-squares-cv", LikelihoodCV("scalar")], ids=str
)
@pytest.mark.parametrize("parts", [2, 3, 4])
def test_promise_3_for_parts(selector, parts):
    x, order = (
        np.random.default_rng(3).dirichlet(np.arange(parts) + 3, 50),
        np.roll(np.arange(parts), 1),
    )
    support = ka.Simplex("aitchison" if parts == 4 else "lebesgue")
    f, g = (ka.kde(y, selector, support=support) for y in (x, 100 * x[:, order]))
    np.testing.assert_allclose(g.logpdf(x[:, order]), f.logpdf(x), atol=1e-5)


def test_plug_ins_convert_to_the_kernel_and_work_in_working_coordinates():
    x = lumpy(100)[:, 0]
    for name in PLUG_INS:
        other = ka.kde(np.exp(x), name, kernel="epanechnikov", support=(0, None), boundary="log")
        assert other.bandwidth == pytest.approx(ka.kde(x, name).bandwidth * 0.9512**0.2, rel=1e-5)


@pytest.mark.parametrize(
    "truth", [stats.halfnorm(), stats.expon()], ids=["half-normal", "exponential"]
)
def test_the_default_is_near_the_best_fixed_bandwidth_at_a_bound(truth):
    f = ka.kde(truth.rvs((60, 1000, 1), random_state=0), support=(0, None))

    def error(f):
        (axis,), values = f.grid(800, (0, 8), tolerance=1e-5)
        return np.trapezoid((values - truth.pdf(axis)) ** 2, axis).mean()

    assert error(f) < 1.5 * min(error(f.replace(bandwidth=h)) for h in np.geomspace(0.04, 0.4, 12))


@pytest.mark.parametrize(
    ("dimension", "size"), [(2, 1000), (2, 10_000), pytest.param(3, 1000, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "truth",
    [stats.halfnorm(), stats.expon(), stats.beta(1, 8)],
    ids=["half-normal", "exponential", "beta"],
)
def test_the_default_does_not_diverge_in_a_corner(truth, dimension, size):
    """The density is steep at two or three bounds, where ψ₄ is indefinite without its signs."""
    x = truth.rvs((20_000 // size, size, dimension), random_state=0)
    f = ka.kde(x, support=[truth.support()] * dimension)
    node_count = 32 if dimension == 2 else 12
    axis = truth.ppf(0.99) * ((np.arange(node_count) + 0.5) / node_count) ** 2
    nodes = np.stack(np.meshgrid(*[axis] * dimension), axis=-1).reshape(-1, dimension)
    expected, volumes = truth.pdf(nodes).prod(axis=-1), np.sqrt(nodes).prod(axis=-1)

    def compute_error(f):
        return np.mean((f.replace(tolerance=1e-2).pdf(nodes) - expected) ** 2 * volumes)

    bandwidths = truth.std() * np.geomspace(0.1, 0.5, 5)
    fixed = (ka.kde(x, h, support=f.support) for h in bandwidths)
    # Reflected half-normal data is smoother than the normal reference, so it is undersmoothed.
    assert compute_error(f) < {2: 2, 3: 2.5}[dimension] * min(map(compute_error, fixed))


def test_a_distant_bound_leaves_the_plug_in_matrix_alone():
    x = lumpy(500, 2) + 100
    np.testing.assert_allclose(
        ka.kde(x, support=(0, None)).covariance, ka.kde(x).covariance, rtol=0.03
    )


RNG = np.random.default_rng(4)
SHIFTS = np.round(np.random.default_rng(9).random(2000), 1)
#: Data, and the range of sensible bandwidths.
HARD = {
    "rounded": (np.round(RNG.normal(size=60)), 0.45, 1.5),
    "large and rounded": (np.round(RNG.normal(40, 10, 20_000)), 0.5, 2.5),
    "duplicated": (np.repeat(RNG.normal(size=100), 3), 0.1, 1),
    "five points": ([10, 20, 40, 70, 110], 5, 100),
    "two points": ([0, 1], 0.05, 2),
    "no interquartile range": ([3] * 17 + [4, 6, 9], 0.3, 3),
    "nearly tied": (np.round(RNG.normal(size=2000) * 3) / 10 + SHIFTS - SHIFTS, 0.049, 0.15),
    "partly rounded": (np.r_[np.round(RNG.normal(40, 10, 3000)), RNG.normal(40, 10, 300)], 0.5, 4),
    "zero-inflated": (np.r_[np.zeros(6000), RNG.exponential(size=4000)], 0.03, 0.2),
    "two values": ([0] * 30 + [1] * 50, 0.1, 1),
}


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("case", HARD)
def test_hard_inputs(name, case):
    x, least, most = HARD[case]
    assert least <= ka.kde(x, name).bandwidth <= most


@pytest.mark.parametrize("name", PLUG_INS)
def test_rounding_a_large_sample_changes_little(name):
    x = np.random.default_rng(5).normal(40, 10, 100_000)
    assert ka.kde(np.round(x), name).bandwidth == pytest.approx(ka.kde(x, name).bandwidth, rel=0.05)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("apart", [1e3, 1e5, 1e7])
def test_cross_validation_resolves_far_clusters(name, apart):
    x = lumpy(150)[:, 0]
    expected = ka.kde(np.r_[x, x + 100], name).bandwidth
    assert ka.kde(np.r_[x, x + apart], name).bandwidth == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("selector", [LikelihoodCV("full"), LeastSquaresCV("full")], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_ties_do_not_collapse_a_full_matrix(selector, seed):
    x, parts = lumpy(150, 2, seed), np.random.default_rng(seed).dirichlet([2, 3, 4], 40)
    cases = (
        (np.round(x), None),
        (np.repeat(x[:30], 5, 0), None),
        (np.repeat(parts, 2, 0), "simplex"),
    )
    for data, support in cases:
        f, g = (ka.kde(rows, selector, support=support) for rows in (data, data[::-1]))
        rule = ka.kde(data, "normal-reference", support=support).covariance
        assert np.linalg.eigvals(np.linalg.solve(rule, f.covariance)).real.min() > 0.02
        np.testing.assert_allclose(f.covariance, g.covariance, rtol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "far"), [(np.float32, 1e4), (np.float64, 1e3), (np.float64, 1e9)]
)
def test_an_outlier_barely_moves_the_plug_in_matrix(dtype, far):
    x = lumpy(150, 2)
    actual = ka.kde(np.r_[x, [[far, far]]].astype(dtype)).covariance
    np.testing.assert_allclose(actual, ka.kde(x).covariance, rtol=0.05)


@pytest.mark.parametrize("name", ["silverman", *PLUG_INS])
@pytest.mark.parametrize("heavy", [100, 290, 1e3, 1e6])
def test_one_heavy_weight_does_not_collapse_the_bandwidth(name, heavy):
    assert (
        0.1 < ka.kde(z(300), name, weights=np.where(np.arange(300) == 150, heavy, 1)).bandwidth < 2
    )


def test_isj_falls_back_where_it_has_no_root():
    x = HARD["five points"][0]
    assert ka.kde(x, "isj").bandwidth == pytest.approx(ka.kde(x).bandwidth, rel=1e-4)


@pytest.mark.parametrize("name", [*PLUG_INS, "least-squares-cv"])
def test_an_outlier_changes_little(name):
    x = np.random.default_rng(6).normal(size=300)
    assert ka.kde(np.append(x, 1e12), name).bandwidth == pytest.approx(
        ka.kde(x, name).bandwidth, rel=0.1
    )


def test_likelihood_reaches_an_isolated_point_under_a_compact_kernel():
    f = ka.kde(np.append(z(50), 30), "likelihood-cv", kernel="epanechnikov")
    assert np.isfinite(likelihood_loss(f))
    assert 1 < f.bandwidth * 5**0.5 / (30 - z(50)[-1]) < 1.3


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("support", [None, (0, None), (0, 1)])
def test_the_default_never_fails(dimension, support):
    rng = np.random.default_rng(7)
    for n in (dimension + 2, 40, 6000):
        u = rng.uniform(size=(n, dimension))
        ridge = 0.5 * u[:, :1] + 1e-4 * u
        for x in (u, u**8, np.round(u + np.eye(n, dimension) / 3, 1) / 1.4, ridge, 0.5 + 1e-9 * u):
            f = ka.kde(x, support=support, weights=rng.exponential(size=n) ** (n == 40))
            assert np.all(f.bandwidth > 1e-4 * np.minimum(x.std(axis=0), stats.iqr(x, axis=0)))
            assert np.all(f.bandwidth < 4 * x.std(axis=0))
            assert np.isfinite(f.logpdf(x[:20])).all()


@pytest.mark.parametrize("weighted", [False, True])
def test_quantiles_from_histograms_are_exact(xp, weighted):
    rng = np.random.default_rng(8)
    x = xp.rounded(np.stack([rng.standard_cauchy(5002) ** 3, np.round(rng.standard_t(2, 5002))]))
    f = ka.kde(
        xp.asarray(x[..., None]),
        "silverman",
        weights=xp.asarray(np.ones(5002)) if weighted else None,
    )
    expected = 0.9 * stats.iqr(x, axis=1) / 1.34 * 5002**-0.2
    np.testing.assert_allclose(xp.to_numpy(f.bandwidth)[:, 0], expected, rtol=xp.tolerance)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("selector", "dimension"),
    [*((name, 1) for name in SELECTORS), ("plug-in", 2), (LikelihoodCV("full"), 2)],
    ids=str,
)
def test_selected_bandwidths_are_differentiable(selector, dimension):
    rng = np.random.default_rng(9)
    x, w = np.stack([lumpy(70, dimension, seed) for seed in (0, 1)]), rng.uniform(0.5, 2, (2, 70))
    x[1] = np.round(x[1] * 2) if dimension == 1 else x[1]

    def size(x, w):
        return ka.kde(x, selector, weights=w).bandwidth.sum()

    h, (by_x, by_w) = jax.jit(jax.vmap(jax.value_and_grad(size, (0, 1))))(
        jnp.asarray(x), jnp.asarray(w)
    )
    np.testing.assert_allclose(h, list(map(size, x, w)), rtol=1e-7)
    # The bandwidth scales with the data, and ignores its place and the scale of the weights.
    np.testing.assert_allclose(np.sum(by_x * x, axis=(1, 2)), h, rtol=1e-6)
    np.testing.assert_allclose([by_x.sum(axis=(1, 2)), np.sum(by_w * w, axis=1)], 0, atol=1e-7)
    dx, dw = 1e-5 * rng.normal(size=x[0].shape), 1e-5 * rng.normal(size=70)
    change = (size(x[0] + dx, w[0] + dw) - size(x[0] - dx, w[0] - dw)) / 2
    np.testing.assert_allclose(np.sum(by_x[0] * dx) + by_w[0] @ dw, change, rtol=5e-3)


@pytest.mark.parametrize("dimension", [1, 2])
def test_the_default_sorts_no_array_the_size_of_the_data_on_jax(dimension):
    text = str(jax.make_jaxpr(lambda x: ka.kde(x).bandwidth)(np.zeros((77_777, dimension))))
    assert not [line for line in text.splitlines() if "sort" in line and "77777" in line]


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((lumpy(30, 2), "sheather-jones"), {}, "for one dimension"),
        ((lumpy(30, 7), "plug-in"), {}, "at most 6"),
        (
            (np.exp(lumpy(30, 3)), LikelihoodCV("diagonal")),
            {"support": "simplex"},
            "order of the parts",
        ),
        (
            (np.exp(lumpy(30, 5)), "least-squares-cv"),
            {"support": "simplex"},
            "limited to 3 dimensions",
        ),
        *((([0.1] * 7, name), {}, "constant") for name in SELECTORS),
    ],
)
def test_refusals(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        ka.kde(*arguments, **options)
