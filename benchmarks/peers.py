"""Other libraries, called so that they compute the same estimate as ours."""

import kern
import numpy as np


def whitened(x, q, covariance):
    """Data and queries for a peer that takes no covariance, and the factor to undo it."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    return x @ whitener.T, q @ whitener.T, np.linalg.det(whitener)


def keops(x, q, covariance):
    from pykeops.numpy import LazyTensor  # here, as importing it starts a compiler

    x, q, factor = whitened(x, q, 2 * covariance)
    squares = LazyTensor(q[:, None, :]).sqdist(LazyTensor(x[None, :, :]))
    return (-squares).exp().sum(1)[:, 0] * factor / len(x) / np.pi ** (x.shape[1] / 2)


def kern_direct(x, q, covariance):
    x, q, factor = whitened(x, q, covariance)
    return kern.MultivariateKernelDensity(bandwidth=1.0).fit(x).evaluate(q) * factor
