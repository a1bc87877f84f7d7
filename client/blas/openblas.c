#include "client/blas/openblas.h"

#include <cblas.h>
#include <f77blas.h>
#include <pthread.h>

/* A build without threads hands out its buffers without a lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void gram(int n, int width, const float *x, float *out)
{
    pthread_mutex_lock(&lock);
    cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, width, n, 1, x, width, 0, out, width);
    pthread_mutex_unlock(&lock);
}

static bool cholesky(int width, float *a)
{
    char lower = 'L'; /* LAPACK has the first axis fastest */
    blasint n = width, info = 0;
    pthread_mutex_lock(&lock);
    BLASFUNC(spotrf)(&lower, &n, a, &n, &info);
    pthread_mutex_unlock(&lock);
    return info == 0;
}

static void multiply_add(int m, int n, int k, const float *a, int a_stride, const float *b,
                         float *c)
{
    pthread_mutex_lock(&lock);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, a_stride, b, n, 1, c, n);
    pthread_mutex_unlock(&lock);
}

const struct cal_blas cal_openblas = {gram, cholesky, multiply_add};
