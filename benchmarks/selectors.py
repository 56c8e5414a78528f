"""Choosing the bandwidth. An error here is the distance from the peer's or the best answer."""

import functools
import shutil
import subprocess
import tempfile
import warnings

import numpy as np
from KDEpy.bw_selection import improved_sheather_jones
from kernelsmooth import KernelDensity
from statsmodels.nonparametric.kernel_density import KDEMultivariate

import kdearray as ka

from .harness import Entry, Row, met
from .linear import interfaces


def lumpy(size, dimension):
    rng = np.random.default_rng(dimension)
    x = rng.normal(size=(size, dimension)) + 3 * rng.integers(2, size=(size, 1))
    return x * np.arange(1, dimension + 1)


def select(name):
    return lambda x: ka.kde(x, name).covariance


def sheather_jones(size=1_000_000):
    x = np.random.default_rng(0).normal(size=(size, 1))
    best = (4 / 3 / size) ** 0.2
    return Row(
        f"Sheather-Jones, n = {size:,}; errors are against AMISE's optimum for the true density",
        [
            *interfaces(select("sheather-jones"), (x,), {"fastest": 2}),
            Entry("KDEpy ISJ", lambda: improved_sheather_jones(x) ** 2),
        ],
        lambda variance: abs(np.sqrt(variance).item() / best - 1),
    )


def likelihood(dimension, peer, target, size=2_000):
    x = lumpy(size, dimension)

    def loss(covariance):
        f = ka.kde(x, covariance=np.reshape(covariance, (dimension, dimension)), tolerance=0)
        return ka.bandwidth.likelihood_loss(f)

    def kernelsmooth():
        model = KernelDensity("mlcv").fit(x)
        return (np.ravel(model.L) * model.bandwidth) ** 2

    def statsmodels():
        with warnings.catch_warnings(action="ignore"):
            return np.diag(KDEMultivariate(x, "c" * dimension, bw="cv_ml").bw ** 2)

    ours = loss(select("likelihood-cv")(x))
    return Row(
        f"likelihood CV, n = {size:,} in {dimension}-D; errors are the loss above kdearray's",
        [
            *interfaces(select("likelihood-cv"), (x,), {"fastest": target}),
            Entry(peer, {"kernelsmooth": kernelsmooth, "statsmodels": statsmodels}[peer]),
        ],
        lambda covariance: loss(covariance) - ours,
    )


def r_plug_in(x):
    """R's matrix, and the best of its own timings, which leave out starting R."""
    program = (
        "x <- as.matrix(read.table(commandArgs(TRUE)[1])); loadNamespace('ks') -> unused;"
        "t <- min(replicate(3, system.time(H <<- ks::Hpi(x, pilot='unconstr'))[3]));"
        "d <- min(replicate(3, system.time(ks::Hpi(x))[3])); cat(min(t, d), H)"
    )
    with tempfile.NamedTemporaryFile("w") as file:
        np.savetxt(file.name, x)
        done = subprocess.run(["Rscript", "-e", program, file.name], capture_output=True, text=True)
    numbers = np.array(done.stdout.split(), float)
    return (numbers[1:].reshape(2, 2), numbers[0]) if done.returncode == 0 else None


def plug_in(size=1_000):
    x = lumpy(size, 2)
    entries = interfaces(select("plug-in"), (x,), {"fastest": 20})
    title = f"full plug-in, n = {size:,} in 2-D"
    if not (shutil.which("Rscript") and (found := r_plug_in(x))):
        return Row(title, entries, lambda _: np.nan, ["skipped the peer: R with ks is absent"])
    matrix, seconds = found
    peer = Entry("R ks::Hpi", lambda: matrix, times=[seconds], timed_elsewhere=True)
    return Row(
        f"{title}; errors are against R's, whose time is the better of two pilots",
        [*entries, peer],
        lambda covariance: np.max(np.abs(covariance / matrix - 1)),
    )


def scaling(name, size, dimension):
    x, entries, notes = lumpy(size, dimension), [], []

    def verdict(small, large):
        growth = large.seconds / small.seconds
        return f"{large.name}: {growth:.1f}× the time (target 12×: {met(growth <= 12)})"

    pairs = zip(*(interfaces(select(name), (y,)) for y in (x[: size // 10], x)), strict=True)
    for small, large in pairs:
        small.name += ", 1/10"
        entries += [small, large]
        notes.append(functools.partial(verdict, small, large))
    return Row(
        f"{name} at n = {size:,} and a tenth, {dimension}-D", entries, lambda _: np.nan, notes
    )


ROWS = {
    "select-sheather-jones": sheather_jones,
    "select-likelihood-1d": functools.partial(likelihood, 1, "kernelsmooth", 10),
    "select-likelihood-3d": functools.partial(likelihood, 3, "statsmodels", 50),
    "select-plug-in": plug_in,
    "select-scaling-likelihood": functools.partial(scaling, "likelihood-cv", 10**6, 1),
    "select-scaling-least-squares": functools.partial(scaling, "least-squares-cv", 10**6, 1),
    "select-scaling-plug-in": functools.partial(scaling, "plug-in", 10**5, 2),
}
