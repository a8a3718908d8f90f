"""What memory a call touches, allocates and keeps."""

import ctypes
import gc
import mmap
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import FLOATS, FUNCTIONS, WRITERS, arguments, check, needs_plain_malloc, run_with_room
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits

import fastsoftmax as fs
from fastsoftmax import _platform

MIB = 2**20


def forbid(address, size):
    if sys.platform == "win32":
        no_access, before = 1, ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, before)
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def fenced(values, at_end):
    """A copy that touches an unreadable page at its end, or at its start."""
    page = mmap.PAGESIZE
    size = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in 0, page + size:
        forbid(ctypes.c_void_p(memory.ctypes.data + fence), page)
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
                out = fence(args[0]) if name in WRITERS else None
                check(name, *map(fence, args), out=out, **{k: fence(v) for k, v in options.items()})
        x, w = (rng.random(s).astype(dtype) for s in (shape, (shape[0] + 2, shape[1])))
        check("softmax", fence(np.repeat(x, 2, 1).ravel()[:-1])[::2])
        assert_array_equal(fs.probit(fence(x)), fs.probit(x))
        labels = rng.integers(3, size=len(x))
        expected = fs.linear_cross_entropy_grad(x, w, labels)
        assert_array_equal(
            fs.linear_cross_entropy_grad(*map(fence, (x, w, labels)))[2], expected[2]
        )


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_no_classifier_touches_memory_beside_its_arrays(isa, dtype, at_end):
    X, y = load_digits(return_X_y=True)
    data, fence = X[:67, :35].astype(dtype), partial(fenced, at_end=at_end)
    csr = sparse.csr_array(data)
    csr.data, csr.indices, csr.indptr = map(fence, (csr.data, csr.indices, csr.indptr))
    for form in fence(data), fence(data.T).T, csr:
        assert fs.SoftmaxClassifier().fit(form, y[:67]).score(form, y[:67]) == 1


@needs_plain_malloc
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
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        return [sys.getrefcount(value) for value in (x, y, out, x.dtype)], resident

    (counts, memory), (later_counts, later_memory) = calls(200), calls(3000)
    assert later_counts == counts and later_memory - memory < 2e6


@needs_plain_malloc
def test_in_place_allocates_nothing_of_its_size():
    setup = "block = np.zeros((200, 240, 280), np.float32)"  # 51 MiB
    code = """
        for x in block, block.T:
            for axis in 0, 1, -1, (0, 2), None:
                assert fs.softmax(x, axis, out=x) is x
            fs.cross_entropy_grad(x, np.zeros(x.shape[:2], int), out=x)
    """
    run_with_room(5 * MIB, setup, code)


@needs_plain_malloc
def test_logits_are_never_held():
    setup = "x, w = np.ones((4096, 4), np.float32), np.ones((30_000, 4), np.float32)"
    code = "print(fs.linear_cross_entropy_grad(x, w, np.zeros(4096, int))[0])"
    assert float(run_with_room(128 * MIB, setup, code)) == pytest.approx(np.log(30_000))


@needs_plain_malloc
def test_a_failed_allocation_is_a_memory_error():
    setup = "x, w = np.ones(1_000_000, np.float16), np.ones((20_000, 1))"
    code = """
        layer = lambda: fs.linear_cross_entropy(w[:999], w, [0] * 999)
        for call in (lambda: fs.softmax(x, out=x), layer):
            try:
                call()
            except MemoryError:
                print("refused", x[-1])
    """
    assert run_with_room(MIB // 2, setup, code) == "refused 1.0\n" * 2


def test_scratch_is_reused_unless_it_is_large(threads):
    threads(2)  # By default a busy machine changes the count, and a larger team needs more scratch.

    def allocated(classes):
        """The bytes that one call leaves behind, and the most that it holds."""
        x, w, y = np.ones((256, 1)), np.ones((classes, 1)), np.zeros(256, int)
        tracemalloc.start()
        fs.linear_cross_entropy(x, w, y)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return kept, peak

    kept, peak = allocated(40_000)
    assert kept < MIB and peak > 64 * MIB
    allocated(10_000)
    assert allocated(10_000)[1] < MIB


V1, V2 = "/sys/fs/cgroup/memory", "/sys/fs/cgroup"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {f"{V2}/memory.max": "4096\n"}, 4096),
        ("0::/a/b", {f"{V2}/a/b/memory.max": "4096", f"{V2}/a/memory.max": "8192"}, 4096),
        ("0::/a/b", {f"{V2}/a/b/memory.max": "max", f"{V2}/a/memory.max": "8192"}, 8192),
        ("0::/a", {f"{V2}/a/memory.max": "max", f"{V2}/other/memory.max": "4096"}, None),
        ("5:cpu:/b\n4:memory:/a\n0::/", {f"{V1}/a/memory.limit_in_bytes": "4096"}, 4096),
        ("4:hugetlb,memory:/a", {f"{V1}/a/memory.limit_in_bytes": "4096"}, 4096),
        ("4:memory:/docker/a", {f"{V1}/memory.limit_in_bytes": "4096"}, 4096),
        ("4:memory:/", {f"{V1}/memory.limit_in_bytes": "9223372036854771712"}, None),
        ("", {}, None),
    ],
)
def test_a_containers_memory_limit(groups, files, expected, monkeypatch):
    files = files | {"/proc/self/cgroup": groups}
    monkeypatch.setattr(_platform, "_read", lambda path: files.get(path, ""))
    machine = _platform.physical_memory()
    assert 256 * MIB < machine < 2**50
    assert _platform.memory_limit.__wrapped__() == (expected or machine)
