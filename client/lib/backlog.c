#include "client/lib/backlog.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <utlist.h>

#include "proto/sheet.h"
#include "solver/base/array.h"

enum { MOST_SPARE_BYTES = 2 << 20 };

static void free_all(struct cal_packed *batches)
{
    for (struct cal_packed *next; batches; batches = next) {
        next = batches->next;
        cal_buffer_fini(&batches->rows);
        free(batches);
    }
}

void cal_backlog_drop_oldest(struct cal_backlog *backlog)
{
    struct cal_packed *batch = backlog->batches;
    backlog->first_seq++;
    DL_DELETE(backlog->batches, batch);
    backlog->n--;
    backlog->bytes -= batch->rows.size;
    batch->next = NULL;
    if (backlog->spare_bytes + batch->rows.capacity > MOST_SPARE_BYTES) {
        free_all(batch);
        return;
    }
    backlog->spare_bytes += batch->rows.capacity;
    LL_PREPEND(backlog->spares, batch);
}

void cal_backlog_fini(struct cal_backlog *backlog)
{
    free_all(backlog->batches);
    free_all(backlog->spares);
}

static struct cal_packed *new_batch(struct cal_backlog *backlog)
{
    struct cal_packed *batch = backlog->spares;
    if (!batch)
        return calloc(1, sizeof *batch);
    backlog->spares = batch->next;
    backlog->spare_bytes -= batch->rows.capacity;
    *batch = (struct cal_packed){.rows = batch->rows};
    batch->rows.size = 0;
    return batch;
}

int cal_backlog_rename(struct cal_backlog *backlog, struct cal_error *err)
{
    uint64_t id[2];
    if (getentropy(id, sizeof id) != 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "no random numbers: %s", strerror(errno));
    (void)snprintf(backlog->writer, sizeof backlog->writer, "%016" PRIx64 "%016" PRIx64, id[0],
                   id[1]);
    backlog->first_seq = 1;
    for (struct cal_packed *batch = backlog->batches; batch; batch = batch->next)
        batch->sent = 0;
    return 0;
}

/* Appends the sheet's batches to `added`. */
static int pack_sheet(struct cal_backlog *backlog, const struct cal_sheet *sheet,
                      struct cal_packed **added, struct cal_error *err)
{
    const struct cal_rows *rows = &sheet->rows;
    size_t first = 0;
    do {
        struct cal_packed *batch = new_batch(backlog);
        if (!batch)
            return CAL_FAIL_NOMEM(err);
        size_t n_columns = first == 0 ? rows->columns.n : 0;
        size_t end = cal_rows_pack(&batch->rows, sheet->steps, rows, first);
        batch->n_rows = n_columns + end - first;
        uint64_t n_observations = 0;
        for (size_t i = 0; i < n_columns; i++)
            n_observations += rows->columns.batches[i];
        for (; first < end; first++)
            n_observations += rows->items[first].summary.batches;
        batch->n_observations = n_observations;
        DL_APPEND(*added, batch);
        if (batch->rows.failed)
            return CAL_FAIL_NOMEM(err);
    } while (first < rows->n);
    return 0;
}

int cal_backlog_add(struct cal_backlog *backlog, const struct cal_timeline *sheets,
                    uint64_t n_queued, struct cal_error *err)
{
    struct cal_packed *added = NULL;
    int rc = 0;
    for (size_t i = 0; i < sheets->n && !rc; i++)
        rc = pack_sheet(backlog, &sheets->sheets[i], &added, err);
    if (rc || !added) {
        free_all(added);
        return rc;
    }
    for (const struct cal_packed *batch = added; batch; batch = batch->next) {
        backlog->n++;
        backlog->bytes += batch->rows.size;
        backlog->n_packed += batch->n_observations;
    }
    /* What is left are weights that later ones replaced before they were sent. */
    added->prev->n_observations += n_queued - backlog->n_packed;
    added->prev->settles = backlog->n_packed = n_queued;
    DL_CONCAT(backlog->batches, added);
    return 0;
}
