#include "client/lib/client.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/spool.h"
#include "proto/json.h"
#include "proto/rpc.h"
#include "solver/base/array.h"

enum {
    DEFAULT_TIMEOUT_MS = 10000,
    DEFAULT_OUTAGE_MS = 120000,
    DEFAULT_ANSWER_TIMEOUT_MS = 600000,
    MOST_TRIES = 3
};

int cal_client_open(const struct cal_client_options *options, struct cal_client **out,
                    struct cal_error *err)
{
    struct cal_client_options given = options ? *options : (struct cal_client_options){0};
    if (given.timeout_ms < 0 || given.answer_timeout_ms < 0)
        return CAL_FAIL(err, CAL_EINVALID, "a timeout cannot be negative");
    struct cal_client *client = calloc(1, sizeof *client);
    int rc = client ? cal_dial_init(&client->dial, &given, err) : CAL_FAIL_NOMEM(err);
    if (rc) {
        cal_client_close(client);
        return rc;
    }
    *out = client;
    client->turn = (unsigned)getpid();
    client->timeout_ms = given.timeout_ms ? given.timeout_ms : DEFAULT_TIMEOUT_MS;
    /* Long enough for a restart or a database's failover, which would cost a job its last steps. */
    client->outage_ms = given.timeout_ms ? given.timeout_ms : DEFAULT_OUTAGE_MS;
    client->answer_timeout_ms =
        given.answer_timeout_ms ? given.answer_timeout_ms : DEFAULT_ANSWER_TIMEOUT_MS;
    return 0;
}

static void free_link(struct cal_link *link)
{
    if (link)
        cal_link_close(link);
    free(link);
}

void cal_client_close(struct cal_client *client)
{
    if (!client)
        return;
    free_link(atomic_load(&client->idle));
    cal_dial_fini(&client->dial);
    free(client);
}

/* Takes the idle connection if it is still good, or makes one within the client's timeout. */
static int take_link(struct cal_client *client, struct cal_link **out, struct cal_error *err)
{
    struct cal_link *link = *out = atomic_exchange(&client->idle, NULL);
    if (link && link->opener == getpid() &&
        cal_link_exchange(link, (struct cal_until){0, -1}, NULL) == 0 && link->input.size == 0 &&
        (!link->has_spares || cal_dial_ping(link, -1, NULL) == 0))
        return 0;
    free_link(link);
    if (!(link = *out = malloc(sizeof *link)))
        return CAL_FAIL_NOMEM(err);
    struct cal_until until = {cal_now_ms() + client->timeout_ms, -1};
    unsigned turn = client->turn;
    int rc;
    while ((rc = cal_dial_open(&client->dial, &turn, link, until, err)) == CAL_EUNAVAILABLE &&
           cal_now_ms() + 2 * CAL_ASK_MS < until.deadline_ms && !cal_is_interrupted())
        cal_wait((struct cal_until){cal_now_ms() + CAL_ASK_MS, -1});
    client->turn = turn;
    if (rc)
        free(link);
    return rc;
}

static bool is_among(const char *method, const char *const *methods, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (strcmp(method, methods[i]) == 0)
            return true;
    return false;
}

bool cal_method_reads_statistics(const char *method)
{
    static const char *const reads[] = {"stats", "history", "solve", "explain", "save", "export"};
    return is_among(method, reads, CAL_COUNT(reads));
}

void cal_client_send_spool(struct cal_client *client)
{
    if (!atomic_exchange(&client->has_sent_spool, true))
        (void)cal_spool_send(&client->dial, cal_text_of(NULL), NULL);
}

/* While a run's latest job waits in the spool, a query would get the job before it. */
static int send_spool_before(struct cal_client *client, const char *method,
                             const struct cal_buffer *params, struct cal_error *err)
{
    msgpack_unpacked map = {0};
    struct cal_text run = {0};
    if (cal_method_reads_statistics(method) && !cal_unpack(cal_buffer_text(params), &map, NULL))
        run = cal_name_at(&map.data, "run");
    int rc = run.bytes ? cal_spool_send(&client->dial, run, err) : 0;
    msgpack_unpacked_destroy(&map);
    if (!rc && strcmp(method, "ping") != 0)
        cal_client_send_spool(client);
    return rc;
}

static int call_once(struct cal_client *client, const char *method, const struct cal_buffer *params,
                     struct cal_answer *answer, bool *has_spares, struct cal_error *err)
{
    *answer = (struct cal_answer){0};
    *has_spares = false;
    struct cal_frame frame = {0};
    struct cal_link *link = NULL;
    int rc = cal_buffer_check(params, err);
    if (rc || (rc = cal_frame_scan(&frame, cal_buffer_text(params), err)) < 0 ||
        (rc = take_link(client, &link, err)))
        return rc;
    if ((rc = send_spool_before(client, method, params, err))) {
        free_link(link);
        return rc;
    }
    *has_spares = link->has_spares;
    cal_request_pack(&link->output, 0, method);
    cal_buffer_append(&link->output, params->bytes, params->size);
    struct cal_text message = {0};
    struct cal_until until = {cal_now_ms() + client->answer_timeout_ms, -1};
    if (!(rc = cal_link_await(link, until, &message, err))) {
        answer->bytes = link->input;
        link->input = (struct cal_buffer){0};
        link->taken = link->sent = 0;
        cal_buffer_fini(&link->output);
        if (!(rc = cal_unpack_answer(message, &answer->message, err)))
            rc = cal_reply_read(&answer->message.data, &answer->value, err);
    }
    /* The daemon hangs up after a message that it cannot frame, has no room for, or may not take.
     */
    if (!answer->value || rc == CAL_ELIMIT || cal_code_is_passing(rc) || cal_code_is_access(rc))
        cal_link_close(link);
    free_link(cal_link_is_open(link) ? atomic_exchange(&client->idle, link) : link);
    return rc;
}

/* A call that fails may have taken effect, and these would then count twice or be refused. */
static bool may_repeat(const char *method)
{
    static const char *const once[] = {"observe", "delete", "import", "save", "delete_solution"};
    return !is_among(method, once, CAL_COUNT(once));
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
