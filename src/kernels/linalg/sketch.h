// Hessian products in which each row has only a few of its classes. A pair is a row with one of its
// classes. The parameters and the sums have a line for each class: its weights, its intercept, and
// zeros up to whole vectors. A row is laid out alike, with a 1 for the intercept.

enum { PAIRS_AT_ONCE = 4 }; // They share the loads of their row.

// Forward: z = the row times each class's line. Backward: each line += z times the row.
INLINE void some_pairs(fs_sketched_row row, fs_lines lines, const int32_t *classes, real *z,
                       int count, int direction) {
    real *line[PAIRS_AT_ONCE];
    vec own[PAIRS_AT_ONCE][2];
    UNROLLED (k, count) {
        line[k] = line_of(lines, classes[k]);
        own[k][0] = own[k][1] = splat(direction == FORWARD ? 0 : z[k]);
    }
    for (ptrdiff_t j = 0; j <= row.columns; j += FS_MAX_LANES) {
        UNROLLED (half, 2 * (direction == FS_PLAIN))
            __builtin_prefetch(row.ahead + (j + half * FS_MAX_LANES / 2) * row.ahead_step, 0, 2);
        UNROLLED (u, FS_MAX_LANES / LANES) {
            vec entries = v_load(row.x + j + u * LANES, LANES);
            entries = direction == FS_SQUARES ? entries * entries : entries;
            UNROLLED (k, count) {
                real *at = line[k] + j + u * LANES;
                if (direction == FORWARD)
                    own[k][u % 2] = v_fma(entries, v_load(at, LANES), own[k][u % 2]);
                else
                    v_store(at, v_fma(entries, own[k][0], v_load(at, LANES)), LANES);
            }
        }
    }
    if (direction == FORWARD)
        UNROLLED (k, count)
            z[k] = v_sum(own[k][0] + own[k][1]);
}

INLINE void all_pairs(const fs_sketched_row *row, fs_lines lines, real *z, int direction) {
    for (ptrdiff_t k = 0, n; k < row->count; k += n) {
        n = even_share(row->count - k, PAIRS_AT_ONCE);
        WITH_CONSTANT(c, n, PAIRS_AT_ONCE,
                      some_pairs(*row, lines, row->classes + k, z + k, c, direction))
    }
}

static void add_row(const fs_sketched_row *row, fs_lines sums, real *factors) {
    all_pairs(row, sums, factors, FS_PLAIN);
}

// Adds the row's Hessian times v to the sums. Outputs are taken beside that of the first class,
// which has the most curvature, so that a confident row's result does not cancel.
static void sketch_product(const fs_sketched_row *row, fs_lines v, fs_lines sums, void *scratch) {
    const float *a = row->curvatures;
    real *z = scratch, total = a[0], mean = 0;
    all_pairs(row, v, z, FORWARD);
    for (ptrdiff_t k = 1; k < row->count; k++)
        total += a[k], mean += a[k] * (z[k] -= z[0]);
    mean /= total, z[0] = 0;
    for (ptrdiff_t k = 0; k < row->count; k++)
        z[k] = a[k] * (z[k] - mean);
    add_row(row, sums, z);
}

// Adds the row, and its squares, times the diagonal of its Hessian.
static void sketch_moments(const fs_sketched_row *row, fs_lines squares, fs_lines sums,
                           void *scratch) {
    const float *a = row->curvatures;
    real *z = scratch, rest = 0;
    for (ptrdiff_t k = 1; k < row->count; k++)
        rest += a[k];
    for (ptrdiff_t k = 0; k < row->count; k++)
        z[k] = a[k] * ((k ? a[0] + rest - a[k] : rest) / (a[0] + rest));
    add_row(row, sums, z);
    all_pairs(row, squares, z, FS_SQUARES);
}
