// Gather and scatter: between the user's arrays, of any strides and float type, and the contiguous
// lines that the kernels work on.

// One vector's worth of elements, of any type.
typedef union {
    vec registers[2];
    doubles f64;
    floats f32;
    halves f16;
    flags mask;
    char bytes[LANES * 8];
} packet;

INLINE packet load_packet(const char *p, ptrdiff_t step, ptrdiff_t n, ptrdiff_t size) {
    packet v;
    if (step == 2 * size && size == SIZE && IS_WHOLE(n)) {
        vec later = v_load((const real *)p + LANES - 1, LANES);
        v.registers[0] = unzip(v_load((const real *)p, LANES), 0, later, 1);
    } else if (step == 2 * size && size == SIZE && n > 0) {
        ptrdiff_t span = 2 * n - 1;
        vec later = v_load((const real *)p + LANES, MAX(span - LANES, 0));
        v.registers[0] = unzip(v_load((const real *)p, MIN(span, LANES)), 0, later, 0);
    } else if (step != size && size == SIZE && IS_WHOLE(n)) {
#define STRIDED(i) *(const real *)(p + (i) * step)
        v.registers[0] = (vec){EACH_LANE(STRIDED)};
    } else if (step != size) {
        v.registers[0] = v.registers[1] = splat(0);
        for (ptrdiff_t i = 0; i < n; i++)
            __builtin_memcpy(v.bytes + i * size, p + i * step, size);
    } else if (IS_WHOLE(n) && size >= SIZE) { // memcpy may write halves, which stalls the reader.
        UNROLLED (r, size / SIZE)
            v.registers[r] = v_load((const real *)p + r * LANES, LANES);
    } else if (__builtin_constant_p(n)) {
        __builtin_memcpy(v.bytes, p, n * size);
    } else {
        v.registers[0] = v_load_bytes(p, MIN(n * size, VECTOR_BYTES));
        if (size > SIZE)
            v.registers[1] = v_load_bytes(p + VECTOR_BYTES, MAX(n * size - VECTOR_BYTES, 0));
    }
    return v;
}

INLINE void store_packet(char *p, ptrdiff_t step, ptrdiff_t n, ptrdiff_t size, packet v) {
    if (step != size) {
        for (ptrdiff_t i = 0; i < n; i++)
            __builtin_memcpy(p + i * step, v.bytes + i * size, size);
    } else if (IS_WHOLE(n) && size >= SIZE) {
        UNROLLED (r, size / SIZE)
            v_store((real *)p + r * LANES, v.registers[r], LANES);
    } else if (__builtin_constant_p(n)) {
        __builtin_memcpy(p, v.bytes, n * size);
    } else {
        v_store_bytes(p, v.registers[0], MIN(n * size, VECTOR_BYTES));
        if (size > SIZE)
            v_store_bytes(p + VECTOR_BYTES, v.registers[1], MAX(n * size - VECTOR_BYTES, 0));
    }
}

INLINE vec decode(packet v, int type) {
    switch (type) {
    case FS_F64: return __builtin_convertvector(v.f64, vec);
    case FS_F32: return __builtin_convertvector(v.f32, vec);
    case FS_F16: return __builtin_convertvector((floats)v_from_float16(v.f16), vec);
    default: return __builtin_convertvector((floats)(v_widen_halves(v.f16) << 16), vec);
    }
}

INLINE packet encode(vec x, int type) {
    packet v;
    floats single = __builtin_convertvector(x, floats);
    float_bits bits = (float_bits)single, number = (float_bits)(single == single);
    switch (type) {
    case FS_F64: v.f64 = __builtin_convertvector(x, doubles); break;
    case FS_F32: v.f32 = single; break;
    case FS_F16: v.f16 = v_to_float16(single); break;
    default: // to nearest even; rounding would turn some NaNs into numbers
        v.f16 = v_narrow_to_halves((bits + (number & (0x7fff + (bits >> 16 & 1)))) >> 16);
    }
    return v;
}

#define HALF_ACCESS(name, type)                                                                    \
    INLINE vec read_##name(const char *p, ptrdiff_t n) {                                           \
        return decode(load_packet(p, 2, n, 2), type);                                              \
    }                                                                                              \
    INLINE void write_##name(char *p, vec x, ptrdiff_t n) {                                        \
        store_packet(p, 2, n, 2, encode(x, type));                                                 \
    }
HALF_ACCESS(float16, FS_F16)
HALF_ACCESS(bfloat16, FS_BF16)

INLINE char *address(fs_view v, ptrdiff_t i, ptrdiff_t j) {
    return v.data + i * v.line + j * v.step;
}

INLINE real *line_of(fs_lines lines, ptrdiff_t i) { return (real *)lines.data + i * lines.pitch; }

INLINE vec masked(const fs_copy *c, vec x, ptrdiff_t i, ptrdiff_t j, ptrdiff_t n) {
    if (!c->mask.data)
        return x;
    return v_select(v_is_set(load_packet(address(c->mask, i, j), c->mask.step, n, 1).mask), x,
                    splat(c->fill));
}

INLINE vec centred(const fs_copy *c, packet v, ptrdiff_t i, ptrdiff_t j, ptrdiff_t n, int type) {
    if (!c->centre.data || fs_size_of(type) < 4)
        return decode(v, type);
    const char *p = address(c->centre, i, j);
    doubles x = type == FS_F64 ? v.f64 : __builtin_convertvector(v.f32, doubles);
    if (c->centre.step == 0)
        return __builtin_convertvector(x - *(const double *)p, vec);
    return __builtin_convertvector(x - load_packet(p, 8, n, 8).f64, vec);
}

INLINE void copy_vector(const fs_copy *c, real *own, ptrdiff_t i, ptrdiff_t j, ptrdiff_t n,
                        int type, bool out) {
    char *p = address(c->array, i, j);
    if (out) {
        store_packet(p, c->array.step, n, fs_size_of(type),
                     encode(masked(c, v_load(own, n), i, j, n), type));
    } else {
        packet v = load_packet(p, c->array.step, n, fs_size_of(type));
        v_store(own, masked(c, centred(c, v, i, j, n, type), i, j, n), n);
    }
}

// On the way in, a line's last vector overlaps the one before, which is quicker than a partial one.
INLINE void copy_lines(fs_copy c, fs_lines own, int type, bool out) {
    const ptrdiff_t last = c.length - LANES;
    for (ptrdiff_t i = 0; i < c.lines; i++) {
        ptrdiff_t j = 0;
        for (; j <= last; j += LANES)
            copy_vector(&c, line_of(own, i) + j, i, j, LANES, type, out);
        if (j < c.length && last > 0 && !out)
            copy_vector(&c, line_of(own, i) + last, i, last, LANES, type, out);
        else if (j < c.length)
            copy_vector(&c, line_of(own, i) + j, i, j, c.length - j, type, out);
    }
}

// The branches differ only in what the compiler knows, and so can leave out of the loop.
INLINE void copy_typed(fs_copy c, fs_lines own, int type, bool out) {
    fs_copy known = {c.lines, c.length, {c.array.data, c.array.line, fs_size_of(type), type}};
    if (c.array.step != known.array.step ||
        (c.mask.data && (out || c.mask.step != 1 || c.centre.data)))
        copy_lines(c, own, type, out);
    else if (c.mask.data) {
        known.mask = (fs_view){c.mask.data, c.mask.line, 1}, known.fill = c.fill;
        copy_lines(known, own, type, out);
    } else if (!c.centre.data || out)
        copy_lines(known, own, type, out);
    else {
        known.centre = c.centre;
        copy_lines(known, own, type, out);
    }
}

INLINE bool is_one_run(fs_view v, ptrdiff_t length) { return !v.data || v.line == length * v.step; }

INLINE void copy_along(fs_copy c, fs_lines own, bool out) {
    if (own.pitch == c.length && is_one_run(c.array, c.length) && is_one_run(c.mask, c.length) &&
        is_one_run(c.centre, c.length)) {
        c.length *= c.lines;
        c.lines = 1;
    }
    switch (c.array.type) {
    case FS_F32: copy_typed(c, own, FS_F32, out); break;
    case FS_F64: copy_typed(c, own, FS_F64, out); break;
    case FS_F16: copy_typed(c, own, FS_F16, out); break;
    default: copy_typed(c, own, FS_BF16, out);
    }
}

static void gather_along(const fs_copy *c, fs_lines to) { copy_along(*c, to, false); }
static void scatter_along(const fs_copy *c, fs_lines from) { copy_along(*c, from, true); }

// Between `count` records of n fields, a multiple of LANES of them, and n lines.
INLINE void transpose_records(real *records, ptrdiff_t count, fs_lines lines, int n, bool out) {
    for (ptrdiff_t j = 0; j < count; j += LANES, records += n * LANES) {
        vec v[FS_MAX_TRANSPOSE];
        UNROLLED (i, n)
            v[i] = v_load(out ? line_of(lines, i) + j : records + i * LANES, LANES);
        transpose(v, n, out);
        UNROLLED (i, n)
            v_store(out ? records + i * LANES : line_of(lines, i) + j, v[i], LANES);
    }
}

static void transpose_any(real *records, ptrdiff_t count, fs_lines lines, int fields, bool out) {
    if (out)
        WITH_CONSTANT(n, fields, FS_MAX_TRANSPOSE,
                      transpose_records(records, count, lines, n, true))
    else
        WITH_CONSTANT(n, fields, FS_MAX_TRANSPOSE,
                      transpose_records(records, count, lines, n, false))
}

// For an array that runs across our lines. Plain records are transposed where they lie, and
// all else passes through a buffer. Our lines must be padded to whole vectors.
static void copy_across(const fs_copy *c, fs_lines own, bool out) {
    enum { BUFFER = 128 * FS_MAX_TRANSPOSE };
    real buffer[BUFFER] __attribute__((aligned(VECTOR_BYTES)));
    bool plain = c->array.type == REAL_TYPE && !c->mask.data && !c->centre.data &&
                 c->lines <= FS_MAX_TRANSPOSE && c->array.line == SIZE &&
                 c->array.step == c->lines * SIZE;
    ptrdiff_t done = plain ? c->length / LANES * LANES : 0;
    if (done)
        transpose_any((real *)c->array.data, done, own, c->lines, out);
    for (ptrdiff_t j = done; j < c->length; j += BUFFER / FS_MAX_TRANSPOSE)
        for (ptrdiff_t i = 0; i < c->lines; i += FS_MAX_TRANSPOSE) {
            ptrdiff_t count = MIN(BUFFER / FS_MAX_TRANSPOSE, c->length - j),
                      fields = MIN(FS_MAX_TRANSPOSE, c->lines - i);
            fs_copy part = {count,
                            fields,
                            fs_flipped(fs_shifted(c->array, i, j)),
                            fs_flipped(fs_shifted(c->mask, i, j)),
                            fs_flipped(fs_shifted(c->centre, i, j)),
                            c->fill};
            if (!out)
                gather_along(&part, (fs_lines){buffer, fields});
            transpose_any(buffer, count, (fs_lines){line_of(own, i) + j, own.pitch}, fields, out);
            if (out)
                scatter_along(&part, (fs_lines){buffer, fields});
        }
}

INLINE bool runs_across(const fs_copy *c) {
    ptrdiff_t size = fs_size_of(c->array.type);
    // A few fields of each record are quicker to pick out than to transpose.
    if (c->lines <= 4 && c->array.step != c->lines * c->array.line && size == SIZE && !c->mask.data)
        return false;
    return c->lines > 1 && 0 < c->array.line && c->array.line < c->array.step;
}

static void gather(const fs_copy *c, fs_lines to) {
    runs_across(c) ? copy_across(c, to, false) : gather_along(c, to);
}

static void scatter(const fs_copy *c, fs_lines from) {
    runs_across(c) ? copy_across(c, from, true) : scatter_along(c, from);
}
