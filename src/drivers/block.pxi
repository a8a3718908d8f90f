# What a pass does with one block of rows, and with one slab of blocks.

cdef struct Block:
    Py_ssize_t first, rows
    fs_view x  # no data while the rows are sparse
    const char *ahead  # the rest of the next block, for the products to prefetch
    Py_ssize_t ahead_bytes, ahead_share
    char *spare
    char *scratch


cdef inline int product(
    const Pass *p, Block *block, fs_view c, Py_ssize_t m, Py_ssize_t n, fs_view a,
    Py_ssize_t k, fs_view b, bint add,
) except -1 nogil:
    cdef Py_ssize_t share = 0
    if block.x.data in (a.data, b.data):
        share = min(block.ahead_share, block.ahead_bytes)
    cdef bint rounds = p.head.rounds and a.data != p.ones
    multiply(
        p.kernels, fs_product(m, n, k, a, b, c, add, False, block.ahead, share, rounds),
        block.scratch, p.inner_team,
    )
    block.ahead += share
    block.ahead_bytes -= share
    return 0


cdef int forward(const Pass *p, Block *block, const Step *step, fs_view z) except -1 nogil:
    """z = X w + b."""
    cdef bint biased = step.b.data != NULL, weighted = p.x.columns > 0
    cdef fs_view ones = buffer_view(p, p.ones, 1, False)
    if p.outputs < p.classes or not biased and (not weighted or block.x.data == NULL):
        memset(z.data, 0, p.z_bytes)
    z = fs_shifted(z, 0, p.classes - p.outputs)
    if biased:
        product(p, block, z, block.rows, p.outputs, ones, 1, step.b, False)
    if weighted and block.x.data == NULL:
        sparse_product(
            forward_task, SparseProduct(p, block.first, block.rows, p.inner_team, step.w, z, 0)
        )
    elif weighted:
        product(p, block, z, block.rows, p.outputs, block.x, p.x.columns, step.w, biased)
    return 0


cdef int transposed_product(
    const Pass *p, Block *block, int entries, fs_view r, fs_view total, bint add
) except -1 nogil:
    """Sum X' R, with X's entries as they are, squared or as magnitudes. The last two spoil X."""
    cdef Py_ssize_t size = p.x_bytes // p.kernels.size
    if block.x.data == NULL:
        sparse_product(
            backward_task,
            SparseProduct(p, block.first, block.rows, p.inner_team, total, r, entries),
        )
        return 0
    if entries == FS_SQUARES:
        p.kernels.multiply(size, block.x.data, block.x.data, block.x.data)
    elif entries == FS_MAGNITUDES:
        p.kernels.magnitudes(size, block.x.data)
    return product(p, block, total, p.x.columns, p.outputs, fs_flipped(block.x), block.rows, r, add)


cdef int backward(const Pass *p, Block *block, fs_view r, fs_view total, bint add) except -1 nogil:
    """Add the block to the sums of any kind but PAIRS."""
    cdef Py_ssize_t d = p.x.columns * (p.sums != INTERCEPTS), m = p.outputs, size = p.kernels.size
    cdef fs_view squares = total, sums = buffer_view(p, total.data + d * m * size, m, False)
    squares.data += (d + 1) * m * size
    if block.x.data == NULL and not add:
        memset(total.data, 0, p.total_bytes)
    if p.sums == MAGNITUDES:
        p.kernels.magnitudes(p.z_bytes // size, r.data)
    r = fs_shifted(r, 0, p.classes - m)
    cdef int entries = FS_MAGNITUDES if p.sums == MAGNITUDES else FS_PLAIN
    if p.sums != INTERCEPTS:
        transposed_product(p, block, entries, r, total, add)
    if p.sums == MOMENTS:
        transposed_product(p, block, FS_SQUARES, r, squares, add)
    return product(p, block, sums, 1, m, buffer_view(p, p.ones, p.block, False), block.rows, r, add)


cdef int add_pairs(const Pass *p, Block *block, fs_view r, fs_view total, bint add) except -1 nogil:
    """Sums of x_i x_j a_k a_l / sum(a) for i <= j and k < l, with a last x of 1. r holds a."""
    cdef Py_ssize_t d = p.x.columns, q = p.classes, pairs = q * (q - 1) // 2, pair = 0
    cdef fs_view terms = buffer_view(p, block.spare, p.x_pitch, True)
    cdef fs_view weights = fs_shifted(terms, 0, d + 1)
    cdef double *inverse = <double *>terms.data
    cdef char *line
    product(p, block, terms, block.rows, 1, r, q, fs_view(p.ones, 0, 0, FS_F64), False)
    for i in range(block.rows):
        inverse[i] = 1 / max(inverse[i], DBL_MIN)
    for k in range(q):
        p.kernels.multiply(block.rows, r.data + k * r.step, inverse, terms.data + terms.step)
        for j in range(k + 1, q):
            line = weights.data + pair * weights.step
            p.kernels.multiply(block.rows, terms.data + terms.step, r.data + j * r.step, line)
            pair += 1
    for i in range(d + 1):
        for j in range(i, d + 1):
            p.kernels.multiply(
                block.rows,
                block.x.data + i * block.x.step if i < d else p.ones,
                block.x.data + j * block.x.step if j < d else p.ones,
                terms.data + (j - i) * terms.step,
            )
        product(p, block, total, d + 1 - i, pairs, fs_flipped(terms), block.rows, weights, add)
        total = fs_shifted(total, d + 1 - i, 0)
    return 0


cdef int apply(const Pass *p, Block *block, const Step *step, fs_view *operands, Outcome *outcome
               ) except -1 nogil:
    """Run a row kernel on X, Y and OUT."""
    cdef Batch batch
    cdef Axis rows, classes
    cdef bint wide = step.wide or p.kernels.ops[step.op].count == 0
    start_batch(&batch, kernels_for(FS_F64) if wide else p.kernels, step.op)
    batch.options, batch.options.classes, batch.wants_total = step.options, p.classes, step.totals
    batch.interruptible = p.inner_team > 0
    memset(&rows, 0, sizeof(Axis))
    classes = rows
    rows.size, classes.size = block.rows, p.classes
    operands[<int>LABELS] = fs_shifted(step.labels, block.first, 0)
    operands[<int>WEIGHTS] = fs_shifted(step.weights, block.first, 0)
    operands[<int>RESULT] = fs_shifted(step.results, block.first, 0)
    operands[<int>BIAS] = operands[<int>MASK] = no_view()
    for operand in range(RESULT + 1):
        batch.data[operand], batch.types[operand] = operands[operand].data, operands[operand].type
        rows.strides[operand] = operands[operand].line
        classes.strides[operand] = operands[operand].step
    add_axis(&batch.rows, &rows)
    add_axis(&batch.classes, &classes)
    outcome.failed |= not run_batch(&batch)
    if step == &p.step[p.steps - 1]:
        outcome.total += batch.total
    return 0


cdef inline void widen(fs_range *known, fs_range more) noexcept nogil:
    """Make the range hold another. NaN spreads."""
    if more.low < known.low or isnan(more.low):
        known.low = more.low
    if more.high > known.high or isnan(more.high):
        known.high = more.high


cdef void measure(const Pass *p, fs_view v, Py_ssize_t rows, Py_ssize_t columns, fs_range *known
                  ) noexcept nogil:
    if v.step == p.kernels.size:
        widen(known, p.kernels.extremes(rows, columns, lines_of(p, v)))
    else:
        widen(known, p.kernels.extremes(columns, rows, lines_of(p, fs_flipped(v))))


cdef int run_steps(const Pass *p, Block *block, char *buffers, Outcome *outcome, fs_view *last
                   ) except -1 nogil:
    """Run the steps on a block. `last` receives the last one's output."""
    cdef fs_view operands[RESULT + 1]
    cdef fs_view z
    cdef const Step *step
    last[0] = no_view()
    for number in range(p.steps):
        step = &p.step[number]
        z = buffer_view(p, buffers + number * p.z_bytes, p.z_pitch, p.few)
        if step.x.data != NULL:
            operands[<int>X] = fs_shifted(step.x, block.first, 0)
        elif not step.again:
            operands[<int>X] = last[0]
        operands[<int>Y] = fs_shifted(step.y, block.first, 0)
        operands[<int>OUT] = z if step.out.data == NULL else fs_shifted(step.out, block.first, 0)
        if step.sparse_y != NULL:
            operands[<int>Y] = buffer_view(p, buffers + p.steps * p.z_bytes, p.z_pitch, p.few)
            copy_rows(
                p.kernels, step.sparse_y, block.first, block.rows, no_view(), operands[<int>Y]
            )
        if step.w.data != NULL and not step.again:
            forward(p, block, step, z)
            operands[<int>X] = z
            if operands[<int>Y].data == NULL:
                operands[<int>Y] = last[0]
        if p.measured & SCORES:
            measure(p, z, block.rows, p.classes, &outcome.scores)
        last[0] = operands[<int>OUT]
        if step.op in (FS_LOSS, FS_ARGMAX):  # These have a result per row, and no output.
            operands[<int>OUT] = no_view()
        apply(p, block, step, operands, outcome)
    if p.measured & OUTPUTS:
        measure(p, last[0], block.rows, p.classes, &outcome.outputs)
    if p.measured & ENTRIES:
        measure(p, block.x, block.rows, p.x.columns, &outcome.entries)
    return 0


cdef int run_slab(Pass *p, Py_ssize_t index, int worker) except -1 nogil:
    """Run a slab's share of this round's blocks. Only a lone slab can be interrupted."""
    cdef char *memory = p.scratch + worker * p.scratch_bytes
    cdef Py_ssize_t blocks = ceil_div(p.count, p.block), start = blocks * index // p.slabs
    cdef fs_view r, total = p.total
    cdef Outcome outcome = p.outcomes[index]
    cdef Block block
    cdef bint add
    block.scratch = memory + p.x_bytes + p.buffers * p.z_bytes
    block.spare = block.scratch + max(p.inner_team, 1) * FS_PRODUCT_SCRATCH
    total.data += index * p.total_bytes
    for number in range(start, blocks * (index + 1) // p.slabs):
        block.first = p.first + number * p.block
        block.rows = min(p.block, p.first + p.count - block.first)
        block.x = fs_shifted(p.x.dense, block.first, 0)
        block.ahead = fs_shifted(block.x, block.rows, 0).data
        block.ahead_bytes = min(p.block, p.x.rows - block.first - block.rows) * p.row_bytes
        block.ahead_share = block.ahead_bytes // (1 + (p.sums != NO_SUMS))
        if p.staged:
            block.x = buffer_view(p, memory, p.x_pitch, p.transposed)
        if p.head.places != NULL:
            places = p.head.places + block.first
            copy_listed_rows(p.kernels, &p.x, places, block.rows, no_view(), block.x)
        elif p.staged:
            copy_rows(p.kernels, &p.x, block.first, block.rows, p.x.centre, block.x)
        run_steps(p, &block, memory + p.x_bytes, &outcome, &r)
        add = p.first > 0 or number > start
        if p.sums == PAIRS:
            add_pairs(p, &block, r, total, add)
        elif p.sums != NO_SUMS:
            backward(p, &block, r, total, add)
        add_head_gradients(p, &block, r, add)
    p.outcomes[index] = outcome
    return 0
