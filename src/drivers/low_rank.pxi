# For each class, the inverse of a diagonal plus a few of the rows, by Woodbury's identity.
#
# With S the inverse root of the diagonal, A the weighted rows times S, and U'U = I + A A', that
# inverse is S (I - B'B) S for B = inverse(U') A.

# The other rows are not spread evenly over the directions, as a diagonal supposes. Counting them
# this many times brings the eigenvalues closest together.
cdef float REST_FACTOR = 3
cdef float LEAST_REST = 1e-4  # of the variance; float32 could not subtract B'B from less.


cdef struct Corrections:
    const fs_kernels *kernels
    Matrix x
    const Py_ssize_t *rows
    const float *weights
    const double *centres
    const float *variances
    const float *ridges
    float *scales  # S
    float *lines  # For each class, `rank` lines that hold U and then B.
    float *vectors
    char *scratch
    Py_ssize_t rank, offset, pitch  # B starts `offset` floats into a line.


cdef void build_correction(void *context, Py_ssize_t k, int worker) noexcept nogil:
    cdef Corrections *c = <Corrections *>context
    cdef Py_ssize_t d = c.x.columns, r = c.rank
    cdef float *scales = c.scales + k * d
    cdef float *lines = c.lines + k * r * c.pitch
    cdef const float *variances = c.variances + k * d
    cdef char *scratch = c.scratch + worker * FS_PRODUCT_SCRATCH
    cdef fs_view gram = fs_view(<char *>lines, 4 * c.pitch, 4, FS_F32)
    cdef fs_view a = fs_shifted(gram, 0, c.offset)
    cdef fs_view centre = fs_view(<char *>(c.centres + k * d), 0, 8, FS_F64)
    cdef float *line
    cdef float root, rest
    memset(scales, 0, 4 * d)
    for i in range(r):
        line, root = lines + i * c.pitch + c.offset, sqrtf(c.weights[k * r + i])
        copy_rows(c.kernels, &c.x, c.rows[k * r + i], 1, centre, fs_shifted(a, i, 0))
        for j in range(d):
            line[j] *= root
            scales[j] += line[j] * line[j]
    for j in range(d):
        rest = max(variances[j] - scales[j], LEAST_REST * variances[j])
        scales[j] = 1 / sqrtf(c.ridges[k * d + j] + REST_FACTOR * rest)
    for i in range(r):
        line = lines + i * c.pitch + c.offset
        c.kernels.multiply(d, line, scales, line)
    cdef fs_product product = fs_product(
        r, r, d, a, fs_flipped(a), gram, False, True, NULL, 0, False
    )
    c.kernels.product(&product, scratch)
    for i in range(r):  # The kernel factors the negated matrix, and carries A along.
        line = lines + i * c.pitch
        line[i] += 1
        for j in range(c.offset):
            line[j] = -line[j] if i <= j < r else 0
    if not c.kernels.cholesky(r, c.offset + d, fs_lines(lines, c.pitch), scratch):
        memset(lines, 0, 4 * r * c.pitch)


cdef void apply_correction(void *context, Py_ssize_t k, int worker) noexcept nogil:
    cdef Corrections *c = <Corrections *>context
    cdef Py_ssize_t d = c.x.columns
    cdef float *x = c.vectors + k * d
    cdef float *scaled = <float *>c.scratch + worker * c.pitch
    cdef const float *line
    c.kernels.multiply(d, x, c.scales + k * d, scaled)
    memcpy(x, scaled, 4 * d)
    for i in range(c.rank):
        line = c.lines + (k * c.rank + i) * c.pitch + c.offset
        c.kernels.add_scaled(d, -c.kernels.dot(d, line, scaled), line, x)
    c.kernels.multiply(d, x, c.scales + k * d, x)


cdef class LowRank:
    """LowRank(sketch, rank, centres, variances, ridges)

    It takes each class's `rank` heaviest rows of the sketch, less that class's centre. What they
    leave of its `variances` goes on the diagonal, with the `ridges`. The three arrays are
    (classes x columns).
    """

    cdef Corrections c
    cdef Py_ssize_t classes
    cdef Scratch memory

    def __cinit__(
        self, Sketch sketch not None, Py_ssize_t rank, const double[:, ::1] centres,
        const float[:, ::1] variances, const float[:, ::1] ridges,
    ):
        cdef Corrections *c = &self.c
        cdef Py_ssize_t m = sketch.job.outputs, d = sketch.job.x.columns
        cdef Py_ssize_t[:, ::1] rows = np.zeros((m, rank), np.intp)
        cdef float[:, ::1] weights = np.zeros((m, rank), np.float32)
        find_heaviest(&sketch.job, rows, weights)
        c.kernels, c.x, c.rank, self.classes = sketch.job.kernels, sketch.job.x, rank, m
        c.rows, c.weights, c.centres = &rows[0, 0], &weights[0, 0], &centres[0, 0]
        c.variances, c.ridges = &variances[0, 0], &ridges[0, 0]
        c.offset = round_up(rank, FS_MAX_LANES)
        c.pitch = padded(c.offset + d)
        cdef double time = m * product_time(c.kernels, 4.0 * rank * rank * d)
        cdef int team = team_size(time)
        self.memory = borrow(4 * m * (rank * c.pitch + d))
        cdef Scratch scratch = borrow(team * FS_PRODUCT_SCRATCH)
        c.lines, c.scratch = <float *>self.memory.data, scratch.data
        c.scales = c.lines + m * rank * c.pitch
        with nogil:
            interruptible_for(build_correction, c, m, team, time)

    def solve(self, right):
        """For each class, the inverse times its column of `right`."""
        cdef cnp.ndarray x = np.array(right, np.float32, order="F")
        cdef Corrections c = self.c
        cdef double time = <double>self.classes * c.rank * c.pitch / SKETCH_ENTRIES_PER_NS
        cdef int team = team_size(time)
        cdef Scratch scratch = borrow(4 * team * c.pitch)
        c.vectors, c.scratch = <float *>x.data, scratch.data
        with nogil:
            interruptible_for(apply_correction, &c, self.classes, team, time)
        return x


cdef void find_heaviest(const Job *job, Py_ssize_t[:, ::1] rows, float[:, ::1] weights) noexcept:
    """Each class keeps the rows with the largest diagonal entries in a heap, the least on top."""
    cdef Py_ssize_t rank = rows.shape[1], k, place, child
    cdef const float *a
    cdef float total, weight
    for at in range(job.bounds[job.slabs]):
        a, total = job.curvatures + job.starts[at], row_total(job, at)
        for i in range(job.counts[at]):
            k, weight, place = job.classes[job.starts[at] + i], a[i] * (1 - a[i] / total), 0
            if not weight > weights[k, 0]:
                continue
            while 2 * place + 1 < rank:
                child = 2 * place + 1
                child += child + 1 < rank and weights[k, child + 1] < weights[k, child]
                if weights[k, child] >= weight:
                    break
                rows[k, place], weights[k, place], place = rows[k, child], weights[k, child], child
            rows[k, place], weights[k, place] = job.rows[at], weight
