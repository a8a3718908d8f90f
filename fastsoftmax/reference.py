"""Plain NumPy twins of the row functions, short enough to be their definitions.

They compute in the type that they are given, long double included, and check nothing.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Axis = int | tuple[int, ...] | None


def _logits(
    x: ArrayLike, where: ArrayLike | None, temperature: float, bias: ArrayLike | None
) -> Array:
    z = np.asarray(x) if temperature == 1 else np.asarray(x) / temperature
    z = z if bias is None else z + bias
    return _kept(where, z, -np.inf)


def _shifted(
    x: ArrayLike, axis: Axis, where: ArrayLike | None, temperature: float, bias: ArrayLike | None
) -> Array:
    if bias is not None:
        x, temperature = _logits(x, None, temperature, bias), 1
    x = _logits(x, where, 1, None)
    return _logits(x - x.max(axis, keepdims=True, initial=-np.inf), None, temperature, None)


def _times(a: Array, b: Array) -> Array:
    """a * b, where 0 * inf is 0."""
    return np.where(a == 0, 0, a * b)


def _kept(where: ArrayLike | None, values: Array, fill: float = 0) -> Array:
    return values if where is None else np.where(where, values, fill)


def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
    return_logsumexp: bool = False,
) -> Any:
    """The twin of `fastsoftmax.softmax`."""
    p = np.exp(_shifted(x, axis, where, temperature, bias))
    p /= p.sum(axis, keepdims=True)
    if return_logsumexp:
        return _kept(where, p), logsumexp(x, axis, where=where, temperature=temperature, bias=bias)
    return _kept(where, p)


def log_softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
    return_logsumexp: bool = False,
) -> Any:
    """The twin of `fastsoftmax.log_softmax`."""
    z = _shifted(x, axis, where, temperature, bias)
    z -= np.log(np.exp(z).sum(axis, keepdims=True))
    z = _kept(where, z, -np.inf)
    if return_logsumexp:
        return z, logsumexp(x, axis, where=where, temperature=temperature, bias=bias)
    return z


def logsumexp(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
) -> Any:
    """The twin of `fastsoftmax.logsumexp`."""
    x = _logits(x, where, temperature, bias)
    if b is not None:
        x = np.where(np.equal(b, 0), -np.inf, x)
    top = x.max(axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isinf(top), 0, top)
    terms = np.exp(x - top)
    total = (terms if b is None else _times(terms, np.asarray(b))).sum(axis, keepdims=keepdims)
    result = np.log(abs(total) if return_sign else total) + top.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


def log_softmax_top_k(
    x: ArrayLike,
    k: int,
    axis: int = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
) -> tuple[Array, Array]:
    """The twin of `fastsoftmax.log_softmax_top_k`."""
    log_p = log_softmax(x, axis, where=where, temperature=temperature)
    keys = np.where(np.isnan(log_p), np.inf, _logits(x, where, 1, None))
    indices = np.argsort(-keys, axis, kind="stable").take(np.arange(k), axis).astype(np.int64)
    return np.take_along_axis(log_p, indices, axis), indices


def _segments(x: ArrayLike, offsets: ArrayLike) -> list[Array]:
    return np.split(np.asarray(x), np.asarray(offsets)[1:-1])


def segment_softmax(x: ArrayLike, offsets: ArrayLike) -> Array:
    """The twin of `fastsoftmax.segment_softmax`."""
    return np.concatenate([softmax(part, 0) for part in _segments(x, offsets)])


def segment_log_softmax(x: ArrayLike, offsets: ArrayLike) -> Array:
    """The twin of `fastsoftmax.segment_log_softmax`."""
    return np.concatenate([log_softmax(part, 0) for part in _segments(x, offsets)])


def segment_logsumexp(x: ArrayLike, offsets: ArrayLike) -> Array:
    """The twin of `fastsoftmax.segment_logsumexp`."""
    sums = np.stack([logsumexp(part, 0) for part in _segments(x, offsets)])
    return sums[: np.size(offsets) - 1]


def softmax_backward(
    probs: Array,
    grad: Array,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
) -> Array:
    """The twin of `fastsoftmax.softmax_backward`."""
    result = probs * (grad - _kept(where, probs * grad).sum(axis, keepdims=True))
    return _kept(where, _logits(result, None, temperature, None))


def log_softmax_backward(
    log_probs: Array,
    grad: Array,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
) -> Array:
    """The twin of `fastsoftmax.log_softmax_backward`."""
    result = grad - np.exp(log_probs) * _kept(where, grad).sum(axis, keepdims=True)
    return _kept(where, _logits(result, None, temperature, None))


def _loss(
    logits: Array,
    target: ArrayLike,
    axis: int,
    with_grad: bool,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> tuple[Any, Any]:
    capped = logits
    if softcap is not None:
        capped = np.where(logits == -np.inf, logits, softcap * np.tanh(logits / softcap))
    log_p = log_softmax(capped, axis)
    y, dtype, q = np.asarray(target), log_p.dtype, log_p.shape[axis]
    log_p, soft = log_p.swapaxes(axis, -1), y.shape == log_p.shape

    def per_row(values: Array) -> Array:
        return np.expand_dims(values, axis).swapaxes(axis, -1) if values.ndim else values[None]

    s = per_row(np.asarray(1 if sample_weight is None else sample_weight, dtype))
    w = np.ones(q, dtype) if class_weight is None else np.asarray(class_weight, dtype)
    if soft:
        y = y.swapaxes(axis, -1).astype(dtype, copy=False)
        mass = s * (y @ w)[..., None]
    else:
        kept = per_row(y != ignore_index)
        labels = per_row(y.astype(np.intp, copy=False)) * kept
        s = s * kept
        mass = s * w[labels]
    if reduction == "mean":
        scale = 1 / mass.sum() if mass.any() else 0
        s, mass = s * scale, mass * scale

    grad, row_weight = np.exp(log_p) if with_grad else None, mass
    if soft or label_smoothing:
        y = y if soft else (labels == np.arange(q)).astype(dtype)
        t = s * w * ((1 - label_smoothing) * y + label_smoothing * y.sum(-1, keepdims=True) / q)
        losses, mass = -_times(t, log_p).sum(-1, keepdims=True), t.sum(-1, keepdims=True)
        if grad is not None:
            grad = mass * grad - t
    else:
        losses = -_times(mass, np.take_along_axis(log_p, labels, -1))
        if grad is not None:
            np.put_along_axis(grad, labels, np.take_along_axis(grad, labels, -1) - 1, -1)
            grad *= mass
    if z_loss:
        normaliser = per_row(logsumexp(capped, axis))
        pull = _times(z_loss * row_weight, normaliser)
        losses = losses + _times(pull, normaliser)
        if grad is not None:
            grad += 2 * pull * np.exp(log_p)
    if grad is not None:
        if softcap is not None:
            grad /= (
                np.cosh(np.where(logits == -np.inf, 0, logits) / softcap).swapaxes(axis, -1) ** 2
            )
        grad[mass[..., 0] == 0] = 0
        grad = grad.swapaxes(axis, -1)
    return losses.swapaxes(axis, -1).squeeze(axis) if reduction == "none" else losses.sum(), grad


def _log_probs(p: ArrayLike, axis: Axis, from_logits: bool) -> Array:
    p = np.asarray(p)
    return log_softmax(p, axis) if from_logits else np.log(p / p.sum(axis, keepdims=True))


def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    axis: int = -1,
    *,
    from_logits: bool = True,
    **options: Any,
) -> Any:
    """The twin of `fastsoftmax.cross_entropy`."""
    x = np.asarray(logits) if from_logits else _log_probs(logits, axis, False)
    return _loss(x, target, axis, False, **options)[0]


def cross_entropy_grad(
    logits: ArrayLike, target: ArrayLike, axis: int = -1, **options: Any
) -> tuple[Any, Array]:
    """The twin of `fastsoftmax.cross_entropy_grad`."""
    return _loss(np.asarray(logits), target, axis, True, **options)


def linear_cross_entropy(
    x: Array, weight: Array, target: ArrayLike, *, bias: Array | None = None, **options: Any
) -> Any:
    """The twin of `fastsoftmax.linear_cross_entropy`."""
    return cross_entropy(x @ weight.T + (0 if bias is None else bias), target, **options)


def linear_cross_entropy_grad(
    x: Array,
    weight: Array,
    target: ArrayLike,
    *,
    bias: Array | None = None,
    wrt: Collection[str] = ("x", "weight", "bias"),
    **options: Any,
) -> tuple[Any, ...]:
    """The twin of `fastsoftmax.linear_cross_entropy_grad`, for two-dimensional `x`."""
    loss, r = cross_entropy_grad(x @ weight.T + (0 if bias is None else bias), target, **options)
    grads = {"x": r @ weight, "weight": r.T @ x, "bias": None if bias is None else r.sum(0)}
    return loss, *(grad if name in wrt else None for name, grad in grads.items())


def entropy(
    p: ArrayLike, axis: Axis = -1, *, base: float | None = None, from_logits: bool = False
) -> Any:
    """The twin of `fastsoftmax.entropy`."""
    log_p = _log_probs(p, axis, from_logits)
    return -_times(np.exp(log_p), log_p).sum(axis) / (float(np.log(base)) if base else 1)


def kl_divergence(
    p: ArrayLike,
    q: ArrayLike,
    axis: Axis = -1,
    *,
    base: float | None = None,
    from_logits: bool = False,
) -> Any:
    """The twin of `fastsoftmax.kl_divergence`."""
    log_p, log_q = (_log_probs(a, axis, from_logits) for a in np.broadcast_arrays(p, q))
    undefined = np.isnan(log_q).any(axis)
    kl = _times(np.exp(log_p), log_p - log_q).sum(axis) / (float(np.log(base)) if base else 1)
    return np.where(undefined, np.nan, kl)


def log_probit(x: ArrayLike, axis: int = -1, *, sigma: float = 1.0) -> Array:
    """The twin of `fastsoftmax.log_probit`, for finite rows: a sum over a fine grid, in float64."""
    from scipy.special import log_ndtr

    def of_row(o: Array, step: float = 0.02) -> Array:
        z = np.arange((o.min() + o.max()) / 2 - 9, o.max() + 12, step)[:, None] - o
        log_cdf = log_ndtr(z)
        terms = log_cdf.sum(axis=1, keepdims=True) - log_cdf - z * z / 2
        return logsumexp(terms, axis=0) + np.log(step / np.sqrt(2 * np.pi))

    return np.apply_along_axis(of_row, axis, np.asarray(x, float) / sigma)


def probit(x: ArrayLike, axis: int = -1, *, sigma: float = 1.0) -> Array:
    """The twin of `fastsoftmax.probit`."""
    return np.exp(log_probit(x, axis, sigma=sigma))
