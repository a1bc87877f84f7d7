/* methods.h: chooses the range that tensors with one type will share. */
#ifndef CAL_METHODS_H
#define CAL_METHODS_H

#include "solver/base/error.h"
#include "solver/base/text.h"
#include "solver/methods/density.h"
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

/* The range for `cal_grid_fit`, from one sample or more, in time linear in their number and
 * whatever their order. Its scale is never coarser than that of their hull. Fails only with
 * CAL_ENOMEM. */
int cal_method_range(const struct cal_method *method, const struct cal_grid *grid,
                     const struct cal_sample *samples, size_t n, struct cal_range *out,
                     struct cal_error *err);

#endif
