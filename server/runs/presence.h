/* presence.h: who has written to an attempt lately, and who of them is still connected. Zero it to
 * start. Writers go by a hash, and one that finds no room is left out. Times are in milliseconds.
 */
#ifndef CAL_PRESENCE_H
#define CAL_PRESENCE_H

#include "proto/read.h"
#include "solver/base/buffer.h"

struct cal_sighting {
    int64_t writer, time_ms;
    int64_t connection; /* over which it sends steps; 0 if there is none, or it has closed */
};

struct cal_presence {
    struct cal_sighting *items;
    size_t n, capacity;
};

void cal_presence_fini(struct cal_presence *presence);

/* A batch without steps makes no connection count, and keeps only its own from falling silent. */
void cal_presence_note(struct cal_presence *presence, struct cal_sighting sighting, bool has_steps);

/* Gives whether any writer had that connection. */
bool cal_presence_leave(struct cal_presence *presence, int64_t connection);

/* Counts the writers of the last minute. */
size_t cal_presence_count(const struct cal_presence *presence, int64_t now_ms);

/* Whether a job is still sending steps. A daemon that crashed has recorded no closing, so there is
 * no telling of a connection that has long been silent, or since before `up_since_ms`. */
enum cal_liveness { CAL_ENDED, CAL_SILENT, CAL_RUNNING };
enum cal_liveness cal_presence_liveness(const struct cal_presence *presence, int64_t now_ms,
                                        int64_t up_since_ms);

/* Leaves out those that no longer matter. */
void cal_presence_pack(struct cal_buffer *out, const struct cal_presence *presence, int64_t now_ms);
cal_reader cal_read_presence;

#endif
