"""L1 and the elastic net, beside glmnet, liblinear, skglm and saga.

    python bench/lasso.py [paths] [fits]

glmnet runs at its default threshold, which proves nothing: its gap is shown. The other peers get
the loosest tol that brings them within 1e-6 of the optimum. We run at default settings.
"""

import sys
import time
import warnings
from types import SimpleNamespace
from typing import Any

import glmnet
import numpy as np
from classifiers import GAP, load, objective, stochastic
from datasets import FOR_L1
from harness import duration, in_process, print_header, print_row, seconds_per_call, summarise
from probes import ours
from sklearn.linear_model import LogisticRegression

SETS = ["Vehicle", "digits", "Letter", "200000x50, 2 classes", *FOR_L1, "Banking77 TF-IDF"]
VALUES = 50
RANGE, WIDE_RANGE = 1e3, 1e2  # of C along a path
LONGEST = 60  # seconds, after which a peer is stopped
WARM_UP_VALUES = 10  # glmnet is often quicker to reach one C by way of a short path.


def grid(name: str, l1_ratio: float, count: int = VALUES) -> np.ndarray:
    """From where the first weight comes in."""
    X, y = load(name)
    labels = np.eye(y.max() + 1)[y]
    first = l1_ratio / abs(X.T @ (labels - labels.mean(axis=0))).max()
    return first * np.geomspace(1, WIDE_RANGE if X.shape[0] < X.shape[1] else RANGE, count)


def value_of(name: str, fit: Any, C: float, l1_ratio: float) -> float:
    X, y = load(name)
    model = SimpleNamespace(classes_=np.unique(y), C=C, l1_ratio=l1_ratio)
    model.coef_, model.intercept_ = np.atleast_2d(fit[0]), fit[1]
    return objective(model, X, y)


def our_path(name: str, Cs: np.ndarray) -> tuple[float, float]:
    """Seconds, and the last objective."""
    from fastsoftmax import softmax_path

    (X, y), paths = load(name), []
    seconds = seconds_per_call(lambda: paths.append(softmax_path(X, y, Cs, l1_ratio=1)[1:]))
    return seconds, value_of(name, [part[-1] for part in paths[-1]], Cs[-1], 1)


def paths() -> None:
    print_header(f"Data, {VALUES} values of C", "fastsoftmax", "glmnet", "Its last gap", "Lead")
    leads = []
    for name in SETS:
        Cs = grid(name, 1)
        seconds, optimum = in_process("ours", our_path, name, Cs)
        fit = glmnet.glmnet(*load(name), Cs, 1, LONGEST) if glmnet.is_installed() else None
        if fit and fit.solved == len(Cs):
            gap = value_of(name, (fit.coef, fit.intercept), Cs[-1], 1) / optimum - 1
            leads.append(fit.seconds / seconds)
            cells = duration(fit.seconds), f"{gap:.0e}", f"{leads[-1]:.2f}x"
        else:
            cells = f"gave up after {fit.solved} values" if fit else "-", "-", "-"
        print_row(name, duration(seconds), *cells)
    summarise("\nAgainst glmnet", leads)


def binary_peer(peer: str, C: float, l1_ratio: float, tol: float, rows: int) -> Any:
    if peer == "liblinear":  # It penalises the intercept, but hardly if that is scaled up.
        options = {"solver": "liblinear", "intercept_scaling": 1000, "max_iter": 10**4}
        return LogisticRegression(C=C, l1_ratio=1, tol=tol, **options)
    from skglm import SparseLogisticRegression

    return SparseLogisticRegression(1 / (C * rows), l1_ratio=l1_ratio, tol=tol, max_iter=1000)


def tightened(peer: str, name: str, C: float, l1_ratio: float, goal: float) -> float:
    warnings.simplefilter("ignore")
    X, y = load(name)
    X = np.asfortranarray(X) if isinstance(X, np.ndarray) else X.tocsc() if peer == "skglm" else X
    binary_peer(peer, C, l1_ratio, 0.1, len(y)).fit(X, y)  # skglm compiles on first use.
    for tol in 10.0 ** -np.arange(2, 11):
        start = time.perf_counter()
        model = binary_peer(peer, C, l1_ratio, tol, len(y)).fit(X, y)
        seconds = time.perf_counter() - start
        if value_of(name, (model.coef_, model.intercept_), C, l1_ratio) <= goal:
            return seconds
        if seconds > LONGEST / 10:
            break
    return np.inf


def fits() -> None:
    print_header("Data", "l1_ratio", "C", "fastsoftmax", "Fastest peer", "Its time", "Lead")
    leads = []
    for name, l1_ratio in ((name, ratio) for name in SETS for ratio in (1.0, 0.5)):
        Cs = grid(name, l1_ratio)
        C, times = float(Cs[2 * VALUES // 3]), {}
        seconds, goal = in_process("ours", ours, name, C, l1_ratio)
        for values in [[C], np.geomspace(Cs[0], C, WARM_UP_VALUES)] * glmnet.is_installed():
            fit = glmnet.glmnet(*load(name), values, l1_ratio, LONGEST / 4)
            if fit and fit.solved == len(values):
                times["glmnet"] = min(fit.seconds, times.get("glmnet", np.inf))
        for peer in ["skglm", *["liblinear"] * (l1_ratio == 1)] * int(load(name)[1].max() == 1):
            times[peer] = in_process(peer, tightened, peer, name, C, l1_ratio, goal)
        limit = min([*times.values(), LONGEST / 4])
        saga, reached = in_process("saga", stochastic, name, C, l1_ratio, goal, limit)
        if reached or not times:
            times["saga" if reached else f"saga, short of {GAP}"] = saga
        fastest = min(times, key=times.__getitem__)
        leads.append(times[fastest] / seconds)
        cells = duration(seconds), fastest, duration(times[fastest]), f"{leads[-1]:.2f}x"
        print_row(name, l1_ratio, f"{C:.2g}", *cells)
    summarise("\nAgainst the fastest peer", leads)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paths, fits)}
    for name in sys.argv[1:] or parts:
        parts[name]()
