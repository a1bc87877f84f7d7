/* This is GPTQ (Frantar et al., ICLR 2023), in a form that needs no inverse. With the Gram matrix
 * written as transpose(U) U, a row's errors e cost |U e|^2. U is upper triangular, so its k-th term
 * holds only the errors from k on. Going from the last column to the first, each code is chosen to
 * bring its own term nearest to 0. The matrix is centred, since the bias takes up the mean. */
#include "solver/apply/compensate.h"

#include <math.h>
#include <string.h>

#include "solver/apply/factors.h"
#include "solver/base/array.h"

/* Columns that make up for each other in plain loops. Between larger runs, BLAS is faster. */
enum { RUN = 16 };

struct job {
    struct cal_tile *tile;
    const struct cal_factor *block;
    /* For each of the block's columns and each row, what it owes so far; once rounded, its error.
     */
    float *errors;
};

static void round_column(struct cal_tile *tile, size_t column, float *restrict owed)
{
    const struct cal_matrix *m = tile->matrix;
    const size_t n = tile->n;
    const float *values = tile->values + column * n;
    float *codes = tile->codes + column * n;
    const float min = (float)cal_storage_least(m->type->storage),
                max = (float)cal_storage_greatest(m->type->storage);
    cal_tile_seek(tile, column);
    ptrdiff_t side = cal_side_column(m, column);
    if (side >= 0) {
        for (size_t r = 0; r < n; r++) {
            codes[r] = tile->zero_points[r];
            tile->absorbed[(size_t)side * n + r] = owed[r];
            owed[r] = -owed[r];
        }
        return;
    }
    /* A partner that is not rounded yet has the code 0, which limits nothing. */
    size_t partner = m->partners ? m->partners[column] : column;
    const float *others = tile->codes + partner * n;
    const float limit = partner == column ? INFINITY : CAL_PAIR_LIMIT;
#pragma omp simd
    for (size_t r = 0; r < n; r++) {
        float scale = tile->scales[r], zero_point = tile->zero_points[r];
        float code = rintf((values[r] + owed[r]) / scale) + zero_point;
        code = cal_clip(cal_clip(code, -limit - others[r], limit - others[r]), min, max);
        codes[r] = code;
        owed[r] = values[r] - (code - zero_point) * scale;
    }
}

CAL_WIDE static void round_run(const struct job *job, size_t first, size_t end)
{
    const size_t n = job->tile->n;
    for (size_t k = end; k-- > first;) {
        float *restrict owed = job->errors + k * n;
        for (size_t j = k + 1; j < end; j++) {
            const float share = job->block->shares[k * job->block->width + j];
            const float *errors = job->errors + j * n;
#pragma omp simd
            for (size_t r = 0; r < n; r++)
                owed[r] += share * errors[r];
        }
        round_column(job->tile, job->block->columns[k], owed);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): it halves the columns
static void round_columns(const struct job *job, size_t first, size_t end)
{
    if (end - first <= RUN) {
        round_run(job, first, end);
        return;
    }
    size_t n = job->tile->n, width = job->block->width;
    size_t middle = first + (end - first + RUN) / 2 / RUN * RUN;
    round_columns(job, middle, end);
    job->tile->matrix->layer->inputs->options.blas->multiply_add(
        (int)(middle - first), (int)n, (int)(end - middle),
        job->block->shares + first * width + middle, (int)width, job->errors + middle * n,
        job->errors + first * n);
    round_columns(job, first, middle);
}

void cal_round_compensated(struct cal_tile *tile, float *errors)
{
    const struct cal_matrix *m = tile->matrix;
    const struct cal_factors *factors = m->layer->inputs->factored;
    memset(tile->codes, 0, tile->n * m->n_columns * sizeof *tile->codes);
    for (size_t b = 0; b < factors->n_blocks; b++) {
        struct job job = {tile, &factors->blocks[tile->group * factors->n_blocks + b], errors};
        memset(errors, 0, tile->n * job.block->width * sizeof *errors);
        round_columns(&job, 0, job.block->width);
    }
}
