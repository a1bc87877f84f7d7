/* value_type.h: what the library itself needs of the types of values. */
#ifndef CAL_VALUE_TYPE_H
#define CAL_VALUE_TYPE_H

#include "solver/types/type.h"

/* Checks the container, rank and sizes, but not the element. */
int cal_value_type_verify_shape(const struct cal_value_type *value, struct cal_error *err);
int cal_value_type_verify(const struct cal_value_type *value, struct cal_error *err);

#endif
