/* `ping`, `runs`, `attempts`, `graph`, `owner` and `delete`: the methods on a run as a whole. */
#include "proto/solving/solve.h"
#include "server/access/tokens.h"
#include "server/handlers/handlers.h"
#include "server/runs/attempt.h"
#include "server/runs/audit.h"
#include "server/runs/owner.h"
#include "server/runs/resume.h"

struct listing {
    const struct cal_call *call;
    struct cal_list runs;
};

/* What a run's entry and an attempt's have in common. */
static void pack_attempt(struct cal_record *record, const struct cal_head *head,
                         struct cal_attempt *attempt, int64_t now_ms)
{
    const struct cal_model_note *model = cal_resume_model(head, attempt);
    struct cal_totals totals = cal_resume_totals(head, attempt);
    int64_t ranks_seen = 0;
    for (size_t i = 0; i < attempt->n_ranks; i++)
        ranks_seen += attempt->ranks[i].seen;
    cal_pack_int(cal_record_key(record, "tensors"), attempt->n_tensors);
    cal_pack_span(cal_record_key(record, "steps"), totals.steps);
    cal_pack_int(cal_record_key(record, "batches"), (int64_t)totals.batches);
    cal_pack_bool(cal_record_key(record, "has_graph"), model->graph != CAL_NO_GRAPH);
    if (model->target.size)
        cal_buffer_append(cal_record_key(record, "target"), model->target.bytes,
                          model->target.size);
    else
        cal_pack_nil(cal_record_key(record, "target"));
    cal_pack_int(cal_record_key(record, "ranks"), (int64_t)attempt->n_ranks);
    cal_pack_int(cal_record_key(record, "ranks_seen"), ranks_seen);
    cal_pack_int(cal_record_key(record, "writers"),
                 (int64_t)cal_presence_count(&attempt->writers, now_ms));
    cal_pack_int(cal_record_key(record, "nan"), (int64_t)totals.nan);
    cal_pack_int(cal_record_key(record, "inf"), (int64_t)totals.inf);
}

static void pack_id(struct cal_buffer *out, const struct cal_attempt *attempt)
{
    if (attempt)
        cal_pack_text(out, attempt->id);
    else
        cal_pack_nil(out);
}

static void pack_owner(struct cal_record *record, const struct cal_owner *owner)
{
    if (*owner->name)
        cal_pack_string(cal_record_key(record, "owner"), owner->name);
    else
        cal_pack_nil(cal_record_key(record, "owner"));
    struct cal_list guests = cal_list_open(cal_record_key(record, "guests"));
    for (size_t at = 1, size = 0; at < owner->guests.size; at += size + 1) {
        size = strcspn(owner->guests.bytes + at, " ");
        cal_pack_text(cal_list_item(&guests), (struct cal_text){owner->guests.bytes + at, size});
    }
}

/* A damaged run has an empty head. */
static void pack_run(struct cal_buffer *out, struct cal_text name, const struct cal_head *head,
                     int64_t now_ms)
{
    struct cal_attempt *current = cal_head_current(head);
    struct cal_attempt none = {.parent = CAL_NO_SLOT, .model = head->model};
    int64_t n_listed = 0;
    for (size_t i = 0; i < head->n_attempts; i++)
        n_listed += !head->attempts[i].is_hidden;
    struct cal_record record = cal_record_open(out);
    cal_pack_text(cal_record_key(&record, "name"), name);
    pack_id(cal_record_key(&record, "attempt"),
            current && !cal_attempt_is_unnamed(current) ? current : NULL);
    cal_pack_int(cal_record_key(&record, "attempts"), n_listed);
    cal_pack_int(cal_record_key(&record, "updated"), head->updated);
    cal_pack_int(cal_record_key(&record, "bytes"), cal_head_bytes(head));
    pack_owner(&record, &head->owner);
    pack_attempt(&record, head, current ? current : &none, now_ms);
    if (!current)
        cal_pack_bool(cal_record_key(&record, "damaged"), true);
}

static int list_run(void *context, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    struct listing *listing = context;
    if (!cal_grant_covers(listing->call->grant, key.name))
        return 0;
    struct cal_head head;
    int rc = cal_head_decode(&head, key, value, err);
    pack_run(cal_list_item(&listing->runs), key.name, &head, listing->call->arrived_ms);
    cal_head_fini(&head);
    return rc;
}

int cal_query_runs(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    int rc = cal_read_fields(call->params, NULL, 0, err);
    if (rc)
        return rc;
    struct cal_record record = cal_record_open(&call->result);
    struct listing listing = {call, cal_list_open(cal_record_key(&record, "runs"))};
    const struct cal_key_range heads = {.kind = CAL_KIND_HEAD};
    rc = cal_store_scan(store, heads, list_run, &listing, err);
    if (call->grant && call->grant->team)
        cal_teams_pack(cal_record_key(&record, "quotas"), call->grant);
    return rc;
}

int cal_query_attempts(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_text run = {0};
    struct cal_head head;
    const struct cal_field fields[] = {{"run", cal_read_name, &run, CAL_REQUIRED}};
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc || (rc = cal_head_load(&head, store, run, err)))
        return rc;
    struct cal_record answer = cal_record_open(&call->result);
    struct cal_list list = cal_list_open(cal_record_key(&answer, "attempts"));
    for (size_t i = head.n_attempts; i-- > 0;) {
        struct cal_attempt *attempt = &head.attempts[i];
        if (attempt->is_hidden)
            continue;
        struct cal_record record = cal_record_open(cal_list_item(&list));
        cal_pack_text(cal_record_key(&record, "attempt"), attempt->id);
        cal_pack_bool(cal_record_key(&record, "current"), i + 1 == head.n_attempts);
        pack_id(cal_record_key(&record, "resumes"), cal_head_slot(&head, attempt->parent));
        cal_pack_int(cal_record_key(&record, "started"), attempt->began_ms / 1000);
        cal_pack_int(cal_record_key(&record, "updated"), attempt->updated_ms / 1000);
        pack_attempt(&record, &head, attempt, call->arrived_ms);
    }
    cal_head_fini(&head);
    return 0;
}

struct upload {
    struct cal_source source;
    const msgpack_object *graph, *target; /* each NULL for none */
};

static int read_upload(const struct cal_call *call, struct upload *upload, struct cal_error *err)
{
    struct cal_source *source = &upload->source;
    const struct cal_field fields[] = {
        {"run", cal_read_name, &source->run, CAL_REQUIRED},
        {"graph", cal_read_any, &upload->graph, CAL_REQUIRED},
        {"target", cal_read_any, &upload->target, CAL_OPTIONAL},
        {"attempt", cal_read_name, &source->attempt, CAL_OPTIONAL},
        {"started_ms", cal_read_natural, &source->started_ms, CAL_OPTIONAL},
        {"age_ms", cal_read_elapsed, &source->age_ms, CAL_OPTIONAL},
        {"ended_ms", cal_read_elapsed, &source->ended_ms, CAL_OPTIONAL},
        {"revision", cal_read_natural, &source->revision, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (!rc && upload->graph->type == MSGPACK_OBJECT_BOOLEAN && !upload->graph->via.boolean)
        upload->graph = NULL;
    return rc;
}

int cal_query_graph(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    (void)store;
    struct upload upload = {0};
    int rc = read_upload(call, &upload, err);
    if (!rc && upload.target)
        rc = cal_target_check(upload.target, err);
    return rc || !upload.graph ? rc : cal_graph_check(upload.graph, err);
}

int cal_write_graph(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct upload upload = {0};
    struct cal_open_run *run = NULL;
    int rc = read_upload(call, &upload, err);
    const struct cal_author author = {call->grant, NULL, upload.source.ended_ms > 0};
    if (rc || (rc = cal_owner_open(tx, upload.source.run, author, &run, err)))
        return rc;
    struct cal_buffer graph = {0}, target = {0};
    if (upload.graph)
        cal_pack_object(&graph, upload.graph);
    if (upload.target)
        cal_pack_object(&target, upload.target);
    const struct cal_arrival arrival = {.source = &upload.source, .time_ms = call->arrived_ms};
    struct cal_attempt *attempt = NULL;
    if (!(rc = cal_buffer_check(&target, err)) &&
        !(rc = cal_attempt_set_model(run, &arrival, &graph, cal_buffer_text(&target), &attempt,
                                     err)) &&
        !attempt)
        rc = CAL_FAIL(err, CAL_ECONFLICT,
                      "attempt \"%.*s\" has been dropped for later ones; start a new one",
                      CAL_TEXT_ARG(upload.source.attempt));
    if (!rc)
        rc = cal_owner_note(run, author, tx->now, err);
    cal_buffer_fini(&target);
    cal_buffer_fini(&graph);
    return rc;
}

int cal_write_owner(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err)
{
    struct cal_text name = {0};
    struct cal_owner owner = {0};
    const struct cal_field fields[] = {
        {"run", cal_read_name, &name, CAL_REQUIRED},
        {"owner", cal_read_owner, &owner, CAL_REQUIRED},
    };
    struct cal_open_run *run = NULL;
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc || (rc = cal_transaction_run(tx, name, &run, err)))
        return rc;
    if (!run->exists)
        return cal_fail_no_run(name, err);
    if (!cal_tokens_access(cal_team_find(owner.name), name).of_team)
        return CAL_FAIL(err, CAL_ENOTFOUND,
                        "the daemon has no token named \"%s\" whose scopes and prefix let it write "
                        "run \"%.*s\"",
                        owner.name, CAL_TEXT_ARG(name));
    run->stored.head.owner = owner;
    run->head_changed = true;
    return 0;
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
    bool to_write = false;
    const struct cal_field fields[] = {{"to_write", cal_read_bool, &to_write, CAL_OPTIONAL}};
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc || (to_write && (rc = cal_store_check_files(store, err))))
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
