"""A default fit, `pdf` and `grid` for more points than memory holds. It caps its own process."""

import resource
import time

import dask.array as da
import numpy as np
from scipy import stats

import kdearray as ka

SIZE, CHUNK, CAP = 10**9, 4_000_000, 2 * 10**9


def main():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    reads = []

    def read(block):
        reads.append(None)
        return block

    source = da.random.default_rng(0).standard_normal(SIZE, chunks=CHUNK)
    data, queries = source.map_blocks(read, meta=np.empty(0)), np.linspace(-3, 3, 1000)

    def timed(name, work):
        reads.clear()
        start, result = time.perf_counter(), work()
        seconds, passes = time.perf_counter() - start, len(reads) / data.npartitions
        print(f"  {name:24}{seconds:8.1f} s{passes:5.0f} pass(es)", flush=True)
        return result

    print(f"\ndask: {SIZE:.0e} normal points ({data.nbytes / 1e9:g} GB) under {CAP / 1e9:g} GB")
    timed("making the data alone", lambda: data.sum().compute())
    f = timed("default bandwidth", lambda: ka.kde(data))
    heights = timed("pdf on 1,000 queries", lambda: f.pdf(queries))
    (nodes,), values = timed("grid of 1,024 nodes", lambda: f.grid(1024, (-4, 4)))
    h = float(f.bandwidth)
    exact = np.mean([stats.norm.pdf(queries[0], b.compute(), h).mean() for b in source.blocks])
    print(f"  bandwidth {h:.5f}, where AMISE's is {(4 / 3 / SIZE) ** 0.2:.5f}")
    print(f"  error of pdf against the direct sum, at -3: {abs(heights[0] / exact - 1):.0e}")
    print(f"  grid's distance from the truth: {np.abs(values - stats.norm.pdf(nodes)).max():.0e}")
    print(f"  peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
