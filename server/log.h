/* log.h: one line on standard error for each event. Any thread may call it. */
#ifndef CAL_LOG_H
#define CAL_LOG_H

#include "solver/base/error.h"

void cal_log(const char *format, ...) CAL_PRINTF(1);

#endif
