"""Each kernel beside fastsoftmax.reference: `pytest bench`."""

import numpy as np
import pytest
from cases import Case

import fastsoftmax
from fastsoftmax import reference

FUNCTIONS = ["softmax", "log_softmax", "logsumexp", "cross_entropy", "cross_entropy_grad"]
SHAPES = [(1, 10), (32, 10), (10_000, 10), (1000, 100), (256, 1000), (1, 50_257), (1024, 50_257)]
CASES = [Case(f, shape, t) for f in FUNCTIONS for t in ("float32", "float64") for shape in SHAPES]
CASES += [Case("softmax", shape, twists=("in place",)) for shape in SHAPES[2:]]


@pytest.mark.benchmark(max_time=0.1, min_rounds=3, warmup=False)
@pytest.mark.parametrize("library", ["fastsoftmax", "NumPy"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernel(benchmark, times, case, library):
    args, _ = case.inputs()
    function = getattr(fastsoftmax if library == "fastsoftmax" else reference, case.function)
    if case.twists and library == "fastsoftmax":
        work = np.empty_like(args[0])

        def fresh_logits():
            np.copyto(work, args[0])
            return (work,), {"out": work}

        result = benchmark.pedantic(function, setup=fresh_logits, rounds=20)
    else:
        result = benchmark(function, *args)
    if benchmark.stats:
        times.setdefault(case, {})[library] = benchmark.stats.stats.median
    expected = getattr(reference, case.function)(*args)
    if case.function.endswith("grad"):
        result, expected = result[1], expected[1]
    np.testing.assert_allclose(np.ravel(result)[:9999], np.ravel(expected)[:9999], 1e-4, 1e-6)
