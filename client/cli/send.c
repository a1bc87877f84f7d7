/* The subcommands that send a file to a run. */
#include "client/cli/array_file.h"
#include "client/cli/commands.h"
#include "client/cli/daemon.h"
#include "client/cli/file.h"
#include "client/lib/run.h"
#include "proto/pack.h"

int cal_command_graph(const struct cal_args *args, struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_record record = cal_daemon_params(args, &params);
    int rc = cal_file_read_json(args->operands[1], cal_record_key(&record, "graph"), err);
    const char *target = args->options[CAL_OPT_TARGET];
    if (!rc && target)
        rc = cal_file_read_target(target, cal_record_key(&record, "target"), err);
    if (!rc)
        rc = cal_daemon_tell(args, "graph", &params, err);
    cal_buffer_fini(&params);
    return rc;
}

static int summarize(const char *path, const struct cal_observe_options *options,
                     struct cal_summary *summary, struct cal_error *err)
{
    struct cal_array_file file;
    int rc = cal_array_file_open(path, CAL_NPY_FLOATS, &file, err);
    if (!rc) {
        struct cal_tensor tensor = cal_npy_tensor(&file.array);
        if ((rc = cal_summary_add(summary, &tensor, options, err)))
            cal_error_prefix(err, "%s", path);
    }
    return cal_array_file_close(&file, rc, err);
}

static int send_summary(const struct cal_args *args, int64_t step,
                        const struct cal_summary *summary, struct cal_error *err)
{
    struct cal_client *client;
    struct cal_run *run;
    int rc = cal_daemon_open(args, &client, err);
    if (rc)
        return rc;
    const struct cal_run_options options = {.attempt = args->options[CAL_OPT_ATTEMPT]};
    rc = cal_run_open(client, args->operands[0], &options, &run, err);
    if (!rc) {
        run->queue.identity.task = 0; /* Commands bring their steps in any order. */
        uint32_t id;
        enum cal_role role = args->options[CAL_OPT_WEIGHT] ? CAL_WEIGHT : CAL_ACTIVATION;
        rc = cal_run_tensor(run, args->operands[1], role, &id, err);
        if (!rc)
            rc = cal_run_add_summary(run, id, step, summary, err);
        /* Nothing goes to the spool, as whoever sees this fail will run it again. */
        rc = rc ? rc : cal_run_finish(run, err);
        cal_run_free(run);
    }
    cal_client_close(client);
    return rc;
}

int cal_command_observe(const struct cal_args *args, struct cal_error *err)
{
    int64_t axis = 0, step = CAL_NO_STEP;
    int rc = cal_args_int(args, CAL_OPT_AXIS, -CAL_MAX_RANK, CAL_MAX_RANK - 1, &axis, err);
    if (rc || (rc = cal_args_int(args, CAL_OPT_STEP, 0, INT64_MAX, &step, err)))
        return rc;
    struct cal_observe_options options = {
        .histogram = true, .per_axis = args->options[CAL_OPT_AXIS] != NULL, .axis = (int)axis};
    struct cal_summary summary;
    cal_summary_init(&summary);
    rc = summarize(args->operands[2], &options, &summary, err);
    if (!rc)
        rc = send_summary(args, step, &summary, err);
    cal_summary_fini(&summary);
    return rc;
}
