#!/usr/bin/env bash
# From a checkout on a machine with an NVIDIA GPU: the GPU tests, and then every measurement.
# Needs CUDA builds of JAX, PyTorch and CuPy, and Triton, pykeops and the `test` extra's packages.
set -uo pipefail
cd "$(dirname "$0")/.."

python -m pytest -n auto -m gpu
test_status=$?
python -m benchmarks --device gpu --profile || exit
exit "$test_status"
