#include "solver/base/names.h"

#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "solver/base/array.h"

struct cal_name {
    UT_hash_handle hh;
    uint32_t id;
    char bytes[];
};

static unsigned hash_of(const struct cal_names *names, struct cal_text name)
{
    return (unsigned)XXH3_64bits_withSeed(name.bytes, name.size, names->seed);
}

void cal_names_fini(struct cal_names *names)
{
    HASH_CLEAR(hh, names->index);
    for (size_t i = 0; i < names->n; i++)
        free(names->by_id[i]);
    free(names->by_id);
    *names = (struct cal_names){0};
}

uint32_t cal_names_find(const struct cal_names *names, struct cal_text name)
{
    unsigned hash = hash_of(names, name);
    struct cal_name *found;
    HASH_FIND_BYHASHVALUE(hh, names->index, name.bytes, name.size, hash, found);
    return found ? found->id : CAL_NO_ID;
}

int cal_names_add(struct cal_names *names, struct cal_text name, uint32_t *id,
                  struct cal_error *err)
{
    *id = cal_names_find(names, name);
    if (*id != CAL_NO_ID)
        return 0;
    if (!CAL_RESERVE(names->by_id, names->capacity, names->n + 1))
        return CAL_FAIL_NOMEM(err);
    struct cal_name *added = calloc(1, sizeof *added + name.size + 1);
    if (!added)
        return CAL_FAIL_NOMEM(err);
    memcpy(added->bytes, name.bytes, name.size);
    /* Clients choose the names. A heap address is a seed that they cannot know. */
    if (!names->index)
        names->seed = (uintptr_t)added;
    unsigned hash = hash_of(names, name);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, names->index, added->bytes, name.size, hash, added);
    if (!added->hh.tbl) {
        free(added);
        return CAL_FAIL_NOMEM(err);
    }
    *id = added->id = (uint32_t)names->n;
    names->by_id[names->n++] = added;
    return 0;
}

struct cal_text cal_names_text(const struct cal_names *names, uint32_t id)
{
    return (struct cal_text){names->by_id[id]->bytes, names->by_id[id]->hh.keylen};
}

void cal_names_truncate(struct cal_names *names, size_t n)
{
    while (names->index && names->n > n) {
        struct cal_name *last = names->by_id[--names->n];
        HASH_DELETE(hh, names->index, last);
        free(last);
    }
}

static int by_name(const void *a, const void *b, void *by_id)
{
    struct cal_name **entries = by_id;
    return strcmp(entries[*(const uint32_t *)a]->bytes, entries[*(const uint32_t *)b]->bytes);
}

uint32_t *cal_names_sorted(const struct cal_names *names)
{
    uint32_t *ids = calloc(names->n + 1, sizeof *ids);
    if (!ids)
        return NULL;
    for (uint32_t id = 0; id < names->n; id++)
        ids[id] = id;
    qsort_r(ids, names->n, sizeof *ids, by_name, names->by_id);
    return ids;
}
