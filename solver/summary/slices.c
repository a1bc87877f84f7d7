#include "solver/summary/slices.h"

#include <stdio.h>
#include <stdlib.h>

#include "solver/base/error.h"

enum { DESCRIPTION_SIZE = 128 };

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

int cal_slices_new(struct cal_slicing slicing, struct cal_slices **out, struct cal_error *err)
{
    size_t n = cal_slicing_count(slicing);
    if (n > CAL_MAX_SLICES)
        return CAL_FAIL(err, CAL_ELIMIT, "%zu slices are too many; the limit is %d", n,
                        CAL_MAX_SLICES);
    struct cal_slices *slices = malloc(sizeof *slices + 2 * n * sizeof(float));
    if (!slices)
        return CAL_FAIL_NOMEM(err);
    float *min = (float *)(slices + 1), *max = min + n;
    for (size_t i = 0; i < n; i++) {
        min[i] = INFINITY;
        max[i] = -INFINITY;
    }
    *slices = (struct cal_slices){slicing, CAL_RANGE_EMPTY, min, max};
    *out = slices;
    return 0;
}

void cal_slices_free(struct cal_slices *slices)
{
    free(slices);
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
