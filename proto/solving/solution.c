#include "proto/solving/solution.h"

#include "proto/column.h"
#include "proto/solving/word.h"
#include "solver/base/words.h"
#include "solver/types/type.h"

struct packer {
    struct cal_buffer *out;
    bool brief;
    struct cal_buffer text;       /* of `spelt`, since neighbours often share a type */
    const struct cal_type *spelt; /* or NULL */
};

static double rounded(double share)
{
    return rint(share * 1e4) / 1e4;
}

static void pack_floats(struct cal_record *record, const char *key, const float *values, size_t n)
{
    if (values && n)
        cal_floats_pack(cal_record_key(record, key), values, n, CAL_ARRAYS);
}

static void pack_storage(struct cal_record *record, struct cal_storage storage, int container_bits)
{
    int64_t bounds[] = {(int64_t)cal_storage_least(storage),
                        (int64_t)cal_storage_greatest(storage)};
    cal_pack_string(cal_record_key(record, "storage"), cal_storage_name(storage).text);
    cal_pack_ints(cal_record_key(record, "bounds"), bounds, 2);
    if (container_bits)
        cal_pack_int(cal_record_key(record, "container_bits"), container_bits);
}

static void pack_strings(struct cal_buffer *out, struct cal_strings strings)
{
    cal_pack_array(out, strings.n);
    for (size_t i = 0; i < strings.n; i++)
        cal_pack_string(out, strings.items[i]);
}

void cal_axes_pack(struct cal_buffer *out, struct cal_axes axes)
{
    cal_pack_array(out, axes.n);
    for (int i = 0; i < axes.n; i++)
        cal_pack_int(out, axes.items[i]);
}

static void pack_scales(struct packer *p, struct cal_record *record, const struct cal_type *type)
{
    if (type && !(p->spelt && cal_type_equal(p->spelt, type))) {
        p->spelt = type;
        p->text.size = 0;
        cal_type_write(type, &p->text);
        p->out->failed |= p->text.failed;
    }
    cal_record_key(record, "type");
    if (type)
        cal_pack_text(p->out, cal_buffer_text(&p->text));
    else
        cal_pack_nil(p->out);
    size_t n = type ? type->n : 0;
    cal_pack_array(cal_record_key(record, "scales"), n);
    for (size_t i = 0; i < n; i++)
        cal_pack_double(p->out, type->scales[i]);
    cal_pack_ints(cal_record_key(record, "zero_points"), n ? type->zero_points : NULL, n);
}

static void pack_format(struct cal_record *record, const struct cal_entry *entry)
{
    cal_pack_string(cal_record_key(record, "format"), entry->format->name);
    if (entry->format->block)
        cal_pack_int(cal_record_key(record, "block_size"), entry->format->block);
    if (entry->format->global_scale)
        cal_pack_double(cal_record_key(record, "global_scale"), entry->global_scale);
}

static void pack_entry(struct packer *p, struct cal_record *record, const struct cal_entry *entry)
{
    const struct cal_type *type = entry->type;
    if (p->brief && type && type->n > 1)
        cal_pack_int(cal_record_key(record, "n_scales"), (int64_t)type->n);
    else
        pack_scales(p, record, type);
    if (type && entry->scheme != CAL_DYNAMIC_SCALE &&
        (type->kind == CAL_TYPE_PER_AXIS || type->kind == CAL_TYPE_ANY))
        cal_pack_int(cal_record_key(record, "axis"), type->axis);
    else
        cal_pack_nil(cal_record_key(record, "axis"));
    if (!type) {
        cal_pack_nil(cal_record_key(record, "scheme"));
        return;
    }
    cal_pack_string(cal_record_key(record, "scheme"), cal_scheme_name(entry->scheme));
    if (type->kind == CAL_TYPE_SUB_CHANNEL) {
        cal_pack_array(cal_record_key(record, "blocks"), type->n_blocks);
        for (size_t i = 0; i < type->n_blocks; i++)
            cal_pack_ints(p->out, (int64_t[]){type->blocks[i].axis, type->blocks[i].size}, 2);
        cal_pack_ints(cal_record_key(record, "scales_shape"), type->shape, (size_t)type->rank);
    }
    pack_storage(record, type->storage, entry->container_bits);
    if (entry->format)
        pack_format(record, entry);
    cal_pack_double(cal_record_key(record, "snr_db"), entry->snr_db);
    if (entry->noise_share > 5e-7)
        cal_pack_double(cal_record_key(record, "noise_share"),
                        rint(entry->noise_share * 1e6) / 1e6);
    if (entry->salience)
        cal_pack_text(cal_record_key(record, "salience"),
                      cal_word_at(CAL_SALIENCE_WORDS, (int)entry->salience));
    if (entry->rounding)
        cal_pack_text(cal_record_key(record, "rounding"),
                      cal_word_at(CAL_ROUNDING_WORDS, (int)entry->rounding));
    if (entry->pair_axes.n)
        cal_axes_pack(cal_record_key(record, "pair_axes"), entry->pair_axes);
    if (entry->rewritten)
        cal_pack_bool(cal_record_key(record, "rewritten"), true);
}

static void pack_count(struct cal_record *record, const char *key, uint64_t count)
{
    if (count)
        cal_pack_int(cal_record_key(record, key), (int64_t)CAL_MIN(count, INT64_MAX));
}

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

static struct cal_record open_tensor(struct packer *p, const struct cal_tensor_entry *tensor)
{
    struct cal_record record = cal_record_open(p->out);
    pack_entry(p, &record, &tensor->entry);
    pack_range(cal_record_key(&record, "range"), tensor->range);
    if (!cal_range_is_empty(tensor->observed))
        pack_range(cal_record_key(&record, "observed_range"), tensor->observed);
    pack_count(&record, "nan", tensor->nonfinite.nan);
    pack_count(&record, "pos_inf", tensor->nonfinite.pos_inf);
    pack_count(&record, "neg_inf", tensor->nonfinite.neg_inf);
    if (tensor->fused)
        cal_pack_bool(cal_record_key(&record, "fused"), true);
    if (tensor->reason)
        cal_pack_string(cal_record_key(&record, "reason"), tensor->reason);
    return record;
}

static struct cal_record open_place(struct cal_buffer *out, const struct cal_location *place)
{
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "op"), place->op);
    cal_pack_string(cal_record_key(&record, "output"), place->output);
    if (place->tensor) {
        cal_pack_int(cal_record_key(&record, "input"), place->input);
        cal_pack_string(cal_record_key(&record, "tensor"), place->tensor);
    }
    return record;
}

/* Those of one tensor, or all if it is NULL. */
static void pack_uses(struct packer *p, const struct cal_solution *solution, const char *tensor)
{
    struct cal_list list = cal_list_open(p->out);
    for (size_t i = 0; i < solution->n_uses; i++) {
        const struct cal_use_entry *use = &solution->uses[i];
        if (tensor && use->place.tensor != tensor)
            continue;
        struct cal_record record = open_place(cal_list_item(&list), &use->place);
        pack_entry(p, &record, &use->entry);
    }
}

static void pack_widened(const struct cal_solution *solution, struct cal_buffer *out)
{
    size_t n = 0;
    for (size_t t = 0; t < solution->n_tensors; t++)
        n += !cal_span_is_empty(solution->tensors[t].widened);
    cal_pack_map(out, n);
    for (size_t t = 0; t < solution->n_tensors; t++) {
        if (!cal_span_is_empty(solution->tensors[t].widened)) {
            cal_pack_string(out, solution->tensors[t].name);
            cal_pack_span(out, solution->tensors[t].widened);
        }
    }
}

static void pack_rewrite(const struct cal_rewrite_entry *rewrite, bool brief,
                         struct cal_buffer *out)
{
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "tensor"), rewrite->tensor);
    cal_pack_int(cal_record_key(&record, "axis"), rewrite->axis);
    pack_strings(cal_record_key(&record, "layers"), rewrite->layers);
    pack_floats(&record, "scales", rewrite->scales, brief ? 0 : rewrite->n);
    pack_floats(&record, "shifts", rewrite->shifts, brief ? 0 : rewrite->n);
    cal_pack_array(cal_record_key(&record, "float_channels"), rewrite->n_float);
    for (size_t i = 0; i < rewrite->n_float; i++)
        cal_pack_int(out, rewrite->float_channels[i]);
    cal_pack_array(cal_record_key(&record, "folds"), rewrite->n_folds);
    for (size_t i = 0; i < rewrite->n_folds; i++)
        open_place(out, &rewrite->folds[i]);
    pack_strings(cal_record_key(&record, "through"), rewrite->through);
}

static void pack_layer(const struct cal_layer_entry *layer, struct cal_buffer *out)
{
    struct cal_record record = open_place(out, &layer->place);
    cal_pack_int(cal_record_key(&record, "channel_axis"), layer->channel_axis);
    cal_pack_int(cal_record_key(&record, "out_axis"), layer->out_axis);
    cal_pack_int(cal_record_key(&record, "in_axis"), layer->in_axis);
    cal_pack_int(cal_record_key(&record, "groups"), layer->groups);
    pack_floats(&record, "means", layer->means, layer->n_means);
    if (layer->accumulator_bits)
        cal_pack_int(cal_record_key(&record, "accumulator_bits"), layer->accumulator_bits);
    if (layer->dynamic)
        cal_pack_bool(cal_record_key(&record, "dynamic"), true);
    if (cal_storage_bits(layer->bias)) {
        struct cal_record bias = cal_record_open(cal_record_key(&record, "bias"));
        pack_storage(&bias, layer->bias, layer->container_bits);
    }
}

void cal_prediction_pack(const struct cal_prediction *predicted, struct cal_buffer *out)
{
    struct cal_record record = cal_record_open(out);
    cal_pack_double(cal_record_key(&record, "snr_db"), predicted->snr_db);
    if (predicted->correction_db != 0)
        cal_pack_double(cal_record_key(&record, "uncorrected_snr_db"),
                        cal_tenths(predicted->snr_db + predicted->correction_db));
    cal_record_key(&record, "goal_db");
    if (isfinite(predicted->goal_db))
        cal_pack_double(out, predicted->goal_db);
    else
        cal_pack_nil(out);
    cal_pack_string(cal_record_key(&record, "gains"),
                    predicted->measured ? "measured" : "estimated");
    cal_pack_double(cal_record_key(&record, "integer_share"), rounded(predicted->integer_share));
    cal_pack_double(cal_record_key(&record, "time"), rounded(predicted->time));
    if (predicted->bits_per_weight)
        cal_pack_double(cal_record_key(&record, "bits_per_weight"),
                        rounded(predicted->bits_per_weight));
    /* A graph's shapes may claim any size. */
    if (predicted->float_bytes > 0 && predicted->float_bytes + predicted->bytes < 0x1p62) {
        cal_pack_int(cal_record_key(&record, "bytes"), (int64_t)ceil(predicted->bytes));
        cal_pack_int(cal_record_key(&record, "float_bytes"), (int64_t)predicted->float_bytes);
    }
}

void cal_solution_pack(const struct cal_solution *solution, bool brief, struct cal_buffer *out)
{
    struct packer p = {.out = out, .brief = brief};
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "target"), solution->target);
    cal_pack_string(cal_record_key(&record, "method"), solution->method);
    cal_pack_string(cal_record_key(&record, "graph"), solution->graph);
    cal_pack_span(cal_record_key(&record, "steps"), solution->steps);
    pack_widened(solution, cal_record_key(&record, "widened"));
    cal_pack_map(cal_record_key(&record, "tensors"), solution->n_tensors);
    for (size_t t = 0; t < solution->n_tensors; t++) {
        cal_pack_string(out, solution->tensors[t].name);
        open_tensor(&p, &solution->tensors[t]);
    }
    cal_record_key(&record, "uses");
    pack_uses(&p, solution, NULL);
    cal_pack_array(cal_record_key(&record, "float_ops"), solution->n_float_ops);
    for (size_t i = 0; i < solution->n_float_ops; i++) {
        struct cal_record op = open_place(out, &solution->float_ops[i].place);
        cal_pack_string(cal_record_key(&op, "kind"), solution->float_ops[i].kind);
        cal_pack_string(cal_record_key(&op, "reason"), solution->float_ops[i].reason);
    }
    cal_pack_array(cal_record_key(&record, "rewrites"), solution->n_rewrites);
    for (size_t i = 0; i < solution->n_rewrites; i++)
        pack_rewrite(&solution->rewrites[i], brief, out);
    if (!brief)
        cal_pack_array(cal_record_key(&record, "layers"), solution->n_layers);
    for (size_t i = 0; !brief && i < solution->n_layers; i++)
        pack_layer(&solution->layers[i], out);
    if (!isnan(solution->predicted.snr_db))
        cal_prediction_pack(&solution->predicted, cal_record_key(&record, "predicted"));
    if (solution->widens_halves)
        cal_pack_bool(cal_record_key(&record, "widens_halves"), true);
    if (solution->plain_qdq)
        cal_pack_bool(cal_record_key(&record, "plain_qdq"), true);
    if (solution->rescales)
        cal_pack_array(cal_record_key(&record, "rescales"), solution->n_rescales);
    for (size_t i = 0; solution->rescales && i < solution->n_rescales; i++) {
        const struct cal_rescale_entry *rescale = &solution->rescales[i];
        struct cal_record use = open_place(out, &rescale->place);
        cal_pack_string(cal_record_key(&use, "of"), rescale->of);
        cal_pack_ints(cal_record_key(&use, "multipliers"), rescale->multipliers, rescale->n);
        cal_pack_ints(cal_record_key(&use, "shifts"), rescale->shifts, rescale->n);
    }
    cal_buffer_fini(&p.text);
}

void cal_explanation_pack(const struct cal_solution *solution, uint32_t tensor,
                          struct cal_buffer *out)
{
    struct packer p = {.out = out};
    struct cal_record record = open_tensor(&p, &solution->tensors[tensor]);
    cal_pack_string(cal_record_key(&record, "tensor"), solution->tensors[tensor].name);
    cal_record_key(&record, "uses");
    pack_uses(&p, solution, solution->tensors[tensor].name);
    pack_strings(cal_record_key(&record, "tied"), solution->tied);
    /* A list, because a name may hold a line end itself. */
    pack_strings(cal_record_key(&record, "explanation"), solution->explanation);
    cal_buffer_fini(&p.text);
}

void cal_faults_pack(const struct cal_solution *solution, struct cal_buffer *out)
{
    cal_pack_array(out, solution->faults.n);
    for (size_t i = 0; i < solution->faults.n; i++) {
        struct cal_record record = cal_record_open(out);
        cal_pack_string(cal_record_key(&record, "tensor"), solution->faulty.items[i]);
        cal_pack_string(cal_record_key(&record, "cause"), solution->faults.items[i]);
    }
}
