/* window.h: one summary for each tensor of a run, merged over a choice of its steps. */
#ifndef CAL_WINDOW_H
#define CAL_WINDOW_H

#include "solver/base/names.h"
#include "solver/stats/summary.h"
#include "solver/steps/rows.h"
#include "solver/steps/span.h"

struct cal_observed {
    struct cal_summary summary; /* empty if the window holds nothing of this tensor */
    struct cal_span steps;      /* that its values cover */
    bool weight;
    bool widened;      /* it reaches back past the window, which held too little */
    bool wants_values; /* of the bucket that is on offer */
    unsigned expected; /* a bit for each kind that lasts, and that the run has of this tensor */
};

struct cal_window {
    const struct cal_names *names; /* borrowed */
    struct cal_observed *tensors;  /* by id in `names` */
    struct cal_span steps;         /* of the buckets that were used, widening aside */
};

/* The default choice: the last tenth of the steps up to `reached`, and all that follow. */
struct cal_span cal_window_recent(int64_t first, int64_t reached);

/* How a bucket stands to the chosen steps. Buckets are offered from the newest to the oldest. */
enum cal_reach {
    CAL_INSIDE,
    CAL_BEFORE,         /* it only gives weights, and kinds that last, that the window lacks */
    CAL_BEFORE_WIDENING /* it also gives activations of which the window has too little */
};

/* Makes an empty window. The caller then says what to expect of each tensor. */
int cal_window_init(struct cal_window *window, const struct cal_names *names,
                    struct cal_error *err);
void cal_window_fini(struct cal_window *window);

void cal_window_expect(struct cal_window *window, uint32_t id, bool weight,
                       const struct cal_outline *outline);

/* Whether it holds anything of a tensor. */
bool cal_window_has(const struct cal_window *window, struct cal_text name);

/* Whether a bucket at `reach` adds to a tensor. Ask before any of the bucket's rows is taken. */
bool cal_window_wants(struct cal_window *window, uint32_t id, enum cal_reach reach);

/* Merges a row of the bucket that spans `steps` in. It may take the row's summary over. */
int cal_window_take(struct cal_window *window, struct cal_row *row, struct cal_span steps,
                    enum cal_reach reach, struct cal_error *err);

#endif
