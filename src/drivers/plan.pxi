# How a batch is cut into cache-sized tiles. The cuts depend on the arrays alone, never on the
# number of threads, which is why results do not either.

cdef struct Cut:  # axes, one of which is cut into pieces
    Axes *axes
    Axis *axis
    Py_ssize_t length  # of a piece
    Py_ssize_t per_axis, count  # pieces along that axis, and in all


cdef struct Plan:
    Batch *batch
    Cut tiles, blocks  # of the rows, and of a tile's classes
    bint across
    int type  # in which the kernel reads and writes its lines
    bint resident  # a tile's blocks keep their buffers from one stage to the next
    bint staged[4]  # whether X, Y, OUT and BIAS pass through buffers
    bint kept_in_out
    bint trims  # whether a tile skips the classes that its mask leaves out at the end
    Py_ssize_t group  # If it is not 0, tiles are tall, and are streamed so many rows at a time.
    Py_ssize_t pitch, buffer_bytes, buffers  # of one block
    Py_ssize_t stats_pitch, stats_bytes
    double nanoseconds  # a guess, for one thread


cdef void add_axis(Axes *axes, const Axis *axis) noexcept nogil:
    """Insert the axis in order of X's strides."""
    cdef int i = axes.count
    if axis.size == 1:
        return
    while i and llabs(axes.items[i - 1].strides[X]) >= llabs(axis.strides[X]):
        axes.items[i] = axes.items[i - 1]
        i -= 1
    axes.items[i] = axis[0]
    axes.count += 1


cdef inline bint continues(const Axis *inner, const Axis *outer) noexcept nogil:
    for operand in range(<int>OPERANDS):
        if outer.strides[operand] != inner.strides[operand] * inner.size:
            return False
    return True


cdef Py_ssize_t merge(Axes *axes) noexcept nogil:
    """Join the axes that run on from each other, leave at least one, and return their volume."""
    cdef int last = 0
    if axes.count == 0:
        memset(axes.items, 0, sizeof(Axis))
        axes.items[0].size = 1
    cdef Py_ssize_t volume = axes.items[0].size
    for i in range(1, axes.count):
        volume *= axes.items[i].size
        if continues(&axes.items[last], &axes.items[i]):
            axes.items[last].size *= axes.items[i].size
        else:
            last += 1
            axes.items[last] = axes.items[i]
    axes.count = last + 1
    return volume


cdef Axis *axis_to_cut(Axes *axes, Py_ssize_t enough) noexcept nogil:
    """The innermost axis of this size or more, or else the longest."""
    cdef Axis *best = axes.items
    for i in range(1, axes.count):
        if best.size < enough and axes.items[i].size > best.size:
            best = &axes.items[i]
    return best


cdef inline void cut(Cut *c, Py_ssize_t length) noexcept nogil:
    c.length = min(length, c.axis.size)
    c.per_axis = 1 if c.length == c.axis.size else ceil_div(c.axis.size, length)
    c.count = c.per_axis
    for i in range(c.axes.count):
        if &c.axes.items[i] != c.axis:
            c.count *= c.axes.items[i].size


cdef inline Py_ssize_t even_pieces(Py_ssize_t size, Py_ssize_t most) noexcept nogil:
    """A length, in whole vectors, that cuts `size` into pieces that threads can share evenly."""
    return round_up(ceil_div(size, round_up(ceil_div(size, most), 4)), FS_MAX_LANES)


cdef Py_ssize_t strip_width(Py_ssize_t rows, Py_ssize_t classes, Py_ssize_t size) noexcept nogil:
    """Rows in a tile whose lines are classes. Memory likes long lines, and the cache short ones."""
    if classes <= FS_MAX_TRANSPOSE:
        return min(2 * TILE_BYTES // (classes * size), WIDEST_STRIP)
    # Threads would share the cache lines of narrow strips. Tall strips come from memory in every
    # stage, however narrow they are.
    if rows * size <= MEDIUM_LINE_BYTES or classes * SHORT_LINE_BYTES > RESIDENT_BYTES:
        return LONG_LINE_BYTES // size
    if classes <= MEDIUM_CLASSES and rows * size > 3 * MEDIUM_LINE_BYTES:  # four strips to share
        return MEDIUM_LINE_BYTES // size
    return SHORT_LINE_BYTES // size


cdef void choose_tiles(Plan *p) noexcept nogil:
    cdef Axis *rows = p.tiles.axis
    cdef Axis *classes = p.blocks.axis
    cdef Py_ssize_t size = p.batch.kernels.size, height = 1, block = classes.size
    cdef Py_ssize_t longest = LONGEST_LINE * p.batch.kernels.lanes
    cdef Py_ssize_t fewest_lanes = max(p.batch.kernels.lanes, FEWEST_ACROSS)
    cdef bint alone
    cdef bint rows_inside = rows.size > 1 and 0 < llabs(rows.strides[X]) < llabs(classes.strides[X])
    p.across = not p.batch.op.whole_rows and (
        classes.size <= FS_MAX_TRANSPOSE or rows_inside and rows.size >= fewest_lanes
    )
    if p.across:
        height = strip_width(rows.size, classes.size, size)
        alone = height >= rows.size and classes.size * rows.size > SHARED_TILE
        if classes.size > TALLEST_COLUMN or alone:
            block = min(TALLEST_COLUMN, SHARED_TILE // min(height, rows.size))
            block = even_pieces(classes.size, block)
    elif p.batch.op.whole_rows:
        height = WHOLE_ROWS if classes.size < LONG_WHOLE_ROW else 1
    else:
        # Rows that are interleaved share their cache lines, and so their tile.
        height = rows.size if rows_inside else 1 + TILE_BYTES // (classes.size * size + 1)
        if classes.size > longest or rows_inside and classes.size * height > longest // 2:
            block = even_pieces(classes.size, longest // 2 // height)
    cut(&p.tiles, height if height < FS_MAX_LANES else height // FS_MAX_LANES * FS_MAX_LANES)
    cut(&p.blocks, block)


cdef inline bint is_in_lines(const Plan *p, int operand) noexcept nogil:
    """The kernels can work where an array lies, if its lines are contiguous and of their type."""
    cdef const Axis *along = p.tiles.axis if p.across else p.blocks.axis
    cdef bint contiguous = along.strides[operand] == fs_size_of(p.type) or along.size == 1
    contiguous |= operand == BIAS and along.strides[operand] == 0
    return contiguous and p.batch.types[operand] == p.type


cdef void choose_type(Plan *p) noexcept nogil:
    cdef Batch *b = p.batch
    if b.op.takes_halves and b.kernels.type == FS_F32 and not (p.across or b.data[<int>MASK]):
        p.type = b.types[<int>X]
        if is_in_lines(p, X) and is_in_lines(p, Y) and is_in_lines(p, OUT):
            return
    p.type = b.kernels.type


cdef void choose_shortcuts(Plan *p) noexcept nogil:
    """The shortcuts for whole rows: trim their masked ends, or join tiles to overlap stages."""
    cdef Batch *b = p.batch
    cdef Py_ssize_t groups = p.tiles.per_axis, tall
    p.group, p.trims = 0, False
    if p.across or p.blocks.count > 1 or b.op.overlapped == NULL:
        return
    p.trims = b.data[<int>MASK] != NULL and p.blocks.axis.strides[<int>MASK] == 1
    if groups < 2 * FEWEST_GROUPS:
        return
    if b.data[<int>BIAS] != NULL or b.data[<int>MASK] != NULL or b.data[<int>WEIGHTS] != NULL:
        return
    if is_in_lines(p, X) and (b.data[<int>OUT] == NULL or is_in_lines(p, OUT)):
        tall = round_up(ceil_div(groups, MOST_GROUPS), 2)
        while tall < EVEN_TASKS and groups >= 2 * tall * ENOUGH_GROUPS:
            tall *= 2
        p.group = min(p.tiles.length, <Py_ssize_t>FS_MAX_GROUP)
        cut(&p.tiles, p.tiles.length * ceil_div(groups, tall))


cdef void choose_buffers(Plan *p) noexcept nogil:
    cdef Batch *b = p.batch
    cdef Py_ssize_t size = b.kernels.size
    cdef Py_ssize_t length = p.tiles.length if p.across else p.blocks.length
    cdef Py_ssize_t lines = p.blocks.length if p.across else p.group or p.tiles.length
    for operand in range(<int>MASK):
        p.staged[operand] = b.data[operand] != NULL and (
            b.op.whole_rows or not is_in_lines(p, operand)
        )
    p.staged[<int>X] |= b.data[<int>MASK] != NULL or b.data[<int>BIAS] != NULL
    if b.options.cap:
        p.staged[<int>X], p.staged[<int>OUT] = True, b.data[<int>OUT] != NULL
    p.staged[<int>Y] |= b.data[<int>MASK] != NULL and b.data[<int>Y] != NULL
    p.pitch = round_up(length, FS_MAX_LANES)
    if p.pitch * size % 1024 == 0:  # or every line would fall on the same few cache sets
        p.pitch += FS_MAX_LANES
    p.buffer_bytes = lines * p.pitch * size
    p.resident = (
        p.blocks.count == 1 or p.blocks.count * lines * length * size <= 1.1 * RESIDENT_BYTES
    )
    # Short lines keep their exponentials in a buffer: a partial store would stall the next load.
    p.kept_in_out = p.resident and not (p.staged[<int>OUT] or p.group) and (
        p.blocks.count > 1 and length % FS_MAX_LANES == 0 if p.across
        else length * size > 2 * TILE_BYTES
    )
    p.buffers = 0
    if p.staged[<int>X] or p.staged[<int>OUT] or b.op.keeps and not p.kept_in_out:
        p.buffers = 1
    if p.staged[<int>Y] or p.staged[<int>BIAS]:
        p.buffers = 2
    if b.op.whole_rows or b.options.cap:
        p.buffers = 3
    p.stats_pitch = padded(p.tiles.length + FS_MAX_LANES * (p.group > 0))
    p.stats_bytes = FS_SLOTS * p.stats_pitch * size


cdef bint make_plan(Plan *p, Batch *b) noexcept nogil:
    """False if there is nothing to do."""
    cdef Py_ssize_t rows = merge(&b.rows), classes = merge(&b.classes)
    if rows == 0 or classes == 0:
        return False
    p.batch, p.tiles.axes, p.blocks.axes = b, &b.rows, &b.classes
    p.blocks.axis = axis_to_cut(&b.classes, FS_MAX_LANES)
    cdef Py_ssize_t fewest_rows = FS_MAX_LANES if p.blocks.axis.size < SHORT_CLASS_AXIS else 1
    p.tiles.axis = axis_to_cut(&b.rows, fewest_rows)
    p.nanoseconds = (classes + 2.0) * rows * b.op.cost / b.kernels.lanes  # a vector each
    choose_tiles(p)
    choose_type(p)
    choose_shortcuts(p)
    choose_buffers(p)
    return True


cdef inline Py_ssize_t locate(const Cut *c, Py_ssize_t index, char **data, Py_ssize_t *first
                              ) noexcept nogil:
    """Move the operands to a piece, and return its length. `first` is its place on the axis."""
    cdef const Axis *axis
    cdef Py_ssize_t size, position
    for i in range(c.axes.count):
        axis = &c.axes.items[i]
        position = index
        if i + 1 < c.axes.count:
            size = c.per_axis if axis == c.axis else axis.size
            position, index = index % size, index // size
        if axis == c.axis:
            position = first[0] = position * c.length
        if position:
            for operand in range(<int>OPERANDS):
                if data[operand] != NULL:
                    data[operand] += position * axis.strides[operand]
    return min(c.length, c.axis.size - first[0])
