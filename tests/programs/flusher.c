/* flusher: for each line of input, observes once, flushes, and prints "ok" or the error. Then a
 * forked child observes once, and so does the parent, which leaves the flush to exit(). */
#include <calibrant.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/forking.h"

static struct cal_client *client;
static struct cal_run *run;

static void observe(void)
{
    uint32_t id = 0;
    if (cal_run_tensor(run, "x", CAL_ACTIVATION, &id, NULL) ||
        cal_run_add_ranges(run, &id, CAL_NO_STEP, &(struct cal_range){0, 1}, 1, NULL))
        abort();
}

int main(void)
{
    /* Longer than any test waits, so a flush that sits out its time is noticed. */
    const struct cal_client_options options = {.timeout_ms = 600000};
    if (cal_client_open(&options, &client, NULL) || cal_run_open(client, "r", NULL, &run, NULL))
        return 1;
    for (char line[8]; fgets(line, sizeof line, stdin);) {
        struct cal_error err;
        observe();
        puts(cal_run_flush(run, &err) ? err.message : "ok");
        fflush(stdout);
    }
    pid_t child = fork_beside(run);
    observe();
    /* At exit(), a leak checker would count what OpenSSL keeps for the parent's threads. */
    if (child == 0)
        _exit(cal_run_flush(run, NULL) != 0);
    int status = 0;
    return child < 0 || waitpid(child, &status, 0) != child || status != 0;
}
