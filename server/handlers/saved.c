/* `save`, `solution`, `solutions` and `delete_solution`: solutions that are kept under a name.
 * Each is two records, a label for listing and the solution itself, at the hash of the name. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "server/base/meter.h"
#include "server/handlers/handlers.h"
#include "server/runs/owner.h"
#include "server/store/record.h"

struct saving {
    struct cal_text run, name, attempt;
    const msgpack_object *options;
    bool replace;
};

enum { N_KEYS_TO_FIND = 2, N_KEYS_TO_SAVE = 5 };

static int read_params(const struct cal_call *call, size_t n_keys, struct saving *out,
                       struct cal_error *err)
{
    static const msgpack_object no_options = {MSGPACK_OBJECT_MAP, {.map = {0, NULL}}};
    *out = (struct saving){.options = &no_options};
    const struct cal_field fields[N_KEYS_TO_SAVE] = {
        {"run", cal_read_name, &out->run, CAL_REQUIRED},
        {"name", cal_read_name, &out->name, CAL_REQUIRED},
        {"options", cal_read_any, &out->options, CAL_OPTIONAL},
        {"attempt", cal_read_name, &out->attempt, CAL_OPTIONAL},
        {"replace", cal_read_bool, &out->replace, CAL_OPTIONAL},
    };
    return cal_read_fields(call->params, fields, n_keys, err);
}

static struct cal_key key_of(enum cal_record_kind kind, const struct saving *saving)
{
    return (struct cal_key){kind, saving->run,
                            (int64_t)(XXH3_64bits(saving->name.bytes, saving->name.size) >> 1)};
}

static int get(struct cal_store *store, enum cal_record_kind kind, const struct saving *saving,
               struct cal_buffer *value, struct cal_error *err)
{
    int rc = cal_store_get(store, key_of(kind, saving), value, err);
    if (rc == CAL_ENOTFOUND)
        return CAL_FAIL(err, rc, "run \"%.*s\" has no solution \"%.*s\"", CAL_TEXT_ARG(saving->run),
                        CAL_TEXT_ARG(saving->name));
    return rc;
}

/* Solves, and leaves the solution as the result, for `cal_write_save`. */
int cal_query_save(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct saving saving;
    int rc = read_params(call, N_KEYS_TO_SAVE, &saving, err);
    if (rc)
        return rc;
    if (cal_map_find(saving.options, "run") || cal_map_find(saving.options, "format"))
        return CAL_FAIL(err, CAL_EINVALID, "options: a saved solution takes no run or format");
    return cal_solve_run(store, saving.run, saving.attempt, saving.options, call, err);
}

static int pack_label(const struct saving *saving, struct cal_text solution, int64_t now,
                      struct cal_buffer *out, struct cal_error *err)
{
    static const char *const used[] = {"target", "method", "steps"};
    msgpack_unpacked unpacked;
    int rc = cal_meter_unpack(solution, &unpacked, err);
    struct cal_record record = cal_record_open(out);
    cal_pack_text(cal_record_key(&record, "name"), saving->name);
    cal_pack_int(cal_record_key(&record, "saved"), now);
    for (size_t i = 0; i < CAL_COUNT(used) && !rc; i++)
        cal_pack_object(cal_record_key(&record, used[i]), cal_map_find(&unpacked.data, used[i]));
    cal_pack_object(cal_record_key(&record, "options"), saving->options);
    msgpack_unpacked_destroy(&unpacked);
    return rc ? CAL_FAIL_AT(err, rc, "the solution cannot be saved") : 0;
}

/* Fails with CAL_ENOTFOUND if the run is missing, and otherwise says whether the solution is. */
static int look_up(struct cal_transaction *tx, const struct saving *saving,
                   struct cal_open_run **run, bool *exists, struct cal_error *err)
{
    int rc = cal_transaction_run(tx, saving->run, run, err);
    if (!rc && !(*run)->exists)
        rc = cal_fail_no_run(saving->run, err);
    if (rc)
        return rc;
    struct cal_buffer label = {0};
    rc = get(tx->store, CAL_KIND_LABEL, saving, &label, err);
    cal_buffer_fini(&label);
    *exists = rc != CAL_ENOTFOUND;
    /* A damaged one can still be replaced or deleted. */
    return rc == CAL_ENOTFOUND || rc == CAL_EIO ? 0 : rc;
}

static int keep(struct cal_open_run *run, const struct saving *saving,
                const struct cal_buffer *solution, struct cal_error *err)
{
    struct cal_key key = key_of(CAL_KIND_SOLUTION, saving);
    run->head_changed = true;
    return cal_stored_run_keep(&run->stored, key.kind, key.index, solution, err);
}

int cal_write_save(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct saving saving;
    bool exists = false;
    struct cal_open_run *run = NULL;
    int rc = read_params(call, N_KEYS_TO_SAVE, &saving, err);
    if (rc || (rc = look_up(tx, &saving, &run, &exists, err)) ||
        (rc = cal_owner_check(&run->stored.head, saving.run, call->grant, err)) ||
        (rc = cal_owner_check_room(tx, run, call->grant, (int64_t)call->result.size, err)))
        return rc;
    if (exists && !saving.replace)
        return CAL_FAIL(err, CAL_ECONFLICT,
                        "run \"%.*s\" has a solution \"%.*s\"; take another name, or replace it",
                        CAL_TEXT_ARG(saving.run), CAL_TEXT_ARG(saving.name));
    if (exists && (rc = cal_owner_check_replace(&run->stored.head, saving.run, call->grant, err)))
        return rc;
    struct cal_buffer solution = call->result;
    call->result = (struct cal_buffer){0};
    if (!(rc = pack_label(&saving, cal_buffer_text(&solution), tx->now, &call->result, err)) &&
        !(rc = cal_store_put(tx->store, key_of(CAL_KIND_LABEL, &saving), &call->result, err)))
        rc = keep(run, &saving, &solution, err);
    cal_buffer_fini(&solution);
    return rc;
}

int cal_write_delete_solution(struct cal_transaction *tx, struct cal_call *call,
                              struct cal_error *err)
{
    struct saving saving;
    bool exists = false;
    struct cal_open_run *run = NULL;
    int rc = read_params(call, N_KEYS_TO_FIND, &saving, err);
    if (rc || (rc = look_up(tx, &saving, &run, &exists, err)) || !exists)
        return rc ? rc : CAL_ENOTFOUND;
    struct cal_key label = key_of(CAL_KIND_LABEL, &saving);
    rc = cal_store_remove(tx->store, label, label.index, err);
    return rc ? rc : keep(run, &saving, NULL, err);
}

/* Without a head, the solution would be a leftover. A damaged head hides none. */
int cal_query_solution(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct saving saving;
    struct cal_head head;
    int rc = read_params(call, N_KEYS_TO_FIND, &saving, err);
    if (rc)
        return rc;
    if (!(rc = cal_store_begin(store, err)) && !(rc = cal_head_load(&head, store, saving.run, err)))
        cal_head_fini(&head);
    if (!rc || rc == CAL_EIO)
        rc = get(store, CAL_KIND_SOLUTION, &saving, &call->result, err);
    cal_store_rollback(store);
    return rc;
}

static int add_label(void *labels, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    if (!value.bytes)
        return cal_stored_decode(key, value, NULL, NULL, err);
    cal_buffer_append(cal_list_item(labels), value.bytes, value.size);
    return 0;
}

int cal_query_solutions(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct saving saving;
    struct cal_head head;
    int rc = read_params(call, 1, &saving, err);
    if (rc || (rc = cal_head_load(&head, store, saving.run, err)))
        return rc;
    cal_head_fini(&head);
    struct cal_record record = cal_record_open(&call->result);
    struct cal_list labels = cal_list_open(cal_record_key(&record, "solutions"));
    const struct cal_key_range of_run = {.kind = CAL_KIND_LABEL, .only = saving.run};
    return cal_store_scan(store, of_run, add_label, &labels, err);
}
