// What the C kernels offer to Cython: one table of functions per ISA and float type.
// The kernels never allocate, start threads or check their arguments.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "operations.h"

enum fs_type { FS_F32, FS_F64, FS_F16, FS_BF16, FS_BOOL, FS_I32, FS_I64 };

// Any strided matrix: element j of line i is at data + i * line + j * step. No data means absent.
typedef struct {
    char *data;
    ptrdiff_t line, step;
    int type;
} fs_view;

static inline ptrdiff_t fs_size_of(int float_type) {
    return float_type == FS_F64 ? 8 : float_type == FS_F32 ? 4 : 2;
}

static inline fs_view fs_flipped(fs_view v) { return (fs_view){v.data, v.step, v.line, v.type}; }

static inline fs_view fs_shifted(fs_view v, ptrdiff_t i, ptrdiff_t j) {
    return (fs_view){v.data ? v.data + i * v.line + j * v.step : NULL, v.line, v.step, v.type};
}

// Contiguous lines of the table's own float type, `pitch` elements apart.
typedef struct {
    void *data;
    ptrdiff_t pitch;
} fs_lines;

// A conversion between a view and lines. Entries whose `mask` is false become `fill`, and
// `centre` (float64) is subtracted before anything is rounded.
typedef struct {
    ptrdiff_t lines, length;
    fs_view array, mask, centre;
    double fill;
} fs_copy;

typedef struct {
    double rate; // 1 / temperature, or 1 / sigma
    double logit_rate,
        logit_rate_rest;      // Their sum multiplies the logits before a bias is added: see bias.h.
    double scale;             // multiplies the row weights, or an entropy
    double limit;             // of the changes that the curvature product follows
    double smoothing;         // label smoothing
    double cap;               // of the logits, or 0 for none: see cap.h
    double z_loss;            // multiplies the square of a row's logsumexp
    double class_total;       // the sum of the class weights
    const void *class_weight; // of the table's type, or NULL
    int64_t classes, ignore_index;
} fs_options;

// A tile has FS_SLOTS numbers per row, for maxima, sums and factors. These two are its results.
enum { FS_RESULT, FS_EXTRA, FS_SLOTS = 18 };
enum { FS_MAX_TERMS = 6 }; // sums or maxima of one stage
enum { FS_MAX_LANES = 16, FS_MAX_TRANSPOSE = 16, FS_MAX_GROUP = 128 };

// A cache-sized piece of the batch: some rows, and all or some of their classes.
typedef struct {
    ptrdiff_t rows, classes, first_class;
    bool across;    // lines are classes and each lane holds a row; otherwise lines are rows
    bool recentred; // x holds biased logits less each row's origin
    int type;       // of x, y and out: the table's own, unless the operation `takes_halves`
    fs_lines x, y, out;
    fs_lines kept;    // exponentials, from the stage that sums them to the one that scales them
    fs_lines stats;   // one line per slot, padded to whole vectors
    fs_view ahead[2]; // memory to prefetch while the arithmetic runs
    fs_view labels, weights; // one line each
    const fs_options *options;
} fs_tile;

// One pass over a tile, which leaves sums or maxima in `count` slots from `slot`. When rows are
// split over tiles, the caller merges those slots before `finish` turns them into factors.
typedef struct {
    void (*sweep)(const fs_tile *);
    void (*finish)(const fs_tile *);
    int slot, count;
    bool maximum;
} fs_stage;

typedef struct {
    fs_stage stages[3];
    int count;
    bool keeps;                          // uses `kept`
    bool whole_rows;                     // needs private copies of whole rows, one per line
    bool takes_halves;                   // along rows, so that they need no buffers
    int cost;                            // time per element, where softmax is 2
    void (*overlapped)(const fs_tile *); // all the stages in one sweep, or NULL: see stream.h
} fs_op;

// c (m x n) = a (m x k) times b (k x n), added to c if `add`. c has the table's type and one
// contiguous axis. With `upper`, entries below the diagonal of c may be left out.
typedef struct {
    ptrdiff_t m, n, k;
    fs_view a, b, c;
    bool add, upper;
    const char *ahead; // memory to prefetch meanwhile
    ptrdiff_t ahead_bytes;
    bool
        rounds; // a and b may be rounded to bfloat16. Any part of c then has the bits of the whole.
} fs_product;

// The same product, as c' = b' a'.
static inline fs_product fs_transposed(fs_product p) {
    return (fs_product){p.n,   p.m,   p.k,     fs_flipped(p.b), fs_flipped(p.a), fs_flipped(p.c),
                        p.add, false, p.ahead, p.ahead_bytes,   p.rounds};
}

enum { FS_PRODUCT_SCRATCH = 640 * 1024 }; // bytes
enum { FS_PROBIT_SCRATCH = 2048 + 64 };   // bytes for each class

// Rows of a CSR matrix.
typedef struct {
    ptrdiff_t rows;
    const char *starts, *columns, *values;
    int index_type, value_type;
    int task, tasks; // If there are any, a backward product adds to this task's columns only.
} fs_sparse;

// A dense row of X, with some of its classes and their curvatures.
typedef struct {
    const float *x;
    const char *ahead; // a later row to prefetch, whose entries are `ahead_step` bytes apart
    ptrdiff_t ahead_step, columns, count;
    const int32_t *classes;
    const float *curvatures;
} fs_sketched_row;

// What a backward product makes of the entries of X.
enum fs_entries { FS_PLAIN, FS_SQUARES, FS_MAGNITUDES };

typedef struct {
    double low, high;
} fs_range;

typedef struct {
    bool (*supported)(void); // by this CPU; nothing else here may be called without it
    int type, size, lanes;
    fs_op ops[FS_OPS];
    void (*stream)(const fs_op *, const fs_tile *, ptrdiff_t group);
    void (*load_rows)(const fs_tile *);
    double (*sum_results)(const fs_tile *);
    void (*gather)(const fs_copy *, fs_lines to);
    void (*scatter)(const fs_copy *, fs_lines from);
    void (*add_bias)(const fs_tile *, fs_lines x, fs_view bias, fs_view mask);
    void (*cap)(ptrdiff_t n, double limit, void *x, void *slopes); // in float64 only
    double (*probit_derivatives)(ptrdiff_t classes, const double *outputs, ptrdiff_t label,
                                 double *gradient, double *hessian, void *scratch); // likewise
    bool (*choose_origins)(const fs_tile *);
    ptrdiff_t (*present_classes)(const fs_tile *, fs_view mask);
    void (*fill_classes)(const fs_tile *, ptrdiff_t end, double value);
    ptrdiff_t (*first_above)(ptrdiff_t n, const void *x, double threshold);
    void (*raise_maxima)(ptrdiff_t n, const void *x, ptrdiff_t width, void *maxima);
    double (*threshold_for)(ptrdiff_t count, ptrdiff_t width, void *maxima);
    void (*product)(const fs_product *, void *scratch);
    void (*sparse_forward)(const fs_sparse *, ptrdiff_t width, fs_lines w, fs_lines z);
    void (*sparse_backward)(const fs_sparse *, ptrdiff_t width, fs_lines r, fs_lines g,
                            int entries);
    // These two are in float32 only. `scratch` has a number for each class.
    void (*sketch_product)(const fs_sketched_row *, fs_lines v, fs_lines sums, void *scratch);
    void (*sketch_moments)(const fs_sketched_row *, fs_lines squares, fs_lines sums, void *scratch);
    void (*multiply)(ptrdiff_t n, const void *a, const void *b, void *out);
    void (*add_scaled)(ptrdiff_t n, double a, const void *x, void *y);
    double (*dot)(ptrdiff_t n, const void *x, const void *y);
    bool (*cholesky)(ptrdiff_t height, ptrdiff_t n, fs_lines u, void *scratch);
    void (*substitute)(ptrdiff_t n, fs_lines u, void *x, bool back);
    void (*magnitudes)(ptrdiff_t n, void *x);
    fs_range (*extremes)(ptrdiff_t lines, ptrdiff_t length, fs_lines x);
    void (*exp)(ptrdiff_t n, const void *x, void *out);
    void (*log)(ptrdiff_t n, const void *x, void *out);
} fs_kernels;
