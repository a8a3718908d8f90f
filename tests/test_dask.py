import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits

import fastsoftmax as fs

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

X, Y = load_digits(return_X_y=True)
X, Y = X[Y.argsort()], np.sort(Y)  # so that every chunk lacks some classes
CHUNKS = ((700, 0, 1, 96, *[100] * 10), (30, 34))
MODELS = [
    fs.SoftmaxClassifier(),
    fs.SoftmaxClassifier(0.01, l1_ratio=0.5),
    fs.ProbitClassifier(1e-3),
    fs.LeastSquaresClassifier(class_weight="balanced"),
]


def fit_both(model, y, lazy_y, weights=None):
    lazy = da.from_array(X, CHUNKS)
    expected = model.fit(X, y, weights).decision_function(X)
    score, labels = model.score(X, y, weights), model.predict(X)
    model.fit(lazy, lazy_y, weights)
    outputs, predicted = model.decision_function(lazy), model.predict(lazy)
    assert isinstance(outputs, da.Array) and isinstance(predicted, da.Array)
    assert_allclose(fs.softmax(outputs.compute()), fs.softmax(expected), 0, 1e-3)
    assert_array_equal(predicted, labels)
    assert model.score(lazy, lazy_y, weights) == pytest.approx(score)


@pytest.mark.parametrize("model", MODELS)
def test_the_local_scheduler(model):
    fit_both(model, Y, da.from_array(Y, 500), weights=np.arange(len(Y)) % 3)


def test_targets_of_every_kind():
    names, counts = np.array(list("abcdefghij"))[Y], np.eye(10)[Y] * 2 + 0.1
    fit_both(fs.SoftmaxClassifier(0.01), names, names)
    fit_both(fs.SoftmaxClassifier(0.01), counts, da.from_array(counts, (400, 4)))
    fit_both(fs.SoftmaxClassifier(0.01), Y > 4, da.from_array(Y > 4))


def test_unknown_sizes_and_sparse_chunks():
    x, y = da.from_array(X, (500, 64)), da.from_array(Y, 500)
    expected = fs.SoftmaxClassifier().fit(X[Y < 3], Y[Y < 3]).predict_proba(X)
    assert_allclose(
        fs.SoftmaxClassifier().fit(x[y < 3], y[y < 3]).predict_proba(x), expected, 0, 1e-3
    )
    csr = x[: (Y < 3).sum()].map_blocks(sparse.csr_matrix)
    assert_allclose(fs.SoftmaxClassifier().fit(csr, Y[Y < 3]).predict_proba(X), expected, 0, 1e-3)


def test_errors():
    x = da.from_array(X, 500)
    with pytest.raises(ValueError, match="1797 rows, but y has 1796"):
        fs.SoftmaxClassifier().fit(x, Y[1:])
    with pytest.raises(ValueError, match="NaN"):
        fs.SoftmaxClassifier().fit(da.where(x == 16, np.nan, x), Y)
    with pytest.raises(ValueError, match="masked"):
        fs.SoftmaxClassifier().fit(da.ma.masked_equal(x, 16), Y)
    with pytest.raises(ValueError, match="expecting 64 features"):
        fs.SoftmaxClassifier().fit(x, Y).predict(x[:, 1:])


def test_a_cluster_that_loses_a_worker(monkeypatch):
    from fastsoftmax import _dask

    expected = fs.SoftmaxClassifier(0.01).fit(X, Y).predict_proba(X)
    total, sizes = _dask._total, []
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:

        def watched(*args):
            if len(sizes) == 6:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
            result = total(*args)
            sizes.append(np.size(result[-1] if isinstance(result, tuple) else result))
            return result

        monkeypatch.setattr(_dask, "_total", watched)
        lazy = da.from_array(X, (450, 64))
        model = fs.SoftmaxClassifier(0.01).fit(lazy, da.from_array(Y, 450))
        assert len(sizes) > 7 and max(sizes) <= 650**2 / 2
        assert_allclose(model.predict_proba(lazy).compute(), expected, 0, 1e-3)
        whole = fs.SoftmaxClassifier(0.01).fit(lazy.rechunk(-1), Y)
        assert_allclose(whole.predict_proba(X), expected, 0, 1e-3)
        tall = np.random.default_rng(0).standard_normal((60_000, 40))  # this starts from a sample
        labels = tall[:, :2].sum(axis=1) > np.random.default_rng(1).logistic(size=len(tall))
        fits = (fs.SoftmaxClassifier().fit(A, labels) for A in (tall, da.from_array(tall, 20_000)))
        assert_allclose(*(fit.predict_proba(tall) for fit in fits), 0, 1e-3)
