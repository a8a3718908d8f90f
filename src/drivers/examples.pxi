# The passes of a fit.

cdef class Curvature:
    """Curvature(theta, cache=None, cached=False): the rows' Hessians at theta.

    Without a `cache` (rows x classes), each pass works them out. With one, a pass reads it if it
    is `cached`, and otherwise fills it.
    """

    cdef cnp.ndarray theta, cache
    cdef bint cached

    def __cinit__(self, theta, cnp.ndarray cache=None, bint cached=False):
        self.theta, self.cache, self.cached = flat(theta), cache, cached


cdef cnp.ndarray flat(vector):
    """Parameters, contiguous and aligned. Arrays that a Dask worker receives may be neither."""
    return cnp.PyArray_FROM_OF(vector, cnp.NPY_ARRAY_IN_ARRAY)


cdef class Examples:
    """Examples(features, target, weights, classes, outputs, fortran, gradient, curvature, rate)

    Rows with their labels and their loss. `target` holds int32 labels, or soft labels as an array
    or as sparse `Features`. `gradient` and `curvature` are the loss's row kernels, which see `rate`
    times the outputs. Without `curvature`, a row's Hessian is its weight times the identity.

    Parameters and sums are flat: the weights (columns x outputs, in C or `fortran` order), then
    the intercepts. A pass computes in the type of its parameters.
    """

    cdef Features features, sparse_y
    cdef cnp.ndarray labels, soft, weights
    cdef Py_ssize_t classes, outputs
    cdef bint fortran, constant_curvature
    cdef int gradient_op, curvature_op
    cdef double rate

    def __cinit__(
        self, Features features not None, target, weights, Py_ssize_t classes, Py_ssize_t outputs,
        bint fortran, int gradient, curvature, double rate,
    ):
        self.features, self.classes, self.outputs = features, classes, outputs
        self.fortran, self.gradient_op, self.rate = fortran, gradient, rate
        self.constant_curvature, self.curvature_op = curvature is None, curvature or 0
        self.weights = None if weights is None else as_array(weights, "sample_weight")
        if isinstance(target, Features):
            self.sparse_y = target
        elif target.ndim == 2:
            self.soft = as_array(target, "y")
        else:
            self.labels = as_array(target, "y")

    cdef void start(self, Pass *p, cnp.ndarray theta, Sums sums):
        start_pass(p, self.features, theta.dtype, self.classes, self.outputs)
        p.sums, p.fortran = sums, self.fortran and sums != PAIRS

    cdef Step *add_layer(self, Pass *p, int op, cnp.ndarray theta) noexcept:
        """A row kernel on the outputs of these parameters."""
        cdef Step *step = add_step(p, op)
        cdef Py_ssize_t d = p.x.columns
        step.w = buffer_view(p, theta.data, d if self.fortran else self.outputs, self.fortran)
        step.b = buffer_view(p, theta.data + d * self.outputs * p.kernels.size, 0, False)
        return step

    cdef Step *add_loss(self, Pass *p, int op, cnp.ndarray theta) except NULL:
        """One of the loss's kernels."""
        cdef Step *step = self.add_layer(p, op, theta)
        step.options.rate, step.weights = self.rate, view_of(self.weights)
        if op != FS_SOFTMAX:  # It has no use for labels, and reading them costs time.
            step.labels, step.y = view_of(self.labels), view_of(self.soft)
            step.sparse_y = NULL if self.sparse_y is None else &self.sparse_y.matrix
            step.totals = True
        return step

    cdef fs_view add_curvature(self, Pass *p, Curvature at) except *:
        """Give the next step the curvature. Returns where it is, if not in a step's output."""
        if at.cached:
            return view_of(at.cache)
        self.add_loss(p, self.curvature_op, at.theta).out = view_of(at.cache)
        return no_view()

    def loss(self, theta):
        cdef Pass p
        theta = flat(theta)
        self.start(&p, theta, NO_SUMS)
        self.add_loss(&p, self.gradient_op, theta)
        run_pass(&p)
        return p.outcomes[0].total

    def gradient(self, theta, cnp.ndarray cache=None):
        """The loss and its gradient. A `cache` receives the rows' curvature on the way."""
        cdef Pass p
        theta = flat(theta)
        self.start(&p, theta, LINEAR)
        if cache is not None:
            self.add_loss(&p, self.curvature_op, theta).out = view_of(cache)
        self.add_loss(&p, self.gradient_op, theta).again = cache is not None
        sums = run_pass(&p)
        return p.outcomes[0].total, sums

    def gradient_terms(self, theta):
        """The gradient's sums with every term made positive, which bound their rounding."""
        cdef Pass p
        theta = flat(theta)
        self.start(&p, theta, MAGNITUDES)
        self.add_loss(&p, self.gradient_op, theta)
        return run_pass(&p)

    def product(self, Curvature at not None, vector, double limit=INFINITY):
        """v' H v and H v, for the Hessian H and a vector v.

        The change in each output, beside the others of its row, is first clipped to `limit`.
        """
        cdef Pass p
        cdef Step *step
        cdef cnp.ndarray sums
        vector = flat(vector)
        self.start(&p, vector, LINEAR)
        if self.constant_curvature:
            step = self.add_layer(&p, FS_WEIGH, vector)
            step.weights, step.totals = view_of(self.weights), True
            sums = run_pass(&p)
            return p.kernels.dot(sums.shape[0], (<cnp.ndarray>vector).data, sums.data), sums
        y = self.add_curvature(&p, at)
        step = self.add_layer(&p, FS_CURVATURE_PRODUCT, vector)
        step.y, step.options.limit, step.totals = y, limit, True
        sums = run_pass(&p)
        return p.outcomes[0].total, sums

    cdef Step *add_diagonal(self, Pass *p, Curvature at) except NULL:
        x = self.add_curvature(p, at)
        cdef Step *step = add_step(p, FS_CURVATURE_DIAGONAL)
        step.x = x
        return step

    def curvature(self, theta, cnp.ndarray out not None):
        """Fill `out` (rows x classes) with the vector that stands for each row's Hessian."""
        cdef Pass p
        theta = flat(theta)
        self.start(&p, theta, NO_SUMS)
        self.add_loss(&p, self.curvature_op, theta).out = view_of(out)
        run_pass(&p)

    def diagonal(self, Curvature at not None, cnp.ndarray out not None):
        """Fill `out` (rows x classes) with the diagonal of each row's Hessian."""
        cdef Pass p
        self.start(&p, at.theta, NO_SUMS)
        self.add_diagonal(&p, at).out = view_of(out)
        run_pass(&p)

    def moments(self, Curvature at not None):
        """For each output, the sums of X, of 1 and of X squared, weighted by that diagonal."""
        cdef Pass p
        self.start(&p, at.theta, MOMENTS)
        self.add_diagonal(&p, at)
        return run_pass(&p)

    def hessian_sums(self, theta):
        """The Hessian in float64, packed: pairs of columns by pairs of classes."""
        cdef Pass p
        theta = flat(theta)
        self.start(&p, theta, PAIRS)
        self.add_loss(&p, self.curvature_op, theta)
        return run_pass(&p).reshape(-1, self.classes * (self.classes - 1) // 2)

    def probability_changes(self, theta, step):
        """The most that a step lowers and raises any softmax probability, to first order."""
        cdef Pass p
        theta, step = flat(theta), flat(step)
        self.start(&p, theta, NO_SUMS)
        cdef Step *softmax = self.add_layer(&p, FS_SOFTMAX, theta)
        softmax.options.rate, softmax.totals = self.rate, True
        self.add_layer(&p, FS_CURVATURE_PRODUCT, step)
        p.measured = OUTPUTS
        run_pass(&p)
        return -p.outcomes[0].outputs.low, p.outcomes[0].outputs.high
