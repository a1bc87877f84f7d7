#include "proto/solving/solution.h"

#include "solver/export/explain.h"
#include "solver/export/rescale.h"
#include "solver/solve/parts/cuttings.h"
#include "solver/solve/parts/selected.h"
#include "solver/solve/parts/slices.h"
#include "solver/solve/parts/wording.h"

static void pack_tensors(struct cal_entries *w)
{
    cal_pack_map(w->out, w->graph->n_tensors);
    for (uint32_t t = 0; t < w->graph->n_tensors; t++) {
        cal_pack_text(w->out, cal_names_text(&w->graph->names, t));
        cal_entries_open_tensor(w, t);
    }
}

static void pack_ratio(struct cal_record *record, struct cal_ratio ratio)
{
    size_t n = cal_ratio_count(ratio);
    cal_pack_array(cal_record_key(record, "multipliers"), n);
    for (size_t i = 0; i < n; i++)
        cal_pack_int(record->out, cal_multiplier_of(cal_ratio_at(ratio, i)).multiplier);
    cal_pack_array(cal_record_key(record, "shifts"), n);
    for (size_t i = 0; i < n; i++)
        cal_pack_int(record->out, cal_multiplier_of(cal_ratio_at(ratio, i)).shift);
}

static void pack_rescales(const struct cal_entries *w)
{
    struct cal_ratio ratio;
    size_t n = 0;
    for (uint32_t use = 0; use < w->graph->n_uses; use++)
        n += cal_edge_ratio(w->solver, use, &ratio) + cal_kernel_ratio(w->solver, use, &ratio);
    cal_pack_array(w->out, n);
    for (uint32_t use = 0; use < w->graph->n_uses; use++) {
        for (int in_kernel = 0; in_kernel < 2; in_kernel++) {
            if (!(in_kernel ? cal_kernel_ratio : cal_edge_ratio)(w->solver, use, &ratio))
                continue;
            struct cal_record record = cal_entries_open_use(w, use);
            cal_pack_string(cal_record_key(&record, "of"), !in_kernel     ? "edge"
                                                           : ratio.second ? "product"
                                                                          : "operand");
            pack_ratio(&record, ratio);
        }
    }
}

static void pack_uses(struct cal_entries *w)
{
    size_t n = 0;
    for (uint32_t use = 0; use < w->graph->n_uses; use++)
        n += cal_use_choice(w->solver, use) != NULL;
    cal_pack_array(w->out, n);
    for (uint32_t use = 0; use < w->graph->n_uses; use++)
        cal_entries_pack_use(w, use);
}

static void pack_float_ops(const struct cal_entries *w)
{
    const struct cal_plan *plans = w->solver->plans;
    size_t n = 0;
    for (uint32_t op = 0; op < w->graph->n_ops; op++)
        n += plans[op].state == CAL_OP_FLOAT;
    cal_pack_array(w->out, n);
    for (uint32_t op = 0; op < w->graph->n_ops; op++) {
        if (plans[op].state != CAL_OP_FLOAT)
            continue;
        struct cal_record record = cal_entries_open_op(w, op);
        cal_pack_string(cal_record_key(&record, "kind"), cal_graph_kind(w->graph, op));
        cal_pack_string(cal_record_key(&record, "reason"), cal_float_reason(&plans[op]));
    }
}

static bool is_widened(const struct cal_facts *facts)
{
    return facts->observed && facts->observed->widened;
}

static void pack_widened(const struct cal_entries *w)
{
    const struct cal_facts *facts = w->solver->facts;
    size_t n = 0;
    for (uint32_t t = 0; t < w->graph->n_tensors; t++)
        n += is_widened(&facts[t]);
    cal_pack_map(w->out, n);
    for (uint32_t t = 0; t < w->graph->n_tensors; t++) {
        if (is_widened(&facts[t])) {
            cal_pack_string(w->out, cal_graph_name(w->graph, t));
            cal_pack_span(w->out, facts[t].observed->steps);
        }
    }
}

void cal_solution_pack(const struct cal_solver *solver, enum cal_channel_detail detail,
                       bool with_rescales, struct cal_buffer *out)
{
    const struct cal_problem *problem = solver->problem;
    struct cal_entries w = {.solver = solver, .graph = solver->graph, .out = out, .detail = detail};
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "target"), problem->target->name);
    cal_pack_string(cal_record_key(&record, "method"), cal_method_name(problem->method.kind));
    cal_pack_span(cal_record_key(&record, "steps"),
                  problem->window ? problem->window->steps : CAL_SPAN_EMPTY);
    cal_record_key(&record, "widened");
    pack_widened(&w);
    cal_record_key(&record, "tensors");
    pack_tensors(&w);
    cal_record_key(&record, "uses");
    pack_uses(&w);
    cal_record_key(&record, "float_ops");
    pack_float_ops(&w);
    if (with_rescales) {
        cal_record_key(&record, "rescales");
        pack_rescales(&w);
    }
    cal_buffer_fini(&w.text);
}

static bool is_stored(const struct cal_facts *facts)
{
    return facts->constant && facts->expressed && !facts->axes;
}

void cal_wanted_slices_pack(struct cal_solver *solver, struct cal_buffer *out)
{
    const struct cal_cutting *wanted = cal_wanted_slices(solver);
    out->failed |= !wanted;
    size_t n = 0;
    for (uint32_t t = 0; t < solver->graph->n_tensors; t++)
        n += is_stored(&solver->facts[t]);
    cal_pack_map(out, 1);
    cal_pack_string(out, "weights");
    cal_pack_map(out, n);
    for (uint32_t t = 0; wanted && t < solver->graph->n_tensors; t++) {
        if (!is_stored(&solver->facts[t]))
            continue;
        cal_pack_string(out, cal_graph_name(solver->graph, t));
        struct cal_record record = cal_record_open(out);
        if (wanted[t].axis != CAL_UNKNOWN)
            cal_pack_int(cal_record_key(&record, "axis"), wanted[t].axis);
        if (wanted[t].block_size) {
            cal_pack_int(cal_record_key(&record, "block_axis"), wanted[t].block_axis);
            cal_pack_int(cal_record_key(&record, "block_size"), wanted[t].block_size);
        }
    }
}

void cal_faults_pack(const struct cal_solver *solver, struct cal_buffer *out)
{
    size_t n = 0;
    for (uint32_t t = 0; t < solver->graph->n_tensors; t++)
        n += solver->facts[t].fault != NULL;
    cal_pack_array(out, n);
    for (uint32_t t = 0; t < solver->graph->n_tensors; t++) {
        if (!solver->facts[t].fault)
            continue;
        struct cal_record record = cal_record_open(out);
        cal_pack_string(cal_record_key(&record, "tensor"), cal_graph_name(solver->graph, t));
        cal_pack_string(cal_record_key(&record, "cause"), solver->facts[t].fault);
    }
}
