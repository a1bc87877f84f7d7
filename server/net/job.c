#include "server/net/job.h"

#include <stdlib.h>

#include "proto/rpc.h"

static struct cal_job *allocate(size_t size)
{
    struct cal_job *job = malloc(sizeof *job + size);
    if (job)
        *job = (struct cal_job){.id = -1, .size = size};
    return job;
}

struct cal_job *cal_job_new(struct cal_text message)
{
    struct cal_job *job = allocate(message.size);
    if (!job)
        return NULL;
    memcpy(job->bytes, message.bytes, message.size);
    /* The frame has been scanned, so only memory can be lacking. */
    if (msgpack_unpack_next(&job->message, job->bytes, job->size, NULL) != MSGPACK_UNPACK_SUCCESS) {
        cal_job_free(job);
        return NULL;
    }
    struct cal_request request;
    if (!cal_request_read(&job->message.data, &request, &job->error))
        (void)cal_handler_find(request.method, &job->handler, &job->error);
    job->id = request.id;
    job->call.params = request.params;
    return job;
}

struct cal_job *cal_job_new_failed(const struct cal_error *error)
{
    struct cal_job *job = allocate(0);
    if (job)
        job->error = *error;
    return job;
}

void cal_job_free(struct cal_job *job)
{
    cal_buffer_fini(&job->call.result);
    msgpack_unpacked_destroy(&job->message);
    free(job);
}

void cal_job_pack_reply(const struct cal_job *job, struct cal_buffer *out)
{
    struct cal_text result = cal_buffer_text(&job->call.result), none = {0};
    bool has_faults = job->error.code == CAL_EUNSOLVABLE && !job->call.result.failed;
    if (job->error.code)
        cal_refusal_pack(out, job->id, &job->error, has_faults ? result : none);
    else
        cal_reply_pack(out, job->id, result);
}
