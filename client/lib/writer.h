/* writer.h: an id and its numbered batches, from being packed until the daemon has answered for
 * them. */
#ifndef CAL_WRITER_H
#define CAL_WRITER_H

#include "proto/observe.h"
#include "solver/steps/timeline.h"

struct cal_writer_batch {
    struct cal_buffer rows;
    uint64_t n_rows, n_observations;
    uint64_t settles; /* its answer settles the first this many queued observations; or 0 */
    int64_t sent;     /* when it first was, in seconds since 1970; 0 until then */
    struct cal_writer_batch *prev, *next;
};

/* Zero it, and then call `cal_writer_rename`. */
struct cal_writer {
    char id[33];
    int64_t first_seq; /* the number of the oldest batch; the others follow */
    struct cal_writer_batch *batches;
    size_t n, bytes;
    uint64_t n_packed; /* observations, ever */
    struct cal_writer_batch
        *spares; /* answered, and kept since fresh memory costs more than packing */
    size_t spare_bytes;
};

void cal_writer_fini(struct cal_writer *writer);

/* Takes a new random id, and numbers the batches from 1. */
int cal_writer_rename(struct cal_writer *writer, struct cal_error *err);

/* Packs all the sheets or none. With them, `n_queued` observations have been packed in all. */
int cal_writer_add(struct cal_writer *writer, const struct cal_timeline *sheets, uint64_t n_queued,
                   struct cal_error *err);

void cal_writer_drop_oldest(struct cal_writer *writer);

#endif
