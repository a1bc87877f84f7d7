#include "client/lib/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <utlist.h>

#include "proto/sheet.h"
#include "solver/base/array.h"

enum { MOST_SPARE_BYTES = 2 << 20 };

static void free_all(struct cal_writer_batch *batches)
{
    for (struct cal_writer_batch *next; batches; batches = next) {
        next = batches->next;
        cal_buffer_fini(&batches->rows);
        free(batches);
    }
}

void cal_writer_drop_oldest(struct cal_writer *writer)
{
    struct cal_writer_batch *batch = writer->batches;
    writer->first_seq++;
    DL_DELETE(writer->batches, batch);
    writer->n--;
    writer->bytes -= batch->rows.size;
    batch->next = NULL;
    if (writer->spare_bytes + batch->rows.capacity > MOST_SPARE_BYTES) {
        free_all(batch);
        return;
    }
    writer->spare_bytes += batch->rows.capacity;
    LL_PREPEND(writer->spares, batch);
}

void cal_writer_fini(struct cal_writer *writer)
{
    free_all(writer->batches);
    free_all(writer->spares);
}

static struct cal_writer_batch *new_batch(struct cal_writer *writer)
{
    struct cal_writer_batch *batch = writer->spares;
    if (!batch)
        return calloc(1, sizeof *batch);
    writer->spares = batch->next;
    writer->spare_bytes -= batch->rows.capacity;
    *batch = (struct cal_writer_batch){.rows = batch->rows};
    batch->rows.size = 0;
    return batch;
}

int cal_writer_rename(struct cal_writer *writer, struct cal_error *err)
{
    uint64_t id[2];
    if (getentropy(id, sizeof id) != 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "no random numbers: %s", strerror(errno));
    (void)snprintf(writer->id, sizeof writer->id, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
    writer->first_seq = 1;
    for (struct cal_writer_batch *batch = writer->batches; batch; batch = batch->next)
        batch->sent = 0;
    return 0;
}

/* Appends the sheet's batches to `added`. */
static int pack_sheet(struct cal_writer *writer, const struct cal_sheet *sheet,
                      struct cal_writer_batch **added, struct cal_error *err)
{
    const struct cal_rows *rows = &sheet->rows;
    size_t first = 0;
    do {
        struct cal_writer_batch *batch = new_batch(writer);
        if (!batch)
            return CAL_FAIL_NOMEM(err);
        size_t n_columns = first == 0 ? rows->columns.n : 0;
        size_t end = cal_rows_pack(&batch->rows, sheet->steps, rows, first);
        batch->n_rows = n_columns + end - first;
        uint64_t n_observations = 0;
        for (size_t i = 0; i < n_columns; i++)
            n_observations += rows->columns.batches[i];
        for (; first < end; first++)
            n_observations += cal_summary_observations(&rows->items[first].summary);
        batch->n_observations = n_observations;
        DL_APPEND(*added, batch);
        if (batch->rows.failed)
            return CAL_FAIL_NOMEM(err);
    } while (first < rows->n);
    return 0;
}

int cal_writer_add(struct cal_writer *writer, const struct cal_timeline *sheets, uint64_t n_queued,
                   struct cal_error *err)
{
    struct cal_writer_batch *added = NULL;
    int rc = 0;
    for (size_t i = 0; i < sheets->n && !rc; i++)
        rc = pack_sheet(writer, &sheets->sheets[i], &added, err);
    if (rc || !added) {
        free_all(added);
        return rc;
    }
    for (const struct cal_writer_batch *batch = added; batch; batch = batch->next) {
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
