"""Running an operation on each device's own shards, however the compiler has laid them out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from . import _jax_primitive
from ._chunks import Across
from ._loops import Array, T
from ._split import Axes

# JAX has no public way to say that a primitive lowers to a custom partitioning.
prim_requires_devices_during_lowering.add(_jax_primitive._primitive)


def with_auto_axes(function: Callable[..., T], arrays: Sequence[Any]) -> T:
    """Leave the layout inside `function` to the compiler, also under Explicit axes.

    An axis of a result is then split like the first axis of that length among `arrays`.
    """
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(arrays)]
    meshes = [jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in types)]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*arrays)
    by_length = {
        length: entry
        for each in reversed(types)
        for length, entry in zip(each.shape, each.sharding.spec, strict=False)
        if entry is not None
    }

    def sharding(result: Array) -> NamedSharding:
        labels, specs = "".join(map(str, range(result.ndim))), map(by_length.get, result.shape)
        split = _mesh_axes([labels], [list(specs)])
        return NamedSharding(mesh, PartitionSpec(*map(split.get, labels)))

    automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(automatic):
        results = function(*jax.reshard(arrays, NamedSharding(automatic, PartitionSpec())))
    with jax.sharding.use_abstract_mesh(mesh):
        placed: T = jax.reshard(results, jax.tree.map(sharding, results))
    return placed


def on_each_device(
    function: Callable[..., T],
    arrays: Sequence[Any],
    merge: Callable[[T, Across], T],
    axes: Axes,
    blank: Callable[[], T],
) -> T:
    given = [k for k, array in enumerate(arrays) if array is not None]
    labels = [axes.arrays[k] for k in given]
    summed = sorted(set("".join(labels)) - set("".join(axes.results)) - {"."})
    x64 = jax.dtypes.canonicalize_dtype(float).itemsize == 8
    tree = jax.tree.structure(jax.eval_shape(blank))

    def partition(mesh: Any, shapes: Sequence[Any], results: Sequence[Any]) -> Any:
        split = _mesh_axes(labels, [shape.sharding.spec for shape in shapes])
        names = tuple(name for letter in summed for name in split.get(letter, ()))
        reductions = (lax.psum, lax.pmax, lax.pmin)
        across = Across(*(functools.partial(f, axis_name=names) for f in reductions))

        def local(*parts: Array) -> list[Array]:
            own = dict(zip(given, parts, strict=True))
            result = function(*map(own.get, range(len(arrays))))
            return jax.tree.leaves(merge(result, across) if names else result)

        def sharding(letters: str) -> NamedSharding:
            return NamedSharding(mesh, PartitionSpec(*map(split.get, letters)))

        shardings = list(map(sharding, axes.results))
        types = tuple(
            jax.core.ShapedArray(each.shard_shape(result.shape), result.dtype)
            for each, result in zip(shardings, results, strict=True)
        )
        lowered = functools.partial(_on_one_device.bind, function=local, types=types, x64=x64)
        return mesh, lowered, shardings, tuple(map(sharding, labels))

    # The partitioning replaces this function, of which only the shapes are used.
    call: Any = custom_partitioning(lambda *_: jax.tree.leaves(blank()))
    rule, whole = _rule(labels, axes.results)
    call.def_partition(
        partition,
        sharding_rule=rule,
        reduction_factors=tuple(summed),
        need_replication_factors=whole,
    )
    result: T = jax.tree.unflatten(tree, call(*(arrays[k] for k in given)))
    return result


def _lower(context: Any, *arrays: Any, function: Any, types: Any, x64: bool) -> Any:
    """The compiler asks for this from a thread of its own, which lacks the caller's settings."""
    with (
        jax.enable_x64(x64),
        jax.default_matmul_precision("highest"),
        jax.sharding.use_abstract_mesh(AbstractMesh((), ())),
    ):
        return _jax_primitive.lower_for_target(function, context, arrays)


_on_one_device = Primitive("kdearray_shard")
_on_one_device.multiple_results = True
_on_one_device.def_abstract_eval(lambda *_, types, **__: types)
mlir.register_lowering(_on_one_device, _lower)


def _mesh_axes(labels: Sequence[str], specs: Sequence[Any]) -> dict[str, tuple[str, ...]]:
    """The mesh axes that split each letter. Where two want the same, the earlier array stays."""
    split: dict[str, tuple[str, ...]] = {}
    for letters, spec in zip(labels, specs, strict=True):
        for letter, entry in zip(letters, spec, strict=False):
            names = (entry,) if isinstance(entry, str) else entry or ()
            free = tuple(name for name in names if name not in sum(split.values(), ()))
            if letter != "." and free:
                split.setdefault(letter, free)
    return split


def _rule(labels: Sequence[str], results: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """In the compiler's notation, with the names of the axes that stay whole."""
    words = [
        [f"whole{k}x{axis}" if letter == "." else letter for axis, letter in enumerate(letters)]
        for k, letters in enumerate([*labels, *results])
    ]
    arrays = [" ".join(each) for each in words]
    rule = f"{', '.join(arrays[: len(labels)])} -> {', '.join(arrays[len(labels) :])}"
    return rule, tuple(word for each in words for word in each if len(word) > 1)
