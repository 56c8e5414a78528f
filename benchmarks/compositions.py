"""The Dirichlet kernel, and a default estimate on a ternary grid."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import kdearray as ka

from .harness import Entry, Row, met, quickest
from .queries import heading, line


def dirichlet_logpdf(x, q, b):
    alpha = 1 + x / b
    constant = special.gammaln(alpha.sum(axis=1)) - special.gammaln(alpha).sum(axis=1)
    return special.logsumexp(np.log(q) @ (alpha - 1).T + constant, axis=1) - np.log(len(x))


def dirichlet_kernel(size=10_000, parts=10):
    heading(
        f"Fit and logpdf, {size:,} × {size:,} in {parts} parts, over the Gaussian kernel's time"
    )
    rng = np.random.default_rng(parts)
    x = rng.dirichlet(np.linspace(2, 6, parts), size)
    for kind, b in ((np.float64, 1e-2), (np.float64, 1e-4), (np.float32, 1e-2), (np.float32, 1e-4)):
        rows, q = x.astype(kind), ka.simplex.closure(rng.gamma(1 + x / b)).astype(kind)

        def calls(kernel, bandwidth, rows=rows, q=q):
            def run(rows, q):
                return ka.kde(rows, bandwidth, kernel=kernel, support="simplex").logpdf(q)

            moved = jnp.asarray(rows), jnp.asarray(q)
            return [
                functools.partial(run, rows, q),
                *(functools.partial(g, *moved) for g in (run, jax.jit(run))),
            ]

        # At the centre of the simplex, these two kernels are equally wide.
        ours = calls("dirichlet", b**0.5)
        times = quickest([*ours, *calls("gaussian", (parts * b) ** 0.5)])
        closed = (ka.simplex.closure(each.astype(float)) for each in (rows, q[:300]))
        expected = dirichlet_logpdf(*closed, float(kind(b**0.5)) ** 2)
        error = max(np.abs(np.asarray(call())[:300] - expected).max() for call in ours)
        line(f"{kind.__name__}, b = {b:g}", times[:3], times[3:], 1.5)
        print(f"    error {error:.0e}: {met(error < (1e-9 if kind is np.float64 else 1e-4))}")


def ternary(size=1_000_000, nodes=256):
    rng = np.random.default_rng(3)
    x = np.r_[rng.dirichlet([6, 2, 3], size // 2), rng.dirichlet([2, 5, 9], size // 2)]
    a, b = np.meshgrid(*[np.linspace(0, 1, nodes)] * 2, indexing="ij")
    inside = (a > 0) & (b > 0) & (a + b < 1 - 1e-9)
    points, x_jax = np.c_[a[inside], b[inside], (1 - a - b)[inside]], jnp.asarray(x)
    few = points[:: len(points) // 100]
    exact = ka.kde(x, support="simplex", tolerance=0).pdf(few)

    def ours(x):
        return ka.kde(x, support="simplex").grid(nodes, (0, 1))[1]

    def error(values):
        if values.ndim == 1:  # SciPy has its own bandwidth
            return np.nan
        return np.abs(values[inside][:: len(points) // 100] - exact).max() / values.max()

    jitted, target = jax.jit(ours), {"SciPy": 100}
    return Row(
        f"default fit and a ternary grid of {len(points):,} nodes, {size:,} three-part rows",
        [
            Entry("kdearray NumPy", lambda: ours(x), target),
            Entry("kdearray JAX eager", lambda: ours(x_jax), target),
            Entry("kdearray JAX jit", lambda: jitted(x_jax), target),
            Entry(
                "SciPy",
                lambda: stats.gaussian_kde(ka.simplex.ilr(x).T)(ka.simplex.ilr(few).T),
                share=len(few) / len(points),
            ),
        ],
        error,
    )


ROWS = {"ternary": ternary}
REPORTS = {"dirichlet-kernel": dirichlet_kernel}
