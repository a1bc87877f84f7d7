/* watch.h: all that a worker does for calibrant while it trains. */
#ifndef FASHION_WATCH_H
#define FASHION_WATCH_H

#include <calibrant.h>

#include "network.h"

#define RUN_NAME "fashion"

void watch_activations(struct cal_run *run, int step, const struct activations *batch, int n);
void watch_parameters(struct cal_run *run, int step, const float *parameters);

#endif
