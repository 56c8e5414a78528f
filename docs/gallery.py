"""The pictures in plots.md. Usage: python docs/gallery.py [folder]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import kdearray as ka

DOCS = Path(__file__).parent
AITCHISON = ka.Simplex(measure="aitchison")


def load(name):
    return pd.read_csv(DOCS / "data" / f"{name}.csv")


def row_of(*titles):
    figure = plt.figure(figsize=(4.2 * len(titles), 4), layout="constrained")
    return [figure.add_subplot(1, len(titles), k + 1, title=t) for k, t in enumerate(titles)]


def curves():
    left, middle, right = row_of("Old Faithful", "Chick weights by feed", "Boston tracts")
    ka.kde(load("faithful")["eruptions"]).plot(left, histogram=True, rug=True, band=True)
    for feed in ["horsebean", "soybean", "sunflower"]:
        weights = load("chickwts").query("feed == @feed")["weight"]
        ka.kde(weights, "scott").plot(middle, label=feed, fill=True, rug=True)
    share = load("boston_shares")["built_before_1940"]
    ka.kde(share, support=(0, 1), atoms=True).plot(right, histogram=True)


def contours():
    figure = plt.figure(figsize=(9, 4.2), layout="constrained")
    ka.kde(load("faithful")).plot(
        figure.add_subplot(121, title="Old Faithful"), points=True, fill=True
    )
    rng = np.random.default_rng(0)
    wind = np.r_[rng.normal((10, 9), (30, 2), (200, 2)), rng.normal((220, 6), (20, 1.3), (100, 2))]
    polar = figure.add_subplot(122, projection="polar")
    polar.set_title("Simulated wind", y=1.08)
    polar.set(theta_zero_location="N", theta_direction=-1, rlabel_position=112)
    ka.kde(wind, [14, 0.9], support=[ka.Periodic(0, 360), (0, None)]).plot(polar, fill=True)


def corner():
    rivers = load("hydrochem").groupby("River")
    for name in ["Anoia", "UpperLLobregat"]:
        logs = np.log10(rivers.get_group(name)[["Na", "Ca", "SO4"]]).add_prefix("log₁₀ ")
        ka.kde(logs, "normal-reference").plot(label=name, levels=[0.5, 0.9], fill=True)


def ternary():
    left, middle, right = row_of("Arctic Lake", "Glass, zoomed", "Glass, with zeros")
    lake = load("arctic_lake")[["sand", "silt", "clay"]]
    ka.kde(lake, "normal-reference", support=AITCHISON).plot(left, fill=True)
    glass = load("forensic_glass").groupby("type")
    for kind, name in [("WinF", "window"), ("Head", "headlamp")]:
        f = ka.kde(glass.get_group(kind)[["Na", "Ca", "Al"]], "normal-reference", support="simplex")
        f.plot(middle, label=name, levels=[0.5, 0.9], zoom=True)
    oxides = load("forensic_glass")[["Mg", "Al", "K"]]
    ka.kde(oxides, 0.3, support=ka.Simplex(zeros="faces")).plot(right, levels=0.9, fill=True)


def matrix():
    rivers = load("hydrochem").groupby("River")
    for name in ["Anoia", "UpperLLobregat"]:
        ions = rivers.get_group(name)[["Na", "Mg", "SO4", "Ca"]]
        f = ka.kde(ions, "normal-reference", support="simplex")
        f.plot(label=name, third="Ca", levels=0.9, fill=True, points=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS / "figures"
    for draw in (curves, contours, corner, ternary, matrix):
        draw()
        plt.savefig(folder / f"gallery_{draw.__name__}.png", dpi=80, bbox_inches="tight")
        plt.close()
