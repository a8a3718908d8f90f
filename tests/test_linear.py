import tracemalloc

import numpy as np
import pytest
from helpers import FLOATS, HALVES, LAYOUTS, arguments, lay_out, precise, tolerance
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastsoftmax as fs
from fastsoftmax import reference


def compare(n, d, q, dtype, rng, layouts="CC"):
    x, w, b = (rng.standard_normal(s).astype(dtype) for s in [(n, d), (q, d), q])
    x, w = lay_out((x / (1 + d) ** 0.5).astype(dtype), layouts[0]), lay_out(w, layouts[1])
    (_, target), options = arguments("cross_entropy_grad", (n, q), dtype, rng, rich=True)
    del options["axis"]
    options["bias"] = b if rng.random() < 0.7 else None
    wide = [precise(a).astype(float) for a in (x, w, target)]
    expected = reference.linear_cross_entropy_grad(*wide, **options)
    results = fs.linear_cross_entropy_grad(x, w, target, **options)
    loss = fs.linear_cross_entropy(x, w, target, **options)
    for result, value in zip(
        [loss, *results], [reference.linear_cross_entropy(*wide, **options), *expected], strict=True
    ):
        if value is None:
            assert result is None
        else:
            assert result.dtype == dtype and result.shape == value.shape
            allowed = 3 * tolerance(dtype) * max(abs(value).max(initial=0), 1 / (n + 1))
            assert_allclose(result.astype(float), value, 0, allowed)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(3000, 7, 3), (700, 300, 10), (300, 530, 70), (70, 33, 9000), (9, 1100, 600)]
)
def test_blocks_slabs_and_tiles(isa, shape, dtype):
    for seed, layouts in enumerate(["CC", "FF"]):
        compare(*shape, dtype, np.random.default_rng(seed), layouts)


sides = st.sampled_from([0, 1, 2, 5, 16, 31, 33, 70])


@given(
    sides,
    sides,
    sides.filter(bool),
    st.sampled_from(FLOATS + HALVES),
    st.lists(st.sampled_from(LAYOUTS), min_size=2),
    st.integers(0, 99),
)
def test_awkward_arrays(n, d, q, dtype, layouts, seed):
    compare(n, d, q, dtype, np.random.default_rng(seed), layouts)


def test_leading_axes_and_ignored_rows():
    rng = np.random.default_rng(0)
    x, w, y = rng.random((2, 3, 4)), rng.random((5, 4)), np.array([[0, 1, 2], [3, 4, -100]])
    expected = fs.linear_cross_entropy_grad(x.reshape(6, 4)[:5], w, y.ravel()[:5])
    x[1, 2] = np.nan
    loss, grad_x, grad_w, _ = fs.linear_cross_entropy_grad(x, w, y)
    assert_allclose(loss, expected[0])
    assert_allclose(grad_x.reshape(6, 4), np.r_[expected[1], np.zeros((1, 4))])
    assert_allclose(grad_w, expected[2])
    assert fs.linear_cross_entropy(x, w, y, reduction="none").shape == (2, 3)


def test_logits_are_never_held():
    x, w = np.ones((4096, 4), np.float32), np.ones((30_000, 4), np.float32)
    tracemalloc.start()
    loss = fs.linear_cross_entropy_grad(x, w, np.zeros(4096, int))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert loss == pytest.approx(np.log(30_000)) and peak < 128 * 2**20
