/* floats.h: the ranges of MLIR's float types, and rounding to them. */
#ifndef CAL_FLOATS_H
#define CAL_FLOATS_H

#include "solver/base/text.h"
#include "solver/types/public.h"

struct cal_float_format {
    const char *name;
    int precision;          /* in bits, with the leading one */
    double least, greatest; /* positive and finite, and no further out than a double's */
};

/* `expressed` must be a member of its enum. */
const struct cal_float_format *cal_float_format(enum cal_float expressed);

/* CAL_FLOAT_NONE if no float has this name. */
enum cal_float cal_float_named(struct cal_text name);

/* The nearest value of `expressed`, with ties to even; infinite past its range. */
double cal_float_round(enum cal_float expressed, double value);

/* The double nearest to a text such as "125e-3". It has no point, which the host's locale may
 * spell as a comma. */
double cal_float_read(const char *text);

#endif
