/* head.h: the one record that says what a run consists of. Each write to the run replaces it.
 * A run is a list of attempts, in the order in which they began. The last is the current one. */
#ifndef CAL_HEAD_H
#define CAL_HEAD_H

#include "proto/read.h"
#include "server/access/grant.h"
#include "server/runs/presence.h"
#include "server/store/store.h"
#include "solver/base/names.h"
#include "solver/steps/timeline.h"

/* A stored sheet. A bucket's statistics are the merge of the pieces that lie in it. */
struct cal_piece {
    struct cal_span steps;
    int64_t index, n_records;
    int64_t bytes;
    int64_t nan, inf; /* among its activations */
    /* Of its tensors, which ascend from record to record. Empty if they may be in any order. */
    struct cal_span ids;
    struct cal_rows *rows; /* of a piece that a query has made, in place of records */
};

struct cal_pieces {
    struct cal_piece *items;
    size_t n, capacity;
};

struct cal_rank {
    bool seen;
    bool lost; /* the database has been restored, and the rank has not made up for it yet */
    struct cal_span steps;
};

enum { CAL_NO_GRAPH = -1 };

/* What a job has said of its model. */
struct cal_model_note {
    int64_t graph;          /* the index of its record, which is its hash; or CAL_NO_GRAPH */
    struct cal_text target; /* packed; or absent */
    int64_t revision;       /* the highest that came with a graph */
    bool is_own;            /* it was sent for this attempt, and is not just the run's */
};

/* Those that a user can list, and all that a head may hold: see prune.h. */
enum { CAL_LISTED_ATTEMPTS = 16, CAL_MAX_ATTEMPTS = 3 * CAL_LISTED_ATTEMPTS, CAL_NO_SLOT = -1 };

/* Times are in milliseconds since 1970, by the daemon's clock. */
struct cal_attempt {
    struct cal_text id;
    int64_t slot;   /* a number below 63 that stands for it while it exists */
    bool is_hidden; /* it is kept only for the attempts that resume it */

    int64_t began_ms, updated_ms;
    bool is_dated;     /* `began_ms` comes from its job, and is not just the first arrival */
    int64_t active_ms; /* when its job last made a batch with steps */
    int64_t turn;      /* higher for one that was written to later */
    struct cal_presence writers;

    int64_t first_step; /* INT64_MAX until it has one */
    int64_t parent;     /* the slot of the attempt that it resumes, or CAL_NO_SLOT */
    bool keeps_parent;  /* whatever else comes */

    struct cal_extent extent;
    bool went_on; /* a step has come below the last one, but above all others */
    bool has_job; /* a writer has named it, or has sent more than one step */
    struct cal_rank *ranks;
    size_t n_ranks;
    bool lost;           /* as of a rank, for writers that declare none */
    int64_t *task_steps; /* the highest of each such writer's task; or 0 */
    size_t n_tasks, tasks_capacity;

    struct cal_model_note model;
    struct cal_model_note former; /* before the run's graph replaced it, since the last batch */
    int64_t needed_revision;      /* of the graph, according to the batches */

    int64_t batches, observations;
    int64_t n_tensors; /* with those that it takes over from its parents */
    struct cal_pieces pieces;

    /* These last for a transaction. */
    struct cal_timeline waiting;
    bool changed;
    bool has_moved; /* its first step, its parent or its place in the list is new */
};

/* See owner.h. */
struct cal_owner {
    char name[CAL_MAX_TOKEN_NAME_BYTES + 1]; /* of a token; or empty */
    struct cal_text guests; /* more names that may write, each between two spaces */
    int64_t open_until;     /* in seconds since 1970; till then, whoever adds to it is a guest */
};

struct cal_head {
    int64_t stamp;               /* random, and new at each write */
    int64_t catalog_stamp;       /* likewise, at each change of the catalog */
    int64_t updated;             /* in seconds since 1970 */
    int64_t n_names;             /* in the catalog */
    int64_t next_index;          /* of a piece's records */
    struct cal_model_note model; /* sent with no attempt; new attempts start with it */

    struct cal_owner owner;
    int64_t kept_bytes; /* of its graphs and solutions */
    int64_t counted;    /* its size as its owner's account has it */

    struct cal_attempt *attempts;
    size_t n_attempts, attempts_capacity;
    /* Hashes of the latest ids that were dropped, lest a late batch pass for a new attempt's. */
    int64_t *dropped;
    size_t n_dropped, dropped_capacity;

    struct cal_names texts;   /* holds the ids, targets and guests */
    int64_t schema_1_attempt; /* see schema1.h; -1 for any other head */
};

void cal_head_init(struct cal_head *head);
void cal_head_fini(struct cal_head *head);

/* Into an initialized `struct cal_head`. */
cal_reader cal_read_head;
void cal_head_pack(struct cal_buffer *out, const struct cal_head *head);

/* Gives CAL_ENOTFOUND, with a message for the user. */
int cal_fail_no_run(struct cal_text run, struct cal_error *err);

/* Fails as `cal_fail_no_run` does if there is no such run. */
int cal_head_load(struct cal_head *head, struct cal_store *store, struct cal_text run,
                  struct cal_error *err);

/* For a scan of all heads, which a damaged one must not end: that is left empty. */
int cal_head_decode(struct cal_head *head, struct cal_key key, struct cal_text value,
                    struct cal_error *err);

/* About the size of the run's records. */
int64_t cal_head_bytes(const struct cal_head *head);

/* Replaces a text with a copy that lasts as long as the head. */
int cal_head_hold(struct cal_head *head, struct cal_text *text, struct cal_error *err);

/* Puts an empty attempt at `place` in the list. That moves the others in memory. */
int cal_head_insert(struct cal_head *head, size_t place, struct cal_text id, int64_t slot,
                    struct cal_error *err);

/* Takes it off the list, and leaves its records. */
void cal_head_remove(struct cal_head *head, struct cal_attempt *attempt);

/* Each gives NULL if there is none. Only the last gives a hidden one. */
struct cal_attempt *cal_head_current(const struct cal_head *head);
struct cal_attempt *cal_head_find(const struct cal_head *head, struct cal_text id);
struct cal_attempt *cal_head_slot(const struct cal_head *head, int64_t slot);

/* The attempt that a query names, or the current one if `id` is absent; or CAL_ENOTFOUND. */
int cal_head_choose(const struct cal_head *head, struct cal_text run, struct cal_text id,
                    struct cal_attempt **out, struct cal_error *err);

int cal_head_note_dropped(struct cal_head *head, struct cal_text id, struct cal_error *err);
bool cal_head_has_dropped(const struct cal_head *head, int64_t id_hash);

/* Whether any attempt, or the run, has this graph. */
bool cal_head_uses_graph(const struct cal_head *head, int64_t graph);

/* The daemon gives such an id to an attempt whose writers name none. */
#define CAL_UNNAMED "unnamed-"
bool cal_attempt_is_unnamed(const struct cal_attempt *attempt);

/* Makes `n` ranks, none of them seen. */
int cal_attempt_declare_ranks(struct cal_attempt *attempt, size_t n, struct cal_error *err);

/* The highest step, unless that is a stray one: alone, and far beyond all that came before. */
int64_t cal_attempt_reached(const struct cal_attempt *attempt);

int cal_pieces_append(struct cal_pieces *pieces, struct cal_piece piece, struct cal_error *err);
struct cal_span cal_pieces_steps(const struct cal_pieces *pieces);

/* Into the name of a `struct cal_owner`. */
cal_reader cal_read_owner;

/* Into a `struct cal_attempt`. */
cal_reader cal_read_ranks;

#endif
