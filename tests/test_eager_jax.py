"""Eager calls on JAX's CPU arrays, which NumPy runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdearray as ka

AS_USERS_CALL = True
rng = np.random.default_rng(3)
SHARES = rng.beta(2, 3, (2, 3000, 3)).astype(np.float32)


@pytest.fixture
def compilations():
    found = []

    def listen(event, _, fun_name=None, **__):
        if event.endswith("backend_compile_duration") and fun_name.startswith("jit(_"):
            found.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (0, {}),
        (0, {"support": (0, 1), "kernel": "biweight", "weights": SHARES[0, :, 1]}),
        (0, {"support": (0, 1), "boundary": "probit", "bandwidth": 0.2}),
        (0, {"support": (0, 1), "boundary": "linear"}),
        (0, {"adaptive": True}),
        (slice(2), {}),
        (slice(3), {"support": "simplex"}),
    ],
)
def test_gives_jax_arrays_without_compiling(columns, options, wide, compilations):
    x, q = SHARES[..., columns]
    with jax.enable_x64(wide):
        f = ka.kde(jnp.asarray(x, float), **options)
        results = f.pdf(jnp.asarray(q, float)), f.pdf(q), f.grid(9)[1], f.mean(), f.loo_logpdf()
    for array in (*results, *jax.tree.leaves(f)):
        assert isinstance(array, jax.Array)
        assert array.dtype == (np.float64 if wide else np.float32)
        assert not array.committed
    assert not compilations
    exact = ka.kde(x.astype(float), **options).replace(tolerance=0).pdf(q)
    assert_allclose(results[0], exact, rtol=1e-6 if wide else 2e-4, atol=1e-6 * exact.max())


def test_five_dimensions_compile_once_for_each_shape(compilations):
    first, second = jnp.asarray(rng.normal(size=(2, 71, 5)))
    ka.kde(first).pdf(first)
    assert "jit(_values)" in compilations
    compilations.clear()
    ka.kde(second).pdf(second)
    assert not compilations


def test_a_fit_has_the_structure_of_a_compiled_one():
    x = jnp.asarray(SHARES[0, :50, 0])
    for fit in (ka.kde, ka.estimate):
        eager, traced = fit(x), jax.eval_shape(fit, x)
        assert jax.tree.structure(eager) == jax.tree.structure(traced)
        assert jax.tree.map(jnp.shape, jax.tree.leaves(eager)) == [
            leaf.shape for leaf in jax.tree.leaves(traced)
        ]


def test_follows_data_that_a_transformation_has_moved():
    x = jnp.asarray(SHARES[0, :, 0])
    f = ka.kde(x, 0.01)
    moved = f.evolve(observations=f.observations.evolve(offsets=30 * f.observations.offsets))
    assert_allclose(moved.pdf(30 * x), ka.kde(30 * x, 0.01, tolerance=0).pdf(30 * x), rtol=2e-4)


def test_keeps_the_nan_of_a_member_whose_check_failed():
    x = jnp.asarray(SHARES[0, :20, 0])
    heights = jax.vmap(lambda h: ka.kde(x, h))(jnp.array([0.1, -0.1])).pdf(x)
    assert_allclose(heights[0], ka.kde(x, 0.1).pdf(x), rtol=1e-4)
    assert np.isnan(heights[1]).all()


def test_leaves_committed_arrays_committed_and_copies_numpy_ones():
    weights, x = np.ones(20, np.float32), jax.device_put(SHARES[0, :20, 0], jax.devices()[0])
    f = ka.kde(x, 0.1, weights=weights)
    before, weights[:10] = f.pdf(x), 0
    assert before.committed
    assert_allclose(f.pdf(x), before)
