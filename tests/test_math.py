"""The error bounds stated in src/kernels/core/math.h."""

import mpmath
import numpy as np
import pytest

from fastsoftmax import _isa

EXP_BOUND = {np.float32: 2.4e-7, np.float64: 6e-16}
LOG_BOUND = {np.float32: 3e-7, np.float64: 6e-16}
SAMPLE = 30_000
pytestmark = pytest.mark.usefixtures("isa")


def worst_error(name, x):
    """Relative to a wider type or, on a platform that has none, to mpmath on a sample."""
    found = _isa.elementwise(name, x)
    wide = np.float64 if x.dtype == np.float32 else np.longdouble
    if np.finfo(wide).eps < np.finfo(x.dtype).eps:
        exact = getattr(np, name)(x.astype(wide))
        return (abs(found - exact) / np.maximum(abs(exact), np.finfo(wide).tiny)).max()
    with mpmath.workprec(80):
        pairs = zip(x.flat[:SAMPLE], found.flat[:SAMPLE], strict=True)
        return max(abs(float(value) / getattr(mpmath, name)(at) - 1) for at, value in pairs)


@pytest.mark.parametrize("dtype", EXP_BOUND)
def test_exp(dtype):
    lowest = np.log(np.finfo(dtype).tiny)
    x = np.random.default_rng(0).uniform([lowest, -1, 0], [0, 0, -lowest], (200_000, 3))
    assert worst_error("exp", x.astype(dtype)) <= EXP_BOUND[dtype]
    special = _isa.elementwise("exp", np.array([0, -np.inf, lowest - 1, -1e30, np.nan], dtype))
    np.testing.assert_array_equal(special, [1, 0, 0, 0, np.nan])


@pytest.mark.parametrize("dtype", LOG_BOUND)
def test_log(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    powers = rng.uniform([info.minexp - info.nmant, -1], [info.maxexp - 0.01, 1], (200_000, 2))
    assert worst_error("log", np.exp2(powers).astype(dtype)) <= LOG_BOUND[dtype]
    special = _isa.elementwise("log", np.array([1, 0, np.inf, np.nan], dtype))
    np.testing.assert_array_equal(special, [0, -np.inf, np.inf, np.nan])


@pytest.mark.huge
def test_exp_of_every_negative_float32():
    first, last = np.float32([-0.0, -87.3365]).view(np.uint32).tolist()
    for start in range(first, 0xFF800001, 2**22):
        x = np.arange(start, min(start + 2**22, 0xFF800001), dtype=np.uint32).view(np.float32)
        normal = x.view(np.uint32) <= last
        assert not normal.any() or worst_error("exp", x[normal]) <= EXP_BOUND[np.float32]
        rest = _isa.elementwise("exp", x[~normal])
        assert ((rest >= 0) & (rest <= 1.001 * np.finfo(np.float32).tiny)).all()
