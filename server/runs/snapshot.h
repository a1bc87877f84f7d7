/* snapshot.h: what a query needs of a run, copied out of one snapshot, so that the store is free
 * again before a solve begins. */
#ifndef CAL_SNAPSHOT_H
#define CAL_SNAPSHOT_H

#include "server/runs/buckets.h"
#include "solver/steps/window.h"

struct cal_snapshot {
    struct cal_stored_run run;
    struct cal_attempt *attempt; /* in the head, with the pieces that it sees of its parents */
    int64_t sure_step;           /* the default window takes no activations from before it */
    struct cal_sheet weights[CAL_MAX_ATTEMPTS]; /* see `cal_resume_absorb` */
    struct cal_window window;
    struct cal_buffer graph, target; /* the attempt's, packed; empty without one */
    int64_t stamp;                   /* differs after any write to the run */
};

enum cal_purpose {
    CAL_TO_LIST, /* by default all steps */
    CAL_TO_SOLVE /* by default the recent steps; with the graph; fails if anything is missing */
};

struct cal_snapshot_request {
    struct cal_text run;
    struct cal_text attempt; /* absent for the current one */
    struct cal_span steps;   /* empty for the default */
    enum cal_purpose purpose;
    const struct cal_names *tensors; /* only those of them that the run has; NULL for all */
    bool skips_histograms;
    bool in_haste; /* gives CAL_TAKES_LONG rather than read for more than a few milliseconds */
};

enum { CAL_TAKES_LONG = 1 };

/* Reads no statistics: only the stamp that a snapshot would have, and whether it has a graph. */
int cal_snapshot_peek(struct cal_store *store, struct cal_text run, struct cal_text attempt,
                      int64_t *stamp, bool *has_graph, struct cal_error *err);

/* `snapshot` needs `cal_snapshot_fini` whatever the result. */
int cal_snapshot_load(struct cal_snapshot *snapshot, struct cal_store *store,
                      const struct cal_snapshot_request *request, struct cal_error *err);

/* The same, but in place of a window it gives each bucket, flattened and newest first. */
typedef void cal_bucket_visitor(void *context, const struct cal_sheet *bucket);
int cal_snapshot_visit(struct cal_snapshot *snapshot, struct cal_store *store,
                       const struct cal_snapshot_request *request, cal_bucket_visitor *visit,
                       void *context, struct cal_error *err);

void cal_snapshot_fini(struct cal_snapshot *snapshot);

/* Gives CAL_ENOTFOUND, with a message for the user. */
int cal_fail_no_tensor(struct cal_text tensor, struct cal_error *err);

#endif
