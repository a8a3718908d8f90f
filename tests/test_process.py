"""The library as a guest in someone else's process: imports, forks and Ctrl-C."""

import shutil
import signal
from collections import Counter
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy as np
import pytest
from helpers import needs_linux, needs_openmp, needs_plain_malloc, needs_posix, run_python

import fastsoftmax as fs
from fastsoftmax import _isa

BINARIES = f"*{EXTENSION_SUFFIXES[0]}"
COMPILED = sorted(path.name.split(".")[0] for path in Path(fs.__file__).parent.glob(BINARIES))
LOAD_EVERY_COMPILED_MODULE = "from fastsoftmax import " + ", ".join(COMPILED)


def test_the_process_stays_as_it_was():
    run_python(f"""
        import os, signal, sys, warnings, numpy as np

        def state():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            has_gil = sys.version_info < (3, 13) or sys._is_gil_enabled()
            return dict(os.environ), np.geterr(), handlers, list(warnings.filters), has_gil

        before, modules = state(), set(sys.modules)
        {LOAD_EVERY_COMPILED_MODULE}
        import fastsoftmax as fs
        x = np.ones((999, 999))
        fs.cross_entropy_grad(x, np.eye(999)), fs.linear_cross_entropy_grad(x, x[:9], [0] * 999)
        added = {{name.split(".")[0] for name in set(sys.modules) - modules}}
        assert not added & {{"scipy", "sklearn", "threadpoolctl", "torch", "dask", "ml_dtypes"}}
        assert state() == before
        assert np.float32(1e-38) / np.float32(16) > 0, "flush-to-zero is on"
    """)


@needs_plain_malloc
@pytest.mark.parametrize(
    "load",
    [LOAD_EVERY_COMPILED_MODULE, "from fastsoftmax import SoftmaxClassifier"],
    ids=["compiled", "classifier"],
)
def test_malloc_still_returns_freed_arrays_to_the_system(load):
    run_python(f"""
        import resource, numpy as np
        {load}
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        before = resident()
        arrays = [np.ones(20_000_000, np.uint8) for _ in range(10)]
        del arrays[:-1]
        assert resident() - before < 2 * arrays[0].nbytes
    """)


def test_choosing_the_isa():
    assert "ISA: portable" in run_python(
        "import fastsoftmax as f; f.show_config()", FASTSOFTMAX_ISA="portable"
    )
    with pytest.raises(AssertionError, match="FASTSOFTMAX_ISA='sse9' is not available"):
        run_python("import fastsoftmax", FASTSOFTMAX_ISA="sse9")


def test_the_chosen_isa_is_the_one_that_runs(isa):
    x = np.random.default_rng(0).random(1000)
    result = fs.softmax(x)
    _isa.select("portable")  # It has no fused multiply-add, so its last digits differ.
    assert (result == fs.softmax(x)).all() == (isa == "portable")


def test_an_unbuilt_checkout_says_what_to_run(tmp_path):
    shutil.copytree(
        Path(fs.__file__).parent, tmp_path / "fastsoftmax", ignore=shutil.ignore_patterns(BINARIES)
    )
    with pytest.raises(AssertionError, match=r"ImportError: .* Run `pip install \.`"):
        run_python(f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import fastsoftmax")


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_posix), "spawn"])
def test_pools_after_a_threaded_call(method):
    run_python(f"""
        import multiprocessing, numpy as np, fastsoftmax as fs
        x = np.random.default_rng(0).random((500, 1000))
        expected = fs.softmax(x)
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            assert all((p == expected).all() for p in pool.map_async(fs.softmax, [x] * 4).get(120))
    """)


# Each of these libraries shares libgomp with us.
THREADED_CALLS = {
    "torch": "import torch; torch.ones(1000, 1000).exp()",
    "numba": (
        "import numba; numba.vectorize(['f8(f8)'], target='parallel')(lambda v: -v)(np.ones(999)); "
        "assert numba.threading_layer() == 'omp'"
    ),
}


@needs_openmp
@needs_linux
@pytest.mark.parametrize("library", THREADED_CALLS)
@pytest.mark.parametrize(
    "steps",
    [
        "ours fork theirs ours",
        "load ours fork ours theirs",
        "theirs fork ours fork ours",
        "ours theirs fork ours",
    ],
)
def test_forks_beside_other_threaded_libraries(library, steps):
    """The steps after a fork run in the child. The parent then repeats its own."""
    pytest.importorskip(library)
    program = f"""
        import os, signal, numpy as np

        def load():
            import {library}

        def theirs():
            {THREADED_CALLS[library]}

        def ours():
            import fastsoftmax as fs
            fs.set_num_threads(2)
            assert fs.get_num_threads() == (2 if os.getpid() == parent else 1)
            assert (fs.softmax(np.zeros((500, 1024))) == 1 / 1024).all()

        parent, done = os.getpid(), []
        for step in {steps.split()}:
            signal.alarm(60)  # This ends a process that hangs.
            if step != "fork":
                done.append(globals()[step])
                done[-1]()
            elif os.fork():
                signal.alarm(90)
                assert os.wait()[1] == 0, "the child hung or failed"
                for call in done:
                    call()
                break
            else:
                done.clear()
    """
    run_python(program, OMP_NUM_THREADS="2", NUMBA_NUM_THREADS="2", NUMBA_THREADING_LAYER="omp")


@contextmanager
def looks_for_signals(interrupt_at=None):
    """Keep a signal pending, and count at each Python instruction how often its handler runs.

    A compiled call is one instruction, so it counts more than once only if it looks for signals.
    """
    looks = Counter()

    def handler(_number, frame):
        looks[place := (frame.f_code, frame.f_lasti)] += 1
        if looks[place] == interrupt_at:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
    fs.set_num_threads(1)  # A larger team does more work between two looks.
    try:
        yield looks
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        fs.set_num_threads(None)


@needs_posix
@pytest.mark.parametrize(
    ("rows", "features", "classes"),
    [(512, 1024, 16_000), (200_000, 256, 100)],
    ids=["wide", "tall"],
)
def test_ctrl_c_ends_a_linear_loss(rows, features, classes):
    x, w = np.broadcast_to(np.ones(features), (rows, features)), np.ones((classes, features))
    # The import on first use would run the handler too, so it is done beforehand.
    function, y = fs.linear_cross_entropy_grad, np.zeros(rows, int)
    with pytest.raises(KeyboardInterrupt), looks_for_signals(interrupt_at=6):
        function(x, w, y)
    assert function(x[:99], w, y[:99])[0] == pytest.approx(np.log(classes))


@needs_posix
def test_ctrl_c_ends_probit():
    x = np.broadcast_to(np.arange(10.0), (500_000, 10))
    with pytest.raises(KeyboardInterrupt), looks_for_signals(interrupt_at=4):
        fs.probit(x)


@needs_posix
def test_ctrl_c_can_end_each_long_step_of_wide_least_squares():
    X, model = np.random.default_rng(0).random((4000, 4100)), fs.LeastSquaresClassifier()
    with looks_for_signals() as looks:
        model.fit(X, np.arange(4000) % 2)
    # The long steps are the Gram matrix and its Cholesky factor.
    assert sum(count >= 5 for count in looks.values()) >= 2
