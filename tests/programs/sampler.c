/* sampler RUN FIRST END EVERY TENSORS: a job that trains from step FIRST up to END, and sends the
 * histograms of its tensors at every EVERY-th. It waits for each sample, as slow steps would. */
#include <calibrant.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { N_VALUES = 4096, N_SEEN = 1024 };

static int sample(struct cal_run *run, int64_t step, long n_tensors, struct cal_error *err)
{
    /* Bell-shaped, and slowly widening as training goes on. */
    float values[N_VALUES], width = logf((float)step + 10);
    unsigned seed = (unsigned)step;
    for (size_t i = 0; i < N_VALUES; i++) {
        values[i] = -2;
        for (int k = 0; k < 4; k++)
            values[i] += (float)rand_r(&seed) / (float)RAND_MAX;
        values[i] *= width;
    }
    int rc = 0;
    for (long i = 0; i < n_tensors && !rc; i++) {
        char name[48];
        uint32_t id = 0;
        snprintf(name, sizeof name, "layers.%ld.out", i);
        const struct cal_tensor tensor = {values + rand_r(&seed) % (N_VALUES - N_SEEN), CAL_F32, 1,
                                          (int64_t[]){N_SEEN}, NULL};
        if (!(rc = cal_run_tensor(run, name, CAL_ACTIVATION, &id, err)))
            rc = cal_run_observe(run, id, step, &tensor,
                                 &(struct cal_observe_options){.histogram = true}, err);
    }
    return rc ? rc : cal_run_flush(run, err);
}

int main(int argc, char **argv)
{
    if (argc != 6)
        return 2;
    long end = strtol(argv[3], NULL, 10), every = strtol(argv[4], NULL, 10);
    struct cal_client *client = NULL;
    struct cal_run *run = NULL;
    struct cal_error err;
    int failed =
        cal_client_open(&(struct cal_client_options){.timeout_ms = 60000}, &client, &err) ||
        cal_run_open(client, argv[1], NULL, &run, &err);
    for (long step = strtol(argv[2], NULL, 10); step < end && !failed; step += every)
        failed = sample(run, step, strtol(argv[5], NULL, 10), &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    failed |= cal_run_close(run, NULL) != 0;
    cal_client_close(client);
    return failed;
}
