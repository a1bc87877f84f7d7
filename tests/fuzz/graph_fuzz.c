/* The input is a graph in msgpack, and then perhaps the options of a solve. Any bytes are refused,
 * or give a graph whose solve ends in a well-formed answer or a message. */
#include "proto/frame.h"
#include "proto/solving/solve.h"
#include "tests/fuzz/fuzz.h"

static void solve(const msgpack_object *graph, struct cal_text options)
{
    msgpack_unpacked params, answer = {0};
    struct cal_solve_request request;
    struct cal_buffer out = {0};
    struct cal_error err;
    int rc = cal_unpack(options.size ? options : cal_text_of("\x80"), &params, &err);
    if (!rc && !(rc = cal_solve_request_read(&params.data, &request, &err)))
        rc = (request.tensor.bytes ? cal_explain_answer : cal_solve_answer)(&request, graph, NULL,
                                                                            &out, &err);
    REQUIRE(rc ? err.code == rc && *err.message : out.size > 0);
    REQUIRE(!out.size || !cal_unpack_answer(cal_buffer_text(&out), &answer, NULL));
    msgpack_unpacked_destroy(&answer);
    cal_buffer_fini(&out);
    msgpack_unpacked_destroy(&params);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    struct cal_frame frame = {0};
    if (cal_frame_scan(&frame, (struct cal_text){bytes, size}, NULL) != 1)
        return 0;
    msgpack_unpacked graph;
    struct cal_error err;
    REQUIRE(!cal_unpack((struct cal_text){bytes, frame.size}, &graph, &err));
    int rc = cal_graph_check(&graph.data, &err);
    if (rc)
        REQUIRE(err.code == rc && *err.message);
    else
        solve(&graph.data, (struct cal_text){bytes + frame.size, size - frame.size});
    msgpack_unpacked_destroy(&graph);
    return 0;
}
