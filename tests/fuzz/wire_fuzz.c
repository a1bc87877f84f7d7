/* The first byte sets the size of the pieces in which the rest reaches a gateway, with real workers
 * on a new database. Any bytes get well-formed replies, damage no run, and give back the budget. */
#include <unistd.h>

#include "proto/rpc.h"
#include "server/net/gateway.h"
#include "tests/fuzz/fuzz.h"

/* Opening takes far longer than an input, so a few share a database. */
enum { INPUTS_A_DATABASE = 64 };

static char folder[] = "/dev/shm/calibrant-fuzz-XXXXXX", database[sizeof folder + 16];
static struct cal_service service;
static uv_loop_t loop;

static void close_database(void)
{
    cal_workers_close(service.workers);
    service.workers = NULL;
    uv_run(&loop, UV_RUN_NOWAIT);
    REQUIRE(unlink(database) == 0);
}

static void clean_up(void)
{
    if (service.workers)
        close_database();
    rmdir(folder);
}

static void set_up(void)
{
    static struct cal_settings given;
    REQUIRE(mkdtemp(folder) && uv_loop_init(&loop) == 0 && atexit(clean_up) == 0);
    snprintf(database, sizeof database, "%s/fuzz.db", folder);
    char *flags[] = {
        "calibrantd", "--db", database, "--solve-threads", "1", "--memory-budget=16MiB", NULL};
    REQUIRE(cal_settings_read(&given, CAL_COUNT(flags) - 1, flags, NULL) == 0);
    service.settings = &given;
    service.tokens = CAL_TOKENS_INIT;
}

static void check_replies(struct cal_text rest)
{
    while (rest.size) {
        struct cal_frame frame = {.is_answer = true};
        msgpack_unpacked reply;
        const msgpack_object *value = NULL;
        struct cal_error err;
        REQUIRE(cal_frame_scan(&frame, rest, NULL) == 1);
        REQUIRE(!cal_unpack_answer((struct cal_text){rest.bytes, frame.size}, &reply, NULL));
        int rc = cal_reply_read(&reply.data, &value, &err);
        if (rc == CAL_EIO || cal_code_is_passing(rc) || !value)
            fprintf(stderr, "%s\n", err.message);
        REQUIRE(value && rc != CAL_EIO && !cal_code_is_passing(rc));
        msgpack_unpacked_destroy(&reply);
        rest = (struct cal_text){rest.bytes + frame.size, rest.size - frame.size};
    }
}

static void work_off(struct cal_gateway *gateway, struct cal_buffer *replies)
{
    for (;;) {
        cal_gateway_advance(gateway);
        struct cal_text output = cal_gateway_output(gateway);
        if (output.size) {
            cal_buffer_append(replies, output.bytes, output.size);
            cal_gateway_sent(gateway, output.size);
        } else if (cal_gateway_is_working(gateway)) {
            uv_run(&loop, UV_RUN_ONCE);
        } else {
            return;
        }
    }
}

static void converse(const uint8_t *data, size_t size, size_t piece)
{
    struct cal_gateway gateway = {
        .service = &service, .loop = &loop, .changed = cal_gateway_advance, .team = &cal_everyone};
    struct cal_buffer replies = {0};
    for (size_t at = 0; at < size && !gateway.deaf; at += piece) {
        REQUIRE(cal_gateway_wants_input(&gateway));
        cal_buffer_append(&gateway.input, data + at, CAL_MIN(piece, size - at));
        gateway.input_ended = at + piece >= size;
        work_off(&gateway, &replies);
    }
    REQUIRE(!gateway.broken && !gateway.tasks && gateway.input.size == 0 && replies.size > 0);
    check_replies(cal_buffer_text(&replies));
    cal_buffer_fini(&replies);
    cal_gateway_fini(&gateway);
    while (cal_workers_are_busy(service.workers))
        uv_run(&loop, UV_RUN_ONCE);
    REQUIRE(cal_everyone.of[CAL_USE_MEMORY].used == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static unsigned n_inputs;
    if (size < 2)
        return 0;
    if (!service.settings)
        set_up();
    if (!service.workers)
        REQUIRE(cal_workers_open(&loop, service.settings, &service.workers, NULL) == 0);
    converse(data + 1, size - 1, data[0] ? data[0] : size);
    if (++n_inputs % INPUTS_A_DATABASE == 0)
        close_database();
    return 0;
}
