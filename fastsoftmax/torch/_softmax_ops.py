"""Operators for softmax, log_softmax and logsumexp. CPU autocast leaves their types alone."""

from typing import Any

import torch
from torch import Tensor

from .. import _functions
from ._library import Function, Operator, array, contiguous_like


def _normaliser(name: str) -> Any:
    """Register softmax or log_softmax, and its backward operator."""
    kernel, backward_kernel = getattr(_functions, name), getattr(_functions, f"{name}_backward")
    their_backward = getattr(torch.ops.aten, f"_{name}_backward_data")

    class Normalise(Function):
        @staticmethod
        def forward(ctx: Any, direct: bool, x: Tensor, dim: int) -> Tensor:
            result, ctx.dim = forward.below_autograd(direct, x, dim), dim
            ctx.save_for_backward(result)
            return result

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
            return None, backward(*ctx.saved_tensors, grad, ctx.dim), None

    def fill(out: Tensor, x: Tensor, dim: int) -> None:
        kernel(array(x), dim, out=array(out, True))

    def fill_backward(out: Tensor, result: Tensor, grad: Tensor, dim: int) -> None:
        backward_kernel(array(result), array(grad), dim, out=array(out, True))

    forward = Operator(
        f"{name}(Tensor x, int dim) -> Tensor",
        contiguous_like,
        fill,
        getattr(torch, name),
        Normalise.recorder(),
    )
    backward = Operator(
        f"{name}_backward(Tensor result, Tensor grad, int dim) -> Tensor",
        contiguous_like,
        fill_backward,
        lambda result, grad, dim: their_backward(grad, result, dim, result.dtype),
    ).op
    return forward.op


softmax, log_softmax = _normaliser("softmax"), _normaliser("log_softmax")


class LogSumExp(Function):
    @staticmethod
    def forward(ctx: Any, direct: bool, x: Tensor, dims: list[int]) -> Tensor:
        ctx.save_for_backward(x)
        ctx.dims = dims
        return _sums.below_autograd(direct, x, dims)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, logsumexp_backward(*ctx.saved_tensors, grad, ctx.dims), None


def _fill_sums(out: Tensor, x: Tensor, dims: list[int]) -> None:
    _functions.logsumexp(array(x), tuple(dims), out=array(out, True), keepdims=True)


def _fill_shares(out: Tensor, x: Tensor, grad: Tensor, dims: list[int]) -> None:
    if x.dtype == torch.float16:  # Its small probabilities would underflow before they are scaled.
        out.copy_(logsumexp_backward(x.float(), grad, dims))
        return
    _functions.softmax(array(x), tuple(dims), out=array(out, True))
    out.mul_(grad)


# `dims` are not negative, and stay in the result with a size of 1.
_sums = Operator(
    "logsumexp(Tensor x, int[] dims) -> Tensor",
    lambda x, dims: x.new_empty([1 if i in dims else size for i, size in enumerate(x.shape)]),
    _fill_sums,
    lambda x, dims: torch.logsumexp(x, dims, keepdim=True),
    LogSumExp.recorder(),
)
logsumexp = _sums.op
logsumexp_backward = Operator(
    "logsumexp_backward(Tensor x, Tensor grad, int[] dims) -> Tensor",
    lambda x, *_: torch.empty_like(x),
    _fill_shares,
    lambda x, grad, dims: grad * (x - torch.logsumexp(x, dims, keepdim=True)).exp(),
).op
