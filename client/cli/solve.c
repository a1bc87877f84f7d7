/* `solve`, `explain`, `solution` and `diff`, through the daemon or from a graph file alone. */
#include "proto/solving/solve.h"

#include "client/cli/commands.h"
#include "client/cli/daemon.h"
#include "client/cli/diff.h"
#include "client/cli/file.h"
#include "client/cli/print.h"
#include "client/cli/solution.h"
#include "proto/frame.h"
#include "proto/pack.h"
#include "proto/read.h"
#include "solver/base/words.h"

struct query {
    const struct cal_args *args;
    const char *run;    /* NULL with --graph */
    const char *tensor; /* NULL for `solve` */
    const char *saved;  /* the name of the solution to save or to show */
    const char *format;
    enum cal_tensor_order order;
};

static bool has_format(const struct query *query, const char *format)
{
    return strcmp(query->format, format) == 0;
}

static int print_answer(const struct query *query, const msgpack_object *answer,
                        struct cal_error *err)
{
    if (has_format(query, "table"))
        return query->tensor ? cal_print_explanation(answer, err)
                             : cal_print_solution(answer, query->order, err);
    struct cal_text text = cal_text_in(answer);
    if (!text.size)
        return cal_print_json(answer, err);
    fwrite(text.bytes, 1, text.size, stdout);
    return 0;
}

/* Prints the faults of a failure, and the answer if it is to be shown. */
static int ask_daemon(const struct query *query, const char *method,
                      const struct cal_buffer *params, bool shown, struct cal_error *err)
{
    struct cal_answer answer = {0};
    int rc = cal_daemon_call(query->args, method, params, &answer, err);
    if (rc)
        cal_print_faults(cal_array_at(answer.value, "faults"), err);
    else if (shown)
        rc = print_answer(query, answer.value, err);
    cal_answer_fini(&answer);
    return rc;
}

/* Saves with `options` if there are any, and otherwise shows what was saved. */
static int ask_of_saved(const struct query *query, const struct cal_buffer *options,
                        struct cal_error *err)
{
    struct cal_buffer params = {0};
    struct cal_record record = cal_record_open(&params);
    cal_pack_string(cal_record_key(&record, "run"), query->run);
    cal_pack_string(cal_record_key(&record, "name"), query->saved);
    if (options) {
        cal_pack_bool(cal_record_key(&record, "replace"), query->args->options[CAL_OPT_REPLACE]);
        cal_buffer_append(cal_record_key(&record, "options"), options->bytes, options->size);
        params.failed |= options->failed;
    }
    int rc = ask_daemon(query, options ? "save" : "solution", &params, !options, err);
    cal_buffer_fini(&params);
    return rc;
}

static int ask_solver(const struct query *query, const msgpack_object *params,
                      const msgpack_object *graph, struct cal_error *err)
{
    struct cal_solve_request request;
    int rc = cal_solve_request_read(params, &request, err);
    if (rc)
        return rc;
    struct cal_buffer bytes = {0};
    msgpack_unpacked answer = {0};
    rc =
        (query->tensor ? cal_explain_answer : cal_solve_answer)(&request, graph, NULL, &bytes, err);
    if (!rc && !(rc = cal_unpack_answer(cal_buffer_text(&bytes), &answer, err)))
        rc = print_answer(query, &answer.data, err);
    else if (rc == CAL_EUNSOLVABLE && !cal_unpack_answer(cal_buffer_text(&bytes), &answer, NULL))
        cal_print_faults(answer.data.via.array, err);
    msgpack_unpacked_destroy(&answer);
    cal_buffer_fini(&bytes);
    return rc;
}

static int ask_of_file(const struct query *query, const struct cal_buffer *params,
                       struct cal_error *err)
{
    struct cal_buffer bytes = {0};
    msgpack_unpacked request = {0}, graph = {0};
    int rc = cal_buffer_check(params, err);
    if (!rc)
        rc = cal_unpack(cal_buffer_text(params), &request, err);
    if (!rc)
        rc = cal_file_read_json(query->args->options[CAL_OPT_GRAPH], &bytes, err);
    if (!rc)
        rc = cal_unpack_answer(cal_buffer_text(&bytes), &graph, err); /* no daemon to protect */
    if (!rc)
        rc = ask_solver(query, &request.data, &graph.data, err);
    msgpack_unpacked_destroy(&graph);
    msgpack_unpacked_destroy(&request);
    cal_buffer_fini(&bytes);
    return rc;
}

static int pack_request(const struct query *query, struct cal_buffer *out, struct cal_error *err)
{
    static const char *const reals[CAL_N_OPTIONS] = {
        [CAL_OPT_PERCENTILE] = "percentile",
        [CAL_OPT_GOAL_DB] = "goal_db",
        [CAL_OPT_BITS_PER_WEIGHT] = "bits_per_weight",
        [CAL_OPT_FLOOR_DB] = "floor_db",
    };
    const struct cal_args *args = query->args;
    const char *const *options = args->options;
    struct cal_record record = cal_record_open(out);
    if (query->run && !query->saved)
        cal_pack_string(cal_record_key(&record, "run"), query->run);
    if (query->tensor)
        cal_pack_string(cal_record_key(&record, "tensor"), query->tensor);
    if (!has_format(query, "table") && !has_format(query, "json"))
        cal_pack_string(cal_record_key(&record, "format"), query->format);
    if (options[CAL_OPT_ATTEMPT])
        cal_pack_string(cal_record_key(&record, "attempt"), options[CAL_OPT_ATTEMPT]);
    if (options[CAL_OPT_METHOD])
        cal_pack_string(cal_record_key(&record, "method"), options[CAL_OPT_METHOD]);
    if (options[CAL_OPT_NO_REQUANTIZE])
        cal_pack_bool(cal_record_key(&record, "requantize"), false);
    if (options[CAL_OPT_NO_REWRITES])
        cal_pack_bool(cal_record_key(&record, "rewrites"), false);
    if (options[CAL_OPT_RESCALES])
        cal_pack_bool(cal_record_key(&record, "rescales"), true);
    if (options[CAL_OPT_KV_CACHE])
        cal_pack_bool(cal_record_key(&record, "kv_cache"), true);
    int rc = 0;
    if (options[CAL_OPT_STEPS])
        rc = cal_args_pack_steps(args, cal_record_key(&record, "steps"), err);
    for (int i = 0; i < CAL_N_OPTIONS && !rc; i++)
        if (reals[i] && options[i])
            rc = cal_args_pack_real(args, i, cal_record_key(&record, reals[i]), err);
    if (!rc && options[CAL_OPT_TARGET])
        rc = cal_file_read_target(options[CAL_OPT_TARGET], cal_record_key(&record, "target"), err);
    if (!rc && options[CAL_OPT_OVERRIDES])
        rc = cal_file_read_json(options[CAL_OPT_OVERRIDES], cal_record_key(&record, "overrides"),
                                err);
    return rc;
}

static int read_presentation(struct query *query, struct cal_error *err)
{
    const char *const *options = query->args->options;
    query->format = options[CAL_OPT_FORMAT] ? options[CAL_OPT_FORMAT] : "table";
    bool of_solve = cal_word_index(CAL_FORMAT_WORDS, cal_text_of(query->format)) >= 0;
    bool plain = query->tensor || query->saved;
    if (!has_format(query, "table") && !has_format(query, "json") && (plain || !of_solve))
        return CAL_FAIL(err, CAL_EUSAGE, "--format is \"%s\"; use table or %s", query->format,
                        plain ? "json" : "one of: " CAL_FORMAT_WORDS);
    const char *sort = options[CAL_OPT_SORT];
    int order = sort ? cal_word_index(CAL_ORDER_WORDS, cal_text_of(sort)) : CAL_BY_NAME;
    if (order < 0)
        return CAL_FAIL(err, CAL_EUSAGE, "--sort is \"%s\"; use name, noise or damage", sort);
    if (order != CAL_BY_NAME && !has_format(query, "table"))
        return CAL_FAIL(
            err, CAL_EUSAGE,
            "--sort is for the table; JSON has \"noise_share\" and \"snr_db\" to sort by");
    query->order = (enum cal_tensor_order)order;
    return 0;
}

static int ask(struct query *query, struct cal_error *err)
{
    if (!query->run && query->args->options[CAL_OPT_STEPS])
        return CAL_FAIL(err, CAL_EUSAGE, "--steps needs a run; a graph file has no steps");
    if (!query->run && query->args->options[CAL_OPT_ATTEMPT])
        return CAL_FAIL(err, CAL_EUSAGE, "--attempt needs a run; a graph file has no attempts");
    struct cal_buffer params = {0};
    int rc = read_presentation(query, err);
    if (!rc)
        rc = pack_request(query, &params, err);
    if (!rc && !query->run)
        rc = ask_of_file(query, &params, err);
    else if (!rc && !query->saved)
        rc = ask_daemon(query, query->tensor ? "explain" : "solve", &params, true, err);
    else if (!rc && !(rc = ask_of_saved(query, &params, err)))
        rc = ask_of_saved(query, NULL, err);
    cal_buffer_fini(&params);
    return rc;
}

int cal_command_solve(const struct cal_args *args, struct cal_error *err)
{
    bool of_file = args->options[CAL_OPT_GRAPH];
    if (args->n_operands != !of_file)
        return CAL_FAIL(err, CAL_EUSAGE, "solve takes either RUN or --graph FILE");
    const char *name = args->options[CAL_OPT_SAVE];
    if (name ? of_file : args->options[CAL_OPT_REPLACE] != NULL)
        return CAL_FAIL(err, CAL_EUSAGE, name ? "--save needs a run" : "--replace needs --save");
    return ask(&(struct query){args, .run = of_file ? NULL : args->operands[0], .saved = name},
               err);
}

int cal_command_solution(const struct cal_args *args, struct cal_error *err)
{
    struct query query = {args, .run = args->operands[0], .saved = args->operands[1]};
    int rc = read_presentation(&query, err);
    return rc ? rc : ask_of_saved(&query, NULL, err);
}

int cal_command_explain(const struct cal_args *args, struct cal_error *err)
{
    bool of_file = args->options[CAL_OPT_GRAPH];
    if (args->n_operands != 1 + !of_file)
        return CAL_FAIL(err, CAL_EUSAGE, "explain takes either RUN or --graph FILE, and a TENSOR");
    return ask(&(struct query){args, .run = of_file ? NULL : args->operands[0],
                               .tensor = args->operands[!of_file]},
               err);
}

/* The params of `solution` or of `solve`. `own` are the options that were given for it alone. */
static int pack_side(const struct cal_args *args, const char *const *own, const char *run,
                     struct cal_buffer *out, struct cal_error *err)
{
    struct cal_args side = {0};
    for (int i = 0; i < CAL_N_OPTIONS; i++) {
        bool chooses_data = i == CAL_OPT_SAVED || i == CAL_OPT_ATTEMPT || i == CAL_OPT_STEPS;
        side.options[i] = own[i] || chooses_data ? own[i] : args->first[i];
    }
    if (!own[CAL_OPT_SAVED])
        return pack_request(&(struct query){&side, run, .format = "json"}, out, err);
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "run"), run);
    cal_pack_string(cal_record_key(&record, "name"), own[CAL_OPT_SAVED]);
    return 0;
}

/* An option that no solve would take must not be dropped in silence. */
static int check_sides(const struct cal_args *args, struct cal_error *err)
{
    bool saved_first = args->first[CAL_OPT_SAVED], saved_second = args->versus[CAL_OPT_SAVED];
    bool differ = args->n_operands == 2 || saved_first || saved_second;
    for (int i = 0; i < CAL_N_OPTIONS; i++) {
        bool chooses_data = i == CAL_OPT_ATTEMPT || i == CAL_OPT_STEPS;
        if (!chooses_data && !(CAL_SOLVER_OPTIONS >> i & 1))
            continue;
        if ((args->versus[i] && saved_second) ||
            (args->first[i] && saved_first && (chooses_data || saved_second)))
            return CAL_FAIL(err, CAL_EUSAGE, "a saved solution takes no options of a solve");
        differ |= args->versus[i] || (args->first[i] && chooses_data);
    }
    return differ ? 0
                  : CAL_FAIL(err, CAL_EUSAGE,
                             "name another run, or give --saved, --attempt, --steps or --versus");
}

int cal_command_diff(const struct cal_args *args, struct cal_error *err)
{
    enum cal_listing listing;
    struct cal_buffer params = {0};
    struct cal_answer answer = {0};
    struct cal_record record = cal_record_open(&params);
    const char *before = args->operands[0], *after = args->operands[args->n_operands - 1];
    int rc = cal_args_format(args, &listing, err);
    if (!rc && !(rc = check_sides(args, err)) &&
        !(rc = pack_side(args, args->first, before, cal_record_key(&record, "before"), err)) &&
        !(rc = pack_side(args, args->versus, after, cal_record_key(&record, "after"), err)) &&
        !(rc = cal_daemon_call(args, "diff", &params, &answer, err)))
        rc = listing == CAL_LISTING_JSON
                 ? cal_print_json(answer.value, err)
                 : cal_print_diff(answer.value, args->options[CAL_OPT_DETAIL], err);
    cal_answer_fini(&answer);
    cal_buffer_fini(&params);
    return rc;
}
