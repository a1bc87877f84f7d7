/* The calls on a run that wait for an answer. */
#include "client/lib/client.h"
#include "client/lib/run.h"
#include "client/lib/solution.h"
#include "proto/json.h"
#include "proto/summary.h"

static int ask_to_store_graph(struct cal_run *run, struct cal_text graph, struct cal_text target,
                              int64_t revision, struct cal_error *err)
{
    int rc = cal_run_await_attempt(run, err);
    if (rc)
        return rc;
    pthread_mutex_lock(&run->queue.lock);
    struct cal_identity identity = run->queue.identity;
    pthread_mutex_unlock(&run->queue.lock);
    if (!cal_run_attempt(run))
        *identity.attempt = 0;
    struct cal_buffer params = {0};
    struct cal_answer answer;
    cal_identity_pack_graph(&identity, graph, target, revision, &params);
    rc = cal_call(run->client, "graph", &params, &answer, err);
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc;
}

int cal_run_put_graph(struct cal_run *run, struct cal_text graph, struct cal_text target,
                      bool waits, struct cal_error *err)
{
    struct cal_run_queue *queue = &run->queue;
    struct cal_buffer graph_copy = {0}, target_copy = {0};
    cal_buffer_append(&graph_copy, graph.bytes, graph.size);
    cal_buffer_append(&target_copy, target.bytes, target.size);
    /* By the clock, so that it is above those of the attempt's earlier processes too. */
    int64_t revision = cal_wall_ms();
    pthread_mutex_lock(&queue->lock);
    revision = CAL_MAX(revision, queue->revision + 1);
    pthread_mutex_unlock(&queue->lock);
    int rc = graph_copy.failed || target_copy.failed ? CAL_FAIL_NOMEM(err) : 0;
    if (!rc && waits)
        rc = ask_to_store_graph(run, graph, target, revision, err);
    pthread_mutex_lock(&queue->lock);
    if (!rc && (waits || !(rc = cal_run_rouse(run, err)))) {
        struct cal_buffer old_graph = queue->graph, old_target = queue->target;
        queue->graph = graph_copy, queue->target = target_copy;
        graph_copy = old_graph, target_copy = old_target;
        queue->revision = revision;
        queue->is_graph_due |= !waits;
    }
    pthread_mutex_unlock(&queue->lock);
    cal_buffer_fini(&graph_copy);
    cal_buffer_fini(&target_copy);
    return rc;
}

int cal_run_set_graph_for(struct cal_run *run, const char *graph_json, const char *target,
                          struct cal_error *err)
{
    struct cal_buffer graph = {0}, packed = {0};
    int rc = cal_json_read(cal_text_of(graph_json), &graph, err);
    if (!rc && target && target[strspn(target, " \t\r\n")] == '{')
        rc = cal_json_read(cal_text_of(target), &packed, err);
    else if (target)
        cal_pack_string(&packed, target);
    if (!rc && !(rc = cal_buffer_check(&packed, err)))
        rc = cal_run_put_graph(run, cal_buffer_text(&graph), cal_buffer_text(&packed), true, err);
    cal_buffer_fini(&packed);
    cal_buffer_fini(&graph);
    return rc;
}

int cal_run_set_graph(struct cal_run *run, const char *graph_json, struct cal_error *err)
{
    return cal_run_set_graph_for(run, graph_json, NULL, err);
}

/* Calls a method on the handle's own attempt, unless `record` names another. */
static int query(struct cal_run *run, const char *method, struct cal_record *record,
                 bool names_attempt, struct cal_answer *answer, struct cal_error *err)
{
    int rc = names_attempt ? 0 : cal_run_await_attempt(run, err);
    const char *attempt = names_attempt ? NULL : cal_run_attempt(run);
    cal_pack_string(cal_record_key(record, "run"), cal_run_name(run));
    if (attempt)
        cal_pack_string(cal_record_key(record, "attempt"), attempt);
    return rc ? rc : cal_call(run->client, method, record->out, answer, err);
}

int cal_run_stats(struct cal_run *run, const char *tensor, struct cal_summary *out,
                  struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_answer answer = {0};
    struct cal_record record = cal_record_open(&params);
    cal_pack_bool(cal_record_key(&record, "detail"), true);
    cal_pack_array(cal_record_key(&record, "tensors"), 1);
    cal_pack_text(&params, cal_text_of(tensor));
    int rc = cal_run_flush(run, err);
    if (!rc && !(rc = query(run, "stats", &record, false, &answer, err))) {
        const msgpack_object *entry = cal_map_find(cal_map_find(answer.value, "tensors"), tensor);
        rc = entry ? cal_read_summary(entry, out, err)
                   : CAL_FAIL(err, CAL_EINVALID, "the daemon's answer lacks the tensor");
    }
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc;
}

static int add_options(struct cal_record *record, const char *json, bool *names_attempt,
                       struct cal_error *err)
{
    struct cal_buffer packed = {0};
    msgpack_unpacked options = {0};
    msgpack_object_map map = {0};
    int rc = cal_json_read(cal_text_of(json), &packed, err);
    if (!rc && !(rc = cal_unpack(cal_buffer_text(&packed), &options, err)))
        rc = cal_read_map(&options.data, &map, err);
    for (uint32_t i = 0; !rc && i < map.size; i++) {
        struct cal_text key = {map.ptr[i].key.via.str.ptr, map.ptr[i].key.via.str.size};
        const msgpack_object *value = &map.ptr[i].val;
        if (value->type == MSGPACK_OBJECT_NIL)
            continue;
        if (!cal_text_is(key, "rewrites"))
            cal_pack_object(cal_record_text_key(record, key), value);
        else if (value->type != MSGPACK_OBJECT_BOOLEAN || value->via.boolean)
            rc = CAL_FAIL(err, CAL_EINVALID,
                          "this call gives only types; get rewrites by cal_client_call");
    }
    *names_attempt = !rc && cal_map_find(&options.data, "attempt");
    msgpack_unpacked_destroy(&options);
    cal_buffer_fini(&packed);
    return rc ? CAL_FAIL_AT(err, rc, "the options") : 0;
}

int cal_run_solve(struct cal_run *run, const char *options_json, struct cal_solution **out,
                  struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_answer answer = {0};
    struct cal_record record = cal_record_open(&params);
    bool names_attempt = false;
    /* The caller could not read them, and would apply their types to the graph as it is. */
    cal_pack_bool(cal_record_key(&record, "rewrites"), false);
    int rc = options_json ? add_options(&record, options_json, &names_attempt, err) : 0;
    if (!rc && !(rc = cal_run_finish(run, err)) &&
        !(rc = query(run, "solve", &record, names_attempt, &answer, err)))
        rc = cal_solution_new(answer.value, out, err);
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc;
}
