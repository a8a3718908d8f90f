"""A bias, the logsumexp beside a softmax, segments, and the top k.

python bench/extras.py [options] [segments] [top_k]
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from cases import Case
from harness import (
    CORES,
    duration,
    in_process,
    print_header,
    print_row,
    seconds_per_call,
    summarise,
)
from layers import both
from libraries import time_case


def options() -> None:
    attention, summed = ("bias", "temperature", "causal"), ("with logsumexp",)
    shapes = [(64, 32, 32), (8, 128, 128), (2, 512, 512), (12, 1024, 1024)]
    cases = [Case("softmax", shape, twists=attention) for shape in shapes]
    shapes = [(50_000, 3), (10_000, 10), (1_000, 100), (128, 1_000), (8, 50_257)]
    cases += [Case("softmax", shape, twists=summed) for shape in shapes]
    print_header("Case", "Time", "Of the plain softmax")
    for case in cases:
        rich, plain = (
            min(in_process("fastsoftmax", time_case, "fastsoftmax", own) for _ in range(3))
            for own in (case, replace(case, twists=()))
        )
        print_row(case, duration(rich), f"{rich / plain:.2f}x")


class Segments(NamedTuple):
    entries: int
    shortest: int
    longest: int
    columns: int = 1
    dtype: str = "float32"

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Lengths are uniform in their logarithm."""
        rng, count = np.random.default_rng(0), self.entries // self.columns
        logs = rng.uniform(np.log(self.shortest), np.log(self.longest), count // self.shortest + 1)
        offsets = np.r_[0, np.exp(logs).round().astype(int).cumsum()]
        offsets = offsets[: offsets.searchsorted(count) + 1]
        shape = (offsets[-1], self.columns)[: 1 + (self.columns > 1)]
        return 3 * rng.standard_normal(shape, self.dtype), offsets


def segment_calls(library: str, x: np.ndarray, offsets: np.ndarray) -> Iterator[Callable[[], Any]]:
    """The peers get their lengths or segment numbers ready made."""
    starts, lengths = offsets[:-1], np.diff(offsets)
    count, numbers = len(lengths), np.repeat(np.arange(len(lengths)), lengths)
    if library == "fastsoftmax":
        from fastsoftmax import segment_softmax

        yield lambda: segment_softmax(x, offsets)
    elif library == "NumPy":

        def by_reduceat() -> Any:
            e = np.exp(x - np.maximum.reduceat(x, starts).repeat(lengths, 0))
            return np.divide(e, np.add.reduceat(e, starts).repeat(lengths, 0), out=e)

        yield by_reduceat
    elif library == "PyTorch":
        import torch

        z, index = torch.from_numpy(x), torch.from_numpy(numbers)
        wide = index.view(-1, *[1] * (x.ndim - 1)).expand_as(z)

        def by_scatter() -> Any:
            tops = z.new_full((count, *x.shape[1:]), -np.inf).scatter_reduce_(0, wide, z, "amax")
            e = (z - tops.index_select(0, index)).exp_()
            return e.div_(torch.zeros_like(tops).scatter_add_(0, wide, e).index_select(0, index))

        for threads in {1, CORES}:
            torch.set_num_threads(threads)
            yield by_scatter
    else:
        import jax

        jax.config.update("jax_enable_x64", True)
        known = {"num_segments": count, "indices_are_sorted": True}

        @jax.jit
        def by_segment(z: Any, index: Any) -> Any:
            e = jax.numpy.exp(z - jax.ops.segment_max(z, index, **known)[index])
            return e / jax.ops.segment_sum(e, index, **known)[index]

        arrays = jax.numpy.asarray(x), jax.numpy.asarray(numbers, "int32")
        yield lambda: by_segment(*arrays).block_until_ready()


def segment_seconds(library: str, case: Segments) -> float:
    return min(map(seconds_per_call, segment_calls(library, *case.inputs())))


def segment_times(case: Segments) -> dict[str, float]:
    libraries = "fastsoftmax", "NumPy", "PyTorch", "JAX"
    return {name: in_process(name, segment_seconds, name, case) for name in libraries}


def segments() -> None:
    print_header("Lengths", "Columns", "fastsoftmax", "Lead over NumPy", "Over PyTorch and JAX")
    spans = [(n, n) for n in (2, 10, 100, 1_000, 100_000)] + [(2, 50), (2, 100_000)]
    leads = []
    for case in [Segments(10**6, *span) for span in spans] + [Segments(10**6, 2, 50, 8)]:
        ours, numpy, *scatters = segment_times(case).values()
        leads.append((numpy / ours, min(scatters) / ours))
        span = " to ".join(map(str, sorted({case.shortest, case.longest})))
        print_row(span, case.columns, duration(ours), *(f"{lead:.1f}x" for lead in leads[-1]))
    for title, column in zip(["\nNumPy", "Scatter"], zip(*leads, strict=True), strict=True):
        summarise(title, column)


def top_k_seconds(ours: bool, shape: tuple[int, int], k: int, dtype: str) -> float:
    x = Case("log_softmax", shape, dtype).inputs()[0][0]
    if ours:
        from fastsoftmax import log_softmax_top_k

        return seconds_per_call(lambda: log_softmax_top_k(x, k))
    import torch

    z, times = torch.from_numpy(x), []
    for threads in {1, CORES}:
        torch.set_num_threads(threads)
        times.append(seconds_per_call(lambda: z.log_softmax(-1).topk(k)))
    return min(times)


def top_k() -> None:
    counts, leads = (1, 10, 100), []
    print_header("Lead over PyTorch", *(f"k = {k}" for k in counts))
    for shape in (1, 32_000), (1, 151_936), (8, 50_257), (64, 128_256):
        times = [both(top_k_seconds, shape, k, "float32") for k in counts]
        leads += [theirs / ours for ours, theirs in times]
        print_row("x".join(map(str, shape)), *(f"{lead:.1f}x" for lead in leads[-len(counts) :]))
    summarise("\nTop k", leads)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (options, segments, top_k)}
    for name in sys.argv[1:] or parts:
        parts[name]()
