#include "client/cli/daemon.h"

#include <limits.h>

#include "proto/pack.h"

static struct cal_client_options options_of(const struct cal_args *args, int timeout_ms)
{
    return (struct cal_client_options){.address = args->options[CAL_OPT_ADDR],
                                       .timeout_ms = timeout_ms,
                                       .token_file = args->options[CAL_OPT_TOKEN_FILE],
                                       .tls_ca = args->options[CAL_OPT_TLS_CA],
                                       .tls = args->options[CAL_OPT_TLS]};
}

static int open_client(const struct cal_args *args, struct cal_client **out, struct cal_error *err)
{
    int64_t timeout_ms = 500; /* a person is waiting, unlike in a training job */
    int rc = cal_args_int(args, CAL_OPT_TIMEOUT_MS, 1, INT_MAX, &timeout_ms, err);
    struct cal_client_options options = options_of(args, (int)timeout_ms);
    return rc ? rc : cal_client_open(&options, out, err);
}

int cal_daemon_call(const struct cal_args *args, const char *method,
                    const struct cal_buffer *params, struct cal_answer *answer,
                    struct cal_error *err)
{
    struct cal_client *client;
    int rc = cal_buffer_check(params, err);
    if (rc || (rc = open_client(args, &client, err)))
        return rc;
    rc = cal_call(client, method, params, answer, err);
    cal_client_close(client);
    return rc;
}

int cal_daemon_tell(const struct cal_args *args, const char *method,
                    const struct cal_buffer *params, struct cal_error *err)
{
    struct cal_answer answer = {0};
    int rc = cal_daemon_call(args, method, params, &answer, err);
    cal_answer_fini(&answer);
    return rc;
}

int cal_daemon_open(const struct cal_args *args, struct cal_client **out, struct cal_error *err)
{
    struct cal_buffer params = {0};
    cal_pack_map(&params, 0);
    int rc = cal_daemon_tell(args, "ping", &params, err);
    cal_buffer_fini(&params);
    struct cal_client_options options = options_of(args, 60 * 1000);
    return rc ? rc : cal_client_open(&options, out, err);
}

struct cal_record cal_daemon_params(const struct cal_args *args, struct cal_buffer *params)
{
    struct cal_record record = cal_record_open(params);
    cal_pack_string(cal_record_key(&record, "run"), args->operands[0]);
    if (args->options[CAL_OPT_ATTEMPT])
        cal_pack_string(cal_record_key(&record, "attempt"), args->options[CAL_OPT_ATTEMPT]);
    return record;
}
