from typing import Any, Literal, TypeAlias, overload

from numpy.typing import ArrayLike, NDArray

_Axis: TypeAlias = int | tuple[int, ...] | None
_Array: TypeAlias = NDArray[Any]

@overload
def softmax(
    x: ArrayLike,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
    return_logsumexp: Literal[False] = False,
) -> _Array: ...
@overload
def softmax(
    x: ArrayLike,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
    return_logsumexp: Literal[True],
) -> tuple[_Array, Any]: ...
@overload
def log_softmax(
    x: ArrayLike,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
    return_logsumexp: Literal[False] = False,
) -> _Array: ...
@overload
def log_softmax(
    x: ArrayLike,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
    return_logsumexp: Literal[True],
) -> tuple[_Array, Any]: ...
def logsumexp(
    x: ArrayLike,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    where: ArrayLike | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    temperature: float = 1.0,
    bias: ArrayLike | None = None,
) -> Any: ...
def log_softmax_top_k(
    x: ArrayLike,
    k: int,
    axis: int = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
) -> tuple[_Array, _Array]: ...
def segment_softmax(x: ArrayLike, offsets: ArrayLike, *, out: _Array | None = None) -> _Array: ...
def segment_log_softmax(
    x: ArrayLike, offsets: ArrayLike, *, out: _Array | None = None
) -> _Array: ...
def segment_logsumexp(x: ArrayLike, offsets: ArrayLike, *, out: _Array | None = None) -> _Array: ...
def softmax_backward(
    probs: ArrayLike,
    grad: ArrayLike,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
) -> _Array: ...
def log_softmax_backward(
    log_probs: ArrayLike,
    grad: ArrayLike,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
) -> _Array: ...
def entropy(
    p: ArrayLike, axis: _Axis = -1, *, base: float | None = None, from_logits: bool = False
) -> Any: ...
def kl_divergence(
    p: ArrayLike,
    q: ArrayLike,
    axis: _Axis = -1,
    *,
    base: float | None = None,
    from_logits: bool = False,
) -> Any: ...
def probit(x: ArrayLike, axis: _Axis = -1, *, sigma: float = 1.0) -> _Array: ...
def log_probit(x: ArrayLike, axis: _Axis = -1, *, sigma: float = 1.0) -> _Array: ...
def strict_log_softmax(x: ArrayLike, axis: Any) -> NDArray[Any]: ...
def probit_derivatives(
    outputs: NDArray[Any], labels: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
