#include "solver/apply/rewrite.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "solver/base/array.h"

/* With x = scale * x' + shift, W x + b is (W scale) x' + (W shift + b). */
static void fold(struct cal_tile *tile)
{
    const struct cal_matrix *m = tile->matrix;
    const struct cal_layer *layer = m->layer;
    const struct cal_indices *rows = m->rows + tile->first;
    const size_t n = tile->n;
    float out_scales[CAL_TILE_ROWS];
    for (size_t r = 0; r < n; r++) {
        out_scales[r] = cal_float_at(layer->out_scales, rows[r].channel, 1);
        tile->bias[r] = (double)cal_float_at(layer->bias, rows[r].channel, 0) -
                        cal_float_at(layer->out_shifts, rows[r].channel, 0);
    }
    for (size_t c = 0; c < m->n_columns; c++) {
        float *restrict values = tile->values + c * n;
        size_t channel = cal_tile_channel(tile, c);
        double shift = cal_float_at(layer->reading.shifts, channel, 0);
        float scale = cal_float_at(layer->reading.scales, channel, 1);
        if (shift != 0)
            for (size_t r = 0; r < n; r++)
                tile->bias[r] += shift * values[r];
        if (scale != 1 || layer->out_scales.n)
            for (size_t r = 0; r < n; r++)
                values[r] = values[r] * scale / out_scales[r];
    }
    for (size_t r = 0; r < n; r++)
        tile->bias[r] /= out_scales[r];
}

CAL_WIDE static bool rewrite(struct cal_tile *tile)
{
    const struct cal_matrix *m = tile->matrix;
    fold(tile);
    int finite = 1;
    for (size_t i = 0; i < tile->n * m->n_columns; i++)
        finite &= fabsf(tile->values[i]) <= FLT_MAX;
    struct cal_int_list channels = m->layer->reading.float_channels;
    for (size_t i = 0, n = tile->n * m->n_taps; i < channels.n; i++) {
        float *values = tile->values + (size_t)channels.values[i] * n;
        memcpy(tile->side + i * n, values, n * sizeof *values);
        memset(tile->absorbed + i * n, 0, n * sizeof *values);
        memset(values, 0, n * sizeof *values);
    }
    return finite;
}

bool cal_tile_rewrite(struct cal_tile *tile)
{
    return rewrite(tile);
}

void cal_tile_restore(struct cal_tile *tile)
{
    const struct cal_matrix *m = tile->matrix;
    const struct cal_layer *layer = m->layer;
    const struct cal_indices *rows = m->rows + tile->first;
    for (size_t r = 0; r < tile->n; r++)
        tile->bias[r] = tile->bias[r] * cal_float_at(layer->out_scales, rows[r].channel, 1) +
                        cal_float_at(layer->out_shifts, rows[r].channel, 0);
    for (size_t c = 0, n = tile->n; c < m->n_columns; c++) {
        size_t channel = cal_tile_channel(tile, c);
        ptrdiff_t side = cal_side_column(m, c);
        if (layer->type)
            cal_tile_seek(tile, c);
        for (size_t r = 0; r < n; r++) {
            float value = tile->values[c * n + r];
            if (side >= 0)
                value = tile->side[(size_t)side * n + r] + tile->absorbed[(size_t)side * n + r];
            else if (layer->type)
                value = (tile->codes[c * n + r] - tile->zero_points[r]) * tile->scales[r];
            value *= cal_float_at(layer->out_scales, rows[r].channel, 1);
            tile->values[c * n + r] = value /= cal_float_at(layer->reading.scales, channel, 1);
            if (layer->reading.shifts.n)
                tile->bias[r] -= (double)value * layer->reading.shifts.values[channel];
        }
    }
}

void cal_tile_store_side(const struct cal_tile *tile, float *float_weights)
{
    const struct cal_matrix *m = tile->matrix;
    const struct cal_tensor *weight = &m->layer->weight;
    size_t n_channels = m->layer->reading.float_channels.n, inner = 1;
    for (int d = m->layer->in_axis + 1; d < weight->rank; d++)
        inner *= (size_t)weight->shape[d];
    for (size_t r = 0; n_channels && r < tile->n; r++) {
        size_t dense = m->rows[tile->first + r].dense;
        float *row =
            float_weights + dense / inner / m->n_channels * n_channels * inner + dense % inner;
        for (size_t c = 0; c < n_channels * m->n_taps; c++)
            row[c / m->n_taps * inner + m->columns[c % m->n_taps].dense] =
                tile->side[c * tile->n + r] + tile->absorbed[c * tile->n + r];
    }
}
