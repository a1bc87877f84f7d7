/* writer.h: how far a writer has come, which is what makes each of its batches count once.
 * Only the next number is taken, so one number says which batches have been dealt with.
 *
 * Idle writers are forgotten, and a resent batch must not then pass for a new writer's. So a batch
 * says when it was first sent, and the store keeps the horizon: the latest such time of all that it
 * has forgotten. A batch from after the horizon is surely new, whatever the clocks say; an earlier
 * one of an unknown writer is refused. A writer that gives no times is never forgotten. */
#ifndef CAL_WRITER_H
#define CAL_WRITER_H

#include "proto/observe.h"
#include "proto/read.h"
#include "server/store/store.h"
#include "solver/base/names.h"

/* A writer that names no attempt stays with the one that its first batch went to. So does one whose
 * job has ended, since its replay may be begun again. */
struct cal_tie {
    int64_t run, attempt; /* hashes */
    /* It came after that attempt's job had ended here, so an earlier step would be a rerun's.
     * INT64_MAX once it has sent one: all that follows is refused too. */
    int64_t floor;
    int64_t step; /* of its last batch that had one; or -1 */
};

enum { CAL_MAX_TIES = 8 };

struct cal_writer {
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
    struct cal_tie ties[CAL_MAX_TIES]; /* for the runs that it has last written to */
    size_t n_ties;
    bool
        is_denied; /* its next batch surely is not stored, and may wait long: it is not forgotten */
    int64_t pass;  /* lets it go on with its last run under a token of another name; or 0 */
    bool is_used;  /* since the last save */
};

void cal_writer_fini(struct cal_writer *writer);

/* Into a zeroed `struct cal_writer`. */
cal_reader cal_read_writer;

static inline bool cal_writer_is_old(const struct cal_writer *writer, int64_t cutoff)
{
    return writer->seq > 0 && !writer->is_denied && writer->updated < cutoff &&
           writer->sent < cutoff;
}

/* An unknown one is zeroed. After a failure, it needs no `cal_writer_fini`. */
int cal_writer_load(struct cal_writer *writer, struct cal_store *store, struct cal_text id,
                    struct cal_error *err);

/* NULL if it has none. */
const struct cal_tie *cal_writer_tie(const struct cal_writer *writer, struct cal_text run);
void cal_writer_set_tie(struct cal_writer *writer, struct cal_tie tie);

/* Of all that stays the same from one send of a batch to the next. */
int cal_batch_hash(const msgpack_object *batch, int64_t *hash, struct cal_error *err);

/* Gives 0 for the next batch and 1 for a repeat of a stored one. Fails with CAL_ESEQUENCE after a
 * gap, CAL_ECONFLICT for another's first batch, and CAL_EINVALID for a repeat of a refused one. */
int cal_writer_check(struct cal_writer *writer, struct cal_ticket ticket,
                     const msgpack_object *batch, struct cal_error *err);

/* Fails with CAL_ELIMIT if the writer may be a forgotten one that has had this batch stored. */
int cal_writer_check_age(struct cal_ticket ticket, int64_t horizon, struct cal_error *err);

/* Moves past the next batch. */
int cal_writer_advance(struct cal_writer *writer, struct cal_ticket ticket, bool refused,
                       struct cal_error *err);

/* Gives `if_damaged` in place of a damaged one. */
int cal_horizon_load(struct cal_store *store, int64_t if_damaged, int64_t *horizon,
                     struct cal_error *err);
#define CAL_HORIZON_KEY ((struct cal_key){CAL_KIND_TOTAL, cal_text_of("horizon"), 0})

/* The writers that are in memory. Zero it to start. */
struct cal_writers {
    struct cal_names names;
    struct cal_writer *items; /* by the same ids */
    size_t capacity;
};

/* Forgets them all, saved or not. It can be used again. */
void cal_writers_fini(struct cal_writers *writers);

/* A writer, until the next call of this. It is loaded unless it is in memory. */
int cal_writers_use(struct cal_writers *writers, struct cal_store *store, struct cal_text name,
                    struct cal_writer **out, struct cal_error *err);

/* Saves those that have been used since the last save, and have had a batch, if only a denied one.
 */
int cal_writers_save(struct cal_writers *writers, struct cal_store *store, struct cal_error *err);

#endif
