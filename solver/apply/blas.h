/* blas.h: the linear algebra that compensation needs. The caller supplies it, so that only a
 * program that compensates links or loads a BLAS. Matrices have their last axis fastest. */
#ifndef CAL_APPLY_BLAS_H
#define CAL_APPLY_BLAS_H

#include <stdbool.h>
#include <stddef.h>

struct cal_blas {
    /* Sets the upper triangle of `gram` to transpose(X) X, where X has `n` rows of `width`. */
    void (*gram)(int n, int width, const float *x, float *gram);
    /* Replaces the upper triangle of A by U, where A = transpose(U) U. Gives false if A is not
     * positive definite. */
    bool (*cholesky)(int width, float *a);
    /* C += A B, where A is `m` by `k` with rows `a_stride` apart, and B is `k` by `n`. */
    void (*multiply_add)(int m, int n, int k, const float *a, int a_stride, const float *b,
                         float *c);
    /* Replaces B, which is `m` by `n`, by X, where transpose(U) X = B. U is upper triangular, with
     * a diagonal of ones. */
    void (*solve)(int m, int n, const float *u, float *b);
    /* How many jobs run at once. Any thread may make any of these calls. */
    size_t (*threads)(void);
    /* Calls `job` once for each index below `n`, and returns when all have ended. */
    void (*each)(size_t n, void (*job)(void *context, size_t index), void *context);
};

#endif
