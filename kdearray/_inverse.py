"""Where a distribution function reaches given probabilities.

It works on their logits, which are nearly straight in both tails. Arrays are (*batch, m).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ._backend import Array, library
from ._matrices import gather
from ._quadrature import rank_in


class Guess(NamedTuple):
    """A point between two that enclose the answer, and the rate of x in the logit there."""

    low: Array
    high: Array
    x: Array
    rate: Array

    @staticmethod
    def between(low: Array, high: Array) -> Guess:
        return Guess(low, high, (low + high) / 2, (high - low) / 16)

    @staticmethod
    def from_knots(knots: Array, masses: Array, heights: Array, targets: Array) -> Guess:
        """By Hermite's cubic. The two outer knots have masses of 0 and 1, which are not given."""
        xp = library(knots)
        logits = _logit(masses)
        rates = masses * (1 - masses) / heights
        rise, run = knots[..., 2:-1] - knots[..., 1:-2], logits[..., 1:] - logits[..., :-1]
        # Limited so that the cubic rises all the way (Fritsch and Carlson 1980).
        first, last = (
            xp.where(r * run < 3 * rise, r * run, 3 * rise)
            for r in (rates[..., :-1], rates[..., 1:])
        )
        zero, one = xp.zeros_like(rise[..., :1]), xp.ones_like(rise[..., :1])
        columns = (
            (knots[..., 1:2], knots[..., 1:-1]),
            (logits[..., :1], logits),
            (one, 1 / run, one),
            (rates[..., :1], first, rates[..., -1:]),
            (zero, 3 * rise - 2 * first - last, zero),
            (zero, first + last - 2 * rise, zero),
        )
        brackets = knots[..., :-1], knots[..., 1:]
        table = xp.stack([*(xp.concat(parts, axis=-1) for parts in columns), *brackets], axis=-2)

        def block(targets: Array) -> Guess:
            piece = rank_in(masses, targets)
            start, origin, speed, a, b, c, low, high = xp.unstack(gather(table, piece), axis=-2)
            t = (_logit(targets) - origin) * speed
            move, rate = t * (a + t * (b + t * c)), speed * (a + t * (2 * b + 3 * t * c))
            # Beyond the knots, it closes in on the end as a power of the mass does on a bound.
            if not xp.surely(inner := (piece > 0) & (piece < masses.shape[-1])):
                left = xp.exp(-xp.abs(move) / (high - low))
                move = xp.where(inner, move, xp.sign(move) * (high - low) * (1 - left))
                rate = xp.where(inner, rate, rate * left)
            x = start + move
            return Guess(low, high, xp.where((x >= low) & (x <= high), x, (low + high) / 2), rate)

        return xp.map_blocks(block, (targets,), xp.rows_at_once)


class _Search(NamedTuple):
    low: Array
    high: Array
    x: Array
    rate: Array
    #: The previous point and its residual, or NaN at first.
    old: Array
    residual: Array
    going: Array


def invert(cdf: Callable[..., Array], targets: Array, guess: Guess, *given: Array) -> Array:
    """The x at which cdf(x, *given) reaches each target. `given` is (*batch, any, m)."""
    xp, shape = library(targets), targets.shape
    epsilon = xp.epsilon(targets)

    def step(s: _Search, rounds: Array, targets: Array, *given: Array) -> _Search:
        arrays = (cdf(s.x, *given), targets, *s)
        return xp.map_blocks(functools.partial(advance, rounds), arrays, xp.rows_at_once)

    def advance(rounds: Array, mass: Array, targets: Array, *fields: Array) -> _Search:
        s = _Search(*fields)
        residual = xp.log((mass / targets) * ((1 - targets) / xp.nonnegative(1 - mass)))
        residual = xp.where(mass > 0, residual, -math.inf)
        low, high = xp.where(residual < 0, s.x, s.low), xp.where(residual < 0, s.high, s.x)
        secant = (s.x - s.old) / (residual - s.residual)
        rate = xp.where(rounds == 0, s.rate, secant)
        onward = s.x - residual * rate
        within = (onward >= low) & (onward <= high) & (rate > 0)
        # Near a mirror a small mass is a difference, whose rounding is absolute.
        allowed = epsilon**0.6 + 4 * epsilon / (1 - targets) + xp.minimum(1e-12 / targets, 1e-5)
        close = (xp.abs(residual) <= allowed) | (within & (onward == s.x))
        onward = xp.where(within, onward, s.x)
        narrow = ~(high - low > 2 * epsilon * xp.abs(high)) | xp.isnan(mass)
        useful = close | (within & ~(xp.abs(residual) > 0.7 * xp.abs(s.residual)))
        if not xp.surely(useful):
            onward = xp.where(useful, onward, xp.where(narrow, high, _halfway(low, high, rounds)))
        going = xp.where(close | narrow, 0.0, s.going)
        return _Search(low, high, xp.where(s.going > 0, onward, s.x), rate, s.x, residual, going)

    def on_pending(state: tuple[Array, _Search]) -> tuple[Array, _Search]:
        rounds, search = state
        if xp.traces or xp.surely(search.going > 0):
            return rounds + 1, step(search, rounds, *fixed)

        def flat(x: Array) -> Array:
            return xp.reshape(x, (math.prod(shape[:-1]), *x.shape[len(shape) - 1 :]))

        def some(index: Array, whole: _Search) -> _Search:
            def take(x: Array) -> Array:
                return xp.reshape(xp.take_rows(flat(x), index), (*x.shape[:-1], index.shape[-1]))

            part = step(_Search(*map(take, whole)), rounds, *map(take, fixed))
            pairs = zip(whole, part, strict=True)
            return _Search(
                *(xp.reshape(xp.put_rows(flat(a), index, flat(b)), shape) for a, b in pairs)
            )

        return rounds + 1, xp.over_selected(flat(search.going > 0), some, search, shape[-1])

    fixed = xp.stop_gradient((targets, *given))
    unknown = xp.full_like(targets, math.nan)
    start = _Search(*xp.stop_gradient(guess), unknown, unknown, xp.ones_like(targets))
    _, found = xp.while_loop(
        lambda state: xp.any(state[1].going > 0, axis=None) & (state[0] < 256),
        lambda state: xp.stop_gradient(on_pending(state)),
        (xp.indices(0, targets), start),
    )
    return xp.implicit_each(lambda x: cdf(x, *given) - targets, found.x)


def _logit(p: Array) -> Array:
    return library(p).log(p / (1 - p))


def _halfway(low: Array, high: Array, rounds: Array) -> Array:
    """Every other time in ratio, which soon finds an answer many orders nearer to zero."""
    xp = library(low)
    sizes = [xp.sqrt(xp.maximum(xp.abs(end), 8 / xp.largest(end))) for end in (low, high)]
    in_ratio = xp.sign(low + high) * sizes[0] * sizes[1]
    usable = (rounds % 2 == 1) & (in_ratio > low) & (in_ratio < high)
    return xp.where(usable, in_ratio, low / 2 + high / 2)
