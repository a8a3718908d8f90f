# Arithmetic on parameters, on the team. Pieces depend on the sizes alone, and so do the sums.

cdef struct Vectors:
    const fs_kernels *kernels
    Py_ssize_t length
    const char *x
    char *y
    double factor
    double *sums  # of each piece


cdef void dot_piece(void *context, Py_ssize_t piece, int _worker) noexcept nogil:
    cdef Vectors *v = <Vectors *>context
    cdef Py_ssize_t first = piece * VECTOR_PIECE, at = first * v.kernels.size
    cdef Py_ssize_t length = min(<Py_ssize_t>VECTOR_PIECE, v.length - first)
    v.sums[piece] = v.kernels.dot(length, v.x + at, v.y + at)


cdef void add_piece(void *context, Py_ssize_t piece, int _worker) noexcept nogil:
    cdef Vectors *v = <Vectors *>context
    cdef Py_ssize_t first = piece * VECTOR_PIECE, at = first * v.kernels.size
    cdef Py_ssize_t length = min(<Py_ssize_t>VECTOR_PIECE, v.length - first)
    v.kernels.add_scaled(length, v.factor, v.x + at, v.y + at)


cdef int team_for(cnp.ndarray a) noexcept:
    cdef double size = cnp.PyArray_NBYTES(a)
    return team_size(size / VECTOR_BYTES_PER_NS) if size > SHARED_VECTOR_BYTES else 1


def dot(cnp.ndarray a not None, cnp.ndarray b not None):
    cdef Vectors v = Vectors(kernels_of(a, b), cnp.PyArray_SIZE(a), a.data, b.data, 0, NULL)
    if v.length <= VECTOR_PIECE:
        return v.kernels.dot(v.length, v.x, v.y)
    cdef double[::1] sums = np.empty(ceil_div(v.length, VECTOR_PIECE))
    v.sums = &sums[0]
    parallel_for(dot_piece, &v, len(sums), team_for(a))
    return sum(sums)


def add_scaled(cnp.ndarray y not None, double factor, cnp.ndarray x not None):
    """y += factor * x"""
    cdef Vectors v = Vectors(kernels_of(x, y), cnp.PyArray_SIZE(x), x.data, y.data, factor, NULL)
    if v.length <= VECTOR_PIECE:
        v.kernels.add_scaled(v.length, factor, v.x, v.y)
    else:
        parallel_for(add_piece, &v, ceil_div(v.length, VECTOR_PIECE), team_for(x))


cdef struct Diagonal:
    const fs_kernels *kernels
    Py_ssize_t columns, outputs, piece  # A piece is so many columns.
    bint fortran
    const char *right
    const char *means
    const char *inverse
    char *solution
    char *taken  # by the means, for each piece and output


cdef void solve_columns(
    const Diagonal *s, Py_ssize_t first, Py_ssize_t end, const floating *r, const floating *means,
    const floating *inverse, floating *z, floating *taken,
) noexcept nogil:
    cdef Py_ssize_t d = s.columns, m = s.outputs, at
    cdef const floating *r_b = r + d * m
    if s.fortran:
        for k in range(m):
            for at in range(k * d + first, k * d + end):
                z[at] = (r[at] - means[at] * r_b[k]) * inverse[at]
            at = k * d + first
            taken[k] = <floating>s.kernels.dot(end - first, means + at, z + at)
        return
    for k in range(m):
        taken[k] = 0
    for j in range(first, end):
        at = j * m
        for k in range(m):
            z[at + k] = (r[at + k] - means[at + k] * r_b[k]) * inverse[at + k]
        for k in range(m):
            taken[k] += means[at + k] * z[at + k]


cdef void solve_piece(void *context, Py_ssize_t piece, int _worker) noexcept nogil:
    cdef Diagonal *s = <Diagonal *>context
    cdef Py_ssize_t first = piece * s.piece, end = min(first + s.piece, s.columns)
    if s.kernels.type == FS_F32:
        solve_columns(
            s, first, end, <float *>s.right, <float *>s.means, <float *>s.inverse,
            <float *>s.solution, <float *>s.taken + piece * s.outputs,
        )
    else:
        solve_columns(
            s, first, end, <double *>s.right, <double *>s.means, <double *>s.inverse,
            <double *>s.solution, <double *>s.taken + piece * s.outputs,
        )


def solve_centred_diagonal(
    cnp.ndarray means not None, cnp.ndarray inverse not None, cnp.ndarray inverse_mass not None,
    bint fortran, cnp.ndarray right not None,
):
    """Solve with a matrix that is diagonal once each output's intercept has centred the columns.

    `right` and the result are parameters. `means` and `inverse` are flat like their weights, and
    `inverse_mass` is for their intercepts. All have one type.
    """
    cdef cnp.ndarray solution = np.empty_like(right)
    cdef Py_ssize_t m = len(inverse_mass), d = len(means) // m, piece = ceil_div(VECTOR_PIECE, m)
    cdef cnp.ndarray taken = np.empty((ceil_div(d, piece), m), right.dtype)
    if kernels_of(means, inverse) != kernels_of(right, solution):
        raise TypeError("expected arrays of one float type")
    cdef Diagonal s = Diagonal(
        kernels_of(means, inverse), d, m, piece, fortran or m == 1, right.data, means.data,
        inverse.data, solution.data, taken.data,
    )
    parallel_for(solve_piece, &s, len(taken), team_for(right))
    solution[d * m:] = right[d * m:] * inverse_mass - taken.sum(axis=0)
    return solution
