#include "server/http/api.h"

#include <poll.h>
#include <semaphore.h>
#include <time.h>

#include "proto/json.h"
#include "proto/pack.h"
#include "proto/rpc.h"
#include "server/base/meter.h"
#include "server/base/metrics.h"

enum { LOOK_NS = 50 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };

static unsigned status_of(int code)
{
    switch (code) {
    case 0:
        return MHD_HTTP_OK;
    case CAL_EINVALID:
        return MHD_HTTP_BAD_REQUEST;
    case CAL_EUNAUTHENTICATED:
        return MHD_HTTP_UNAUTHORIZED;
    case CAL_EDENIED:
        return MHD_HTTP_FORBIDDEN;
    case CAL_ENOTFOUND:
        return MHD_HTTP_NOT_FOUND;
    case CAL_ELIMIT:
        return MHD_HTTP_CONTENT_TOO_LARGE;
    case CAL_EUNSOLVABLE:
        return MHD_HTTP_UNPROCESSABLE_CONTENT;
    case CAL_EUNAVAILABLE:
    case CAL_ENOMEM:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    default:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
}

static int set_json(struct cal_response *response, int code, struct cal_text packed,
                    struct cal_error *err)
{
    cal_buffer_fini(&response->body);
    *response = (struct cal_response){status_of(code), "application/json", {0}};
    msgpack_unpacked value;
    int rc = cal_meter_unpack(packed.size ? packed : cal_text_of("\xC0"), &value, err);
    /* Each of our answers has a JSON form, so the client is not at fault. */
    if (!rc && cal_json_write(&value.data, &response->body, NULL))
        rc = CAL_FAIL_NOMEM(err);
    cal_buffer_puts(&response->body, "\n");
    msgpack_unpacked_destroy(&value);
    return rc;
}

static void fail_with_faults(struct cal_response *response, const struct cal_error *error,
                             struct cal_text faults)
{
    struct cal_buffer packed = {0};
    cal_error_pack(&packed, error, faults);
    if (packed.failed || set_json(response, error->code, cal_buffer_text(&packed), NULL))
        response->body.failed = true;
    cal_buffer_fini(&packed);
}

void cal_response_fail(struct cal_response *response, const struct cal_error *error)
{
    fail_with_faults(response, error, (struct cal_text){0});
}

/* A value is JSON where it can be, but for names: a run may be called 1 or true. */
static enum MHD_Result pack_argument(void *context, enum MHD_ValueKind kind, const char *key,
                                     size_t key_size, const char *bytes, size_t size)
{
    (void)kind;
    struct cal_buffer *out = cal_record_text_key(context, (struct cal_text){key, key_size});
    struct cal_text value = {bytes ? bytes : "", size};
    bool is_name = !strcmp(key, "run") || !strcmp(key, "tensor") || !strcmp(key, "name") ||
                   !strcmp(key, "attempt");
    size_t before = out->size;
    if (is_name || cal_json_read(value, out, NULL)) {
        out->size = before;
        cal_pack_text(out, value);
    }
    return MHD_YES;
}

static int pack_request(const struct cal_http_request *request, const char *method,
                        struct cal_buffer *out, struct cal_error *err)
{
    cal_request_pack(out, 0, method);
    int rc = 0;
    if (request->body.size == 0) {
        struct cal_record record = cal_record_open(out);
        if (request->connection)
            MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, pack_argument,
                                        &record);
    } else if (request->connection &&
               MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, NULL, NULL)) {
        return CAL_FAIL(err, CAL_EINVALID, "give the params in the query or the body, not both");
    } else if ((rc = cal_json_read(request->body, out, err))) {
        return CAL_FAIL_AT(err, rc, "the body");
    }
    struct cal_frame frame = {0};
    if (!(rc = cal_buffer_check(out, err)))
        rc = cal_frame_scan(&frame, cal_buffer_text(out), err);
    return CAL_MIN(rc, 0);
}

static void wake(struct cal_task *task)
{
    sem_post(task->owner);
}

static bool has_hung_up(struct MHD_Connection *connection)
{
    struct pollfd peer = {
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        POLLRDHUP, 0};
    return poll(&peer, 1, 0) > 0;
}

static void await(sem_t *finished, struct MHD_Connection *connection, struct cal_task *task)
{
    for (;;) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += (deadline.tv_nsec + LOOK_NS) / SECOND_NS;
        deadline.tv_nsec = (deadline.tv_nsec + LOOK_NS) % SECOND_NS;
        if (sem_timedwait(finished, &deadline) == 0)
            return;
        if (connection && has_hung_up(connection))
            task->abandoned = true;
    }
}

static void run(const struct cal_http_request *request, struct cal_task *task)
{
    struct cal_service *service = request->service;
    struct cal_error *error = &task->error;
    const struct cal_handler *handler = task->handler;
    if (!(handler->scope & (CAL_MAY_READ | CAL_MAY_CONNECT)) || (handler->traits & CAL_RPC_ONLY)) {
        cal_error_set(error, CAL_EDENIED, "HTTP has only the queries; call \"%s\" by RPC",
                      handler->name);
    } else if (cal_handler_permit(handler, &task->call, error)) {
        cal_metric_add(CAL_METRIC_REFUSED_TOKEN, 1);
    } else if (service->draining) {
        cal_error_set(error, CAL_EUNAVAILABLE, "the daemon is stopping");
    } else {
        sem_t finished;
        sem_init(&finished, 0, 0);
        task->owner = &finished;
        task->finish = wake;
        cal_workers_submit(service->workers, task);
        await(&finished, request->connection, task);
        sem_destroy(&finished);
        task->owner = NULL;
    }
}

/* A value takes many times its size while it is turned into JSON, so large ones go in turn. */
static void answer(struct cal_task *task, struct cal_response *response)
{
    static pthread_mutex_t large = PTHREAD_MUTEX_INITIALIZER;
    cal_task_fit_result(task);
    struct cal_text result = cal_buffer_text(&task->call.result);
    struct cal_meter meter = {&task->team->of[CAL_USE_MEMORY], .allowance = CAL_ALLOWANCE_BYTES};
    cal_budget_hold(meter.budget, &task->result_held, result.size);
    if (result.size > CAL_LARGE_BYTES)
        pthread_mutex_lock(&large);
    cal_meter_start(&meter);
    if (!task->error.code)
        (void)set_json(response, 0, result, &task->error);
    if (cal_meter_stop(&meter, &task->error))
        cal_error_prefix(&task->error, "the answer");
    if (task->error.code)
        fail_with_faults(response, &task->error, cal_task_faults(task));
    if (result.size > CAL_LARGE_BYTES)
        pthread_mutex_unlock(&large);
}

void cal_api_call(const struct cal_http_request *request, const char *method,
                  const struct cal_grant *grant, struct cal_response *response)
{
    struct cal_buffer message = {0};
    struct cal_error error;
    struct cal_task *task = NULL;
    if (!pack_request(request, method, &message, &error) && !(task = cal_task_new(&message)))
        (void)CAL_FAIL_NOMEM(&error);
    if (!task) {
        cal_buffer_fini(&message);
        cal_response_fail(response, &error);
        return;
    }
    task->call.grant = grant;
    cal_task_unpack(task);
    if (task->handler)
        run(request, task);
    answer(task, response);
    cal_task_count(task);
    cal_task_free(task);
}
