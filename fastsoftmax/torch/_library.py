"""How a kernel becomes an operator in `torch.ops.fastsoftmax`, and how it sees tensors."""

from collections.abc import Callable
from functools import cache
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


@cache
def _is_direct(keys: int) -> bool:
    """Whether the dispatcher has nothing between autograd and the CPU kernel, such as a mode."""
    rest = torch._C.DispatchKeySet.from_raw_repr(keys) & torch._C._after_autograd_keyset
    return rest.highestPriorityTypeId() == torch._C.DispatchKey.CPU


class Operator:
    """Registers an operator. Each function takes its arguments, and `fill` first takes the results.

    `allocate` makes empty results, and so is also the rule for fake tensors. `composite` is the
    same operation in PyTorch's own terms, for transforms and forward mode. It also stands in for
    `differentiate`, which runs when an argument needs a gradient, and first takes `direct`.

    torch.library.register_autograd has no forward mode, and costs twice as much on small tensors.
    """

    def __init__(
        self,
        schema: str,
        allocate: Callable[..., Any],
        fill: Callable[..., None],
        composite: Callable[..., Any],
        differentiate: Callable[..., Any] | None = None,
    ) -> None:
        name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.op = getattr(torch.ops.fastsoftmax, name).default
        self.allocate, self.fill = allocate, fill
        self.composite, self.differentiate = composite, differentiate
        types = [str(argument.type) for argument in self.op._schema.arguments]
        self.tensors = [i for i, text in enumerate(types) if "Tensor" in text]
        LIBRARY.impl(name, self.kernel, "CPU")
        LIBRARY.impl(name, self.autograd, "Autograd", with_keyset=True)
        for key in TRANSFORMS:
            LIBRARY.impl(name, composite, key)
        torch.library.register_fake(self.op, allocate, lib=LIBRARY)

    def kernel(self, *args: Any) -> Any:
        results = self.allocate(*args)
        self.fill(results, *args)
        return results

    def below_autograd(self, direct: bool, *args: Any) -> Any:
        """A `direct` call spares a second trip through the dispatcher."""
        if direct:
            return self.kernel(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*args)

    def autograd(self, keys: Any, *args: Any) -> Any:
        wanted, direct = False, _is_direct(keys.raw_repr())
        for i in self.tensors:
            if (arg := args[i]) is not None:
                if unpack_dual(arg).tangent is not None:
                    return self.composite(*args)
                wanted |= arg.requires_grad
        if not (wanted and torch.is_grad_enabled()):
            return self.below_autograd(direct, *args)
        return self.differentiate(direct, *args) if self.differentiate else self.composite(*args)
