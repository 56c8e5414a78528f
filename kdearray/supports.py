"""The sets that a density can live on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ._backend import as_floats, library

__all__ = ["Interval", "Periodic", "Simplex"]


class Interval(NamedTuple):
    """One axis of a support. An open end is infinite."""

    lo: float = -math.inf
    hi: float = math.inf

    @property
    def bounded_ends(self) -> int:
        return (self.lo > -math.inf) + (self.hi < math.inf)

    def __repr__(self) -> str:
        return f"({self.lo:.15g}, {self.hi:.15g})"


@dataclass(frozen=True)
class Periodic:
    """An axis whose two ends are the same place, such as an angle or a time of day.

    Data and queries beyond the ends are wrapped round.
    """

    lo: float
    hi: float

    def __post_init__(self) -> None:
        interval = _as_interval((self.lo, self.hi))
        if interval.bounded_ends < 2:
            raise ValueError("A periodic axis needs two finite ends, such as Periodic(0, 360).")
        vars(self).update(interval._asdict())

    def __repr__(self) -> str:
        return f"Periodic{Interval(self.lo, self.hi)}"


class _Unsaid(str):
    """A default, which can be told from the same text given by the user."""


_RAISE: Any = _Unsaid("raise")


@dataclass(frozen=True)
class Simplex:
    """Compositions: rows of positive parts, of which only the proportions matter.

    Under the "lebesgue" measure a density integrates to one over the first D - 1 proportions, as
    `scipy.stats.dirichlet` does. Under "aitchison" it does so over isometric log-ratio
    coordinates. The two differ by the factor √D·∏x, so their modes and contours differ too.

    `zeros` says what a zero part means to a log-ratio kernel. The Dirichlet kernel takes them as
    they are.

    - "raise" refuses them.
    - "replace" is for amounts below a detection limit. It puts in 0.65 of `detection_limit`, which
      is in the data's units: a number, one for each part, or {part: limit}. By default the limit
      is each part's smallest positive share.
    - "counts" adds ½ to every count.
    - "faces" is for parts that are truly absent: each pattern of zeros gets its own estimate.
    """

    measure: Literal["lebesgue", "aitchison"] = "lebesgue"
    zeros: Literal["raise", "replace", "counts", "faces"] = _RAISE
    detection_limit: Any = None

    def __post_init__(self) -> None:
        if self.measure not in ("lebesgue", "aitchison"):
            raise ValueError(f"Unknown measure {self.measure!r}. Use 'lebesgue' or 'aitchison'.")
        if self.zeros not in ("raise", "replace", "counts", "faces"):
            raise ValueError(
                f"Unknown zeros {self.zeros!r}. Use 'raise', 'replace', 'counts' or 'faces'."
            )
        if self.detection_limit is not None:
            if self.zeros != "replace":
                raise ValueError('A detection limit needs zeros="replace".')
            vars(self).update(detection_limit=_hashable_limits(self.detection_limit))

    @property
    def names_a_policy(self) -> bool:
        """Whether `zeros` was given. If not, `estimate` accepts zeros."""
        return not isinstance(self.zeros, _Unsaid)

    def __repr__(self) -> str:
        options = [f"measure={self.measure!r}"] + [f"zeros={self.zeros!r}"] * (
            self.zeros != "raise"
        )
        options += [f"detection_limit={self.detection_limit}"] * (self.detection_limit is not None)
        return f"Simplex({', '.join(options)})"


def _hashable_limits(given: Any) -> tuple[Any, ...]:
    """Limits in order, or (part, limit) pairs."""
    if isinstance(given, tuple) and given and isinstance(given[0], tuple):
        given = dict(given)
    named = dict(given.items()) if hasattr(given, "items") else None
    limits = np.atleast_1d(
        as_floats(given if named is None else list(named.values()), "the limits")
    )
    if limits.ndim > 1 or not np.all((limits > 0) & (limits < math.inf)):
        raise ValueError(
            f"Detection limits are positive numbers, one for each part, not {given!r}."
        )
    return tuple(limits.tolist() if named is None else zip(named, limits.tolist(), strict=True))


def as_support(support: Any, columns: int) -> tuple[Interval | Periodic, ...] | Simplex:
    """What the `support` option means for data with this many columns."""
    if support is None:
        return (Interval(),) * columns
    if isinstance(support, Simplex):
        return support
    if isinstance(support, Periodic):
        return (support,) * columns
    if isinstance(support, str) and support == "simplex":
        return Simplex()
    entries = _entries(support)
    if entries is None:
        raise _unknown(support)
    # A list of None alone reads either way: as open ends, or as axes without bounds.
    nested = any(isinstance(entry, Periodic) or _entries(entry) is not None for entry in entries)
    if not nested and (len(entries) == 2 or any(entry is not None for entry in entries)):
        return (_as_interval(support),) * columns
    if len(entries) != columns:
        raise ValueError(
            f"The support lists {len(entries)} axes, but the data has {columns}. "
            "Give one (lo, hi) pair for each column, or a single pair for all."
        )
    return tuple(e if isinstance(e, Periodic) else _as_interval(e) for e in entries)


def _as_interval(ends: Any) -> Interval:
    if ends is None:
        return Interval()
    try:
        lo, hi = _entries(ends) or []
        interval = Interval(
            -math.inf if lo is None else _fixed(lo), math.inf if hi is None else _fixed(hi)
        )
    except (TypeError, ValueError) as error:
        raise _unknown(ends) from error
    if any(map(math.isnan, interval)):
        raise _unknown(ends)
    if interval.lo >= interval.hi:
        raise ValueError(f"The support {interval} is empty. Give its lower bound first.")
    return interval


def _fixed(number: Any) -> float:
    """`float` alone would drop a tensor's gradient."""
    if not library(number).readable(number):
        raise TypeError(f"{number!r} is traced")
    return float(number)


def _entries(value: Any) -> list[Any] | None:
    """The items of a list, a tuple or an array; None for anything else."""
    if isinstance(value, list | tuple):
        return list(value)
    if not getattr(value, "ndim", 0):
        return None
    xp = library(value)
    return list(np.asarray(xp.to_numpy(value)) if xp.readable(value) else value)


def _unknown(support: Any) -> ValueError:
    return ValueError(
        f"Cannot read the support {support!r}. Give (lo, hi) with None for an open end, a "
        "Periodic, a list of those, or 'simplex'. Bounds are plain numbers, and cannot be traced."
    )
