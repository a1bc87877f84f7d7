#include "proto/solving/needs.h"

#include "proto/solving/solution.h"

enum section { WEIGHTS, ACTIVATIONS, GAINS, OUTPUTS, N_SECTIONS };

/* The keys are the options of a summary. */
static void pack_options(const struct cal_need *need, bool only_slices, struct cal_record *record)
{
    if (need->slicing.axis != CAL_AXIS_NONE)
        cal_pack_int(cal_record_key(record, "axis"), need->slicing.axis);
    if (need->slicing.block_size) {
        cal_pack_int(cal_record_key(record, "block_axis"), need->slicing.block_axis);
        cal_pack_int(cal_record_key(record, "block_size"), need->slicing.block_size);
    }
    if (only_slices)
        return;
    cal_pack_bool(cal_record_key(record, "histogram"), need->activation || need->histogram);
    if (need->moments)
        cal_pack_int(cal_record_key(record, "moments_axis"), need->moments_axis);
    if (need->pair_axes.n)
        cal_axes_pack(cal_record_key(record, "pair_axes"), need->pair_axes);
}

static void pack_gain(const struct cal_graph *graph, uint32_t t, const struct cal_need *need,
                      const bool *quantized, struct cal_record *record)
{
    if (need->gain_by_channel)
        cal_pack_int(cal_record_key(record, "axis"), need->gain_axis);
    if (!need->gain_through_readers)
        return;
    struct cal_list through = cal_list_open(cal_record_key(record, "through"));
    for (uint32_t r = 0; r < graph->tensors[t].n_readers; r++) {
        uint32_t use = graph->readers[graph->tensors[t].first_reader + r];
        if (quantized[use])
            cal_pack_string(cal_list_item(&through),
                            cal_graph_name(graph, graph->ops[graph->uses[use].op].outputs[0]));
    }
}

static bool is_in(const struct cal_graph *graph, const struct cal_need *needs, uint32_t t,
                  enum section section)
{
    return (bool[]){needs[t].weight, needs[t].activation, needs[t].gain,
                    graph->tensors[t].output}[section];
}

void cal_needs_pack(const struct cal_graph *graph, const struct cal_need *needs,
                    const bool *quantized, bool only_slices, struct cal_buffer *out)
{
    static const char *const keys[N_SECTIONS] = {"weights", "activations", "gains", "outputs"};
    struct cal_record sections = cal_record_open(out);
    for (enum section section = 0; section < (only_slices ? 1 : N_SECTIONS); section++) {
        size_t n = 0;
        for (uint32_t t = 0; t < graph->n_tensors; t++)
            n += is_in(graph, needs, t, section);
        cal_pack_map(cal_record_key(&sections, keys[section]), n);
        for (uint32_t t = 0; t < graph->n_tensors; t++) {
            if (!is_in(graph, needs, t, section))
                continue;
            cal_pack_string(out, cal_graph_name(graph, t));
            struct cal_record record = cal_record_open(out);
            if (section == OUTPUTS)
                cal_pack_bool(cal_record_key(&record, "centred"), needs[t].centred);
            else if (section == GAINS)
                pack_gain(graph, t, &needs[t], quantized, &record);
            else
                pack_options(&needs[t], only_slices, &record);
        }
    }
}
