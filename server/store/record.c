#include "server/store/record.h"

#include "proto/frame.h"
#include "proto/pack.h"

int cal_stored_decode(struct cal_key key, struct cal_text value, cal_reader *read, void *out,
                      struct cal_error *err)
{
    msgpack_unpacked unpacked = {0};
    int rc = value.bytes ? cal_unpack(value, &unpacked, err)
                         : CAL_FAIL(err, CAL_EIO, "its checksum is wrong");
    if (!rc)
        rc = read(&unpacked.data, out, err);
    msgpack_unpacked_destroy(&unpacked);
    return rc < 0 && rc != CAL_ENOMEM ? cal_store_fail_damaged(key, err) : rc;
}

int cal_stored_find(struct cal_store *store, struct cal_key key, cal_reader *read, void *out,
                    struct cal_error *err)
{
    struct cal_buffer value = {0};
    int rc = cal_store_get(store, key, &value, err);
    if (!rc)
        rc = cal_stored_decode(key, cal_buffer_text(&value), read, out, err);
    cal_buffer_fini(&value);
    return rc;
}

int cal_stored_load(struct cal_store *store, struct cal_key key, cal_reader *read, void *out,
                    struct cal_error *err)
{
    int rc = cal_stored_find(store, key, read, out, err);
    return rc == CAL_ENOTFOUND ? cal_store_fail_damaged(key, err) : rc;
}

int cal_stored_put_int(struct cal_store *store, struct cal_key key, int64_t value,
                       struct cal_error *err)
{
    struct cal_buffer packed = {0};
    cal_pack_int(&packed, value);
    int rc = cal_store_put(store, key, &packed, err);
    cal_buffer_fini(&packed);
    return rc;
}

int cal_read_time(const msgpack_object *value, void *out, struct cal_error *err)
{
    int rc = cal_read_natural(value, out, err);
    return rc || *(int64_t *)out <= CAL_LATEST_TIME ? rc : cal_read_mismatch(value, "a time", err);
}
