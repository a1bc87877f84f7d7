#include "proto/solving/entry.h"

#include "solver/base/array.h"
#include "solver/solve/facts/tensors.h"
#include "solver/solve/parts/selected.h"
#include "solver/solve/parts/wording.h"
#include "solver/types/type.h"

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

static void pack_scales(struct cal_entries *w, struct cal_record *record,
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

static void pack_type_fields(struct cal_entries *w, struct cal_record *record,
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

struct cal_record cal_entries_open_tensor(struct cal_entries *w, uint32_t t)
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

struct cal_record cal_entries_open_op(const struct cal_entries *w, uint32_t op)
{
    struct cal_record record = cal_record_open(w->out);
    cal_pack_text(cal_record_key(&record, "op"), cal_graph_op_name(w->graph, op));
    cal_pack_string(cal_record_key(&record, "output"),
                    cal_graph_name(w->graph, w->graph->ops[op].outputs[0]));
    return record;
}

struct cal_record cal_entries_open_use(const struct cal_entries *w, uint32_t use)
{
    struct cal_use operand = w->graph->uses[use];
    struct cal_record record = cal_entries_open_op(w, operand.op);
    cal_pack_int(cal_record_key(&record, "input"), use - w->graph->ops[operand.op].first_use);
    cal_pack_string(cal_record_key(&record, "tensor"), cal_graph_name(w->graph, operand.tensor));
    return record;
}

void cal_entries_pack_use(struct cal_entries *w, uint32_t use)
{
    const struct cal_choice *choice = cal_use_choice(w->solver, use);
    if (choice) {
        struct cal_record record = cal_entries_open_use(w, use);
        pack_type_fields(w, &record, choice, cal_use_anchor(w->solver, use)->snr_db);
    }
}
