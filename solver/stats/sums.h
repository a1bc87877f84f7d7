/* sums.h: sums of counts and of reals that do not depend on the order or grouping of their terms.
 * A real is written in base 2^30, on one grid for all magnitudes. A sum keeps the place of its
 * greatest term's leading digit and the place below, and adds the digits in each as integers,
 * without carrying. Lower digits are dropped, and as they never carried, it does not matter when.
 * So each term loses less than 2^-30 of the greatest. The idea is that of Demmel and Nguyen's
 * reproducible summation. A place holds the digits of 2^32 terms, and past that may wrap. */
#ifndef CAL_SUMS_H
#define CAL_SUMS_H

#include "solver/base/public.h"

/* Counts stop at INT64_MAX, the most that a database column holds. Neither may be past it. */
static inline uint64_t cal_count_sum(uint64_t a, uint64_t b)
{
    /* Without a comparison, so that loops over bins vectorize on any processor. */
    return ((a + b) | (0 - ((a + b) >> 63))) & INT64_MAX;
}

enum { CAL_SUM_PLACES = 32 };

/* Sum i is (high[i] * 2^30 + low[i]) * 2^(30 * place[i] - 360), so zeros are 0. A digit d is held
 * as 2d, or as -2d - 1 if it is negative, which keeps small ones short in a message. */
struct cal_sums {
    uint64_t *place, *high, *low; /* below CAL_SUM_PLACES, and below 2^63 */
};

/* Whether a sum can hold a term. All that come of float32 values fit. */
static inline bool cal_sums_can_hold(double term)
{
    return -0x1p600 < term && term < 0x1p600;
}

/* Adds a term to each of `n` sums. */
void cal_sums_add(struct cal_sums sums, const double *terms, size_t n);

/* Adds each of `other`, which may be `sums` itself. */
void cal_sums_merge(struct cal_sums sums, struct cal_sums other, size_t n);

double cal_sums_value(struct cal_sums sums, size_t index);

#endif
