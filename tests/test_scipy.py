import inspect

import numpy as np
import pytest
from helpers import run_python
from numpy.testing import assert_allclose
from scipy import special, stats

import fastsoftmax.scipy as ours

pytest.importorskip("scipy", minversion="1.17", reason="the adapter follows SciPy 1.17")
THEIRS = {"softmax": special, "log_softmax": special, "logsumexp": special, "entropy": stats}
X = np.arange(1, 25).reshape(2, 3, 4) % 7 + 1


def outcome(function, *args, **options):
    try:
        return function(*args, **options)
    except Exception as error:
        return error


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", THEIRS)
def test_same_results_types_and_errors(name):
    mine, theirs = getattr(ours, name), getattr(THEIRS[name], name)
    assert [(p.name, p.default) for p in inspect.signature(mine).parameters.values()] == [
        (p.name, p.default) for p in inspect.signature(theirs).parameters.values()
    ]
    inputs = [X.astype(t) for t in ("f2", "f4", "f8", "i2", "i8", "c16", "g")]
    inputs += [X.tolist(), X > 2, 2.0, [], X - 3.0, np.ma.masked_less(X, 2), "text"]
    extras = {
        "logsumexp": [{"b": 2}, {"b": X[0] - 2, "return_sign": True}, {"keepdims": True}],
        "entropy": [{"qk": X[::-1]}, {"base": 2, "keepdims": True}, {"nan_policy": "omit"}],
    }
    for x in inputs:
        for options in [
            {},
            {"axis": 1},
            {"axis": (0, 2)},
            {"axis": 5},
            {"axis": ()},
            *extras.get(name, []),
        ]:
            result, expected = outcome(mine, x, **options), outcome(theirs, x, **options)
            assert type(result) is type(expected), (x, options)
            if not isinstance(expected, Exception):
                result, expected = np.asarray(result), np.asarray(expected)
                assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
                assert_allclose(result, expected, 100 * np.finfo(expected.dtype).eps, 1e-7)


def test_scipys_own_tests_pass_with_scipy_patched():
    output = run_python("""
        import sys, pytest, scipy.special, scipy.stats, fastsoftmax.scipy as ours
        table = getattr(scipy._lib._array_api, "xp_capabilities_table", {})
        for name in ours.__all__:
            module = scipy.stats if name == "entropy" else scipy.special
            table[getattr(ours, name)] = table.get(getattr(module, name))
            setattr(module, name, getattr(ours, name))
        special, stats = scipy.special.__path__[0], scipy.stats.__path__[0]
        names = "TestLogSumExp", "TestSoftmax", "TestLogSoftmax"
        classes = [f"{special}/tests/test_logsumexp.py::{name}" for name in names]
        classes.append(f"{stats}/tests/test_entropy.py::TestEntropy")
        alone = ["-p", "no:cacheprovider", "-c", "/dev/null", "--confcutdir", scipy.__path__[0]]
        sys.exit(pytest.main(["-q", *alone, *classes]))
    """)
    assert " passed" in output
