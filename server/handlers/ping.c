/* `ping`: shows that the store can be read, and what the caller's token allows. */
#include "proto/pack.h"
#include "server/handlers/handlers.h"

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
    return rc == CAL_ENOTFOUND ? 0 : rc;
}
