#include "proto/solving/rules.h"

#include "proto/solving/usable_type.h"
#include "proto/solving/word.h"
#include "solver/base/buffer.h"
#include "solver/base/words.h"
#include <inttypes.h>

enum { MAX_OP_NAMES = 4096 }; /* in one table; each kind of op in a graph is looked up among them */

/* Joins a list of names, as a rule holds them. */
static int join_names(msgpack_object_array names, struct cal_arena *arena, const char **out,
                      struct cal_error *err)
{
    struct cal_buffer joined = {0};
    int rc = 0;
    for (uint32_t i = 0; i < names.size && !rc; i++) {
        struct cal_text name = {0};
        rc = cal_read_name(&names.ptr[i], &name, err);
        if (!rc && memchr(name.bytes, ' ', name.size))
            rc = CAL_FAIL(err, CAL_EINVALID, "\"%.*s\" has a space; give each name as one item",
                          CAL_TEXT_ARG(name));
        if (!rc)
            cal_buffer_printf(&joined, "%.*s ", CAL_TEXT_ARG(name));
    }
    const char *string = cal_buffer_string(&joined);
    *out = string ? cal_arena_printf(arena, "%s", string) : NULL;
    cal_buffer_fini(&joined);
    return !rc && (!*out || arena->failed) ? CAL_FAIL_NOMEM(err) : rc;
}

static int read_inputs(const msgpack_object *value, void *out, struct cal_error *err)
{
    enum cal_operand *inputs = out;
    msgpack_object_array roles;
    if (cal_read_array(value, &roles, err))
        return CAL_EINVALID;
    if (roles.size > CAL_RULE_OPERANDS)
        return CAL_FAIL(err, CAL_EINVALID, "give at most 3; the third stands for all further ones");
    for (uint32_t i = 0; i < CAL_RULE_OPERANDS; i++) {
        struct cal_word role = {"other data weight bias divisor slope", CAL_OPERAND_OTHER};
        if (i < roles.size && cal_read_word(&roles.ptr[i], &role, err))
            return CAL_EINVALID;
        inputs[i] = (enum cal_operand)role.index;
        if (inputs[i] == CAL_OPERAND_BIAS &&
            (i != 2 || inputs[0] != CAL_OPERAND_DATA || inputs[1] != CAL_OPERAND_WEIGHT))
            return CAL_FAIL(err, CAL_EINVALID, "a bias must come third, after data and a weight");
    }
    return 0;
}

static int read_fixed(msgpack_object_array types, struct cal_arena *arena, struct cal_rule *rule,
                      struct cal_error *err)
{
    if (types.size > CAL_RULE_FIXED)
        return CAL_FAIL(err, CAL_ELIMIT, "give at most %d types", CAL_RULE_FIXED);
    if (types.size &&
        (rule->tied || rule->result != CAL_RESULT_QUANTIZED || rule->effect != CAL_EFFECT_COMPUTES))
        return CAL_FAIL(err, CAL_EINVALID, "it does not go with `tied`, `effect` or `result`");
    for (uint32_t i = 0; i < types.size; i++) {
        struct cal_text text;
        struct cal_type type;
        int rc = cal_read_text(&types.ptr[i], &text, err);
        if (rc || (rc = cal_usable_type_read(text, arena, &type, err)))
            return rc;
        if (type.kind != CAL_TYPE_PER_LAYER)
            return CAL_FAIL(err, CAL_EINVALID, "a fixed result needs one scale and zero point");
        rule->fixed[i] = (struct cal_fixed){type.storage, {type.scales[0], type.zero_points[0]}};
    }
    return 0;
}

static int read_kernels(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_kernel *kernels = out;
    msgpack_object_array items;
    if (cal_read_array(value, &items, err))
        return CAL_EINVALID;
    if (!items.size || items.size > CAL_RULE_KERNELS)
        return CAL_FAIL(err, CAL_EINVALID, "give 1 to %d kernels", CAL_RULE_KERNELS);
    for (uint32_t i = 0; i < items.size; i++) {
        struct cal_kernel *kernel = &kernels[i];
        int64_t bits = 0;
        kernel->scale_limit = INFINITY;
        const struct cal_field fields[] = {
            {"bits", cal_read_natural, &bits, CAL_REQUIRED},
            {"least_scale", cal_read_real, &kernel->least_scale, CAL_OPTIONAL},
            {"scale_limit", cal_read_real, &kernel->scale_limit, CAL_OPTIONAL},
        };
        int rc = cal_read_fields(&items.ptr[i], fields, CAL_COUNT(fields), err);
        if (rc)
            return rc;
        if (bits < 1 || bits > 32 || !(kernel->least_scale < kernel->scale_limit))
            return CAL_FAIL(err, CAL_EINVALID,
                            "a kernel has 1 to 32 bits, and a least_scale under its scale_limit");
        kernel->bits = (int)bits;
    }
    return 0;
}

static int read_channels(const msgpack_object *map, struct cal_arena *arena,
                         struct cal_channel_rule *out, struct cal_error *err)
{
    int64_t axis = 0, rank = 0;
    struct cal_text flipped_by = {0};
    const struct cal_field fields[] = {
        {"axis", cal_read_natural, &axis, CAL_REQUIRED},
        {"rank", cal_read_natural, &rank, CAL_OPTIONAL},
        {"flipped_by", cal_read_name, &flipped_by, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    if (rank > CAL_MAX_RANK || axis >= (flipped_by.size ? 2 : rank ? rank : CAL_MAX_RANK))
        return CAL_FAIL(err, CAL_EINVALID, "the weight has no axis %" PRId64, axis);
    *out = (struct cal_channel_rule){
        (int)axis, (int)rank,
        flipped_by.size ? cal_arena_printf(arena, "%.*s", CAL_TEXT_ARG(flipped_by)) : NULL};
    return 0;
}

static int read_rule(const msgpack_object *map, struct cal_arena *arena, struct cal_rule *rule,
                     size_t *n_names, struct cal_error *err)
{
    msgpack_object_array ops = {0}, fixed = {0}, unit_attributes = {0};
    const msgpack_object *channels = NULL;
    struct cal_word result = {"quantized optional integer", 0};
    struct cal_word effect = {"computes moves joins reshapes transposes rectifies clips", 0};
    struct cal_word placement = {"always between early beside never", 0};
    struct cal_word rescale = {"none each product quotient sloped", 0};
    for (int i = 0; i < CAL_RULE_OPERANDS; i++)
        rule->inputs[i] = CAL_OPERAND_DATA;
    const struct cal_field fields[] = {
        {"ops", cal_read_array, &ops, CAL_REQUIRED},
        {"inputs", read_inputs, rule->inputs, CAL_OPTIONAL},
        {"result", cal_read_word, &result, CAL_OPTIONAL},
        {"all_results", cal_read_bool, &rule->all_results, CAL_OPTIONAL},
        {"tied", cal_read_bool, &rule->tied, CAL_OPTIONAL},
        {"fixed", cal_read_array, &fixed, CAL_OPTIONAL},
        {"kernels", read_kernels, rule->kernels, CAL_OPTIONAL},
        {"effect", cal_read_word, &effect, CAL_OPTIONAL},
        {"placement", cal_read_word, &placement, CAL_OPTIONAL},
        {"channels", cal_read_any, &channels, CAL_OPTIONAL},
        {"rescale", cal_read_word, &rescale, CAL_OPTIONAL},
        {"reads_logits", cal_read_bool, &rule->reads_logits, CAL_OPTIONAL},
        {"float_attention", cal_read_bool, &rule->float_attention, CAL_OPTIONAL},
        {"float_patches", cal_read_bool, &rule->float_patches, CAL_OPTIONAL},
        {"own_matrix", cal_read_bool, &rule->own_matrix, CAL_OPTIONAL},
        {"dynamic", cal_read_bool, &rule->dynamic, CAL_OPTIONAL},
        {"unit_attributes", cal_read_array, &unit_attributes, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    rule->result = (enum cal_result)result.index;
    rule->effect = (enum cal_effect)effect.index;
    rule->placement = (enum cal_placement)placement.index;
    rule->rescale = (enum cal_rescale)rescale.index;
    if ((*n_names += ops.size + unit_attributes.size) > MAX_OP_NAMES)
        return CAL_FAIL(err, CAL_ELIMIT, "a table may hold %d names", MAX_OP_NAMES);
    if (rule->effect >= CAL_EFFECT_TRANSPOSES && rule->inputs[0] != CAL_OPERAND_DATA)
        return CAL_FAIL(err, CAL_EINVALID, "that effect needs data as the first input");
    if (rule->effect >= CAL_EFFECT_TRANSPOSES)
        rule->inputs[1] = rule->inputs[2] = CAL_OPERAND_OTHER;
    if ((rc = join_names(ops, arena, &rule->ops, err)))
        return CAL_FAIL_AT(err, rc, "ops");
    if ((rc = join_names(unit_attributes, arena, &rule->unit_attributes, err)))
        return CAL_FAIL_AT(err, rc, "unit_attributes");
    if ((rc = read_fixed(fixed, arena, rule, err)))
        return CAL_FAIL_AT(err, rc, "fixed");
    rc = channels ? read_channels(channels, arena, &rule->channels, err) : 0;
    return rc ? CAL_FAIL_AT(err, rc, "channels") : 0;
}

int cal_rules_read(msgpack_object_array list, struct cal_arena *arena, struct cal_target *out,
                   struct cal_error *err)
{
    if (list.size > MAX_OP_NAMES)
        return CAL_FAIL(err, CAL_ELIMIT, "a table may hold %d rules", MAX_OP_NAMES);
    struct cal_rule *rules = CAL_NEW(arena, struct cal_rule, list.size);
    if (!rules)
        return CAL_FAIL_NOMEM(err);
    size_t n_names = 0;
    out->rules = rules;
    for (out->n_rules = 0; out->n_rules < list.size; out->n_rules++) {
        struct cal_rule *rule = &rules[out->n_rules];
        int rc = read_rule(&list.ptr[out->n_rules], arena, rule, &n_names, err);
        const struct cal_target earlier = {.rules = rules, .n_rules = out->n_rules};
        const char *ops = rc ? NULL : rule->ops;
        for (struct cal_text op = cal_next_word(&ops); op.size && !rc; op = cal_next_word(&ops))
            if (cal_target_rule(&earlier, op))
                rc = CAL_FAIL(err, CAL_EINVALID, "%.*s has a rule already", CAL_TEXT_ARG(op));
        if (rc)
            return CAL_FAIL_AT(err, rc, "rule %zu", out->n_rules);
    }
    return 0;
}
