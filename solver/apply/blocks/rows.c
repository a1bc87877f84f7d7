#include "solver/apply/blocks/rows.h"

#include <stdlib.h>

/* The diagonal is raised by this share of itself, since other text has other gradients. */
#define DAMPING 0.1

/* Blocks do not meet, so each may have its own unit. With its typical row as that, every block has
 * rows in every strip. */
static void spread_block(const float *block, size_t size, size_t stride, float *to)
{
    double logs = 0, alive = 0;
    for (size_t i = 0; i < size; i++) {
        float own = block[i * CAL_FISHER_BLOCK + i];
        logs += own > 0 ? logf(own) : 0;
        alive += own > 0;
    }
    double inverse = exp(-logs / fmax(alive, 1));
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < size; j++)
            to[i * stride + j] =
                (float)(block[i * CAL_FISHER_BLOCK + j] * inverse * (1 + (i == j) * DAMPING));
}

/* A row's fellows in its strip are not rounded before it, so their targets stand in for them. */
static void share_out(float *v, size_t n, size_t begin, float *shares)
{
    size_t end = begin + CAL_STRIP;
    for (size_t i = end; i-- > begin;) {
        for (size_t j = i + 1; j < end; j++)
            for (size_t k = end; v[i * n + j] != 0 && k < n; k++)
                v[i * n + k] -= v[i * n + j] * v[j * n + k];
        for (size_t k = end; k < n; k++)
            shares[k * CAL_STRIP + i - begin] = v[i * n + k];
    }
}

int cal_plan_rows(const struct cal_blas *blas, const float *fisher, size_t n, uint32_t *order,
                  float *shares, struct cal_error *err)
{
    float *whole = calloc(n * n, sizeof *whole);
    if (!whole)
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < n; i += CAL_FISHER_BLOCK)
        spread_block(fisher + i * CAL_FISHER_BLOCK, CAL_MIN(n - i, CAL_FISHER_BLOCK), n,
                     whole + i * n + i);
    struct cal_gram_factor *factor = NULL;
    int rc = cal_gram_factor_new(blas, whole, false, n, INFINITY, 0, &factor, err);
    free(whole);
    if (rc)
        return rc == CAL_EINVALID ? CAL_FAIL(err, rc, "its Fisher matrix is no sum of squares")
                                  : rc;
    memcpy(order, factor->order, n * sizeof *order);
    for (size_t lane = 0; lane + CAL_STRIP < n; lane += CAL_STRIP)
        share_out(factor->v, n, lane, shares + lane * n);
    cal_gram_factor_free(factor);
    return 0;
}
