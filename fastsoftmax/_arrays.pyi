from typing import Any

from numpy.typing import ArrayLike, NDArray

def floats(value: ArrayLike, name: str, fill: float) -> NDArray[Any]: ...
