#include "client/lib/queue.h"

#include "client/lib/wait.h"
#include "proto/rpc.h"

void cal_run_queue_init(struct cal_run_queue *queue)
{
    cal_timeline_fini(&queue->unsent);
    *queue = (struct cal_run_queue){.identity = queue->identity,
                                    .start = queue->start,
                                    .names = queue->names,
                                    .graph = queue->graph,
                                    .target = queue->target,
                                    .revision = queue->revision};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->answered, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&queue->lock, NULL);
}

void cal_run_queue_fini(struct cal_run_queue *queue)
{
    cal_timeline_fini(&queue->unsent);
    cal_names_fini(&queue->names);
    cal_buffer_fini(&queue->graph);
    cal_buffer_fini(&queue->target);
    pthread_cond_destroy(&queue->answered);
    pthread_mutex_destroy(&queue->lock);
}

/* Sleeps until an answer may have come, and gives whether to go on waiting. */
static bool doze(struct cal_run_queue *queue, int64_t *ask_ms)
{
    struct timespec until = {*ask_ms / 1000, *ask_ms % 1000 * 1000000};
    if (pthread_cond_timedwait(&queue->answered, &queue->lock, &until) == 0)
        return true;
    pthread_mutex_unlock(&queue->lock);
    bool is_interrupted = cal_is_interrupted();
    pthread_mutex_lock(&queue->lock);
    *ask_ms = cal_now_ms() + CAL_ASK_MS;
    queue->was_interrupted |= is_interrupted;
    return !is_interrupted;
}

enum goal { ALL_ANSWERED, JOINED, JOINED_OR_FAILED };

/* The timeout starts anew at each answer, so a long queue is no failure. Waiting does not help
 * with a token or a certificate, so those get one fresh try. */
static int await(struct cal_run_queue *queue, enum goal goal, int patience_ms,
                 struct cal_error *err)
{
    uint64_t wanted = queue->wanted = queue->progress.queued, n_answers = UINT64_MAX;
    int64_t deadline_ms = 0, ask_ms = cal_now_ms() + CAL_ASK_MS;
    const struct cal_error *trouble = &queue->trouble;
    queue->n_flushes++;
    if (cal_code_is_access(trouble->code) || goal == JOINED_OR_FAILED)
        queue->trouble.code = 0;
    while (goal == ALL_ANSWERED
               ? queue->settled < wanted || queue->is_graph_due || queue->is_loss_due
               : queue->is_join_due) {
        if (n_answers != queue->n_answers) {
            n_answers = queue->n_answers;
            deadline_ms = cal_now_ms() + patience_ms;
        }
        if (cal_code_is_access(trouble->code) || (trouble->code && goal == JOINED_OR_FAILED))
            return CAL_FAIL(err, trouble->code, "%s", trouble->message);
        if (cal_now_ms() >= deadline_ms || !doze(queue, &ask_ms))
            return CAL_FAIL(err, CAL_EUNAVAILABLE, "%s",
                            trouble->code ? trouble->message : "the daemon does not answer");
    }
    return 0;
}

int cal_run_queue_await(struct cal_run_queue *queue, int patience_ms, struct cal_error *err)
{
    return await(queue, ALL_ANSWERED, patience_ms, err);
}

int cal_run_queue_await_join(struct cal_run_queue *queue, int patience_ms, bool is_brief,
                             struct cal_error *err)
{
    return await(queue, is_brief ? JOINED_OR_FAILED : JOINED, patience_ms, err);
}

void cal_run_queue_refuse(struct cal_run_queue *queue, const struct cal_error *refusal)
{
    if (!queue->refusal_is_news)
        queue->refusal = *refusal;
    queue->refusal_is_news = true;
}
