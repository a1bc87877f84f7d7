/* methods.h: chooses the range that tensors with one type will share. */
#ifndef CAL_METHODS_H
#define CAL_METHODS_H

#include "solver/base/array.h"
#include "solver/base/error.h"
#include "solver/base/text.h"
#include "solver/methods/grid.h"

enum cal_method_kind {
    CAL_METHOD_AUTO,
    CAL_METHOD_MINMAX,
    CAL_METHOD_MSE,
    CAL_METHOD_PERCENTILE,
    CAL_METHOD_ENTROPY
};

#define CAL_DEFAULT_PERCENTILE 99.99

struct cal_method {
    enum cal_method_kind kind;
    double percentile; /* of the values that the method `percentile` holds; 0 for the default */
};

/* Fails with CAL_EINVALID, naming the methods that exist. */
int cal_method_find(struct cal_text name, enum cal_method_kind *out, struct cal_error *err);
const char *cal_method_name(enum cal_method_kind kind);

/* The values of one tensor. */
struct cal_sample {
    /* Never empty. Values of the summary beyond it count as its ends: a Relu has cut them. */
    struct cal_range range;
    /* Or NULL. Values that are in no histogram are never clipped. Their noise is predicted as if
     * they were uniform over each slice, or over `range` if there are no slices. */
    const struct cal_summary *summary;
    bool whole; /* no method may clip `range` */
};

/* Moves both ends into `bounds`, unless either range is empty. */
static inline struct cal_range cal_range_cut(struct cal_range range, struct cal_range bounds)
{
    if (cal_range_is_empty(range) || cal_range_is_empty(bounds))
        return range;
    return (struct cal_range){CAL_MIN(CAL_MAX(range.min, bounds.min), bounds.max),
                              CAL_MIN(CAL_MAX(range.max, bounds.min), bounds.max)};
}

/* NULL if the sample has none, or no finite values. */
static inline const struct cal_histogram *cal_sample_histogram(const struct cal_sample *sample)
{
    const struct cal_summary *summary = sample->summary;
    return summary && !cal_range_is_empty(summary->range) ? summary->histogram : NULL;
}

/* The range for `cal_grid_fit`, from one sample or more, in time linear in their number and
 * whatever their order. Its scale is never coarser than that of their hull. Fails only with
 * CAL_ENOMEM. */
int cal_method_range(const struct cal_method *method, const struct cal_grid *grid,
                     const struct cal_sample *samples, size_t n, struct cal_range *out,
                     struct cal_error *err);

#endif
