# What a pass does with one block of rows, and with one slab of blocks.

cdef enum:
    NO_SUMS, LINEAR, MOMENTS, PAIRS
    MAX_SLABS = 32


cdef struct Action:
    int op
    fs_options options
    fs_view w, b, x, y, out, labels, weights, losses


cdef struct Slab:
    double loss, largest_input, largest_output
    bint failed


cdef struct Pass:
    const fs_kernels *kernels
    Matrix x
    Action actions[2]
    int steps, sums, inner_team
    bint few, staged, transposed, measure
    Py_ssize_t classes, outputs  # one output serves two classes: the first's logit is 0
    Py_ssize_t block, slabs, first, count  # first and count: the rows of this round
    fs_view total, grad_x
    Py_ssize_t row_bytes  # of X, if its rows are worth prefetching
    Py_ssize_t total_bytes, x_pitch, x_bytes, z_pitch, z_bytes, scratch_bytes
    char *ones
    char *scratch
    Slab results[<int>MAX_SLABS]


cdef struct Block:
    Py_ssize_t first, rows
    fs_view x  # no data while the rows are sparse
    fs_sparse csr
    const char *ahead  # the rest of the next block, for the products to prefetch
    Py_ssize_t ahead_bytes, ahead_share
    char *spare
    char *scratch


cdef inline fs_view buffer_view(const Pass *p, char *data, Py_ssize_t pitch, bint transposed
                                ) noexcept nogil:
    cdef fs_view v = fs_view(data, pitch * p.kernels.size, p.kernels.size, p.kernels.type)
    return fs_flipped(v) if transposed else v


cdef inline fs_lines lines_of(const Pass *p, fs_view v) noexcept nogil:
    return fs_lines(v.data, v.line // p.kernels.size)


cdef inline void product(
    const Pass *p, Block *block, fs_view c, Py_ssize_t m, Py_ssize_t n, fs_view a,
    Py_ssize_t k, fs_view b, bint add,
) noexcept nogil:
    cdef Py_ssize_t share = 0
    if block.x.data in (a.data, b.data):
        share = min(block.ahead_share, block.ahead_bytes)
    multiply(
        p.kernels, fs_product(m, n, k, a, b, c, add, False, block.ahead, share), block.scratch,
        p.inner_team,
    )
    block.ahead += share
    block.ahead_bytes -= share


cdef void forward(const Pass *p, Block *block, const Action *a, fs_view z) noexcept nogil:
    cdef bint biased = a.b.data != NULL
    if p.outputs < p.classes or not biased and (p.x.columns == 0 or block.x.data == NULL):
        memset(z.data, 0, p.z_bytes)
    z = fs_shifted(z, 0, p.classes - p.outputs)
    if biased:
        product(p, block, z, block.rows, p.outputs, buffer_view(p, p.ones, 1, False), 1, a.b, False)
    if block.x.data == NULL:
        p.kernels.sparse_forward(&block.csr, p.outputs, lines_of(p, a.w), lines_of(p, z))
    else:
        product(p, block, z, block.rows, p.outputs, block.x, p.x.columns, a.w, biased)


cdef void backward(const Pass *p, Block *block, fs_view r, fs_view total, bint add
                   ) noexcept nogil:
    """Sum X' R, then the column sums of R, and then, for moments, (X * X)' R."""
    cdef Py_ssize_t d = p.x.columns, m = p.outputs
    cdef fs_view squares = block.x, below = total
    cdef fs_view sums = buffer_view(p, total.data + d * m * p.kernels.size, m, False)
    below.data += (d + 1) * m * p.kernels.size
    cdef fs_view ones = buffer_view(p, p.ones, p.block, False)
    if block.x.data == NULL:
        if not add:
            memset(total.data, 0, p.total_bytes)
        p.kernels.sparse_backward(&block.csr, m, lines_of(p, r), lines_of(p, total), False)
        if p.sums == MOMENTS:
            p.kernels.sparse_backward(&block.csr, m, lines_of(p, r), lines_of(p, below), True)
    else:
        product(p, block, total, d, m, fs_flipped(block.x), block.rows, r, add)
        if p.sums == MOMENTS:
            entries = p.x_bytes // p.kernels.size
            p.kernels.multiply(entries, squares.data, squares.data, squares.data)
            product(p, block, below, d, m, fs_flipped(squares), block.rows, r, add)
    product(p, block, sums, 1, m, ones, block.rows, r, add)


cdef void add_pairs(const Pass *p, Block *block, fs_view r, fs_view total, bint add
                    ) noexcept nogil:
    """Sums of x_i x_j a_k a_l / sum(a) for i <= j and k < l, with a last x of 1. r holds a."""
    cdef Py_ssize_t d = p.x.columns, q = p.classes, pairs = q * (q - 1) // 2, pair = 0
    cdef fs_view terms = buffer_view(p, block.spare, p.x_pitch, True)
    cdef fs_view weights = fs_shifted(terms, 0, d + 1)
    cdef double *inverse = <double *>terms.data
    cdef char *line
    product(p, block, terms, block.rows, 1, r, q, fs_view(p.ones, 0, 0, FS_F64), False)
    for i in range(block.rows):
        inverse[i] = 1 / max(inverse[i], 1e-300)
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


cdef void apply(const Pass *p, Block *block, const Action *a, fs_view *operands, Slab *slab
                ) noexcept nogil:
    """Run a row kernel on X, Y and OUT."""
    cdef Batch batch
    cdef Axis rows, classes
    cdef bint probit = FS_PROBIT <= a.op <= FS_PROBIT_CURVATURE
    start_batch(&batch, kernels_for(FS_F64) if probit else p.kernels, a.op)
    batch.options, batch.options.classes = a.options, p.classes
    batch.wants_total = a.op in (
        FS_LOSS, FS_LOSS_GRAD, FS_PROBIT_GRAD, FS_PROBIT_CURVATURE, FS_SQUARES_GRAD, FS_WEIGH
    )
    memset(&rows, 0, sizeof(Axis))
    classes = rows
    rows.size, classes.size = block.rows, p.classes
    operands[<int>LABELS] = fs_shifted(a.labels, block.first, 0)
    operands[<int>WEIGHTS] = fs_shifted(a.weights, block.first, 0)
    operands[<int>RESULT] = fs_shifted(a.losses, block.first, 0)
    operands[<int>MASK] = no_view()
    for operand in range(RESULT + 1):
        batch.data[operand], batch.types[operand] = operands[operand].data, operands[operand].type
        rows.strides[operand] = operands[operand].line
        classes.strides[operand] = operands[operand].step
    add_axis(&batch.rows, &rows)
    add_axis(&batch.classes, &classes)
    slab.failed |= not run_batch(&batch)
    slab.loss += batch.total


cdef inline double larger(double a, double b) noexcept nogil:
    return b if b > a or isnan(b) else a


cdef double largest(const Pass *p, Block *block, fs_view z) noexcept nogil:
    if p.few:
        return p.kernels.largest(p.classes, block.rows, lines_of(p, fs_flipped(z)))
    return p.kernels.largest(block.rows, p.classes, lines_of(p, z))


cdef fs_view run_steps(const Pass *p, Block *block, char *buffers, Slab *slab) noexcept nogil:
    cdef fs_view operands[RESULT + 1]
    cdef fs_view z, last = no_view()
    cdef const Action *a
    for step in range(p.steps):
        a = &p.actions[step]
        z = buffer_view(p, buffers + step * p.z_bytes, p.z_pitch, p.few)
        operands[<int>Y] = fs_shifted(a.y, block.first, 0)
        operands[<int>OUT] = z if a.out.data == NULL else fs_shifted(a.out, block.first, 0)
        if a.w.data != NULL:
            forward(p, block, a, z)
            operands[<int>X] = z
            if a.y.data == NULL:
                operands[<int>Y] = last
            if p.measure and step == p.steps - 1:
                slab.largest_input = larger(slab.largest_input, largest(p, block, z))
        else:
            operands[<int>X] = last if a.x.data == NULL else fs_shifted(a.x, block.first, 0)
        last = operands[<int>OUT]
        if a.op == FS_LOSS:
            operands[<int>OUT] = no_view()
        apply(p, block, a, operands, slab)
    if p.measure and last.data == z.data:
        slab.largest_output = larger(slab.largest_output, largest(p, block, z))
    return last


cdef void run_slab(void *context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Pass *p = <Pass *>context
    cdef char *memory = p.scratch + worker * p.scratch_bytes
    cdef Py_ssize_t blocks = ceil_div(p.count, p.block), start = blocks * index // p.slabs
    cdef fs_view r, total = p.total
    cdef Slab slab = p.results[index]
    cdef Block block
    cdef bint add
    block.scratch = memory + p.x_bytes + p.steps * p.z_bytes
    block.spare = block.scratch + max(p.inner_team, 1) * FS_PRODUCT_SCRATCH
    total.data += index * p.total_bytes
    for number in range(start, blocks * (index + 1) // p.slabs):
        block.first = p.first + number * p.block
        block.rows = min(p.block, p.first + p.count - block.first)
        block.x, block.csr = fs_shifted(p.x.dense, block.first, 0), p.x.csr
        block.ahead = fs_shifted(block.x, block.rows, 0).data
        block.ahead_bytes = min(p.block, p.x.rows - block.first - block.rows) * p.row_bytes
        block.ahead_share = block.ahead_bytes // (1 + (p.sums != NO_SUMS))
        if p.staged:
            block.x = buffer_view(p, memory, p.x_pitch, p.transposed)
            copy_rows(p.kernels, &p.x, block.first, block.rows, p.x.centre, block.x)
        elif block.x.data == NULL:
            block.csr = csr_rows(&p.x, block.first, block.rows)
        r = run_steps(p, &block, memory + p.x_bytes, &slab)
        add = p.first > 0 or number > start
        if p.sums == PAIRS:
            add_pairs(p, &block, r, total, add)
        elif p.sums != NO_SUMS:
            backward(p, &block, fs_shifted(r, 0, p.classes - p.outputs), total, add)
        if p.grad_x.data != NULL:
            product(
                p, &block, fs_shifted(p.grad_x, block.first, 0), block.rows, p.x.columns, r,
                p.classes, fs_flipped(p.actions[0].w), False,
            )
    p.results[index] = slab
