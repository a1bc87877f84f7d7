#include "server/runs/leftovers.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/limits.h"
#include "proto/pack.h"
#include "server/store/record.h"

#define PREFIX "unfinished/"
enum { PREFIX_BYTES = sizeof PREFIX - 1, STALE_SECONDS = 60 };

struct name {
    char text[sizeof PREFIX + CAL_MAX_NAME_BYTES];
};

static struct cal_key key_of(struct cal_text run, struct name *name)
{
    (void)snprintf(name->text, sizeof name->text, PREFIX "%.*s", CAL_TEXT_ARG(run));
    return (struct cal_key){CAL_KIND_TOTAL, cal_text_of(name->text), 0};
}

static int read_mark(const msgpack_object *value, void *mark, struct cal_error *err)
{
    int64_t v[2];
    int rc = cal_read_ints(value, v, CAL_COUNT(v), err);
    if (!rc)
        *(struct cal_mark *)mark = (struct cal_mark){v[0], v[1]};
    return rc;
}

int cal_mark_load(struct cal_store *store, struct cal_text run, struct cal_mark *mark,
                  struct cal_error *err)
{
    *mark = (struct cal_mark){0};
    int rc = cal_stored_find(store, key_of(run, &(struct name){0}), read_mark, mark, err);
    return rc == CAL_EIO ? 0 : rc;
}

int cal_mark_save(struct cal_store *store, struct cal_text run, const struct cal_mark *mark,
                  struct cal_error *err)
{
    struct name name;
    struct cal_key key = key_of(run, &name);
    if (!mark)
        return cal_store_remove(store, key, 0, err);
    struct cal_buffer value = {0};
    cal_pack_ints(&value, (int64_t[]){mark->import, mark->updated}, 2);
    int rc = cal_store_put(store, key, &value, err);
    cal_buffer_fini(&value);
    return rc;
}

bool cal_mark_is_stale(struct cal_mark mark, int64_t now)
{
    return !mark.import || llabs(now - mark.updated) > STALE_SECONDS;
}

struct search {
    int64_t now;
    struct cal_buffer *run;
};

/* Gives 1 to end the scan. */
static int look_at(void *context, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    const struct search *search = context;
    struct cal_mark mark = {0};
    if (key.name.size <= PREFIX_BYTES || memcmp(key.name.bytes, PREFIX, PREFIX_BYTES) != 0)
        return 1;
    if (cal_stored_decode(key, value, read_mark, &mark, err) == CAL_ENOMEM)
        return CAL_ENOMEM;
    if (cal_mark_is_stale(mark, search->now))
        cal_buffer_append(search->run, key.name.bytes + PREFIX_BYTES, key.name.size - PREFIX_BYTES);
    return search->run->size > 0;
}

int cal_leftovers_find(struct cal_store *store, int64_t now, struct cal_buffer *run,
                       struct cal_error *err)
{
    const struct cal_key_range marks = {.kind = CAL_KIND_TOTAL, .after = cal_text_of(PREFIX)};
    int rc = cal_store_scan(store, marks, look_at, &(struct search){now, run}, err);
    return rc < 0 ? rc : cal_buffer_check(run, err);
}

struct part {
    int64_t bytes_left, last;
};

/* Gives 1 to end the scan. */
static int weigh(void *context, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    (void)err;
    struct part *part = context;
    if ((part->bytes_left -= (int64_t)value.size) > 0)
        return 0;
    part->last = key.index;
    return 1;
}

int cal_leftovers_clear(struct cal_store *store, struct cal_text run, int64_t most_bytes,
                        struct cal_error *err)
{
    struct cal_mark mark;
    struct part part = {most_bytes, INT64_MAX};
    int rc = cal_mark_load(store, run, &mark, err);
    if (rc)
        return rc == CAL_ENOTFOUND ? 0 : rc;
    for (enum cal_record_kind kind = CAL_KIND_CATALOG; kind < CAL_KIND_END; kind++) {
        if (most_bytes < INT64_MAX)
            rc =
                cal_store_scan(store, (struct cal_key_range){kind, .only = run}, weigh, &part, err);
        if (rc < 0 ||
            (rc = cal_store_remove(store, (struct cal_key){kind, run, 0}, part.last, err)))
            return rc;
        /* With that mark, an import that was only slow learns that its records are going. */
        if (part.bytes_left <= 0)
            return (rc = cal_mark_save(store, run, &(struct cal_mark){0}, err)) ? rc : 1;
    }
    return cal_mark_save(store, run, NULL, err);
}
