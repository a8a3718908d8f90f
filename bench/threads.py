"""Threads must never hurt beside BLAS, and must scale on their own.

python bench/threads.py
"""

import time
from functools import partial

import numpy as np
from harness import (
    CORES,
    duration,
    end_process,
    in_process,
    print_header,
    print_row,
    seconds_per_call,
)


def beside_blas(rows: int, classes: int, threads: int, torch_first: bool) -> float:
    """The mean time of a round, stalls included."""
    if torch_first:
        import torch  # noqa: F401
    import fastsoftmax as fs

    fs.set_num_threads(threads)
    rng = np.random.default_rng(0)
    x, w = rng.random((rows, 256), np.float32), rng.random((256, classes), np.float32)
    start, rounds = time.perf_counter(), 0
    while time.perf_counter() < start + 1.5:
        z = x @ w
        fs.softmax(z, out=z)
        rounds += 1
    return (time.perf_counter() - start) / rounds


def alone(shape: tuple[int, int], threads: int) -> float:
    import fastsoftmax as fs

    fs.set_num_threads(threads)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    return seconds_per_call(partial(fs.softmax, x, out=np.empty_like(x)), 0.3)


def compare(title: str, function: partial, *args: object) -> None:
    """Three runs of each, in turn, each in a new process."""
    times = np.empty((3, 2))
    for run, column in np.ndindex(times.shape):
        times[run, column] = in_process("fresh", function, (1, CORES)[column], *args)
        end_process("fresh")
    one, team = np.median(times, axis=0)
    print_row(title, duration(one), duration(team), f"{team / one:.2f}x")


if __name__ == "__main__":
    print_header("Loop", "One thread", "All threads", "Time ratio")
    for rows, classes in [(64, 1000), (256, 1000), (2048, 4000)]:
        for torch_first in (False, True):
            title = f"X @ W, softmax {rows}x{classes}{', PyTorch imported first' * torch_first}"
            compare(title, partial(beside_blas, rows, classes), torch_first)
    for shape in [(512, 1000), (100_000, 10), (16, 50_257)]:
        compare(f"softmax {shape[0]}x{shape[1]} alone", partial(alone, shape))
