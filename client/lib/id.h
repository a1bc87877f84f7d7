/* id.h: 128 bits as 32 hex digits, for writers, attempts, runs and files. */
#ifndef CAL_ID_H
#define CAL_ID_H

#include "solver/base/error.h"
#include "solver/base/text.h"

struct cal_id {
    char text[33];
};

/* The same for the same text and number. */
struct cal_id cal_id_of(struct cal_text text, uint64_t number);

int cal_id_draw(struct cal_id *out, struct cal_error *err);

#endif
