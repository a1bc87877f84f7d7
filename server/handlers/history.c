/* `history`: one tensor's summary in each bucket of steps. */
#include "proto/summary.h"
#include "server/handlers/handlers.h"

struct history {
    struct cal_stored_run run;
    uint32_t id;
    bool histograms;
    struct cal_buffer buckets;
    size_t n_buckets;
};

static void pack_bucket(struct history *history, const struct cal_row *row, struct cal_span steps)
{
    struct cal_record record = cal_record_open(&history->buckets);
    cal_pack_span(cal_record_key(&record, "steps"), row->weight ? cal_span_of(row->step) : steps);
    cal_summary_pack_totals(&record, &row->summary);
    if (history->histograms)
        cal_summary_pack_detail(&record, &(struct cal_summary){.histogram = row->summary.histogram},
                                CAL_ARRAYS);
    history->n_buckets++;
}

static int add_bucket(struct history *history, size_t first, size_t end, struct cal_error *err)
{
    struct cal_sheet bucket = {.steps = CAL_SPAN_EMPTY};
    int rc = 0;
    for (size_t i = first; i < end && !rc; i++)
        rc = cal_piece_load_only(&history->run, &history->run.head.pieces[i], history->id, &bucket,
                                 err);
    if (!rc)
        rc = cal_sheet_flatten(&bucket, err);
    for (size_t i = 0; i < bucket.rows.n && !rc; i++)
        if (bucket.rows.items[i].id == history->id)
            pack_bucket(history, &bucket.rows.items[i], bucket.steps);
    cal_sheet_fini(&bucket);
    return rc;
}

static int load(struct history *history, struct cal_text tensor, struct cal_error *err)
{
    struct cal_stored_run *run = &history->run;
    struct cal_head *head = &run->head;
    int rc = cal_head_load(head, run->store, run->name, err);
    if (rc ||
        (rc = cal_catalog_load(&run->catalog, run->store, run->name, (size_t)head->n_tensors, err)))
        return rc;
    if ((history->id = cal_names_find(&run->catalog.names, tensor)) == CAL_NO_ID)
        return CAL_FAIL(err, CAL_ENOTFOUND, "there are no statistics of tensor \"%.*s\"",
                        CAL_TEXT_ARG(tensor));
    cal_pieces_sort(head);
    for (size_t first = 0, end = 0; first < head->n_pieces && !rc; first = end) {
        struct cal_span steps;
        end = cal_pieces_bucket(head, first, &steps);
        if (cal_head_keeps(head, steps))
            rc = add_bucket(history, first, end, err);
    }
    return rc ? rc : cal_buffer_check(&history->buckets, err);
}

int cal_query_history(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct history history = {.run = {.store = store}};
    struct cal_text tensor = {0};
    const struct cal_field fields[] = {
        {"run", cal_read_name, &history.run.name, CAL_REQUIRED},
        {"tensor", cal_read_name, &tensor, CAL_REQUIRED},
        {"histograms", cal_read_bool, &history.histograms, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    if (!(rc = cal_store_begin(store, err)))
        rc = load(&history, tensor, err);
    cal_store_rollback(store);
    if (!rc) {
        struct cal_record record = cal_record_open(&call->result);
        cal_pack_bool(cal_record_key(&record, "weight"),
                      history.run.catalog.forms[history.id].weight);
        cal_pack_array(cal_record_key(&record, "buckets"), history.n_buckets);
        cal_buffer_append(&call->result, history.buckets.bytes, history.buckets.size);
    }
    cal_buffer_fini(&history.buckets);
    cal_catalog_fini(&history.run.catalog);
    cal_head_fini(&history.run.head);
    return rc;
}
