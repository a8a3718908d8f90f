"""Threads run, change no result, and obey one rule for their number."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from helpers import FUNCTIONS, arguments, needs_linux, needs_openmp, run_python
from scipy import sparse
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_info, threadpool_limits

import fastsoftmax as fs
from fastsoftmax import _team

X, Y = load_digits(return_X_y=True)
needs_shared_openmp = pytest.mark.skipif(os.name == "nt", reason="threadpoolctl sees only DLLs")


def kernel_calls():
    rng = np.random.default_rng(0)
    for name in FUNCTIONS:
        for shape, axis in [((30_000, 3), 1), ((300, 301), 1), ((1, 150_000), 1), ((2000, 40), 0)]:
            args, options = arguments(name, shape, np.float32, rng, axis, rich=True)
            yield partial(getattr(fs, name), *args, **options)
    yield partial(fs.log_probit, X[:99, :9])
    for classes in 10, 9000:
        yield partial(fs.linear_cross_entropy_grad, X[:500], rng.random((classes, 64)), Y[:500])


def classifier_calls():
    def scores(model, data, labels):
        return model.fit(data, labels).decision_function(data)

    for model in (
        fs.SoftmaxClassifier(),
        fs.SoftmaxClassifier(l1_ratio=1),
        fs.LeastSquaresClassifier(),
    ):
        for data in X, sparse.csr_array(X):
            yield partial(scores, model, data, Y)
    yield partial(scores, fs.ProbitClassifier(), X[:300], Y[:300])


def as_bytes(result):
    parts = result if isinstance(result, tuple) else [result]
    return [part.tobytes() for part in parts if part is not None]


@pytest.mark.parametrize("calls", [kernel_calls, classifier_calls])
def test_results_do_not_depend_on_the_threads(calls, threads):
    for call in calls():
        threads(1)
        expected = as_bytes(call())
        for count in 2, 3, 16:
            threads(count)  # This also ends the rest that a team takes after it has been slow.
            assert as_bytes(call()) == expected


@pytest.mark.parametrize("calls", [kernel_calls, classifier_calls])
def test_eight_python_threads_at_once(calls):
    def results(_):
        return [as_bytes(call()) for call in calls()]

    expected, before = results(None), threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        assert all(found == expected for found in pool.map(results, range(8)))
    assert threadpool_info() == before


def test_eight_python_threads_share_one_model_and_its_scratch():
    model, start = fs.SoftmaxClassifier().fit(X, Y), threading.Barrier(8)

    def results(_):
        return as_bytes((model.predict_proba(X[:40]), fs.log_softmax_top_k(X[:9], 3)[0]))

    def agree(_):
        start.wait(timeout=60)
        return all(found == expected for found in map(results, range(2000)))

    expected = results(None)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(agree, range(8)))


def compiled_function(module, name, prototype):
    capsule, api = ctypes.py_object(module.__pyx_capi__[name]), ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    get_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    return prototype(get_address(capsule, get_name(capsule)))


@needs_openmp
def test_the_workers_of_a_team_run_at_the_same_time():
    arguments = ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
    Task = ctypes.CFUNCTYPE(None, *arguments)
    parallel_for = compiled_function(
        _team, "parallel_for", ctypes.CFUNCTYPE(None, Task, *arguments)
    )
    everyone, met = threading.Barrier(3), []

    def task(_context, index, worker):
        everyone.wait(timeout=30)
        met.append((index, worker))

    parallel_for(Task(task), None, 3, 3)
    assert sorted(met) == [(0, 0), (1, 1), (2, 2)]


# Workers outlive a call. So if each call may have one more than the last, their number shows
# whether it started a team.
COUNT_THE_WORKERS = """
    import os, numpy as np, fastsoftmax as fs
    x, y = np.random.default_rng(0).random((2000, 300)), np.arange(2000) % 5
    {setup}
    before = len(os.listdir("/proc/self/task"))
    fs.set_num_threads(8)
    fs.softmax(x[0])
    assert len(os.listdir("/proc/self/task")) == before, "a small call started a team"
    for workers, call in enumerate({calls}, 1):
        fs.set_num_threads(1 + workers)
        eval(call)
        assert len(os.listdir("/proc/self/task")) == before + workers, call
"""


@needs_openmp
@needs_linux
def test_large_kernel_calls_start_a_team():
    calls = [
        "fs.softmax(x)",
        "fs.softmax(x, 0)",
        "fs.logsumexp(x, None)",
        "fs.cross_entropy_grad(x, y)",
        "fs.probit(x[:, :3])",
        "fs.linear_cross_entropy_grad(x, x[:5], y)",
        "fs.linear_cross_entropy_grad(x[:5], x, y[:5])",
    ]
    run_python(COUNT_THE_WORKERS.format(setup="", calls=calls), OMP_NUM_THREADS="1")


@needs_openmp
@needs_linux
def test_classifiers_start_a_team():
    setup = "fs.set_num_threads(1); model = fs.SoftmaxClassifier().fit(x, y)"
    calls = ["model.predict_proba(x)", "model.fit(x, y)", "fs.LeastSquaresClassifier().fit(x, y)"]
    run_python(COUNT_THE_WORKERS.format(setup=setup, calls=calls), OMP_NUM_THREADS="1")


def in_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@needs_openmp
@needs_shared_openmp
def test_the_default_is_openmps_count_for_the_calling_thread():
    program = "import fastsoftmax as fs; print(fs.get_num_threads())"
    assert run_python(program, OMP_NUM_THREADS="3") == "3\n"
    default = fs.get_num_threads()
    with threadpool_limits(default + 1, "openmp"):
        assert fs.get_num_threads() == default + 1
        assert in_another_thread(fs.get_num_threads) == default
    assert fs.get_num_threads() == default


@needs_openmp
@needs_shared_openmp
def test_a_set_number_overrides_openmp_in_every_thread(threads):
    before = threadpool_info()
    in_another_thread(threads, 8)
    assert threadpool_info() == before
    with threadpool_limits(3, "openmp"):
        assert fs.get_num_threads() == in_another_thread(fs.get_num_threads) == 8
        threads(None)
        assert fs.get_num_threads() == 3
