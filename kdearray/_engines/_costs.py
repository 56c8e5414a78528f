"""Predicted times in nanoseconds for one member. Only their ratios matter.

Those for a CPU are fitted: `python -m benchmarks switch` compares the choices that they lead to
with the best ones. Those for a GPU are estimates, not measurements. They come from rough counts of
operations and the published rates of an H100: 3e13 float32 instructions and 3 TB a second.
"""

from __future__ import annotations

from .._backend import library
from ..kernels import Gaussian
from ._fused import is_fusable
from ._problem import Operands, Spec

# On a GPU: one instruction of a fused loop, and reading and writing one number outside of one.
_INSTRUCTION, _PASS = 1 / 30_000, 0.003
# One atomic addition among others to the same few thousand slots, and sorting one row.
_SCATTER, _SORT = 0.15, 0.5
# Starting a kernel from compiled code or from Python, and waiting for a value to branch on.
_LAUNCH, _EAGER_LAUNCH, _WAIT = 3_000, 10_000, 20_000


def pair_cost(operands: Operands, spec: Spec) -> float:
    """One pair of the direct sum."""
    compiled, terms = library(operands.scale).traces, len(spec.terms)
    if is_fusable(operands, spec):
        return (2 + 5 * len(spec.mirrors) + 3 * (terms - 1)) * _INSTRUCTION
    if library(operands.scale).accelerated:
        steps = 100 if spec.cumulative else 12 + 4 * len(spec.mirrors) + 6 * terms
        # Uncompiled, a pair goes through memory for about every second instruction.
        return steps * (_INSTRUCTION if compiled else _PASS / 2)
    if spec.cumulative:
        return 20.0 if isinstance(spec.kernel, Gaussian) else 1.0 if compiled else 6.0
    if isinstance(spec.kernel, Gaussian):
        return 0.55 * (1 + terms) / 2 if compiled else 1.2 + 0.1 * terms
    return (0.42 if compiled else 1.9) * len(spec.mirrors) * terms


def series_cost(operands: Operands, spec: Spec) -> float:
    """One window of the expansion in one dimension."""
    members, rows = _sizes(operands)[0], _rows(operands) * (1 + len(spec.terms)) / 2
    if library(operands.scale).accelerated:
        return 7 * _SCATTER * rows + _overhead(operands, 150, 8) / _together(operands)
    if library(operands.scale).traces:
        return 11 * rows + 15_000 + 95_000 / members
    return 10 * rows + 10_000 + 250_000 / members


def lattice_cost(operands: Operands, spec: Spec, patch: int) -> float:
    """One window of the expansion in more dimensions, whose patches are this many nodes wide."""
    dimension = len(spec.mirrors)
    if library(operands.scale).accelerated:
        each = _SORT + _PASS * patch**dimension * (1 + len(spec.terms)) / 2
        return float(each * (_rows(operands) + 100_000) + _overhead(operands, 400, 20))
    each = 40 * dimension + patch**dimension * (0.03 + 1 / patch) * (1 + len(spec.terms)) / 2
    # Sparse tiles cost as much as full ones, which is like having more points.
    centres, queries = operands.centres.shape[-1], operands.queries.shape[-1]
    if library(operands.scale).traces:
        rows = (
            2.0 * (centres + queries + 7_000)
            if dimension == 2
            else 0.9 * centres + 0.55 * queries + 60_000
        )
    else:
        rows = (2.8 * centres + 1.6 * queries) + (5_000 if dimension == 2 else 45_000)
    return float(each * rows)


def sorting_cost(operands: Operands, queries: float) -> float:
    """Sorting the centres into leaves, and serving this many queries from a few leaves each."""
    _, dimension, count = _sizes(operands)
    serving = dimension**2 * queries
    if library(operands.scale).accelerated:
        # Leaves are visited in small rounds, so launches leave a query no cheaper than on a CPU.
        return 10 * _SORT * count + 300 * serving + _overhead(operands, 500, 50)
    if library(operands.scale).traces:
        return (200 if dimension == 1 else 550) * count + 300 * serving + 500_000
    return (25 if dimension == 1 else 150) * count + 550 * serving + 2_000_000


def running_cost(operands: Operands, spec: Spec, powers: int) -> float:
    """Running sums of a polynomial with this many coefficients."""
    members, _, count = _sizes(operands)
    queries, work = _rows(operands) - count, powers * len(spec.terms)
    if library(operands.scale).accelerated:
        each = _SORT + 30 * _PASS * work
        return each * (count + queries) + _overhead(operands, 300, 4) / _together(operands)
    if library(operands.scale).traces:
        return (170 + 12 * work) * count + (20 + 4 * work) * queries
    return (40 + 25 * work) * count + (90 + 16 * work) * queries + 900_000 / members


def _overhead(operands: Operands, launches: int, waits: int) -> float:
    """What an engine costs on a GPU however little work it has."""
    launch = _LAUNCH if library(operands.scale).traces else _EAGER_LAUNCH
    return launches * launch + waits * _WAIT


def _together(operands: Operands) -> int:
    """About how many members of a batch share the launches of an engine in one dimension."""
    return max(min(_sizes(operands)[0], 2**19 // _rows(operands)), 1)


def _sizes(operands: Operands) -> tuple[int, ...]:
    return (*operands.scale.shape, operands.centres.shape[-1])


def _rows(operands: Operands) -> int:
    return int(operands.centres.shape[-1] + operands.queries.shape[-1])
