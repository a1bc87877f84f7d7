/* `ping`, `runs`, `graph` and `delete`: the methods on the daemon, and on a run as a whole. */
#include <time.h>

#include "proto/solving/solve.h"
#include "server/handlers/handlers.h"
#include "server/store/record.h"
#include "solver/stats/count.h"

struct listing {
    const struct cal_grant *grant;
    struct cal_list runs;
};

static void pack_non_finite(struct cal_record *record, const struct cal_head *head)
{
    uint64_t nan = 0, inf = 0;
    for (size_t i = 0; i < head->n_pieces; i++) {
        if (cal_head_keeps(head, head->pieces[i].steps)) {
            nan = cal_count_sum(nan, head->pieces[i].nan);
            inf = cal_count_sum(inf, head->pieces[i].inf);
        }
    }
    cal_pack_int(cal_record_key(record, "nan"), (int64_t)nan);
    cal_pack_int(cal_record_key(record, "inf"), (int64_t)inf);
}

static void pack_run(struct cal_buffer *out, struct cal_text name, const struct cal_head *head,
                     bool damaged)
{
    size_t n_attempts = head->attempt_ids.n;
    int64_t ranks_seen = 0;
    for (size_t i = 0; i < head->n_ranks; i++)
        ranks_seen += head->ranks[i].seen;
    struct cal_record record = cal_record_open(out);
    cal_pack_text(cal_record_key(&record, "name"), name);
    cal_pack_int(cal_record_key(&record, "tensors"), head->n_live_tensors);
    cal_pack_span(cal_record_key(&record, "steps"), cal_head_stored_steps(head));
    cal_pack_int(cal_record_key(&record, "batches"), head->batches);
    cal_pack_bool(cal_record_key(&record, "has_graph"), head->has_graph);
    cal_record_key(&record, "attempt");
    if (n_attempts)
        cal_pack_text(out, cal_names_text(&head->attempt_ids, (uint32_t)n_attempts - 1));
    else
        cal_pack_nil(out);
    cal_pack_int(cal_record_key(&record, "ranks"), (int64_t)head->n_ranks);
    cal_pack_int(cal_record_key(&record, "ranks_seen"), ranks_seen);
    cal_pack_int(cal_record_key(&record, "updated"), head->updated);
    cal_pack_int(cal_record_key(&record, "writers"),
                 (int64_t)cal_presence_count(&head->writers, time(NULL)));
    pack_non_finite(&record, head);
    if (damaged)
        cal_pack_bool(cal_record_key(&record, "damaged"), true);
}

static int list_run(void *context, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    struct listing *listing = context;
    if (!cal_grant_covers(listing->grant, key.name))
        return 0;
    struct cal_head head;
    cal_head_init(&head);
    int rc = cal_stored_decode(key, value, cal_read_head, &head, err);
    if (rc)
        cal_head_fini(&head);
    pack_run(cal_list_item(&listing->runs), key.name, &head, rc != 0);
    cal_head_fini(&head);
    return rc == CAL_EIO ? 0 : rc;
}

int cal_query_runs(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    int rc = cal_read_fields(call->params, NULL, 0, err);
    if (rc)
        return rc;
    struct cal_record record = cal_record_open(&call->result);
    struct listing listing = {call->grant, cal_list_open(cal_record_key(&record, "runs"))};
    const struct cal_key_range heads = {.kind = CAL_KIND_HEAD};
    return cal_store_scan(store, heads, list_run, &listing, err);
}

struct upload {
    struct cal_text run;
    const msgpack_object *graph;
};

static int read_upload(const struct cal_call *call, struct upload *upload, struct cal_error *err)
{
    const struct cal_field fields[] = {
        {"run", cal_read_name, &upload->run, CAL_REQUIRED},
        {"graph", cal_read_any, &upload->graph, CAL_REQUIRED},
    };
    return cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
}

static bool removes(const struct upload *upload)
{
    return upload->graph->type == MSGPACK_OBJECT_BOOLEAN && !upload->graph->via.boolean;
}

int cal_query_graph(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    (void)store;
    struct upload upload = {0};
    int rc = read_upload(call, &upload, err);
    return rc || removes(&upload) ? rc : cal_graph_check(upload.graph, err);
}

int cal_write_graph(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct upload upload = {0};
    struct cal_open_run *run = NULL;
    int rc = read_upload(call, &upload, err);
    if (rc || (rc = cal_transaction_run_or_new(tx, upload.run, &run, err)))
        return rc;
    struct cal_key key = {CAL_KIND_GRAPH, upload.run, 0};
    run->exists = run->changed = true;
    run->stored.head.has_graph = !removes(&upload);
    if (removes(&upload))
        return cal_store_remove(tx->store, key, 0, err);
    struct cal_buffer value = {0};
    cal_pack_object(&value, upload.graph);
    rc = cal_store_put(tx->store, key, &value, err);
    cal_buffer_fini(&value);
    return rc;
}

int cal_write_delete(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_text name = {0};
    const struct cal_field fields[] = {{"run", cal_read_name, &name, CAL_REQUIRED}};
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    struct cal_open_run *run = NULL;
    rc = cal_transaction_run(tx, name, &run, err);
    if (!rc && !run->exists)
        return cal_fail_no_run(name, err);
    /* Deleting is the way out for a run that is too damaged to load. */
    return rc && rc != CAL_EIO ? rc : cal_transaction_delete(tx, run, err);
}

/* Shows that the store can be read, and what the caller's token allows. */
int cal_query_ping(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    int rc = cal_read_fields(call->params, NULL, 0, err);
    if (rc)
        return rc;
    struct cal_buffer value = {0};
    rc = cal_store_get(store, (struct cal_key){CAL_KIND_HEAD, cal_text_of(""), 0}, &value, err);
    cal_buffer_fini(&value);
    const struct cal_grant *grant = call->grant;
    struct cal_record record = cal_record_open(&call->result);
    cal_pack_string(cal_record_key(&record, "version"), cal_version());
    cal_pack_string(cal_record_key(&record, "token"), grant->name);
    cal_pack_bool(cal_record_key(&record, "read"), grant->scopes & CAL_MAY_READ);
    cal_pack_bool(cal_record_key(&record, "write"), grant->scopes & CAL_MAY_WRITE);
    cal_pack_bool(cal_record_key(&record, "admin"), grant->scopes & CAL_MAY_ADMIN);
    cal_pack_string(cal_record_key(&record, "prefix"), grant->prefix);
    cal_choices_pack(&record);
    return rc == CAL_ENOTFOUND ? 0 : rc;
}
