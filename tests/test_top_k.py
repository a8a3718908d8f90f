"""The likeliest classes."""

import numpy as np
import pytest
from helpers import FLOATS, HALVES, assert_close, check, lay_out, needs_plain_malloc, run_with_room
from numpy.testing import assert_array_equal

import fastsoftmax as fs


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.parametrize("width", [1, 7, 200, 9001])
def test_ramps_ties_and_rows_without_enough_entries(isa, width, dtype):
    rng = np.random.default_rng(0)
    ramp = np.linspace(-9, 9, width)
    x = np.stack([ramp, -ramp, 0 * ramp, rng.integers(3, size=width), *[rng.permutation(ramp)] * 5])
    x[4, 2:], x[5], x[6, -1], x[7, width // 2] = -np.inf, -np.inf, np.nan, np.inf
    for k in {1, min(width, 100), width}:
        for where in (
            None,
            rng.random(x.shape) < 0.5,
            np.arange(width) == width - 1,
            np.array(False),
        ):
            check(
                "log_softmax_top_k",
                lay_out(x.astype(dtype), rng.choice(["C", "F"])),
                k,
                where=where,
            )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("k", [20, 64, 900])
def test_outliers_and_gaps_do_not_mislead_the_threshold(isa, k, dtype):
    x = np.random.default_rng(0).standard_normal((5, 4096)).astype(dtype)
    x[0, 77], x[1, ::256], x[2, ::2], x[3, 30:] = 1e4, -1e9, -np.inf, np.finfo(dtype).min / 4
    x[4] = np.finfo(dtype).max / (4 + abs(x[4]))
    indices = fs.log_softmax_top_k(x, k)[1]
    assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :k])


def test_a_confident_row_keeps_its_digits():
    log_probs, indices = fs.log_softmax_top_k(np.float32([-50, 0, -60]), 2)
    assert_close(log_probs, [-np.exp(-50) - np.exp(-60), -50])
    assert_array_equal(indices, [1, 0])


@pytest.mark.parametrize(
    ("k", "axis", "error", "message"),
    [
        (4, -1, ValueError, "k must be from 0 to the length of a row, 3"),
        (-1, -1, ValueError, "k must be from 0"),
        (1.0, -1, TypeError, "k must be an int"),
        (True, -1, TypeError, "k must be an int"),
        (1, None, TypeError, "axis must be an int"),
        (1, 2, np.exceptions.AxisError, "axis 2"),
    ],
)
def test_bad_arguments(k, axis, error, message):
    with pytest.raises(error, match=message):
        fs.log_softmax_top_k(np.ones((2, 3)), k, axis)


@needs_plain_malloc
def test_no_temporary_has_the_size_of_a_row():
    setup = "x = np.zeros(8_000_000, np.float16); where = np.ones(len(x), bool)"
    run_with_room(2 * 2**20, setup, "fs.log_softmax_top_k(x, 100, where=where)")
