#include "server/runs/accounts.h"

#include <stdlib.h>

#include "proto/pack.h"
#include "server/access/teams.h"
#include "server/store/record.h"

#define KEY ((struct cal_key){CAL_KIND_TOTAL, cal_text_of("owners"), 0})

static void clear(struct cal_accounts *accounts)
{
    cal_names_fini(&accounts->owners);
    accounts->total = (struct cal_account){0};
}

void cal_accounts_fini(struct cal_accounts *accounts)
{
    clear(accounts);
    free(accounts->items);
    *accounts = (struct cal_accounts){0};
}

static int add(struct cal_accounts *accounts, struct cal_text owner, struct cal_account more,
               struct cal_error *err)
{
    size_t n = accounts->owners.n;
    uint32_t id = 0;
    if (!CAL_RESERVE(accounts->items, accounts->capacity, n + 1))
        return CAL_FAIL_NOMEM(err);
    accounts->items[n] = (struct cal_account){0};
    int rc = cal_names_add(&accounts->owners, owner.size ? owner : cal_text_of(""), &id, err);
    if (rc)
        return rc;
    accounts->items[id].runs += more.runs;
    accounts->items[id].bytes += more.bytes;
    accounts->total.runs += more.runs;
    accounts->total.bytes += more.bytes;
    return 0;
}

int cal_accounts_add(struct cal_accounts *accounts, const char *owner, struct cal_account more,
                     struct cal_error *err)
{
    accounts->changed = true;
    return add(accounts, cal_text_of(owner), more, err);
}

struct cal_account cal_accounts_of(const struct cal_accounts *accounts, const char *owner)
{
    uint32_t id = cal_names_find(&accounts->owners, cal_text_of(owner));
    return id == CAL_NO_ID ? (struct cal_account){0} : accounts->items[id];
}

static int read_accounts(const msgpack_object *value, void *accounts, struct cal_error *err)
{
    msgpack_object_map owners = {0};
    int rc = cal_read_map(value, &owners, err);
    for (uint32_t i = 0; i < owners.size && !rc; i++) {
        struct cal_text owner;
        int64_t v[2];
        if (!(rc = cal_read_text(&owners.ptr[i].key, &owner, err)) &&
            !(rc = cal_read_ints(&owners.ptr[i].val, v, CAL_COUNT(v), err)))
            rc = add(accounts, owner, (struct cal_account){v[0], v[1]}, err);
    }
    return rc;
}

/* A damaged head counts as a run of nobody's. */
static int count(void *accounts, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    struct cal_head head;
    int rc = cal_head_decode(&head, key, value, err);
    if (!rc)
        rc =
            cal_accounts_add(accounts, head.owner.name, (struct cal_account){1, head.counted}, err);
    cal_head_fini(&head);
    return rc;
}

int cal_accounts_recount(struct cal_accounts *accounts, struct cal_store *store,
                         struct cal_error *err)
{
    clear(accounts);
    accounts->changed = true;
    return cal_store_scan(store, (struct cal_key_range){.kind = CAL_KIND_HEAD}, count, accounts,
                          err);
}

/* Gives 1 if there is no sound record. */
static int read_stored(struct cal_accounts *accounts, struct cal_store *store, int64_t now,
                       struct cal_error *err)
{
    clear(accounts);
    accounts->loaded = now;
    int rc = cal_stored_find(store, KEY, read_accounts, accounts, err);
    return rc == CAL_ENOTFOUND || rc == CAL_EIO ? 1 : rc;
}

int cal_accounts_lock(struct cal_accounts *accounts, struct cal_store *store, int64_t now,
                      struct cal_error *err)
{
    if (accounts->is_locked)
        return 0;
    int rc = cal_store_lock(store, &KEY, 1, err);
    if (!rc && (rc = read_stored(accounts, store, now, err)) == 1)
        rc = cal_accounts_recount(accounts, store, err);
    accounts->is_locked = rc == 0;
    return rc;
}

int cal_accounts_load(struct cal_accounts *accounts, struct cal_store *store, int64_t now,
                      struct cal_error *err)
{
    int rc = accounts->loaded == now ? 0 : read_stored(accounts, store, now, err);
    return rc == 1 ? cal_accounts_lock(accounts, store, now, err) : rc;
}

int cal_accounts_save(struct cal_accounts *accounts, struct cal_store *store, struct cal_error *err)
{
    bool changed = accounts->changed;
    accounts->is_locked = accounts->changed = false;
    if (!changed)
        return 0;
    struct cal_buffer value = {0};
    struct cal_record record = cal_record_open(&value);
    for (uint32_t id = 0; id < accounts->owners.n; id++) {
        const struct cal_account *account = &accounts->items[id];
        if (account->runs > 0)
            cal_pack_ints(cal_record_text_key(&record, cal_names_text(&accounts->owners, id)),
                          (int64_t[]){account->runs, account->bytes}, 2);
    }
    int rc = cal_store_put(store, KEY, &value, err);
    cal_buffer_fini(&value);
    return rc;
}

void cal_accounts_publish(const struct cal_accounts *accounts)
{
    for (struct cal_team *team = &cal_everyone; team && accounts->loaded; team = team->next) {
        struct cal_account account =
            *team->name ? cal_accounts_of(accounts, team->name) : accounts->total;
        team->of[CAL_USE_RUNS].used = (size_t)account.runs;
        team->of[CAL_USE_BYTES].used = (size_t)account.bytes;
    }
}
