#include "solver/apply/bias.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "solver/base/array.h"
#include "solver/types/element.h"

/* Leaves room for float32 rounding in the scales, and in a runtime's division by them. */
#define MARGIN (1 - 0x1p-16)

/* The steps that a bias gets in a row of zeros, whose scale matters to nothing else. */
#define DEAD_ROW_STEPS 0x1p16

/* In steps of the bias. */
struct limits {
    double sum, bias;
    double span; /* of the input's codes */
};

static struct limits limits_of(const struct cal_layer *layer)
{
    struct cal_storage input = layer->reading.type->storage, bias = layer->bias_storage;
    double sum = ldexp(1, (layer->accumulator_bits ? layer->accumulator_bits : 64) - 1) - 1;
    return (struct limits){
        sum,
        cal_storage_bits(bias) ? fmin(-cal_storage_least(bias), cal_storage_greatest(bias)) : sum,
        (double)(input.max - input.min)};
}

static float input_scale(const struct cal_layer *layer)
{
    return (float)layer->reading.type->scales[0];
}

/* For each row, the sum of the distances of a tile's `values` from its `middles`. */
CAL_WIDE static void add_up(const struct cal_tile *tile, const float *values, const float *middles,
                            double *restrict totals)
{
    const size_t n = tile->n;
    memset(totals, 0, n * sizeof *totals);
    for (size_t c = 0; c < tile->matrix->n_columns; c++)
        for (size_t r = 0; r < n; r++)
            totals[r] += fabsf(values[c * n + r] - middles[r]);
}

void cal_bias_find_least_scales(struct cal_tile *tile)
{
    static const float zeros[CAL_TILE_ROWS];
    const struct cal_matrix *m = tile->matrix;
    if (!m->sizes->has_integer_sums)
        return;
    struct limits limits = limits_of(m->layer);
    double totals[CAL_TILE_ROWS], room = limits.sum * MARGIN, input = input_scale(m->layer);
    add_up(tile, tile->values, zeros, totals);
    for (size_t r = 0; r < tile->n; r++) {
        /* The nearest code at most doubles a weight. Any rounding seldom adds a whole step. */
        double bias = m->layer->float_bias ? 0 : fabs(tile->bias[r]) / input;
        double products = limits.span * totals[r];
        double least = (bias + 2 * products) / room, steps = limits.span * (double)m->n_columns;
        if (steps < room / 2)
            least = (bias + products) / (room - steps);
        least = fmax(least, bias / (limits.bias * MARGIN));
        if (totals[r] == 0 && m->type->kind == CAL_TYPE_PER_AXIS)
            least = fmax(least, bias / DEAD_ROW_STEPS);
        /* The bias's scale must be a normal float. */
        tile->least_scales[r] = least > 0 ? fmax(least, 2 * FLT_MIN / input) : 0;
    }
}

void cal_bias_find_room(struct cal_tile *tile, double *room)
{
    const struct cal_matrix *m = tile->matrix;
    for (size_t r = 0; r < tile->n; r++)
        room[r] = INFINITY;
    if (!m->sizes->has_integer_sums)
        return;
    struct limits limits = limits_of(m->layer);
    cal_tile_seek(tile, 0);
    add_up(tile, tile->codes, tile->zero_points, room);
    for (size_t r = 0; r < tile->n; r++) {
        double steps = fmin(limits.sum - limits.span * room[r], limits.bias);
        /* A float32 bias and its division are each a little off. */
        room[r] = steps * (1 - 0x1p-22) * (input_scale(m->layer) * tile->scales[r]);
        if (m->layer->float_bias && steps >= 0)
            room[r] = INFINITY;
    }
}

/* Of one column of x': its mean as the product reads it, and what that lacks of the true mean. */
struct mean {
    float read, error;
};

static struct mean mean_of(const struct cal_tile *tile, size_t column)
{
    const struct cal_layer *layer = tile->matrix->layer;
    const struct cal_inputs *inputs = layer->inputs;
    if (inputs) {
        size_t i = tile->group * tile->matrix->n_columns + column;
        double factor = inputs->step / (double)inputs->n_rows;
        return (struct mean){(float)(inputs->sums[i] * factor),
                             (float)(inputs->errors[i] * factor)};
    }
    const struct cal_reading *reading = &layer->reading;
    size_t channel = cal_tile_channel(tile, column);
    float mean = (layer->means.values[channel] - cal_float_at(reading->shifts, channel, 0)) /
                 cal_float_at(reading->scales, channel, 1);
    /* A tap of a transposed convolution reaches one output in each stride. */
    for (size_t d = 0; reading->transposed && d < reading->strides.n; d++)
        mean /= (float)reading->strides.values[d];
    return (struct mean){mean, 0};
}

/* The mean of W x - Q x^ is (W - Q) mean(x^) + W mean(x - x^), in which nothing large cancels. */
CAL_WIDE static void find_corrections(struct cal_tile *tile, float *restrict corrections)
{
    const size_t n = tile->n;
    memset(corrections, 0, n * sizeof *corrections);
    for (size_t c = 0; c < tile->matrix->n_columns; c++) {
        const float *values = tile->values + c * n, *codes = tile->codes + c * n;
        const struct mean mean = mean_of(tile, c);
        ptrdiff_t side = cal_side_column(tile->matrix, c);
        cal_tile_seek(tile, c);
        for (size_t r = 0; r < n; r++) {
            float error = values[r] - (codes[r] - tile->zero_points[r]) * tile->scales[r];
            corrections[r] += error * mean.read + values[r] * mean.error;
        }
        for (size_t r = 0; side >= 0 && r < n; r++)
            corrections[r] -= tile->absorbed[(size_t)side * n + r] * mean.read;
    }
}

void cal_bias_correct(struct cal_tile *tile, const double *room)
{
    float corrections[CAL_TILE_ROWS];
    find_corrections(tile, corrections);
    for (size_t r = 0; r < tile->n; r++)
        tile->bias[r] = CAL_MAX(CAL_MIN(tile->bias[r] + corrections[r], room[r]), -room[r]);
}

void cal_bias_quantize(struct cal_tile *tile, void *codes, float *scales)
{
    const struct cal_matrix *m = tile->matrix;
    cal_tile_seek(tile, 0);
    for (size_t r = 0; r < tile->n; r++) {
        size_t channel = m->rows[tile->first + r].channel;
        float scale = input_scale(m->layer) * tile->scales[r];
        scales[channel % m->sizes->n_bias_scales] = scale;
        cal_integer_store(cal_storage_size(m->layer->bias_storage), codes, channel,
                          tile->bias[r] == 0 ? 0 : llrint(tile->bias[r] / scale));
    }
}
