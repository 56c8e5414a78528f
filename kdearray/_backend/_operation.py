"""An array operation that brings its own derivative."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._loops import Array


@dataclass(frozen=True)
class Operation:
    """A function that autodiff and `vmap` never look into, so it may loop and branch on values.

    Each callable takes a named tuple of operands (arrays or None) and, last, a hashable spec.
    Operands and results hold independent problems on their first axis.
    """

    name: str
    evaluate: Callable[[Any, Any], tuple[Array, ...]]
    #: The shapes of the results, which have the type of the first operand.
    shapes: Callable[[Any, Any], tuple[tuple[int, ...], ...]]
    #: Results and their tangents, from operands and theirs. None stands for a zero tangent.
    tangent: Callable[[Any, Any, Any], tuple[tuple[Array, ...], tuple[Array, ...]]]
    #: The operands whose last axis is that of the results, row for row.
    rows: Callable[[Any], tuple[str, ...]]
    #: The cotangent of the operand that it is linear in, which is passed as None.
    transpose: Callable[[Any, Array, Any], Array] | None = None
    #: The name of that operand.
    linear: str = "columns"
