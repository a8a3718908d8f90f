# The pass for the loss of a linear layer, such as a language model's head. Unlike a fit, it may
# skip rows, it has a gradient for X, and its gradient for w can be too large to hold twice.

cdef void put_rows(const Pass *p, Block *block) noexcept nogil:
    """Copy X's buffer to the block's rows of grad_x."""
    cdef fs_view to = fs_shifted(p.head.grad_x, block.first, 0)
    cdef fs_copy copy = fs_copy(1, p.x.columns, to, no_view(), no_view(), 0)
    if p.transposed:
        copy.lines, copy.length, copy.array = p.x.columns, block.rows, fs_flipped(to)
        p.kernels.scatter(&copy, lines_of(p, fs_flipped(block.x)))
        return
    for i in range(block.rows):
        row = block.first + i
        copy.array = fs_shifted(p.head.grad_x, p.head.places[row] if p.head.places else row, 0)
        p.kernels.scatter(&copy, lines_of(p, fs_shifted(block.x, i, 0)))


cdef struct Rounding:
    const Pass *p
    const Block *block
    fs_view r


cdef void round_panel(void *context, Py_ssize_t index, int worker) noexcept nogil:
    """Sum the gradient of a few classes in a buffer, and round it into its place."""
    cdef const Rounding *job = <Rounding *>context
    cdef const Pass *p = job.p
    cdef const Panels *panels = &p.head.panels
    cdef Py_ssize_t d = p.x.columns, first = index * panels.classes
    cdef Py_ssize_t count = min(panels.classes, p.classes - first)
    cdef char *buffer = panels.buffers + worker * panels.classes * d * p.kernels.size
    cdef fs_view sums = buffer_view(p, buffer, d, False), to = fs_shifted(panels.result, first, 0)
    cdef fs_product product = fs_product(
        count, d, job.block.rows, fs_flipped(fs_shifted(job.r, 0, first)), job.block.x, sums,
        False, False, NULL, 0, p.head.rounds,
    )
    cdef fs_copy copy = fs_copy(count, d, to, no_view(), no_view(), 0)
    p.kernels.product(&product, job.block.scratch + worker * FS_PRODUCT_SCRATCH)
    p.kernels.scatter(&copy, lines_of(p, sums))


cdef int add_head_gradients(const Pass *p, Block *block, fs_view r, bint add) except -1 nogil:
    """Add the block's share of grad_w, and write its rows of grad_x, perhaps over X's buffer."""
    cdef const Head *head = &p.head
    cdef Py_ssize_t d = p.x.columns, q = p.classes, n = block.rows
    cdef fs_view x = fs_flipped(block.x), w = fs_flipped(p.step[0].w)
    cdef Rounding job = Rounding(p, block, r)
    if head.panels.result.data != NULL:
        time = product_time(p.kernels, <double>n * d * q)
        interruptible_for(round_panel, &job, ceil_div(q, head.panels.classes), p.inner_team, time)
    elif head.grad_w[0].data != NULL:
        product(p, block, head.grad_w[0], d, head.split, x, n, r, add)
        rest = fs_shifted(r, 0, head.split)
        product(p, block, head.grad_w[1], d, q - head.split, x, n, rest, add)
    if head.grad_x.data != NULL and buffers_grad_x(p):
        product(p, block, block.x, n, d, r, q, w, False)
        put_rows(p, block)
    elif head.grad_x.data != NULL:
        product(p, block, fs_shifted(head.grad_x, block.first, 0), n, d, r, q, w, False)
    return 0


cdef void narrow(const Pass *p, char *sums, Py_ssize_t count, cnp.ndarray to, Py_ssize_t first):
    """Round sums into a contiguous array, from its entry `first`. They may lie at its start."""
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(to)
    cdef fs_view entries = fs_view(to.data + first * size, 0, size, view_of(to).type)
    cdef fs_copy copy = fs_copy(1, count, entries, no_view(), no_view(), 0)
    with nogil:
        p.kernels.scatter(&copy, fs_lines(sums, count))


cdef cnp.ndarray sum_in_panels(Pass *p, cnp.ndarray grad_w, double time):
    """With all the rows in one block, no sum has to be kept at its full width."""
    cdef Py_ssize_t line_bytes = p.x.columns * p.kernels.size
    cdef Py_ssize_t count = ceil_div(p.classes, min(TALLEST_PANEL, PANEL_BYTES // line_bytes + 1))
    if time * p.x.rows > EVEN_TASKS * SHORTEST_TILE:
        count = round_up(count, EVEN_PANELS)
    cdef Py_ssize_t classes = ceil_div(p.classes, count)
    cdef int team = team_size(time * p.x.rows)
    cdef cnp.ndarray buffers = np.empty(team * classes * line_bytes, np.uint8)
    p.head.panels = Panels(view_of(grad_w), classes, buffers.data)
    return run_planned(p, time, team)


cdef cnp.ndarray sum_in_place(Pass *p, cnp.ndarray grad_w, double time):
    """If the sums are wider than grad_w, it has room for the first classes only."""
    cdef Py_ssize_t d = p.x.columns, q = p.classes, split = p.head.split
    cdef cnp.ndarray rest = np.empty(p.head.reserved_bytes, np.uint8)
    p.head.grad_w[0] = buffer_view(p, grad_w.data, d, True)
    p.head.grad_w[1] = buffer_view(p, rest.data, d, True)
    cdef cnp.ndarray sums = run_planned(p, time, team_size(time * p.x.rows))
    if split < q:
        narrow(p, grad_w.data, split * d, grad_w, 0)
        narrow(p, rest.data, (q - split) * d, grad_w, split * d)
    return sums


cdef cnp.ndarray sum_gradients(Pass *p, cnp.ndarray grad_w, bint with_bias):
    """Run the pass and fill `grad_w`. The result ends with the bias's gradient, if that is wanted.

    Several slabs have their own copies of the sums. A lone slab needs none.
    """
    cdef Py_ssize_t d = p.x.columns, q = p.classes, size = p.kernels.size
    cdef Py_ssize_t split = q * cnp.PyArray_ITEMSIZE(grad_w) // size
    p.sums = LINEAR
    cdef double time = plan_pass(p)
    cdef bint in_panels = p.slabs == 1 and p.block >= p.x.rows and split < q and d > 0
    if not in_panels:  # Wide sums leave less room for a block.
        p.head.split, p.head.reserved_bytes = split, (q - split) * d * size
        plan_pass(p)
    if p.slabs == 1:
        p.sums = INTERCEPTS if with_bias else NO_SUMS
        return sum_in_panels(p, grad_w, time) if in_panels else sum_in_place(p, grad_w, time)
    cdef cnp.ndarray sums = run_planned(p, time, team_size(time * p.x.rows))
    narrow(p, sums.data, q * d, grad_w, 0)
    return sums


cdef cnp.ndarray counted_rows(labels, weights, Target target):
    """Whether each row counts, or None if skipping the others would not pay."""
    if labels is None:
        return None
    counts = labels != target.options.ignore_index
    if weights is not None:
        counts &= weights != 0
    cdef Py_ssize_t kept = np.count_nonzero(counts), skipped = len(counts) - kept
    pays = skipped * (target.options.classes + IDLE_OUTPUTS) > kept * PICKING_OUTPUTS
    return counts if pays else None


def linear_loss(
    Features features not None, cnp.ndarray w not None, cnp.ndarray b, Target target not None,
    bint rounds, cnp.ndarray losses, cnp.ndarray grad_x, cnp.ndarray grad_w, cnp.ndarray grad_b,
):
    """The total cross-entropy of X w' + b. Each of the last four arrays is filled, if it is given.

    They are contiguous, and `losses` starts as zeros. `rounds` allows products in bfloat16.
    """
    cdef Pass p
    cdef Py_ssize_t n = features.matrix.rows, classes = w.shape[0]
    cdef cnp.ndarray places = None, results = losses, sums
    soft = None if target.soft is None else target.soft.reshape(n, classes)
    labels = None if target.labels is None else target.labels.reshape(n)
    weights = None if target.weights is None else np.broadcast_to(target.weights.reshape(-1), n)
    start_pass(&p, features, np.float64 if target.wide else np.float32, classes, classes)
    cdef bint tiny = product_time(p.kernels, <double>n * classes * p.x.columns) < LEAST_WORK
    counts = None if tiny else counted_rows(labels, weights, target)
    if counts is not None:
        places = np.flatnonzero(counts)
        p.head.places, p.x.rows, labels = <Py_ssize_t *>places.data, len(places), labels[places]
        weights = None if weights is None else weights[places]
        results = None if losses is None else losses[places]
        if grad_x is not None:
            grad_x[~counts] = 0
    if p.x.rows == 0 or classes == 0:
        for gradient in grad_x, grad_w, grad_b:
            if gradient is not None:
                gradient.fill(0)
        return 0.0

    cdef bint loss_only = grad_x is None and grad_w is None and grad_b is None
    cdef Step *step = add_step(&p, FS_LOSS if loss_only else FS_LOSS_GRAD)
    step.options, step.totals, step.results = target.options, True, view_of(results)
    step.w, step.b = fs_flipped(view_of(w)), fs_flipped(view_of(b))
    step.y, step.labels, step.weights = view_of(soft), view_of(labels), view_of(weights)
    step.wide = target.row_type() == FS_F64
    p.fortran, p.head.grad_x = True, view_of(grad_x)
    # Few classes, or few rows beside a float32 weight, are quickest with no copy of the operands.
    cdef bint in_place = p.x.rows <= INNER_DEPTH and step.w.type == FS_F32
    p.head.rounds = rounds and classes >= FEW_CLASSES and not in_place
    p.sums = NO_SUMS if grad_b is None else INTERCEPTS
    sums = run_pass(&p) if grad_w is None else sum_gradients(&p, grad_w, grad_b is not None)
    if grad_b is not None:
        narrow(&p, sums.data + (sums.shape[0] - classes) * p.kernels.size, classes, grad_b, 0)
    if results is not losses:
        losses[places] = results
    return p.outcomes[0].total
