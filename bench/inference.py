"""An unpenalised fit and its summary, beside statsmodels' MNLogit.

python bench/inference.py [ROWSxFEATURESxCLASSES ...]

statsmodels uses its default, Newton's method, and computes only its table of coefficients. Our
summary includes the marginal effects.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
from datasets import synthetic
from harness import duration, end_process, in_process, print_header, print_row, seconds_per_call

LONG = 100_000  # rows from which statsmodels runs once


def ours(shape: tuple[int, int, int]) -> tuple[float, float, float]:
    """Seconds for the fit and for both, and the megabytes that the summary holds at its peak."""
    from fastsoftmax import SoftmaxClassifier

    (X, y), model = synthetic(*shape), SoftmaxClassifier(np.inf)
    fit = seconds_per_call(lambda: model.fit(X, y), 0.5)
    both = seconds_per_call(lambda: str(model.fit(X, y).summary(X, y)), 0.5)
    tracemalloc.start()
    model.summary(X, y)
    return fit, both, tracemalloc.get_traced_memory()[1] / 1e6


def theirs(shape: tuple[int, int, int]) -> float:
    import statsmodels.api as sm

    warnings.simplefilter("ignore")
    X, y = synthetic(*shape)
    times = []
    for _ in range(1 if len(X) >= LONG else 5):
        start = time.perf_counter()
        str(sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).summary())
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    print_header("Shape", "Fit", "With its summary", "Its memory", "statsmodels", "Lead")
    for size in sys.argv[1:] or ["5000x40x6", "100000x40x6", "1000000x40x6"]:
        shape = tuple(map(int, size.split("x")))
        (fit, both, memory), peer = in_process("ours", ours, shape), in_process("sm", theirs, shape)
        end_process("ours")
        cells = duration(fit), duration(both), f"{memory:.0f} MB", duration(peer)
        print_row(size, *cells, f"{peer / both:.1f}x")
