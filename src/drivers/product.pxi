# A matrix product on the team. Each task owns a tile of the result, so nothing is summed across
# threads.

cdef struct Tiling:
    const fs_kernels *kernels
    fs_product whole
    Py_ssize_t rows, columns  # of a tile
    char *scratch


cdef double product_time(const fs_kernels *kernels, double multiplications) noexcept nogil:
    return multiplications * kernels.size / PRODUCT_BYTES_PER_NS


cdef void multiply_tile(void *context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Tiling *t = <Tiling *>context
    cdef fs_product p = t.whole
    cdef Py_ssize_t down = ceil_div(p.m, t.rows)
    cdef Py_ssize_t i = index % down * t.rows, j = index // down * t.columns
    p.m, p.n = min(t.rows, p.m - i), min(t.columns, p.n - j)
    p.a, p.b, p.c = fs_shifted(p.a, i, 0), fs_shifted(p.b, 0, j), fs_shifted(p.c, i, j)
    t.kernels.product(&p, t.scratch + worker * FS_PRODUCT_SCRATCH)


cdef int multiply(const fs_kernels *kernels, fs_product p, char *scratch, int team) except -1 nogil:
    """`scratch` has room for each of `team` workers.

    A task passes a team of 0. There is then one tile, and no look for Ctrl-C.
    """
    if p.m == 0 or p.n == 0 or p.k == 0:
        return 0
    if team == 0:
        kernels.product(&p, scratch)
        return 0
    if p.c.step != kernels.size:
        p = fs_transposed(p)
    cdef double time = product_time(kernels, <double>p.m * p.n * (p.k + PRODUCT_OVERHEAD))
    # Each tile packs its operands, which weighs twice as much beside products in bfloat16. Those
    # get the fewest tiles that the team can share, since their bits do not depend on the cuts.
    cdef Py_ssize_t tasks = 2 * team if p.rounds else EVEN_TASKS
    cdef Py_ssize_t down = ceil_div(p.m, TILE_ROWS * (1 + p.rounds))
    cdef Py_ssize_t across = ceil_div(p.n, TILE_COLUMNS)
    while down * across < min(<double>tasks, time / SHORTEST_TILE) or (
        1 < down * across < EVEN_TASKS and down * across % 2
    ):
        if p.n // across > max(p.m // down, NARROWEST_TILE):
            across += 1
        else:
            down += 1
    cdef Tiling t = Tiling(
        kernels, p, round_up(ceil_div(p.m, down), TILE_ROW_STEP),
        round_up(ceil_div(p.n, across), TILE_COLUMN_STEP), scratch,
    )
    cdef Py_ssize_t tiles = ceil_div(p.m, t.rows) * ceil_div(p.n, t.columns)
    return interruptible_for(multiply_tile, &t, tiles, team if team_size(time) == team else 1, time)
