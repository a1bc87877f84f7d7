#include "proto/solving/needs.h"

#include "proto/solving/solution.h"

enum section { WEIGHTS, ACTIVATIONS, N_SECTIONS };

static bool is_in(const struct cal_need *need, enum section section)
{
    return section == WEIGHTS ? need->weight : need->activation;
}

/* The keys are the options of a summary. */
static void pack_options(const struct cal_need *need, bool only_slices, struct cal_buffer *out)
{
    struct cal_record record = cal_record_open(out);
    if (need->slicing.axis != CAL_AXIS_NONE)
        cal_pack_int(cal_record_key(&record, "axis"), need->slicing.axis);
    if (need->slicing.block_size) {
        cal_pack_int(cal_record_key(&record, "block_axis"), need->slicing.block_axis);
        cal_pack_int(cal_record_key(&record, "block_size"), need->slicing.block_size);
    }
    if (only_slices)
        return;
    cal_pack_bool(cal_record_key(&record, "histogram"), need->activation);
    if (need->pair_axes.n)
        cal_axes_pack(cal_record_key(&record, "pair_axes"), need->pair_axes);
}

void cal_needs_pack(const struct cal_graph *graph, const struct cal_need *needs, bool only_slices,
                    struct cal_buffer *out)
{
    static const char *const keys[N_SECTIONS] = {"weights", "activations"};
    struct cal_record record = cal_record_open(out);
    for (enum section section = 0; section < (only_slices ? 1 : N_SECTIONS); section++) {
        size_t n = 0;
        for (uint32_t t = 0; t < graph->n_tensors; t++)
            n += is_in(&needs[t], section);
        cal_pack_map(cal_record_key(&record, keys[section]), n);
        for (uint32_t t = 0; t < graph->n_tensors; t++) {
            if (is_in(&needs[t], section)) {
                cal_pack_string(out, cal_graph_name(graph, t));
                pack_options(&needs[t], only_slices, out);
            }
        }
    }
}
