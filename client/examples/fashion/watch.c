#include "watch.h"

#include "fail.h"

static void observe(struct cal_run *run, int step, const char *name, enum cal_role role,
                    struct cal_tensor tensor)
{
    /* The last axis of a weight or bias is the output channel, and each gets its own scale. */
    const struct cal_observe_options options = {
        .histogram = true, .per_axis = role == CAL_WEIGHT, .axis = -1};
    struct cal_error error;
    uint32_t id;
    check(cal_run_tensor(run, name, role, &id, &error), &error);
    check(cal_run_observe(run, id, step, &tensor, &options, &error), &error);
}

/* One field of each image's activations, as a strided view: nothing is copied. */
static void observe_field(struct cal_run *run, int step, const char *name, const float *first,
                          int n, int width)
{
    const int64_t shape[] = {n, width}, strides[] = {sizeof(struct activations) / sizeof(float), 1};
    observe(run, step, name, CAL_ACTIVATION,
            (struct cal_tensor){first, CAL_F32, 2, shape, strides});
}

void watch_activations(struct cal_run *run, int step, const struct activations *batch, int n)
{
    observe_field(run, step, layers[0].input, batch->image, n, N_PIXELS);
    for (int l = 0; l < N_LAYERS; l++) {
        observe_field(run, step, layers[l].sum, batch->sums[l], n, layers[l].n_out);
        if (layers[l].relu)
            observe_field(run, step, layers[l].output, batch->outputs[l], n, layers[l].n_out);
    }
}

void watch_parameters(struct cal_run *run, int step, const float *parameters)
{
    for (const struct layer *layer = layers; layer < layers + N_LAYERS; layer++) {
        const int64_t shape[] = {layer->n_in, layer->n_out};
        observe(run, step, layer->weight, CAL_WEIGHT,
                (struct cal_tensor){parameters + layer->start, CAL_F32, 2, shape, NULL});
        observe(run, step, layer->bias, CAL_WEIGHT,
                (struct cal_tensor){parameters + bias_start(layer), CAL_F32, 1, shape + 1, NULL});
    }
}
