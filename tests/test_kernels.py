"""Every row function against long double, on every ISA, width and layout."""

import numpy as np
import pytest
from helpers import (
    FLOATS,
    FUNCTIONS,
    HALVES,
    LAYOUTS,
    WRITERS,
    arguments,
    assert_close,
    check,
    lay_out,
    takes,
)

import fastsoftmax as fs

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_width_between_guards(name, dtype):
    rng = np.random.default_rng(0)
    for width in range(name in ("entropy", "kl_divergence") or "cross" in name, 150):
        args, options = arguments(name, (19, width), dtype, rng, rich=width % 2)
        buffer = np.full(19 * width + 64, 777, dtype)
        start = 16 + width % 16
        inner = buffer[start : start + 19 * width].reshape(19, width)
        inner[...] = args[0]
        check(name, inner, *args[1:], out=inner if name in WRITERS else None, **options)
        assert (buffer[:start] == 777).all() and (buffer[start + inner.size :] == 777).all()


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_layouts_and_axes(name, dtype):
    rng = np.random.default_rng(1)
    for shape, axis in [
        ((700, 3), 1),
        ((37, 130), 1),
        ((130, 37), 0),
        ((2, 17_001), 1),
        ((9001, 3), 0),
        ((1100, 17), 0),
        ((5, 20, 33), 1),
        ((40, 3, 4), 1),
        ((5, 20, 33), (0, 2)),
        ((30, 7, 2), (0, 2)),
        ((5, 20, 33), None),
    ]:
        if not takes(name, shape, axis):
            continue
        for layout in ["C", rng.choice(LAYOUTS)]:
            args, options = arguments(name, shape, dtype, rng, axis, rich=True)
            args = [lay_out(args[0], layout)] + [lay_out(a, rng.choice(LAYOUTS)) for a in args[1:]]
            out = [None, args[0], lay_out(args[0], rng.choice(LAYOUTS))][rng.integers(3)]
            check(name, *args, out=out if name in WRITERS else None, **options)


@pytest.mark.parametrize(("shape", "axis"), [((1_100_000,), 0), ((40_000, 32), 0)])
@pytest.mark.parametrize("name", ["softmax", "cross_entropy_grad", "entropy"])
def test_rows_too_long_to_stay_in_buffers(name, shape, axis):
    args, options = arguments(name, shape, np.float32, np.random.default_rng(2), axis)
    check(name, *args, out=args[0] if name in WRITERS else None, **options)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [2, 10, 17, 100, 20_000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_entry_stays_in_its_row(value, width, dtype):
    rng = np.random.default_rng(3)
    x, labels = rng.standard_normal((5, width)).astype(dtype), rng.integers(width, size=5)
    x[0, 0] = x[1, -1] = x[2, width // 2] = x[3] = value
    for layout in "CF":
        for name in ("softmax", "log_softmax", "logsumexp"):
            check(name, lay_out(x, layout))
        check("entropy", lay_out(x, layout), from_logits=True)
        check("cross_entropy_grad", lay_out(x, layout), labels, reduction="none")
        check("softmax", lay_out(x, layout), where=np.isfinite(x))
        check("log_softmax", lay_out(x, layout), where=np.arange(width) != 1)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_is_float32_rounded_once(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    x = np.stack([every, np.zeros_like(every)], axis=1)
    for function in (fs.softmax, fs.log_softmax, fs.logsumexp):
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float32)).astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(function(x).astype(np.float32), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("temperature", [1e-3, 0.3, 7.0, 1e6])
def test_peaked_rows_far_from_zero(temperature, dtype):
    x = temperature * (30 * np.random.default_rng(4).standard_normal((50, 300)) + [[0], [1e4]] * 25)
    check("softmax", x.astype(dtype), temperature=temperature)
    check("log_softmax", x.astype(dtype), temperature=temperature)


@pytest.mark.parametrize("soft", [False, True])
def test_gradient_matches_finite_differences(soft):
    rng = np.random.default_rng(5)
    x, direction = rng.standard_normal((2, 7, 21))
    target = rng.random((7, 21)) if soft else rng.integers(21, size=7)
    options = {
        "class_weight": rng.random(21),
        "sample_weight": rng.random(7),
        "label_smoothing": 0.1,
    }
    up, down = (fs.cross_entropy(x + h * direction, target, **options) for h in (1e-6, -1e-6))
    slope = np.vdot(fs.cross_entropy_grad(x, target, **options)[1], direction)
    assert (up - down) / 2e-6 == pytest.approx(slope, abs=1e-8)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_backward_matches_finite_differences(name):
    x, direction, g = np.random.default_rng(6).standard_normal((3, 7, 21))
    forward, backward = getattr(fs, name), getattr(fs, f"{name}_backward")
    change = (forward(x + 1e-6 * direction) - forward(x - 1e-6 * direction)) / 2e-6
    assert np.vdot(change, g) == pytest.approx(
        np.vdot(backward(forward(x), g), direction), abs=1e-7
    )


@pytest.mark.huge
def test_more_than_two_billion_elements(isa):
    x = np.zeros((2**21 + 1, 1024), np.float32)
    x[-1, -1] = np.log(1025)
    assert_close(fs.logsumexp(x, axis=None), np.log(x.size + 1024))
    assert_close(fs.softmax(x, out=x)[-1, -2:], [1 / 2048, 1025 / 2048])
    loss, _ = fs.cross_entropy_grad(x, np.zeros(len(x), np.int32), out=x, reduction="none")
    assert_close(loss[-2], np.log(1024))
    assert x[-1, -1] > 1.5 * x[-1, -2]
