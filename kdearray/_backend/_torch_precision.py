"""Matrix products at full precision, whatever the caller has told PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# The gradient of an inverse is made of products.
_PRODUCTS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__, torch.linalg.inv)


class _WideProducts(TorchFunctionMode):
    """Products of float32 go through float64, since the switch for TF32 is global to a process."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _PRODUCTS and args[0].dtype == torch.float32:
            return function(*(x.double() for x in args)).float()
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def full_precision(device: Any) -> Iterator[None]:
    """Neither TF32 nor autocast, in this thread. An expanded square cancels too much for them."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    with contextlib.ExitStack() as stack:
        if backend.matmul.fp32_precision not in ("none", "ieee"):
            stack.enter_context(_WideProducts())
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
