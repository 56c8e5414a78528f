"""Densities: the shared interface, and kernel, parametric and mixture densities."""

from ._asymmetric import Chen
from ._beta import Beta
from ._density import Density
from ._dirichlet import Dirichlet
from ._dirichlet_kernel import DirichletKDE
from ._kernel import KDE
from ._linear import LocalLinear
from ._mixture import Mixture
from ._strata import Faces
from ._symmetric import Symmetric

__all__ = [
    "KDE",
    "Beta",
    "Chen",
    "Density",
    "Dirichlet",
    "DirichletKDE",
    "Faces",
    "LocalLinear",
    "Mixture",
    "Symmetric",
]
