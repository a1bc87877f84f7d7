#include "solver/stats/slices.h"

#include <stdio.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/kernels/kernels.h"

enum { DESCRIPTION_SIZE = 128, ALIGNED_SLICES = 256, SUMMED_ARRAYS = 7 };

static const char *describe(struct cal_slicing slicing, char text[DESCRIPTION_SIZE])
{
    if (slicing.axis == CAL_AXIS_NONE)
        return "no axis";
    int size = snprintf(text, DESCRIPTION_SIZE, "%u channel%s on axis %u", slicing.n_channels,
                        slicing.n_channels == 1 ? "" : "s", slicing.axis);
    if (slicing.block_size)
        (void)snprintf(text + size, DESCRIPTION_SIZE - (size_t)size,
                       " in %u block%s of %u on axis %u", slicing.n_blocks,
                       slicing.n_blocks == 1 ? "" : "s", slicing.block_size, slicing.block_axis);
    return text;
}

int cal_slicing_match(struct cal_slicing earlier, struct cal_slicing later, struct cal_error *err)
{
    if (!earlier.n_channels || !later.n_channels || !memcmp(&earlier, &later, sizeof later))
        return 0;
    char now[DESCRIPTION_SIZE], before[DESCRIPTION_SIZE];
    return CAL_FAIL(err, CAL_EINVALID,
                    "has %s, but had %s before; observe a different tensor under another name",
                    describe(later, now), describe(earlier, before));
}

static void *aligned_up(void *place, size_t alignment)
{
    return (char *)place + -(uintptr_t)place % alignment;
}

static size_t array_bytes(size_t n, bool has_ranges, bool has_sums)
{
    return n * ((has_ranges ? 2 * sizeof(float) : 0) +
                (has_sums ? SUMMED_ARRAYS * sizeof(uint64_t) : 0));
}

CAL_WIDE static void clear_ranges(float *min, float *max, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        min[i] = INFINITY;
        max[i] = -INFINITY;
    }
}

int cal_slices_make(struct cal_slicing slicing, unsigned holds, struct cal_slices **out,
                    struct cal_error *err)
{
    bool has_ranges = holds & CAL_HOLDS_RANGES, has_sums = holds & CAL_HOLDS_SUMS;
    size_t n = cal_slicing_count(slicing),
           limit = has_sums ? CAL_MAX_SUMMED_SLICES : CAL_MAX_SLICES;
    if (n > limit)
        return CAL_FAIL(err, CAL_ELIMIT, "%zu slices are too many; the limit is %zu", n, limit);
    /* The kernels load and store long arrays again and again, and faster if no vector straddles
     * two cache lines. */
    size_t alignment = n < ALIGNED_SLICES ? sizeof(uint64_t) : CAL_CACHE_LINE;
    struct cal_slices *slices =
        malloc(sizeof *slices + array_bytes(n, has_ranges, has_sums) + 3 * alignment);
    if (!slices)
        return CAL_FAIL_NOMEM(err);
    *slices = (struct cal_slices){.slicing = slicing, .unsliced = CAL_RANGE_EMPTY};
    uint64_t *at = aligned_up(slices + 1, alignment);
    if (has_sums) {
        slices->count = memset(at, 0, array_bytes(n, false, true));
        slices->sum = (struct cal_sums){at + n, at + 2 * n, at + 3 * n};
        slices->square = (struct cal_sums){at + 4 * n, at + 5 * n, at + 6 * n};
        at += SUMMED_ARRAYS * n;
    }
    if (has_ranges) {
        slices->min = aligned_up(at, alignment);
        slices->max = aligned_up(slices->min + n, alignment);
        clear_ranges(slices->min, slices->max, n);
    }
    *out = slices;
    return 0;
}

size_t cal_slices_bytes(const struct cal_slices *slices)
{
    return 2 * sizeof *slices +
           array_bytes(cal_slicing_count(slices->slicing), slices->min, slices->count);
}

CAL_WIDE static void widen_each(struct cal_slices into, const float *min, const float *max)
{
    size_t n = cal_slicing_count(into.slicing);
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        struct cal_range hull = cal_range_hull((struct cal_range){into.min[i], into.max[i]},
                                               (struct cal_range){min[i], max[i]});
        into.min[i] = hull.min;
        into.max[i] = hull.max;
    }
}

void cal_slices_widen(struct cal_slices *slices, const float *min, const float *max)
{
    widen_each(*slices, min, max);
}

void cal_slices_merge(struct cal_slices *slices, const struct cal_slices *other)
{
    if (slices == other && !slices->count)
        return;
    size_t n = cal_slicing_count(slices->slicing);
    if (slices->min)
        widen_each(*slices, other->min, other->max);
    if (slices->count) {
        for (size_t i = 0; i < n; i++)
            slices->count[i] = cal_count_sum(slices->count[i], other->count[i]);
        cal_sums_merge(slices->sum, other->sum, n);
        cal_sums_merge(slices->square, other->square, n);
    }
    slices->unsliced = cal_range_hull(slices->unsliced, other->unsliced);
}

static float float_of_order(int32_t order)
{
    int32_t bits = order < 0 ? order ^ INT32_MAX : order;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline bool is_sound(float min, float max)
{
    /* No branch, so that the loop over it vectorizes. */
    return ((-INFINITY < min) & (min <= max) & (max < INFINITY)) |
           ((min == INFINITY) & (max == -INFINITY));
}

int cal_slices_verify(const struct cal_slices *slices, struct cal_range *hull,
                      struct cal_error *err)
{
    const float *min = slices->min, *max = slices->max;
    size_t n = cal_slicing_count(slices->slicing);
    int32_t least = cal_float_order(slices->unsliced.min),
            greatest = cal_float_order(slices->unsliced.max);
    uint32_t n_sound = 0;
    for (size_t i = 0; i < n; i++) {
        n_sound += is_sound(min[i], max[i]);
        least = CAL_MIN(least, cal_float_order(min[i]));
        greatest = CAL_MAX(greatest, cal_float_order(max[i]));
    }
    *hull = (struct cal_range){float_of_order(least), float_of_order(greatest)};
    for (size_t i = 0; i < n && n_sound < n; i++) {
        int rc = is_sound(min[i], max[i]) ? 0 : cal_range_make(min[i], max[i], hull, err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "slice %zu", i);
    }
    return 0;
}
