"""Fused GPU kernels for the direct sum: a streaming log-sum-exp that stores no pairs.

A program instance holds one block of targets and visits one segment of the sources, tile by tile.
As in FlashAttention (Dao et al. 2022), it keeps the largest exponent so far and rescales its sums
when that rises. Exponents are in base 2, which the hardware evaluates in one instruction.

Every argument is a contiguous array, with the batch first and rows last, or a compile-time
constant. `sizes` holds the target count, the source count and the segment length, so that one
compiled program serves every shape. The outputs are `sums`, (segments, batch, columns, targets),
and `shifts`, (segments, batch, targets).

Importing any module of this package requires Triton.
"""
