"""Weighted kernel sums. Nothing here knows about densities."""

from ._boxes import axis_mass, box_sum
from ._cumulative import cumulative_sum, turned
from ._images import MAX_IMAGES, folds_apart, reach, tiles_within
from ._poisson import Side, log_poisson, log_poisson_sum
from ._primitive import (
    log_kernel_sum,
    log_kernel_sum_and_derivatives,
    log_kernel_sum_and_slopes,
    plain_spec,
)
from ._problem import Factor, Mirror, Operands, Spec

__all__ = [
    "MAX_IMAGES",
    "Factor",
    "Mirror",
    "Operands",
    "Side",
    "Spec",
    "axis_mass",
    "box_sum",
    "cumulative_sum",
    "folds_apart",
    "log_kernel_sum",
    "log_kernel_sum_and_derivatives",
    "log_kernel_sum_and_slopes",
    "log_poisson",
    "log_poisson_sum",
    "plain_spec",
    "reach",
    "tiles_within",
    "turned",
]
