/* network.h: a perceptron in float. Each layer is a Gemm, and all but the last end in a Relu. */
#ifndef FASHION_NETWORK_H
#define FASHION_NETWORK_H

#include "data.h"

enum {
    N_LAYERS = 3,
    N_FIRST = 96,
    N_SECOND = 48,
    MAX_OUT = N_FIRST,
    N_PARAMETERS = (N_PIXELS + 1) * N_FIRST + (N_FIRST + 1) * N_SECOND + (N_SECOND + 1) * N_CLASSES,
};

/* The parameters are one array. A layer has n_in rows of n_out weights there, then its bias. */
struct layer {
    int n_in, n_out, start;
    const char *gemm, *relu;                          /* ops; the last layer has no Relu */
    const char *input, *weight, *bias, *sum, *output; /* tensors */
};

extern const struct layer layers[N_LAYERS];

static inline int bias_start(const struct layer *layer)
{
    return layer->start + layer->n_in * layer->n_out;
}

/* What one image gives on its way through. */
struct activations {
    float image[N_PIXELS];
    float sums[N_LAYERS][MAX_OUT], outputs[N_LAYERS][MAX_OUT];
};

void network_init(float *parameters);

/* Fills `a` from its image, and returns the likeliest class. */
int network_forward(const float *parameters, struct activations *a);

/* Adds the gradient of the cross-entropy loss to `gradient`, and returns the loss. */
float network_backward(const float *parameters, const struct activations *a, int label,
                       float *gradient);

/* The graph as calibrant takes it, in JSON, for the caller to free. */
char *network_graph(void);

#endif
