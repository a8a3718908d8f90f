"""A language model's head in PyTorch, forward and backward: beside eager and compiled PyTorch.

python bench/heads.py [ROWSxFEATURESxCLASSES ...]
"""

import sys
from typing import Any, NamedTuple

from harness import duration, in_process, print_header, print_row, seconds_per_call

ROUNDS = 3  # in which the libraries take turns, so that a noisy moment slows none of them alone


class Job(NamedTuple):
    dtype: str  # or "autocast", which is to bfloat16 from float32
    frozen: bool = False
    ignored: float = 0

    def __str__(self) -> str:
        ignored = f", {self.ignored:.0%} ignored" if self.ignored else ""
        return self.dtype + ", frozen weight" * self.frozen + ignored


JOBS = [
    *(
        Job(dtype, *rest)
        for dtype in ("float32", "bfloat16")
        for rest in [(), (True,), (False, 0.75)]
    ),
    Job("autocast"),
]


def plain(x: Any, w: Any, y: Any) -> Any:
    from torch.nn import functional

    return functional.cross_entropy(functional.linear(x, w), y)


def measure(way: str, job: Job, shape: tuple[int, ...]) -> float:
    import torch

    from fastsoftmax.torch import linear_cross_entropy

    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 1000  # Each job and shape has a graph of its own.
    (n, d, q), mixed = shape, job.dtype == "autocast"
    dtype = torch.float32 if mixed else getattr(torch, job.dtype)
    x, w = (torch.randn(rows, d).div_(d**0.25).to(dtype) for rows in (n, q))
    y = torch.randint(q, (n,)).where(torch.rand(n) >= job.ignored, -100)
    leaves = [t.requires_grad_() for t in ([x] if job.frozen else [x, w])]
    function = {"ours": linear_cross_entropy, "eager": plain}.get(way)
    function = function or torch.compile(plain, dynamic=False)

    def step() -> Any:
        with torch.autocast("cpu", enabled=mixed):
            loss = function(x, w, y)
        return torch.autograd.grad(loss, leaves)

    return seconds_per_call(step)


if __name__ == "__main__":
    for size in sys.argv[1:] or ["1000x600x30000", "2048x768x50257"]:
        shape, ways = tuple(map(int, size.split("x"))), ["ours", "eager", "compiled"]
        print_header(size, "fastsoftmax", "Eager", "Compiled", "Lead")
        for job in JOBS:
            runs = [
                [in_process(way, measure, way, job, shape) for way in ways] for _ in range(ROUNDS)
            ]
            times = [min(own) for own in zip(*runs, strict=True)]
            print_row(job, *map(duration, times), f"{min(times[1:]) / times[0]:.2f}x")
