/* observe.h: the params of `observe`, which are one batch. */
#ifndef CAL_PROTO_OBSERVE_H
#define CAL_PROTO_OBSERVE_H

#include "proto/pack.h"
#include "proto/read.h"
#include "solver/steps/sheet.h"

/* The number of a batch. `writer` is absent for a batch that has none. */
struct cal_ticket {
    struct cal_text writer;
    int64_t seq;
    int64_t sent; /* when it first was, in seconds since 1970; or 0 */
};

/* Who sends a batch, and to which run. */
struct cal_source {
    struct cal_text run;
    struct cal_text attempt; /* or absent */
    int64_t rank, n_ranks;   /* both 0 if they are not declared */

    /* Each of these is 0 if it is not given. */
    int64_t task; /* which of its launcher's processes it is, from 1, if it declares no rank */
    int64_t started_ms; /* when the attempt began, since 1970; `age_ms` needs no right clock */
    int64_t age_ms;     /* how long before this send the writer began */
    int64_t ended_ms;   /* in a replay: how long before this send the writer's job ended */
    int64_t revision;   /* of the graph that the writer has set */
    bool lost;          /* the daemon has lost weights of this writer, and lacks them still */
};

/* Reads the ticket alone, since a batch that is invalid otherwise still uses up its number. */
int cal_ticket_read(const msgpack_object *params, struct cal_ticket *out, struct cal_error *err);

/* Reads `age_ms` or `ended_ms`. A 0 becomes 1, so that it counts as given. */
cal_reader cal_read_elapsed;

int cal_source_check(const struct cal_source *source, struct cal_error *err);

/* Whether a key of a batch may differ from one send of it to the next. */
bool cal_batch_key_varies(struct cal_text key);

/* Packs all of a batch but for the value of "packed", which must follow. */
void cal_batch_pack_start(struct cal_buffer *out, const struct cal_source *source,
                          struct cal_ticket ticket);

/* Zero it once; it can then be read into again and again. */
struct cal_batch {
    struct cal_source source;
    struct cal_span steps;
    struct cal_rows rows;
    /* A row's id is a declared one if the batch is packed, and otherwise an index of `names`. */
    bool packed;
    struct cal_text *names;
    size_t names_capacity;
    uint32_t at_fault; /* after a failure: the declared id of the row at fault, or CAL_NO_ID */
};

int cal_batch_read(struct cal_batch *batch, const msgpack_object *params, struct cal_error *err);
void cal_batch_fini(struct cal_batch *batch);

#endif
