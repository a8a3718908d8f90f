// What a row kernel is written in. A step says what happens to one vector of elements, and a finish
// turns the rows' totals into their factors or results.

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
    // The next two say how many vectors to take at once. Each one is another copy of the step to
    // compile, so they are asked for only where they gain.
    SIDE_BY_SIDE = 4096, // A short row is too little work by itself, so several go together.
    LONG_STEP = 8192,    // Two vectors have arithmetic enough to keep the core busy.
};

// One vector of elements.
typedef struct {
    vec x, y, kept, class_weight, out;
    vec earlier;            // what READ_KEPT found, whatever EXP does
    words index;            // the class in each lane
    vec term[FS_MAX_TERMS]; // what goes into the row's sums or maxima
} cell;

// What is known of the row that each lane belongs to.
typedef struct {
    vec stat[FS_SLOTS];
    vec rate, limit;
    vec share; // of each class in label smoothing
} row;

typedef void step_function(cell *c, const row *r, int mode);

#define STEP(name) INLINE void name(cell *c, UNUSED const row *r, UNUSED int mode)
#define UNUSED __attribute__((unused))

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
