"""A kernel benchmark's description, and its inputs."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

from fastsoftmax import reference


@dataclass(frozen=True)
class Case:
    function: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    axis: int = -1
    twists: tuple[str, ...] = ()  # of layout, data or options: see `inputs`

    def __str__(self) -> str:
        axis = [] if self.axis == -1 else [f"axis {self.axis}"]
        shape = "x".join(map(str, self.shape))
        return " ".join([self.function, self.dtype, shape, *axis, *self.twists])

    def inputs(self) -> tuple[list[np.ndarray], dict[str, Any]]:
        """The same arguments and options, in fastsoftmax's terms, in every process."""
        rng, twists, name = np.random.default_rng(0), self.twists, self.function

        def logits() -> np.ndarray:
            sample = rng.standard_normal(min(np.prod(self.shape), 1_000_003), np.float32)
            return np.resize(sample * (30 if "peaked" in twists else 3), self.shape)

        x, classes = logits(), self.shape[self.axis]
        x -= 100 * ("around -100" in twists)
        if absent := 0.9 * ("mostly -inf" in twists) + 0.5 * ("half -inf" in twists):
            x[rng.random(self.shape, np.float32) < absent] = -np.inf
            np.moveaxis(x, self.axis, 0)[0] = 0
        args, options = [x], {"axis": self.axis}
        if name.endswith("backward"):
            args = [getattr(reference, name.removesuffix("_backward"))(x, self.axis), logits()]
        elif name in ("entropy", "kl_divergence"):
            args = [x] if name == "entropy" else [x, logits()]
            options["from_logits"] = "logits" in twists
            args = args if "logits" in twists else [reference.softmax(a, self.axis) for a in args]
        elif "soft" in twists:
            args.append(reference.softmax(logits(), self.axis))
        args = [self.lay_out(a.astype(self.dtype, copy=False)) for a in args]
        if name.startswith("cross") and "soft" not in twists:
            args.append(rng.integers(classes, size=np.delete(self.shape, self.axis)))
        if "mask" in twists:
            options["where"] = self.lay_out(rng.random(self.shape, np.float32) < 0.8)
        if "temperature" in twists:
            options["temperature"] = 0.7
        if "causal" in twists:
            options["where"] = np.tri(*self.shape[-2:], dtype=bool)
        if "bias" in twists:  # The first axis shares it.
            options["bias"] = self.lay_out(logits()[:1].astype(self.dtype))
        if "with logsumexp" in twists:
            options["return_logsumexp"] = True
        if "smoothing" in twists:
            options["label_smoothing"] = 0.1
        if "class weights" in twists:
            options["class_weight"] = (0.5 + rng.random(classes)).astype(self.dtype)
        return args, options

    def lay_out(self, array: np.ndarray) -> np.ndarray:
        if "Fortran" in self.twists:
            return np.asfortranarray(array)
        if "sliced" in self.twists:
            return np.concatenate([array, array[..., :5]], -1)[..., : self.shape[-1]]
        return np.repeat(array, 2, -1)[..., ::2] if "stepped" in self.twists else array
