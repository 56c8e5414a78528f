"""`grid`: within its tolerance of the peak, never negative, and a window on all the data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import kdearray as ka

SLOW_ON_JAX = True


def z(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def exact(f, axes):
    """The direct sum at the grid's nodes."""
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    if isinstance(f.support, ka.Simplex):
        nodes = np.c_[nodes, np.round(1 - nodes.sum(axis=1), 6)]
    values = f.replace(tolerance=0).pdf(nodes)
    return values.reshape(*f.batch_shape, *map(len, axes))


RNG = np.random.default_rng(0)
CASES = {
    "line": (RNG.normal(size=20_000), {"bandwidth": 0.1}, 300, None),
    "ties": (np.round(RNG.normal(size=300_000)), {"bandwidth": 0.13}, 50, (-3.1, 3)),
    "tail": (RNG.normal(size=20_000), {"bandwidth": 0.1}, 300, (5, 6)),
    "log": (RNG.lognormal(0, 2, 20_000), {"support": (0, None), "boundary": "log"}, 300, (0, 2)),
    "interval": (RNG.beta(1, 3, 20_000), {"support": (0, 1)}, 300, (-0.5, 1.5)),
    "batch": (RNG.standard_t(3, size=(3, 2, 500, 1)), {}, 128, None),
    "plane": (RNG.normal(size=(30_000, 2)) @ [[1, 0.5], [0, 1]], {}, (40, 50), None),
    "simplex": (RNG.dirichlet([0.8, 3, 5], 30_000), {"support": "simplex"}, 51, (0, 1)),
    "space": (RNG.normal(size=(200, 3)), {}, 12, [(-2, 2), (None, 1), (0, None)]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_are_within_the_tolerance_of_the_peak(xp, name):
    if xp.namespace is jnp and (xp.dtype == np.float64) == (name in ("line", "batch", "plane")):
        pytest.skip("compiled in the other float type")
    x, options, size, bounds = CASES[name]
    axes, values = ka.kde(xp.asarray(x), **options).grid(size, bounds)
    axes, values = [xp.to_numpy(axis) for axis in axes], xp.to_numpy(values)
    expected = exact(ka.kde(xp.rounded(x), **options), axes)
    peak = expected.max(axis=tuple(range(-len(axes), 0)), keepdims=True)
    assert values.shape == expected.shape
    assert values.min() >= 0
    assert np.all(np.abs(values - expected) <= 1e-3 * peak + np.finfo(xp.dtype).tiny)


@pytest.mark.parametrize("tolerance", [0.05, 1e-3, 1e-7, 0])
@pytest.mark.parametrize("dimension", [1, 2])
def test_ties_at_any_tolerance(dimension, tolerance):
    sites = np.random.default_rng(1).normal(size=(7, dimension))
    size = 200 if tolerance == 0 else 20_000
    axes, values = ka.kde(np.repeat(sites, size, axis=0), 0.2).grid(90, tolerance=tolerance)
    expected = exact(ka.kde(sites, 0.2), axes)
    np.testing.assert_allclose(values, expected, atol=max(tolerance, 1e-13) * expected.max())


def test_axes_include_both_ends():
    (x, y), values = ka.kde(CASES["plane"][0][:50]).grid((3, 4), [(0.1, 0.7), (-1, 2)])
    assert values.shape == (3, 4)
    assert (x.tolist(), y.tolist()) == (np.linspace(0.1, 0.7, 3).tolist(), [-1, 0, 1, 2])


@pytest.mark.parametrize(
    "f",
    [
        ka.kde(z(50)),
        ka.kde(z(50), 0.01, kernel="epanechnikov"),
        ka.kde(np.append(z(50), 1e4), 0.4),
        ka.kde(1000 + z(50), support=(0, None)),
        ka.kde(np.exp(z(500)), support=(0, None), boundary="log"),
        ka.kde(np.append(z(50), np.nan), weights=np.arange(51) < 50),
        ka.kde(CASES["plane"][0][:300]),
        ka.kde(np.random.default_rng(2).dirichlet([20, 30, 900], 300), support="simplex"),
        ka.Beta(2, 2),
        ka.Beta(3, 4000),
        ka.Mixture([ka.Beta(5, 5), ka.kde(z(20) + 9, 0.01)]),
    ],
    ids=lambda f: type(f).__name__,
)
def test_the_default_grid_holds_and_resolves_the_mass(f):
    axes, mass = f.grid()
    for axis in reversed(axes):
        mass = np.trapezoid(mass, axis)
    assert mass == pytest.approx(1, abs=3e-3)


def test_default_bounds_follow_the_support_and_the_mass():
    def ends(*arguments, **options):
        return ka.kde(*arguments, **options).grid(256)[0][0][[0, -1]]

    assert ends(stats.norm.cdf(z(50) / 2), support=(0, 1)).tolist() == [0, 1]
    assert ends(np.abs(z(50)), support=(0, None))[0] == 0
    assert ends(1000 + z(50), support=(0, None))[0] > 990
    assert ends(np.append(z(20_000), 1e9), 0.1)[1] < 5


def test_the_default_size_allows_for_the_batch():
    x = CASES["plane"][0][:5] * np.geomspace(0.01, 1, 100)[:, None, None]
    assert ka.kde(x, "scott").grid()[1].shape == (100, 204, 204)


def test_a_kernel_narrower_than_the_step_keeps_its_heights():
    (axis,), values = ka.kde(z(50), 0.01, kernel="epanechnikov").grid(101, (-10, 10))
    t = (axis[:, None] - z(50)) / (0.01 * 5**0.5)
    np.testing.assert_allclose(
        values, np.mean(0.75 * np.maximum(1 - t**2, 0), axis=1) / (0.01 * 5**0.5)
    )


def test_nothing_wraps_round():
    x = stats.expon.ppf((np.arange(200) + 0.5) / 200)
    assert ka.kde(x, 0.3).grid(512, (0, x.max()))[1][-1] == pytest.approx(0.00666, abs=1e-5)


def test_an_outlier_leaves_the_rest_alone():
    x = np.append(z(5000), 1e4)
    middle = ka.kde(x, 0.4).grid(101, (-5, 5))[1][50]
    assert middle == pytest.approx(stats.norm.pdf(x, scale=0.4).mean(), rel=1e-3)


@pytest.mark.usefixtures("x64")
def test_under_jit_vmap_and_grad():
    x, widths = jnp.asarray(z(2000)), jnp.array([0.1, 0.3])

    def height(h, tolerance):
        return ka.kde(x, h).grid(129, (-4, 4), tolerance)[1][70]

    fast, direct = (
        jax.jit(jax.vmap(jax.value_and_grad(lambda h, t=t: height(h, t))))(widths)
        for t in (1e-6, 0)
    )
    np.testing.assert_allclose(fast, direct, rtol=1e-3)


@pytest.mark.parametrize(
    ("dimension", "arguments", "cause"),
    [
        (6, (512,), "at most 3 axes"),
        (3, (4096,), "the limit is"),
        (1, (1,), "at least 2"),
        (2, ((3, 4, 5),), "or 2 of them"),
        (1, (10.5,), "whole number"),
        (1, (10, (2, 1)), "lower one first"),
        (1, (10, (0, np.inf)), "must be finite"),
        (2, (10, [(0, 1)] * 3), "such pairs"),
        (1, (10, None, -1), "tolerance"),
    ],
)
def test_bad_requests(dimension, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        ka.kde(np.eye(dimension), 1.0).grid(*arguments)
