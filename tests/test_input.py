"""What may be passed in, what comes back, and the errors for the rest."""

import copy
import pickle
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import BACKENDS, TORCH64, without
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kdearray as ka

X = np.array([[3, 40, 9], [9, 5, 30], [14, 22, 2], [20, 61, 7], [33, 30, 50], [51, 57, 21]]) / 64
x, xy = X[:, 0], X[:, :2]
W = np.array([1, 2, 1, 4, 3, 2.0])
TABLE = pd.DataFrame(X, columns=["sand", "silt", "clay"])
JAX32 = BACKENDS["jax32"]

pytestmark = pytest.mark.usefixtures("quick_compilation")


def direct(queries, data, h, weights=None):
    """The Gaussian estimate for (..., d) queries and (n, d) data."""
    bumps = stats.norm.pdf(np.asarray(queries)[..., None, :], data, h).prod(axis=-1)
    weights = np.ones(len(data)) if weights is None else weights
    return bumps @ weights / np.sum(weights)


def direct_1d(queries, data, h, weights=None):
    return direct(np.asarray(queries)[..., None], np.asarray(data)[:, None], h, weights)


def check(xp, actual, expected):
    assert_allclose(xp.to_numpy(actual), np.asarray(expected, float), xp.tolerance, strict=True)


def uniform(*shape):
    return np.random.default_rng(0).integers(1, 64, shape) / 64


# Shapes


@without("jax64")
@pytest.mark.parametrize("shape", [(), (6,), (6, 1), (2, 1, 3), (0,), (2, 0)])
def test_queries_of_any_shape_follow_scalar_data(xp, shape):
    f, queries = ka.kde(xp.asarray(x), 0.25), uniform(*shape)
    check(xp, f.pdf(xp.asarray(queries)), direct_1d(queries, x, 0.25))
    assert (f.batch_shape, f.bandwidth.shape, f.covariance.shape) == ((), (), (1, 1))


@without("jax64")
@pytest.mark.parametrize("shape", [(2,), (2, 3, 2), (0, 2)])
def test_queries_end_in_the_columns(xp, shape):
    f, queries = ka.kde(xp.asarray(xy), [0.25, 0.5]), uniform(*shape)
    check(xp, f.pdf(xp.asarray(queries)), direct(queries, xy, [0.25, 0.5]))
    assert (f.batch_shape, f.bandwidth.shape, f.covariance.shape) == ((), (2,), (2, 2))


@pytest.mark.parametrize("shape", [(4,), (1,), (4, 1)])
def test_one_column_takes_bare_queries_too(shape):
    f, queries = ka.kde(X[:, :1], 0.25), uniform(*shape)
    assert_allclose(f.pdf(queries), direct_1d(queries.ravel(), x, 0.25), strict=True)
    assert f.bandwidth.shape == (1,)


@without("jax64")
@pytest.mark.parametrize(
    "f",
    [
        ka.kde(X, support=(0, 1)),
        ka.kde(X, support=(0, 1), boundary=["negative-reflect", "probit", "reflect"]),
        ka.kde(X, support="simplex"),
        ka.kde(np.stack([X, X]), kernel="biweight"),
        ka.Mixture([ka.kde(X), ka.kde(X, 1)]),
        ka.Beta([1, 2], 3),
    ],
    ids=["reflect", "mixed", "simplex", "batch", "mixture", "beta"],
)
def test_no_queries(xp, f):
    queries = xp.asarray(np.empty((0, 1 if isinstance(f, ka.Beta) else 3)))
    assert xp.widest.to_numpy(f.logpdf(queries)).shape == (*f.batch_shape, 0)


@without("jax64")
def test_a_batch_takes_shared_queries_or_its_own(xp):
    data, h, queries = uniform(2, 3, 6, 2), uniform(2, 3, 1) + 0.25, uniform(2, 3, 4, 2)
    f = ka.kde(xp.asarray(data), xp.asarray(h), weights=xp.asarray(W))
    assert (f.batch_shape, f.bandwidth.shape, f.weights.shape) == ((2, 3), (2, 3, 2), (2, 3, 6))
    for given in (queries, queries[0, 0]):
        each = np.broadcast_to(given, queries.shape)
        expected = [direct(each[i], data[i], h[i], W) for i in np.ndindex(2, 3)]
        check(xp, f.pdf(xp.asarray(given)), np.reshape(expected, (2, 3, 4)))


@without("jax64")
@pytest.mark.parametrize(
    ("columns", "options"),
    [(1, {"support": (0, 1), "boundary": "negative-reflect"}), (3, {"support": "simplex"})],
    ids=["interval", "simplex"],
)
def test_a_ragged_batch_equals_separate_fits(xp, columns, options):
    data, weights, queries = uniform(3, 6, columns), np.stack([W, W, W]), X[:, :columns].squeeze()
    data[1, :2], weights[1, :2] = np.nan, 0
    data[2, -1], weights[2, -1] = 0, 0
    options = {"bandwidth": "silverman" if columns == 1 else "normal-reference"} | options
    alone = [
        ka.kde(d[w > 0], weights=w[w > 0], **options) for d, w in zip(data, weights, strict=True)
    ]
    f = ka.kde(xp.asarray(data), weights=xp.asarray(weights), **options)
    check(xp, f.covariance, [g.covariance for g in alone])
    check(xp, f.pdf(xp.asarray(queries)), [g.pdf(queries) for g in alone])


def test_bandwidths_and_covariances_broadcast_over_a_batch():
    data, matrix = uniform(2, 6, 2), np.array([[4, 1], [1, 9]])
    assert_array_equal(ka.kde(data, 2).bandwidth, [[2, 2], [2, 2]])
    assert_array_equal(ka.kde(data, [[2], [3]]).bandwidth, [[2, 2], [3, 3]])
    assert_array_equal(ka.kde(data, [[2, 3]]).bandwidth, [[2, 3], [2, 3]])
    assert_allclose(ka.kde(data, covariance=matrix).covariance, [matrix, matrix])
    assert_allclose(ka.kde(data, covariance=[matrix, 2 * matrix]).covariance, [matrix, 2 * matrix])


@pytest.mark.parametrize(
    ("support", "expected"),
    [
        (None, [(-np.inf, np.inf)] * 2),
        ((None, None), [(-np.inf, np.inf)] * 2),
        ((0, None), [(0, np.inf)] * 2),
        ([-np.inf, 1], [(-np.inf, 1)] * 2),
        (np.array([0, 1]), [(0, 1)] * 2),
        ([None, (0, 2)], [(-np.inf, np.inf), (0, 2)]),
        (np.array([[0, 1], [-1, np.inf]]), [(0, 1), (-1, np.inf)]),
    ],
)
def test_ways_to_write_a_support(support, expected):
    f = ka.kde(xy, support=support)
    assert list(f.support) == expected
    assert ka.kde(xy, support=f.support).support == f.support


def test_a_support_may_be_an_array(xp):
    assert ka.kde(xy, support=xp.asarray([0, 1])).support == ((0, 1), (0, 1))
    assert ka.kde(xy, support=xp.asarray([[0, 1], [0, 2]])).support == ((0, 1), (0, 2))


def test_names_are_short_for_objects():
    named = ka.kde(x, "scott", kernel="biweight", support=(0, 1), boundary="logit")
    objects = {"kernel": ka.kernels.biweight, "boundary": ka.transforms.logit}
    assert_array_equal(
        ka.kde(x, ka.bandwidth.scott, support=(0, 1), **objects).pdf(x), named.pdf(x)
    )


# Containers and types

COUNTS = [1, 0, 3, 7]
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "int64": np.array,
    "uint8": np.uint8,
    "big-endian": lambda values: np.array(values, ">f8"),
    "long-double": np.longdouble,
    "objects": lambda values: np.array(values, object),
    "decimals": lambda values: list(map(Decimal, values)),
    "fractions": lambda values: list(map(Fraction, values)),
    "unmasked": np.ma.array,
    "series": lambda values: pd.Series(values, index=[9, 3, 5, 0]),
    "nullable": lambda values: pd.Series(values, dtype="Int64"),
    "index": pd.Index,
    "strided": lambda values: np.repeat(np.float64(values[::-1]), 2)[::-2],
    "read-only": lambda values: np.broadcast_to(np.float64(values), 4),
}


@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_containers(wrap):
    f = ka.kde(wrap(COUNTS), 2, weights=wrap(COUNTS))
    check(BACKENDS["numpy"], f.pdf(wrap(COUNTS)), direct_1d(COUNTS, COUNTS, 2, COUNTS))


@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_beside_another_library(xp, wrap):
    f = ka.kde(xp.asarray(COUNTS), 2, weights=wrap(COUNTS))
    check(xp, f.pdf(wrap(COUNTS)), direct_1d(COUNTS, COUNTS, 2, COUNTS))


def test_integer_arrays_stay_in_their_library(xp):
    counts = xp.namespace.asarray(COUNTS, device=xp.device)
    check(xp.widest, ka.kde(counts, 2).pdf(counts), direct_1d(COUNTS, COUNTS, 2))


def test_booleans_select_rows():
    assert_allclose(ka.kde(x, weights=x > 0.1).pdf(x), ka.kde(x[x > 0.1]).pdf(x))


@pytest.mark.parametrize(
    ("data", "queries", "result"),
    [("f4", "f8", "f4"), ("f8", "f4", "f8"), ("f2", "f2", "f4"), ("f4", "i8", "f4")],
)
def test_the_data_sets_the_float_type(data, queries, result):
    f = ka.kde(np.array(COUNTS, data), np.float64(2), weights=W[:4])
    heights = f.pdf(np.array(COUNTS, queries))
    assert heights.dtype == f.bandwidth.dtype == result
    assert f.tolerance == {"f4": 1e-4, "f8": 1e-9}[result]
    assert_allclose(heights, direct_1d(COUNTS, COUNTS, 2, W[:4]), f.tolerance)


@without("jax64")
def test_query_columns_are_matched_by_name(xp):
    f, expected = ka.kde(TABLE, [1, 2, 3], weights=xp.asarray(W)), direct(X, X, [1, 2, 3], W)
    check(xp.widest, f.pdf(TABLE[["clay", "sand", "silt"]].assign(site="text")), expected)
    check(xp.widest, f.pdf(X), expected)


def test_a_row_of_a_table_is_matched_by_name():
    row = TABLE[["clay", "sand", "silt"]].iloc[0]
    assert_allclose(ka.kde(TABLE, 0.25).pdf(row), direct(X[0], X, 0.25))


def test_query_tables_go_by_position_after_an_array():
    assert_allclose(ka.kde(X, 1).pdf(TABLE.iloc[:, ::-1]), direct(X[:, ::-1], X, 1))


HOLES = {
    "nullable": pd.DataFrame({"a": [1, None, 3], "b": [0.5, 2, 4]}).convert_dtypes(),
    "none": [[1, 0.5], [None, 2], [3, 4]],
    "masked": np.ma.masked_equal([[1, 0.5], [9, 2], [3, 4]], 9),
    "masked-rows": list(np.ma.masked_equal([[1, 0.5], [9, 2], [3, 4]], 9)),
}


@pytest.mark.parametrize("rows", HOLES.values(), ids=HOLES)
def test_missing_entries(rows):
    with pytest.raises(ValueError, match="1 missing"):
        ka.kde(rows, 1)
    expected = direct([[1, 0.5], [np.nan, 2], [3, 4]], [[1, 0.5], [3, 4]], 1)
    assert_allclose(ka.kde(rows, 1, weights=[1, 0, 1]).pdf(rows), expected)


@without("jax64")
def test_compositions_in_any_unit(xp):
    shares = X / X.sum(axis=1, keepdims=True)
    expected = ka.kde(shares, support="simplex").pdf(shares)
    percentages, counts = xp.asarray(100 * shares), xp.asarray(64 * X)
    check(xp, ka.kde(percentages, support="simplex").pdf(counts), expected)
    check(xp, ka.kde(counts, support="simplex").pdf(percentages), expected)


# The caller's arrays

BUILDERS = {
    "given": lambda data, w, h: ka.kde(data, h, weights=w),
    "rule": lambda data, w, h: ka.kde(data, "silverman"),
    "covariance": lambda data, w, h: ka.kde(data, covariance=h[None, :]),
    "replace": lambda data, w, h: ka.kde(data, 1).replace(weights=w, bandwidth=h),
    "logit": lambda data, w, h: ka.kde(data, weights=w, support=(0, 1), boundary="logit"),
    "naive": lambda data, w, h: ka.naive(data, h),
    "beta": lambda data, w, h: ka.Beta(w, w),
    "beta-fit": lambda data, w, h: ka.Beta.fit(data, weights=w),
    "mixture": lambda data, w, h: ka.Mixture([ka.Beta(k, 2) for k in range(1, 7)], w),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize("xp", ["numpy", "strict", TORCH64], indirect=True)  # JAX's cannot change
def test_arrays_are_neither_changed_nor_kept(xp, build):
    originals = [x[::-1], W, np.array([0.25]), x]
    *arguments, queries = arrays = [xp.asarray(values.copy()) for values in originals]
    f = build(*arguments)
    before = xp.to_numpy(f.pdf(queries))
    for array, original in zip(arrays, originals, strict=True):
        assert_array_equal(xp.to_numpy(array), original)
        array[...] = 0.5
    assert_array_equal(xp.to_numpy(f.pdf(x)), before)


def test_a_density_is_immutable():
    f = ka.kde(xy, weights=W)
    before = f.pdf(xy)
    for array in (f.bandwidth, f.covariance, f.weights, f.centres):
        array[...] = 7
    with pytest.raises(AttributeError):
        f.kernel = ka.kernels.biweight
    assert_array_equal(f.pdf(xy), before)


# Copies


@without("jax64")
def test_replace_keeps_the_correlation(xp):
    f = ka.kde(xp.asarray(xy), covariance=[[4, 3], [3, 9]])
    check(xp, f.replace(bandwidth=[1, 4]).covariance, [[1, 2], [2, 16]])
    check(xp, f.replace(covariance=[[1, -1], [-1, 4]]).covariance, [[1, -1], [-1, 4]])
    check(xp, f.covariance, [[4, 3], [3, 9]])


@without("jax64")
def test_replace_gives_a_round_kernel_on_the_simplex(xp):
    f = ka.kde(xp.asarray(X), support="simplex")
    check(xp, f.replace(bandwidth=0.5).covariance, np.eye(2) / 4)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"bandwidth": 0.5},
        {"bandwidth": "scott"},
        {"kernel": "biweight"},
        {"kernel": "biweight", "bandwidth": "scott"},
        {"weights": None},
        {"weights": W[::-1]},
        {"weights": W * (x > 0.1), "bandwidth": "silverman"},
        {"tolerance": 0},
    ],
    ids="-".join,
)
def test_replace_equals_a_new_fit(change):
    options = {"bandwidth": 0.125, "weights": W, "support": (0, 1), "boundary": "negative-reflect"}
    replaced, fresh = ka.kde(x, **options).replace(**change), ka.kde(x, **options | change)
    assert_allclose(replaced.pdf(X), fresh.pdf(X), 1e-12)
    assert replaced.tolerance == fresh.tolerance


def test_replace_does_not_choose_the_bandwidth_again():
    f = ka.kde(x)
    assert f.replace(weights=W, kernel="biweight").bandwidth == f.bandwidth
    box = ka.naive(x, 3**0.5 / 4)
    assert_allclose(box.replace(kernel="gaussian").pdf(x), direct_1d(x, x, 0.25))


@without("jax64")
def test_a_callable_gets_a_provisional_bandwidth(xp):
    f = ka.kde(xp.asarray(xy), lambda f: f.replace(bandwidth=f.bandwidth / 2))
    check(xp, f.covariance, ka.kde(xy).covariance / 4)


DENSITIES = {
    "kde": ka.kde(x, kernel="biweight", weights=W),
    "transform": ka.kde(x, support=(0, 1), boundary=ka.Transform(stats.t(3))),
    "mixture": ka.Mixture([ka.Beta(2, 3), ka.naive(x, 0.25)]),
}


@pytest.mark.parametrize("f", DENSITIES.values(), ids=DENSITIES)
def test_to_another_library_and_back(xp, f):
    moved, expected = f.to(xp.namespace), f.pdf(x)
    heights = moved.pdf(x)
    assert type(heights) is type(xp.asarray(x))
    assert_allclose(np.from_dlpack(heights), expected, xp.tolerance)
    heights = moved.to(np).pdf(x)
    assert (type(heights), heights.dtype) == (np.ndarray, xp.widest.dtype)
    assert_allclose(heights, expected, xp.tolerance)


@pytest.mark.parametrize("f", DENSITIES.values(), ids=DENSITIES)
@pytest.mark.parametrize("namespace", [np, jnp], ids=["numpy", "jax"])
def test_pickle_and_copy(namespace, f):
    f = f.to(namespace)
    for clone in (pickle.loads(pickle.dumps(f)), copy.deepcopy(f)):
        assert_array_equal(clone.pdf(x), f.pdf(x), strict=True)
        assert type(clone.pdf(x)) is type(f.pdf(x))


def test_a_pickle_remembers_column_names():
    f = pickle.loads(pickle.dumps(ka.kde(TABLE, support="simplex")))
    assert_array_equal(f.pdf(TABLE.iloc[:, ::-1]), ka.kde(X, support="simplex").pdf(X))


# Mixed libraries


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("name", ["data", "bandwidth", "weights", "queries", "new-weights"])
def test_jax_wins(name, dtype):
    given = {
        "data": COUNTS,
        "bandwidth": 2,
        "weights": COUNTS,
        "queries": COUNTS,
        "new-weights": COUNTS,
    }
    given[name] = jnp.asarray(given[name], dtype)
    f = ka.kde(given["data"], given["bandwidth"], weights=given["weights"])
    heights = f.replace(weights=given["new-weights"]).pdf(given["queries"])
    check(JAX32, heights, direct_1d(COUNTS, COUNTS, 2, COUNTS))
    assert not jax.config.jax_enable_x64


def test_a_list_of_jax_numbers():
    f = ka.kde([jnp.asarray(float(count)) for count in COUNTS], 2)
    check(JAX32, f.pdf(COUNTS), direct_1d(COUNTS, COUNTS, 2))


def test_the_default_tolerance_follows_the_type_computed_in():
    assert ka.kde(x).tolerance == 1e-9
    assert ka.kde(x).to(jnp).tolerance == 1e-4
    assert ka.kde(x, tolerance=1e-6).to(jnp).tolerance == 1e-6


TIMES = 1.7e9 + 64 * x + 0.3  # seconds, where float32 counts in steps of 128


@pytest.mark.parametrize(
    "build",
    [
        lambda: ka.kde(TIMES, 2).to(jnp),
        lambda: ka.kde(TIMES, jnp.asarray(2.0)),
        lambda: ka.kde(TIMES, 2, weights=jnp.ones(6)),
        lambda: ka.kde(TIMES, 2).replace(weights=jnp.ones(6)),
        lambda: ka.Mixture([ka.kde(TIMES, 2)], jnp.ones(1)),
    ],
    ids=["to", "bandwidth", "weights", "replace", "mixture"],
)
def test_unix_times_survive_float32(build):
    check(JAX32, build().pdf(TIMES + 1), direct_1d(TIMES + 1, TIMES, 2))


def test_unix_times_survive_in_rules_bounds_and_integers():
    start, queries = 1.7e9 + 1, TIMES - 3
    f = ka.kde(TIMES, weights=jnp.ones(6), support=(start, None))
    h = ka.kde(TIMES - start, support=(0, None)).bandwidth
    expected = direct_1d(queries, TIMES, h) + direct_1d(2 * start - queries, TIMES, h)
    check(JAX32, f.pdf(queries), expected * (queries >= start))
    whole = TIMES.astype(np.int32)
    check(JAX32, ka.kde(jnp.asarray(whole), 2).pdf(jnp.asarray(whole)), direct_1d(whole, whole, 2))


def test_repr(xp):
    f = ka.kde(xp.asarray(x), 0.25, support=(0, None))
    assert (
        repr(f)
        == "KDE(n=6, support=(0, inf), boundary='reflect', kernel='gaussian', bandwidth=0.25)"
    )
    assert repr(ka.Mixture([ka.Beta(xp.asarray(2), 0.5)])) == (
        "Mixture([Beta(a=2, b=0.5)], weights=[1])"
    )


def test_repr_of_a_large_batch_is_short():
    text = repr(ka.kde(uniform(500, 6, 3), 0.5, support="simplex"))
    assert text.startswith("KDE(batch=(500,), n=6, support=Simplex(measure='lebesgue')")
    assert len(text) < 200


# Errors


def edited(array, value, where=0):
    array = array.copy()
    array.flat[where] = value
    return array


NEGATIVE = {"support": (0, 1), "boundary": "negative-reflect"}

#: Faults in the values, which each library has to find for itself.
BAD_VALUES = {
    "2 missing or infinite": (edited(x, np.nan, [0, 1]), {}),
    "1 negative, missing or infinite weight": (x, {"weights": edited(W, -1)}),
    "2 negative, missing or infinite weight": (x, {"weights": edited(W, [np.nan, np.inf], [0, 1])}),
    "All weights are zero": (x, {"weights": 0 * W}),
    "constant data": (x, {"weights": edited(0 * W, 1)}),
    "constant data.*1 column": (xy * [1, 0], {}),
    "singular data": (np.c_[x, 1 - 2 * x], {}),
    "singular compositions": (np.c_[x, 2 * x, X[:, 1]], {"support": "simplex"}),
    "positive and finite, but 1 ": (xy, {"bandwidth": np.array([1, 0])}),
    "positive and finite, but 2 ": (xy, {"bandwidth": np.array([-1, np.nan])}),
    "bandwidth must be positive and finite": (xy, {"bandwidth": np.array([1, np.inf])}),
    "symmetric": (xy, {"covariance": np.array([[1, 0], [0.5, 1]])}),
    "positive definite": (xy, {"covariance": np.array([[1, 2], [2, 1]])}),
    "and positive definite": (xy, {"covariance": np.array([[-1, 0], [0, 1]])}),
    "must be finite": (xy, {"covariance": np.array([[1, np.nan], [np.nan, 1]])}),
    r"6 value\(s\) outside the support \(0, 1\).*percentages": (100 * x, {"support": (0, 1)}),
    "outside the support .* of column 1": (edited(xy, -1, 1), {"support": (0, 1)}),
    'map to infinity.*"reflect"': (edited(x, 1), {"support": (0, 1), "boundary": "logit"}),
    "on a bound.*map to infinity": (edited(x, 0), {"support": (0, None), "boundary": "log"}),
    "cancel their own mirror images": (edited(x, 0), NEGATIVE),
    "wider than the interval": (x, {"bandwidth": 0.5, "kernel": "biweight", **NEGATIVE}),
    "correlated with another": (xy, {"covariance": np.array([[2, 1], [1, 2]]) / 64, **NEGATIVE}),
    "mirror images of each query": (x, {"bandwidth": 1e9, "kernel": "biweight", "support": (0, 1)}),
    "1 negative part": (edited(X, -1), {"support": "simplex"}),
    "1 empty row": (edited(X, 0, [0, 1, 2]), {"support": "simplex"}),
    "2 zero.*no log-ratio": (edited(X, 0, [0, 4]), {"support": "simplex"}),
}


@without("jax64")
@pytest.mark.parametrize("cause", BAD_VALUES)
def test_bad_values(xp, cause):
    data, options = BAD_VALUES[cause]
    options = {k: xp.asarray(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    with pytest.raises(ValueError, match=cause):
        ka.kde(xp.asarray(data), **options)


def test_data_whose_range_overflows(xp):
    with pytest.raises(ValueError, match="overflows"):
        ka.kde(xp.asarray(np.finfo(xp.dtype).max * np.linspace(-1, 1, 6)), 1)


def test_new_weights_cannot_bring_back_a_missing_row(xp):
    f = ka.kde(xp.asarray(edited(x, np.nan)), 1, weights=edited(W, 0))
    for weights in (W, None):
        with pytest.raises(ValueError, match="bring back 1 missing"):
            f.replace(weights=weights)


def test_complex_data(xp):
    with pytest.raises(ValueError, match=r"real numbers.*complex"):
        ka.kde(xp.namespace.asarray([1j, 2]))


BATCH = uniform(2, 6, 2)
BAD_CALLS = [
    # Data
    ("single number", lambda: ka.kde(1.0)),
    ("empty", lambda: ka.kde([])),
    ("empty", lambda: ka.kde(np.empty((3, 0)))),
    ("empty", lambda: ka.kde(TABLE[[]])),
    ("differ in length", lambda: ka.kde([[1, 2], [3]])),
    ("differ in length", lambda: ka.kde([jnp.ones(2), jnp.ones(3)])),
    ("found text", lambda: ka.kde(["1", "2"])),
    ("column 'site'.*text", lambda: ka.kde(TABLE.assign(site="a"))),
    ("found a set", lambda: ka.kde({1, 2})),
    ("real numbers.*complex", lambda: ka.kde([None, np.complex64(1j)])),
    ("times.*seconds", lambda: ka.kde(pd.date_range("2020-01-01", periods=3))),
    ("names.*repeat", lambda: ka.kde(TABLE[["sand", "sand"]])),
    ("one for each observation", lambda: ka.kde(x, weights=W[1:])),
    ("one for each observation", lambda: ka.kde(x, weights=2)),
    ("one for each observation", lambda: ka.kde(x).replace(weights=W[:, None])),
    # Smoothing
    ("Unknown bandwidth.*'silverman'", lambda: ka.kde(x, "silvermann")),
    ("not both", lambda: ka.kde(x, 1, covariance=1)),
    ("full matrix goes in `covariance`", lambda: ka.kde(xy, np.eye(2))),
    (r"bandwidth has shape \(3,\)", lambda: ka.kde(xy, [1, 2, 3])),
    ("ambiguous", lambda: ka.kde(BATCH, [1, 2])),
    (r"covariance has shape \(2,\)", lambda: ka.kde(xy, covariance=[1, 2])),
    ("must return the KDE", lambda: ka.kde(x, lambda f: 0.1)),
    ("half_width", lambda: ka.naive(x, "silverman")),
    ("Unknown kernel.*'gaussian'", lambda: ka.kde(x, kernel="cosine")),
    ("neither rise nor go negative", lambda: ka.kernels.Polynomial("mine", (1, -2))),
    ("relative error", lambda: ka.kde(x, tolerance=-1)),
    ("relative error", lambda: ka.kde(x).replace(tolerance=np.nan)),
    ("wider than the interval", lambda: ka.kde(x, 0.5, **NEGATIVE).replace(kernel="biweight")),
    # Supports and boundaries
    ("lower bound first", lambda: ka.kde(x, support=(1, 0))),
    ("is empty", lambda: ka.kde(x, support=(1, 1))),
    ("Cannot read the support", lambda: ka.kde(x, support=(0, np.nan))),
    ("Cannot read the support", lambda: ka.kde(x, support="positive")),
    ("Cannot read the support", lambda: ka.kde(x, support=1)),
    ("Cannot read the support", lambda: ka.kde(x, support=(0, 1, 2))),
    ("Cannot read the support", lambda: ka.kde(xy, support=[(0, 1), "01"])),
    ("lists 1 axes, but the data has 2", lambda: ka.kde(xy, support=[(0, 1)])),
    ("lists 3 axes, but the data has 2", lambda: ka.kde(xy, support=[None] * 3)),
    ("lists 0 axes", lambda: ka.kde(x, support=[])),
    ("Unknown boundary.*'reflect'", lambda: ka.kde(x, support=(0, 1), boundary="mirror")),
    ("kdearray.Transform", lambda: ka.kde(x, support=(0, 1), boundary=stats.norm())),
    ("lists 1 methods", lambda: ka.kde(xy, support=(0, 1), boundary=["logit"])),
    ("needs a bound", lambda: ka.kde(x, boundary="log")),
    ("is for a half line.*'logit'", lambda: ka.kde(x, support=(0, 1), boundary="log")),
    ("is for an interval.*'log'", lambda: ka.kde(x, support=(0, None), boundary="probit")),
    ("has no logpdf", lambda: ka.Transform(stats.poisson(1))),
    ("median", lambda: ka.kde(x, support=(0, 1), boundary=ka.Transform(stats.t(-1)))),
    # The simplex
    ("Unknown measure", lambda: ka.Simplex("counting")),
    ("at least two parts", lambda: ka.kde(x, support="simplex")),
    ("Leave out `boundary`", lambda: ka.kde(X, support="simplex", boundary="log")),
    ("order of the parts", lambda: ka.kde(X, support="simplex", kernel="biweight")),
    ("order of the parts", lambda: ka.kde(X, [1, 2], support="simplex")),
    ("order of the parts", lambda: ka.naive(X, 1, support="simplex")),
    ("D - 1 log-ratio", lambda: ka.kde(X, covariance=np.eye(3), support="simplex")),
    # Queries
    ("2 column", lambda: ka.kde(xy).pdf(X)),
    ("2 column", lambda: ka.kde(xy).pdf(1.0)),
    ("Transpose", lambda: ka.kde(xy).pdf(xy.T)),
    ("3 column", lambda: ka.kde(X, support="simplex").pdf(xy)),
    (r"batch of shape \(2,\)", lambda: ka.kde(BATCH).pdf(uniform(3, 4, 2))),
    (r"lack the column\(s\) \['clay'\]", lambda: ka.kde(TABLE).pdf(TABLE[["sand", "silt"]])),
    ("queries.*text", lambda: ka.kde(x).pdf("1")),
]


@pytest.mark.parametrize(("cause", "call"), BAD_CALLS, ids=[cause for cause, _ in BAD_CALLS])
def test_bad_calls(cause, call):
    with pytest.raises(ValueError, match=cause):
        call()
