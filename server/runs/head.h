/* head.h: the one record that says what a run consists of. Each write to the run replaces it. */
#ifndef CAL_HEAD_H
#define CAL_HEAD_H

#include "proto/read.h"
#include "server/runs/presence.h"
#include "server/store/store.h"
#include "solver/base/names.h"

/* A stored sheet. A bucket's statistics are the merge of the pieces that lie in it. */
struct cal_piece {
    struct cal_span steps;
    int64_t index, n_records; /* its records */
    int64_t bytes;
    bool earlier;     /* from an attempt before the current one */
    int64_t nan, inf; /* among its activations */
    /* Of its tensors, which ascend from record to record. Empty if they may be any, in any order.
     */
    struct cal_span ids;
};

struct cal_rank {
    bool seen;
    struct cal_span steps;
};

struct cal_head {
    int64_t stamp;         /* random, and new at each write */
    int64_t catalog_stamp; /* likewise, at each change of the catalog */
    int64_t updated;       /* in seconds since 1970 */
    int64_t batches, n_tensors;
    bool has_graph;
    struct cal_presence writers;

    /* The latest attempts, the current one last, and the step at which each began: INT64_MAX
     * until it has one. `attempt` counts all that there ever were. */
    struct cal_names attempt_ids;
    int64_t *first_steps;
    size_t first_steps_capacity;
    int64_t attempt;

    /* The attempts before this one have left nothing; the others observed so many tensors. */
    int64_t oldest_attempt, n_live_tensors;

    /* Of the current attempt. */
    int64_t attempt_batches;
    int64_t started_ms; /* 0 if unknown */
    struct cal_span steps;
    struct cal_rank *ranks;
    size_t n_ranks;

    struct cal_piece *pieces;
    size_t n_pieces, pieces_capacity;
    int64_t next_index;
};

void cal_head_init(struct cal_head *head);
void cal_head_fini(struct cal_head *head);

/* Into an initialized `struct cal_head`. */
cal_reader cal_read_head;

/* Gives CAL_ENOTFOUND, with a message for the user. */
int cal_fail_no_run(struct cal_text run, struct cal_error *err);

/* Fails as `cal_fail_no_run` does if there is no such run. */
int cal_head_load(struct cal_head *head, struct cal_store *store, struct cal_text run,
                  struct cal_error *err);
int cal_head_save(const struct cal_head *head, struct cal_store *store, struct cal_text run,
                  struct cal_error *err);

/* Appends an attempt to the list. */
int cal_head_list_attempt(struct cal_head *head, struct cal_text id, int64_t first_step,
                          struct cal_error *err);

/* Makes `n` ranks, none of them seen. */
int cal_head_declare_ranks(struct cal_head *head, size_t n, struct cal_error *err);

/* Whether pieces of these steps count. An attempt without steps supersedes all steps, for as long
 * as it has none. */
static inline bool cal_head_keeps(const struct cal_head *head, struct cal_span steps)
{
    return cal_span_is_empty(steps) || !cal_span_is_empty(head->steps);
}

/* The steps that the run's pieces span. */
struct cal_span cal_head_stored_steps(const struct cal_head *head);

#endif
