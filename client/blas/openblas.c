#include "client/blas/openblas.h"

#include <cblas.h>
#include <f77blas.h>
#include <pthread.h>
#include <string.h>

#include "client/blas/threads.h"
#include "solver/base/array.h"

/* A build without threads hands out its buffers without a lock, and shares nothing else. The
 * linker sends those two calls through here. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
void *__real_blas_memory_alloc(int place), *__wrap_blas_memory_alloc(int place);
void __real_blas_memory_free(void *buffer), __wrap_blas_memory_free(void *buffer);

void *__wrap_blas_memory_alloc(int place)
{
    pthread_mutex_lock(&lock);
    void *buffer = __real_blas_memory_alloc(place);
    pthread_mutex_unlock(&lock);
    return buffer;
}

void __wrap_blas_memory_free(void *buffer)
{
    pthread_mutex_lock(&lock);
    __real_blas_memory_free(buffer);
    pthread_mutex_unlock(&lock);
}

char *__real_getenv(const char *name), *__wrap_getenv(const char *name);

/* Debian 12's OpenBLAS goes by a processor's model number, and gives some that it does not know,
 * such as Raptor Lake and Emerald Rapids, kernels that are 4 to 7 times slower. So where it asks
 * which kernels the user wants, the answer defaults to those for the processor's features. */
char *__wrap_getenv(const char *name)
{
    char *value = __real_getenv(name);
#ifdef __x86_64__
    if (!value && strcmp(name, "OPENBLAS_CORETYPE") == 0) {
        __builtin_cpu_init(); /* it asks before main() */
        if (__builtin_cpu_supports("avx512vl"))
            return "SkylakeX";
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
            return "Haswell";
    }
#endif
    return value;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static void gram(int n, int width, const float *x, float *out)
{
    cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, width, n, 1, x, width, 0, out, width);
}

enum { WHOLE = 1024, BAND = 512 };

/* The rows from `first` on, of which the square on the diagonal has been factored. */
struct band {
    float *a;
    int width, first;
};

static float *item(const struct band *band, int row, int column)
{
    return band->a + (size_t)row * (size_t)band->width + (size_t)column;
}

static void finish_band(void *context, size_t index)
{
    const struct band *b = context;
    int column = b->first + BAND * (int)(index + 1);
    cblas_strsm(CblasRowMajor, CblasLeft, CblasUpper, CblasTrans, CblasNonUnit, BAND,
                CAL_MIN(BAND, b->width - column), 1, item(b, b->first, b->first), b->width,
                item(b, b->first, column), b->width);
}

static void update_band(void *context, size_t index)
{
    const struct band *b = context;
    int row = b->first + BAND * (int)(index + 1), n = CAL_MIN(BAND, b->width - row);
    cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, n, BAND, -1, item(b, b->first, row),
                b->width, 1, item(b, row, row), b->width);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, n, b->width - row - n, BAND, -1,
                item(b, b->first, row), b->width, item(b, b->first, row + n), b->width, 1,
                item(b, row, row + n), b->width);
}

/* LAPACK factors the squares on the diagonal, and the cores share the products between them. */
static bool cholesky(int width, float *a) /* NOLINT(readability-non-const-parameter) */
{
    for (struct band band = {a, width, 0};; band.first += BAND) {
        char lower = 'L'; /* LAPACK has the first axis fastest */
        int left = width - band.first;
        blasint n = left <= WHOLE ? left : BAND, stride = width, info = 0;
        BLASFUNC(spotrf)(&lower, &n, item(&band, band.first, band.first), &stride, &info);
        if (info || n == left)
            return info == 0;
        cal_run_each((size_t)(left - 1) / BAND, finish_band, &band);
        cal_run_each((size_t)(left - 1) / BAND, update_band, &band);
    }
}

static void multiply_add(int m, int n, int k, const float *a, int a_stride, const float *b,
                         float *c)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, a_stride, b, n, 1, c, n);
}

static void solve(int m, int n, const float *u, float *b)
{
    cblas_strsm(CblasRowMajor, CblasLeft, CblasUpper, CblasTrans, CblasUnit, m, n, 1, u, m, b, n);
}

const struct cal_blas cal_openblas = {gram,  cholesky,          multiply_add,
                                      solve, cal_count_threads, cal_run_each};
