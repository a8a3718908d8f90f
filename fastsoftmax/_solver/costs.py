"""Everything in the solver that was tuned for speed. A poor value here can only cost time.

Costs are counted in float32 multiplications of a matrix product, about a hundred to a nanosecond.
They were fitted on AMD Zen cores.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.sums import Survey
from .._objective.model import Model
from .._types import Array, FloatType

# ---- A Hessian product
SPARSE_ENTRY = 6  # dense entries that take as long as one stored entry
IDLE_OUTPUTS = 6  # Reading X takes as long as multiplying it by this many more outputs.
CACHED_BYTES, PER_BYTE = 32 * 2**20, 4  # A larger X comes from memory, and can come no faster.
PER_OUTPUT = 60  # in the row kernels
PER_PARAMETER = 40  # in the arithmetic of conjugate gradients
FEW_OUTPUTS = 4  # Up to here, converting float64 rows costs more than float32 saves.
SINGLE_CONDITION = 1e10  # If a column outweighs its penalty by more, float32 soon gets stuck.
MANY_PARAMETERS = 100_000  # From here, the solver's own vectors are worth holding in float32.

# ---- The whole Hessian
MOST_EXACT_SIZE = 3000  # parameters; the matrix and its factor then take 144 MB
SMALL = 8e7  # A Hessian that costs less is used at every step.
IDLE_PAIRS = 8  # Forming the products of two columns takes as long as this many pairs of classes.
PER_PAIR = 16  # forming one row's weight for a pair of classes
PER_HESSIAN_ENTRY = 400  # unpacking and copying it
FEW_COLUMNS = 16  # Beyond this, one output's Hessian is cheaper as a Gram matrix.

# ---- Gram blocks
BLOCKS_BYTES = 128 * 2**20  # for all outputs, and as much again for the factors
SHARED_BLOCK_BYTES = 512 * 2**20  # for the one exact block of least squares
MOST_DRAWN = 2**21  # rows, over all blocks, which keeps their lists from growing with the data
ROWS_PER_COLUMN = 6  # A smaller sample misjudges too many directions.
SAMPLE_PRODUCTS = 2  # A larger sample is drawn if it costs no more than this many products.
PER_GATHERED_ENTRY, PER_GATHERED_ROW = 100, 3000  # copying a drawn row
PER_DRAW = 200  # deciding whether a block draws a row
NARROW_BLOCK = 128  # Up to this many columns, float64 blocks cost hardly more.
BLOCK_ENTRIES = 40  # A block with this many times X's stored entries slows every product.
MOST_HEAVY_COLUMNS = 64  # Their block then costs little beside a product.
HEAVY = 1e4  # times the median column's sum of squares, and the penalty

# ---- Sketches
SEVERAL_OUTPUTS, DEAR_BLOCKS = 16, 15  # A sketch pays from here if blocks cost so many products,
MANY_OUTPUTS = 300  # and from here in any case.
FAR_NOISE, NOISE = 0.3, 0.05  # about the share of the gap that a step leaves: far out, and nearer
PER_DRAWN_PAIR = 1000  # in a product, whatever the row's length
PER_PAIR_ENTRY = 6  # for each entry of that row
PER_STAGED_ENTRY = 8  # fetching a row that has any pairs
MOST_PAIRS = 2**22  # They then take 32 MiB, and as much again while they are drawn.
LEVERAGE_COLUMNS = 64  # that stand for all in the estimate of a row's leverage
INTERCEPT_COLUMNS = 10  # An intercept counts for this many, so that every class gets enough pairs.
LEAST_MASS = 1e-3  # of the mean. A class that has less at one point may have far more at the next.
MOST_RANK = 64  # Beyond, the factors cost more than the products that they save.
PAIRS_PER_RANK, COLUMNS_PER_RANK = 8, 6  # With fewer, applying them would outweigh a product.
MOST_RANK_ENTRIES = 2**24  # 64 MiB

# ---- Choosing among preconditioners, in products
BUILD_OVERHEAD = 3  # the pass for the moments, which every preconditioner needs
SKETCHED_OVERHEAD = 0.5  # likewise, from a sketch
PAYBACK = 2  # solves as long as the last one, in which a dearer preconditioner should pay
BUILDS = 3  # that a dearer one is expected to need. Many short solves add up to that too.
FIRST_PRODUCTS, FIRST_L1_PRODUCTS = 3, 10  # that a solve is expected to take, at first
STALE_GAIN, STALE_PRODUCTS = 0.1, 4  # A step that gains this share makes the next so much dearer.
HARD_STALE_PRODUCTS = 20  # likewise any step of a fit that takes more than usual
PATIENCE = 10  # that any solve gets beyond what a better preconditioner would cost
MOST_PRODUCTS = 500  # in one solve; then the Hessian is worth updating anyway

# ---- The share of the residual that a solve may leave
LOOSEST_FORCING, USUAL_FORCING = 0.3, 0.1  # far from the optimum, and nearer
SKETCH_FORCING = 0.8  # times the root of a sketch's noise, beyond which it is not worth solving
EXACT_FORCING = 1e-4  # at most, where a product costs little beside the factor
SINGLE_FORCING = 1e-4  # Products in float32 cannot do much better.
ROUNDING_FORCING = 1e-6  # A tighter solve may meet the rounding of the gradient.
TIGHTEST_FORCING = 1e-10  # Beyond this, the next step does it more surely.
USUAL_STEPS, CARE, CAREFUL_FORCING = 12, 0.7, 0.03  # Each later step tightens the forcing, to this.
FELT = 1e-3  # of a step's gain: if a factor's jitter takes more, products must make up for it.
SLACK_STEPS = 4  # for which one measure of that rounding guides the solves
SPARE = 0.5  # The last solves aim this much lower than seems needed, to save another step.

# ---- The length of a step
TRUSTED_CHANGE = 2.5  # in a row's output, over which its curvature is taken to hold
DAMPED_GAIN = 0.03  # of the objective. A step is held to that after one that gained more.
STEEP = 0.3  # of the first slope. A full step down an exponential tail leaves 1 / e.
JAMMED, BOUNCES = 0.15, 2  # So many steps that gain less of their promise are bouncing off walls.
BOLD_SLOPE = 2.0  # A parabola with a steeper slope, relative to the objective, would go below 0.
MOST_DOUBLINGS = 5  # A factor of exp(-32) takes any row below rounding.
PARABOLIC = 0.2  # how far from the middle two tangents may cross if a parabola is to fit
TRUE_PARABOLA = 0.01  # likewise for the wall that a far row makes under probit
BLIND_SHRINK = 0.1  # the share of a bracket that is tried when no model fits

# ---- Faces of an L1 penalty
PER_L1_PARAMETER = 400  # in the arithmetic that goes with each product
FIRST_WORKING_SET = 300  # weights; fewer would take more doublings to reach a usual size
FIRST_WORKING_COLUMNS = 100  # likewise
LEAST_PULL = 0.85  # of the L1 penalty. A column with a smaller gradient is not likely to come in.
NARROW = 0.5  # A working set gets a copy of its columns if they take up to this share of a product,
COPY_CALLS = 5  # and a product takes longer than so many bare calls.
ROUGH_STEPS = 2  # on some columns, before it is clear which others are wanted
ROUGH_FACES, MOST_FACES = 5, 20  # far from the optimum, and nearer
FACE_PRODUCTS = 50  # for each digit asked of a face
FIRST_DAMPING, RENEWED_DAMPING = 1e-3, 1e-5  # shares of a column's spread
CONFIDENT = 0.01  # a row's mean curvature, below which the damping fades with it
DAMPING_FALL, DAMPING_RISE = 4, 10  # after a step that worked, and after one that did not
RETREATS = [0.25**power for power in range(1, 9)]  # shares of a move that crossed too many zeros
SHORT_MOVE = 0.1  # A retreat below this calls for more damping.

# ---- Stages of a fit, by the estimated gap relative to the objective
HOPELESS_START = 1.5  # times the loss of all-zero parameters, which are then the better start
FAR_GAP = 1e-2  # Above this, a rough estimate will do, and long steps do harm.
SINGLE_GAP = 1e-3  # Above this, float32 gradients steer well enough.
NEAR_GAP = 1e-4  # Below this, solves aim for the certificate.
LAST_STEP = 100  # A usual solve lowers the gap by this factor.
SAMPLE_GAP = 3e-3  # A sample's optimum is no nearer than this to the real one.

# ---- Shortcuts
SAMPLE_SHARE = 1 / 13  # A prime stride is unlikely to keep step with the order of the rows.
SAMPLE_ROWS_PER_PARAMETER = 20  # With fewer, the sample's optimum is too far from the real one.
SAMPLE_ROWS_PER_COLUMN = 3  # in every class; with fewer, the sample may be separable
SAMPLE_STEPS = 12  # A sample that needs more is a poor guide.
ROUGH_STALLS = 3  # steps in a row that get nowhere, after which a rough fit ends
WEAK_PENALTY = 1e7  # One row's curvature over the penalty's, from which a path leads there.
TRIAL_STEPS, SEPARABLE = 6, 0.3  # It does if so many steps leave no more than this of the loss.
STAGE_FALL, STAGE_GAP, STAGE_STEPS = 15, 0.003, 30  # of the penalty, and for each rough fit
LONGEST_GUESS = 3  # times the last step in log C. Further on, the last optimum is the better start.
WIDE = 0.5  # rows per column, up to which the row space pays
MOST_WIDE_ROWS = 4000  # Beyond, X X' costs more than the fit that it shortens.
WIDE_FOR_SQUARES, MOST_WIDE_ROWS_FOR_SQUARES = 0.8, 8000  # which needs a Gram matrix either way
PROBE_ROWS_PER_COLUMN = 4  # in the sample that is searched for dependent columns
PER_REFLECTED_ENTRY = 40  # in each reflection, which runs at the speed of memory
MOST_REFLECTION_PRODUCTS = 3000  # Conjugate gradients would need as many for such columns.
MOST_COPIED_ENTRIES = 2**23  # of X, whose two float64 copies then take 128 MiB
MOSTLY_USED = 0.75  # With fewer of its columns in use, a sparse X is worth renumbering.


@dataclass(frozen=True)
class Costs:
    model: Model
    survey: Survey
    latency: float

    @property
    def row_kernels(self) -> float:
        return PER_OUTPUT * self.survey.rows * self.model.outputs

    @cached_property
    def product(self) -> float:
        survey, m = self.survey, self.model.outputs
        entries = survey.entries * (SPARSE_ENTRY if survey.sparse else 1)
        rest = self.row_kernels + PER_PARAMETER * self.model.size
        stored = survey.entries * (4 if survey.single else 8)
        reading = PER_BYTE * stored * (stored > CACHED_BYTES)
        return max(entries * (m + IDLE_OUTPUTS), reading) + rest + self.latency

    @property
    def hessian_is_a_gram(self) -> bool:
        return self.model.outputs == 1 and self.model.columns > FEW_COLUMNS

    @cached_property
    def hessian(self) -> float:
        model, n = self.model, self.survey.rows
        if model.loss.constant_curvature or model.size > MOST_EXACT_SIZE:
            return np.inf
        pairs, d = model.classes * (model.classes - 1) / 2, model.columns + 1
        per_row = d * d * (pairs + IDLE_PAIRS) + PER_PAIR * pairs
        if self.hessian_is_a_gram:
            per_row = self._gram_row(d, np.float64) + PER_DRAW
        return n * per_row + model.size**3 + PER_HESSIAN_ENTRY * model.size**2

    @cached_property
    def small(self) -> bool:
        return self.hessian < SMALL

    @property
    def single_pays(self) -> bool:
        if self.model.loss.constant_curvature and not self.survey.sparse:
            return self.model.columns > NARROW_BLOCK  # A float64 block solves it in one step.
        several = self.model.outputs > (1 if self.survey.sparse else FEW_OUTPUTS)
        return (self.survey.single or several) and not self.small

    @property
    def sketch_pays(self) -> bool:
        """Where Gram blocks are cheap, a step takes so few products that a sketch saves little.

        On sparse rows, most of a product's time goes to the parameters.
        """
        m, blocks = self.model.outputs, self.blocks(self.model.columns, np.float32, False)
        dear = blocks > DEAR_BLOCKS * self.product
        enough = m >= (SEVERAL_OUTPUTS if dear else MANY_OUTPUTS)
        return enough and not (self.survey.sparse or self.model.loss.constant_curvature)

    def sketch_share(self, pairs: int) -> float:
        """What a product of a sketch costs beside a whole one."""
        survey, width = self.survey, self.model.columns
        cost: float = pairs * (width * PER_PAIR_ENTRY + PER_DRAWN_PAIR)
        cost += min(survey.rows, pairs / 2) * width * PER_STAGED_ENTRY
        return min((cost + 2 * PER_PARAMETER * self.model.size + self.latency) / self.product, 1)

    def rank(self, pairs: int) -> int:
        """How many rows each class's preconditioner holds exactly."""
        model = self.model
        most = min(MOST_RANK, model.columns // COLUMNS_PER_RANK, MOST_RANK_ENTRIES // model.size)
        return min(most, pairs // (PAIRS_PER_RANK * model.outputs))

    @property
    def row_space_pays(self) -> bool:
        n, d = self.survey.rows, self.model.columns
        if self.model.loss.constant_curvature:
            return n <= min(WIDE_FOR_SQUARES * d, MOST_WIDE_ROWS_FOR_SQUARES)
        return n <= min(WIDE * d, MOST_WIDE_ROWS) and not self.small

    @property
    def can_afford_reflections(self) -> bool:
        n, d = self.survey.rows, self.model.columns
        cost = PER_REFLECTED_ENTRY * n * d * min(n, d)
        return n * d <= MOST_COPIED_ENTRIES and cost <= MOST_REFLECTION_PRODUCTS * self.product

    def copy_pays(self, kept: Array) -> bool:
        """Whether to work on a copy of the columns in this mask."""
        entries = int(np.broadcast_to(self.survey.stored, len(kept))[kept].sum())
        narrow = Costs(
            replace(self.model, columns=int(kept.sum())), replace(self.survey, entries=entries), 0
        )
        if entries > MOST_COPIED_ENTRIES or self.product < COPY_CALLS * self.latency:
            return False
        return narrow.l1_columns < NARROW * self.l1_columns

    @property
    def l1_columns(self) -> float:
        """The part of a product on a face that depends on the columns."""
        return self.product - self.row_kernels + PER_L1_PARAMETER * self.model.size

    @property
    def sample_pays(self) -> bool:
        rows = SAMPLE_SHARE * self.survey.rows
        tall = rows >= SAMPLE_ROWS_PER_PARAMETER * self.model.size
        return tall and not (self.small or self.survey.sparse or self.model.loss.constant_curvature)

    @staticmethod
    def _gram_row(columns: int, dtype: FloatType) -> float:
        """A triangle takes half the multiplications of a square, and float64 twice the time."""
        triangle = columns * columns * np.dtype(dtype).itemsize / 8
        return triangle + PER_GATHERED_ENTRY * columns + PER_GATHERED_ROW

    def drawn_rows(self, columns: int, dtype: FloatType) -> int:
        """For each block of this many columns."""
        if self.model.loss.constant_curvature:
            return self.survey.rows
        affordable = SAMPLE_PRODUCTS * self.product / self._gram_row(columns, dtype)
        return int(max(ROWS_PER_COLUMN * columns, min(affordable, MOST_DRAWN) / self.model.outputs))

    def blocks(self, columns: int, dtype: FloatType, sketched: bool) -> float:
        shared, n = self.model.loss.constant_curvature, self.survey.rows
        count, block_bytes = 1 if shared else self.model.outputs, columns**2 * dtype().itemsize
        if count * block_bytes > (SHARED_BLOCK_BYTES if shared else BLOCKS_BYTES):
            return np.inf
        sums = min(n, self.drawn_rows(columns, dtype)) * self._gram_row(columns, dtype)
        cost = count * (sums + columns * block_bytes / 8 + PER_DRAW * n * (not sketched))
        return cost * max(1, columns**2 / (BLOCK_ENTRIES * max(self.survey.entries, 1)))
