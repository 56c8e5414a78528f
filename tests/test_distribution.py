"""Every density's probabilities, draws and summaries, against quadrature of its `pdf`."""

import math

import numpy as np
import pytest
from cases import CASES, Box
from conftest import PROFILE
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kdearray as ka

SLOW_ON_JAX = True
pytestmark = pytest.mark.usefixtures("quick_compilation")
CUTS = (0.125, 0.375, 0.8125)
# On JAX each method compiles anew for each case, so one case stands for each way of working.
ON_JAX = {
    *("reflect-interval-compact", "adaptive", "exponential"),
    *("linear-interval", "beta-kernel-on-bounds", "periodic", "mixture"),
    *("cylinder", "box-mixed", "box-linear", "simplex-lebesgue", "dirichlet-kernel"),
}


def over(kind):
    """Parametrize over the cases of one kind, and over the libraries."""
    kinds = {
        "all": lambda space: True,
        "boxes": lambda space: isinstance(space, Box),
        "lines": lambda space: space.columns == 1,
        "planes": lambda space: isinstance(space, Box) and space.columns == 2,
    }
    pairs = [
        pytest.param(library, case, id=f"{library}-{name}")
        for name, case in CASES.items()
        for library in ("numpy", "strict", "jax32", "jax64")
        if kinds[kind](case.space)
        and (library == "numpy" or PROFILE == "explore" or (name in ON_JAX and library != "jax64"))
    ] + [
        pytest.param(library, case, id=f"{library}-{name}", marks=pytest.mark.torch)
        for name, case in CASES.items()
        for library in ("torch32", "torch64")
        if kinds[kind](case.space) and (library == "torch64" or name in ON_JAX)
    ]

    def decorate(test):
        test = given(data=st.data())(test)
        few = settings(max_examples=settings().max_examples // 5, phases=[Phase.generate])
        return pytest.mark.parametrize(("xp", "case"), pairs, indirect=["xp"])(few(test))

    return decorate


class Truth:
    """A fitted case, and its float64 twin on NumPy as weighted nodes."""

    def __init__(self, xp, case, data):
        sample = data.draw(case.samples())[0]
        self.f = case.fit(xp, sample)
        self.twin = self.f.to(np).map_arrays(np.float64)
        cuts = CUTS if isinstance(case.space, Box) else ()
        self.points, self.volumes = case.quadrature(self.twin, sample, cuts)
        self.heights = self.twin.pdf(self.points)
        self.masses = self.volumes * self.heights
        self.close = 1e-8 if xp.tolerance < 1e-6 else 2e-4

    def between(self, lower, upper):
        return self.masses[np.all((self.points > lower) & (self.points < upper), axis=1)].sum()


@over("boxes")
def test_probabilities(xp, case, data):
    truth, columns = Truth(xp, case, data), case.space.columns
    # A table in two dimensions is less exact than a closed form.
    close = truth.close if columns == 1 else max(truth.close, 2e-6)
    marks = np.array([-math.inf, -9, *CUTS, 99, math.inf])
    points = np.stack([marks, np.r_[marks[:2], np.roll(CUTS, 1), marks[-2:]]][:columns], axis=-1)
    points = points[[0, 2, 3, 4, 6]] if np.any(getattr(case.space, "mapped", False)) else points
    below = [truth.between(-math.inf, point) for point in points]
    above = [truth.between(point, math.inf) for point in points]
    assert_allclose(xp.to_numpy(truth.f.cdf(xp.asarray(points))), below, atol=close)
    assert_allclose(xp.to_numpy(truth.f.sf(xp.asarray(points))), above, atol=close)
    lower, upper = np.full((1, columns), CUTS[0]), np.full((1, columns), CUTS[2])
    found = truth.f.probability(xp.asarray(lower), xp.asarray(upper))
    assert_allclose(xp.to_numpy(found), truth.between(lower, upper), atol=close)


@over("lines")
def test_ppf_inverts_cdf(xp, case, data):
    truth = Truth(xp, case, data)
    p = np.array([0, 2.0**-14, 0.0625, 0.3125, 0.5, 0.875, 1 - 2.0**-10, 1])
    x = xp.to_numpy(truth.f.ppf(xp.asarray(p)))
    assert_array_equal(x[[0, -1]], truth.f.chart.frame[0])
    assert_allclose(truth.twin.cdf(x), p, atol=truth.close / 4)
    assert np.all(np.diff(x) > 0)


@over("all")
def test_summaries(xp, case, data):
    truth = Truth(xp, case, data)
    f, masses = truth.f, truth.masses
    close = max(truth.close, 1e-6 if case.compact or f.dimension > 1 else 0)
    points = truth.points
    if not isinstance(case.space, Box):
        points = points / points.sum(axis=1, keepdims=True)
    periodic = getattr(case.space, "periodic", np.zeros(points.shape[1], bool))
    turn = np.angle(masses @ np.exp(2j * np.pi * points)) / (2 * np.pi) % 1
    mean = np.where(periodic, turn, masses @ points)
    apart = np.where(periodic, (points - mean + 0.5) % 1 - 0.5, points - mean)
    covariance = (masses * apart.T) @ apart
    # A nearly flat circle has no direction, and deviations jump on its far side.
    if not periodic.any() or np.all(np.abs(masses @ np.exp(2j * np.pi * points)) > 0.05):
        assert_allclose(xp.to_numpy(f.mean()), mean, atol=20 * close, rtol=close)
        rough = 2e-3 if periodic.any() else 10 * close
        assert_allclose(xp.to_numpy(f.cov()), covariance, atol=rough, rtol=1e3 * close)
    entropy = -masses @ np.log(np.where(truth.heights > 0, truth.heights, 1))
    # Dirichlet kernels take theirs from draws.
    rough = 1e-3 if case.kernel == "dirichlet" else max(100 * close, 1e-5)
    assert xp.to_numpy(f.entropy()) == pytest.approx(entropy, abs=rough)

    p = np.array([0.25, 0.875])
    for share, level in zip(p, xp.to_numpy(f.level(xp.asarray(p))), strict=True):
        # The reference's own nodes are coarse, and a flat top holds its mass at one height.
        assert masses[truth.heights > level * (1 + 1e-3)].sum() < share + 0.03
        assert masses[truth.heights > level * (1 - 1e-3)].sum() > share - 0.03


@over("all")
def test_draws_follow_the_density(xp, case, data):
    truth, size = Truth(xp, case, data), 4000
    draws = xp.to_numpy(truth.f.sample(size, 0))
    assert draws.shape == (size, case.space.columns)
    assert np.all(truth.twin.pdf(draws) > 0)
    points = truth.points
    if not isinstance(case.space, Box):
        points = points / points.sum(axis=1, keepdims=True)
    # Bounded statistics that see each column, and how the columns go together.
    for statistic in (lambda x: np.cos(3 * x), lambda x: np.sin(7 * x), np.tanh):
        for values in (statistic, lambda x, s=statistic: s(x).prod(axis=1, keepdims=True)):
            expected = truth.masses @ values(points)
            error = np.sqrt(truth.masses @ (values(points) - expected) ** 2 / size)
            assert np.all(np.abs(values(draws).mean(axis=0) - expected) < 4.5 * error)


@over("planes")
def test_marginals_and_conditionals(xp, case, data):
    truth, value = Truth(xp, case, data), 0.4375
    x = np.array([0.03125, 0.25, 0.625, 0.96875])
    for axis in (0, 1):
        one = Box(case.space.support[1 - axis : 2 - axis], case.space.boundary[1 - axis : 2 - axis])
        nodes, volumes = one.quadrature(np.empty((0, 1)))

        def joint(own, other, axis=axis):
            pair = np.broadcast_arrays(own, other)
            return truth.twin.pdf(np.stack(pair if axis == 0 else pair[::-1], axis=-1))

        marginal = joint(np.r_[x, value][:, None], nodes[:, 0]) @ volumes
        found = truth.f.marginal([axis]).pdf(xp.asarray(x))
        assert_allclose(xp.to_numpy(found), marginal[:-1], rtol=10 * truth.close)
        given = truth.f.conditional({axis: value})
        assert_allclose(
            xp.to_numpy(given.pdf(xp.asarray(x))), joint(value, x) / marginal[-1], 10 * truth.close
        )


@over("boxes")
def test_derivatives(xp, case, data):
    truth, columns = Truth(xp, case, data), case.space.columns
    points = np.array([[0.1083984375, 0.6123046875], [0.5166015625, 0.9208984375]])[:, :columns]
    if case.kernel == "rectangular":
        with pytest.raises(ValueError, match="jumps"):
            truth.f.derivative(xp.asarray(points))
        return
    exact = truth.twin.replace(tolerance=0) if isinstance(truth.twin, ka.KDE) else truth.twin
    steps = 1e-6 * np.eye(columns)[:, None, :]
    for order, function in ((1, exact.pdf), (2, exact.derivative)):
        expected = np.moveaxis(function(points + steps) - function(points - steps), 0, -1) / 2e-6
        found = xp.to_numpy(truth.f.derivative(xp.asarray(points), order))
        allowed = (1e-6 if xp.tolerance < 1e-6 else 1e-3) * 30 ** (order - 1)
        assert_allclose(found, expected, atol=allowed * (1 + np.abs(expected).max()))


@over("all")
def test_modes_are_peaks_and_the_first_is_the_highest(xp, case, data):
    truth = Truth(xp, case, data)
    modes = xp.to_numpy(truth.f.modes())
    heights = truth.twin.pdf(modes)
    assert heights[0] >= truth.heights.max() * (1 - 1e-7)
    assert np.all(np.diff(heights) <= 1e-9)
    nudges = 1e-3 * np.r_[np.eye(modes.shape[1]), -np.eye(modes.shape[1])][:, None, :]
    assert np.all(
        truth.twin.pdf(modes + nudges * np.abs(modes).clip(1e-3, 1)) <= heights * (1 + 1e-7)
    )
