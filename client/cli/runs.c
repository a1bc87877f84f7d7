/* The subcommands that look at runs and remove them. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "client/cli/commands.h"
#include "client/cli/daemon.h"
#include "client/cli/print.h"
#include "client/cli/table.h"
#include "proto/pack.h"
#include "proto/read.h"

static int64_t count_at(const msgpack_object *map, const char *key)
{
    double count = cal_real_at(map, key);
    return count > 0 && count < 0x1p62 ? (int64_t)count : 0;
}

static void add_fields(struct cal_table *table, const msgpack_object *map, const char *const *keys,
                       size_t n)
{
    for (size_t i = 0; i < n; i++)
        cal_table_value(table, cal_map_find(map, keys[i]));
}

static void add_time(struct cal_table *table, time_t seconds)
{
    struct tm parts;
    char text[64];
    size_t size = gmtime_r(&seconds, &parts) ? strftime(text, sizeof text, "%FT%TZ", &parts) : 0;
    cal_table_text(table, (struct cal_text){text, size});
}

static void add_ranks(struct cal_table *table, const msgpack_object *map)
{
    int64_t ranks = count_at(map, "ranks");
    if (ranks)
        cal_table_printf(table, "%" PRId64 "/%" PRId64, count_at(map, "ranks_seen"), ranks);
    else
        cal_table_value(table, NULL);
}

static void add_size(struct cal_table *table, int64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    double size = (double)bytes / 1024;
    for (; size >= 1024 && unit + 1 < CAL_COUNT(units); unit++)
        size /= 1024;
    cal_table_printf(table, "%.1f%s", size, units[unit]);
}

/* `which` is 0 for what is used, and 1 for the quota. */
static int64_t quota_at(const msgpack_object *quota, const char *key, uint32_t which)
{
    msgpack_object_array pair = cal_array_at(quota, key);
    int64_t number = 0;
    return which < pair.size && !cal_read_natural(&pair.ptr[which], &number, NULL) ? number : 0;
}

static int print_quotas(msgpack_object_array quotas, struct cal_error *err)
{
    struct cal_table table;
    cal_table_init(&table, "TOKEN RUNS OF SIZE OF");
    for (const msgpack_object *quota = quotas.ptr; quota < quotas.ptr + quotas.size; quota++) {
        cal_table_value(&table, cal_map_find(quota, "token"));
        for (uint32_t which = 0; which < 2; which++)
            cal_table_printf(&table, "%" PRId64, quota_at(quota, "runs", which));
        for (uint32_t which = 0; which < 2; which++)
            add_size(&table, quota_at(quota, "bytes", which));
    }
    putchar('\n');
    return cal_table_finish(&table, err);
}

static int print_runs(const msgpack_object *answer, struct cal_error *err)
{
    static const char *const keys[] = {"name",    "tensors",   "steps",
                                       "batches", "has_graph", "attempt"};
    struct cal_table table;
    cal_table_init(&table, "RUN TENSORS STEPS BATCHES GRAPH ATTEMPT RANKS UPDATED SIZE OWNER");
    msgpack_object_array runs = cal_array_at(answer, "runs");
    for (uint32_t i = 0; i < runs.size; i++) {
        const msgpack_object *run = &runs.ptr[i];
        add_fields(&table, run, keys, CAL_COUNT(keys));
        add_ranks(&table, run);
        if (cal_map_find(run, "damaged"))
            cal_table_text(&table, cal_text_of("damaged"));
        else
            add_time(&table, count_at(run, "updated"));
        add_size(&table, count_at(run, "bytes"));
        cal_table_value(&table, cal_map_find(run, "owner"));
    }
    msgpack_object_array quotas = cal_array_at(answer, "quotas");
    int rc = cal_table_finish(&table, err);
    return rc || quotas.size == 0 ? rc : print_quotas(quotas, err);
}

static int print_attempts(const msgpack_object *answer, struct cal_error *err)
{
    static const char *const keys[] = {"attempt", "current",   "tensors", "steps",
                                       "batches", "has_graph", "target",  "resumes"};
    struct cal_table table;
    cal_table_init(
        &table, "ATTEMPT CURRENT TENSORS STEPS BATCHES GRAPH TARGET RESUMES RANKS STARTED UPDATED");
    msgpack_object_array attempts = cal_array_at(answer, "attempts");
    for (uint32_t i = 0; i < attempts.size; i++) {
        const msgpack_object *attempt = &attempts.ptr[i];
        add_fields(&table, attempt, keys, CAL_COUNT(keys));
        add_ranks(&table, attempt);
        add_time(&table, count_at(attempt, "started"));
        add_time(&table, count_at(attempt, "updated"));
    }
    return cal_table_finish(&table, err);
}

static int print_solutions(const msgpack_object *answer, struct cal_error *err)
{
    static const char *const keys[] = {"name", "target", "method", "steps"};
    struct cal_table table;
    cal_table_init(&table, "SOLUTION TARGET METHOD STEPS SAVED");
    msgpack_object_array labels = cal_array_at(answer, "solutions");
    for (uint32_t i = 0; i < labels.size; i++) {
        add_fields(&table, &labels.ptr[i], keys, CAL_COUNT(keys));
        add_time(&table, count_at(&labels.ptr[i], "saved"));
    }
    return cal_table_finish(&table, err);
}

static int print_stats(const msgpack_object *answer, struct cal_error *err)
{
    static const char *const keys[] = {"min",     "max",     "batches",  "count",  "nan",
                                       "pos_inf", "neg_inf", "channels", "weight", "steps"};
    struct cal_table table;
    cal_table_init(&table, "TENSOR MIN MAX BATCHES COUNT NAN +INF -INF CHANNELS WEIGHT STEPS");
    msgpack_object_map tensors = cal_map_at(answer, "tensors");
    for (uint32_t i = 0; i < tensors.size; i++) {
        cal_table_value(&table, &tensors.ptr[i].key);
        add_fields(&table, &tensors.ptr[i].val, keys, CAL_COUNT(keys));
    }
    return cal_table_finish(&table, err);
}

static int query(const struct cal_args *args, const char *method, const struct cal_buffer *params,
                 int (*print_table)(const msgpack_object *, struct cal_error *),
                 struct cal_error *err)
{
    enum cal_listing format;
    int rc = cal_args_format(args, &format, err);
    if (rc)
        return rc;
    if (args->options[CAL_OPT_DETAIL] && format != CAL_LISTING_JSON)
        return CAL_FAIL(err, CAL_EUSAGE, "--detail needs --format json");
    struct cal_answer answer = {0};
    rc = cal_daemon_call(args, method, params, &answer, err);
    if (!rc)
        rc = (format == CAL_LISTING_JSON ? cal_print_json : print_table)(answer.value, err);
    cal_answer_fini(&answer);
    return rc;
}

int cal_command_runs(const struct cal_args *args, struct cal_error *err)
{
    struct cal_buffer params = {0};
    cal_pack_map(&params, 0);
    int rc = query(args, "runs", &params, print_runs, err);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_attempts(const struct cal_args *args, struct cal_error *err)
{
    struct cal_buffer params = {0};
    cal_daemon_params(args, &params);
    int rc = query(args, "attempts", &params, print_attempts, err);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_stats(const struct cal_args *args, struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_record record = cal_daemon_params(args, &params);
    if (args->n_operands > 1)
        cal_pack_array(cal_record_key(&record, "tensors"), args->n_operands - 1);
    for (int i = 1; i < args->n_operands; i++)
        cal_pack_string(&params, args->operands[i]);
    if (args->options[CAL_OPT_DETAIL])
        cal_pack_bool(cal_record_key(&record, "detail"), true);
    int rc = 0;
    if (args->options[CAL_OPT_STEPS])
        rc = cal_args_pack_steps(args, cal_record_key(&record, "steps"), err);
    if (!rc)
        rc = query(args, "stats", &params, print_stats, err);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_solutions(const struct cal_args *args, struct cal_error *err)
{
    struct cal_buffer params = {0};
    cal_daemon_params(args, &params);
    int rc = query(args, "solutions", &params, print_solutions, err);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_owner(const struct cal_args *args, struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_record record = cal_daemon_params(args, &params);
    cal_pack_string(cal_record_key(&record, "owner"), args->operands[1]);
    int rc = cal_daemon_tell(args, "owner", &params, err);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_delete(const struct cal_args *args, struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_record record = cal_daemon_params(args, &params);
    bool whole = args->n_operands == 1;
    if (!whole)
        cal_pack_string(cal_record_key(&record, "name"), args->operands[1]);
    int rc = cal_daemon_tell(args, whole ? "delete" : "delete_solution", &params, err);
    cal_buffer_fini(&params);
    return rc;
}
