"""Machine code for NVIDIA GPUs, from Triton's and XLA's compilers, which need no device."""

import re

import jax
import numpy as np
import pytest
from jax.experimental import topologies
from test_lowering import PATHS

from kdearray._backend import _jax_primitive
from kdearray._backend._numpy import NumPy

pytestmark = pytest.mark.cuda_compiler

#: The limit of an H100, and the smallest limit of any supported GPU.
MAX_SHARED_BYTES = {90: 227 * 1024, 80: 99 * 1024}


@pytest.fixture(params=MAX_SHARED_BYTES, ids="sm_{}".format)
def check_launches(request, monkeypatch):
    """NumPy's launches compile their program, check its resources, and return zeros."""
    from kdearray._backend._triton.compiler import SCRATCH_ARGUMENT_COUNT, compile_program

    def check_launch(_, launch):
        kernel = compile_program(launch.program, request.param)
        assert not re.search(r"\b(LDL|STL)\b", kernel.asm["sass"]), "registers spill"
        assert kernel.metadata.shared <= MAX_SHARED_BYTES[request.param]
        # Our launchers rely on this calling convention.
        parameter_count = len(re.findall(r"\.param \.u64 \.ptr", kernel.asm["ptx"]))
        assert parameter_count == len(launch.program.arrays) + SCRATCH_ARGUMENT_COUNT
        assert kernel.metadata.global_scratch_size == kernel.metadata.profile_scratch_size == 0
        return [np.zeros(*output) for output in launch.outputs]

    monkeypatch.setattr(NumPy, "triton_capability", request.param)
    monkeypatch.setattr(NumPy, "run_launch", check_launch)


@pytest.mark.usefixtures("check_launches")
@pytest.mark.parametrize(
    ("dimension", "is_correlated", "term_count", "has_options", "dtype"),
    [
        (1, False, 1, False, np.float32),
        (2, True, 1, True, np.float64),
        (3, True, 1, False, np.float32),
        (3, True, 9, True, np.float32),
        (3, True, 9, True, np.float64),
        # The largest that `supports_differences` accepts.
        (6, True, 30, True, np.float32),
        (6, True, 5, True, np.float64),
        (3, True, 18, True, np.float64),
        (16, False, 23, True, np.float32),
        (29, False, 1, True, np.float32),
        (14, False, 1, True, np.float64),
    ],
)
def test_difference_programs_fit_in_registers(
    dimension, is_correlated, term_count, has_options, dtype
):
    """The options are a column for each term, offsets, leaving one out and adaptive factors."""
    from kdearray._backend._triton import sums

    def fill(*shape):
        return np.ones((1, *shape), dtype)

    terms = ((), *((k % dimension, k // dimension % dimension) for k in range(term_count - 1)))
    result = sums.sum_by_differences(
        fill(dimension + has_options, 9),
        fill(dimension + 2 * has_options, 9),
        fill(term_count, 9) if has_options else None,
        fill(9) if has_options else None,
        fill(dimension),
        fill(dimension, dimension) if is_correlated else None,
        terms,
        has_options,
    )
    assert result.values.shape == (1, term_count, 9)


@pytest.mark.usefixtures("check_launches")
@pytest.mark.parametrize(
    ("part_type", "dtype"),
    [("fp16", np.float32), ("bf16", np.float32), ("fp64", np.float32), ("fp64", np.float64)],
)
@pytest.mark.parametrize(
    ("feature_count", "column_count"),
    [(16, 0), (16, 32), (16, 300), (64, 0), (64, 64), (128, 0), (128, 256), (300, 0), (300, 300)],
)
def test_product_programs_fit_in_registers(feature_count, column_count, part_type, dtype):
    from kdearray._backend._triton import sums

    points, row = np.ones((1, feature_count, 9), dtype), np.ones((1, 9), dtype)
    columns = np.ones((1, column_count, 9), dtype) if column_count else None
    result = sums.sum_by_products(points, points, row, columns, (row, row), part_type, True)
    assert result.values.shape == (1, 1 + column_count, 9)


# XLA's description of the target, from NVIDIA's specification of the H100 SXM.
H100_PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "cuda_compute_capability": "{ major: 9 }",
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": MAX_SHARED_BYTES[90],
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350 * 10**9,
    "l2_cache_size": 50 * 2**20,
}


@pytest.fixture
def h100(monkeypatch):
    """A sharding that places an argument on an H100 that is not there."""
    properties = " ".join(f"{name}: {value}" for name, value in H100_PROPERTIES.items())
    target = (
        f'gpu_device_info {{ {properties} }} platform_name: "CUDA" runtime_version {{ major: 13 }} '
        'dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    assert jax.config.jax_platforms == "cpu", "Set JAX_PLATFORMS=cpu to run these tests."
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(_jax_primitive, "get_cuda_capability", lambda: 90)
    jax.clear_caches()
    yield jax.sharding.make_single_device_sharding(topology.devices[0])
    jax.clear_caches()


@pytest.mark.parametrize(
    ("name", "row_count"),
    [
        ("default-1d", 20_000),
        ("default-1d", 1_000_000),
        ("default-2d", 1_000_000),
        ("default-16d", 100_000),
        ("reflect-1d", 1_000_000),
        ("simplex", 100_000),
        ("dirichlet", 100_000),
        ("gradient-3d", 100_000),
        ("gradient-16d", 100_000),
    ],
)
def test_jax_embeds_the_programs(h100, name, row_count):
    path, column_count = PATHS[name]
    shapes = (row_count, column_count), (row_count, column_count), ()
    arguments = [jax.ShapeDtypeStruct(shape, np.float32, sharding=h100) for shape in shapes]
    compiled = jax.jit(path).lower(*arguments).compile({"xla_gpu_autotune_level": "0"})
    assert "__gpu$xla.gpu.ptx" in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 2**30
