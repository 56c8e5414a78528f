"""PyTorch: the operations beyond the array API, on the tensors' own device."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from ._device import OnDevice
from ._launch import Launch, supports_triton
from ._library import Library
from ._loops import Array, T, window_of
from ._operation import Operation
from ._torch_autograd import bind, detached, implicit, tracked
from ._torch_precision import full_precision
from ._torch_recompute import Recomputed
from ._torch_special import SPECIAL

_running = ContextVar("running_on_torch", default=False)

# A CPU is many times slower on subnormal numbers, so powers of two below these count as zero.
_FLOOR = {torch.float32: -115.0, torch.float64: -1010.0}


class Torch(OnDevice):
    """One instance for each device. Nothing is overwritten while autograd is recording."""

    def __init__(self, device: Any) -> None:
        super().__init__(array_api_compat.torch, accelerated=device.type != "cpu")
        self.device = device
        # The wrappers of these cost more than a small call does, and mend nothing that we use.
        self.where, self.reshape = torch.where, torch.reshape

    @functools.cached_property
    def triton_capability(self) -> int:
        if self.device.type != "cuda" or torch.version.cuda is None:
            return 0
        major, minor = torch.cuda.get_device_capability(self.device)
        return 10 * major + minor if supports_triton(10 * major + minor) else 0

    def run_launch(self, launch: Launch) -> list[Array]:
        from ._triton.driver import launch_on_stream

        outputs = [torch.empty(shape, dtype=t, device=self.device) for shape, t in launch.outputs]
        tensors = [x.contiguous() for x in launch.inputs] + outputs
        with torch.cuda.device(self.device):
            stream = torch.cuda.current_stream().cuda_stream
            pointers = [x.data_ptr() for x in tensors]
            launch_on_stream(launch, pointers, self.triton_capability, self.device.index, stream)
        return outputs

    # Making and moving tensors

    def asarray(
        self, x: Any, dtype: Any = None, device: Any = None, copy: bool | None = None
    ) -> Array:
        """It keeps gradients, and takes Python's numbers as NumPy does: in 64 bits."""
        if isinstance(x, list) and any(isinstance(row, torch.Tensor) for row in x):
            x = torch.stack([self.asarray(row) for row in x])
        elif not isinstance(x, torch.Tensor):
            # The copy is private, so there is no need to wait for the GPU to have read it.
            x = torch.from_numpy(np.array(x, order="C")).to(dtype=dtype)
            return x.to(device or self.device, non_blocking=self.device.type == "cuda")
        return x.to(device or self.device, dtype, copy=bool(copy))

    def to_numpy(self, x: Array) -> Array:
        return x.numpy(force=True)

    def adopt(self, x: Array, source: Library, like: Array) -> Array:
        return x.to(self.device) if isinstance(source, Torch) else super().adopt(x, source, like)

    def transposed(self, x: Array) -> Array:
        return x.mT.contiguous()

    def writable(self, x: Array) -> Array:
        x = x.contiguous()
        return x.clone() if torch.is_grad_enabled() else x

    # Gradients

    def differentiates(self, x: Any) -> bool:
        return tracked(x)

    def readable(self, x: Array) -> bool:
        return not tracked(x)

    def stop_gradient(self, x: T) -> T:
        result: T = detached(x)
        return result

    def refuse_gradient(self, x: T, message: str) -> T:
        if tracked(x):
            raise ValueError(f"{message} In PyTorch, `detach` or `torch.no_grad` stops a gradient.")
        return x

    def implicit(self, residual: Callable[[Array], Array], root: Array) -> Array:
        return implicit(residual, root, each=False)

    def implicit_each(self, residual: Callable[[Array], Array], roots: Array) -> Array:
        return implicit(residual, roots, each=True)

    def recomputed(self, function: Callable[..., T]) -> Callable[..., T]:
        return Recomputed(function)

    def map_blocks(
        self, function: Callable[..., T], arrays: Sequence[Any], size: int, axis: int = -1
    ) -> T:
        length = arrays[0].shape[axis]
        if not torch.is_grad_enabled() or length <= size:
            return super().map_blocks(function, arrays, size, axis)
        if isinstance(function, Recomputed):
            # A node for each block would lodge among the freed tiles, and keep them from reuse.
            windows = [window_of(start, start + size, axis) for start in range(0, length, size)]
            result: T = function.over(
                lambda *plain: self.map_blocks(function, plain, size, axis), arrays, windows
            )
        else:  # on the way back, each slice that was read or written would cost a whole pass
            pieces = [() if x is None else x.split(size, axis) for x in arrays]
            result = _joined([function(*block) for block in itertools.zip_longest(*pieces)], axis)
        return result

    # At a corner these take the slope that JAX takes, which formulas may rely on.

    def abs(self, x: Array) -> Array:
        return torch.where(x >= 0, x, -x) if x.requires_grad else x.abs()

    def maximum(self, x: Array, y: Array) -> Array:
        return x.clamp(min=y) if _can_clamp(x, y) else torch.maximum(*_both(x, y))

    def minimum(self, x: Array, y: Array) -> Array:
        return x.clamp(max=y) if _can_clamp(x, y) else torch.minimum(*_both(x, y))

    def clip(self, x: Array, low: Any, high: Any) -> Array:
        if _can_clamp(x, low) and _can_clamp(x, high):
            return x.clamp(low, high)
        return self.minimum(self.maximum(x, low), high)

    # Functions from outside the standard

    def foreign(self, function: Callable[..., Any], *arrays: Array) -> Array:
        message = "This function is computed by NumPy, where a gradient cannot follow it."
        return super().foreign(function, *self.refuse_gradient(arrays, message))

    def special(self, name: str, x: Array, *parameters: Any) -> Array:
        return (SPECIAL.get(name) or getattr(torch.special, name))(*parameters, x)

    def seed(self, seed: Any) -> Any:
        if isinstance(seed, torch.Generator):
            seed = torch.randint(2**62, (), generator=seed, device=seed.device)
        return super().seed(seed.tolist() if isinstance(seed, torch.Tensor) else seed)

    def searchsorted(self, table: Array, x: Array, side: str = "left") -> Array:
        return torch.searchsorted(table.contiguous(), x.contiguous(), side=side)

    def rank_in(self, table: Array, x: Array) -> Array:
        return self.searchsorted(table, x)

    def power_of_two_below(self, x: Array) -> Array:
        x = x.detach()
        return x / (2 * torch.frexp(x).mantissa)

    def exp_over(self, x: Array) -> Array:
        return x.exp() if x.requires_grad else x.exp_()

    def decay(self, exponent: Array) -> Array:
        if self.accelerated:
            return self.exp_over(exponent)
        # exp2 is several times quicker than exp, and thirty times where the result underflows.
        exponent *= math.log2(math.e)
        if exponent.requires_grad:
            return torch.threshold(exponent, _FLOOR[exponent.dtype], -math.inf).exp2()
        return torch.threshold_(exponent, _FLOOR[exponent.dtype], -math.inf).exp2_()

    def weighted_sums(self, pairs: Array, columns: Array) -> Array:
        if pairs.requires_grad:  # so that their cotangent is laid out as they are
            return (pairs @ columns.mT).mT
        return columns @ pairs.mT

    def take_rows(self, x: Array, index: Array) -> Array:
        index = index.clamp(max=x.shape[-1] - 1)
        index = index.reshape(index.shape[0], *(1,) * (x.ndim - 2), index.shape[1])
        return x.gather(-1, index.expand(*x.shape[:-1], -1))

    def look_up(self, table: Array, index: Array) -> Array:
        flat = index.reshape(-1).expand(*table.shape[:-1], -1)
        return table.gather(-1, flat).reshape((*table.shape[:-1], *index.shape))

    def scatter_add(self, target: Array, index: Array, values: Array | float) -> Array:
        return self.writable(target).scatter_add_(0, *_flat(target, index, values))

    def scatter_max(self, target: Array, index: Array, values: Array) -> Array:
        return self.writable(target).scatter_reduce_(0, *_flat(target, index, values), "amax")

    # Running our own functions

    def run(self, function: Callable[..., T], arrays: Sequence[Any], options: dict[str, Any]) -> T:
        if _running.get():
            return function(*arrays, **options)
        token = _running.set(True)
        try:  # Where nothing needs a gradient, the work that prepares for one can be skipped.
            with torch.set_grad_enabled(tracked(arrays)), full_precision(self.device):
                return super().run(function, arrays, options)
        finally:
            _running.reset(token)

    def apply(self, operation: Operation, operands: Any, spec: Any) -> tuple[Array, ...]:
        if tracked(operands):
            return bind(operation, operands, spec)
        with torch.no_grad():
            return operation.evaluate(detached(operands), spec)


def _joined(parts: list[Any], axis: int) -> Any:
    if not isinstance(parts[0], tuple):
        return torch.cat(parts, axis)
    return type(parts[0])(*(torch.cat(field, axis) for field in zip(*parts, strict=True)))


def _can_clamp(x: Any, bound: Any) -> bool:
    """`clamp` takes a number without a kernel to fill it in, but has another slope at a corner."""
    return isinstance(bound, int | float) and isinstance(x, torch.Tensor) and not x.requires_grad


def _both(x: Any, y: Any) -> tuple[Array, Array]:
    """Two tensors, where one may have been a number."""
    if not isinstance(x, torch.Tensor):
        return y.new_full((), x), y
    return x, y if isinstance(y, torch.Tensor) else x.new_full((), y)


def _flat(target: Array, index: Array, values: Array | float) -> tuple[Array, Array]:
    return index.reshape(-1), _both(target, values)[1].expand(index.shape).reshape(-1)
