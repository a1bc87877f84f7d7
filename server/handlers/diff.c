/* `diff`: compares two solutions, each asked for as `solve` or `solution` would be. */
#include "proto/solving/diff.h"

#include "proto/read.h"
#include "server/base/meter.h"
#include "server/handlers/handlers.h"

struct side {
    const char *key;
    struct cal_call call;
    const struct cal_handler *handler;
    msgpack_unpacked solution;
};

static int prepare(struct side *side, struct cal_error *err)
{
    const msgpack_object *params = side->call.params;
    int rc = cal_read_map(params, &(msgpack_object_map){0}, err);
    if (!rc && cal_map_find(params, "format"))
        rc = CAL_FAIL(err, CAL_EINVALID, "a solution to compare takes no format");
    if (!rc)
        rc = cal_handler_find(cal_text_of(cal_map_find(params, "name") ? "solution" : "solve"),
                              &side->handler, err);
    if (!rc)
        rc = cal_handler_permit(side->handler, &side->call, err);
    return rc ? CAL_FAIL_AT(err, rc, "%s", side->key) : 0;
}

static int fetch(struct cal_store *store, struct side *side, struct cal_error *err)
{
    int rc = side->handler->query(store, &side->call, err);
    if (!rc && !(rc = cal_buffer_check(&side->call.result, err)))
        rc = cal_meter_unpack(cal_buffer_text(&side->call.result), &side->solution, err);
    return rc ? CAL_FAIL_AT(err, rc, "%s", side->key) : 0;
}

int cal_query_diff(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct side before = {"before", .call = *call}, after = {"after", .call = *call};
    before.call.result = after.call.result = (struct cal_buffer){0};
    const struct cal_field fields[] = {
        {before.key, cal_read_any, &before.call.params, CAL_REQUIRED},
        {after.key, cal_read_any, &after.call.params, CAL_REQUIRED},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (!rc && !(rc = prepare(&before, err)) && !(rc = prepare(&after, err)) &&
        !(rc = fetch(store, &before, err)) && !(rc = fetch(store, &after, err)))
        rc = cal_diff_pack(&before.solution.data, &after.solution.data, &call->result, err);
    msgpack_unpacked_destroy(&after.solution);
    msgpack_unpacked_destroy(&before.solution);
    cal_buffer_fini(&after.call.result);
    cal_buffer_fini(&before.call.result);
    return rc;
}
