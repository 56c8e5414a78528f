"""Whichever engine runs, the answer is that of the direct sum, `tolerance=0`."""

import functools
from unittest import mock

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import kdearray as ka
from kdearray._engines import _choice, _leaves

SLOW_ON_JAX = True
KINDS = ("normal", "cauchy", "clusters", "ties", "edge", "sparse", "outlier")
SIZE = 1500


def draw(kind, size, dimension, rng):
    """Points for a bandwidth near 0.3."""
    x = rng.normal(size=(size, dimension))
    return {
        "normal": lambda: x,
        "cauchy": lambda: rng.standard_cauchy(x.shape),
        "clusters": lambda: x + 1e4 * rng.integers(4, size=(size, 1)),
        "ties": lambda: 6 * np.round(x / 2),
        "edge": lambda: rng.uniform(-1, 1, x.shape),
        "sparse": lambda: 300 * x,
        "outlier": lambda: np.concatenate([x[1:], np.full((1, dimension), 1e7)]),
    }[kind]()


def queries_for(x, rng):
    """Among the data, in its gaps, in a dense run beyond its edge, and very far out."""
    spread = rng.choice([0.1, 1, 5, 1e3], size=(len(x), 1), p=[0.5, 0.25, 0.2, 0.05])
    q = rng.permutation(x) + spread * rng.normal(size=x.shape)
    run = len(x) // 4
    q[:run] = x[np.argmax(x[:, 0])] + np.linspace(3, 4, run)[:, None]
    return q


@pytest.fixture
def fast(monkeypatch):
    """Take the linear engines, and their sorting fallback, even for these small sizes."""
    monkeypatch.setattr(_choice, "pair_cost", lambda *_: 1e4)
    monkeypatch.setattr("kdearray._engines._windows.pair_cost", lambda *_: 1e2)


def assert_agrees(xp, x, q, tolerance=None, **options):
    x, q = xp.rounded(x), xp.rounded(q)
    actual = xp.to_numpy(
        ka.kde(xp.asarray(x), tolerance=tolerance, **options).logpdf(xp.asarray(q))
    )
    exact = ka.kde(x, tolerance=0, **options)
    expected, eps = exact.logpdf(q), np.finfo(xp.dtype).eps
    allowed = tolerance or xp.tolerance
    if exact.kernel == ka.kernels.gaussian and options.get("boundary") != "negative-reflect":
        np.testing.assert_allclose(actual, expected, atol=allowed, rtol=16 * eps)
    else:  # terms cancel to zero, at the kernel's edge or at a bound
        local = (
            exact.replace(kernel="gaussian").pdf(q)
            if exact.kernel != ka.kernels.gaussian
            else np.exp(expected).max()
        )
        error = np.abs(np.exp(actual) - np.exp(expected))
        assert np.all(error <= allowed * np.exp(expected) + 256 * eps * local)


def skip_slow(xp, dimension):
    if dimension == 3 and xp.namespace is array_api_strict:
        pytest.skip("strict arrays take the same code in two dimensions")


@pytest.mark.usefixtures("fast")
@pytest.mark.parametrize(
    ("kernel", "dimension"),
    [("gaussian", 1), ("gaussian", 2), ("gaussian", 3), ("triweight", 1), ("epanechnikov", 2)],
)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=max(settings().max_examples // 5, 2), phases=[Phase.generate])
@given(seed=st.integers(0, 2**32), width=st.floats(0.1, 1), heavy=st.sampled_from([0, 1, 8]))
def test_any_data(xp, kernel, dimension, kind, seed, width, heavy):
    skip_slow(xp, dimension)
    rng = np.random.default_rng(seed)
    x = draw(kind, SIZE, dimension, rng)
    weights = xp.rounded(rng.lognormal(0, heavy, SIZE) * (rng.uniform(size=SIZE) > 0.05))
    covariance = xp.rounded(width**2 * (0.6 * np.eye(dimension) + 0.4))
    options = {"covariance": covariance, "weights": weights, "kernel": kernel}
    assert_agrees(xp, x, queries_for(x, rng), 1e-4 if dimension == 3 else None, **options)


@pytest.mark.usefixtures("fast")
@pytest.mark.parametrize("tolerance", [0.1, 1e-3, 1e-6, 1e-12, 1e-14])
@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_any_tolerance(kind, dimension, tolerance):
    rng = np.random.default_rng(0)
    x = draw(kind, SIZE, dimension, rng)
    q = queries_for(x, rng)
    actual, expected = (ka.kde(x, 0.3, tolerance=t).logpdf(q) for t in (tolerance, 0))
    np.testing.assert_allclose(actual, expected, atol=tolerance + 4e-15, rtol=4e-15)


FOLDED = {
    "interval": (1, {"support": (0, 3)}),
    "negative": (1, {"support": (0, 3), "boundary": "negative-reflect"}),
    "compact": (1, {"support": (0, 3), "kernel": "triangular"}),
    "probit": (1, {"support": (0, 3), "boundary": "probit"}),
    "box": (2, {"support": [(0, 3), (0, None)], "covariance": [[0.04, 0.03], [0.03, 0.09]]}),
    "simplex": (3, {"support": "simplex"}),
}


@pytest.mark.usefixtures("fast")
@pytest.mark.parametrize("name", FOLDED)
def test_supports(xp, name):
    if xp.namespace is jnp and name not in ("interval", "box") and xp.dtype == np.float64:
        pytest.skip("compiled in float32 only")
    columns, options = FOLDED[name]
    rng = np.random.default_rng(1)
    # In float32, the rounding of a map would swamp the smallest bandwidth.
    swamped = name == "probit" or (name == "simplex" and xp.dtype != xp.widest.dtype)
    for h in (0.1 if swamped else 0.02, 0.3, 0.9):
        x, q = 3 * rng.beta(0.8, 4, size=(SIZE, columns)), rng.uniform(-0.1, 3.1, (SIZE, columns))
        width = (
            {"covariance": h * np.array(options["covariance"])}
            if "covariance" in options
            else {"bandwidth": h}
        )
        assert_agrees(xp, np.maximum(x, 1e-6), q, **(options | width))


@pytest.mark.usefixtures("fast")
@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_unix_times(xp, kernel):
    rng = np.random.default_rng(2)
    x, q = 1.7e9 + 5000 * rng.normal(size=(2, SIZE))
    actual = ka.kde(x, 200, kernel=kernel).to(xp.namespace).pdf(q)
    expected = ka.kde(x - 1.7e9, 200, kernel=kernel, tolerance=0).pdf(q - 1.7e9)
    np.testing.assert_allclose(
        np.asarray(actual), expected, rtol=xp.tolerance, atol=1e-3 * xp.tolerance * expected.max()
    )


@pytest.mark.usefixtures("fast")
def test_ties_on_the_edge_of_the_naive_estimator(xp):
    x, q = (xp.rounded(np.round(v, 1)) for v in np.random.default_rng(3).normal(size=(2, SIZE)))
    for half_width in (0.1, 0.3, 0.5):
        apart = np.abs(q.astype(xp.dtype)[:, None] - x.astype(xp.dtype))
        expected = np.mean(apart < xp.dtype(half_width), axis=1) / (2 * half_width)
        actual = ka.naive(xp.asarray(x), half_width).pdf(xp.asarray(q))
        np.testing.assert_allclose(xp.to_numpy(actual), expected, rtol=xp.tolerance)


@pytest.mark.usefixtures("fast")
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_batches_of_unlike_members(xp, kernel):
    rng = np.random.default_rng(4)
    x = np.stack([draw(kind, 600, 1, rng) for kind in KINDS])
    q = np.stack([queries_for(member, rng) for member in x])
    assert_agrees(xp, x, q, bandwidth=xp.rounded(rng.uniform(0.1, 1, (len(x), 1))), kernel=kernel)


@pytest.mark.parametrize("library", [np, jnp])
@pytest.mark.parametrize("dimension", [1, 2])
def test_float32_does_not_drift_over_a_million_ties(library, dimension):
    x = (
        np.where(np.arange(10**6) % 3 == 0, 0.37, -0.21)
        .astype(np.float32)[:, None]
        .repeat(dimension, 1)
    )
    q = np.linspace(-4, 4, 2000, dtype=np.float32)[:, None].repeat(dimension, 1)
    f = ka.kde(library.asarray(x), 0.3, weights=library.full(len(x), 0.1, "float32"))
    expected = ka.kde(x[:2].astype(float), 0.3, weights=[333_334, 666_666]).logpdf(q)
    np.testing.assert_allclose(f.logpdf(library.asarray(q)), expected, atol=1e-4, rtol=2e-6)


@pytest.mark.usefixtures("fast", "x64")
@pytest.mark.parametrize(
    ("kernel", "dimension", "support"),
    [("gaussian", 1, (-1e8, None)), ("gaussian", 2, None), ("triangular", 1, (-1e8, None))],
)
def test_gradients_match_the_direct_sum(kernel, dimension, support):
    @functools.partial(jax.jit, static_argnums=0)
    def gradients(tolerance, *arguments):
        def loss(x, w, q, factor):
            options = {"kernel": kernel, "support": support, "tolerance": tolerance}
            logs = ka.kde(
                x - 1e8 * bool(support), covariance=factor @ factor.T, weights=w, **options
            ).logpdf(q - 1e8 * bool(support))
            return jnp.sum(jnp.arcsinh(jnp.where(jnp.isfinite(logs), logs, 0)))

        return jax.grad(loss, (0, 1, 2, 3))(*arguments)

    rng = np.random.default_rng(5)
    for kind in KINDS[:-1]:
        x = draw(kind, SIZE, dimension, rng)
        q = queries_for(x, rng)
        x, q = (np.abs(x), np.abs(q)) if support else (x, q)
        arguments = x, rng.uniform(0.5, 2, SIZE), q, 0.3 * np.eye(dimension) + 0.05
        for actual, expected in zip(
            gradients(None, *arguments), gradients(0, *arguments), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-7 * np.abs(expected).max())


def pairs_taken(x, q):
    """How many pairs were summed one by one."""
    counted = []

    def counting(original):
        def run(self, target, source, live):
            counted.append(len(target) * _leaves.LEAF * _leaves.BLOCK)
            return original(self, target, source, live)

        return run

    def direct(queries, wanted, operands, spec, original=_choice.direct_sums):
        counted.append((queries.shape[-1] if wanted is None else wanted.sum()) * len(x))
        return original(queries, wanted, operands, spec)

    with (
        mock.patch.object(_leaves.Tiles, "_sums", counting(_leaves.Tiles._sums)),
        mock.patch.object(_choice, "direct_sums", direct),
    ):
        ka.kde(x, 0.1).logpdf(q)
    return sum(counted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dimension", "most"), [(1, 0.005), (2, 0.1)])
def test_no_data_falls_back_on_all_pairs(kind, dimension, most):
    rng = np.random.default_rng(6)
    x = draw(kind, 60_000, dimension, rng)
    assert pairs_taken(x, queries_for(x, rng)) < most * len(x) ** 2


def test_the_tail_beyond_a_dense_edge_takes_linear_work():
    def work(size):
        rng = np.random.default_rng(7)
        return pairs_taken(rng.uniform(size=size), rng.uniform(2, 5, size))

    assert work(400_000) < 6 * work(100_000)


@pytest.mark.parametrize("support", [None, [(0, None), (0, None)]])
def test_a_picture_of_data_too_scattered_for_any_window(support):
    x = np.abs(np.random.default_rng(5).standard_cauchy((3000, 2)))
    f = ka.kde(x, 0.5, support=support)
    values, exact = (f.grid(150, (0, 600), tolerance)[1] for tolerance in (1e-3, 0))
    np.testing.assert_allclose(values, exact, rtol=0, atol=1e-3 * exact.max())


def test_running_sums_of_many_centres_keep_the_order_of_the_queries():
    x, q = np.random.default_rng(6).normal(size=(2, 2, 70_000, 1))
    q[0, 3] = np.nan
    f = ka.kde(x, 0.1, kernel="biweight")
    np.testing.assert_allclose(f.pdf(q)[:, :50], f.replace(tolerance=0).pdf(q[:, :50]), rtol=1e-9)
