"""Drop-in `softmax`, `log_softmax`, `cross_entropy` and `linear_cross_entropy` for PyTorch.

They have the signatures and definitions of `torch.nn.functional`. Whatever the kernels do not
cover goes to PyTorch's own functions: other devices, tracing, second derivatives and errors.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy as _cross_entropy
from torch.nn.functional import linear_cross_entropy as _linear_cross_entropy
from torch.nn.functional import log_softmax as _log_softmax
from torch.nn.functional import softmax as _softmax

from ._autograd import FusedLoss, LogSoftmax, Softmax, covered, to_numpy, wants_grad
from ._linear import linear_cross_entropy as _linear_loss
from ._linear import linear_cross_entropy_grad as _linear_grad
from ._losses import cross_entropy as _loss
from ._losses import cross_entropy_grad as _loss_grad

__all__ = ["cross_entropy", "linear_cross_entropy", "log_softmax", "softmax"]


def _normalised(ours: Any, theirs: Any, x: Tensor, dim: Any, level: int, dtype: Any) -> Tensor:
    if type(dim) is int and covered(z := x if dtype is None else x.to(dtype)):
        try:
            return ours.run(z, dim) if wants_grad(z) else ours.evaluate(z, dim)
        except ValueError:
            pass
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
    return _normalised(Softmax, _softmax, input, dim, _stacklevel, dtype)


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
    return _normalised(LogSoftmax, _log_softmax, input, dim, _stacklevel, dtype)


def _options(
    dtype: Any,
    target: Tensor,
    soft: bool,
    axis: int,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    smoothing: float,
) -> dict[str, Any]:
    """PyTorch's loss in our terms. Raises TypeError if it has to be left to PyTorch."""
    options: dict[str, Any] = {"reduction": reduction, "ignore_index": ignore_index}
    if weight is not None:
        if weight.dtype != dtype or weight.requires_grad or not covered(weight):
            raise TypeError
        options["class_weight"] = to_numpy(weight).copy()  # it may change before the backward pass
    if not soft:
        if target.dtype != torch.int64 or not target.is_cpu:
            raise TypeError
        return options | {"target": target.numpy(), "label_smoothing": smoothing}
    if (
        target.dtype != dtype
        or wants_grad(target)
        or ignore_index >= 0
        or not 0 <= smoothing <= 1
        or not covered(target)
    ):
        raise TypeError
    # Its smoothing assumes that rows sum to 1, and its mean counts rows whatever their weights.
    classes = target.shape[axis]
    if smoothing:
        target = target * (1 - smoothing) + smoothing / classes
    if reduction == "mean":
        options |= {"reduction": "sum", "sample_weight": classes / target.numel()}
    return options | {"target": to_numpy(target)}


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return `torch.nn.functional.cross_entropy`.

    Parameters
    ----------
    input : Tensor of shape (C,), (N, C) or (N, C, ...)
    target : Tensor
        Class indices or probabilities.
    weight, size_average, ignore_index, reduce, reduction, label_smoothing
        As in PyTorch.

    Returns
    -------
    Tensor
    """
    rest = (weight, size_average, ignore_index, reduce, reduction, label_smoothing)

    def theirs(x: Tensor) -> Tensor:
        return _cross_entropy(x, target, *rest)

    if size_average is None and reduce is None and covered(input):
        try:
            axis, soft = min(input.ndim - 1, 1), target.shape == input.shape
            options = _options(
                input.dtype, target, soft, axis, weight, reduction, ignore_index, label_smoothing
            )
            options["axis"] = axis
            return FusedLoss.of(_loss, _loss_grad, options, theirs, target, input)
        except (TypeError, ValueError):
            pass
    return theirs(input)


def _with_bias(function: Any, x: Any, weight: Any, bias: Any = None, **options: Any) -> Any:
    return function(x, weight, bias=bias, **options)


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
) -> Tensor:
    """Return `torch.nn.functional.linear_cross_entropy`, without holding the logits.

    Parameters
    ----------
    input : Tensor of shape (features,) or (N, features)
    linear_weight : Tensor of shape (C, features)
    target, linear_bias, weight, reduction, ignore_index, label_smoothing
        As in PyTorch.
    options : LinearCrossEntropyOptions, optional
        Used only where the call goes to PyTorch.

    Returns
    -------
    Tensor
    """

    def theirs(x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
        return _linear_cross_entropy(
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

    layer = [input, linear_weight] + ([] if linear_bias is None else [linear_bias])
    soft = target.ndim == input.ndim
    alike = all(covered(t) and t.dtype == input.dtype for t in layer)
    if alike and input.ndim <= 2 and not (soft and ignore_index is not None):
        try:
            ignored = -100 if ignore_index is None else ignore_index
            ours = _options(
                input.dtype, target, soft, -1, weight, reduction, ignored, label_smoothing
            )
            functions = partial(_with_bias, _linear_loss), partial(_with_bias, _linear_grad)
            return FusedLoss.of(*functions, ours, theirs, target, *layer)
        except (TypeError, ValueError):
            pass
    return theirs(*layer)
