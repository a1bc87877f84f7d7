/* view.h: what a query needs of a run, copied out of one snapshot, so that the store is free
 * again before a solve begins. */
#ifndef CAL_RUNS_VIEW_H
#define CAL_RUNS_VIEW_H

#include "server/runs/pieces.h"
#include "solver/steps/window.h"

struct cal_view {
    struct cal_stored_run run;
    struct cal_window window;
    struct cal_buffer graph; /* packed; empty without one */
};

enum cal_purpose {
    CAL_TO_LIST, /* by default all steps */
    CAL_TO_SOLVE /* by default the recent steps; with the graph; fails if a rank is missing */
};

/* `steps` is empty for the default. `view` needs `cal_view_fini` whatever the result. */
int cal_view_load(struct cal_view *view, struct cal_store *store, struct cal_text run,
                  struct cal_span steps, enum cal_purpose purpose, struct cal_error *err);
void cal_view_fini(struct cal_view *view);

#endif
