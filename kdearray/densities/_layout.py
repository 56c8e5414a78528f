"""Reading queries, which follow the layout of the data."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from .._backend import Array, as_coordinates, column_names, library, row_labels

#: The most numbers that a call may return, where that can be far more than it was given.
MAX_NUMBERS = 2**31


def check_size(count: int, what: str) -> None:
    if count > MAX_NUMBERS:
        raise ValueError(
            f"{what} would hold {count:,} numbers, and the limit is {MAX_NUMBERS:,}. "
            "Ask for it in parts."
        )


class Layout(NamedTuple):
    """How the data was laid out."""

    #: Whether points are plain numbers, without an axis of columns.
    scalar: bool
    names: tuple[Hashable, ...] | None = None

    def read(self, queries: Any, what: str = "the queries") -> Array:
        """Queries as floats, with a table's columns in the order of the data's."""
        if self.names is None or self.scalar:
            return as_coordinates(queries, what)
        names, given = self.names, column_names(queries) if hasattr(queries, "columns") else None
        if given is None and len(names) > 1 and set(row_labels(queries) or ()) >= set(names):
            given = row_labels(queries)
        if given is not None and given != names:
            if missing := [name for name in names if name not in given]:
                raise ValueError(
                    f"The queries lack the column(s) {missing} that the data had. "
                    "Rename them, or pass an array to match columns by position."
                )
            queries = queries[list(names)]
        return as_coordinates(queries, what)

    def arrange(
        self, queries: Array, batch: tuple[int, ...], columns: int
    ) -> tuple[Array, tuple[int, ...]]:
        """Queries as (columns, m) or (*batch, columns, m), and the shape of their results."""
        xp = library(queries)
        arranged, shape = self._shapes(queries.shape, batch, columns)
        if batch:
            check_size(math.prod(shape), "The result for this batch")
        return xp.transposed(xp.reshape(queries, arranged)), shape

    def _shapes(
        self, shape: tuple[int, ...], batch: tuple[int, ...], columns: int
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        if self.scalar and not batch:
            return (math.prod(shape), 1), shape
        own = self.scalar and shape[:-1] == batch and shape[1:] != (1,)
        if own or (columns == 1 and len(shape) <= 1):
            shape = (*shape, 1)
        if shape[-1:] != (columns,):
            swapped = shape[:1] == (columns,)
            raise ValueError(
                f"The queries have shape {shape}, but their last axis must hold the data's "
                f"{columns} column(s)." + " Transpose them." * swapped
            )
        if not batch or len(shape) <= 2:
            return (math.prod(shape[:-1]), columns), (*batch, *shape[:-1])
        if len(shape) != len(batch) + 2 or any(
            given not in (1, size) for given, size in zip(shape, batch, strict=False)
        ):
            raise ValueError(
                f"The queries have shape {shape}. For a batch of shape {batch}, give "
                f"(m, {columns}) for all members, or (*{batch}, m, {columns}) for each its own."
            )
        return shape, (*batch, shape[-2])

    def present(self, points: Array) -> Array:
        """(*batch, columns, m) points, shaped like the data."""
        return points[..., 0, :] if self.scalar else library(points).transposed(points)

    def positions(self, keys: Sequence[Any], columns: int) -> tuple[int, ...]:
        """Of distinct columns, each given by its name or its index."""
        found = []
        for key in keys:
            if self.names is not None and isinstance(key, Hashable) and key in self.names:
                found.append(self.names.index(key))
            elif isinstance(key, numbers.Integral) and -columns <= int(key) < columns:
                found.append(int(key) % columns)
            else:
                names = "" if self.names is None else f", or one of {list(self.names)}"
                raise ValueError(
                    f"There is no column {key!r}. Give an index below {columns}{names}."
                )
        if not found or len(set(found)) < len(found):
            raise ValueError(f"Name at least one column, and each only once, not {list(keys)}.")
        return tuple(found)

    def groups(self, given: Sequence[Any], columns: int) -> tuple[tuple[int, ...], ...]:
        """Of disjoint groups, each one column or a list of them."""
        lists = [[keys] if self.is_key(keys) else list(keys) for keys in given]
        self.positions([key for keys in lists for key in keys], columns)
        return tuple(self.positions(keys, columns) for keys in lists)

    def is_key(self, given: Any) -> bool:
        """Whether this stands for one column, and not for several."""
        named = self.names is not None and isinstance(given, tuple) and given in self.names
        return named or isinstance(given, str) or not isinstance(given, Iterable)

    def along(self, axes: Sequence[int], scalar: bool = False) -> Layout:
        return Layout(scalar, self.names and tuple(self.names[k] for k in axes))
