"""What every density promises, checked for each entry of `cases.CASES`.

Compiling dominates the cost on JAX, so queries go in blocks of one shape, and properties that can
share a fitted density share a test.
"""

import numpy as np
import pytest
from cases import CASES, CLOSED, NEGATIVE, Change
from conftest import BACKENDS, everywhere, without
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

CHANGES = {
    "tiny-units": Change(units=3 / 2**20),
    "huge-units": Change(units=5 * 2.0**20),
    "shift": Change(shift=1000),
    "mirror": Change(mirror=True),
    "reorder-columns": Change(reorder=True),
    "shuffle-rows": Change(shuffle=True),
    "absent-zeros": Change(padding=(0.0,)),
    "absent-nan": Change(padding=(np.nan, np.nan)),
}
ALL_AT_ONCE = Change(3 / 2**10, 5, True, True, True, (np.nan, 0.0))

SLOW_ON_JAX = True
pytestmark = pytest.mark.usefixtures("quick_compilation")
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
# Each example is fitted twice: with a given bandwidth and with a rule.
examples = settings(max_examples=settings().max_examples // 2)


def evaluate(xp, method, points):
    if not xp.compiles:
        return xp.to_numpy(method(xp.asarray(points)))
    size = 512 * points.shape[1] ** 2
    padded = np.resize(points, (-(-len(points) // size), size, points.shape[1]))
    return np.concatenate([xp.to_numpy(method(xp.asarray(b))) for b in padded])[: len(points)]


def probes(columns):
    """Points inside the unit cube, on its faces and beyond them."""
    steps = np.r_[-np.inf, np.arange(-8, 41) / 32, np.inf]
    return np.stack([np.roll(steps, 7 * k) for k in range(columns)], axis=-1)


def check_walls(xp, case, f, peak):
    step = 2.0**-12 if xp.dtype == np.float32 else 2.0**-21
    for axis, bound, inward, method in case.space.walls():
        points = np.full((3, 3, case.space.columns), [[0.25], [0.5], [0.75]])
        points[..., axis] = bound + inward * step * np.array([[-1], [0], [1]])
        beyond, on, within = evaluate(xp, f.pdf, points.reshape(9, -1)).reshape(3, 3)
        assert_array_equal(beyond, 0)
        if method == "reflect" and case.kernel in ("gaussian", "biweight", "triweight"):
            # Without the mirror, a step this long would change the density many times more.
            assert_allclose(within, on, rtol=0, atol=xp.tolerance * peak)
        if method not in CLOSED:
            assert_array_equal(on, 0)
        if method == NEGATIVE:  # and it gets there continuously
            assert np.all(within < 50 * step * peak)


@everywhere
@every_case
@examples
@given(data=st.data())
def test_is_a_density(xp, case, data):
    for sample in data.draw(case.samples()):
        f = case.fit(xp, sample)
        nodes, weights = case.quadrature(f, sample)
        heights = evaluate(xp, f.pdf, nodes)
        assert np.all(heights >= 0)
        assert heights @ weights == pytest.approx(1, abs=xp.tolerance / 10)

        points = probes(case.space.columns)
        values = evaluate(xp, f.pdf, points)
        assert np.all(values >= 0)
        assert_array_equal(values[case.space.outside(points)], 0)
        # Through NumPy, which spares JAX a compilation. Its own logpdf is checked below.
        logs = f.to(np).logpdf(points.astype(xp.dtype))
        assert_close(xp, values, np.exp(logs.astype(float)))

        check_walls(xp, case, f, heights.max())


def assert_close(xp, actual, expected):
    """Within the tolerance, or within rounding where terms cancel to zero."""
    peak = expected[np.isfinite(expected)].max()
    assert peak > 0
    assert_allclose(actual, expected, xp.tolerance, 4 * np.finfo(xp.dtype).eps * peak, False)


def check_unchanged(xp, case, samples, change):
    points = probes(case.space.columns)
    for sample in samples:
        before = evaluate(xp, case.fit(xp, sample).pdf, points)
        other, moved, queries, factor = case.changed(change, sample, points)
        logs = evaluate(xp, other.fit(xp, moved).logpdf, queries)
        assert_close(xp, factor * np.exp(logs), before)


@without("jax64", gpu=True)
@every_case
@examples
@given(data=st.data())
def test_ignores_all_irrelevant_changes_at_once(xp, case, data):
    check_unchanged(xp, case, data.draw(case.samples()), ALL_AT_ONCE)


@every_case
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_ignores_each_irrelevant_change_on_numpy(case, change, data):
    check_unchanged(BACKENDS["numpy"], case, data.draw(case.samples()), change)
