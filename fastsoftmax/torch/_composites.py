"""The losses in PyTorch's own terms: for other devices, transforms and higher derivatives."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Loss(NamedTuple):
    """What a loss depends on, beside its logits. These are the operators' last arguments."""

    target: Tensor
    weight: Tensor | None
    reduction: str
    ignore_index: int
    smoothing: float
    softcap: float | None
    z_loss: float
    autocast: torch.dtype | None = None  # the type of the products, if the loss is in float32


def class_dim(logits: Tensor) -> int:
    return min(logits.ndim - 1, 1)


def smoothed(soft: Tensor, smoothing: float) -> Tensor:
    """PyTorch smooths soft labels as if each row summed to 1."""
    return soft * (1 - smoothing) + smoothing / soft.shape[class_dim(soft)] if smoothing else soft


def weighted_targets(logits: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    """What multiplies each log-probability in the loss, and what multiplies each row's z-loss."""
    dim = class_dim(logits)
    shape = [size if i == dim else 1 for i, size in enumerate(logits.shape)]
    weight = logits.new_ones(shape) if loss.weight is None else loss.weight.reshape(shape)
    if loss.target.is_floating_point():
        targets = weight * smoothed(loss.target, loss.smoothing)
        masses = targets.sum(dim, keepdim=True)
        total: Any = masses.numel()
    else:
        labels = loss.target.unsqueeze(dim)
        counted = weight * (labels != loss.ignore_index)
        hits = counted * (labels == torch.arange(shape[dim], device=labels.device).reshape(shape))
        targets = (1 - loss.smoothing) * hits + loss.smoothing / shape[dim] * counted
        masses = hits.sum(dim, keepdim=True)
        total = masses.sum()
        total = total.where(total != 0, 1)
    return (targets / total, masses / total) if loss.reduction == "mean" else (targets, masses)


def _capped(logits: Tensor, softcap: float | None) -> Tensor:
    if softcap is None:
        return logits
    return torch.where(logits.isneginf(), logits, softcap * torch.tanh(logits / softcap))


def _logits(x: Tensor, w: Tensor | None, b: Tensor | None, autocast: Any) -> Tensor:
    if autocast is None:
        return x if w is None else functional.linear(x, w, b)
    if w is not None:
        x = functional.linear(x.to(autocast), w.to(autocast), b if b is None else b.to(autocast))
    return x.float()


def _cast(loss: Loss) -> Loss:
    """Under autocast, soft labels and class weights are in float32 as the logits are."""
    if loss.autocast is None:
        return loss
    target = loss.target.float() if loss.target.is_floating_point() else loss.target
    return loss._replace(target=target, weight=None if loss.weight is None else loss.weight.float())


def cross_entropy(x: Tensor, w: Tensor | None, b: Tensor | None, *options: Any) -> Tensor:
    """The loss of the logits x or, if there is a w, of x w' + b."""
    loss = _cast(Loss(*options))
    logits = _capped(_logits(x, w, b, loss.autocast), loss.softcap)
    value = functional.cross_entropy(
        logits,
        loss.target,
        loss.weight,
        ignore_index=loss.ignore_index,
        reduction=loss.reduction,
        label_smoothing=loss.smoothing,
    )
    if not loss.z_loss:
        return value
    logits, dim = logits.to(torch.promote_types(value.dtype, torch.float32)), class_dim(logits)
    masses = weighted_targets(logits, loss)[1].squeeze(dim)
    squares = loss.z_loss * masses * logits.logsumexp(dim).where(masses != 0, 0).square()
    return value + (squares if loss.reduction == "none" else squares.sum()).to(value.dtype)


def cross_entropy_grad(
    x: Tensor,
    w: Tensor | None,
    b: Tensor | None,
    factors: Tensor | None,
    wrt: list[bool],
    *options: Any,
) -> list[Tensor]:
    """The loss times `factors`, and the gradients of its sum for those of x, w and b in `wrt`."""
    loss, value = _cast(Loss(*options)), cross_entropy(x, w, b, *options)
    raw = _logits(x, w, b, loss.autocast)
    raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
    logits, dim = _capped(raw, loss.softcap), class_dim(raw)
    targets, masses = weighted_targets(logits, loss)
    total = targets.sum(dim, keepdim=True)
    if loss.z_loss:
        total = total + 2 * loss.z_loss * masses * logits.logsumexp(dim, keepdim=True)
    r = total * logits.softmax(dim) - targets
    if loss.softcap is not None:
        r = r * (1 - torch.tanh(raw / loss.softcap).square()).where(~raw.isneginf(), 1)
    if factors is not None:
        value, r = value * factors, r * by_row(factors, dim, loss)
    if w is None:
        return [value, r.to(x.dtype)]
    rows, inputs = r.reshape(-1, w.shape[0]), x.reshape(-1, w.shape[1]).to(r.dtype)
    grads = r @ w.to(r.dtype), rows.T @ inputs, rows.sum(0)
    wanted = zip(grads, (x, w, b), wrt, strict=True)
    return [value, *(g.to(t.dtype) for g, t, wants in wanted if wants and t is not None)]


def by_row(factors: Tensor, dim: int, loss: Loss) -> Tensor:
    """The loss's own gradient, to multiply that of the logits. Ignored rows drop even a NaN."""
    if loss.reduction != "none":
        return factors
    if not loss.target.is_floating_point():
        factors = factors.where(loss.target != loss.ignore_index, 0)
    return factors.unsqueeze(dim)


def curvature_product(gradient: Tensor, vector: Tensor, loss: Loss) -> Tensor:
    """The Hessian of a loss with no softcap or z-loss, times a vector. It needs no logits."""
    dim, gradient = (
        class_dim(gradient),
        gradient.to(torch.promote_types(vector.dtype, torch.float32)),
    )
    targets = weighted_targets(gradient, loss)[0]
    total, masses = targets.sum(dim, keepdim=True), gradient + targets  # total times the softmax
    mean = (masses * vector).sum(dim, keepdim=True) / total.where(total != 0, 1)
    return masses * (vector - mean)
