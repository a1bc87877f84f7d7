#include "server/runs/presence.h"

#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "proto/pack.h"
#include "server/store/record.h"
#include "solver/base/array.h"

/* The list is saved at each commit, which is what limits it. */
enum { LIVE_SECONDS = 60, MOST_WRITERS = 4096 };

void cal_presence_fini(struct cal_presence *presence)
{
    free(presence->items);
    *presence = (struct cal_presence){0};
}

static bool is_live(struct cal_sighting sighting, int64_t now)
{
    return sighting.time > now - LIVE_SECONDS;
}

void cal_presence_note(struct cal_presence *presence, struct cal_text writer, int64_t now)
{
    int64_t hash = (uint32_t)XXH3_64bits(writer.bytes, writer.size);
    size_t at = 0;
    while (at < presence->n && presence->items[at].writer != hash)
        at++;
    if (at == MOST_WRITERS || !CAL_RESERVE(presence->items, presence->capacity, at + 1))
        return;
    presence->items[at] = (struct cal_sighting){hash, now};
    presence->n = CAL_MAX(presence->n, at + 1);
}

size_t cal_presence_count(const struct cal_presence *presence, int64_t now)
{
    size_t n = 0;
    for (size_t i = 0; i < presence->n; i++)
        n += is_live(presence->items[i], now);
    return n;
}

void cal_presence_pack(struct cal_buffer *out, const struct cal_presence *presence, int64_t now)
{
    cal_pack_array(out, cal_presence_count(presence, now));
    for (size_t i = 0; i < presence->n; i++)
        if (is_live(presence->items[i], now))
            cal_pack_ints(out, (int64_t[]){presence->items[i].writer, presence->items[i].time}, 2);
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
        int64_t pair[2];
        if (!(rc = cal_read_ints(&list.ptr[i], pair, CAL_COUNT(pair), err)))
            presence->items[presence->n++] = (struct cal_sighting){pair[0], pair[1]};
    }
    return rc;
}
