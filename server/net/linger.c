#include "server/net/linger.h"

#include <uv.h>

enum { MOST_LINGER_NS = 5 * 1000 * 1000, MISSES_BORNE = 4, RETRY_COMMITS = 32 };

void cal_linger_expect(struct cal_linger *linger, size_t n, uint64_t commit_ns)
{
    bool tries = linger->misses < MISSES_BORNE || ++linger->misses % RETRY_COMMITS == 0;
    linger->group = (struct cal_commit_group){0};
    linger->n_expected = tries ? n : 0;
    linger->deadline_ns = uv_hrtime() + CAL_MIN(2 * commit_ns, (uint64_t)MOST_LINGER_NS);
}

struct cal_task *cal_linger_take(struct cal_linger *linger)
{
    if (linger->n_expected == 0 || linger->group.is_full)
        return NULL;
    size_t n_awaited = (linger->n_expected + 1) / 2, n = 0;
    uint64_t now_ns = uv_hrtime();
    if (now_ns < linger->deadline_ns)
        (void)cal_queue_await(linger->queue, n_awaited, linger->deadline_ns - now_ns);
    struct cal_task *tasks = cal_queue_take_for(linger->queue, &linger->group);
    for (const struct cal_task *task = tasks; task; task = task->next)
        n++;
    linger->misses += n < n_awaited;
    if (n >= linger->n_expected || linger->group.is_full)
        linger->misses = 0;
    linger->n_expected = n < n_awaited || n >= linger->n_expected ? 0 : linger->n_expected - n;
    return tasks;
}
