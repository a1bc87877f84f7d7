/* lanes.h: plain loops over doubles, which the compiler makes as wide as the processor allows.
 * A model has tens of thousands of channels and bins, and a solve is mostly loops over them. */
#ifndef CAL_LANES_H
#define CAL_LANES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "solver/base/array.h"

enum { CAL_CHUNK = 256 }; /* items that a loop keeps on the stack at a time */

/* A cast of a magnitude below 2^51. Only AVX-512 has the cast itself as a vector instruction. */
static inline double cal_small_to_double(int64_t integer)
{
    uint64_t bits = (uint64_t)integer + UINT64_C(0x4338000000000000);
    double biased;
    memcpy(&biased, &bits, sizeof biased);
    return biased - 0x1.8p52;
}

static inline double cal_count_to_double(uint64_t count)
{
    return cal_small_to_double((int64_t)(count >> 32)) * 0x1p32 +
           cal_small_to_double((int64_t)(count & UINT32_MAX));
}

/* Positive doubles sort as their bits do, and only a minimum of integers vectorizes. */
static inline double cal_least_positive(const double *values, size_t n)
{
    int64_t least = INT64_MAX, bits;
    for (size_t i = 0; i < n; i++) {
        memcpy(&bits, &values[i], sizeof bits);
        least = bits < least ? bits : least;
    }
    double value;
    memcpy(&value, &least, sizeof value);
    return value;
}

/* The same for the greatest of values that are 0 or more. */
static inline double cal_greatest_positive(const double *values, size_t n)
{
    int64_t greatest = 0, bits;
    for (size_t i = 0; i < n; i++) {
        memcpy(&bits, &values[i], sizeof bits);
        greatest = bits > greatest ? bits : greatest;
    }
    double value;
    memcpy(&value, &greatest, sizeof value);
    return value;
}

/* Adds in one order whatever the width of a vector, so that no result depends on the processor. */
static inline double cal_sum(const double *terms, size_t n)
{
    enum { LANES = 8 };
    double lanes[LANES] = {0}, sum = 0;
    size_t whole = n - n % LANES;
    for (size_t i = 0; i < whole; i += LANES) {
#pragma omp simd
        for (size_t k = 0; k < LANES; k++)
            lanes[k] += terms[i + k];
    }
    for (size_t i = whole; i < n; i++)
        sum += terms[i];
    for (size_t k = 0; k < LANES; k++)
        sum += lanes[k];
    return sum;
}

#endif
