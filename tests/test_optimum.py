"""Hard but realistic data. Each fit must reach its optimum, and without a warning."""

import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import count_calls, simulate
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning

from fastsoftmax import LeastSquaresClassifier, ProbitClassifier, SoftmaxClassifier

each_form = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
likelihoods = pytest.mark.parametrize("model", [SoftmaxClassifier, ProbitClassifier])
X7, Y7 = np.c_[-3.0:4], [0, 0, 1, 0, 1, 1, 1]


@each_form
@pytest.mark.parametrize("far", [2e9, 1e11, -1e13, -(2.0**63), 1e30])
@pytest.mark.parametrize(
    ("model", "published"),
    [
        (SoftmaxClassifier(), 0.822079),
        (SoftmaxClassifier(np.inf), 1.250678),
        (SoftmaxClassifier(l1_ratio=1), None),
        (ProbitClassifier(), None),
        (ProbitClassifier(np.inf), None),
    ],
)
def test_a_far_row_on_the_right_side_costs_nothing(form, far, model, published):
    without = model.fit(X7, Y7).coef_[0, 0]
    model.fit(form(np.r_[X7, [[far]]]), [*Y7, far > 0])
    assert model.coef_[0, 0] == pytest.approx(published or without, abs=1e-6)
    assert model.optimality_gap_ <= 1e-6


@pytest.mark.parametrize("far", [1e9, 1e18])
@pytest.mark.parametrize("options", [{}, {"C": np.inf}, {"l1_ratio": 1}])
def test_a_far_row_on_the_wrong_side_forbids_the_slope(far, options):
    model = SoftmaxClassifier(**options).fit(np.r_[X7, [[far]]], [*Y7, 0])
    assert_allclose(model.predict_proba(X7)[:, 1], 4 / 7, 0, 1e-6)


@pytest.mark.parametrize(("far", "C"), [(9.2e18, 1), (1.7e12, np.inf)])
def test_one_far_cell_among_many_rows_and_classes(far, C):
    X, y = simulate(30_000, 12, 8)
    without = SoftmaxClassifier(C).fit(X[1:], y[1:])
    X[0, 0], y[0] = far, without.coef_[:, 0].argmax()
    model = SoftmaxClassifier(C).fit(X, y)
    assert_allclose(model.predict_proba(X[1:]), without.predict_proba(X[1:]), 0, 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_lognormal_column_is_not_separation(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 4, 2000)
    y = np.log(x) + rng.logistic(size=2000) > 0
    model = SoftmaxClassifier(np.inf).fit(x[:, None], y)
    errors = model.predict_proba(x[:, None])[:, 1] - y
    assert abs(errors @ x) < 1e-6 * (abs(errors) @ x) and abs(errors.sum()) < 1e-6


def start_and_end_times(rows, flags, classes):
    rng = np.random.default_rng(0)
    words = 1.0 * (rng.random((rows, flags)) < 5 / flags)
    start, lasted = (1.7e9 + 3e7 * rng.standard_normal(rows)).round(), rng.integers(1, 20, rows)
    scores = np.c_[words, lasted / 5 - 2] @ rng.standard_normal((flags + 1, classes))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    turned = np.c_[words, (2 * (start - 1.7e9) + lasted) / 2**0.5, lasted / 2**0.5]
    return np.c_[words, start, start + lasted], turned, y


@each_form
@pytest.mark.parametrize(("rows", "classes"), [(1000, 2), (4000, 3)])
def test_start_and_end_times_beside_many_flags(form, rows, classes):
    X, turned, y = start_and_end_times(rows, 3000, classes)
    model, expected = (SoftmaxClassifier().fit(form(A), y) for A in (X, turned))
    assert model.loss_curve_[-1] == pytest.approx(expected.loss_curve_[-1], rel=1e-6)
    assert_allclose(model.predict_proba(X), expected.predict_proba(turned), 0, 1e-3)


@each_form
def test_least_squares_beside_a_timestamp(form):
    X = np.c_[np.eye(4), 1.7e9 + 1e7 * np.arange(4)]
    model = LeastSquaresClassifier().fit(form(X), [0, 1, 1, 0])
    assert_allclose(model.decision_function(X), [-0.5, 0.5, 0.5, -0.5], 0, 1e-6)


@pytest.mark.parametrize("shape", [(200, 3, 2), (9000, 70, 3)])
@pytest.mark.parametrize("constant", [1, 2024])
def test_a_constant_sparse_column_without_a_penalty(shape, constant):
    X, y = simulate(*shape)
    wider = sparse.csr_array(np.c_[X, np.full(len(X), constant)])
    model, expected = (SoftmaxClassifier(np.inf).fit(A, y) for A in (wider, X))
    assert_allclose(model.predict_proba(wider), expected.predict_proba(X), 0, 1e-3)


def test_a_class_without_weight_and_no_penalty():
    X, y = simulate(300, 3, 3)
    model = SoftmaxClassifier(np.inf).fit(X, y, y != 1)
    expected = SoftmaxClassifier(np.inf).fit(X[y != 1], y[y != 1]).predict_proba(X)
    assert_allclose(model.predict_proba(X)[:, [0, 2]], expected, 0, 1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_empty_columns_cost_only_their_zeros(l1_ratio):
    X, y = simulate(1000, 200, 20, 0.05)
    hashed = sparse.csr_array((X.data, X.indices * 5000, X.indptr), (1000, 2**20))
    expected = SoftmaxClassifier(l1_ratio=l1_ratio).fit(X, y)
    tracemalloc.start()
    model = SoftmaxClassifier(l1_ratio=l1_ratio).fit(hashed, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * model.coef_.nbytes  # The start is one more array of untouched zeros.
    assert_allclose(model.coef_[:, : 200 * 5000 : 5000], expected.coef_, 0, 1e-9)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(expected.coef_)


@likelihoods
@each_form
def test_separation_names_its_column_and_class(model, form):
    X, y = simulate(500, 3, 3)
    leak = (y == 1) & (np.arange(500) < 40)
    with pytest.warns(ConvergenceWarning, match="separation.*column 3; class 1"):
        model(np.inf).fit(form(np.c_[X, leak]), y)
    leak[[0, 2]] = True  # These rows are of the other two classes.
    assert model(np.inf).fit(form(np.c_[X, leak]), y).optimality_gap_ <= 1e-6


def test_separation_by_a_combination_of_columns():
    X, y = simulate(500, 3, 2)
    twin = X[:, 0] + ((y == 1) & (np.arange(500) < 40))
    frame = pd.DataFrame(np.c_[X, twin], columns=["a", "b", "c", "twin"])
    with pytest.warns(
        ConvergenceWarning, match="separation.*column '(a|twin)', column '(a|twin)'\\."
    ):
        SoftmaxClassifier(np.inf).fit(frame, y)


def test_a_nearly_hard_soft_label_is_not_separation():
    p = np.array([1e-7, 1e-7, 1 - 1e-7, 1 - 1e-7])
    model = SoftmaxClassifier(np.inf).fit(np.c_[[-1, -1, 1, 1]], np.c_[1 - p, p])
    assert model.coef_[0, 0] == pytest.approx(np.log(1e7), rel=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("steps", [1, 3, 5, 7])
def test_a_fit_that_ends_short_quotes_a_true_bound(l1_ratio, steps):
    X, y = load_digits(return_X_y=True)
    optimum = SoftmaxClassifier(0.01, l1_ratio=l1_ratio, tol=1e-10).fit(X, y).loss_curve_[-1]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = SoftmaxClassifier(0.01, l1_ratio=l1_ratio, max_iter=steps).fit(X, y)
    assert model.loss_curve_[-1] / optimum - 1 <= model.optimality_gap_ + 1e-7
    if caught:
        gap = model.optimality_gap_
        assert (f"at most {gap:.1e}" if gap < np.inf else "No bound") in str(caught[0].message)
    else:
        assert model.optimality_gap_ <= 1e-6


@pytest.mark.parametrize(
    ("model", "data", "gradients", "products"),
    [
        (SoftmaxClassifier(), load_iris(return_X_y=True), 12, 2),
        (SoftmaxClassifier(), load_wine(return_X_y=True), 15, 2),
        (SoftmaxClassifier(), load_digits(return_X_y=True), 19, 65),
        (SoftmaxClassifier(l1_ratio=1), load_digits(return_X_y=True), 19, 340),
        (SoftmaxClassifier(), simulate(5000, 30, 30), 8, 33),
        (SoftmaxClassifier(), simulate(4000, 900, 5, 0.01), 10, 44),
        (ProbitClassifier(), simulate(2000, 60, 4), 8, 22),
        (LeastSquaresClassifier(), load_digits(return_X_y=True), 3, 1),
    ],
)
def test_budgets_of_passes(monkeypatch, model, data, gradients, products):
    """About a third more than these fits take."""
    counts = count_calls(monkeypatch, "gradient", "product")
    model.fit(*data)
    assert 0 < counts["gradient"] <= gradients and counts["product"] <= products, counts


@pytest.mark.parametrize("sentinel", [-9999, -(2.0**63)])
def test_a_sentinel_in_one_of_two_equal_columns_is_separation(sentinel):
    """Their difference frees that row. Its rounding in the other rows must not be fitted."""
    X, y = simulate(2000, 3, 3)
    X = np.c_[X, np.arange(2000), 100 + np.arange(2000)]
    X[7, 4] = sentinel
    expected = SoftmaxClassifier(np.inf).fit(np.delete(X[:, :4], 7, 0), np.delete(y, 7))
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = SoftmaxClassifier(np.inf).fit(X, y)
    assert_allclose(model.predict_proba(X[8:]), expected.predict_proba(X[8:, :4]), 0, 1e-3)


def as_dask(X):
    return pytest.importorskip("dask.array").from_array(X, (len(X) // 2 + 1, -1))


@likelihoods
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, as_dask])
@pytest.mark.parametrize("labels", [np.asarray, sparse.csr_array])
def test_far_cells_and_separation_with_a_matrix_y(model, form, labels):
    X, y = simulate(200, 2, 3)
    expected = model(np.inf).fit(X[1:], y[1:])
    X[0, 0], y[0] = 1e18, expected.coef_[:, 0].argmax()
    fitted = model(np.inf).fit(form(X), labels(np.eye(3)[y]))
    assert_allclose(fitted.coef_, expected.coef_, 0, 1e-4)
    with pytest.warns(ConvergenceWarning, match="separation"):
        model(np.inf).fit(form(np.c_[X, np.arange(200) == 5]), labels(np.eye(3)[y]))


@each_form
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(6, 1), (6, 40), (3000, 200)])
@pytest.mark.parametrize("value", [0.0, 7.0])
@pytest.mark.parametrize(
    "model",
    [
        SoftmaxClassifier(),
        SoftmaxClassifier(np.inf),
        SoftmaxClassifier(l1_ratio=1),
        ProbitClassifier(1e-300),
        LeastSquaresClassifier(np.inf),
    ],
)
def test_columns_that_say_nothing(form, fit_intercept, shape, value, model):
    X, y = form(np.full(shape, value)), np.arange(shape[0]) % 3
    outputs = model.set_params(fit_intercept=fit_intercept).fit(X, y).decision_function(X)
    assert_allclose(np.diff(outputs), 0, 0, 1e-6)


@likelihoods
@each_form
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("width", [0.03, 1])
def test_a_column_that_is_mostly_tiny(model, form, classes, width):
    """Its few large cells look like outliers, but they hold all that it has to say."""
    t = np.linspace(-20, 20, 4000) / width
    X = np.exp(-np.minimum(t * t, 100))[:, None]
    y = np.where(abs(t) < 1.5, classes - 1, np.arange(4000) % (classes - 1))
    fitted, expected = (model().fit(form(A), y) for A in (X, X * (X > 1e-9)))
    assert fitted.loss_curve_[-1] == pytest.approx(expected.loss_curve_[-1], rel=1e-6)
    with pytest.warns(ConvergenceWarning, match="separation"):
        separated = model(np.inf).fit(form(X), y)
    assert ((separated.predict(X) == classes - 1) == (y == classes - 1)).all()


@pytest.mark.parametrize("C", [1, np.inf])
def test_two_far_rows_that_oppose_each_other(C):
    """They hold their column's weight at zero, so their other cells count after all."""
    z, y = (
        np.r_[np.linspace(0, 2, 20), np.linspace(4, 12, 20), 10, 10],
        [0] * 20 + [1] * 20 + [0, 0],
    )
    model = SoftmaxClassifier(C).fit(np.c_[np.r_[np.tile([1, -1], 20), 1e15, -1e15], z], y)
    assert model.coef_[0, 1] == pytest.approx(SoftmaxClassifier(C).fit(z[:, None], y).coef_[0, 0])


@pytest.mark.parametrize("model", [SoftmaxClassifier, LeastSquaresClassifier])
def test_the_ends_of_every_range(model):
    X, y = simulate(100, 3, 3)
    expected = model(np.inf).fit(X, y).decision_function(X)
    assert_allclose(
        model(np.inf).fit(X * 1e-150, y).decision_function(X * 1e-150), expected, 0, 1e-6
    )
    assert abs(model(1e-300).fit(X, y, np.full(100, 1e-10)).coef_).max() < 1e-200
    assert SoftmaxClassifier(tol=1e300).fit(X, y).score(X, y) > 0.4
    with pytest.warns(ConvergenceWarning, match="subtract its mean.*column 1"):
        assert model().fit(X + np.array([0, 1e15, 0]), y).optimality_gap_ > 1e-6


@pytest.mark.filterwarnings("error")
def test_the_stored_intercepts_keep_a_perfect_fit_to_columns_far_from_zero():
    rng = np.random.default_rng(0)
    X, y = 3e7 + rng.integers(-9, 9, (30, 90)), np.arange(30) % 5
    model = LeastSquaresClassifier(np.inf).fit(X, y)
    for w, b, label in zip(model.coef_, model.intercept_, y[0] == np.arange(5), strict=True):
        exact = sum(Fraction(x) * Fraction(w_j) for x, w_j in zip(X[0], w, strict=True))
        assert abs(exact + Fraction(b) - int(label)) <= np.spacing(abs(b)) / 2 + 1e-12


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [41, 49, 84, 94])  # Plain Newton steps use up max_iter on these.
def test_steps_do_not_bounce_between_the_walls_of_a_far_row(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((3000, 3))
    y = (X @ rng.standard_normal((3, 6))).argmax(axis=1)
    X[0, 0], X[1, 2] = 2**31 - 1, 999999
    assert SoftmaxClassifier(1e8).fit(X, y, 10 ** rng.uniform(-2, 2, 3000)).optimality_gap_ < 1e-6


@pytest.mark.filterwarnings("ignore:.*a few cells")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_far_rows_of_two_classes_are_not_called_separation(form):
    X, y = simulate(600, 1, 4)
    X[:3, 0], y[:3] = [-(2.0**63), -(2.0**63), -9999], [1, 0, 1]
    with warnings.catch_warnings(record=True) as caught:
        SoftmaxClassifier(np.inf).fit(form(X), y)
    assert not any("separation" in str(warning.message) for warning in caught)


def test_a_sentinel_that_holds_a_slope_at_zero_leaves_other_far_rows_alone():
    # The slope would be positive, but the sentinel's label keeps it at 0 to within 1e-17.
    rng = np.random.default_rng(0)
    x = rng.standard_normal(2000)
    y = (x + rng.logistic(size=len(x)) > 0).astype(int)
    X, y, weights = np.r_[x, 2e9, 2.0**63][:, None], np.r_[y, 1, 0], np.r_[np.ones(2000), 1e-9, 1]
    near, far = SoftmaxClassifier().fit(X, y, weights).predict_proba([[0], [2e9]])
    assert abs(near - far).max() < 1e-3
