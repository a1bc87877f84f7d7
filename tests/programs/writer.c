/* writer RUN RANK RANKS: a rank of a made-up job, whose values depend only on its rank and steps.
 * Each line of input is a number of further steps to observe, and is answered once they are
 * queued, with the peak memory in KiB. The end of the input closes the run. */
#include <calibrant.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { ROWS = 8, CHANNELS = 4, N_RANGES = 20 };

struct job {
    struct cal_run *run;
    int64_t rank, n_ranks;
    uint32_t activation, weight, ranges[N_RANGES];
    unsigned seed;
};

static float draw(struct job *job, int64_t step)
{
    return ((float)rand_r(&job->seed) / (float)RAND_MAX - 0.3F) * (1.0F + (float)step / 50);
}

static int observe_step(struct job *job, int64_t step, struct cal_error *err)
{
    float values[ROWS * CHANNELS];
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = draw(job, step);
    values[0] = step % 7 ? values[0] : NAN;
    struct cal_range ranges[N_RANGES];
    for (size_t i = 0; i < N_RANGES; i++)
        ranges[i] = (struct cal_range){-fabsf(draw(job, step)), fabsf(draw(job, step))};
    const struct cal_tensor tensor = {values, CAL_F32, 2, (int64_t[]){ROWS, CHANNELS}, NULL};
    const struct cal_observe_options by_channel = {.histogram = true, .per_axis = true, .axis = -1};
    const struct cal_observe_options shard = {
        .per_axis = true,
        .whole_shape = (int64_t[]){ROWS * job->n_ranks, CHANNELS},
        .offset = (int64_t[]){ROWS * job->rank, 0},
    };
    return cal_run_observe(job->run, job->activation, step, &tensor, &by_channel, err) ||
           cal_run_observe(job->run, job->weight, step, &tensor, &shard, err) ||
           cal_run_add_ranges(job->run, job->ranges, step, ranges, N_RANGES, err);
}

static int work(struct job *job, struct cal_error *err)
{
    int failed = cal_run_tensor(job->run, "activation", CAL_ACTIVATION, &job->activation, err) ||
                 cal_run_tensor(job->run, "weight", CAL_WEIGHT, &job->weight, err);
    char text[32];
    for (int i = 0; i < N_RANGES && !failed; i++) {
        /* Each rank meets the names in another order. */
        snprintf(text, sizeof text, "range%d", (int)((i + job->rank) % N_RANGES));
        failed = cal_run_tensor(job->run, text, CAL_ACTIVATION, &job->ranges[i], err);
    }
    for (int64_t step = 0; !failed && fgets(text, sizeof text, stdin);) {
        for (long n = strtol(text, NULL, 10); n > 0 && !failed; n--)
            failed = observe_step(job, step++, err);
        struct rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        printf("%ld\n", usage.ru_maxrss);
        fflush(stdout);
    }
    return failed;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    struct job job = {.rank = strtol(argv[2], NULL, 10), .n_ranks = strtol(argv[3], NULL, 10)};
    job.seed = (unsigned)job.rank;
    const struct cal_run_options options = {"first", (int)job.rank, (int)job.n_ranks};
    struct cal_client *client = NULL;
    struct cal_error err;
    int failed = cal_client_open(NULL, &client, &err) ||
                 cal_run_open(client, argv[1], &options, &job.run, &err) || work(&job, &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    failed |= cal_run_close(job.run, NULL) != 0;
    cal_client_close(client);
    return failed;
}
