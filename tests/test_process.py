"""The library as a guest in someone else's process: threads, forks, memory and imports."""

import ctypes
import gc
import mmap
import os
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import FLOATS, FUNCTIONS, arguments, check, run_python
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_info, threadpool_limits

import fastsoftmax as fs
from fastsoftmax._team import HAS_OPENMP

X, Y = load_digits(return_X_y=True)
linux_without_sanitizer = pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="counts on Linux's own allocator",
)


def everything():
    """The bytes of a result of each kind."""
    rng, results = np.random.default_rng(0), []
    for name in FUNCTIONS:
        for shape, axis in [((30_000, 3), 1), ((300, 301), 1), ((1, 150_000), 1), ((2000, 40), 0)]:
            args, options = arguments(name, shape, np.float32, rng, axis, rich=True)
            results.append(getattr(fs, name)(*args, **options))
    results.append(fs.log_probit(X[:99, :9]))
    for classes in 10, 9000:
        results.append(fs.linear_cross_entropy_grad(X[:500], rng.random((classes, 64)), Y[:500]))
    for model in (
        fs.SoftmaxClassifier(),
        fs.SoftmaxClassifier(l1_ratio=1),
        fs.LeastSquaresClassifier(),
    ):
        results += [model.fit(data, Y).decision_function(data) for data in (X, sparse.csr_array(X))]
    results.append(fs.ProbitClassifier().fit(X[:300], Y[:300]).coef_)
    parts = [part for r in results for part in (r if isinstance(r, tuple) else [r])]
    return [part.tobytes() for part in parts if part is not None]


def test_results_do_not_depend_on_the_threads(threads):
    threads(1)
    expected = everything()
    for count in 2, 3, 16:
        threads(count)
        assert everything() == expected


def test_eight_python_threads_at_once():
    expected = everything()
    before = threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: everything() == expected, range(8)))
    assert threadpool_info() == before


@pytest.mark.skipif(not HAS_OPENMP, reason="built without OpenMP")
def test_thread_limits_are_honoured(threads):
    assert (
        run_python("import fastsoftmax as f; print(f.get_num_threads())", OMP_NUM_THREADS="3")
        == "3\n"
    )
    before = threadpool_info()
    threads(5)
    assert threadpool_info() == before
    with threadpool_limits(1):
        assert fs.get_num_threads() == 1 or os.cpu_count() == 1
    assert fs.get_num_threads() == 5


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools_after_a_threaded_call(method):
    run_python(f"""
        import multiprocessing, numpy as np, fastsoftmax as fs
        x = np.random.default_rng(0).random((500, 1000))
        expected = fs.softmax(x)
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            assert all((p == expected).all() for p in pool.map_async(fs.softmax, [x] * 4).get(120))
    """)


def test_the_process_stays_as_it_was():
    run_python("""
        import os, sys, numpy as np
        environment, modules = dict(os.environ), set(sys.modules)
        import fastsoftmax as fs
        fs.cross_entropy_grad(np.ones((999, 999)), np.eye(999))
        added = {name.split(".")[0] for name in set(sys.modules) - modules}
        assert not added & {"scipy", "sklearn", "threadpoolctl", "torch", "dask", "ml_dtypes"}
        assert dict(os.environ) == environment
        assert np.float32(1e-38) / np.float32(16) > 0, "flush-to-zero is on"
    """)


def test_choosing_the_isa():
    assert "ISA: portable" in run_python(
        "import fastsoftmax as f; f.show_config()", FASTSOFTMAX_ISA="portable"
    )
    with pytest.raises(AssertionError, match="FASTSOFTMAX_ISA='sse9' is not available"):
        run_python("import fastsoftmax", FASTSOFTMAX_ISA="sse9")


def test_an_unbuilt_checkout_says_what_to_run(tmp_path):
    shutil.copytree(
        Path(fs.__file__).parent, tmp_path / "fastsoftmax", ignore=shutil.ignore_patterns("*.so")
    )
    with pytest.raises(AssertionError, match=r"ImportError: .* Run `pip install \.`"):
        run_python(f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import fastsoftmax")


def fenced(values, at_end):
    """A copy that touches an unreadable page at its end, or at its start."""
    page = mmap.PAGESIZE
    size = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in 0, page + size:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    start = page + at_end * (size - values.nbytes)
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", [*FLOATS, np.float16])
def test_no_kernel_touches_memory_beside_its_arrays(isa, dtype, at_end):
    rng = np.random.default_rng(0)

    def fence(value):
        return fenced(value, at_end) if isinstance(value, np.ndarray) else value

    for shape in [(1, 1), (33, 2), (17, 3), (16, 15), (5, 17), (3, 67), (19, 259), (2, 1031)]:
        for name in FUNCTIONS:
            for axis in 0, 1:
                args, options = arguments(name, shape, dtype, rng, axis, rich=True)
                out = fence(args[0]) if "softmax" in name or "grad" in name else None
                check(name, *map(fence, args), out=out, **{k: fence(v) for k, v in options.items()})
        x, w = (rng.random(s).astype(dtype) for s in (shape, (shape[0] + 2, shape[1])))
        check("softmax", fence(np.repeat(x, 2, 1).ravel()[:-1])[::2])
        assert_array_equal(fs.probit(fence(x)), fs.probit(x))
        labels = rng.integers(3, size=len(x))
        expected = fs.linear_cross_entropy_grad(x, w, labels)
        assert_array_equal(
            fs.linear_cross_entropy_grad(*map(fence, (x, w, labels)))[2], expected[2]
        )
    data = X[:67, :35].astype(np.float32 if dtype == np.float16 else dtype)
    csr = sparse.csr_array(data)
    csr.data, csr.indices, csr.indptr = map(fence, (csr.data, csr.indices, csr.indptr))
    for form in fence(data), fence(data.T).T, csr:
        assert fs.SoftmaxClassifier().fit(form, Y[:67]).score(form, Y[:67]) == 1


@linux_without_sanitizer
def test_nothing_leaks():
    x, y, out = np.ones((40, 300)), np.zeros(40, int), np.empty((40, 300))

    def calls(count):
        for _ in range(count):
            (
                fs.softmax(x),
                fs.log_softmax(x, 0, out=out),
                fs.logsumexp(x, b=x),
                fs.kl_divergence(x, x),
            )
            fs.cross_entropy_grad(x, y, out=out), fs.linear_cross_entropy_grad(x, x[:2], y)
            with pytest.raises(ValueError):
                fs.cross_entropy(x, y - 1)
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        return [sys.getrefcount(value) for value in (x, y, out, x.dtype)], resident

    (counts, memory), (later_counts, later_memory) = calls(200), calls(3000)
    assert later_counts == counts and later_memory - memory < 2e6


@linux_without_sanitizer
def test_a_failed_allocation_is_a_memory_error():
    program = """
        import resource, numpy as np, fastsoftmax as fs
        from fastsoftmax import linear_cross_entropy
        x, w = np.ones(1_000_000, np.float16), np.ones((20_000, 1))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**19, resource.RLIM_INFINITY))
        layer = lambda: linear_cross_entropy(w[:999], w, [0] * 999)
        for call in (lambda: fs.softmax(x, out=x), layer):
            try:
                call()
            except MemoryError:
                print("refused", x[-1])
    """
    assert run_python(program, OMP_NUM_THREADS="1") == "refused 1.0\n" * 2
