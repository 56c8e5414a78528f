"""Constants and indexing that both sum programs use."""

import math

import triton
import triton.language as tl

LN_2 = tl.constexpr(math.log(2))
LOG2_E = tl.constexpr(1 / math.log(2))
INFINITY = tl.constexpr(math.inf)


@triton.jit
def locate_block(sizes, TARGET_BLOCK: tl.constexpr):
    """The batch index, target indices and source range of this instance, and its output slot."""
    block_count = tl.cdiv(tl.load(sizes), TARGET_BLOCK)
    batch_index = (tl.program_id(0) // block_count).to(tl.int64)
    target_index = tl.program_id(0) % block_count * TARGET_BLOCK + tl.arange(0, TARGET_BLOCK)
    start = tl.program_id(1) * tl.load(sizes + 2)
    stop = tl.minimum(start + tl.load(sizes + 2), tl.load(sizes + 1))
    slot = tl.program_id(1).to(tl.int64) * (tl.num_programs(0) // block_count) + batch_index
    return batch_index, target_index, start, stop, slot


@triton.jit
def fill_largest(SIZE: tl.constexpr, dtype: tl.constexpr):
    """The initial extreme exponent. It is finite, so that an empty tile gives 0 and not NaN."""
    return tl.full((SIZE,), 3.4e38 if dtype == tl.float32 else 1.79e308, dtype)
