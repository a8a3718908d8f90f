"""How a kernel becomes an operator in `torch.ops.fastsoftmax`, and how it sees tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ml_dtypes import bfloat16
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .._arrays import array_at

LIBRARY = torch.library.Library("fastsoftmax", "DEF")
DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float64: np.dtype(np.float64),
    torch.float32: np.dtype(np.float32),
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: np.dtype(bfloat16),
    torch.int64: np.dtype(np.int64),
}
# The dispatch keys of torch.func, of batched gradients and of torch.jit.trace.
TRANSFORMS = "FuncTorchDynamicLayerFrontMode", "Batched", "Tracer"
# Within this, an operator goes on to its kernel. torch.library.register_autograd uses it too, but
# has no forward mode, and costs twice as much on small tensors.
below_autograd = torch._C._AutoDispatchBelowAutograd


class Function(torch.autograd.Function):
    @classmethod
    def recorder(cls) -> Callable[..., Any]:
        """`apply`, without its work for torch.func, which never gets as far as this."""
        return super(torch.autograd.Function, cls).apply  # type: ignore[misc]


def array(tensor: Tensor | None, is_new: bool = False) -> Any:
    """A view for use inside a kernel. Unlike `Tensor.numpy`, it leaves the tensor resizable."""
    if tensor is None:
        return None
    dtype = DTYPES[tensor.dtype]
    return array_at(tensor, tensor.data_ptr(), tensor.shape, tensor.stride(), dtype, is_new)


def contiguous_like(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def operator(
    schema: str,
    allocate: Callable[..., Any],
    fill: Callable[..., None],
    composite: Callable[..., Any],
    differentiate: Callable[..., Any] | None = None,
) -> Any:
    """Register an operator. Each function takes its arguments, and `fill` first takes the results.

    `allocate` makes empty results, and so is also the rule for fake tensors. `composite` is the
    same operation in PyTorch's own terms, for transforms and forward mode. It also stands in for
    `differentiate`, which runs when an argument needs a gradient.
    """
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.fastsoftmax, name).default
    tensors = [i for i, arg in enumerate(op._schema.arguments) if "Tensor" in str(arg.type)]

    def kernel(*args: Any) -> Any:
        results = allocate(*args)
        fill(results, *args)
        return results

    def autograd(*args: Any) -> Any:
        wanted = False
        for i in tensors:
            if (arg := args[i]) is not None:
                if unpack_dual(arg).tangent is not None:
                    return composite(*args)
                wanted |= arg.requires_grad
        if wanted and torch.is_grad_enabled():
            return (differentiate or composite)(*args)
        with below_autograd():
            return op(*args)

    LIBRARY.impl(name, kernel, "CPU")
    LIBRARY.impl(name, autograd, "Autograd")
    for key in TRANSFORMS:
        LIBRARY.impl(name, composite, key)
    torch.library.register_fake(op, allocate, lib=LIBRARY)
    return op
