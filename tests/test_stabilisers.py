"""softcap and z_loss, on logits that the random tests do not reach."""

import numpy as np
import pytest
from helpers import FLOATS, check
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cap", [1e-320, 1e-3, 1, 30, 50, 1e6, 1e308])
@pytest.mark.parametrize("width", [3, 100, 70_000])
def test_capped_logits_keep_the_error_bound(isa, width, cap, dtype):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((4, width)) * [[0.01], [3], [15], [40]]).astype(dtype)
    check("cross_entropy_grad", x, rng.integers(width, size=4), softcap=cap, reduction="none")


@pytest.mark.parametrize("soft", [False, True])
def test_the_gradient_is_that_of_the_loss(soft):
    rng = np.random.default_rng(0)
    x, step = 3 * rng.standard_normal((2, 5, 7))
    y = rng.random((5, 7)) if soft else rng.integers(7, size=5)
    options = {"softcap": 2, "z_loss": 0.3, "class_weight": rng.random(7), "label_smoothing": 0.1}
    up, down = (fs.cross_entropy(x + h * step, y, **options) for h in (1e-6, -1e-6))
    slope = np.vdot(fs.cross_entropy_grad(x, y, **options)[1], step)
    assert_allclose(slope, (up - down) / 2e-6, 1e-7)


def test_the_definitions():
    assert_allclose(fs.cross_entropy([0, np.inf], 0, softcap=2), np.log1p(np.e**2))
    loss = fs.cross_entropy([[1.0, 1.0]], [0], z_loss=0.5, sample_weight=[3], reduction="sum")
    assert_allclose(loss, 3 * (np.log(2) + 0.5 * (1 + np.log(2)) ** 2))


@pytest.mark.parametrize("dtype", FLOATS)
def test_absent_classes_and_ignored_rows_stay_out(isa, dtype):
    x, options = (
        np.array([[1, 2, -np.inf], [np.nan, np.inf, 0]], dtype),
        {"softcap": 3, "z_loss": 1},
    )
    expected = fs.cross_entropy_grad(x[0, :2], 0, **options)
    loss, grad = fs.cross_entropy_grad(x, [0, -100], out=x, **options)
    assert loss == expected[0]
    assert_array_equal(grad, [[*expected[1], 0], [0, 0, 0]])


@pytest.mark.parametrize(
    "options",
    [
        *({"softcap": value} for value in (0, -1, np.inf, np.nan)),
        *({"z_loss": value} for value in (-1, np.inf, np.nan)),
        {"z_loss": 1, "from_logits": False},
    ],
)
def test_bad_values_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fs.cross_entropy([1.0, 2.0], 0, **options)
