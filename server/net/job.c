#include "server/net/job.h"

#include <stdlib.h>
#include <uv.h>

#include "proto/rpc.h"
#include "server/base/metrics.h"
#include "server/handlers/usage.h"

/* What a reply puts around a result, or around its faults, at most. */
enum { ENVELOPE_BYTES = 4096, ENVELOPE_ELEMENTS = 10 };

size_t cal_job_cost(const struct cal_frame *frame)
{
    return sizeof(struct cal_job) + MSGPACK_ZONE_CHUNK_SIZE + cal_frame_least_size(frame) +
           frame->n_elements * sizeof(msgpack_object);
}

struct cal_job *cal_job_new(struct cal_buffer *message)
{
    struct cal_job *job = message->failed ? NULL : malloc(sizeof *job);
    if (job)
        *job = (struct cal_job){.id = -1, .arrived_ns = uv_hrtime(), .bytes = *message};
    else
        cal_buffer_fini(message);
    *message = (struct cal_buffer){0};
    return job;
}

struct cal_job *cal_job_new_failed(const struct cal_error *error)
{
    struct cal_job *job = cal_job_new(&(struct cal_buffer){0});
    if (job)
        job->error = *error;
    return job;
}

void cal_job_free(struct cal_job *job)
{
    cal_buffer_fini(&job->call.result);
    msgpack_unpacked_destroy(&job->message);
    cal_buffer_fini(&job->bytes);
    free(job);
}

void cal_job_unpack(struct cal_job *job)
{
    /* The frame has been scanned, so only memory can be lacking. */
    if (msgpack_unpack_next(&job->message, job->bytes.bytes, job->bytes.size, NULL) !=
        MSGPACK_UNPACK_SUCCESS) {
        (void)CAL_FAIL_NOMEM(&job->error);
        return;
    }
    struct cal_request request;
    if (!cal_request_read(&job->message.data, &request, &job->error))
        (void)cal_handler_find(request.method, &job->handler, &job->error);
    job->id = request.id;
    job->call.params = request.params;
}

static void refuse_result(struct cal_job *job, const struct cal_error *error)
{
    cal_buffer_fini(&job->call.result);
    if (!job->error.code)
        job->error = *error;
}

void cal_job_query(struct cal_job *job, struct cal_store *store)
{
    const struct cal_buffer *result = &job->call.result;
    int rc = job->abandoned ? CAL_FAIL(&job->error, CAL_EUNAVAILABLE, "the daemon is stopping")
                            : job->handler->query(store, &job->call, &job->error);
    job->error.code = rc ? rc : cal_buffer_check(result, &job->error);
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
    refuse_result(job, &error);
}

void cal_job_fit_result(struct cal_job *job, const struct cal_budget *budget)
{
    struct cal_error error;
    size_t size = job->call.result.size;
    if (size <= CAL_LARGE_BYTES || !cal_budget_check(budget, 0, size, &error))
        return;
    cal_metric_add(CAL_METRIC_REFUSED_MEMORY, 1);
    cal_error_prefix(&error, "the answer");
    refuse_result(job, &error);
}

struct cal_text cal_job_faults(const struct cal_job *job)
{
    bool has_faults = job->error.code == CAL_EUNSOLVABLE && !job->call.result.failed;
    return has_faults ? cal_buffer_text(&job->call.result) : (struct cal_text){0};
}

void cal_job_count(const struct cal_job *job)
{
    if (job->handler)
        cal_usage_count(job->handler, job->error.code, uv_hrtime() - job->arrived_ns);
}
