"""KeOps, and jax.scipy and `torch.cdist` in blocks, since all pairs would not fit on a GPU.

The kernel's covariance is `factor` squared times that of the data. With `log`, a function returns
the log density by log-sum-exp. Without it, the sum is the faster plain one.
"""

import functools
import math

import jax
import torch
from jax.scipy.stats import gaussian_kde


def _split_blocks(q, block):
    return q.reshape(-1, block, q.shape[-1]).mT


@functools.partial(jax.jit, static_argnames=("block", "log"))
def evaluate_jax(x, q, factor, block, log):
    kde = gaussian_kde(x.T, factor)
    return jax.lax.map(kde.logpdf if log else kde.pdf, _split_blocks(q, block)).ravel()


@functools.partial(jax.jit, static_argnames="block")
def differentiate_jax(x, q, factor, block):
    """The derivative of the mean log density in `factor`."""
    gradient = jax.grad(lambda factor, q: gaussian_kde(x.T, factor).logpdf(q).mean())
    return jax.lax.map(functools.partial(gradient, factor), _split_blocks(q, block)).mean()


@functools.partial(jax.jit, static_argnames="block")
def evaluate_jax_batch(x, q, factor, block):
    def evaluate(pair):
        return gaussian_kde(pair[0].T, factor).pdf(pair[1].T)

    return jax.lax.map(evaluate, (x, q), batch_size=block)


def _whiten(x, q, factor):
    """Points whose squared distance is minus the exponent, and the log of the normaliser."""
    size, dimension = x.shape[-2:]
    mean = x.mean(dim=-2, keepdim=True)
    x, q = x - mean, q - mean
    constant = -math.log(size) - dimension / 2 * math.log(math.pi)
    if dimension == 1:
        inverse = 1 / (2**0.5 * factor * x.std(dim=-2, keepdim=True))
        return x * inverse, q * inverse, inverse[..., 0].log() + constant
    whitener = torch.linalg.inv(torch.linalg.cholesky(2 * factor**2 / (size - 1) * (x.mT @ x)))
    log_determinant = whitener.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1, keepdim=True)
    return x @ whitener.mT, q @ whitener.mT, log_determinant + constant


def _sum_cdist(x, q, log):
    exponents = torch.cdist(q, x).square_().neg_()
    return exponents.logsumexp(dim=-1) if log else exponents.exp_().sum(dim=-1)


def _normalise(sums, log_normaliser, log):
    return sums + log_normaliser if log else sums * log_normaliser.exp()


def evaluate_cdist(x, q, factor, block, log):
    x, q, log_normaliser = _whiten(x, q, factor)
    sums = torch.cat([_sum_cdist(x, queries, log) for queries in q.split(block)])
    return _normalise(sums, log_normaliser, log)


def differentiate_cdist(x, q, factor, block):
    x, q, _ = _whiten(x, q, 1.0)
    factor = factor.detach().requires_grad_()
    for queries in q.split(block):
        log_sums = torch.logsumexp(torch.cdist(queries, x).square_() * -(factor**-2), dim=-1)
        (log_sums - x.shape[-1] * factor.log()).sum().backward()
    return factor.grad / len(q)


def evaluate_cdist_batch(x, q, factor, block):
    x, q, log_normaliser = _whiten(x, q, factor)
    blocks = zip(x.split(block), q.split(block), strict=True)
    return _normalise(
        torch.cat([_sum_cdist(*pair, False) for pair in blocks]), log_normaliser, False
    )


def _build_distances(x, q):
    from pykeops.torch import LazyTensor

    return LazyTensor(q[..., :, None, :]).sqdist(LazyTensor(x[..., None, :, :]))


def evaluate_keops(x, q, factor, log):
    """For one estimate or a batch."""
    x, q, log_normaliser = _whiten(x, q, factor)
    exponents, axis = -_build_distances(x, q), x.ndim - 1
    sums = exponents.logsumexp(axis) if log else exponents.exp().sum(axis)
    return _normalise(sums[..., 0], log_normaliser, log)


def differentiate_keops(x, q, factor):
    x, q, _ = _whiten(x, q, 1.0)
    factor = factor.detach().requires_grad_()
    log_sums = (_build_distances(x, q) * -(factor[None] ** -2)).logsumexp(1)
    return torch.autograd.grad(log_sums.mean() - x.shape[-1] * factor.log(), factor)[0]
