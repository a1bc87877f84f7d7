/* The subcommands that concern this user's own files: sync and page. */
#include <inttypes.h>

#include "client/cli/commands.h"
#include "client/cli/daemon.h"
#include "client/cli/print.h"
#include "client/cli/table.h"
#include "client/lib/spool.h"

struct sync {
    const struct cal_args *args;
    struct cal_table table;
    int first_failure;
    size_t n_left;
};

static bool is_named(const struct cal_args *args, const char *run)
{
    for (int i = 0; i < args->n_operands; i++)
        if (strcmp(args->operands[i], run) == 0)
            return true;
    return false;
}

static void add_row(struct sync *sync, const struct cal_spooled *file, const char *result)
{
    cal_table_text(&sync->table, cal_text_of(file->run));
    cal_table_printf(&sync->table, "%" PRIu64, file->n_observations);
    cal_table_text(&sync->table, cal_text_of(file->daemon));
    cal_table_text(&sync->table, cal_text_of(result));
}

/* A job that has reached its daemon has the rest of its statistics there, so its file goes
 * elsewhere only by name. One that never did may have had a wrong address. */
static bool wants(void *context, const struct cal_spooled *file)
{
    struct sync *sync = context;
    if (sync->args->n_operands)
        return is_named(sync->args, file->run);
    if (file->is_for_this_daemon ||
        (sync->args->options[CAL_OPT_ADDR] && !file->has_reached_daemon))
        return true;
    add_row(sync, file, "left for its own daemon");
    return false;
}

static void report(void *context, const struct cal_spooled *file, const struct cal_error *failure)
{
    struct sync *sync = context;
    add_row(sync, file, failure ? "failed" : "sent");
    if (!failure)
        return;
    struct cal_error error = *failure;
    cal_error_prefix(&error, "%s", file->path);
    cal_print_error(error.message);
    sync->first_failure = sync->n_left++ ? sync->first_failure : failure->code;
}

int cal_command_sync(const struct cal_args *args, struct cal_error *err)
{
    const char *as = args->options[CAL_OPT_AS];
    if (as && args->n_operands != 1)
        return CAL_FAIL(err, CAL_EUSAGE, "--as needs one RUN");
    struct cal_client *client = NULL;
    int rc = as ? cal_name_check(cal_text_of(as), err) : 0;
    if (rc || (rc = cal_daemon_open(args, &client, err)))
        return rc;
    struct sync sync = {.args = args};
    cal_table_init(&sync.table, "RUN OBSERVATIONS DAEMON RESULT");
    rc = cal_spool_visit(&client->dial, &(struct cal_spool_visitor){wants, report, &sync, as}, err);
    cal_client_close(client);
    int printed = cal_table_finish(&sync.table, rc ? NULL : err);
    if (!rc && sync.n_left)
        rc = CAL_FAIL(err, sync.first_failure, "%zu of the files were not stored", sync.n_left);
    return rc ? rc : printed;
}

int cal_command_page(const struct cal_args *args, struct cal_error *err)
{
    (void)args;
    struct cal_path database;
    struct cal_local local;
    int rc = cal_local_database(&database, err);
    if (rc || (rc = cal_local_find(database.text, &local, err)))
        return rc;
    if (strcmp(local.page, "off") == 0)
        return CAL_FAIL(err, CAL_ENOTFOUND, "the local daemon was started with CALIBRANT_HTTP=off");
    printf("http%s://%s/%s%s\n", local.has_tls ? "s" : "", local.page,
           *local.token ? "#token=" : "", local.token);
    return 0;
}
