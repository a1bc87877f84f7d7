/* call.h: one request and its answer in msgpack, for the library's queries and for the command. */
#ifndef CAL_CALL_H
#define CAL_CALL_H

#include <msgpack.h>

#include "client/lib/public.h"
#include "solver/base/buffer.h"

struct cal_answer {
    struct cal_buffer bytes;
    msgpack_unpacked message;
    const msgpack_object *value; /* the result, or the daemon's error map, or else NULL */
};

/* Sends `params`, a packed map, and waits. `answer` needs `cal_answer_fini` whatever the result. */
int cal_call(struct cal_client *client, const char *method, const struct cal_buffer *params,
             struct cal_answer *answer, struct cal_error *err);
void cal_answer_fini(struct cal_answer *answer);

#endif
