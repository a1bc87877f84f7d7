/* presence.h: who has written to a run lately. Zero it to start. It is only ever shown, so writers
 * go by a hash, and one that finds no room is left out. */
#ifndef CAL_PRESENCE_H
#define CAL_PRESENCE_H

#include "proto/read.h"
#include "solver/base/buffer.h"

struct cal_sighting {
    int64_t writer, time; /* a hash, and seconds since 1970 */
};

struct cal_presence {
    struct cal_sighting *items;
    size_t n, capacity;
};

void cal_presence_fini(struct cal_presence *presence);
void cal_presence_note(struct cal_presence *presence, struct cal_text writer, int64_t now);

/* Each takes only the writers of the minute before `now`. */
size_t cal_presence_count(const struct cal_presence *presence, int64_t now);
void cal_presence_pack(struct cal_buffer *out, const struct cal_presence *presence, int64_t now);

cal_reader cal_read_presence;

#endif
