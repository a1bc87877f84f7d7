/* The calls on a run that wait for an answer. */
#include "client/lib/client.h"
#include "client/lib/run.h"
#include "client/lib/solution.h"
#include "proto/json.h"
#include "proto/summary.h"

static struct cal_record start_params(const struct cal_run *run, struct cal_buffer *params)
{
    struct cal_record record = cal_record_open(params);
    cal_pack_text(cal_record_key(&record, "run"), run->source.run);
    return record;
}

int cal_run_set_graph(struct cal_run *run, const char *graph_json, struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_answer answer = {0};
    struct cal_record record = start_params(run, &params);
    int rc = cal_json_read(cal_text_of(graph_json), cal_record_key(&record, "graph"), err);
    if (!rc)
        rc = cal_call(run->client, "graph", &params, &answer, err);
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc;
}

int cal_run_stats(struct cal_run *run, const char *tensor, struct cal_summary *out,
                  struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_answer answer = {0};
    struct cal_record record = start_params(run, &params);
    cal_pack_bool(cal_record_key(&record, "detail"), true);
    cal_pack_array(cal_record_key(&record, "tensors"), 1);
    cal_pack_text(&params, cal_text_of(tensor));
    int rc = cal_run_flush(run, err);
    if (!rc && !(rc = cal_call(run->client, "stats", &params, &answer, err))) {
        const msgpack_object *entry = cal_map_find(cal_map_find(answer.value, "tensors"), tensor);
        rc = entry ? cal_read_summary(entry, out, err)
                   : CAL_FAIL(err, CAL_EINVALID, "the daemon's answer lacks the tensor");
    }
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc;
}

static int add_options(struct cal_record *record, const char *json, struct cal_error *err)
{
    struct cal_buffer packed = {0};
    msgpack_unpacked options = {0};
    msgpack_object_map map = {0};
    int rc = cal_json_read(cal_text_of(json), &packed, err);
    if (!rc && !(rc = cal_unpack(cal_buffer_text(&packed), &options, err)))
        rc = cal_read_map(&options.data, &map, err);
    for (uint32_t i = 0; i < map.size; i++) {
        msgpack_object_str key = map.ptr[i].key.via.str;
        cal_pack_object(cal_record_text_key(record, (struct cal_text){key.ptr, key.size}),
                        &map.ptr[i].val);
    }
    msgpack_unpacked_destroy(&options);
    cal_buffer_fini(&packed);
    return rc ? CAL_FAIL_AT(err, rc, "the options") : 0;
}

int cal_run_solve(struct cal_run *run, const char *options_json, struct cal_solution **out,
                  struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_answer answer = {0};
    struct cal_record record = start_params(run, &params);
    int rc = options_json ? add_options(&record, options_json, err) : 0;
    if (!rc && !(rc = cal_run_finish(run, err)) &&
        !(rc = cal_call(run->client, "solve", &params, &answer, err)))
        rc = cal_solution_new(answer.value, out, err);
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc;
}
