"""Pictures show the density's own numbers, overlay cleanly, and keep names as plain text."""

import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import same_color
from matplotlib.contour import ContourSet
from matplotlib.path import Path as Outline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kdearray as ka
from kdearray.plot import plot

mpl.use("agg")

DOCS = Path(__file__).parents[1] / "docs"
Z = stats.norm.ppf((np.arange(50) + 0.5) / 50)
NAMES = ["$a_b$ cost", "50% & up", "_x", r"$\broken{$"]


@pytest.fixture(autouse=True)
def _figures():
    plt.close("all")  # other files leave some open
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def tagged(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def contours(ax):
    return [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]


def enclosed(lines, points):
    """The share of the points inside each closed contour, by the even-odd rule."""
    return [
        np.mean(sum(Outline(loop).contains_points(points) for loop in loops) % 2)
        for loops in lines.allsegs
    ]


def bars(ax):
    """Left ends, right ends and heights."""
    corners = np.array([path.vertices for path in tagged(ax, "histogram")[0].get_paths()])
    return corners[..., 0].min(axis=1), corners[..., 0].max(axis=1), corners[..., 1].max(axis=1)


def words(ax):
    return [text.get_text() for text in ax.texts]


def entries(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def parts_of(ax, page):
    return ax.transProjection.inverted().transform(page) / ax.ternary_sum


# Curves


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": 0.01, "kernel": "epanechnikov"},
        {"bandwidth": 1e-3},
        {"kernel": "triangular", "adaptive": True},
        {"support": (-2.4, 2.4), "boundary": "linear"},
    ],
    ids=str,
)
def test_the_curve_is_the_density_at_and_between_its_nodes(options):
    f = ka.kde(Z, **options)
    ax = f.plot()
    x, y = ax.lines[0].get_data()
    assert_allclose(y, f.pdf(x), rtol=1e-8, atol=1e-12)
    between = np.r_[np.linspace(*ax.get_xlim(), 20_001), Z]
    assert_allclose(np.interp(between, x, y), f.pdf(between), atol=5e-3 * y.max())
    assert ax.get_ylim()[0] == 0
    assert y.max() <= ax.get_ylim()[1] < 1.1 * y.max()


@pytest.mark.parametrize("rows", [Z, Z[2::5]], ids=["many", "few"])
def test_an_outlier_is_drawn_and_noted_but_does_not_set_the_view(rows):
    ax = ka.kde(np.r_[rows, 1e4], 0.4).plot(histogram=True, rug=True)
    x, y = ax.lines[0].get_data()
    assert 2 < ax.get_xlim()[1] < 6
    assert_allclose(np.trapezoid(y, x), 1, atol=5e-3)
    noted = re.fullmatch(r"about (\d+)% above [\d.]+", words(ax)[0])
    assert_allclose(int(noted[1]), 100 / (len(rows) + 1), atol=1)
    left, right, heights = bars(ax)
    assert_allclose(heights @ (right - left), len(rows) / (len(rows) + 1))


def test_a_pole_leaves_the_axes_by_the_top(rng):
    logit = ka.kde(rng.beta(0.3, 0.5, 300), support=(0, 1), boundary="logit")
    for f in (ka.Beta(0.3, 0.5), logit):
        ax = f.plot(plt.figure(), fill=True)
        assert ax.get_xlim() == (0, 1)
        assert f.pdf(0.02) < ax.get_ylim()[1] < 12 < ax.lines[0].get_ydata().max()
        ax.figure.canvas.draw()


def test_curve_and_weighted_histogram_end_at_the_bounds(rng):
    x, w = np.r_[rng.beta(1, 3, 200), np.nan], np.r_[rng.uniform(size=200), 0]
    f = ka.kde(x, support=(0, 1), weights=w)
    ax = f.plot(histogram=5, rug=True, bounds=(-1, 2))
    assert_array_equal(ax.lines[0].get_xdata()[[0, -1]], [0, 1])
    assert ax.get_xlim() == (-1, 2)
    assert_allclose(bars(ax)[2], np.histogram(x[:-1], 5, (0, 1), True, w[:-1])[0])
    assert_allclose(tagged(ax, "rug")[0].get_xdata(), x[:-1])
    left, right, _ = bars(f.plot(plt.figure(), histogram=[-1, 0.5, 3]))
    assert [*left, *right] == [0, 0.5, 0.5, 1]


def test_the_band_is_the_estimates_own():
    f = ka.kde(Z)
    ax = f.plot(band=0.8)
    outline = tagged(ax, "band")[0].get_xy()[:-1]
    (x, upper), (_, lower) = outline[: len(outline) // 2].T, outline[len(outline) // 2 :][::-1].T
    assert_allclose([lower, upper], f.band(x, 0.8), rtol=1e-6)
    assert ax.get_ylim()[1] >= upper.max()


def test_a_periodic_axis_shows_the_whole_circle(rng):
    f = ka.kde(rng.normal(6, 0.5, 100), support=ka.Periodic(0, 24))
    assert f.plot().get_xlim() == (0, 24)
    ax = f.plot(plt.figure().add_subplot(projection="polar"), histogram=True, rug=True)
    line = ax.lines[0]
    angles, radii = (line.get_transform() - ax.transData).transform(line.get_xydata()).T
    assert_allclose(angles[[0, -1]], [0, 2 * np.pi])
    assert_allclose(radii, f.pdf(angles * 12 / np.pi), rtol=1e-8)
    assert ax.get_xticklabels()[2].get_text() == "6"

    ax = f.plot(plt.figure(), bounds=(-12, 12), histogram=True)
    left, right, heights = bars(ax)
    assert_array_equal(ax.lines[0].get_xdata()[[0, -1]], [-12, 12])
    assert_allclose(heights @ (right - left), 1)


def test_many_rows_make_few_marks(rng):
    x = rng.normal(size=10**6)
    marks = tagged(ka.kde(x, 0.1).plot(rug=True), "rug")[0].get_xdata()
    assert len(marks) <= 5001
    assert_allclose([marks.min(), marks.max()], [x.min(), x.max()], atol=0.01)
    rows = x[:100_000].reshape(-1, 2)
    ax = ka.kde(rows, 0.3, weights=np.where(rows[:, 0] > 0, 9.0, 1.0)).plot(points=True)
    across = tagged(ax, "points")[0].get_xdata()
    assert len(across) == 5000
    assert_allclose(np.mean(across > 0), 0.9, atol=0.02)


def test_jax_float32_far_from_zero():
    x = np.round(8 * Z) + 1e6
    x_drawn, y = ka.kde(jnp.asarray(x, jnp.float32), 3.0).plot(rug=True).lines[0].get_data()
    assert_allclose(y, ka.kde(x, 3.0).pdf(x_drawn), rtol=1e-4)


# Contours


def test_contours_enclose_what_their_labels_say(rng):
    f = ka.kde(np.r_[rng.normal(size=(150, 2)), rng.normal(5, 0.7, (80, 2))] * [1, 1e3], [0.5, 500])
    ax = f.plot(fill=True)
    assert_allclose(enclosed(*contours(ax), f.sample(20_000, 1)), [0.95, 0.8, 0.5], atol=0.012)
    assert words(ax) == ["50%", "80%", "95%"]
    heights = f.pdf([text.get_position() for text in ax.texts])
    assert_allclose(heights, f.level([0.5, 0.8, 0.95]), rtol=0.02)

    zoomed = f.plot(plt.figure(), bounds=[(0, 3), (None, 2500)])
    assert_array_equal(contours(zoomed)[0].levels, contours(ax)[0].levels)
    assert (zoomed.get_xlim(), zoomed.get_ylim()[1]) == ((0, 3), 2500)
    assert words(f.plot(plt.figure(), levels=[0.995])) == ["99.5%"]
    assert not words(f.plot(plt.figure(), percents=False))
    assert not words(f.plot(plt.figure(), bounds=[(50, 60), None]))


def test_contours_resolve_a_narrow_kernel_beside_an_outlier(rng):
    f = ka.kde(np.r_[rng.normal(size=(50, 2)), [[1e4, 0]]], 0.03)
    ax = f.plot(levels=0.5)
    assert ax.get_xlim()[1] < 5
    assert_allclose(enclosed(*contours(ax), f.sample(10_000, 1)), 0.5, atol=0.025)


def test_contours_on_polar_axes(rng):
    wind = np.c_[rng.normal(90, 20, 100), rng.gamma(9, 1, 100)]
    f = ka.kde(wind, [15, 1.5], support=[ka.Periodic(0, 360), (0, None)])
    ax = f.plot(plt.figure().add_subplot(projection="polar"), levels=0.5)
    assert_allclose(enclosed(*contours(ax), f.sample(9000, 1) * [np.pi / 180, 1]), 0.5, atol=0.02)
    assert words(ax) == ["50%"]


def test_a_corner_plot_shows_the_marginals(rng):
    table = pd.DataFrame(rng.normal([0, 10, 100], size=(80, 3)), columns=NAMES[:3])
    f = ka.kde(table, 0.6)
    axes = f.plot(levels=0.8, points=True, rug=True)
    for k in range(3):
        x, y = axes[k, k].lines[0].get_data()
        assert_allclose(y, f.marginal(k).pdf(x), rtol=1e-8)
    draws = f.sample(10_000, 1)
    for y, x in zip(*np.tril_indices(3, -1), strict=True):
        assert_allclose(enclosed(*contours(axes[y, x]), draws[:, [x, y]]), 0.8, atol=0.02)
        assert_allclose(tagged(axes[y, x], "points")[0].get_xydata(), table.iloc[:, [x, y]])
        assert axes[y, x].get_xlim() == axes[x, x].get_xlim()
        assert not axes[x, y].axison
    assert [ax.get_xlabel() for ax in axes[-1]] == NAMES[:3]
    assert [ax.get_ylabel() for ax in axes[1:, 0]] == NAMES[1:3]


def test_numbers_as_names_do_not_move_the_panels(rng):
    table = pd.DataFrame(rng.normal([0, 10, 20], size=(20, 3)), columns=[2, 0, 1])
    axes = ka.kde(table, 0.6).plot(percents=False)
    assert_allclose([np.mean(ax.get_xlim()) for ax in axes[-1]], [0, 10, 20], atol=2)
    assert [ax.get_xlabel() for ax in axes[-1]] == ["2", "0", "1"]


# Compositions


@pytest.mark.parametrize("measure", ["lebesgue", "aitchison"])
def test_two_parts_are_a_curve_over_the_first(rng, measure):
    table = pd.DataFrame(100 * rng.dirichlet([4, 2], 2000), columns=["sand", "mud"])
    f = ka.kde(table, support=ka.Simplex(measure=measure))
    ax = f.plot(histogram=10)
    x, y = ax.lines[0].get_data()
    assert_allclose(y, f.pdf(np.c_[x, 1 - x]), rtol=1e-8)
    left, right, heights = bars(ax)
    assert_allclose(heights[4:9], np.interp((left + right)[4:9] / 2, x, y), rtol=0.2)
    assert ax.get_xlabel() == "share of sand"
    assert ("Aitchison" in ax.get_ylabel()) == (measure == "aitchison")


@pytest.mark.parametrize("measure", ["lebesgue", "aitchison"])
def test_ternary_contours_enclose_what_their_labels_say(rng, measure):
    table = pd.DataFrame(100 * rng.dirichlet([4, 6, 9], 100), columns=NAMES[:3])
    f = ka.kde(table, 0.3, support=ka.Simplex(measure=measure))
    ax = f.plot()
    draws = ax.transProjection.transform(f.sample(20_000, 1))
    assert_allclose(enclosed(*contours(ax), draws), [0.95, 0.8, 0.5], atol=0.012)
    assert words(ax) == ["50%", "80%", "95%"] + ["Aitchison measure"] * (measure == "aitchison")
    assert [ax.get_tlabel(), ax.get_llabel(), ax.get_rlabel()] == NAMES[:3]
    assert_allclose(parts_of(ax, tagged(ax, "points")[0].get_xydata()), table / 100)


def test_ternary_contours_stay_true_where_the_mass_hugs_an_edge(rng):
    f = ka.kde(rng.dirichlet([3, 3, 3], 60) * [1, 1, 1e-4], 0.4, support="simplex")
    ax = f.plot()
    for level, loops in zip(f.level([0.95, 0.8, 0.5]), contours(ax)[0].allsegs, strict=True):
        assert_allclose(f.pdf(parts_of(ax, np.concatenate(loops))), level, rtol=0.1)


def test_zoom_fits_all_densities_or_takes_limits(rng):
    first, second = rng.dirichlet([300, 100, 100], 60), rng.dirichlet([250, 150, 100], 60)
    f, g = (ka.kde(pd.DataFrame(x, columns=[*"abc"]), support="simplex") for x in (first, second))
    ax = f.plot(zoom=True)
    assert 0.5 < ax.get_tlim()[0] < first[:, 0].min()
    g.plot()
    lows = np.array([ax.get_tlim(), ax.get_llim(), ax.get_rlim()])[:, 0]
    lines = np.concatenate([path.vertices for each in contours(ax) for path in each.get_paths()])
    assert np.all(np.r_[first, second, parts_of(ax, lines)] > lows)
    assert lows.sum() > 0.6

    percent = plt.figure().add_subplot(projection="ternary", ternary_sum=100)
    f.plot(percent, zoom={"a": (0.5, 0.7), 1: (0.1, None)})
    assert_allclose([percent.get_tlim(), percent.get_llim()], [(50, 70), (10, 50)])
    assert_array_equal(contours(percent)[0].levels, contours(ax)[0].levels)


def test_an_empty_subplot_makes_way_for_a_triangle(rng):
    f = ka.kde(rng.dirichlet([4, 6, 9], 50), 0.4, support="simplex")
    figure, (left, right) = plt.subplots(1, 2)
    place = right.get_subplotspec()
    right.set_title("lake")
    ax = f.plot(right)
    assert (ax.name, ax.get_subplotspec(), ax.get_title()) == ("ternary", place, "lake")
    assert f.plot(right) is ax
    assert figure.axes == [left, ax]
    left.plot([1, 2])
    with pytest.raises(ValueError, match='projection="ternary"'):
        f.plot(left)


@pytest.mark.parametrize(("third", "kernel"), [(None, "gaussian"), ("b", "gaussian")])
def test_a_ternary_matrix_shows_each_pair(rng, third, kernel):
    table = pd.DataFrame(rng.dirichlet([5, 8, 11, 14], 60), columns=[*"abcd"])
    f = ka.kde(table, 0.12, kernel=kernel, support="simplex")
    axes = f.plot(third=third, levels=0.8)
    draws, seen = pd.DataFrame(f.sample(10_000, 1), columns=table.columns), set()
    for ax in axes[np.tril_indices(len(axes))]:
        pair = [ax.get_llabel(), ax.get_rlabel()]
        top = [third] if third else list(table.columns.difference(pair))
        rows, drawn = (np.c_[x[top].sum(axis=1), x[pair]] for x in (table, draws))
        points = parts_of(ax, tagged(ax, "points")[0].get_xydata())
        assert ax.get_tlabel() == (third or "rest")
        assert_allclose(points, rows / rows.sum(axis=1, keepdims=True))
        assert_allclose(
            enclosed(*contours(ax), ax.transProjection.transform(drawn)), 0.8, atol=0.03
        )
        seen.add("".join(pair))
    assert seen == ({"ac", "ad", "cd"} if third else {"ab", "ac", "ad", "bc", "bd", "cd"})


@pytest.mark.parametrize("zeros", ["faces", "replace", "counts", "dirichlet"])
def test_zeros_lie_on_the_edges(rng, zeros):
    counts = rng.multinomial(60, [0.3, 0.3, 0.4], 40).astype(float)
    counts[:5, 0] = counts[4:8, 2] = 0
    if zeros == "dirichlet":
        f = ka.kde(counts, 0.2, kernel="dirichlet", support="simplex")
    else:
        f = ka.kde(counts, 0.3, support=ka.Simplex(zeros=zeros))
    ax = f.plot()
    rings = parts_of(ax, tagged(ax, "zeros")[0].get_xydata())
    assert_array_equal(rings < 1e-12, counts[:8] == 0)
    assert len(tagged(ax, "points")[0].get_xdata()) == 32
    assert ("20% on edges" in words(ax)) == (zeros == "faces")
    if zeros == "faces":
        draws = ax.transProjection.transform(f.faces[0, 1, 2][1].sample(10_000, 1))
        assert_allclose(enclosed(*contours(ax), draws), [0.95, 0.8, 0.5], atol=0.02)


@pytest.mark.parametrize("parts", [1, 2])
def test_atoms_are_stems_beside_the_rest_of_the_mass(rng, parts):
    x = np.r_[np.zeros(30), np.ones(10), rng.beta(4, 4, 60)]
    if parts == 1:
        f = ka.kde(x, support=(0, 1), atoms=True)
    else:
        f = ka.kde(np.c_[x, 1 - x], support=ka.Simplex(zeros="faces"))
    ax = f.plot(histogram=True)
    assert sorted(words(ax)) == ["10% at 1", "30% at 0"]
    tips = sorted(stem.get_xydata()[1].tolist() for stem in tagged(ax, "atom"))
    assert_allclose(tips, [(0, 0.3), (1, 0.1)])
    left, right, heights = bars(ax)
    assert_allclose(heights @ (right - left), 0.6)
    assert_allclose(np.trapezoid(*ax.lines[0].get_data()[::-1]), 0.6, atol=2e-3)
    assert ax.get_xlim() == (0, 1)


# Every kind

KINDS = {
    "curve": (1, None),
    "contours": (2, None),
    "corner": (3, None),
    "ternary": (3, "simplex"),
    "ternary matrix": (4, "simplex"),
}


def colours_in(axes):
    ax = np.ravel(axes)[-1]
    return [each.get_edgecolor()[0] for each in contours(ax)] or [x.get_color() for x in ax.lines]


@pytest.mark.parametrize(("columns", "support"), KINDS.values(), ids=KINDS)
def test_densities_overlay(rng, columns, support):
    f, g = (ka.kde(rng.uniform(1, 2, (9, columns)) + k, 0.3, support=support) for k in (0, 50))
    options = {"third": 0} if columns == 4 else {}
    axes = f.plot(label="f", **options)
    assert_array_equal(g.plot(label="g", **options), axes)
    assert_array_equal(plot(f, axes, color="black", lw=3, **options), axes)
    assert len(plt.get_fignums()) == 1
    assert same_color(colours_in(axes), ["C0", "C1", "black"])
    (keyed,) = [ax for ax in np.ravel(axes) if ax.get_legend()]
    assert entries(keyed) == ["f", "g"]
    assert same_color([line.get_color() for line in keyed.get_legend().get_lines()], ["C0", "C1"])
    if support is None:
        lo, hi = np.ravel(axes)[-1].get_xlim()
        assert lo < 1 < 52 < hi


@pytest.mark.parametrize("kind", ["curve", "contours", "ternary"])
def test_a_batch_is_drawn_as_groups(rng, kind):
    columns, support = KINDS[kind]
    data, weights = rng.uniform(1, 2, (2, 20, columns)), np.arange(20) < np.c_[[20, 12]]
    f = ka.kde(data, 0.3, support=support, weights=weights)
    ax = f.plot(label=["north", "south"], color=["red", "blue"])
    alone = ka.kde(data[1, :12], 0.3, support=support)
    assert entries(ax) == ["north", "south"]
    assert same_color(colours_in(ax), ["red", "blue"])
    if kind == "curve":
        assert_allclose(ax.lines[1].get_ydata(), alone.pdf(ax.lines[1].get_xdata()), rtol=1e-8)
        assert entries(f.plot(plt.figure())) == ["0", "1"]
    else:
        assert_allclose(np.exp(contours(ax)[1].levels), alone.level([0.95, 0.8, 0.5]), rtol=0.01)


def test_styles_follow_the_axes_cycle_and_reach_the_artist(rng):
    ax = plt.figure().add_subplot()
    ax.set_prop_cycle(color=["red", "blue"], linestyle=["--", ":"])
    ka.kde(Z).plot(histogram=True, rug=True, fill=True)
    line = ka.kde(Z).plot(lw=4, zorder=7, label="a", legend=False).lines[-1]
    assert (line.get_color(), line.get_ls(), line.get_lw(), line.zorder) == ("blue", ":", 4, 7)
    assert ax.get_legend() is None
    (lines,) = contours(ka.kde(rng.normal(size=(30, 2))).plot(lw=4, ls="--", alpha=0.5, label="a"))
    assert (lines.get_linewidth()[0], lines.get_alpha()) == (4, 0.5)
    assert lines.get_linestyle()[0][1] is not None


def test_unsuitable_current_axes_are_left_alone(rng):
    table = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
    f, swapped = ka.kde(table, 0.5), ka.kde(table[["b", "a"]], 0.5)
    ax = f.plot()
    assert len({ax, swapped.plot(), f.marginal("a").plot()}) == 3
    with pytest.raises(ValueError, match="in that order"):
        swapped.plot(ax)
    ax.clear()
    plt.sca(ax)
    assert swapped.plot() is ax
    assert len(contours(pickle.loads(pickle.dumps(ax)))) == 1


def test_names_stay_plain_text():
    for name in NAMES:
        ax = ka.kde(pd.Series(Z, name=name)).plot(plt.figure(figsize=(2, 2)), label=name)
        ax.legend()
        ax.figure.canvas.draw()
        plain = ax.figure.text(0, 0, name, parse_math=False)
        assert ax.get_xlabel() == name
        for text in (ax.xaxis.label, *ax.get_legend().get_texts()):
            assert_allclose(text.get_window_extent().width, plain.get_window_extent().width, atol=1)
        assert len(entries(ax)) == 1


def test_names_are_escaped_for_tex():
    with mpl.rc_context({"text.usetex": True}):
        ax = ka.kde(pd.Series(Z, name="50% & $a_b$")).plot(label="_x")
    assert (ax.get_xlabel(), entries(ax)) == (r"50\% \& \$a\_b\$", [r"\_x"])


@pytest.mark.parametrize(
    ("shape", "support", "options", "message"),
    [
        ((20, 9), None, {}, "marginal"),
        ((20, 7), "simplex", {}, "subcomposition"),
        ((11, 20, 1), None, {}, "1 to 10 densities"),
        ((2, 20, 1), None, {"label": "ab"}, "each of the 2 members"),
        ((20,), None, {"levels": 0.5}, "curve, which has no `levels`"),
        ((20,), None, {"band": 95}, "`band` is True"),
        ((20,), None, {"histogram": [1, 0]}, "rising edges"),
        ((20,), None, {"bounds": (1, 0)}, "lower first"),
        ((20, 2), None, {"levels": 5}, "between 0 and 1"),
        ((20, 2), None, {"bounds": [(0, 1)] * 3}, "one pair for each column"),
        ((20, 3), "simplex", {"bounds": (0, 1)}, "options are .*zoom"),
        ((20, 3), "simplex", {"zoom": (20, 60)}, "proportions"),
        ((20, 3), "simplex", {"zoom": {"sand": (0, 1)}}, "no column 'sand'"),
    ],
)
def test_refusals_come_before_any_figure(rng, shape, support, options, message):
    with pytest.raises(ValueError, match=message):
        ka.kde(rng.uniform(size=shape), 0.3, support=support).plot(**options)
    assert not plt.get_fignums()


def test_other_refusals(rng):
    with pytest.raises(ValueError, match="holds none"):
        ka.Beta(2, 3).plot(rug=True)
    with pytest.raises(ValueError, match="resamples a kernel estimate"):
        ka.Beta(2, 3).plot(band=True)
    with pytest.raises(ValueError, match="periodic"):
        ka.Beta(2, 3).plot(plt.figure().add_subplot(projection="polar"))
    with pytest.raises(ValueError, match="3 × 3 array"):
        ka.kde(rng.normal(size=(20, 3)), 0.5).plot(plt.subplots(2, 2)[1])


def test_plotting_libraries_load_on_use_and_name_the_extra():
    script = """
import sys, kdearray as ka
assert not {"matplotlib", "mpltern"} & set(sys.modules)
curve, triangle = ka.Beta(2, 3), ka.kde([[1, 2, 3]], 0.3, support="simplex")
for missing, f in [("matplotlib", curve), ("mpltern", triangle)]:
    assert missing not in sys.modules
    sys.modules[missing] = None
    try:
        f.plot()
    except ImportError as error:
        print(error)
    del sys.modules[missing]
    import matplotlib
    matplotlib.use("agg")
    curve.plot()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("kdearray[plot]") == 2


def test_the_gallery_makes_the_pictures_that_the_docs_show(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gallery.py", str(tmp_path)])
    runpy.run_path(str(DOCS / "gallery.py"), run_name="__main__")
    made = sorted(picture.name for picture in tmp_path.iterdir())
    assert made == sorted(picture.name for picture in DOCS.glob("figures/gallery_*.png"))
    assert all(name in (DOCS / "plots.md").read_text(encoding="utf-8") for name in made)
