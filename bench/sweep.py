"""Every function, classifier method and adapter beside its fastest peer, on random inputs.

python bench/sweep.py [--seed 0] [--cases 200] [--busy]
"""

import argparse
import os
import subprocess
import sys
import warnings
from functools import partial
from typing import Any

import numpy as np
from cases import Case
from classifiers import objective, traced_fit
from datasets import synthetic
from extras import Segments, segment_times, top_k_seconds
from harness import CORES, duration, print_header, print_row, seconds_per_call, summarise
from layers import autograd_seconds, both, linear_seconds, probit_seconds, scipy_seconds
from libraries import PEERS, measure

OPTIONS = {
    "softmax": ["mask", "temperature", "bias", "with logsumexp", "peaked", "mostly -inf"],
    "log_softmax": ["mask", "temperature", "bias", "peaked"],
    "logsumexp": ["mask", "temperature", "bias", "peaked"],
    "softmax_backward": ["temperature"],
    "log_softmax_backward": ["temperature"],
    "cross_entropy": ["soft", "smoothing", "class weights"],
    "cross_entropy_grad": ["soft", "smoothing", "class weights"],
    "entropy": ["logits"],
    "kl_divergence": ["logits"],
}
METHODS = ["fit", "predict", "predict_proba", "predict_log_proba", "decision_function", "score"]


def between(rng: np.random.Generator, low: float, high: float) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(max(low, high)))))


def random_case(rng: np.random.Generator, functions: list[str], plain: bool = False) -> Case:
    function, classes = str(rng.choice(functions)), between(rng, 2, 2e5)
    rows = between(rng, 1, 2e7 / classes)
    shape, axis = [((rows, classes), -1), ((classes, rows), 0), ((rows // 7 + 1, classes, 7), 1)][
        0 if plain else rng.choice(3, p=[0.7, 0.2, 0.1])
    ]
    dtype = str(
        rng.choice(
            ["float32", "float64", "float16", "bfloat16"],
            p=[0.5, 0.5, 0, 0] if plain else [0.5, 0.3, 0.1, 0.1],
        )
    )
    twists = [str(rng.choice(["Fortran", "sliced", "stepped"]))] * (rng.random() < 0.3)
    twists += [option for option in OPTIONS[function] if not plain and rng.random() < 0.25]
    return Case(function, shape, dtype, axis, tuple(twists))


def method_seconds(
    ours: bool, model: str, method: str, shape: tuple[int, ...], dtype: str, order: str
) -> float:
    from sklearn.linear_model import LogisticRegression, RidgeClassifier

    import fastsoftmax

    warnings.simplefilter("ignore")
    X, y = synthetic(*shape)
    X = X.astype(dtype) if shape[3] else X.astype(dtype, order=order)
    mine, squares = getattr(fastsoftmax, model)(), model.startswith("Least")
    if method == "fit" and not (ours or squares):
        goal, best = objective(mine.fit(X, y), X, y) * (1 + 1e-6), 3.0
        for solver in ["lbfgs", "newton-cg"] + ["newton-cholesky"] * (shape[1] * shape[2] < 1500):
            for threads in 1, CORES:
                seconds, value = traced_fit(X, y, 1.0, solver, threads, goal, best)[-1]
                best = min(best, seconds) if value <= goal else best
        return best
    fitted = (
        mine if ours else RidgeClassifier() if squares else LogisticRegression(max_iter=3)
    ).fit(X, y)
    return seconds_per_call(
        partial(getattr(fitted, method), *([X, y] if method in ("fit", "score") else [X]))
    )


def one_case(rng: np.random.Generator) -> tuple[str, str, float, float]:
    """The kind of case, its description, our time and the fastest peer's."""
    kinds = ["kernels", "classifiers", "linear", "SciPy adapter", "PyTorch adapter", "probit"]
    kinds += ["segments", "top k"]
    kind = str(rng.choice(kinds, p=[0.54, 0.14, 0.06, 0.06, 0.06, 0.02, 0.07, 0.05]))
    dtype, args = str(rng.choice(["float32", "float64"])), tuple[Any, ...]()
    if kind == "kernels":
        times = measure(case := random_case(rng, list(OPTIONS)), ["fastsoftmax", *PEERS])
        return kind, str(case), times["fastsoftmax"], min(t for name in PEERS if (t := times[name]))
    if kind == "segments":
        lengths = sorted(between(rng, 1, 1e5) for _ in range(2))
        case = Segments(between(rng, 1e3, 4e6), *lengths, between(rng, 1, 12), dtype)
        times = segment_times(case)
        return kind, str(case), times.pop("fastsoftmax"), min(times.values())
    if kind == "top k":
        classes = between(rng, 100, 3e5)
        function = top_k_seconds
        args = (between(rng, 1, 1e7 / classes), classes), between(rng, 1, 100), dtype
    elif kind == "classifiers":
        model = "LeastSquaresClassifier" if rng.random() < 0.25 else "SoftmaxClassifier"
        method = str(
            rng.choice([m for m in METHODS + ["fit"] * 3 if "proba" not in m or "Soft" in model])
        )
        d, q = between(rng, 2, 2000), between(rng, 2, 100)
        shape = (
            between(rng, 50, 3e7 / (d * (q + 5) + 100)),
            d,
            q,
            10 * (d > 100 and rng.random() < 0.4),
        )
        function, args = method_seconds, (model, method, shape, dtype, str(rng.choice(["C", "F"])))
    elif kind == "linear":
        d, q = between(rng, 4, 2000), between(rng, 2, 30_000)
        function, args = linear_seconds, ((between(rng, 1, 2e9 / (d + 50) / (q + 50)), d, q), dtype)
    elif kind == "SciPy adapter":
        functions = ["softmax", "log_softmax", "logsumexp", "entropy", "kl_divergence"]
        function, args = scipy_seconds, (random_case(rng, functions, plain=True),)
    elif kind == "PyTorch adapter":
        function, args = (
            autograd_seconds,
            (random_case(rng, ["softmax", "log_softmax", "cross_entropy"], plain=True),),
        )
    else:
        function, args = probit_seconds, ((between(rng, 1, 2000), between(rng, 2, 100)),)
    return kind, " ".join(map(str, args)), *both(function, *args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument(
        "--busy", action="store_true", help="share the cores with two busy processes"
    )
    options = parser.parse_args()
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    busy = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(2 * options.busy)]
    leads: dict[str, list[float]] = {}
    print_header("Kind", "Case", "fastsoftmax", "Fastest peer", "Lead")
    for number in range(options.cases):
        kind, title, ours, theirs = one_case(np.random.default_rng([options.seed, number]))
        leads.setdefault(kind, []).append(theirs / ours)
        print_row(kind, title, duration(ours), duration(theirs), f"{theirs / ours:.2f}x")
    print()
    for kind, ratios in leads.items():
        summarise(f"{kind} ({len(ratios)} cases, {sum(r < 0.9 for r in ratios)} slower)", ratios)
    for process in busy:
        process.kill()
