#include "solver/steps/window.h"

#include <stdlib.h>

/* A range from fewer observations says more about those batches than about the tensor. */
enum { ENOUGH = 8 };

struct cal_span cal_window_recent(int64_t first, int64_t reached)
{
    return (struct cal_span){reached - (reached - first) / 10, INT64_MAX};
}

int cal_window_init(struct cal_window *window, const struct cal_names *names, struct cal_error *err)
{
    *window =
        (struct cal_window){names, calloc(names->n + 1, sizeof *window->tensors), CAL_SPAN_EMPTY};
    if (!window->tensors)
        return CAL_FAIL_NOMEM(err);
    for (size_t id = 0; id < names->n; id++) {
        cal_summary_init(&window->tensors[id].summary);
        window->tensors[id].steps = CAL_SPAN_EMPTY;
    }
    return 0;
}

void cal_window_fini(struct cal_window *window)
{
    for (size_t id = 0; window->tensors && id < window->names->n; id++)
        cal_summary_fini(&window->tensors[id].summary);
    free(window->tensors);
    window->tensors = NULL;
}

void cal_window_expect(struct cal_window *window, uint32_t id, bool weight,
                       const struct cal_outline *outline)
{
    window->tensors[id].weight = weight;
    for (int kind = 0; kind < CAL_N_SLICED; kind++)
        if (cal_kinds[kind].lasts && outline->of[kind].n_channels)
            window->tensors[id].expected |= 1U << kind;
}

bool cal_window_has(const struct cal_window *window, struct cal_text name)
{
    uint32_t id = cal_names_find(window->names, name);
    return id != CAL_NO_ID && !cal_summary_is_empty(&window->tensors[id].summary);
}

static bool has_too_little(const struct cal_summary *summary)
{
    /* Bare ranges count no values, and batches may be empty: an expert that got no tokens. */
    bool few_values = summary->count > 0 && summary->count < ENOUGH;
    return summary->batches < ENOUGH || few_values || cal_range_is_empty(summary->range);
}

bool cal_window_wants(struct cal_window *window, uint32_t id, enum cal_reach reach)
{
    struct cal_observed *tensor = &window->tensors[id];
    bool lacks_values = tensor->weight
                            ? cal_span_is_empty(tensor->steps)
                            : reach == CAL_BEFORE_WIDENING && has_too_little(&tensor->summary);
    bool wants = tensor->wants_values = reach == CAL_INSIDE || lacks_values;
    for (int kind = 0; kind < CAL_N_SLICED && tensor->expected; kind++)
        wants |= tensor->expected >> kind & 1 && !cal_summary_get(&tensor->summary, kind);
    return wants;
}

int cal_window_take(struct cal_window *window, struct cal_row *row, struct cal_span steps,
                    enum cal_reach reach, struct cal_error *err)
{
    struct cal_observed *tensor = &window->tensors[row->id];
    if (!tensor->wants_values || !row->summary.batches) {
        const struct cal_summary lasting = cal_summary_lasting(&row->summary);
        return cal_summary_merge(&tensor->summary, &lasting, err);
    }
    struct cal_row kept = {row->id, row->weight, tensor->steps.last, tensor->summary};
    if (cal_summary_is_empty(&tensor->summary)) {
        kept = *row;
        cal_summary_init(&row->summary);
    } else {
        int rc = cal_row_merge(&kept, row, err);
        if (rc)
            return rc;
    }
    tensor->summary = kept.summary;
    tensor->steps = row->weight ? cal_span_of(kept.step) : cal_span_hull(tensor->steps, steps);
    tensor->widened |= !row->weight && reach != CAL_INSIDE;
    return 0;
}
