"""Timing, one process per library, and Markdown tables."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean
from typing import Any

CORES = os.cpu_count() or 1
_processes: dict[str, ProcessPoolExecutor] = {}


def seconds_per_call(call: Callable[[], Any], budget: float = 0.12) -> float:
    """The lower quartile of timed batches, after a warm-up. It leaves out a noisy neighbour."""
    call()
    start = time.perf_counter()
    call()
    if (once := time.perf_counter() - start) > budget:
        return once
    repeats = max(1, int(budget / 24 / once))
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        times.append((time.perf_counter() - start) / repeats)
    return sorted(times)[len(times) // 4]


def in_process(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call the function in the process of this name, which lives until `end_process`."""
    if name not in _processes:
        _processes[name] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    time.sleep(0.02)  # for the last library's idle threads to stop spinning
    return _processes[name].submit(function, *args).result()


def end_process(name: str) -> None:
    _processes.pop(name).shutdown()


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def summarise(title: str, ratios: Iterable[float]) -> None:
    values = list(ratios)
    if values:
        print(f"{title}: geometric mean {geometric_mean(values):.2f}x, worst {min(values):.2f}x")
