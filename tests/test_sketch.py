"""Sketches of the Hessian, and the preconditioners that are made from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import CENTRE, make_problem, simulate

import fastsoftmax as fs
from fastsoftmax._data.rows import Rows
from fastsoftmax._data.sums import GramRequest
from fastsoftmax._objective.losses import Probit, Softmax

EVERY_PAIR = 1e30


def setting(rows, columns, classes, loss=Softmax, form="C"):
    rng = np.random.default_rng(0)
    X, y = simulate(rows, columns, classes)
    X[:, 1] = CENTRE + rng.standard_normal(rows)
    problem, centre = make_problem(X, y, loss, form, weights=rng.integers(0, 3, rows))
    theta, vector = (rng.standard_normal((2, problem.model.size)) / 9).astype(np.float32)
    return problem, X - centre, theta, vector


def draw(problem, theta, rate, seed=0, most=10**6):
    return problem.rows.sketch(theta, np.full(problem.model.outputs, rate), most, seed)


def assert_close(got, expected, share=1e-4):
    assert_allclose(got, expected, 0, share * abs(expected).max())


@pytest.mark.parametrize("form", ["C", "F"])
@pytest.mark.parametrize("loss", [Softmax, Probit])
@pytest.mark.parametrize(("columns", "classes"), [(3, 3), (15, 7), (16, 40), (70, 33)])
def test_a_sketch_of_every_pair_is_the_hessian(form, loss, columns, classes):
    problem, _, theta, vector = setting(150, columns, classes, loss, form)
    sketch, rows = draw(problem, theta, EVERY_PAIR), problem.rows
    assert_close(sketch.product(vector), rows.product(theta, vector, np.inf)[1])
    assert_close(sketch.moments(), rows.moments(theta))
    rates = np.full(problem.model.outputs, EVERY_PAIR)
    request = GramRequest(None, np.ones((columns, len(rates))), rates, 150, 0, np.float64)
    assert_close(np.triu(sketch.grams(request)), np.triu(rows.grams(theta, request)))


@pytest.mark.parametrize("rate", [0.5, 5])
def test_sketches_are_nearly_unbiased(rate):
    problem, _, theta, vector = setting(2000, 5, 30)
    whole = problem.rows.product(8 * theta, vector, np.inf)[1]
    sketches = [draw(problem, 8 * theta, rate, seed) for seed in range(100)]
    assert max(sketch.pairs for sketch in sketches) < 2000 * 30 / 4
    assert_close(np.mean([sketch.product(vector) for sketch in sketches], axis=0), whole, 0.1)


def test_a_sketch_that_is_too_large_is_given_up():
    problem, _, theta, _ = setting(150, 3, 5)
    assert draw(problem, theta, EVERY_PAIR, most=100) is None


@pytest.mark.parametrize("form", ["C", "F"])
@pytest.mark.parametrize("rank", [1, 7, 60])
def test_the_low_rank_against_its_definition(form, rank):
    problem, X, theta, vector = setting(50, 20, 4, form=form)
    w, b = problem.model.split(theta)
    p = fs.softmax(X @ w + b)
    h = problem.rows.weights[:, None] * p * (1 - p)
    means = X.T @ h / h.sum(axis=0)
    variances = np.einsum("ik,ijk->jk", h, (X[:, :, None] - means) ** 2)
    right = problem.model.split(vector)[0]
    solved = draw(problem, theta, EVERY_PAIR).low_rank(rank, means, variances, 0.5)(right)
    for k in range(4):
        top = np.argsort(-h[:, k])[:rank]
        A = np.sqrt(h[top, k, None]) * (X[top] - means[:, k])
        rest = np.maximum(variances[:, k] - (A * A).sum(axis=0), 1e-4 * variances[:, k])
        expected = np.linalg.solve(A.T @ A + np.diag(0.5 + 3 * rest), right[:, k])
        assert_close(solved[:, k], expected, 1e-3)


def embeddings(rows=1500, columns=200, classes=40):
    """Clusters, and a unit that is dead, as some of a trained network's are."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    X = rng.standard_normal((classes, columns))[y] / 4 + rng.standard_normal((rows, columns))
    X[:, 5] *= 1e-33
    return X.astype(np.float32), y


@pytest.mark.parametrize("data", [embeddings(), simulate(3000, 6, 320)])
def test_many_classes_need_few_whole_products(monkeypatch, data):
    X, y = data
    with monkeypatch.context() as patch:
        patch.setattr(Rows, "sketch", lambda *_: None)
        expected = fs.SoftmaxClassifier(tol=1e-9).fit(X, y)
    sketches, sketch = [], Rows.sketch
    monkeypatch.setattr(Rows, "sketch", lambda *a: sketches.append(sketch(*a)) or sketches[-1])
    model = fs.SoftmaxClassifier().fit(X, y)
    assert all(sketches) and model.n_iter_ - 1 <= len(sketches) <= 13
    assert model.loss_curve_[-1] <= expected.loss_curve_[-1] * (1 + model.optimality_gap_)
    X = X.astype(float)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), 0, 1e-3)


def test_the_thread_count_changes_no_bit():
    fits = []
    for threads in (1, 3):
        fs.set_num_threads(threads)
        try:
            fits.append(fs.SoftmaxClassifier().fit(*embeddings()).coef_)
        finally:
            fs.set_num_threads(None)
    assert_array_equal(*fits)
