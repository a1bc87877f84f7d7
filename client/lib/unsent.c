#include "client/lib/unsent.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/lib/wait.h"
#include "proto/frame.h"
#include "solver/stats/sums.h"

static void pack_batches(struct cal_buffer *out, const struct cal_run_writer_batch *batch)
{
    for (struct cal_list list = cal_list_open(out); batch; batch = batch->next) {
        struct cal_record record = cal_record_open(cal_list_item(&list));
        cal_pack_int(cal_record_key(&record, "seq"), batch->seq);
        cal_pack_int(cal_record_key(&record, "sent"), batch->sent);
        cal_pack_int(cal_record_key(&record, "observations"), (int64_t)batch->n_observations);
        cal_pack_bool(cal_record_key(&record, "resent"), batch->is_resent);
        cal_pack_bytes(cal_record_key(&record, "rows"), cal_buffer_text(&batch->rows));
    }
}

void cal_unsent_pack(const char *daemon, const struct cal_run_queue *queue,
                     const struct cal_run_writer *writer, struct cal_buffer *out)
{
    const struct cal_identity *identity = &queue->identity;
    int64_t now_ms = cal_boot_ms(), ended_ms = queue->is_replay ? identity->ended_ms : now_ms;
    uint64_t n_observations = 0;
    for (const struct cal_run_writer_batch *batch = writer->batches; batch; batch = batch->next)
        n_observations = cal_count_sum(n_observations, batch->n_observations);
    struct cal_record record = cal_record_open(out);
    cal_pack_bytes(cal_record_key(&record, "daemon"), cal_text_of(daemon));
    cal_pack_bool(cal_record_key(&record, "reached"), queue->n_answers > 0);
    cal_pack_int(cal_record_key(&record, "observations"), (int64_t)n_observations);

    cal_pack_string(cal_record_key(&record, "run"), identity->run);
    cal_pack_string(cal_record_key(&record, "attempt"), identity->attempt);
    cal_pack_string(cal_record_key(&record, "launch"), identity->launch.text);
    cal_pack_int(cal_record_key(&record, "rank"), identity->rank);
    cal_pack_int(cal_record_key(&record, "ranks"), identity->n_ranks);
    cal_pack_int(cal_record_key(&record, "task"), identity->task);
    cal_pack_int(cal_record_key(&record, "since_ms"), identity->since_ms);
    cal_pack_int(cal_record_key(&record, "opened_ms"), identity->opened_ms);
    cal_pack_int(cal_record_key(&record, "ended_ms"), ended_ms);
    cal_pack_int(cal_record_key(&record, "wall_ms"), cal_wall_ms() - (now_ms - ended_ms));
    cal_pack_string(cal_record_key(&record, "boot"), cal_boot_id().text);

    cal_pack_array(cal_record_key(&record, "names"), queue->names.n);
    for (uint32_t id = 0; id < queue->names.n; id++)
        cal_pack_text(out, cal_names_text(&queue->names, id));
    cal_pack_bytes(cal_record_key(&record, "graph"), cal_buffer_text(&queue->graph));
    cal_pack_bytes(cal_record_key(&record, "target"), cal_buffer_text(&queue->target));
    cal_pack_int(cal_record_key(&record, "revision"), queue->revision);
    cal_pack_bool(cal_record_key(&record, "graph_is_due"), queue->is_graph_due);

    cal_pack_string(cal_record_key(&record, "writer"), writer->id.text);
    cal_pack_bool(cal_record_key(&record, "names_attempt"), writer->names_attempt);
    cal_pack_int(cal_record_key(&record, "first_seq"), writer->first_seq);
    cal_pack_int(cal_record_key(&record, "dropped_seq"), writer->dropped_seq);
    cal_pack_bool(cal_record_key(&record, "lost"), writer->has_lost_weights);
    pack_batches(cal_record_key(&record, "kept"), writer->kept);
    pack_batches(cal_record_key(&record, "batches"), writer->batches);
}

/* `out` is a buffer. */
static int read_bytes(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_text bytes = {0};
    int rc = cal_read_bytes(value, &bytes, err);
    cal_buffer_append(out, bytes.bytes, bytes.size);
    return rc ? rc : cal_buffer_check(out, err);
}

static int read_string(const msgpack_object *value, char *out, size_t size, struct cal_error *err)
{
    struct cal_text text = {0};
    int rc = cal_read_text(value, &text, err);
    if (!rc && snprintf(out, size, "%.*s", CAL_TEXT_ARG(text)) >= (int)size)
        rc = cal_read_mismatch(value, "a shorter text", err);
    return rc;
}

static int read_name(const msgpack_object *value, void *out, struct cal_error *err)
{
    return read_string(value, out, CAL_MAX_NAME_BYTES + 1, err);
}

static int read_id(const msgpack_object *value, void *out, struct cal_error *err)
{
    return read_string(value, ((struct cal_id *)out)->text, sizeof(struct cal_id), err);
}

/* Bounded, so that sums of a few cannot overflow. */
static int read_time(const msgpack_object *value, void *out, struct cal_error *err)
{
    int rc = cal_read_int(value, out, err);
    int64_t ms = *(int64_t *)out, most = INT64_C(1) << 56;
    return rc || (ms > -most && ms < most) ? rc : cal_read_mismatch(value, "a time", err);
}

static int read_batches(msgpack_object_array batches, bool are_kept, struct cal_run_writer *writer,
                        struct cal_error *err)
{
    int rc = 0;
    for (uint32_t i = 0; i < batches.size && !rc; i++) {
        struct cal_run_writer_batch *batch = calloc(1, sizeof *batch);
        if (!batch)
            return CAL_FAIL_NOMEM(err);
        const struct cal_field fields[] = {
            {"seq", cal_read_natural, &batch->seq, CAL_REQUIRED},
            {"sent", cal_read_natural, &batch->sent, CAL_REQUIRED},
            {"observations", cal_read_natural, &batch->n_observations, CAL_OPTIONAL},
            {"resent", cal_read_bool, &batch->is_resent, CAL_REQUIRED},
            {"rows", read_bytes, &batch->rows, CAL_REQUIRED},
        };
        rc = cal_read_fields(&batches.ptr[i], fields, CAL_COUNT(fields), err);
        /* The last answer settles the whole file, which the queue counts as one observation. */
        batch->settles = !are_kept && i + 1 == batches.size;
        cal_run_writer_adopt(writer, batch, are_kept);
    }
    return rc;
}

/* After a reboot or on another host, only the wall clock tells how long ago the job ended. */
static void move_times(struct cal_identity *identity, int64_t wall_ms)
{
    int64_t elapsed_ms = cal_wall_ms() - wall_ms;
    int64_t shift_ms = cal_boot_ms() - CAL_MAX(elapsed_ms, 0) - identity->ended_ms;
    identity->since_ms += shift_ms;
    identity->opened_ms += shift_ms;
    identity->ended_ms += shift_ms;
}

int cal_unsent_read(struct cal_text bytes, struct cal_unsent *out, struct cal_error *err)
{
    struct cal_run_queue *queue = &out->queue;
    struct cal_identity *identity = &queue->identity;
    struct cal_run_writer *writer = &out->writer;
    struct cal_buffer daemon = {0};
    msgpack_object_array kept = {0}, batches = {0};
    struct cal_id boot = {""};
    int64_t wall_ms = 0;
    const struct cal_field fields[] = {
        {"daemon", read_bytes, &daemon, CAL_REQUIRED},
        {"reached", cal_read_bool, &out->has_reached_daemon, CAL_REQUIRED},
        {"observations", cal_read_natural, &out->n_observations, CAL_REQUIRED},
        {"run", read_name, identity->run, CAL_REQUIRED},
        {"attempt", read_name, identity->attempt, CAL_REQUIRED},
        {"launch", read_id, &identity->launch, CAL_REQUIRED},
        {"rank", cal_read_natural, &identity->rank, CAL_REQUIRED},
        {"ranks", cal_read_natural, &identity->n_ranks, CAL_REQUIRED},
        {"task", cal_read_natural, &identity->task, CAL_OPTIONAL},
        {"since_ms", read_time, &identity->since_ms, CAL_REQUIRED},
        {"opened_ms", read_time, &identity->opened_ms, CAL_REQUIRED},
        {"ended_ms", read_time, &identity->ended_ms, CAL_REQUIRED},
        {"wall_ms", read_time, &wall_ms, CAL_REQUIRED},
        {"boot", read_id, &boot, CAL_REQUIRED},
        {"names", cal_read_names, &queue->names, CAL_REQUIRED},
        {"graph", read_bytes, &queue->graph, CAL_REQUIRED},
        {"target", read_bytes, &queue->target, CAL_REQUIRED},
        {"revision", cal_read_natural, &queue->revision, CAL_REQUIRED},
        {"graph_is_due", cal_read_bool, &queue->is_graph_due, CAL_REQUIRED},
        {"writer", read_id, &writer->id, CAL_REQUIRED},
        {"names_attempt", cal_read_bool, &writer->names_attempt, CAL_REQUIRED},
        {"first_seq", cal_read_natural, &writer->first_seq, CAL_REQUIRED},
        {"dropped_seq", cal_read_natural, &writer->dropped_seq, CAL_REQUIRED},
        {"lost", cal_read_bool, &writer->has_lost_weights, CAL_REQUIRED},
        {"kept", cal_read_array, &kept, CAL_REQUIRED},
        {"batches", cal_read_array, &batches, CAL_REQUIRED},
    };
    msgpack_unpacked map = {0};
    int rc = cal_unpack_answer(bytes, &map, err);
    if (!rc && !(rc = cal_read_fields(&map.data, fields, CAL_COUNT(fields), err)) &&
        !(rc = read_batches(kept, true, writer, err)))
        rc = read_batches(batches, false, writer, err);
    msgpack_unpacked_destroy(&map);
    if (!rc && !cal_buffer_string(&daemon))
        rc = CAL_FAIL_NOMEM(err);
    out->daemon = daemon.bytes;
    queue->progress.queued = writer->n > 0;
    queue->is_replay = true;
    if (!*boot.text || strcmp(boot.text, cal_boot_id().text) != 0)
        move_times(identity, wall_ms);
    return rc;
}

void cal_unsent_fini(struct cal_unsent *unsent)
{
    cal_run_queue_fini(&unsent->queue);
    cal_run_writer_fini(&unsent->writer);
    free(unsent->daemon);
}
