/* attempt.h: which attempt a write belongs to. docs/runs.md gives the rules.
 * No write takes anything from another attempt, short of the bound that prune.h keeps. A refusal
 * changes no attempt, and any other failure spoils the transaction. */
#ifndef CAL_ATTEMPT_H
#define CAL_ATTEMPT_H

#include "server/runs/transaction.h"

/* Where a write comes from, and when. */
struct cal_arrival {
    const struct cal_source *source;
    int64_t time_ms;           /* by the daemon's clock */
    int64_t sent;              /* by the writer's, in seconds; or 0 */
    int64_t connection;        /* random */
    int64_t writer_hash;       /* of its id */
    struct cal_writer *writer; /* NULL for a graph */
};

/* Each gives the attempt, until the run next changes; or NULL if that has been dropped. */

/* Adds a batch, whose ids are the catalog's. */
int cal_attempt_add_batch(struct cal_transaction *tx, struct cal_open_run *run,
                          const struct cal_arrival *arrival, const struct cal_batch *batch,
                          struct cal_attempt **out, struct cal_error *err);

/* Sets the graph and the target, which are packed. Each may be empty, for none. */
int cal_attempt_set_model(struct cal_open_run *run, const struct cal_arrival *arrival,
                          const struct cal_buffer *graph, struct cal_text target,
                          struct cal_attempt **out, struct cal_error *err);

/* The attempt that a writer is tied to in this run; or NULL. */
struct cal_attempt *cal_attempt_of_writer(const struct cal_head *head, struct cal_text run,
                                          const struct cal_writer *writer);

/* Whether its batches tell of a graph that has not been stored. */
static inline bool cal_attempt_lacks_graph(const struct cal_attempt *attempt)
{
    return attempt->needed_revision > attempt->model.revision;
}

#endif
