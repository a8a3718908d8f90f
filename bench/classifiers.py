"""The classifiers beside scikit-learn. datasets.py says how to get the real data.

    python bench/classifiers.py [l2] [predict] [rivals] [scaling]

scikit-learn gets the best of its solvers and BLAS thread counts, and is stopped the moment that it
is within 1e-6 of the optimum, which no `tol` could beat. We run at default settings.
"""

import contextlib
import io
import resource
import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from datasets import FOR_L1, PROBES, SETS, Data, synthetic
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
from scipy import special
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.linear_model._linear_loss import LinearModelLoss
from threadpoolctl import threadpool_limits

Curve = list[tuple[float, float]]  # seconds, objective
GAP = 1e-6
TRIAL, LONGEST = 1.0, 120.0  # seconds for choosing a thread count, and for a peer's fit
ONE_FIT_WILL_DO = 4  # seconds, beside which a first fit's warm-up is nothing


@cache
def load(name: str) -> Data:
    return (SETS | PROBES | FOR_L1)[name]()


def objective(model: Any, X: Any, y: np.ndarray) -> float:
    z, w, ratio = X @ model.coef_.T + model.intercept_, model.coef_, model.l1_ratio
    log_p = special.log_softmax(z if z.shape[1] > 1 else np.c_[0 * z, z], axis=1)
    loss = -log_p[np.arange(len(y)), np.searchsorted(model.classes_, y)].sum()
    return float(loss + ((1 - ratio) / 2 * (w * w).sum() + ratio * abs(w).sum()) / model.C)


def fit_seconds(model: Any, X: Any, y: Any) -> float:
    """The best of at least two fits, unless the first is long."""
    times: list[float] = []
    while sum(times) < (ONE_FIT_WILL_DO if len(times) < 2 else 1):
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
    return min(times)


def ours(name: str) -> tuple[float, float, float, Curve]:
    """Seconds, the objective, the optimum (from a much tighter fit) and the way there."""
    from fastsoftmax import SoftmaxClassifier

    (X, y), model = load(name), SoftmaxClassifier()
    seconds, value = fit_seconds(model, X, y), objective(model, X, y)
    with contextlib.redirect_stdout(io.StringIO()) as log:
        model.set_params(verbose=True).fit(X, y)
    times = [float(line.split()[-2]) for line in log.getvalue().splitlines()]
    curve = list(zip(times, model.loss_curve_, strict=True))
    model.set_params(tol=1e-11, warm_start=True, verbose=False).fit(X, y)
    return seconds, value, objective(model, X, y), curve


def traced_fit(
    X: Any, y: Any, C: float, solver: str, threads: int, goal: float, limit: float
) -> Curve:
    """Every objective that the solver evaluates, until the goal or the time limit."""
    curve: Curve = []

    def watch(method: Any) -> Any:
        def watched(*args: Any, **options: Any) -> Any:
            result = method(*args, **options)
            value = len(y) * (result[0] if isinstance(result, tuple) else result)
            curve.append((time.perf_counter() - start, value))
            if value <= goal or curve[-1][0] > limit:
                raise TimeoutError
            return result

        return watched

    methods = {n: watch(getattr(LinearModelLoss, n)) for n in ("loss", "loss_gradient")}
    with threadpool_limits(threads, "blas"), mock.patch.multiple(LinearModelLoss, **methods):
        start = time.perf_counter()
        with contextlib.suppress(TimeoutError):
            LogisticRegression(C=C, solver=solver, tol=1e-14, max_iter=10**6).fit(X, y)
    return curve


def faster_threads(X: Any, y: Any, C: float, solver: str, goal: float) -> int:
    """The BLAS thread count with which the solver's first steps are quickest."""
    curves = {count: traced_fit(X, y, C, solver, count, goal, TRIAL) for count in (CORES, 1)}
    common = min(map(len, curves.values()))
    return min(curves, key=lambda count: curves[count][common - 1][0])


def stochastic(
    name: str, C: float, l1_ratio: float, goal: float, limit: float
) -> tuple[float, bool]:
    """saga's seconds to the goal and True, or the seconds in which it fell short and False."""
    warnings.simplefilter("ignore")
    (X, y), epochs, short = load(name), 2, 0.0
    while True:
        model = LogisticRegression(
            C=C, solver="saga", l1_ratio=l1_ratio, tol=0, max_iter=epochs, random_state=0
        )
        start = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        if objective(model, X, y) <= goal:
            return (short + seconds) / 2, True
        if 2 * seconds > limit:
            return seconds, False
        epochs, short = 2 * epochs, seconds


def theirs(name: str, goal: float) -> tuple[float, str, dict[str, Curve]]:
    warnings.simplefilter("ignore")
    X, y = load(name)
    size = (X.shape[1] + 1) * len(np.unique(y))
    best, winner, curves = LONGEST, "none", {}
    for solver in ["newton-cholesky"] * (size < 3000) + ["newton-cg", "lbfgs"]:
        long = best > TRIAL and X.size > 1e5
        for threads in [faster_threads(X, y, 1.0, solver, goal)] if long else [CORES, 1] * 3:
            curve = traced_fit(X, y, 1.0, solver, threads, goal, best)
            curves.setdefault(solver, curve)
            if curve[-1][1] <= goal and curve[-1][0] < best:
                best, winner, curves[solver] = curve[-1][0], f"{solver}, {threads}", curve
    seconds, reached = stochastic(name, 1.0, 0.0, goal, best / 2)
    return (seconds, "saga", curves) if reached and seconds < best else (best, winner, curves)


def l2() -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
    panels, leads = dict(zip(["Letter", "Fashion-MNIST", "WordNet"], axes, strict=True)), []
    print_header("Data", "fastsoftmax", "Its gap", "scikit-learn", "Solver, threads", "Lead")
    for name in SETS:
        seconds, value, optimum, curve = in_process("ours", ours, name)
        peer, solver, curves = in_process("theirs", theirs, name, optimum * (1 + GAP))
        gap = f"{max(value / optimum - 1, 0):.0e}"
        over = "over " * (peer == LONGEST)
        cells = over + duration(peer), solver, f"{over}{peer / seconds:.1f}x"
        print_row(name, duration(seconds), gap, *cells)
        leads += [peer / seconds] * (peer > 0.05)
        lines = {"fastsoftmax": curve, "lbfgs": [], "newton-cg": []} | curves
        for label, points in lines.items() if name in panels else ():
            times, values = np.transpose(points)
            panels[name].loglog(
                times, np.maximum(np.minimum.accumulate(values) / optimum - 1, 1e-9), label=label
            )
            panels[name].set(title=name, xlabel="Seconds", ylim=(1e-7, 3))
            panels[name].grid(alpha=0.3)
        if name == list(panels)[-1]:
            axes[0].set_ylabel("Objective above the optimum, relative")
            figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
            figure.savefig(Path(__file__).parent.parent / "docs" / "convergence.png", dpi=100)
    summarise("\nWhere scikit-learn takes over 50 ms", leads)


def predict_seconds(library: str, shape: tuple[int, ...], rows: int) -> float:
    from fastsoftmax import SoftmaxClassifier

    warnings.simplefilter("ignore")
    X, y = synthetic(*shape)
    model = (SoftmaxClassifier if library == "ours" else LogisticRegression)(max_iter=1).fit(X, y)
    return seconds_per_call(partial(model.predict_proba, X[:rows]), 0.4)


def predict() -> None:
    print_header("predict_proba: rows, columns, classes", "fastsoftmax", "scikit-learn", "Lead")
    for shape in [
        (100_000, 20, 2),
        (50_000, 784, 10),
        (20_000, 256, 300),
        (50_000, 20_000, 45, 20),
    ]:
        for rows in (shape[0], 1):
            we, they = (in_process(n, predict_seconds, n, shape, rows) for n in ("ours", "theirs"))
            title = f"{rows}, {shape[1]}{' sparse' * (len(shape) > 3)}, {shape[2]}"
            print_row(title, duration(we), duration(they), f"{they / we:.1f}x")


def rival_seconds(model: str, name: str) -> float:
    import fastsoftmax

    X, y = load(name)
    if model == "Ridge":
        return fit_seconds(Ridge(), X, np.eye(y.max() + 1)[y])
    return fit_seconds(getattr(fastsoftmax, model)(), X, y)


def rivals() -> None:
    print_header("Data", "Softmax", "Probit", "Least squares", "Ridge")
    for name in ["wine", "digits", "Letter", "Fashion-MNIST", "WordNet", "500x5000, 5 classes"]:
        models = ["SoftmaxClassifier", "ProbitClassifier", "LeastSquaresClassifier"]
        times = [in_process("ours", rival_seconds, model, name) for model in models]
        print_row(
            name, *map(duration, [*times, in_process("theirs", rival_seconds, "Ridge", name)])
        )


def footprint(shape: tuple[int, int, int]) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process grows (Linux)."""
    from fastsoftmax import SoftmaxClassifier

    X, y = synthetic(*shape)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    SoftmaxClassifier().fit(X, y)
    seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3


def scaling() -> None:
    print_header("Rows, columns, classes", "Time", "Memory beyond X")
    for shape in [
        (20_000, 10, 2000),
        (200_000, 10, 2000),
        (100_000, 100, 20),
        (1_000_000, 100, 20),
    ]:
        seconds, megabytes = in_process("fresh", footprint, shape)
        end_process("fresh")
        print_row(", ".join(map(str, shape)), duration(seconds), f"{megabytes:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (l2, predict, rivals, scaling)}
    for name in sys.argv[1:] or parts:
        parts[name]()
