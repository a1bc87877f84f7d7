/* factor.h: what rounding needs of a layer's Gram matrix H, which is transpose(X) X for inputs X
 * with a row for each token. An error e in a row of weights costs e H transpose(e). */
#ifndef CAL_APPLY_BLOCKS_FACTOR_H
#define CAL_APPLY_BLOCKS_FACTOR_H

#include <stddef.h>
#include <stdint.h>

#include "solver/apply/blas.h"
#include "solver/base/error.h"

/* In `order`, the damped H is `unit` times transpose(V) diagonal(costs) V. It never changes, so
 * any threads may share it. */
struct cal_gram_factor {
    size_t width;
    int block;
    /* Columns, the least important first. Those of one block stay together. */
    uint32_t *order;
    float *v; /* upper triangular, with a diagonal of ones; NULL if H is diagonal */
    float *costs;
    double unit, damping; /* the second is in units of the first */
};

/* `gram` is dense and symmetric, or only its `diagonal`, and the sum over `tokens` rows. It may be
 * singular, or zero. `block` is that of the format, and divides `width`. Fails with CAL_EINVALID
 * for a matrix that is not finite, or no sum of squares. */
int cal_gram_factor_new(const struct cal_blas *blas, const float *gram, bool diagonal, size_t width,
                        double tokens, int block, struct cal_gram_factor **out,
                        struct cal_error *err);
void cal_gram_factor_free(struct cal_gram_factor *factor);

/* Turns each token's squared gradient at a layer's result into its weight in H. Their mean is 1.
 * Fails with CAL_EINVALID unless all are finite and not negative. */
int cal_weigh_tokens(const float *squares, size_t n, float *out, struct cal_error *err);

#endif
