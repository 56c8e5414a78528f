"""Immutable containers of arrays, which are also JAX pytrees."""

from __future__ import annotations

import dataclasses
import sys
import threading
from collections.abc import Callable
from typing import Any, ClassVar, Self, dataclass_transform

from ._dispatch import library, move
from ._loops import Array

_unregistered: list[type[Value]] = []
_registering = threading.Lock()


def static(**options: Any) -> Any:
    """Mark a field that holds no arrays. It must be hashable."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Value:
    """A frozen dataclass whose fields are `static`, or hold arrays, values or tuples of them.

    Every array starts with the whole batch shape, so `vmap` turns one value into a batch.
    """

    _fields: ClassVar[tuple[str, ...]]
    _dynamic: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._fields = tuple(f.name for f in fields)
        cls._dynamic = tuple(f.name for f in fields if not f.metadata.get("static"))
        cls._static = tuple(f.name for f in fields if f.metadata.get("static"))
        _unregistered.append(cls)
        register_pytrees()

    def __init__(self, *fields: Any) -> None:
        self.__dict__.update(zip(self._fields, fields, strict=False))
        if _unregistered and "jax" in sys.modules:
            register_pytrees()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        register_pytrees()

    def evolve(self, **changes: Any) -> Self:
        """A copy with other fields, which are not checked."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        return copy

    def first_array(self) -> Array:
        """An array that shows the library, device and float type of them all."""
        return getattr(self, self._dynamic[0])

    @property
    def suits_numpy(self) -> bool:
        """Whether NumPy is about as quick with it as compiled code, and has `refreshed`."""
        return False

    def refreshed(self) -> Self | None:
        """As its own checks would have left it, or None if they fail.

        Under JAX a failed check leaves NaN behind, and a transformation may change any array.
        """
        raise NotImplementedError

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        def visit(node: Any) -> Any:
            if isinstance(node, tuple):
                return tuple(map(visit, node))
            if isinstance(node, Value):
                return node.map_arrays(function)
            return None if node is None else function(node)

        return self.evolve(**{name: visit(getattr(self, name)) for name in self._dynamic})

    def beside(self, other: Any) -> Self:
        """This value, moved to the library and device of `other` if that library wins."""
        return self.moved(other) if library(other).rank > library(self.first_array()).rank else self

    def moved(self, like: Array) -> Self:
        """This value in the library of `like`, and on its device if it has to move."""
        return self.map_arrays(lambda array: move(array, like))


def register_pytrees() -> None:
    """Tell JAX about our classes if it is loaded. We never load it ourselves."""
    if "jax" in sys.modules:
        with _registering:
            while _unregistered:
                _register(_unregistered[-1])
                _unregistered.pop()


def _register(cls: type[Value]) -> None:
    import jax

    keys = [jax.tree_util.GetAttrKey(name) for name in cls._dynamic]

    def flatten(value: Value) -> tuple[list[Any], tuple[Any, ...]]:
        children = [getattr(value, name) for name in cls._dynamic]
        return children, tuple([getattr(value, name) for name in cls._static])

    def flatten_with_keys(value: Value) -> tuple[list[Any], tuple[Any, ...]]:
        children, fixed = flatten(value)
        return list(zip(keys, children, strict=True)), fixed

    def unflatten(fixed: tuple[Any, ...], children: Any) -> Value:
        # Not through the constructor, whose checks would reject a tree of gradients.
        value = object.__new__(cls)
        vars(value).update(zip(cls._dynamic + cls._static, (*children, *fixed), strict=True))
        return value

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
