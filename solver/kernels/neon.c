/* The vector vocabulary in NEON, which every 64-bit Arm processor has. */
#include "solver/kernels/kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define CAL_LANES 4
typedef uint32x4_t cal_mask;

#include "solver/kernels/vec.h"

CAL_INLINE cal_vec cal_vec_min(cal_vec a, cal_vec b)
{
    return vminq_f32(a, b);
}

CAL_INLINE cal_vec cal_vec_max(cal_vec a, cal_vec b)
{
    return vmaxq_f32(a, b);
}

CAL_INLINE float cal_vec_least(cal_vec v)
{
    return vminvq_f32(v);
}

CAL_INLINE float cal_vec_greatest(cal_vec v)
{
    return vmaxvq_f32(v);
}

CAL_INLINE cal_vec cal_vec_at_least(cal_vec v, cal_vec floor)
{
    return vmaxnmq_f32(v, floor);
}

CAL_INLINE cal_doubles cal_doubles_clamp(cal_doubles v, cal_doubles min, cal_doubles max)
{
    return vminq_f64(vmaxnmq_f64(v, min), max);
}

CAL_INLINE cal_vec cal_vec_multiply_add(cal_vec a, cal_vec b, cal_vec c)
{
    return vfmaq_f32(c, a, b);
}

CAL_INLINE cal_doubles cal_doubles_multiply_add(cal_doubles a, cal_doubles b, cal_doubles c)
{
    return vfmaq_f64(c, a, b);
}

CAL_INLINE cal_mask cal_ints_less(cal_ints a, cal_ints b)
{
    return vcltq_s32(a, b);
}

CAL_INLINE cal_mask cal_ints_equal(cal_ints a, cal_ints b)
{
    return vceqq_s32(a, b);
}

CAL_INLINE unsigned cal_mask_lanes(cal_mask mask)
{
    return vaddvq_u32(mask & (uint32x4_t){1, 2, 4, 8});
}

CAL_INLINE cal_vec cal_vec_select(cal_mask mask, cal_vec yes, cal_vec no)
{
    return vbslq_f32(mask, yes, no);
}

CAL_INLINE cal_bits cal_bits_count(cal_bits counts, cal_mask mask)
{
    return counts - mask;
}

CAL_INLINE cal_vec cal_vec_evens(cal_vec a, cal_vec b)
{
    return vuzp1q_f32(a, b);
}

CAL_INLINE cal_vec cal_vec_odds(cal_vec a, cal_vec b)
{
    return vuzp2q_f32(a, b);
}

CAL_INLINE cal_vec cal_vec_load_f16(const void *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

CAL_INLINE cal_vec cal_vec_load_bf16(const void *from)
{
    return (cal_vec)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16);
}

CAL_INLINE cal_doubles cal_doubles_load_f32(const void *from)
{
    float32x2_t v;
    memcpy(&v, from, sizeof v);
    return vcvt_f64_f32(v);
}

CAL_INLINE cal_ints cal_ints_load_8(const void *from)
{
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (cal_ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

CAL_INLINE void cal_ints_store_8(void *to, cal_ints v)
{
    int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(v), vdup_n_s16(0)));
    memcpy(to, &bytes, CAL_LANES);
}

CAL_INLINE void cal_ints_store_8_clamped(char *to, const cal_ints v[4], cal_ints min, cal_ints max)
{
    int16x8_t clamped[4];
    for (size_t i = 0; i < 4; i++)
        clamped[i] = (int16x8_t)vminq_s32(vmaxq_s32(v[i], min), max);
    int16x8_t ab = vuzp1q_s16(clamped[0], clamped[1]), cd = vuzp1q_s16(clamped[2], clamped[3]);
    vst1q_s8((int8_t *)to, vuzp1q_s8((int8x16_t)ab, (int8x16_t)cd));
}

CAL_INLINE void cal_ints_store_16(void *to, cal_ints v)
{
    vst1_u8(to, vreinterpret_u8_s16(vmovn_s32(v)));
}

CAL_INLINE void cal_vec_store_f16(void *to, cal_vec v)
{
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(v)));
}

CAL_INLINE cal_vec cal_vec_load_bytes(const void *from, size_t size)
{
    cal_vec v = {0};
    memcpy(&v, from, size);
    return v;
}

CAL_INLINE void cal_vec_store_first(float *to, cal_vec v, size_t n)
{
    memcpy(to, &v, n * sizeof *to);
}

CAL_INLINE size_t cal_bits_store_kept(uint32_t *to, cal_mask keep, cal_bits v, cal_bits filler)
{
    vst1q_u32(to, vbslq_u32(keep, v, filler));
    return vmaxvq_u32(keep) ? CAL_LANES : 0;
}

#include "solver/kernels/variant.h"

CAL_VARIANT(neon);
#endif
