"""Automatic estimates: fit many candidates, score them by leaving one out, and blend them."""

from ._line import on_line
from ._space import in_space

__all__ = ["in_space", "on_line"]
