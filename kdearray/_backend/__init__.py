"""Everything that depends on which array library is in use."""

from ._chunks import Across
from ._compile import call_now, compiled, compiled_if_needed, forbid
from ._dispatch import library, match, move, prevailing
from ._input import (
    as_coordinates,
    as_floats,
    as_rows,
    as_weights,
    column_names,
    describe,
    row_labels,
)
from ._library import Library
from ._loops import Array
from ._operation import Operation
from ._progress import progress_bar
from ._random import Even, Random
from ._split import Axes, in_one_pass, in_parts, is_chunked
from ._value import Value, static

__all__ = [
    "Across",
    "Array",
    "Axes",
    "Even",
    "Library",
    "Operation",
    "Random",
    "Value",
    "as_coordinates",
    "as_floats",
    "as_rows",
    "as_weights",
    "call_now",
    "column_names",
    "compiled",
    "compiled_if_needed",
    "describe",
    "forbid",
    "in_one_pass",
    "in_parts",
    "is_chunked",
    "library",
    "match",
    "move",
    "prevailing",
    "progress_bar",
    "row_labels",
    "static",
]
