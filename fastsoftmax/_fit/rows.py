"""Sums over some rows of the data, given parameters. No result grows with the number of rows.

A `Rows` is all the data in memory, or one chunk of a Dask array on its worker.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _grams
from .._features import Features
from .._passes import Step, run_pass
from .model import Array, Model

CACHE_BYTES = 64 * 2**20  # for the rows' curvature; beyond it, each product works that out again
DRAW_ENTRIES = 2**20


def stored_bytes(X: Any) -> int:
    return int(X.data.nbytes + X.indices.nbytes if hasattr(X, "indptr") else X.nbytes)


class Rows:
    """`target` holds int32 labels, or soft labels whose rows sum to 1. X is seen less `centre`.

    `part` numbers the chunks, if there are several.
    """

    latency = 2e6  # of a call, in multiplications that could have been done meanwhile

    def __init__(
        self,
        model: Model,
        X: Any,
        target: Array,
        weights: Array | None,
        centre: Array | None,
        part: int | None = None,
    ) -> None:
        self.model, self.X, self.target, self.weights, self.centre = (
            model,
            X,
            target,
            weights,
            centre,
        )
        self.features, self.part = Features(X, centre), part
        self.cache_bytes = CACHE_BYTES if part is None else min(CACHE_BYTES, stored_bytes(X))
        self.cache: Array | None = None
        self.cached_at = np.empty(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.model, self.X, self.target, self.weights, self.centre, self.part)

    def __sizeof__(self) -> int:
        return stored_bytes(self.X)

    def _run(self, dtype: Any, *steps: Step, **options: Any) -> Any:
        model = self.model
        options.setdefault("fortran", model.fortran)
        return run_pass(self.features, dtype, model.classes, model.outputs, *steps, **options)

    def _loss_step(self, kernel: str, theta: Array, **options: Any) -> Step:
        """One of the loss's kernels, on the outputs at theta."""
        if kernel != "softmax":
            options["labels" if self.target.ndim == 1 else "y"] = self.target
        rate = self.model.loss.rate(self.model.outputs)
        return Step(kernel, *self.model.split(theta), weights=self.weights, rate=rate, **options)

    def _with_curvature(
        self, theta: Array, kernel: str, *layer: Array, **options: Any
    ) -> list[Step]:
        """Steps that end in a kernel which reads the rows' curvature at theta."""
        curvature = self.model.loss.curvature
        if curvature is None:
            return [Step("weigh", *layer, weights=self.weights, **options)]
        shape = (len(self.target), self.model.classes)
        if shape[0] * shape[1] * theta.itemsize > self.cache_bytes:
            return [self._loss_step(curvature, theta), Step(kernel, *layer, **options)]
        if self.cache is None or self.cache.dtype != theta.dtype:
            fortran = self.model.fortran or self.model.outputs == 1
            self.cache = np.empty(shape, theta.dtype, "F" if fortran else "C")
        elif self.cached_at is theta or np.array_equal(self.cached_at, theta):
            options["y" if layer else "x"] = self.cache
            return [Step(kernel, *layer, **options)]
        self.cached_at = theta
        return [self._loss_step(curvature, theta, out=self.cache), Step(kernel, *layer, **options)]

    def on_largest_part(self, function: Callable[..., Array], *args: Any) -> Array:
        return function(self, *args)

    def survey(self) -> Array:
        """The weighted sums of X, of 1 and of X squared."""
        step = Step("weigh", x=np.broadcast_to(1.0, (len(self.target), 1)), weights=self.weights)
        return run_pass(self.features, np.float64, 1, 1, step, sums="moments").total

    def combine(self, factors: Array) -> Array:
        """The rows, and a 1 for the intercept, summed with a column of factors for each output."""
        m = self.model.outputs
        step = Step("weigh", x=factors)
        return run_pass(
            self.features, np.float64, m, m, step, sums="linear", fortran=self.model.fortran
        ).total

    def gradient(self, theta: Array) -> tuple[float, Array]:
        """The loss and its gradient. Like the methods below, this works in theta's type."""
        sums = self._run(
            theta.dtype, self._loss_step(self.model.loss.gradient, theta), sums="linear"
        )
        return sums.loss, sums.total

    def product(self, theta: Array, vector: Array) -> Array:
        """The Hessian times a vector."""
        steps = self._with_curvature(theta, "curvature_product", *self.model.split(vector))
        return self._run(theta.dtype, *steps, sums="linear").total

    def movement(self, theta: Array, step: Array) -> Array:
        """The most that a step changes any output, and any probability (to first order)."""
        layer = self.model.split(step)
        unweighted = Step("softmax", *self.model.split(theta))
        sums = self._run(theta.dtype, unweighted, Step("curvature_product", *layer), measure=True)
        return np.array([sums.largest_input, sums.largest_output])

    def moments(self, theta: Array) -> Array:
        """The survey for each output, with rows weighted by the Hessian's diagonal."""
        steps = self._with_curvature(theta, "curvature_diagonal")
        return self._run(theta.dtype, *steps, sums="moments").total

    def hessian(self, theta: Array) -> Array:
        """The Hessian, packed: pairs of columns (the intercept's last) by pairs of classes."""
        assert self.model.loss.curvature
        step = self._loss_step(self.model.loss.curvature, theta)
        return self._run(np.float64, step, sums="pairs", fortran=False).total

    def grams(
        self, theta: Array, means: Array, rates: Array, most: int, seed: int, dtype: Any
    ) -> Array:
        """Each output's block of the Hessian, about its means, from at most `most` drawn rows."""
        n, outputs = len(self.target), len(rates)
        rows = np.empty((outputs, min(most, n)), np.intp)
        weights, counts = np.empty(rows.shape), np.zeros(outputs, np.intp)
        rates, phases = rates.copy(), np.random.default_rng([seed, self.part or 0]).random(outputs)
        size = max(1, DRAW_ENTRIES // outputs)
        for first in range(0, n, size):
            diagonal = self._diagonal(theta, slice(first, first + size))
            _grams.draw(diagonal, first, rates, phases, rows, weights, counts)
        centres = np.ascontiguousarray(means.T + (0 if self.centre is None else self.centre), float)
        return _grams.build(self.features, dtype, rows, weights, counts, centres)

    def _diagonal(self, theta: Array, part: slice) -> Array:
        target, weights = self.target[part], None if self.weights is None else self.weights[part]
        if self.model.loss.curvature is None:
            return (np.ones(len(target)) if weights is None else weights.copy())[:, None]
        rows = self
        if len(target) < len(self.target):
            rows = Rows(self.model, self.X[part], target, weights, self.centre)
            if self.cache is not None and np.array_equal(self.cached_at, theta):
                rows.cache, rows.cached_at = self.cache[part], theta
        out = np.empty(
            (len(target), self.model.classes), theta.dtype, "F" if self.model.fortran else "C"
        )
        rows._run(theta.dtype, *rows._with_curvature(theta, "curvature_diagonal", out=out))
        return out[:, -self.model.outputs :]
