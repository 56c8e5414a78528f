"""CuPy 14 or later, on the current device."""

from __future__ import annotations

from typing import Any

import array_api_compat.cupy
import cupy
import cupyx.scipy.special

from ._device import OnDevice
from ._launch import Launch, supports_triton
from ._loops import Array


class CuPy(OnDevice):
    def __init__(self) -> None:
        super().__init__(array_api_compat.cupy, accelerated=True)
        self.clip = cupy.clip  # the wrapper's masks would wait for the device

    @property
    def triton_capability(self) -> int:
        capability = 0 if cupy.cuda.runtime.is_hip else int(cupy.cuda.Device().compute_capability)
        return capability if supports_triton(capability) else 0

    def run_launch(self, launch: Launch) -> list[Array]:
        from ._triton.driver import launch_on_stream

        outputs = [cupy.empty(shape, dtype) for shape, dtype in launch.outputs]
        arrays = [*map(cupy.ascontiguousarray, launch.inputs), *outputs]
        device_index, stream = cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr
        pointers = [x.data.ptr for x in arrays]
        launch_on_stream(launch, pointers, self.triton_capability, device_index, stream)
        return outputs

    def place(self, like: Array) -> dict[str, Any]:
        return {}

    def to_numpy(self, x: Array) -> Array:
        return cupy.asnumpy(x)

    def transposed(self, x: Array) -> Array:
        return cupy.ascontiguousarray(x.mT)

    def writable(self, x: Array) -> Array:
        return cupy.ascontiguousarray(x)

    def special(self, name: str, x: Array, *parameters: Array | int) -> Array:
        result = getattr(cupyx.scipy.special, name)(*map(cupy.asarray, parameters), x)
        return result.astype(x.dtype, copy=False)

    def rank_in(self, table: Array, x: Array) -> Array:
        ranks = cupy.empty(x.shape, cupy.int64)
        for member in range(len(x)):
            ranks[member] = cupy.searchsorted(table[member], x[member])
        return ranks

    def power_of_two_below(self, x: Array) -> Array:
        return x / (2 * cupy.frexp(x)[0])

    def scatter_add(self, target: Array, index: Array, values: Array | float) -> Array:
        return self._scatter(cupy.add, target, index, values)

    def scatter_max(self, target: Array, index: Array, values: Array) -> Array:
        return self._scatter(cupy.maximum, target, index, values)

    def _scatter(self, merge: Any, target: Array, index: Array, values: Any) -> Array:
        # Not every release scatters int64. Ours are counts and indices, so never negative.
        target = self.writable(target)
        kind = cupy.uint64 if target.dtype == cupy.int64 else target.dtype
        merge.at(target.view(kind), index, cupy.asarray(values, dtype=kind))
        return target
