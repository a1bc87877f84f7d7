/* noise.h: predicts what values lose in a type. */
#ifndef CAL_NOISE_H
#define CAL_NOISE_H

#include "solver/methods/density.h"
#include "solver/methods/grid.h"

/* Mean squares of the values, and of their error from rounding and saturation. */
struct cal_noise {
    double signal, noise;
};

struct cal_noise cal_noise_predict(const struct cal_sample *sample, struct cal_storage storage,
                                   struct cal_qparams qparams);

/* The `signal` of any such prediction, which takes far less work than the noise. */
double cal_sample_power(const struct cal_sample *sample);

/* The same as `cal_noise_predict` for only those values of the sample's histogram that are no
 * greater in magnitude than `limit`, which is the edge of a bin. */
struct cal_noise cal_noise_predict_within(const struct cal_sample *sample, float limit,
                                          struct cal_storage storage, struct cal_qparams qparams);

/* The power of a float's rounding errors over that of its values; 0 for an integer. */
double cal_relative_noise(struct cal_storage storage);

/* Sums over the pairs of a type. The values under pair `i` are uniform over `ranges[i]`. */
struct cal_noise cal_noise_predict_pairs(const struct cal_type *type, struct cal_ranges ranges);

/* The ratio of values that are held exactly, which would otherwise be infinite. */
#define CAL_EXACT_DB 200.0

static inline double cal_noise_db(struct cal_noise power)
{
    if (power.noise <= 0 || power.signal <= 0)
        return CAL_EXACT_DB;
    return fmin(10 * log10(power.signal / power.noise), CAL_EXACT_DB);
}

#endif
