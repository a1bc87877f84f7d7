/* rank RUN RANKS: one process of a job. RUN is "-" for none, and RANKS is `n_ranks` of the options.
 * It obeys lines of input, and answers each with "ok", what was asked for, or the error:
 *
 *     x STEP MIN MAX     observes the activation x
 *     w STEP MIN MAX     observes the weight w, as 10 values
 *     graph TARGET JSON
 *     check, flush, name, attempt
 *     range              asks the handle for the range of x
 *     scale              solves, and gives the scale of x
 *     fork               lets a child obey the next line and exit
 */
#include <calibrant.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "tests/programs/forking.h"

static struct cal_run *run;
static struct cal_error err;
static char said[2048];

static int observe(const char *name, char *numbers)
{
    long step = strtol(numbers, &numbers, 10);
    float values[10];
    values[0] = strtof(numbers, &numbers);
    for (int i = 1; i < 10; i++)
        values[i] = strtof(numbers, NULL);
    const struct cal_tensor tensor = {values, CAL_F32, 2, (int64_t[]){1, 10}, NULL};
    uint32_t id = 0;
    return cal_run_tensor(run, name, *name == 'w' ? CAL_WEIGHT : CAL_ACTIVATION, &id, &err) ||
           cal_run_observe(run, id, step, &tensor, NULL, &err);
}

static int ask_range(void)
{
    struct cal_summary x;
    if (cal_run_stats(run, "x", &x, &err))
        return 1;
    snprintf(said, sizeof said, "%g %g", x.range.min, x.range.max);
    cal_summary_fini(&x);
    return 0;
}

static int ask_scale(void)
{
    struct cal_solution *solution = NULL;
    if (cal_run_solve(run, "{\"method\": \"minmax\"}", &solution, &err))
        return 1;
    snprintf(said, sizeof said, "%g", cal_solution_tensor(solution, "x")->scales[0]);
    cal_solution_free(solution);
    return 0;
}

static int obey(char *line)
{
    const char *word = strsep(&line, " \n"), *text = NULL;
    if (strcmp(word, "graph") == 0) {
        const char *target = strsep(&line, " ");
        return cal_run_set_graph_for(run, line, target, &err);
    }
    if (strcmp(word, "check") == 0)
        return cal_run_check(run, &err);
    if (strcmp(word, "flush") == 0)
        return cal_run_flush(run, &err);
    if (strcmp(word, "range") == 0)
        return ask_range();
    if (strcmp(word, "scale") == 0)
        return ask_scale();
    if (strcmp(word, "name") != 0 && strcmp(word, "attempt") != 0)
        return observe(word, line);
    text = *word == 'n' ? cal_run_name(run) : cal_run_attempt(run);
    snprintf(said, sizeof said, "%s", text ? text : "none");
    return 0;
}

static int obey_in_child(char *line)
{
#ifdef __SANITIZE_THREAD__
    /* After a fork of a single thread, it takes the locks that the child renews for held ones. */
    if (cal_run_check(run, &err))
        return 1;
#endif
    pid_t child = fork_beside(run);
    /* At exit(), a leak checker would count what the parent's threads hold. */
    if (child == 0)
        _exit(obey(line) || cal_run_flush(run, NULL));
    int status = 1;
    return child < 0 || waitpid(child, &status, 0) != child || status != 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    const struct cal_run_options options = {.n_ranks = (int)strtol(argv[2], NULL, 10)};
    struct cal_client *client = NULL;
    const char *timeout = getenv("TIMEOUT_MS");
    const struct cal_client_options patience = {
        .timeout_ms = timeout ? (int)strtol(timeout, NULL, 10) : 60000};
    int failed = cal_client_open(&patience, &client, &err) ||
                 cal_run_open(client, *argv[1] == '-' ? NULL : argv[1], &options, &run, &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    for (char line[1024]; !failed && fgets(line, sizeof line, stdin);) {
        snprintf(said, sizeof said, "ok");
        bool forks = strcmp(line, "fork\n") == 0 && fgets(line, sizeof line, stdin);
        puts((forks ? obey_in_child(line) : obey(line)) ? err.message : said);
        fflush(stdout);
    }
    failed |= cal_run_close(run, NULL) != 0;
    cal_client_close(client);
    return failed;
}
