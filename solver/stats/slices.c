#include "solver/stats/slices.h"

#include <stdio.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/kernels/kernels.h"

enum { DESCRIPTION_SIZE = 128, ALIGNED_SLICES = 256 };

static const char *describe(struct cal_slicing slicing, char text[DESCRIPTION_SIZE])
{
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

static float *aligned_up(void *place, size_t alignment)
{
    return (void *)((char *)place + -(uintptr_t)place % alignment);
}

int cal_slices_new(struct cal_slicing slicing, struct cal_slices **out, struct cal_error *err)
{
    size_t n = cal_slicing_count(slicing);
    if (n > CAL_MAX_SLICES)
        return CAL_FAIL(err, CAL_ELIMIT, "%zu slices are too many; the limit is %d", n,
                        CAL_MAX_SLICES);
    /* The kernels load and store long arrays again and again, and faster if no vector straddles
     * two cache lines. */
    size_t alignment = n < ALIGNED_SLICES ? sizeof(float) : CAL_CACHE_LINE;
    struct cal_slices *slices = malloc(sizeof *slices + 2 * (n * sizeof(float) + alignment));
    if (!slices)
        return CAL_FAIL_NOMEM(err);
    float *min = aligned_up(slices + 1, alignment), *max = aligned_up(min + n, alignment);
    for (size_t i = 0; i < n; i++) {
        min[i] = INFINITY;
        max[i] = -INFINITY;
    }
    *slices = (struct cal_slices){slicing, CAL_RANGE_EMPTY, min, max};
    *out = slices;
    return 0;
}

void cal_slices_merge(struct cal_slices *slices, const struct cal_slices *other)
{
    if (slices == other)
        return;
    for (size_t i = 0, n = cal_slicing_count(slices->slicing); i < n; i++) {
        struct cal_range hull = cal_range_hull((struct cal_range){slices->min[i], slices->max[i]},
                                               (struct cal_range){other->min[i], other->max[i]});
        slices->min[i] = hull.min;
        slices->max[i] = hull.max;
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

int cal_slices_verify(const struct cal_slices *slices, struct cal_range range,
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
    struct cal_range hull = {float_of_order(least), float_of_order(greatest)};
    for (size_t i = 0; i < n && n_sound < n; i++) {
        int rc = is_sound(min[i], max[i]) ? 0 : cal_range_make(min[i], max[i], &hull, err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "slice %zu", i);
    }
    if (hull.min != range.min || hull.max != range.max)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the slices span [%.9g, %.9g], not the range [%.9g, %.9g]", hull.min,
                        hull.max, range.min, range.max);
    return 0;
}
