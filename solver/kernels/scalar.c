/* The vector vocabulary with one lane, for any processor. */
#include <stdbool.h>

#define CAL_LANES 1
typedef bool cal_mask;

#include "solver/kernels/halves.h"
#include "solver/kernels/vec.h"

CAL_INLINE cal_vec cal_vec_min(cal_vec a, cal_vec b)
{
    return (cal_vec){a[0] < b[0] ? a[0] : b[0]};
}

CAL_INLINE cal_vec cal_vec_max(cal_vec a, cal_vec b)
{
    return (cal_vec){a[0] > b[0] ? a[0] : b[0]};
}

CAL_INLINE float cal_vec_least(cal_vec v)
{
    return v[0];
}

CAL_INLINE float cal_vec_greatest(cal_vec v)
{
    return v[0];
}

CAL_INLINE cal_vec cal_vec_at_least(cal_vec v, cal_vec floor)
{
    return cal_vec_max(v, floor);
}

CAL_INLINE cal_doubles cal_doubles_clamp(cal_doubles v, cal_doubles min, cal_doubles max)
{
    return v[0] > max[0] ? max : v[0] > min[0] ? v : min;
}

CAL_INLINE cal_vec cal_vec_multiply_add(cal_vec a, cal_vec b, cal_vec c)
{
    return a * b + c;
}

CAL_INLINE cal_doubles cal_doubles_multiply_add(cal_doubles a, cal_doubles b, cal_doubles c)
{
    return a * b + c;
}

CAL_INLINE cal_mask cal_ints_less(cal_ints a, cal_ints b)
{
    return a[0] < b[0];
}

CAL_INLINE cal_mask cal_ints_equal(cal_ints a, cal_ints b)
{
    return a[0] == b[0];
}

CAL_INLINE unsigned cal_mask_lanes(cal_mask mask)
{
    return mask;
}

CAL_INLINE cal_vec cal_vec_select(cal_mask mask, cal_vec yes, cal_vec no)
{
    /* A branch would be mispredicted for every other value after a ReLU. */
    uint32_t ones = 0U - mask;
    return (cal_vec)(((cal_bits)yes & ones) | ((cal_bits)no & ~ones));
}

CAL_INLINE cal_bits cal_bits_count(cal_bits counts, cal_mask mask)
{
    return counts + (uint32_t)mask;
}

CAL_INLINE cal_vec cal_vec_evens(cal_vec a, cal_vec b)
{
    (void)b;
    return a;
}

CAL_INLINE cal_vec cal_vec_odds(cal_vec a, cal_vec b)
{
    (void)a;
    return b;
}

CAL_INLINE cal_vec cal_vec_load_f16(const void *from)
{
    return (cal_vec){cal_f16_value(((cal_bits)cal_vec_load_bytes(from, 2))[0])};
}

CAL_INLINE cal_vec cal_vec_load_bf16(const void *from)
{
    return (cal_vec)((cal_bits)cal_vec_load_bytes(from, 2) << 16);
}

CAL_INLINE cal_doubles cal_doubles_load_f32(const void *from)
{
    return (cal_doubles){cal_vec_load_bytes(from, sizeof(float))[0]};
}

CAL_INLINE cal_ints cal_ints_load_8(const void *from)
{
    return (cal_ints){*(const uint8_t *)from};
}

CAL_INLINE void cal_ints_store_8(void *to, cal_ints v)
{
    *(uint8_t *)to = (uint8_t)v[0];
}

CAL_INLINE void cal_ints_store_8_clamped(char *to, const cal_ints v[4], cal_ints min, cal_ints max)
{
    for (size_t i = 0; i < 4; i++)
        cal_ints_store_8(to + i, v[i][0] < min[0] ? min : v[i][0] > max[0] ? max : v[i]);
}

CAL_INLINE void cal_ints_store_16(void *to, cal_ints v)
{
    memcpy(to, &(uint16_t){(uint16_t)v[0]}, 2);
}

CAL_INLINE void cal_vec_store_f16(void *to, cal_vec v)
{
    cal_ints_store_16(to, (cal_ints){cal_f16_bits(v[0])});
}

CAL_INLINE cal_vec cal_vec_load_bytes(const void *from, size_t size)
{
    cal_bits bits = {0};
    memcpy(&bits, from, size);
    return (cal_vec)bits;
}

CAL_INLINE void cal_vec_store_first(float *to, cal_vec v, size_t n)
{
    memcpy(to, &v, n * sizeof *to);
}

CAL_INLINE size_t cal_bits_store_kept(uint32_t *to, cal_mask keep, cal_bits v, cal_bits filler)
{
    (void)filler;
    *to = v[0];
    return keep;
}

#include "solver/kernels/variant.h"

CAL_VARIANT(scalar);
