"""Three real data sets, on NumPy and on JAX. Usage: python docs/quickstart.py [picture.png]"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import mpltern  # noqa: F401 (adds the ternary projection)
import numpy as np

import kdearray as ka


def load(name, columns):
    path = Path(__file__).parent / "data" / f"{name}.csv"
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=columns)


def widened(fit, factor):
    return fit.replace(covariance=factor**2 * fit.covariance)


@jax.jit
def tuned_factor(fit, held_out):
    """Scale the bandwidth by gradient ascent on the likelihood of held-out points."""

    def likelihood(log_factor):
        return widened(fit, jnp.exp(log_factor)).logpdf(held_out).mean()

    def step(_, log_factor):
        return log_factor + 0.3 * jax.grad(likelihood)(log_factor)

    return jnp.exp(jax.lax.fori_loop(0, 100, step, 0.0))


def estimate(name, data, **options):
    """An estimate by rule on NumPy, and one on JAX with that bandwidth tuned by gradient."""
    shuffled = jnp.asarray(np.random.default_rng(0).permutation(data))
    half, held_out = ka.kde(shuffled[::2], "silverman", **options), shuffled[1::2]
    factor = tuned_factor(half, held_out)
    before, after = (f.logpdf(held_out).mean() for f in (half, widened(half, factor)))
    print(f"{name}: bandwidth × {factor:.2f}, held-out log-likelihood {before:.3f} to {after:.3f}")
    by_rule = ka.kde(data, "silverman", **options)
    return by_rule, widened(by_rule.to(jnp), factor)


def draw_curves(ax, data, points, by_rule, tuned):
    ax.hist(data, bins=25, density=True, color="0.88")
    ax.plot(points, by_rule.pdf(points), label="by rule, NumPy")
    ax.plot(points, tuned.pdf(points), label="tuned, JAX")
    ax.legend(frameon=False)


figure = plt.figure(figsize=(13, 4), layout="constrained")
left, middle, right = figure.subfigures(1, 3)

minutes = load("faithful", 0)
ax = left.add_subplot(title="Old Faithful", xlabel="eruption, minutes", ylabel="density")
draw_curves(ax, minutes, np.linspace(1, 6, 400), *estimate("Old Faithful", minutes))

# 43 tracts have a share of exactly one. Reflection keeps their mass inside.
share = load("boston_shares", 0)
ax = middle.add_subplot(title="Boston tracts", xlabel="share of homes built before 1940")
draw_curves(ax, share, np.linspace(0, 1, 400), *estimate("Boston", share, support=(0, 1)))

# The rows are percentages that add up to about 100. Only their proportions matter.
sediment = load("arctic_lake", (0, 1, 2))
_, tuned = estimate("Arctic Lake", sediment, support=ka.Simplex(measure="aitchison"))
mesh = np.array([(i, j, 150 - i - j) for i in range(151) for j in range(151 - i)]) / 150
ax = right.add_subplot(projection="ternary")
ax.tricontourf(*mesh.T, tuned.pdf(mesh), levels=10, cmap="Blues")
ax.scatter(*sediment.T, s=8, color="black")
ax.set(tlabel="sand", llabel="silt", rlabel="clay", title="Arctic Lake, tuned, Aitchison measure")

picture = sys.argv[1] if len(sys.argv) > 1 else "quickstart.png"
figure.savefig(picture, dpi=80)
print(f"Saved {picture}")
