#include "client/lib/call.h"

#include "client/lib/client.h"
#include "proto/json.h"
#include "proto/rpc.h"
#include "solver/base/array.h"

enum { MOST_TRIES = 3 };

static int call_once(struct cal_client *client, const char *method, const struct cal_buffer *params,
                     struct cal_answer *answer, bool *has_spares, struct cal_error *err)
{
    *answer = (struct cal_answer){0};
    *has_spares = false;
    struct cal_frame frame = {0};
    struct cal_query_link *query = NULL;
    int rc = cal_buffer_check(params, err);
    if (rc || (rc = cal_frame_scan(&frame, cal_buffer_text(params), err)) < 0 ||
        (rc = cal_client_take_link(client, &query, err)))
        return rc;
    struct cal_link *link = &query->link;
    *has_spares = link->has_spares;
    cal_request_pack(&link->output, 0, method);
    cal_buffer_append(&link->output, params->bytes, params->size);
    struct cal_text message = {0};
    struct cal_until until = {cal_now_ms() + client->answer_timeout_ms, -1};
    if (!(rc = cal_link_await(link, until, &message, err))) {
        answer->bytes = link->input;
        *link = (struct cal_link){
            .channel = link->channel, .output = link->output, .has_spares = link->has_spares};
        cal_buffer_fini(&link->output);
        if (!(rc = cal_unpack_answer(message, &answer->message, err)))
            rc = cal_reply_read(&answer->message.data, &answer->value, err);
    }
    /* The daemon hangs up after a message that it cannot frame, has no room for, or may not take.
     */
    if (!answer->value || rc == CAL_ELIMIT || cal_code_is_passing(rc) || cal_code_is_access(rc))
        cal_link_close(link);
    cal_client_return_link(client, query);
    return rc;
}

/* A call that fails may have taken effect, and these would then count twice or be refused. */
static bool may_repeat(const char *method)
{
    static const char *const once[] = {"observe", "delete", "import", "save", "delete_solution"};
    for (size_t i = 0; i < CAL_COUNT(once); i++)
        if (strcmp(method, once[i]) == 0)
            return false;
    return true;
}

int cal_call(struct cal_client *client, const char *method, const struct cal_buffer *params,
             struct cal_answer *answer, struct cal_error *err)
{
    for (int tries = 1;; tries++) {
        bool has_spares = false;
        int rc = call_once(client, method, params, answer, &has_spares, err);
        /* The token file may hold a newer secret than that connection showed. */
        if (rc == CAL_EUNAUTHENTICATED && answer->value && client->dial.token_file) {
            cal_answer_fini(answer);
            rc = call_once(client, method, params, answer, &has_spares, err);
        }
        if (!cal_code_is_passing(rc) || !has_spares)
            return rc;
        client->turn++;
        if (tries == MOST_TRIES || !may_repeat(method))
            return rc;
        cal_answer_fini(answer);
    }
}

void cal_answer_fini(struct cal_answer *answer)
{
    msgpack_unpacked_destroy(&answer->message);
    cal_buffer_fini(&answer->bytes);
    answer->value = NULL;
}

int cal_client_call(struct cal_client *client, const char *method, const char *params_json,
                    char **result, struct cal_error *err)
{
    struct cal_buffer params = {0}, json = {0};
    struct cal_answer answer = {0};
    int rc = cal_json_read(cal_text_of(params_json ? params_json : "{}"), &params, err);
    if (!rc)
        rc = cal_call(client, method, &params, &answer, err);
    int written = answer.value ? cal_json_write(answer.value, &json, rc ? NULL : err) : rc;
    *result = written == 0 ? cal_buffer_string(&json) : NULL;
    if (!*result)
        cal_buffer_fini(&json);
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc ? rc : written;
}
