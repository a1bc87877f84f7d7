/* train.h: data-parallel training by worker processes, which stream statistics as they go. */
#ifndef FASHION_TRAIN_H
#define FASHION_TRAIN_H

#include "network.h"

/* Writes the trained network to `parameters`. */
void train(const struct data *data, float *parameters);

#endif
