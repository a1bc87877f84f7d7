/* cursor.h: how far a writer has come, which is what makes each of its batches count once.
 * Only the next number is taken, so one number says which batches have been dealt with.
 *
 * Idle writers are forgotten, and a resent batch must not then pass for a new writer's. So a batch
 * says when it was first sent, and the store keeps the horizon: the latest such time of all that it
 * has forgotten. A batch from after the horizon is surely new, whatever the clocks say; an earlier
 * one of an unknown writer is refused. A writer that gives no times is never forgotten. */
#ifndef CAL_CURSOR_H
#define CAL_CURSOR_H

#include "proto/observe.h"
#include "proto/read.h"
#include "server/store/store.h"

struct cal_cursor {
    int64_t seq;        /* the last that was dealt with; 0 for a new writer */
    int64_t first_hash; /* of batch 1 */
    int64_t updated;    /* in seconds since 1970 */
    int64_t sent;       /* the latest of its batches'; INT64_MAX if one had none */
    /* Makes each save a real write. Otherwise a repeat could be acknowledged on the strength of a
     * commit that a crash left visible, but not yet synced or replicated. */
    int64_t saves;
    /* The stretches of numbers that were refused, so that a repeat is not acknowledged as stored.
     * The oldest are dropped, and up to `unsure` there is no telling. */
    struct cal_span *refused;
    size_t n_refused, refused_capacity;
    int64_t unsure;
};

void cal_cursor_fini(struct cal_cursor *cursor);

/* Into a zeroed `struct cal_cursor`. */
cal_reader cal_read_cursor;

static inline bool cal_cursor_is_old(const struct cal_cursor *cursor, int64_t cutoff)
{
    return cursor->seq > 0 && cursor->updated < cutoff && cursor->sent < cutoff;
}

/* An unknown writer gets a new cursor. After a failure, it needs no `cal_cursor_fini`. */
int cal_cursor_load(struct cal_cursor *cursor, struct cal_store *store, struct cal_text writer,
                    struct cal_error *err);
int cal_cursor_save(struct cal_cursor *cursor, struct cal_store *store, struct cal_text writer,
                    struct cal_error *err);

/* Gives 0 for the next batch and 1 for a repeat of a stored one. Fails with CAL_ESEQUENCE after a
 * gap, CAL_ECONFLICT for another's first batch, and CAL_EINVALID for a repeat of a refused one. */
int cal_cursor_check(struct cal_cursor *cursor, struct cal_ticket ticket,
                     const msgpack_object *batch, struct cal_error *err);

/* Fails with CAL_ELIMIT if the writer may be a forgotten one that has had this batch stored. */
int cal_cursor_check_age(struct cal_ticket ticket, int64_t horizon, struct cal_error *err);

/* Moves past the next batch. */
int cal_cursor_advance(struct cal_cursor *cursor, struct cal_ticket ticket, bool refused,
                       struct cal_error *err);

#endif
