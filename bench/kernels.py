"""The row kernels beside SciPy, PyTorch, JAX, ONNX Runtime and one streaming pass.

python bench/kernels.py [grid] [wide] [cliffs] [plot] [avx2]
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

from cases import Case
from harness import duration, in_process, print_header, print_row, summarise
from libraries import PEERS, lead, measure, time_case

FUNCTIONS = ["softmax", "log_softmax", "logsumexp", "cross_entropy_grad"]
IN_CACHE = [
    *[(1, 10), (32, 10)],
    *[(50_000, 2), (30_000, 3), (10_000, 10)],
    *[(5_000, 20), (1_000, 100), (400, 300), (128, 1_000)],
    *[(1, 50_257), (1, 262_144), (8, 50_257)],
]
OUT_OF_CACHE = [(2**25 // width, width) for width in (3, 10, 100, 1_000, 50_257, 262_144)]
GRID = [
    Case(function, shape, dtype)
    for function in FUNCTIONS
    for dtype in ("float32", "float64")
    for shape in IN_CACHE + OUT_OF_CACHE
]


def grid() -> None:
    libraries = ["fastsoftmax", *PEERS, "stream"]
    print_header("Case", *libraries, "Lead")
    times = {}
    for case in GRID:
        times[case] = measure(case, libraries)
        print_row(case, *map(duration, times[case].values()), f"{lead(times[case]):.1f}x")
    print()
    summarise("All", map(lead, times.values()))
    for kind in dict.fromkeys((case.function, case.dtype) for case in GRID):
        summarise(" ".join(kind), (lead(times[c]) for c in GRID if (c.function, c.dtype) == kind))
    large = [times[c] for c in GRID if c.shape in OUT_OF_CACHE and c.dtype == "float32"]
    summarise("float32 out of cache, of streaming", (t["stream"] / t["fastsoftmax"] for t in large))


def wide() -> None:
    """float32 in cache, at the widths that most people use."""
    twists = [(), ("around -100",), ("peaked",), ("half -inf",), ("in place",)]
    titles = [" ".join(twist) or "plain" for twist in twists]
    for function in FUNCTIONS[:2]:
        print_header(f"{function}: lead by width", *titles)
        table = []
        for width in 17, 24, 50, 100, 300, 1_000, 4_096, 20_000, 60_000:
            cases = [Case(function, (2**17 // width, width), twists=twist) for twist in twists]
            table.append([lead(measure(case, ["fastsoftmax", *PEERS[1:]])) for case in cases])
            print_row(width, *(f"{ratio:.2f}x" for ratio in table[-1]))
        print()
        for title, column in zip(titles, zip(*table, strict=True), strict=True):
            summarise(title, column)


def cliffs() -> None:
    print_header("Case", "Time", "Of the plain case, per element", "Lead")
    for rows, width in [(10_000, 10), (1_000, 128), (256, 1_024), (16, 50_000), (32_768, 1_024)]:
        plain = Case("softmax", (rows, width))
        twists = ["Fortran", "sliced", "stepped", "mask", "in place", "peaked", "mostly -inf"]
        cases = [replace(plain, twists=(twist,)) for twist in twists]
        cases += [replace(plain, dtype=dtype) for dtype in ("float16", "bfloat16")]
        cases += [
            replace(plain, shape=(width, rows), axis=0),
            replace(plain, shape=(rows, width + 1)),
        ]
        base = measure(plain, ["fastsoftmax"])["fastsoftmax"] / (rows * width)
        for case in cases:
            times = measure(case, ["fastsoftmax", *PEERS])
            cost = times["fastsoftmax"] / (case.shape[0] * case.shape[1]) / base
            print_row(case, duration(times["fastsoftmax"]), f"{cost:.2f}x", f"{lead(times):.1f}x")


def avx2() -> None:
    os.environ.update(FASTSOFTMAX_ISA="avx2", ATEN_CPU_CAPABILITY="avx2")
    ratios = []
    print_header("Case, on AVX2", "fastsoftmax", "PyTorch", "Lead")
    for case in GRID:
        if case.shape in IN_CACHE:
            times = {
                n: in_process(f"{n} AVX2", time_case, n, case) for n in ("fastsoftmax", "PyTorch")
            }
            ratios.append(lead(times))
            print_row(case, *map(duration, times.values()), f"{ratios[-1]:.1f}x")
    summarise("\nAVX2", ratios)


def plot() -> None:
    import matplotlib.pyplot as plt

    widths = [2, 3, 5, 10, 16, 20, 32, 50, 100, 300, 1_000, 4_000, 16_000, 50_257, 262_144]
    libraries = ["fastsoftmax", *PEERS, "stream"]
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for ax, size, title in zip(
        axes, (2**18, 2**25), ("In cache, 1 MB", "In memory, 128 MB"), strict=True
    ):
        times = [measure(Case("softmax", (size // w, w)), libraries) for w in widths]
        for name in libraries:
            speeds = [size // w * w / t[name] / 1e9 for w, t in zip(widths, times, strict=True)]
            style = {"color": "gray", "linestyle": "--"} if name == "stream" else {"marker": "."}
            label = "one streaming pass" if name == "stream" else name
            ax.semilogx(
                widths, speeds, label=label, lw=2.5 if name == "fastsoftmax" else 1.2, **style
            )
        ax.set(title=title, xlabel="Row width", ylabel="Billion float32 logits per second", ylim=0)
        ax.grid(alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(Path(__file__).parent.parent / "docs" / "throughput.png", dpi=100)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (grid, wide, cliffs, plot, avx2)}
    for name in sys.argv[1:] or parts:
        parts[name]()
