"""Operators for cross-entropy: of the logits x or, if there is a w, of x w' + b."""

from typing import Any

import torch
from torch import Tensor

from .._linear import checked_linear_loss, checked_target
from .._losses import Target, checked_loss
from . import _composites
from ._composites import Loss, by_row, class_dim, curvature_product, smoothed
from ._library import LIBRARY, Function, Operator, array, contiguous_like

LAYER = "Tensor x, Tensor? w, Tensor? b"
OPTIONS = (
    "Tensor target, Tensor? weight, str reduction, int ignore_index, float smoothing, "
    "float? softcap, float z_loss, ScalarType? autocast"
)
LOGITS_ALONE, NOTHING = [True, False, False], [False] * 3  # as `wrt`
WORTH_SCALING_IN_PLACE = 1 << 15  # Entries. Fewer are copied before `scale_` could be called.

Layer = Tensor | None


def _allocate_loss(
    x: Tensor, w: Layer, b: Layer, target: Tensor, weight: Layer, reduction: str, *rest: Any
) -> Tensor:
    dtype = x.dtype if rest[-1] is None else torch.float32
    if reduction != "none":
        return x.new_empty((), dtype=dtype)
    return x.new_empty([size for i, size in enumerate(x.shape) if i != class_dim(x)], dtype=dtype)


def _allocate(x: Tensor, w: Layer, b: Layer, _: Any, wrt: list[bool], *options: Any) -> Any:
    results = [_allocate_loss(x, w, b, *options)]
    for i, tensor in enumerate((x, w, b)):
        if wrt[i] and tensor is not None:
            results.append(torch.empty_like(tensor) if w is None else contiguous_like(tensor))
    return results


def _has_odd_weights(loss: Loss, soft: bool) -> bool:
    """PyTorch takes negative and infinite weights and labels, which the kernels do not."""
    if loss.weight is not None and not 0 <= loss.weight.min() <= loss.weight.max() < torch.inf:
        return True
    return soft and not loss.target.min() >= 0


def _our_options(loss: Loss, soft: bool) -> tuple[Any, ...]:
    """PyTorch's mean of soft labels counts rows, whatever their weights."""
    reduction, row_weight, smoothing = loss.reduction, None, 0.0 if soft else loss.smoothing
    if soft and reduction == "mean":
        reduction, row_weight = (
            "sum",
            loss.target.shape[class_dim(loss.target)] / loss.target.numel(),
        )
    stabilisers = loss.softcap, loss.z_loss
    return reduction, row_weight, array(loss.weight), loss.ignore_index, smoothing, *stabilisers


def _fill(
    results: list[Tensor], x: Tensor, w: Layer, b: Layer, factors: Layer, wrt: Any, *options: Any
) -> None:
    loss = Loss(*options)
    soft = loss.target.is_floating_point()
    if _has_odd_weights(loss, soft):
        theirs = _composites.cross_entropy_grad(x, w, b, factors, wrt, *options)
        for result, value in zip(results, theirs, strict=False):
            result.copy_(value)
        return
    target = array(smoothed(loss.target, loss.smoothing) if soft else loss.target)
    inputs, values, ours = array(x), array(results[0]), _our_options(loss, soft)
    if w is None:
        checked = Target(inputs, target, dim := class_dim(x), *ours)
    else:
        layer = inputs, array(w), array(b)
        checked = checked_target(inputs, layer[1], x.dtype == torch.float64, target, *ours)
    if factors is not None:
        checked.weigh_rows(array(factors))
    if w is None:
        gradient = array(results[1], True) if wrt[0] else None
        values[...] = checked_loss(inputs, dim, checked, gradient, values.dtype)
    else:
        found, rounds = iter(results[1:]), (loss.autocast or x.dtype) == torch.bfloat16
        grads = [array(next(found), True) if wants else None for wants in wrt]
        values[...] = checked_linear_loss(layer, checked, grads, values.dtype, rounds)
    if not (checked.has_weight or soft) and loss.reduction == "mean":
        values[...] = torch.nan


def _scale(gradient: Tensor, factor: Tensor) -> None:
    if factor.ndim or factor.item() != 1:
        gradient.mul_(factor)


LIBRARY.define("scale_(Tensor(a!) gradient, Tensor factor) -> ()")
LIBRARY.impl("scale_", _scale, "CPU")
scale_ = torch.ops.fastsoftmax.scale_.default
torch.library.register_fake(scale_, lambda *_: None, lib=LIBRARY)


def _scaled(saved: Tensor, factor: Tensor, is_shared: bool = False) -> Tensor:
    """A saved gradient times the loss's own. Its memory is reused if nothing else can need it."""
    if (
        is_shared
        or torch.compiler.is_compiling()
        or type(saved) is not Tensor
        or saved.numel() < WORTH_SCALING_IN_PLACE
        or torch._C._autograd._get_current_graph_task_keep_graph()
        or not torch._C._has_storage(factor)  # It is a batch of factors.
    ):
        return saved * factor
    scale_(saved := saved.detach(), factor)
    return saved


class PlainLoss(Function):
    """Keeps the gradient in place of the logits, as PyTorch keeps the log-probabilities.

    The gradient is a second output, so that higher derivatives come back through it.
    """

    @staticmethod
    def forward(ctx: Any, direct: bool, x: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
        value, gradient = _grad.below_autograd(direct, x, None, None, None, LOGITS_ALONE, *loss)
        ctx.save_for_backward(gradient, *loss[:2])
        ctx.options, ctx.is_shared = loss[2:], False
        ctx.set_materialize_grads(False)
        return value, gradient

    @staticmethod
    def backward(ctx: Any, grad: Layer, second: Layer) -> tuple[None, Layer, None]:
        gradient, target, weight = ctx.saved_tensors
        loss = Loss(target, weight, *ctx.options)
        bent = None if second is None else curvature_product(gradient, second, loss)
        if grad is None:
            return None, bent, None
        if torch.is_grad_enabled():  # The graph of a higher derivative will hold the gradient too.
            ctx.is_shared = True
        result = _scaled(gradient, by_row(grad, class_dim(gradient), loss), ctx.is_shared)
        return None, result if bent is None else result + bent, None


class GeneralLoss(Function):
    """Keeps its inputs. The gradients come with the loss if they are `early`, and else later."""

    @staticmethod
    def forward(
        ctx: Any,
        direct: bool,
        x: Tensor,
        w: Layer,
        b: Layer,
        loss: Loss,
        wrt: list[bool],
        early: bool,
    ) -> Tensor:
        now = wrt if early else NOTHING
        value, *grads = _grad.below_autograd(direct, x, w, b, None, now, *loss)
        ctx.save_for_backward(x, w, b, *loss[:2], *grads)
        ctx.options, ctx.wrt = loss[2:], wrt
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Layer, ...]:
        x, w, b, target, weight, *grads = ctx.saved_tensors
        loss = Loss(target, weight, *ctx.options)
        if grads and not torch.is_grad_enabled():
            grads = [_scaled(g, by_row(grad, class_dim(x), loss)) for g in grads]
        else:
            grads = _grad.op(x, w, b, grad, ctx.wrt, *loss)[1:]
        found = iter(grads)
        return None, *(next(found) if wants else None for wants in ctx.wrt), None, None, None


plain_loss, general_loss = PlainLoss.recorder(), GeneralLoss.recorder()


def _differentiate(direct: bool, x: Tensor, w: Layer, b: Layer, *options: Any) -> Tensor:
    loss = Loss(*options)
    if loss.target.requires_grad or (loss.weight is not None and loss.weight.requires_grad):
        return _composites.cross_entropy(x, w, b, *options)
    # float16 gradients underflow unless they are scaled before they are rounded.
    early = x.dtype != torch.float16 and (w is None or w.dtype != torch.float16)
    if w is not None:
        wrt = [t is not None and t.requires_grad for t in (x, w, b)]
        return general_loss(direct, x, w, b, loss, wrt, early and loss.reduction != "none")
    if early and loss.softcap is None and not loss.z_loss:
        return plain_loss(direct, x, loss)[0]
    return general_loss(direct, x if early else x.clone(), w, b, loss, LOGITS_ALONE, early)


def _autocast(x: Tensor, *rest: Any) -> Tensor:
    """The kernels convert as they read, so this casts nothing. It only says what PyTorch would."""
    dtype = None if x.dtype == torch.float64 else torch.get_autocast_dtype("cpu")
    with torch.autocast("cpu", enabled=False):
        return cross_entropy(x, *rest[:-1], dtype)


cross_entropy = Operator(
    f"cross_entropy({LAYER}, {OPTIONS}) -> Tensor",
    _allocate_loss,
    lambda result, x, w, b, *options: _fill([result], x, w, b, None, NOTHING, *options),
    _composites.cross_entropy,
    _differentiate,
).op
_grad = Operator(
    f"cross_entropy_grad({LAYER}, Tensor? factors, bool[] wrt, {OPTIONS}) -> Tensor[]",
    _allocate,
    _fill,
    _composites.cross_entropy_grad,
)
LIBRARY.impl("cross_entropy", _autocast, "AutocastCPU")
