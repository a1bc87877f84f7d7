/* answers.h: the latest answers of the solver, so that a repeated query is not solved again.
 * An answer holds for one stamp of its run, which changes at each write, and gives way to the next
 * for the same key. It also holds for whoever had asked before its solve began, however the run
 * has changed since. Any thread may call these. */
#ifndef CAL_ANSWERS_H
#define CAL_ANSWERS_H

#include "solver/base/buffer.h"

/* The state of a run, and a time by `uv_hrtime`: of an answer, when its solve began, and of a
 * question, when it was asked. */
struct cal_moment {
    int64_t stamp;
    uint64_t time_ns;
};

/* If the key is known, appends its answer to `out` and sets `verdict`, whose code is 0 unless the
 * solve failed. */
bool cal_answers_recall(struct cal_text key, struct cal_moment asked, struct cal_buffer *out,
                        struct cal_error *verdict);

/* Keeps a copy if there is memory for it, and forgets those that were longest unused. */
void cal_answers_keep(struct cal_text key, struct cal_moment began, struct cal_text answer,
                      const struct cal_error *verdict);

#endif
