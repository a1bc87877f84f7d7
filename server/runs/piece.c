#include "server/runs/piece.h"

#include <assert.h>
#include <stdlib.h>

#include "proto/sheet.h"
#include "server/store/record.h"

/* In memory. That is about 200 histograms, which take a quarter of a millisecond to search. */
enum { RECORD_BYTES = 1 << 20 };

int cal_catalog_load_for(struct cal_stored_run *run, const struct cal_names *wanted,
                         struct cal_error *err)
{
    size_t n = (size_t)run->head.n_names;
    run->catalog.schema_1_attempt = run->head.schema_1_attempt;
    return wanted ? cal_catalog_load_excerpt(&run->catalog, run->store, run->name, n, wanted, err)
                  : cal_catalog_load(&run->catalog, run->store, run->name, n, err);
}

int cal_stored_run_keep(struct cal_stored_run *run, enum cal_record_kind kind, int64_t index,
                        const struct cal_buffer *value, struct cal_error *err)
{
    struct cal_key key = {kind, run->name, index};
    struct cal_buffer before = {0};
    int rc = cal_store_get(run->store, key, &before, err);
    /* Those of schema 1 were never counted. */
    run->head.kept_bytes = CAL_MAX(run->head.kept_bytes - (int64_t)before.size, 0) +
                           (value ? (int64_t)value->size : 0);
    cal_buffer_fini(&before);
    if (rc && rc != CAL_ENOTFOUND && rc != CAL_EIO)
        return rc;
    return value ? cal_store_put(run->store, key, value, err)
                 : cal_store_remove(run->store, key, index, err);
}

static int store_record(struct cal_stored_run *run, const struct cal_rows *rows,
                        struct cal_piece *piece, struct cal_buffer *value, struct cal_error *err)
{
    value->size = 0;
    size_t n_packed = cal_rows_pack(value, piece->steps, rows, 0);
    assert(n_packed == rows->n); /* a message holds more than a record */
    (void)n_packed;
    piece->n_records++;
    piece->bytes += (int64_t)value->size;
    struct cal_key key = {CAL_KIND_ROWS, run->name, run->head.next_index++};
    return cal_store_put(run->store, key, value, err);
}

bool cal_rows_fit(const struct cal_rows *rows, size_t most_bytes)
{
    size_t bytes = rows->columns.n * CAL_COLUMN_ENTRY_BYTES;
    for (size_t i = 0; i < rows->n && bytes <= most_bytes; i++)
        bytes += cal_row_bytes(&rows->items[i]);
    return bytes <= most_bytes;
}

/* Where each of `ids` stands among rows that hold it at most once as a column and once as an item.
 */
static struct cal_place *places_of(const struct cal_rows *rows, struct cal_span ids)
{
    struct cal_place *places = calloc((size_t)(ids.last - ids.first + 1), sizeof *places);
    for (size_t i = 0; i < rows->columns.n && places; i++)
        places[rows->columns.ids[i] - ids.first].column = (uint32_t)i + 1;
    for (size_t i = 0; i < rows->n && places; i++)
        places[rows->items[i].id - ids.first].item = (uint32_t)i + 1;
    return places;
}

/* Appends a tensor's rows to `record`, which borrows their summaries. Gives their size. */
static size_t borrow(const struct cal_rows *rows, struct cal_place place, struct cal_rows *record)
{
    size_t bytes = 0;
    if (place.column) {
        struct cal_row row = cal_columns_row(&rows->columns, place.column - 1);
        cal_columns_append(&record->columns, row.id, row.summary.range, row.summary.batches,
                           row.summary.count);
        bytes += CAL_COLUMN_ENTRY_BYTES;
    }
    if (place.item) {
        record->items[record->n] = rows->items[place.item - 1];
        bytes += cal_row_bytes(&record->items[record->n++]);
    }
    return bytes;
}

static int store_in_order(struct cal_stored_run *run, const struct cal_rows *rows,
                          struct cal_piece *piece, struct cal_buffer *value, struct cal_error *err)
{
    size_t n_tensors = (size_t)(piece->ids.last - piece->ids.first + 1);
    struct cal_place *places = places_of(rows, piece->ids);
    if (!places)
        return CAL_FAIL_NOMEM(err);
    struct cal_rows record = {0};
    int rc = cal_rows_reserve(&record, rows->columns.n, rows->n, err);
    for (size_t id = 0; id < n_tensors && !rc;) {
        for (size_t bytes = 0; id < n_tensors && bytes < RECORD_BYTES; id++)
            bytes += borrow(rows, places[id], &record);
        if (!cal_rows_is_empty(&record))
            rc = store_record(run, &record, piece, value, err);
        record.n = record.columns.n = 0;
    }
    cal_rows_fini(&record);
    free(places);
    return rc;
}

int cal_piece_store(struct cal_stored_run *run, const struct cal_rows *rows,
                    struct cal_piece *piece, struct cal_error *err)
{
    piece->index = run->head.next_index;
    struct cal_buffer value = {0};
    int rc = (cal_rows_fit(rows, RECORD_BYTES) ? store_record : store_in_order)(run, rows, piece,
                                                                                &value, err);
    cal_buffer_fini(&value);
    return rc;
}

struct loading {
    const struct cal_stored_run *run;
    const struct cal_piece *piece;
    const struct cal_rows_taker *taker;
    struct cal_span ids; /* that the record spans */
    int64_t sought;      /* a record that does not span this id is only looked at; -1 for none */
};

static bool is_wanted(const struct cal_rows_taker *taker, uint32_t id)
{
    return !taker->wanted || taker->wanted[id];
}

static bool note_row(void *context, uint32_t stored_id)
{
    struct loading *loading = context;
    const struct cal_catalog *catalog = &loading->run->catalog;
    loading->ids = cal_span_hull(loading->ids, cal_span_of(stored_id));
    uint32_t id = cal_catalog_id_of(catalog, stored_id);
    /* A row that a whole catalog lacks is damage, which sifting reports. */
    return id == CAL_NO_ID ? !catalog->is_excerpt : is_wanted(loading->taker, id);
}

static int read_record(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct loading *loading = out;
    const struct cal_row_filter filter = {note_row, loading, loading->run->skips_histograms};
    struct cal_rows rows = {0};
    loading->ids = CAL_SPAN_EMPTY;
    int rc = cal_rows_read_some(value, &filter, &rows, err);
    bool searches = loading->sought >= 0;
    if (searches)
        loading->ids = cal_span_hull(loading->ids, cal_rows_ids(&rows));
    if (!rc && (!searches || cal_span_holds(loading->ids, cal_span_of(loading->sought))) &&
        !(rc = cal_catalog_sift(&loading->run->catalog, loading->taker->slot, &rows, err)))
        rc = loading->taker->take(loading->taker->context, &rows, err);
    cal_rows_fini(&rows);
    return rc;
}

static int load_record(struct loading *loading, int64_t record, struct cal_error *err)
{
    const struct cal_stored_run *run = loading->run;
    struct cal_key key = {CAL_KIND_ROWS, run->name, loading->piece->index + record};
    return cal_stored_load(run->store, key, read_record, loading, err);
}

/* The records that may hold a tensor, and the ids that they can span. */
struct search {
    struct cal_span records, ids;
};

/* Loads the record that spans the sought id, if there is one, and takes all that lies up to there
 * off the search. Tensors are mostly alike in size, so the id says where to look first. */
static int find_record(struct loading *loading, struct search *rest, struct cal_error *err)
{
    struct search within = *rest;
    while (!cal_span_is_empty(within.records) && loading->sought >= rest->ids.first) {
        int64_t record =
            within.records.first + (loading->sought - within.ids.first) *
                                       (within.records.last - within.records.first + 1) /
                                       (within.ids.last - within.ids.first + 1);
        int rc = load_record(loading, record, err);
        if (rc)
            return rc;
        if (loading->sought < loading->ids.first) {
            within.records.last = record - 1;
            within.ids.last = CAL_MIN(within.ids.last, loading->ids.first - 1);
        } else {
            rest->records.first = within.records.first = record + 1;
            rest->ids.first = within.ids.first = loading->ids.last + 1;
        }
    }
    return 0;
}

static bool is_worth_searching(const struct cal_piece *piece, size_t n_tensors)
{
    return !cal_span_is_empty(piece->ids) && (int64_t)n_tensors < piece->n_records;
}

/* The stored id of a tensor that is wanted and that the piece may hold, or else -1. */
static int64_t sought_of(const struct loading *loading, uint32_t id)
{
    const struct cal_catalog *catalog = &loading->run->catalog;
    int64_t stored_id = catalog->is_excerpt ? catalog->stored_ids[id] : id;
    bool may_hold = cal_span_holds(loading->piece->ids, cal_span_of(stored_id));
    return may_hold && is_wanted(loading->taker, id) ? stored_id : -1;
}

int cal_piece_read(const struct cal_stored_run *run, const struct cal_piece *piece,
                   const struct cal_rows_taker *taker, struct cal_error *err)
{
    if (piece->rows)
        return taker->take(taker->context, piece->rows, err);
    const struct cal_catalog *catalog = &run->catalog;
    struct loading loading = {.run = run, .piece = piece, .taker = taker, .sought = -1};
    bool wants_all = !catalog->is_excerpt && taker->n_wanted == catalog->names.n;
    size_t n_sought = 0;
    /* Only a whole catalog has the stored ids. */
    struct cal_span ids = catalog->is_excerpt ? (struct cal_span){0, INT64_MAX} : piece->ids;
    ids.last = CAL_MIN(ids.last, (int64_t)catalog->names.n - 1);
    for (int64_t id = ids.first; id <= ids.last && !wants_all; id++)
        n_sought += sought_of(&loading, (uint32_t)id) >= 0;
    int rc = 0;
    if (wants_all || !is_worth_searching(piece, n_sought)) {
        for (int64_t record = 0; record < piece->n_records && !rc; record++)
            rc = load_record(&loading, record, err);
        return rc;
    }
    struct search rest = {{0, piece->n_records - 1}, piece->ids};
    for (int64_t id = ids.first; id <= ids.last && n_sought > 0 && !rc; id++)
        if ((loading.sought = sought_of(&loading, (uint32_t)id)) >= 0)
            rc = find_record(&loading, &rest, err);
    return rc;
}

static int add_to_sheet(void *sheet, struct cal_rows *rows, struct cal_error *err)
{
    return cal_sheet_take(sheet, rows, err);
}

int cal_piece_load(const struct cal_stored_run *run, int64_t slot, const struct cal_piece *piece,
                   struct cal_sheet *sheet, struct cal_error *err)
{
    sheet->steps = cal_span_hull(sheet->steps, piece->steps);
    const struct cal_rows_taker all = {add_to_sheet, sheet, slot, NULL, run->catalog.names.n};
    return cal_piece_read(run, piece, &all, err);
}

int cal_piece_remove(struct cal_stored_run *run, const struct cal_piece *piece,
                     struct cal_error *err)
{
    struct cal_key key = {CAL_KIND_ROWS, run->name, piece->index};
    return cal_store_remove(run->store, key, piece->index + piece->n_records - 1, err);
}

int64_t cal_piece_bytes(const struct cal_piece *piece, size_t n_tensors)
{
    if (!is_worth_searching(piece, n_tensors))
        return piece->bytes;
    return piece->bytes / piece->n_records * (int64_t)n_tensors;
}
