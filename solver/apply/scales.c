#include "solver/apply/scales.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "solver/apply/bias.h"
#include "solver/apply/factors.h"
#include "solver/base/array.h"
#include "solver/types/floats.h"

/* The search puts the greatest weight this many quarters of a step past the last code. */
enum { LEAST_QUARTERS = -4, MOST_QUARTERS = 16 };
/* With more bits and more weights under a scale than these, it gains next to nothing. */
enum { SEARCHED_BITS = 6, SEARCHED_WEIGHTS = 64 };

/* The end of the adjacent columns that have the scales of `first`. */
static size_t run_end(const struct cal_matrix *m, size_t first)
{
    size_t end = first + 1;
    while (end < m->n_columns && m->columns[end].scale == m->columns[first].scale)
        end++;
    return end;
}

static double *scale_at(const struct cal_tile *tile, double *scales, size_t r, size_t column)
{
    const struct cal_matrix *m = tile->matrix;
    return &scales[m->rows[tile->first + r].scale + m->columns[column].scale];
}

bool cal_scales_are_shared(const struct cal_matrix *m)
{
    size_t n_runs = 0;
    for (size_t c = 0; c < m->n_columns; c = run_end(m, c))
        n_runs++;
    return m->type->n != m->n_rows * n_runs;
}

CAL_WIDE static void widen_run(const struct cal_tile *tile, size_t first, size_t end,
                               double *scales)
{
    const struct cal_matrix *m = tile->matrix;
    const size_t n = tile->n;
    float least[CAL_TILE_ROWS], greatest[CAL_TILE_ROWS], pairs[CAL_TILE_ROWS];
    for (size_t r = 0; r < n; r++)
        least[r] = greatest[r] = pairs[r] = 0;
    for (size_t c = first; c < end; c++) {
        const float *values = tile->values + c * n;
        for (size_t r = 0; r < n; r++) {
            least[r] = CAL_MIN(least[r], values[r]);
            greatest[r] = CAL_MAX(greatest[r], values[r]);
        }
        if (m->partners && m->partners[c] != c) {
            const float *others = tile->values + m->partners[c] * n;
            for (size_t r = 0; r < n; r++)
                pairs[r] = CAL_MAX(pairs[r], fabsf(values[r] + others[r]));
        }
    }
    const struct cal_type *type = m->type;
    double low = cal_storage_least(type->storage) - (double)type->zero_points[0];
    double high = cal_storage_greatest(type->storage) - (double)type->zero_points[0];
    for (size_t r = 0; r < n; r++) {
        double *scale = scale_at(tile, scales, r, first);
        double needed = CAL_MAX(least[r] / low, greatest[r] / high);
        *scale = CAL_MAX(*scale, CAL_MAX(needed, pairs[r] / CAL_PAIR_LIMIT));
    }
}

void cal_scales_widen(struct cal_tile *tile, double *scales)
{
    const struct cal_matrix *m = tile->matrix;
    for (size_t first = 0, end; first < m->n_columns; first = end)
        widen_run(tile, first, end = run_end(m, first), scales);
    cal_bias_find_least_scales(tile);
    for (size_t r = 0; r < tile->n; r++) {
        double *scale = scale_at(tile, scales, r, 0);
        *scale = CAL_MAX(*scale, tile->least_scales[r]);
    }
}

/* A column's squared errors count by its input's variance, where that is known. */
CAL_WIDE static void search_run(const struct cal_tile *tile, size_t first, size_t end,
                                double *scales)
{
    const struct cal_matrix *m = tile->matrix;
    const float *variances = m->layer->rounding != CAL_WEIGHTS_COMPENSATED
                                 ? NULL
                                 : m->layer->inputs->factored->variances;
    const float low =
        (float)(cal_storage_least(m->type->storage) - (double)m->type->zero_points[0]);
    const float high =
        (float)(cal_storage_greatest(m->type->storage) - (double)m->type->zero_points[0]);
    const size_t n = tile->n;
    float inverses[CAL_TILE_ROWS], costs[CAL_TILE_ROWS], best[CAL_TILE_ROWS],
        factors[CAL_TILE_ROWS];
    for (size_t r = 0; r < n; r++) {
        inverses[r] = (float)(1 / CAL_MAX(*scale_at(tile, scales, r, first), FLT_MIN));
        best[r] = INFINITY;
        factors[r] = 1;
    }
    for (int quarters = LEAST_QUARTERS; quarters <= MOST_QUARTERS; quarters++) {
        const float stretch = 1 + (float)quarters / 4 / CAL_MAX(high, 2);
        memset(costs, 0, n * sizeof *costs);
        for (size_t c = first; c < end; c++) {
            const float *values = tile->values + c * n;
            float weight = variances ? variances[tile->group * m->n_columns + c] : 1;
            weight /= stretch * stretch;
            for (size_t r = 0; r < n; r++) {
                float exact = values[r] * inverses[r] * stretch;
                float error = exact - cal_clip(rintf(exact), low, high);
                costs[r] += weight * error * error;
            }
        }
        for (size_t r = 0; r < n; r++) {
            factors[r] = costs[r] < best[r] ? 1 / stretch : factors[r];
            best[r] = CAL_MIN(costs[r], best[r]);
        }
    }
    for (size_t r = 0; r < n; r++) {
        double *scale = scale_at(tile, scales, r, first);
        *scale = CAL_MAX(*scale * factors[r], tile->least_scales[r]);
    }
}

void cal_scales_search(struct cal_tile *tile, double *scales)
{
    const struct cal_matrix *m = tile->matrix;
    /* The search does not see what the pair limit would clip. */
    if (cal_storage_bits(m->type->storage) > SEARCHED_BITS &&
        (m->partners || run_end(m, 0) > SEARCHED_WEIGHTS))
        return;
    for (size_t first = 0, end; first < m->n_columns; first = end)
        search_run(tile, first, end = run_end(m, first), scales);
}

bool cal_scales_settle(struct cal_tile *tile, double *scales)
{
    const struct cal_matrix *m = tile->matrix;
    enum cal_float expressed = m->type->expressed;
    expressed = expressed == CAL_FLOAT_F64 ? CAL_FLOAT_F32 : expressed;
    const struct cal_float_format *format = cal_float_format(expressed);
    double least = CAL_MAX(CAL_MAX(format->least, FLT_MIN), m->layer->least_scale);
    for (size_t first = 0; first < m->n_columns; first = run_end(m, first)) {
        for (size_t r = 0; r < tile->n; r++) {
            /* Any scale holds zeros. */
            double *scale = scale_at(tile, scales, r, first);
            double needed = CAL_MAX(*scale == 0 ? 1 : *scale, least);
            double spacing = fmax(ldexp(2, ilogb(needed) - format->precision), format->least);
            *scale = ceil(needed / spacing) * spacing;
            if (!(*scale <= format->greatest))
                return false;
        }
    }
    return true;
}
