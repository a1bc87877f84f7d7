/* spool.h: private files of what a job could not send before it ended.
 * A file holds a writer whole, with its numbers, so sending it counts each batch once however often
 * that is begun. It is for one daemon, and is deleted once that has stored all of it.
 *
 *     name     <hash of the daemon>-<hash of the run>-<when the job ended>-<writer>
 *     bytes    when it was first sent, or 0 | checksum of the rest | a msgpack map
 */
#ifndef CAL_SPOOL_H
#define CAL_SPOOL_H

#include "client/lib/local.h"
#include "client/lib/sender.h"

/* Needs the queue's lock. `out` is the file. */
int cal_spool_write(const struct cal_dial *dial, const struct cal_run_queue *queue,
                    const struct cal_run_writer *writer, struct cal_path *out,
                    struct cal_error *err);

/* What is known of a file. The texts are empty if it is damaged. */
struct cal_spooled {
    const char *path, *run, *daemon;
    bool is_for_this_daemon;
    bool has_reached_daemon; /* its job did, so its address was right */
    uint64_t n_observations;
};

struct cal_spool_visitor {
    bool (*wants)(void *context, const struct cal_spooled *file);
    void (*report)(void *context, const struct cal_spooled *file, const struct cal_error *failure);
    void *context;
    const char *as; /* the run that wanted files go to in place of their own; or NULL */
};

/* Sends each file that is wanted to this daemon, and reports it with NULL or with what went wrong.
 * Fails only if the folder cannot be read. */
int cal_spool_visit(const struct cal_dial *dial, const struct cal_spool_visitor *visitor,
                    struct cal_error *err);

/* Sends this daemon's files of `run`, or all of them if that is absent. It fails if one remains. */
int cal_spool_send(const struct cal_dial *dial, struct cal_text run, struct cal_error *err);

#endif
