"""Fewer parts, or one share or log-ratio: reading the request, for any density on the simplex."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._backend import compiled
from .._parts import Groups, contrast
from ..supports import Simplex
from ._columns import others
from ._layout import Layout

if TYPE_CHECKING:
    from ._density import Density


def subcomposition(density: Density, parts: Any) -> Density:
    kept = density.layout.groups([parts], _parts(density))[0]
    return _named(density, tuple((k,) for k in kept), density.layout.along(kept).names)


def amalgamate(density: Density, given: Any) -> Density:
    count, names = _parts(density), density.layout.names
    groups = density.layout.groups(
        list(given.values() if isinstance(given, Mapping) else given), count
    )
    if left := others(sum(groups, ()), count):
        raise ValueError(
            f"The groups leave out the part(s) {[names[k] if names else k for k in left]}. Give "
            "them a group, or drop them first with `subcomposition`."
        )
    if isinstance(given, Mapping):
        return _named(density, groups, tuple(given))
    joined = names and tuple(
        names[group[0]] if len(group) == 1 else " + ".join(str(names[k]) for k in group)
        for group in groups
    )
    return _named(density, groups, joined)


def part(density: Density, key: Any) -> Density:
    count = _parts(density)
    chosen = density.layout.positions([key], count)
    share = _share(density, groups=(chosen, others(chosen, count)))
    return share.evolve(layout=density.layout.along(chosen, scalar=True))


def log_ratio(density: Density, numerator: Any, denominator: Any, normalised: bool) -> Density:
    count, names = _parts(density), density.layout.names
    groups = density.layout.groups([numerator, denominator], count)
    result = _contrast(density, weights=contrast(groups[0], groups[1], count, normalised))
    sides = " / ".join(", ".join(str(names[k] if names else k) for k in group) for group in groups)
    label = f"{'balance' if normalised else 'log'}({sides})"
    return result.evolve(layout=Layout(True, names and (label,)))


def _parts(density: Density) -> int:
    if not isinstance(density.support, Simplex):
        raise ValueError('Only a density with support="simplex" has parts. Use `marginal`.')
    return density.chart.columns


def _named(density: Density, groups: Groups, names: Any) -> Density:
    if len(groups) < 2:
        raise ValueError("A composition needs at least two parts. For one share, use `part`.")
    return _grouped(density, groups=groups).evolve(layout=Layout(False, names))


@compiled
def _grouped(density: Density, *, groups: Groups) -> Density:
    return density._grouped(groups)


@compiled
def _share(density: Density, *, groups: Groups) -> Density:
    return density._grouped(groups)._share()


@compiled
def _contrast(density: Density, *, weights: tuple[float, ...]) -> Density:
    return density._contrast(weights)
