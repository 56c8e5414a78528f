"""`estimate`, beside getdist in one dimension and R's plug-in on the simplex."""

import logging
import shutil

import getdist
import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import kdearray as ka

from .harness import Entry, Row, quickest
from .queries import heading, line
from .selectors import r_plug_in


def ours(x, q, support, targets):
    def run(x, q):
        return ka.estimate(x, support).pdf(q)

    moved, jitted = (jnp.asarray(x), jnp.asarray(q)), jax.jit(run)
    return [
        Entry("kdearray NumPy", lambda: run(x, q), targets),
        Entry("kdearray JAX eager", lambda: run(*moved), targets),
        Entry("kdearray JAX jit", lambda: jitted(*moved), targets),
    ]


def on_line(size, target):
    truth = stats.weibull_min(1.4)
    x, q = truth.rvs(size, random_state=size), truth.ppf((np.arange(1000) + 0.5) / 1000)
    getdist.chains.print_load_details = False
    logging.disable(logging.WARNING)
    options = {"samples": x, "names": ["x"], "ranges": {"x": (0, None)}}
    surveyed = getdist.MCSamples(**options)

    def theirs(samples):
        samples.density1D.clear()
        return samples.get1DDensity("x").normalize().Prob(q)

    peers = [
        Entry("getdist", lambda: theirs(getdist.MCSamples(**options))),
        # A second call finds the data's ranges and effective size in a cache.
        Entry("getdist, again", lambda: theirs(surveyed)),
    ]
    targets = {"getdist": target, "getdist, again": None}
    return Row(
        f"{size:,} points on a half line; the error is the total variation from the truth",
        [*ours(x, q, (0, None), targets), *peers],
        lambda values: np.maximum(1 - values / truth.pdf(q), 0).mean(),
    )


def three_parts(size):
    rng = np.random.default_rng(size)
    return rng.permutation(
        np.r_[rng.dirichlet([6, 2, 3], size // 2), rng.dirichlet([2, 5, 9], size // 2)]
    )


def on_simplex(size=1000):
    x = three_parts(size)
    entries, notes = ours(x, x[:100], "simplex", {"fastest": 2}), []
    if shutil.which("Rscript") and (found := r_plug_in(ka.simplex.ilr(x))):
        entries.append(Entry("R ks::Hpi", lambda: found[0], times=[found[1]], timed_elsewhere=True))
    else:
        notes.append("skipped the peer: R with ks is absent")
    return Row(f"{size:,} three-part rows", entries, lambda _: np.nan, notes)


def growth():
    heading("estimate on three parts, over its time at a tenth of the size")
    before = None
    for size in (1000, 10_000, 100_000, 1_000_000):
        x = three_parts(size)
        times = quickest([entry.run for entry in ours(x, x[:100], "simplex", {})])
        line(f"{size:,}", times, before, before and 12)
        before = times


ROWS = {
    "estimate-1e3": lambda: on_line(1000, 0.1),
    "estimate-1e6": lambda: on_line(1_000_000, 1),
    "estimate-simplex": on_simplex,
}
REPORTS = {"estimate-growth": growth}
