"""Awkward arrays, and the comparison of every row function with its twin.

Twins run in long double, which on Windows and on Apple's Arm is no wider than float64.
"""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fastsoftmax as fs
from fastsoftmax import reference
from fastsoftmax._team import HAS_OPENMP

ROOT = Path(__file__).parent.parent
FLOATS = [np.float32, np.float64]
HALVES = [np.float16, ml_dtypes.bfloat16]
LAYOUTS = ["C", "F", "sliced", "stepped", "reversed", "rolled", "swapped", "misaligned"]
FUNCTIONS = [
    "softmax",
    "log_softmax",
    "logsumexp",
    "softmax_backward",
    "log_softmax_backward",
    "cross_entropy",
    "cross_entropy_grad",
    "entropy",
    "kl_divergence",
    "log_softmax_top_k",
    "segment_softmax",
    "segment_log_softmax",
    "segment_logsumexp",
]
# Those whose `out` is shaped like their first argument.
WRITERS = [name for name in FUNCTIONS if name.endswith(("softmax", "backward", "grad"))]
# Twins other than softmax add to 1, or subtract from it, so their tiniest results are inexact.
TWIN_FLOOR = 16 * np.finfo(np.longdouble).eps
needs_openmp = pytest.mark.skipif(not HAS_OPENMP, reason="built without OpenMP")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork or interval timers")
needs_plain_malloc = pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="counts on Linux's own allocator",
)


def lay_out(values, layout):
    """A copy of the values, laid out in memory in another way."""
    values = np.asarray(values)
    shape, dtype = values.shape, values.dtype
    if not shape or layout in "CF":
        return values.copy("F" if layout == "F" else "C")
    if layout == "sliced":
        array = np.ones([n + 3 for n in shape], dtype)[tuple(slice(1, n + 1) for n in shape)]
    elif layout == "stepped":
        array = np.ones((*shape[:-1], 2 * shape[-1]), dtype)[..., ::2]
    elif layout == "reversed":
        array = np.flip(np.ones(shape, dtype))
    elif layout == "rolled":
        array = np.moveaxis(np.ones(shape[1:] + shape[:1], dtype), -1, 0)
    elif layout == "swapped":
        array = np.ones(shape, dtype.newbyteorder() if dtype.kind in "fiu" else dtype)
    else:
        array = np.ones(values.nbytes + 1, np.uint8)[1:].view(dtype).reshape(shape)
    array[...] = values
    return array


def tolerance(dtype):
    """The documented relative error. Half precision adds one rounding."""
    dtype = np.dtype(dtype).newbyteorder("=")
    if dtype.itemsize == 2:
        return float(ml_dtypes.finfo(dtype).eps) / 2 + 1e-5
    return 1e-5 if dtype == np.float32 else 1e-12


def precise(value):
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biu":
        return value.astype(np.float64).astype(np.longdouble)
    return value


def assert_close(actual, expected, scale=0.0, floor=0.0):
    """`scale` is the larger term of a difference that cancels. `floor` is the oracle's error."""
    actual, expected = np.asarray(actual), np.asarray(expected, np.longdouble)
    assert actual.shape == expected.shape
    info = ml_dtypes.finfo(actual.dtype.newbyteorder("="))
    rtol, actual = tolerance(actual.dtype), precise(actual)
    with np.errstate(invalid="ignore"):
        expected = np.where(abs(expected) > float(info.max), expected * np.inf, expected)
        scale = np.nan_to_num(scale, nan=0, posinf=0)
        allowed = rtol * np.maximum(abs(expected), scale) + 4 * float(info.tiny)
        allowed = allowed + floor * (expected != 0)
        good = np.isfinite(expected) & (abs(actual - expected) <= allowed)
    good |= (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    good |= (expected == 0) & (abs(actual) < floor)
    assert good.all(), f"{actual[~good][:5]} != {expected[~good][:5]} at {np.argwhere(~good)[:5]}"


def largest_logit(x, options):
    logits = x / options.get("temperature", 1) + options.get("bias", 0)
    return abs(np.nan_to_num(logits, neginf=0)).max(initial=1)


def twin(name, *args, **options):
    """The reference's results as a list, each with the size of the terms that cancel in it."""
    args, options = [precise(a) for a in args], {k: precise(v) for k, v in options.items()}
    function, axis = getattr(reference, name), options.get("axis", -1)
    result = function(*args, **options)
    if options.get("return_logsumexp") or name == "segment_logsumexp":
        scale = largest_logit(args[0], options)
        return [(result, scale)] if "segment" in name else [(result[0], 0), (result[1], scale)]
    if name == "log_softmax_top_k":
        return [(part, 0) for part in result]
    if name == "logsumexp":
        options.update(b=abs(options["b"]) if "b" in options else None, return_sign=False)
        bound = function(*args, **options)
        value = result[0] if isinstance(result, tuple) else result
        scale = largest_logit(args[0], options) * np.exp(bound - value)
        return [(value, scale)] + ([(result[1], 0)] if isinstance(result, tuple) else [])
    if name.endswith("backward"):
        p, g = np.exp(args[0]) if name.startswith("log") else abs(args[0]), abs(args[1])
        g = g * options.get("where", 1) / options.get("temperature", 1)
        if name.startswith("log"):
            return [(result, g + p * g.sum(axis, keepdims=True))]
        return [(result, p * (g + (p * g).sum(axis, keepdims=True)))]
    if name == "cross_entropy_grad":
        # The gradient at equal logits has the size of the weighted targets, given two classes.
        flat = function(np.zeros_like(args[0]), *args[1:], **options)[1]
        flat = flat if flat.shape[axis] > 1 else np.array(0.25)
        soft = np.shape(args[1]) == args[0].shape or options.get("label_smoothing")
        soft = soft or options.get("z_loss")
        return [(result[0], 0), (result[1], abs(flat).max(initial=0) * 4 if soft else 0)]
    return [(result, 1e-3 if name == "kl_divergence" else 0)]


def check(name, *args, out=None, **options):
    """Call a function, and compare with its twin."""
    with np.errstate(all="ignore"):
        expected = twin(name, *args, **options)
    results = getattr(fs, name)(*args, **options, **({} if out is None else {"out": out}))
    results = results if isinstance(results, tuple) else (results,)
    exact = name in ("softmax", "segment_softmax") and len(results) == 1
    floor = 0 if exact else TWIN_FLOOR
    for result, (value, scale) in zip(results, expected, strict=True):
        if result.dtype == np.int64:
            np.testing.assert_array_equal(result, value, strict=True)
        else:
            assert_close(result, value, scale, floor)
    assert out is None or any(result is out for result in results)


def arguments(name, shape, dtype, rng, axis=-1, rich=False):
    """Valid positional arguments and options. `rich` adds a random choice of the options."""

    def maybe(**options):
        return {k: v for k, v in options.items() if rich and rng.random() < 0.5}

    def normal():
        return np.asarray(3 * rng.standard_normal(shape)).astype(dtype)

    def positive():
        return np.asarray(rng.random(shape) ** 3 + 1e-3).astype(dtype)

    where = np.asarray(rng.random(shape[rng.integers(2) :]) < 0.7)
    if "max" in name or "exp" in name:
        scaling = maybe(where=where, temperature=0.7) | {"axis": axis}
        bias = maybe(bias=normal()[(*(slice(rng.choice([1, None])) for _ in shape), ...)])
    if name.startswith("segment"):
        cuts = rng.integers(shape[0] + 1, size=int(shape[0] ** rng.random()))
        return [normal(), np.sort([0, *cuts, shape[0]])], {}
    if name.endswith("top_k"):
        return [normal(), int(rng.integers(min(shape[axis], 40) + 1))], scaling
    if name.endswith("softmax"):
        return [normal()], scaling | bias | maybe(return_logsumexp=True)
    if name == "logsumexp":
        weights = maybe(b=np.asarray(normal() * (rng.random(shape) < 0.8)).astype(dtype))
        sign = {"return_sign": True} if weights else maybe(return_sign=True)
        return [normal()], scaling | bias | maybe(keepdims=True) | weights | sign
    if name.endswith("backward"):
        forward = getattr(fs, name.removesuffix("_backward"))
        return [forward(normal(), axis), normal()], scaling
    if name in ("entropy", "kl_divergence"):
        options = maybe(base=2, from_logits=True) | {"axis": axis}
        make = normal if "from_logits" in options else positive
        return [make() for _ in range(1 if name == "entropy" else 2)], options
    q, rows = shape[axis], tuple(np.delete(shape, axis))
    options = {"axis": axis, "reduction": rng.choice(["mean", "sum", "none"]) if rich else "none"}
    options |= maybe(sample_weight=np.asarray(rng.random(rows).round(1)), label_smoothing=0.2)
    options |= maybe(class_weight=rng.random(q).round(1))
    if name == "cross_entropy":
        options |= maybe(from_logits=False)
    if "from_logits" not in options:
        options |= maybe(softcap=4.0, z_loss=0.01)
    labels = np.where(
        rng.random(rows) < (0.9 if q else 0), rng.integers(max(q, 1), size=rows), -100
    )
    target = positive() if maybe(soft=True) else labels
    return [positive() if "from_logits" in options else normal(), target], options


def takes(name, shape, axis):
    """Whether the function accepts arrays of this shape, and this kind of axis."""
    if "cross" in name or name.endswith("top_k"):
        return isinstance(axis, int) and bool(shape)
    return bool(shape) or not name.startswith("segment")


def run_python(code, **env):
    """Run a program in a new process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_with_room(room, setup, code):
    """Run `setup`, and then `code` with only `room` more bytes, whoever allocates them."""
    imports = "import resource, numpy as np, fastsoftmax as fs, fastsoftmax._linear"
    limit = f"""
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + {room}, resource.RLIM_INFINITY))
    """
    program = "\n".join(map(textwrap.dedent, [imports, setup, limit, code]))
    return run_python(program, OMP_NUM_THREADS="1")
