/* Streams one tensor to the daemon as a job of one rank, and prints its solved type.
 *
 *     cc stream.c $(pkg-config --cflags --libs calibrant)
 */
#include <calibrant.h>
#include <stdio.h>

static int stream_and_solve(struct cal_run *run, struct cal_error *err)
{
    const float values[] = {0.0f, 0.5f, 1.0f, 2.55f};
    const int64_t shape[] = {2, 2};
    const struct cal_tensor tensor = {.data = values, .dtype = CAL_F32, .rank = 2, .shape = shape};

    uint32_t id;
    int rc = cal_run_tensor(run, "x", CAL_ACTIVATION, &id, err);
    for (int step = 0; step < 100 && !rc; step++)
        rc = cal_run_observe(run, id, step, &tensor, NULL, err);

    struct cal_solution *solution;
    if (rc || (rc = cal_run_solve(run, "{\"method\": \"minmax\"}", &solution, err)))
        return rc;
    puts(cal_solution_tensor(solution, "x")->type);
    cal_solution_free(solution);
    return 0;
}

int main(void)
{
    /* Each start is a new attempt, which the ranks of torchrun, srun or mpirun share. */
    const struct cal_run_options options = {.n_ranks = CAL_FROM_LAUNCHER};

    struct cal_error err;
    struct cal_client *client = NULL;
    struct cal_run *run = NULL;
    int rc = cal_client_open(NULL, &client, &err);
    if (!rc)
        rc = cal_run_open(client, "example", &options, &run, &err);
    if (!rc)
        rc = stream_and_solve(run, &err);
    if (rc)
        fprintf(stderr, "%s\n", err.message);
    if (run && cal_run_close(run, NULL))
        rc = 1;
    if (client)
        cal_client_close(client);
    return rc != 0;
}
