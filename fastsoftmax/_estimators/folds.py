"""One split of the rows, fitted and scored at many values of C.

A fold is the same X with other weights: 0 for the rows that it leaves out.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from .._data.chunk import TrainingData
from .._solver.minimise import Result
from .._solver.path import Path
from .._solver.problem import Problem
from .._types import Array
from .base import Input
from .classifiers import SoftmaxClassifier
from .diagnosis import warn_if_short
from .training import Training

# The log loss of a row whose class has no training row. scikit-learn cuts that loss off here.
UNSEEN_LOSS = -float(np.log(np.finfo(float).eps))

# Given the held-out rows, a function that scores a fitted model on them.
Scoring: TypeAlias = Callable[[Array], Callable[[SoftmaxClassifier], float]]


@dataclass
class Fold:
    """`model` holds the options. Without a `scoring`, the score is minus the mean log loss."""

    model: SoftmaxClassifier
    data: Input
    train: Array
    test: Array
    scoring: Scoring | None

    def _only(self, rows: Array) -> TrainingData:
        return self.data.rows.repeated(np.bincount(rows, minlength=self.data.count))

    def _log_loss(self, training: Training) -> Callable[[Result], float]:
        held, plan = self._only(self.test), training.plan
        totals = held.census().totals
        if not totals.sum() > 0:
            raise ValueError("a fold holds out no row with any weight, so it has no score")
        unseen = UNSEEN_LOSS * totals[~plan.fitted].sum()
        rows = held.rows(replace(plan, class_weight=plan.fitted / totals.sum()))
        loss = rows.loss if plan.model.classes > 1 else lambda _: 0.0
        return lambda result: -loss(result.theta) - unseen / totals.sum()

    def fits(self, Cs: Array) -> Iterator[tuple[float, Array]]:
        """For each C in turn, the score and the weights (columns x outputs)."""
        training, problem = self.model._prepare(self.data, self._only(self.train))
        path = Path(training.cold_start(), self.model._settings(training))
        scorer = self.scoring(self.test) if self.scoring else None
        log_loss = None if scorer else self._log_loss(training)
        for C in Cs:
            at = training.at(problem, C)
            result = training.solve(path, at)
            warn_if_short(f"A fold at C={C:.6g}", training, at, result, stacklevel=5)
            if log_loss:
                yield log_loss(result), training.coefficients(result.theta)[0]
            elif scorer:
                fitted = self._fitted(C, training, at, result)
                yield float(scorer(fitted)), fitted.coef_.T

    def _fitted(
        self, C: float, training: Training, problem: Problem, result: Result
    ) -> SoftmaxClassifier:
        fitted = copy.copy(self.model)
        fitted.C = C
        fitted._keep(self.data, training, problem, result)
        return fitted
