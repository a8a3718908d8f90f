"""The preconditioners, penalties, line search and certificate, each against its definition."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import LOSSES, make_problem, simulate

from fastsoftmax._objective.losses import Probit, Softmax, Squares
from fastsoftmax._objective.penalties import penalty_of
from fastsoftmax._solver.certificate import certify, rounding_slack
from fastsoftmax._solver.conjugate_gradients import conjugate_gradients
from fastsoftmax._solver.curvature import Whole
from fastsoftmax._solver.line_search import search
from fastsoftmax._solver.minimise import minimise
from fastsoftmax._solver.newton import Newton, Settings
from fastsoftmax._solver.preconditioners.blocks import Blocks
from fastsoftmax._solver.preconditioners.diagonal import Diagonal
from fastsoftmax._solver.preconditioners.exact import Exact

RIDGE = 0.7


def point_and_hessian(problem):
    theta = np.random.default_rng(0).standard_normal(problem.model.size) / 5
    return theta, np.array([problem.rows.product(theta, e, np.inf)[1] for e in np.eye(len(theta))])


def as_matrix(solve, size):
    return np.array([solve(unit) for unit in np.eye(size)])


@pytest.mark.parametrize("form", ["C", "csr"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("coupled", [[], [1, 4], range(6)], ids=["diagonal", "some", "all"])
def test_the_diagonal_and_the_blocks(form, loss, coupled):
    """Each output's own Hessian, in which centred weights interact only if they are coupled."""
    problem, _ = make_problem(*simulate(90, 6, 3), loss, form)
    (theta, hessian), model = point_and_hessian(problem), problem.model
    expected, kept = np.zeros_like(hessian), np.eye(6, dtype=bool)
    kept[np.ix_(coupled, coupled)] = True
    for places in np.vstack(model.split(np.arange(model.size))).T:
        own = hessian[np.ix_(places, places)]
        through_intercept = np.outer(own[-1], own[-1]) / own[-1, -1]
        centred = (own - through_intercept)[:-1, :-1] * kept + RIDGE * np.eye(6)
        expected[np.ix_(places, places)] = np.linalg.inv(
            np.pad(centred, (0, 1)) + through_intercept
        )
    columns = None if len(coupled) == 6 else np.array(coupled)
    whole = Whole(problem, theta)
    built = (
        Blocks(problem, whole, columns, 90, np.float64, 0) if coupled else Diagonal(problem, whole)
    )
    assert_allclose(as_matrix(built.solver(np.float64, RIDGE, None), model.size), expected, 0, 1e-9)


def test_sampled_blocks_are_unbiased():
    problem, _ = make_problem(*simulate(3000, 4, 3))
    curvature = Whole(problem, point_and_hessian(problem)[0])
    whole = Blocks(problem, curvature, None, 3000, np.float64, 0).grams
    samples = [Blocks(problem, curvature, None, 300, np.float64, seed).grams for seed in range(200)]
    assert abs(np.triu(samples[0] - whole)).max() > 0.01 * whole.max()
    assert_allclose(np.triu(np.mean(samples, axis=0)), np.triu(whole), 0, 0.01 * whole.max())


@pytest.mark.parametrize("form", ["C", "csr", "dask"])
@pytest.mark.parametrize("loss", [Softmax, Probit])
@pytest.mark.parametrize(("columns", "classes"), [(3, 2), (20, 2), (4, 5)])
def test_the_whole_hessian(form, loss, columns, classes):
    problem, _ = make_problem(*simulate(90, columns, classes), loss, form, intercept=False)
    (theta, hessian), d = point_and_hessian(problem), problem.model.size - problem.model.outputs
    exact = Exact(problem, theta)
    assert_allclose(exact.matrix[:d, :d], hessian[:d, :d], 0, 1e-9)
    inverse = as_matrix(exact.solver(np.float64, RIDGE, None), len(theta))
    assert_allclose(inverse[:d, :d], np.linalg.inv(hessian[:d, :d] + RIDGE * np.eye(d)), 0, 1e-9)
    assert not inverse[d:].any()


def test_conjugate_gradients():
    rng = np.random.default_rng(0)
    A, right = rng.standard_normal((60, 20)), rng.standard_normal(20)
    H = A.T @ A
    solution = conjugate_gradients(H.dot, lambda r: r / H.diagonal(), right.copy(), 1e-10, 99)
    assert solution.solved and solution.products <= 25
    assert_allclose(solution.x, np.linalg.solve(H, right), 1e-7)
    assert not conjugate_gradients(H.dot, np.copy, right, 1e-10, 3).solved


@pytest.mark.parametrize(("l1_ratio", "classes"), list(product([0, 0.3, 1], [3, 4])))
def test_recentring_finds_the_least_penalty(l1_ratio, classes):
    penalty = penalty_of(2.0, l1_ratio)
    w = np.random.default_rng(0).standard_normal((30, classes)) + 2
    before = np.diff(w)
    penalty.recentre(w)
    assert_allclose(np.diff(w), before, 0, 1e-12)
    for row, shift in product(w, [-1e-3, 1e-3]):
        assert penalty.value(row) <= penalty.value(row + shift) + 1e-12


@pytest.mark.parametrize("far", [1e3, 1e6, 1e9])
def test_the_line_search_stops_at_the_foot_of_a_wall(far):
    """The others want a positive weight, and one far row forbids it."""
    problem, _ = make_problem(
        np.c_[[-2, -1, 1, 2, far]], np.array([0, 0, 1, 1, 0]), intercept=False
    )
    start = problem.evaluate(np.array([-1.0, 0]))
    found = search(problem, start, np.array([3.0, 0]), np.float64)
    assert found.value < start.value and -40 < found.theta[0] * far < 5


@pytest.mark.parametrize(
    ("loss", "C", "l1_ratio"),
    [
        *product(LOSSES, [0.1, np.inf], [0]),
        (Softmax, 0.1, 0.5),
        (Softmax, 0.1, 1),
        (Squares, 1e4, 0),
    ],
)
@pytest.mark.parametrize("classes", [2, 4])
def test_the_certificate_is_true_everywhere_and_tight_near_the_optimum(loss, C, l1_ratio, classes):
    problem, _ = make_problem(*simulate(200, 4, classes), loss, C=C, l1_ratio=l1_ratio)
    settings, rng = Settings(1e-12, 99), np.random.default_rng(0)
    best = minimise(Newton(problem, np.zeros(problem.model.size), settings))
    for distance in 10.0 ** -np.arange(1, 6):
        moved = best.theta * (1 + distance * rng.standard_normal(len(best.theta)))
        newton = Newton(problem, problem.recentre(moved), settings)
        at, newton.slack = problem.evaluate(newton.now.theta), rounding_slack(problem, moved)
        newton.advance()
        mass, exact = newton.ladder.current.mass, newton.direction.step
        gaps = [
            certify(problem, at, step, at.theta, mass, newton.slack, 1e-12).gap
            for step in (exact, None, exact / 2, -exact)
        ]
        assert min(gaps) >= at.value - best.value
    assert gaps[0] <= 3 * (at.value - best.value) + 1e-9 or (loss is Probit and classes > 3)
