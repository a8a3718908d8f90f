# Drawing pairs: a row with one of its classes. See "Sketches" in docs/solver.md.

cdef double GOLDEN = 0.6180339887498949  # Its multiples, less their whole parts, spread evenly.


cdef class Pairs:
    """Pairs(rates, phase, most): a sample that grows as blocks of rows are added.

    A pair is drawn with a chance of its curvature times its class's rate, and is weighted by the
    inverse of that. Each row that is kept starts with its class of most curvature. `full` says that
    more than `most` pairs were drawn, and the sample is then of no use.
    """

    cdef const float[::1] rates
    cdef double row_phase, class_phase
    cdef Py_ssize_t size, most
    cdef list parts
    cdef readonly bint full

    def __cinit__(self, rates, double phase, Py_ssize_t most):
        self.rates, self.most, self.parts = np.asarray(rates, np.float32), most, []
        self.row_phase = self.class_phase = phase

    def add(self, const float[:, ::1] a, Py_ssize_t first):
        """`a` holds the curvature of the rows from `first` on, as curvature.h describes it."""
        cdef Py_ssize_t m = a.shape[1], kept = 0, size = 0, top, start
        cdef Py_ssize_t room = min(a.shape[0] * m, self.most - self.size) + m + 1
        cdef Py_ssize_t[::1] rows = np.empty(a.shape[0], np.intp), tops = np.argmax(a, axis=1)
        cdef int32_t[::1] counts = np.empty(a.shape[0], np.int32)
        cdef int32_t[::1] classes = np.empty(room, np.int32)
        cdef float[::1] curvatures = np.empty(room, np.float32), chances = np.empty(m, np.float32)
        cdef const float *rates = &self.rates[0]
        cdef const float *row
        cdef const fs_kernels *kernels = kernels_for(FS_F32)
        cdef float share, boost, phase, least, chance
        cdef float[::1] ones = np.ones(m, np.float32)
        with nogil:
            for i in range(a.shape[0]):
                row, top = &a[i, 0], tops[i]
                least = rates[top]
                for k in range(m):
                    chances[k] = row[k] * (rates[k] if rates[k] > least else least)
                share, chances[top] = chances[top], 0
                # A row is kept so seldom that it then has a second class, and that no other class
                # gets more weight than the first.
                share = min(share, <float>kernels.dot(m, &chances[0], &ones[0]), 1)
                self.row_phase += share
                if not self.row_phase >= 1 or size + m >= room:
                    continue
                self.row_phase -= 1
                self.class_phase += GOLDEN - (self.class_phase + GOLDEN >= 1)
                boost, phase, start = 1 / share, self.class_phase, size
                classes[size], curvatures[size] = top, row[top] * boost
                size += 1
                for k in range(m):
                    chance = chances[k] * boost
                    chances[k] = chance if chance < 1 else 1
                size = draw_classes(&chances[0], m, phase, &classes[0], size)
                for at in range(start + 1, size):
                    curvatures[at] = row[classes[at]] * boost / chances[classes[at]]
                rows[kept], counts[kept] = first + i, size - start
                kept += 1
        self.size += size
        self.full |= size + m >= room
        used = rows[:kept], counts[:kept], classes[:size], curvatures[:size]
        self.parts.append([np.array(part) for part in used])

    cdef list take(self):
        """Hand over the rows, how many classes each has, and those with their curvatures."""
        parts, self.parts = self.parts, []
        return [np.concatenate(part) for part in zip(*parts)]


cdef Py_ssize_t draw_classes(
    const float *chances, Py_ssize_t m, double phase, int32_t *classes, Py_ssize_t size
) noexcept nogil:
    """Systematic sampling: a class is drawn whenever the running sum passes a whole number."""
    cdef Py_ssize_t drawn = 0
    for k in range(m):
        classes[size + drawn] = k  # The next class overwrites it unless the count goes up.
        phase += chances[k]
        drawn = min(<Py_ssize_t>phase, drawn + 1)
    return size + drawn
