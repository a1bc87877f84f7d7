/* rpc.h: the envelopes of msgpack-RPC, and our errors within them.
 *
 *     request  [0, id, method, [params]]
 *     reply    [1, id, nil, result]  or  [1, id, {"code", "message", "faults"?}, nil]
 */
#ifndef CAL_RPC_H
#define CAL_RPC_H

#include <msgpack.h>

#include "solver/base/buffer.h"

struct cal_request {
    int64_t id; /* -1 if the message has none; a reply then carries nil */
    struct cal_text method;
    const msgpack_object *params; /* an empty map if there are none */
};

/* Sets `id` whenever there is one, so that a refusal can carry it. */
int cal_request_read(const msgpack_object *message, struct cal_request *out, struct cal_error *err);

/* The params must follow. */
void cal_request_pack(struct cal_buffer *out, uint32_t id, const char *method);

/* The result must follow. */
void cal_reply_pack_start(struct cal_buffer *out, int64_t id);

/* `result` is packed already; an empty one is nil. */
void cal_reply_pack(struct cal_buffer *out, int64_t id, struct cal_text result);

/* An error's map, and a reply that holds it. `faults` is a packed array, or empty; with
 * CAL_ESEQUENCE it is the number of the writer's last batch, and goes under "known". */
void cal_error_pack(struct cal_buffer *out, const struct cal_error *error, struct cal_text faults);
void cal_refusal_pack(struct cal_buffer *out, int64_t id, const struct cal_error *error,
                      struct cal_text faults);

/* Returns 0 and the result; or the daemon's code, with its message in `err` and its error map as
 * `value`; or CAL_EUNAVAILABLE and NULL for what is no reply. */
int cal_reply_read(const msgpack_object *message, const msgpack_object **value,
                   struct cal_error *err);

/* An error code as the wire spells it. */
const char *cal_code_name(int code);

/* Whether a token or a certificate is at fault, so that only a person can help. */
static inline bool cal_code_is_access(int code)
{
    return code == CAL_EUNAUTHENTICATED || code == CAL_EDENIED;
}

/* Whether the same call may pass later. */
static inline bool cal_code_is_passing(int code)
{
    return code == CAL_EUNAVAILABLE || code == CAL_ENOMEM;
}

#endif
