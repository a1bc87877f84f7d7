#include "client/lib/backlog.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <utlist.h>

#include "proto/sheet.h"
#include "solver/base/array.h"

void cal_backlog_drop_oldest(struct cal_backlog *backlog)
{
    struct cal_packed *batch = backlog->batches;
    backlog->first_seq++;
    DL_DELETE(backlog->batches, batch);
    backlog->n--;
    backlog->bytes -= batch->rows.size;
    cal_buffer_fini(&batch->rows);
    free(batch);
}

void cal_backlog_fini(struct cal_backlog *backlog)
{
    while (backlog->batches)
        cal_backlog_drop_oldest(backlog);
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

static int add_sheet(struct cal_backlog *backlog, const struct cal_sheet *sheet, uint64_t *left,
                     struct cal_error *err)
{
    const struct cal_rows *rows = &sheet->rows;
    size_t first = 0;
    do {
        struct cal_packed *batch = calloc(1, sizeof *batch);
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
        *left -= batch->n_observations;
        DL_APPEND(backlog->batches, batch);
        backlog->n++;
        backlog->bytes += batch->rows.size;
        if (batch->rows.failed)
            return CAL_FAIL_NOMEM(err);
    } while (first < rows->n);
    return 0;
}

int cal_backlog_add(struct cal_backlog *backlog, const struct cal_timeline *sheets,
                    uint64_t n_queued, struct cal_error *err)
{
    struct cal_backlog added = {0};
    uint64_t left = n_queued - backlog->n_packed;
    int rc = 0;
    for (size_t i = 0; i < sheets->n && !rc; i++)
        rc = add_sheet(&added, &sheets->sheets[i], &left, err);
    if (rc || !added.batches) {
        cal_backlog_fini(&added);
        return rc;
    }
    /* What is left are weights that later ones replaced before they were sent. */
    added.batches->prev->n_observations += left;
    added.batches->prev->settles = backlog->n_packed = n_queued;
    DL_CONCAT(backlog->batches, added.batches);
    backlog->n += added.n;
    backlog->bytes += added.bytes;
    return 0;
}
