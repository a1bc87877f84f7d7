#include "client/lib/queue.h"

#include "proto/rpc.h"

void cal_queue_init(struct cal_queue *queue)
{
    cal_timeline_fini(&queue->unsent);
    *queue = (struct cal_queue){.names = queue->names};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->answered, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&queue->lock, NULL);
}

void cal_queue_fini(struct cal_queue *queue)
{
    cal_timeline_fini(&queue->unsent);
    cal_names_fini(&queue->names);
    pthread_cond_destroy(&queue->answered);
    pthread_mutex_destroy(&queue->lock);
}

/* Sleeps until an answer may have come, and gives whether to go on waiting. */
static bool doze(struct cal_queue *queue, int64_t *ask_ms)
{
    struct timespec until = {*ask_ms / 1000, *ask_ms % 1000 * 1000000};
    if (pthread_cond_timedwait(&queue->answered, &queue->lock, &until) == 0)
        return true;
    pthread_mutex_unlock(&queue->lock);
    bool is_interrupted = cal_is_interrupted();
    pthread_mutex_lock(&queue->lock);
    *ask_ms = cal_now_ms() + CAL_ASK_MS;
    return !is_interrupted;
}

/* The timeout starts anew at each answer, so a long queue is no failure. Waiting does not help
 * with a token or a certificate, so those get one fresh try. */
int cal_queue_await(struct cal_queue *queue, const struct cal_client *client, struct cal_error *err)
{
    uint64_t wanted = queue->wanted = queue->progress.queued, n_answered = UINT64_MAX;
    int64_t deadline_ms = 0, ask_ms = cal_now_ms() + CAL_ASK_MS;
    const struct cal_error *trouble = &queue->trouble;
    queue->n_flushes++;
    if (cal_code_is_access(trouble->code))
        queue->trouble.code = 0;
    while (queue->settled < wanted) {
        if (n_answered != queue->progress.stored + queue->progress.refused) {
            n_answered = queue->progress.stored + queue->progress.refused;
            deadline_ms = cal_now_ms() + (n_answered ? client->outage_ms : client->timeout_ms);
        }
        if (cal_code_is_access(trouble->code))
            return CAL_FAIL(err, trouble->code, "%s", trouble->message);
        if (cal_now_ms() >= deadline_ms || !doze(queue, &ask_ms))
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "%s",
                            trouble->code ? trouble->message : "the daemon does not answer");
    }
    return 0;
}
