"""Softmax, probit and least squares on real data. Needs matplotlib.

python examples/compare_models.py [figure.png]
"""

import sys
import time
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from sklearn import datasets
from sklearn.calibration import calibration_curve
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import scale

import fastsoftmax as fs

MODELS = {
    "Softmax": fs.SoftmaxClassifier,
    "Probit": fs.ProbitClassifier,
    "Least squares": fs.LeastSquaresClassifier,
}
COLOURS = ["#0072b2", "#e69f00", "#009e73"]


def outputs(model: Any, X: np.ndarray) -> np.ndarray:
    """Probabilities, or what least squares offers in their place."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    o = model.decision_function(X)
    return o if o.ndim == 2 else np.c_[1 - o, 1 + o] / 2


def log_loss(o: np.ndarray, y: np.ndarray) -> float:
    """Outputs are clipped to [0.001, 1] and normalised, the same for every model."""
    return float(fs.cross_entropy(o.clip(1e-3, 1), y, from_logits=False))


def held_out(kind: Any, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Out-of-fold outputs, with C chosen within each training fold, and the mean time of a fit."""
    result, seconds = np.empty((len(y), y.max() + 1)), []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        search = GridSearchCV(
            kind(),
            {"C": [0.01, 0.1, 1, 10]},
            scoring=lambda m, X, y: -log_loss(outputs(m, X), y),
            cv=3,
            refit=False,
        )
        model = kind(**search.fit(X[train], y[train]).best_params_)
        start = time.perf_counter()
        model.fit(X[train], y[train])
        seconds.append(time.perf_counter() - start)
        result[test] = outputs(model, X[test])
    return result, float(np.mean(seconds))


def draw_regions(ax: Any, model: Any, X: np.ndarray, y: np.ndarray, title: str) -> None:
    """The first 150 rows are real flowers; any others are outliers."""
    grid = np.stack(np.meshgrid(np.linspace(0, 15, 400), np.linspace(-0.5, 5.5, 400)), axis=-1)
    regions = model.fit(X, y).predict(grid.reshape(-1, 2)).reshape(400, 400)
    ax.pcolormesh(grid[..., 0], grid[..., 1], regions, cmap=ListedColormap(COLOURS), alpha=0.2)
    ax.scatter(*X.T, c=np.take(COLOURS, y), s=8)
    ax.set_title(f"{title}: {model.score(X[:150], y[:150]):.0%}", fontsize=10)


figure = plt.figure(figsize=(12, 5.2), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=(2.1, 1))
calibration = right.subplots()
calibration.plot([0, 1], [0, 1], color="gray", linestyle=":", label="Perfect")

print("| Data | Model | Accuracy | Log loss | Outputs outside [0, 1] | Fit |\n" + "|---" * 6 + "|")
for data in "digits", "wine", "breast_cancer", "iris":
    X, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    for (name, kind), colour in zip(MODELS.items(), ["black", "#cc79a7", "#d55e00"], strict=True):
        o, seconds = held_out(kind, scale(X), y)
        accuracy, outside = np.mean(o.argmax(axis=1) == y), np.mean((o < 0) | (o > 1))
        figures = f"{accuracy:.1%} | {log_loss(o, y):.3f} | {outside:.0%} | {1e3 * seconds:.1f} ms"
        print(f"| {data} | {name} | {figures} |")
        if data == "digits":
            true, said = calibration_curve(np.eye(10)[y].ravel(), o.clip(0, 1).ravel(), n_bins=8)
            calibration.plot(said, true, marker="o", color=colour, label=name)
calibration.set(
    title="Calibration on held-out digits", xlabel="Output", ylabel="Share that is that class"
)
calibration.legend()

# The outliers are giant flowers of the largest species: far away, but on the right side.
petals, species = datasets.load_iris().data[:, 2:], datasets.load_iris().target
giants = np.r_[petals, 2 * petals[100:120]], np.r_[species, species[100:120]]
axes = left.subplots(2, 3, sharex=True, sharey=True)
for column, (name, kind) in zip(axes.T, MODELS.items(), strict=True):
    draw_regions(column[0], kind(), petals, species, name)
    draw_regions(column[1], kind(), *giants, "With outliers")
left.suptitle("Decision regions on iris, and accuracy on the 150 real flowers")
left.supxlabel("Petal length, cm", fontsize=10)
left.supylabel("Petal width, cm", fontsize=10)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "compare_models.png", dpi=90)
