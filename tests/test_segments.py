"""Softmax within segments."""

import numpy as np
import pytest
from helpers import FLOATS, HALVES, LAYOUTS, check, lay_out
from numpy.testing import assert_array_equal

import fastsoftmax as fs

NAMES = ["segment_softmax", "segment_log_softmax", "segment_logsumexp"]


def segments(lengths, trailing=(), dtype=np.float32):
    offsets = np.cumsum([0, *lengths])
    x = 3 * np.random.default_rng(0).standard_normal((offsets[-1], *trailing))
    return x.astype(dtype), offsets


@pytest.mark.parametrize("dtype", FLOATS + HALVES)
@pytest.mark.parametrize("trailing", [(), (1,), (3,), (2, 4), (50,)])
@pytest.mark.parametrize("name", NAMES)
def test_every_length_mixed(isa, name, trailing, dtype):
    rng = np.random.default_rng(1)
    step = 1 + int(np.prod(trailing)) // 2
    lengths = rng.permutation(
        [*range(0, 300, step), *rng.integers(5, size=900 // step), 5000 // step]
    )
    x, offsets = segments(lengths, trailing, dtype)
    x[rng.integers(len(x), size=6)] = np.reshape(
        [np.nan, np.inf, -np.inf] * 2, (6, *[1] * len(trailing))
    )
    x = lay_out(x, rng.choice(LAYOUTS))
    check(name, x, offsets)
    like = x if "max" in name else getattr(fs, name)(x, offsets)
    check(name, x, offsets, out=lay_out(like, rng.choice(LAYOUTS)))
    check(name, x, offsets, out=like)


@pytest.mark.parametrize("trailing", [(), (2,), (1500,)])
@pytest.mark.parametrize("name", NAMES)
def test_a_segment_depends_neither_on_its_neighbours_nor_on_the_threads(name, trailing, threads):
    lengths = [70_000, 0, *range(1, 280, 3), *[2] * 600, *[20] * 200, 150_000]
    x, offsets = segments(lengths[1:12] if trailing == (1500,) else lengths, trailing)
    function = getattr(fs, name)
    alone = [function(part, [0, len(part)]) for part in np.split(x, offsets[1:-1])]
    for count in 1, 2, 7:
        threads(count)
        assert_array_equal(function(x, offsets), np.concatenate(alone))
    check(name, x, offsets)


def test_masked_entries_are_absent():
    x = np.ma.array([1, np.nan, 1, 5, np.nan, 7], mask=[0, 1, 0, 1, 0, 1])
    assert_array_equal(fs.segment_softmax(x, [0, 3, 4, 6]), [0.5, 0, 0.5, 0, np.nan, 0])
    assert_array_equal(fs.segment_log_softmax(x, [0, 3, 4, 6])[3:], [-np.inf, np.nan, -np.inf])
    assert_array_equal(fs.segment_logsumexp(x, [0, 1, 2, 6]), [1, -np.inf, np.nan])


def test_nothing_at_all():
    assert fs.segment_softmax(np.ones((0, 2)), [0]).shape == (0, 2)
    assert fs.segment_logsumexp([], [0]).shape == (0,)
    assert fs.segment_logsumexp(np.ones((3, 0)), [0, 3]).shape == (1, 0)
    assert_array_equal(fs.segment_logsumexp([], np.zeros(3, np.uint8)), [-np.inf] * 2)


def test_out_may_overlap_the_offsets():
    offsets = np.arange(0, 1001, 2)
    out = offsets[:-1].view(float)
    assert (fs.segment_logsumexp(np.tile([1.5, -np.inf], 500), offsets, out=out) == 1.5).all()


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([0.0, 4.0], TypeError, "offsets has dtype float64"),
        ([], ValueError, "offsets has shape"),
        ([[0, 4]], ValueError, "offsets has shape"),
        ([1, 4], ValueError, "from 0 to len"),
        ([0, 3], ValueError, "from 0 to len"),
        ([0, 3, 2, 4], ValueError, "go from 3 to 2"),
        ([0, -1, 4], ValueError, "go from 0 to -1"),
        ([0, 2**63 - 1, -(2**63), 4], ValueError, "must not fall"),
        (np.array([0, 2**64 - 1, 4], np.uint64), ValueError, "must not fall"),
    ],
)
def test_bad_offsets_change_nothing(offsets, error, message):
    x = np.ones(4)
    with pytest.raises(error, match=message):
        fs.segment_softmax(x, offsets, out=x)
    assert (x == 1).all()
