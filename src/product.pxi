# A matrix product on the team. Each task owns a tile of the result, so nothing is summed across
# threads.

cdef enum:
    TILE_ROWS = 528
    TILE_COLUMNS = 512


cdef struct Tiling:
    const fs_kernels *kernels
    fs_product whole
    Py_ssize_t rows, columns  # of a tile
    char *scratch


cdef void multiply_tile(void *context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Tiling *t = <Tiling *>context
    cdef fs_product p = t.whole
    cdef Py_ssize_t down = ceil_div(p.m, t.rows)
    cdef Py_ssize_t i = index % down * t.rows, j = index // down * t.columns
    p.m, p.n = min(t.rows, p.m - i), min(t.columns, p.n - j)
    p.a, p.b, p.c = fs_shifted(p.a, i, 0), fs_shifted(p.b, 0, j), fs_shifted(p.c, i, j)
    t.kernels.product(&p, t.scratch + worker * FS_PRODUCT_SCRATCH)


cdef void multiply(const fs_kernels *kernels, fs_product p, char *scratch, int team
                   ) noexcept nogil:
    """`scratch` has room for each of `team` workers. With a team of 0, there is only one tile."""
    if p.m == 0 or p.n == 0 or p.k == 0:
        return
    if team == 0:
        kernels.product(&p, scratch)
        return
    if p.c.step != kernels.size:
        p = fs_transposed(p)
    cdef double nanoseconds = <double>p.m * p.n * (p.k + 16) * kernels.size / 400
    cdef Py_ssize_t down = ceil_div(p.m, TILE_ROWS), across = ceil_div(p.n, TILE_COLUMNS)
    while down * across < min(8, nanoseconds / 20_000) or down * across in (3, 5, 7):
        if p.n // across > max(p.m // down, 128):
            across += 1
        else:
            down += 1
    cdef Tiling t = Tiling(
        kernels, p, round_up(ceil_div(p.m, down), 6), round_up(ceil_div(p.n, across), 64), scratch
    )
    parallel_for(
        multiply_tile, &t, ceil_div(p.m, t.rows) * ceil_div(p.n, t.columns),
        team if team_size(nanoseconds) == team else 1,
    )
