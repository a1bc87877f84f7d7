#include "solver/steps/window.h"

#include <stdlib.h>

#include "solver/stats/range.h"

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

bool cal_window_has(const struct cal_window *window, struct cal_text name)
{
    uint32_t id = cal_names_find(window->names, name);
    return id != CAL_NO_ID && window->tensors[id].summary.batches > 0;
}

static bool has_too_little(const struct cal_summary *summary)
{
    /* Bare ranges count no values, and batches may be empty: an expert that got no tokens. */
    bool few_values = summary->count > 0 && summary->count < ENOUGH;
    return summary->batches < ENOUGH || few_values || cal_range_is_empty(summary->range);
}

bool cal_window_wants(const struct cal_window *window, uint32_t id, enum cal_reach reach)
{
    const struct cal_observed *tensor = &window->tensors[id];
    if (tensor->weight)
        return reach == CAL_INSIDE || cal_span_is_empty(tensor->steps);
    return reach == CAL_INSIDE ||
           (reach == CAL_BEFORE_WIDENING && has_too_little(&tensor->summary));
}

int cal_window_take(struct cal_window *window, struct cal_row *row, struct cal_span steps,
                    enum cal_reach reach, struct cal_error *err)
{
    struct cal_observed *tensor = &window->tensors[row->id];
    struct cal_row kept = {row->id, row->weight, tensor->steps.last, tensor->summary};
    if (tensor->summary.batches == 0) {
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
