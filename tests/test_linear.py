import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from helpers import FLOATS, HALVES, LAYOUTS, arguments, assert_close, lay_out, precise, tolerance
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


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.parametrize(
    "shape",
    [(3000, 7, 3), (700, 300, 10), (300, 530, 70), (71, 33, 9001), (9, 1101, 600)],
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


def head(n, d, q, dtype, ignored=0.0):
    rng = np.random.default_rng(0)
    x, w, b = ((rng.standard_normal(s) / d**0.25).astype(dtype) for s in [(n, d), (q, d), q])
    return x, w, np.where(rng.random(n) < ignored, -100, rng.integers(q, size=n)), b


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rows", [1000, 1030], ids=["one block", "two blocks"])
def test_a_half_precision_gradient_for_many_classes(rows, dtype):
    x, w, y, _ = head(rows, 3, 4501, dtype)
    expected = reference.linear_cross_entropy_grad(np.float64(x), np.float64(w), y, reduction="sum")
    result = fs.linear_cross_entropy_grad(x, w, y, reduction="sum")[2].astype(float)
    assert_allclose(result, expected[2], 0, 3 * tolerance(dtype) * abs(expected[2]).max())


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.parametrize("shape", [(900, 9, 3), (500, 70, 40), (60, 20, 5000)])
def test_each_gradient_alone_and_with_most_rows_skipped(isa, shape, dtype):
    x, w, y, b = head(*shape, dtype, ignored=0.7)
    options = {"bias": b, "reduction": "none", "sample_weight": np.arange(len(y)) % 3}
    expected = reference.linear_cross_entropy_grad(x.astype(float), w.astype(float), y, **options)
    x[y < 0] = np.nan
    for wrt in ["x", "weight", "bias"], ["x"], "weight", {"bias"}, ():
        results = fs.linear_cross_entropy_grad(x, w, y, wrt=wrt, **options)
        for name, result, value in zip(["", "x", "weight", "bias"], results, expected, strict=True):
            if name and name not in wrt:
                assert result is None
            else:
                assert_allclose(
                    result.astype(float), value, 0, 3 * tolerance(dtype) * abs(value).max()
                )
    with pytest.raises(ValueError, match="wrt must hold names"):
        fs.linear_cross_entropy_grad(x, w, y, wrt=["w"])


def test_bfloat16_is_summed_in_float32_and_alike_on_any_threads():
    x, w, y, _ = head(8, 64, 5001, ml_dtypes.bfloat16)
    once = fs.linear_cross_entropy_grad(x, w, y)[2].astype(float)
    results = []
    for threads in 1, 3, None:
        fs.set_num_threads(threads)
        results.append(fs.linear_cross_entropy_grad(np.tile(x, (512, 1)), w, np.tile(y, 512)))
    assert_allclose(results[0][2].astype(float), once, 2**-7, 1e-9)
    for other in results[1:]:
        assert [a.tobytes() for a in other[:3]] == [a.tobytes() for a in results[0][:3]]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16], ids=["single", "half"])
def test_a_large_head_needs_little_beyond_its_results(dtype):
    x, w, y, _ = head(700, 768, 50_257, dtype)
    tracemalloc.start()
    results = fs.linear_cross_entropy_grad(x, w, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - results[1].nbytes - results[2].nbytes < 128 << 20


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


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    "ignoring",
    [
        {"target": [0, 1, -100]},
        {"target": [0, 1, 2], "sample_weight": [1, 1, 0]},
        {"target": [0, 1, 2], "class_weight": [1, 1, 0, 1]},
        {"target": np.eye(3, 4) * [1, 1, 0, 0]},
    ],
)
def test_an_ignored_row_is_absent_whatever_it_holds(isa, ignoring, junk, dtype):
    x = np.array([[1, 2], [3, 5], [7, junk]], dtype)
    # A bias of -inf on a label makes the loss infinite, but leaves the gradients finite.
    for w, bias in (0, [0, 0, 0, 0]), (np.eye(4, 2), [1, 0, 0, 0]), (0, [-np.inf, 0, 0, 0]):
        w, bias = np.full((4, 2), w, dtype), np.array(bias, dtype)
        loss, grad_x, *rest = fs.linear_cross_entropy_grad(x[:2], w, [0, 1], bias=bias)
        with np.errstate(all="raise"):
            results = fs.linear_cross_entropy_grad(x, w, bias=bias, **ignoring)
        assert results[2].any()
        for result, value in zip(results, [loss, np.r_[grad_x, 0 * x[:1]], *rest], strict=True):
            assert_allclose(result.astype(float), value.astype(float), tolerance(dtype))


def test_nan_in_a_row_that_counts_is_not_hidden():
    x = [[1, 2], [3, np.nan]]
    loss, _, grad_w, _ = fs.linear_cross_entropy_grad(x, np.zeros((2, 2)), [0, 1])
    assert np.isnan(loss) and np.isnan(grad_w).all()


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.parametrize("size", [1e-320, 1e-60, 1e60, 1e308])
@pytest.mark.parametrize("kind", ["sample_weight", "class_weight"])
def test_weights_beyond_the_range_of_the_type(kind, size, dtype):
    x, weights = np.eye(2, dtype=dtype), {kind: [size, size]}
    with np.errstate(all="raise"):
        mean = fs.linear_cross_entropy_grad(x, x, [1, 0], **weights)
        total = fs.linear_cross_entropy_grad(x, x, [1, 0], reduction="sum", **weights)[0]
    for result, value in zip(mean[:3], fs.linear_cross_entropy_grad(x, x, [1, 0]), strict=False):
        assert result.dtype == dtype
        assert_allclose(result.astype(float), value.astype(float), tolerance(dtype))
    assert_close(total, 2 * math.log1p(math.e) * size)
