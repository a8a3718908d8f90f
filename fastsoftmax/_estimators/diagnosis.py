"""What to tell users about a fit: its bound and, if it ended short, why and where."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._solver.minimise import Ending, Result
from .._solver.problem import Problem
from .._types import Array
from .training import Training

MOST_NAMED = 5
NAMED_SHARE = 0.1  # of the largest blame, from which a column or class is named
PENALISE = "use a finite C, and no penalty_factor of 0"
CAUSES = {
    Ending.SEPARATED: (
        "there is none. The classes show separation, so without a penalty the coefficients grow "
        "without bound; {remedy}"
    ),
    Ending.OUT_OF_STEPS: "it used up max_iter={steps}",
    Ending.ROUNDING: "rounding errors stopped it; lower C, or remove nearly dependent columns",
    Ending.FAR_CELLS: (
        "a few cells are so much larger than the rest of their column that float64 cannot meet "
        "the optimality conditions; clip or remove them"
    ),
    Ending.FAR_FROM_ZERO: (
        "a column lies so far from 0, beside its spread, that float64 cannot hold the intercept "
        "exactly enough; subtract its mean"
    ),
    Ending.UNDECIDED: "there may be none, since some probabilities are almost 0; {remedy}",
}


def relative_gap(problem: Problem, result: Result) -> float:
    """The bound on the gap, as a share of the lowest value that the optimum can have."""
    lowest = result.value - result.gap
    if lowest <= 0 and result.value > problem.scale(0):
        return np.inf
    return result.gap / problem.scale(lowest)


def warn_if_short(
    who: str, training: Training, problem: Problem, result: Result, stacklevel: int
) -> None:
    """`stacklevel` is counted from the caller."""
    if result.ending is not Ending.OPTIMAL:
        message = f"{who} did not converge to the optimum: {explain(training, problem, result)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


def explain(training: Training, problem: Problem, result: Result, remedy: str = PENALISE) -> str:
    """The `remedy` is for a problem that has no optimum."""
    columns, classes = training.column_names, training.classes[training.plan.fitted]
    gap = relative_gap(problem, result)
    assert result.heading is not None
    model, survey = problem.model, problem.survey
    sizes = model.by_column(np.sqrt(survey.squares / survey.mass), 0)
    w, _ = model.split(np.nan_to_num(abs(result.heading) * sizes))
    by_column, by_output = w.max(axis=1), w.max(axis=0)
    least = NAMED_SHARE * by_output.max()
    culprits = [
        _named("column", by_column, least, np.arange(len(w)) if columns is None else columns)
    ]
    if model.outputs > 1 and by_output.min() < by_output.max():
        culprits.append(_named("class", by_output, least, classes))
    bound = (
        f"The objective is at most {gap:.1e} (relative) above its least value, and a fit also "
        "waits for its probabilities and optimality conditions to settle"
    )
    return (
        f"{CAUSES[result.ending].format(steps=len(result.curve), remedy=remedy)}. "
        f"{bound if gap < np.inf else 'No bound on the objective was proved'}. "
        f"Most involved: {'; '.join(filter(None, culprits)) or 'the intercept'}."
    )


def _named(kind: str, blame: Array, least: float, names: Array) -> str:
    worst = np.argsort(-blame, kind="stable")[:MOST_NAMED]
    return ", ".join(f"{kind} {name!r}" for name in names[worst[blame[worst] > least]].tolist())
