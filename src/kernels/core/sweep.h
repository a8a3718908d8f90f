// The one loop of the row kernels. A kernel says what happens to one vector of elements; `sweep`
// takes that over a tile in either layout, and deals with tails, unrolling and reductions.

// Slots, after FS_RESULT and FS_EXTRA. Those that one stage fills are adjacent.
enum {
    WEIGHT = 2,
    LABEL,
    TOP,
    OTHER_TOP,
    SUM_0,
    SUM_1,
    SUM_2,
    SUM_3,
    SUM_4,
    SUM_5,
    FACTOR,
    OFFSET,
    ORIGIN, // of biased logits: see bias.h
    ANCHOR, // These three belong to shift.h.
    ROW_ROUNDER,
    LOWEST
};
_Static_assert(LOWEST < (int)FS_SLOTS, "too few slots");
enum { MAX_TERMS = 6, IN_FLIGHT = 4 };

// What a sweep does besides reading x.
enum {
    READ_Y = 1,
    READ_KEPT = 2,
    READ_CLASS_WEIGHT = 4,
    WRITE_KEPT = 8,
    WRITE_OUT = 16,
    MAXIMUM = 32,
    PREFETCH = 64,
    EXP = 128,        // sets `kept` to exp(rate * (x - TOP))
    SHIFTED = 256,    // along rows, lets EXP leave a factor in each row: see shift.h
    OVERLAPPED = 512, // runs along rows that have no anchor. The last term is a maximum.
    FLOAT16 = 1024,   // runs along rows whose x, y and out are of this type
    BFLOAT16 = 2048,  // likewise
};

// One vector of elements.
typedef struct {
    vec x, y, kept, class_weight, out;
    vec earlier;         // what READ_KEPT found, whatever EXP does
    words index;         // the class in each lane
    vec term[MAX_TERMS]; // what goes into the row's sums or maxima
} cell;

// What is known of the row that each lane belongs to.
typedef struct {
    vec stat[FS_SLOTS];
    vec rate, limit;
    vec share; // of each class in label smoothing
} row;

typedef void step_function(cell *c, const row *r, int mode);

// The functions, and everything before the tile, are compile-time constants.
typedef struct {
    step_function *step;
    int mode, slot, count;
    bool across;
    fs_tile tile;
    vec rate, limit, share;
    exp_rate exp_rate;
    // As pointers, these cost no compile time in the sweeps that do without them.
    vec (*read_halves)(const char *, ptrdiff_t lanes);
    void (*write_halves)(char *, vec, ptrdiff_t lanes);
} walk;

INLINE real *slot_line(const fs_tile *t, int slot) { return line_of(t->stats, slot); }

// A `finish` function works on one vector of rows at a time.
#define FOR_ROWS(i, t) for (ptrdiff_t i = 0, end = (t)->rows; i < end; i += LANES)
INLINE vec get(const fs_tile *t, int slot, ptrdiff_t i) {
    return v_load(slot_line(t, slot) + i, LANES);
}
INLINE void set(const fs_tile *t, int slot, ptrdiff_t i, vec v) {
    v_store(slot_line(t, slot) + i, v, LANES);
}

// The lanes of that vector that are not padding.
INLINE mask real_rows(const fs_tile *t, ptrdiff_t i) {
    return v_first_lanes(MIN(LANES, t->rows - i));
}

INLINE bool is_maximum(const walk *w, int term) {
    return w->mode & MAXIMUM || (w->mode & OVERLAPPED && term == w->count - 1);
}

INLINE vec neutral(const walk *w, int term) { return splat(is_maximum(w, term) ? -INF : 0); }

INLINE vec exponential(const walk *w, vec x, const row *r) {
#ifdef v_lookup
    if (w->mode & SHIFTED && !w->across)
        return v_exp2_shifted(w->mode & OVERLAPPED ? x : x - r->stat[ANCHOR], w->exp_rate.hi,
                              r->stat[ROW_ROUNDER], r->stat[LOWEST]);
#endif
    return v_exp_at(x - r->stat[TOP], w->exp_rate);
}

// An overlapped sweep keeps its exponentials in a padded buffer, where whole vectors are quicker.
INLINE ptrdiff_t kept_lanes(const walk *w, ptrdiff_t lanes) {
    return w->mode & OVERLAPPED && w->mode & WRITE_KEPT ? LANES : lanes;
}

INLINE vec load(const walk *w, fs_lines from, ptrdiff_t i, ptrdiff_t j, ptrdiff_t lanes) {
    if (w->read_halves)
        return w->read_halves((char *)from.data + 2 * (i * from.pitch + j), lanes);
    return v_load(line_of(from, i) + j, lanes);
}

INLINE void store(const walk *w, fs_lines to, ptrdiff_t i, ptrdiff_t j, vec v, ptrdiff_t lanes) {
    if (w->write_halves)
        w->write_halves((char *)to.data + 2 * (i * to.pitch + j), v, lanes);
    else
        v_store(line_of(to, i) + j, v, lanes);
}

INLINE void read_cell(const walk *w, cell *c, ptrdiff_t i, ptrdiff_t j, ptrdiff_t lanes) {
    const fs_tile *t = &w->tile;
    ptrdiff_t class = t->first_class + (w->across ? i : j);
    c->index = (w->across ? (words){0} : LANE_NUMBERS) + (word) class;
    c->x = load(w, t->x, i, j, lanes);
    if (w->mode & READ_Y)
        c->y = load(w, t->y, i, j, lanes);
    if (w->mode & READ_KEPT)
        c->earlier = c->kept = v_load(line_of(t->kept, i) + j, kept_lanes(w, lanes));
    if (w->mode & READ_CLASS_WEIGHT) {
        const real *weight = t->options->class_weight;
        c->class_weight = !weight     ? splat(1)
                          : w->across ? splat(weight[class])
                                      : v_load(weight + class, lanes);
    }
}

// Some rows in flight, with their running totals. Where lanes hold rows, these are vectors of rows.
typedef struct {
    row rows[IN_FLIGHT];
    vec total[IN_FLIGHT][MAX_TERMS];
} flight;

INLINE void take_off(const walk *w, flight *f, ptrdiff_t first, int n) {
    UNROLLED (u, n) {
        f->rows[u].rate = w->rate;
        f->rows[u].limit = w->limit;
        f->rows[u].share = w->share;
        UNROLLED (s, FS_SLOTS)
            f->rows[u].stat[s] = w->across ? get(&w->tile, s, first + u * LANES)
                                           : splat(slot_line(&w->tile, s)[first + u]);
        UNROLLED (k, w->count)
            f->total[u][k] = neutral(w, k);
    }
}

// Long sweeps fetch both of the streams ahead. Lines that lie far apart defeat the hardware's own
// prefetching, so there the short sweeps fetch theirs too.
INLINE bool prefetches(const walk *w, int stream) {
    return w->mode & PREFETCH || (w->across && w->mode & (stream ? WRITE_OUT : MAXIMUM));
}

// This hides the L2 cache's delay from a long row. Short rows, which run side by side, defeat the
// hardware's prefetching from memory too, and so look further ahead.
enum { JUST_AHEAD = 1024 / sizeof(real) };

// These sweeps add a row's vectors one after another, however many are in flight. So a row has the
// same sum whether or not it is overlapped, or has its absent end cut off.
INLINE bool sums_in_order(const walk *w) { return w->mode & SHIFTED && !w->across; }

// Takes n vectors from place j of line i: one from each row in flight or, with `one_row`, all from
// the first. Loads come first and stores last, so that the n chains of arithmetic can interleave.
INLINE void visit(const walk *w, flight *f, ptrdiff_t i, ptrdiff_t j, ptrdiff_t lanes, int n,
                  bool one_row) {
    const fs_tile *t = &w->tile;
    const ptrdiff_t di = !w->across && !one_row, dj = di ? 0 : LANES;
    cell c[IN_FLIGHT];
    UNROLLED (u, n)
        read_cell(w, &c[u], i + u * di, j + u * dj, lanes);
    UNROLLED (u, n) {
        const row *r = &f->rows[one_row ? 0 : u];
        if (w->mode & EXP)
            c[u].kept = exponential(w, c[u].x, r);
        w->step(&c[u], r, w->mode);
    }
    UNROLLED (u, n) {
        if (w->mode & WRITE_OUT)
            store(w, t->out, i + u * di, j + u * dj, c[u].out, lanes);
        if (w->mode & WRITE_KEPT)
            v_store(line_of(t->kept, i + u * di) + j + u * dj, c[u].kept, kept_lanes(w, lanes));
        UNROLLED (a, 2)
            if (prefetches(w, a) && u * dj * SIZE % 64 == 0)
                __builtin_prefetch(address(t->ahead[a], i + u * di, j + u * dj), 0, 2);
        if (w->mode & OVERLAPPED && VECTOR_BYTES == 64) { // A vector is a cache line.
            const ptrdiff_t later = j + u * dj + (one_row ? JUST_AHEAD : 4 * JUST_AHEAD);
            __builtin_prefetch(line_of(t->y, i + u * di) + later);
            if (w->mode & WRITE_OUT)
                __builtin_prefetch(line_of(t->out, i + u * di) + later);
        }
        vec *totals = f->total[one_row && sums_in_order(w) ? 0 : u];
        UNROLLED (k, w->count) {
            vec total = combine(totals[k], c[u].term[k], is_maximum(w, k));
            totals[k] = w->across || IS_WHOLE(lanes)
                            ? total
                            : v_select(v_first_lanes(lanes), total, totals[k]);
        }
    }
}

// As many as leave registers for the arithmetic.
INLINE int in_flight(const walk *w, bool one_row) {
    if (sums_in_order(w))
        return REGISTERS < 32 ? 1 : one_row ? IN_FLIGHT : IN_FLIGHT / 2;
    return w->count * IN_FLIGHT > REGISTERS / 2 ? IN_FLIGHT / 2 : IN_FLIGHT;
}

// Sums are built in levels, so that no accumulator takes more than this many terms.
enum { CHUNK = 32, SHORT_ROW = 12 * LANES };

INLINE void finish_line(const walk *w, flight *f, ptrdiff_t i, ptrdiff_t j, int n) {
    for (; j + LANES <= w->tile.classes; j += LANES)
        visit(w, f, i, j, LANES, n, false);
    if (j < w->tile.classes)
        visit(w, f, i, j, w->tile.classes - j, n, false);
}

INLINE void sweep_long_row(const walk *w, flight *f, ptrdiff_t i) {
    const int n = in_flight(w, true), sums = sums_in_order(w) ? 1 : n;
    ptrdiff_t j = 0, length = w->tile.classes;
    // Where nothing is summed, aligning the stores changes no result.
    if (w->count == 0 && !w->write_halves && length >= CHUNK * LANES) {
        j = -(uintptr_t)line_of(w->tile.out, i) % VECTOR_BYTES / SIZE;
        visit(w, f, i, 0, j, 1, true);
    }
    while (j + LANES <= length) {
        flight chunk;
        take_off(w, &chunk, i, 1);
        UNROLLED (u, sums)
            UNROLLED (k, w->count)
                chunk.total[u][k] = neutral(w, k);
        const ptrdiff_t end = MIN(length, j + CHUNK * sums * LANES);
        for (; j + n * LANES <= end; j += n * LANES)
            visit(w, &chunk, i, j, LANES, n, true);
        for (; j + LANES <= end; j += LANES)
            visit(w, &chunk, i, j, LANES, 1, true);
        UNROLLED (k, w->count) {
            UNROLLED (u, sums - 1)
                chunk.total[0][k] =
                    combine(chunk.total[0][k], chunk.total[u + 1][k], is_maximum(w, k));
            f->total[0][k] = combine(f->total[0][k], chunk.total[0][k], is_maximum(w, k));
        }
    }
    if (j < length)
        visit(w, f, i, j, length - j, 1, true);
}

// Lines are rows. The totals of LANES rows are reduced together.
INLINE void sweep_along(const walk *w) {
    const fs_tile *t = &w->tile;
    const int most = MIN(in_flight(w, false), LANES);
    FOR_ROWS (first, t) {
        int i = 0, n = MIN(LANES, t->rows - first);
        vec totals[MAX_TERMS][LANES];
        flight f;
        UNROLLED (k, w->count)
            totals[k][0] = neutral(w, k);
        for (; t->classes <= SHORT_ROW && i + most <= n; i += most) {
            take_off(w, &f, first + i, most);
            finish_line(w, &f, first + i, 0, most);
            UNROLLED (u, most)
                UNROLLED (k, w->count)
                    totals[k][i + u] = f.total[u][k];
        }
        for (; i < n; i++) {
            take_off(w, &f, first + i, 1);
            if (t->classes <= SHORT_ROW)
                finish_line(w, &f, first + i, 0, 1);
            else
                sweep_long_row(w, &f, first + i);
            UNROLLED (k, w->count)
                totals[k][i] = f.total[0][k];
        }
        UNROLLED (k, w->count)
            set(t, w->slot + k, first,
                is_maximum(w, k) ? fold_maxima(totals[k], n) : fold_sums(totals[k], n));
    }
}

INLINE void sweep_columns(const walk *w, ptrdiff_t first, ptrdiff_t end, ptrdiff_t j,
                          ptrdiff_t lanes, int n) {
    const fs_tile *t = &w->tile;
    flight f;
    take_off(w, &f, j, n);
    for (ptrdiff_t i = first; i < end; i++)
        visit(w, &f, i, j, lanes, n, false);
    UNROLLED (u, n)
        UNROLLED (k, w->count) {
            vec total = f.total[u][k];
            if (first)
                total = combine(get(t, w->slot + k, j + u * LANES), total, is_maximum(w, k));
            set(t, w->slot + k, j + u * LANES, total);
        }
}

// Memory is read fastest along a few long lines at a time. Many would also crowd the cache's sets.
enum { LONG_LINE = 1024, FEW_LINES = 4 };

// Lines are classes, and each lane holds a row: nothing is reduced across lanes.
INLINE void sweep_across(const walk *w) {
    const int most = in_flight(w, false);
    const bool from_memory = w->tile.rows * SIZE >= LONG_LINE && w->tile.classes > CHUNK;
    const ptrdiff_t lines = from_memory ? FEW_LINES : CHUNK;
    for (ptrdiff_t first = 0; first < w->tile.classes; first += lines) {
        ptrdiff_t j = 0, rows = w->tile.rows, end = MIN(w->tile.classes, first + lines);
        for (; j + most * LANES <= rows; j += most * LANES)
            sweep_columns(w, first, end, j, LANES, most);
        for (; j + LANES <= rows; j += LANES)
            sweep_columns(w, first, end, j, LANES, 1);
        if (j < rows)
            sweep_columns(w, first, end, j, rows - j, 1);
    }
}

// Applies `step` to every element, and leaves each row's `count` totals in the slots from `slot`.
INLINE void sweep(const fs_tile *t, step_function *step, int mode, int slot, int count) {
    const vec rate = splat(t->options->rate), limit = splat(t->options->limit);
    const vec share = splat(t->options->smoothing / t->options->classes);
    const exp_rate exp_rate = make_exp_rate(t->options->rate);
    if (t->across && !(mode & (OVERLAPPED | FLOAT16 | BFLOAT16)))
        sweep_across(&(walk){step, mode, slot, count, true, *t, rate, limit, share, exp_rate});
    else
        sweep_along(&(walk){step, mode, slot, count, false, *t, rate, limit, share, exp_rate,
                            mode & FLOAT16    ? read_float16
                            : mode & BFLOAT16 ? read_bfloat16
                                              : NULL,
                            mode & FLOAT16    ? write_float16
                            : mode & BFLOAT16 ? write_bfloat16
                                              : NULL});
}

// Defines `name`_sweep from the step function `name`.
#define SWEEP(name, mode, slot, count)                                                             \
    static void name##_sweep(const fs_tile *t) { sweep(t, name, mode, slot, count); }
// The same, for an operation that `takes_halves`.
#define SWEEP_OF_HALVES(name, mode, slot, count)                                                   \
    static void name##_sweep(const fs_tile *t) {                                                   \
        if (FS_BITS == 64 || t->type == REAL_TYPE)                                                 \
            sweep(t, name, mode, slot, count);                                                     \
        else if (t->type == FS_F16)                                                                \
            sweep(t, name, mode | FLOAT16, slot, count);                                           \
        else                                                                                       \
            sweep(t, name, mode | BFLOAT16, slot, count);                                          \
    }
#define STEP(name) INLINE void name(cell *c, UNUSED const row *r, UNUSED int mode)
#define UNUSED __attribute__((unused))
