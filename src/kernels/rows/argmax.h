// The place of each row's first maximum. It is counted in floats, so float32 is exact up to 2^24.

// The first place is the largest of the negated places.
STEP(first_top) {
    vec place = __builtin_convertvector(c->index, vec);
    c->term[0] = v_select(v_eq(c->x, r->stat[TOP]), -place, splat(-INF));
}
SWEEP(first_top, MAXIMUM, SUM_0, 1)

static void argmax_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t)
        set(t, FS_RESULT, i, -get(t, SUM_0, i));
}

#define ARGMAX_OP {{TOP_STAGE, {first_top_sweep, argmax_finish, SUM_0, 1, true}}, 2, .cost = 1}
