from typing import Any

from numpy.typing import ArrayLike, DTypeLike, NDArray

class Target:
    reduces: bool
    has_weight: bool
    wide: bool
    def __init__(
        self, logits: NDArray[Any], target: ArrayLike, axis: int, *options: Any
    ) -> None: ...
    def weigh_rows(self, factors: NDArray[Any]) -> None: ...

class LabelError(ValueError, IndexError): ...

def checked_loss(
    logits: NDArray[Any], axis: int, target: Target, gradient: NDArray[Any] | None, dtype: DTypeLike
) -> Any: ...
def rounded(loss: float, dtype: DTypeLike) -> Any: ...
def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    axis: int = -1,
    *,
    from_logits: bool = True,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Any: ...
def cross_entropy_grad(
    logits: ArrayLike,
    target: ArrayLike,
    axis: int = -1,
    *,
    out: NDArray[Any] | None = None,
    reduction: str = "mean",
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> tuple[Any, NDArray[Any]]: ...
