/* outliers.h: finds a few values that stand far apart from the rest.
 * They can hold nearly all of a tensor's power, so its signal-to-noise ratio stays high in a type
 * that rounds every other value to 0. */
#ifndef CAL_OUTLIERS_H
#define CAL_OUTLIERS_H

#include "solver/methods/density.h"

/* No real score is as low as this. A mask is -10,000 or less, but a score added to it may raise it,
 * and bfloat16 rounds it to -9,984. */
#define CAL_SURE_MASK (-9e3F)

/* The edge of the bin past the greatest magnitude that is no outlier; infinity without outliers. */
float cal_outliers_limit(const struct cal_sample *sample);

#endif
