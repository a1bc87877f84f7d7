/* integer.h: the network as an integer-only device runs it. Floats appear only in building it and
 * in quantizing an image, and every scale and zero point comes from the solution. */
#ifndef FASHION_INTEGER_H
#define FASHION_INTEGER_H

#include <calibrant.h>

#include "network.h"

struct integer_network;

/* For the caller to free(). It keeps no pointer. */
struct integer_network *integer_network_new(const float *parameters,
                                            const struct cal_solution *solution);

/* Returns the likeliest class. */
int integer_network_forward(const struct integer_network *network, const float *image);

#endif
