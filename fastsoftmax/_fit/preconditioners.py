"""Three approximations of the Hessian, from cheap to exact, and the choice between them.

A dearer one is built once conjugate gradients have spent as much as it costs. Without knowing the
data, that is never far from the best choice in hindsight.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._algebra import Cholesky
from .model import Array
from .problem import Problem

Solve = Callable[[Array], Array]
DIAGONAL, BLOCKS, FULL = range(3)
BLOCKS_BYTES = 128 * 2**20
MOST_DRAWN = 2**21  # rows, over all blocks, which keeps their lists from growing with the data


class Preconditioner:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.model = problem, problem.model
        self.kind, self.spent, self.last = DIAGONAL, np.inf, 0.0
        d, n = self.model.columns, problem.count
        self.linear = self.model.loss.curvature is None  # one exact block then serves every output
        blocks = 1 if self.linear else self.model.outputs
        self.block_type = np.float32 if problem.single and d > 128 else np.float64
        size = np.dtype(self.block_type).itemsize
        per_row = d * d * size / 8 + 100 * d + 3000
        affordable = min(2 * problem.product_cost / per_row, MOST_DRAWN) / blocks
        self.sample = n if self.linear else int(max(6 * d, affordable))
        cost = blocks * (min(n, self.sample) * per_row + d**3 * size / 8 + 200 * n)
        fits = (
            blocks * d * d * size <= BLOCKS_BYTES * (4 if self.linear else 1)
            and d * d < 40 * problem.entries
        )
        costs = np.array([0, cost if fits else np.inf, problem.hessian_cost])
        self.costs = 3 + costs / problem.product_cost  # in Hessian products
        self.builds = 0

    def charge(self, products: int) -> None:
        self.spent += products
        self.last = products

    def sharpen(self) -> bool:
        """Give up the diagonal, which is blind to nearly dependent columns, if that is possible."""
        if self.kind != DIAGONAL or self.costs[1:].min() > 300:
            return False
        self.last = self.costs[1:].min()
        return True

    def patience(self) -> float:
        """How many products one solve may take before a better kind would have been cheaper."""
        return 2 * self.costs[self.kind + 1 :].min(initial=np.inf) + 10

    def update(self, point: Array) -> None:
        """Rebuild at this point, if that is likely to pay."""
        before = self.kind
        for kind in range(self.kind + 1, FULL + 1):
            if self.costs[kind] - self.costs[before] < max(2 * self.last, 3):
                self.kind = kind
        if self.problem.small:
            self.kind = FULL
        elif self.linear and not self.problem.sparse and self.costs[BLOCKS] < np.inf:
            self.kind = BLOCKS
        stale = not self.linear and (self.problem.small or self.spent >= self.costs[self.kind])
        if self.builds and self.kind == before and not stale:
            return
        self.spent, self.builds = 0, self.builds + 1
        if self.kind == FULL:
            self._build_full(point)
        if self.kind != FULL or self.problem.l1:
            self._build_moments(point)
        if self.kind == BLOCKS:
            rates = (
                self.sample / self.mass
                if self.sample < self.problem.count
                else np.full(len(self.mass), 1e300)
            )
            seed = self.problem.seed + self.builds
            self.grams = self.problem.rows.grams(
                point, self.means, rates, self.sample + 2, seed, self.block_type
            )
        self.plain: Solve | None = None

    def _build_moments(self, point: Array) -> None:
        """Each class's intercept is eliminated first, which centres the columns for that class."""
        d = self.model.columns
        sums = self.problem.survey if self.linear else self.problem.rows.moments(point)
        m = len(sums) // (2 * d + 1)
        first, mass = self.model.split(sums[: (d + 1) * m])
        squares = sums[(d + 1) * m :].reshape(first.shape, order="F" if self.model.fortran else "C")
        self.mass = np.maximum(mass, 1e-20).astype(float)
        self.means = first * (self.model.intercept / self.mass).astype(sums.dtype)
        self.variances = np.maximum(
            squares - first * self.means, 16 * np.finfo(sums.dtype).eps * squares
        )

    def _build_full(self, point: Array) -> None:
        q, m, d = self.model.classes, self.model.outputs, self.model.columns + 1
        packed = self.problem.rows.hessian(point.astype(float)).reshape(-1, q * (q - 1) // 2)
        if not hasattr(self, "places"):
            pair = np.zeros((d, d), np.intp)
            pair[np.triu_indices(d)] = np.arange(len(packed))
            columns = self.model.join(np.indices((d - 1, m))[0], np.full(m, d - 1))
            classes = self.model.join(np.indices((d - 1, m))[1], np.arange(m)) + q - m
            pair = np.maximum(pair, pair.T)[np.ix_(columns, columns)]
            self.places, self.pairs = (
                (pair * q + classes[:, None]) * q + classes,
                np.triu_indices(q, 1),
            )
        # Over the classes, each pair of columns has the Laplacian of the packed weights.
        table = np.zeros((len(packed), q, q))
        table[:, self.pairs[0], self.pairs[1]] = table[:, self.pairs[1], self.pairs[0]] = -packed
        table.reshape(len(packed), -1)[:, :: q + 1] = -table.sum(axis=2)
        self.hessian = table.take(self.places)

    def diagonal(self) -> Array:
        """Of the loss's Hessian, once the intercepts are eliminated."""
        return self.model.join(self.variances, self.mass)

    def solver(self, dtype: Any, free: Array | None = None, damping: Array | None = None) -> Solve:
        """The approximate inverse on the `free` weights, with `damping` added to the diagonal."""
        if damping is None and self.plain is not None:
            return self.plain
        ridge = self.problem.l2 + (0 if damping is None else damping[: -self.model.outputs])
        solve = (self._full if self.kind == FULL else self._centred)(dtype, free, ridge)
        if free is None:
            self.plain = solve
        return solve

    def _full(self, dtype: Any, free: Array | None, ridge: Any) -> Solve:
        m = self.model.outputs
        free = np.ones(self.model.size, bool) if free is None else free.copy()
        free[-m:] = self.model.intercept
        diagonal = self.hessian.diagonal().copy()
        diagonal[:-m] += ridge
        factor = Cholesky(self.hessian[None], _positive(diagonal)[None], free[None])
        return lambda r: factor.solve(r[:, None])[:, 0].astype(dtype, copy=False)

    def _centred(self, dtype: Any, free: Array | None, ridge: Any) -> Solve:
        model = self.model
        if np.ndim(ridge):
            ridge = ridge.reshape(self.means.shape, order="F" if model.fortran else "C")
        means = self.means.astype(dtype, copy=False)
        inverse_mass = (model.intercept / self.mass).astype(dtype)
        mask = None if free is None else model.split(free)[0]
        if self.kind == DIAGONAL:
            inverse = (1 / _positive(self.variances + ridge)).astype(dtype, copy=False)
            inverse = inverse if mask is None else inverse * mask
        else:
            # A sample can miss the few rows that carry a column.
            sampled = np.maximum(self.grams.diagonal(0, 1, 2), self.variances.T / 2, dtype=float)
            diagonals = np.ascontiguousarray(_positive(sampled + np.transpose(ridge)))
            factor = Cholesky(self.grams, diagonals, None if mask is None else mask.T)

        def solve(r: Array) -> Array:
            z = np.empty_like(r)
            (r_w, r_b), (z_w, z_b) = model.split(r), model.split(z)
            np.subtract(r_w, np.multiply(means, r_b, out=z_w), out=z_w)
            if self.kind == DIAGONAL:
                z_w *= inverse
            else:
                z_w[...] = factor.solve(z_w)
            z_b[...] = r_b * inverse_mass - np.einsum(
                "jk,jk->k", np.broadcast_to(means, z_w.shape), z_w
            )
            return z

        return solve


def _positive(diagonal: Array) -> Array:
    """A weight that nothing depends on has no gradient either, so any curvature will do for it."""
    return np.where(diagonal > np.finfo(diagonal.dtype).tiny * 1e6, diagonal, 1)
