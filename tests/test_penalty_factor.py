"""A factor for each column's penalty."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import FORMS, in_form, simulate
from sklearn.exceptions import ConvergenceWarning

from fastsoftmax import LeastSquaresClassifier, ProbitClassifier, SoftmaxClassifier

MODELS = [SoftmaxClassifier, ProbitClassifier, LeastSquaresClassifier]
pytestmark = pytest.mark.filterwarnings("error")


def factors_for(columns, free):
    factors = np.exp(np.random.default_rng(1).standard_normal(columns))
    factors[:free] = 0
    return factors


def assert_optimal(model, X, y, factors):
    """The optimality conditions, within 1% of each column's penalty."""
    residuals = model.predict_proba(X) - (y[:, None] == model.classes_)
    w, ratio = model.coef_, model.l1_ratio
    gradient = (X.T @ residuals).T[-len(w) :] + (1 - ratio) * factors * w / model.C
    l1 = ratio * factors / model.C
    violation = np.where(w == 0, abs(gradient) - l1, abs(gradient + l1 * np.sign(w)))
    assert (violation <= 0.01 * np.where(factors > 0, factors, 1) / model.C).all()
    assert model.optimality_gap_ <= 1e-6


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(200, 5, 2), (300, 8, 4), (30, 90, 3)])
def test_under_l2_a_factor_rescales_its_column(form, model, shape):
    X, y = simulate(*shape)
    factors = factors_for(X.shape[1], 0)
    fitted = model(0.1, penalty_factor=factors).fit(in_form(X, form), y)
    expected = model(0.1).fit(X / factors**0.5, y)
    assert_allclose(fitted.coef_, expected.coef_ / factors**0.5, 0, 2e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("free", [0, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    "shape", [(200, 6, 2), (300, 8, 4), (150, 4000, 3), (3000, 60, 20), (3000, 2000, 5, 0.01)]
)
def test_the_optimality_conditions(shape, l1_ratio, free, fit_intercept):
    X, y = simulate(*shape)
    if len(shape) > 3:  # A rare column that is free would separate its rows.
        X = X.tolil()
        X[:, :3] = np.random.default_rng(0).standard_normal((len(y), 3))
        X = X.tocsr()
    factors = factors_for(X.shape[1], free)
    options = {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept, "tol": 1e-8}
    model = SoftmaxClassifier(0.2, penalty_factor=factors, **options).fit(X, y)
    assert_optimal(model, X, y, factors)
    assert model.coef_[:, :free].all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("form", FORMS)
def test_a_strong_penalty_leaves_the_fit_to_the_free_columns(model, form):
    X, y = simulate(300, 6, 3)
    fitted = model(1e-12, penalty_factor=[0, 0, 1, 1, 2, 1]).fit(in_form(X, form), y)
    assert_allclose(fitted.coef_[:, :2], model(np.inf).fit(X[:, :2], y).coef_, 0, 1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_free_columns_that_depend_on_each_other(l1_ratio):
    X, y = simulate(2000, 80, 12)
    X[:, :3] = np.eye(3)[np.arange(2000) % 3]
    factors = factors_for(80, 3)
    model = SoftmaxClassifier(0.1, l1_ratio=l1_ratio, penalty_factor=factors, tol=1e-8)
    assert_optimal(model.fit(X, y), X, y, factors)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_free_column_can_separate(l1_ratio):
    X, y = simulate(300, 4, 3)
    X[:, 2] = (y == 1) & (np.arange(300) % 2 == 0)
    SoftmaxClassifier(l1_ratio=l1_ratio, penalty_factor=[0, 1, 1, 1]).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="separation.*column 2"):
        model = SoftmaxClassifier(l1_ratio=l1_ratio, penalty_factor=[1, 1, 0, 1]).fit(X, y)
    rest = X[:, 2] == 0
    expected = SoftmaxClassifier(l1_ratio=l1_ratio).fit(X[rest], y[rest])
    assert_allclose(model.predict_proba(X[rest]), expected.predict_proba(X[rest]), 0, 1e-3)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("factor", "C"), [(1, 1.0), (4, 0.25), (0, np.inf)])
def test_equal_factors_change_only_C(model, factor, C):
    X, y = simulate(200, 4, 3)
    assert_array_equal(model(penalty_factor=[factor] * 4).fit(X, y).coef_, model(C).fit(X, y).coef_)


@pytest.mark.parametrize(
    "factors", [[1, 1], [[1, 1, 1]], [1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], ["a", "b", "c"], 2]
)
def test_bad_factors(factors):
    with pytest.raises(ValueError, match="penalty_factor"):
        SoftmaxClassifier(penalty_factor=factors).fit(*simulate(50, 3, 2))
