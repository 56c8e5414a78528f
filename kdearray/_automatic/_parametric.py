"""Parametric candidates on a line: which are tried, and their names.

Each is normalised by summing over the cells, so no family needs a formula of its own.
"""

from __future__ import annotations

from .._backend import library
from ._bins import Cells
from ._line_mixtures import STARTS, mixtures
from ._log_linear import SHAPES, log_linear
from ._scores import Candidates

# By the number of bounds. Without one, nothing is truncated.
_FAMILIES = (
    ("normal", "arcsinh-normal"),
    ("gamma", "lognormal", "truncated normal"),
    ("beta", "logit-normal", "truncated normal"),
)


def names(bounds: int) -> list[str]:
    """Of the rows of `candidates`."""
    return [
        f"mixture of {sum(start)} {family}" if sum(start) > 1 else family
        for family, starts in zip(_FAMILIES[bounds], STARTS, strict=False)
        for start in starts
    ] + list(SHAPES[bounds])


def candidates(cells: Cells, bounds: int) -> Candidates:
    heavy, y = cells.z if bounds else cells.u, library(cells.y).clip(cells.y, -1e3, 1e3)
    coordinates = [(cells.z, cells.y, None), (heavy, heavy, None), (y, y, cells.log_widths())]
    mixed = [mixtures(cells.counts, k, *coordinates[k]) for k in range(len(_FAMILIES[bounds]))]
    pilot = mixed[0].blend(cells.counts)[0].probabilities[0, :]
    models = [terms.split() for terms in SHAPES[bounds].values()]
    return Candidates.joined(*mixed, log_linear(cells, models, pilot))
