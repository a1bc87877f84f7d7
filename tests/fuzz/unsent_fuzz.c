/* Any bytes are refused, or give a writer that can start over and be written and read again. */
#include "tests/fuzz/fuzz.h"

#include "client/lib/unsent.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cal_unsent first = {0}, second = {0};
    struct cal_buffer bytes = {0};
    struct cal_error err;
    cal_run_queue_init(&first.queue);
    cal_run_queue_init(&second.queue);
    int rc = cal_unsent_read((struct cal_text){(const char *)data, size}, &first, &err);
    if (rc) {
        REQUIRE(err.code == rc && *err.message);
    } else {
        REQUIRE(!first.writer.n || !cal_run_writer_restart(&first.writer, 0, &err));
        cal_unsent_pack(first.daemon, &first.queue, &first.writer, &bytes);
        rc = cal_unsent_read(cal_buffer_text(&bytes), &second, &err);
        REQUIRE(rc ? strstr(err.message, "_ms") != NULL
                   : second.writer.n == first.writer.n &&
                         second.writer.bytes == first.writer.bytes);
    }
    cal_buffer_fini(&bytes);
    cal_unsent_fini(&second);
    cal_unsent_fini(&first);
    return 0;
}
