/* ends.h: reading values as a range in each lane, while counting those that are not finite.
 * Most tensors have none, so vectors are only screened. After the first such value all the rest
 * are sifted: where NaN is common, the screen's branch would be mispredicted all the time. */
#ifndef CAL_ENDS_H
#define CAL_ENDS_H

#include "solver/kernels/load.h"

/* A range in each lane. */
struct ends {
    cal_vec lo, hi;
};

CAL_INLINE struct ends ends_empty(void)
{
    return (struct ends){cal_vec_splat(INFINITY), cal_vec_splat(-INFINITY)};
}

CAL_INLINE struct ends ends_hull(struct ends a, struct ends b)
{
    return (struct ends){cal_vec_min(a.lo, b.lo), cal_vec_max(a.hi, b.hi)};
}

CAL_INLINE struct ends ends_where(cal_mask mask, struct ends ends)
{
    return (struct ends){cal_vec_select(mask, ends.lo, ends_empty().lo),
                         cal_vec_select(mask, ends.hi, ends_empty().hi)};
}

CAL_INLINE struct ends ends_first(struct ends ends, size_t n)
{
    if (n == CAL_LANES)
        return ends;
    return ends_where(cal_ints_less(cal_ints_iota(), cal_ints_splat((int32_t)n)), ends);
}

/* Adding 0 turns -0 into 0. */
CAL_INLINE struct cal_range ends_range(struct ends ends)
{
    return (struct cal_range){cal_vec_least(ends.lo) + 0.0F, cal_vec_greatest(ends.hi) + 0.0F};
}

CAL_INLINE void widen(float *min, float *max, struct cal_range range)
{
    *min = range.min < *min ? range.min : *min;
    *max = range.max > *max ? range.max : *max;
}

/* Starts as zeros. */
struct sieve {
    bool in_use;
    cal_bits not_finite, pos_inf, neg_inf;
};

/* Counts the lanes that are not finite, and leaves them empty. */
CAL_INLINE struct ends sift(struct sieve *sieve, cal_vec v)
{
    cal_mask out = cal_ints_less(cal_ints_splat(CAL_INFINITY_BITS - 1), cal_vec_magnitude(v));
    struct ends empty = ends_empty();
    sieve->in_use = true;
    sieve->not_finite = cal_bits_count(sieve->not_finite, out);
    sieve->pos_inf =
        cal_bits_count(sieve->pos_inf, cal_ints_equal((cal_ints)v, (cal_ints)empty.lo));
    sieve->neg_inf =
        cal_bits_count(sieve->neg_inf, cal_ints_equal((cal_ints)v, (cal_ints)empty.hi));
    return (struct ends){cal_vec_select(out, empty.lo, v), cal_vec_select(out, empty.hi, v)};
}

CAL_INLINE struct ends ends_of(struct sieve *sieve, cal_vec v)
{
    return __builtin_expect(!sieve->in_use && cal_vec_all_finite(v), true) ? (struct ends){v, v}
                                                                           : sift(sieve, v);
}

enum { GROUP = 4 * CAL_LANES };

struct group {
    struct ends a, b, c, d;
};

CAL_INLINE struct group group_empty(void)
{
    return (struct group){ends_empty(), ends_empty(), ends_empty(), ends_empty()};
}

CAL_INLINE struct group group_widen(struct group g, struct group by)
{
    return (struct group){ends_hull(g.a, by.a), ends_hull(g.b, by.b), ends_hull(g.c, by.c),
                          ends_hull(g.d, by.d)};
}

CAL_INLINE struct ends group_hull(struct group group)
{
    return ends_hull(ends_hull(group.a, group.b), ends_hull(group.c, group.d));
}

/* Four times `n` elements, `stride` bytes apart. They may be of any value, until they have passed
 * the screen or been sifted. */
CAL_INLINE struct group group_load(enum cal_dtype dtype, const char *x, size_t stride, size_t n)
{
    cal_vec a = cal_vec_load_first(dtype, x, n), b = cal_vec_load_first(dtype, x + stride, n);
    cal_vec c = cal_vec_load_first(dtype, x + 2 * stride, n),
            d = cal_vec_load_first(dtype, x + 3 * stride, n);
    return (struct group){{a, a}, {b, b}, {c, c}, {d, d}};
}

/* The sum is finite only if all are. One that merely overflows has them sifted, and does no harm.
 */
CAL_INLINE bool group_is_finite(struct group g)
{
    return cal_vec_all_finite((g.a.lo + g.b.lo) + (g.c.lo + g.d.lo));
}

CAL_INLINE struct group group_sift(struct sieve *sieve, struct group g)
{
    return (struct group){sift(sieve, g.a.lo), sift(sieve, g.b.lo), sift(sieve, g.c.lo),
                          sift(sieve, g.d.lo)};
}

/* Widens each of the four in `all` by its own vector. */
CAL_INLINE struct group group_read(struct group all, enum cal_dtype dtype, const char *x,
                                   size_t stride, size_t n, struct sieve *sieve)
{
    struct group g = group_load(dtype, x, stride, n);
    if (__builtin_expect(!sieve->in_use && group_is_finite(g), true))
        return group_widen(all, g);
    return group_widen(all, group_sift(sieve, g));
}

/* Widens `n` ranges from `at` on, one by each lane. */
CAL_INLINE void widen_lanes(struct cal_extremes ranges, size_t at, size_t n, struct ends ends)
{
    struct ends old = {cal_vec_load_first(CAL_F32, ranges.min + at, n),
                       cal_vec_load_first(CAL_F32, ranges.max + at, n)};
    ends = ends_hull(old, ends);
    cal_vec_store_first(ranges.min + at, ends.lo + 0.0F, n);
    cal_vec_store_first(ranges.max + at, ends.hi + 0.0F, n);
}

CAL_INLINE void tally_add(struct cal_tally *tally, struct ends ends, struct sieve sieve)
{
    widen(&tally->range.min, &tally->range.max, ends_range(ends));
    if (!sieve.in_use)
        return;
    uint32_t counts[3][CAL_LANES];
    memcpy(counts, (cal_bits[]){sieve.not_finite, sieve.pos_inf, sieve.neg_inf}, sizeof counts);
    for (size_t i = 0; i < CAL_LANES; i++) {
        tally->nan += counts[0][i] - counts[1][i] - counts[2][i];
        tally->pos_inf += counts[1][i];
        tally->neg_inf += counts[2][i];
    }
}

#endif
