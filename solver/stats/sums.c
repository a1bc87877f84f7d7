#include "solver/stats/sums.h"

#include <math.h>
#include <string.h>

#include "solver/base/array.h"

enum { DIGIT_BITS = 30, LEAST_BIT = -360 };

/* Digits are in two's complement here. */
struct sum {
    int64_t place;
    uint64_t high, low;
};

static inline uint64_t unfold(uint64_t held)
{
    return (held >> 1) ^ (0 - (held & 1));
}

static inline uint64_t fold(uint64_t digit)
{
    return ((digit << 1) ^ (0 - (digit >> 62 & 1))) & INT64_MAX;
}

static inline struct sum load(struct cal_sums sums, size_t i)
{
    return (struct sum){(int64_t)sums.place[i], unfold(sums.high[i]), unfold(sums.low[i])};
}

/* In integers, so that the host's float mode has no say. */
static inline struct sum digits_of(double term)
{
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    int32_t above = (int32_t)(bits >> 52 & 0x7FF) - 1023 - LEAST_BIT - DIGIT_BITS;
    uint32_t top = above < 0 ? 0 : (uint32_t)above, place = top / DIGIT_BITS;
    uint64_t shift = 64 - DIGIT_BITS - 1 - (top - place * DIGIT_BITS);
    uint64_t both = above < 0 ? 0 : (bits << 11 | UINT64_C(1) << 63) >> shift;
    uint64_t sign = 0 - (bits >> 63), low = both & ((1U << DIGIT_BITS) - 1);
    return (struct sum){place, (both >> DIGIT_BITS ^ sign) - sign, (low ^ sign) - sign};
}

static inline struct sum raised(struct sum sum, int64_t place)
{
    uint64_t stays = 0 - (uint64_t)(sum.place == place),
             moves = 0 - (uint64_t)(sum.place + 1 == place);
    return (struct sum){place, sum.high & stays, (sum.low & stays) | (sum.high & moves)};
}

static inline void add_to(struct cal_sums sums, size_t i, struct sum more)
{
    struct sum own = load(sums, i);
    int64_t place = CAL_MAX(own.place, more.place);
    own = raised(own, place);
    more = raised(more, place);
    sums.place[i] = (uint64_t)place;
    sums.high[i] = fold(own.high + more.high);
    sums.low[i] = fold(own.low + more.low);
}

CAL_WIDE static void add_each(struct cal_sums sums, const double *terms, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        add_to(sums, i, digits_of(terms[i]));
}

CAL_WIDE static void merge_each(struct cal_sums sums, struct cal_sums other, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        add_to(sums, i, load(other, i));
}

void cal_sums_add(struct cal_sums sums, const double *terms, size_t n)
{
    add_each(sums, terms, n);
}

void cal_sums_merge(struct cal_sums sums, struct cal_sums other, size_t n)
{
    merge_each(sums, other, n);
}

double cal_sums_value(struct cal_sums sums, size_t index)
{
    struct sum sum = load(sums, index);
    /* A solve reads every channel's sums, and ldexp would be most of that. */
    uint64_t bits = (uint64_t)(sum.place * DIGIT_BITS + LEAST_BIT + 1023) << 52;
    double unit;
    memcpy(&unit, &bits, sizeof unit);
    return ((double)(int64_t)sum.high * (1 << DIGIT_BITS) + (double)(int64_t)sum.low) * unit;
}
