# Cholesky factors of a stack of matrices, and solves with them.

cdef struct Factors:
    const fs_kernels *kernels
    Py_ssize_t d, count
    const char *matrices
    const double *diagonals
    const Py_ssize_t *order  # of each matrix's coordinates: the `sizes[k]` free ones come first
    const Py_ssize_t *sizes
    char *factors
    char *failed
    char *memory  # scratch while factoring, and vectors while solving
    bint forward, back


cdef int factor_in_place(const fs_kernels *kernels, Py_ssize_t n, fs_view u, char *scratch, int team
                         ) except -1 nogil:
    """The kernel's `cholesky`, a panel of rows at a time, with the products on the team."""
    cdef Py_ssize_t top = 0, rows
    cdef fs_view above, panel
    while top < n:
        rows = min(<Py_ssize_t>CHOLESKY_PANEL, n - top)
        above, panel = fs_shifted(u, 0, top), fs_shifted(u, top, top)
        multiply(
            kernels,
            fs_product(
                rows, n - top, top, fs_flipped(above), above, panel, True, False, NULL, 0, False
            ),
            scratch, team,
        )
        if not kernels.cholesky(rows, n - top, fs_lines(panel.data, u.line // u.step), scratch):
            return False
        top += rows
    return True


cdef void load_negated(
    const floating *matrix, Py_ssize_t d, const double *diagonal, const Py_ssize_t *order,
    Py_ssize_t n, floating *u, Py_ssize_t pitch,
) noexcept nogil:
    """Copy the upper triangle of the first n coordinates in `order`, which must rise."""
    cdef const floating *row
    for i in range(n):
        row = matrix + order[i] * d
        for j in range(i):
            u[i * pitch + j] = 0
        u[i * pitch + i] = <floating>-diagonal[order[i]]
        if n == d:
            for j in range(i + 1, n):
                u[i * pitch + j] = -row[j]
        else:
            for j in range(i + 1, n):
                u[i * pitch + j] = -row[order[j]]


cdef int factor_one(Factors *f, Py_ssize_t k, char *scratch, int team) except -1 nogil:
    cdef Py_ssize_t n = f.sizes[k], d = f.d, size = f.kernels.size
    cdef const char *matrix = f.matrices + k * d * d * size
    cdef const double *diagonal = f.diagonals + k * d
    cdef fs_view u = fs_view(f.factors + k * d * d * size, n * size, size, f.kernels.type)
    if f.kernels.type == FS_F32:
        load_negated(<float *>matrix, d, diagonal, f.order + k * d, n, <float *>u.data, n)
    else:
        load_negated(<double *>matrix, d, diagonal, f.order + k * d, n, <double *>u.data, n)
    f.failed[k] = not factor_in_place(f.kernels, n, u, scratch, team)
    return 0


cdef void factor_task(void *context, Py_ssize_t k, int worker) noexcept nogil:
    cdef Factors *f = <Factors *>context
    factor_one(f, k, f.memory + worker * FS_PRODUCT_SCRATCH, 0)


cdef void solve_one(Factors *f, Py_ssize_t k, floating *x) noexcept nogil:
    cdef const Py_ssize_t *order = f.order + k * f.d
    cdef Py_ssize_t n = f.sizes[k]
    cdef fs_lines u = fs_lines(f.factors + k * f.d * f.d * sizeof(floating), n)
    for i in range(n):
        x[i] = x[order[i]]
    if f.forward:
        f.kernels.substitute(n, u, x, False)
    if f.back:
        f.kernels.substitute(n, u, x, True)
    for i in range(n - 1, -1, -1):
        x[order[i]] = x[i]
    for i in range(n, f.d):
        x[order[i]] = 0


cdef void solve_task(void *context, Py_ssize_t column, int _worker) noexcept nogil:
    cdef Factors *f = <Factors *>context
    if f.kernels.type == FS_F32:
        solve_one(f, column % f.count, <float *>f.memory + column * f.d)
    else:
        solve_one(f, column % f.count, <double *>f.memory + column * f.d)


cdef class Cholesky:
    """Cholesky(matrices, diagonals, free=None): U'U of each matrix in a stack.

    It reads the part above the diagonal from `matrices` and the diagonal from `diagonals`, and
    changes neither. Only the `free` coordinates (matrices x d) take part. `failed` says which
    matrices were not positive definite; their factors are of no use.
    """

    cdef Factors f
    cdef readonly cnp.ndarray factors, failed
    cdef cnp.ndarray order, sizes

    def __cinit__(self, cnp.ndarray matrices not None, const double[:, ::1] diagonals, free=None):
        cdef Factors *f = &self.f
        matrices = np.ascontiguousarray(matrices)
        f.kernels, f.count, f.d = kernels_of(matrices, matrices), len(matrices), matrices.shape[1]
        self.factors, self.failed = np.empty_like(matrices), np.empty(f.count, bool)
        free = np.ones((f.count, f.d), bool) if free is None else free
        self.order = np.ascontiguousarray((~free).argsort(axis=1, kind="stable"))
        self.sizes = free.sum(axis=1, dtype=np.intp)
        cdef double time = f.count * f.d * f.d * (1 + product_time(f.kernels, f.d / 3.0))
        cdef int team = team_size(time)
        cdef Scratch scratch = borrow(team * FS_PRODUCT_SCRATCH)
        f.matrices, f.diagonals, f.memory = matrices.data, &diagonals[0, 0], scratch.data
        f.order, f.sizes = <Py_ssize_t *>self.order.data, <Py_ssize_t *>self.sizes.data
        f.factors, f.failed = self.factors.data, self.failed.data
        with nogil:
            if f.count == 1:
                factor_one(f, 0, f.memory, team)
            else:
                interruptible_for(factor_task, f, f.count, team, time)

    def solve(self, right, bint forward=True, bint back=True):
        """Divide column k by U' (`forward`) and then U (`back`), of matrix k or of the only one.

        Coordinates that are not free give 0.
        """
        cdef cnp.ndarray x = np.array(right, self.factors.dtype, order="F")
        cdef Py_ssize_t columns = x.shape[1]
        cdef Factors f = self.f
        # Each line of a factor has a latency of some 20 ns, and is then read at the rate of a row.
        cdef double time = columns * f.d * (20 + f.d * 8.0 / ROW_BYTES_PER_NS)
        f.memory, f.forward, f.back = x.data, forward, back
        with nogil:
            interruptible_for(solve_task, &f, columns, team_size(time), time)
        return x
