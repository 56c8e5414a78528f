"""Data in a Dask array gives the answers of the same data in memory, in a few passes."""

import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import kdearray as ka

SIZE, CHUNKS = 30_000, 10
rng = np.random.default_rng(8)
NORMAL, SHARES = rng.normal(size=(SIZE, 5)), rng.beta(2, 3, SIZE)
LINE, PARTS = NORMAL[:, 0], rng.dirichlet([2, 3, 4], SIZE)
# Whole chunks are absent.
WEIGHTS = np.where(np.arange(SIZE) < 7000, 0, rng.uniform(size=SIZE))
PADDED = np.where(WEIGHTS[:, None] > 0, NORMAL[:, :2], np.nan)

# The data, the options, and the most passes that a fit may take.
CASES = {
    "given": (LINE, {"bandwidth": 0.2}, 1),
    "default": (LINE, {}, 3),
    "sorted": (np.sort(LINE), {}, 3),
    "float32": (LINE.astype(np.float32), {}, 3),
    "unix-times": (LINE + 1.7e9, {}, 3),
    "integers": (np.round(10 * LINE).astype(int), {}, 5),
    "heavy-tails": (rng.standard_t(2, SIZE), {}, 8),
    "rule": (LINE, {"bandwidth": "silverman"}, 5),
    "compact": (LINE, {"kernel": "epanechnikov"}, 3),
    "weights": (LINE, {"weights": WEIGHTS}, 3),
    "reflect": (SHARES, {"support": (0, 1)}, 3),
    "negative": (SHARES, {"support": (0, 1), "boundary": "negative-reflect"}, 3),
    "probit": (SHARES, {"support": (0, 1), "boundary": "probit"}, 3),
    "periodic": (SHARES, {"support": ka.Periodic(0, 1)}, 6),
    "batch": (NORMAL.T[:2, :, None], {}, 3),
    "2-d": (NORMAL[:, :2], {}, 9),
    "2-d-padded": (PADDED, {"weights": WEIGHTS}, 11),
    "5-d": (NORMAL, {}, 5),
    "simplex": (PARTS, {"support": "simplex"}, 5),
    "zeros": (np.where(PARTS < 0.01, 0, PARTS), {"support": ka.Simplex(zeros="replace")}, 8),
}


def counted(data):
    """The data in chunks, and a list that grows with each one that is read."""
    reads = []

    def read(block):
        reads.append(None)
        return block

    chunks = {-min(data.ndim, 2): SIZE // CHUNKS}
    return da.from_array(data).rechunk(chunks).map_blocks(read, meta=data), reads


@pytest.mark.parametrize(("data", "options", "passes"), CASES.values(), ids=CASES)
def test_agrees_with_data_in_memory(data, options, passes):
    lazy, reads = counted(data)
    f, expected = ka.kde(lazy, **options), ka.kde(data, **options)
    assert len(reads) < (passes + 1) * CHUNKS
    assert_allclose(f.covariance, expected.covariance, rtol=f.tolerance)

    reads.clear()
    queries = np.nan_to_num(data[..., -40:, :] if data.ndim > 1 else data[-40:])
    queries = np.concatenate([queries, queries + 30], axis=-min(data.ndim, 2))
    logs, exact = f.logpdf(queries), expected.replace(tolerance=0).logpdf(queries)
    assert len(reads) <= (2 if options.get("boundary") == "negative-reflect" else 1) * CHUNKS + 1
    assert logs.dtype == exact.dtype
    assert_allclose(logs, exact, rtol=f.tolerance, atol=f.tolerance)
    if f.dimension < 3:
        (axes, values), (same, exact) = f.grid(40), expected.grid(40, tolerance=f.tolerance)
        assert_allclose(axes, same, rtol=1e-6)
        assert_allclose(values, exact, rtol=0, atol=1e-3 * exact.max())


def test_takes_uneven_empty_and_unknown_chunks_and_lazy_weights():
    data, weights = da.from_array(LINE, chunks=((5, 0, 1, SIZE - 6),)), da.from_array(WEIGHTS, 999)
    f, expected = ka.kde(data, weights=weights), ka.kde(LINE, weights=WEIGHTS)
    assert_allclose(f.pdf(data[:5]), expected.pdf(LINE[:5]), rtol=1e-8)
    assert_allclose(ka.kde(data[data > 1]).bandwidth, ka.kde(LINE[LINE > 1]).bandwidth)


def test_normalises_the_linear_correction():
    lazy, options = da.from_array(SHARES, 10_000), {"support": (0, 1), "boundary": "linear"}
    queries = np.linspace(0, 1, 9)
    assert_allclose(ka.kde(lazy, **options).pdf(queries), ka.kde(SHARES, **options).pdf(queries))


def test_pickles_and_gives_its_data_back():
    f = pickle.loads(pickle.dumps(ka.kde(da.from_array(LINE, 999), 0.3)))
    assert_allclose(f.cdf(0.2), ka.kde(LINE, 0.3).cdf(0.2), rtol=1e-9)
    assert_allclose(f.data.compute(), LINE)


def test_counts_faults_in_all_chunks():
    data = da.from_array(np.where(np.arange(100) % 10 == 0, np.nan, SHARES[:100]), 7)
    with pytest.raises(ValueError, match="has 10 missing"):
        ka.kde(data)
    with pytest.raises(ValueError, match=rf"has {np.sum(SHARES > 0.9)} value\(s\) outside"):
        ka.kde(da.from_array(SHARES, 999), support=(0, 0.9))
    with pytest.raises(ValueError, match="weights have shape"):
        ka.kde(data, weights=[1, 2])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ka.kde(x).sample(3, 0),
        lambda x: ka.kde(x).loo_logpdf(),
        lambda x: ka.kde(x).modes(),
        lambda x: ka.kde(x).band([0.5]),
        lambda x: ka.kde(x).level(0.5),
        lambda x: ka.kde(x, "likelihood-cv"),
        lambda x: ka.kde(x, adaptive=True),
        lambda x: ka.kde(x, kernel="beta").pdf(0.5),
        ka.estimate,
    ],
)
def test_refuses_what_needs_all_rows_at_once(call):
    with pytest.raises(ValueError, match=r"Dask array.*data\.compute"):
        call(da.from_array(SHARES, 10_000))


def test_holds_only_a_few_chunks_at_a_time():
    data = da.random.default_rng(0).normal(size=2**24, chunks=2**18)
    with dask.config.set(scheduler="synchronous"):
        tracemalloc.start()
        height = ka.kde(data).pdf(0.0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < data.nbytes / 4
    assert height == pytest.approx((2 * np.pi) ** -0.5, rel=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_runs_on_a_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=2, **options):
        for name in ("default", "integers", "probit", "2-d-padded", "simplex"):
            data, given, _ = CASES[name]
            f, expected = ka.kde(da.from_array(data, 10_000), **given), ka.kde(data, **given)
            assert_allclose(f.pdf(data[-9:]), expected.pdf(data[-9:]), rtol=1e-8)
            assert_allclose(f.grid(20)[1], expected.grid(20)[1], rtol=1e-3, atol=1e-3)
