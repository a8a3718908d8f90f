"""`softmax_path` against one fit at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import FORMS, count_calls, in_form, simulate
from scipy import special
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning

from fastsoftmax import SoftmaxClassifier, softmax_path

pytestmark = pytest.mark.filterwarnings("error")


def objective(X, y, coef, intercept, C, l1_ratio):
    o = X @ coef.T + intercept
    logs = special.log_softmax(o if len(coef) > 1 else np.c_[0 * o, o], axis=1)
    penalty = (1 - l1_ratio) / 2 * (coef**2).sum() + l1_ratio * abs(coef).sum()
    return penalty / C - logs[np.arange(len(y)), y].sum()


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    "data",
    [
        load_wine(return_X_y=True),
        simulate(2000, 30, 2),
        simulate(100, 5000, 2),
        simulate(80, 3000, 3),
        simulate(1500, 40, 20),
        simulate(1000, 3000, 6, 0.004),
    ],
)
def test_every_fit_is_at_its_optimum(data, l1_ratio):
    Cs, coefs, intercepts = softmax_path(*data, 12, l1_ratio=l1_ratio)
    assert len(Cs) == 12 and (np.diff(Cs) > 0).all()
    for C, coef, intercept in list(zip(Cs, coefs, intercepts, strict=True))[2::3]:
        single = SoftmaxClassifier(C, l1_ratio=l1_ratio).fit(*data)
        assert coef.shape == single.coef_.shape and intercept.shape == single.intercept_.shape
        value = objective(*data, coef, intercept, C, l1_ratio)
        assert value == pytest.approx(single.loss_curve_[-1], rel=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_options_and_given_values_in_any_order(form, l1_ratio):
    X, y = simulate(300, 5, 3)
    X[:, 1] += 1e4
    given, weights = [1.0, np.inf, 0.01, 1.0, 0.1], np.arange(300) % 3
    options = {"l1_ratio": l1_ratio, "class_weight": "balanced", "penalty_factor": [1, 2, 0, 1, 1]}
    Cs, coefs, intercepts = softmax_path(
        in_form(X, form), y, given, sample_weight=weights, **options
    )
    assert_array_equal(Cs, given)
    for C, coef, intercept in zip(Cs, coefs, intercepts, strict=True):
        expected = SoftmaxClassifier(C, **options).fit(X, y, weights).predict_proba(X)
        assert_allclose(special.softmax(X @ coef.T + intercept, axis=1), expected, 0, 1e-4)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"class_weight": {0: 1e-3}}])
@pytest.mark.parametrize("factors", [None, [1, 5, 0.2, 1], [0, 1, 2, 1]])
@pytest.mark.parametrize("l1_ratio", [0.2, 1])
@pytest.mark.parametrize("classes", [2, 4])
def test_under_l1_the_grid_starts_at_the_first_weight(options, factors, l1_ratio, classes):
    X, y = simulate(300, 4, classes)
    options = {**options, "l1_ratio": l1_ratio, "penalty_factor": factors}
    Cs, coefs, _ = softmax_path(X + 3, y, 5, **options)
    penalised = np.array(factors or [1] * 4) > 0
    assert not coefs[0][:, penalised].any() and coefs[-1].any(axis=0).all()
    assert SoftmaxClassifier(1.001 * Cs[0], **options).fit(X + 3, y).coef_[:, penalised].any()


@pytest.mark.parametrize(("l1_ratio", "power"), [(0, 2), (1, 1)])
def test_the_grid_follows_the_scale_of_X_and_of_the_weights(l1_ratio, power):
    X, y = load_iris(return_X_y=True)
    Cs, coefs, _ = softmax_path(X, y, 6, l1_ratio=l1_ratio)
    assert_allclose(softmax_path(X * 1e4, y, 6, l1_ratio=l1_ratio)[0] * 1e4**power, Cs)
    assert_allclose(softmax_path(X, y, 6, l1_ratio=l1_ratio, sample_weight=50)[0] * 50, Cs)
    assert abs(coefs[0]).max() < 0.02 * abs(coefs[-1]).max()


def test_X_is_surveyed_once_and_the_steps_are_few(monkeypatch):
    calls = count_calls(monkeypatch, "survey", "gradient")
    softmax_path(*simulate(5000, 30, 30), 40)
    assert calls["survey"] == 1 and calls["gradient"] <= 3.5 * 40


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_data_on_which_C_makes_no_difference(l1_ratio):
    Cs, coefs, _ = softmax_path(np.ones((6, 2)), [0, 1, 1] * 2, 4, l1_ratio=l1_ratio)
    assert np.isfinite(Cs).all() and abs(coefs).max() < 1e-12
    coefs = softmax_path(*simulate(200, 2, 3), 4, l1_ratio=l1_ratio, penalty_factor=[0, 0])[1]
    assert_allclose(coefs[0], coefs[-1], 0, 1e-9)


def test_a_fit_that_ends_short_names_its_C():
    with pytest.warns(ConvergenceWarning, match="softmax_path at C=30 .*max_iter") as caught:
        softmax_path(*load_wine(return_X_y=True), [30], max_iter=1)
    assert caught[0].filename == __file__


def test_verbose(capsys):
    softmax_path(*load_iris(return_X_y=True), [1, 2], verbose=True)
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["1", "2"]


@pytest.mark.parametrize("Cs", [0, -1, 2.5, [], [1, 0], [np.nan], [[1.0]], None, True, "many"])
def test_bad_values(Cs):
    with pytest.raises(ValueError, match="Cs"):
        softmax_path(*load_iris(return_X_y=True), Cs)
