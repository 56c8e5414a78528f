"""The targets for a GPU, in float32. Each timing covers fitting and evaluating."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch

import kdearray as ka

from . import gpu_peers as peers
from .harness import Entry, met

SIZE = 100_000
PAIRS_A_SECOND = 1e12
LINEAR_SECONDS = 0.05
TWICE = {"fastest": 2}
RULE = "normal-reference"
CHECKED_QUERY_COUNT = 1_000


def sample_correlated(size, dimension):
    """Data and queries, conditioned well enough for the peers to factor them in float32."""
    rng = np.random.default_rng(dimension)
    mixing = np.eye(dimension) + 0.3 * rng.normal(size=(dimension, dimension)) / dimension**0.5
    return (rng.normal(size=(2, size, dimension)) @ mixing).astype(np.float32)


def compute_rule_factor(size, dimension):
    return (4 / (dimension + 2) / size) ** (1 / (dimension + 4))


def compute_logpdf(setting, x, q, covariance=None):
    """The definition in float64, at the rule's covariance by default."""
    x, q = (array.double() for array in setting.to_torch(x, q))
    if covariance is None:
        covariance = compute_rule_factor(*x.shape) ** 2 * torch.atleast_2d(x.T.cov())
    whitener = torch.linalg.inv(torch.linalg.cholesky(covariance.double()))
    x, blocks = x @ whitener.T, (q @ whitener.T).split(max(2**25 // len(x), 1))
    log_sums = torch.cat([(-0.5 * torch.cdist(block, x) ** 2).logsumexp(-1) for block in blocks])
    constant = np.log(len(x)) + x.shape[1] / 2 * np.log(2 * np.pi)
    return (log_sums + whitener.logdet() - constant).numpy(force=True)


def measure_error(expected, log):
    """The largest relative error of the first densities, where a `pdf` does not underflow."""
    is_compared = log | (expected > -80)

    def measure(values):
        values = values.ravel()[: len(expected)][is_compared]
        return np.max(np.abs((values if log else np.log(values)) - expected[is_compared]))

    return measure


def build_keops_entries(setting, function, *arguments):
    run = setting.synchronise(function, *arguments)
    return [Entry("KeOps", run)] if setting.device == "cuda" else []


def build_direct_row(setting, dimension):
    x, q = sample_correlated(setting.scale_size(SIZE), dimension)
    # In many dimensions the density underflows. In few, the default engine would not be direct.
    log = dimension > 3
    options, targets = ({}, TWICE) if log else ({"tolerance": 0}, {"fastest": 1})
    ours = setting.build_entries(
        lambda x, q: getattr(ka.kde(x, RULE, **options), "logpdf" if log else "pdf")(q),
        (x, q),
        targets,
    )
    on_jax, on_torch = setting.to_jax(x, q), setting.to_torch(x, q)
    factor, block = compute_rule_factor(*x.shape), setting.scale_size(2_000)

    def describe_rate(entry):
        rate = len(x) * len(q) / entry.seconds
        verdict = "" if log else f" (target {PAIRS_A_SECOND:.0e}: {met(rate >= PAIRS_A_SECOND)})"
        return f"{entry.name}: {rate:.2e} pairs a second{verdict}"

    by_cdist = setting.synchronise(peers.evaluate_cdist, *on_torch, factor, block, log)
    return setting.build_row(
        f"the direct sum, {len(x):,} × {len(q):,} in {dimension}-D",
        [
            *ours,
            *build_keops_entries(setting, peers.evaluate_keops, *on_torch, factor, log),
            Entry("jax.scipy", lambda: peers.evaluate_jax(*on_jax, factor, block // 2, log)),
            Entry("torch.cdist", by_cdist),
        ],
        measure_error(compute_logpdf(setting, x, q[:CHECKED_QUERY_COUNT]), log),
        [functools.partial(describe_rate, entry) for entry in ours],
    )


def build_gradient_row(setting, dimension):
    x, q = sample_correlated(setting.scale_size(SIZE), dimension)
    # At the rule's own factor the gradient is near zero, and its relative error would say little.
    factor = np.array(1.5 * compute_rule_factor(*x.shape), np.float32)
    on_jax, on_torch = setting.to_jax(x, q, factor), setting.to_torch(x, q, factor)
    block = setting.scale_size(1_000)

    def score(x, q, factor, cov):
        return ka.kde(x, covariance=factor**2 * cov(x.T)).logpdf(q).mean()

    def differentiate(x, q, factor):
        if not torch.is_tensor(x):
            with jax.default_matmul_precision("highest"):
                return jax.grad(score, 2)(x, q, factor, jnp.cov)
        factor = factor.detach().requires_grad_()
        return torch.autograd.grad(score(x, q, factor, torch.cov), factor)[0]

    expected = peers.differentiate_cdist(*(a.double() for a in on_torch), block // 2).item()
    # The gradient of jax.scipy stores the difference of every pair on every axis.
    jax_block = block if dimension <= 16 else block // 10
    return setting.build_row(
        f"gradient of mean logpdf in the bandwidth, {len(x):,}² in {dimension}-D",
        [
            *setting.build_entries(differentiate, (x, q, factor), TWICE, cupy=False),
            *build_keops_entries(setting, peers.differentiate_keops, *on_torch),
            Entry("jax.scipy", lambda: peers.differentiate_jax(*on_jax, jax_block)),
            Entry("torch.cdist", setting.synchronise(peers.differentiate_cdist, *on_torch, block)),
        ],
        lambda value: abs(value / expected - 1),
    )


def build_batch_row(setting, size=1_000, query_count=256):
    rng, batch_size = np.random.default_rng(0), setting.scale_size(10_000)
    x, q = (rng.standard_normal((batch_size, n, 1), np.float32) for n in (size, query_count))
    on_jax, on_torch = setting.to_jax(x, q), setting.to_torch(x, q)
    factor, block = compute_rule_factor(size, 1), setting.scale_size(2_000)
    expected = np.concatenate([compute_logpdf(setting, x[k], q[k]) for k in range(10)])
    by_cdist = setting.synchronise(peers.evaluate_cdist_batch, *on_torch, factor, block)
    return setting.build_row(
        f"{batch_size:,} estimates of {size:,} × {query_count} in 1-D",
        [
            *setting.build_entries(lambda x, q: ka.kde(x, RULE).pdf(q), (x, q), TWICE),
            *build_keops_entries(setting, peers.evaluate_keops, *on_torch, factor, False),
            Entry("jax.scipy", lambda: peers.evaluate_jax_batch(*on_jax, factor, block)),
            Entry("torch.cdist", by_cdist),
        ],
        measure_error(expected, log=False),
    )


def build_default_row(setting, size, dimension):
    x, q = sample_correlated(setting.scale_size(size), dimension)
    entries = setting.build_entries(lambda x, q: ka.kde(x).pdf(q), (x, q), {})
    # Selected in float64, so that the error includes that of the bandwidth.
    covariance = setting.to_torch(ka.kde(x.astype(float)).covariance)[0]

    def describe_time(entry):
        verdict = met(entry.seconds <= LINEAR_SECONDS)
        return f"{entry.name}: target {1e3 * LINEAR_SECONDS:.0f} ms: {verdict}"

    return setting.build_row(
        f"default kde, {len(x):,} × {len(q):,} in {dimension}-D",
        entries,
        measure_error(compute_logpdf(setting, x, q[:CHECKED_QUERY_COUNT], covariance), log=False),
        [functools.partial(describe_time, entry) for entry in entries],
    )


ROWS = {
    **{
        f"direct-{d}d": functools.partial(build_direct_row, dimension=d) for d in (1, 2, 3, 16, 128)
    },
    **{f"gradient-{d}d": functools.partial(build_gradient_row, dimension=d) for d in (3, 16, 128)},
    "batch": build_batch_row,
    "default-1d": functools.partial(build_default_row, size=10_000_000, dimension=1),
    "default-2d": functools.partial(build_default_row, size=1_000_000, dimension=2),
}
