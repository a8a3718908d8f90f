"""The penalties, l2 / 2 |w|^2 + l1 |w|_1. Each knows its optimality conditions and its dual.

The L2 term is smooth, so the solver counts it with the loss. A `gradient` here is that of both.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .._algebra import add_scaled, dot
from .._types import Array
from .model import Model


@dataclass(frozen=True)
class Factors:
    """What each column's penalty is multiplied by. A column whose factor is 0 is free."""

    model: Model
    columns: Array

    @cached_property
    def weights(self) -> Array:
        return self.model.weights(self.model.by_column(self.columns, 0))


@dataclass(frozen=True)
class Penalty:
    """No penalty, and the interface of the others. Weights are flat unless a method says not."""

    l2: float = 0.0
    l1: float = 0.0
    factors: Factors | None = None
    smooth: ClassVar[bool] = True
    confines: ClassVar[bool] = False  # whether it ensures an optimum, if the free columns have one

    @cached_property
    def ridge(self) -> Array | float:
        """Each weight's l2."""
        return self.l2 * self.factors.weights if self.factors and self.l2 else self.l2

    @cached_property
    def lasso(self) -> Array | float:
        """Each weight's l1."""
        return self.l1 * self.factors.weights if self.factors else self.l1

    @cached_property
    def free_columns(self) -> Array:
        return np.flatnonzero(self.factors.columns == 0) if self.factors else np.arange(0)

    @cached_property
    def _scales(self) -> Array | float:
        """Each weight's factor, or 1 if it is free."""
        return np.where(self.factors.weights > 0, self.factors.weights, 1) if self.factors else 1.0

    def times(self, factor: float) -> Self:
        return replace(self, l2=self.l2 * factor, l1=self.l1 * factor)

    def narrowed(self, model: Model, columns: Array) -> Self:
        """For a model that has only these columns."""
        if not self.factors:
            return self
        return replace(self, factors=Factors(model, self.factors.columns[columns]))

    def stiffness(self, sizes: Array) -> Array:
        """Roughly its curvature for each column, given their entries' sizes.

        A free column counts as one whose factor is 1.
        """
        stiffness = self.l2 + self.l1 * sizes
        if self.factors:
            stiffness *= np.where(self.factors.columns > 0, self.factors.columns, 1)
        return stiffness

    def add_ridge(self, total: Array, w: Array) -> None:
        """Add the gradient of the L2 term to the total."""
        if isinstance(self.ridge, np.ndarray):
            total += self.ridge * w
        elif self.l2:
            add_scaled(total, self.l2, w)

    def value(self, w: Array) -> float:
        return 0.0

    def slope(self, w: Array, step: Array) -> float:
        """The derivative of the L1 term on leaving w along the step."""
        return 0.0

    def onward(self, w: Array, step: Array) -> Array:
        """How to go on beyond a step that ended at w."""
        return step

    def violation(self, w: Array, gradient: Array) -> Array:
        """The objective's shortest subgradient, which is zero at the optimum."""
        return gradient

    def tolerated_violation(self, share: float) -> Array | float | None:
        """The violation that is negligible, if users read zeros as a selection."""
        return None

    def divergence(self, w: Array, anchor: Array, gradient: Array) -> float:
        """How far the penalty at w lies above its tangent at `anchor`, which has this gradient."""
        return 0.0

    def gap(self, w: Array, violation: Array, objective: float) -> float:
        """What a violation at w adds to the duality gap, if the free columns have none."""
        return np.inf if violation.any() else 0.0

    def shrinkage(self, gap: float, allowed: float) -> float:
        """The factor on a violation that brings its gap down to `allowed`."""
        return (allowed / gap) ** 0.5

    def recentre(self, w: Array) -> None:
        """Shift each row of this matrix (columns x classes) to where its penalty is least."""
        w -= (np.einsum("jk->j", w) / w.shape[1])[:, None]


class Ridge(Penalty):
    confines = True

    def value(self, w: Array) -> float:
        return self.l2 / 2 * dot(w, w * self.factors.weights if self.factors else w)

    def divergence(self, w: Array, anchor: Array, gradient: Array) -> float:
        return Ridge.value(self, w - anchor)

    def gap(self, w: Array, violation: Array, objective: float) -> float:
        scaled = violation / self._scales if self.factors else violation
        return dot(violation, scaled) / (2 * self.l2)


class ElasticNet(Ridge):
    smooth = False
    # Below this share of the L2 term's strength, the L1 term is too faint to select anything.
    FAINTEST = 1e-6

    def value(self, w: Array) -> float:
        return super().value(w) + float((self.lasso * abs(w)).sum())

    def slope(self, w: Array, step: Array) -> float:
        return dot(np.copysign(self.lasso, np.where(w == 0, step, w)), step)

    def onward(self, w: Array, step: Array) -> Array:
        return np.where(w == 0, 0, step)

    def _pull(self, w: Array, gradient: Array) -> Array:
        """The L1 term's subgradient that comes nearest to cancelling the gradient."""
        return np.where(w == 0, -gradient.clip(-self.lasso, self.lasso), np.copysign(self.lasso, w))

    def violation(self, w: Array, gradient: Array) -> Array:
        return gradient + self._pull(w, gradient)

    def tolerated_violation(self, share: float) -> Array | float:
        return share * max(self.l1, self.FAINTEST * self.l2) * self._scales

    def divergence(self, w: Array, anchor: Array, gradient: Array) -> float:
        kinks = self.lasso * abs(w) - self._pull(anchor, gradient) * w
        return super().divergence(w, anchor, gradient) + float(kinks.sum())

    def recentre(self, w: Array) -> None:
        """The best shift is the median of the weights and of q + 1 points about their mean."""
        q = w.shape[1]
        busy = np.flatnonzero(w.any(axis=1))
        spaced = w[busy].mean(axis=1, keepdims=True) + self.l1 / self.l2 * np.linspace(-1, 1, q + 1)
        w[busy] -= np.partition(np.c_[w[busy], spaced], q, axis=1)[:, [q]]
        self._centre_free_columns(w)

    def _centre_free_columns(self, w: Array) -> None:
        if len(free := self.free_columns):
            w[free] -= w[free].mean(axis=1, keepdims=True)


class Lasso(ElasticNet):
    def gap(self, w: Array, violation: Array, objective: float) -> float:
        """The dual point must be scaled down until no gradient exceeds the penalty."""
        worst = float(abs(violation / self._scales if self.factors else violation).max(initial=0))
        return objective * worst / (self.l1 + worst) + abs(dot(violation, w))

    def shrinkage(self, gap: float, allowed: float) -> float:
        return allowed / gap

    def recentre(self, w: Array) -> None:
        """Any median will do. Of two middle weights, the smaller one becomes zero."""
        q = w.shape[1]
        if len(busy := np.flatnonzero(2 * np.count_nonzero(w, axis=1) > q)):
            middle = np.sort(w[busy], axis=1)[:, [(q - 1) // 2, q // 2]]
            w[busy] -= np.take_along_axis(middle, abs(middle).argmin(axis=1)[:, None], axis=1)
        self._centre_free_columns(w)


def penalty_of(strength: float, l1_ratio: float, factors: Factors | None = None) -> Penalty:
    l2, l1 = strength * (1 - l1_ratio), strength * l1_ratio
    kind = (ElasticNet if l2 else Lasso) if l1 else Ridge if l2 else Penalty
    return kind(l2, l1, factors if strength else None)
