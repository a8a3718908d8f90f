"""A bias, the logsumexp that comes with a softmax, and the options of the backward passes."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import (
    FLOATS,
    LAYOUTS,
    TWIN_FLOOR,
    assert_close,
    check,
    lay_out,
    needs_plain_malloc,
    run_with_room,
    twin,
)
from numpy.testing import assert_array_equal

import fastsoftmax as fs

pytestmark = pytest.mark.usefixtures("isa")
NAMES = ["softmax", "log_softmax", "logsumexp"]
SHAPES = [((40, 5), 1), ((21, 70), 1), ((70, 21), 0), ((3, 40_000), 1), ((2000, 40), 0)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
@pytest.mark.parametrize(("of_x", "of_bias"), [(1e5, 0), (0, -1e5), (-100, 0), (1e5, -1e5 / 0.7)])
def test_rows_far_from_zero_keep_their_digits(of_x, of_bias, shape, axis, dtype):
    rng = np.random.default_rng(0)
    far = np.expand_dims(np.arange(shape[1 - axis]) % 2, axis)
    x, bias = ((3 * rng.standard_normal(shape) + far * d).astype(dtype) for d in (of_x, of_bias))
    options = {"axis": axis, "bias": bias, "temperature": 0.7, "where": rng.random(shape) < 0.9}
    # The twins would round the sums. So they get the rows moved near 0, which is exact.
    moved = options | {"bias": bias - far * np.float64(of_bias)}
    probs, log_probs, sums = (twin(name, x - far * np.float64(of_x), **moved)[0] for name in NAMES)
    sums = (
        sums[0] + far.ravel() * float(Fraction(of_x) / Fraction(0.7) + Fraction(of_bias)),
        sums[1],
    )
    assert_close(fs.log_softmax(x, **options), *log_probs, TWIN_FLOOR)
    assert_close(fs.logsumexp(x, **options), *sums)
    alone = fs.softmax(np.where(far, 0, x), **options | {"bias": np.where(far, 0, bias)})
    assert_close(fs.softmax(x, out=x, return_logsumexp=True, **options)[1], *sums)
    assert_close(x, *probs)
    assert_array_equal(x * (1 - far), alone * (1 - far))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_entries_in_either(value, width, dtype):
    x, bias = np.random.default_rng(1).standard_normal((2, 8, width)).astype(dtype)
    x[0, 0] = x[1] = bias[2, -1] = bias[3] = x[4, 1] = bias[5, 1] = x[6, 1] = value
    bias[4, 1] = -value
    x[5:] += 500
    for layout in LAYOUTS:
        for where in None, np.arange(width) != 1:
            options = {"bias": lay_out(bias, layout), "where": where}
            check("logsumexp", x, **options)
            for name in NAMES[:2]:
                check(name, x, return_logsumexp=True, **options)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_sum_does_not_overflow(dtype):
    low = np.finfo(dtype).min
    x = np.array([[low, low, low], [0, 1, low], [0, 0, -low]], dtype)
    bias = np.array([[low, low, -np.inf], [low, low, low], [0, 0, -low]], dtype)
    share = 1 / (1 + np.exp(2))
    expected = [[0.5, 0.5, 0], [share, 1 - share, 0], [0, 0, 1]]
    assert_close(fs.softmax(x, bias=bias, temperature=0.5), expected)


@pytest.mark.parametrize("temperature", [1e-320, 1e-280, 1e-35, 1e35, 1e300])
def test_extreme_temperatures(temperature):
    x = np.array([[1, 2, 4], [0, 0, -3]]) * temperature
    for name in NAMES:
        check(name, x, temperature=temperature, bias=np.array([0.5, 0, -np.inf]))
    check("log_softmax", x, temperature=temperature, return_logsumexp=True)
    check("logsumexp", x, temperature=temperature, b=np.array([1.0, 2, 0]))
    check("log_softmax_top_k", x, 2, temperature=temperature)
    probs = fs.softmax(x, temperature=temperature)
    check("softmax_backward", probs, x * min(temperature**-0.5, 1e100), temperature=temperature)


def test_types_masks_and_errors():
    x = np.zeros((2, 3), np.float32)
    assert fs.softmax(x, bias=np.zeros(3)).dtype == np.float64
    assert fs.logsumexp(x, bias=1.0).dtype == np.float32
    assert fs.softmax(x.astype("f2"), bias=x, return_logsumexp=True)[1].dtype == np.float32
    masked = np.ma.array([0, np.nan, 0], mask=[0, 1, 0], dtype=np.float32)
    assert_array_equal(fs.softmax(x, bias=masked, where=[[True], [False]]), [[0.5, 0, 0.5], x[0]])
    assert_array_equal(fs.softmax(x[:, :0], return_logsumexp=True)[1], [-np.inf] * 2)
    with pytest.raises(ValueError, match=r"bias has shape \(2,\)"):
        fs.softmax(x, bias=[1, 2], out=x)
    with pytest.raises(TypeError, match="bias has dtype complex"):
        fs.logsumexp(x, bias=1j)
    assert not x.any()


def test_out_may_be_the_bias():
    x, bias = np.random.default_rng(2).standard_normal((2, 50, 50))
    check("softmax", x, bias=bias, out=bias)
    check("softmax", x, bias=x[0], out=x)


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("width", [2, 100, 40_000])
def test_the_logsumexp_is_that_of_logsumexp_and_changes_nothing(name, width):
    x = np.random.default_rng(3).standard_normal((3, width), np.float32)
    x[0], x[0, 0] = -50, 0
    result, sums = getattr(fs, name)(x, return_logsumexp=True)
    assert_array_equal(result, getattr(fs, name)(x))
    assert_close(sums, fs.logsumexp(x))
    assert_close(sums[0], (width - 1) * np.exp(-50))


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("width", [5, 21])
def test_backward_under_a_mask_and_a_temperature(name, width):
    rng = np.random.default_rng(4)
    x, direction, g = rng.standard_normal((3, 7, width))
    where = rng.random(x.shape) < 0.7
    where[0], where[1, :2] = False, [True, False]
    forward, options = getattr(fs, name), {"where": where, "temperature": 0.3}
    up, down = (forward(x + h * direction, **options)[where] for h in (1e-6, -1e-6))
    slope, g[~where] = np.vdot(up - down, g[where]) / 2e-6, np.nan
    backward, result = getattr(fs, f"{name}_backward"), forward(x, **options)
    assert np.vdot(backward(result, g, **options), direction) == pytest.approx(slope, abs=1e-6)
    for g[1, 0] in np.inf, np.nan:
        assert not backward(result, g, **options)[~where].any()


@needs_plain_malloc
def test_a_bias_is_never_expanded():
    setup = "x, bias = np.zeros((200, 240, 280), np.float32), np.ones(280, np.float16)"
    run_with_room(5 * 2**20, setup, "fs.softmax(x, bias=np.broadcast_to(bias, x.shape), out=x)")
