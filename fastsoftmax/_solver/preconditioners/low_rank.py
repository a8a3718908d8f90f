"""For each class, its rows of most curvature exactly, and the others on the diagonal."""

from ..._data.sums import Sketch
from ..._types import Array, FloatType
from ..conjugate_gradients import LinearMap
from ..problem import Problem
from .diagonal import Diagonal


class LowRank(Diagonal):
    def __init__(self, problem: Problem, sketch: Sketch) -> None:
        super().__init__(problem, sketch)
        self.sketch, self.rank = sketch, problem.costs.rank(sketch.pairs)

    def _weights_solver(
        self, dtype: FloatType, ridge: Array | float, free: Array | None
    ) -> LinearMap | None:
        if not self.rank or free is not None:
            return None
        return self.sketch.low_rank(self.rank, self.means, self.variances, ridge)
