"""The picture of a search for C."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from .._types import Array

MOST_NAMED = 8  # lines in the legend, each of which needs a colour of its own


def draw_search(
    Cs: Array, best: int, scores: Array, scoring: str, traces: Array, names: list[str]
) -> Figure:
    """`scores` is (folds x Cs), and `traces` is (Cs x names). An infinite C has no place."""
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 6.5), layout="constrained")
    chosen, largest = Cs[best], np.argsort(-abs(traces[best]), kind="stable")
    order = Cs.argsort()[: np.isfinite(Cs).sum()]
    Cs, scores, traces = Cs[order], scores[:, order], traces[order]
    mean, spread = scores.mean(axis=0), scores.std(axis=0)
    top.plot(Cs, mean, marker="o", markersize=4, label="mean over the folds")
    top.fill_between(Cs, mean - spread, mean + spread, alpha=0.25, label="± standard deviation")
    top.axvline(chosen, color="black", linestyle=":", label=f"chosen C = {chosen:.3g}")
    bottom.plot(Cs, traces[:, largest[MOST_NAMED:]], color="silver", linewidth=0.6)
    for place in largest[:MOST_NAMED]:
        bottom.plot(Cs, traces[:, place], label=names[place])
    bottom.axvline(chosen, color="black", linestyle=":")
    top.set(ylabel=scoring, xscale="log")
    bottom.set(ylabel="coefficient", xlabel="C (the penalty weakens to the right)")
    for axes in top, bottom:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        axes.grid(alpha=0.3)
    return figure
