/* The `solve` subcommand, through the daemon or from a graph file alone. */
#include "proto/solve.h"

#include <inttypes.h>

#include "client/cli/commands.h"
#include "client/cli/daemon.h"
#include "client/cli/file.h"
#include "client/cli/print.h"
#include "client/cli/table.h"
#include "proto/frame.h"
#include "proto/pack.h"
#include "proto/read.h"

enum { SCALES_SHOWN = 2, MOST_SCALES_IN_FULL = 4 };

/* A type may have thousands of scales, of which the table shows the first. */
static void add_type(struct cal_table *table, const msgpack_object *selected)
{
    cal_table_value(table, cal_map_find(selected, "scheme"));
    struct cal_text type = cal_text_in(cal_map_find(selected, "type"));
    uint32_t n_scales = cal_array_at(selected, "scales").size;
    const char *end = type.bytes + type.size, *cut = NULL;
    if (n_scales > MOST_SCALES_IN_FULL) {
        cut = memmem(type.bytes, type.size, ", {", 3);
        for (int i = 0; i < SCALES_SHOWN && cut; i++)
            cut = memchr(cut + 1, ',', end - cut - 1);
    }
    if (cut)
        cal_table_printf(table, "%.*s, ... %" PRIu32 " more}>", (int)(cut - type.bytes), type.bytes,
                         n_scales - SCALES_SHOWN);
    else
        cal_table_text(table, type.size ? type : cal_text_of("float"));
}

static int print_types(const msgpack_object *solution, struct cal_error *err)
{
    struct cal_table table;
    cal_table_init(&table, "TENSOR SCHEME TYPE");
    msgpack_object_map tensors = cal_map_at(solution, "tensors");
    for (uint32_t i = 0; i < tensors.size; i++) {
        cal_table_value(&table, &tensors.ptr[i].key);
        add_type(&table, &tensors.ptr[i].val);
    }
    return cal_table_finish(&table, err);
}

static int print_uses(msgpack_object_array uses, struct cal_error *err)
{
    if (!uses.size)
        return 0;
    struct cal_table table;
    cal_table_init(&table, "OP INPUT TENSOR SCHEME TYPE");
    for (uint32_t i = 0; i < uses.size; i++) {
        cal_table_value(&table, cal_map_find(&uses.ptr[i], "op"));
        cal_table_value(&table, cal_map_find(&uses.ptr[i], "input"));
        cal_table_value(&table, cal_map_find(&uses.ptr[i], "tensor"));
        add_type(&table, &uses.ptr[i]);
    }
    puts("\nOperands that an op takes in another type:");
    return cal_table_finish(&table, err);
}

static int print_float_ops(msgpack_object_array ops, struct cal_error *err)
{
    if (!ops.size)
        return 0;
    struct cal_table table;
    cal_table_init(&table, "OP KIND REASON");
    for (uint32_t i = 0; i < ops.size; i++) {
        cal_table_value(&table, cal_map_find(&ops.ptr[i], "op"));
        cal_table_value(&table, cal_map_find(&ops.ptr[i], "kind"));
        cal_table_value(&table, cal_map_find(&ops.ptr[i], "reason"));
    }
    puts("\nOps left in float:");
    return cal_table_finish(&table, err);
}

static int print_steps(const msgpack_object *solution, struct cal_error *err)
{
    struct cal_span steps;
    const msgpack_object *used = cal_map_find(solution, "steps");
    if (used && !cal_read_span(used, &steps, NULL))
        printf("\nSolved from steps %" PRId64 " to %" PRId64 ".\n", steps.first, steps.last);
    msgpack_object_map widened = cal_map_at(solution, "widened");
    if (!widened.size)
        return 0;
    struct cal_table table;
    cal_table_init(&table, "TENSOR STEPS");
    for (uint32_t i = 0; i < widened.size; i++) {
        cal_table_value(&table, &widened.ptr[i].key);
        cal_table_value(&table, &widened.ptr[i].val);
    }
    puts("These tensors had too little data there, and used more:");
    return cal_table_finish(&table, err);
}

static int print_solution(const msgpack_object *solution, enum cal_format format,
                          struct cal_error *err)
{
    if (format == CAL_FORMAT_JSON)
        return cal_print_json(solution, err);
    int rc = print_types(solution, err);
    if (!rc)
        rc = print_uses(cal_array_at(solution, "uses"), err);
    if (!rc)
        rc = print_float_ops(cal_array_at(solution, "float_ops"), err);
    return rc ? rc : print_steps(solution, err);
}

/* The error's message has room for only the first faults, so this prints it and then the rest. */
static void print_faults(msgpack_object_array faults, struct cal_error *err)
{
    if (faults.size < 2)
        return;
    cal_print_error(err->message);
    for (uint32_t i = 0; i < faults.size; i++) {
        struct cal_text tensor = cal_text_in(cal_map_find(&faults.ptr[i], "tensor"));
        struct cal_text cause = cal_text_in(cal_map_find(&faults.ptr[i], "cause"));
        struct cal_error fault;
        cal_error_set(&fault, CAL_EUNSOLVABLE, "tensor \"%.*s\": %.*s", CAL_TEXT_ARG(tensor),
                      CAL_TEXT_ARG(cause));
        if (!strstr(err->message, fault.message))
            cal_print_error(fault.message);
    }
    cal_error_set(err, CAL_EUNSOLVABLE, "no solution: %" PRIu32 " tensors are at fault",
                  faults.size);
}

static int solve_run(const struct cal_args *args, const struct cal_buffer *params,
                     enum cal_format format, struct cal_error *err)
{
    struct cal_answer answer = {0};
    int rc = cal_daemon_call(args, "solve", params, &answer, err);
    if (rc)
        print_faults(cal_array_at(answer.value, "faults"), err);
    else
        rc = print_solution(answer.value, format, err);
    cal_answer_fini(&answer);
    return rc;
}

static int solve_graph(const msgpack_object *params, const msgpack_object *graph,
                       enum cal_format format, struct cal_error *err)
{
    struct cal_solve_request request;
    int rc = cal_solve_request_read(params, &request, err);
    if (rc)
        return rc;
    struct cal_buffer bytes = {0};
    msgpack_unpacked answer = {0};
    rc = cal_solve_answer(&request, graph, NULL, &bytes, err);
    if (!rc && !(rc = cal_unpack(cal_buffer_text(&bytes), &answer, err)))
        rc = print_solution(&answer.data, format, err);
    else if (rc == CAL_EUNSOLVABLE && !cal_unpack(cal_buffer_text(&bytes), &answer, NULL))
        print_faults(answer.data.via.array, err);
    msgpack_unpacked_destroy(&answer);
    cal_buffer_fini(&bytes);
    return rc;
}

static int solve_file(const char *path, const struct cal_buffer *params, enum cal_format format,
                      struct cal_error *err)
{
    struct cal_buffer bytes = {0};
    msgpack_unpacked request = {0}, graph = {0};
    int rc = cal_buffer_check(params, err);
    if (!rc)
        rc = cal_unpack(cal_buffer_text(params), &request, err);
    if (!rc)
        rc = cal_file_read_json(path, &bytes, err);
    if (!rc)
        rc = cal_unpack(cal_buffer_text(&bytes), &graph, err);
    if (!rc)
        rc = solve_graph(&request.data, &graph.data, format, err);
    msgpack_unpacked_destroy(&graph);
    msgpack_unpacked_destroy(&request);
    cal_buffer_fini(&bytes);
    return rc;
}

static int pack_request(const struct cal_args *args, struct cal_buffer *out, struct cal_error *err)
{
    struct cal_record record = cal_record_open(out);
    if (args->n_operands)
        cal_pack_string(cal_record_key(&record, "run"), args->operands[0]);
    if (args->options[CAL_OPT_TARGET])
        cal_pack_string(cal_record_key(&record, "target"), args->options[CAL_OPT_TARGET]);
    if (args->options[CAL_OPT_METHOD])
        cal_pack_string(cal_record_key(&record, "method"), args->options[CAL_OPT_METHOD]);
    if (args->options[CAL_OPT_STEPS])
        return cal_args_pack_steps(args, cal_record_key(&record, "steps"), err);
    return 0;
}

int cal_command_solve(const struct cal_args *args, struct cal_error *err)
{
    const char *path = args->options[CAL_OPT_GRAPH];
    if (args->n_operands != (path ? 0 : 1))
        return CAL_FAIL(err, CAL_EUSAGE, "solve takes either RUN or --graph FILE");
    if (path && args->options[CAL_OPT_STEPS])
        return CAL_FAIL(err, CAL_EUSAGE, "--steps needs a run; a graph file has no steps");
    enum cal_format format;
    int rc = cal_args_format(args, &format, err);
    if (rc)
        return rc;
    struct cal_buffer params = {0};
    rc = pack_request(args, &params, err);
    if (!rc)
        rc = path ? solve_file(path, &params, format, err) : solve_run(args, &params, format, err);
    cal_buffer_fini(&params);
    return rc;
}
