// One turn of a sweep's loop: load a few vectors, apply the step, store, and add to the totals.

enum { IN_FLIGHT = 4 }; // vectors at most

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
    vec total[IN_FLIGHT][FS_MAX_TERMS];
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
