"""Running the GPU's rows: the device, its three array libraries, profiles and processes."""

import collections
import contextlib
import functools
import math
import multiprocessing
import os
import traceback
import warnings
from dataclasses import dataclass

import jax
import numpy as np
import torch

from .harness import Entry, Row, report

# By default JAX takes most of the memory at once, and other libraries and processes need some.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("KDEARRAY_TRITON", "1")


@dataclass(frozen=True)
class Setting:
    """Where the rows run, and how large they are."""

    device: str
    #: A factor on the number of points or estimates.
    scale: float
    is_profiled: bool = False

    def scale_size(self, size):
        return max(round(size * self.scale), 10)

    def to_jax(self, *values):
        return [jax.device_put(x, jax.devices(self.device)[0]) for x in values]

    def to_torch(self, *values):
        return [torch.asarray(x, device=self.device) for x in values]

    def synchronise(self, function, *arguments):
        """A call to PyTorch or CuPy that returns only once the device is done."""

        def run():
            result = function(*arguments)
            torch.get_device_module(self.device).synchronize()
            return result

        return run

    def build_entries(self, function, values, targets, cupy=True):
        """kdearray's `function` of these NumPy arrays, through each interface."""
        on_jax, jitted = self.to_jax(*values), jax.jit(function)
        runs = {
            "JAX eager": lambda: function(*on_jax),
            "JAX jit": lambda: jitted(*on_jax),
            "PyTorch": self.synchronise(function, *self.to_torch(*values)),
        }
        if cupy and self.device == "cuda":
            from cupy import asarray

            runs["CuPy"] = self.synchronise(function, *map(asarray, values))
        return [Entry(f"kdearray {name}", run, targets) for name, run in runs.items()]

    def build_row(self, title, entries, error, notes=()):
        notes = list(notes)
        if self.device == "cuda":
            eager = [entry for entry in entries if entry.name == "kdearray PyTorch"]
            notes += [functools.partial(_count_waits, entry) for entry in eager]
        if self.is_profiled:
            notes += [functools.partial(_profile_kernels, entry) for entry in entries]
        return Row(title, entries, error, notes, _to_numpy, lambda run: math.nan, time_factor=0.1)


def select_setting(rehearse, is_profiled):
    """The setting, and a description of its hardware."""
    if rehearse:
        return Setting("cpu", 0.01), "CPU rehearsal (its verdicts mean nothing)"
    is_visible = {"JAX": jax.default_backend() == "gpu", "PyTorch": torch.cuda.is_available()}
    if missing := [name for name, visible in is_visible.items() if not visible]:
        raise SystemExit(
            f"--device gpu needs an NVIDIA GPU, and none is visible to {' or '.join(missing)}. "
            "Install their CUDA builds, or add --rehearse to run small versions on the CPU."
        )
    return Setting("cuda", 1.0, is_profiled), torch.cuda.get_device_name()


def report_rows(builders, setting):
    """Compile several rows at once, each in its own process, and then time them one at a time."""
    context, names = multiprocessing.get_context("spawn"), list(builders)
    for start in range(0, len(names), os.cpu_count()):
        group = names[start : start + os.cpu_count()]
        barrier, lock = context.Barrier(len(group)), context.Lock()
        processes = [
            context.Process(target=_report_row, args=(name, builders[name], setting, barrier, lock))
            for name in group
        ]
        for process in processes:
            process.start()
        while any(process.is_alive() for process in processes):
            for process in processes:
                process.join(0.1)
                if process.exitcode:
                    barrier.abort()


def _report_row(name, build, setting, barrier, lock):
    @functools.cache
    def wait_for_compilation():
        torch.cuda.empty_cache()
        barrier.wait()

    @contextlib.contextmanager
    def run_alone():
        wait_for_compilation()
        with lock:
            yield

    try:
        report(name, build(setting), run_alone)
    except Exception:  # the other rows are still worth their time on the GPU
        print(f"\n{name} failed:\n{traceback.format_exc()}", flush=True)
        wait_for_compilation()
    barrier.wait()  # exiting would disturb the row that is being timed


def _to_numpy(result):
    on_host = result.cpu() if torch.is_tensor(result) else result
    return np.asarray(on_host.get() if hasattr(on_host, "get") else on_host, np.float64)


def _count_waits(entry):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        entry.run()
        torch.cuda.set_sync_debug_mode("default")
    count = sum("called a synchronizing" in str(warning.message) for warning in caught)
    return f"{entry.name}: the host waits for the device {count} times"


def _profile_kernels(entry):
    """PyTorch's profiler records every kernel of the process, whichever library launched it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        jax.block_until_ready(entry.run())
    times, counts = collections.Counter(), collections.Counter()
    for event in profiler.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name] += event.device_time / 1e3
            counts[event.name] += 1
    lines = [f"{entry.name}: {counts.total()} kernels and copies in {times.total():.2f} ms"]
    lines += [f"{ms:9.3f} ms {counts[name]:5} × {name:.110}" for name, ms in times.most_common(8)]
    return "\n".join(lines)
