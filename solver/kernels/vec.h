/* vec.h: the vector vocabulary that kernels are written in.
 * An instruction set's file defines CAL_LANES and `cal_mask` (a truth value for each lane),
 * includes this header, defines what it declares, and includes variant.h. Arithmetic, shifts and
 * casts, which keep the bits, come from the compiler's vector extension. */
#ifndef CAL_VEC_H
#define CAL_VEC_H

#include <math.h>
#include <string.h>

#include "solver/kernels/kernels.h"

/* Inlining is what turns a `dtype` argument into one loop for each type. With a sanitizer's checks
 * in each of them, those loops would take minutes to compile. */
#ifdef CAL_SANITIZED
#define CAL_INLINE static inline
#else
#define CAL_INLINE static inline __attribute__((always_inline))
#endif

typedef float cal_vec __attribute__((vector_size(4 * CAL_LANES)));
typedef int32_t cal_ints __attribute__((vector_size(4 * CAL_LANES)));
typedef uint32_t cal_bits __attribute__((vector_size(4 * CAL_LANES)));
/* A register holds half as many doubles, so a vector's lanes make two parts. One lane makes one. */
#define CAL_PART_LANES ((CAL_LANES + 1) / 2)
#define CAL_PART(type) type __attribute__((vector_size(sizeof(type) * CAL_PART_LANES)))
enum { N_PARTS = CAL_LANES / CAL_PART_LANES };
typedef CAL_PART(double) cal_doubles;
typedef CAL_PART(uint64_t) cal_longs;

/* No lane may be NaN. Which of 0 and -0 comes out is open. */
CAL_INLINE cal_vec cal_vec_min(cal_vec a, cal_vec b);
CAL_INLINE cal_vec cal_vec_max(cal_vec a, cal_vec b);
CAL_INLINE float cal_vec_least(cal_vec v);
CAL_INLINE float cal_vec_greatest(cal_vec v);
/* The greater of the two, and `floor` where `v` is a quiet NaN. */
CAL_INLINE cal_vec cal_vec_at_least(cal_vec v, cal_vec floor);
/* `min` where `v` is a quiet NaN. */
CAL_INLINE cal_doubles cal_doubles_clamp(cal_doubles v, cal_doubles min, cal_doubles max);
/* a * b + c, rounded once or twice. */
CAL_INLINE cal_vec cal_vec_multiply_add(cal_vec a, cal_vec b, cal_vec c);
CAL_INLINE cal_doubles cal_doubles_multiply_add(cal_doubles a, cal_doubles b, cal_doubles c);

CAL_INLINE cal_mask cal_ints_less(cal_ints a, cal_ints b);
CAL_INLINE cal_mask cal_ints_equal(cal_ints a, cal_ints b);
/* Bit i is lane i's truth. */
CAL_INLINE unsigned cal_mask_lanes(cal_mask mask);
CAL_INLINE cal_vec cal_vec_select(cal_mask mask, cal_vec yes, cal_vec no);
/* Adds 1 in the lanes that are true. */
CAL_INLINE cal_bits cal_bits_count(cal_bits counts, cal_mask mask);

/* Of the lanes of `a` followed by those of `b`: 0, 2, 4 and so on, or 1, 3, 5 and so on. */
CAL_INLINE cal_vec cal_vec_evens(cal_vec a, cal_vec b);
CAL_INLINE cal_vec cal_vec_odds(cal_vec a, cal_vec b);

/* Each reads CAL_LANES elements. */
CAL_INLINE cal_vec cal_vec_load_f16(const void *from);
CAL_INLINE cal_vec cal_vec_load_bf16(const void *from);
CAL_INLINE cal_ints cal_ints_load_8(const void *from);         /* without a sign */
CAL_INLINE cal_doubles cal_doubles_load_f32(const void *from); /* only CAL_PART_LANES */

/* Each writes CAL_LANES elements: the low bits of an integer, or the nearest f16 of a number. */
CAL_INLINE void cal_ints_store_8(void *to, cal_ints v);
CAL_INLINE void cal_ints_store_16(void *to, cal_ints v);
CAL_INLINE void cal_vec_store_f16(void *to, cal_vec v);
/* As four calls of `cal_ints_store_8`, to adjacent places, after clamping. The bounds are the same
 * in all lanes, and less than 256 apart. `v - min` must not overflow. */
CAL_INLINE void cal_ints_store_8_clamped(char *to, const cal_ints v[4], cal_ints min, cal_ints max);

/* Reads an even `size` of bytes, at most a vector's, and leaves the rest 0. */
CAL_INLINE cal_vec cal_vec_load_bytes(const void *from, size_t size);
CAL_INLINE void cal_vec_store_first(float *to, cal_vec v, size_t n);

/* Writes a whole vector, of which the first lanes hold all that `keep` chooses, and returns how
 * many those are. Where packing lanes is slow, the unchosen stay among them as `filler`'s. */
CAL_INLINE size_t cal_bits_store_kept(uint32_t *to, cal_mask keep, cal_bits v, cal_bits filler);

#endif
