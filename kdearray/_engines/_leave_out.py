"""Leave-one-out sums from engines that can only sum over all centres.

Each row's own centre is subtracted. Where that would cancel, the row is left pending instead.
"""

from __future__ import annotations

from collections.abc import Callable

from .._backend import Array, library
from ._problem import LONELY, Operands, Spec, Sums, plain_term
from ._windows import Served


def without_own(
    attempt: Callable[[Operands], Served],
    direct: Callable[[Operands, Spec], Sums],
    operands: Operands,
    spec: Spec,
) -> Served:
    xp, weights = library(operands.centres), operands.common_weights()
    unit = _own_terms(direct, operands, spec)
    own = unit[:, 1:, :] * (weights if operands.columns is None else operands.columns)
    own_sum = (unit[:, :1, :] * weights)[:, 0, :]
    if operands.level is None:
        values, pending, peak = attempt(operands)
        lonely = own_sum > (LONELY - 1) * (values[:, 0, :] - own_sum)
    else:
        lonely = own_sum > (LONELY - 1) * xp.exp(operands.level)
        level = xp.where(lonely, xp.inf, operands.level)
        values, pending, peak = attempt(operands._replace(level=level))
        if spec.transposed:
            own = own * xp.exp(-level)[:, None, :]
    pending = pending | lonely
    return Served(values - xp.where(pending[:, None, :], 0.0, own), pending, peak)


def _own_terms(direct: Callable[[Operands, Spec], Sums], operands: Operands, spec: Spec) -> Array:
    """The plain term and then the others, between each centre and its own images."""
    xp, centres = library(operands.centres), operands.centres
    if operands.lower is None:  # then they are the same for all
        centres = centres[:, :, :1]
    members, dimension, count = centres.shape

    def for_each_row(x: Array) -> Array:
        if x is None:
            return None
        repeated = xp.broadcast_to(x[:, None, ...], (members, count, *x.shape[1:]))
        return xp.reshape(repeated, (-1, *x.shape[1:]))

    points = xp.reshape(centres.mT, (-1, dimension, 1))
    geometry = (operands.scale, operands.mix, operands.lower, operands.upper)
    terms = (plain_term(spec.mirrors), *spec.terms)
    single = spec._replace(terms=terms, transposed=False, leave_out=False, tolerance=0.0)
    sums = direct(Operands(points, points, None, *map(for_each_row, geometry)), single)
    values = sums.relative_to(xp.zeros_like(sums.shift))
    return xp.reshape(values, (members, count, len(terms))).mT
