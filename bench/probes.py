"""Linear probes on embeddings and text, and the search for C, beside scikit-learn.

    python bench/probes.py [chosen] [strengths] [search]

datasets.py says how to get the data. scikit-learn gets the best of its solvers and thread counts.
A time after "over" is that at which it was stopped, short of 1e-6.
"""

import signal
import sys
import time
import warnings
from typing import Any

from classifiers import GAP, faster_threads, fit_seconds, load, objective, traced_fit
from datasets import FOR_L1, PROBES
from harness import CORES, duration, in_process, print_header, print_row, summarise
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from threadpoolctl import threadpool_limits

# What SoftmaxClassifierCV picks, to two digits. The 1,000 classes had two folds.
CHOSEN_C = dict(zip(PROBES, [2.3, 71, 9.9, 500, 94, 790], strict=True))
STRENGTHS = 0.01, 1, 100, 1e4
PATIENCE, LONGEST = 40, 90  # A peer is stopped at so many times our time, or so many seconds.
OUR_LONGEST = 20  # seconds, after which our own fit is stopped
# The loosest tol at which LogisticRegressionCV's fits to these sets come within about 1e-6.
CONVERGED_TOL = 1e-6


def ours(name: str, C: float, l1_ratio: float = 0.0) -> tuple[float, float]:
    """Seconds, and the highest objective that is surely within GAP of the optimum."""
    from fastsoftmax import SoftmaxClassifier

    (X, y), model = load(name), SoftmaxClassifier(C, l1_ratio=l1_ratio)
    return fit_seconds(model, X, y), objective(model, X, y) * (1 + GAP)


def converged(name: str, C: float, goal: float, limit: float) -> tuple[float, bool]:
    warnings.simplefilter("ignore")
    (X, y), reached = load(name), False
    # In float32, scikit-learn may never get there.
    tries = [(X, "newton-cg"), (X.astype(float), "lbfgs")]
    tries += [(X.astype(float), "newton-cg")] * (X.dtype != float)
    for form, solver in tries:
        threads = faster_threads(form, y, C, solver, goal)
        seconds, value = traced_fit(form, y, C, solver, threads, goal, limit)[-1]
        if value <= goal and seconds < limit:
            limit, reached = seconds, True
    return limit, reached


def by_default(name: str, C: float) -> float:
    warnings.simplefilter("ignore")
    times: list[float] = []
    for threads in CORES, 1:
        with threadpool_limits(threads, "blas"):
            start = time.perf_counter()
            LogisticRegression(C=C).fit(*load(name))
            times.append(time.perf_counter() - start)
    return min(times)


def chosen() -> None:
    print_header("Data", "C", "fastsoftmax", "scikit-learn to 1e-6", "Lead", "Its default", "Lead")
    leads, default_leads = [], []
    for name, C in CHOSEN_C.items():
        seconds, goal = in_process("ours", ours, name, C)
        limit = min(PATIENCE * seconds, LONGEST)
        peer, reached = in_process("theirs", converged, name, C, goal, limit)
        default, over = in_process("theirs", by_default, name, C), "" if reached else "over "
        leads.append(peer / seconds)
        default_leads.append(default / seconds)
        cells = over + duration(peer), f"{over}{leads[-1]:.1f}x", duration(default)
        print_row(name, C, duration(seconds), *cells, f"{default_leads[-1]:.1f}x")
    summarise("\nTo within 1e-6", leads)
    summarise("Against the default", default_leads)


def our_duration(name: str, C: float, l1_ratio: float) -> str:
    load(name)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(OUR_LONGEST)
    try:
        return duration(ours(name, C, l1_ratio)[0])
    except KeyboardInterrupt:
        return f"over {OUR_LONGEST} s"
    finally:
        signal.alarm(0)


def strengths() -> None:
    """Our own times alone, which should not depend much on C."""
    print_header("Data: L2, L1", *(f"C = {C:g}" for C in STRENGTHS))
    for name in [*PROBES, *(name for name in FOR_L1 if name.startswith("300x"))]:
        times = [[in_process("ours", our_duration, name, C, r) for r in (0, 1)] for C in STRENGTHS]
        print_row(name, *map(", ".join, times))


def our_search(name: str) -> tuple[float, Any, float]:
    from fastsoftmax import SoftmaxClassifierCV

    (X, y), start = load(name), time.perf_counter()
    model = SoftmaxClassifierCV().fit(X, y)
    return time.perf_counter() - start, model.Cs_, model.C_


def their_search(name: str, Cs: Any) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    X, y = load(name)
    solver = "newton-cholesky" if X.shape[1] * (y.max() + 1) < 1000 else "newton-cg"
    options = {"tol": CONVERGED_TOL, "max_iter": 10**4, "scoring": "neg_log_loss", "n_jobs": CORES}
    start = time.perf_counter()
    model = LogisticRegressionCV(Cs=Cs, solver=solver, **options).fit(X, y)
    return time.perf_counter() - start, float(model.C_[0])


def search() -> None:
    print_header("Data", "fastsoftmax", "Its C", "LogisticRegressionCV", "Its C", "Lead")
    for name in "digits", "Letter", "Banking77 MiniLM, unit rows", "Banking77 TF-IDF":
        seconds, Cs, C = in_process("ours", our_search, name)
        peer, peer_C = in_process("theirs", their_search, name, Cs)
        cells = duration(seconds), f"{C:.3g}", duration(peer), f"{peer_C:.3g}"
        print_row(name, *cells, f"{peer / seconds:.1f}x")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (chosen, strengths, search)}
    for name in sys.argv[1:] or parts:
        parts[name]()
