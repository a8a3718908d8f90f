// Biased logits, x / temperature + bias, on their way into a tile.
//
// They are held as x * logit_rate + bias / rate, where the rate is a power of two that keeps them
// from overflowing. Rounding such a sum costs as many digits as its row lies far from zero. So a
// far row is read a second time, less an origin near its maximum, and in twice the precision.

// With a maximum between these, the logits that have a normal probability are so small that their
// rounding leaves it within its bound. They reach 87 (float64: 708) below the maximum.
#define LOWEST_NEAR (FS_BITS == 32 ? -16 : -512)
#define HIGHEST_NEAR (FS_BITS == 32 ? 32 : 1024)

static bool choose_origins(const fs_tile *t) {
    const vec low = splat(LOWEST_NEAR / t->options->rate),
              high = splat(HIGHEST_NEAR / t->options->rate);
    bool any = false;
    FOR_ROWS (i, t) {
        vec top = get(t, TOP, i);
        mask far = (v_lt(top, low) | v_lt(high, top)) & v_lt(v_abs(top), splat(INF));
        set(t, ORIGIN, i, v_keep(far, top));
        any |= v_lanes(far & real_rows(t, i)) != 0;
    }
    return any;
}

// `rest` added to the row's largest logit as the user knows it.
INLINE vec above_top(const fs_tile *t, ptrdiff_t i, vec rest) {
    const vec rate = splat(t->options->rate);
    vec sum = v_fma(get(t, TOP, i), rate, rest);
    return t->recentred ? (vec)v_fma(get(t, ORIGIN, i), rate, sum) : sum;
}

typedef struct {
    fs_tile tile;
    fs_lines x;
    fs_view bias;
    fs_copy absent;
    vec high, low; // logit_rate as a sum. Both are positive, so an infinite logit stays so.
    vec bias_rate;
} biasing;

INLINE vec less_origin(const biasing *b, vec x, vec bias, vec origin) {
    vec shifted = bias - origin, own = shifted + origin; // Knuth's two-sum finds what this loses.
    vec lost = (bias - own) - (origin + (shifted - own));
    return v_product_plus(x, b->high, shifted) + v_fma(x, b->low, lost);
}

INLINE void bias_vector(const biasing *b, ptrdiff_t i, ptrdiff_t j, ptrdiff_t n) {
    const fs_tile *t = &b->tile;
    const real *given = (const real *)address(b->bias, i, j);
    vec x = v_load(line_of(b->x, i) + j, n);
    vec bias = (b->bias.step ? v_load(given, n) : splat(*given)) * b->bias_rate;
    vec sum = v_fma(x, b->low, v_product_plus(x, b->high, bias));
    if (t->recentred) {
        vec origin = t->across ? get(t, ORIGIN, j) : splat(slot_line(t, ORIGIN)[i]);
        mask moves = v_ne(origin, splat(0)) & v_lt(v_abs(sum), splat(INF));
        sum = v_select(moves, less_origin(b, x, bias, origin), sum);
    }
    v_store(line_of(t->x, i) + j, masked(&b->absent, sum, i, j, n), LANES);
}

INLINE void bias_lines(const biasing *b) {
    const fs_tile *t = &b->tile;
    const ptrdiff_t lines = t->across ? t->classes : t->rows;
    const ptrdiff_t length = t->across ? t->rows : t->classes;
    for (ptrdiff_t i = 0; i < lines; i++) {
        ptrdiff_t j = 0;
        for (; j + LANES <= length; j += LANES)
            bias_vector(b, i, j, LANES);
        if (j < length)
            bias_vector(b, i, j, length - j);
    }
}

// Writes the tile's x, which is a padded buffer. The bias's step is one entry, or 0.
static void add_bias(const fs_tile *t, fs_lines x, fs_view bias, fs_view present) {
    const double rate = t->options->logit_rate, rest = t->options->logit_rate_rest;
    const real high = (rate - (real)rate) + rest < 0 ? rate * (1 - 2 * REAL_EPSILON) : rate;
    biasing b = {*t,
                 x,
                 bias,
                 {.mask = present, .fill = -INF},
                 splat(high),
                 splat(MAX((rate - high) + rest, REAL_MIN)),
                 splat(1 / t->options->rate)};
    // The branches differ only in what the compiler knows, and so can leave out of the loop.
    if (t->recentred || !bias.step)
        bias_lines(&b);
    else if (!present.data)
        b.bias.step = SIZE, bias_lines(&b);
    else if (present.step == 1)
        b.bias.step = SIZE, bias_lines(&b);
    else
        bias_lines(&b);
}
