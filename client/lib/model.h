/* model.h: solving in the caller's process. */
#ifndef CAL_CLIENT_MODEL_H
#define CAL_CLIENT_MODEL_H

#include "client/lib/public.h"
#include "solver/steps/window.h"

/* Summaries that a caller lends to a solve, in place of a run's. A zeroed loan is empty. */
struct cal_loan {
    struct cal_names names;
    struct cal_window window; /* its summaries point into the caller's */
    size_t capacity;
};

void cal_loan_fini(struct cal_loan *loan);

/* `summary` must not change while it is solved. Fails with CAL_EINVALID for a bad name or one that
 * the loan has. */
int cal_loan_add(struct cal_loan *loan, struct cal_text tensor, const struct cal_summary *summary,
                 bool weight, struct cal_error *err);

/* NULL for an empty loan. */
const struct cal_window *cal_loan_window(struct cal_loan *loan);

#endif
