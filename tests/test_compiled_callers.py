import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python
from numpy.testing import assert_allclose

import fastsoftmax as fs

MODULE = """
from fastsoftmax cimport cython_kernels as k

def run_{p}({real}[::1] x, {real}[:, ::1] out, Py_ssize_t label):
    cdef Py_ssize_t n = len(x)
    cdef {real} total, loss, alone, refused
    with nogil:
        k.{p}softmax(&x[0], &out[0, 0], n)
        k.{p}log_softmax(&x[0], &out[1, 0], n)
        loss = k.{p}cross_entropy(&x[0], &out[2, 0], n, label)
        alone = k.{p}cross_entropy(&x[0], NULL, n, label)
        refused = k.{p}cross_entropy(&x[0], &out[2, 0], n, n)
        total = k.{p}logsumexp(&x[0], n)
    return total, loss, alone, refused
"""


def test_a_cython_module(tmp_path):
    pytest.importorskip("Cython")
    source = MODULE.format(p="s", real="float") + MODULE.format(p="d", real="double")
    (tmp_path / "caller.pyx").write_text(source)
    path = os.pathsep.join([str(tmp_path), str(Path(fs.__file__).parent.parent)])
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-qi", "caller.pyx"]
    subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path, "CFLAGS": "-O0"}, check=True
    )
    program = """
        import caller, numpy as np, fastsoftmax as fs
        for run, dtype in (caller.run_s, "f4"), (caller.run_d, "f8"):
            for n in 1, 7, 100, 300_000:
                x, out = np.random.default_rng(n).random(n, dtype), np.empty((3, n), dtype)
                loss, grad = fs.cross_entropy_grad(x, n - 1)
                np.testing.assert_equal(run(x, out, n - 1), (fs.logsumexp(x), loss, loss, np.nan))
                np.testing.assert_equal(out, [fs.softmax(x), fs.log_softmax(x), grad])
    """
    run_python(program, PYTHONPATH=path)


def test_numba():
    numba = pytest.importorskip("numba")
    address = numba.extending.get_cython_function_address(
        "fastsoftmax.cython_kernels", "dlogsumexp"
    )
    logsumexp = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_ssize_t)(address)

    @numba.njit(nogil=True)
    def rows(x):
        return np.array([logsumexp(x[i].ctypes.data, x.shape[1]) for i in range(len(x))])

    x = np.random.default_rng(0).random((5, 40))
    assert_allclose(rows(x), fs.logsumexp(x), 1e-15)
