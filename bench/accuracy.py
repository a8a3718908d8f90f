"""The worst relative error of each library in float32, against long double from the same input.

python bench/accuracy.py
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from cases import Case
from harness import in_process, print_header, print_row
from libraries import CALLS, PEERS

from fastsoftmax import reference


@dataclass(frozen=True)
class Confident(Case):
    """The first class leads by about 17."""

    def inputs(self) -> tuple[list[np.ndarray], dict[str, Any]]:
        (x, *labels), options = super().inputs()
        x /= 10
        x[:, 0] += 17
        return [x, *(0 * y for y in labels)], options


def error(library: str, case: Case) -> str:
    call = next(CALLS[library](case), None)
    if call is None:
        return "-"
    (x, *labels), _ = case.inputs()
    results = call(), getattr(reference, case.function)(x.astype(np.longdouble), *labels)
    result, exact = (np.ravel(r[-1] if isinstance(r, tuple) else r) for r in results)
    normal = abs(exact) > 1e-37
    return f"{float(abs(result[normal] / exact[normal] - 1).max()):.0e}"


if __name__ == "__main__":
    libraries = ["fastsoftmax", *PEERS]
    print_header("Case", *libraries)
    for function in "softmax", "log_softmax", "cross_entropy_grad":
        cases = [Case(function, (1000, 100)), Case(function, (1000, 100), twists=("peaked",))]
        cases += [
            Confident(function, shape, twists=("confident",))
            for shape in [(1000, 10), (4, 262_144)]
        ]
        for case in cases:
            print_row(case, *(in_process(name, error, name, case) for name in libraries))
