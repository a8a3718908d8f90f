"""The fused linear layer, the probit kernel, and the SciPy, PyTorch and Dask adapters.

python bench/layers.py [linear] [probit] [scipy] [pytorch] [dask]
"""

import sys
import time
import tracemalloc
from functools import partial
from typing import Any

import numpy as np
from cases import Case
from harness import (
    CORES,
    duration,
    end_process,
    in_process,
    print_header,
    print_row,
    seconds_per_call,
    summarise,
)
from libraries import as_tensor

WARM_UP_STEPS = 10  # PyTorch's heap grows for about so many, with page faults in either library.


def both(function: Any, *args: Any) -> tuple[float, float]:
    """Our seconds and the peer's, each from its own process."""
    return in_process("ours", function, True, *args), in_process("theirs", function, False, *args)


def compare(title: str, function: Any, *args: Any) -> float:
    ours, theirs = both(function, *args)
    print_row(title, duration(ours), duration(theirs), f"{theirs / ours:.1f}x")
    return theirs / ours


def layer(shape: tuple[int, int, int], dtype: str) -> list[np.ndarray]:
    (n, d, q), rng = shape, np.random.default_rng(0)
    arrays = [rng.standard_normal(s, np.float32) / d**0.25 for s in [(n, d), (q, d), q]]
    return [a.astype(dtype) for a in arrays] + [rng.integers(q, size=n)]


def at_best_thread_count(call: Any) -> float:
    import torch

    times = []
    for threads in CORES, 1:
        torch.set_num_threads(threads)
        times.append(seconds_per_call(call))
        if times[0] > 0.05:
            break
    return min(times)


def linear_seconds(ours: bool, shape: tuple[int, int, int], dtype: str = "float32") -> float:
    x, w, b, y = layer(shape, dtype)
    if ours:
        from fastsoftmax import linear_cross_entropy_grad

        return seconds_per_call(partial(linear_cross_entropy_grad, x, w, y, bias=b))
    import torch

    leaves, labels = [as_tensor(a).requires_grad_() for a in (x, w, b)], as_tensor(y)

    def step(options: Any) -> Any:
        function = torch.nn.functional.linear_cross_entropy
        return torch.autograd.grad(
            function(*leaves[:2], labels, linear_bias=leaves[2], options=options), leaves
        )

    return min(
        at_best_thread_count(partial(step, o)) for o in (None, torch.nn.LinearCrossEntropyOptions())
    )


def linear() -> None:
    from fastsoftmax import linear_cross_entropy_grad

    print_header("Rows, features, classes", "fastsoftmax", "PyTorch, plain or chunked", "Lead")
    for shape in [
        (64, 64, 10),
        (60_000, 784, 10),
        (4096, 128, 100),
        (1024, 512, 1000),
        (256, 1024, 32_000),
        (2048, 768, 50_257),
    ]:
        compare(", ".join(map(str, shape)), linear_seconds, shape)
    x, w, b, y = layer(shape, "float32")
    tracemalloc.start()
    results = linear_cross_entropy_grad(x, w, y, bias=b)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"\nThe last case, beyond its {len(results)} results: {(peak - held) / 2**20:.0f} MiB")


def quadrature(x: np.ndarray) -> np.ndarray:
    """log_probit in SciPy, on one grid per row with about the fewest nodes that reach 1e-7."""
    from scipy import special

    o = x - x.max(axis=1, keepdims=True)
    low, step = o.min(axis=1)[:, None, None] / 2 - 4, 0.55 / np.log(x.shape[1] + 1) ** 0.7
    z = low + step * np.arange((6 - low.mean()) / step)[:, None] - o[:, None, :]
    log_cdf = special.log_ndtr(z)
    terms = log_cdf.sum(axis=2, keepdims=True) - log_cdf - z * z / 2
    return special.logsumexp(terms, axis=1) + np.log(step / np.sqrt(2 * np.pi))


def probit_seconds(ours: bool, shape: tuple[int, int]) -> float:
    from fastsoftmax import log_probit

    return seconds_per_call(
        partial(log_probit if ours else quadrature, np.random.default_rng(0).standard_normal(shape))
    )


def probit() -> None:
    print_header("log_probit", "fastsoftmax", "SciPy quadrature", "Lead")
    for shape in [(10_000, 3), (3000, 10), (300, 100)]:
        compare(f"{shape[0]}x{shape[1]}", probit_seconds, shape)


def scipy_seconds(ours: bool, case: Case) -> float:
    from scipy import special, stats

    import fastsoftmax.scipy

    name = case.function.replace("kl_divergence", "entropy")
    module = fastsoftmax.scipy if ours else stats if name == "entropy" else special
    return seconds_per_call(partial(getattr(module, name), *case.inputs()[0], axis=case.axis))


def scipy() -> None:
    print_header("Case", "fastsoftmax.scipy", "SciPy", "Lead")
    functions = ["softmax", "log_softmax", "logsumexp", "entropy", "kl_divergence"]
    shapes = [(1, 10), (32, 10), (10_000, 10), (256, 1000), (64, 50_257)]
    cases = [Case(f, s, t) for f in functions for t in ("float32", "float64") for s in shapes]
    summarise("\nSciPy adapter", [compare(str(case), scipy_seconds, case) for case in cases])


def autograd_seconds(ours: bool, case: Case) -> float:
    import torch

    import fastsoftmax.torch

    function = getattr(fastsoftmax.torch if ours else torch.nn.functional, case.function)
    x, *labels = map(as_tensor, case.inputs()[0])
    upstream = None if labels else torch.randn_like(x)
    x.requires_grad_()

    def step() -> Any:
        return torch.autograd.grad(function(x, *(labels or [case.axis])), x, upstream)

    for _ in range(WARM_UP_STEPS):
        step()
    return seconds_per_call(step) if ours else at_best_thread_count(step)


def pytorch() -> None:
    print_header("Forward and backward", "fastsoftmax.torch", "PyTorch", "Lead")
    for function in "softmax", "log_softmax", "cross_entropy":
        for shape in [(32, 10), (256, 1000), (4096, 1000), (512, 50_257)]:
            compare(str(case := Case(function, shape)), autograd_seconds, case)


def chunk(index: int) -> np.ndarray:
    """Rows of 200 features and a label of 10 classes, 136 MB."""
    rng, w = np.random.default_rng(index), np.random.default_rng(99).standard_normal((200, 10)) / 10
    X = rng.standard_normal((85_000, 200)) + rng.standard_normal((85_000, 1))
    return np.c_[X, (X @ w + rng.gumbel(size=(len(X), 10))).argmax(axis=1)]


def dask_seconds(mode: str) -> tuple[float, float, int, float]:
    """Seconds, objective, rounds, and the mean bytes of a round's result."""
    import pickle
    from unittest import mock

    import dask
    import dask.array as da
    from distributed import Client, wait

    from fastsoftmax import SoftmaxClassifier
    from fastsoftmax._data import dask_rows

    client = (
        Client(n_workers=CORES, threads_per_worker=1, dashboard_address=None)
        if mode == "cluster"
        else None
    )
    data = da.concatenate(
        [da.from_delayed(dask.delayed(chunk)(i), (85_000, 201), float) for i in range(16)]
    )
    X, y = data[:, :-1].map_blocks(np.ascontiguousarray), data[:, -1].astype(int)
    X, y = (dask.compute if mode == "memory" else dask.persist)(X, y)
    if client:
        wait([X, y])
    gather, results, times = dask_rows.gather, [], []
    with mock.patch.object(
        dask_rows, "gather", lambda *args: results.append(gather(*args)) or results[-1]
    ):
        for _ in range(2):
            results.clear()
            start = time.perf_counter()
            model = SoftmaxClassifier().fit(X, y)
            times.append(time.perf_counter() - start)
    if client:
        client.shutdown()
    return (
        min(times),
        model.loss_curve_[-1],
        len(results),
        np.mean([len(pickle.dumps(r)) for r in results] or 0),
    )


def dask() -> None:
    print_header("2.2 GB, 16 chunks", "Time", "Objective", "Rounds", "Bytes per chunk and round")
    for mode in "memory", "threads", "cluster":
        seconds, value, rounds, size = in_process(mode, dask_seconds, mode)
        end_process(mode)
        print_row(mode, duration(seconds), f"{value:.2f}", rounds, f"{size:.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (linear, probit, scipy, pytorch, dask)}
    for name in sys.argv[1:] or parts:
        parts[name]()
