#include "server/runs/presence.h"

#include <stdlib.h>

#include "proto/pack.h"
#include "server/store/record.h"
#include "solver/base/array.h"

/* The list is saved at each commit, which is what limits it. */
enum { LATELY_MS = 60 * 1000, LONGEST_SILENCE_MS = 60 * LATELY_MS, MOST_WRITERS = 4096 };

void cal_presence_fini(struct cal_presence *presence)
{
    free(presence->items);
    *presence = (struct cal_presence){0};
}

static bool is_recent(struct cal_sighting sighting, int64_t now_ms)
{
    return sighting.time_ms > now_ms - LATELY_MS;
}

static bool is_connected(struct cal_sighting sighting, int64_t now_ms)
{
    return sighting.connection && sighting.time_ms > now_ms - LONGEST_SILENCE_MS;
}

void cal_presence_note(struct cal_presence *presence, struct cal_sighting sighting, bool has_steps)
{
    size_t at = 0;
    while (at < presence->n && presence->items[at].writer != sighting.writer)
        at++;
    if (at == MOST_WRITERS || !CAL_RESERVE(presence->items, presence->capacity, at + 1))
        return;
    int64_t before = at < presence->n ? presence->items[at].connection : 0;
    if (!has_steps && sighting.connection && sighting.connection != before) {
        if (before)
            return;
        sighting.connection = 0;
    }
    presence->items[at] = sighting;
    presence->n = CAL_MAX(presence->n, at + 1);
}

bool cal_presence_leave(struct cal_presence *presence, int64_t connection)
{
    bool found = false;
    for (size_t i = 0; i < presence->n; i++) {
        if (presence->items[i].connection == connection) {
            presence->items[i].connection = 0;
            found = true;
        }
    }
    return found;
}

size_t cal_presence_count(const struct cal_presence *presence, int64_t now_ms)
{
    size_t n = 0;
    for (size_t i = 0; i < presence->n; i++)
        n += is_recent(presence->items[i], now_ms);
    return n;
}

enum cal_liveness cal_presence_liveness(const struct cal_presence *presence, int64_t now_ms,
                                        int64_t up_since_ms)
{
    enum cal_liveness liveness = CAL_ENDED;
    for (size_t i = 0; i < presence->n && liveness != CAL_RUNNING; i++) {
        struct cal_sighting sighting = presence->items[i];
        if (is_connected(sighting, now_ms))
            liveness = is_recent(sighting, now_ms) && sighting.time_ms >= up_since_ms ? CAL_RUNNING
                                                                                      : CAL_SILENT;
    }
    return liveness;
}

void cal_presence_pack(struct cal_buffer *out, const struct cal_presence *presence, int64_t now_ms)
{
    struct cal_list list = cal_list_open(out);
    for (size_t i = 0; i < presence->n; i++) {
        struct cal_sighting s = presence->items[i];
        if (is_recent(s, now_ms) || is_connected(s, now_ms))
            cal_pack_ints(cal_list_item(&list), (int64_t[]){s.writer, s.time_ms, s.connection}, 3);
    }
}

int cal_read_presence(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_presence *presence = out;
    msgpack_object_array list = {0};
    int rc = cal_read_array(value, &list, err);
    if (!rc && list.size > MOST_WRITERS)
        rc = CAL_FAIL(err, CAL_ELIMIT, "they are past the limit of %d", MOST_WRITERS);
    if (!rc && !CAL_RESERVE(presence->items, presence->capacity, list.size))
        rc = CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < list.size && !rc; i++) {
        int64_t v[3];
        if (!(rc = cal_read_ints(&list.ptr[i], v, CAL_COUNT(v), err)))
            presence->items[presence->n++] = (struct cal_sighting){v[0], v[1], v[2]};
    }
    return rc;
}
