/* rules.h: the rules of a type, one at a time, so that the parser can say where each is broken. */
#ifndef CAL_TYPE_RULES_H
#define CAL_TYPE_RULES_H

#include "solver/types/type.h"

int cal_check_width(int64_t bits, struct cal_error *err);
int cal_check_storage(struct cal_storage storage, struct cal_error *err);
int cal_check_scale(double scale, enum cal_float expressed, struct cal_error *err);
int cal_check_zero_point(const struct cal_type *type, int64_t zero_point, struct cal_error *err);
int cal_check_axis(int64_t axis, struct cal_error *err);
/* Checks block `i`, alone and against those before it. */
int cal_check_block(const struct cal_block *blocks, size_t i, struct cal_error *err);
int cal_check_calibration(double min, double max, struct cal_error *err);

#endif
