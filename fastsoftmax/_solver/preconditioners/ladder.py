"""The choice of preconditioner.

A dearer one is built once conjugate gradients have spent about as much as it costs. Without
knowing the data, that is never far from the best choice in hindsight.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data.sums import Curvature, Sketch
from ..._types import Array, FloatType
from .. import costs
from ..curvature import Whole, sketch
from ..problem import Iterate, Problem
from .base import Preconditioner
from .blocks import Blocks
from .diagonal import Diagonal
from .exact import Exact
from .low_rank import LowRank


class Rung(NamedTuple):
    cost: float  # in Hessian products
    build: Callable[[Array], Preconditioner]


class Ladder:
    current: Preconditioner

    def __init__(self, problem: Problem, single: bool) -> None:
        self.problem, self.single = problem, single
        self.sketching = single and problem.costs.sketch_pays
        self.sketch: Sketch | None = None  # at the latest point
        self.share = 1.0  # what a product costs, beside one over all the rows
        self.rungs = self._rungs(single)  # The first is in use, and the others are better.
        self.builds = self.draws = 0
        self.noise = costs.FAR_NOISE  # that the next sketch may have
        self.fresh = False  # whether the current one was built at the latest point
        self.total = 0.0  # products in all solves
        first = costs.FIRST_PRODUCTS if problem.penalty.smooth else costs.FIRST_L1_PRODUCTS
        self.last: float = first  # products in the latest solve
        self.spent = np.inf  # products since the latest build

    def following(self, earlier: "Ladder") -> "Ladder":
        """The ladder for a solve that follows another. On the same rows, that is the other's."""
        if earlier.problem.rows is self.problem.rows and earlier.single == self.single:
            earlier.problem, earlier.total, earlier.noise = self.problem, 0.0, costs.NOISE
            return earlier
        # A good preconditioner's few products must not talk this solve out of it.
        self.last = max(earlier.last, earlier.rungs[0].cost / costs.PAYBACK)
        return self

    def _rungs(self, single: bool) -> list[Rung]:
        problem, d = self.problem, self.problem.model.columns
        rungs = [self._rung(problem.costs.hessian, partial(Exact, problem))]
        if problem.costs.small:
            return rungs
        dtype: FloatType = np.float32 if single and d > costs.NARROW_BLOCK else np.float64
        rungs.append(self._blocks(None, dtype))
        # Least squares is solved tightly, which dense rows need their exact block for.
        direct = problem.model.loss.constant_curvature and not problem.survey.sparse
        if direct and rungs[-1].cost < np.inf and d < costs.BLOCK_ENTRIES * problem.survey.rows:
            return rungs[-1:]
        if len(heavy := _heavy_columns(problem)) > 1:
            rungs.append(self._blocks(heavy, np.float64))
            self.sketching = False
        rungs.append(self._rung(0, self._diagonal))
        useful: list[Rung] = []
        for rung in rungs:
            if rung.cost < min((better.cost for better in useful), default=np.inf):
                useful.insert(0, rung)
        return useful

    def _diagonal(self, point: Array) -> Diagonal:
        if self.sketch:
            return LowRank(self.problem, self.sketch)
        return Diagonal(self.problem, Whole(self.problem, point))

    def _curvature(self, point: Array) -> Curvature:
        return self.sketch or Whole(self.problem, point)

    def product(self, point: Array, vector: Array) -> Array:
        """The smooth part's Hessian times a vector, or else its sketch if that is cheaper."""
        if not (self.sketch and self.share < 1):
            return self.problem.product(point, vector)
        result = self.sketch.product(vector).astype(vector.dtype, copy=False)
        return self.problem.add_ridge(result, vector)

    def _rung(self, cost: float, build: Callable[[Array], Preconditioner]) -> Rung:
        overhead = costs.SKETCHED_OVERHEAD if self.sketching else costs.BUILD_OVERHEAD
        return Rung(overhead + cost / self.problem.costs.product, build)

    def _blocks(self, columns: Array | None, dtype: FloatType) -> Rung:
        problem = self.problem
        width = problem.model.columns if columns is None else len(columns)
        drawn = problem.costs.drawn_rows(width, dtype)

        def build(point: Array) -> Blocks:
            seed = problem.seed + self.builds
            return Blocks(problem, self._curvature(point), columns, drawn, dtype, seed)

        return self._rung(problem.costs.blocks(width, dtype, self.sketching), build)

    @property
    def is_model(self) -> bool:
        """Under L1, the whole Hessian is more than a preconditioner: it is the model itself."""
        built = self.builds and isinstance(self.current, Exact)
        return bool(built and not self.problem.penalty.smooth)

    def remember_walls(self, earlier: Preconditioner, now: Iterate) -> bool:
        """Blend a new whole Hessian with the one before it, and say whether there were two.

        A far row is a wall that has curvature only at its foot. Steps can bounce between such walls
        for ever, each forgetting the one that it has just left. A rare class may be what drives
        them, so the blend is damped too.
        """
        if not (isinstance(earlier, Exact) and isinstance(self.current, Exact) and self.fresh):
            return False
        violation = self.problem.violation(now.theta, now.gradient)
        of_weights, of_intercepts = self.problem.model.split(violation)
        damping = self.problem.trust_damping(of_weights, costs.TRUSTED_CHANGE)
        self.current.blend(earlier, np.append(damping, abs(of_intercepts) / costs.TRUSTED_CHANGE))
        return True

    def charge(self, products: float) -> None:
        self.last = products * self.share
        self.spent += self.last
        self.total += self.last

    def patience(self) -> float:
        """How many products one solve may take before a better rung would have been cheaper."""
        better = self.rungs[1].cost if len(self.rungs) > 1 else np.inf
        return min((costs.PAYBACK * better + costs.PATIENCE) / self.share, costs.MOST_PRODUCTS)

    def outdate(self, products: float) -> None:
        """Count on the next solve taking so many more products unless there is a new build."""
        if not self.problem.model.loss.constant_curvature:
            self.spent += products

    def stalled(self) -> None:
        """The latest direction led nowhere, so take the next rung whatever it costs."""
        self.rungs, self.spent = self.rungs[1:] or self.rungs, np.inf
        self.sketching = False

    def leave_float32(self) -> None:
        self.sketching = self.single = False
        rungs = self._rungs(single=False)
        self.rungs = [rung for rung in rungs if rung.cost >= self.rungs[0].cost] or rungs[-1:]
        self.spent = np.inf

    def _draw(self, point: Array) -> None:
        problem, m = self.problem, self.problem.model.outputs
        mass = self.current.mass if self.builds else np.full(m, problem.survey.mass / m)
        self.sketch, self.draws = None, self.draws + 1
        if self.sketching and not (self.builds and self.current.exact):
            self.sketch = sketch(problem, point, mass, self.noise, problem.seed + self.draws)
        self.share = problem.costs.sketch_share(self.sketch.pairs) if self.sketch else 1.0

    def update(self, point: Array) -> None:
        """Build a preconditioner at this point, if that is likely to pay."""
        problem = self.problem
        self._draw(point)
        extra = max(costs.PAYBACK * self.last, costs.BUILD_OVERHEAD * self.share)
        affordable = max(self.rungs[0].cost + extra, self.total / costs.BUILDS)
        while len(self.rungs) > 1 and self.rungs[1].cost < affordable:
            self.rungs, self.spent = self.rungs[1:], np.inf
        if problem.model.loss.constant_curvature:
            build, self.fresh = self.spent == np.inf, True
        else:
            cost = self.rungs[0].cost
            is_cheap = problem.costs.small or (self.sketch and cost < costs.BUILD_OVERHEAD)
            build = self.fresh = bool(is_cheap or self.is_model or self.spent >= cost)
        if build:
            self.builds, self.spent = self.builds + 1, 0
            self.current = self.rungs[0].build(point)


def _heavy_columns(problem: Problem) -> Array:
    """The few columns so large that the penalty cannot hold them apart, such as timestamps."""
    squares = problem.survey.squares
    if len(squares) <= costs.MOST_HEAVY_COLUMNS or squares.max() <= costs.HEAVY * squares.min():
        return np.arange(0)
    heavy = np.flatnonzero(squares > costs.HEAVY * (np.median(squares) + problem.penalty.l2))
    return np.sort(heavy[np.argsort(-squares[heavy], kind="stable")[: costs.MOST_HEAVY_COLUMNS]])
