"""The public functions. Each decides from types and shapes whether the operators cover a call."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import _composites, _loss_ops, _softmax_ops
from ._composites import Loss, class_dim

AUTOCAST_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
FLOATS = (*AUTOCAST_FLOATS, torch.float64)


def _is_ordinary(tensor: Any, dtypes: Sequence[torch.dtype] = FLOATS) -> bool:
    """Whether this is plain memory. An exported program should run without this package."""
    return (
        (type(tensor) is Tensor or type(tensor) is torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype in dtypes
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and tensor.numel() > 0
        and not torch.compiler.is_exporting()
    )


def _is_dim(dim: Any, x: Tensor) -> bool:
    return type(dim) is int and -x.ndim <= dim < x.ndim


def _normalised(ours: Any, theirs: Any, x: Tensor, dim: Any, level: int, dtype: Any) -> Tensor:
    if _is_ordinary(x) and _is_dim(dim, x) and (dtype is None or dtype in FLOATS):
        return ours(x if dtype is None else x.to(dtype), dim)
    return theirs(x, dim, level + 2, dtype)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """Return `torch.nn.functional.softmax`.

    Parameters
    ----------
    input : Tensor
    dim : int
    dtype : torch.dtype, optional
        The type to cast `input` to first.

    Returns
    -------
    Tensor
    """
    return _normalised(_softmax_ops.softmax, functional.softmax, input, dim, _stacklevel, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """Return `torch.nn.functional.log_softmax`.

    Parameters
    ----------
    input, dim, dtype
        As in `softmax`.

    Returns
    -------
    Tensor
    """
    ours = _softmax_ops.log_softmax
    return _normalised(ours, functional.log_softmax, input, dim, _stacklevel, dtype)


def logsumexp(
    input: Tensor,
    dim: int | list[int] | tuple[int, ...],
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return `torch.logsumexp`.

    Parameters
    ----------
    input : Tensor
    dim : int or sequence of ints
    keepdim : bool
    out : Tensor, optional
        With it, the call goes to PyTorch.

    Returns
    -------
    Tensor
    """
    if out is not None:
        return torch.logsumexp(input, dim, keepdim, out=out)
    given = dim if isinstance(dim, Sequence) else [dim]
    if _is_ordinary(input):
        dims = sorted({d % input.ndim for d in given if _is_dim(d, input)})
        if dims and len(dims) == len(given):
            result = _softmax_ops.logsumexp(input, dims)
            return result if keepdim else result.squeeze(dims)
    return torch.logsumexp(input, dim, keepdim)


def _covers(x: Tensor, w: Tensor | None, b: Tensor | None, loss: Loss) -> bool:
    """Whether the call is valid and ordinary. If not, PyTorch computes it or names the fault."""
    if not _is_ordinary(x) or x.ndim == 0:
        return False
    mixes = x.dtype != torch.float64 and torch.is_autocast_enabled("cpu")
    dtypes, shape, dim = AUTOCAST_FLOATS if mixes else (x.dtype,), [*x.shape], class_dim(x)
    if w is not None:
        if not (
            _is_ordinary(w, dtypes) and w.ndim == 2 and w.shape[1] == shape[-1] and x.ndim <= 2
        ):
            return False
        shape[-1] = w.shape[0]
    for vector in b, loss.weight:
        if vector is not None and not (
            _is_ordinary(vector, dtypes) and vector.shape == (shape[dim],)
        ):
            return False
    if loss.reduction not in ("mean", "sum", "none") or not 0 <= loss.smoothing <= 1:
        return False
    if not isinstance(loss.ignore_index, Integral):
        return False
    if _is_ordinary(loss.target, (torch.int64,)):
        return [*loss.target.shape] == shape[:dim] + shape[dim + 1 :]
    return (
        _is_ordinary(loss.target, dtypes)
        and [*loss.target.shape] == shape
        and loss.ignore_index < 0
    )


def _check_stabilisers(softcap: Any, z_loss: Any) -> None:
    """The kernels check these too, but a call that PyTorch computes never reaches them."""
    for name, value in ("softcap", 1 if softcap is None else softcap), ("z_loss", z_loss):
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a real number, got {value!r}")
    if softcap is not None and not 0 < softcap < math.inf:
        raise ValueError(f"softcap must be positive and finite, or None, got {softcap!r}")
    if not 0 <= z_loss < math.inf:
        raise ValueError(f"z_loss must be finite and not negative, got {z_loss!r}")


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Tensor:
    """Return `torch.nn.functional.cross_entropy`.

    Parameters
    ----------
    input : Tensor of shape (C,), (N, C) or (N, C, ...)
    target : Tensor
        Class indices or probabilities.
    weight, size_average, ignore_index, reduce, reduction, label_smoothing
        As in PyTorch.
    softcap, z_loss
        As in `fastsoftmax.cross_entropy`.

    Returns
    -------
    Tensor
    """
    _check_stabilisers(softcap, z_loss)
    if size_average is not None or reduce is not None:
        reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
    loss = Loss(target, weight, reduction, ignore_index, label_smoothing, softcap, z_loss)
    module = _loss_ops if _covers(input, None, None, loss) else _composites
    return module.cross_entropy(input, None, None, *loss)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Tensor:
    """Return `torch.nn.functional.linear_cross_entropy`, without holding the logits.

    Parameters
    ----------
    input : Tensor of shape (..., features)
    linear_weight : Tensor of shape (C, features)
    target : Tensor of shape (...) or (..., C)
        Class indices or probabilities.
    linear_bias, weight, reduction, ignore_index, label_smoothing
        As in PyTorch.
    options : LinearCrossEntropyOptions, optional
        Used only where the call goes to PyTorch.
    softcap, z_loss
        As in `fastsoftmax.cross_entropy`.

    Returns
    -------
    Tensor
    """
    _check_stabilisers(softcap, z_loss)
    x, w, b, rows = input, linear_weight, linear_bias, None
    if not isinstance(w, Tensor):
        raise TypeError(f"linear_weight must be a Tensor, got {type(w).__name__}")
    if isinstance(x, Tensor) and x.ndim > 2 and w.ndim == 2:
        rows = x.shape[:-1]
        if target.shape not in (rows, rows + w.shape[:1]):
            raise ValueError(
                f"target has shape {tuple(target.shape)}; expected {tuple(rows)} for class indices "
                f"or {(*rows, w.shape[0])} for probabilities"
            )
        x, target = x.flatten(0, -2), target.flatten(0, len(rows) - 1)
    ignored = -100 if ignore_index is None else ignore_index
    loss = Loss(target, weight, reduction, ignored, label_smoothing, softcap, z_loss)
    if _covers(x, w, b, loss) and (ignore_index is None or not target.is_floating_point()):
        value = _loss_ops.cross_entropy(x, w, b, *loss)
    elif softcap is not None or z_loss:
        logits = functional.linear(x, w.flatten(0, -2), b if b is None else b.flatten())
        value = _composites.cross_entropy(logits.unflatten(-1, w.shape[:-1]), None, None, *loss)
    else:
        value = functional.linear_cross_entropy(
            x,
            w,
            target,
            linear_bias=b,
            weight=weight,
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=options,
        )
    return value if rows is None or reduction != "none" else value.reshape(rows)
