"""`estimate`: a true density, the promised invariances, hard inputs, and accuracy."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import kdearray as ka

SLOW_ON_JAX = True
pytestmark = pytest.mark.usefixtures("quick_compilation")
DATA = Path(__file__).parents[1] / "docs" / "data"
RNG = np.random.default_rng(0)
LINES = {
    "line": (np.r_[RNG.normal(size=150), RNG.normal(4, 0.5, 50)], (-np.inf, np.inf)),
    "above": (np.r_[[0, 0], RNG.gamma(1.5, size=198)], (0, np.inf)),
    "below": (3 - RNG.lognormal(0, 0.5, 200), (-np.inf, 3)),
    "interval": (np.r_[[1] * 10, RNG.beta(2, 1.2, 190)], (0, 1)),
}
PLANE = np.r_[RNG.normal(size=(70, 2)) @ [[1, 0.7], [0, 0.7]], RNG.normal([3, -2], 0.5, (30, 2))]
PARTS = np.r_[RNG.dirichlet([8, 3, 3], 60), RNG.dirichlet([3, 4, 9], 40)]
every_line = pytest.mark.parametrize(("x", "support"), LINES.values(), ids=LINES)
every_space = pytest.mark.parametrize(
    ("x", "support"), [(PLANE, None), (PARTS, "simplex")], ids=["plane", "simplex"]
)


def z(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def fine_nodes(support):
    """The trapezoid rule in a coordinate that crowds towards bounds and stretches into tails."""
    t, (lo, hi) = np.sinh(np.linspace(-4, 4, 400_001)), support
    x = lo + (hi - lo) * special.expit(t) if hi - lo < np.inf else t * 5
    x = lo + np.exp(t) if np.isinf(hi) and np.isfinite(lo) else x
    x = hi - np.exp(-t) if np.isinf(lo) and np.isfinite(hi) else x
    return x, np.gradient(x)


@every_line
def test_a_line_is_a_whole_distribution(xp, x, support):
    f = ka.estimate(xp.asarray(x), support)
    twin, (nodes, widths) = f.to(np).map_arrays(np.float64), fine_nodes(support)
    masses, close = twin.pdf(nodes) * widths, max(xp.tolerance, 2e-6)
    assert masses.sum() == pytest.approx(1, abs=2e-6)
    q = xp.rounded(np.quantile(x, [0.05, 0.5, 0.9]))
    assert_allclose(
        xp.to_numpy(f.pdf(xp.asarray(q))),
        ka.estimate(xp.rounded(x), support).pdf(q),
        30 * xp.tolerance,
    )
    below = np.interp(q, nodes, np.cumsum(masses) - masses / 2)
    assert_allclose(xp.to_numpy(f.cdf(xp.asarray(q))), below, atol=close)
    assert_allclose(xp.to_numpy(f.sf(xp.asarray(q))), 1 - below, atol=close)
    assert_allclose(xp.to_numpy(f.ppf(xp.asarray(below))), q, atol=30 * close)
    mean = masses @ nodes
    assert_allclose(
        [xp.to_numpy(f.mean()), xp.to_numpy(f.cov())],
        [mean, masses @ (nodes - mean) ** 2],
        30 * close,
    )
    assert xp.to_numpy(f.entropy()) == pytest.approx(-masses @ twin.logpdf(nodes), abs=10 * close)
    assert masses[twin.pdf(nodes) > xp.to_numpy(f.level(0.8))].sum() == pytest.approx(0.8, abs=1e-3)
    assert stats.kstest(xp.to_numpy(f.sample(5000, 0)), twin.cdf).pvalue > 1e-3
    (axis,), values = f.grid()
    assert integrate.trapezoid(xp.to_numpy(values), xp.to_numpy(axis)) == pytest.approx(1, abs=0.03)


@every_line
def test_tails_are_finite_and_invert(x, support):
    f, (lo, hi) = ka.estimate(x, support), support
    inside = np.array([-1e200, -1e6, 1e-300, 1e-9, 1 - 1e-16, 3 - 1e-15, 1e6, 1e200])
    assert np.isfinite(f.logpdf(np.r_[x, inside[(inside > lo) & (inside < hi)]])).all()
    assert_array_equal(f.pdf([lo - 1e-9, hi + 1e-9]), 0)
    p = np.array([1e-100, 1e-9, 0.3, 0.99])
    assert_allclose(f.cdf(f.ppf(p)), p, 1e-9)


@every_line
def test_a_line_ignores_what_it_should(x, support):
    w, q = 1 + np.arange(len(x)) % 3, np.quantile(x, np.linspace(0, 1, 30))
    expected, order = ka.estimate(x, support, w).pdf(q), RNG.permutation(len(x) + 2)
    padded, weights = np.r_[x, np.nan, 1e9][order], np.r_[7 * w, 0, 0][order]
    for scale, shift in ((2.0**-30, 0), (-1e6, 0), (-1, 1024)):
        f = ka.estimate(
            scale * padded + shift, tuple(np.sort(scale * np.array(support) + shift)), weights
        )
        assert_allclose(abs(scale) * f.pdf(scale * q + shift), expected, 1e-5)


@every_space
def test_several_columns_are_a_density(xp, x, support):
    f = ka.estimate(xp.asarray(x), support)
    twin, t = f.to(np).map_arrays(np.float64), np.sinh(np.linspace(-4.5, 4.5, 301))
    points, volumes = (
        np.stack(np.meshgrid(t, t), axis=-1).reshape(-1, 2),
        np.outer(*[0.03 * np.hypot(1, t)] * 2).ravel(),
    )
    if support:
        points = ka.simplex.ilr_inverse(points)
        volumes = volumes * 3**0.5 * points.prod(axis=1)
    heights = twin.pdf(points)
    masses = volumes * heights
    assert masses.sum() == pytest.approx(1, abs=3e-4)
    expected = ka.estimate(xp.rounded(x), support).logpdf(x)
    assert_allclose(xp.to_numpy(f.logpdf(xp.asarray(x))), expected, atol=100 * xp.tolerance)
    assert_allclose(xp.to_numpy(f.mean()), masses @ points, atol=2e-3)
    assert masses[heights > xp.to_numpy(f.level(0.8))].sum() == pytest.approx(0.8, abs=5e-3)
    draws = xp.to_numpy(f.sample(20_000, 0))
    assert_allclose(np.cos(3 * draws).mean(axis=0), masses @ np.cos(3 * points), atol=0.02)


@every_space
def test_several_columns_ignore_what_they_should(x, support):
    w, order = 1 + np.arange(len(x)) % 3, RNG.permutation(len(x) + 1)
    expected = ka.estimate(x, support, w).logpdf(x)
    scales = RNG.uniform(1, 100, (len(x), 1)) if support else np.array([-1e6, 1e-6])
    changed = (x * scales)[:, ::-1]
    f = ka.estimate(np.r_[changed, np.nan * x[:1]][order], support, np.r_[w, 0][order])
    assert_allclose(f.logpdf(changed), expected, atol=1e-6)


def test_the_plane_has_the_shared_methods():
    f = ka.estimate(pd.DataFrame(PLANE, columns=["u", "v"]))
    draws = f.sample(100_000, 0)
    assert f.cdf([1, 0]) == pytest.approx(np.all(draws < [1, 0], axis=1).mean(), abs=0.005)
    assert_allclose(
        f.marginal("v").ppf([0.1, 0.7]), np.quantile(draws[:, 1], [0.1, 0.7]), atol=0.02
    )
    assert f.conditional({"u": 0.5}).pdf(0.3) == pytest.approx(
        f.pdf([0.5, 0.3]) / f.marginal(0).pdf(0.5)
    )
    assert_allclose(f.cov(), np.cov(draws.T), atol=0.1)
    modes = f.modes()[:2]
    assert_allclose(modes[np.argsort(modes[:, 0])], [[0, 0], [3, -2]], atol=0.4)
    assert_allclose(f.derivative(modes), 0, atol=1e-6)
    assert f.marginal(0).hdi(0.6).shape == (2, 2)
    (u, v), values = f.grid()
    assert values.sum() * (u[1] - u[0]) * (v[1] - v[0]) == pytest.approx(1, abs=3e-3)


def test_compositions_have_fewer_parts():
    f = ka.estimate(PARTS, "simplex")
    draws, p = f.sample(100_000, 0), [0.1, 0.5, 0.9]
    assert_allclose(f.part(0).ppf(p), np.quantile(draws[:, 0], p), atol=0.005)
    assert_allclose(
        f.log_ratio(0, 2).ppf(p), np.quantile(np.log(draws[:, 0] / draws[:, 2]), p), atol=0.02
    )
    assert f.subcomposition([0, 1]).part(0).cdf(0.5) == pytest.approx(
        np.mean(draws[:, 0] < draws[:, 1]), abs=0.005
    )
    assert len(f.modes()) == 2


def test_it_says_what_it_chose():
    f = ka.estimate(np.r_[z(500) - 3, z(500) / 2 + 3])
    assert next(iter(f.chosen)) == "mixture of 2 normal"
    assert repr(f).startswith("Estimate(")
    assert "% mixture of 2 normal" in repr(f)
    assert_allclose(np.sort(f.modes()), [-3, 3], atol=0.03)
    assert f.derivative(-4.0) == pytest.approx(stats.norm.pdf(1) / 2, 0.03)
    assert "% Dirichlet" in repr(ka.estimate(RNG.dirichlet([0.7, 1, 2], 2000), "simplex"))
    assert_array_equal(pickle.loads(pickle.dumps(f)).pdf([0, 3]), f.pdf([0, 3]))


def distance(f, truth):
    points = truth.ppf((np.arange(2000) + 0.5) / 2000)
    return np.maximum(1 - f.pdf(points) / truth.pdf(points), 0).mean()


@pytest.mark.parametrize(
    ("truth", "support"),
    [
        (stats.t(4), None),
        (stats.expon(), (0, None)),
        (stats.chi2(1), (0, None)),
        (stats.beta(0.7, 3), (0, 1)),
    ],
)
def test_it_beats_the_default_kernel_estimate(truth, support):
    samples = truth.rvs((6, 500), random_state=0)
    ours, plain = (
        np.mean([distance(fit(x, support=support), truth) for x in samples])
        for fit in (ka.estimate, ka.kde)
    )
    assert ours < 0.75 * plain


def test_outliers_ties_and_few_points():
    assert distance(ka.estimate(np.r_[z(50), 1e4]), stats.norm()) < 0.06
    assert distance(ka.estimate(np.round(RNG.normal(40, 10, 100_000))), stats.norm(40, 10)) < 0.01
    assert distance(ka.estimate(np.round(2 * z(60))), stats.norm(0, 2)) < 0.08
    assert distance(ka.estimate(z(10)), stats.norm()) < 0.15
    assert np.isfinite(ka.estimate([0, 0, 0, 1, 1], (0, 1)).logpdf([0, 0.5, 1])).all()
    assert (
        distance(ka.estimate(np.float32(1e6 + 100 * z(500)), (0, None)), stats.norm(1e6, 100))
        < 0.02
    )
    clean = ka.estimate(PLANE).logpdf(PLANE).mean()
    for rows in (np.r_[PLANE, [[1e6, -1e5]]], np.r_[PLANE, PLANE], np.round(4 * PLANE) / 4):
        assert ka.estimate(rows).logpdf(PLANE).mean() == pytest.approx(clean, abs=0.1)
    for parts in (2, 3, 30):
        x = RNG.dirichlet([2] * parts, 20)
        assert np.isfinite(ka.estimate(x[:10], "simplex").logpdf(x)).all()


def test_heavy_and_tied_rows_keep_the_spread_of_the_data():
    x, weights = np.random.default_rng(0).normal(size=(200, 2)), np.r_[1000, np.ones(199)]
    ratio = ka.estimate(x, weights=weights).cov() / np.cov(x.T, aweights=weights, ddof=0)
    assert np.all((np.diag(ratio) > 0.3) & (np.diag(ratio) < 3))
    x[:180] = 0
    assert ka.estimate(x).probability([-0.5, -0.5], [0.5, 0.5]) == pytest.approx(0.9, abs=0.08)
    counts = np.random.default_rng(0).poisson(0.3, (5000, 2))
    assert np.all(np.diag(ka.estimate(counts).cov()) < 0.65)


def test_second_derivatives_see_the_curve_and_not_the_table(x64):
    f = ka.estimate(z(1000))
    assert_allclose(jax.vmap(jax.grad(jax.grad(f.logpdf)))(jnp.array([-1, 0, 0.3, 1.5])), -1, 0.05)


@pytest.mark.parametrize("support", [None, (0, None)], ids=["line", "above"])
def test_distant_clusters_stay_sharp(xp, support):
    x, q = np.r_[z(150) + 1e4, 2 * z(50) + 2e4], np.r_[z(9) + 1e4, 2 * z(9) + 2e4]
    f = ka.estimate(xp.asarray(x), support)
    expected = 0.75 * stats.norm.pdf(q, 1e4) + 0.25 * stats.norm.pdf(q, 2e4, 2)
    assert_allclose(xp.to_numpy(f.pdf(xp.asarray(q))), expected, 0.1)
    assert_allclose(xp.to_numpy(f.ppf(f.cdf(xp.asarray(q)))), q, atol=0.02)
    assert xp.to_numpy(f.mean()) == pytest.approx(x.mean(), 0.01)


@pytest.mark.parametrize("apart", [1e2, 1e3, 1e6])
def test_bridged_gaps_leave_a_density(apart):
    x = np.r_[RNG.normal(size=300), RNG.normal(apart, 1, 200), RNG.normal(3 * apart, 1, 100)]
    f, q = ka.estimate(x), x[::20]
    nodes = np.r_[-np.geomspace(apart, 20, 9999), np.linspace(-20, 20, 9999)]
    nodes = np.sort(np.add.outer([0, apart, 3 * apart], np.r_[nodes, -nodes]), axis=None)
    assert integrate.trapezoid(f.pdf(nodes), nodes) == pytest.approx(1, abs=1e-4)
    assert f.cdf(1) - f.cdf(-1) == pytest.approx(0.34, abs=0.04)
    assert_allclose(f.modes()[:3], [0, apart, 3 * apart], atol=0.5)
    assert_allclose(7 * ka.estimate(5 - 7 * x[::-1]).pdf(5 - 7 * q), f.pdf(q), 1e-5)
    batch = ka.estimate(np.stack([x, z(600)])[..., None])
    assert_allclose(batch.pdf(q), [f.pdf(q), ka.estimate(z(600)).pdf(q)], 1e-7)


def test_it_finds_normals_that_a_bound_cuts():
    x = np.r_[stats.halfnorm.ppf(stats.norm.cdf(z(2000))), 3 + z(2000) / 2]
    f = ka.estimate(x, (0, None))
    assert next(iter(f.chosen)) == "mixture of 2 truncated normal"
    assert f.pdf(0) == pytest.approx(stats.norm.pdf(0), 0.02)


def test_a_query_on_a_bound_gets_the_height_beside_it():
    assert ka.estimate(stats.expon.ppf(stats.norm.cdf(z(300))), (0, None)).pdf(0) == pytest.approx(
        1, 0.1
    )
    assert ka.estimate(1000 + z(200), (0, None)).pdf(0) < 1e-9
    shares = pd.read_csv(DATA / "boston_shares.csv")
    for column in shares:
        assert np.isfinite(ka.estimate(shares[column], (0, 1)).logpdf(shares[column])).all()


def test_a_heavy_tail_has_no_variance():
    assert (
        ka.estimate(stats.lomax(1.3).ppf((np.arange(2000) + 0.5) / 2000), (0, None)).cov() == np.inf
    )


def test_zeros_are_accepted_unless_the_support_names_a_policy():
    x = np.where(PARTS < 0.08, 0, np.round(100 * PARTS))
    assert np.isfinite(ka.estimate(x, ka.Simplex("aitchison")).logpdf(x)).all()
    with pytest.raises(ValueError, match="zero"):
        ka.estimate(x, ka.Simplex(zeros="raise"))
    counted = ka.estimate(x, ka.Simplex(zeros="counts"))
    assert_allclose(counted.pdf(x), ka.estimate(x + 0.5, "simplex").pdf(x + 0.5))
    faces = ka.estimate(x, ka.Simplex(zeros="faces"))
    assert np.mean(faces.sample(20_000, 0) == 0) == pytest.approx(np.mean(x == 0), abs=0.003)
    assert "Estimate(" in repr(faces.faces[0, 1, 2][1])


@pytest.mark.parametrize(
    ("x", "support"), [(PARTS[:, :1], (0, 1)), (PARTS, "simplex")], ids=["interval", "simplex"]
)
def test_a_batch_is_its_members(x, support):
    members = np.stack([x[::2], x[1::2]])
    batch = ka.estimate(members, support)
    assert_allclose(
        batch.pdf(x[:9]), [ka.estimate(rows, support).pdf(x[:9]) for rows in members], 1e-9
    )
    assert batch.sample(4, 0).shape == (2, 4, x.shape[1])


@pytest.mark.parametrize(
    ("x", "support"), [(PARTS[:, :1], (0, 1)), (PLANE, None)], ids=["interval", "plane"]
)
def test_jit_and_gradients(x64, x, support):
    f, plain = jax.jit(lambda x: ka.estimate(x, support))(x), ka.estimate(x, support)
    slopes = jax.jit(jax.grad(lambda f, q: f.logpdf(q).sum(), 1))(f, jnp.asarray(x[:5]))
    step = 1e-7 * np.eye(x.shape[1])[0]
    assert_allclose(
        slopes[:, 0], (plain.logpdf(x[:5] + step) - plain.logpdf(x[:5] - step)) / 2e-7, 1e-4, 1e-6
    )
    leaves = jax.tree.leaves(jax.grad(lambda f: f.logpdf(x).sum())(f))
    assert all(np.isfinite(leaf).all() for leaf in leaves)
    with pytest.raises(ValueError, match="Differentiate its result"):
        jax.grad(lambda x: ka.estimate(x, support).logpdf(x).sum())(jnp.asarray(x))


def test_other_supports_get_the_default_kernel_estimate():
    for x, support in ((PARTS[:, :2], (0, 1)), (PARTS[:, 0], ka.Periodic(0, 1))):
        assert_array_equal(ka.estimate(x, support).pdf(x), ka.kde(x, support=support).pdf(x))


@pytest.mark.parametrize(
    ("x", "support", "message"),
    [
        ([0.1] * 7, None, "constant"),
        ([[1, 2, 3], [2, 4, 6]] * 3, "simplex", "constant"),
        (PARTS, None, 'support="simplex"'),
        (PLANE.T, None, "transpose"),
        ([0.5, 20], (0, 1), "outside the support"),
        ([1, 2, np.nan], None, "1 missing"),
    ],
)
def test_bad_input_is_named(x, support, message):
    with pytest.raises(ValueError, match=message):
        ka.estimate(x, support)


@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e10), (float, 1e20), (float, -1e37)])
def test_a_fill_value_among_the_data_changes_little(dtype, far):
    x = np.random.default_rng(0).beta(2, 3, 50)
    near, found = (ka.estimate(np.r_[x, o].astype(dtype)).pdf(0.3) for o in (1e3, far))
    assert found == pytest.approx(near, rel=0.05)
