#include "client/lib/process.h"

#include <stdlib.h>
#include <utlist.h>

#include "client/lib/sender.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool hooked;
static struct cal_run *open_runs;

/* With the locks held, the child's copy of each run is whole. */
static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    for (struct cal_run *run = open_runs; run; run = run->next)
        pthread_mutex_lock(&run->lock);
}

static void after_fork_in_parent(void)
{
    for (struct cal_run *run = open_runs; run; run = run->next)
        pthread_mutex_unlock(&run->lock);
    pthread_mutex_unlock(&lock);
}

/* What is unsent is the parent's to send. Its thread does not exist here and may have stopped
 * halfway through anything, so its memory is left alone. */
static void after_fork_in_child(void)
{
    after_fork_in_parent();
    for (struct cal_run *run = open_runs; run; run = run->next) {
        cal_timeline_fini(&run->outbox.unsent);
        cal_sender_abandon(run->outbox.sender);
        run->outbox = (struct cal_outbox){0};
        cal_run_init_locks(run);
    }
}

/* exit() may come from a signal handler that interrupted this thread while it held the lock. */
static bool can_lock(pthread_mutex_t *mutex)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    return pthread_mutex_timedlock(mutex, &deadline) == 0 && pthread_mutex_unlock(mutex) == 0;
}

static void at_exit(void)
{
    if (!can_lock(&lock))
        return;
    pthread_mutex_lock(&lock);
    for (struct cal_run *run = open_runs; run; run = run->next)
        if (can_lock(&run->lock))
            (void)cal_run_finish(run, NULL);
    pthread_mutex_unlock(&lock);
}

static void hook(void)
{
    hooked = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0 &&
             atexit(at_exit) == 0;
}

int cal_process_add_run(struct cal_run *run, struct cal_error *err)
{
    pthread_once(&once, hook);
    if (!hooked)
        return CAL_FAIL_NOMEM(err);
    pthread_mutex_lock(&lock);
    DL_APPEND(open_runs, run);
    pthread_mutex_unlock(&lock);
    return 0;
}

void cal_process_remove_run(struct cal_run *run)
{
    pthread_mutex_lock(&lock);
    DL_DELETE(open_runs, run);
    pthread_mutex_unlock(&lock);
}
