/* `stats`: each tensor's summary, in the order of the names. */
#include <stdlib.h>

#include "proto/summary.h"
#include "server/handlers/handlers.h"
#include "server/runs/view.h"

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

/* Marks the tensors that are asked for: those in `names`, or all that have data. */
static int choose(const struct cal_window *window, const msgpack_object *names, bool *chosen,
                  struct cal_error *err)
{
    for (size_t id = 0; id < window->names->n && !names; id++)
        chosen[id] = window->tensors[id].summary.batches > 0;
    msgpack_object_array list = {0};
    int rc = names ? cal_read_array(names, &list, err) : 0;
    for (uint32_t i = 0; i < list.size && !rc; i++) {
        struct cal_text name;
        if ((rc = cal_read_name(&list.ptr[i], &name, err)))
            break;
        uint32_t id = cal_names_find(window->names, name);
        if (id == CAL_NO_ID || window->tensors[id].summary.batches == 0)
            return CAL_FAIL(err, CAL_ENOTFOUND, "there are no statistics of tensor \"%.*s\"",
                            CAL_TEXT_ARG(name));
        chosen[id] = true;
    }
    return rc ? CAL_FAIL_AT(err, rc, "tensors") : 0;
}

static int pack_stats(struct cal_buffer *out, const struct cal_view *view,
                      const msgpack_object *names, bool detail, struct cal_error *err)
{
    const struct cal_window *window = &view->window;
    size_t n = window->names->n, n_chosen = 0;
    bool *chosen = calloc(n + 1, sizeof *chosen);
    uint32_t *order = cal_names_sorted(window->names);
    int rc = chosen && order ? choose(window, names, chosen, err) : CAL_FAIL_NOMEM(err);
    for (size_t id = 0; id < n && !rc; id++)
        n_chosen += chosen[id];
    struct cal_record record = cal_record_open(out);
    cal_pack_span(cal_record_key(&record, "steps"), window->steps);
    if (view->graph.size)
        cal_buffer_append(cal_record_key(&record, "graph"), view->graph.bytes, view->graph.size);
    cal_pack_map(cal_record_key(&record, "tensors"), n_chosen);
    for (size_t i = 0; i < n && !rc; i++) {
        if (chosen[order[i]]) {
            cal_pack_text(out, cal_names_text(window->names, order[i]));
            pack_tensor(out, &window->tensors[order[i]], detail);
        }
    }
    free(order);
    free(chosen);
    return rc;
}

int cal_query_stats(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_text run = {0};
    struct cal_span steps = CAL_SPAN_EMPTY;
    const msgpack_object *names = NULL;
    bool detail = false, to_solve = false;
    const struct cal_field fields[] = {
        {"run", cal_read_name, &run, CAL_REQUIRED},
        {"steps", cal_read_span, &steps, CAL_OPTIONAL},
        {"tensors", cal_read_any, &names, CAL_OPTIONAL},
        {"detail", cal_read_bool, &detail, CAL_OPTIONAL},
        {"to_solve", cal_read_bool, &to_solve, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    struct cal_view view;
    if (!(rc = cal_view_load(&view, store, run, steps, to_solve ? CAL_TO_SOLVE : CAL_TO_LIST, err)))
        rc = pack_stats(&call->result, &view, names, detail, err);
    cal_view_fini(&view);
    return rc;
}
