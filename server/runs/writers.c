#include "server/runs/writers.h"

#include <stdlib.h>

void cal_writers_fini(struct cal_writers *writers)
{
    for (size_t id = 0; id < writers->names.n; id++)
        cal_cursor_fini(&writers->open[id].cursor);
    cal_names_fini(&writers->names);
    free(writers->open);
    *writers = (struct cal_writers){0};
}

static int load(struct cal_writers *writers, struct cal_store *store, struct cal_text name,
                uint32_t *id, struct cal_error *err)
{
    if (!CAL_RESERVE(writers->open, writers->capacity, writers->names.n + 1))
        return CAL_FAIL_NOMEM(err);
    struct cal_open_cursor *open = &writers->open[writers->names.n];
    *open = (struct cal_open_cursor){0};
    int rc = cal_cursor_load(&open->cursor, store, name, err);
    if (!rc && (rc = cal_names_add(&writers->names, name, id, err)))
        cal_cursor_fini(&open->cursor);
    return rc;
}

int cal_writers_use(struct cal_writers *writers, struct cal_store *store, struct cal_text name,
                    struct cal_cursor **out, struct cal_error *err)
{
    uint32_t id = cal_names_find(&writers->names, name);
    int rc = id == CAL_NO_ID ? load(writers, store, name, &id, err) : 0;
    if (rc)
        return rc;
    struct cal_open_cursor *open = &writers->open[id];
    if (!open->in_use) {
        open->in_use = true;
        open->next_in_use = writers->in_use;
        writers->in_use = id + 1;
    }
    *out = &open->cursor;
    return 0;
}

int cal_writers_save(struct cal_writers *writers, struct cal_store *store, struct cal_error *err)
{
    int rc = 0;
    while (writers->in_use && !rc) {
        uint32_t id = writers->in_use - 1;
        struct cal_open_cursor *open = &writers->open[id];
        writers->in_use = open->next_in_use;
        open->in_use = false;
        if (open->cursor.seq > 0)
            rc = cal_cursor_save(&open->cursor, store, cal_names_text(&writers->names, id), err);
    }
    return rc;
}
