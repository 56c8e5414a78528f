"""Densities under `jit`, `vmap` and autodiff."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from plain_sums import plain_logpdf
from scipy import stats

import kdearray as ka

pytestmark = pytest.mark.usefixtures("x64")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def problem(n, m, dimension, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "x": jnp.asarray(rng.uniform(0.05, 0.95, size=(n, dimension))),
        "q": jnp.asarray(rng.uniform(0.05, 0.95, size=(m, dimension))),
        "w": jnp.asarray(rng.uniform(0.5, 2, size=n)),
        "factor": jnp.asarray(0.3 * np.eye(dimension) + 0.03 * rng.normal(size=(dimension,) * 2)),
    }


def losses(kernel, box, full):
    """The same scalar through kdearray and through the plain sum."""

    def ours(p):
        width = {"covariance": p["factor"] @ p["factor"].T}
        width = width if full else {"bandwidth": jnp.diag(p["factor"])}
        f = ka.kde(p["x"], weights=p["w"], kernel=kernel, support=box, **width)
        return jnp.sum(jnp.sin(f.logpdf(p["q"])))

    def plain(p):
        factor = p["factor"] if full else jnp.diag(jnp.diag(p["factor"]))
        values = plain_logpdf(p["x"], p["q"], factor @ factor.T, p["w"], kernel, box, xp=jnp)
        return jnp.sum(jnp.sin(values))

    return ours, plain


def assert_trees_close(actual, expected, tolerance=1e-7):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(b).all()
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max())


@pytest.mark.parametrize(
    ("n", "m", "dimension", "kernel", "box", "full"),
    [
        (30, 9, 1, "gaussian", [(0, 1)], False),
        (30, 9, 1, "triangular", [(0, None)], False),
        (40, 9, 2, "gaussian", [(0, None), (None, 1)], True),
        slow(40, 9, 2, "epanechnikov", [(0, None), (None, None)], True),
        slow(40, 9, 4, "gaussian", [(0, None), (0, 1), (None, 1), (0, None)], False),
        slow(60, 9, 4, "biweight", None, True),
        slow(40, 9, 5, "gaussian", None, True),
        slow(300, 200, 4, "gaussian", None, True),
    ],
)
def test_gradient_in_everything(n, m, dimension, kernel, box, full):
    ours, plain = losses(kernel, box, full)
    p = problem(n, m, dimension)
    assert_trees_close(jax.jit(jax.value_and_grad(ours))(p), jax.jit(jax.value_and_grad(plain))(p))


@pytest.mark.parametrize(
    ("n", "dimension", "kernel", "box", "full"),
    [(12, 1, "triweight", [(0, None)], False), (12, 2, "gaussian", None, True)],
)
@pytest.mark.slow
def test_second_derivatives_both_ways(n, dimension, kernel, box, full):
    flat, unflatten = ravel_pytree(problem(n, 5, dimension))
    direction = jnp.cos(jnp.arange(flat.size))

    def curvature(loss):
        gradient = jax.grad(lambda v: loss(unflatten(v)))
        forward = jax.jvp(gradient, (flat,), (direction,))[1]
        return forward, jax.grad(lambda v: gradient(v) @ direction)(flat)

    ours, plain = losses(kernel, box, full)
    assert_trees_close(jax.jit(lambda: curvature(ours))(), jax.jit(lambda: curvature(plain))())


@pytest.mark.slow
def test_gradient_at_an_identity_correlation():
    ours, plain = losses("biweight", None, True)
    p = problem(30, 5, 2) | {"factor": 0.3 * jnp.eye(2)}
    assert_trees_close(jax.jit(jax.grad(ours))(p), jax.jit(jax.grad(plain))(p))


@pytest.mark.parametrize(
    "make",
    [
        lambda x, w, h: ka.kde(x, h, weights=w, support=(0, 1), boundary="negative-reflect"),
        lambda x, w, h: ka.kde(x, h, weights=w, support=(0, 1), boundary="probit"),
        lambda x, w, h: ka.kde(x, weights=w**h, support=(0, None), boundary="log"),
        lambda x, w, h: ka.kde(x, h, support=(0, 1), boundary=ka.Transform(jax.scipy.stats.cauchy)),
        lambda x, w, h: ka.kde(jnp.stack([x[:, 0], x[::-1, 0], w], 1), h, support="simplex"),
        lambda x, w, h: ka.Mixture(
            [ka.Beta.fit(x, "mle", w), ka.Beta.fit(x), ka.Beta(2, h)], w[:3]
        ),
    ],
    ids=["negative", "probit", "rule", "transform", "simplex", "parametric"],
)
@pytest.mark.slow
def test_gradient_against_finite_differences(make):
    p = problem(25, 6, 1)
    flat, unflatten = ravel_pytree((p["x"], p["w"], 0.3, p["q"]))

    def loss(v):
        *arguments, q = unflatten(v)
        f = make(*arguments)
        return jnp.sum(f.pdf(q if f.chart.columns == 1 else jnp.hstack([q, q**2, 1 - q])))

    run = jax.jit(jax.value_and_grad(loss))
    direction, step = jnp.cos(jnp.arange(flat.size)), 1e-6
    slope = (run(flat + step * direction)[0] - run(flat - step * direction)[0]) / (2 * step)
    np.testing.assert_allclose(run(flat)[1] @ direction, slope, rtol=1e-6)


def test_gradients_in_a_far_tail():
    x = jnp.array([0.0, 1.0, 2.0])
    by_x, by_h, by_q = jax.grad(lambda x, h, q: ka.kde(x, h).logpdf(q), (0, 1, 2))(x, 0.8, 80.0)
    slope = 78 / 0.8**2
    np.testing.assert_allclose([*by_x, by_q], [0, 0, slope, -slope], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(by_h, 78**2 / 0.8**3 - 1 / 0.8, rtol=1e-12)


@pytest.mark.slow
def test_absent_rows_and_empty_places_leave_gradients_finite():
    x, q = jnp.linspace(0.1, 0.4, 8), jnp.array([-1.0, 0.0, 0.3, 0.99, jnp.inf])

    @jax.jit
    def gradients(x, w):
        def mass(x, w, q):
            f = ka.kde(x, weights=w, kernel="biweight", support=(0, 1), boundary="logit")
            return jnp.sum(f.pdf(q))

        return jax.grad(mass, (0, 1, 2))(x, w, q)

    by_x, by_w, by_q = gradients(x, jnp.ones(8))
    padded = gradients(jnp.append(x, jnp.array([jnp.nan, 0.0])), jnp.arange(10.0).clip(7, 8) % 2)
    assert_trees_close(padded, (np.append(by_x, [0, 0]), np.append(by_w, [0, 0]), by_q))


def test_vmap_over_each_argument():
    p = problem(20, 7, 2)
    xs, widths = jnp.stack([p["x"], p["x"] ** 2, 1 - p["x"]]), jnp.array([0.1, 0.2, 0.4])

    def values(x, h, q):
        return ka.kde(x, h, support=(0, 1)).logpdf(q)

    expected = [
        plain_logpdf(np.asarray(x), np.asarray(p["q"]), h**2 * np.eye(2), box=[(0, 1)] * 2)
        for x, h in zip(xs, widths.tolist(), strict=True)
    ]
    by_query = jax.vmap(values, (None, None, 0))
    assert_trees_close(jax.vmap(by_query, (0, 0, None))(xs, widths, p["q"]), np.array(expected))
    batch = jax.vmap(lambda x, h: ka.kde(x, h, support=(0, 1)))(xs, widths)
    assert_trees_close(batch.logpdf(p["q"]), np.array(expected))


def test_jacobians_agree_in_both_modes():
    p = problem(12, 4, 1)

    def values(x, w):
        return ka.kde(x, 0.2, weights=w).logpdf(p["q"])

    expected = jax.jacfwd(
        lambda x, w: plain_logpdf(x, p["q"], 0.04 * jnp.eye(1), w, xp=jnp), (0, 1)
    )
    for jacobian in (jax.jacfwd, jax.jacrev):
        actual = jax.jit(jacobian(values, (0, 1)))(p["x"], p["w"])
        assert_trees_close(actual, jax.jit(expected)(p["x"], p["w"]))


def test_a_density_is_a_pytree():
    p = problem(20, 7, 2)
    f = ka.kde(p["x"], weights=p["w"])
    gradient = jax.jit(jax.grad(lambda f: f.logpdf(p["q"]).sum()))(f)
    by_bandwidth = jax.grad(lambda h: f.replace(bandwidth=h).logpdf(p["q"]).sum())(f.bandwidth)
    assert isinstance(gradient, ka.KDE)
    assert_trees_close(gradient.bandwidth, by_bandwidth)


@pytest.mark.parametrize(
    ("spoiled", "value"),
    [(0, jnp.nan), (0, 1.5), (1, -1.0), (2, -0.2), (2, 0.0)],
    ids=["missing", "outside", "weight", "negative bandwidth", "zero bandwidth"],
)
def test_bad_members_are_nan_and_the_rest_untouched(spoiled, value):
    good = [jnp.tile(jnp.linspace(0.1, 0.9, 6), (2, 1)), jnp.ones((2, 6)), jnp.full((2, 1), 0.2)]
    bad = list(good)
    bad[spoiled] = bad[spoiled].at[1, 0].set(value)
    for clean, result in zip(*map(jax.tree.leaves, (_members(*good), _members(*bad))), strict=True):
        np.testing.assert_array_equal(result[0], clean[0])
        assert np.isfinite(result[0]).all()
        assert np.isnan(result[1]).all()


@jax.jit
@jax.vmap
def _members(x, w, h):
    def values(x, w, h):
        f = ka.kde(x, h, weights=w, kernel="epanechnikov", support=(0, 1))
        return f.pdf(jnp.array([-1.0, 0.5]))

    return values(x, w, h), jax.grad(lambda *a: values(*a).sum(), (0, 1, 2))(x, w, h)


def test_failed_selectors_are_nan_under_jit():
    x = jnp.linspace(0, 1, 9)
    for data in (jnp.full((9, 2), 0.1), jnp.stack([x, 1 - x], axis=1)):
        assert np.isnan(jax.jit(lambda x: ka.kde(x).pdf(x))(data)).all()


def test_the_rectangular_kernel_refuses_gradients_that_it_would_get_wrong():
    x, w = jnp.array([0.0, 1.0, 3.0]), jnp.ones(3)

    def height(x, h, q, w):
        return ka.naive(x, h, weights=w).pdf(q)

    for argument in range(3):
        with pytest.raises(ValueError, match="jumps at its edges"):
            jax.grad(height, argument)(x, 1.0, 0.5, w)
    np.testing.assert_allclose(jax.grad(height, 3)(x, 1.0, 0.5, w), np.array([1, 1, -2]) / 18)


def test_a_scipy_transform_serves_eager_jax():
    x, boundary = np.linspace(0.1, 0.9, 9), ka.Transform(stats.norm())
    f = ka.kde(jnp.asarray(x), support=(0, 1), boundary=boundary)
    expected = ka.kde(x, support=(0, 1), boundary="probit").pdf(x)
    np.testing.assert_allclose(f.pdf(jnp.asarray(x)), expected, rtol=1e-12)


@pytest.mark.parametrize("per_query", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gradients_need_no_memory_for_all_pairs(per_query):
    def total(h, x, q):
        f = ka.kde(x).replace(bandwidth=h)
        return jnp.mean(jax.vmap(f.logpdf)(q) if per_query else f.logpdf(q))

    points = jax.ShapeDtypeStruct((20_000, 5), jnp.float64)
    compiled = jax.jit(jax.grad(total, (0, 1, 2))).lower(0.3, points, points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6


def test_importing_loads_nothing_optional_and_jax_may_come_later():
    program = """
import sys, kdearray as ka
f = ka.kde([0.0, 1.0, 3.0])
assert not {"jax", "scipy", "pandas", "matplotlib"} & set(sys.modules)
import jax
value = jax.jit(lambda f: f.pdf(1.0))(f.to(jax.numpy))
assert abs(value - f.pdf(1.0)) < 1e-6 and not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_check_inside_a_branch_stays_there():
    x = np.random.default_rng(0).normal(size=20_000)  # enough for the selector to branch
    chosen = jax.jit(lambda x: ka.kde(x).bandwidth)(x)
    np.testing.assert_allclose(chosen, ka.kde(x).bandwidth, rtol=1e-4)


@pytest.mark.slow
def test_a_compiled_variance_is_that_of_numpy():
    """XLA's CPU compiler made it nine times too large, unless the weighting is kept apart."""
    f = ka.estimate(np.random.default_rng(0).beta(2, 5, 300).astype(np.float32))
    assert jax.jit(lambda g: g.cov())(f.to(jnp)) == pytest.approx(f.cov(), rel=1e-5)
