"""Kernel density estimation on bounded and compositional data, for NumPy, JAX and PyTorch."""

from . import bandwidth, kernels, simplex, theory, transforms
from ._estimate import estimate
from ._kde import kde, naive
from .boundary import Linear, Reflect
from .densities import KDE, Beta, Density, Dirichlet, Faces, Mixture
from .supports import Periodic, Simplex
from .transforms import Transform

__all__ = [
    "KDE",
    "Beta",
    "Density",
    "Dirichlet",
    "Faces",
    "Linear",
    "Mixture",
    "Periodic",
    "Reflect",
    "Simplex",
    "Transform",
    "bandwidth",
    "estimate",
    "kde",
    "kernels",
    "naive",
    "simplex",
    "theory",
    "transforms",
]
