// Moving data between lanes: reductions of several vectors at once, and transposes.

// The even (0) or odd (1) lanes of a, followed by the even or odd lanes of b.
INLINE vec unzip(vec a, int a_odd, vec b, int b_odd) {
#define EVEN_EVEN(i) (2 * (i))
#define ODD_ODD(i) (2 * (i) + 1)
#define EVEN_ODD(i) (2 * (i) + (2 * (i) >= LANES))
    return a_odd   ? SHUFFLE(a, b, ODD_ODD)
           : b_odd ? SHUFFLE(a, b, EVEN_ODD)
                   : SHUFFLE(a, b, EVEN_EVEN);
}

// The lower (0) or upper (1) half of a, interleaved with the lower or upper half of b.
INLINE vec zip(vec a, int a_upper, vec b, int b_upper) {
#define LOW_LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define LOW_UP(i) (LOW_LOW(i) + (i) % 2 * LANES / 2)
#define UP_LOW(i) (LOW_LOW(i) + ((i) + 1) % 2 * LANES / 2)
#define UP_UP(i) (LOW_LOW(i) + LANES / 2)
    if (a_upper)
        return b_upper ? SHUFFLE(a, b, UP_UP) : SHUFFLE(a, b, UP_LOW);
    return b_upper ? SHUFFLE(a, b, LOW_UP) : SHUFFLE(a, b, LOW_LOW);
}

INLINE vec combine(vec a, vec b, bool maximum) { return maximum ? (vec)v_max(a, b) : a + b; }

#define LOG2(n) __builtin_ctz(n)

// Shuffles are quickest within each block of 16 bytes. So neighbouring lanes are combined first,
// with a's results before b's in each block, and then neighbouring blocks.
enum { BLOCK_LANES = 16 / sizeof(real) };
INLINE vec fold_pair(vec a, vec b, bool blocks, bool maximum) {
#define PLACE(i) ((i) % BLOCK_LANES)
#define EVEN_LANE(i) ((i) - PLACE(i) + PLACE(2 * (i)) + (2 * PLACE(i) >= BLOCK_LANES) * LANES)
#define ODD_LANE(i) (EVEN_LANE(i) + 1)
#define EVEN_BLOCK(i) (2 * (i) - PLACE(i))
#define ODD_BLOCK(i) (EVEN_BLOCK(i) + BLOCK_LANES)
    if (blocks)
        return combine(SHUFFLE(a, b, EVEN_BLOCK), SHUFFLE(a, b, ODD_BLOCK), maximum);
    return combine(SHUFFLE(a, b, EVEN_LANE), SHUFFLE(a, b, ODD_LANE), maximum);
#undef PLACE
}

// Lane i of the result is the sum or maximum of v[i], for i < n <= LANES. Overwrites v.
// The order of additions does not depend on n.
INLINE vec fold(vec *v, int n, bool maximum) {
    UNROLLED (level, LOG2(LANES)) {
        UNROLLED (i, LANES >> (level + 1))
            if (2 * i < n) {
                vec a = v[2 * i], b = v[MIN(2 * i + 1, n - 1)];
                v[i] = fold_pair(a, b, 1 << level >= BLOCK_LANES, maximum);
            }
        n = (n + 1) / 2;
    }
    return v[0];
}

static vec fold_sums(vec *v, int n) {
    return n == LANES ? fold(v, LANES, false) : fold(v, n, false);
}
static vec fold_maxima(vec *v, int n) {
    return n == LANES ? fold(v, LANES, true) : fold(v, n, true);
}
INLINE real v_sum(vec v) { return fold(&v, 1, false)[0]; }
INLINE real v_largest(vec v) { return fold(&v, 1, true)[0]; }

// Seen as one array, n vectors are dealt like cards: a riffle moves element i to 2i, modulo the
// length less one, and its inverse halves i. So log2(LANES) riffles transpose a LANES x n matrix,
// for any n. Where n is a power of two, log2(n) moves in the other direction do the same.
INLINE void riffle(vec *v, int n, bool inverse) {
    vec from[FS_MAX_TRANSPOSE];
    UNROLLED (i, n)
        from[i] = v[i];
    UNROLLED (i, n) {
        if (inverse)
            v[i] = unzip(from[2 * i % n], 2 * i / n, from[(2 * i + 1) % n], (2 * i + 1) / n);
        else
            v[i] = zip(from[i / 2], i % 2, from[(i + n) / 2], (i + n) % 2);
    }
}

// From LANES records of n fields each to one vector per field, or back.
INLINE void transpose(vec *v, int n, bool back) {
    bool shortcut = (n & (n - 1)) == 0 && n < LANES;
    UNROLLED (round, shortcut ? LOG2(n) : LOG2(LANES))
        riffle(v, n, back != shortcut);
}
