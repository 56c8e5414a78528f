"""The methods of a fitted estimate, each beside `pdf` on as many queries or beside a peer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats
from statsmodels.nonparametric import kernels_asymmetric

import kdearray as ka

from .harness import met, quickest

INTERFACES = ("NumPy", "JAX eager", "JAX jit")
METHODS = {
    "plain": {},
    "reflect": {"support": (0, 1)},
    "linear": {"support": (0, 1), "boundary": "linear"},
    "epanechnikov": {"kernel": "epanechnikov"},
    "beta": {"kernel": "beta"},
    "adaptive": {"adaptive": True},
}


def through_each(method, f, *arguments):
    """One call for each interface. The second argument of `method` may be traced."""
    moved = (f.to(jnp), *map(jnp.asarray, arguments))
    return [
        functools.partial(method, f, *arguments),
        functools.partial(method, *moved),
        functools.partial(jax.jit(method), *moved),
    ]


def line(title, times, against=None, most=None):
    cells = [f"{1e3 * seconds:10.4g} ms" for seconds in times]
    if against is not None:
        ratios = np.divide(times, against)
        cells = [f"{cell} {ratio:7.2f}×" for cell, ratio in zip(cells, ratios, strict=True)]
    verdict = "" if most is None else f"  (at most {most:g}×: {met(max(ratios) <= most)})"
    print(f"  {title:26}" + "".join(f"{cell:24}" for cell in cells) + verdict)


def heading(title):
    print(f"\n{title}\n  {'':26}" + "".join(f"{name:>13}{'':11}" for name in INTERFACES))


def tails(size):
    heading(f"{size:,} points and as many queries, over the time of pdf")
    rng = np.random.default_rng(size)
    (x, q), p = rng.beta(2, 4, size=(2, size)), rng.random(size)
    for name, options in METHODS.items():
        # These take every pair, and adaptive ones do so in the fit too.
        count = min(size, 2000) if name in ("beta", "adaptive") else size
        f = ka.kde(x[:20_000] if name == "adaptive" else x, **options)
        calls = [
            *through_each(lambda f, q: f.pdf(q), f, q[:count]),
            *through_each(lambda f, q: f.cdf(q), f, q[:count]),
            *through_each(lambda f, p: f.ppf(p), f, p[:count]),
        ]
        pdf, cdf, ppf = np.reshape(quickest(calls), (3, 3))
        line(f"{name}: pdf", pdf)
        line("  cdf", cdf, pdf, 2)
        line(f"  ppf, error {np.abs(f.cdf(f.ppf(p[:count])) - p[:count]).max():.0e}", ppf, pdf, 10)


def draws(size):
    heading(f"{size:,} draws from {size:,} points, over the time of SciPy's resample")
    rng = np.random.default_rng(size)
    for dimension, weights in ((1, None), (1, rng.random(size)), (3, None)):
        x = rng.normal(size=(size, dimension))
        f, peer = ka.kde(x, "scott", weights=weights), stats.gaussian_kde(x.T, weights=weights)
        calls = through_each(lambda f: f.sample(size, 0), f)[:2]
        calls.append(
            functools.partial(
                jax.jit(lambda f, key: f.sample(size, key)), f.to(jnp), jax.random.key(0)
            )
        )
        *ours, theirs = quickest([*calls, functools.partial(peer.resample, size, 0)])
        line(f"{dimension}-D" + ", weighted" * (weights is not None), ours, theirs, 1)


def summaries(size):
    heading(f"Other methods on {size:,} points, reflected in the unit interval or square")
    x = np.random.default_rng(size).beta(2, 4, size=(size, 2))
    one, two, q = ka.kde(x[:, 0], support=(0, 1)), ka.kde(x, support=(0, 1)), x[:, 1]
    methods = {
        "probability": (lambda f, q: f.probability(q / 2, q), one, q),
        "derivative": (lambda f, q: f.derivative(q), one, q),
        "mean": (lambda f: f.mean(), one),
        "cov": (lambda f: f.cov(), one),
        "entropy": (lambda f: f.entropy(), one),
        "level": (lambda f: f.level(0.5), one),
        "band, 512 queries": (lambda f, q: f.band(q)[0], one, q[:512]),
        "2-D cdf, one query": (lambda f, q: f.cdf(q), two, x[0]),
        "2-D cov": (lambda f: f.cov(), two),
        "2-D level": (lambda f: f.level(0.5), two),
        "2-D marginal, pdf": (lambda f, q: f.marginal(0).pdf(q), two, q),
        "2-D conditional, pdf": (lambda f, q: f.conditional({0: 0.3}).pdf(q), two, q),
    }
    for name, (method, *arguments) in methods.items():
        line(name, quickest(through_each(method, *arguments)))
    for name, f, method in (
        ("modes", one, "modes"),
        ("hdi", one, "hdi"),
        ("2-D modes", two, "modes"),
    ):
        line(name, quickest([getattr(f, method), getattr(f.to(jnp), method)]))


def asymmetric(size, count=1000):
    heading(
        f"Fit and pdf, {size:,} × {count:,}, over the time of the direct Gaussian sum or the peer"
    )
    x = np.random.default_rng(size).beta(1.5, 4, size=size)
    q, h = np.linspace(0.001, 0.999, count), float(ka.kde(x, kernel="beta").bandwidth)

    def calls(**options):
        def run(x, q):
            return ka.kde(x, h, **options).pdf(q)

        moved = jnp.asarray(x), jnp.asarray(q)
        return [
            functools.partial(run, x, q),
            *(functools.partial(g, *moved) for g in (run, jax.jit(run))),
        ]

    for kernel in ("beta", "gamma"):
        few = min(count, 10**7 // size)
        peer = functools.partial(
            kernels_asymmetric.pdf_kernel_asym, q[:few], x, h * h, kernel, batch_size=size // 100
        )
        *times, theirs = quickest([*calls(kernel=kernel), *calls(tolerance=0), peer])
        # The peer does not normalise, so compare shapes.
        ratios = ka.kde(x, h, kernel=kernel).pdf(q[:few]) / peer()
        line(f"{kernel}, error {np.ptp(ratios):.0e}", times[:3], times[3:], 1.5)
        line("  pdf_kernel_asym", times[:3], theirs * count / few, 0.2)


def coverage(repeats=200, size=500):
    print(f"\nHow often 95% bands hold the true density, in {repeats} samples of {size}")
    bimodal = ka.kde([-1.0, 1.0], 2 / 3)
    cases = {
        "normal": (stats.norm(), {}),
        "two normals": (bimodal, {}),
        "exponential, reflect": (stats.expon(), {"support": (0, None)}),
        "exponential, linear": (stats.expon(), {"support": (0, None), "boundary": "linear"}),
        "beta(2, 5), logit": (stats.beta(2, 5), {"support": (0, 1), "boundary": "logit"}),
    }
    for name, (truth, options) in cases.items():
        rng, q = np.random.default_rng(0), truth.ppf(special.expit(np.linspace(-3.9, 3.9, 40)))
        heights, each, together = truth.pdf(q), [], []
        for seed in range(repeats):
            f = ka.kde(truth.ppf(rng.random(size)), **options)
            for hits, simultaneous in ((each, False), (together, True)):
                lower, upper = f.band(q, simultaneous=simultaneous, seed=seed)
                hits.append((lower <= heights) & (heights <= upper))
        rates = np.mean(each, axis=0)
        print(
            f"  {name:24}pointwise: mean {rates.mean():.3f}, least {rates.min():.3f}; "
            f"simultaneous {np.all(together, axis=1).mean():.3f}"
        )


REPORTS = {
    f"{report.__name__}-1e{power}": functools.partial(report, 10**power)
    for report in (tails, draws, summaries, asymmetric)
    for power in (3, 6)
} | {"coverage": coverage}
