"""Redo the classical experiments of kernel density estimation: save figures and print errors.

python docs/classical_experiments.py [--output FOLDER] [--repeats N]
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, stats

import kdearray as ka

HERE = Path(__file__).parent
N = 100
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#d0d0d0"
UNIT = np.linspace(0, 1, 501)


@dataclass(frozen=True)
class Result:
    """An estimator's integrated squared error on each simulated sample."""

    errors: np.ndarray
    bandwidth: float | None = None
    exact_mise: float | None = None


Table = dict[str, Result]
Estimator = Callable[[np.ndarray, float], ka.KDE]


def plain(x: np.ndarray, bandwidth: float) -> ka.KDE:
    return ka.kde(x, bandwidth)


def negative_reflection(x: np.ndarray, bandwidth: float) -> ka.KDE:
    return ka.kde(x, bandwidth, support=(0, None), boundary="negative-reflect")


def probit(x: np.ndarray, bandwidth: float) -> ka.KDE:
    return ka.kde(x, bandwidth, support=(0, 1), boundary="probit")


def score(estimator: Estimator, samples: np.ndarray, truth: Any, bandwidth: float) -> Result:
    """Samples of shape (repeats, n, 1) are fitted and scored as one batch."""
    errors = ka.theory.ise(estimator(samples, bandwidth), truth)
    exact = ka.theory.mise(truth, n=N, bandwidth=bandwidth) if estimator is plain else None
    return Result(errors, bandwidth, exact)


def score_at_best(estimator: Estimator, samples: np.ndarray, truth: Any) -> Result:
    """At the bandwidth of least MISE: exact for the plain estimator, and else on these samples."""

    def mean_error(bandwidth: float) -> float:
        return score(estimator, samples, truth, bandwidth).errors.mean()

    if estimator is plain:
        best = ka.theory.optimal_bandwidth(truth, n=N, criterion="mise")
    else:
        best = optimize.minimize_scalar(mean_error, bounds=(0.05, 0.6), options={"xatol": 2e-3}).x
    return score(estimator, samples, truth, best)


def read(file: str, column: str) -> np.ndarray:
    table = np.genfromtxt(HERE / "data" / file, delimiter=",", names=True, usecols=column)
    return table[column]


def panels(*titles: str, xlabel: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    axes = figure.subplots(1, len(titles), sharex=True, sharey=True, squeeze=False)[0]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize=11)
        ax.set_xlabel(xlabel)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("density")
    return figure, axes


def save(figure: Figure, path: Path) -> None:
    figure.axes[0].set_ylim(bottom=0)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def draw_simulation(
    batches: dict[str, ka.Density], truth: Any, x: np.ndarray, xlabel: str = "x"
) -> Figure:
    """A panel for each estimator, with its first few estimates and the mean of them all."""
    figure, axes = panels(*batches, xlabel=xlabel)
    for ax, batch in zip(axes, batches.values(), strict=True):
        curves = batch.pdf(x[None, :, None])
        first, *_ = ax.plot(x, curves[:8].T, color=BLUE, alpha=0.25, linewidth=0.8)
        first.set_label("single estimates")
        ax.plot(x, curves.mean(axis=0), color=BLUE, linewidth=2, label="mean estimate")
        ax.plot(x, truth.pdf(x), color="black", linestyle="--", linewidth=1.2, label="truth")
    return figure


def chick_weights(output: Path) -> None:
    weights, x = read("chickwts.csv", "weight"), np.linspace(60, 480, 2000)
    titles = "Histogram from 100 g", "Histogram from 75 g", "Naive, half-width 25 g"
    figure, axes = panels(*titles, xlabel="chick weight (g)")
    for ax, origin in zip(axes, (100, 75), strict=False):
        ax.hist(weights, np.arange(origin, 476, 50), density=True, color=GREY, edgecolor="white")
    axes[2].plot(x, ka.naive(weights, 25).pdf(x), color=BLUE, linewidth=1)
    save(figure, output / "chick_weights.png")


def old_faithful(output: Path) -> None:
    eruptions, x = read("faithful.csv", "eruptions"), np.linspace(0, 7, 2000)
    widths = 0.25, 0.5, 0.75
    figure, axes = panels(*(f"h = {h}" for h in widths), xlabel="eruption length (min)")
    for ax, h in zip(axes, widths, strict=True):
        boxes = ka.naive(eruptions, h).pdf(x)
        ax.plot(x, boxes, color=ORANGE, linewidth=0.8, label="naive, half-width h")
        ax.plot(x, plain(eruptions, h).pdf(x), color=BLUE, label="Gaussian, standard deviation h")
    save(figure, output / "old_faithful.png")

    few = eruptions[:10]
    figure, axes = panels(*(f"h = {h}" for h in widths), xlabel="eruption length (min)")
    for ax, h in zip(axes, widths, strict=True):
        bumps = plain(few[:, None, None], h).pdf(x) / len(few)  # a batch of one-point estimates
        ax.plot(x, bumps.T, color=ORANGE, linewidth=0.8)[0].set_label("one bump for each eruption")
        ax.plot(x, plain(few, h).pdf(x), color=BLUE, label="their sum")
    save(figure, output / "bumps.png")


def gamma(output: Path, repeats: int) -> Table:
    truth, h = stats.gamma(3, scale=1 / 2), 0.25
    samples = truth.rvs((repeats, N, 1), random_state=np.random.default_rng(1))
    batches = {
        f"Plain, h = {h}": plain(samples, h),
        f"Negative reflection, h = {h}": negative_reflection(samples, h),
    }
    save(draw_simulation(batches, truth, np.linspace(-0.75, 5, 500)), output / "gamma.png")
    return {
        "plain": score(plain, samples, truth, h),
        "negative reflection": score(negative_reflection, samples, truth, h),
    }


def beta(output: Path, repeats: int) -> Table:
    truth, h = stats.beta(2, 2), 0.3
    samples = truth.rvs((repeats, N, 1), random_state=np.random.default_rng(2))
    fit = ka.Beta.fit(samples, method="moments")
    table = {
        "plain": score(plain, samples, truth, h),
        "probit": score(probit, samples, truth, h),
        "plain at its best": score_at_best(plain, samples, truth),
        "probit at its best": score_at_best(probit, samples, truth),
        "moment fit": Result(ka.theory.ise(fit, truth)),
    }
    best = table["plain at its best"].bandwidth
    batches = {
        f"Plain, h = {h}": plain(samples, h),
        f"Plain, h = {best:.3f}": plain(samples, best),
        f"Probit, h = {h}": probit(samples, h),
        "Moment fit": fit,
    }
    save(draw_simulation(batches, truth, np.linspace(-0.4, 1.4, 451)), output / "beta.png")
    return table


def beta_mixture(output: Path, repeats: int) -> Table:
    truth, h = ka.Mixture([ka.Beta(6, 2), ka.Beta(2, 6)]), 0.3
    random, shape = np.random.default_rng(3), (repeats, N, 1)
    upper = random.beta(6, 2, shape)
    samples = np.where(random.random(shape) < 0.5, upper, 1 - upper)
    fit = ka.Beta.fit(samples, method="moments")
    batches = {f"Probit, h = {h}": probit(samples, h), "Moment fit": fit}
    figure = draw_simulation(batches, truth, UNIT[1:-1])
    figure.axes[0].set_ylim(top=2.2)  # some moment fits have poles
    save(figure, output / "beta_mixture.png")
    return {
        "probit": score(probit, samples, truth, h),
        "probit at its best": score_at_best(probit, samples, truth),
        "moment fit": Result(ka.theory.ise(fit, truth)),
        "its limit, Beta(1, 1)": Result(np.array([ka.theory.ise(ka.Beta(1, 1), truth)])),
    }


def old_houses(output: Path) -> None:
    share = read("boston_shares.csv", "built_before_1940")
    fit, estimate = ka.Beta.fit(share, method="moments"), ka.kde(share, support=(0, 1))
    title = f"{len(share)} Boston census tracts, {np.sum(share == 1)} of them at exactly 1"
    figure, (ax,) = panels(title, xlabel="share of homes built before 1940")
    ax.hist(share, np.linspace(0, 1, 21), density=True, color=GREY, edgecolor="white")
    ax.plot(UNIT, fit.pdf(UNIT), color=ORANGE, label=f"moment fit, Beta({fit.a:.2f}, {fit.b:.2f})")
    ax.plot(UNIT, estimate.pdf(UNIT), color=BLUE, label=f"reflected, h = {estimate.bandwidth:.3f}")
    unbounded = plain(share, estimate.bandwidth)
    x = np.linspace(-0.1, 1.25, 500)
    ax.plot(x, unbounded.pdf(x), color=GREEN, linestyle="--", label="plain, same h")
    ax.set_ylim(top=6)  # the moment fit has a pole at 1
    save(figure, output / "old_houses.png")


def markdown(table: Table) -> str:
    def number(value: float | None, digits: int) -> str:
        return "" if value is None else f"{value:.{digits}f}"

    lines = ["| Estimator | h | Mean ISE | Standard error | Exact MISE |", "|---|---|---|---|---|"]
    for name, result in table.items():
        errors = result.errors
        spread = errors.std(ddof=1) / math.sqrt(len(errors)) if len(errors) > 1 else None
        cells = number(result.bandwidth, 3), number(errors.mean(), 5), number(spread, 5)
        lines.append(f"| {' | '.join([name, *cells, number(result.exact_mise, 5)])} |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> dict[str, Table]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=HERE / "figures", help="folder for figures")
    parser.add_argument("--repeats", type=int, default=1000, help="samples in each simulation")
    options = parser.parse_args(arguments)
    if options.repeats < 2:
        parser.error("a standard error needs --repeats of 2 or more")
    options.output.mkdir(parents=True, exist_ok=True)

    for draw in (chick_weights, old_faithful, old_houses):
        draw(options.output)
    tables = {
        "Gamma(3, rate 2)": gamma(options.output, options.repeats),
        "Beta(2, 2)": beta(options.output, options.repeats),
        "Beta(6, 2) and Beta(2, 6)": beta_mixture(options.output, options.repeats),
    }
    for truth, table in tables.items():
        print(f"{truth}: {options.repeats} samples of {N}\n\n{markdown(table)}\n")
    return tables


if __name__ == "__main__":
    main()
