"""How a support and a boundary method become working coordinates and mirrors."""

from __future__ import annotations

from typing import Any

from ..supports import Simplex, as_support
from ._axis import Axis, Linear, Reflect
from ._box import Box
from ._chart import Chart
from ._log_ratio import LogRatio
from ._proportions import Proportions

__all__ = ["Axis", "Box", "Chart", "Linear", "LogRatio", "Proportions", "Reflect", "as_chart"]


def as_chart(support: Any, boundary: Any, columns: int) -> Chart:
    """The chart that the options `support` and `boundary` ask for."""
    if support is None and boundary is None:
        return Box.unbounded(columns)
    resolved = as_support(support, columns)
    if not isinstance(resolved, Simplex):
        return Box.of(resolved, boundary)
    if boundary is not None:
        raise ValueError(
            "The simplex is handled in log-ratio coordinates, which have no bounds. "
            "Leave out `boundary`."
        )
    if columns < 2:
        raise ValueError(
            "Compositions need one column for each part, and at least two parts. "
            "For a single share, use support=(0, 1)."
        )
    return LogRatio(resolved, columns)
