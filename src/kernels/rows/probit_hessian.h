// The exact Hessian of probit's loss, for inference. A fit does with the cheaper one in probit.h.
//
// Take moments under the nodes' shares in p_k, of the ratios r_l = phi / Phi (z - o_l) of the other
// classes. The gradient is the mean of r. The Hessian has the mean bend on its diagonal, less the
// covariance of r. Class k's own entries make each row sum to 0.

_Static_assert(FS_PROBIT_SCRATCH >= (MAX_NODES + LANES) * sizeof(real), "scratch");

static real rival_derivatives(const real *o, ptrdiff_t q, ptrdiff_t k, real *gradient,
                              real *hessian, vec (*ratios)[MAX_NODES / LANES]) {
    grid g;
    vec share[MAX_NODES / LANES];
    const real loss = label_loss(&g, o, q, k, share);
    for (ptrdiff_t l = 0; l < q; l++) {
        if (l == k)
            continue;
        vec mean = splat(0), bend = splat(0);
        for (int n = 0; n < g.vectors; n++) {
            normal at = normal_at(g.z[n] - o[l]);
            ratios[l][n] = at.ratio;
            mean += share[n] * at.ratio;
            bend += share[n] * at.bend;
        }
        gradient[l] = v_sum(mean);
        for (int n = 0; n < g.vectors; n++)
            ratios[l][n] -= gradient[l];
        for (ptrdiff_t m = 0; m <= l; m++) {
            vec entry = m == l ? bend : splat(0);
            for (int n = 0; m != k && n < g.vectors; n++)
                entry -= share[n] * ratios[l][n] * ratios[m][n];
            hessian[l * q + m] = hessian[m * q + l] = v_sum(entry);
        }
    }
    return loss;
}

static double probit_derivatives(ptrdiff_t q, const real *outputs, ptrdiff_t k, real *gradient,
                                 real *hessian, void *scratch) {
    real *o = (real *)scratch + q * MAX_NODES, loss;
    __builtin_memcpy(o, outputs, q * SIZE);
    __builtin_memset(hessian, 0, q * q * SIZE);
    standardise(o, q, 1);
    gradient[k] = 0;
    if (q == 2) {
        const normal at = two_classes(o);
        loss = -at.log_cdf[k];
        gradient[1 - k] = at.ratio[k] / SQRT2;
        hessian[(1 - k) * (q + 1)] = at.bend[k] / 2;
    } else {
        loss = rival_derivatives(o, q, k, gradient, hessian, scratch);
    }
    for (ptrdiff_t l = 0; l < q; l++) {
        real sum = 0;
        for (ptrdiff_t m = 0; l != k && m < q; m++)
            sum += hessian[l * q + m];
        if (l != k) {
            hessian[l * q + k] = hessian[k * q + l] = -sum;
            hessian[k * (q + 1)] += sum;
            gradient[k] -= gradient[l];
        }
    }
    return loss;
}
