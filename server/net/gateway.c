#include "server/net/gateway.h"

#include <ctype.h>
#include <utlist.h>

#include "proto/rpc.h"
#include "server/base/log.h"

enum {
    BUSY_BYTES = 32 << 20, /* of tasks or of replies, past which no more input is taken */
    BUSY_TASKS = 1024,
    STRANGER_BYTES = 4096, /* the most that a message may have before a token is shown */
    HEAVY_BYTES = 1 << 20, /* a task of this cost is unpacked off the loop */
    TLS_FIRST_BYTE = 0x16,
};

struct cal_budget *cal_gateway_budget(const struct cal_gateway *gateway)
{
    return &gateway->team->of[CAL_USE_MEMORY];
}

static size_t unsent(const struct cal_gateway *gateway)
{
    return gateway->output.size - gateway->sent + gateway->tail.size;
}

static void recount(struct cal_gateway *gateway)
{
    cal_budget_hold(cal_gateway_budget(gateway), &gateway->held,
                    gateway->input.size + gateway->task_bytes + gateway->output.size +
                        gateway->tail.size);
}

static void drop_task(struct cal_gateway *gateway, struct cal_task *task)
{
    DL_DELETE2(gateway->tasks, task, prev_owned, next_owned);
    gateway->n_tasks--;
    gateway->task_bytes -= task->cost;
    cal_task_free(task);
}

static void drop_waiting(struct cal_gateway *gateway)
{
    for (struct cal_task *task;
         gateway->tasks && (task = gateway->first_waiting) && task != gateway->unpacking;) {
        gateway->first_waiting = task->next_owned;
        drop_task(gateway, task);
    }
}

static void note_refusal(struct cal_gateway *gateway, enum cal_metric reason,
                         const struct cal_error *error)
{
    cal_metric_add(reason, 1);
    cal_log(CAL_WARN, "refused", "peer", gateway->peer, "token",
            *gateway->grant.name ? gateway->grant.name : NULL, "error", error->message, NULL);
}

static void reply_to_first(struct cal_gateway *gateway)
{
    struct cal_task *task = gateway->tasks;
    struct cal_buffer *result = &task->call.result;
    size_t start = gateway->output.size;
    cal_task_fit_result(task);
    if (task->error.code) {
        cal_refusal_pack(&gateway->output, task->id, &task->error, cal_task_faults(task));
    } else if (result->size > CAL_LARGE_BYTES && gateway->n_running == 0) {
        cal_reply_pack_start(&gateway->output, task->id);
        gateway->tail = *result;
        *result = (struct cal_buffer){0};
    } else {
        cal_reply_pack(&gateway->output, task->id, cal_buffer_text(result));
    }
    if (gateway->reply_is_begun && !gateway->output.failed) {
        char *reply = gateway->output.bytes + start;
        memmove(reply, reply + 1, --gateway->output.size - start);
    }
    gateway->reply_is_begun = false;
    gateway->broken |= gateway->output.failed;
    cal_task_count(task);
    drop_task(gateway, task);
}

void cal_gateway_probe(struct cal_gateway *gateway)
{
    if (gateway->n_running == 0 || gateway->reply_is_begun)
        return;
    const struct cal_handler *handler = gateway->tasks->handler;
    if (handler->write && !(handler->traits & CAL_SLOW))
        return;
    cal_pack_array(&gateway->output, 4); /* as every reply starts */
    gateway->reply_is_begun = true;
    gateway->broken |= gateway->output.failed;
}

static void on_task_finished(struct cal_task *task)
{
    struct cal_gateway *gateway = task->owner;
    /* The replies that one commit gives a connection go out in one write. */
    bool more_follow = task->next && task->next->owner == gateway;
    gateway->n_running--;
    if (task->error.code == CAL_EDENIED)
        cal_log(CAL_WARN, "denied", "peer", gateway->peer, "token",
                *task->team->name ? task->team->name : NULL, "error", task->error.message, NULL);
    reply_to_first(gateway);
    if (!more_follow)
        gateway->changed(gateway);
}

static void add_task(struct cal_gateway *gateway, struct cal_task *task)
{
    if (!task) {
        gateway->broken = gateway->deaf = true;
        return;
    }
    task->owner = gateway;
    task->finish = on_task_finished;
    task->call.session = &gateway->session;
    task->call.grant = &gateway->grant;
    DL_APPEND2(gateway->tasks, task, prev_owned, next_owned);
    if (!gateway->first_waiting)
        gateway->first_waiting = task;
    gateway->n_tasks++;
    gateway->task_bytes += task->cost;
}

void cal_gateway_refuse(struct cal_gateway *gateway, enum cal_metric reason,
                        const struct cal_error *error)
{
    note_refusal(gateway, reason, error);
    add_task(gateway, cal_task_new_failed(error));
    gateway->deaf = true;
}

static void unpack_off_loop(uv_work_t *work)
{
    const struct cal_gateway *gateway = work->data;
    cal_task_unpack(gateway->unpacking);
}

static void on_unpacked(uv_work_t *work, int status)
{
    (void)status;
    struct cal_gateway *gateway = work->data;
    gateway->unpacking = NULL;
    gateway->changed(gateway);
}

/* Makes a task of the message that starts `at` bytes into the input. Gives where the next starts.
 */
static size_t take_message(struct cal_gateway *gateway, size_t at)
{
    struct cal_buffer *input = &gateway->input, message = {0};
    size_t size = gateway->frame.size, cost = cal_task_cost(&gateway->frame), next = at + size;
    gateway->frame = (struct cal_frame){0};
    /* A message that fills most of the input keeps that memory, and the rest is copied. */
    if (at == 0 && size > input->capacity / 3 && input->size - size < size) {
        message = *input;
        *input = (struct cal_buffer){0};
        cal_buffer_append(input, message.bytes + size, message.size - size);
        message.size = size;
        next = 0;
    } else {
        cal_buffer_append(&message, input->bytes + at, size);
    }
    struct cal_task *task = cal_task_new(&message);
    if (task)
        task->cost = cost;
    add_task(gateway, task);
    if (task && cost >= HEAVY_BYTES) {
        gateway->unpacking = task;
        gateway->work.data = gateway;
        uv_queue_work(gateway->loop, &gateway->work, unpack_off_loop, on_unpacked);
    } else if (task) {
        cal_task_unpack(task);
    }
    recount(gateway);
    return next;
}

static bool is_busy(const struct cal_gateway *gateway)
{
    if (!gateway->tasks && unsent(gateway) == 0)
        return false;
    /* A stranger's message may be the token that lifts the limit on the next one. */
    return gateway->n_tasks >= BUSY_TASKS || gateway->task_bytes >= BUSY_BYTES ||
           gateway->unpacking || gateway->starved || !gateway->grant.scopes ||
           cal_budget_is_tight(cal_gateway_budget(gateway));
}

static const char *why_a_stranger(const struct cal_gateway *gateway)
{
    static const struct cal_digest none;
    return memcmp(&gateway->secret, &none, sizeof none) == 0
               ? "this daemon needs a token: set CALIBRANT_TOKEN, or call auth first"
               : "the token is wrong, or has been revoked";
}

/* As `cal_frame_scan`, with all else that can be wrong with a message before it is unpacked. */
static int scan(struct cal_gateway *gateway, struct cal_text rest, enum cal_metric *reason,
                struct cal_error *err)
{
    *reason = CAL_METRIC_REFUSED_MESSAGE;
    /* A web page can POST here, and the request in its body must never be reached. */
    if (!gateway->begun && (isupper((unsigned char)*rest.bytes) || *rest.bytes == TLS_FIRST_BYTE))
        return CAL_FAIL(err, CAL_EINVALID, "this port speaks msgpack-RPC, and not %s",
                        *rest.bytes == TLS_FIRST_BYTE ? "TLS" : "HTTP");
    gateway->begun = true;
    int whole = cal_frame_scan(&gateway->frame, rest, err);
    if (whole < 0)
        return whole;
    if (!gateway->grant.scopes && cal_frame_least_size(&gateway->frame) > STRANGER_BYTES) {
        *reason = CAL_METRIC_REFUSED_TOKEN;
        return CAL_FAIL(err, CAL_EUNAUTHENTICATED, "%s", why_a_stranger(gateway));
    }
    if (!whole && gateway->input_ended)
        return CAL_FAIL(err, CAL_EINVALID, "broken msgpack: the message is cut short");
    *reason = CAL_METRIC_REFUSED_MEMORY;
    int rc = cal_budget_check(cal_gateway_budget(gateway), CAL_MIN(rest.size, gateway->frame.size),
                              cal_task_cost(&gateway->frame), err);
    gateway->starved = rc == CAL_EUNAVAILABLE && (gateway->tasks || unsent(gateway));
    return gateway->starved ? 0 : rc ? CAL_FAIL_AT(err, rc, "the message") : whole;
}

static void parse_input(struct cal_gateway *gateway)
{
    struct cal_buffer *input = &gateway->input;
    size_t used = 0;
    gateway->starved = false;
    recount(gateway);
    while (!gateway->deaf && !input->failed && used < input->size && !is_busy(gateway)) {
        struct cal_error error;
        enum cal_metric reason;
        int whole = scan(gateway, (struct cal_text){input->bytes + used, input->size - used},
                         &reason, &error);
        /* After a broken frame there is no telling where the next one starts. */
        if (whole < 0)
            cal_gateway_refuse(gateway, reason, &error);
        if (whole <= 0)
            break;
        used = take_message(gateway, used);
    }
    gateway->broken |= input->failed;
    cal_buffer_consume(input, used);
    if (gateway->deaf || input->size == 0)
        cal_buffer_fini(input);
}

/* No task may be running, since the writing thread reads the session. */
static void join_team(struct cal_gateway *gateway, struct cal_team *team)
{
    struct cal_session *session = &gateway->session;
    size_t declared_bytes = session->held;
    cal_budget_hold(&gateway->team->of[CAL_USE_CONNECTIONS], &gateway->connections_held, 0);
    cal_budget_hold(cal_gateway_budget(gateway), &session->held, 0);
    cal_budget_hold(cal_gateway_budget(gateway), &gateway->held, 0);
    gateway->team = team;
    session->budget = cal_gateway_budget(gateway);
    cal_budget_hold(&team->of[CAL_USE_CONNECTIONS], &gateway->connections_held, 1);
    cal_budget_hold(session->budget, &session->held, declared_bytes);
    recount(gateway);
}

static void find_grant(struct cal_gateway *gateway)
{
    gateway->edition = gateway->service->tokens.edition + 1;
    struct cal_grant before = gateway->grant;
    cal_tokens_find(&gateway->service->tokens, gateway->secret, &gateway->grant);
    join_team(gateway, cal_team_of(&gateway->grant));
    /* Only its first chunk shows which run a transfer is of. */
    if (strcmp(before.prefix, gateway->grant.prefix) != 0)
        cal_transfer_end(&gateway->session.transfer);
}

static bool grant_is_stale(const struct cal_gateway *gateway)
{
    return gateway->edition != gateway->service->tokens.edition + 1;
}

static int authenticate(struct cal_gateway *gateway, struct cal_call *call, struct cal_error *err)
{
    struct cal_text secret = {0};
    const struct cal_field fields[] = {{"token", cal_read_text, &secret, CAL_REQUIRED}};
    /* The reader's own message could quote the secret. */
    if (cal_read_fields(call->params, fields, CAL_COUNT(fields), NULL))
        return CAL_FAIL(err, CAL_EUNAUTHENTICATED, "auth takes {\"token\": a string}");
    gateway->secret = cal_digest_of(secret);
    find_grant(gateway);
    if (!gateway->grant.scopes)
        return CAL_FAIL(err, CAL_EUNAUTHENTICATED, "%s", why_a_stranger(gateway));
    const struct cal_budget *connections = &gateway->team->of[CAL_USE_CONNECTIONS];
    size_t limit = cal_budget_limit(connections);
    if (!gateway->grant.team || connections->used <= limit)
        return 0;
    gateway->deaf = true;
    drop_waiting(gateway);
    return cal_fail_at_limit(gateway->grant.name, CAL_USE_CONNECTIONS, limit, err);
}

/* Fails the task unless the client may ask it, and ends the conversation with a stranger. */
static void admit(struct cal_gateway *gateway, struct cal_task *task)
{
    struct cal_error *error = &task->error;
    if (task->handler && !task->handler->scope)
        (void)authenticate(gateway, &task->call, error);
    else if (!gateway->grant.scopes && task->bytes.size)
        cal_error_set(error, CAL_EUNAUTHENTICATED, "%s", why_a_stranger(gateway));
    else if (task->handler)
        (void)cal_handler_permit(task->handler, &task->call, error);
    if (!task->bytes.size || !cal_code_is_access(error->code))
        return;
    note_refusal(gateway, CAL_METRIC_REFUSED_TOKEN, error);
    if (error->code == CAL_EUNAUTHENTICATED) {
        gateway->deaf = true;
        drop_waiting(gateway);
    }
}

static bool only_writes(const struct cal_task *task)
{
    return task->handler && task->handler->write && !task->handler->query;
}

static bool reader_lags(const struct cal_gateway *gateway)
{
    return gateway->tail.size || gateway->output.size >= BUSY_BYTES ||
           (gateway->output.size && cal_budget_is_tight(cal_gateway_budget(gateway)));
}

/* Running tasks read the grant, and their replies come first. */
static bool may_join(const struct cal_gateway *gateway, const struct cal_task *task)
{
    return only_writes(task) && only_writes(gateway->tasks) && !grant_is_stale(gateway) &&
           !cal_handler_permit(task->handler, &task->call, NULL);
}

/* Returns whether it answered any task, which makes room for more. */
static bool start_tasks(struct cal_gateway *gateway)
{
    bool answered = false;
    for (struct cal_task *task; (task = gateway->first_waiting) && task != gateway->unpacking;) {
        if (reader_lags(gateway) || (gateway->n_running > 0 && !may_join(gateway, task)))
            break;
        gateway->first_waiting = task->next_owned;
        if (gateway->n_running == 0)
            admit(gateway, task);
        if (!task->error.code && task->handler->scope) {
            gateway->n_running++;
            cal_workers_submit(gateway->service->workers, task);
        } else {
            reply_to_first(gateway);
            answered = true;
        }
    }
    return answered;
}

void cal_gateway_advance(struct cal_gateway *gateway)
{
    if (gateway->n_running == 0 && grant_is_stale(gateway))
        find_grant(gateway);
    do
        parse_input(gateway);
    while (start_tasks(gateway));
    recount(gateway);
}

bool cal_gateway_wants_input(const struct cal_gateway *gateway)
{
    return !gateway->input_ended && (gateway->deaf || !is_busy(gateway));
}

bool cal_gateway_is_working(const struct cal_gateway *gateway)
{
    return gateway->n_running > 0 || gateway->unpacking;
}

struct cal_text cal_gateway_output(struct cal_gateway *gateway)
{
    const struct cal_buffer *output = &gateway->output;
    return (struct cal_text){output->size ? output->bytes + gateway->sent : NULL,
                             output->size - gateway->sent};
}

void cal_gateway_sent(struct cal_gateway *gateway, size_t size)
{
    gateway->sent += size;
    if (gateway->sent < gateway->output.size)
        return;
    cal_buffer_fini(&gateway->output);
    gateway->output = gateway->tail;
    gateway->tail = (struct cal_buffer){0};
    gateway->sent = 0;
    recount(gateway);
}

void cal_gateway_abandon(struct cal_gateway *gateway)
{
    gateway->deaf = true;
    if (gateway->n_running > 0)
        gateway->tasks->abandoned = true;
    drop_waiting(gateway);
    cal_buffer_fini(&gateway->input);
    cal_buffer_fini(&gateway->output);
    cal_buffer_fini(&gateway->tail);
    gateway->sent = 0;
    recount(gateway);
}

void cal_gateway_fini(struct cal_gateway *gateway)
{
    cal_gateway_abandon(gateway);
    /* When the daemon stops, its writers have not: they will connect again. */
    const struct cal_names *runs = &gateway->session.stepped_runs;
    for (uint32_t id = 0; id < runs->n && !gateway->service->draining; id++) {
        struct cal_task *task =
            cal_task_new_leave(cal_names_text(runs, id), gateway->session.connection);
        if (task) {
            task->team = gateway->team; /* so that the team's next batch cannot pass it */
            cal_workers_submit(gateway->service->workers, task);
        }
    }
    cal_budget_hold(&gateway->team->of[CAL_USE_CONNECTIONS], &gateway->connections_held, 0);
    cal_session_fini(&gateway->session);
}
