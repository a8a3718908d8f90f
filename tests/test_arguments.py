"""What users may pass, and what they are told when they may not."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax as fs

X = np.arange(6.0).reshape(2, 3)
READ_ONLY = np.broadcast_to(X, X.shape)
REPEATED = np.lib.stride_tricks.as_strided(np.zeros(3), (2, 3), (0, 8))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "x has dtype complex128", lambda x: fs.softmax(x + 0j)),
        (
            TypeError,
            f"x has dtype {np.dtype(np.longdouble)}",
            lambda x: fs.softmax(x.astype(np.longdouble)),
        ),
        (TypeError, "x has dtype object", lambda x: fs.softmax(x.astype(object))),
        (TypeError, "x has dtype <U", lambda x: fs.logsumexp(["1"])),
        (ValueError, "x must be a rectangular", lambda x: fs.softmax([[1], [1, 2]])),
        (ValueError, "axis 2 is out of bounds", lambda x: fs.softmax(x, 2, out=x)),
        (ValueError, "names an axis twice", lambda x: fs.softmax(x, (1, -1), out=x)),
        (TypeError, "axis must be an int, got 1.0", lambda x: fs.softmax(x, 1.0, out=x)),
        (TypeError, "axis must be an int, got None", lambda x: fs.cross_entropy(x, x, None)),
        (TypeError, "out must be a NumPy array", lambda x: fs.softmax(x, out=[])),
        (TypeError, "out has dtype float64", lambda x: fs.softmax(np.float32(x), out=x)),
        (ValueError, r"out has shape \(2, 3\)", lambda x: fs.logsumexp(x, out=x)),
        (ValueError, "out is read-only", lambda x: fs.softmax(x, out=READ_ONLY)),
        (ValueError, "may share memory", lambda x: fs.softmax(x, out=REPEATED)),
        (TypeError, "where has dtype float64", lambda x: fs.softmax(x, out=x, where=x)),
        (ValueError, r"where has shape \(2,\)", lambda x: fs.softmax(x, out=x, where=[True] * 2)),
        (ValueError, "temperature must be positive", lambda x: fs.softmax(x, out=x, temperature=0)),
        (TypeError, "temperature must be a real", lambda x: fs.softmax(x, temperature="hot")),
        (ValueError, "sigma must be positive", lambda x: fs.probit(x, sigma=np.nan)),
        (ValueError, "b has shape", lambda x: fs.logsumexp(x, b=[1, 2])),
        (ValueError, "grad has shape", lambda x: fs.softmax_backward(x, x.T, out=x)),
        (ValueError, "p holds -1.0", lambda x: fs.entropy(x - 1)),
        (ValueError, "p holds -1.0", lambda x: fs.entropy([-1, -2])),
        (ValueError, "q holds -1.0", lambda x: fs.kl_divergence(x, x - 1)),
        (ValueError, "holds -1.0", lambda x: fs.cross_entropy(x - 1, [2, 2], from_logits=False)),
        (ValueError, "base must be positive", lambda x: fs.entropy(x, base=1)),
        (ValueError, "must have a class axis", lambda x: fs.cross_entropy(1.0, 0)),
        (ValueError, "weight has shape", lambda x: fs.linear_cross_entropy(x, x.T, [0, 1])),
        (ValueError, "bias has shape", lambda x: fs.linear_cross_entropy(x, x, [0, 1], bias=[1])),
        (ValueError, "from 1 to 256", lambda x: fs.set_num_threads(0)),
        (TypeError, "must be an integer", lambda x: fs.set_num_threads(1.5)),
    ],
)
def test_errors_name_their_cause(error, message, call):
    x = X.copy()
    with pytest.raises(error, match=message):
        call(x)
    assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("label -1", {"target": [0, -1]}),
        ("label 4294967296", {"target": [0, 2**32]}),
        ("holds 0.5", {"target": [0, 0.5]}),
        ("holds nan", {"target": [0, np.nan]}),
        ("holds 18446744073709551516", {"target": np.uint64([0, 2**64 - 100])}),
        ("target holds -1.0", {"target": X - 1}),
        (r"expected \(2,\) for class indices", {"target": [0, 1, 2]}),
        ("reduction must be", {"reduction": "max"}),
        ("sample_weight holds -1.0", {"sample_weight": [1, -1]}),
        ("sample_weight has shape", {"sample_weight": [1, 1, 1]}),
        ("class_weight holds inf", {"class_weight": [1, 1, np.inf]}),
        ("class_weight has shape", {"class_weight": [1, 1]}),
        ("label_smoothing must be", {"label_smoothing": 1.5}),
    ],
)
def test_a_refused_loss_writes_nothing(message, options):
    x = X.copy()
    with pytest.raises(ValueError, match=message):
        fs.cross_entropy_grad(x, **{"target": [0, 1]} | options, out=x)
    assert_array_equal(x, X)


def test_data_as_users_hold_it(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mixed = pd.DataFrame({"a": [False, True], "b": pd.array([1, 2], "Int64"), "c": [2.0, 3.0]})
    for x in (
        X.tolist(),
        X.astype(np.int8),
        pd.DataFrame(X),
        mixed,
        np.load(tmp_path / "x.npy", "r"),
    ):
        result = fs.softmax(x)
        assert type(result) is np.ndarray and result.dtype == np.float64
        assert_allclose(result, fs.softmax(X), 1e-15)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_must_hold_numbers(library):
    DataFrame = pytest.importorskip(library).DataFrame
    numbers = {"a": [0, 3], "b": [1.0, 4.0]}
    assert_array_equal(fs.logsumexp(DataFrame(numbers | {"c": [2, 5]})), fs.logsumexp(X))
    for column, kind in (["1", "2"], "text"), ([date(2020, 1, 1)] * 2, "dates"):
        frame = DataFrame(numbers | {"c": column})
        with pytest.raises(TypeError, match=f"column 'c' of x holds {kind}"):
            fs.softmax(frame)
        with pytest.raises(TypeError, match=f"column 'c' of target holds {kind}"):
            fs.cross_entropy(X, frame)
        with pytest.raises(TypeError, match="x has dtype"):
            fs.softmax(frame["c"])


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.int16, np.int32, np.uint64, np.float32, ">i8"]
)
def test_labels_of_any_type(dtype):
    assert fs.cross_entropy(X, np.array([1, 0], dtype)) == fs.cross_entropy(X, [1, 0])


def test_result_types():
    single = np.float32(X)
    assert type(fs.logsumexp(single, None)) is type(fs.cross_entropy(single, X)) is np.float32
    assert fs.logsumexp(single, b=2.0).dtype == np.float32
    assert fs.logsumexp(single, b=X).dtype == fs.kl_divergence(single, X).dtype == np.float64
    assert fs.probit(np.float16(X)).dtype == np.float16
    assert fs.softmax(3) == 1 and fs.logsumexp(3) == 3


@pytest.mark.parametrize("view", [lambda b: b[1:], lambda b: b[:-1][::-1], lambda b: b[:-1].T])
def test_out_that_partly_overlaps(view):
    buffer = np.random.default_rng(0).standard_normal((41, 40))
    expected = fs.softmax(buffer[:-1])
    assert_allclose(fs.softmax(buffer[:-1], out=view(buffer)), expected, 1e-15)


def test_out_may_be_the_soft_labels_or_the_gradient():
    x, y = np.random.default_rng(0).random((2, 3, 5000))
    for function in (lambda *a, **k: fs.cross_entropy_grad(*a, **k)[1], fs.softmax_backward):
        expected = function(x, y)
        assert_array_equal(function(x, y, out=y), expected)
