"""The plan for a GPU, without one: its text as lowered for CUDA, and its answers on a CPU."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from plain_sums import plain_logpdf

import kdearray as ka
from kdearray._backend._jax import Jax
from kdearray._backend._library import Library
from kdearray._engines import _choice

pytestmark = pytest.mark.usefixtures("quick_compilation")

#: The most entries that a tensor may have, unless it is in proportion to the data.
LARGEST = 2**28


def logpdf(*arguments, **options):
    return lambda x, q, h: ka.kde(x, *arguments, **options).logpdf(q)


def given(method="logpdf", **options):
    return lambda x, q, h: getattr(ka.kde(x, h, **options), method)(q)


def gradient(path):
    return jax.grad(lambda *arrays: jnp.sum(path(*arrays)), (0, 1, 2))


def loss(name, **options):
    return gradient(lambda x, q, h: getattr(ka.bandwidth, name)(ka.kde(x, h, **options)))


def grid(x, q, h):
    return ka.kde(x).grid(128)[1]


def sample(**options):
    return lambda x, q, h: ka.kde(x, **options).sample(len(q), jax.random.key(0))


UNIT = {"support": (0, 1)}
# Each path, as a function of data, queries and a bandwidth, and its number of columns.
PATHS = {
    **{f"given-{d}d": (given(), d) for d in (1, 2, 3, 16)},
    **{f"default-{d}d": (logpdf(), d) for d in (1, 2, 3, 16)},
    "exact-3d": (logpdf(tolerance=0), 3),
    "exact-16d": (logpdf(tolerance=0), 16),
    "weights": (lambda x, q, h: ka.kde(x, weights=x[..., 0]).pdf(q), 4),
    "reflect-1d": (given(**UNIT), 1),
    "reflect-2d": (logpdf(**UNIT), 2),
    "reflect-5d": (given(**UNIT), 5),
    "periodic": (given(support=ka.Periodic(0, 1)), 1),
    "linear": (given(boundary="linear", **UNIT), 1),
    **{name: (given(boundary=name, **UNIT), 1) for name in ("logit", "probit")},
    "log": (given(support=(0, None), boundary="log"), 1),
    **{f"compact-{d}d": (given(kernel="epanechnikov"), d) for d in (1, 2)},
    "simplex": (logpdf(support="simplex"), 4),
    "beta": (given(kernel="beta", **UNIT), 1),
    "dirichlet": (given(kernel="dirichlet", support="simplex"), 3),
    **{f"grid-{d}d": (grid, d) for d in (1, 2)},
    **{f"cdf-{d}d": (given("cdf"), d) for d in (1, 2)},
    "cdf-reflect": (given("cdf", **UNIT), 1),
    "sample": (sample(), 3),
    "sample-reflect": (sample(**UNIT), 1),
    "sample-simplex": (sample(support="simplex"), 3),
    "ppf": (lambda x, q, h: ka.kde(x[:, 0], h).ppf(q[:, 0]), 1),
    "adaptive": (given(adaptive=True), 2),
    "gamma": (given(kernel="gamma", support=(0, None)), 1),
    **{name: (logpdf(name), 1) for name in ("sheather-jones", "isj", "likelihood-cv")},
    "plug-in": (logpdf("plug-in"), 2),
    "gradient-selector": (gradient(logpdf("likelihood-cv")), 2),
    "gradient-1d": (gradient(given()), 1),
    **{f"gradient-{d}d": (gradient(logpdf()), d) for d in (3, 16)},
    "gradient-reflect": (gradient(given(**UNIT)), 2),
    "gradient-compact": (gradient(given(kernel="biweight")), 1),
    "gradient-simplex": (gradient(given(support="simplex")), 4),
    "gradient-beta": (gradient(given(kernel="beta", **UNIT)), 1),
    "gradient-dirichlet": (gradient(given(kernel="dirichlet", support="simplex")), 3),
    "gradient-cdf": (gradient(given("cdf")), 1),
    "likelihood-1d": (loss("likelihood_loss"), 1),
    "likelihood-4d": (loss("likelihood_loss"), 4),
    "least-squares-1d": (loss("least_squares_loss"), 1),
    "least-squares-4d": (loss("least_squares_loss"), 4),
}
QUICK = {"given-1d", "default-16d", "gradient-dirichlet", "sample"}


def lowered(path, shape, x64):
    """The program for float32 data and queries of this shape."""
    points, width = (jax.ShapeDtypeStruct(s, jnp.float32) for s in (shape, ()))
    with jax.enable_x64(x64):
        traced = jax.jit(path).trace(points, points, width)
        return traced.lower(lowering_platforms=("cuda",)).as_text()


def is_literal(line):
    """With x64 on, JAX passes a Python number as a float64 scalar, and rounds it where it lands."""
    moved = r"stablehlo\.constant|func\.func private|call @|convert .* -> tensor<f32>"
    return "xf64>" not in line and re.search(moved, line)


def faults(text, entries):
    """Each broken promise, and the first line that breaks it. The data has so many entries."""
    found = {}
    for line in text.splitlines():
        shapes = re.findall(r"tensor<((?:\d+x)+)", line)
        largest = max((math.prod(map(int, s[:-1].split("x"))) for s in shapes), default=0)
        product = re.search(r"stablehlo\.(dot|convolution)", line)
        broken = {
            "host": re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)\b", line),
            "float64": re.search(r"[<x]f64>", line) and not is_literal(line),
            "precision": product and line.count("HIGHEST") != 2,
            "memory": largest > max(LARGEST, 64 * entries),
        }
        found = {name: line.strip()[:300] for name, match in broken.items() if match} | found
    return found


@pytest.fixture
def untraced(monkeypatch):
    """A trace holds its plan, so none may pass between these tests and the others."""
    jax.clear_caches()
    yield monkeypatch
    jax.clear_caches()


@pytest.fixture
def gpu_by_default(untraced):
    """Code outside the kernel sum cannot see its target, and plans for the default backend."""
    untraced.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture
def accelerated(untraced):
    untraced.setattr(Library, "accelerated", True)
    untraced.setattr(Jax, "accelerated", True)


def case(name, *values, quick):
    return pytest.param(*values, id=name, marks=() if quick else pytest.mark.slow)


# The smaller size takes the direct sum, and the larger one the linear engines where there are any.
@pytest.mark.parametrize(
    ("name", "rows", "x64"),
    [
        case(f"{name}-{rows}-{64 if x64 else 32}", name, rows, x64, quick=name in QUICK and not x64)
        for name in PATHS
        for rows, x64 in [(30_000, False), (3_000_000, True)]
    ],
)
@pytest.mark.usefixtures("gpu_by_default")
def test_main_paths(name, rows, x64):
    path, columns = PATHS[name]
    assert not faults(lowered(path, (rows, columns), x64), rows * columns)


@pytest.mark.parametrize(
    ("path", "columns"),
    [
        case("default", logpdf(), 1, quick=True),
        case("3d", logpdf(), 3, quick=False),
        case("vmap", jax.vmap(logpdf(), (0, 0, None)), 2, quick=False),
        case("gradient", gradient(given()), 2, quick=False),
    ],
)
@pytest.mark.usefixtures("gpu_by_default")
def test_batches(path, columns):
    shape = (10_000, 1_000, columns)
    assert not faults(lowered(path, shape, True), math.prod(shape))


def test_the_checks_can_fail():
    def careless(x, q, h):
        return jnp.sum((x @ q.T).astype(jnp.float64))

    found = faults(lowered(careless, (30_000, 3), True), 90_000)
    assert set(found) == {"float64", "precision", "memory"}
    assert set(faults(lowered(lambda x, q, h: jnp.exp(jnp.float64(h)), (), True), 1)) == {"float64"}
    # Callbacks are lowered only for a platform that is present.
    calling = jax.jit(lambda h: jax.pure_callback(abs, h, h)).lower(jnp.float32(1))
    assert set(faults(calling.as_text(), 1)) == {"host"}


def test_the_sum_follows_its_target_and_not_the_default_backend():
    """At this size a GPU takes all pairs, in loops of fixed length. A CPU spreads and branches."""
    points = jax.ShapeDtypeStruct((20_000, 3), jnp.float32)
    traced = jax.jit(given()).trace(points, points, 0.3)
    for platform in ("cuda", "cpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.case" in text) == (platform == "cpu")


def problem(xp, dimension, n=700, m=300):
    """Heavy tails, uneven weights, and a query so far out that all its terms underflow."""
    rng = np.random.default_rng(dimension)
    x, q = (rng.standard_t(6, size=(size, dimension)) for size in (n, m))
    q[-1] += 30
    factor = np.eye(dimension) + 0.3 * rng.normal(size=(dimension, dimension)) / dimension**0.5
    return [xp.rounded(a) for a in (x, q, rng.exponential(size=n), 0.8 * factor)]


def assert_within_tolerance(xp, actual, expected):
    rounding = 16 * np.finfo(xp.dtype).eps
    np.testing.assert_allclose(
        xp.to_numpy(actual), expected, atol=xp.tolerance + 4 * rounding, rtol=rounding
    )


@pytest.fixture
def small_tiles(accelerated, monkeypatch):
    monkeypatch.setattr(Jax, "tile_size", lambda *_: 2**15)


def on(*names, quick=()):
    return pytest.mark.parametrize(
        "xp", [case(name, name, quick=name in quick) for name in names], indirect=True
    )


@on("numpy", "jax32", quick=("numpy", "jax32"))
@pytest.mark.parametrize("dimension", [case(f"{d}d", d, quick=d == 3) for d in (1, 3, 6, 16)])
@pytest.mark.usefixtures("small_tiles")
def test_sums(xp, dimension):
    x, q, weights, factor = problem(xp, dimension)
    covariance = xp.rounded(factor @ factor.T)
    f = ka.kde(xp.asarray(x), covariance=covariance, weights=weights)
    assert_within_tolerance(xp, f.logpdf(xp.asarray(q)), plain_logpdf(x, q, covariance, weights))


@on("jax64")
@pytest.mark.parametrize("dimension", [2, 9])
@pytest.mark.usefixtures("small_tiles")
def test_leaving_one_out(xp, dimension):
    x, _, weights, _ = problem(xp, dimension, n=300)
    covariance = np.eye(dimension)
    expected = [
        plain_logpdf(np.delete(x, i, 0), x[[i]], covariance, np.delete(weights, i))[0]
        for i in range(len(x))
    ]
    assert_within_tolerance(xp, ka.kde(xp.asarray(x), 1.0, weights=weights).loo_logpdf(), expected)


@on("jax64", quick=("jax64",))
@pytest.mark.parametrize(
    ("dimension", "box", "full"),
    [
        case("2d", 2, None, False, quick=True),
        case("4d", 4, None, True, quick=False),
        case("16d", 16, None, False, quick=False),
        case("9d", 9, None, True, quick=False),
        case("reflect", 2, [(0, None), (None, None)], True, quick=False),
    ],
)
@pytest.mark.usefixtures("small_tiles")
def test_gradients(xp, dimension, box, full):
    x, q, weights, factor = problem(xp, dimension)
    arrays = [xp.asarray(a) for a in (abs(x), abs(q), weights, factor)]

    def ours(x, q, weights, factor):
        width = {"covariance": factor @ factor.T} if full else {"bandwidth": jnp.diag(factor)}
        return ka.kde(x, weights=weights, support=box, **width).logpdf(q).sum()

    def plain(x, q, weights, factor):
        factor = factor if full else jnp.diag(jnp.diag(factor))
        return plain_logpdf(x, q, factor @ factor.T, weights, box=box, xp=jnp).sum()

    actual, expected = (jax.jit(jax.grad(f, (0, 1, 2, 3)))(*arrays) for f in (ours, plain))
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8 * np.abs(b).max(), equal_nan=False)


@on("jax32")
@pytest.mark.usefixtures("accelerated")
def test_outliers_whose_powers_overflow_leave_gradients_alone(xp):
    x, q, _, _ = problem(xp, 2)
    slope = jax.jit(jax.grad(lambda h, x: ka.kde(x, h).logpdf(xp.asarray(q)).sum()))
    spoiled = np.concatenate([[[1e28, 1e28], [-1e28, 0]], x])
    np.testing.assert_allclose(slope(0.5, xp.asarray(spoiled)), slope(0.5, xp.asarray(x)), 1e-4)


@on("numpy", "jax32", quick=("numpy",))
@pytest.mark.parametrize(
    ("kernel", "dimension"), [("gaussian", 1), ("gaussian", 2), ("gaussian", 3), ("biweight", 1)]
)
@pytest.mark.usefixtures("accelerated")
def test_linear_engines(xp, kernel, dimension, monkeypatch):
    monkeypatch.setattr(_choice, "pair_cost", lambda *_: 1e4)
    monkeypatch.setattr("kdearray._engines._windows.pair_cost", lambda *_: 1e2)
    x, q, weights, _ = problem(xp, dimension, 3000, 600)
    q = q if kernel == "gaussian" else np.clip(q, -2, 2)
    f = ka.kde(xp.asarray(x), 0.5, weights=weights, kernel=kernel)
    expected = plain_logpdf(x, q, 0.25 * np.eye(dimension), weights, kernel)
    assert_within_tolerance(xp, f.logpdf(xp.asarray(q)), expected)


@on("jax32")
@pytest.mark.usefixtures("small_tiles")
def test_batches_and_asymmetric_kernels(xp):
    x, q = xp.rounded(np.random.default_rng(0).beta(2, 3, size=(2, 7, 150, 1)))
    expected = [plain_logpdf(*pair, np.array([[0.01]])) for pair in zip(x, q, strict=True)]
    assert_within_tolerance(xp, ka.kde(xp.asarray(x), 0.1).logpdf(xp.asarray(q)), expected)
    options = {"bandwidth": 0.1, "kernel": "beta", "support": (0, 1)}
    actual = ka.kde(xp.asarray(x), **options).logpdf(xp.asarray(q))
    assert_within_tolerance(xp, actual, ka.kde(x, tolerance=0, **options).logpdf(q))
