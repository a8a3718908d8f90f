"""All that the solver may ask of the data. No answer grows with the number of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from .._objective.model import Model
from .._types import Array, FloatType

T = TypeVar("T")


@dataclass(frozen=True)
class Survey:
    """What one pass finds out about some rows, with X less its centre."""

    rows: int
    entries: int  # stored numbers of X
    sparse: bool
    single: bool  # whether X is stored in float32
    mass: float  # the sum of the weights
    sums: Array  # of each column, weighted
    squares: Array
    stored: Array | int  # entries of each column
    lightest: float  # the least weight, above 0, that any row gives to any class
    smallest: Array  # the least magnitude above 0 in a sample of each column, or else of X

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.rows + other.rows,
            self.entries + other.entries,
            self.sparse or other.sparse,
            self.single and other.single,
            self.mass + other.mass,
            self.sums + other.sums,
            self.squares + other.squares,
            self.stored + other.stored,
            min(self.lightest, other.lightest),
            np.minimum(self.smallest, other.smallest),
        )


@dataclass(frozen=True)
class GramRequest:
    """Which Gram matrices to sum: one for each output, of X's rows weighted by their curvature."""

    columns: Array | None  # None stands for all
    means: Array  # (those columns x outputs), which are subtracted first
    rates: Array  # An output draws a row with a chance of its rate times the row's curvature.
    most: int  # rows that an output may draw
    seed: int
    dtype: FloatType


@dataclass(frozen=True)
class Block:
    """Some rows, dense and in float64. X is less its centre, and is 0 where a row has no weight."""

    X: Array
    target: Array  # labels, or rows that sum to 1
    weights: Array
    groups: Array | None


class RowSums(Protocol):
    """Labelled, weighted rows. The results of several parts add, unless a method says not.

    `theta`, `step` and `vector` have the model's layout. A pass computes in their type.
    """

    @property
    def model(self) -> Model: ...

    @property
    def latency(self) -> float:
        """Of any call, in multiplications that could have been done meanwhile."""

    def survey(self) -> Survey: ...

    def class_rows(self) -> Array:
        """How many rows with weight each class has. A soft label counts in shares."""

    def typical_logs(self, columns: Array) -> Array:
        """Each column's count of entries other than 0, and that times their typical log size."""

    def loss(self, theta: Array) -> float: ...

    def gradient(self, theta: Array) -> tuple[float, Array]:
        """The loss and its gradient."""

    def gradient_terms(self, theta: Array) -> Array:
        """The gradient with every term made positive, which is the scale of its rounding."""

    def product(self, theta: Array, vector: Array, limit: float) -> tuple[float, Array]:
        """v' H v and H v at theta, with the change in each output first clipped to `limit`."""

    def intercept_product(self, theta: Array, vector: Array) -> Array:
        """The intercepts' own block of H, times a vector with an entry for each output."""

    def moments(self, theta: Array) -> Array:
        """For each output, the sums of X, of 1 and of X squared, weighted by its curvature."""

    def sketch(self, theta: Array, rates: Array, most: int, seed: int) -> "Sketch | None":
        """Draw each pair of a row and a class with a chance of its curvature times a class's rate.

        theta is in float32. None if there are more than `most` pairs, or no dense rows at hand.
        """

    def grams(self, theta: Array, request: GramRequest) -> Array:
        """The upper triangles (outputs x columns x columns)."""

    def hessian(self, theta: Array) -> Array:
        """H in float64, packed as pairs of columns by pairs of classes."""

    def least_curvature(self, theta: Array) -> float:
        """The least curvature of any output in any row with weight. Parts combine by minimum."""

    def probability_changes(self, theta: Array, step: Array) -> Array:
        """The most that a step lowers, and raises, any probability. Parts combine by maximum."""

    def only_columns(self, columns: Array) -> "RowSums": ...

    def levelled(self, theta: Array, least: float) -> "RowSums":
        """The same rows under softmax, with equal weights and with new labels.

        Those are equal on a row's own classes and on all that have `least` curvature at theta.
        """

    def pulled_in(self, columns: Array, limits: Array) -> "RowSums":
        """The same rows, each scaled down as far as it takes to keep these columns in limits."""

    def discounted(self, columns: Array, limits: Array, power: int) -> "RowSums":
        """The same rows under softmax, with far ones made lighter.

        A row's weight is divided by this power of the factor by which it exceeds the limits.
        """

    def loss_beyond(self, theta: Array, columns: Array, limits: Array) -> float:
        """The loss of the rows in which one of these columns exceeds its limit."""

    def on_sample(self, share: float, function: Callable[["RowSums"], Array]) -> Array:
        """Run a function, where the data lies, on evenly spaced rows: about this many of all."""

    def total(self, function: Callable[[Block], T], groups: Array | None = None) -> T:
        """The sum of a function of each block of rows, run where the data lies.

        `groups` has a row for each of X's. Each part goes in the order of its first column.
        """

    def dependent_columns(self, share: float, ridge: float) -> Array:
        """The columns that about this share of the rows shows to be worth turning apart."""

    def row_space(self, turned: Array | None) -> "RowSpace | None":
        """The same rows in the coordinates of their own span, if they are all at hand.

        Only the `turned` columns change. None stands for all, by way of X X': that is fast, but it
        needs dense rows and loses half the digits.
        """


class Curvature(Protocol):
    """The loss's Hessian at one point. The methods give what those of `RowSums` do."""

    def moments(self) -> Array: ...

    def grams(self, request: GramRequest) -> Array: ...


class Sketch(Curvature, Protocol):
    """A random Hessian whose mean is about the real one, and in which a row has few classes."""

    pairs: int  # of a row and one of its classes

    def product(self, vector: Array) -> Array: ...

    def low_rank(
        self, rank: int, means: Array, variances: Array, ridge: Array | float
    ) -> Callable[[Array], Array]:
        """The inverse of each class's `rank` heaviest rows, with the others on the diagonal.

        Rows are taken less the `means`, about which all of them have the `variances`. Those two,
        and what the map takes and gives, are (columns x outputs).
        """


class RowSpace(Protocol):
    """X = L Q' for an orthonormal Q. Parameters for L and for X have equal outputs and length."""

    @property
    def rows(self) -> RowSums:
        """With L in place of X."""

    def reduce(self, theta: Array) -> Array: ...

    def expand(self, reduced: Array) -> Array: ...
