/* writer.h: an id and its numbered batches, from being packed until the daemon has answered.
 * A job may send a weight only once, and a restored backup may lack it. So the batches that hold
 * the latest step of any weight are kept after their answer. */
#ifndef CAL_RUN_WRITER_H
#define CAL_RUN_WRITER_H

#include "client/lib/id.h"
#include "solver/base/buffer.h"
#include "solver/steps/timeline.h"

struct cal_run_writer_batch {
    struct cal_buffer rows;
    struct cal_buffer weights; /* the id and the step of each that it holds */
    uint64_t n_rows, n_observations;
    uint64_t settles; /* its answer settles the first this many queued observations; or 0 */
    int64_t sent;     /* when it first was, in seconds since 1970; 0 until then */
    int64_t seq;      /* of a kept batch; 0 if it went under an earlier id */
    bool is_resent;   /* it makes up for what the daemon has lost */
    struct cal_run_writer_batch *prev, *next;
};

struct cal_run_writer {
    struct cal_id id;
    bool names_attempt; /* its batches do, which must not change under one id */
    int64_t first_seq;  /* the number of the oldest batch; the others follow */
    struct cal_run_writer_batch *batches;
    size_t n, bytes;
    uint64_t n_packed;                    /* observations, ever */
    int64_t last_sent;                    /* of the last batch that was answered */
    struct cal_run_writer_batch *refused; /* those that may be tried again */

    struct cal_run_writer_batch *kept;
    size_t kept_bytes, pruned_bytes; /* now, and when those without a latest step were last freed */
    int64_t *latest_steps;           /* by a weight's id */
    size_t n_latest, latest_capacity;
    int64_t dropped_seq;   /* of the last batch that should be kept, and found no room */
    bool has_lost_weights; /* the daemon has lost such a batch */

    /* Answered batches, whose memory is used again since fresh memory costs more than packing. */
    struct cal_run_writer_batch *spares;
    size_t spare_bytes;
};

/* Takes a random id. */
int cal_run_writer_init(struct cal_run_writer *writer, struct cal_error *err);
void cal_run_writer_fini(struct cal_run_writer *writer);

/* Packs all the sheets or none. With them, `n_queued` observations have been packed in all. */
int cal_run_writer_add(struct cal_run_writer *writer, const struct cal_timeline *sheets,
                       uint64_t n_queued, struct cal_error *err);

/* Takes over a batch from malloc, as the last of the kept or of the unanswered ones. */
void cal_run_writer_adopt(struct cal_run_writer *writer, struct cal_run_writer_batch *batch,
                          bool is_kept);

/* The oldest batch has its answer. */
enum cal_batch_fate { CAL_BATCH_STORED, CAL_BATCH_DROPPED, CAL_BATCH_SET_ASIDE };
void cal_run_writer_settle(struct cal_run_writer *writer, enum cal_batch_fate fate);

/* Once all are answered: leaves only the batches that were set aside, as unanswered ones. They have
 * used up their numbers, so it takes a new id, as `cal_run_writer_restart` does. */
void cal_run_writer_retry(struct cal_run_writer *writer);

/* For a daemon that has only the batches up to `known`: takes a new id, and numbers from 1 an empty
 * batch that tells of the loss, the kept ones after `known`, and the unanswered ones. The id
 * follows from the old one, so that a replay that is broken off and begun again takes the same. */
int cal_run_writer_restart(struct cal_run_writer *writer, int64_t known, struct cal_error *err);

#endif
