/* traits.h: what holds of one of ONNX's ops under any target, so that no table can leave it out. */
#ifndef CAL_TRAITS_H
#define CAL_TRAITS_H

#include "solver/base/text.h"

/* The operand at whose 0 the result is infinite. */
enum cal_pole {
    CAL_POLE_NONE,
    CAL_POLE_FIRST,
    CAL_POLE_SECOND,
    CAL_POLE_PASSED, /* none, but a 0 stays a 0 for the next op */
};

struct cal_traits {
    const char *op;
    enum cal_pole pole;
    bool gives_probabilities;
    bool interpolates;  /* by the attributes `mode` and `cubic_coeff_a` */
    const char *filler; /* an attribute with a value that it adds to its operand's, or NULL */
};

/* Never NULL: an op of which nothing is known has no traits. */
const struct cal_traits *cal_traits_of(struct cal_text op);

#endif
