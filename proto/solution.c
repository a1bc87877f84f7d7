#include "proto/solution.h"

#include "proto/pack.h"
#include "solver/base/array.h"
#include "solver/solve/explain.h"
#include "solver/solve/rescale.h"
#include "solver/types/type.h"

struct writer {
    const struct cal_solver *solver;
    const struct cal_graph *graph;
    struct cal_buffer *out;
    struct cal_buffer text; /* of the type of `spelt`, which the members of a cluster share */
    const struct cal_choice *spelt;
    enum cal_channel_detail detail;
};

static void pack_range(struct cal_buffer *out, struct cal_range range)
{
    if (cal_range_is_empty(range)) {
        cal_pack_nil(out);
        return;
    }
    cal_pack_array(out, 2);
    cal_pack_double(out, cal_short_decimal(range.min));
    cal_pack_double(out, cal_short_decimal(range.max));
}

static void pack_float_fields(struct cal_record *record)
{
    cal_pack_nil(cal_record_key(record, "type"));
    cal_pack_nil(cal_record_key(record, "scheme"));
    cal_pack_array(cal_record_key(record, "scales"), 0);
    cal_pack_array(cal_record_key(record, "zero_points"), 0);
    cal_pack_nil(cal_record_key(record, "axis"));
}

static void pack_pair(struct cal_buffer *out, int64_t first, int64_t second)
{
    cal_pack_array(out, 2);
    cal_pack_int(out, first);
    cal_pack_int(out, second);
}

static void pack_storage(struct cal_record *record, struct cal_storage storage)
{
    char name[4] = {storage.is_signed ? 'i' : 'u', (char)('0' + storage.bits / 10)};
    name[1 + (storage.bits >= 10)] = (char)('0' + storage.bits % 10);
    cal_pack_string(cal_record_key(record, "storage"), name);
    pack_pair(cal_record_key(record, "bounds"), storage.min, storage.max);
}

static void pack_blocks(struct cal_record *record, const struct cal_type *type)
{
    cal_pack_array(cal_record_key(record, "blocks"), type->n_blocks);
    for (size_t i = 0; i < type->n_blocks; i++)
        pack_pair(record->out, type->blocks[i].axis, type->blocks[i].size);
    cal_pack_array(cal_record_key(record, "scales_shape"), (size_t)type->rank);
    for (int i = 0; i < type->rank; i++)
        cal_pack_int(record->out, type->shape[i]);
}

static void pack_scales(struct writer *w, struct cal_record *record,
                        const struct cal_choice *choice)
{
    const struct cal_type *type = &choice->type;
    if (w->spelt != choice) {
        w->spelt = choice;
        w->text.size = 0;
        cal_type_write(type, &w->text);
        w->out->failed |= w->text.failed;
    }
    cal_pack_text(cal_record_key(record, "type"), cal_buffer_text(&w->text));
    cal_pack_array(cal_record_key(record, "scales"), type->n);
    for (size_t i = 0; i < type->n; i++)
        cal_pack_double(w->out, type->scales[i]);
    cal_pack_array(cal_record_key(record, "zero_points"), type->n);
    for (size_t i = 0; i < type->n; i++)
        cal_pack_int(w->out, type->zero_points[i]);
}

static void pack_type_fields(struct writer *w, struct cal_record *record,
                             const struct cal_choice *choice, double snr_db)
{
    const struct cal_type *type = &choice->type;
    if (type->n == 1 || w->detail == CAL_CHANNELS_LISTED) {
        pack_scales(w, record, choice);
    } else if (w->detail == CAL_CHANNELS_COUNTED) {
        cal_pack_int(cal_record_key(record, "n_scales"), (int64_t)type->n);
    } else {
        cal_pack_nil(cal_record_key(record, "type"));
        cal_pack_nil(cal_record_key(record, "scales"));
        cal_pack_nil(cal_record_key(record, "zero_points"));
    }
    cal_pack_string(cal_record_key(record, "scheme"), cal_scheme_name(choice->scheme));
    if (type->kind == CAL_TYPE_PER_AXIS)
        cal_pack_int(cal_record_key(record, "axis"), type->axis);
    else
        cal_pack_nil(cal_record_key(record, "axis"));
    if (type->kind == CAL_TYPE_SUB_CHANNEL)
        pack_blocks(record, type);
    pack_storage(record, type->storage);
    cal_pack_double(cal_record_key(record, "snr_db"), cal_tenths(snr_db));
}

static void pack_count(struct cal_record *record, const char *key, uint64_t count)
{
    if (count)
        cal_pack_int(cal_record_key(record, key), (int64_t)CAL_MIN(count, INT64_MAX));
}

static struct cal_record open_tensor(struct writer *w, uint32_t t)
{
    const struct cal_facts *facts = &w->solver->facts[t];
    const struct cal_choice *choice = cal_tensor_choice(w->solver, t);
    struct cal_record record = cal_record_open(w->out);
    if (choice)
        pack_type_fields(w, &record, choice, w->solver->anchors[t].snr_db);
    else
        pack_float_fields(&record);
    pack_range(cal_record_key(&record, "range"), facts->range);
    struct cal_nonfinite odd = cal_count_nonfinite(w->solver, t);
    pack_count(&record, "nan", odd.nan);
    pack_count(&record, "pos_inf", odd.pos_inf);
    pack_count(&record, "neg_inf", odd.neg_inf);
    if (cal_is_absorbed(w->solver, t))
        cal_pack_bool(cal_record_key(&record, "fused"), true);
    if (facts->barred)
        cal_pack_string(cal_record_key(&record, "reason"), facts->barred);
    return record;
}

static void pack_tensors(struct writer *w)
{
    cal_pack_map(w->out, w->graph->n_tensors);
    for (uint32_t t = 0; t < w->graph->n_tensors; t++) {
        cal_pack_text(w->out, cal_names_text(&w->graph->names, t));
        open_tensor(w, t);
    }
}

static struct cal_record open_op(const struct writer *w, uint32_t op)
{
    struct cal_record record = cal_record_open(w->out);
    cal_pack_text(cal_record_key(&record, "op"), cal_graph_op_name(w->graph, op));
    cal_pack_string(cal_record_key(&record, "output"),
                    cal_graph_name(w->graph, w->graph->ops[op].outputs[0]));
    return record;
}

static struct cal_record open_use(const struct writer *w, uint32_t use)
{
    struct cal_use operand = w->graph->uses[use];
    struct cal_record record = open_op(w, operand.op);
    cal_pack_int(cal_record_key(&record, "input"), use - w->graph->ops[operand.op].first_use);
    cal_pack_string(cal_record_key(&record, "tensor"), cal_graph_name(w->graph, operand.tensor));
    return record;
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

static void pack_rescales(const struct writer *w)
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
            struct cal_record record = open_use(w, use);
            cal_pack_string(cal_record_key(&record, "of"), !in_kernel     ? "edge"
                                                           : ratio.second ? "product"
                                                                          : "operand");
            pack_ratio(&record, ratio);
        }
    }
}

/* Packs nothing for a use that has its tensor's type. */
static void pack_use(struct writer *w, uint32_t use)
{
    const struct cal_choice *choice = cal_use_choice(w->solver, use);
    if (choice) {
        struct cal_record record = open_use(w, use);
        pack_type_fields(w, &record, choice, cal_use_anchor(w->solver, use)->snr_db);
    }
}

static void pack_uses(struct writer *w)
{
    size_t n = 0;
    for (uint32_t use = 0; use < w->graph->n_uses; use++)
        n += cal_use_choice(w->solver, use) != NULL;
    cal_pack_array(w->out, n);
    for (uint32_t use = 0; use < w->graph->n_uses; use++)
        pack_use(w, use);
}

static void pack_float_ops(const struct writer *w)
{
    const struct cal_plan *plans = w->solver->plans;
    size_t n = 0;
    for (uint32_t op = 0; op < w->graph->n_ops; op++)
        n += plans[op].state == CAL_OP_FLOAT;
    cal_pack_array(w->out, n);
    for (uint32_t op = 0; op < w->graph->n_ops; op++) {
        if (plans[op].state != CAL_OP_FLOAT)
            continue;
        struct cal_record record = open_op(w, op);
        cal_pack_string(cal_record_key(&record, "kind"), cal_graph_kind(w->graph, op));
        cal_pack_string(cal_record_key(&record, "reason"), cal_float_reason(&plans[op]));
    }
}

static bool is_widened(const struct cal_facts *facts)
{
    return facts->observed && facts->observed->widened;
}

static void pack_widened(const struct writer *w)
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
    struct writer w = {.solver = solver, .graph = solver->graph, .out = out, .detail = detail};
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

static void pack_own_uses(struct writer *w, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &w->graph->tensors[t];
    const uint32_t *readers = w->graph->readers + tensor->first_reader;
    size_t n = 0;
    for (uint32_t r = 0; r < tensor->n_readers; r++)
        n += cal_use_choice(w->solver, readers[r]) != NULL;
    cal_pack_array(w->out, n);
    for (uint32_t r = 0; r < tensor->n_readers; r++)
        pack_use(w, readers[r]);
}

/* The other tensors in the clusters of a tensor and of its uses. */
static void pack_tied(struct cal_solver *s, uint32_t t, struct cal_buffer *out)
{
    const struct cal_graph *graph = s->graph;
    const struct cal_graph_tensor *tensor = &graph->tensors[t];
    bool *own = CAL_NEW(&s->arena, bool, s->n_anchors);
    bool *tied = CAL_NEW(&s->arena, bool, graph->n_tensors);
    if (!own || !tied) {
        out->failed = true;
        return;
    }
    size_t n = 0;
    for (uint32_t r = 0; r <= tensor->n_readers; r++) {
        uint32_t anchor = r ? graph->n_tensors + graph->readers[tensor->first_reader + r - 1] : t;
        uint32_t cluster = s->anchors[anchor].cluster;
        if (cluster == CAL_NO_ID || own[cluster] || !s->anchors[anchor].choice)
            continue;
        own[cluster] = true;
        CAL_EACH_MEMBER (s, cluster, a) {
            uint32_t member = cal_anchor_tensor(s, a);
            n += member != t && !tied[member];
            tied[member] = member != t;
        }
    }
    cal_pack_array(out, n);
    for (uint32_t member = 0; member < graph->n_tensors; member++)
        if (tied[member])
            cal_pack_string(out, cal_graph_name(graph, member));
}

void cal_explanation_pack(struct cal_solver *solver, uint32_t tensor, struct cal_buffer *out)
{
    struct writer w = {.solver = solver, .graph = solver->graph, .out = out};
    struct cal_record record = open_tensor(&w, tensor);
    cal_pack_string(cal_record_key(&record, "tensor"), cal_graph_name(solver->graph, tensor));
    cal_record_key(&record, "uses");
    pack_own_uses(&w, tensor);
    pack_tied(solver, tensor, cal_record_key(&record, "tied"));
    w.text.size = 0;
    cal_explain(solver, tensor, &w.text);
    out->failed |= w.text.failed;
    /* A list, because a name may hold a line end itself. */
    size_t n = 0;
    for (size_t i = 0; i < w.text.size; i++)
        n += w.text.bytes[i] == '\0';
    cal_pack_array(cal_record_key(&record, "explanation"), n);
    for (const char *line = w.text.bytes; n-- > 0; line += strlen(line) + 1)
        cal_pack_string(out, line);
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
