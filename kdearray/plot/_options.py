"""The options of `plot`, read and checked before anything is drawn."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from ._layers import Floats, Layer


class Options(NamedTuple):
    legend: bool
    fill: bool
    bounds: Any
    rug: bool
    histogram: Any
    band: bool | float
    levels: Any
    percents: bool | None
    points: bool | None
    zoom: Any
    third: Any

    def given(self) -> set[str]:
        return {name for name in self._fields if _is_given(getattr(self, name))}

    def check(self, layer: Layer) -> None:
        needy = self.given() & {"rug", "histogram", "points"}
        if needy and layer.rows is None:
            raise ValueError(
                f"`{min(needy)}` shows observations, and this {type(layer.density).__name__} "
                "holds none. Leave it out, or plot the kernel estimate that has them."
            )
        if not 0 <= self.confidence < 1:
            raise ValueError(f"`band` is True, or a level such as 0.9, not {self.band!r}.")
        if not (self.shares.size and np.all((self.shares > 0) & (self.shares < 1))):
            raise ValueError(
                "`levels` are the probabilities that the contours enclose, between 0 and 1, "
                f"such as [0.5, 0.9], not {self.levels!r}."
            )
        if not _are_bins(self.histogram):
            raise ValueError(
                f"`histogram` is True, a number of bins, or rising edges, not {self.histogram!r}."
            )
        self.views(layer.density.dimension)

    @property
    def confidence(self) -> float:
        return 0.95 if self.band is True else float(self.band or 0)

    @property
    def shares(self) -> Floats:
        """The contours' probabilities, from the outermost in."""
        levels = (0.5, 0.8, 0.95) if self.levels is None else self.levels
        return np.unique(np.asarray(levels, dtype=float))[::-1]

    def views(self, columns: int) -> Floats:
        """`bounds` as (columns, 2), with NaN at each end that is left to the density."""
        return read_pairs(self.bounds, columns, "`bounds` is (lo, hi), or one pair for each column")


def read_pairs(given: Any, count: int, expected: str) -> Floats:
    """(count, 2) rising pairs, from one or from `count` of them. None becomes NaN."""
    try:
        entries: list[Any] = [None] * 2 if given is None else list(given)
        if len(entries) != 2 or any(np.ndim(entry) for entry in entries):
            entries = [(None, None) if entry is None else entry for entry in entries]
        pairs = np.array(entries, dtype=float)
    except (TypeError, ValueError):
        pairs = np.empty(0)
    if (
        pairs.shape not in ((2,), (count, 2))
        or np.isinf(pairs).any()
        or (np.diff(pairs) <= 0).any()
    ):
        raise ValueError(f"{expected}, with finite ends and the lower first, not {given!r}.")
    return np.broadcast_to(pairs, (count, 2))


def _is_given(option: Any) -> bool:
    return option is not None and option is not False and option is not np.False_


def _are_bins(bins: Any) -> bool:
    if not _is_given(bins) or bins is np.True_:
        return True
    if np.ndim(bins) == 0:
        return isinstance(bins, numbers.Integral) and int(bins) > 0
    return bool(np.ndim(bins) == 1 and len(bins) > 1 and np.all(np.diff(bins) > 0))
