// Products of CSR rows with dense lines. Vectors run along the classes.

enum { SPARSE_VECTORS = REGISTERS / 4 + 2 }; // of a row, and as many of a column

INLINE ptrdiff_t index_at(const char *array, ptrdiff_t i, int type) {
    return type == FS_I64 ? ((const int64_t *)array)[i] : ((const int32_t *)array)[i];
}

INLINE real value_at(const fs_sparse *x, ptrdiff_t i) {
    return x->value_type == FS_F64 ? (real)((const double *)x->values)[i]
                                   : (real)((const float *)x->values)[i];
}

// A direction is FORWARD or, going backward, one of fs_entries.
enum { FORWARD = -1 };

INLINE real entry_at(const fs_sparse *x, ptrdiff_t i, int direction) {
    real value = value_at(x, i);
    return direction == FS_SQUARES      ? value * value
           : direction == FS_MAGNITUDES ? MAX(value, -value)
                                        : value;
}

// Several tasks can share a backward product, since each column belongs to one of them.
INLINE bool owns(const fs_sparse *x, ptrdiff_t column) {
    const uint32_t golden = 0x9e3779b9; // Its multiples spread any run of columns evenly.
    return (int)((uint64_t)((uint32_t)column * golden) * x->tasks >> 32) == x->task;
}

// Forward: row += x * columns. Backward: columns += x' * row. `vectors` cover the width, and the
// last one may overlap the one before, which is quicker than a masked store. So all are loaded
// before any is stored. Only a width below one vector needs a mask.
INLINE void sparse_panel(const fs_sparse *x, ptrdiff_t start, ptrdiff_t end, fs_lines columns,
                         real *row, ptrdiff_t width, ptrdiff_t lanes, int vectors, int direction) {
#define PLACE(v) ((v) < vectors - 1 ? (v) * LANES : width - lanes)
    vec own[SPARSE_VECTORS], shared[SPARSE_VECTORS];
    UNROLLED (v, vectors)
        own[v] = v_load(row + PLACE(v), lanes);
    for (ptrdiff_t at = start; at < end; at++) {
        ptrdiff_t j = index_at(x->columns, at, x->index_type);
        if (direction != FORWARD && x->tasks && !owns(x, j))
            continue;
        real *column = line_of(columns, j);
        vec factor = splat(entry_at(x, at, direction));
        UNROLLED (v, vectors)
            shared[v] = v_load(column + PLACE(v), lanes);
        UNROLLED (v, vectors)
            if (direction == FORWARD)
                own[v] = v_fma(factor, shared[v], own[v]);
            else
                v_store(column + PLACE(v), v_fma(factor, own[v], shared[v]), lanes);
    }
    if (direction == FORWARD)
        UNROLLED (v, vectors)
            v_store(row + PLACE(v), own[v], lanes);
#undef PLACE
}

// One class needs no vectors.
INLINE void sparse_single(fs_sparse x, fs_lines columns, fs_lines rows, int direction) {
    for (ptrdiff_t i = 0; i < x.rows; i++) {
        real own = *line_of(rows, i);
        for (ptrdiff_t at = index_at(x.starts, i, x.index_type),
                       end = index_at(x.starts, i + 1, x.index_type);
             at < end; at++) {
            real *column = line_of(columns, index_at(x.columns, at, x.index_type)),
                 value = entry_at(&x, at, direction);
            if (direction == FORWARD)
                own += value * *column;
            else
                *column += value * own;
        }
        if (direction == FORWARD)
            *line_of(rows, i) = own;
    }
}

INLINE void sparse_product(const fs_sparse *x, ptrdiff_t width, fs_lines columns, fs_lines rows,
                           int direction) {
    if (width == 1) {
        sparse_single(*x, columns, rows, direction);
        return;
    }
    const fs_sparse own = *x;
    const ptrdiff_t all = (width + LANES - 1) / LANES;
    for (ptrdiff_t i = 0; i < own.rows; i++) {
        ptrdiff_t start = index_at(own.starts, i, own.index_type),
                  end = index_at(own.starts, i + 1, own.index_type);
        if (width < LANES) {
            sparse_panel(&own, start, end, columns, line_of(rows, i), width, width, 1, direction);
            continue;
        }
        for (ptrdiff_t done = 0, n; done < all; done += n) {
            n = even_share(all - done, SPARSE_VECTORS);
            ptrdiff_t j = done * LANES;
            WITH_CONSTANT(
                v, n, SPARSE_VECTORS,
                sparse_panel(&own, start, end, (fs_lines){line_of(columns, 0) + j, columns.pitch},
                             line_of(rows, i) + j, MIN(n * LANES, width - j), LANES, v, direction))
        }
    }
}

static void sparse_forward(const fs_sparse *x, ptrdiff_t width, fs_lines w, fs_lines z) {
    sparse_product(x, width, w, z, FORWARD);
}

static void sparse_backward(const fs_sparse *x, ptrdiff_t width, fs_lines r, fs_lines g,
                            int entries) {
    if (entries == FS_PLAIN)
        sparse_product(x, width, g, r, FS_PLAIN);
    else
        sparse_product(x, width, g, r, entries == FS_SQUARES ? FS_SQUARES : FS_MAGNITUDES);
}
