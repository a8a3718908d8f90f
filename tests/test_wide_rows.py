"""Rows built to defeat the shifted exp, and the overlapping of one row's stages with another's."""

import numpy as np
import pytest
from helpers import FLOATS, check
from numpy.testing import assert_array_equal

import fastsoftmax as fs

pytestmark = pytest.mark.usefixtures("isa")
CALLS = [
    ("softmax", {}),
    ("softmax", {"return_logsumexp": True, "temperature": 0.9}),
    ("log_softmax", {"return_logsumexp": True}),
    ("logsumexp", {"temperature": 1.7}),
]


def hard_rows(width, dtype):
    rng, low = np.random.default_rng(0), np.finfo(dtype).min
    noise, late = 3 * rng.standard_normal(width), np.arange(width) >= width - 3
    last = np.arange(width) == width - 1
    rows = [noise + offset for offset in (0, -100, 88, 340, -360, 1e4, -1e7, 1e30)]
    rows += [noise + lead * last for lead in (20, 85, 200, 1e9)]
    rows += [np.where(late, noise, start) for start in (-np.inf, low, -1e4)]
    rows += [np.where(last, end, noise) for end in (np.nan, np.inf, -low)]
    rows += [np.linspace(-span, span, width) for span in (1, 44, -44, 1e3)]
    rows += [10 * noise, np.full(width, low), np.full(width, -np.inf), np.full(width, 5.3)]
    return np.array(rows, dtype)


def as_list(result):
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [17, 32, 100, 1000, 4099, 70_000])
@pytest.mark.parametrize(("name", "options"), CALLS)
def test_hard_rows_alone_and_among_others(name, options, width, dtype, threads):
    rows, function = hard_rows(width, dtype), getattr(fs, name)
    check(name, rows, **options)
    results = [as_list(function(row, **options)) for row in rows]
    alone = [np.array(part) for part in zip(*results, strict=True)]
    # Long runs of usual rows get overlapped, and the hard ones interrupt them.
    rng, count = np.random.default_rng(1), max(200_000 // width, 40)
    usual = np.flatnonzero(abs(rows.max(axis=1)) < 300)
    order = rng.choice(usual, count)
    order[rng.choice(count // 2, min(count // 2, len(rows)), replace=False)] = range(
        min(count // 2, len(rows))
    )
    for team in 1, 3:
        threads(team)
        x = rows[order]
        for out in [None, x][: 1 + name.endswith("softmax")]:
            found = as_list(function(x, out=out, **options))
            for part, expected in zip(found, alone, strict=True):
                assert_array_equal(part, expected[order])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("temperature", [1, 0.7])
def test_certain_and_even_rows_are_exact(temperature, dtype):
    x = np.full((20_000, 40), -np.inf, dtype)
    x[:, 7] = np.linspace(-400, 400, len(x))
    x[::2, 30] = x[::2, 7]
    expected = np.isfinite(x) / np.isfinite(x).sum(axis=1, keepdims=True)
    assert_array_equal(fs.softmax(x, temperature=temperature), expected)
    assert not fs.log_softmax(x, temperature=temperature)[1::2, 7].any()


def test_float32_rows_are_not_rounded_before_exp():
    x = np.random.default_rng(2).uniform(-40, 40, (500, 100)).astype(np.float32)
    exact = fs.reference.softmax(x.astype(float))
    shifts = fs._isa.current().startswith("avx")
    assert abs(fs.softmax(x) / exact - 1).max() < (1.7e-6 if shifts else 4.5e-6)


@pytest.mark.parametrize("dtype", [*FLOATS, np.float16])
@pytest.mark.parametrize("width", [17, 100, 700])
@pytest.mark.parametrize(("name", "options"), CALLS)
def test_causal_masks_whose_absent_ends_are_skipped(name, options, width, dtype):
    x = np.random.default_rng(3).standard_normal((width + 40, width)).astype(dtype)
    where, function = np.tri(*x.shape, -40, bool), getattr(fs, name)
    x[~where] = x[50, 0] = np.nan
    for bias in None, x[-1].copy():
        given = options | {"where": where} | ({} if bias is None else {"bias": bias})
        check(name, x, **given)
        order = np.random.default_rng(4).permutation(len(x))
        mixed = function(x[order], **given | {"where": where[order]})
        assert_array_equal(as_list(mixed)[0], as_list(function(x, **given))[0][order])
    if name.endswith("softmax"):
        check(name, x, out=x, where=where, **options)
