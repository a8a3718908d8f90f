# What a pass over X is, how it is cut up, and how it is run.
#
# The rows are dealt to a fixed number of slabs, each with its own copy of the sums, and the slabs
# to the team. A slab takes its rows a block at a time. Where such copies would be too large there
# is one slab, and the team shares each product instead. Either way the result does not depend on
# the number of threads.

# With R the last step's output and a last column of ones in X, a pass can sum:
cdef enum Sums:
    NO_SUMS
    INTERCEPTS  # the sums of R's columns alone
    LINEAR  # X' R
    MOMENTS  # X' R and then, without the ones, (X * X)' R
    MAGNITUDES  # |X|' |R|
    PAIRS  # the packed Hessian of `add_pairs`


# A pass can find the range of X's entries, of X w + b, and of the last step's output.
cdef enum:
    ENTRIES = 1
    SCORES = 2
    OUTPUTS = 4


# A row kernel, and where its arguments come from. Its input is X w + b if there is a w, or else x,
# or else the output of the step before or, `again`, that step's input. Its second argument is y,
# or else that output.
cdef struct Step:
    int op
    fs_options options
    fs_view w, b, x, y, out, labels, weights, results
    const Matrix *sparse_y
    bint again
    bint totals  # whether the rows' results are summed
    bint wide  # whether the kernel computes in float64, even if the pass does not


cdef struct Outcome:
    double total
    fs_range entries, scores, outputs
    bint failed


cdef struct Panels:  # A gradient in half precision, which is filled a few classes at a time.
    fs_view result  # classes x columns
    Py_ssize_t classes  # in a panel
    char *buffers  # a panel for each worker


cdef struct Head:  # what only the loss of a linear layer asks for
    const Py_ssize_t *places  # the rows of X and of grad_x that take part, or NULL for all
    fs_view grad_x  # receives R w'
    fs_view grad_w[2]  # A lone slab's X' R: the classes before `split`, and the rest.
    Py_ssize_t split, reserved_bytes  # The second is the memory that they add.
    Panels panels  # These take the place of grad_w, if they have a result.
    bint rounds  # whether the products with X and w may round to bfloat16


cdef struct Pass:
    # What is asked.
    const fs_kernels *kernels
    Matrix x
    Py_ssize_t classes, outputs  # One output serves two classes: the first's logit is 0.
    Step step[2]
    int steps, measured
    Sums sums
    bint fortran  # the order of the sums
    Head head
    # How it is done.
    bint few  # Each class has a line of the buffers, and each lane a row.
    bint staged, transposed  # whether, and how, a block of X is copied to a buffer
    int inner_team, buffers
    Py_ssize_t block, slabs, first, count  # first and count: the rows of this round
    Py_ssize_t row_bytes  # of X, if its rows are worth prefetching
    Py_ssize_t total_bytes, x_pitch, x_bytes, z_pitch, z_bytes, scratch_bytes
    fs_view total
    char *ones
    char *scratch
    Outcome outcomes[<int>MAX_SLABS]  # After the run, the first is that of the whole pass.


cdef void start_pass(Pass *p, Features features, dtype, Py_ssize_t classes, Py_ssize_t outputs):
    memset(p, 0, sizeof(Pass))
    p.kernels = kernels_for(FS_F32 if dtype == np.float32 else FS_F64)
    p.x, p.classes, p.outputs = features.matrix, classes, outputs


cdef inline fs_view buffer_view(const Pass *p, char *data, Py_ssize_t pitch, bint transposed
                                ) noexcept nogil:
    cdef fs_view v = fs_view(data, pitch * p.kernels.size, p.kernels.size, p.kernels.type)
    return fs_flipped(v) if transposed else v


cdef inline fs_lines lines_of(const Pass *p, fs_view v) noexcept nogil:
    return fs_lines(v.data, v.line // p.kernels.size)


cdef Step *add_step(Pass *p, int op) noexcept:
    cdef Step *step = &p.step[p.steps]
    p.steps += 1
    step.op, step.options = op, default_options()
    return step


cdef inline bint buffers_grad_x(const Pass *p) noexcept nogil:
    """Whether a block of grad_x, like that of X, has to pass through X's buffer."""
    cdef fs_view grad_x = p.head.grad_x
    return p.head.places != NULL or grad_x.data != NULL and grad_x.type != p.kernels.type


cdef double choose_layouts(Pass *p) noexcept:
    """Choose how blocks lie in the buffers, and return a guess of the time per row."""
    cdef Py_ssize_t d = p.x.columns, size = p.kernels.size
    cdef bint sparse = p.x.dense.data == NULL and p.sums != PAIRS
    cdef double width = <double>SPARSE_ENTRY_COST * p.x.entries / p.x.rows if sparse else d
    cdef double work = width * (p.outputs + IDLE_OUTPUTS) * (p.steps + 1)
    p.few = p.outputs == 1 or p.sums == PAIRS or not sparse and p.classes < FEW_CLASSES
    p.staged = not sparse and (
        p.x.centre.data != NULL or p.sums >= MOMENTS or p.x.dense.type != p.kernels.type
        or size not in (p.x.dense.line, p.x.dense.step) or buffers_grad_x(p)
        or p.few and p.outputs > 1 and d < FEW_COLUMNS // 2 and p.x.dense.step == size
    )
    p.transposed = p.sums == PAIRS or p.x.dense.line < p.x.dense.step or p.few and d < FEW_COLUMNS
    p.transposed &= p.head.places == NULL
    p.buffers = p.steps + (p.step[0].sparse_y != NULL or p.step[1].sparse_y != NULL)
    if p.sums == PAIRS:
        work += p.total_bytes / 4
    cdef const fs_op *op = &kernels_for(FS_F64).ops[p.step[0].op]
    cdef double slow_rows = 8.0 * op.cost * p.classes / ROW_BYTES_PER_NS if op.whole_rows else 0
    return product_time(p.kernels, work + ROW_KERNEL_COST * p.classes) + slow_rows


cdef void choose_blocks(Pass *p, double time) noexcept:
    """Choose the rows in a block and the number of slabs, given the time per row."""
    cdef Py_ssize_t n = p.x.rows, d = p.x.columns, size = p.kernels.size, most = MAX_SLABS
    cdef bint sparse = p.x.dense.data == NULL and p.sums != PAIRS
    cdef Py_ssize_t depth = INNER_DEPTH if p.few and not p.transposed else OUTER_DEPTH
    p.block = BLOCK_BYTES // (size * (p.buffers * p.classes + (0 if sparse else d)) + 1)
    p.block = max(min(p.block, DEEPEST_BLOCK), SPARSE_DEPTH if sparse else depth)
    cdef double affordable = min(<double>SLABS_BYTES, n * time * COPIED_BYTES_PER_NS / COPIES_SHARE)
    while most > 1 and most * p.total_bytes > affordable:
        most //= 2
    if sparse and (p.outputs < SHARED_SPARSE_OUTPUTS or most >= EVEN_TASKS // 2):
        most = max(most, 2)
    elif sparse:
        most, p.block = 1, max(SHARED_SPARSE_BYTES // (size * p.buffers * p.classes), SPARSE_DEPTH)
    elif most < 2 or MAX_SLABS * p.block * p.classes * size > LOGITS_BYTES or n < FEWEST_SLAB_ROWS:
        most = 1
        room = min(max(HEAD_BYTES - p.head.reserved_bytes, FEWEST_LOGITS_BYTES), LOGITS_BYTES)
        p.block = room // (size * p.buffers * (p.classes + d + 2 * FS_MAX_LANES))
        p.block = max(1, min(p.block, DEEPEST_SHARED_BLOCK))
    p.slabs = 1
    while 2 * p.slabs <= min(most, n * time / SHORTEST_SLAB, max(2, n // p.block)):
        p.slabs *= 2
    p.block = ceil_div(n, round_up(ceil_div(n, p.block), p.slabs))
    if p.block > FS_MAX_LANES:
        p.block = round_up(p.block, FS_MAX_LANES)
    p.slabs = min(p.slabs, ceil_div(n, p.block))
    if p.slabs > 1 and 0 < p.x.dense.step < p.x.dense.line <= 2 * d * fs_size_of(p.x.dense.type):
        p.row_bytes = p.x.dense.line if p.head.places == NULL else 0
    p.x_pitch = padded(p.block if p.transposed else d)
    p.x_bytes = p.staged * p.x_pitch * (d if p.transposed else p.block) * size
    p.z_pitch = padded(p.block if p.few else p.classes)
    p.z_bytes = p.z_pitch * (p.classes if p.few else p.block) * size


cdef void slab_task(void *context, Py_ssize_t index, int worker) noexcept nogil:
    run_slab(<Pass *>context, index, worker)


cdef int run_rounds(Pass *p, int team, double time) except -1:
    """Take the rows in rounds, in which each slab has about a stint of work."""
    cdef Py_ssize_t rows = round_up(1 + <Py_ssize_t>(p.slabs * (STINT / time)), p.slabs * p.block)
    while p.first < p.x.rows:
        p.count = min(rows, p.x.rows - p.first)
        with nogil:
            if p.slabs == 1:
                run_slab(p, 0, 0)
            else:
                interruptible_for(slab_task, p, p.slabs, team, time * p.count)
        PyErr_CheckSignals()
        p.first += p.count
    for i in range(1, p.slabs):
        p.outcomes[0].total += p.outcomes[i].total
        p.outcomes[0].failed |= p.outcomes[i].failed
        widen(&p.outcomes[0].entries, p.outcomes[i].entries)
        widen(&p.outcomes[0].scores, p.outcomes[i].scores)
        widen(&p.outcomes[0].outputs, p.outcomes[i].outputs)
    if p.outcomes[0].failed:
        raise MemoryError("no memory for the kernel's buffers")
    return 0


cdef (Py_ssize_t, Py_ssize_t) shape_of_sums(const Pass *p) noexcept:
    cdef Py_ssize_t d = p.x.columns
    if p.sums == PAIRS:
        return (d + 1) * (d + 2) // 2, p.classes * (p.classes - 1) // 2
    if p.sums <= INTERCEPTS:
        return p.sums == INTERCEPTS, p.outputs
    return 2 * d + 1 if p.sums == MOMENTS else d + 1, p.outputs


cdef double plan_pass(Pass *p) noexcept:
    """Choose how the pass is done, and return a guess of its time per row."""
    height, width = shape_of_sums(p)
    p.total_bytes = height * width * p.kernels.size
    cdef double time = choose_layouts(p)
    choose_blocks(p, time)
    return time


cdef cnp.ndarray run_pass(Pass *p):
    """Run the steps on every row, and return the sums as one flat array.

    There must be a row and a class. Sparse rows need w in C order and in the kernels' type.
    """
    cdef double time = plan_pass(p)
    return run_planned(p, time, team_size(time * p.x.rows))


cdef cnp.ndarray run_planned(Pass *p, double time, int team):
    cdef Py_ssize_t d = p.x.columns
    height, width = shape_of_sums(p)
    p.total_bytes = height * width * p.kernels.size  # A head may ask for less than it planned.
    if p.slabs == 1:
        p.inner_team, team = team, 1
    p.scratch_bytes = p.x_bytes + p.buffers * p.z_bytes + max(p.inner_team, 1) * FS_PRODUCT_SCRATCH
    if p.sums == PAIRS:
        p.scratch_bytes += (d + 2 + width) * p.x_pitch * 8
    cdef Py_ssize_t ones_bytes = 8 * padded(p.block)
    cdef Py_ssize_t copies_bytes = p.slabs * p.total_bytes if p.slabs > 1 else 0
    cdef Scratch scratch = borrow(team * p.scratch_bytes + ones_bytes + copies_bytes)
    p.scratch, p.ones = scratch.data, scratch.data + team * p.scratch_bytes
    for i in range(p.block):
        if p.kernels.type == FS_F32:
            (<float *>p.ones)[i] = 1
        else:
            (<double *>p.ones)[i] = 1
    cdef cnp.ndarray total = np.empty(height * width, "f4" if p.kernels.type == FS_F32 else "f8")
    cdef char *copies = p.ones + ones_bytes if p.slabs > 1 else total.data
    p.total = buffer_view(p, copies, d if p.fortran else width, p.fortran)
    run_rounds(p, team, time)
    cdef fs_product add_copies = fs_product(
        1, height * width, p.slabs, fs_view(p.ones, 0, 0, p.kernels.type),
        buffer_view(p, copies, height * width, False), fs_flipped(view_of(total)), False, False,
        NULL, 0, False,
    )
    if p.slabs > 1:
        with nogil:
            multiply(p.kernels, add_copies, p.scratch, team)
    return total
