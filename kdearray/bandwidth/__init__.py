"""Bandwidth selectors, and the losses that cross-validation minimises.

A selector is any callable that takes a `KDE` and returns it with the chosen bandwidth.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from ._cross_validation import LeastSquaresCV, LikelihoodCV
from ._losses import least_squares_loss, likelihood_loss, loo_logpdf
from ._plug_in import ISJ, PlugIn, SheatherJones
from ._rules import NormalReference, RuleOfThumb, TrimmedReference
from ._selector import Selector

if TYPE_CHECKING:
    from ..densities import KDE

__all__ = [
    "ISJ",
    "LeastSquaresCV",
    "LikelihoodCV",
    "NormalReference",
    "PlugIn",
    "RuleOfThumb",
    "Selector",
    "SheatherJones",
    "TrimmedReference",
    "isj",
    "least_squares_cv",
    "least_squares_loss",
    "likelihood_cv",
    "likelihood_loss",
    "loo_logpdf",
    "normal_reference",
    "plug_in",
    "scott",
    "sheather_jones",
    "silverman",
]

silverman = RuleOfThumb(0.9)
scott = RuleOfThumb(1.06)
normal_reference = NormalReference()
sheather_jones = SheatherJones()
plug_in = PlugIn()
isj = ISJ()
least_squares_cv = LeastSquaresCV()
likelihood_cv = LikelihoodCV()

_BY_NAME: dict[str, Selector] = {
    "silverman": silverman,
    "scott": scott,
    "normal-reference": normal_reference,
    "sheather-jones": sheather_jones,
    "plug-in": plug_in,
    "isj": isj,
    "least-squares-cv": least_squares_cv,
    "likelihood-cv": likelihood_cv,
}


def by_name(name: str) -> Selector:
    if name not in _BY_NAME:
        raise ValueError(
            f"Unknown bandwidth {name!r}. Give a number, a callable, or one of "
            f"{', '.join(map(repr, _BY_NAME))}."
        )
    return _BY_NAME[name]


def with_progress(bandwidth: Any) -> Any:
    """The same option, which shows its progress if it is cross-validation."""
    selector = by_name(bandwidth) if isinstance(bandwidth, str) else bandwidth
    if isinstance(selector, LeastSquaresCV | LikelihoodCV):
        return dataclasses.replace(selector, progress=True)
    return selector


def default(density: KDE) -> Selector:
    if density.isotropic:
        return likelihood_cv
    dimension = density.dimension
    return sheather_jones if dimension == 1 else plug_in if dimension <= 3 else TrimmedReference()
