"""Kernel estimates as scikit-learn estimators: a density, and a classifier built on densities."""

try:
    from ._estimators import KernelDensity, KernelDensityClassifier
except ImportError as error:
    raise ImportError(
        "kdearray.sklearn needs scikit-learn, from the extra kdearray[sklearn]: "
        'pip install "scikit-learn>=1.6"'
    ) from error

__all__ = ["KernelDensity", "KernelDensityClassifier"]
