"""Work that takes the direct sum: many dimensions, or few points."""

import jax
import jax.numpy as jnp
import jax.scipy.stats
import numpy as np
from scipy import stats

import kdearray as ka

from . import peers
from .harness import Entry, Row, direct_pdf, met, relative_error


def correlated_normal(size, dimension):
    rng = np.random.default_rng(dimension)
    return rng.normal(size=(2, size, dimension)) @ rng.normal(size=(dimension, dimension))


def many_dimensions(size=10_000, dimension=5, on_numpy=3, on_jax=2):
    x, q = correlated_normal(size, dimension)
    x_jax, q_jax = jnp.asarray(x), jnp.asarray(q)

    def covariance():
        return np.cov(x.T) * (4 / (dimension + 2) / size) ** (2 / (dimension + 4))

    ours = jax.jit(lambda x, q: ka.kde(x).pdf(q))
    theirs = jax.jit(lambda x, q: jax.scipy.stats.gaussian_kde(x.T, "silverman").pdf(q.T))
    return Row(
        f"{size:,} × {size:,} in {dimension}-D, normal reference rule",
        [
            Entry("kdearray NumPy", lambda: ka.kde(x).pdf(q), {"SciPy": on_numpy}),
            Entry("kdearray JAX eager", lambda: ka.kde(x_jax).pdf(q_jax), {"fastest": on_jax}),
            Entry("kdearray JAX jit", lambda: ours(x_jax, q_jax), {"fastest": on_jax}),
            Entry("SciPy", lambda: stats.gaussian_kde(x.T, "silverman")(q.T)),
            Entry("jax.scipy", lambda: theirs(x_jax, q_jax)),
            Entry("pykeops", lambda: peers.keops(x, q, covariance())),
            Entry("kern-kde", lambda: peers.kern_direct(x, q, covariance())),
        ],
        relative_error(direct_pdf(x, q[:200], covariance())),
    )


def gradient(size=5_000, dimension=5, factor=0.4):
    x, q = correlated_normal(size, dimension)
    arguments = factor, jnp.asarray(x), jnp.asarray(q)

    @jax.grad
    def ours(factor, x, q):
        return ka.kde(x, covariance=factor**2 * jnp.cov(x.T)).logpdf(q).mean()

    @jax.grad
    def theirs(factor, x, q):
        return jax.scipy.stats.gaussian_kde(x.T, factor).logpdf(q.T).mean()

    x_white, q_white, _ = peers.whitened(x, q, factor**2 * np.cov(x.T))
    squares = (np.sum((point - x_white) ** 2, axis=1) for point in q_white)
    mean_square = np.mean([np.average(s, weights=np.exp((s.min() - s) / 2)) for s in squares])

    large = jax.ShapeDtypeStruct((20_000, dimension), jnp.float64)
    analysis = jax.jit(ours).lower(factor, large, large).compile().memory_analysis()
    megabytes = analysis.temp_size_in_bytes / 1e6
    ours_jit, theirs_jit = jax.jit(ours), jax.jit(theirs)
    return Row(
        f"gradient of mean logpdf in the bandwidth, {size:,} × {size:,} in {dimension}-D",
        [
            Entry("kdearray JAX eager", lambda: ours(*arguments), {"fastest": 10}),
            Entry("kdearray JAX jit", lambda: ours_jit(*arguments), {"fastest": 10}),
            Entry("jax.scipy", lambda: theirs_jit(*arguments)),
        ],
        lambda value: abs(value * factor / (mean_square - dimension) - 1),
        [f"temporaries at 20,000²: {megabytes:.0f} MB (target 100: {met(megabytes < 100)})"],
    )


def small(size=100):
    x, q = np.random.default_rng(size).normal(size=(2, size))
    x_jax, q_jax = jnp.asarray(x), jnp.asarray(q)
    bandwidth = float(ka.kde(x, "silverman").bandwidth)
    # SciPy's rules differ from R's, so it is given the factor, which only saves it time.
    factor = bandwidth / x.std(ddof=1)
    ours = jax.jit(lambda x, q: ka.kde(x, "silverman").pdf(q))
    return Row(
        f"{size:,} × {size:,} in 1-D, Silverman's rule",
        [
            Entry("kdearray NumPy", lambda: ka.kde(x, "silverman").pdf(q), {"SciPy": 1.5}),
            Entry("kdearray JAX eager", lambda: ka.kde(x_jax, "silverman").pdf(q_jax)),
            Entry("kdearray JAX jit", lambda: ours(x_jax, q_jax)),
            Entry("SciPy", lambda: stats.gaussian_kde(x, factor)(q)),
        ],
        relative_error(direct_pdf(x[:, None], q[:, None], np.array([[bandwidth**2]]))),
    )


ROWS = {
    "direct-5d": many_dimensions,
    "direct-12d": lambda: many_dimensions(3_000, 12, None, None),
    "direct-gradient": gradient,
    "direct-small": small,
}
