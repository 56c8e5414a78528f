"""Time kdearray beside its peers, and check every answer against a direct float64 sum."""

import argparse
import functools
import importlib.metadata
import os
import platform
import subprocess
import sys

import jax

from .harness import report

PACKAGES = (
    "numpy",
    "scipy",
    "jax",
    "pykeops",
    "kern-kde",
    "KDEpy",
    "KDExpress",
    "kernelsmooth",
    "statsmodels",
    "getdist",
)


# Each suite imports its own rows, since a machine with a GPU need not have the other peers.
def cpu_suite():
    from . import automatic, compositions, direct, linear, queries, selectors, switches

    jax.config.update("jax_enable_x64", True)
    modules = (direct, linear, selectors, compositions, automatic)
    rows = {
        name: lambda name=name, row=row: report(name, row())
        for module in modules
        for name, row in module.ROWS.items()
    }
    rows |= {
        f"switch-{name}": functools.partial(switches.report, name) for name in switches.SWITCHES
    }
    rows |= queries.REPORTS | compositions.REPORTS | automatic.REPORTS
    # In a process of its own, whose memory it caps.
    rows["dask"] = lambda: subprocess.run([sys.executable, "-m", "benchmarks.out_of_core"])
    return rows, f"{platform.machine()}, {os.cpu_count()} cores", PACKAGES, report_in_turn


def gpu_suite(rehearse, is_profiled):
    from . import gpu, gpu_harness, gpu_tuning

    setting, hardware = gpu_harness.select_setting(rehearse, is_profiled)
    rows = gpu.ROWS | gpu_tuning.ENGINE_ROWS | ({} if rehearse else gpu_tuning.TILE_ROWS)
    packages = ("numpy", "jax", "torch", *("triton", "pykeops") * (not rehearse))
    return rows, hardware, packages, functools.partial(gpu_harness.report_rows, setting=setting)


def report_in_turn(rows):
    for run in rows.values():
        jax.clear_caches()
        run()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rows whose names start with these")
    parser.add_argument("--list", action="store_true", help="print the names of the rows")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="whose rows to run")
    parser.add_argument(
        "--rehearse", action="store_true", help="run the GPU's rows on the CPU, at a small size"
    )
    parser.add_argument("--profile", action="store_true", help="list the GPU's slowest kernels")
    options = parser.parse_args()
    if options.device == "gpu" or options.rehearse:
        rows, hardware, packages, run = gpu_suite(options.rehearse, options.profile)
    else:
        rows, hardware, packages, run = cpu_suite()
    chosen = [name for name in rows if name.startswith(tuple(options.names) or "")]
    if options.list or not chosen:
        print("\n".join(rows))
        return
    print(f"{hardware}, Python {platform.python_version()}")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages))
    sys.stdout.flush()
    run({name: rows[name] for name in chosen})


if __name__ == "__main__":
    main()
