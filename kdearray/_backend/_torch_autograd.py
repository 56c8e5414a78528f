"""Operations and implicit roots, as PyTorch's autograd sees them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import Function, forward_ad

from ._device import map_leaves
from ._loops import Array
from ._operation import Operation
from ._torch_precision import full_precision
from ._value import Value


def tracked(tree: Any) -> bool:
    """Whether autograd is following any tensor in a tree of them."""
    tensors: list[Array] = []
    mapped(tensors.append, tree)
    for x in tensors:
        if torch.func.debug_unwrap(x) is not x or forward_ad.unpack_dual(x).tangent is not None:
            raise ValueError(
                "Forward mode and `torch.func` are not supported. For a gradient use `backward` or "
                "`torch.autograd.grad`, and in place of `vmap` a batch."
            )
    return any(x.requires_grad for x in tensors) and torch.is_grad_enabled()


def mapped(function: Callable[[Array], Array], tree: Any) -> Any:
    def visit(leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return leaf.map_arrays(lambda x: mapped(function, x))
        return function(leaf) if isinstance(leaf, torch.Tensor) else leaf

    return map_leaves(visit, tree)


def detached(tree: Any) -> Any:
    return mapped(torch.detach, tree)


def gradients(
    outputs: Sequence[Array], inputs: Sequence[Array], cotangents: Sequence[Array], again: bool
) -> Sequence[Array]:
    """None for an input that no output depends on. `again` makes them differentiable."""
    pairs = zip(outputs, cotangents, strict=True)
    live = [(y, cotangent) for y, cotangent in pairs if y is not None and y.requires_grad]
    if not live:
        return [None] * len(inputs)
    outputs, cotangents = zip(*live, strict=True)
    return list(
        torch.autograd.grad(outputs, inputs, cotangents, create_graph=again, allow_unused=True)
    )


def bind(operation: Operation, operands: Any, spec: Any) -> tuple[Array, ...]:
    # Through views, since `recomputed` sees only what goes into PyTorch's own functions.
    arrays = mapped(lambda x: x.view_as(x), operands)
    return tuple(_Apply.apply(_Call(operation, spec, type(operands), _sweep.get()), *arrays))


@dataclass
class _Sweep:
    """One run backwards through a tangent rule, which only has to reach the tangents."""

    running: bool = True


_sweep: ContextVar[_Sweep | None] = ContextVar("sweep", default=None)


@dataclass(frozen=True)
class _Call:
    operation: Operation
    spec: Any
    operands: Any
    #: The sweep whose tangent rule made this call, if any.
    sweep: _Sweep | None


class _Apply(Function):
    """Saves only the operands. The way back is made of operations too, so it goes to any order."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *arrays: Array) -> tuple[Array, ...]:
        ctx.call = call
        ctx.save_for_backward(*arrays)
        operation, operands = call.operation, call.operands(*detached(arrays))
        linear = getattr(operands, operation.linear)
        if linear is not None and not linear.any():  # as the tangents of a sweep are
            return tuple(map(linear.new_zeros, operation.shapes(operands, call.spec)))
        # Copies, since autograd does not let a caller overwrite the views that a function returns.
        return tuple(x.clone() for x in operation.evaluate(operands, call.spec))

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        operation = call.operation
        operands = call.operands(*(saved if torch.is_grad_enabled() else detached(saved)))
        needed = zip(operands._fields, ctx.needs_input_grad[1:], strict=True)
        names, found = [name for name, wanted in needed if wanted], {}
        with full_precision(cotangents[0].device):
            if operation.linear in names:
                names.remove(operation.linear)
                known = operands._replace(**{operation.linear: None})
                found[operation.linear] = operation.transpose(known, cotangents[0], call.spec)
            if names and not (call.sweep and call.sweep.running):
                found |= _pull_back(call, operands, names, cotangents)
        return None, *map(found.get, operands._fields)


def _pull_back(
    call: _Call, operands: Any, names: list[str], cotangents: Sequence[Array]
) -> dict[str, Array]:
    """The tangent rule is linear in the tangents, so its gradient in them is its transpose."""
    zeros = {name: torch.zeros_like(getattr(operands, name), requires_grad=True) for name in names}
    tangents = call.operands(*map(zeros.get, operands._fields))
    sweep, again = _Sweep(), torch.is_grad_enabled()
    token = _sweep.set(sweep)
    try:
        with torch.enable_grad():
            _, moved = call.operation.tangent(operands, tangents, call.spec)
    finally:
        _sweep.reset(token)
    found = gradients(moved, list(zeros.values()), cotangents, again)
    sweep.running = False
    return dict(zip(names, found, strict=True))


def implicit(residual: Callable[[Array], Array], root: Array, each: bool) -> Array:
    """`Loops.implicit`, or `Loops.implicit_each`."""
    root = root.detach()
    if not torch.is_grad_enabled() or not tracked(value := residual(root)):
        return root

    def solve(cotangent: Array) -> Array:
        with torch.enable_grad(), full_precision(root.device):
            x = root.clone().requires_grad_()
            y = residual(x)
            units = y.new_ones(1) if each else torch.eye(y.shape[-1], device=y.device).to(y.dtype)
            rows = [torch.autograd.grad(y, x, e.expand_as(y), retain_graph=True)[0] for e in units]
        if each:
            return cotangent * torch.where(rows[0] == 0, 0.0, 1 / rows[0])
        # A parameter that a limit has made idle leaves the matrix singular.
        return (torch.linalg.pinv(torch.stack(rows, dim=-2)) * cotangent[..., None]).sum(-2)

    return _Follow.apply(root, value, lambda cotangent: -solve(cotangent))


def with_slopes(value: Array, arguments: Sequence[Array], slopes: Sequence[Array]) -> Array:
    """`value`, with these derivatives in its arguments, entry by entry."""
    linear = sum(x * slope for x, slope in zip(arguments, slopes, strict=True))
    return _Follow.apply(value, linear, lambda cotangent: cotangent)


class _Follow(Function):
    """A value that was found without autograd. `pull` turns its cotangent into the source's."""

    @staticmethod
    def forward(ctx: Any, value: Array, source: Array, pull: Callable[[Array], Array]) -> Array:
        ctx.pull = pull
        ctx.save_for_backward(source)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Array) -> tuple[None, Array, None]:
        return None, _Final.apply(ctx.pull(cotangent), *ctx.saved_tensors), None


class _Final(Function):
    """A gradient that depends on its second argument in a way that autograd cannot see."""

    @staticmethod
    def forward(ctx: Any, gradient: Array, source: Array) -> Array:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Array) -> None:
        raise ValueError(
            "In PyTorch, quantiles, gamma draws, a beta cdf, and shapes or bandwidths that were "
            "searched for have first derivatives only. Detach them, or use JAX."
        )
