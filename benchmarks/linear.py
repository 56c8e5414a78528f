"""Large estimates in one to three dimensions, which take the linear-time engines."""

import functools

import jax
import jax.numpy as jnp
import kern
import numpy as np
from KDEpy import FFTKDE
from KDExpress import fft_kde1d
from scipy.linalg import helmert

import kdearray as ka

from . import peers
from .harness import Entry, Row, direct_pdf, met, relative_error

SLICE = 2_000


def draw(kind, shape, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "cauchy":
        return rng.standard_cauchy(shape)
    x = rng.normal(size=shape)
    if kind == "clustered":
        return x + 1000 * rng.integers(5, size=(*shape[:-1], 1))
    return np.round(2 * x) / 2 if kind == "rounded" else x


def interfaces(work, arrays, targets=None, jax_targets=None):
    """`work` through NumPy, eager JAX and jitted JAX."""
    on_jax, jitted = [jnp.asarray(array) for array in arrays], jax.jit(work)
    targets = targets or {"fastest": None}
    return [
        Entry("kdearray NumPy", lambda: work(*arrays), targets),
        Entry("kdearray JAX eager", lambda: work(*on_jax), jax_targets or targets),
        Entry("kdearray JAX jit", lambda: jitted(*on_jax), jax_targets or targets),
    ]


def line(kind, size=100_000, h=0.1):
    x, q = (
        draw(kind, (size, 1))[:, 0],
        draw("normal" if kind == "rounded" else kind, (size, 1), 1)[:, 0],
    )
    aims = (1000, 1) if kind == "normal" else (None, None)

    def nearby():
        return kern.ApproximateKernelDensity(h, cutoff=6).fit(x).evaluate(q[:SLICE])

    return Row(
        f"{size:,} × {size:,} in 1-D, {kind} data",
        [
            *interfaces(
                lambda x, q, h: ka.kde(x, h).pdf(q),
                (x, q, h),
                dict(zip(("kern-kde, cutoff 6", "KDEpy + interp"), aims, strict=True)),
            ),
            Entry("kern-kde, cutoff 6", nearby, share=SLICE / size),
            Entry("KDEpy + interp", lambda: np.interp(q, *FFTKDE(bw=h).fit(x).evaluate(1024))),
        ],
        relative_error(direct_pdf(x[:, None], q[:300, None], np.array([[h * h]]))),
    )


def direct_peers(x, q, covariance, factor=1.0):
    return [
        Entry(
            name,
            functools.partial(lambda f: f(x, q[:SLICE], covariance) * factor, peer),
            share=SLICE / len(q),
        )
        for name, peer in (("pykeops", peers.keops), ("kern-kde", peers.kern_direct))
    ]


def compositions(size=100_000):
    parts, queries = np.random.default_rng(0).dirichlet([2, 3, 5], size=(2, size))
    x, q = np.log(parts) @ helmert(3).T, np.log(queries) @ helmert(3).T
    covariance, jacobian = np.cov(x.T) * size ** (-1 / 3), 1 / (3**0.5 * queries.prod(axis=1))

    def work(parts, queries):
        return ka.kde(parts, "normal-reference", support="simplex").pdf(queries)

    return Row(
        f"{size:,} × {size:,} three-part compositions, normal reference rule",
        interfaces(work, (parts, queries), {"fastest": 100})
        + direct_peers(x, q, covariance, jacobian[:SLICE]),
        relative_error(direct_pdf(x, q[:300], covariance) * jacobian[:300]),
    )


def space(kind, dimension, tolerance, size=100_000):
    x, q = (
        draw(kind, (size, dimension)),
        draw("normal" if kind == "rounded" else kind, (size, dimension), 1),
    )
    covariance = (0.7 * np.eye(dimension) + 0.3) * size ** (-2 / (dimension + 4))

    def work(x, q, covariance):
        return ka.kde(x, covariance=covariance, tolerance=tolerance).pdf(q)

    target = 20 if (kind, dimension) == ("normal", 3) else None
    return Row(
        f"{size:,} × {size:,} in {dimension}-D, {kind} data, correlated, tolerance {tolerance}",
        interfaces(work, (x, q, covariance), {"fastest": target}) + direct_peers(x, q, covariance),
        relative_error(direct_pdf(x, q[:300], covariance)),
    )


def compact(size=100_000, h=0.1):
    x, q = draw("normal", (2, size))
    half_width = h * 5**0.5
    expected = np.array([np.mean(np.maximum(1 - ((p - x) / half_width) ** 2, 0)) for p in q[:300]])

    def nearby():
        return kern.ApproximateKernelDensity(half_width, "epanechnikov").fit(x).evaluate(q[:SLICE])

    return Row(
        f"{size:,} × {size:,} in 1-D, Epanechnikov kernel",
        [
            *interfaces(lambda x, q, h: ka.kde(x, h, kernel="epanechnikov").pdf(q), (x, q, h)),
            Entry("kern-kde", nearby, share=SLICE / size),
        ],
        relative_error(expected * 0.75 / half_width),
    )


def peak_error(expected, index):
    return lambda values: np.max(np.abs(values.ravel()[index] - expected)) / expected.max()


def grid(dimension, nodes, size=1_000_000, h=0.06):
    x = draw("normal", (size, dimension))
    axis = np.linspace(-6, 6, nodes)
    mesh = np.stack(np.meshgrid(*[axis] * dimension, indexing="ij"), axis=-1).reshape(-1, dimension)
    checked = np.argsort(np.sum(mesh**2, axis=1))[
        : 120 * 4 ** (2 * dimension - 1) : 4 ** (2 * dimension - 1)
    ]
    return Row(
        f"{size:,} points on {len(mesh):,} nodes in {dimension}-D; errors are shares of the peak",
        [
            *interfaces(
                lambda x, h: ka.kde(x, h).grid(nodes, (-6, 6))[1],
                (x, h),
                {"fastest": 2},
                {"fastest": None},
            ),
            Entry("KDEpy", lambda: FFTKDE(bw=h).fit(x).evaluate(mesh)),
        ],
        peak_error(direct_pdf(x, mesh[checked], h * h * np.eye(dimension)), checked),
    )


def batch(members=4096, size=1000, nodes=256):
    x = draw("normal", (members, size, 1))
    h = np.random.default_rng(1).uniform(0.15, 0.3, size=(members, 1))
    axis = np.linspace(-6, 6, nodes)
    express = jax.jit(jax.vmap(lambda x, h: fft_kde1d(jnp.asarray(axis), x[:, 0], bw=h[0])))
    x_jax, h_jax = jnp.asarray(x), jnp.asarray(h)
    expected = np.concatenate([direct_pdf(x[k], axis[:, None], h[k, None] ** 2) for k in range(8)])
    return Row(
        f"{members:,} estimates of {size:,} points on {nodes} nodes; errors are shares of the peak",
        [
            *interfaces(
                lambda x, h: ka.kde(x, h).grid(nodes, (-6, 6))[1],
                (x, h),
                {"KDEpy loop": 30},
                {"KDExpress vmap": 1},
            ),
            Entry(
                "KDEpy loop",
                lambda: [FFTKDE(bw=w[0]).fit(p).evaluate(axis) for p, w in zip(x, h, strict=True)],
            ),
            Entry("KDExpress vmap", lambda: express(x_jax, h_jax)),
        ],
        peak_error(expected, np.arange(expected.size)),
    )


def scaling():
    x, q = draw("normal", (2, 10_000_000))
    entries, notes = [], []

    def work(x, q):
        return ka.kde(x, x.size**-0.2).pdf(q)

    def verdict(small, large):
        growth, extra = (
            large.seconds / small.seconds,
            large.megabytes * 2**20 / (x.nbytes + q.nbytes),
        )
        return (
            f"{large.name}: {growth:.1f}× the time (target 12×: {met(growth <= 12)}), "
            f"{extra:.1f}× the input in memory (target 4×: {met(extra < 4)})"
        )

    tenth = len(x) // 10
    for small, large in zip(
        interfaces(work, (x[:tenth], q[:tenth])), interfaces(work, (x, q)), strict=True
    ):
        small.name, large.name = f"{small.name}, 1e6", f"{large.name}, 1e7"
        entries += [small, large]
        notes.append(functools.partial(verdict, small, large))
    errors = {
        size: relative_error(direct_pdf(x[:size, None], q[:20, None], np.array([[size**-0.4]])))
        for size in (tenth, len(x))
    }
    return Row("1e6 × 1e6 and 1e7 × 1e7 in 1-D", entries, lambda v: errors[v.size](v), notes)


KINDS = ("normal", "cauchy", "clustered", "rounded")
ROWS = {
    **{f"line-{kind}": functools.partial(line, kind) for kind in KINDS},
    "line-compact": compact,
    "line-scaling": scaling,
    "simplex": compositions,
    **{f"2d-{kind}": functools.partial(space, kind, 2, 1e-9) for kind in KINDS},
    **{f"3d-{kind}": functools.partial(space, kind, 3, 1e-4) for kind in KINDS},
    "grid-1d": functools.partial(grid, 1, 1024),
    "grid-2d": functools.partial(grid, 2, 256, h=0.1),
    "grid-batch": batch,
}
