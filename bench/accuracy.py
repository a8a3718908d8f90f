"""The worst relative error of each library in float32, against long double from the same input.

python bench/accuracy.py
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from cases import Case
from harness import in_process, print_header, print_row
from libraries import CALLS, PEERS


@dataclass(frozen=True)
class Confident(Case):
    """The first class leads by about 17."""

    def inputs(self) -> tuple[list[np.ndarray], dict[str, Any]]:
        (x, *labels), options = super().inputs()
        x /= 10
        x[:, 0] += 17
        return [x, *(0 * y for y in labels)], options


def exact_result(case: Case) -> np.ndarray:
    """Even long double needs the maximum's own 1 left out of the sum."""
    (x, *labels), _ = case.inputs()
    z = x.astype(np.longdouble) - x.max(axis=1, keepdims=True)
    log_p = z - np.log1p((np.exp(z) * (z < 0)).sum(axis=1, keepdims=True))
    if not labels:
        return log_p if case.function == "log_softmax" else np.exp(log_p)
    labelled = labels[0][:, None] == np.arange(x.shape[1])
    return np.where(labelled, np.expm1(log_p), np.exp(log_p)) / len(x)


def error(library: str, case: Case) -> str:
    call = next(CALLS[library](case), None)
    if call is None:
        return "-"
    result, exact = call(), exact_result(case).ravel()
    result = np.ravel(result[-1] if isinstance(result, tuple) else result)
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
