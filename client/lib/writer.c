#include "client/lib/writer.h"

#include <stdlib.h>
#include <utlist.h>

#include "proto/sheet.h"
#include "solver/base/array.h"
#include "solver/stats/summary.h"

enum { MOST_SPARE_BYTES = 2 << 20, MOST_KEPT_BYTES = 256 << 20 };

struct weight {
    int64_t id, step;
};

static void free_all(struct cal_run_writer_batch *batches)
{
    for (struct cal_run_writer_batch *next; batches; batches = next) {
        next = batches->next;
        cal_buffer_fini(&batches->rows);
        cal_buffer_fini(&batches->weights);
        free(batches);
    }
}

int cal_run_writer_init(struct cal_run_writer *writer, struct cal_error *err)
{
    *writer = (struct cal_run_writer){.first_seq = 1};
    return cal_id_draw(&writer->id, err);
}

void cal_run_writer_fini(struct cal_run_writer *writer)
{
    free_all(writer->batches);
    free_all(writer->kept);
    free_all(writer->refused);
    free_all(writer->spares);
    free(writer->latest_steps);
    *writer = (struct cal_run_writer){0};
}

static void recycle(struct cal_run_writer *writer, struct cal_run_writer_batch *batch)
{
    batch->next = NULL;
    if (writer->spare_bytes + batch->rows.capacity > MOST_SPARE_BYTES) {
        free_all(batch);
        return;
    }
    cal_buffer_fini(&batch->weights);
    writer->spare_bytes += batch->rows.capacity;
    LL_PREPEND(writer->spares, batch);
}

static size_t memory_of(const struct cal_run_writer_batch *batch)
{
    return sizeof *batch + batch->rows.capacity + batch->weights.capacity;
}

void cal_run_writer_adopt(struct cal_run_writer *writer, struct cal_run_writer_batch *batch,
                          bool is_kept)
{
    if (is_kept) {
        DL_APPEND(writer->kept, batch);
        writer->kept_bytes += memory_of(batch);
    } else {
        DL_APPEND(writer->batches, batch);
        writer->n++;
        writer->bytes += batch->rows.size;
    }
}

/* Gives the list, and leaves none kept. */
static struct cal_run_writer_batch *take_kept(struct cal_run_writer *writer)
{
    struct cal_run_writer_batch *kept = writer->kept;
    writer->kept = NULL;
    writer->kept_bytes = 0;
    return kept;
}

static bool has_latest_step(const struct cal_run_writer *writer,
                            const struct cal_run_writer_batch *batch)
{
    const struct weight *weights = (const struct weight *)batch->weights.bytes;
    for (size_t i = 0; i < batch->weights.size / sizeof *weights; i++)
        if (weights[i].step == writer->latest_steps[weights[i].id])
            return true;
    return false;
}

/* Only once they have doubled, so that a batch is looked at a few times on average. */
static void prune_kept(struct cal_run_writer *writer)
{
    if (writer->kept_bytes < 2 * writer->pruned_bytes)
        return;
    for (struct cal_run_writer_batch *batch = take_kept(writer), *next; batch; batch = next) {
        next = batch->next;
        bool is_needed = has_latest_step(writer, batch);
        if (is_needed && writer->kept_bytes + memory_of(batch) <= MOST_KEPT_BYTES) {
            cal_run_writer_adopt(writer, batch, true);
        } else {
            writer->dropped_seq = CAL_MAX(writer->dropped_seq, is_needed ? batch->seq : 0);
            recycle(writer, batch);
        }
    }
    writer->pruned_bytes = writer->kept_bytes;
}

void cal_run_writer_settle(struct cal_run_writer *writer, enum cal_batch_fate fate)
{
    struct cal_run_writer_batch *batch = writer->batches;
    DL_DELETE(writer->batches, batch);
    writer->n--;
    writer->bytes -= batch->rows.size;
    batch->seq = writer->first_seq++;
    writer->last_sent = batch->sent;
    if (fate == CAL_BATCH_SET_ASIDE) {
        DL_APPEND(writer->refused, batch);
        return;
    }
    if (fate == CAL_BATCH_DROPPED || !batch->weights.size) {
        recycle(writer, batch);
        return;
    }
    const struct weight *weights = (const struct weight *)batch->weights.bytes;
    for (size_t i = 0; i < batch->weights.size / sizeof *weights; i++) {
        int64_t *latest = &writer->latest_steps[weights[i].id];
        *latest = CAL_MAX(*latest, weights[i].step);
    }
    cal_run_writer_adopt(writer, batch, true);
    prune_kept(writer);
}

static void take_next_id(struct cal_run_writer *writer)
{
    writer->id = cal_id_of(cal_text_of(writer->id.text), (uint64_t)writer->first_seq);
    writer->first_seq = 1;
}

void cal_run_writer_retry(struct cal_run_writer *writer)
{
    take_next_id(writer);
    free_all(take_kept(writer));
    writer->dropped_seq = 0;
    for (struct cal_run_writer_batch *batch = writer->refused, *next; batch; batch = next) {
        next = batch->next;
        cal_run_writer_adopt(writer, batch, false);
    }
    writer->refused = NULL;
}

int cal_run_writer_restart(struct cal_run_writer *writer, int64_t known, struct cal_error *err)
{
    struct cal_run_writer_batch *empty = calloc(1, sizeof *empty);
    if (empty) {
        empty->sent = writer->batches ? writer->batches->sent : writer->last_sent;
        empty->is_resent = true;
        (void)cal_rows_pack(&empty->rows, CAL_SPAN_EMPTY, &(struct cal_rows){0}, 0);
    }
    if (!empty || empty->rows.failed) {
        free_all(empty);
        return CAL_FAIL_NOMEM(err);
    }
    take_next_id(writer);
    writer->has_lost_weights |= writer->dropped_seq > known;
    writer->dropped_seq = 0;
    struct cal_run_writer_batch *unanswered = writer->batches;
    writer->batches = NULL;
    cal_run_writer_adopt(writer, empty, false);
    for (struct cal_run_writer_batch *batch = take_kept(writer), *next; batch; batch = next) {
        next = batch->next;
        /* After two restores, nothing tells whether the daemon has what went under the first id. A
         * replay does not know its batches' weights. */
        writer->has_lost_weights |= known == 0 && batch->seq == 0 &&
                                    (!batch->weights.size || has_latest_step(writer, batch));
        bool is_lost = batch->seq > known;
        if (is_lost) {
            batch->is_resent = true;
            batch->n_rows = batch->n_observations = batch->settles = 0;
        }
        batch->seq = 0;
        cal_run_writer_adopt(writer, batch, !is_lost);
    }
    DL_CONCAT(writer->batches, unanswered);
    return 0;
}

static struct cal_run_writer_batch *new_batch(struct cal_run_writer *writer)
{
    struct cal_run_writer_batch *batch = writer->spares;
    if (!batch)
        return calloc(1, sizeof *batch);
    writer->spares = batch->next;
    writer->spare_bytes -= batch->rows.capacity;
    *batch = (struct cal_run_writer_batch){.rows = batch->rows};
    batch->rows.size = 0;
    return batch;
}

static void note_weight(struct cal_run_writer *writer, struct cal_run_writer_batch *batch,
                        const struct cal_row *row)
{
    batch->weights.failed |=
        !CAL_RESERVE(writer->latest_steps, writer->latest_capacity, row->id + 1);
    while (!batch->weights.failed && writer->n_latest <= row->id)
        writer->latest_steps[writer->n_latest++] = -1;
    cal_buffer_append(&batch->weights, &(struct weight){row->id, row->step}, sizeof(struct weight));
}

/* Appends the sheet's batches to `added`. */
static int pack_sheet(struct cal_run_writer *writer, const struct cal_sheet *sheet,
                      struct cal_run_writer_batch **added, struct cal_error *err)
{
    const struct cal_rows *rows = &sheet->rows;
    size_t first = 0;
    do {
        struct cal_run_writer_batch *batch = new_batch(writer);
        if (!batch)
            return CAL_FAIL_NOMEM(err);
        size_t n_columns = first == 0 ? rows->columns.n : 0;
        size_t end = cal_rows_pack(&batch->rows, sheet->steps, rows, first);
        batch->n_rows = n_columns + end - first;
        uint64_t n_observations = 0;
        for (size_t i = 0; i < n_columns; i++)
            n_observations += rows->columns.batches[i];
        for (; first < end; first++) {
            n_observations += cal_summary_observations(&rows->items[first].summary);
            if (rows->items[first].weight)
                note_weight(writer, batch, &rows->items[first]);
        }
        batch->n_observations = n_observations;
        DL_APPEND(*added, batch);
        if (batch->rows.failed || batch->weights.failed)
            return CAL_FAIL_NOMEM(err);
    } while (first < rows->n);
    return 0;
}

int cal_run_writer_add(struct cal_run_writer *writer, const struct cal_timeline *sheets,
                       uint64_t n_queued, struct cal_error *err)
{
    struct cal_run_writer_batch *added = NULL;
    int rc = 0;
    /* The daemon tells a rerun by a writer's first batch, so those without a step go last. */
    for (int stepless = 0; stepless < 2; stepless++)
        for (size_t i = 0; i < sheets->n && !rc; i++)
            if (cal_span_is_empty(sheets->sheets[i].steps) == stepless)
                rc = pack_sheet(writer, &sheets->sheets[i], &added, err);
    if (rc || !added) {
        free_all(added);
        return rc;
    }
    for (const struct cal_run_writer_batch *batch = added; batch; batch = batch->next) {
        writer->n++;
        writer->bytes += batch->rows.size;
        writer->n_packed += batch->n_observations;
    }
    /* What is left are weights that later ones replaced before they were sent. */
    added->prev->n_observations += n_queued - writer->n_packed;
    added->prev->settles = writer->n_packed = n_queued;
    DL_CONCAT(writer->batches, added);
    return 0;
}
