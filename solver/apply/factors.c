#include "solver/apply/factors.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/kernels/halves.h"

/* A few rows show likenesses between columns that other rows do not have. So the diagonal gains
 * DAMPING * columns / rows + LEAST_DAMPING times the sum of its mean and OWN_SHARE of itself. */
#define DAMPING 0.5F
#define LEAST_DAMPING 0.002F
#define OWN_SHARE 0.3F

struct ranked {
    float variance;
    uint32_t column;
};

struct work {
    const struct cal_inputs *inputs;
    size_t n_rows;
    float *rows, *gram, *means;
    struct ranked *ranked;
};

static int compare_ranked(const void *a, const void *b)
{
    const struct ranked *x = a, *y = b;
    if (x->variance != y->variance)
        return x->variance < y->variance ? -1 : 1;
    return x->column < y->column ? -1 : 1;
}

/* Reads a block of the sample, less its means and scaled to where no square overflows. */
CAL_WIDE static void centre(const struct work *w, size_t first, size_t width,
                            float *restrict variances)
{
    const size_t n = w->n_rows, stride = w->inputs->n_columns;
    const uint16_t *sample = w->inputs->sample + first;
    float *restrict rows = w->rows, *restrict means = w->means;
    uint16_t peak = 0; /* magnitudes sort as their bits do */
    for (size_t i = 0; i < n; i++)
        for (size_t c = 0; c < width; c++)
            peak = CAL_MAX(peak, (uint16_t)(sample[i * stride + c] & 0x7FFF));
    float factor = 1 / CAL_MAX(((union cal_pun){.bits = (uint32_t)peak << 16}.value), FLT_MIN);
    for (size_t c = 0; c < width; c++)
        means[c] = variances[c] = 0;
    for (size_t i = 0; i < n; i++) {
        for (size_t c = 0; c < width; c++) {
            union cal_pun value = {.bits = (uint32_t)sample[i * stride + c] << 16};
            means[c] += rows[i * width + c] = value.value * factor;
        }
    }
    for (size_t c = 0; c < width; c++)
        means[c] /= (float)n;
    for (size_t i = 0; i < n; i++) {
        for (size_t c = 0; c < width; c++) {
            float value = rows[i * width + c] -= means[c];
            variances[c] += value * value;
        }
    }
}

static bool is_float(const struct cal_inputs *inputs, size_t column)
{
    struct cal_int_list channels = inputs->options.reading.float_channels;
    for (size_t i = 0; i < channels.n; i++)
        if ((size_t)channels.values[i] == column / inputs->n_taps)
            return true;
    return false;
}

/* The columns that vary most are rounded first, while many are left to make up for them. Float
 * channels come last, as they add no error of their own. Gives the others' mean variance, without
 * the top hundredth, where a few outliers would decide it. */
static float rank_columns(const struct work *w, size_t first, size_t width, const float *variances)
{
    size_t n_floats = 0;
    for (size_t c = 0; c < width; c++) {
        bool rounded = !is_float(w->inputs, first + c);
        w->ranked[c] = (struct ranked){rounded ? variances[c] : -1, (uint32_t)c};
        n_floats += !rounded;
    }
    qsort(w->ranked, width, sizeof *w->ranked, compare_ranked);
    float sum = 0;
    for (size_t k = n_floats; k < width - width / 100; k++)
        sum += w->ranked[k].variance;
    return sum / (float)CAL_MAX(width - n_floats, 1);
}

/* `first` counts the columns of all groups. */
CAL_WIDE static bool factor_block(const struct work *w, size_t first, struct cal_factor *block,
                                  float *variances)
{
    const struct cal_inputs *inputs = w->inputs;
    const struct cal_blas *blas = inputs->options.blas;
    const size_t width = block->width;
    float *gram = w->gram, *shares = block->shares;
    centre(w, first, width, variances);
    blas->gram((int)w->n_rows, (int)width, w->rows, gram);
    float mean = rank_columns(w, first, width, variances);
    float damping = DAMPING * (float)width / (float)w->n_rows + LEAST_DAMPING;
    size_t start = first % (inputs->n_columns / (size_t)inputs->options.groups);
    for (size_t k = 0; k < width; k++) {
        size_t c = w->ranked[k].column;
        block->columns[k] = (uint32_t)(start + c);
        for (size_t j = k + 1; j < width; j++) {
            size_t other = w->ranked[j].column;
            shares[k * width + j] = gram[CAL_MIN(c, other) * width + CAL_MAX(c, other)];
        }
        /* The last term serves where no column varies. */
        variances[c] += damping * (mean + OWN_SHARE * variances[c]) + 0x1p-40F;
        shares[k * width + k] = variances[c];
    }
    if (!blas->cholesky((int)width, shares))
        return false;
    for (size_t k = 0; k < width; k++) {
        float inverse = 1 / shares[k * width + k];
        for (size_t j = k + 1; j < width; j++)
            shares[k * width + j] *= inverse;
    }
    return true;
}

static int factor(const struct cal_inputs *inputs, struct cal_arena *arena,
                  struct cal_factors **out, struct cal_error *err)
{
    /* Blocks are about equal, and hold whole channels. */
    const struct cal_inputs_options *o = &inputs->options;
    size_t channels = (size_t)(o->channels / o->groups), n_taps = inputs->n_taps;
    size_t most = CAL_MAX((size_t)o->block / n_taps, 1), n_blocks = (channels + most - 1) / most;
    size_t width = (channels + n_blocks - 1) / n_blocks * n_taps;
    size_t n_all = n_blocks * (size_t)o->groups;
    size_t n_rows = CAL_MIN(inputs->n_rows, (size_t)o->max_rows);
    struct work w = {inputs,
                     n_rows,
                     CAL_NEW(arena, float, n_rows *width),
                     CAL_NEW(arena, float, width *width),
                     CAL_NEW(arena, float, width),
                     CAL_NEW(arena, struct ranked, width)};
    size_t size = sizeof **out + n_all * sizeof *(*out)->blocks +
                  inputs->n_columns * (sizeof(uint32_t) + (width + 1) * sizeof(float));
    struct cal_factors *factors = *out = arena->failed ? NULL : malloc(size);
    if (!factors)
        return CAL_FAIL_NOMEM(err);
    *factors = (struct cal_factors){n_blocks, width, (float *)(factors->blocks + n_all)};
    uint32_t *columns = (uint32_t *)(factors->variances + inputs->n_columns);
    float *shares = (float *)(columns + inputs->n_columns);
    for (size_t b = 0, first = 0; b < n_all; first += factors->blocks[b++].width) {
        size_t n = (channels + b % n_blocks) / n_blocks * n_taps;
        factors->blocks[b] = (struct cal_factor){n, columns + first, shares + first * width};
        if (!factor_block(&w, first, &factors->blocks[b], factors->variances + first))
            return CAL_FAIL(err, CAL_EUNSOLVABLE, "the inputs' Gram matrix has no Cholesky factor");
    }
    return 0;
}

int cal_inputs_factor(struct cal_inputs *inputs, struct cal_error *err)
{
    if (inputs->factored)
        return 0;
    struct cal_arena arena = {0};
    struct cal_factors *factors = NULL;
    int rc = factor(inputs, &arena, &factors, err);
    cal_arena_fini(&arena);
    if (rc)
        free(factors);
    else
        inputs->factored = factors;
    return rc;
}
