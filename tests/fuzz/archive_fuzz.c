/* An export with its checksums put right. A run that is imported from it must then be as sound as
 * any other: it can be read, written to, restarted and exported. */
#include <sys/mman.h>
#include <unistd.h>

#include "proto/json.h"
#include "proto/rpc.h"
#include "server/net/committer.h"
#include "server/runs/archive.h"
#include "server/store/files.h"
#include "tests/fuzz/fuzz.h"

static char folder[] = "/dev/shm/calibrant-fuzz-XXXXXX", database[sizeof folder + 16];
static struct cal_transaction tx;
static struct cal_store *reader;

static void clean_up(void)
{
    cal_store_close(reader);
    cal_transaction_fini(&tx);
    cal_store_close(tx.store);
    unlink(database);
    rmdir(folder);
}

static void set_up(void)
{
    REQUIRE(mkdtemp(folder));
    snprintf(database, sizeof database, "%s/fuzz.db", folder);
    REQUIRE(cal_store_open(database, 1000, CAL_WRITES, &tx.store, NULL) == 0);
    REQUIRE(cal_store_open(database, 1000, CAL_READS, &reader, NULL) == 0);
    REQUIRE(atexit(clean_up) == 0);
}

static void write_with_checksums(int fd, const uint8_t *data, size_t size)
{
    uint64_t label[4]; /* kind, index, size and checksum */
    REQUIRE(cal_scratch_put(fd, 0, data, size, NULL) == 0);
    for (size_t at = 16; at + sizeof label <= size; at += sizeof label + label[2]) {
        memcpy(label, data + at, sizeof label);
        if (label[0] >= CAL_KIND_END || label[2] > size - at - sizeof label)
            return;
        struct cal_key key = {.kind = (enum cal_record_kind)label[0], .index = (int64_t)label[1]};
        struct cal_text value = {(const char *)data + at + sizeof label, label[2]};
        label[3] = (uint64_t)cal_store_checksum(key, value);
        REQUIRE(cal_scratch_put(fd, (int64_t)at, label, sizeof label, NULL) == 0);
    }
}

static void call(const char *method, const char *params)
{
    struct cal_session session = {0};
    struct cal_buffer message = {0};
    cal_request_pack(&message, 0, method);
    REQUIRE(cal_json_read(cal_text_of(params), &message, NULL) == 0);
    struct cal_task *task = cal_task_new(&message);
    cal_task_unpack(task);
    task->call.session = &session;
    struct cal_error err;
    if (task->handler->query)
        cal_task_query(task, reader);
    else
        REQUIRE(cal_group_write(&tx, task, NULL, 1, &err) == 0);
    if (task->error.code == CAL_EIO || cal_code_is_passing(task->error.code))
        fprintf(stderr, "%s: %s\n", method, task->error.message);
    REQUIRE(task->error.code != CAL_EIO && !cal_code_is_passing(task->error.code));
    cal_task_free(task);
    cal_session_fini(&session);
}

static void import_and_use(int fd)
{
    struct cal_open_run *run = NULL;
    struct cal_restoring state = {0};
    for (int more = 1; more;) {
        REQUIRE(!cal_transaction_begin(&tx, 1, NULL) &&
                !cal_transaction_run(&tx, cal_text_of("r"), &run, NULL));
        more = cal_archive_restore(&tx, run, fd, &state, NULL);
        REQUIRE(more >= 0 && !cal_transaction_commit(&tx, NULL));
    }
    call("stats", "{\"run\": \"r\", \"detail\": true}");
    call("stats", "{\"run\": \"r\", \"to_solve\": true}");
    call("observe", "{\"run\": \"r\", \"step\": 999, \"ranges\": {\"x\": [0, 1]}}");
    call("observe",
         "{\"run\": \"r\", \"step\": 2, \"attempt\": \"z\", \"ranges\": {\"n\": [0, 1]}}");
    call("stats", "{\"run\": \"r\"}");
    REQUIRE(ftruncate(fd, 0) == 0 &&
            cal_archive_write(reader, cal_text_of("r"), (struct cal_text){0}, fd, NULL) == 0);
    struct cal_error err;
    int rc = cal_archive_verify(fd, &err);
    if (rc && rc != CAL_ELIMIT)
        fprintf(stderr, "%s\n", err.message);
    REQUIRE(rc == 0 || rc == CAL_ELIMIT);
    call("delete", "{\"run\": \"r\"}");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!reader)
        set_up();
    int fd = memfd_create("archive", 0);
    write_with_checksums(fd, data, size);
    struct cal_error err;
    int rc = cal_archive_verify(fd, &err);
    REQUIRE(rc == 0 || rc == CAL_EINVALID || rc == CAL_ELIMIT);
    if (rc == 0)
        import_and_use(fd);
    close(fd);
    return 0;
}
