// Probit row kernels: the probabilities of all classes, and the loss with its derivatives.

#define LOWEST_OUTPUT -1e150 // below this, the square overflows and the probability is 0

// Moves the maximum to 0 and divides by sigma. False if the row has no distribution.
static bool standardise(real *o, ptrdiff_t q, real rate) {
    real top = -INF;
    bool valid = true;
    for (ptrdiff_t j = 0; j < q; j++)
        top = MAX(o[j], top);
    for (ptrdiff_t j = 0; j < q; j++) {
        o[j] = (o[j] / 2 - top / 2) * (2 * rate); // The whole difference could overflow.
        valid &= o[j] == o[j];
    }
    return valid;
}

// With two classes, p_j = Phi((o_j - o_other) / sqrt 2). Lane j holds class j.
INLINE normal two_classes(const real *o) {
    real margin = MAX(LOWEST_OUTPUT, MIN(-LOWEST_OUTPUT, o[0] - o[1])) / SQRT2;
    return normal_at((vec){margin, -margin});
}

// Never inlined: a grid in each frame of the recursion below could overflow the stack.
__attribute__((noinline)) static void integrate_range(window w, const real *o, ptrdiff_t q,
                                                      real low, real high, real *out) {
    grid g;
    vec share[MAX_NODES / LANES];
    lay_grid(&g, w, o, q, -1);
    for (ptrdiff_t j = 0; j < q; j++)
        if (o[j] >= low && o[j] <= high)
            out[j] = integrate(&g, o, j, true, share);
}

// log p of the classes with outputs in [low, high]. They share one grid where their windows are
// close, which makes the cost linear in the classes.
static void log_probit_range(const real *o, ptrdiff_t q, real low, real high, real *out) {
    ptrdiff_t least = -1, most = -1;
    for (ptrdiff_t j = 0; j < q; j++)
        if (o[j] >= low && o[j] <= high) {
            least = least < 0 || o[j] < o[least] ? j : least;
            most = most < 0 || o[j] > o[most] ? j : most;
        }
    // The lowest class has the leftmost and narrowest window, and the highest the rightmost.
    // No integrand exceeds phi(z), and the top class has p >= 1 / q, which bounds its window.
    real end =
        o[most] == 0 ? 6.7 + 0.15 * (64 - __builtin_clzll(q)) : find_window(o, q, most, INF).to;
    window w = find_window(o, q, least, end);
    real middle = o[least] / 2 + o[most] / 2;
    if (nodes_in(w) > MAX_NODES && o[least] < middle && middle < o[most]) {
        log_probit_range(o, q, o[least], middle, out);
        log_probit_range(o, q, middle, o[most], out);
        return;
    }
    integrate_range(w, o, q, low, high, out);
}

static void log_probit_row(const real *o, ptrdiff_t q, real *out) {
    if (q == 2)
        v_store(out, two_classes(o).log_cdf, 2);
    else
        log_probit_range(o, q, LOWEST_OUTPUT, 0, out);
    ptrdiff_t top = 0;
    for (ptrdiff_t j = 0; j < q; j++) {
        out[j] = o[j] < LOWEST_OUTPUT ? -INF : out[j];
        top = o[j] == 0 ? j : top;
    }
    // A confident class is known best from the others.
    if (q != 2 && out[top] > -0.5) {
        vec rest = splat(0);
        out[top] = -INF;
        for (ptrdiff_t j = 0; j < q; j += LANES)
            rest +=
                v_keep(v_first_lanes(MIN(LANES, q - j)), v_exp(v_load(out + j, MIN(LANES, q - j))));
        out[top] = v_log1p(splat(-v_sum(rest)))[0];
    }
}

static void log_probit_sweep(const fs_tile *t) {
    for (ptrdiff_t i = 0; i < t->rows; i++) {
        bool valid = standardise(line_of(t->x, i), t->classes, t->options->rate);
        if (valid)
            log_probit_row(line_of(t->x, i), t->classes, line_of(t->out, i));
        for (ptrdiff_t j = 0; !valid && j < t->classes; j++)
            line_of(t->out, i)[j] = NOT_A_NUMBER;
        slot_line(t, FS_RESULT)[i] = valid ? 0 : NOT_A_NUMBER;
    }
}

static void probit_sweep(const fs_tile *t) {
    log_probit_sweep(t);
    for (ptrdiff_t i = 0; i < t->rows; i++)
        exp_array(t->classes, line_of(t->out, i), line_of(t->out, i));
}

#define SMALL_LOSS 0.01 // Below this, the error of p itself would show in -log p.

// Lays a grid for class k, and returns -log p_k, with the share of each node in p_k.
static real label_loss(grid *g, const real *o, ptrdiff_t q, ptrdiff_t k, vec *share) {
    lay_grid(g, with_lower_tail(find_window(o, q, k, INF), o, q, k), o, q, k);
    const real loss = -integrate(g, o, k, false, share);
    return loss < SMALL_LOSS ? -v_log1p(splat(-integrate_complement(g)))[0] : loss;
}

// Returns -log p_k, and adds `weight` times its gradient, or times its Hessian's diagonal, to out.
// Both are moments of the ratios r_l = phi / Phi (z - o_l) under the nodes' shares.
INLINE real add_label(const real *o, ptrdiff_t q, ptrdiff_t k, real weight, real *out,
                      bool second) {
    if (q == 2) {
        normal at = two_classes(o);
        out[k] += weight * (second ? at.bend[k] / 2 : -at.ratio[k] / SQRT2);
        out[1 - k] += weight * (second ? at.bend[k] / 2 : at.ratio[k] / SQRT2);
        return -at.log_cdf[k];
    }
    grid g;
    vec share[MAX_NODES / LANES], z_sum = splat(0);
    const real loss = label_loss(&g, o, q, k, share);
    for (int n = 0; second && n < g.vectors; n++)
        z_sum += share[n] * g.z[n];
    real z_mean = v_sum(z_sum);
    for (ptrdiff_t l = 0; l < q; l++) {
        if (l == k)
            continue;
        vec ratio = splat(0), own = splat(0), cross = splat(0);
        for (int n = 0; n < g.vectors; n++) {
            normal at = normal_at(g.z[n] - o[l]);
            ratio += share[n] * at.ratio;
            own += share[n] * (at.bend - at.ratio * at.ratio);
            cross += share[n] * at.ratio * (z_mean - g.z[n]);
        }
        real mean = v_sum(ratio);
        out[l] += weight * (second ? MAX(0, v_sum(own) + mean * mean) : mean);
        out[k] += weight * (second ? MAX(0, v_sum(cross)) : -mean);
    }
    return loss;
}

// Replaces a Hessian's diagonal by the vector a of curvature.h that has the same diagonal.
// That is the Hessian itself up to three classes, and close to it beyond.
static void match_diagonal(real *d, ptrdiff_t q) {
    ptrdiff_t top = 0;
    for (ptrdiff_t j = 0; j < q; j++)
        top = d[j] > d[top] ? j : top;
    real largest = d[top], share = 0.5, rest = 0; // share: the part of sum(a) outside the top class
    if (!(largest > REAL_MIN))
        return;
    if (q == 2) {
        d[0] = d[1] = 2 * largest;
        return;
    }
    d[top] = 0;
    const int rounds = 12;
    for (int round = 0; round <= rounds; round++) { // bisection
        vec sum = splat(0);
        for (ptrdiff_t j = 0; j < q; j += LANES) {
            vec x = v_load(d + j, MIN(LANES, q - j));
            vec a =
                2 * x / (1 + v_sqrt(v_max(splat(0), 1 - x * (4 * share * (1 - share) / largest))));
            sum += a;
            if (round == rounds)
                v_store(d + j, a, MIN(LANES, q - j));
        }
        rest = v_sum(sum);
        if (round < rounds)
            share += (rest * (1 - share) > largest ? 0.25 : -0.25) / (1 << round);
    }
    d[top] = rest * (1 - share) / share;
}

INLINE void probit_loss(const fs_tile *t, bool second) {
    const real rate = t->options->rate;
    for (ptrdiff_t i = 0, q = t->classes; i < t->rows; i++) {
        real *o = line_of(t->x, i), *out = line_of(t->out, i), weight = slot_line(t, WEIGHT)[i];
        real loss = standardise(o, q, rate) ? 0 : NOT_A_NUMBER;
        __builtin_memset(out, 0, q * SIZE);
        for (ptrdiff_t k = 0; k < q && loss == loss; k++) {
            real mass = weight * (t->y.data ? line_of(t->y, i)[k] : (word)k == label_of(t, i));
            if (mass > 0)
                loss += mass * add_label(o, q, k, mass * rate * (second ? rate : 1), out, second);
        }
        if (second)
            match_diagonal(out, q);
        slot_line(t, FS_RESULT)[i] = loss;
    }
}
static void probit_gradient_sweep(const fs_tile *t) { probit_loss(t, false); }
static void probit_curvature_sweep(const fs_tile *t) { probit_loss(t, true); }

#define QUADRATURE(sweep) {{{sweep}}, 1, .whole_rows = true, .cost = 400}
#define PROBIT_OP QUADRATURE(probit_sweep)
#define LOG_PROBIT_OP QUADRATURE(log_probit_sweep)
#define PROBIT_GRAD_OP QUADRATURE(probit_gradient_sweep)
#define PROBIT_CURVATURE_OP QUADRATURE(probit_curvature_sweep)
