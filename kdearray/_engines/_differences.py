"""One tile of the direct sum, from the difference of every pair. Exact to rounding."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

from .._backend import Array, library
from .._matrices import pick
from ..kernels import Gaussian, Kernel, Polynomial
from ._images import image, image_counts
from ._problem import Factor, Operands, Spec, Sums, Term

#: The values of an axis's factors for each pair; None stands for one.
_Table = dict[Factor, Array]

#: Up to this many correlated axes, a compiler fuses the whitening of each pair into the rest.
FUSED_AXES = 6


def in_one_pass(like: Array, sums: int) -> bool:
    """Whether to take this many Gaussian sums in one reduction, each in a register of a GPU."""
    xp = library(like)
    return xp.traces and xp.accelerated and sums <= 40


def difference_sums(
    targets: Array, sources: Array, columns: Array, offsets: Array, operands: Operands, spec: Spec
) -> Sums:
    """For each target, the terms summed over sources that weigh columns·exp(offsets).

    The mirrors of `spec` are folded in axis by axis, which needs uncorrelated axes. That takes a
    few images for each axis, where folding the whole kernel takes their product.
    """
    xp = library(targets)
    queries, centres = targets[:, :, :, None], sources[:, :, None, :]
    if spec.transposed:
        queries, centres = centres, queries
    gaussian = isinstance(spec.kernel, Gaussian)
    others = None
    if spec.leave_out:
        others = queries[:, len(spec.mirrors), ...] != centres[:, len(spec.mirrors), ...]
    if spec.cumulative:
        return _cumulative(spec.kernel, queries, centres, columns, operands)
    if any(mirror.periodic for mirror in spec.mirrors):
        queries = _nearest_turn(queries, centres, operands, spec)
    if gaussian and operands.lower is None and in_one_pass(targets, len(spec.terms)):
        return _one_pass(
            list(_whitened(queries, centres, operands)), columns, offsets, others, spec
        )
    bare = operands.lower is None and spec.terms == (_BARE * len(spec.mirrors),)
    if bare and gaussian:
        pairs, shift = _decay(_whitened(queries, centres, operands), offsets, others)
        return Sums(xp.weighted_sums(pairs, columns), shift)

    if not gaussian and offsets is not None:
        columns = columns * xp.exp(offsets)[:, None, :]
    if bare and isinstance(spec.kernel, Polynomial):
        pairs = _compact(spec.kernel, queries, centres, operands)
        pairs = pairs if others is None else xp.where(others, pairs, 0.0)
        return Sums(xp.weighted_sums(pairs, columns), xp.zeros_like(targets[:, 0, :]))

    axes = list(_whitened(queries, centres, operands))
    if gaussian:
        pairs, shift = _decay((xp.asarray(u, copy=True) for u in axes), offsets, others)
        counted = pairs > 0
    else:
        pairs = None if others is None else xp.astype(others, targets.dtype)
        shift = xp.zeros_like(targets[:, 0, :])

    # With correlated axes there are d²/2 terms, so their last power goes into a matrix product.
    split = operands.mix is not None and len(axes) > 3 and len(spec.terms) > 2 * len(axes)
    parts = [_split(term) if split else (term, 0) for term in spec.terms]
    tables = []
    margins = _margins(queries, centres, operands)
    for axis, u in enumerate(axes):
        margin = None if gaussian else next(margins)
        factors = list(dict.fromkeys(term[axis] for term, _ in parts))
        if spec.mirrors[axis].reflects:
            tables.append(_folded_table(factors, queries, centres, u, axis, operands, spec))
            continue
        # Far pairs count for nothing, but their powers could overflow.
        axes[axis] = xp.where(counted, u, 0.0) if gaussian else xp.clip(u, -1.0, 1.0)
        tables.append({f: _factor(f, axes[axis], margin, spec) for f in factors})

    @functools.cache
    def sums(term: Term, column: int) -> Array:
        values = _product([pairs, *(table[f] for table, f in zip(tables, term, strict=True))])
        weights = columns[:, column : column + 1, :]
        if not split:
            return xp.weighted_sums(values, weights)
        return (powers @ (values * weights)[..., None])[..., 0].mT

    if split:
        powers = xp.stack([xp.ones_like(axes[0]), *axes], axis=2)
    keys = [(term, k % columns.shape[1]) for k, (term, _) in enumerate(parts)]
    order = {key: k for k, key in enumerate(dict.fromkeys(keys))}
    values = xp.concat([sums(*key) for key in order], axis=1)
    stride = len(axes) + 1 if split else 1
    index = [order[key] * stride + last for key, (_, last) in zip(keys, parts, strict=True)]
    return Sums(pick(values, index), shift)


_BARE = (Factor(),)


def _one_pass(axes: list[Array], columns: Array, offsets: Array, others: Array, spec: Spec) -> Sums:
    xp = library(columns)
    factors = [
        _product([columns[:, k % columns.shape[1], None, :], *_powers(axes, term)])
        for k, term in enumerate(spec.terms)
    ]
    return Sums(*xp.decayed_sums(_exponent(iter(axes), offsets, others), factors))


def _powers(axes: list[Array], term: Term) -> list[Array]:
    return [u for u, factor in zip(axes, term, strict=True) for _ in range(factor.power)]


def _cumulative(
    kernel: Kernel, queries: Array, centres: Array, columns: Array, operands: Operands
) -> Sums:
    xp, u = library(queries), next(_whitened(queries, centres, operands))
    if isinstance(kernel, Polynomial):
        pairs, shift = kernel.below(u), xp.zeros_like(u[..., 0])
    else:
        pairs, shift = xp.shifted_decay(xp.special("log_ndtr", u))
    return Sums(xp.weighted_sums(pairs, columns), shift)


def _nearest_turn(queries: Array, centres: Array, operands: Operands, spec: Spec) -> Array:
    """Each query, moved by whole periods to lie nearest to each centre."""
    xp, axes = library(queries), []
    for axis, mirror in enumerate(spec.mirrors):
        points, apart = queries[:, axis, ...], queries[:, axis, ...] - centres[:, axis, ...]
        period = (operands.upper - operands.lower)[:, axis, None, None]
        moved = points - period * xp.round(apart / period) if mirror.periodic else points
        axes.append(xp.broadcast_to(moved, apart.shape))
    return xp.stack(axes, axis=1)


def _whitened(queries: Array, centres: Array, operands: Operands) -> Iterator[Array]:
    """u along each axis. Differences come first, so that clusters far from zero lose nothing."""
    xp = library(queries)
    members, dimension = operands.scale.shape
    inverse = 1 / operands.scale
    if operands.mix is None:
        for axis in range(dimension):
            u = _apart(queries[:, axis, ...], centres, axis, operands)
            u *= inverse[:, axis, None, None]
            yield u
        return
    whitener = operands.mix * inverse[:, None, :]
    if xp.traces and dimension <= FUSED_AXES:
        apart = [_apart(queries[:, k, ...], centres, k, operands) for k in range(dimension)]
        for row in range(dimension):
            yield sum(whitener[:, row, k, None, None] * apart[k] for k in range(dimension))
        return
    differences = queries[:, :dimension, ...] - centres[:, :dimension, ...]
    if operands.sharpness is not None:
        differences *= centres[:, -1:, ...]
    flat = whitener @ xp.reshape(differences, (members, dimension, -1))
    yield from xp.unstack(xp.reshape(flat, differences.shape), axis=1)


def _apart(points: Array, centres: Array, axis: int, operands: Operands) -> Array:
    apart = points - centres[:, axis, ...]
    return apart if operands.sharpness is None else apart * centres[:, -1, ...]


def _decay(axes: Iterator[Array], offsets: Array, others: Array) -> tuple[Array, Array]:
    """The Gaussian profile and its shift. Overwrites `axes`."""
    exponent = _exponent(axes, offsets, others)
    return library(exponent).shifted_decay(exponent)


def _exponent(axes: Iterator[Array], offsets: Array, others: Array) -> Array:
    exponent = next(axes)
    exponent *= exponent
    for u in axes:
        u *= u
        exponent += u
    exponent *= -0.5
    if offsets is not None:
        exponent += offsets[:, None, :]
    xp = library(exponent)
    return exponent if others is None else xp.where(others, exponent, -xp.inf)


def _margins(queries: Array, centres: Array, operands: Operands) -> Iterator[Array]:
    """1 - |u| along each axis."""
    xp = library(queries)
    if operands.mix is not None:
        yield from (1 - xp.abs(u) for u in _whitened(queries, centres, operands))
        return
    for axis in range(operands.scale.shape[1]):
        apart = _apart(queries[:, axis, ...], centres, axis, operands)
        yield _margin(apart, operands.scale[:, axis, None, None])


def _margin(apart: Array, scale: Array) -> Array:
    """Its sign is exact, so a centre on the kernel's very edge is always left out."""
    margin = library(apart).abs(apart)
    margin -= scale
    margin *= -1 / scale
    return margin


def _compact(kernel: Polynomial, queries: Array, centres: Array, operands: Operands) -> Array:
    margins = _margins(queries, centres, operands)
    pairs = kernel.profile(next(margins))
    for margin in margins:
        pairs *= kernel.profile(margin)
    return pairs


def _factor(factor: Factor, u: Array, margin: Array, spec: Spec) -> Array:
    """A factor's values, apart from the Gaussian profile."""
    parts = [u] * factor.power
    if isinstance(spec.kernel, Polynomial):
        parts.append(spec.kernel.profile(margin, factor.order))
        if factor.order % 2:
            parts.append(library(u).sign(u))
    return _product(parts)


def _folded_table(
    factors: list[Factor],
    queries: Array,
    centres: Array,
    nearest: Array,
    axis: int,
    operands: Operands,
    spec: Spec,
) -> _Table:
    """Factors summed over images. Gaussians are relative to the query itself, the nearest."""
    xp = library(nearest)
    scale, lower, upper = (
        x[:, axis, None, None] for x in (operands.scale, operands.lower, operands.upper)
    )

    def add_image(number: Array, totals: list[Array]) -> list[Array]:
        points, parity, _ = image(queries[:, axis, ...], number, lower, upper, spec.mirrors[axis])
        apart = _apart(points, centres, axis, operands)
        u, margin, profile = apart * (1 / scale), None, None
        if isinstance(spec.kernel, Polynomial):
            u, margin = xp.clip(u, -1.0, 1.0), _margin(apart, scale)
        else:
            profile = xp.decay(xp.minimum(0.5 * (nearest - u) * (nearest + u), 0.0))
        return [
            total + _product([profile, _factor(f, u, margin, spec), parity if f.odd else None])
            for total, f in zip(totals, factors, strict=True)
        ]

    count = image_counts(operands, spec)[axis]
    totals = xp.repeat(count, add_image, [xp.zeros_like(nearest)] * len(factors))
    return dict(zip(factors, totals, strict=True))


def _split(term: Term) -> tuple[Term, int]:
    """The term with one power fewer, and one more than the axis that lost it, or else 0."""
    for axis in reversed(range(len(term))):
        if term[axis].power:
            lowered = term[axis]._replace(power=term[axis].power - 1)
            return (*term[:axis], lowered, *term[axis + 1 :]), axis + 1
    return term, 0


def _product(parts: list[Array]) -> Array:
    present = [part for part in parts if part is not None]
    return functools.reduce(operator.mul, present) if present else None
