/* `history`: one tensor's summary in each bucket of steps. */
#include "proto/summary.h"
#include "server/handlers/handlers.h"

/* The bucket holds the one tensor, or nothing. */
static void add_bucket(void *buckets, const struct cal_sheet *bucket)
{
    if (bucket->rows.n == 0)
        return;
    const struct cal_row *row = bucket->rows.items;
    struct cal_record record = cal_record_open(cal_list_item(buckets));
    cal_pack_span(cal_record_key(&record, "steps"),
                  row->weight ? cal_span_of(row->step) : bucket->steps);
    cal_summary_pack_totals(&record, &row->summary);
    cal_summary_pack_detail(&record, &(struct cal_summary){.histogram = row->summary.histogram},
                            CAL_ARRAYS);
}

static int pack_history(struct cal_store *store, const struct cal_snapshot_request *request,
                        struct cal_buffer *out, struct cal_error *err)
{
    struct cal_record record = cal_record_open(out);
    struct cal_list buckets = cal_list_open(cal_record_key(&record, "buckets"));
    struct cal_snapshot snapshot;
    int rc = cal_snapshot_visit(&snapshot, store, request, add_bucket, &buckets, err);
    const struct cal_form *form =
        !rc && snapshot.run.catalog.names.n > 0
            ? cal_catalog_form(&snapshot.run.catalog, 0, snapshot.attempt->slot)
            : NULL;
    if (!rc && !form)
        rc = cal_fail_no_tensor(cal_names_text(request->tensors, 0), err);
    if (!form)
        out->size = record.header_at; /* it may be run again */
    else
        cal_pack_bool(cal_record_key(&record, "weight"), form->weight);
    cal_snapshot_fini(&snapshot);
    return rc;
}

int cal_query_history(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_names tensors = {0};
    struct cal_snapshot_request request = {.tensors = &tensors, .in_haste = call->in_haste};
    struct cal_text tensor = {0};
    bool histograms = false;
    const struct cal_field fields[] = {
        {"run", cal_read_name, &request.run, CAL_REQUIRED},
        {"attempt", cal_read_name, &request.attempt, CAL_OPTIONAL},
        {"tensor", cal_read_name, &tensor, CAL_REQUIRED},
        {"histograms", cal_read_bool, &histograms, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    request.skips_histograms = !histograms;
    if (!rc && !(rc = cal_names_add(&tensors, tensor, &(uint32_t){0}, err)))
        rc = pack_history(store, &request, &call->result, err);
    cal_names_fini(&tensors);
    return rc;
}
