"""Data for the solver's tests, the solver's own view of it, and the losses in plain NumPy."""

import numpy as np
import pytest
from scipy import sparse

from fastsoftmax import reference
from fastsoftmax._data.chunk import Chunk
from fastsoftmax._data.rows import Rows
from fastsoftmax._estimators.training import Training
from fastsoftmax._objective.losses import Probit, Softmax, Squares

LOSSES = [Softmax, Probit, Squares]
FORMS = ["C", "F", "csr", "dask"]
CENTRE = 1000.0  # far enough from 0 that a column with a spread of 1 is centred


def simulate(n, d, q, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
    X *= rng.random((n, d)) < density
    y = (X @ rng.standard_normal((d, q)) / (d * density) ** 0.5 + rng.gumbel(size=(n, q))).argmax(1)
    X *= np.exp(rng.standard_normal(d))
    return X if density == 1 else sparse.csr_array(X), np.r_[np.arange(q), y[q:]]


def make_problem(X, y, loss=Softmax, form="C", C=1.0, l1_ratio=0.0, weights=None, intercept=True):
    """The `Problem` that a classifier would solve, and the centre that it subtracts from X."""
    if form == "dask":
        da = pytest.importorskip("dask.array")
        from fastsoftmax._data.dask_rows import DaskChunks

        data = DaskChunks(da.from_array(X, (len(X) // 2 - 1, -1)), y, weights, False)
    else:
        data = Chunk(sparse.csr_array(X) if form == "csr" else X.copy(form), y, weights, False)
    training = Training.of(data.census(), None, loss(), X.shape[1], intercept, None)
    centre = training.plan.centre
    problem = training.at(training.problem(data, l1_ratio, None, 0), C)
    return problem, np.zeros(X.shape[1]) if centre is None else centre


def design(X, centre):
    return np.c_[X - centre, np.ones(len(X))]


def outputs(model, A, theta):
    return A @ np.vstack(model.split(theta))


def row_losses(model, o, target):
    if isinstance(model.loss, Squares):
        return ((o - target) ** 2).sum(axis=1) / 2
    o = o if model.outputs > 1 else np.c_[0 * o, o * model.loss.binary_rate]
    logs = reference.log_probit(o) if isinstance(model.loss, Probit) else reference.log_softmax(o)
    return -(target * logs).sum(axis=1)


def in_form(X, form):
    if form == "dask":
        return pytest.importorskip("dask.array").from_array(X, (len(X) // 2 + 1, -1))
    return sparse.csr_array(X) if form == "csr" else X.copy(form)


def count_calls(monkeypatch, *names):
    """A dictionary that from now on counts the calls of these methods of `Rows`."""
    counts = dict.fromkeys(names, 0)

    def counting(name, method):
        def counted(*args):
            counts[name] += 1
            return method(*args)

        return counted

    for name in names:
        monkeypatch.setattr(Rows, name, counting(name, getattr(Rows, name)))
    return counts
