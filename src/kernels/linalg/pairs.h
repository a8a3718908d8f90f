// Operands for a CPU's bfloat16 dot products, which multiply two pairs of numbers in each lane and
// add them to a float32. A pair takes the place of one float, so a product of pairs can use the
// float32 loops with half as many terms.
#ifdef HAS_PAIRS
enum { MAY_HAVE_PAIRS = true };
enum { LINES_AHEAD = 24, LONG_LINES_AHEAD = 4 }; // about as far as memory takes to answer

INLINE halves load_bfloat16(fs_view v, ptrdiff_t i, ptrdiff_t j, ptrdiff_t n) {
    packet given = load_packet(address(v, i, j), v.step, n, fs_size_of(v.type));
    return v.type == FS_BF16 ? given.f16 : v_to_bfloat16(given.f32);
}

// Whether `pair_up` reads this view.
INLINE bool can_pair(fs_view v) {
    const ptrdiff_t size = fs_size_of(v.type);
    return (v.type == FS_F32 || v.type == FS_BF16) && (v.step == size || v.line == size);
}

// Entry j of line i pairs entry j of lines 2 i and 2 i + 1. Lines are padded with zeros.
INLINE void pair_lines(fs_view from, ptrdiff_t lines, ptrdiff_t length, fs_lines to) {
    for (ptrdiff_t i = 0; i < lines; i += 2)
        for (ptrdiff_t j = 0; j < length; j += LANES) {
            const ptrdiff_t n = MIN(LANES, length - j), later = i + 1 < lines ? n : 0;
            halves low, high;
            __builtin_prefetch(address(from, i + LINES_AHEAD, j)),
                __builtin_prefetch(address(from, i + LINES_AHEAD + 1, j));
            if (later == LANES)
                low = load_bfloat16(from, i, j, LANES), high = load_bfloat16(from, i + 1, j, LANES);
            else
                low = load_bfloat16(from, i, j, n), high = load_bfloat16(from, i + 1, j, later);
            v_store(line_of(to, i / 2) + j, (vec)(v_widen_halves(low) | v_widen_halves(high) << 16),
                    LANES);
        }
}

// Entry j of line i pairs entries 2 j and 2 j + 1 of that line.
INLINE void pair_neighbours(fs_view from, ptrdiff_t lines, ptrdiff_t length, fs_lines to) {
    for (ptrdiff_t i = 0; i < lines; i++)
        for (ptrdiff_t j = 0; j < length; j += LANES) {
            __builtin_prefetch(address(from, i + LONG_LINES_AHEAD, j));
            halves pairs = j + LANES <= length ? load_bfloat16(from, i, j, LANES)
                                               : load_bfloat16(from, i, j, length - j);
            __builtin_memcpy(line_of(to, i) + j / 2, &pairs, sizeof pairs);
        }
}

// Copies `count` lines of `terms` numbers as pairs, to lines of either direction: whichever needs
// no transposing. `to` has room for whole vectors both ways.
static fs_view pair_up(fs_view from, ptrdiff_t count, ptrdiff_t terms, real *to) {
    const bool along = from.step == fs_size_of(from.type);
    const fs_lines lines = {to, ((along ? (terms + 1) / 2 : count) + LANES - 1) / LANES * LANES};
    const fs_view paired = {(char *)to, lines.pitch * SIZE, SIZE, FS_F32};
    // The branches differ only in what the compiler knows, and so can leave out of the loop.
    if (along && from.type == FS_F32)
        pair_neighbours((fs_view){from.data, from.line, 4, FS_F32}, count, terms, lines);
    else if (along)
        pair_neighbours((fs_view){from.data, from.line, 2, FS_BF16}, count, terms, lines);
    else if (from.type == FS_F32)
        pair_lines((fs_view){from.data, from.step, 4, FS_F32}, terms, count, lines);
    else
        pair_lines((fs_view){from.data, from.step, 2, FS_BF16}, terms, count, lines);
    return along ? paired : fs_flipped(paired);
}

#else
enum { MAY_HAVE_PAIRS = false };
#define HAS_PAIRS false
#define v_dot_pairs v_fma
INLINE bool can_pair(UNUSED fs_view v) { return false; }
INLINE fs_view pair_up(fs_view from, UNUSED ptrdiff_t count, UNUSED ptrdiff_t terms,
                       UNUSED real *to) {
    return from;
}
#endif
