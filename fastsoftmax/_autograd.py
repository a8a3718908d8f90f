"""The kernels as PyTorch autograd functions, on NumPy views of CPU tensors."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from ml_dtypes import bfloat16
from torch import Tensor

from . import _functions

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
PLAIN = (Tensor, torch.nn.Parameter)


def covered(tensor: Tensor) -> bool:
    """Whether this is ordinary memory, in eager code that nothing is recording or recasting."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in PLAIN
        and tensor.is_cpu
        and tensor.dtype in FLOATS
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and tensor.numel() > 0
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
        and not torch._C._is_tracing()
        and not torch.is_autocast_enabled("cpu")
    )


def wants_grad(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def to_numpy(tensor: Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(bfloat16)
    return tensor.numpy(force=True)


def to_tensor(array: Any) -> Tensor:
    array = np.asarray(array)
    if array.dtype.type is bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class Function(torch.autograd.Function):
    @classmethod
    def run(cls, *args: Any) -> Tensor:
        """`apply`, without its work for the transforms that `covered` rules out."""
        return super(torch.autograd.Function, cls).apply(*args)  # type: ignore[misc]


class Softmax(Function):
    kernels: ClassVar[tuple[Any, Any]] = (_functions.softmax, _functions.softmax_backward)
    differentiable: ClassVar[Any] = torch.ops.aten._softmax_backward_data

    @classmethod
    def evaluate(cls, x: Tensor, dim: int) -> Tensor:
        array = to_numpy(x)
        return to_tensor(cls.kernels[0](array, dim, out=np.empty(array.shape, array.dtype)))

    @classmethod
    def forward(cls, ctx: Any, x: Tensor, dim: int) -> Tensor:
        result, ctx.dim = cls.evaluate(x, dim), dim
        ctx.save_for_backward(result)
        return result

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (result,) = ctx.saved_tensors
        if torch.is_grad_enabled() or not torch._C._has_storage(grad):
            return cls.differentiable(grad, result, ctx.dim, result.dtype), None
        return to_tensor(cls.kernels[1](to_numpy(result), to_numpy(grad), ctx.dim)), None


class LogSoftmax(Softmax):
    kernels = (_functions.log_softmax, _functions.log_softmax_backward)
    differentiable = torch.ops.aten._log_softmax_backward_data


class FusedLoss(Function):
    """A loss whose gradients come with it, and wait for the backward pass."""

    @classmethod
    def of(
        cls,
        loss: Callable[..., Any],
        fused: Callable[..., Any],
        options: dict[str, Any],
        theirs: Callable[..., Tensor],
        target: Tensor,
        *inputs: Tensor,
    ) -> Tensor:
        """`loss` and `fused` take arrays and `options`; `theirs` is PyTorch's loss of tensors."""
        if any(map(wants_grad, inputs)):
            result = cls.run((loss, fused, options, theirs), target, *inputs)
        else:
            result = to_tensor(loss(*map(to_numpy, inputs), **options))
        # A mean of no rows is 0 here, but NaN there.
        return theirs(*inputs) if options["reduction"] == "mean" and result.item() == 0 else result

    @staticmethod
    def forward(ctx: Any, recipe: tuple[Any, ...], target: Tensor, *inputs: Tensor) -> Tensor:
        loss, fused, options, _ = ctx.recipe = recipe
        ctx.save_for_backward(target, *inputs)
        ctx.grads = None
        # float16 gradients underflow unless they are scaled before they are rounded.
        if options["reduction"] == "none" or inputs[0].dtype == torch.float16:
            return to_tensor(loss(*map(to_numpy, inputs), **options))
        value, *ctx.grads = fused(*map(to_numpy, inputs), **options)
        return to_tensor(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, *inputs = ctx.saved_tensors
        (_, fused, options, theirs), grads = ctx.recipe, ctx.grads
        ctx.grads = None  # the caller may keep and change them, so they are handed over only once
        ordinary = not torch.is_grad_enabled() and torch._C._has_storage(grad)
        if not ordinary or (grads is None and not grad.isfinite().all()):
            return None, None, *through_pytorch(theirs, inputs, grad)
        if grads is None:
            return None, None, *recomputed(fused, options, inputs, grad)
        tensors, scale = [to_tensor(g) for g in grads[: len(inputs)]], grad.item()
        return None, None, *(tensors if scale == 1 else [t.mul_(scale) for t in tensors])


def through_pytorch(theirs: Any, inputs: list[Tensor], grad: Tensor) -> list[Tensor | None]:
    higher = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [t.view_as(t) for t in inputs]  # one tensor may be several of the inputs
        wanted = [t for t in own if t.requires_grad]
        found = iter(torch.autograd.grad(theirs(*own), wanted, grad, create_graph=higher))
    return [next(found) if t.requires_grad else None for t in inputs]


def recomputed(
    fused: Any, options: dict[str, Any], inputs: list[Tensor], grad: Tensor
) -> list[Tensor]:
    if options["reduction"] != "none":
        arrays = [to_numpy(t.float() if t.dtype == torch.float16 else t) for t in inputs]
        grads = fused(*arrays, **options)[1 : len(inputs) + 1]
        return [to_tensor(g).mul_(grad).to(grad.dtype) for g in grads]
    # The rows' own factors are sample weights, which must not be negative.
    arrays, factors = [to_numpy(t) for t in inputs], grad.double().numpy()

    def part(weights: Any) -> list[Tensor]:
        grads = fused(*arrays, **options, sample_weight=np.maximum(weights, 0))
        return [to_tensor(g) for g in grads[1 : len(inputs) + 1]]

    if factors.min() >= 0:
        return part(factors)
    return [up.sub_(down) for up, down in zip(part(factors), part(-factors), strict=True)]
