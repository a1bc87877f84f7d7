/* `stats`: each tensor's summary, in the order of the names. */
#include <stdlib.h>

#include "proto/summary.h"
#include "server/handlers/handlers.h"

static void pack_tensor(struct cal_buffer *out, const struct cal_observed *tensor, bool detail)
{
    struct cal_record record = cal_record_open(out);
    cal_summary_pack_totals(&record, &tensor->summary);
    cal_pack_bool(cal_record_key(&record, "weight"), tensor->weight);
    cal_pack_span(cal_record_key(&record, "steps"), tensor->steps);
    cal_pack_int(cal_record_key(&record, "channels"),
                 cal_summary_slicing(&tensor->summary).n_channels);
    if (detail)
        cal_summary_pack_detail(&record, &tensor->summary, CAL_ARRAYS);
}

static int check_found(const struct cal_window *window, const struct cal_names *wanted,
                       struct cal_error *err)
{
    for (uint32_t i = 0; i < wanted->n; i++)
        if (!cal_window_has(window, cal_names_text(wanted, i)))
            return cal_fail_no_tensor(cal_names_text(wanted, i), err);
    return 0;
}

static int pack_stats(struct cal_buffer *out, const struct cal_snapshot *snapshot, bool detail,
                      bool to_solve, struct cal_error *err)
{
    const struct cal_window *window = &snapshot->window;
    uint32_t *order = cal_names_sorted(window->names);
    if (!order)
        return CAL_FAIL_NOMEM(err);
    size_t n = 0;
    for (size_t i = 0; i < window->names->n; i++)
        if (!cal_summary_is_empty(&window->tensors[order[i]].summary))
            order[n++] = order[i];
    struct cal_record record = cal_record_open(out);
    cal_pack_span(cal_record_key(&record, "steps"), window->steps);
    if (snapshot->graph.size)
        cal_buffer_append(cal_record_key(&record, "graph"), snapshot->graph.bytes,
                          snapshot->graph.size);
    if (snapshot->target.size)
        cal_buffer_append(cal_record_key(&record, "target"), snapshot->target.bytes,
                          snapshot->target.size);
    if (to_solve)
        cal_pack_text(cal_record_key(&record, "attempt"), snapshot->attempt->id);
    cal_pack_map(cal_record_key(&record, "tensors"), n);
    for (size_t i = 0; i < n; i++) {
        cal_pack_text(out, cal_names_text(window->names, order[i]));
        pack_tensor(out, &window->tensors[order[i]], detail);
    }
    free(order);
    return 0;
}

int cal_query_stats(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_snapshot_request request = {.steps = CAL_SPAN_EMPTY, .in_haste = call->in_haste};
    struct cal_names wanted = {0};
    bool detail = false, to_solve = false;
    const struct cal_field fields[] = {
        {"run", cal_read_name, &request.run, CAL_REQUIRED},
        {"attempt", cal_read_name, &request.attempt, CAL_OPTIONAL},
        {"steps", cal_read_span, &request.steps, CAL_OPTIONAL},
        {"tensors", cal_read_names, &wanted, CAL_OPTIONAL},
        {"detail", cal_read_bool, &detail, CAL_OPTIONAL},
        {"to_solve", cal_read_bool, &to_solve, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (!rc) {
        request.purpose = to_solve ? CAL_TO_SOLVE : CAL_TO_LIST;
        request.tensors = cal_map_find(call->params, "tensors") ? &wanted : NULL;
        request.skips_histograms = !detail;
        struct cal_snapshot snapshot;
        if (!(rc = cal_snapshot_load(&snapshot, store, &request, err)) &&
            !(rc = check_found(&snapshot.window, &wanted, err)))
            rc = pack_stats(&call->result, &snapshot, detail, to_solve, err);
        cal_snapshot_fini(&snapshot);
    }
    cal_names_fini(&wanted);
    return rc;
}
