/* Neighbouring inputs are alike, so the sum of a kernel's errors is most of what reaches the
 * output. Balancing it is the kernel stage of SQuant (Guo et al., ICLR 2022). */
#include "solver/apply/round.h"

#include <math.h>
#include <string.h>

#include "solver/base/array.h"

/* A column's codes before they are rounded. */
static void find_exact(struct cal_tile *tile, size_t column, float *exact)
{
    struct cal_storage storage = tile->matrix->type->storage;
    const float *values = tile->values + column * tile->n;
    cal_tile_seek(tile, column);
    for (size_t r = 0; r < tile->n; r++)
        exact[r] =
            cal_clip(values[r] / tile->scales[r] + tile->zero_points[r],
                     (float)cal_storage_least(storage), (float)cal_storage_greatest(storage));
}

/* A pair past the limit moves to the nearest codes on it. */
static void limit_pair(struct cal_tile *tile, size_t column, size_t partner)
{
    float *a = tile->codes + column * tile->n, *b = tile->codes + partner * tile->n;
    int past = 0;
    for (size_t r = 0; r < tile->n; r++)
        past |= fabsf(a[r] + b[r]) > CAL_PAIR_LIMIT;
    if (!past)
        return;
    float exact_a[CAL_TILE_ROWS], exact_b[CAL_TILE_ROWS];
    find_exact(tile, column, exact_a);
    find_exact(tile, partner, exact_b);
    for (size_t r = 0; r < tile->n; r++) {
        float sum = cal_clip(a[r] + b[r], -CAL_PAIR_LIMIT, CAL_PAIR_LIMIT);
        if (sum != a[r] + b[r]) {
            a[r] = rintf((sum + exact_a[r] - exact_b[r]) / 2);
            b[r] = sum - a[r];
        }
    }
}

CAL_WIDE static void round_nearest(struct cal_tile *tile)
{
    const struct cal_matrix *m = tile->matrix;
    const float low = (float)cal_storage_least(m->type->storage),
                high = (float)cal_storage_greatest(m->type->storage);
    const size_t n = tile->n;
    for (size_t c = 0; c < m->n_columns; c++) {
        const float *values = tile->values + c * n;
        float *codes = tile->codes + c * n;
        cal_tile_seek(tile, c);
#pragma omp simd
        for (size_t r = 0; r < n; r++)
            codes[r] =
                cal_clip(rintf(values[r] / tile->scales[r]) + tile->zero_points[r], low, high);
        if (m->partners && m->partners[c] < c)
            limit_pair(tile, c, m->partners[c]);
    }
}

void cal_round_nearest(struct cal_tile *tile)
{
    round_nearest(tile);
}

void cal_round_row_nearest(struct cal_tile *tile, size_t r, float *room)
{
    const struct cal_matrix *m = tile->matrix;
    struct cal_tile row = {
        m, tile->first + r, 1, .values = room, .codes = room + m->n_columns, .sought = SIZE_MAX};
    for (size_t c = 0; c < m->n_columns; c++)
        row.values[c] = tile->values[c * tile->n + r];
    round_nearest(&row);
    for (size_t c = 0; c < m->n_columns; c++)
        tile->codes[c * tile->n + r] = row.codes[c];
    for (size_t c = 0; c < m->layer->reading.float_channels.n * m->n_taps; c++)
        tile->absorbed[c * tile->n + r] = 0;
}

static bool may_move(const struct cal_tile *tile, size_t column, size_t r, float sign)
{
    const size_t *partners = tile->matrix->partners;
    if (!partners || partners[column] == column)
        return true;
    float sum = tile->codes[column * tile->n + r] + tile->codes[partners[column] * tile->n + r];
    return fabsf(sum + sign) <= CAL_PAIR_LIMIT;
}

/* Moves the weight that is nearest to a tie. Gives false if none can move. */
static bool move_one(struct cal_tile *tile, size_t first, size_t r, float sign, float *errors)
{
    size_t n = tile->n, best = SIZE_MAX;
    float greatest = 0;
    for (size_t k = 0; k < tile->matrix->n_taps; k++) {
        float error = may_move(tile, first + k, r, sign) ? sign * errors[k * n + r] : 0;
        best = error > greatest ? k : best;
        greatest = CAL_MAX(error, greatest);
    }
    if (best == SIZE_MAX)
        return false;
    tile->codes[(first + best) * n + r] += sign;
    errors[best * n + r] -= sign;
    return true;
}

CAL_WIDE static void balance_kernels(struct cal_tile *tile, size_t first, float *errors)
{
    const size_t n = tile->n;
    float sums[CAL_TILE_ROWS];
    memset(sums, 0, n * sizeof *sums);
    for (size_t k = 0; k < tile->matrix->n_taps; k++) {
        find_exact(tile, first + k, errors + k * n);
        for (size_t r = 0; r < n; r++) {
            errors[k * n + r] -= tile->codes[(first + k) * n + r];
            sums[r] += errors[k * n + r];
        }
    }
    for (size_t r = 0; r < n; r++) {
        size_t owed = (size_t)fabsf(rintf(sums[r]));
        while (owed && move_one(tile, first, r, copysignf(1, sums[r]), errors))
            owed--;
    }
}

void cal_round_balance(struct cal_tile *tile, float *errors)
{
    const struct cal_matrix *m = tile->matrix;
    /* Steps of several sizes do not cancel. */
    if (m->n_taps < 2 || m->columns[m->n_taps - 1].scale)
        return;
    for (size_t first = 0; first < m->n_columns; first += m->n_taps)
        balance_kernels(tile, first, errors);
}
