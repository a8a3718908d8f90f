"""Our own linear algebra against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import make_problem, simulate

from fastsoftmax import reference, set_num_threads
from fastsoftmax._algebra import (
    Cholesky,
    add_scaled,
    dot,
    matmul,
    minimise_l1_quadratic,
    pivoted_lq,
    solve_centred_diagonal,
)

each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def definite(size, count=1, seed=0):
    A = np.random.default_rng(seed).standard_normal((count, 2 * size, size))
    return A.transpose(0, 2, 1) @ A + np.eye(size)


def diagonals(matrices):
    return matrices.diagonal(0, 1, 2).astype(float)


@each_type
@pytest.mark.parametrize("size", [0, 1, 17, 5000])
def test_vectors(isa, dtype, size):
    x, y = np.random.default_rng(0).random((2, size)).astype(dtype)
    assert dot(x, y) == pytest.approx(x.astype(float) @ y, rel=10 * float(np.finfo(dtype).eps))
    expected = y + 0.5 * x
    add_scaled(y, 0.5, x)
    assert_array_equal(y, expected)


@each_type
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (7, 300, 1), (3, 5, 130), (67, 1100, 33), (600, 9, 600)]
)
def test_products(isa, dtype, orders, shape):
    rng, (m, k, n) = np.random.default_rng(0), shape
    a, b = (
        np.array(rng.random(s), dtype, order=o)
        for s, o in zip([(m, k), (k, n)], orders, strict=True)
    )
    assert_allclose(matmul(a, b), a.astype(float) @ b, 30 * np.finfo(dtype).eps)


@each_type
@pytest.mark.parametrize(("size", "count"), [(1, 1), (30, 5), (450, 1)])
def test_cholesky(isa, dtype, size, count):
    matrices = definite(size, count).astype(dtype)
    given = matrices.copy()
    factor, tolerance = Cholesky(given, diagonals(given)), 1e3 * np.finfo(dtype).eps
    assert not factor.failed.any()
    assert_array_equal(given, matrices)
    assert_allclose(np.triu(factor.factors), np.linalg.cholesky(matrices, upper=True), 0, tolerance)
    right = np.random.default_rng(1).standard_normal((size, count))
    expected = np.linalg.solve(matrices, right.T[:, :, None])[:, :, 0].T
    assert_allclose(factor.solve(right), expected, 0, tolerance * abs(expected).max())


def test_cholesky_on_some_coordinates():
    matrices, free, right = definite(9), np.arange(9) % 3 > 0, np.arange(9.0)
    expected = np.zeros(9)
    expected[free] = np.linalg.solve(matrices[0][np.ix_(free, free)], right[free])
    solved = Cholesky(matrices, diagonals(matrices), free[None]).solve(right[:, None])
    assert_allclose(solved[:, 0], expected, 1e-12)


def test_cholesky_reports_failure_and_adds_nothing():
    matrices = np.array(
        [[[1, 1], [1, 1]], [[1, 2], [2, 1]], [[1, np.nan], [0, 1]], np.eye(2) / 1e40]
    )
    factor = Cholesky(matrices, diagonals(matrices))
    assert factor.failed.tolist() == [True, True, True, False]
    assert_allclose(factor.factors[3].diagonal(), 1e-20, 1e-15)


@pytest.mark.parametrize("seed", range(5))
def test_the_l1_quadratic_meets_its_conditions(seed):
    rng, H = np.random.default_rng(seed), definite(60, seed=seed)[0]
    gradient, start = 30 * rng.standard_normal(60), rng.standard_normal(60) * (rng.random(60) < 0.5)
    l1 = np.r_[np.full(58, 40.0), 0, np.inf]
    start[-1] = 0
    step = minimise_l1_quadratic(H, H.diagonal().copy(), gradient, start, l1, np.zeros(60))
    end, slopes = start + step, gradient + H @ step
    zero = end == 0
    assert 5 < zero.sum() < 55 and zero[-1]
    assert_allclose(slopes[~zero], -l1[~zero] * np.sign(end[~zero]), 0, 1e-10)
    assert (abs(slopes[zero]) <= l1[zero]).all()


@pytest.mark.parametrize(("rows", "rank"), [(40, 6), (4, 4)])
def test_reflections_keep_small_columns_and_drop_dependent_ones(rows, rank):
    rng = np.random.default_rng(0)
    X = rng.integers(-999, 999, (rows, 6)) * 2.0 ** np.array([-30, 40, 0, 20, -10, 0])
    X = np.c_[X, X[:, 1] + X[:, 3], 3 * X[:, 2]]
    A = X.copy("F")
    pivots, reflectors = pivoted_lq(A, 1e-13 * abs(X).max(axis=0))
    assert len(pivots) == rank
    back = np.zeros_like(A)
    back[:, pivots] = A[:, pivots]
    for v in reflectors[::-1]:
        back -= np.outer(back @ v, v)
    assert (abs(back - X).max(axis=0) <= 1e-9 * abs(X).max(axis=0)).all()
    assert np.linalg.cond(A[:, pivots] / abs(A[:, pivots]).max(axis=0)) < 100


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (70_000, 1), (9000, 70)])
def test_arithmetic_on_parameters_in_one_piece_and_in_many(dtype, order, shape):
    rng = np.random.default_rng(0)
    means, inverse, weights = rng.random((3, *shape)).astype(dtype)
    inverse_mass, intercepts = rng.random((2, shape[1])).astype(dtype)
    right = np.append(weights.ravel(order), intercepts)
    flat = means.ravel(order), inverse.ravel(order)
    solved = solve_centred_diagonal(*flat, inverse_mass, order == "F", right)
    w = (weights - means * intercepts).astype(float) * inverse
    expected = np.append(w.ravel(order), intercepts * inverse_mass - (means * w).sum(axis=0))
    assert_allclose(solved, expected, 1e-4, 1e-6 * shape[0])
    assert dot(right, right) == pytest.approx((right.astype(float) ** 2).sum(), rel=1e-5)
    add_scaled(solved, 2, right)
    assert_allclose(solved, expected + 2 * right, 1e-4, 1e-6 * shape[0])


@pytest.mark.parametrize("classes", [3, 8, 13, 50, 77, 300])
def test_sparse_sums_of_any_width_do_not_depend_on_the_threads(classes):
    X, y = simulate(1500, 4000, classes, 0.002)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    problem, _ = make_problem(X, y, form="csr")
    theta = np.random.default_rng(0).standard_normal(problem.model.size)
    w, b = problem.model.split(theta)
    residuals = reference.softmax(X @ w + b) - np.eye(classes)[y]
    gradients = []
    for threads in (1, 3):
        set_num_threads(threads)
        try:
            gradients.append(problem.rows.gradient(theta)[1])
        finally:
            set_num_threads(None)
    assert (gradients[0] == gradients[1]).all()
    assert_allclose(gradients[0], problem.model.join(X.T @ residuals, residuals.sum(0)), 0, 1e-10)
