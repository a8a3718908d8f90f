// Runs an operation down a tall tile, a group of rows at a time, with its stages overlapped.
//
// Finding maxima and writing results wait on memory, and exp waits on arithmetic. So one sweep
// takes the exponentials of a group, the maxima of the next (as y) and the results of the one
// before (as out). For those it reads, as `kept`, what that group kept or else its x. The results
// have the same bits as when the stages run in turn.

enum { NEXT_TOP = SUM_2 }; // where an overlapped sweep leaves the next group's maxima

INLINE fs_lines later_lines(fs_lines lines, ptrdiff_t i) {
    return (fs_lines){lines.data ? line_of(lines, i) : NULL, lines.pitch};
}

INLINE fs_view view_of(fs_lines lines) {
    return (fs_view){lines.data, lines.pitch * SIZE, SIZE, REAL_TYPE};
}

static void copy_slot(const fs_tile *from, int slot, real *to) {
    FOR_ROWS (i, from)
        v_store(to + i, get(from, slot, i), LANES);
}

static void stream_rows(const fs_op *op, const fs_tile *tall, ptrdiff_t group) {
    real stats[FS_SLOTS][FS_MAX_GROUP + FS_MAX_LANES] __attribute__((aligned(VECTOR_BYTES)));
    const fs_stage *tops = op->stages, *sums = tops + 1, *results = tops + 2;
    fs_tile t = *tall, before = t;
    bool has_tops = false;
    t.stats = before.stats = (fs_lines){stats, FS_MAX_GROUP + FS_MAX_LANES};
    before.rows = 0;
    for (ptrdiff_t first = 0; first < tall->rows; first += group) {
        t.rows = MIN(group, tall->rows - first);
        t.x = later_lines(tall->x, first), t.out = later_lines(tall->out, first);
        t.ahead[0] = fs_shifted(view_of(t.x), 2 * group, 0);
        t.ahead[1] = t.out.data ? view_of(t.out) : t.ahead[0];
        if (has_tops)
            copy_slot(&t, NEXT_TOP, slot_line(&t, TOP));
        else
            tops->sweep(&t);
        tops->finish(&t);
        has_tops = false;
        if (before.rows == t.rows && !any_anchored(&t)) {
            fs_tile all = t;
            has_tops = first + 2 * group <= tall->rows;
            all.y = later_lines(t.x, has_tops ? group : 0);
            all.out = before.out, all.kept = op->keeps ? t.kept : before.x;
            op->overlapped(&all);
        } else {
            if (before.rows && results->sweep)
                results->sweep(&before);
            sums->sweep(&t);
        }
        sums->finish(&t);
        copy_slot(&t, FS_RESULT, slot_line(tall, FS_RESULT) + first);
        copy_slot(&t, FS_EXTRA, slot_line(tall, FS_EXTRA) + first);
        before.rows = t.rows, before.x = t.x, before.out = t.out;
    }
    if (results->sweep)
        results->sweep(&before);
}
