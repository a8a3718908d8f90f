"""`SoftmaxClassifierCV` against `GridSearchCV`."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import FORMS, in_form, simulate
from sklearn import model_selection
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from fastsoftmax import SoftmaxClassifier, SoftmaxClassifierCV, softmax_path

X, Y = simulate(240, 12, 3)
CS = [3.0, 0.003, 0.03, 0.3, 30.0]
pytestmark = pytest.mark.filterwarnings("error", "ignore::DeprecationWarning:matplotlib")


def assert_as_grid_search(X, y, form="C", cv=3, scoring="neg_log_loss", fit=None, **options):
    fit = fit or {}
    search = GridSearchCV(SoftmaxClassifier(**options), {"C": CS}, cv=cv, scoring=scoring)
    search.fit(X, y, **fit)
    model = SoftmaxClassifierCV(CS, cv=cv, scoring=scoring, **options)
    model.fit(in_form(X, form) if form else X, y, **fit)
    expected = [search.cv_results_[f"split{k}_test_score"] for k in range(search.n_splits_)]
    assert_allclose(model.scores_, expected, 0, 1e-5)
    assert search.best_params_ == {"C": model.C_} and model.Cs_.tolist() == CS
    assert_allclose(model.coef_, search.best_estimator_.coef_, 0, 1e-5)
    return model


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "roc_auc_ovr", None])
def test_forms_and_scorers(form, scoring):
    assert_as_grid_search(X + 100, np.array(list("abc"))[Y], form, scoring=scoring)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "balanced_accuracy"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1},
        {"class_weight": "balanced", "fit_intercept": False},
        {"l1_ratio": 0.5, "penalty_factor": np.arange(12)},
        {"fit": {"sample_weight": np.arange(240) % 4}},
        {"cv": GroupKFold(4), "fit": {"groups": np.arange(240) % 7}},
        {"cv": model_selection.TimeSeriesSplit(3)},
        {"cv": [(np.arange(300) % 150, np.arange(150, 240))]},
    ],
)
def test_options_and_splitters(options, classes, scoring):
    assert_as_grid_search(X, Y % classes, scoring=scoring, **options)


def test_a_scorer_of_ones_own_gets_the_data_as_it_was_given():
    def scorer(model, X, y):
        assert isinstance(X, pd.DataFrame) and isinstance(y, pd.Series)
        return -log_loss(y, model.predict_proba(X)) - 0.01 * np.log(model.C)

    frame = pd.DataFrame(X, index=np.arange(240)[::-1]).add_prefix("column ")
    model = assert_as_grid_search(frame, pd.Series(Y), None, scoring=scorer)
    assert_array_equal(model.feature_names_in_, frame.columns)


def test_dask_labels_weights_and_groups():
    da = pytest.importorskip("dask.array")
    parts = X, Y, 1 + np.arange(240) % 2, np.arange(240) % 5
    model = SoftmaxClassifierCV(CS, cv=GroupKFold(2))
    expected = model.fit(*parts).scores_
    assert_allclose(
        model.fit(*(da.from_array(part, 130) for part in parts)).scores_, expected, 1e-6
    )


def test_counts_score_as_their_rows():
    counts = np.eye(3)[Y] + np.eye(3)[Y[::-1]]
    splits = list(KFold(3).split(X))
    model = SoftmaxClassifierCV(CS, cv=splits, counts=True).fit(X, counts)
    doubled = [(np.r_[a, a + 240], np.r_[b, b + 240]) for a, b in splits]
    expected = SoftmaxClassifierCV(CS, cv=doubled).fit(np.r_[X, X], np.r_[Y, Y[::-1]])
    assert_allclose(model.scores_, expected.scores_, 1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy"])
def test_a_class_without_a_training_row(classes, scoring):
    y = np.where(np.arange(240) == 7, 9, Y % (classes - 1))
    model = SoftmaxClassifierCV(CS, cv=KFold(3), scoring=scoring).fit(X, y)
    assert np.isfinite(model.scores_).all() and model.predict_proba(X).shape == (240, classes)


def test_the_grid_grows_until_the_best_value_is_inside():
    """Only a tiny column tells the classes apart, and it needs a far weaker penalty."""
    rng = np.random.default_rng(0)
    data = np.c_[rng.standard_normal((240, 3)), 5e-4 * (Y + rng.standard_normal(240) / 4)]
    data[:, :3] += Y[:, None] / 3
    model, first = SoftmaxClassifierCV().fit(data, Y), softmax_path(data, Y, 15)[0]
    assert_allclose(model.Cs_[:15], first)
    assert first[-1] < model.C_ < model.Cs_[-1] and model.scores_.shape == (5, len(model.Cs_))


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("signal", [0, 50])
def test_growth_ends_where_the_score_has_levelled_off(l1_ratio, signal):
    data = np.random.default_rng(0).standard_normal((240, 20)) + signal * np.eye(20)[Y]
    model = SoftmaxClassifierCV(l1_ratio=l1_ratio).fit(data, Y)
    assert len(model.Cs_) < 40 and (np.diff(model.Cs_) > 0).all()
    assert model.scores_.mean(axis=0).max() == pytest.approx(0 if signal else -np.log(3), abs=0.02)


def test_folds_do_not_copy_X():
    rng = np.random.default_rng(0)
    data, y = rng.standard_normal((30_000, 200)), rng.integers(3, size=30_000)
    model = SoftmaxClassifierCV([1e-4, 1e-3], cv=3).fit(data, y)
    tracemalloc.start()
    model.fit(data, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 4


def test_it_is_a_softmax_classifier_that_pickles_plainly(capsys):
    model = SoftmaxClassifierCV(CS, cv=2, l1_ratio=1, verbose=True).fit(X, Y)
    assert capsys.readouterr().out.count("fold ") == 2 * len(CS)
    assert isinstance(model, SoftmaxClassifier) and model.penalty == "l1"
    assert b"_estimators" not in pickle.dumps(model)
    np.testing.assert_equal(vars(pickle.loads(pickle.dumps(model))), vars(model))


def test_a_failed_fit_leaves_the_last_one():
    model = SoftmaxClassifierCV(CS, cv=2).fit(X, Y)
    before = model.scores_
    with pytest.raises(ValueError, match="NaN on some fold"):
        model.set_params(scoring=lambda *_: np.nan).fit(X, Y)
    assert model.scores_ is before


def test_the_plot():
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    model = SoftmaxClassifierCV(CS).fit(*load_iris(return_X_y=True, as_frame=True))
    top, bottom = model.plot().axes
    plt.close()
    order = np.argsort(CS)
    assert_allclose(top.lines[0].get_xydata().T, [np.sort(CS), model.scores_.mean(axis=0)[order]])
    assert len(bottom.lines) == model.coef_.size + 1 and top.get_xscale() == "log"
    assert bottom.get_legend().get_texts()[0].get_text().startswith("petal")
