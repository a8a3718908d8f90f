// Dense matrix products, register-blocked. There are two forms, so that a product with few
// classes or few features can still fill the lanes, and never has to transpose its large operand.

enum {
    // Outer form: vectors run along the rows of b and c.
    OUTER_ROWS = 6,
    OUTER_VECTORS = REGISTERS / 8,
    PANEL = OUTER_VECTORS * LANES,
    DEPTH = 256,
    BLOCK_COLUMNS = 2048 / sizeof(real), // DEPTH rows of these stay in the L2 cache
    BLOCK_ROWS = 8 * OUTER_ROWS,
    // Inner form: vectors run along the shared axis, and are summed at the end.
    INNER_ROWS = REGISTERS / 8 + 1,
    INNER_COLUMNS = 4,
    INNER_DEPTH = 4096 / sizeof(real),
};
_Static_assert((BLOCK_COLUMNS + MAX((int)BLOCK_ROWS, (int)PANEL)) * DEPTH * sizeof(real) <=
                   FS_PRODUCT_SCRATCH,
               "scratch");

// Spreads a prefetch over the steps of a product, two cache lines at most in each.
typedef struct {
    const char *next;
    ptrdiff_t stride;
} stream;

INLINE stream spread_over(const fs_product *p, ptrdiff_t steps) {
    return (stream){p->ahead_bytes ? p->ahead : p->c.data, MIN(64, p->ahead_bytes / (2 * steps))};
}

INLINE void fetch(stream *s) {
    UNROLLED (line, 2)
        __builtin_prefetch(s->next + line * s->stride, 0, 2);
    s->next += 2 * s->stride;
}

// `rows` x `width` of c, where `vectors` cover the width. b is padded to whole vectors.
INLINE void outer_tile(fs_view a, fs_lines b, fs_lines c, ptrdiff_t depth, ptrdiff_t width,
                       bool add, stream ahead, int rows, int vectors, bool pairs) {
    vec sum[OUTER_ROWS][OUTER_VECTORS];
    UNROLLED (i, rows)
        UNROLLED (v, vectors) {
            sum[i][v] = splat(0);
            __builtin_prefetch(line_of(c, i) + v * LANES);
        }
    for (ptrdiff_t k = 0; k < depth; k++) {
        vec right[OUTER_VECTORS];
        fetch(&ahead);
        UNROLLED (v, vectors)
            right[v] = v_load(line_of(b, k) + v * LANES, LANES);
        UNROLLED (i, rows) {
            vec left = splat(*(real *)address(a, i, k));
            UNROLLED (v, vectors)
                sum[i][v] = pairs ? (vec)v_dot_pairs(left, right[v], sum[i][v])
                                  : (vec)v_fma(left, right[v], sum[i][v]);
        }
    }
    UNROLLED (i, rows)
        UNROLLED (v, vectors) {
            real *p = line_of(c, i) + v * LANES;
            if (v < vectors - 1 || width == vectors * LANES)
                v_store(p, add ? sum[i][v] + v_load(p, LANES) : sum[i][v], LANES);
            else
                v_store(p, add ? sum[i][v] + v_load(p, width % LANES) : sum[i][v], width % LANES);
        }
}

// Inlined, its loops would share the registers with all of `product`, and spill their pointers.
APART void outer_any(fs_view a, fs_lines b, fs_lines c, ptrdiff_t depth, ptrdiff_t width, bool add,
                     stream *ahead, int rows, bool pairs) {
    WITH_CONSTANT(r, rows, OUTER_ROWS,
                  WITH_CONSTANT(v, (width + LANES - 1) / LANES, OUTER_VECTORS,
                                MAY_HAVE_PAIRS && pairs
                                    ? outer_tile(a, b, c, depth, width, add, *ahead, r, v, true)
                                    : outer_tile(a, b, c, depth, width, add, *ahead, r, v, false)))
    ahead->next += 2 * depth * ahead->stride;
}

INLINE bool is_plain(fs_view v) { return v.type == REAL_TYPE && v.step == SIZE; }

INLINE fs_lines lines_at(fs_view v, ptrdiff_t i, ptrdiff_t j) {
    return (fs_lines){address(v, i, j), v.line / SIZE};
}

// The next share of `left` rows: as large as `most` allows, but even, so that no tile is thin.
INLINE int even_share(ptrdiff_t left, int most) {
    return left >= 2 * most ? most : left > most ? (left + 1) / 2 : left;
}

// `width` columns of b from j, as lines of whole vectors. They are copied to `room` if need be.
INLINE fs_lines panel_of(const fs_product *p, ptrdiff_t k, ptrdiff_t terms, ptrdiff_t j,
                         ptrdiff_t width, real *room, real *spare) {
    const fs_lines copy = {room, (width + LANES - 1) / LANES * LANES};
    fs_view b = fs_shifted(p->b, k, j);
    if (MAY_HAVE_PAIRS && p->rounds) {
        const bool transposed = b.line == fs_size_of(b.type);
        b = fs_flipped(pair_up(fs_flipped(b), width, terms, transposed ? spare : room));
        if (!transposed)
            return copy;
        terms = (terms + 1) / 2;
    } else if (is_plain(b) && width % LANES == 0 && p->m <= BLOCK_ROWS) {
        return lines_at(b, 0, 0); // It is used too little to be worth a compact copy.
    }
    for (ptrdiff_t i = 0; width % LANES && i < terms; i++)
        v_store(line_of(copy, i) + width / LANES * LANES, splat(0), LANES);
    gather(&(fs_copy){terms, width, b}, copy);
    return copy;
}

// `height` rows of a from `top`, likewise.
INLINE fs_view rows_of(const fs_product *p, ptrdiff_t top, ptrdiff_t height, ptrdiff_t k,
                       ptrdiff_t terms, ptrdiff_t columns, real *room) {
    const fs_view a = fs_shifted(p->a, top, k);
    if (MAY_HAVE_PAIRS && p->rounds)
        return pair_up(a, height, terms, room);
    if (a.type == REAL_TYPE && (a.step <= 4 * BLOCK_ROWS * SIZE || columns <= PANEL))
        return a;
    gather(&(fs_copy){terms, height, fs_flipped(a)}, (fs_lines){room, BLOCK_ROWS});
    return (fs_view){(char *)room, SIZE, BLOCK_ROWS * SIZE, REAL_TYPE};
}

// Columns from `first` of c, and so many terms from k.
static void outer_block(const fs_product *p, ptrdiff_t first, ptrdiff_t k, ptrdiff_t terms,
                        real *scratch, stream *ahead) {
    const ptrdiff_t columns = MIN(BLOCK_COLUMNS, p->n - first),
                    rows = p->upper ? MIN(p->m, first + columns) : p->m,
                    depth = p->rounds ? (terms + 1) / 2 : terms;
    real *spare = scratch + BLOCK_COLUMNS * DEPTH;
    fs_lines panels[BLOCK_COLUMNS / PANEL];
    for (ptrdiff_t j = 0; j < columns; j += PANEL)
        panels[j / PANEL] =
            panel_of(p, k, terms, first + j, MIN(PANEL, columns - j), scratch + j * depth, spare);
    for (ptrdiff_t top = 0; top < rows; top += BLOCK_ROWS) {
        const ptrdiff_t height = MIN(BLOCK_ROWS, rows - top);
        const fs_view a = rows_of(p, top, height, k, terms, columns, spare);
        for (ptrdiff_t i = 0, n; i < height; i += n) {
            n = even_share(height - i, OUTER_ROWS);
            for (ptrdiff_t j = 0; j < columns; j += PANEL)
                if (!p->upper || first + j + PANEL > top + i)
                    outer_any(fs_shifted(a, i, 0), panels[j / PANEL],
                              lines_at(p->c, top + i, first + j), depth, MIN(PANEL, columns - j),
                              p->add || k > 0, ahead, n, p->rounds);
        }
    }
}

INLINE void inner_step(vec *sum, fs_lines a, const real **b, ptrdiff_t k, ptrdiff_t lanes,
                       int rows) {
    vec left[INNER_ROWS];
    UNROLLED (i, rows)
        left[i] = v_load(line_of(a, i) + k, lanes);
    UNROLLED (j, INNER_COLUMNS) {
        vec right = v_load(b[j] + k, lanes);
        UNROLLED (i, rows)
            sum[i * INNER_COLUMNS + j] = v_fma(left[i], right, sum[i * INNER_COLUMNS + j]);
    }
}

// `rows` x `width` of c, where the lines of b are its columns.
INLINE void inner_tile(fs_lines a, fs_lines b, fs_lines c, ptrdiff_t depth, ptrdiff_t width,
                       bool add, stream *ahead, int rows) {
    enum { MOST = INNER_ROWS * INNER_COLUMNS };
    vec sum[MOST];
    const real *column[INNER_COLUMNS];
    UNROLLED (j, INNER_COLUMNS)
        column[j] = line_of(b, MIN(j, width - 1));
    UNROLLED (s, rows * INNER_COLUMNS)
        sum[s] = splat(0);
    ptrdiff_t k = 0;
    for (; k + LANES <= depth; k += LANES) {
        fetch(ahead);
        inner_step(sum, a, column, k, LANES, rows);
    }
    if (k < depth)
        inner_step(sum, a, column, k, depth - k, rows);
    real totals[MOST + LANES];
    UNROLLED (v, (rows * INNER_COLUMNS + LANES - 1) / LANES)
        v_store(totals + v * LANES,
                fold(sum + v * LANES, MIN(LANES, rows * INNER_COLUMNS - v * LANES), false), LANES);
    UNROLLED (i, rows) {
        real *out = line_of(c, i), *total = totals + i * INNER_COLUMNS;
        if (width == INNER_COLUMNS && !add)
            __builtin_memcpy(out, total, INNER_COLUMNS * SIZE);
        else if (width == INNER_COLUMNS)
            UNROLLED (j, INNER_COLUMNS)
                out[j] += total[j];
        else
            for (ptrdiff_t j = 0; j < width; j++)
                out[j] = add ? out[j] + total[j] : total[j];
    }
}

APART void inner_any(fs_lines a, fs_lines b, fs_lines c, ptrdiff_t depth, ptrdiff_t width, bool add,
                     stream *ahead, int rows) {
    stream own = *ahead;
    WITH_CONSTANT(r, rows, INNER_ROWS, inner_tile(a, b, c, depth, width, add, &own, r))
    *ahead = own;
}

static void inner_product(fs_product p) {
    stream ahead = spread_over(&p, (p.m + INNER_ROWS - 1) / INNER_ROWS * (p.n / INNER_COLUMNS + 1) *
                                       (p.k / LANES));
    for (ptrdiff_t k = 0; k < p.k; k += INNER_DEPTH)
        for (ptrdiff_t j = 0; j < p.n; j += INNER_COLUMNS)
            for (ptrdiff_t i = 0, n; i < p.m; i += n) {
                n = even_share(p.m - i, INNER_ROWS);
                inner_any(lines_at(p.a, i, k), lines_at(fs_flipped(p.b), j, k), lines_at(p.c, i, j),
                          MIN(INNER_DEPTH, p.k - k), MIN(INNER_COLUMNS, p.n - j), p.add || k > 0,
                          &ahead, n);
            }
}

// k must be at least 1.
static void product(const fs_product *given, void *scratch) {
    fs_product p = given->c.step == SIZE ? *given : fs_transposed(*given);
    // The outer form would transpose b, which pays only if b is used many times or is short.
    if (!p.rounds && is_plain(p.a) && is_plain(fs_flipped(p.b)) && p.k >= 2 * LANES &&
        (p.m <= BLOCK_ROWS || p.n < 2 * LANES)) {
        inner_product(p);
        return;
    }
    p.rounds = p.rounds && HAS_PAIRS && can_pair(p.a) && can_pair(p.b);
    const ptrdiff_t most = p.rounds ? 2 * DEPTH : DEPTH, parts = (p.k + most - 1) / most;
    const ptrdiff_t terms = ((p.k + parts - 1) / parts + LANES - 1) / LANES * LANES;
    stream ahead =
        spread_over(&p, (p.m + OUTER_ROWS - 1) / OUTER_ROWS * ((p.n + PANEL - 1) / PANEL) * p.k);
    for (ptrdiff_t j = 0; j < p.n; j += BLOCK_COLUMNS)
        for (ptrdiff_t k = 0; k < p.k; k += terms)
            outer_block(&p, j, k, MIN(terms, p.k - k), scratch, &ahead);
}
