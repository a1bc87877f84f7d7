/* levels.h: the nearest level of any storage, and its code, for a strip of values at a time. These
 * are plain loops that vectorize, and give what `cal_storage_code` does. */
#ifndef CAL_APPLY_BLOCKS_LEVELS_H
#define CAL_APPLY_BLOCKS_LEVELS_H

#include <string.h>

#include "solver/base/array.h"
#include "solver/types/floats.h"
#include "solver/types/format.h"

enum { CAL_STRIP = 64, CAL_MOST_LEVELS = 16 };

#define CAL_EACH_LANE(r) _Pragma("omp simd") for (size_t r = 0; r < CAL_STRIP; r++) /* NOLINT */

struct cal_levels {
    float least, greatest;
    /* Adding 1.5 * 2^23 steps to a float, and taking them away, rounds it to a step. That is the
     * greater of `fixed`, and `relative` times the value's leading bit. */
    float fixed, relative;
    int precision, sign; /* of a float's codes; otherwise 0 */
    size_t n;            /* of a table, which rises; otherwise 0 */
    float table[CAL_MOST_LEVELS], middles[CAL_MOST_LEVELS];
};

static inline struct cal_levels cal_levels_of(struct cal_storage storage)
{
    struct cal_levels levels = {(float)cal_storage_least(storage),
                                (float)cal_storage_greatest(storage), 0x1.8p23F,
                                .n = cal_table_size(storage)};
    if (cal_storage_is_float(storage)) {
        const struct cal_float_format *format = cal_float_format(storage.real);
        levels.relative = ldexpf(levels.fixed, 1 - format->precision);
        levels.fixed *= (float)format->least;
        levels.precision = format->precision;
        levels.sign = 1 << (cal_storage_bits(storage) - 1);
    }
    for (size_t i = 0; i < levels.n; i++) {
        levels.greatest = levels.table[i] = (float)cal_storage_level(storage, (int64_t)i);
        levels.middles[i] = i ? (levels.table[i - 1] + levels.table[i]) / 2 : 0;
        levels.least = levels.table[0];
    }
    return levels;
}

static inline int32_t cal_float_bits(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float cal_leading_bit(float value)
{
    int32_t bits = cal_float_bits(value) & 0x7F800000;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

static inline void cal_levels_nearest(const struct cal_levels *levels, const float *restrict x,
                                      float *restrict out)
{
    if (levels->n) {
        CAL_EACH_LANE(r)
        out[r] = levels->least;
        for (size_t i = 1; i < levels->n; i++) {
            const float middle = levels->middles[i], level = levels->table[i];
            CAL_EACH_LANE(r)
            out[r] = x[r] > middle ? level : out[r];
        }
        return;
    }
    const float least = levels->least, greatest = levels->greatest;
    const float fixed = levels->fixed, relative = levels->relative;
    CAL_EACH_LANE(r)
    {
        float value = CAL_MIN(CAL_MAX(x[r], least), greatest);
        float shift = CAL_MAX(cal_leading_bit(value) * relative, fixed);
        out[r] = value + shift - shift;
    }
}

/* `x` holds levels. */
static inline void cal_levels_encode(const struct cal_levels *levels, const float *restrict x,
                                     int32_t *restrict out)
{
    CAL_EACH_LANE(r)
    out[r] = levels->n ? 0 : (int32_t)x[r];
    for (size_t i = 1; i < levels->n; i++) {
        CAL_EACH_LANE(r)
        out[r] += x[r] > levels->middles[i];
    }
    if (!levels->precision)
        return;
    const int one = 1 << (levels->precision - 1), shift = 24 - levels->precision;
    const float least = levels->fixed / 0x1.8p23F, normal = least * (float)one;
    CAL_EACH_LANE(r)
    {
        float size = fabsf(x[r]);
        out[r] = size < normal ? (int32_t)(size / least)
                               : ((cal_float_bits(size) - cal_float_bits(normal)) >> shift) + one;
        out[r] |= x[r] < 0 ? levels->sign : 0;
    }
}

#endif
