"""What a kernel sum is given, and what engines return.

With u = mix @ ((query - centre) / scale), a sum adds up a `Term` of u over the centres and over
the query's mirror images. Arrays hold b independent problems on their first axis, and m queries
or n centres on their last.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from .._backend import Array, library
from ..kernels import Kernel


class Factor(NamedTuple):
    """One axis of a term: u**power times the profile's derivative of this order.

    Gaussian terms keep the order at zero, as their derivatives are powers. If `odd`, images that
    are mirrored along this axis count negatively. Order -1 is the kernel's distribution function.
    """

    power: int = 0
    order: int = 0
    odd: bool = False


Term = tuple[Factor, ...]


class Mirror(NamedTuple):
    """Which ends of an axis reflect, and whether they flip the sign."""

    lower: bool = False
    upper: bool = False
    negative: bool = False
    #: Whether the two ends are joined instead, so that images are shifted and never mirrored.
    periodic: bool = False

    @property
    def reflects(self) -> bool:
        return self.lower or self.upper

    @property
    def encloses(self) -> bool:
        return self.lower and self.upper


@functools.cache
def plain_term(mirrors: tuple[Mirror, ...]) -> Term:
    """The term that is the kernel itself."""
    return tuple(Factor(odd=mirror.negative) for mirror in mirrors)


def degree(term: Term) -> int:
    return sum(factor.power + factor.order for factor in term)


#: A row whose own centre outweighs all others by this much is summed without it from the start.
LONELY = 32


class Spec(NamedTuple):
    """The part of a sum that is fixed at compile time."""

    kernel: Kernel
    tolerance: float
    mirrors: tuple[Mirror, ...]
    terms: tuple[Term, ...]
    #: Sum over the queries, for each centre.
    transposed: bool = False
    #: Measure errors against the largest sum (times exp(emphasis)), not against each sum itself.
    for_picture: bool = False
    #: Whether images cancel near the bounds, where any error but rounding would then dominate.
    cancels: bool = False
    #: The queries are the centres, and each leaves out the centre in its own row.
    leave_out: bool = False

    def truncation(self, epsilon: float) -> float:
        """The relative error that may be spent on one image."""
        return min(self.allowed, 64 * epsilon) if self.cancels else self.allowed

    @property
    def cumulative(self) -> bool:
        """Whether the one term is a distribution function."""
        return self.terms[0][0].order < 0

    @property
    def allowed(self) -> float:
        """The relative error of a whole sum, before a row's own centre is taken out of it."""
        return self.tolerance / LONELY if self.leave_out else self.tolerance


class Operands(NamedTuple):
    queries: Array  # (b, d, m)
    centres: Array  # (b, d, n)
    weights: Array  # (b, n), adding up to one; None if all are equal
    scale: Array  # (b, d)
    mix: Array  # (b, d, d); None for the identity
    lower: Array  # (b, d); None without mirrors
    upper: Array
    #: (b, m), for pictures: the log of the factor that each sum will be shown with, or None.
    emphasis: Array = None
    #: (b, n), at least one: each centre's own factor on u. None if there is none.
    sharpness: Array = None
    #: (b, d, 2): the least and greatest centre along each axis, if that is already known.
    extent: Array = None
    #: (b, m). Each query's terms are divided by exp(level), its own kernel sum.
    level: Array = None
    #: (b, terms, rows summed over). Each term's weights, in place of the common ones.
    columns: Array = None

    def whiten(self, vectors: Array) -> Array:
        """(b, d, rows) differences in units of the kernel."""
        vectors = vectors[:, : self.scale.shape[1], :] * (1 / self.scale[:, :, None])
        return vectors if self.mix is None else self.mix @ vectors

    def tagged(self, spec: Spec) -> Operands:
        """For engines that visit pairs: with facts about each point after its coordinates.

        They then follow the point through every sort and cut. The first is its row, if rows leave
        themselves out. The last is a centre's sharpness, if it has one.
        """
        if not spec.leave_out and self.sharpness is None:
            return self
        xp, queries, centres = library(self.centres), [self.queries], [self.centres]
        if spec.leave_out:
            rows = xp.astype(xp.count_up(self.centres.shape[-1], self.scale), self.scale.dtype)
            rows = xp.broadcast_to(rows, self.centres[:, :1, :].shape)
            queries, centres = [*queries, rows], [*centres, rows]
        if self.sharpness is not None:
            centres.append(self.sharpness[:, None, :])
        return self._replace(queries=xp.concat(queries, axis=1), centres=xp.concat(centres, axis=1))

    def common_weights(self) -> Array:
        """The weights as a single column."""
        if self.weights is not None:
            return self.weights[:, None, :]
        members, _, size = self.centres.shape
        return library(self.centres).filled((members, 1, size), 1 / size, self.centres)


def compute_capped_exp(exponent: Array) -> Array:
    """exp, kept finite so that rounding in a far tail cannot turn a zero cotangent into NaN."""
    xp = library(exponent)
    return xp.exp(xp.minimum(exponent, math.log(xp.largest(exponent)) - 10))


class Sums(NamedTuple):
    """values·exp(shift), kept apart so that far tails do not underflow."""

    values: Array  # (b, terms, rows)
    shift: Array  # (b, rows)

    @staticmethod
    def empty(terms: int, points: Array) -> Sums:
        xp = library(points)
        members, _, rows = points.shape
        return Sums(
            xp.filled((members, terms, rows), 0.0, points),
            xp.filled((members, rows), -xp.largest(points), points),
        )

    def plus(self, other: Sums) -> Sums:
        shift = library(self.shift).maximum(self.shift, other.shift)
        return Sums(self.relative_to(shift) + other.relative_to(shift), shift)

    def relative_to(self, shift: Array) -> Array:
        xp = library(self.shift)
        return self.values * xp.decay(self.shift - shift)[..., None, :]

    def level(self) -> Array:
        """The logarithm of the first term; -inf where rounding has left it negative."""
        xp = library(self.shift)
        first = self.values[:, 0, :]
        level = xp.log_or_minus_infinity(first)
        level += self.shift
        return level

    def take(self, index: Array) -> Sums:
        return Sums(*(library(self.shift).take_rows(field, index) for field in self))

    def put(self, index: Array, rows: Sums) -> Sums:
        xp = library(self.shift)
        return Sums(*(xp.put_rows(old, index, new) for old, new in zip(self, rows, strict=True)))
