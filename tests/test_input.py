"""X, y and the weights as users hold them: what is accepted, and how the rest is refused."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import cross_val_predict

from fastsoftmax import LeastSquaresClassifier, ProbitClassifier, SoftmaxClassifier
from fastsoftmax._data.features import check_features

try:
    import polars as pl
except ImportError:  # It has no build for free-threaded Python, and does not load under Wine.
    pl = None

MODELS = [SoftmaxClassifier, ProbitClassifier, LeastSquaresClassifier]
X, Y = datasets.load_iris(return_X_y=True)
X = (X * 10).round() * (np.arange(600).reshape(150, 4) % 7 > 0)  # whole numbers, and some zeros
PANDAS, POLARS = pd.DataFrame(X, columns=list("abcd")), pl and pl.DataFrame(X, list("abcd"))
DATES = np.array(["2020", "2021", "2022"], "datetime64[D]")[Y]
each_model = pytest.mark.parametrize("model", MODELS)


def each(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=list(cases))


def predictions(fitted):
    names = "decision_function", "predict_proba", "predict_log_proba", "predict"
    return [getattr(fitted, name) for name in names if hasattr(fitted, name)]


def assert_same(a, b):
    assert_allclose(np.c_[a.coef_, a.intercept_], np.c_[b.coef_, b.intercept_], 0, 1e-6)


def assert_refused_everywhere(fitted, data, message):
    for method in predictions(fitted):
        with pytest.raises(ValueError, match=message):
            method(data)
    for method in fitted.score, fitted.fit:
        with pytest.raises(ValueError, match=message):
            method(data, Y)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


FORMS = {
    "uint8": X.astype(np.uint8),
    "float16": X.astype(np.float16),
    "swapped float32": X.astype(">f4"),
    "objects": X.astype(object),
    "nullable": PANDAS.astype({"a": "Int64", "b": "Float32", "c": "UInt8"}),
    "nullable float32": PANDAS.astype("Float32"),
    "decimals": PANDAS.assign(b=[Decimal(value) for value in PANDAS.b]),
    "ordered": PANDAS.assign(b=pd.Categorical(PANDAS.b, ordered=True)),
    "sparse columns": PANDAS.astype(pd.SparseDtype("float32", 0)),
    "sparse about 51": PANDAS.astype(pd.SparseDtype(float, 51)),
    "sparse about NA": PANDAS.astype(pd.SparseDtype(object, pd.NA)),
    "one sparse column": PANDAS.astype({"b": pd.SparseDtype(int, 0)}),
} | {
    name: sparse.coo_matrix(X.astype(int)).asformat(name)
    for name in ("csr", "csc", "coo", "bsr", "lil", "dok")
}
FORMS["dia"] = sparse.dia_array(X[:90])
if pl:
    FORMS["polars"] = POLARS.cast({"a": pl.Int64, "b": pl.UInt8})
    FORMS["polars float32"] = POLARS.cast(pl.Float32)


@each_model
@each("data", FORMS)
def test_every_form_gives_the_same_float64_results(model, data):
    dense, y = X[: data.shape[0]], Y[: data.shape[0]]
    fitted, expected = model().fit(data, y), model().fit(dense, y)
    assert_same(fitted, expected)
    assert hasattr(fitted, "feature_names_in_") == hasattr(data, "columns")
    assert fitted.score(data, y) == expected.score(dense, y)
    for ours, theirs in zip(predictions(fitted), predictions(expected), strict=True):
        assert_allclose(ours(data), theirs(dense), 1e-6, 1e-6, strict=True)


def test_sparse_flags_beside_sparse_numbers():
    flags = pd.get_dummies(Y, prefix="y", sparse=True)
    converted = check_features(PANDAS.astype(pd.SparseDtype(float, 0)).join(flags))
    assert_array_equal(converted.toarray(), np.c_[X, np.eye(3)[Y]])


def test_an_arrow_table_keeps_its_names():
    table = pytest.importorskip("pyarrow").table(PANDAS)
    assert SoftmaxClassifier().fit(table, Y).feature_names_in_.tolist() == list("abcd")


@each_model
def test_results_are_float32_only_if_both_fit_and_input_were(model):
    single = PANDAS.astype("float32")
    for trained in PANDAS, single, PANDAS.astype("uint8"):
        fitted = model().fit(trained, Y)
        assert fitted.coef_.dtype == fitted.intercept_.dtype == np.float64
        for given in PANDAS, single, PANDAS.astype("uint8"):
            outputs = fitted.decision_function(given)
            assert outputs.dtype == (np.float32 if trained is given is single else np.float64)
            assert_allclose(outputs, X @ fitted.coef_.T + fitted.intercept_, 0, 1e-4)


@pytest.mark.parametrize(("largest", "dtype"), [(2**24, np.float32), (2**24 + 1, np.float64)])
@pytest.mark.parametrize("sign", [1, -1])
def test_conversion_to_the_narrowest_exact_float(largest, dtype, sign):
    whole = np.array([[sign * largest, 1], [0, 2]])
    columns = {"a": whole[:, 0], "b": np.float32(whole[:, 1])}
    frames = [library.DataFrame(columns) for library in (pd, pl) if library]
    for data in whole, sparse.csc_array(whole), *frames:
        converted = check_features(data)
        assert converted.dtype == dtype and converted[0, 0] == whole[0, 0]
    assert check_features(np.uint8([[1]])).dtype == np.float32


BAD_COLUMNS = {
    "dates": (PANDAS.assign(b=DATES), "dates"),
    "zoned": (PANDAS.assign(b=pd.to_datetime(DATES, utc=True)), "dates"),
    "durations": (PANDAS.assign(b=DATES - DATES[0]), "durations"),
    "periods": (PANDAS.assign(b=pd.PeriodIndex(DATES, freq="D")), "Period; encode"),
    "text": (PANDAS.astype({"b": str}), "text; encode"),
    "strings": (PANDAS.astype({"b": "string"}), "text; encode"),
    "categories": (PANDAS.assign(b=pd.Categorical(Y)), "categories; encode"),
    "ordered text": (PANDAS.assign(b=pd.cut(Y, 3, labels=list("xyz"))), "text; encode"),
    "intervals": (PANDAS.assign(b=pd.cut(Y, 3)), "Interval; encode"),
    "lists": (PANDAS.assign(b=[[1, 2]] * 150), "list; encode"),
    "complex": (PANDAS.astype({"b": complex}), "complex"),
}
if pl:
    BAD_COLUMNS |= {
        "polars dates": (POLARS.with_columns(b=pl.Series(DATES)), "dates"),
        "polars text": (POLARS.cast({"b": pl.String}), "text; encode"),
        "polars categories": (POLARS.cast({"b": pl.String}).cast({"b": pl.Categorical}), "encode"),
        "polars lists": (POLARS.with_columns(b=pl.Series([[1, 2]] * 150)), "encode"),
    }


@each_model
@each("data, message", BAD_COLUMNS)
def test_a_bad_column_is_named(model, data, message):
    assert_refused_everywhere(model().fit(PANDAS, Y), data, f"column 'b' of X holds .*{message}")


@each_model
def test_arrays_that_are_not_of_numbers(model):
    fitted, objects = model().fit(X, Y), X.astype(object)
    objects[7, 2] = "3"
    assert_refused_everywhere(fitted, objects, "column 2 of X holds text")
    assert_refused_everywhere(fitted, X.astype("m8[s]"), "durations")


@pytest.mark.parametrize("dtype", ["float64", "Int64", "object"] + ["polars"] * bool(pl))
def test_missing_values(dtype):
    if dtype == "polars":
        data = POLARS.with_columns(b=pl.Series([1, None] * 75))
    else:
        data = PANDAS.astype(dtype)
        data.loc[7, "b"] = np.nan if dtype == "float64" else pd.NA
    assert_refused_everywhere(SoftmaxClassifier().fit(PANDAS, Y), data, "NaN")
    with pytest.raises(ValueError, match="column 'b'"):
        SoftmaxClassifier().fit(data, Y)


@each_model
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize("index", [-1, 10**9])
def test_an_index_out_of_range(model, form, dtype, index):
    data, y = (sparse.coo_array(A.astype(dtype)).asformat(form) for A in (X, np.eye(3)[Y]))
    for matrix in data, y:
        (matrix.col if form == "coo" else matrix.indices)[-1] = index
    assert_refused_everywhere(model().fit(X, Y), data, "corrupt")
    with pytest.raises(ValueError, match="y is a corrupt"):
        model().fit(X, y)


NOT_PROBABILITIES = {
    "unrelated": pd.DataFrame({"age group": Y + 1, "vote": Y % 2}),
    "text": pd.DataFrame({"id": range(150), "label": Y.astype(str)}),
    "multilabel": np.c_[Y > 0, Y > 1, Y < 2],
    "sparse multilabel": sparse.csr_array(np.c_[Y > 0, Y > 1, Y < 2]),
    "counts": 2 * np.eye(3)[Y],
    "just too little": 0.89 * np.eye(3)[Y],
}


@each_model
@each("y", NOT_PROBABILITIES)
def test_a_matrix_must_hold_probabilities(model, y):
    for method in model().fit, model().fit(X, Y).score:
        with pytest.raises(ValueError, match=r"Multilabel and multi-output.*counts=True"):
            method(X, y)


def test_rounded_probabilities_pass_but_their_ranks_do_not():
    soft = np.array([[0.4, 0.4, 0.3], [0.1, 0.7, 0.1], [0.2, 0.2, 0.6]])[Y]
    assert_same(SoftmaxClassifier().fit(X, soft), SoftmaxClassifier(counts=True).fit(X, soft))
    with pytest.raises(ValueError, match="counts=True"):
        cross_val_predict(SoftmaxClassifier(), X, soft, method="predict_proba")


@each_model
@pytest.mark.parametrize("labels", [Y == 1, 2 * Y + 3, DATES, Y.astype(str)])
@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"dtype": "Float64"}])
def test_dummies_name_their_classes(model, labels, options):
    y = pd.get_dummies(labels, **options).iloc[:, ::-1]
    fitted, expected = model().fit(X, y), model().fit(X, labels)
    assert_array_equal(fitted.predict(X), expected.predict(X))
    assert fitted.score(X, y) == fitted.score(X, labels) == expected.score(X, y)


@each_model
@pytest.mark.parametrize(
    ("labels", "key"),
    [
        (Y.astype(str), "2"),
        (Y.astype(str), 2),
        (DATES, np.datetime64("2022")),
        (DATES, DATES[-1].item()),
        (pd.Series(DATES), pd.Timestamp("2022")),
        (pd.to_datetime(DATES, utc=True), pd.Timestamp("2022", tz="UTC")),
        (pd.to_timedelta(Y, "D"), pd.Timedelta(days=2)),
    ],
)
def test_class_weight_with_labels_of_any_kind(model, labels, key):
    fitted = model(class_weight={key: 5}).fit(X, labels)
    expected = model(class_weight={2: 5}).fit(X, Y)
    assert_same(fitted, expected)
    assert fitted.score(X, labels) == expected.score(X, Y)


@pytest.mark.parametrize(("labels", "key"), [(Y, 7), (DATES, np.datetime64("2022-01-01T05"))])
def test_class_weight_for_an_unknown_class(labels, key):
    with pytest.raises(ValueError, match="class_weight names"):
        SoftmaxClassifier(class_weight={key: 5}).fit(X, labels)


BAD_LABELS = {
    "NaN": np.where(Y, Y, np.nan),
    "continuous": Y + 0.5,
    "NaT": np.where(Y, DATES, np.datetime64("NaT")),
    "zoned NaT": pd.Series(pd.to_datetime(DATES, utc=True)).where(Y > 0),
    "StringDType NaN": np.array(["a", "b", np.nan] * 50, np.dtypes.StringDType(na_object=np.nan)),
    "StringDType None": np.array(["a", "b", None] * 50, np.dtypes.StringDType(na_object=None)),
    "NA": pd.Series(["a", "b", None] * 50, dtype="string"),
    "category": pd.Series(["a", "b", None] * 50, dtype="category"),
}
if pl:
    BAD_LABELS["polars"] = pl.Series(["a", "b", None] * 50)


@each_model
@each("y", BAD_LABELS)
def test_missing_and_continuous_labels(model, y):
    for method in model().fit, model().fit(X, Y).score:
        with pytest.raises(ValueError, match=r"missing|continuous"):
            method(X, y)


@each_model
def test_identifiers_as_labels_warn_before_the_work(model):
    # The NaN ends the fit in its first pass over X.
    with pytest.warns(match="285 classes in 300 rows") as caught, pytest.raises(ValueError):
        model().fit(np.full((300, 2), np.nan), np.arange(300) % 285)
    assert caught[0].filename == __file__


@each_model
def test_bagging_a_rare_class(model):
    bag = BaggingClassifier(model(), 50, random_state=0).fit(X, np.arange(150) < 2)
    blind = [member for member in bag.estimators_ if not member.coef_.any()]
    assert blind and not any(member.predict(X).any() for member in blind)
    assert bag.score(X, np.arange(150) < 2) > 0.9


def test_selection_keeps_every_feature_that_l1_does():
    selector = SelectFromModel(SoftmaxClassifier(C=0.1, l1_ratio=1))
    selector.fit(*datasets.load_digits(return_X_y=True))
    assert_array_equal(selector.get_support(), selector.estimator_.coef_.any(axis=0))


@pytest.mark.parametrize("model", MODELS[:2])
@pytest.mark.parametrize("y", [Y, Y == 1])
def test_a_warm_start_from_coefficients_set_by_hand(model, y):
    cold, warm = model().fit(X + 1000, y), model(warm_start=True)
    warm.coef_, warm.intercept_ = cold.coef_.tolist(), cold.intercept_.tolist()
    assert warm.fit(X + 1000, y).n_iter_ == 1 < cold.n_iter_


def test_many_classes_never_take_a_dense_matrix():
    rows, classes = 20_000, 200
    data, y = np.random.default_rng(0).random((rows, 2)), np.arange(rows) % classes
    one_hot, model = sparse.csr_array((np.ones(rows), (range(rows), y))), LeastSquaresClassifier()
    model.fit(X, Y)
    for call in (
        lambda: model.fit(data, one_hot),
        lambda: model.predict(data),
        lambda: model.score(data, one_hot),
    ):
        assert peak_bytes(call) < rows * classes * 8 / 4


@each_model
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numpy_set_to_raise(model, dtype):
    data, weights = (X * 100).astype(dtype), np.where(np.arange(150) % 9, 1, 1e-310)
    with np.errstate(all="raise"):
        fitted = model().fit(data, Y, weights)
        for method in predictions(fitted):
            assert np.isfinite(method(data)).all()
        assert fitted.score(data, 0.05 + 0.85 * np.eye(3)[Y], weights) > 0.5
