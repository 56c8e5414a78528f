"""The special functions that PyTorch lacks, rounds badly, or cannot differentiate."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from ._loops import Array
from ._torch_autograd import tracked, with_slopes


def _ndtr(x: Array) -> Array:
    """PyTorch's own is 1 + erf, which loses the lower tail."""
    return 0.5 * torch.special.erfc(x * -math.sqrt(0.5))


def _polygamma(order: int, x: Array) -> Array:
    """PyTorch's own trigamma has nine digits."""
    return (-1) ** (order + 1) * math.factorial(order) * torch.special.zeta(order + 1, x)


def _gammainc(shape: Array, x: Array) -> Array:
    """Its slope in the shape comes from central differences, and has about seven digits."""
    if not tracked(shape):
        return torch.special.gammainc(shape, x)
    a, y = shape.detach().double(), x.detach().double()
    step = 3e-3 * torch.minimum(a, a.sqrt())
    near, far = (
        torch.special.gammainc(a + h, y) - torch.special.gammainc(a - h, y)
        for h in (step, 2 * step)
    )
    slopes = (8 * near - far) / (12 * step), (torch.xlogy(a - 1, y) - y - a.lgamma()).exp()
    value = torch.special.gammainc(shape.detach(), x.detach())
    return with_slopes(value, (shape, x), [slope.to(x.dtype) for slope in slopes])


def _betainc(a: Array, b: Array, x: Array) -> Array:
    """SciPy gives the value, on the host."""
    import scipy.special

    if tracked((a, b)):
        raise ValueError("A beta cdf has no gradient in its shapes. Detach them, or use `logpdf`.")
    value = x.new_tensor(scipy.special.betainc(*(v.numpy(force=True) for v in (a, b, x))))
    if not tracked(x):
        return value
    a, b, y = (v.detach().double() for v in (a, b, x))
    constant = (a + b).lgamma() - a.lgamma() - b.lgamma()
    density = (torch.xlogy(a - 1, y) + torch.xlogy(b - 1, 1 - y) + constant).exp()
    return with_slopes(value, [x], [density.to(x.dtype)])


SPECIAL: dict[str, Callable[..., Array]] = {
    "ndtr": _ndtr,
    "polygamma": _polygamma,
    "gammainc": _gammainc,
    "betainc": _betainc,
}
