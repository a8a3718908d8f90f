// A causal or padding mask leaves out the ends of rows. A tile along rows can skip those.

// How many classes hold all that is present, in whole vectors. The mask's lines are contiguous.
static ptrdiff_t present_classes(const fs_tile *t, fs_view present) {
    ptrdiff_t needed = LANES;
    for (ptrdiff_t i = t->rows - 1; i >= 0; i--) {
        ptrdiff_t end = t->classes;
        for (uint64_t eight; end > needed && end >= 8; end -= 8) {
            __builtin_memcpy(&eight, address(present, i, end - 8), 8);
            if (eight)
                break;
        }
        needed = MAX(needed, end);
    }
    return MIN(t->classes, (needed + LANES - 1) / LANES * LANES);
}

// Writes `value` to the classes of `out` from the tile's last to `end`.
static void fill_classes(const fs_tile *t, ptrdiff_t end, double value) {
    for (ptrdiff_t i = 0; i < t->rows; i++) {
        real *line = line_of(t->out, i);
        for (ptrdiff_t j = t->classes; j < end; j++)
            line[j] = value;
    }
}
