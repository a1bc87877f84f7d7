/* Each step, every worker finds the gradient of its share of the batch. They meet at a barrier,
 * each applies the summed gradients to its share of the parameters, and they meet again. */
#include "train.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "fail.h"
#include "watch.h"

enum { N_WORKERS = 2, SHARE = 100, BATCH = N_WORKERS * SHARE, N_EPOCHS = 3, WATCH_EVERY = 5 };
static const float first_rate = 0.1f, momentum = 0.9f;

struct shared {
    pthread_barrier_t barrier;
    float parameters[N_PARAMETERS], velocity[N_PARAMETERS], gradients[N_WORKERS][N_PARAMETERS];
};

/* Returns the mean loss of this worker's images, which start at `first`. */
static float find_gradient(struct shared *shared, int rank, const struct data *data, int first,
                           struct activations *batch)
{
    float loss = 0;
    memset(shared->gradients[rank], 0, sizeof shared->gradients[rank]);
    for (int i = 0; i < SHARE; i++) {
        data_image(data, first + i, batch[i].image);
        network_forward(shared->parameters, &batch[i]);
        loss += network_backward(shared->parameters, &batch[i], data->labels[first + i],
                                 shared->gradients[rank]);
    }
    return loss / SHARE;
}

static void update(struct shared *shared, int rank, float rate)
{
    pthread_barrier_wait(&shared->barrier);
    for (int i = N_PARAMETERS * rank / N_WORKERS; i < N_PARAMETERS * (rank + 1) / N_WORKERS; i++) {
        float gradient = 0;
        for (int worker = 0; worker < N_WORKERS; worker++)
            gradient += shared->gradients[worker][i];
        shared->velocity[i] = momentum * shared->velocity[i] + gradient / BATCH;
        shared->parameters[i] -= rate * shared->velocity[i];
    }
    pthread_barrier_wait(&shared->barrier);
}

static void work(struct shared *shared, const struct data *data, const char *attempt, int rank)
{
    struct cal_error error;
    struct cal_client *client;
    struct cal_run *run;
    const struct cal_run_options options = {.attempt = attempt, .rank = rank, .n_ranks = N_WORKERS};
    check(cal_client_open(NULL, &client, &error), &error);
    check(cal_run_open(client, RUN_NAME, &options, &run, &error), &error);
    if (rank == 0) {
        char *graph = network_graph();
        check(cal_run_set_graph(run, graph, &error), &error);
        free(graph);
    }

    struct activations *batch = allocated(calloc(SHARE, sizeof *batch));
    const int n_batches = data->n / BATCH, n_steps = N_EPOCHS * n_batches;
    for (int epoch = 0, step = 0; epoch < N_EPOCHS; epoch++) {
        float loss = 0;
        for (int b = 0; b < n_batches; b++, step++) {
            loss += find_gradient(shared, rank, data, b * BATCH + rank * SHARE, batch);
            update(shared, rank, first_rate * (float)(n_steps - step) / (float)n_steps);
            /* Counted from the end, so that the daemon sees the final weights. */
            if ((n_steps - 1 - step) % WATCH_EVERY)
                continue;
            watch_activations(run, step, batch, SHARE);
            if (rank == 0)
                watch_parameters(run, step, shared->parameters);
        }
        printf("  rank %d, epoch %d: loss %.3f\n", rank, epoch + 1, loss / (float)n_batches);
    }
    free(batch);
    check(cal_run_close(run, &error), &error);
    cal_client_close(client);
}

static struct shared *shared_new(void)
{
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        err(1, "mmap");
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &between_processes, N_WORKERS);
    pthread_barrierattr_destroy(&between_processes);
    network_init(shared->parameters);
    return shared;
}

void train(const struct data *data, float *parameters)
{
    if (data->n < BATCH)
        errx(1, "%d images do not fill a batch of %d", data->n, BATCH);
    struct shared *shared = shared_new();
    const pid_t parent = getpid();
    char attempt[64];
    snprintf(attempt, sizeof attempt, "%lld-%d", (long long)time(NULL), (int)parent);
    for (int rank = 0; rank < N_WORKERS; rank++) {
        pid_t pid = fork();
        if (pid < 0)
            err(1, "fork");
        if (pid > 0)
            continue;
        /* A worker that outlived the others would wait at the barrier for ever. */
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
            _exit(1);
        work(shared, data, attempt, rank);
        exit(0);
    }
    for (int n = 0, status; n < N_WORKERS; n++)
        if (wait(&status) < 0 || status != 0)
            errx(1, "a worker failed");
    memcpy(parameters, shared->parameters, sizeof shared->parameters);
    munmap(shared, sizeof *shared);
}
