"""Leave-one-out densities, the losses built on them, and adaptive bandwidths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from test_engines import KINDS, draw, fast  # noqa: F401 (a fixture)

import kdearray as ka
from kdearray.bandwidth import least_squares_loss, likelihood_loss

SLOW_ON_JAX = True
RNG = np.random.default_rng(0)
SHARES, WEIGHTS = RNG.beta(2, 3, (12, 4)), RNG.uniform(0.5, 2, 12)
FACTORS = RNG.uniform(0.5, 2, 12)
CASES = {
    "line": (1, {}),
    **{name: (1, {"kernel": name}) for name in ("epanechnikov", "triweight", "triangular")},
    "rectangular": (1, {"kernel": "rectangular", "support": (0, 1)}),
    "interval": (1, {"support": (0, 1)}),
    "negative": (1, {"support": (0, 1), "boundary": "negative-reflect"}),
    "probit": (1, {"support": (0, 1), "boundary": "probit"}),
    "adaptive": (1, {"support": (0, 1), "adaptive": FACTORS}),
    "correlated": (2, {"support": (0, 1), "covariance": [[0.04, 0.02], [0.02, 0.05]]}),
    "simplex": (3, {"support": "simplex"}),
    "box": (4, {"support": (0, 1)}),
}


def fit(name, rows=slice(None), asarray=np.asarray):
    columns, options = CASES[name]
    options = options | ({"adaptive": FACTORS[rows]} if "adaptive" in options else {})
    width = {} if "covariance" in options else {"bandwidth": 0.2}
    return ka.kde(
        asarray(SHARES[rows, :columns]), weights=asarray(WEIGHTS[rows]), **options, **width
    )


@pytest.mark.parametrize("name", CASES)
def test_each_row_is_scored_by_a_fit_without_it(xp, name):
    points = SHARES[:, : CASES[name][0]]
    expected = [fit(name, np.arange(12) != k).logpdf(points[k : k + 1])[0] for k in range(12)]
    actual = xp.to_numpy(fit(name, asarray=xp.asarray).loo_logpdf())
    np.testing.assert_allclose(actual, expected, atol=xp.tolerance)


@pytest.mark.parametrize("name", [name for name in CASES if name != "box"])
def test_the_losses_follow_their_definitions(name):
    f = fit(name)
    assert likelihood_loss(f) == pytest.approx(-np.average(f.loo_logpdf(), weights=WEIGHTS))
    bounds = (0, 1) if "support" in CASES[name][1] else (-2, 3)
    axes, integral = f.grid(400_001 if f.dimension == 1 else 601, bounds, tolerance=1e-9)
    integral = integral**2
    for axis in axes:
        integral = np.trapezoid(integral, axis)
    cross = np.average(np.exp(f.loo_logpdf()), weights=WEIGHTS)
    rough = {"rectangular": 1e-5, "adaptive": 1e-3, "correlated": 1e-4, "simplex": 1e-4}
    assert least_squares_loss(f) + 2 * cross == pytest.approx(integral, rel=rough.get(name, 1e-8))


@pytest.mark.usefixtures("fast")
@pytest.mark.parametrize(
    ("kernel", "dimension", "support"),
    [
        ("gaussian", 1, None),
        ("gaussian", 1, (0, None)),
        ("biweight", 1, (0, None)),
        ("gaussian", 2, None),
    ],
)
def test_the_fast_engines_keep_isolated_points(xp, kernel, dimension, support):
    rng = np.random.default_rng(1)
    for kind in KINDS:
        x, weights = xp.rounded(np.abs(draw(kind, 1200, dimension, rng))), rng.lognormal(0, 2, 1200)
        options = {"kernel": kernel, "support": support, "weights": xp.rounded(weights)}
        actual = xp.to_numpy(ka.kde(xp.asarray(x), 0.25, **options).loo_logpdf())
        expected = ka.kde(x, 0.25, tolerance=0, **options).loo_logpdf()
        if kernel == "gaussian":
            np.testing.assert_allclose(
                actual, expected, atol=xp.tolerance, rtol=16 * np.finfo(xp.dtype).eps
            )
        else:
            np.testing.assert_allclose(
                np.exp(actual), np.exp(expected), rtol=xp.tolerance, atol=1e-4 * xp.tolerance
            )


def test_a_dominant_weight_and_absent_rows():
    f = ka.kde([0.0, 1.0, np.nan], 1.0, weights=[1, 1e-30, 0])
    np.testing.assert_allclose(f.loo_logpdf(), [*[stats.norm.logpdf(1)] * 2, 0])
    with pytest.raises(ValueError, match="at least two"):
        likelihood_loss(f.replace(weights=[1, 0, 0]))


def test_losses_refuse_other_densities():
    with pytest.raises(ValueError, match="kernel estimate"):
        likelihood_loss(ka.Beta(2, 3))


def plain_logs(x, q, w, widths, leave_out=False):
    exponent = jax.scipy.stats.norm.logpdf(q[:, None], x, widths) + jnp.log(w)
    if not leave_out:
        return jax.nn.logsumexp(exponent, axis=1) - jnp.log(w.sum())
    others = jnp.where(jnp.eye(len(x), dtype=bool), -jnp.inf, exponent)
    return jax.nn.logsumexp(others, axis=1) - jnp.log(w.sum() - w)


@pytest.mark.usefixtures("fast", "x64")
def test_gradients_of_the_likelihood_through_the_fast_engines():
    arguments = np.random.default_rng(2).standard_cauchy(900), np.linspace(1, 2, 900), 0.2
    ours = jax.grad(lambda x, w, h: likelihood_loss(ka.kde(x, h, weights=w)), (0, 1, 2))
    plain = jax.grad(
        lambda x, w, h: -jnp.average(plain_logs(x, x, w, h, True), weights=w), (0, 1, 2)
    )
    for actual, expected in zip(jax.jit(ours)(*arguments), jax.jit(plain)(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-10)


def test_adaptive_follows_the_square_root_law(xp):
    x, q = xp.rounded(np.random.default_rng(3).standard_t(3, 40)), np.linspace(-9, 9, 19)
    pilot = stats.norm.pdf(x[:, None], x, 0.4).mean(axis=1)
    factors = np.sqrt(stats.gmean(pilot) / pilot)
    f = ka.kde(xp.asarray(x), 0.4, adaptive=True)
    np.testing.assert_allclose(xp.to_numpy(f.factors), factors, rtol=xp.tolerance)
    expected = stats.norm.pdf(q[:, None], x, 0.4 * factors).mean(axis=1)
    np.testing.assert_allclose(xp.to_numpy(f.pdf(q)), expected, rtol=xp.tolerance)
    assert f.replace(adaptive=False).factors is None


@pytest.mark.usefixtures("x64")
def test_adaptive_factors_can_be_learned():
    arguments = SHARES[:, 0], SHARES[:5, 1], WEIGHTS, FACTORS, 0.2

    def ours(x, q, w, factors, h):
        return jnp.sin(ka.kde(x, h, weights=w, adaptive=factors).logpdf(q)).sum()

    def plain(x, q, w, factors, h):
        return jnp.sin(plain_logs(x, q, w, h * factors)).sum()

    def both_orders(f):
        first = jax.grad(f, range(5))
        return first(*arguments), jax.grad(lambda *a: sum(g.sum() for g in first(*a)), range(5))(
            *arguments
        )

    actual, expected = (
        jax.tree.leaves(jax.jit(both_orders, static_argnums=0)(f)) for f in (ours, plain)
    )
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    ("factors", "cause"), [([1, 2], "for each observation"), ([1, 0, 2], "positive")]
)
def test_bad_factors(factors, cause):
    with pytest.raises(ValueError, match=cause):
        ka.kde([0, 1, 2], 1, adaptive=factors)
