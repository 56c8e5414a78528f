"""How close `estimate` comes to known densities, and how well it predicts real rows."""

import argparse
import contextlib
import io
import logging
import zlib
from pathlib import Path

import getdist
import numpy as np
import pandas as pd
from scipy import stats

import kdearray as ka

from .truths import SUPPORTS, cases

DATA = Path(__file__).parents[1] / "docs" / "data"
SIZES, POINTS, FOLDS = (100, 1000), 2000, 10
LINES = ("line", "half-line", "interval")
#: File, columns and support. For a simplex, None is every column that is not in `NOT_PARTS`.
TABLES = [
    ("faithful", "eruptions", None),
    ("faithful", "waiting", None),
    ("galaxies", "velocity", None),
    ("chickwts", "weight", (0, None)),
    ("rivers", "length", (0, None)),
    ("arctic_lake", "depth", (0, None)),
    ("hydrochem", "NO3", (0, None)),
    ("swiss", "catholic", (0, 1)),
    ("swiss", "agriculture", (0, 1)),
    ("boston_shares", "built_before_1940", (0, 1)),
    ("faithful", ["eruptions", "waiting"], None),
    ("skye", None, "simplex"),
    ("arctic_lake", None, "simplex"),
    ("glacial", None, "simplex"),
    ("forensic_glass", None, "simplex"),
    ("hydrochem", None, "simplex"),
]
NOT_PARTS = ["depth", "Count", "RI", "type", "Code", "Site", "Location", "River", "Date"]


def estimate(x, q, support):
    return ka.estimate(x, support).logpdf(q)


def default_kde(x, q, support):
    return ka.kde(x, support=support).logpdf(q)


def plug_in(x, q, support):
    return ka.kde(x, "plug-in", support=support).logpdf(q)


def with_getdist(x, q, support):
    with contextlib.redirect_stdout(io.StringIO()), np.errstate(divide="ignore"):
        samples = getdist.MCSamples(samples=x, names=["x"], ranges=support and {"x": support})
        return np.log(np.maximum(samples.get1DDensity("x").normalize().Prob(q), 0))


def with_scipy(x, q, support):
    return stats.gaussian_kde(x.T).logpdf(q.T)


def distances(truth, n, support, fits, repeats, rng):
    """Each fit's mean total variation, which is E[(1 - estimate / truth)+] under the truth."""
    found = []
    for _ in range(repeats):
        x, q = truth.rvs(n, random_state=rng), truth.rvs(POINTS, random_state=rng)
        heights = truth.pdf(q)
        found.append([np.maximum(1 - np.exp(fit(x, q, support)) / heights, 0) for fit in fits])
    return np.mean(found, axis=(0, 2))


def report_known(family, repeats):
    line = family in LINES
    peers = {"getdist": with_getdist, "kde": default_kde} if line else {"plug-in": plug_in}
    fits, repeats = [estimate, *peers.values()], repeats or (20 if line else 8)
    print(f"\n{family}: total variation of estimate, and its ratio to {' and '.join(peers)}")
    print(f"  {'':26}" + "".join(f"{f'n = {n:,}':>{9 + 6 * len(peers)}}" for n in SIZES))
    ratios = []
    for name, truth in cases(family).items():
        rng = np.random.default_rng(zlib.crc32(f"{family} {name}".encode()))
        errors = np.array(
            [distances(truth, n, SUPPORTS[family], fits, repeats, rng) for n in SIZES]
        )
        ratios.append(errors[:, :1] / errors[:, 1:])
        print(_line(name, [f"{error:.4f}" for error in errors[:, 0]], ratios[-1]), flush=True)
    print(_line("geometric mean", ["", ""], stats.gmean(ratios)))
    print(_line("median", ["", ""], np.median(ratios, axis=0)))
    print(_line("worst", ["", ""], np.max(ratios, axis=0)))


def _line(name, errors, ratios):
    return f"  {name:26}" + "".join(
        f"{error:>9}" + "".join(f"{ratio:6.2f}" for ratio in row)
        for error, row in zip(errors, ratios, strict=True)
    )


def held_out(x, support, fit):
    """Each row's log density under a fit to the other folds."""
    fold, logs = np.random.default_rng(0).permutation(len(x)) % FOLDS, np.empty(len(x))
    for k in range(FOLDS):
        logs[fold == k] = fit(x[fold != k], x[fold == k], support)
    return logs


def report_real():
    print(f"\nreal: {FOLDS}-fold held-out log-likelihood per row, and estimate's lead ± its error")
    for file, columns, support in TABLES:
        table = pd.read_csv(DATA / f"{file}.csv")
        table = table[columns] if columns else table.drop(columns=NOT_PARTS, errors="ignore")
        x, peers = table.to_numpy(float), {"kde": default_kde}
        if support == "simplex":
            # Every fit gets the same rows, so that none is scored on its own policy for zeros.
            x = x / x.sum(axis=1, keepdims=True)
            x = np.where(x > 0, x, 0.65 * np.where(x > 0, x, 1).min(axis=0))
        else:
            peers |= {"getdist": with_getdist} if support else {"SciPy": with_scipy}
        ours = held_out(x, support, estimate)
        name = f"{file}, " + (columns if x.ndim == 1 else f"{x.shape[1]} columns")
        text = f"  {name:34}{len(x):4} rows  estimate {ours.mean():8.3f}"
        for peer, fit in peers.items():
            logs = held_out(x, support, fit)
            text += f"  {peer:>7} {logs.mean():8.3f}"
            if np.isfinite(logs).all():
                text += f" ({np.mean(ours - logs):+.3f} ± {stats.sem(ours - logs):.3f})"
        print(text, flush=True)


def main():
    names = [*SUPPORTS, "real"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--family", choices=names, action="append", help="run only this one")
    parser.add_argument("--repeats", type=int, help="samples for each density and size")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # getdist warns whenever its bandwidth search falls back
    for family in options.family or names:
        if family == "real":
            report_real()
        else:
            report_known(family, options.repeats)


if __name__ == "__main__":
    main()
