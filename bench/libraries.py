"""Each library's best way to run a case: input in its own format, and output preallocated.

A function here yields one call for each way worth timing, and none if the library has no such
operation.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from cases import Case
from harness import CORES, in_process, seconds_per_call

Calls = Iterator[Callable[[], Any]]
PEERS = ["SciPy", "PyTorch", "JAX", "ONNX Runtime"]


def fastsoftmax_calls(case: Case) -> Calls:
    import fastsoftmax

    args, options = case.inputs()
    function, x = getattr(fastsoftmax, case.function), args[0]
    if "in place" in case.twists:
        # Each call needs fresh logits, so this times a copy too, and `time_case` takes it off.
        work = x.copy("K")
        restore = partial(next(stream_calls(case, x, work)))
        yield lambda: (restore(), function(work, *args[1:], out=work, **options))
    elif "softmax" in case.function or case.function.endswith("grad"):
        out = np.empty_like(x)
        plain = len(args) == 1 and options == {"axis": -1}
        yield (
            (lambda: function(x, out=out))
            if plain
            else partial(function, *args, out=out, **options)
        )
    else:
        yield partial(function, *args, **options)


def stream_calls(case: Case, x: Any = None, out: Any = None) -> Calls:
    """One threaded pass that reads the input and, if the function does, writes as many bytes."""
    import torch

    x = case.inputs()[0][0] if x is None else x
    source = torch.from_numpy(x.ravel("K"))
    if case.function == "logsumexp":
        yield source.sum
    else:
        target = torch.from_numpy((np.empty_like(x) if out is None else out).ravel("K"))
        yield partial(torch.mul, source, 1.0, out=target)


def scipy_calls(case: Case) -> Calls:
    from scipy import special, stats

    args, options = case.inputs()
    if case.dtype == "bfloat16" or (len(options) > 1 and options.get("from_logits", True)):
        return
    if case.function in ("softmax", "log_softmax", "logsumexp"):
        yield partial(getattr(special, case.function), *args, **options)
    elif case.function in ("entropy", "kl_divergence"):
        yield partial(stats.entropy, *args, axis=case.axis)


def as_tensor(array: Any) -> Any:
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def torch_call(case: Case) -> Callable[[], Any]:
    import torch
    from torch.nn.functional import cross_entropy

    arrays, options = case.inputs()
    name, axis, args = case.function, case.axis, [as_tensor(a) for a in arrays]
    x, out = args[0], torch.empty(case.shape, dtype=args[0].dtype)
    if name.endswith("backward"):
        function = getattr(torch, f"_{name}_data")
        call = partial(function, args[1], x, axis, x.dtype)
        return (lambda: call().div_(options["temperature"])) if "temperature" in options else call
    if name in ("entropy", "kl_divergence"):
        if "logits" in case.twists:
            logs = partial(torch.log_softmax, dim=axis)
            if name == "entropy":
                return lambda: -((lp := logs(x)).exp() * lp).sum(axis)
            return lambda: ((lp := logs(x)).exp() * (lp - logs(args[1]))).sum(axis)
        if name == "entropy":
            return lambda: torch.special.entr(x / x.sum(axis, True)).sum(axis)
        y = args[1]
        return lambda: torch.xlogy(p := x / x.sum(axis, True), p * y.sum(axis, True) / y).sum(axis)
    if name.startswith("cross"):
        x, weight = x.movedim(axis, 1), options.get("class_weight")
        target = args[1].movedim(axis, 1) if "soft" in case.twists else args[1]
        loss = partial(
            cross_entropy,
            x.requires_grad_(name.endswith("grad")),
            target,
            None if weight is None else as_tensor(weight),
            label_smoothing=options.get("label_smoothing", 0.0),
        )
        return (lambda: torch.autograd.grad(loss(), x)) if name.endswith("grad") else loss
    function = getattr(torch, name)
    out = torch.logsumexp(x, axis) if name == "logsumexp" else out
    if len(options) == 1:
        return lambda: function(x, axis, out=out)
    hidden = as_tensor(~options["where"]) if "where" in options else None

    bias = as_tensor(options["bias"]) if "bias" in options else None

    def prepared() -> Any:
        z = x / options["temperature"] if "temperature" in options else x
        z = z if bias is None else z + bias
        z = z if hidden is None else z.masked_fill(hidden, -np.inf)
        return function(z, axis, out=out), "return_logsumexp" in options and z.logsumexp(axis)

    return prepared


def torch_calls(case: Case) -> Calls:
    import torch

    call = torch_call(case)
    for threads in {1, CORES}:
        torch.set_num_threads(threads)
        yield call


def jax_calls(case: Case) -> Calls:
    import jax
    import jax.numpy as jnp
    from jax.scipy.special import entr, rel_entr

    jax.config.update("jax_enable_x64", True)
    arrays, options = case.inputs()
    name, axis = case.function, case.axis

    def loss(x: Any, y: Any) -> Any:
        log_p, q = jnp.moveaxis(jax.nn.log_softmax(x, axis), axis, -1), case.shape[axis]
        if not {"soft", "smoothing", "class weights"} & {*case.twists}:
            return -jnp.take_along_axis(log_p, y[..., None], -1).mean()
        y = jnp.moveaxis(y, axis, -1) if y.shape == x.shape else jax.nn.one_hot(y, q, dtype=x.dtype)
        e, w = options.get("label_smoothing", 0), options.get("class_weight", 1)
        return -(w * ((1 - e) * y + e / q) * log_p).sum() / (w * y).sum()

    def probs(x: Any) -> Any:
        return (
            jax.nn.softmax(x, axis) if "logits" in case.twists else x / x.sum(axis, keepdims=True)
        )

    def row_function(x: Any, where: Any, bias: Any) -> Any:
        x = x / options["temperature"] if "temperature" in options else x
        x = x if bias is None else x + bias
        result = getattr(jax.nn, name)(x, axis=axis, where=where)
        if "return_logsumexp" in options:
            return result, jax.nn.logsumexp(x, axis, where=where)
        return result

    t = options.get("temperature", 1)
    function = {
        "cross_entropy": loss,
        "cross_entropy_grad": jax.value_and_grad(loss),
        "softmax_backward": lambda p, g: p * (g - (p * g).sum(axis, keepdims=True)) / t,
        "log_softmax_backward": lambda lp, g: (g - jnp.exp(lp) * g.sum(axis, keepdims=True)) / t,
        "entropy": lambda p: entr(probs(p)).sum(axis),
        "kl_divergence": lambda p, q: rel_entr(probs(p), probs(q)).sum(axis),
    }.get(name, row_function)
    arrays += [options.get("where"), options.get("bias")] * (function is row_function)
    args, compiled = [a if a is None else jnp.asarray(a) for a in arrays], jax.jit(function)
    if name.endswith("grad") or "return_logsumexp" in options:
        yield lambda: compiled(*args)[1].block_until_ready()
    else:
        yield lambda: compiled(*args).block_until_ready()


def onnx_calls(case: Case) -> Calls:
    import onnx
    import onnxruntime

    arrays, options = case.inputs()
    if case.dtype == "bfloat16" or len(options) > 1 or "soft" in case.twists:
        return
    real = {"float16": "float16", "float32": "float", "float64": "double"}[case.dtype]
    shape, axis = f"{real}[{','.join(map(str, case.shape))}]", case.axis
    head = f"({shape} x) => ({shape} y)"
    if case.function in ("softmax", "log_softmax"):
        operator = "Softmax" if case.function == "softmax" else "LogSoftmax"
        graph = f"{head} {{ y = {operator} <axis = {axis}> (x) }}"
    elif case.function == "logsumexp":
        graph = f"({shape} x) => ({real}[] y) {{ y = ReduceLogSumExp <axes = [{axis}]> (x) }}"
    else:
        return  # it has no gradients, and its loss is a slower log_softmax
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')
    x = np.ascontiguousarray(arrays[0]) if case.twists else arrays[0]
    if x is not arrays[0] and not arrays[0].flags.c_contiguous:
        return  # it takes only C order
    out = np.empty_like(x.sum(axis, keepdims=True) if case.function == "logsumexp" else x)
    for threads in {1, CORES}:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(x))
        binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(out))
        yield lambda s=session, b=binding: (s.run_with_iobinding(b), out)[1]


CALLS: dict[str, Callable[[Case], Calls]] = {
    "fastsoftmax": fastsoftmax_calls,
    "stream": stream_calls,
    "SciPy": scipy_calls,
    "PyTorch": torch_calls,
    "JAX": jax_calls,
    "ONNX Runtime": onnx_calls,
}


def time_case(library: str, case: Case) -> float | None:
    warnings.simplefilter("ignore")
    best = min(map(seconds_per_call, CALLS[library](case)), default=None)
    if library == "fastsoftmax" and "in place" in case.twists:
        return best - seconds_per_call(next(stream_calls(case)))
    return best


def measure(case: Case, libraries: list[str]) -> dict[str, float | None]:
    """Seconds per call, each library in its own process."""
    return {library: in_process(library, time_case, library, case) for library in libraries}


def lead(times: dict[str, float | None]) -> float:
    """How many times faster we are than the fastest peer."""
    return min(t for name in PEERS if (t := times.get(name))) / times["fastsoftmax"]
