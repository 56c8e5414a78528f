"""Functions that autograd runs again on the way back, and keeps nothing from.

`torch.utils.checkpoint` drops the tensors of each tile but keeps its graph, which still grows as
queries × centres. Here a call, or a whole map over blocks, is a single node. Its inputs are the
arguments, and the tensors that the function was seen to read from its closure.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import Function
from torch.overrides import TorchFunctionMode

from ._loops import Array
from ._torch_autograd import detached, gradients, mapped
from ._torch_precision import full_precision

#: From inputs and the outputs' cotangents to those of the inputs.
_Pull = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class Recomputed:
    """Its function takes tensors or None, and returns a tensor or a named tuple of them."""

    function: Callable[..., Any]

    def __call__(self, *arrays: Array) -> Any:
        if not torch.is_grad_enabled():
            return self.function(*arrays)
        return self.over(self.function, arrays, [(...,)])

    def over(self, whole: Callable[..., Any], arrays: Sequence[Array], windows: list[Any]) -> Any:
        """`whole(*arrays)`, which joins the function's results on these windows of the arrays."""
        read: dict[int, Array] = {}

        def note(x: Array) -> Array:
            if x.requires_grad:
                read[id(x)] = x
                return x.detach()
            return x

        def pure(*inputs: Array) -> Sequence[Array]:
            stand_ins = dict(zip(read, inputs[len(arrays) :], strict=True))
            with _Swapping(lambda x: stand_ins.get(id(x), x)):
                return _fields(mapped(torch.clone, self.function(*inputs[: len(arrays)])))

        def pull(inputs: Sequence[Array], cotangents: Sequence[Array]) -> Sequence[Array]:
            totals: list[Array] = [torch.zeros_like(x) if _wanted(x) else None for x in inputs]
            for window in windows:
                places = [window] * len(arrays) + [...] * len(read)
                with torch.enable_grad():
                    parts = [
                        x if x is None else x[at] for x, at in zip(inputs, places, strict=True)
                    ]
                found = _pull_back(pure, parts, [c[window] for c in cotangents])
                for total, at, gradient in zip(totals, places, found, strict=True):
                    if gradient is not None:
                        total[at] += gradient
            return totals

        plain = detached(arrays)
        with torch.no_grad(), _Swapping(note):
            result = mapped(torch.clone, whole(*plain))
        # Through views, so that an enclosing call can put in its own stand-ins.
        inputs = mapped(lambda x: x.view_as(x), [*arrays, *read.values()])
        outputs = _Again.apply(pull, _fields(result), *inputs)
        return type(result)(*outputs) if isinstance(result, tuple) else outputs[0]


def _fields(result: Any) -> tuple[Array, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


def _wanted(x: Array) -> bool:
    return x is not None and x.requires_grad


class _Swapping(TorchFunctionMode):
    """Within it, each tensor goes through `swap` on its way into any of PyTorch's functions."""

    def __init__(self, swap: Callable[[Array], Array]) -> None:
        super().__init__()
        self.swap = swap

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        named = {name: mapped(self.swap, x) for name, x in (kwargs or {}).items()}
        return function(*mapped(self.swap, args), **named)


class _Again(Function):
    @staticmethod
    def forward(ctx: Any, pull: _Pull, outputs: tuple[Array, ...], *inputs: Array) -> Any:
        ctx.pull = pull
        ctx.save_for_backward(*inputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        pull, inputs = ctx.pull, ctx.saved_tensors
        count = len(inputs)

        def pure(*arrays: Array) -> Sequence[Array]:
            found: Sequence[Array] = pull(arrays[:count], arrays[count:])
            return found

        with torch.no_grad():
            found = tuple(pull(inputs, cotangents))
        # The way back is itself such a call, so that it can be differentiated in turn.
        again = functools.partial(_pull_back, pure)
        return None, None, *_Again.apply(again, found, *inputs, *cotangents)


def _pull_back(
    pure: Callable[..., Sequence[Array]], inputs: Sequence[Array], cotangents: Sequence[Array]
) -> Sequence[Array]:
    again = torch.is_grad_enabled()
    with torch.enable_grad(), full_precision(next(filter(_wanted, inputs)).device):
        # Each is a node of its own, or one that was made from another would count twice.
        inputs = mapped(lambda x: x.view_as(x), inputs)
        found = iter(gradients(pure(*inputs), list(filter(_wanted, inputs)), cotangents, again))
    return [next(found) if _wanted(x) else None for x in inputs]
