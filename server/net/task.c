#include "server/net/task.h"

#include <stdlib.h>
#include <time.h>
#include <uv.h>

#include "proto/rpc.h"
#include "server/base/metrics.h"
#include "server/handlers/usage.h"
#include "server/runs/leftovers.h"

/* What a reply puts around a result, or around its faults, at most. */
enum { ENVELOPE_BYTES = 4096, ENVELOPE_ELEMENTS = 10 };

int64_t cal_wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

size_t cal_task_cost(const struct cal_frame *frame)
{
    return sizeof(struct cal_task) + MSGPACK_ZONE_CHUNK_SIZE + cal_frame_least_size(frame) +
           frame->n_elements * sizeof(msgpack_object);
}

struct cal_task *cal_task_new(struct cal_buffer *message)
{
    struct cal_task *task = message->failed ? NULL : malloc(sizeof *task);
    if (task)
        *task = (struct cal_task){.id = -1,
                                  .team = &cal_everyone,
                                  .arrived_ns = uv_hrtime(),
                                  .call.arrived_ms = cal_wall_ms(),
                                  .bytes = *message};
    else
        cal_buffer_fini(message);
    *message = (struct cal_buffer){0};
    return task;
}

struct cal_task *cal_task_new_failed(const struct cal_error *error)
{
    struct cal_task *task = cal_task_new(&(struct cal_buffer){0});
    if (task)
        task->error = *error;
    return task;
}

struct cal_task *cal_task_new_leave(struct cal_text run, int64_t connection)
{
    struct cal_buffer params = {0};
    struct cal_record record = cal_record_open(&params);
    cal_pack_text(cal_record_key(&record, "run"), run);
    cal_pack_int(cal_record_key(&record, "connection"), connection);
    struct cal_task *task = cal_task_new(&params);
    if (!task)
        return NULL;
    task->handler = &cal_leave_handler;
    task->call.params = &task->message.data;
    task->finish = cal_task_free;
    if (cal_unpack(cal_buffer_text(&task->bytes), &task->message, NULL) == 0)
        return task;
    cal_task_free(task);
    return NULL;
}

void cal_task_free(struct cal_task *task)
{
    cal_budget_hold(&task->team->of[CAL_USE_MEMORY], &task->result_held, 0);
    cal_buffer_fini(&task->call.result);
    msgpack_unpacked_destroy(&task->message);
    cal_buffer_fini(&task->bytes);
    free(task);
}

void cal_task_unpack(struct cal_task *task)
{
    /* The frame has been scanned, so only memory can be lacking. */
    if (msgpack_unpack_next(&task->message, task->bytes.bytes, task->bytes.size, NULL) !=
        MSGPACK_UNPACK_SUCCESS) {
        (void)CAL_FAIL_NOMEM(&task->error);
        return;
    }
    struct cal_request request;
    if (!cal_request_read(&task->message.data, &request, &task->error))
        (void)cal_handler_find(request.method, &task->handler, &task->error);
    task->id = request.id;
    task->call.params = request.params;
}

static void refuse_result(struct cal_task *task, const struct cal_error *error)
{
    cal_buffer_fini(&task->call.result);
    if (!task->error.code)
        task->error = *error;
}

void cal_task_query(struct cal_task *task, struct cal_store *store)
{
    const struct cal_buffer *result = &task->call.result;
    int rc = task->abandoned ? CAL_FAIL(&task->error, CAL_EUNAVAILABLE, "the client has hung up")
                             : task->handler->query(store, &task->call, &task->error);
    task->error.code = rc ? rc : cal_buffer_check(result, &task->error);
    const size_t most_bytes = (size_t)CAL_MAX_MESSAGE_BYTES * CAL_ANSWER_FACTOR;
    const size_t most_elements = (size_t)CAL_MAX_MESSAGE_ELEMENTS * CAL_ANSWER_FACTOR;
    /* A smaller one is within both limits. */
    if (result->failed || result->size < most_elements - ENVELOPE_BYTES)
        return;
    struct cal_frame frame = {.n_elements = ENVELOPE_ELEMENTS, .is_answer = true};
    if (result->size <= most_bytes - ENVELOPE_BYTES &&
        cal_frame_scan(&frame, cal_buffer_text(result), NULL) == 1)
        return;
    struct cal_error error;
    cal_error_set(
        &error, CAL_ELIMIT,
        "the answer is over the limit of %zu bytes or %zu elements; ask for fewer tensors "
        "or less detail",
        most_bytes, most_elements);
    refuse_result(task, &error);
}

size_t cal_task_weight(const struct cal_task *task)
{
    if (task->goes_on)
        return CAL_PART_BYTES;
    return CAL_MAX(task->cost, sizeof *task) + task->call.result.size;
}

void cal_task_fit_result(struct cal_task *task)
{
    struct cal_budget *budget = &task->team->of[CAL_USE_MEMORY];
    cal_budget_hold(budget, &task->result_held, 0);
    struct cal_error error;
    size_t size = task->call.result.size;
    if (size <= CAL_LARGE_BYTES || !cal_budget_check(budget, 0, size, &error))
        return;
    cal_metric_add(CAL_METRIC_REFUSED_MEMORY, 1);
    cal_error_prefix(&error, "the answer");
    refuse_result(task, &error);
}

struct cal_text cal_task_faults(const struct cal_task *task)
{
    int code = task->error.code;
    bool has_faults =
        (code == CAL_EUNSOLVABLE || code == CAL_ESEQUENCE) && !task->call.result.failed;
    return has_faults ? cal_buffer_text(&task->call.result) : (struct cal_text){0};
}

void cal_task_count(const struct cal_task *task)
{
    if (task->handler)
        cal_usage_count(task->handler, task->error.code, uv_hrtime() - task->arrived_ns);
}
