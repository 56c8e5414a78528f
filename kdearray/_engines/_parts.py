"""A kernel sum over centres or queries that lie in several parts. Only the sums travel."""

from __future__ import annotations

from collections.abc import Callable

from .._backend import Across, Array, Axes, in_parts, is_chunked, library
from ._problem import Operands, Spec, Sums

# b for members, n for centres and m for queries. The centres come first, so that they stay put.
_AXES = {
    "centres": "b.n",
    "weights": "bn",
    "sharpness": "bn",
    "queries": "b.m",
    "emphasis": "bm",
    "level": "bm",
    "scale": "b.",
    "mix": "b..",
    "lower": "b.",
    "upper": "b.",
    "extent": "b..",
}


def over_parts(engine: Callable[[Operands, Spec], Sums], operands: Operands, spec: Spec) -> Sums:
    centres = operands.centres
    if not (library(centres).traces or is_chunked(centres) or is_chunked(operands.queries)):
        return engine(operands, spec)
    count, (kept, summed) = operands.centres.shape[-1], "nm" if spec.transposed else "mn"
    axes = {**_AXES, "columns": f"b.{summed}", "values": f"b.{kept}", "shift": f"b{kept}"}
    if spec.leave_out:  # a row has to meet itself
        axes = {name: "b".ljust(len(letters), ".") for name, letters in axes.items()}
    *names, _, _ = axes
    *given, values, shift = axes.values()

    def one_part(*arrays: Array) -> Sums:
        part = Operands(**dict(zip(names, arrays, strict=True)))
        if part.centres.shape[-1] == count:
            return engine(part, spec)
        return _of_some_centres(engine, part, spec, part.centres.shape[-1] / count)

    def blank() -> Sums:
        targets = operands.centres if spec.transposed else operands.queries
        return Sums.empty(len(spec.terms), targets)

    arrays = [getattr(operands, name) for name in names]
    return in_parts(one_part, arrays, _merged, Axes(given, (values, shift)), blank)


def _of_some_centres(
    engine: Callable[[Operands, Spec], Sums], part: Operands, spec: Spec, share: Array
) -> Sums:
    """Engines take weights that add up to one, and an extent that is the centres' own."""
    xp, part = library(part.centres), part._replace(extent=None)
    if spec.for_picture:  # the parts' peaks can add up to more than that of the whole
        finest = min(spec.tolerance, 1000 * xp.epsilon(part.centres))
        spec = spec._replace(tolerance=max(spec.tolerance * share, finest))
    if part.columns is not None:  # then the weights serve only to bound errors
        return engine(part, spec)
    if part.weights is None:
        share = xp.filled((1, 1), share, part.centres)
    else:
        share = xp.sum(part.weights, axis=-1, keepdims=True)
        even = 1 / part.centres.shape[-1]
        part = part._replace(weights=xp.where(share == 0, even, part.weights / share))
    values, shift = engine(part, spec)
    lowest = -xp.largest(shift)
    values = xp.where(share[..., None] == 0, 0.0, values)
    return Sums(values, xp.maximum(shift + xp.log(share), lowest))


def _merged(sums: Sums, across: Across) -> Sums:
    shift = across.max(sums.shift)
    return Sums(across.sum(sums.relative_to(shift)), shift)
