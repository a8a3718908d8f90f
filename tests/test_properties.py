"""Seeded properties, and every function on awkward arguments."""

import numpy as np
import pytest
from helpers import FLOATS, FUNCTIONS, HALVES, LAYOUTS, WRITERS, arguments, check, lay_out, takes
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose

import fastsoftmax as fs

logits = arrays(
    float, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=st.floats(-50, 50)
)
seeds = st.integers(0, 2**32).map(np.random.default_rng)


@given(logits)
def test_sums_to_one_and_keeps_order(x):
    p = fs.softmax(x)
    assert_allclose(p.sum(axis=1), 1, 1e-14)
    assert (np.diff(np.take_along_axis(p, x.argsort(), 1)) >= -2e-15 * p.max()).all()


@given(logits, st.floats(-1000, 1000))
def test_ignores_a_shift(x, shift):
    assert_allclose(fs.softmax(x + shift), fs.softmax(x), 1e-12)
    assert_allclose(fs.logsumexp(x + shift), fs.logsumexp(x) + shift, 0, 1e-12)


@given(logits, seeds)
def test_fused_equals_separate(x, rng):
    labels = rng.integers(x.shape[1], size=len(x))
    one_hot = np.eye(x.shape[1])[labels]
    for target in labels, one_hot:
        loss, grad = fs.cross_entropy_grad(x, target, reduction="none")
        assert_allclose(loss, -fs.log_softmax(x)[one_hot > 0], 1e-13)
        assert_allclose(grad, fs.softmax(x) - one_hot, 1e-13, 1e-15)


@given(logits, seeds, st.booleans())
def test_cross_entropy_is_entropy_plus_divergence(x, rng, from_logits):
    y = x + rng.standard_normal(x.shape) * rng.choice([0, 1e-8, 1, 10])
    p, q = (x, y) if from_logits else (np.exp(x), np.exp(y))
    h, kl = fs.entropy(p, from_logits=from_logits), fs.kl_divergence(p, q, from_logits=from_logits)
    assert (h >= 0).all() and (kl >= 0).all()
    cross = fs.cross_entropy(q, fs.softmax(x), from_logits=from_logits, reduction="none")
    assert_allclose(cross, h + kl, 1e-11, 1e-30)
    assert (cross >= h * (1 - 1e-12)).all()


@given(logits)
def test_a_row_does_not_depend_on_its_batch(x):
    assert (fs.log_softmax(x)[-1] == fs.log_softmax(x[-1])).all()


@st.composite
def awkward(draw, losses):
    sides = st.sampled_from([0, 1, 2, 3, 5, 17, 33])
    shape = tuple(draw(st.lists(sides, min_size=losses, max_size=3)))
    axes = st.integers(-len(shape), len(shape) - 1) if shape else st.none()
    if not losses:
        subsets = st.permutations(range(len(shape))).flatmap(
            lambda p: st.sampled_from([p[:0], p[:1], p[:2]])
        )
        axes |= st.none() | subsets.map(tuple)
    return shape, draw(axes), draw(st.sampled_from(FLOATS * 2 + HALVES)), draw(seeds)


@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=250)
@given(st.data())
def test_equals_the_reference_or_refuses_and_changes_nothing(name, data):
    shape, axis, dtype, rng = data.draw(awkward("cross" in name or "top_k" in name))
    assume(takes(name, shape, axis) and ("cross" not in name or shape[axis]))
    args, options = arguments(name, shape, dtype, rng, axis, rich=True)
    x = np.array(args[0])
    if (
        x.size
        and "backward" not in name
        and options.get("from_logits", "cross" in name or "max" in name or "exp" in name)
        and "b" not in options
    ):
        x.flat[rng.integers(x.size)] = data.draw(st.sampled_from([0, np.nan, np.inf, -np.inf]))
    args = [lay_out(a, data.draw(st.sampled_from(LAYOUTS))) for a in [x, *args[1:]]]
    before, out = [a.copy() for a in args], None
    kinds = ["none", "same", "other", "flipped", "read-only", "shape", "type", "broadcast"]
    kind = data.draw(st.sampled_from(kinds)) if name in WRITERS else "none"
    if kind != "none":
        out = {"same": args[0], "flipped": np.flip(args[0]) if shape else args[0]}.get(kind)
    if kind in ("other", "read-only", "type", "shape", "broadcast"):
        out = lay_out(
            np.ones(shape + (2,) * (kind == "shape"), int if kind == "type" else dtype),
            rng.choice(LAYOUTS),
        )
        out = np.broadcast_to(np.ones((), dtype), shape) if kind == "broadcast" else out
        out.flags.writeable and out.setflags(write=kind != "read-only")
    if kind in kinds[4:]:
        with pytest.raises((TypeError, ValueError), match="out"):
            getattr(fs, name)(*args, out=out, **options)
        assert (out == 1).all()
    elif x.size or name not in ("entropy", "kl_divergence"):
        check(name, *args, out=out, **options)
    for now, then in list(zip(args, before, strict=True))[kind in ("same", "flipped") :]:
        assert now.tobytes() == then.tobytes()


@given(awkward(losses=False), st.sampled_from(LAYOUTS))
def test_probit_on_awkward_arrays(case, layout):
    shape, axis, dtype, rng = case
    x = lay_out(np.asarray(rng.standard_normal(shape[:2])).astype(dtype), layout)
    axis = axis if len(shape) < 3 else 0
    p = fs.probit(x, axis)
    assert p.shape == x.shape and p.dtype == dtype
    if x.size:
        assert_allclose(p.astype(float).sum(axis), 1, 1e-2 if dtype in HALVES else 1e-6)
        assert_allclose(np.exp(fs.log_probit(x.astype(float), axis)), p.astype(float), 1e-2, 1e-7)
