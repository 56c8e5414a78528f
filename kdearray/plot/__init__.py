"""Pictures of densities. `f.plot(ax, **options)` is short for `plot(f, ax, **options)`."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "Plots need matplotlib, from the extra kdearray[plot]: pip install matplotlib mpltern"
    ) from error

from ._plot import plot

__all__ = ["plot"]
