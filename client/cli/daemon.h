/* daemon.h: reaches the daemon that the command line names. */
#ifndef CAL_CLI_DAEMON_H
#define CAL_CLI_DAEMON_H

#include "client/cli/args.h"
#include "client/lib/client.h"
#include "proto/pack.h"

/* Fails at once if the daemon is away. Otherwise it gives a patient client: to give up on a slow
 * commit would report a failure for a batch that is then stored. */
int cal_daemon_open(const struct cal_args *args, struct cal_client **out, struct cal_error *err);

/* `cal_call` on a client of its own. `answer` must start zeroed, and needs `cal_answer_fini`. */
int cal_daemon_call(const struct cal_args *args, const char *method,
                    const struct cal_buffer *params, struct cal_answer *answer,
                    struct cal_error *err);

/* The same, where the answer is of no interest. */
int cal_daemon_tell(const struct cal_args *args, const char *method,
                    const struct cal_buffer *params, struct cal_error *err);

/* Starts the params of a call on the run that is the first operand, and on its --attempt. */
struct cal_record cal_daemon_params(const struct cal_args *args, struct cal_buffer *params);

#endif
