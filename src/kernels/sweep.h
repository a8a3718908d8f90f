// The one loop of the row kernels. A kernel says what happens to one vector of elements; `sweep`
// takes that over a tile in either layout, and deals with tails, unrolling and reductions.

// Slots, after FS_RESULT and FS_SIGN. Those that one stage fills are adjacent.
enum { WEIGHT = 2, LABEL, TOP, OTHER_TOP, SUM_0, SUM_1, SUM_2, SUM_3, SUM_4, SUM_5, FACTOR, OFFSET };
_Static_assert(OFFSET < (int)FS_SLOTS, "too few slots");
enum { MAX_TERMS = 6, UNROLL = 4 };

// What a sweep does besides reading x. Bits from VARIANT up belong to the kernel.
enum {
    READ_Y = 1,
    READ_KEPT = 2,
    READ_CLASS_WEIGHT = 4,
    WRITE_KEPT = 8,
    WRITE_OUT = 16,
    MAXIMUM = 32,
    PREFETCH = 64,
    VARIANT = 128
};

// One vector of elements.
typedef struct {
    vec x, y, kept, class_weight, out;
    words index;         // the class in each lane
    vec term[MAX_TERMS]; // what goes into the row's sums or maxima
} cell;

// What is known of the row that each lane belongs to.
typedef struct {
    vec stat[FS_SLOTS];
    vec rate;
    exp_rate exp_rate;
} row;

typedef void step_function(cell *c, const row *r, int mode);

// Everything here but the tile is a compile-time constant.
typedef struct {
    step_function *step;
    int mode, slot, count;
    bool across;
    fs_tile tile;
} walk;

INLINE real *slot_line(const fs_tile *t, int slot) { return line_of(t->stats, slot); }

// A `finish` function works on one vector of rows at a time.
#define FOR_ROWS(i, t) for (ptrdiff_t i = 0, end = (t)->rows; i < end; i += LANES)
INLINE vec get(const fs_tile *t, int slot, ptrdiff_t i) { return v_load(slot_line(t, slot) + i, LANES); }
INLINE void set(const fs_tile *t, int slot, ptrdiff_t i, vec v) { v_store(slot_line(t, slot) + i, v, LANES); }

INLINE vec neutral(const walk *w) { return splat(w->mode & MAXIMUM ? -INF : 0); }

INLINE void read_cell(const walk *w, cell *c, ptrdiff_t i, ptrdiff_t j, ptrdiff_t lanes) {
    const fs_tile *t = &w->tile;
    ptrdiff_t class = t->first_class + (w->across ? i : j);
    c->index = (w->across ? (words){0} : LANE_NUMBERS) + (word) class;
    c->x = v_load(line_of(t->x, i) + j, lanes);
    if (w->mode & READ_Y)
        c->y = v_load(line_of(t->y, i) + j, lanes);
    if (w->mode & READ_KEPT)
        c->kept = v_load(line_of(t->kept, i) + j, lanes);
    if (w->mode & READ_CLASS_WEIGHT) {
        const real *weight = t->options->class_weight;
        c->class_weight = !weight ? splat(1) : w->across ? splat(weight[class]) : v_load(weight + class, lanes);
    }
}

// Takes n vectors from place j of line i, all of the same rows, and adds their terms to `total`.
// Loads come first and stores last, so that the n chains of arithmetic can be interleaved.
INLINE void visit(const walk *w, const row *r, vec *total, ptrdiff_t i, ptrdiff_t j, int n, ptrdiff_t lanes) {
    const fs_tile *t = &w->tile;
    const ptrdiff_t di = w->across, dj = w->across ? 0 : LANES;
    const bool maximum = w->mode & MAXIMUM;
    cell c[UNROLL];
    UNROLLED(u, n) read_cell(w, &c[u], i + u * di, j + u * dj, lanes);
    UNROLLED(u, n) w->step(&c[u], r, w->mode);
    UNROLLED(u, n) {
        if (w->mode & WRITE_KEPT)
            v_store(line_of(t->kept, i + u * di) + j + u * dj, c[u].kept, lanes);
        if (w->mode & WRITE_OUT)
            v_store(line_of(t->out, i + u * di) + j + u * dj, c[u].out, lanes);
        if (w->mode & PREFETCH && u * dj * SIZE % 64 == 0) {
            __builtin_prefetch(address(t->ahead[0], i + u * di, j + u * dj), 0, 2);
            __builtin_prefetch(address(t->ahead[1], i + u * di, j + u * dj), 0, 2);
        }
    }
    UNROLLED(k, w->count) {
        vec term = c[0].term[k];
        if (n == UNROLL)
            term = combine(combine(term, c[1].term[k], maximum), combine(c[2].term[k], c[3].term[k], maximum), maximum);
        if (!w->across && !__builtin_constant_p(lanes))
            term = v_select(v_first_lanes(lanes), term, neutral(w));
        total[k] = combine(total[k], term, maximum);
    }
}

// Sums are built in levels, so that no accumulator takes more than a few dozen terms.
enum { CHUNK_VECTORS = 64, CHUNK_LINES = 32 };

INLINE void sweep_row(const walk *w, const row *r, vec *total, ptrdiff_t i) {
    ptrdiff_t j = 0, n = w->tile.classes;
    if (n >= UNROLL * LANES) {
        // Aligning the stores changes no result where nothing is summed.
        if (w->count == 0 && n >= CHUNK_VECTORS * LANES / 2) {
            j = -(uintptr_t)line_of(w->tile.out, i) % VECTOR_BYTES / SIZE;
            visit(w, r, total, i, 0, 1, j);
        }
        while (j + UNROLL * LANES <= n) {
            vec chunk[MAX_TERMS];
            UNROLLED(k, w->count) chunk[k] = neutral(w);
            for (ptrdiff_t end = MIN(n, j + CHUNK_VECTORS * LANES); j + UNROLL * LANES <= end; j += UNROLL * LANES)
                visit(w, r, chunk, i, j, UNROLL, LANES);
            UNROLLED(k, w->count) total[k] = combine(total[k], chunk[k], w->mode & MAXIMUM);
        }
    }
    for (; j + LANES <= n; j += LANES)
        visit(w, r, total, i, j, 1, LANES);
    if (j < n)
        visit(w, r, total, i, j, 1, n - j);
}

// Lines are rows. The totals of LANES rows are reduced together.
INLINE void sweep_along(const walk *w, row *r) {
    const fs_tile *t = &w->tile;
    FOR_ROWS(first, t) {
        int n = MIN(LANES, t->rows - first);
        vec totals[MAX_TERMS][LANES];
        for (int i = 0; i == 0 || i < n; i++) {
            vec total[MAX_TERMS];
            UNROLLED(s, FS_SLOTS) r->stat[s] = splat(slot_line(t, s)[first + i]);
            UNROLLED(k, w->count) total[k] = neutral(w);
            sweep_row(w, r, total, first + i);
            UNROLLED(k, w->count) totals[k][i] = total[k];
        }
        UNROLLED(k, w->count) set(t, w->slot + k, first, w->mode & MAXIMUM ? fold_maxima(totals[k], n) : fold_sums(totals[k], n));
    }
}

INLINE void sweep_column(const walk *w, row *r, ptrdiff_t first, ptrdiff_t j, ptrdiff_t lanes) {
    const fs_tile *t = &w->tile;
    ptrdiff_t i = first, end = MIN(t->classes, first + CHUNK_LINES);
    vec total[MAX_TERMS];
    UNROLLED(s, FS_SLOTS) r->stat[s] = get(t, s, j);
    UNROLLED(k, w->count) total[k] = neutral(w);
    for (; __builtin_constant_p(lanes) && i + UNROLL <= end; i += UNROLL)
        visit(w, r, total, i, j, UNROLL, lanes);
    for (; i < end; i++)
        visit(w, r, total, i, j, 1, lanes);
    UNROLLED(k, w->count) {
        vec before = first ? get(t, w->slot + k, j) : neutral(w);
        set(t, w->slot + k, j, combine(before, total[k], w->mode & MAXIMUM));
    }
}

// Lines are classes, and each lane holds a row: nothing is reduced across lanes.
INLINE void sweep_across(const walk *w, row *r) {
    for (ptrdiff_t first = 0; first < w->tile.classes; first += CHUNK_LINES) {
        ptrdiff_t j = 0;
        for (; j + LANES <= w->tile.rows; j += LANES)
            sweep_column(w, r, first, j, LANES);
        if (j < w->tile.rows)
            sweep_column(w, r, first, j, w->tile.rows - j);
    }
}

// Applies `step` to every element, and leaves each row's `count` totals in the slots from `slot`.
INLINE void sweep(const fs_tile *t, step_function *step, int mode, int slot, int count) {
    row r = {.rate = splat(t->options->rate), .exp_rate = make_exp_rate(t->options->rate)};
    if (t->across)
        sweep_across(&(walk){step, mode, slot, count, true, *t}, &r);
    else
        sweep_along(&(walk){step, mode, slot, count, false, *t}, &r);
}

// Defines `name`_sweep from the step function `name`.
#define SWEEP(name, mode, slot, count)                                                             \
    static void name##_sweep(const fs_tile *t) { sweep(t, name, mode, slot, count); }
#define STEP(name) INLINE void name(cell *c, UNUSED const row *r, UNUSED int mode)
#define UNUSED __attribute__((unused))
