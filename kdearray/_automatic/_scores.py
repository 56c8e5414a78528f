"""Candidates on cells, and how they are weighed against each other."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, library

# Weights are exp(TEMPER × score). At one, they would follow noise in the scores too closely.
_TEMPER = 0.6
#: Akaike's cost of 1 for a parameter estimates leaving one out. A search among many needs more.
PARAMETER_COST = 2.2
TINY = 1e-30


class Candidates(NamedTuple):
    #: (candidates, cells), each row adding up to one.
    probabilities: Array
    #: How much lower each one's log-likelihood would be on rows that it has not seen.
    costs: Array

    @staticmethod
    def joined(*groups: Candidates) -> Candidates:
        return Candidates(
            *(library(groups[0].costs).concat(list(x)) for x in zip(*groups, strict=True))
        )

    def blend(self, counts: Array) -> tuple[Candidates, Array]:
        """Their weighted mean as a single candidate, and the weights.

        Its cost is such that blending blends gives the weights that one large blend would.
        """
        xp = library(counts)
        scores = _TEMPER * (xp.log(self.probabilities) @ counts - self.costs)
        scores = xp.where(xp.isnan(scores), -xp.inf, scores)
        weights = normalised(scores)
        mean = weights[None, :] @ xp.where(xp.isnan(self.probabilities), TINY, self.probabilities)
        total = xp.max(scores, axis=0) - xp.log(xp.max(weights, axis=0))
        return Candidates(mean, xp.log(mean) @ counts - total / _TEMPER), weights


def normalised(logs: Array) -> Array:
    """Probabilities along the last axis, none of them zero."""
    xp = library(logs)
    values = xp.exp(xp.maximum(logs - xp.max(logs, axis=-1, keepdims=True), -60.0))
    return values / xp.sum(values, axis=-1, keepdims=True)
