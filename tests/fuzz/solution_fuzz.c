/* The input is JSON: a "solution", and a "graph" that it may fit. It is refused with a message, or
 * read so that each of its entries is found again. Any value can be compared, with itself and with
 * an "other". */
#include "tests/fuzz/fuzz.h"

#include "proto/frame.h"
#include "proto/json.h"
#include "proto/read.h"
#include "proto/solving/diff.h"
#include "proto/solving/graph.h"
#include "proto/solving/solution.h"

/* The graph has one weight, "w", with two channels on axis 0. */
static void fit(const struct cal_solution *solution, const msgpack_object *given)
{
    struct cal_graph graph = {0};
    struct cal_names names = {0};
    struct cal_observed w = {.steps = CAL_SPAN_EMPTY, .weight = true};
    struct cal_tensor values = {(float[]){1, 2, -3, 4}, CAL_F32, 2, (int64_t[]){2, 2}, NULL};
    cal_summary_init(&w.summary);
    REQUIRE(cal_names_add(&names, cal_text_of("w"), &(uint32_t){0}, NULL) == 0);
    REQUIRE(cal_summary_add(&w.summary, &values, &(struct cal_observe_options){.per_axis = true},
                            NULL) == 0);
    struct cal_window window = {.names = &names, .tensors = &w, .steps = CAL_SPAN_EMPTY};
    struct cal_error err = {0};
    if (given && !cal_graph_read(given, &graph, NULL))
        REQUIRE(!cal_solution_fits(
                    solution, &(struct cal_problem){.graph = &graph, .window = &window}, &err) ||
                err.message[0]);
    cal_graph_fini(&graph);
    cal_summary_fini(&w.summary);
    cal_names_fini(&names);
}

static void compare(const msgpack_object *before, const msgpack_object *after)
{
    struct cal_buffer packed = {0};
    msgpack_unpacked answer = {0};
    REQUIRE(!cal_diff_pack(before, after, &packed, NULL));
    REQUIRE(!cal_unpack(cal_buffer_text(&packed), &answer, NULL));
    REQUIRE(before != after || cal_array_at(&answer.data, "tensors").size == 0);
    msgpack_unpacked_destroy(&answer);
    cal_buffer_fini(&packed);
}

static void read_solution(const msgpack_object *input)
{
    struct cal_solution solution = {0};
    struct cal_error err = {0};
    int rc = cal_solution_read(cal_map_find(input, "solution"), &solution, &err);
    REQUIRE(!rc || (err.code == rc && err.message[0]));
    for (size_t t = 0; !rc && t < solution.n_tensors; t++)
        REQUIRE(cal_solution_find(&solution, solution.tensors[t].name));
    for (size_t i = 0; !rc && i < solution.n_uses; i++) {
        struct cal_location place = solution.uses[i].place;
        REQUIRE(cal_solution_find_use(&solution, place.output, place.input)->entry.type);
    }
    if (!rc)
        fit(&solution, cal_map_find(input, "graph"));
    cal_solution_fini(&solution);
    compare(cal_map_find(input, "solution"), cal_map_find(input, "solution"));
    compare(cal_map_find(input, "solution"), cal_map_find(input, "other"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cal_buffer packed = {0};
    msgpack_unpacked input = {0};
    if (!cal_json_read((struct cal_text){(const char *)data, size}, &packed, NULL) &&
        !cal_unpack(cal_buffer_text(&packed), &input, NULL))
        read_solution(&input.data);
    msgpack_unpacked_destroy(&input);
    cal_buffer_fini(&packed);
    return 0;
}
