"""What the three classifiers share as scikit-learn estimators."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import LAYOUTS, lay_out, run_python
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastsoftmax import (
    LeastSquaresClassifier,
    ProbitClassifier,
    SoftmaxClassifier,
    SoftmaxClassifierCV,
)

MODELS = [SoftmaxClassifier, ProbitClassifier, LeastSquaresClassifier]
X, Y = datasets.load_iris(return_X_y=True)
each_model = pytest.mark.parametrize("model", MODELS)
iterative = pytest.mark.parametrize("model", MODELS[:2])


def assert_same(a, b, tolerance=1e-7):
    assert_allclose(np.c_[a.coef_, a.intercept_], np.c_[b.coef_, b.intercept_], 0, tolerance)


@parametrize_with_checks(
    [model() for model in MODELS] + [SoftmaxClassifier(l1_ratio=0.5), SoftmaxClassifierCV(3, cv=3)]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def long_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@each_model
def test_data_as_users_hold_it(model, isa):
    tenths = (X * 10).round()
    expected = model().fit(tenths, Y)
    forms = [lay_out(tenths, layout) for layout in LAYOUTS]
    forms += [
        tenths.tolist(),
        tenths.astype(np.uint8),
        pd.DataFrame(tenths),
        sparse.coo_array(tenths),
    ]
    forms += [long_indices(sparse.csr_matrix(tenths)), long_indices(sparse.csc_array(tenths))]
    for form in forms:
        fitted = model().fit(form, Y)
        assert_same(fitted, expected, 1e-6)
        assert_allclose(fitted.decision_function(form), expected.decision_function(tenths), 0, 1e-6)
    for form in tenths.astype(np.float32), sparse.csr_array(tenths, dtype=np.float32):
        fitted = model().fit(form, Y)
        assert fitted.coef_.dtype == fitted.intercept_.dtype == np.float64
        assert fitted.decision_function(form).dtype == np.float32
        assert_same(fitted, expected, 1e-4)


@each_model
@pytest.mark.parametrize("form", ["C", "F", "csr"])
def test_read_only_data_is_not_copied(model, form, tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", lay_out(rng.random((40_000, 200), np.float32), form[0].upper()))
    data, y = np.load(tmp_path / "x.npy", "r"), rng.integers(3, size=40_000)
    if form == "csr":
        data = long_indices(sparse.csr_array(data))
        for part in data.data, data.indices, data.indptr:
            part.flags.writeable = False
    model().fit(X, Y)
    tracemalloc.start()
    model().fit(data, y).predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6  # half of X


@each_model
@pytest.mark.parametrize("names", [["b", "c", "d"], [-7, 0, 10**12], [1.0, 2.0, 5.0], [3, 4, 9]])
def test_labels_of_any_kind(model, names):
    labels, expected = np.array(names)[Y], model().fit(X, Y)
    for y in labels, labels.tolist(), pd.Series(labels, dtype="category"), labels.astype(object):
        assert_array_equal(model().fit(X, y).predict(X), np.array(names)[expected.predict(X)])


@each_model
def test_weights_are_repeated_rows(model):
    weights = np.ones(150, int)
    weights[[0, 70, 140]], weights[5:20] = 500, 0
    assert_same(model().fit(X, Y, weights), model().fit(X.repeat(weights, 0), Y.repeat(weights)))
    assert_same(model(class_weight={1: 3}).fit(X, Y), model().fit(X, Y, 1 + 2 * (Y == 1)))


@each_model
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("classes", [2, 3])
def test_counts_are_labelled_rows(model, class_weight, classes):
    counts = np.random.default_rng(0).poisson(np.eye(3)[Y] * 2 + 0.3)[:, :classes]
    rows, labels = (index.ravel().repeat(counts.ravel()) for index in np.indices(counts.shape))
    fitted, expected = (
        model(class_weight=class_weight, counts=True).fit(*d)
        for d in [(X, counts), (X[rows], labels)]
    )
    assert_same(fitted, expected)
    assert fitted.score(X, counts) == pytest.approx(expected.score(X[rows], labels))


def test_coefficients_set_by_hand():
    model = SoftmaxClassifier().fit(X, Y)
    model.coef_ = lay_out(np.eye(3, 4, dtype=int), "misaligned")
    assert_allclose(model.decision_function(X), X[:, :3] + model.intercept_)
    model.coef_ = model.coef_[:, :2]
    with pytest.raises(ValueError, match="do not fit together"):
        model.predict(X)


def test_a_frame_of_probabilities_names_the_classes():
    y = pd.get_dummies(np.array(["z", "x", "y"])[Y])[["z", "x", "y"]]
    model = SoftmaxClassifier().fit(X, y)
    assert model.classes_.tolist() == ["x", "y", "z"]
    assert model.predict(X[[0, -1]]).tolist() == ["z", "y"]
    assert model.score(X, y) == model.score(X, y.idxmax(axis=1)) > 0.9


def test_unusual_labels_fit_and_score():
    expected = SoftmaxClassifier().fit(X, Y).score(X, Y)
    text, one_hot = Y.astype(str).astype(np.dtypes.StringDType()), sparse.csr_array(np.eye(3)[Y])
    for y in Y.astype(object), Y.astype("S"), text, pd.cut(Y, 3), one_hot:
        assert SoftmaxClassifier().fit(X, y).score(X, y) == expected
    with pytest.raises(ValueError, match="the classes are like"):
        SoftmaxClassifier().fit(X, Y).score(X, text)


@each_model
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("classes", [3, 4])
@pytest.mark.parametrize("absent", [0, 2])
def test_a_class_without_weight_is_left_out(model, class_weight, classes, absent):
    y = np.where(np.arange(150) % 7, Y, classes - 1)
    kept = y != absent
    expected = model(class_weight=class_weight).fit(X[kept], y[kept])
    for target, form in (y, X), (np.eye(classes)[y], X), (y, sparse.csr_array(X)):
        fitted = model(class_weight=class_weight).fit(form, target, kept)
        assert_array_equal(fitted.classes_, range(classes))
        assert_array_equal(fitted.predict(X), expected.predict(X))
        assert absent not in fitted.predict(np.r_[X, -X] * 1e4)
        if hasattr(fitted, "predict_proba"):
            p = fitted.predict_proba(X)
            assert_allclose(np.delete(p, absent, 1), expected.predict_proba(X), 0, 1e-6)
            assert p[:, absent].max() < 1e-40


@each_model
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("only", [0, 1])
def test_only_one_class_has_weight(model, classes, only):
    y = Y % classes
    fitted = model().fit(X, y, y == only)
    assert (fitted.predict(X) == only).all() and fitted.optimality_gap_ == 0
    if hasattr(fitted, "predict_proba"):
        assert_allclose(fitted.predict_proba(X)[:, only], 1)


@iterative
@pytest.mark.parametrize("first", [Y < 1, Y < 2, Y >= 0])
@pytest.mark.parametrize("second", [Y > 0, Y >= 0])
def test_a_warm_start_as_classes_gain_and_lose_their_weight(model, first, second):
    fitted = model(warm_start=True).fit(X, Y, first).fit(X, Y, second)
    assert_allclose(fitted.predict_proba(X), model().fit(X, Y, second).predict_proba(X), 0, 1e-6)


@each_model
def test_the_gap_is_reported(model):
    assert 0 <= model().fit(X, Y).optimality_gap_ <= 1e-6


@iterative
def test_float32_dates_lose_nothing(model):
    days, y = np.float32([[20240110], [20240112], [20240114], [20240116]]), [0, 0, 1, 1]
    expected = model().fit([[0], [2], [4], [6]], y).predict_proba([[0], [2], [4], [6]])
    if model is SoftmaxClassifier:
        assert_allclose(expected[:, 1], [0.059, 0.284, 0.716, 0.941], 0, 1e-3)
    for copies in 1, 50:  # Only many rows are ever predicted in float32.
        p = model().fit(days, y).predict_proba(np.tile(days, (copies, 1)))
        assert p.dtype == np.float32
        assert_allclose(p, np.tile(expected, (copies, 1)), 0, 1e-6)


@each_model
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_float32_start_and_end_times(model, fit_intercept, form):
    rng = np.random.default_rng(0)
    start, length = rng.uniform(1.6e9, 1.7e9, 400), rng.uniform(0, 2000, 400)
    single, y = np.float32(np.c_[start, start + length]), length + rng.logistic(0, 200, 400) > 1000
    double, method = single.astype(float), getattr(model, "predict_proba", model.decision_function)
    a, b = (model(fit_intercept=fit_intercept).fit(form(A), y) for A in (single, double))
    assert_allclose(method(a, form(single)), method(b, form(double)), 0, 1e-3)
    assert np.ptp(method(b, double)) > 0.5


def spoiled(value):
    data = X.copy()
    data[77, 2] = value
    return data


CORRUPT = sparse.csr_array(X)
CORRUPT.indices[-1] = 4


@each_model
@pytest.mark.parametrize(
    ("message", "args"),
    [
        ("NaN", (spoiled(np.nan), Y)),
        ("infinity", (sparse.csr_array(spoiled(np.inf)), Y)),
        ("masked", (np.ma.masked_invalid(spoiled(np.nan)), Y)),
        ("corrupt", (CORRUPT, Y)),
        ("one class", (X, 0 * Y)),
        ("continuous", (X, X[:, 0])),
        ("NaN", (X, np.where(Y, Y, np.nan))),
        ("missing", (X, np.where(Y, "a", None))),
        ("missing", (X, ["a"] * 75 + ["b"] * 74 + [np.nan])),
        ("masked", (X, Y, np.ma.masked_equal(Y, 0))),
        ("inconsistent", (X, Y[1:])),
        ("must not be negative", (X, Y, Y - 1)),
        ("must not be negative", (X, X - 1)),
        ("zero", (X, Y, 0 * Y)),
    ],
)
def test_bad_data_is_refused_and_the_last_fit_kept(model, message, args):
    fitted = model().fit(X[:, :2], Y)
    before = fitted.decision_function(X[:, :2])
    with pytest.raises(ValueError, match=message):
        fitted.fit(*args)
    assert_array_equal(fitted.decision_function(X[:, :2]), before)


@each_model
def test_a_model_too_large_for_memory(model):
    wide = sparse.csr_array((np.ones(1000), np.arange(1000), np.arange(1001)), (1000, 10**9))
    with pytest.raises(MemoryError, match="1000 classes"), pytest.warns(match="identifiers"):
        model().fit(wide, np.arange(1000))


@iterative
def test_log_probabilities_stay_finite(model):
    assert np.isfinite(model().fit(X, Y).predict_log_proba(X * 1000)).all()


@iterative
def test_progress_and_warm_start(model, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        fitted = model(max_iter=2, warm_start=True, verbose=True).fit(X, Y)
    assert capsys.readouterr().out.count("estimated gap") == fitted.n_iter_ == 2
    cold = model().fit(X, Y)
    assert len(cold.loss_curve_) == cold.n_iter_ and (np.diff(cold.loss_curve_) < 1e-9).all()
    assert_same(fitted.set_params(max_iter=100).fit(X, Y), cold)
    assert fitted.fit(X, Y).n_iter_ == 1


@each_model
def test_in_parallel_searches_and_calibration(model):
    pipeline = make_pipeline(StandardScaler(), CalibratedClassifierCV(model(), cv=2))
    search = GridSearchCV(pipeline, {"calibratedclassifiercv__estimator__C": [1e-3, 10]}, n_jobs=2)
    assert search.fit(X, Y).best_score_ > 0.75


def test_ctrl_c_ends_a_fit():
    program = """
        import signal, threading, numpy as np, fastsoftmax as fs
        rng = np.random.default_rng(0)
        model = fs.SoftmaxClassifier(tol=0, max_iter=10**6)
        X, y = rng.random((200_000, 50)), rng.integers(3000, size=200_000)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            model.fit(X, y)
        except KeyboardInterrupt:
            print("stopped", hasattr(model, "n_features_in_"))
    """
    assert run_python(program) == "stopped False\n"


@pytest.mark.parametrize("model", [*MODELS, SoftmaxClassifierCV])
def test_a_wrong_argument_is_reported_under_the_public_name(model):
    methods = ["fit", "predict", "predict_proba", "decision_function", "score", "summary"]
    for call in model, *(getattr(model(), name) for name in methods if hasattr(model, name)):
        with pytest.raises(TypeError, match=rf"^{model.__name__}\.\w+\(\) got an unexpected"):
            call(solver="lbfgs")
