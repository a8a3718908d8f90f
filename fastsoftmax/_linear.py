"""Cross-entropy of a linear layer, without ever holding its logits."""

from __future__ import annotations  # so that help() shows the names of types, not their unions

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import floats
from ._features import Features
from ._losses import Target, rounded
from ._passes import linear_loss

Array = NDArray[Any]
ARGUMENTS = ("x", "weight", "bias")


def checked_target(x: Array, weight: Array, wide: bool, target: ArrayLike, *options: Any) -> Target:
    """The target for this layer's logits, which are in float64 if `wide`."""
    shape = *x.shape[:-1], len(weight)  # Only their shape and type count, so they share one entry.
    logits: Array = np.ndarray(shape, "f8" if wide else "f4", bytes(8), 0, [0] * len(shape))
    return Target(logits, target, -1, *options)


def checked_linear_loss(
    layer: Sequence[Any], target: Target, grads: Sequence[Any], dtype: np.dtype[Any], rounds: bool
) -> Any:
    """The loss in `dtype`, for callers that vouch for the arrays.

    `layer` is x, the weight and the bias or None. `grads` has a contiguous array to fill for each,
    or None. `rounds` allows products in bfloat16.
    """
    (x, w, b), (grad_x, grad_w, grad_b) = layer, grads
    shape = math.prod(x.shape[:-1]), x.shape[-1]
    matrix, losses = x.reshape(shape), None if target.reduces else np.zeros(shape[0], dtype)
    grad_x = None if grad_x is None else grad_x.reshape(shape)
    total = linear_loss(Features(matrix), w, b, target, rounds, losses, grad_x, grad_w, grad_b)
    # NaN or infinity in a row that counts makes the total NaN. In an ignored row that is not
    # skipped it spoils only grad_w, as 0 * NaN, and does so for every class, so the first shows it.
    if grad_w is not None and not math.isnan(total) and np.count_nonzero(np.isnan(grad_w[:1])):
        finite = np.where(np.isfinite(matrix), matrix, matrix.dtype.type(0))
        linear_loss(Features(finite), w, b, target, rounds, None, None, grad_w, None)
    return rounded(total, dtype) if losses is None else losses.reshape(x.shape[:-1])[()]


def _evaluate(
    x: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    bias: ArrayLike | None,
    wrt: Collection[str],
    *options: Any,
) -> tuple[Any, ...]:
    inputs, w = floats(x, "x", 0), floats(weight, "weight", 0)
    b = None if bias is None else floats(bias, "bias", -np.inf)
    if w.ndim != 2 or inputs.shape[-1:] != w.shape[1:]:
        raise ValueError(
            f"x has shape {inputs.shape} and weight has shape {w.shape}; "
            "expected (..., features) and (classes, features)"
        )
    if b is not None and b.shape != w.shape[:1]:
        raise ValueError(f"bias has shape {b.shape}; expected one entry per class, {w.shape[:1]}")
    layer = inputs, w, b
    dtypes = {a.dtype for a in layer if a is not None}
    wide = np.dtype(np.float64) in dtypes
    dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float64 if wide else np.float32)
    checked = checked_target(inputs, w, wide, target, *options)
    grads = [
        np.empty(a.shape, dtype) if a is not None and name in wrt else None
        for name, a in zip(ARGUMENTS, layer, strict=True)
    ]
    rounds = dtype.type.__name__ == "bfloat16"
    return checked_linear_loss(layer, checked, grads, dtype, rounds), *grads


def linear_cross_entropy(
    x: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Any:
    """Return ``cross_entropy(x @ weight.T + bias, target)``, a block of rows at a time.

    Parameters
    ----------
    x : array_like of shape (..., features)
    weight : array_like of shape (classes, features)
    target : array_like of shape (...) or (..., classes)
        Class indices or soft labels.
    bias : array_like of shape (classes,), optional
    reduction, sample_weight, class_weight, ignore_index, label_smoothing, softcap, z_loss
        As in `cross_entropy`.

    Returns
    -------
    scalar or ndarray

    Examples
    --------
    >>> linear_cross_entropy([[1.0, 1.0]], [[1.0, 0.0], [0.0, 1.0]], [0]).round(4)
    np.float64(0.6931)
    """
    options = reduction, sample_weight, class_weight, ignore_index, label_smoothing, softcap, z_loss
    return _evaluate(x, weight, target, bias, (), *options)[0]


def linear_cross_entropy_grad(
    x: ArrayLike,
    weight: ArrayLike,
    target: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    wrt: str | Collection[str] = ARGUMENTS,
) -> tuple[Any, Any, Any, Any]:
    """Return `linear_cross_entropy` and its gradients.

    Parameters
    ----------
    x, weight, target, bias
        As in `linear_cross_entropy`.
    reduction, sample_weight, class_weight, ignore_index, label_smoothing, softcap, z_loss
        As in `cross_entropy`.
    wrt : str or collection of str
        Which of "x", "weight" and "bias" need a gradient. The others cost nothing.

    Returns
    -------
    loss : scalar or ndarray
    grad_x, grad_weight, grad_bias : ndarray
        Of the reduced loss, or of the sum of the rows' losses. One that is not in `wrt` is None,
        and so is `grad_bias` without a bias.

    Examples
    --------
    >>> loss, grad_x, grad_weight, _ = linear_cross_entropy_grad([[2.0]], [[0.0], [0.0]], [0])
    >>> grad_weight
    array([[-1.],
           [ 1.]])
    """
    options = reduction, sample_weight, class_weight, ignore_index, label_smoothing, softcap, z_loss
    names = [wrt] if isinstance(wrt, str) else list(wrt)
    if not all(name in ARGUMENTS for name in names):
        raise ValueError(f"wrt must hold names from {ARGUMENTS}, got {wrt!r}")
    return _evaluate(x, weight, target, bias, names, *options)
