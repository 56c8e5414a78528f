"""Checks that need four devices. `test_sharding` runs them in processes of their own."""

import contextlib
import math
import os
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import kdearray as ka

pytestmark = pytest.mark.usefixtures("x64", "quick_compilation")
SIZE = 200_000
rng = np.random.default_rng(4)
LINE, PLANE, SHARES = rng.normal(size=SIZE), rng.normal(size=(SIZE, 2)), rng.beta(2, 3, SIZE)
# One shard is absent.
WEIGHTS = np.where(np.arange(SIZE) < SIZE // 4, 0, rng.uniform(size=SIZE))
FEW = np.r_[np.linspace(-3, 3, 98), -40, 40]


@pytest.fixture(scope="module", autouse=True)
def processes():
    if "KDEARRAY_TEST_RANK" in os.environ:
        address, rank = os.environ["KDEARRAY_TEST_ADDRESS"], int(os.environ["KDEARRAY_TEST_RANK"])
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    assert jax.device_count() == 4


def mesh_of(kind, shape=(4,)):
    return jax.make_mesh(shape, ("a", "b")[: len(shape)], (kind,) * len(shape))


def placed(mesh, array, *axes):
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def run(function, *arrays):
    """The result, and the number of values in each exchange between devices."""
    program = jax.jit(function).lower(*arrays).compile()
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    shapes = " ".join(re.findall(rf"= (.*?) (?:{kinds})(?:-start)?\(", program.as_text()))
    sizes = re.findall(r"\[([\d,]*)\]", shapes)
    return program(*arrays), [math.prod(map(int, re.findall(r"\d+", size))) for size in sizes]


ON_DATA = {
    "given": (lambda x: ka.kde(x, 0.2).logpdf(FEW), np.sort(LINE)),
    "default": (lambda x: ka.kde(x).logpdf(FEW), LINE),
    "weights": (lambda x, w: ka.kde(x, weights=w).logpdf(FEW), LINE, WEIGHTS),
    "plane": (lambda x: ka.kde(x).logpdf(PLANE[:50]), PLANE),
    "reflected-cdf": (lambda x: ka.kde(x, 0.1, support=(0, 1)).cdf(FEW), SHARES),
    "beta": (lambda x: ka.kde(x, 0.1, kernel="beta").pdf(SHARES[:50]), SHARES),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [(AxisType.Auto, name) for name in ON_DATA]
    + [(AxisType.Explicit, name) for name in ("given", "default", "weights", "plane")],
)
def test_sharded_data_is_never_gathered(kind, name):
    function, *arrays = ON_DATA[name]
    result, exchanges = run(function, *(placed(mesh_of(kind), x, "a") for x in arrays))
    assert_allclose(result, function(*arrays), rtol=1e-8, atol=1e-8)
    assert 0 < max(exchanges) < SIZE / 4


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_queries_and_members_exchange_nothing(kind):
    mesh, batch = mesh_of(kind), LINE[:400].reshape(8, 50, 1)
    for function, array in (
        (lambda q: ka.kde(FEW, 0.5).pdf(q), LINE[:1000]),
        (lambda x: ka.kde(x, 0.5).pdf(FEW), batch),
    ):
        result, exchanges = run(function, placed(mesh, array, "a"))
        assert not exchanges
        assert result.sharding.spec[0] == "a"
        assert_allclose(result, function(array), rtol=1e-9)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_gradients_with_data_and_queries_on_two_axes(kind):
    def loss(h, x, q):
        return ka.kde(x, h).logpdf(q).sum()

    mesh, x, slopes = mesh_of(kind, (2, 2)), LINE[:1000], jax.grad(loss, (0, 1, 2))
    with jax.set_mesh(mesh):
        found, exchanges = run(slopes, 0.3, placed(mesh, x, "a"), placed(mesh, FEW, "b"))
    assert max(exchanges) <= len(x) / 2
    for own, expected in zip(found, slopes(0.3, x, FEW), strict=True):
        assert_allclose(own, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_eager_calls(kind):
    mesh, x = mesh_of(kind), SHARES[:400]
    expected = ka.kde(x, "silverman", support=(0, 1))
    with jax.set_mesh(mesh) if kind == AxisType.Explicit else contextlib.nullcontext():
        f = ka.kde(placed(mesh, x, "a"), "silverman", support=(0, 1))
        assert not f.data.sharding.is_fully_replicated
        assert_allclose(f.pdf(FEW), expected.pdf(FEW), rtol=1e-9)
        assert_allclose(f.grid()[1], expected.grid()[1], atol=1e-3)
        assert_allclose(f.loo_logpdf(), expected.loo_logpdf(), rtol=1e-8)
        with pytest.raises(ValueError, match="outside the support"):
            ka.kde(placed(mesh, x, "a"), 0.1, support=(0, 0.5))


def test_inside_a_shard_map():
    mesh, spec = mesh_of(AxisType.Auto), PartitionSpec("a")
    f = ka.kde(FEW, 0.5).to(jax.numpy)
    on_shards = jax.jit(jax.shard_map(f.pdf, mesh=mesh, in_specs=spec, out_specs=spec))
    assert_allclose(on_shards(placed(mesh, LINE[:40], "a")), f.pdf(LINE[:40]), rtol=1e-9)


def test_across_processes():
    for kind in (AxisType.Auto, AxisType.Explicit):
        x = placed(mesh_of(kind), LINE, "a")
        assert len(x.addressable_shards) == 4 // jax.process_count()
        f, expected = ka.kde(x), ka.kde(LINE)
        assert_allclose(f.bandwidth, expected.bandwidth, rtol=1e-9)
        assert_allclose(f.logpdf(FEW), expected.logpdf(FEW), rtol=1e-8)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("specs", [((), ("a",)), (("a",), ())], ids=["queries", "data"])
@pytest.mark.parametrize(
    ("shape", "support"), [((80, 2), None), ((20_000, 1), None), ((8_000, 2), (-9, 9))]
)
def test_gradients_add_up_over_the_shards_of_shard_map(shape, support, specs, kind):
    mesh, (x, q) = mesh_of(kind), np.random.default_rng(0).normal(size=(2, *shape))

    def score(bandwidth, x, q):
        return ka.kde(x, bandwidth, support=support).logpdf(q).mean()

    mapped = jax.shard_map(
        lambda *arrays: jax.lax.pmean(score(*arrays), "a"),
        mesh=mesh,
        in_specs=(PartitionSpec(), *(PartitionSpec(*spec) for spec in specs)),
        out_specs=PartitionSpec(),
    )
    arrays = [placed(mesh, array, *spec) for array, spec in zip((x, q), specs, strict=True)]
    actual = jax.jit(jax.grad(mapped))(placed(mesh, np.array(0.3)), *arrays)
    shards = [np.split(a, 4) if spec else [a] * 4 for a, spec in zip((x, q), specs, strict=True)]
    ahead, behind = (
        np.mean([score(0.3 + step, *pair) for pair in zip(*shards, strict=True)])
        for step in (1e-4, -1e-4)
    )
    assert_allclose(actual, (ahead - behind) / 2e-4, 1e-5)
