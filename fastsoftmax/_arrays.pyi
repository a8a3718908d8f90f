from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike, NDArray

def array_at(
    owner: object,
    address: int,
    shape: Sequence[int],
    steps: Sequence[int],
    dtype: DTypeLike,
    is_new: bool,
) -> NDArray[Any]: ...
def floats(value: ArrayLike, name: str, fill: float) -> NDArray[Any]: ...
