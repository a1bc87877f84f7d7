#include "integer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

/* Multiplies by multiplier / 2^shift, and adds a zero point. */
struct rescale {
    int32_t multiplier, zero_point;
    int shift;
};

struct integer_layer {
    int32_t input_zero_point, sum_zero_point, bias[MAX_OUT];
    struct rescale to_sum[MAX_OUT], to_output;
};

struct integer_network {
    double image_scale;
    struct integer_layer layers[N_LAYERS];
    int8_t weights[N_PARAMETERS]; /* where the float ones stand */
};

static struct rescale rescale_of(double factor, int64_t zero_point)
{
    int exponent;
    double fraction = frexp(factor, &exponent);
    if (exponent > 29)
        errx(1, "a rescale by %g is too large for 32 bits", factor);
    if (exponent < -32) /* any 32-bit value rounds to 0 */
        return (struct rescale){0, (int32_t)zero_point, 1};
    return (struct rescale){(int32_t)lround(ldexp(fraction, 30)), (int32_t)zero_point,
                            30 - exponent};
}

static int8_t rescaled(int32_t value, struct rescale by)
{
    int64_t half = INT64_C(1) << (by.shift - 1);
    int64_t q = (((int64_t)value * by.multiplier + half) >> by.shift) + by.zero_point;
    return (int8_t)(q < INT8_MIN ? INT8_MIN : q > INT8_MAX ? INT8_MAX : q);
}

static int32_t quantized(float value, double scale, int64_t zero_point, double min, double max)
{
    return (int32_t)fmin(fmax(nearbyint(value / scale) + (double)zero_point, min), max);
}

/* Checks that a type has the storage that this arithmetic is written for. */
static const struct cal_selected *stored_as(const struct cal_selected *selected, const char *name,
                                            const char *storage)
{
    if (!selected || !selected->type || !strstr(selected->type, storage))
        errx(1, "the solution does not give %s a type of %s...>", name, storage);
    return selected;
}

static const struct cal_selected *operand(const struct cal_solution *solution, const char *op,
                                          int input, const char *tensor, const char *storage)
{
    const struct cal_selected *use = cal_solution_use(solution, op, input);
    return stored_as(use ? use : cal_solution_tensor(solution, tensor), tensor, storage);
}

static double scale_of(const struct cal_selected *selected, int channel)
{
    return selected->scales[selected->n > 1 ? channel : 0];
}

static void build_layer(struct integer_network *network, int l, const float *parameters,
                        const struct cal_solution *solution)
{
    const struct layer *layer = &layers[l];
    const struct cal_selected *input = operand(solution, layer->gemm, 0, layer->input, "<i8"),
                              *weight = operand(solution, layer->gemm, 1, layer->weight, "<i8"),
                              *bias = operand(solution, layer->gemm, 2, layer->bias, "<i32"),
                              *sum = stored_as(cal_solution_tensor(solution, layer->sum),
                                               layer->sum, "<i8");
    struct integer_layer *out = &network->layers[l];
    out->input_zero_point = (int32_t)input->zero_points[0];
    out->sum_zero_point = (int32_t)sum->zero_points[0];
    if (l == 0)
        network->image_scale = input->scales[0];
    else
        network->layers[l - 1].to_output = rescale_of(
            cal_solution_tensor(solution, layers[l - 1].sum)->scales[0] / input->scales[0],
            input->zero_points[0]);

    for (int o = 0; o < layer->n_out; o++) {
        /* The products and the bias add up only because the solver gave them one scale. */
        out->to_sum[o] = rescale_of(input->scales[0] * scale_of(weight, o) / sum->scales[0],
                                    sum->zero_points[0]);
        out->bias[o] = quantized(parameters[bias_start(layer) + o], scale_of(bias, o), 0,
                                 -INT32_MAX, INT32_MAX);
        for (int i = layer->start + o; i < bias_start(layer); i += layer->n_out) {
            network->weights[i] =
                (int8_t)quantized(parameters[i], scale_of(weight, o), 0, -INT8_MAX, INT8_MAX);
            /* sum((x - z) * w) is sum(x * w) - z * sum(w), and the last part is known now. */
            out->bias[o] -= out->input_zero_point * network->weights[i];
        }
    }
}

struct integer_network *integer_network_new(const float *parameters,
                                            const struct cal_solution *solution)
{
    struct integer_network *network = allocated(calloc(1, sizeof *network));
    for (int l = 0; l < N_LAYERS; l++)
        build_layer(network, l, parameters, solution);
    return network;
}

/* Replaces the layer's input in `values` with its output. */
static void run_layer(const struct integer_network *network, int l, int8_t *values)
{
    const struct layer *layer = &layers[l];
    const struct integer_layer *integer = &network->layers[l];
    int32_t sums[MAX_OUT];
    memcpy(sums, integer->bias, sizeof sums);
    for (int i = 0; i < layer->n_in; i++) {
        const int8_t *row = network->weights + layer->start + i * layer->n_out;
        for (int o = 0; o < layer->n_out; o++)
            sums[o] += values[i] * row[o];
    }
    for (int o = 0; o < layer->n_out; o++) {
        values[o] = rescaled(sums[o], integer->to_sum[o]);
        if (layer->relu) {
            int32_t above_zero = values[o] - integer->sum_zero_point;
            values[o] = rescaled(above_zero > 0 ? above_zero : 0, integer->to_output);
        }
    }
}

int integer_network_forward(const struct integer_network *network, const float *image)
{
    int8_t values[N_PIXELS];
    for (int i = 0; i < N_PIXELS; i++)
        values[i] = (int8_t)quantized(image[i], network->image_scale,
                                      network->layers[0].input_zero_point, INT8_MIN, INT8_MAX);
    for (int l = 0; l < N_LAYERS; l++)
        run_layer(network, l, values);
    int best = 0;
    for (int c = 1; c < N_CLASSES; c++)
        best = values[c] > values[best] ? c : best;
    return best;
}
