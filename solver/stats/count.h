/* count.h: addition that stops at INT64_MAX, the most that a database column holds. */
#ifndef CAL_COUNT_H
#define CAL_COUNT_H

#include <stdint.h>

/* Neither count may be past INT64_MAX itself. */
static inline uint64_t cal_count_sum(uint64_t a, uint64_t b)
{
    /* Without a comparison, so that loops over bins vectorize on any processor. */
    return ((a + b) | (0 - ((a + b) >> 63))) & INT64_MAX;
}

#endif
