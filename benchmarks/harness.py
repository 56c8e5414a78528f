"""Measuring and printing one row of the benchmark."""

import contextlib
import ctypes
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np

ROUNDS = 4
SECONDS_PER_ROUND = 0.2
SECONDS_FOR_SLOW = 3.0


@dataclass
class Entry:
    """One way to do a row's work: fit and evaluate."""

    name: str
    run: Callable
    #: For kdearray: the speed-up to reach over each peer by name, or over the "fastest".
    targets: dict[str, float | None] = field(default_factory=lambda: {"fastest": None})
    #: A slow peer does only this share of the queries, and its time is scaled up.
    share: float = 1.0
    #: Whether `times` comes filled in, from another process.
    timed_elsewhere: bool = False
    megabytes: float = 0.0
    times: list[float] = field(default_factory=list)

    @property
    def ours(self):
        return self.name.startswith("kdearray")

    @property
    def seconds(self):
        return min(self.times) / self.share


@dataclass
class Row:
    title: str
    entries: list[Entry]
    #: The error of a result against the direct sum.
    error: Callable
    notes: list[str] = field(default_factory=list)
    #: Brings a result to the host, once the clock has stopped.
    fetch: Callable = np.asarray
    #: The memory that a call needs, in megabytes.
    peak: Callable = lambda run: peak_megabytes(run)
    #: A factor on the time that is spent repeating each entry.
    time_factor: float = 1.0


def timed(run):
    start = time.perf_counter()
    result = run()
    if isinstance(result, jax.Array):
        result.block_until_ready()
    return time.perf_counter() - start, result


def quickest(calls):
    """The best time of each, after a first call. They take turns, as in `report`."""
    first, times = [timed(call)[0] for call in calls], [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times, strict=True):
            stop = time.perf_counter() + SECONDS_PER_ROUND / 2
            while time.perf_counter() < stop and sum(own) < SECONDS_FOR_SLOW / 2:
                own.append(timed(call)[0])
    return [min(cold, *own) for cold, own in zip(first, times, strict=True)]


def peak_megabytes(run):
    """How far one call raises the resident memory. Only Linux can tell."""
    if sys.platform != "linux":
        return float("nan")

    def high_water():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water()
    timed(run)
    return (high_water() - before) / 1024


def report(name, row, timing_context=contextlib.nullcontext):
    first = {entry.name: timed(entry.run) for entry in row.entries}
    with timing_context():
        print(f"\n{name}: {row.title}")
        time_entries(row, first)
        print_entries(row, first)
        sys.stdout.flush()


def time_entries(row, first):
    repeated = [entry for entry in row.entries if not entry.timed_elsewhere]
    for entry in repeated:
        # On a GPU, a slow first call is mostly compilation.
        is_slow = first[entry.name][0] > 3 * SECONDS_FOR_SLOW and row.time_factor == 1
        if is_slow and not entry.ours:
            entry.times, entry.megabytes = [first[entry.name][0]], float("nan")
        else:
            entry.megabytes = row.peak(entry.run)
    # Entries take turns, so that a busy moment on the machine cannot favour one of them.
    for _ in range(ROUNDS):
        for entry in repeated:
            stop = time.perf_counter() + row.time_factor * SECONDS_PER_ROUND
            limit = row.time_factor * SECONDS_FOR_SLOW
            while time.perf_counter() < stop and sum(entry.times) < limit:
                entry.times.append(timed(entry.run)[0])


def print_entries(row, first):
    print(f"  {'':24}{'time ms':>11}{'compile s':>11}{'error':>9}{'peak MB':>9}   speed-up")
    peers = {entry.name: entry for entry in row.entries if not entry.ours}
    for entry in row.entries:
        cold, result = first[entry.name]
        remarks = [f"timed on {entry.share:.1%} of the queries"] * (entry.share < 1)
        if entry.ours and peers:
            remarks += [speed_up(entry, peers, *target) for target in entry.targets.items()]
        print(
            f"  {entry.name:24}{1e3 * entry.seconds:11.4g}{max(cold - min(entry.times), 0):11.2f}"
            f"{row.error(row.fetch(result)):9.0e}{entry.megabytes:9.0f}   {'; '.join(remarks)}"
        )
    for note in row.notes:
        print(f"  {note() if callable(note) else note}")


def speed_up(entry, peers, rival, target):
    peer = (
        min(peers.values(), key=lambda peer: peer.seconds) if rival == "fastest" else peers[rival]
    )
    ratio = peer.seconds / entry.seconds
    verdict = "" if target is None else f" (target {target:,g}×: {met(ratio >= target)})"
    return f"{ratio:,.2f}× {peer.name}{verdict}"


def met(reached):
    return "met" if reached else "MISSED"


def direct_pdf(x, q, covariance):
    """The Gaussian estimate by its definition, for (n, d) data and a few (m, d) queries."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    sums = [np.mean(np.exp(-0.5 * np.sum(((p - x) @ whitener.T) ** 2, axis=1))) for p in q]
    return np.array(sums) * np.linalg.det(whitener) / (2 * np.pi) ** (x.shape[1] / 2)


def relative_error(expected):
    """The largest relative error over the first values of a result, where they do not underflow."""
    kept = expected > 1e-290
    return lambda values: np.max(np.abs(values.ravel()[: len(expected)][kept] / expected[kept] - 1))
