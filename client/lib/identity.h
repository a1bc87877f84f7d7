/* identity.h: who a handle writes as: its run, its attempt and its rank. */
#ifndef CAL_IDENTITY_H
#define CAL_IDENTITY_H

#include "client/lib/launcher.h"
#include "client/lib/public.h"
#include "proto/limits.h"
#include "proto/observe.h"

struct cal_identity {
    char run[CAL_MAX_NAME_BYTES + 1];
    char
        attempt[CAL_MAX_NAME_BYTES + 1]; /* empty until the daemon has told it, if none was given */
    bool has_own_attempt;                /* even before it has written anything */
    int64_t rank, n_ranks;
    int64_t task;         /* see `struct cal_source` */
    struct cal_id launch; /* by which `join` finds the attempt; or empty */

    /* Times by `cal_boot_ms`. */
    int64_t since_ms; /* an attempt of the launch that has been idle since is an earlier start's */
    int64_t opened_ms;
    int64_t ended_ms; /* in a replay; otherwise 0 */
};

/* Decides what the name and the options leave open. It prints a name that it has made up. */
int cal_identity_init(struct cal_identity *identity, const char *name,
                      struct cal_run_options options, struct cal_error *err);

/* As of this moment. It borrows the texts. */
struct cal_source cal_identity_source(const struct cal_identity *identity);

/* Whether the daemon must say which attempt to write to. A replay always asks, since the one that
 * its job was given may have gone to another. */
bool cal_identity_must_join(const struct cal_identity *identity);

/* The params of `join`. */
void cal_identity_pack_join(const struct cal_identity *identity, const struct cal_id *writer,
                            struct cal_buffer *out);

/* The params of `graph`, from the packed graph and target. The target may be empty. */
void cal_identity_pack_graph(const struct cal_identity *identity, struct cal_text graph,
                             struct cal_text target, int64_t revision, struct cal_buffer *out);

#endif
