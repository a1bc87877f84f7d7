#include "client/blas/threads.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "solver/base/array.h"

enum { MAX_THREADS = 48 }; /* OpenBLAS has buffers for 50 */

size_t cal_count_threads(void)
{
    cpu_set_t cores;
    long n = sched_getaffinity(0, sizeof cores, &cores) ? MAX_THREADS : CPU_COUNT(&cores);
    const char *text = getenv("OMP_NUM_THREADS");
    long asked = text ? strtol(text, NULL, 10) : 0;
    return (size_t)CAL_MIN(asked > 0 ? CAL_MIN(asked, n) : n, MAX_THREADS);
}

struct jobs {
    void (*job)(void *context, size_t index);
    void *context;
    size_t n;
    atomic_size_t next;
};

static void *work(void *argument)
{
    struct jobs *jobs = argument;
    for (size_t i; (i = atomic_fetch_add(&jobs->next, 1)) < jobs->n;)
        jobs->job(jobs->context, i);
    return NULL;
}

void cal_run_each(size_t n, void (*job)(void *context, size_t index), void *context)
{
    struct jobs jobs = {job, context, n, 0};
    pthread_t threads[MAX_THREADS];
    size_t cores = cal_count_threads(), started = 0;
    /* The caller works too, so a thread that cannot start only costs time. */
    while (started + 1 < CAL_MIN(n, cores) && !pthread_create(&threads[started], NULL, work, &jobs))
        started++;
    work(&jobs);
    while (started)
        pthread_join(threads[--started], NULL);
}
