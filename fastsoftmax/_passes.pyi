from typing import Any, TypeAlias

from numpy.typing import DTypeLike, NDArray

from ._features import Features
from ._losses import Target

_Array: TypeAlias = NDArray[Any] | None

class Step:
    def __init__(
        self,
        kernel: str,
        w: _Array = None,
        b: _Array = None,
        *,
        x: _Array = None,
        y: _Array = None,
        out: _Array = None,
        labels: _Array = None,
        weights: _Array = None,
        losses: _Array = None,
        rate: float = 1,
        target: Target | None = None,
    ) -> None: ...

class Sums:
    total: NDArray[Any]
    loss: float
    largest_input: float
    largest_output: float

def prefers_fortran(sparse: bool, outputs: int) -> bool: ...
def run_pass(
    features: Features,
    dtype: DTypeLike,
    classes: int,
    outputs: int,
    *steps: Step,
    sums: str | None = None,
    fortran: bool = False,
    grad_x: _Array = None,
    measure: bool = False,
) -> Sums: ...
