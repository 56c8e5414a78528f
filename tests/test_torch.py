"""Densities under PyTorch's autograd, and what else is peculiar to tensors."""

import copy
import importlib
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from plain_sums import plain_logpdf
from scipy import special, stats

import kdearray as ka
from kdearray._backend import _device, library

pytestmark = pytest.mark.torch
UNIT = (0, 1)


@pytest.fixture(scope="module")
def torch():
    """Not imported above, so that this file can be collected without it."""
    return importlib.import_module("torch")


@pytest.fixture
def cpu(torch):
    return library(torch.zeros(0))


@pytest.fixture
def small_tiles(cpu, monkeypatch):
    monkeypatch.setattr(type(cpu), "tile_size", lambda *_: 2**7)
    monkeypatch.setattr("kdearray._engines._poisson.tile_shape", lambda *_: (4, 16))


def problem(n, m, columns):
    """Data, weights, a bandwidth and queries."""
    rng = np.random.default_rng(0)
    x, q = 0.05 + 0.9 * rng.beta(2, 3, (n, columns)), rng.uniform(0.1, 0.9, (m, columns))
    return x, rng.uniform(0.5, 2, n), np.array(0.2), q


def leaves(torch, arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def assert_all_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        assert np.isfinite(b).all()
        assert_allclose(a.detach().numpy(), b, rtol=0, atol=tolerance * np.abs(b).max())


def check_slopes(torch, function, arrays, order=1):
    """Along one direction in each argument, the derivative against a difference of the last one."""

    def derivative(arrays, order):
        inputs = leaves(torch, arrays)
        values = function(*inputs).reshape(-1)
        total = values @ torch.cos(torch.arange(len(values))).double()
        for _ in range(order):
            slopes = torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)
            parts = [(a * torch.tensor(b)).sum() for a, b in zip(slopes, directions, strict=True)]
            total = sum(parts)
        return [part.item() for part in parts] if order else [total.item()]

    directions = [np.cos(np.arange(a.size)).reshape(a.shape) for a in arrays]
    expected = []
    for k, direction in enumerate(directions):
        moved = ([*arrays[:k], arrays[k] + t * direction, *arrays[k + 1 :]] for t in (1e-6, -1e-6))
        ahead, behind = (sum(derivative(each, order - 1)) for each in moved)
        expected.append((ahead - behind) / 2e-6)
    assert_allclose(derivative(arrays, order), expected, 1e-5, 1e-6 * np.abs(expected).max())


def scatter(x, h):
    return h * x.mT @ x / (3 * len(x))


MAKERS = {
    "reflect": (1, lambda x, w, h: ka.kde(x, h, weights=w, support=UNIT)),
    "negative": (1, lambda x, w, h: ka.kde(x, h, support=UNIT, boundary="negative-reflect")),
    "probit": (1, lambda x, w, h: ka.kde(x, 2 * h, weights=w, support=UNIT, boundary="probit")),
    "linear": (1, lambda x, w, h: ka.kde(x, h, weights=w, support=UNIT, boundary="linear")),
    "periodic": (1, lambda x, w, h: ka.kde(x, h, kernel="triweight", support=ka.Periodic(0, 1))),
    "adaptive": (1, lambda x, w, h: ka.kde(x, h, weights=w, adaptive=True)),
    "beta": (1, lambda x, w, h: ka.kde(x, h, weights=w, kernel="beta")),
    "gamma": (1, lambda x, w, h: ka.kde(x, h, weights=w, kernel="gamma")),
    "correlated": (2, lambda x, w, h: ka.kde(x, covariance=scatter(x, h), weights=w)),
    "simplex": (3, lambda x, w, h: ka.kde(x, 2 * h, weights=w, support="simplex")),
    "dirichlet": (3, lambda x, w, h: ka.kde(x, h, weights=w, kernel="dirichlet")),
}
METHODS = {
    "logpdf": lambda f, q: f.logpdf(q),
    "likelihood": lambda f, q: ka.bandwidth.likelihood_loss(f),
    "least-squares": lambda f, q: ka.bandwidth.least_squares_loss(f),
    "cdf": lambda f, q: f.cdf(q),
    "ppf": lambda f, q: f.ppf(q),
    "derivative": lambda f, q: f.derivative(q),
    "grid": lambda f, q: f.grid(5, (0.11, 0.47), tolerance=0)[1],
    "cov": lambda f, q: f.cov(),
}
LACKING = {1: (), 2: ("ppf",), 3: ("cdf", "ppf", "derivative", "least-squares")}


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, m) for name, (d, _) in MAKERS.items() for m in METHODS if m not in LACKING[d]],
)
def test_gradient_against_differences(torch, name, method):
    columns, make = MAKERS[name]
    check_slopes(
        torch, lambda x, w, h, q: METHODS[method](make(x, w, h), q), problem(25, 6, columns)
    )


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", ["reflect", "adaptive", "correlated", "linear", "dirichlet"])
def test_higher_derivatives_across_tiles(torch, name, order):
    columns, make = MAKERS[name]
    check_slopes(torch, lambda x, w, h, q: make(x, w, h).pdf(q), problem(20, 9, columns), order)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, h, q: ka.Beta.fit(x[:, 0], "mle", w).logpdf(q),
        lambda x, w, h, q: ka.Dirichlet.fit(x).logpdf(q),
        lambda x, w, h, q: ka.Mixture([ka.Beta(2, 3), ka.kde(x[:, 0], h)], w[:2]).ppf(q),
        lambda x, w, h, q: ka.kde(x, h).sample(5, 0),
        lambda x, w, h, q: ka.kde(x, h, weights=w).conditional({0: q[0, 0]}).pdf(q[:, 1:]),
        lambda x, w, h, q: ka.kde(x.mT[..., None], h, weights=w).pdf(q[:, 0]),
        lambda x, w, h, q: ka.kde(x, [h, 0.3, w[0]]).pdf([[q[0, 0], 0.5, h]]),
        lambda x, w, h, q: ka.bandwidth.least_squares_loss(ka.kde(x, h, kernel="dirichlet")),
        lambda x, w, h, q: ka.kde(x[:, 0], h, adaptive=w).cdf(
            q * w[:, None, None] * w[:, None, None, None]
        ),
    ],
    ids=["beta", "dirichlet", "mixture", "draws", "given", "batch", "lists", "nodes", "table"],
)
def test_other_gradients_against_differences(torch, function):
    check_slopes(torch, function, problem(25, 6, 3))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("n", "columns", "kernel", "box"),
    [
        (1500, 1, "gaussian", [UNIT]),
        (1500, 1, "biweight", None),
        (2000, 2, "gaussian", None),
        (300, 2, "epanechnikov", None),
        (400, 5, "gaussian", None),
    ],
)
def test_gradient_of_each_engine_against_the_plain_sum(torch, monkeypatch, n, columns, kernel, box):
    monkeypatch.setattr("kdearray._engines._choice.pair_cost", lambda *_: 1e4)
    x, w, _, q = problem(n, 300, columns)
    arrays = x, w, 0.2 * np.eye(columns) + 0.01, q

    def plain(x, w, root, q):
        return jnp.sum(jnp.sin(plain_logpdf(x, q, root @ root.T, w, kernel, box, xp=jnp)))

    x, w, root, q = inputs = leaves(torch, arrays)
    f = ka.kde(x, covariance=root @ root.T, weights=w, kernel=kernel, support=box)
    actual = torch.autograd.grad(f.logpdf(q).sin().sum(), inputs)
    assert_all_close(actual, jax.jit(jax.grad(plain, (0, 1, 2, 3)))(*arrays), 1e-7)


@pytest.mark.usefixtures("x64", "quick_compilation")
@pytest.mark.parametrize(
    ("selector", "n", "columns", "weighted"),
    [
        ("silverman", 5000, 1, False),
        ("scott", 40, 2, True),
        ("sheather-jones", 40, 1, False),
        ("isj", 300, 1, False),
        ("plug-in", 40, 2, True),
        ("likelihood-cv", 30, 2, False),
        ("least-squares-cv", 30, 1, True),
    ],
)
def test_selectors_have_the_gradient_that_they_have_on_jax(torch, selector, n, columns, weighted):
    x, w, _, _ = problem(n, 0, columns)
    arrays = (x**4, w)[: 1 + weighted]  # skewed, so that the rules take the quartiles

    def size(x, w=None):
        return ka.kde(x, selector, weights=w).covariance.sum()

    inputs = leaves(torch, arrays)
    expected = jax.jit(jax.grad(lambda arrays: size(*arrays)))(arrays)
    assert_all_close(torch.autograd.grad(size(*inputs), inputs), expected, 1e-6)


def test_gamma_draws_keep_their_probability(torch, cpu):
    shapes = np.array([1, 1.5, 7, 20, 21, 300, 1e5])
    (tensor,) = leaves(torch, [shapes])
    draws = cpu.random(cpu.seed(0), tensor).gamma(tensor)
    shares = special.gammainc(shapes, draws.detach().numpy())
    ahead, behind = (special.gammaincinv(shapes + t, shares) for t in (1e-4, -1e-4))
    assert_allclose(torch.autograd.grad(draws.sum(), tensor)[0], (ahead - behind) / 2e-4, 1e-5)


@pytest.mark.parametrize("name", ["reflect", "beta", "simplex"])
@pytest.mark.parametrize("alone", range(4), ids=["data", "weights", "bandwidth", "queries"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_one_tensor_beside_numpy(torch, name, alone, dtype):
    columns, make = MAKERS[name]
    arrays = list(problem(25, 6, columns))
    *fitted, q = inputs = leaves(torch, arrays)
    (expected,) = torch.autograd.grad(make(*fitted).pdf(q).sum(), inputs[alone])
    arrays[alone] = torch.nn.Parameter(torch.tensor(arrays[alone].astype(dtype)))
    make(*arrays[:3]).pdf(arrays[3]).sum().backward()
    tolerance = 1e-12 if dtype == np.float64 else 1e-4
    assert_all_close([arrays[alone].grad], [expected.numpy()], tolerance)


def test_gradients_in_a_far_tail(torch):
    x, h, q = leaves(torch, [np.arange(3.0), np.array(0.8), np.array(80.0)])
    ka.kde(x, h).logpdf(q).backward()
    slope = 78 / 0.8**2
    assert_allclose([*x.grad, q.grad], [0, 0, slope, -slope], rtol=1e-9, atol=1e-9)
    assert_allclose(h.grad, 78**2 / 0.8**3 - 1 / 0.8, rtol=1e-12)


@pytest.mark.parametrize(
    "options", [{"kernel": "biweight", "boundary": "logit"}, {"kernel": "beta"}]
)
def test_absent_rows_and_empty_places_leave_gradients_finite(torch, options):
    def gradients(x, w):
        x, w, q = inputs = leaves(torch, [x, w, np.array([-1.0, 0.0, 0.3, 0.99, np.inf])])
        f = ka.kde(x, weights=w, support=UNIT, **options)
        return torch.autograd.grad(f.pdf(q).sum(), inputs)

    x = np.array([0.1, 0.13, 0.2, 0.22, 0.3, 0.37, 0.39, 0.45])
    by_x, by_w, by_q = (gradient.numpy() for gradient in gradients(x, np.ones(8)))
    padded = gradients(np.r_[x, np.nan, 0], np.r_[np.ones(8), 0, 0])
    assert_all_close(padded, (np.r_[by_x, 0, 0], np.r_[by_w, 0, 0], by_q), 1e-7)


REFUSED = {
    "jumps at its edges": lambda x: ka.naive(x, 0.2).pdf(0.5).backward(),
    "counts rows in cells": lambda x: ka.estimate(x),
    "pick rows at random": lambda x: ka.kde(x.detach(), weights=x).sample(3, 0),
    "count of draws": lambda x: ka.kde(x).region_probability(lambda y: y > 0.5),
    "computed by NumPy": lambda x: ka.kde(x, support=UNIT, boundary=ka.Transform(stats.t(5))),
    "in its shapes": lambda x: ka.Beta.fit(x).cdf(0.5),
    "cannot run under": lambda x: ka.kde(x).modes(),
    "stop_gradient on the density": lambda x: ka.kde(x).level(0.5),
    "cannot be traced": lambda x: ka.kde(x, support=(0, x.max())),
}


@pytest.mark.parametrize("message", REFUSED)
def test_gradients_that_would_be_wrong_are_refused(torch, message):
    (x,) = leaves(torch, [problem(25, 0, 1)[0][:, 0]])
    with pytest.raises(ValueError, match=message):
        REFUSED[message](x)
    if message != "jumps at its edges":
        with torch.no_grad():
            REFUSED[message](x)


def test_roots_refuse_a_second_derivative(torch):
    (h,) = leaves(torch, [np.array(0.3)])
    (slope,) = torch.autograd.grad(ka.kde([0, 1, 3], h).ppf(0.1), h, create_graph=True)
    with pytest.raises(ValueError, match="first derivatives only"):
        slope.backward()


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")  # PyTorch's own use
def test_forward_mode_and_transforms_are_refused(torch):
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(ValueError, match="Forward mode"):
        ka.kde([0, 1, 3], forward.make_dual(torch.tensor(0.3), torch.tensor(1.0))).pdf(0.5)
    with pytest.raises(ValueError, match="Forward mode"):
        torch.func.grad(lambda h: ka.kde([0, 1, 3], h).pdf(0.5))(torch.tensor(0.3))


class Ledger:
    """The most bytes that autograd has held at once, on the way there and back."""

    class Entry:
        def __init__(self, tensor):
            self.tensor = tensor

    def __init__(self):
        self.held = self.peak = 0

    def add(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def pack(self, tensor):
        entry = self.Entry(tensor.detach())
        self.add(tensor.nbytes)
        weakref.finalize(entry, self.add, -tensor.nbytes)
        return entry


def graph_size(tensor):
    seen, pending = set(), [tensor.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return len(seen)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "logpdf") for name in ("correlated", "adaptive", "beta", "dirichlet")),
        *((name, "likelihood") for name in ("reflect", "linear", "dirichlet")),
        ("correlated", "least-squares"),
    ],
)
def test_gradients_need_no_memory_for_all_pairs(torch, name, method):
    def cost(n):
        columns, make = MAKERS[name]
        *fitted, q = leaves(torch, problem(n, n, columns))
        ledger = Ledger()
        with torch.autograd.graph.saved_tensors_hooks(ledger.pack, lambda entry: entry.tensor):
            total = METHODS[method](make(*fitted), q).sum()
            kept, nodes = ledger.held, graph_size(total)
            total.backward()
        return np.array([kept, ledger.peak, nodes])

    # Three times the rows make nine times the pairs.
    small, large = cost(1000), cost(3000)
    assert np.all(large <= [3.01, 3.01, 1.1] * small)
    assert large[0] < 8 * 3000**2 / 10


def products_of(torch, function):
    """The types that each matrix product was taken in."""
    found = set()

    class Watch(importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.__name__.split(".")[0] in ("mm", "bmm", "addmm", "baddbmm", "mv"):
                found.add(args[-1].dtype)
            return operator(*args, **(kwargs or {}))

    with Watch():
        function()
    return found


@pytest.mark.parametrize("options", [{}, {"kernel": "dirichlet"}])
def test_products_ignore_settings_that_round_them(torch, options):
    x, q = leaves(torch, [a.astype(np.float32) for a in problem(300, 200, 3)[::3]])
    setting = torch.backends.mkldnn.matmul

    def run(autocast):
        with torch.autocast("cpu", enabled=autocast):
            logs = ka.kde(x, 0.2, **options).logpdf(q)
        logs.sum().backward()

    assert products_of(torch, lambda: run(autocast=True)) == {torch.float32}
    before, setting.fp32_precision = setting.fp32_precision, "tf32"
    try:
        assert products_of(torch, lambda: run(autocast=False)) == {torch.float64}
        assert setting.fp32_precision == "tf32"
    finally:
        setting.fp32_precision = before


@pytest.mark.parametrize(
    ("n", "columns", "options"),
    [
        (20_000, 1, {}),
        (20_000, 1, {"kernel": "biweight", "support": UNIT}),
        (3000, 1, {"support": UNIT, "boundary": "probit"}),
        (300, 1, {"support": UNIT, "boundary": "linear"}),
        (300, 1, {"kernel": "beta"}),
        (5000, 2, {}),
        (3000, 3, {"support": "simplex"}),
        (200, 3, {"kernel": "dirichlet"}),
    ],
)
@pytest.mark.parametrize("accelerated", [False, True])
def test_the_main_path_stays_on_the_device(
    torch, cpu, monkeypatch, n, columns, options, accelerated
):
    """Tensors made on the default device have no values here, and none may reach NumPy."""
    x, w, _, q = problem(n, n, columns)
    q[:50] *= 30
    f = ka.kde(x, weights=w, **options)
    expected = f.logpdf(q), f.grid(32, tolerance=1e-8)[1]
    x, w, q = map(torch.tensor, (x, w, q))
    monkeypatch.setattr(cpu, "_accelerated", accelerated)
    monkeypatch.setattr(torch.Tensor, "numpy", None)
    # As for a large batch. The next test covers the summaries that a selector solves on the host.
    monkeypatch.setattr(_device, "MAX_HOST_ENTRIES", 0)
    with torch.device("meta"):
        f = ka.kde(x, weights=w, **options)
        logs, (_, heights) = f.logpdf(q), f.grid(32, tolerance=1e-8)
    assert_allclose(logs.tolist(), expected[0], rtol=1e-7, atol=1e-7)
    assert_allclose(heights.tolist(), expected[1], atol=1e-7 * expected[1].max())


@pytest.mark.parametrize(("columns", "expected_sizes"), [(1, [2 * 2049 + 5]), (2, [64, 16])])
@pytest.mark.parametrize("n", [3000, 30_000])
def test_only_a_selectors_summaries_reach_the_host(
    torch, cpu, monkeypatch, n, columns, expected_sizes
):
    """Those are 2,049 frequencies with their powers and five scalars, or the tensors ψ₆ and ψ₄."""
    x, sizes, to_numpy = problem(n, 0, columns)[0], [], torch.Tensor.numpy

    def record(tensor, **options):
        sizes.append(tensor.numel())
        return to_numpy(tensor, **options)

    monkeypatch.setattr(cpu, "_accelerated", True)
    monkeypatch.setattr(torch.Tensor, "numpy", record)
    actual = ka.kde(torch.tensor(x)).covariance
    assert sizes == expected_sizes
    assert_allclose(actual.tolist(), ka.kde(x).covariance, 1e-6)


def test_a_gpu_has_a_library_of_its_own(torch, cpu):
    elsewhere = library(torch.zeros(0, device="meta"))
    assert (cpu.accelerated, elsewhere.accelerated) == (False, True)
    assert elsewhere.tile_size(1) > 1e7
    f = ka.kde(torch.arange(3.0), leaves(torch, [np.array(0.3)])[0])
    width = f.beside(torch.zeros(0, device="meta")).bandwidth
    assert (width.is_meta, width.requires_grad) == (True, True)


def test_large_integers_are_not_rounded(torch):
    times = 1_700_000_000 + np.array([0, 1, 3, 7])
    actual = ka.kde(torch.tensor(times), 1).pdf(torch.tensor(times))
    assert_allclose(actual, ka.kde(times, 1).pdf(times), 1e-12)


def test_copies_and_pictures_of_a_density_with_a_gradient(torch):
    x = problem(25, 0, 1)[0][:, 0]
    (h,) = leaves(torch, [np.array(0.1)])
    f, expected = ka.kde(x).replace(bandwidth=h), ka.kde(x, 0.1)
    assert "0.1" in repr(f)
    assert_allclose(f.to(np).pdf(x), expected.pdf(x), 1e-12)
    assert_allclose(pickle.loads(pickle.dumps(f)).pdf(x).detach(), expected.pdf(x), 1e-12)
    assert_allclose(copy.deepcopy(expected.to(torch)).pdf(x), expected.pdf(x), 1e-12)
    assert f.to(torch).bandwidth.requires_grad
    assert f.grid()[1].shape == expected.grid()[1].shape
    drawn = (g.plot(Figure().add_subplot()).lines[0].get_ydata() for g in (f, expected))
    assert_allclose(*drawn)


def test_a_generator_seeds_the_draws(torch):
    f, generator = ka.kde(torch.arange(5.0)), torch.Generator().manual_seed(1)
    first, second = f.sample(4, generator), f.sample(4, generator)
    assert not torch.equal(first, second)
    assert_array_equal(f.sample(4, generator.manual_seed(1)), first)


def test_inference_mode(torch):
    x, _, _, q = problem(600, 600, 2)
    with torch.inference_mode():
        actual = ka.kde(torch.tensor(x)).pdf(torch.tensor(q))
    assert_allclose(actual, ka.kde(x).pdf(q), 1e-8)
