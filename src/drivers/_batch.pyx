"""Runs a row kernel over a batch of any layout, tile by tile, on the team."""

from libc.math cimport INFINITY, isfinite
from libc.stdlib cimport free, llabs, malloc
from libc.string cimport memcpy, memset

from ._team cimport interruptible_for, parallel_for, team_size
from .kernels cimport (
    FS_EXTRA, FS_F32, FS_F64, FS_MAX_GROUP, FS_MAX_LANES, FS_MAX_TERMS, FS_MAX_TRANSPOSE, FS_RESULT,
    FS_SLOTS, aligned, ceil_div, default_options, fs_copy, fs_lines, fs_size_of, fs_stage, fs_tile,
    fs_view, no_view, padded, round_up,
)
from .tuning cimport (
    ENOUGH_GROUPS, EVEN_TASKS, FEWEST_ACROSS, FEWEST_GROUPS, LINES_AHEAD, LONGEST_LINE,
    LONG_LINE_BYTES, LONG_WHOLE_ROW, MEDIUM_CLASSES, MEDIUM_LINE_BYTES, MOST_GROUPS, RESIDENT_BYTES,
    SHARED_TILE, SHORT_CLASS_AXIS, SHORT_LINE_BYTES, STACK_BYTES, TALLEST_COLUMN, TASK_TIME,
    TILE_BYTES, WHOLE_ROWS, WIDEST_STRIP,
)

include "plan.pxi"

cdef enum:
    MAX_TASKS = 128
    MAX_SPANS = 32  # tasks that share one tile's blocks


cdef struct Piece:  # a tile, or one block of it
    fs_tile tile
    char *data[<int>OPERANDS]


cdef struct Run:
    Plan plan
    Py_ssize_t tasks, spans
    int span_team
    char *scratch
    Py_ssize_t scratch_bytes  # of one worker
    double totals[<int>MAX_TASKS]


cdef struct Split:  # one stage of a tile whose rows are split into blocks
    Run *run
    Piece *whole
    int stage
    bint refill
    char *stats  # a copy for each worker
    char *buffers
    double *sums  # FS_MAX_TERMS lines for each span


cdef void start_batch(Batch *batch, const fs_kernels *kernels, int op) noexcept nogil:
    batch.kernels, batch.op, batch.options = kernels, kernels.ops + op, default_options()
    memset(batch.data, 0, sizeof(batch.data))
    memset(batch.types, 0, sizeof(batch.types))
    batch.rows.count = batch.classes.count = 0
    batch.fill = batch.total = 0
    batch.absent = -INFINITY
    batch.wants_total = batch.serial = batch.interruptible = False


cdef inline fs_view view(const Plan *p, const Piece *piece, int operand) noexcept nogil:
    cdef Py_ssize_t row = p.tiles.axis.strides[operand], column = p.blocks.axis.strides[operand]
    if p.across or operand > MASK:
        return fs_view(piece.data[operand], column, row, p.batch.types[operand])
    return fs_view(piece.data[operand], row, column, p.batch.types[operand])


cdef inline fs_copy copy_of(const Plan *p, const Piece *piece, int operand) noexcept nogil:
    cdef const fs_tile *t = &piece.tile
    return fs_copy(
        t.classes if p.across else t.rows, t.rows if p.across else t.classes,
        view(p, piece, operand), no_view(), no_view(), 0,
    )


cdef inline fs_lines own_lines(const Plan *p, Piece *piece, int operand) noexcept nogil:
    cdef int shift = 2 if p.type == FS_F32 else 3 if p.type == FS_F64 else 1
    return fs_lines(piece.data[operand], view(p, piece, operand).line >> shift)


cdef inline fs_lines lines_of(const Plan *p, Piece *piece, int operand, char *buffer
                              ) noexcept nogil:
    if p.staged[operand]:
        return fs_lines(buffer, p.pitch)
    return own_lines(p, piece, operand)


cdef inline fs_view ahead(const Plan *p, Piece *piece, int operand, bint later) noexcept nogil:
    """The operand's part in this tile or the next, in an order that a sweep can follow."""
    cdef fs_view v = view(p, piece, operand)
    if p.across and p.blocks.axis.size > 2 * LINES_AHEAD:
        v.data += LINES_AHEAD * v.line
    elif later:
        v.data += p.tiles.length * p.tiles.axis.strides[operand]
    if v.line == fs_size_of(v.type) and v.step > v.line:  # transposed on its way in
        v.line, v.step = (piece.tile.rows if p.across else piece.tile.classes) * v.line, v.line
    return v


cdef inline void gather(
    const Plan *p, Piece *piece, int operand, fs_lines to, fs_view mask, double fill
) noexcept nogil:
    cdef fs_copy copy = copy_of(p, piece, operand)
    copy.mask, copy.fill = mask, fill
    p.batch.kernels.gather(&copy, to)


cdef void read_biased(const Plan *p, Piece *piece, char *buffers) noexcept nogil:
    """Fill X's buffer with the biased logits. The bias may borrow Y's, which is filled later."""
    cdef fs_lines x = own_lines(p, piece, X)
    cdef fs_view bias = view(p, piece, BIAS)
    cdef int size = p.batch.kernels.size
    if not is_in_lines(p, X):
        x = piece.tile.x
        gather(p, piece, X, x, no_view(), 0)
    if p.staged[<int>BIAS]:
        bias = fs_view(buffers + p.buffer_bytes, p.pitch * size, size, p.batch.kernels.type)
        gather(p, piece, BIAS, fs_lines(bias.data, p.pitch), no_view(), 0)
    p.batch.kernels.add_bias(&piece.tile, x, bias, view(p, piece, MASK))


cdef inline bint must_recentre(const Plan *p, fs_tile *t) noexcept nogil:
    """Whether, now that the maxima are known, the biased logits must be read again. See bias.h."""
    if p.batch.data[<int>BIAS] == NULL or t.recentred:
        return False
    t.recentred = p.batch.kernels.choose_origins(t)
    return t.recentred


cdef inline Py_ssize_t buffered(const Plan *p, const fs_tile *t) noexcept nogil:
    """The entries in one of the tile's buffers, with the padding."""
    return (t.classes if p.across else t.rows) * p.pitch


cdef inline char *slopes(const Plan *p, const fs_tile *t) noexcept nogil:
    """The third buffer holds the derivatives of capped logits."""
    return <char *>t.x.data + 2 * p.buffer_bytes


cdef void open_block(
    const Plan *p, Piece *piece, Py_ssize_t index, char *buffers, bint read, bint writes
) noexcept nogil:
    """Point the tile at one block of its classes, and fill its buffers if `read`."""
    cdef fs_tile *t = &piece.tile
    t.classes = locate(&p.blocks, index, piece.data, &t.first_class)
    if p.trims:
        t.classes = p.batch.kernels.present_classes(t, view(p, piece, MASK))
    t.x = lines_of(p, piece, X, buffers)
    t.y = lines_of(p, piece, Y, buffers + p.buffer_bytes)
    t.out = lines_of(p, piece, OUT, buffers + 2 * p.buffer_bytes * p.batch.op.whole_rows)
    t.kept = t.out if p.kept_in_out else fs_lines(buffers, p.pitch)
    t.ahead[0] = t.ahead[1] = ahead(p, piece, X, p.resident)
    if piece.data[<int>Y] != NULL:
        t.ahead[1] = ahead(p, piece, Y, p.resident)
    elif piece.data[<int>OUT] != NULL and (writes or p.resident):
        t.ahead[1] = ahead(p, piece, OUT, p.across)
    if read and piece.data[<int>BIAS] != NULL:
        read_biased(p, piece, buffers)
    elif read and p.staged[<int>X]:
        gather(p, piece, X, t.x, view(p, piece, MASK), p.batch.absent)
    if read and p.batch.options.cap:
        p.batch.kernels.cap(buffered(p, t), p.batch.options.cap, buffers, slopes(p, t))
    if read and p.staged[<int>Y]:
        gather(p, piece, Y, t.y, view(p, piece, MASK), 0)


cdef void close_block(const Plan *p, Piece *piece, bint refill) noexcept nogil:
    """Write the block out. Masked entries are already right, unless their row is NaN."""
    cdef fs_copy copy
    cdef const fs_tile *t = &piece.tile
    if p.batch.options.cap and p.staged[<int>OUT]:
        p.batch.kernels.multiply(buffered(p, t), t.out.data, slopes(p, t), t.out.data)
    if p.staged[<int>OUT] or refill and piece.data[<int>OUT] != NULL:
        copy = copy_of(p, piece, OUT)
        if refill:
            copy.mask, copy.fill = view(p, piece, MASK), p.batch.fill
        p.batch.kernels.scatter(&copy, t.out)


cdef inline bint needs_refill(const Plan *p, const fs_tile *t) noexcept nogil:
    return p.batch.data[<int>MASK] != NULL and not isfinite(p.batch.kernels.sum_results(t))


cdef void run_whole(const Plan *p, Piece *piece, char *buffers) noexcept nogil:
    cdef const fs_stage *stage
    open_block(p, piece, 0, buffers, True, True)
    if p.group:
        p.batch.kernels.stream(p.batch.op, &piece.tile, p.group)
        return
    for s in range(p.batch.op.count):
        stage = &p.batch.op.stages[s]
        if stage.sweep != NULL:
            stage.sweep(&piece.tile)
        if s == 0 and must_recentre(p, &piece.tile):
            open_block(p, piece, 0, buffers, True, True)
            stage.sweep(&piece.tile)
        if stage.finish != NULL:
            stage.finish(&piece.tile)
    if p.trims and piece.data[<int>OUT] != NULL:
        p.batch.kernels.fill_classes(&piece.tile, p.blocks.length, p.batch.fill)
        piece.tile.classes = p.blocks.length
    close_block(p, piece, needs_refill(p, &piece.tile))


cdef inline void combine(double *total, double term, bint first, bint maximum) noexcept nogil:
    total[0] = term if first else max(total[0], term) if maximum else total[0] + term


cdef void run_span(void *context, Py_ssize_t span, int worker) noexcept nogil:
    """Sweep some blocks of a tile, and merge their totals in float64."""
    cdef Split *s = <Split *>context
    cdef const Plan *p = &s.run.plan
    cdef const fs_op *op = p.batch.op
    cdef const fs_stage *stage = &op.stages[s.stage]
    cdef bint last = s.stage == op.count - 1, single = p.batch.kernels.type == FS_F32
    cdef char *stats = s.stats + worker * p.stats_bytes
    cdef double *sums = s.sums + span * FS_MAX_TERMS * p.stats_pitch
    cdef Py_ssize_t first = p.blocks.count * span // s.run.spans, start = stage.slot * p.stats_pitch
    cdef double term
    cdef Piece piece
    memcpy(stats, s.whole.tile.stats.data, p.stats_bytes)
    for block in range(first, p.blocks.count * (span + 1) // s.run.spans):
        piece = s.whole[0]
        piece.tile.stats.data = stats
        open_block(
            p, &piece, block,
            s.buffers + (block if p.resident else worker) * p.buffers * p.buffer_bytes,
            s.stage == 0 or not p.resident, last,
        )
        if last and op.keeps and not p.resident:
            op.stages[s.stage - 1].sweep(&piece.tile)
            memcpy(stats, s.whole.tile.stats.data, p.stats_bytes)
        stage.sweep(&piece.tile)
        if last:
            close_block(p, &piece, s.refill)
        for k in range(stage.count):
            for i in range(k * p.stats_pitch, k * p.stats_pitch + piece.tile.rows):
                term = (<float *>stats)[start + i] if single else (<double *>stats)[start + i]
                combine(&sums[i], term, block == first, stage.maximum)


cdef void sweep_spans(Split *s) noexcept nogil:
    """Run one stage on all the blocks, and leave its totals in the tile."""
    cdef const Plan *p = &s.run.plan
    cdef const fs_stage *stage = &p.batch.op.stages[s.stage]
    cdef Py_ssize_t span_sums = FS_MAX_TERMS * p.stats_pitch, rows = s.whole.tile.rows
    cdef fs_view sums = fs_view(<char *>s.sums, 8 * p.stats_pitch, 8, FS_F64)
    cdef fs_copy merged = fs_copy(stage.count, rows, sums, no_view(), no_view(), 0)
    parallel_for(run_span, s, s.run.spans, s.run.span_team)
    for span in range(1, s.run.spans):
        for k in range(stage.count):
            for i in range(k * p.stats_pitch, k * p.stats_pitch + rows):
                combine(&s.sums[i], s.sums[span * span_sums + i], False, stage.maximum)
    p.batch.kernels.gather(&merged, slot_lines(p, &s.whole.tile, stage.slot))


cdef void run_split(Run *run, Piece *piece, char *scratch) noexcept nogil:
    cdef const Plan *p = &run.plan
    cdef const fs_stage *stage
    cdef char *sums = scratch + run.span_team * p.stats_bytes
    cdef char *buffers = sums + 8 * run.spans * FS_MAX_TERMS * p.stats_pitch
    cdef Split s = Split(run, piece, 0, False, scratch, buffers, <double *>sums)
    for index in range(p.batch.op.count):
        stage = &p.batch.op.stages[index]
        s.stage = index
        s.refill = stage.count == 0 and needs_refill(p, &piece.tile)
        sweep_spans(&s)
        if index == 0 and must_recentre(p, &piece.tile):
            sweep_spans(&s)
        if stage.finish != NULL:
            stage.finish(&piece.tile)


cdef inline fs_lines slot_lines(const Plan *p, const fs_tile *t, int slot) noexcept nogil:
    cdef Py_ssize_t offset = slot * p.stats_pitch * p.batch.kernels.size
    return fs_lines(<char *>t.stats.data + offset, p.stats_pitch)


cdef inline void write_results(const Plan *p, Piece *piece, int operand, int slot) noexcept nogil:
    cdef fs_copy copy
    if piece.data[operand] != NULL:
        copy = fs_copy(1, piece.tile.rows, view(p, piece, operand), no_view(), no_view(), 0)
        p.batch.kernels.scatter(&copy, slot_lines(p, &piece.tile, slot))


cdef void run_tiles(void *context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Run *run = <Run *>context
    cdef const Plan *p = &run.plan
    cdef Batch *b = p.batch
    cdef char *scratch = run.scratch + worker * run.scratch_bytes
    cdef double total = 0
    cdef Py_ssize_t first = 0
    cdef Piece piece
    cdef fs_tile *t = &piece.tile
    t.across, t.type, t.options = p.across, p.type, &b.options
    t.stats = fs_lines(scratch, p.stats_pitch)
    for index in range(p.tiles.count * task // run.tasks, p.tiles.count * (task + 1) // run.tasks):
        memcpy(piece.data, b.data, sizeof(b.data))
        t.rows = locate(&p.tiles, index, piece.data, &first)
        t.recentred = False
        t.labels, t.weights = view(p, &piece, LABELS), view(p, &piece, WEIGHTS)
        if b.wants_total or t.weights.data != NULL or t.labels.data != NULL:
            b.kernels.load_rows(t)
        if p.blocks.count == 1:
            run_whole(p, &piece, scratch + p.stats_bytes)
        else:
            t.y.data = piece.data[<int>Y]  # `finish` asks whether there is one
            run_split(run, &piece, scratch + p.stats_bytes)
        write_results(p, &piece, RESULT, FS_RESULT)
        write_results(p, &piece, EXTRA, FS_EXTRA)
        if b.wants_total:
            total += b.kernels.sum_results(t)
    run.totals[task] = total


cdef void run_tasks_in_turn(void *context, Py_ssize_t _index, int _worker) noexcept nogil:
    for task in range((<Run *>context).tasks):
        run_tiles(context, task, 0)


cdef int run_batch(Batch *batch) except -1 nogil:
    """False if memory ran out, in which case nothing was written. An empty batch writes nothing."""
    cdef Run run
    cdef Plan *p = &run.plan
    cdef char stack[<int>STACK_BYTES + 64]
    cdef char *memory = stack
    if not make_plan(p, batch):
        return True
    cdef int team = 1 if batch.serial else team_size(p.nanoseconds)
    run.tasks = min(p.tiles.count, MAX_TASKS, 4 + <Py_ssize_t>(p.nanoseconds / TASK_TIME / 4) * 4)
    run.spans, run.span_team = min(p.blocks.count, MAX_SPANS), 1
    run.scratch_bytes = p.buffers * p.buffer_bytes
    if run.spans > 1:
        if p.tiles.count < 2 * team and p.tiles.count % team:  # share the blocks instead
            run.span_team, team = team_size(p.nanoseconds / p.tiles.count / 2), 1
        run.scratch_bytes *= p.blocks.count if p.resident else run.span_team
        run.scratch_bytes += run.span_team * p.stats_bytes
        run.scratch_bytes += 8 * run.spans * FS_MAX_TERMS * p.stats_pitch
    run.scratch_bytes += p.stats_bytes
    if team * run.scratch_bytes > STACK_BYTES:
        memory = <char *>malloc(team * run.scratch_bytes + 64)
        if memory == NULL:
            return False
    run.scratch = aligned(memory)
    try:
        if run.span_team > 1:
            parallel_for(run_tasks_in_turn, &run, 1, 1)
        elif batch.interruptible:
            interruptible_for(run_tiles, &run, run.tasks, team, p.nanoseconds)
        else:
            parallel_for(run_tiles, &run, run.tasks, team)
    finally:
        if memory != stack:
            free(memory)
    for task in range(run.tasks):
        batch.total += run.totals[task]
    return True
