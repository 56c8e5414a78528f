"""Several devices and machines. JAX fixes its devices on first use, so these start processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def start(selection, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", selection]
    return subprocess.Popen(
        [*command, Path(__file__).with_name("on_a_mesh.py")],
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def check(*processes):
    try:
        outputs = [process.communicate(timeout=900)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), "".join(outputs)


def test_four_devices():
    check(start("not across_processes", JAX_NUM_CPU_DEVICES="4"))


def test_two_processes_on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"JAX_NUM_CPU_DEVICES": "2", "KDEARRAY_TEST_ADDRESS": address}
    check(*(start("across_processes", KDEARRAY_TEST_RANK=rank, **shared) for rank in "01"))
