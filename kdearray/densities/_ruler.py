"""A coordinate without bounds that is fitted to one column of data."""

from __future__ import annotations

from .._backend import Array, Value, library, static
from .._stirling import log_ratio


class Ruler(Value):
    """z is x, log x or logit x, according to the bounds, less `centre` and over `scale`.

    Logarithms are taken about a pivot among the data, so that data far from a bound keeps its
    digits. Arrays are (*batch, 1), and x is measured from the observations' origin.
    """

    lower: Array
    upper: Array
    pivot: Array
    centre: Array
    scale: Array
    #: Whether there is a lower bound, and an upper one.
    bounded: tuple[bool, bool] = static()

    def forward(self, x: Array) -> Array:
        """For points strictly within the bounds."""
        apart = x - self.pivot
        t = 0.0 if any(self.bounded) else apart
        if self.bounded[0]:
            t = t + log_ratio(x - self.lower, self.pivot - self.lower, apart)
        if self.bounded[1]:
            t = t - log_ratio(self.upper - x, self.upper - self.pivot, -apart)
        return (t - self.centre) / self.scale

    def inverse(self, z: Array) -> Array:
        xp, t = library(z), self.centre + self.scale * z
        if not any(self.bounded):
            return self.pivot + t
        (low, high), (below, above) = self._shares(), self._log_distances(t)
        unit, small = 1 / (low + high), xp.clip(t, -1.0, 1.0)
        x = self.pivot + xp.expm1(small) * xp.exp(above) * unit
        if self.bounded[0]:
            x = xp.where(t < -1, self.lower + (self.pivot - self.lower) * xp.exp(below), x)
        if self.bounded[1]:
            x = xp.where(t > 1, self.upper - (self.upper - self.pivot) * xp.exp(above), x)
        if not self.bounded[0]:
            x = xp.where(t < -1, self.upper - unit * xp.exp(above), x)
        return x if self.bounded[1] else xp.where(t > 1, self.lower + unit * xp.exp(below), x)

    def log_stretch(self, z: Array) -> Array:
        """log dx/dz."""
        xp = library(z)
        if not any(self.bounded):
            return xp.log(self.scale) + xp.zeros_like(z)
        below, above = self._log_distances(self.centre + self.scale * z)
        return below + above + xp.log(self.scale / sum(self._shares()))

    def geometry(self, z: Array) -> tuple[Array, Array, Array]:
        """x, rescaled so as to equal z near zero, and the logs of its distances to the bounds.

        Those are relative to their values at z = 0, and zero for an open end.
        """
        xp = library(z)
        if not any(self.bounded):
            return z, 0 * z, 0 * z
        near = xp.clip(self.scale * z, -20.0, 20.0)
        zero, there, held = (
            self._log_distances(self.centre + t) for t in (0, self.scale * z, near)
        )
        y = xp.expm1(near) * xp.exp(held[1] - zero[1]) / self.scale
        return y, there[0] - zero[0], there[1] - zero[1]

    def _shares(self) -> tuple[Array, Array]:
        """One over the pivot's distance to each bound."""
        return 1 / (self.pivot - self.lower), 1 / (self.upper - self.pivot)

    def _log_distances(self, t: Array) -> tuple[Array, Array]:
        xp = library(t)
        if not all(self.bounded):
            return (t, 0 * t) if self.bounded[0] else (0 * t, -t)
        low, high = self._shares()
        above = -xp.logaddexp(xp.log(low / (low + high)), xp.log(high / (low + high)) + t)
        return t + above, above


class Bridged(Ruler):
    """A ruler on which vast gaps are short, so that distant clusters each get enough cells."""

    #: (*batch, 2, gaps): their middles and lengths in z, as they were and as they are.
    before: Array
    after: Array

    def forward(self, x: Array) -> Array:
        return resized(super().forward(x), self.before, self.after)

    def inverse(self, z: Array) -> Array:
        return super().inverse(resized(z, self.after, self.before))

    def log_stretch(self, z: Array) -> Array:
        xp, logs = library(z), super().log_stretch(resized(z, self.after, self.before))
        if xp.surely(self.before == self.after):
            return logs
        middles, new = xp.unstack(self.after[..., None], axis=-3)
        within, old = xp.abs(z[..., None, :] - middles) < new / 2, self.before[..., 1, :, None]
        return logs + xp.sum(xp.where(within, xp.log(old / new), 0.0), axis=-2)


def resized(z: Array, before: Array, after: Array) -> Array:
    if (xp := library(z)).surely(before == after):
        return z
    (middles, old), new = xp.unstack(before[..., None], axis=-3), after[..., 1, :, None]
    return z + xp.sum((new - old) * xp.clip((z[..., None, :] - middles) / old, -0.5, 0.5), axis=-2)
