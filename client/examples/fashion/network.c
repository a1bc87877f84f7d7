#include "network.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

enum {
    SECOND_START = (N_PIXELS + 1) * N_FIRST,
    THIRD_START = SECOND_START + (N_FIRST + 1) * N_SECOND,
};

const struct layer layers[N_LAYERS] = {
    {N_PIXELS, N_FIRST, 0, "fc1", "relu1", "image", "fc1.weight", "fc1.bias", "fc1.out",
     "relu1.out"},
    {N_FIRST, N_SECOND, SECOND_START, "fc2", "relu2", "relu1.out", "fc2.weight", "fc2.bias",
     "fc2.out", "relu2.out"},
    {N_SECOND, N_CLASSES, THIRD_START, "fc3", NULL, "relu2.out", "fc3.weight", "fc3.bias", "logits",
     "logits"},
};

void network_init(float *parameters)
{
    unsigned short seed[3] = {1, 2, 3};
    memset(parameters, 0, N_PARAMETERS * sizeof *parameters);
    for (const struct layer *layer = layers; layer < layers + N_LAYERS; layer++)
        for (int i = layer->start; i < bias_start(layer); i++)
            parameters[i] = (float)((2 * erand48(seed) - 1) * sqrt(6.0 / layer->n_in));
}

/* Half of all pixels and Relu outputs are zero, and add nothing. */
static void add_scaled(float *restrict to, const float *restrict from, float factor, int n)
{
    if (factor != 0)
        for (int i = 0; i < n; i++)
            to[i] += factor * from[i];
}

static const float *input_of(const struct activations *a, int l)
{
    return l ? a->outputs[l - 1] : a->image;
}

int network_forward(const float *parameters, struct activations *a)
{
    for (int l = 0; l < N_LAYERS; l++) {
        const struct layer *layer = &layers[l];
        const float *input = input_of(a, l), *weights = parameters + layer->start;
        float *sums = a->sums[l];
        memcpy(sums, parameters + bias_start(layer), layer->n_out * sizeof *sums);
        for (int i = 0; i < layer->n_in; i++)
            add_scaled(sums, weights + i * layer->n_out, input[i], layer->n_out);
        for (int o = 0; o < layer->n_out; o++)
            a->outputs[l][o] = layer->relu && sums[o] < 0 ? 0 : sums[o];
    }
    const float *logits = a->outputs[N_LAYERS - 1];
    int best = 0;
    for (int c = 1; c < N_CLASSES; c++)
        best = logits[c] > logits[best] ? c : best;
    return best;
}

/* Returns the loss, and writes its gradient by each logit. */
static float cross_entropy(const float *logits, int label, float *gradient)
{
    float top = logits[0], total = 0, loss = 0;
    for (int c = 1; c < N_CLASSES; c++)
        top = fmaxf(top, logits[c]);
    for (int c = 0; c < N_CLASSES; c++)
        total += expf(logits[c] - top);
    for (int c = 0; c < N_CLASSES; c++) {
        gradient[c] = expf(logits[c] - top) / total - (c == label);
        if (c == label)
            loss = logf(total) + top - logits[c];
    }
    return loss;
}

float network_backward(const float *parameters, const struct activations *a, int label,
                       float *gradient)
{
    float by_sums[N_LAYERS][MAX_OUT] = {0};
    float loss = cross_entropy(a->outputs[N_LAYERS - 1], label, by_sums[N_LAYERS - 1]);
    for (int l = N_LAYERS - 1; l >= 0; l--) {
        const struct layer *layer = &layers[l];
        const float *input = input_of(a, l);
        add_scaled(gradient + bias_start(layer), by_sums[l], 1, layer->n_out);
        for (int i = 0; i < layer->n_in; i++) {
            int row = layer->start + i * layer->n_out;
            add_scaled(gradient + row, by_sums[l], input[i], layer->n_out);
            if (l > 0 && input[i] > 0)
                for (int o = 0; o < layer->n_out; o++)
                    by_sums[l - 1][i] += parameters[row + o] * by_sums[l][o];
        }
    }
    return loss;
}

char *network_graph(void)
{
    char *json = NULL;
    size_t size;
    FILE *out = allocated(open_memstream(&json, &size));
    fprintf(out, "{\"inputs\": [\"%s\"], \"outputs\": [\"%s\"], \"tensors\": {\"%s\": {}",
            layers[0].input, layers[N_LAYERS - 1].output, layers[0].input);
    for (const struct layer *l = layers; l < layers + N_LAYERS; l++) {
        fprintf(out, ", \"%s\": {\"shape\": [%d, %d]}, \"%s\": {\"shape\": [%d]}, \"%s\": {}",
                l->weight, l->n_in, l->n_out, l->bias, l->n_out, l->sum);
        if (l->relu)
            fprintf(out, ", \"%s\": {}", l->output);
    }
    fputs("}, \"ops\": [", out);
    for (const struct layer *l = layers; l < layers + N_LAYERS; l++) {
        fprintf(out,
                "{\"op\": \"Gemm\", \"name\": \"%s\", \"inputs\": [\"%s\", \"%s\", \"%s\"], "
                "\"outputs\": [\"%s\"]}",
                l->gemm, l->input, l->weight, l->bias, l->sum);
        if (l->relu)
            fprintf(out,
                    ", {\"op\": \"Relu\", \"name\": \"%s\", \"inputs\": [\"%s\"], "
                    "\"outputs\": [\"%s\"]}, ",
                    l->relu, l->sum, l->output);
    }
    fputs("]}", out);
    fclose(out);
    return allocated(json);
}
