/* The input is JSON: a "graph", and the parameters of a "solve" and an "explain". Each is refused
 * with a message or answered with whole msgpack, and a solution reads back. */
#include "tests/fuzz/fuzz.h"

#include "proto/frame.h"
#include "proto/json.h"
#include "proto/read.h"
#include "proto/solving/solution.h"
#include "proto/solving/solve.h"

static void check_solution(const msgpack_object *answer)
{
    struct cal_solution solution = {0};
    REQUIRE(cal_solution_read(answer, &solution, NULL) == 0);
    for (size_t t = 0; t < solution.n_tensors; t++) {
        const struct cal_type *type = solution.tensors[t].entry.type;
        REQUIRE(!type || cal_type_verify_zero_points(type, NULL) == 0);
    }
    cal_solution_fini(&solution);
}

static void ask(const msgpack_object *input, bool explain, const struct cal_window *window)
{
    const msgpack_object *params = cal_map_find(input, explain ? "explain" : "solve");
    struct cal_solve_request request;
    if (!params || cal_solve_request_read(params, &request, NULL))
        return;
    struct cal_buffer out = {0};
    struct cal_error err = {0};
    msgpack_unpacked answer = {0};
    int rc = (explain ? cal_explain_answer : cal_solve_answer)(
        &request, cal_map_find(input, "graph"), window, &out, &err);
    REQUIRE(!rc || (err.code == rc && err.message[0]));
    if (rc && rc != CAL_EUNSOLVABLE)
        REQUIRE(out.size == 0);
    else
        REQUIRE(cal_unpack(cal_buffer_text(&out), &answer, NULL) == 0);
    if (!rc && !explain && request.format == CAL_SOLVE_SOLUTION)
        check_solution(&answer.data);
    msgpack_unpacked_destroy(&answer);
    cal_buffer_fini(&out);
}

/* The run has one tensor, "x", with a histogram, and the slices and moments of two channels. */
static void ask_of_run(const msgpack_object *input)
{
    struct cal_names names = {0};
    struct cal_observed x = {.steps = CAL_SPAN_EMPTY};
    struct cal_tensor values = {(float[]){-1, 0, 2, 30}, CAL_F32, 2, (int64_t[]){2, 2}, NULL};
    struct cal_observe_options options = {
        .histogram = true, .per_axis = true, .axis = 1, .moments = true, .moments_axis = 1};
    cal_summary_init(&x.summary);
    REQUIRE(cal_names_add(&names, cal_text_of("x"), &(uint32_t){0}, NULL) == 0);
    REQUIRE(cal_summary_add(&x.summary, &values, &options, NULL) == 0);
    struct cal_window window = {.names = &names, .tensors = &x, .steps = CAL_SPAN_EMPTY};
    ask(input, false, &window);
    ask(input, true, &window);
    cal_summary_fini(&x.summary);
    cal_names_fini(&names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cal_buffer packed = {0};
    msgpack_unpacked input = {0};
    if (!cal_json_read((struct cal_text){(const char *)data, size}, &packed, NULL) &&
        !cal_unpack(cal_buffer_text(&packed), &input, NULL))
        ask_of_run(&input.data);
    msgpack_unpacked_destroy(&input);
    cal_buffer_fini(&packed);
    return 0;
}
