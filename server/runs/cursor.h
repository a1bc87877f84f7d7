/* cursor.h: how far a writer has come, which is what makes each of its batches count once.
 * Only the next number is taken, so one number says which batches have been dealt with. */
#ifndef CAL_CURSOR_H
#define CAL_CURSOR_H

#include "proto/observe.h"
#include "server/store/store.h"

enum { CAL_REFUSALS_KEPT = 64 };

struct cal_cursor {
    int64_t seq;        /* the last that was dealt with; 0 for a new writer */
    int64_t first_hash; /* of batch 1 */
    int64_t updated;    /* in seconds since 1970 */
    /* The latest invalid batches, so that a repeat of one is not acknowledged as stored. */
    int64_t refused[CAL_REFUSALS_KEPT];
    size_t n_refused;
};

/* An unknown writer gets a new cursor. */
int cal_cursor_load(struct cal_cursor *cursor, struct cal_store *store, struct cal_text writer,
                    struct cal_error *err);
int cal_cursor_save(const struct cal_cursor *cursor, struct cal_store *store,
                    struct cal_text writer, struct cal_error *err);

/* Gives 0 for the next batch and 1 for a repeat of a stored one. Fails with CAL_ESEQUENCE after a
 * gap, CAL_ECONFLICT for another's first batch, and CAL_EINVALID for a repeat of a refused one. */
int cal_cursor_check(struct cal_cursor *cursor, struct cal_ticket ticket,
                     const msgpack_object *batch, struct cal_error *err);

/* Moves past the next batch. */
void cal_cursor_advance(struct cal_cursor *cursor, bool refused);

#endif
