#include "solver/apply/blocks/factor.h"

#include <math.h>
#include <stdlib.h>

#include "solver/base/array.h"

/* The diagonal is raised by this share of its median: a little always, and more where there are
 * few tokens for each column, whose likenesses other text will not share. The mean would not do, as
 * a few channels can be a thousand times the rest. */
#define LEAST_DAMPING 0.02
#define DAMPING_BY_SCARCITY 2.0
/* And each item by this share of itself, for the rounding errors of the sums. */
#define SLACK 1e-5
enum { TRIES = 6 };

struct ranked {
    double of_block, own;
    uint32_t block, column;
};

static int by_importance(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->block != b->block && a->of_block != b->of_block)
        return a->of_block < b->of_block ? -1 : 1;
    if (a->block == b->block && a->own != b->own)
        return a->own < b->own ? -1 : 1;
    return (a->column < b->column) - (a->column > b->column);
}

/* Sets the order, and as the unit the median of the diagonal's items that are not 0. */
static void rank_columns(const float *gram, struct ranked *ranked, struct cal_gram_factor *factor)
{
    size_t n = factor->width, dead = 0, step = factor->v ? n + 1 : 1;
    for (size_t i = 0; i < n; i++) {
        ranked[i] = (struct ranked){.own = gram[i * step], .column = (uint32_t)i};
        dead += gram[i * step] == 0;
    }
    qsort(ranked, n, sizeof *ranked, by_importance);
    factor->unit = dead < n ? ranked[(dead + n) / 2].own : 1;
    for (size_t i = 0, block = (size_t)factor->block; block && i < n; i++) {
        ranked[i].block = (uint32_t)(ranked[i].column / block);
        for (size_t j = ranked[i].block * block; j < (ranked[i].block + 1) * block; j++)
            ranked[i].of_block += gram[j * step];
    }
    qsort(ranked, n, sizeof *ranked, by_importance);
    for (size_t i = 0; i < n; i++)
        factor->order[i] = ranked[i].column;
}

static bool try_factoring(const struct cal_blas *blas, const float *gram, double slack,
                          struct cal_gram_factor *factor)
{
    size_t n = factor->width;
    double inverse = 1 / factor->unit;
    if (!factor->v) {
        for (size_t i = 0; i < n; i++)
            factor->costs[i] = (float)(gram[factor->order[i]] * inverse + factor->damping);
        return true;
    }
    for (size_t i = 0; i < n; i++) {
        const float *from = gram + factor->order[i] * n;
        float *row = factor->v + i * n;
        for (size_t j = i; j < n; j++)
            row[j] = (float)(from[factor->order[j]] * inverse);
        row[i] = (float)(row[i] * (1 + slack) + factor->damping);
    }
    bool sound = blas->cholesky((int)n, factor->v);
    for (size_t i = 0; sound && i < n; i++) {
        float *row = factor->v + i * n, pivot = row[i];
        factor->costs[i] = pivot * pivot;
        sound = isfinite(factor->costs[i]);
        for (size_t j = i; j < n; j++)
            row[j] /= pivot;
    }
    return sound;
}

static int verify(const float *gram, bool diagonal, size_t width, double tokens, int block,
                  struct cal_error *err)
{
    if (!width || width > INT32_MAX || (block && width % (size_t)block))
        return CAL_FAIL(err, CAL_EINVALID, "rows of %zu values do not split into blocks of %d",
                        width, block);
    if (!(tokens >= 0))
        return CAL_FAIL(err, CAL_EINVALID, "the number of tokens is %g", tokens);
    for (size_t i = 0, length = diagonal ? 1 : width; i < width; i++) {
        const float *row = gram + i * length;
        int finite = row[diagonal ? 0 : i] >= 0;
        for (size_t j = 0; j < length; j++)
            finite &= fabsf(row[j]) < INFINITY;
        if (!finite)
            return CAL_FAIL(err, CAL_EINVALID,
                            "row %zu of the Gram matrix is not finite, or has a negative square",
                            i);
    }
    return 0;
}

int cal_gram_factor_new(const struct cal_blas *blas, const float *gram, bool diagonal, size_t width,
                        double tokens, int block, struct cal_gram_factor **out,
                        struct cal_error *err)
{
    int rc = verify(gram, diagonal, width, tokens, block, err);
    if (rc)
        return rc;
    /* The lower triangle is never touched, so most of its pages take no memory. */
    struct cal_gram_factor *factor =
        calloc(1, sizeof *factor + (diagonal ? 2 : width + 2) * width * sizeof(float));
    struct ranked *ranked = calloc(width, sizeof *ranked);
    bool sound = false;
    if (factor && ranked) {
        float *floats = (float *)(factor + 1);
        *factor =
            (struct cal_gram_factor){width, block, (uint32_t *)floats,
                                     diagonal ? NULL : floats + 2 * width, .costs = floats + width};
        rank_columns(gram, ranked, factor);
        factor->damping = LEAST_DAMPING + DAMPING_BY_SCARCITY * (double)width / fmax(tokens, 1);
        for (int i = 0; !sound && i < TRIES; i++)
            sound = try_factoring(blas, gram, SLACK * pow(10, i), factor);
    }
    if (!sound)
        rc = factor && ranked ? CAL_FAIL(err, CAL_EINVALID, "the Gram matrix is no sum of squares")
                              : CAL_FAIL_NOMEM(err);
    free(ranked);
    if (rc)
        free(factor);
    else
        *out = factor;
    return rc;
}

void cal_gram_factor_free(struct cal_gram_factor *factor)
{
    free(factor);
}

/* By the squares themselves, a few hundred tokens would outweigh ten thousand. Their roots do
 * better on other text. */
int cal_weigh_tokens(const float *squares, size_t n, float *out, struct cal_error *err)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        if (!(squares[i] >= 0 && squares[i] < INFINITY))
            return CAL_FAIL(err, CAL_EINVALID, "the squared gradient of token %zu is %g", i,
                            squares[i]);
        sum += sqrtf(squares[i]);
    }
    for (size_t i = 0; i < n; i++)
        out[i] = sum > 0 ? (float)(sqrtf(squares[i]) * (double)n / sum) : 1;
    return 0;
}
