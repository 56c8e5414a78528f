"""The Triton programs against the array API's tiles and the definition.

Each test runs in Triton's interpreter, and on every GPU library that is present.
"""

import jax
import numpy as np
import pytest
from conftest import ON_GPU
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain_sums import plain_logpdf
from scipy import special
from test_lowering import problem
from triton_interpreter import install_interpreter

import kdearray as ka
from kdearray._backend import library
from kdearray._engines import Factor, Mirror, Operands, Spec, _direct, _fused

IN_INTERPRETER = [
    pytest.param(f"interpreter-{name}", marks=pytest.mark.interpreter)
    for name in ("torch32", "torch64", "jax32")
]
BACKENDS = [*IN_INTERPRETER, *ON_GPU]


def select_backends(*excluded):
    kept = [each for each in BACKENDS if not any(name in each.values[0] for name in excluded)]
    return pytest.mark.parametrize("xp", kept, indirect=True)


@pytest.fixture(autouse=True)
def launched(request, xp, monkeypatch):
    """For each sum program that was launched, "differences" or the type of its operands."""
    if request.node.get_closest_marker("interpreter"):
        install_interpreter(monkeypatch)
    backend, names = type(library(xp.asarray([0.0]))), set()
    run_launch = backend.run_launch

    def record(self, launch):
        name = launch.program.function.__name__
        if name.startswith("sum_by"):
            names.add(launch.program.arrays[1][1] if "products" in name else "differences")
        return run_launch(self, launch)

    monkeypatch.setattr(backend, "run_launch", record)
    monkeypatch.setattr(_fused, "_MIN_TOTAL_PAIR_COUNT", 0)
    jax.clear_caches()  # a cached trace would launch without being recorded
    return names


def sample_problem(xp, dimension, size=300, query_count=70):
    x, q, weights, factor = problem(xp, dimension, size, query_count)
    return x, q, weights, xp.rounded(factor @ factor.T)


def assert_logs_close(xp, actual, expected):
    rounding = 16 * np.finfo(xp.dtype).eps
    assert_allclose(xp.to_numpy(actual), expected, atol=xp.tolerance, rtol=rounding)


@st.composite
def draw_sum(draw):
    """Operands in NumPy's float64 that float32 holds exactly, and a spec."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dimension = draw(st.sampled_from([3, 1, 2, 4, 6, 9, 20, 150]))
    batch_size, size, query_count = (
        draw(st.integers(*ends)) for ends in [(1, 2), (33, 300), (33, 150)]
    )
    kind = draw(st.sampled_from(["log", "linear", "transposed"]))
    leave_out, is_correlated, is_weighted, is_adaptive = (draw(st.booleans()) for _ in range(4))
    spread = draw(st.sampled_from([1, 0.25, 8]))

    centres = spread * rng.normal(size=(batch_size, dimension, size))
    queries = centres if leave_out else spread * rng.normal(size=(*centres.shape[:2], query_count))
    weights = rng.exponential(size=(batch_size, size)) * (rng.uniform(size=size) < 0.9)
    mix = np.eye(dimension) + 0.3 * rng.normal(size=(batch_size, dimension, dimension)) / dimension
    operands = Operands(
        queries,
        centres,
        weights / weights.sum(axis=-1, keepdims=True) if is_weighted else None,
        rng.uniform(0.5, 2, (batch_size, dimension)),
        mix if is_correlated else None,
        None,
        None,
        sharpness=rng.uniform(1, 3, (batch_size, size)) if is_adaptive and dimension < 7 else None,
    )
    monomials = draw(st.lists(st.lists(st.integers(0, dimension - 1), max_size=2), max_size=4))
    terms = tuple(
        tuple(Factor(axes.count(axis)) for axis in range(dimension)) for axes in [[], *monomials]
    )
    spec = Spec(ka.kernels.gaussian, 0.0, (Mirror(),) * dimension, terms, leave_out=leave_out)
    if kind != "log":
        level = sum_directly(operands, spec._replace(terms=terms[:1])).level()
        row_count = (queries if kind == "transposed" else centres).shape[-1]
        columns = rng.normal(size=(batch_size, len(terms), row_count))
        operands = operands._replace(level=level, columns=columns)
    rounded = (None if x is None else x.astype(np.float32).astype(float) for x in operands)
    return Operands(*rounded), spec._replace(transposed=kind == "transposed")


def sum_directly(operands, spec):
    def run(operands):
        operands = operands.tagged(spec)
        return _direct.direct_sums(operands.queries, None, operands, spec)

    return library(operands.centres).run(run, [operands], {})


@select_backends("jax")
@pytest.mark.parametrize("is_exact", [False, True])
@settings(max_examples=3 * settings().max_examples, phases=[Phase.generate])  # too slow to shrink
@given(drawn_sum=draw_sum())
def test_sums_match_the_array_tile(xp, launched, is_exact, drawn_sum):
    operands, spec = drawn_sum
    expected = sum_directly(operands, spec)
    on_device = Operands(*(None if x is None else xp.asarray(x) for x in operands))
    launched.clear()
    actual = sum_directly(on_device, spec._replace(tolerance=0.0 if is_exact else xp.tolerance))
    assert launched or (is_exact and not _fused.supports_differences(operands, spec))

    # Terms may cancel, so each error is compared with the sum of the magnitudes in that term.
    squares = tuple(tuple(Factor(2 * f.power) for f in term) for term in spec.terms)
    columns = None if operands.columns is None else np.abs(operands.columns)
    plain, square = (
        sum_directly(operands._replace(columns=columns), spec._replace(terms=terms)).relative_to(
            expected.shift
        )
        for terms in ((spec.terms[0],) * len(squares), squares)
    )
    depth = np.abs(expected.shift) + (np.abs(operands.level).max() if spec.transposed else 0)
    error = xp.tolerance * (not is_exact) + 16 * np.finfo(xp.dtype).eps * (1 + depth[:, None, :])
    # Moments are documented to have ten times the tolerance, relative to a power of |u|.
    degrees = np.array([[sum(f.power for f in term)] for term in spec.terms])
    moment_error = 10 * xp.tolerance * (1 + 2 * depth[:, None, :]) ** (degrees / 2) * (degrees > 0)
    bound = error * np.sqrt(plain * (plain + square)) + moment_error * plain * (not is_exact)
    values = type(expected)(*map(xp.to_numpy, actual)).relative_to(expected.shift)
    # A transposed sum is only needed where it does not underflow.
    is_needed = (expected.shift > -60)[:, None, :] | (not spec.transposed)
    assert np.all((np.abs(values - expected.values) <= bound) | ~is_needed)


@select_backends("jax")
def test_products_repeat_terms_that_need_no_moments(xp, launched):
    """Terms that differ only in the signs of their mirror images are equal for each image."""
    x, q, _, _ = sample_problem(xp, 4)
    arrays = (xp.asarray(a) for a in (q[:-1].T[None], x.T[None], np.ones((1, 4))))
    queries, centres, scale = arrays
    spec = Spec(ka.kernels.gaussian, xp.tolerance, (Mirror(),) * 4, ((Factor(),) * 4,) * 2)
    sums = sum_directly(Operands(queries, centres, None, scale, None, None, None), spec)
    expected = plain_logpdf(x, q[:-1], np.eye(4)) + 2 * np.log(2 * np.pi)
    actual = np.log(xp.to_numpy(sums.values)[0]) + xp.to_numpy(sums.shift)
    assert_allclose(actual, [expected, expected], atol=xp.tolerance, rtol=0)
    assert launched


@select_backends()
@pytest.mark.parametrize("dimension", [1, 3, 5, 16, 130])
def test_logpdf(xp, launched, dimension):
    x, q, weights, covariance = sample_problem(xp, dimension)
    f = ka.kde(xp.asarray(x), covariance=covariance, weights=weights)
    assert_logs_close(xp, f.logpdf(xp.asarray(q)), plain_logpdf(x, q, covariance, weights))
    product_type = "fp16" if xp.dtype == np.float32 else "fp64"
    assert ("differences" if dimension <= 3 else product_type) in launched


@select_backends("64")
@pytest.mark.parametrize("dimension", [2, 5, 24])
def test_far_clusters_and_fill_values(xp, launched, dimension):
    """Each cluster is too far from the middle for one more method, and is queried at its data."""
    x, _, _, covariance = sample_problem(xp, dimension, size=240)
    x[:30] += 5
    x[30:60] += 3000
    x[60:63, 0] = 1e20
    x = xp.rounded(x)
    actual = ka.kde(xp.asarray(x), covariance=covariance).logpdf(xp.asarray(x))
    expected = plain_logpdf(x, x, covariance)
    assert_logs_close(xp, actual, expected)
    methods = {2: {"differences"}, 5: {"fp16", "differences"}, 24: {"fp16", "fp64"}}
    assert launched == methods[dimension]


@select_backends("64")
@pytest.mark.parametrize("dimension", [2, 8])
def test_missing_and_infinite_queries(xp, dimension):
    x, q, _, covariance = sample_problem(xp, dimension)
    expected = plain_logpdf(x, q, covariance)
    q[:3, 0], expected[:3] = [np.nan, np.inf, 1e30], [np.nan, -np.inf, -np.inf]
    assert_logs_close(
        xp, ka.kde(xp.asarray(x), covariance=covariance).logpdf(xp.asarray(q)), expected
    )


@select_backends()
def test_far_queries_in_one_dimension(xp, launched):
    """The exponents are so large that their rounding errors would overflow."""
    x, q = sample_problem(xp, 1)[0], xp.rounded(np.geomspace(1e3, 1e12, 200))[:, None]
    actual = ka.kde(xp.asarray(x), 1.0).logpdf(xp.asarray(q))
    assert_logs_close(xp, actual, plain_logpdf(x, q, np.eye(1)))
    assert launched


@select_backends("64")
@pytest.mark.parametrize("dimension", [1, 8])
def test_batches_leave_one_out(xp, launched, dimension):
    x = sample_problem(xp, dimension, size=210)[0].reshape(3, 70, dimension)
    expected = [
        [plain_logpdf(np.delete(rows, i, 0), rows[[i]], np.eye(dimension))[0] for i in range(70)]
        for rows in x
    ]
    assert_logs_close(xp, ka.kde(xp.asarray(x), 1.0).loo_logpdf(), expected)
    assert launched


@select_backends("64")
@pytest.mark.parametrize("dimension", [1, 4])
def test_reflection(xp, launched, dimension):
    x, q, weights, covariance = sample_problem(xp, dimension)
    x, q, box = abs(x), abs(q), [(0, None)] + [(None, None)] * (dimension - 1)
    f = ka.kde(xp.asarray(x), covariance=covariance, weights=weights, support=box)
    assert_logs_close(xp, f.logpdf(xp.asarray(q)), plain_logpdf(x, q, covariance, weights, box=box))
    assert launched


@select_backends("64", "interpreter")
@pytest.mark.parametrize("dimension", [1, 4])
def test_a_million_ties_do_not_drift(xp, launched, dimension):
    x, q = np.zeros((1_000_003, dimension)), sample_problem(xp, dimension)[1]
    x[0] = 0.25
    weights = np.r_[1, len(x) - 1]
    f = ka.kde(xp.asarray(x), 1.0, tolerance=0 if dimension == 1 else None)
    expected = plain_logpdf(x[:2], q, np.eye(dimension), weights)
    assert_allclose(xp.to_numpy(f.logpdf(xp.asarray(q))), expected, atol=2e-5, rtol=1e-6)
    assert launched


@select_backends("64", "jax", "cupy")
@pytest.mark.parametrize(("dimension", "max_wait_count"), [(1, 1), (3, 2), (16, 3)])
def test_an_eager_call_seldom_waits_for_the_device(xp, launched, dimension, max_wait_count):
    from torch.utils._python_dispatch import TorchDispatchMode

    x, q, _, _ = sample_problem(xp, dimension)
    f, q, waits = ka.kde(xp.asarray(x), "normal-reference"), xp.asarray(q[:-1]), []

    class RecordWaits(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.__name__.startswith(("_local_scalar", "nonzero", "_linalg")):
                waits.append(operator.__name__)
            return operator(*args, **(kwargs or {}))

    with RecordWaits():
        f.logpdf(q)
    assert launched
    assert 0 < len(waits) <= max_wait_count, waits


def differentiate(xp, function, arrays):
    arrays = [xp.asarray(array) for array in arrays]
    if xp.compiles:
        gradients = jax.jit(jax.grad(function, tuple(range(len(arrays)))))(*arrays)
    else:
        value = function(*(array.requires_grad_() for array in arrays))
        gradients = xp.namespace.autograd.grad(value, arrays)
    return [xp.to_numpy(gradient) for gradient in gradients]


def build_derivative(xp, function, index):
    if xp.compiles:
        return jax.grad(function, index)
    grad = xp.namespace.autograd.grad
    return lambda *arrays: grad(function(*arrays), arrays[index], create_graph=True)[0]


def build_reference_derivative(function, index):
    def differentiate_numerically(*arrays):
        values = [
            function(*arrays[:index], arrays[index] + 1e-3 * k, *arrays[index + 1 :])
            for k in (-2, -1, 1, 2)
        ]
        return np.dot(values, [1, -8, 8, -1]) / 12e-3

    return differentiate_numerically


def assert_gradients_close(xp, gradients, reference, arrays):
    """Against central differences of `reference`, along a random direction in each array."""
    rng = np.random.default_rng(0)
    for k, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape) * np.minimum(np.abs(arrays[k]), 1)
        ahead, behind = (
            reference(*arrays[:k], arrays[k] + step * direction, *arrays[k + 1 :])
            for step in (1e-5, -1e-5)
        )
        changes = gradient * direction
        error = max(2 * xp.tolerance, 1e-6) * np.linalg.norm(changes)
        assert changes.sum() == pytest.approx((ahead - behind) / 2e-5, abs=error)


@select_backends("cupy")
@pytest.mark.parametrize(
    ("dimension", "is_full"),
    [(1, False), (3, True), (5, True), (16, False), (16, True), (70, True)],
)
def test_gradients(xp, launched, dimension, is_full):
    x, q, weights, covariance = sample_problem(xp, dimension)
    root = np.linalg.cholesky(covariance)
    arrays = [x, q[:-1], weights, xp.rounded(root if is_full else np.diag(root))]

    def evaluate(x, q, weights, root):
        width = {"covariance": (root[:, None] * root).sum(-1)} if is_full else {"bandwidth": root}
        return ka.kde(x, weights=weights, **width).logpdf(q).sum()

    def reference(x, q, weights, root):
        return plain_logpdf(x, q, root @ root.T if is_full else np.diag(root**2), weights).sum()

    assert_gradients_close(xp, differentiate(xp, evaluate, arrays), reference, arrays)
    assert launched


@select_backends("cupy")
@pytest.mark.parametrize("method", ["logpdf", "loo_logpdf"])
@pytest.mark.parametrize("fill_value", [-9999, 1e20])
def test_covariance_gradients_ignore_fill_values(xp, launched, fill_value, method):
    x, _, _, covariance = sample_problem(xp, 8, size=64)
    x[:3, 0] = xp.rounded(fill_value)

    def evaluate(covariance):
        data = xp.asarray(x)
        f = ka.kde(data, covariance=(covariance + covariance.T) / 2)
        return (f.logpdf(data) if method == "logpdf" else f.loo_logpdf()).sum()

    def reference(covariance):
        weights = 1 - np.eye(len(x)) * (method == "loo_logpdf")
        symmetric = (covariance + covariance.T) / 2
        return sum(plain_logpdf(x, x[[i]], symmetric, weights[i])[0] for i in range(len(x)))

    gradients = differentiate(xp, evaluate, [covariance])
    assert_gradients_close(xp, gradients, reference, [covariance])
    assert launched


@select_backends("cupy", "32")
def test_second_derivatives_in_the_covariance(xp):
    x, _, weights, covariance = sample_problem(xp, 7, size=40)
    x[:5] += 2**20
    arrays = [np.array(1.25), weights]

    def evaluate(factor, weights):
        f = ka.kde(xp.asarray(x), covariance=factor * xp.asarray(covariance), weights=weights)
        return f.logpdf(xp.asarray(x)).sum()

    def reference(factor, weights):
        """The derivative in `factor` is Σ (mean of |u|² - d)/(2·factor) over the queries."""
        differences = x[:, None, :] - x
        squares = np.sum(differences @ np.linalg.inv(factor * covariance) * differences, axis=-1)
        means = np.sum(special.softmax(np.log(weights) - squares / 2, axis=1) * squares, axis=1)
        return np.sum(means - x.shape[1]) / (2 * factor)

    gradients = differentiate(xp, build_derivative(xp, evaluate, 0), arrays)
    assert_gradients_close(xp, gradients, reference, arrays)


def compute_dirichlet_logpdf(x, q, weights, bandwidth, leave_out=False):
    alphas = 1 + x / x.sum(axis=1, keepdims=True) / bandwidth**2
    q = q / q.sum(axis=1, keepdims=True)
    logs = special.xlogy(alphas - 1, q[:, None, :]).sum(axis=-1)
    logs += special.gammaln(alphas.sum(axis=1)) - special.gammaln(alphas).sum(axis=1)
    weights = weights * (1 - leave_out * np.eye(*logs.shape))
    return special.logsumexp(logs, b=weights / weights.sum(axis=1, keepdims=True), axis=1)


def sample_compositions(xp, part_count):
    rng = np.random.default_rng(part_count)
    x, q = (rng.dirichlet(np.full(part_count, 3), size) for size in (150, 70))
    return [xp.rounded(a) for a in (x, q, rng.exponential(size=150))]


@select_backends()
@pytest.mark.parametrize(("part_count", "bandwidth"), [(3, 0.25), (40, 0.25), (3, 2**-6)])
def test_dirichlet_kernel(xp, launched, part_count, bandwidth):
    x, q, weights = sample_compositions(xp, part_count)
    x[:5, 0], q[:2, 0], q[2, 1] = 0, 0, 0
    f = ka.kde(xp.asarray(x), bandwidth, kernel="dirichlet", weights=weights)
    expected = compute_dirichlet_logpdf(x, q, weights, bandwidth)
    assert_logs_close(xp, f.logpdf(xp.asarray(q)), expected)
    expected = compute_dirichlet_logpdf(x, x, weights, bandwidth, leave_out=True)
    assert_logs_close(xp, f.loo_logpdf(), expected)
    # A narrow kernel needs float64, which JAX lacks here.
    assert launched or (xp.compiles and xp.dtype == np.float32 and bandwidth < 0.1)


@select_backends("64")
@pytest.mark.parametrize("kernel", ["beta", "gamma"])
def test_beta_and_gamma_kernels(xp, launched, kernel):
    x, q, _ = (a.ravel() for a in sample_compositions(xp, 2))
    x[:3], q[0] = 0, 0
    expected = ka.kde(x, 0.25, kernel=kernel, tolerance=0).logpdf(q)
    assert_logs_close(
        xp, ka.kde(xp.asarray(x), 0.25, kernel=kernel).logpdf(xp.asarray(q)), expected
    )
    assert launched


@select_backends("cupy")
@pytest.mark.parametrize("order", [1, 2])
def test_dirichlet_gradients(xp, launched, order):
    arrays = [*sample_compositions(xp, 3), np.array(0.25)]

    def evaluate(x, q, weights, bandwidth):
        return ka.kde(x, bandwidth, kernel="dirichlet", weights=weights).logpdf(q).sum()

    def reference(*arrays):
        return compute_dirichlet_logpdf(*arrays).sum()

    if order == 2:
        evaluate, reference = (
            build_derivative(xp, evaluate, 3),
            build_reference_derivative(reference, 3),
        )
    assert_gradients_close(xp, differentiate(xp, evaluate, arrays), reference, arrays)
    assert launched


@select_backends("cupy", "64")
def test_dirichlet_gradients_at_shared_zeros(xp):
    x, _, weights = sample_compositions(xp, 3)
    x[:5, 0], arrays = 0, [np.array(0.25)]

    def evaluate(bandwidth):
        f = ka.kde(xp.asarray(x), bandwidth, kernel="dirichlet", weights=weights)
        return f.loo_logpdf().sum()

    def reference(bandwidth):
        return compute_dirichlet_logpdf(x, x, weights, bandwidth, leave_out=True).sum()

    assert_gradients_close(xp, differentiate(xp, evaluate, arrays), reference, arrays)
