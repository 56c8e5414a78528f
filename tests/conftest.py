"""The `xp` fixture, which runs a test on every array library."""

import contextlib
import gc
import importlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Seeded by default. HYPOTHESIS_PROFILE=explore searches for longer, from fresh seeds.
_quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=10, **_quiet)
settings.register_profile("explore", derandomize=False, max_examples=200, **_quiet)
PROFILE = os.environ.get("HYPOTHESIS_PROFILE", "seeded")
settings.load_profile(PROFILE)

# JAX would otherwise reserve most of a GPU that other libraries are tested on too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

os.environ.setdefault("KDEARRAY_TRITON", "1")

# Tracing makes many short-lived objects, and collecting them eagerly slows it down.
gc.set_threshold(50_000)

array_api_strict.set_array_api_strict_flags(
    api_version="2024.12", boolean_indexing=False, data_dependent_shapes=False
)


@dataclass(frozen=True)
class Backend:
    """An array library and a float type."""

    namespace: Any
    dtype: Any
    #: The default tolerance of `pdf`.
    tolerance: float
    device: Any = None

    @property
    def compiles(self):
        """Whether each new shape costs a compilation."""
        return self.namespace is jnp

    @property
    def widest(self):
        """The backend that NumPy's float64 and integers turn into, on joining this library."""
        return self if self.namespace is jnp else replace(self, dtype=np.float64)

    def asarray(self, values):
        return self.namespace.asarray(np.asarray(values, dtype=self.dtype), device=self.device)

    def rounded(self, values):
        """`values` as this backend will see them, in NumPy's float64."""
        return np.asarray(values, dtype=self.dtype).astype(np.float64)

    def to_numpy(self, array):
        """A result in NumPy's float64, after checking its library, type and device."""
        like = self.asarray([0.0])
        assert isinstance(array, (type(like), np.generic) if self.namespace is np else type(like))
        assert array.dtype == like.dtype
        assert array.device == like.device
        return self.on_host(array).astype(np.float64)

    def on_host(self, array):
        if self.namespace is array_api_strict:
            array = array.to_device(array_api_strict.Device("CPU_DEVICE"))
        return np.asarray(array)


class TorchBackend(Backend):
    def asarray(self, values):
        return self.namespace.asarray(np.array(values, self.dtype, order="C"), device=self.device)

    def on_host(self, array):
        return array.numpy(force=True)


class CuPyBackend(Backend):
    def on_host(self, array):
        return array.get()


BACKENDS = {
    "numpy": Backend(np, np.float64, 1e-9),
    # Off the default device, strict arrays refuse any silent conversion to NumPy.
    "strict": Backend(array_api_strict, np.float64, 1e-9, array_api_strict.Device("device1")),
    "jax64": Backend(jnp, np.float64, 1e-9),
    "jax32": Backend(jnp, np.float32, 1e-4),
}

# These libraries are optional, so they are imported only when a test that needs one runs.
TORCH64, TORCH32 = (pytest.param(name, marks=pytest.mark.torch) for name in ("torch64", "torch32"))
ON_GPU = [
    pytest.param(f"gpu-{library}{bits}", marks=pytest.mark.gpu)
    for library in ("jax", "torch", "cupy")
    for bits in (64, 32)
]


def backend_named(name):
    if name in BACKENDS:
        return BACKENDS[name]
    precision = (np.float64, 1e-9) if name.endswith("64") else (np.float32, 1e-4)
    if name.startswith("interpreter-jax"):
        return Backend(jnp, *precision)
    if name.startswith(("torch", "interpreter-torch")):
        return TorchBackend(importlib.import_module("torch"), *precision, "cpu")
    if name.startswith("gpu-jax") and jax.default_backend() == "gpu":
        return Backend(jnp, *precision, jax.devices("gpu")[0])
    if name.startswith("gpu-torch") and pytest.importorskip("torch").cuda.is_available():
        return TorchBackend(importlib.import_module("torch"), *precision, "cuda")
    if name.startswith("gpu-cupy") and pytest.importorskip("cupy").cuda.is_available():
        return CuPyBackend(importlib.import_module("array_api_compat.cupy"), *precision)
    return pytest.skip("This library finds no GPU.")


@pytest.fixture(params=[*BACKENDS, TORCH64, TORCH32])
def xp(request):
    backend = backend_named(request.param)
    wide = backend.dtype == np.float64
    with jax.enable_x64(wide) if backend.namespace is jnp else contextlib.nullcontext():
        yield backend


def without(name, gpu=False):
    """A mark that leaves one backend to the "explore" profile. Compiling is what takes time."""
    names = [other for other in BACKENDS if other != name or PROFILE == "explore"]
    return pytest.mark.parametrize("xp", [*names, TORCH64, TORCH32, *ON_GPU * gpu], indirect=True)


#: A mark that adds the GPUs to the usual backends.
everywhere = without(None, gpu=True)


@pytest.fixture(scope="module")
def quick_compilation():
    """Skip the polishing of machine code, in a file that is not about rounding."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def x64():
    """For tests of JAX alone that need float64."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def always_compile(request, monkeypatch):
    """Eager calls would mostly run on NumPy, and leave JAX's own path untested."""
    if not getattr(getattr(request, "module", None), "AS_USERS_CALL", False):
        monkeypatch.setattr("kdearray._backend._jax_host.one_cpu", lambda _: None)


@pytest.fixture(autouse=True)
def room_to_compile(request):
    """Each compiled program keeps memory maps, and XLA crashes at Linux's limit of 65,530."""
    yield
    maps = Path("/proc/self/maps")
    compiles = request.node.get_closest_marker("slow") or "jax" in request.node.nodeid
    if compiles and maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module sets SLOW_ON_JAX if each of its JAX tests compiles for seconds."""
    for item in items:
        # Strict arrays are ten times slower, and the contract has many cases.
        if item.path.name == "test_contract.py" and item.name.endswith("strict]"):
            item.add_marker(pytest.mark.slow)
        on_jax = "jax" in item.name or "x64" in getattr(item, "fixturenames", ())
        if on_jax and getattr(getattr(item, "module", None), "SLOW_ON_JAX", False):
            item.add_marker(pytest.mark.slow)
