/* solving.h: solves a graph that is written as JSON, with ' for ", and looks into the answer. */
#ifndef CAL_TESTS_SOLVING_H
#define CAL_TESTS_SOLVING_H

#include <stdlib.h>

#include "proto/frame.h"
#include "proto/json.h"
#include "proto/read.h"
#include "proto/solving/solve.h"
#include "tests/unit/check.h"

struct message {
    struct cal_buffer bytes;
    msgpack_unpacked unpacked;
};

static struct {
    struct cal_names names;
    struct cal_observed observed[16];
    struct message answer;
    struct cal_error err;
} fixture;

static inline void message_fini(struct message *message)
{
    msgpack_unpacked_destroy(&message->unpacked);
    cal_buffer_fini(&message->bytes);
}

static inline const msgpack_object *message_from(struct message *message, const char *text)
{
    char *json = strdup(text);
    assert_non_null(json);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    struct cal_error err;
    if (cal_json_read(cal_text_of(json), &message->bytes, &err))
        fail_msg("%s", err.message);
    free(json);
    assert_int_equal(cal_unpack(cal_buffer_text(&message->bytes), &message->unpacked, NULL), 0);
    return &message->unpacked.data;
}

static inline int reset(void **state __attribute__((unused)))
{
    for (size_t i = 0; i < fixture.names.n; i++)
        cal_summary_fini(&fixture.observed[i].summary);
    cal_names_fini(&fixture.names);
    message_fini(&fixture.answer);
    memset(&fixture, 0, sizeof fixture);
    return 0;
}

#define SOLVE_TEST(name) cmocka_unit_test_teardown(name, reset)

/* The run's entry for a tensor. */
static inline struct cal_observed *observed(const char *name)
{
    size_t n = fixture.names.n;
    uint32_t id = 0;
    assert_int_equal(cal_names_add(&fixture.names, cal_text_of(name), &id, NULL), 0);
    assert_true(id < CAL_COUNT(fixture.observed));
    if (id == n) {
        cal_summary_init(&fixture.observed[id].summary);
        fixture.observed[id].steps = CAL_SPAN_EMPTY;
    }
    return &fixture.observed[id];
}

/* Observes a matrix, with slices along `axis` unless that is -1. */
static inline void observe_rows(const char *name, const float *values, int64_t rows,
                                int64_t columns, int axis)
{
    struct cal_tensor tensor = {values, CAL_F32, 2, (int64_t[]){rows, columns}, NULL};
    struct cal_observe_options options = {.histogram = true, .per_axis = axis >= 0, .axis = axis};
    assert_int_equal(cal_summary_add(&observed(name)->summary, &tensor, &options, NULL), 0);
}

#define FLOATS(...) ((const float[]){__VA_ARGS__})
#define OBSERVE(name, ...) \
    observe_rows(name, FLOATS(__VA_ARGS__), 1, CAL_COUNT(FLOATS(__VA_ARGS__)), -1)

typedef int answerer(const struct cal_solve_request *, const msgpack_object *,
                     const struct cal_window *, struct cal_buffer *, struct cal_error *);

/* `graph` may be NULL. The window holds what was observed, if anything was. */
static inline int ask(answerer *answer, const char *graph, const char *params)
{
    struct message graph_message = {0}, params_message = {0};
    struct cal_window window = {&fixture.names, fixture.observed, CAL_SPAN_EMPTY};
    struct cal_solve_request request;
    message_fini(&fixture.answer);
    int rc = cal_solve_request_read(message_from(&params_message, params), &request, &fixture.err);
    if (!rc)
        rc = answer(&request, graph ? message_from(&graph_message, graph) : NULL,
                    fixture.names.n ? &window : NULL, &fixture.answer.bytes, &fixture.err);
    if (!rc || rc == CAL_EUNSOLVABLE)
        assert_int_equal(
            cal_unpack(cal_buffer_text(&fixture.answer.bytes), &fixture.answer.unpacked, NULL), 0);
    message_fini(&graph_message);
    message_fini(&params_message);
    return rc;
}

static inline void solve_with(const char *graph, const char *params)
{
    if (ask(cal_solve_answer, graph, params))
        fail_msg("%s", fixture.err.message);
}

static inline void solve(const char *graph)
{
    solve_with(graph, "{'method': 'minmax'}");
}

static inline void assert_refused(const char *graph, const char *params, int code, const char *part)
{
    assert_int_equal(ask(cal_solve_answer, graph, params), code);
    assert_contains(fixture.err.message, part);
}

static inline const msgpack_object *section(const char *key)
{
    const msgpack_object *value = cal_map_find(&fixture.answer.unpacked.data, key);
    assert_non_null(value);
    return value;
}

static inline const msgpack_object *tensor(const char *name)
{
    const msgpack_object *entry = cal_map_find(section("tensors"), name);
    assert_non_null(entry);
    return entry;
}

/* A string until the next call; "float" for nil, as in the type of a tensor left in float. */
static inline const char *string_of(const msgpack_object *value)
{
    static char string[4096];
    struct cal_text text = cal_text_of("float");
    assert_true(!value || !cal_read_text(value, &text, NULL));
    assert_true(text.size < sizeof string);
    memcpy(string, text.bytes, text.size);
    string[text.size] = '\0';
    return string;
}

static inline const char *text_at(const msgpack_object *entry, const char *key)
{
    return string_of(cal_map_find(entry, key));
}

/* A number, or item `i` of a list of them. */
static inline double number_at(const msgpack_object *entry, const char *key, size_t i)
{
    const msgpack_object *value = cal_map_find(entry, key);
    double number = NAN;
    if (value && value->type == MSGPACK_OBJECT_ARRAY)
        value = i < value->via.array.size ? &value->via.array.ptr[i] : NULL;
    if (!value || cal_read_real(value, &number, NULL))
        fail_msg("no number %zu in \"%s\"", i, key);
    return number;
}

/* The entry of an op in a list, with this operand unless `input` is -1; or NULL. */
static inline const msgpack_object *op_entry(const char *list, const char *op, int input)
{
    msgpack_object_array entries = section(list)->via.array;
    for (uint32_t i = 0; i < entries.size; i++)
        if (strcmp(text_at(&entries.ptr[i], "op"), op) == 0 &&
            (input < 0 || number_at(&entries.ptr[i], "input", 0) == input))
            return &entries.ptr[i];
    return NULL;
}

#define assert_type(name, type) assert_string_equal(text_at(tensor(name), "type"), type)
#define assert_use(op, input, type) \
    assert_string_equal(text_at(op_entry("uses", op, input), "type"), type)

static inline void assert_near(double value, double expected)
{
    if (!(fabs(value - expected) <= 1e-6 * fabs(expected)))
        fail_msg("%.9g is not %.9g", value, expected);
}

static inline double scale(const char *name, size_t i)
{
    return number_at(tensor(name), "scales", i);
}

#define assert_qparams(name, expected_scale, zero_point)                    \
    do {                                                                    \
        assert_near(scale(name, 0), expected_scale);                        \
        assert_near(number_at(tensor(name), "zero_points", 0), zero_point); \
    } while (0)

#endif
