#include "proto/target.h"

#include <float.h>
#include <inttypes.h>

#include "proto/read.h"
#include "solver/types/type.h"

enum { MAX_OP_NAMES = 4096 }; /* in one table; each kind of op in a graph is looked up among them */

int cal_read_word(const msgpack_object *value, void *word, struct cal_error *err)
{
    struct cal_word *out = word;
    struct cal_text given;
    int rc = cal_read_name(value, &given, err);
    if (rc)
        return rc;
    const char *words = out->words;
    int index = 0;
    for (struct cal_text next = cal_next_word(&words); next.size; next = cal_next_word(&words)) {
        if (cal_text_equal(next, given)) {
            out->index = index;
            return 0;
        }
        index++;
    }
    return CAL_FAIL(err, CAL_EINVALID, "\"%.*s\" is not one of: %s", CAL_TEXT_ARG(given),
                    out->words);
}

static int check_usable(const struct cal_type *type, struct cal_error *err)
{
    struct cal_storage storage = type->storage;
    if (type->kind == CAL_TYPE_ANY && storage.is_signed && !(storage.min < 0 && storage.max > 0))
        return CAL_FAIL(err, CAL_EINVALID, "signed storage must have codes on both sides of 0");
    if (type->expressed > CAL_FLOAT_F64)
        return CAL_FAIL(err, CAL_EINVALID, "no tensor is %s; use f32, f16, bf16 or f64",
                        cal_float_name(type->expressed));
    for (size_t i = 0; i < type->n; i++) {

        if (!(type->scales[i] >= FLT_MIN && type->scales[i] <= 0x1p126))
            return CAL_FAIL(err, CAL_EINVALID,
                            "the scale %g or its reciprocal is not a normal float32",
                            type->scales[i]);
    }
    return cal_type_verify_zero_points(type, err);
}

static const void *copy(struct cal_arena *arena, const void *items, size_t n, size_t item_size)
{
    void *room = cal_arena_alloc(arena, n, item_size);
    return room && n ? memcpy(room, items, n * item_size) : NULL;
}

int cal_usable_type_read(struct cal_text text, struct cal_arena *arena, struct cal_type *out,
                         struct cal_error *err)
{
    struct cal_type *type = NULL;
    int rc = cal_type_parse(text.bytes, text.size, &type, err);
    if (rc)
        return rc;
    *out = *type;
    out->scales = copy(arena, type->scales, type->n, sizeof *type->scales);
    out->zero_points = copy(arena, type->zero_points, type->n, sizeof *type->zero_points);
    out->shape = copy(arena, type->shape, (size_t)type->rank, sizeof *type->shape);
    out->blocks = copy(arena, type->blocks, type->n_blocks, sizeof *type->blocks);
    rc = arena->failed ? CAL_FAIL_NOMEM(err) : check_usable(type, err);
    cal_type_free(type);
    return rc;
}

/* A storage as it stands in a type, such as i8<-127:127>. */
static int read_storage(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_text text;
    int rc = cal_read_name(value, &text, err);
    if (rc)
        return rc;
    struct cal_arena arena = {0};
    struct cal_type type;
    const char *any = cal_arena_printf(&arena, "!quant.any<%.*s>", CAL_TEXT_ARG(text));
    rc = arena.failed ? CAL_FAIL_NOMEM(err)
                      : cal_usable_type_read(cal_text_of(any), &arena, &type, err);
    if (rc)
        cal_error_prefix(err, "in %s", any);
    else
        *(struct cal_storage *)out = type.storage;
    cal_arena_fini(&arena);
    return rc;
}

static int read_candidate(const msgpack_object *map, bool for_weights, struct cal_candidate *out,
                          struct cal_error *err)
{
    struct cal_word scheme = {for_weights ? CAL_SCHEME_WORDS : "per-layer per-axis", CAL_PER_LAYER};
    int64_t accumulator_bits = 0;
    out->symmetric = for_weights;
    const struct cal_field fields[] = {
        {"storage", read_storage, &out->storage, CAL_REQUIRED},
        {"scheme", cal_read_word, &scheme, CAL_OPTIONAL},
        {"symmetric", cal_read_bool, &out->symmetric, CAL_OPTIONAL},
        {"power_of_two", cal_read_bool, &out->power_of_two, CAL_OPTIONAL},
        for_weights
            ? (struct cal_field){"block_size", cal_read_natural, &out->block_size, 0}
            : (struct cal_field){"accumulator_bits", cal_read_natural, &accumulator_bits, 0},
    };
    int rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    out->scheme = (enum cal_scheme)scheme.index;
    if ((out->scheme == CAL_SUB_CHANNEL) != (out->block_size > 0) || out->block_size > INT32_MAX)
        return CAL_FAIL(
            err, CAL_EINVALID,
            "a block_size, from 1 to 2^31 - 1, goes with sub-channel and no other scheme");
    if (accumulator_bits && (accumulator_bits < 16 || accumulator_bits > 64))
        return CAL_FAIL(err, CAL_EINVALID, "accumulator_bits is %" PRId64 "; use 16 to 64",
                        accumulator_bits);
    out->accumulator_bits = accumulator_bits        ? (int)accumulator_bits
                            : out->storage.bits > 8 ? 64
                                                    : 32;
    return 0;
}

static int read_candidates(const msgpack_object *list, bool for_weights, struct cal_arena *arena,
                           struct cal_candidates *out, struct cal_error *err)
{
    const char *key = for_weights ? "weights" : "activations";
    msgpack_object_array items;
    if (!list)
        return 0;
    if (cal_read_array(list, &items, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "%s", key);
    if (items.size > CAL_MAX_CANDIDATES)
        return CAL_FAIL(err, CAL_ELIMIT, "%s: there are %" PRIu32 " candidates; the limit is %d",
                        key, items.size, CAL_MAX_CANDIDATES);
    struct cal_candidate *candidates = CAL_NEW(arena, struct cal_candidate, items.size);
    if (!candidates)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < items.size; i++) {
        int rc = read_candidate(&items.ptr[i], for_weights, &candidates[i], err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "%s: candidate %" PRIu32, key, i);
    }
    *out = (struct cal_candidates){candidates, items.size};
    return 0;
}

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
        struct cal_word role = {"other data weight bias divisor", CAL_OPERAND_OTHER};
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

static int read_channels(const msgpack_object *map, struct cal_arena *arena,
                         struct cal_channels *out, struct cal_error *err)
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
    *out = (struct cal_channels){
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
    struct cal_word rescale = {"none each product", 0};
    for (int i = 0; i < CAL_RULE_OPERANDS; i++)
        rule->inputs[i] = CAL_OPERAND_DATA;
    const struct cal_field fields[] = {
        {"ops", cal_read_array, &ops, CAL_REQUIRED},
        {"inputs", read_inputs, rule->inputs, CAL_OPTIONAL},
        {"result", cal_read_word, &result, CAL_OPTIONAL},
        {"all_results", cal_read_bool, &rule->all_results, CAL_OPTIONAL},
        {"tied", cal_read_bool, &rule->tied, CAL_OPTIONAL},
        {"fixed", cal_read_array, &fixed, CAL_OPTIONAL},
        {"effect", cal_read_word, &effect, CAL_OPTIONAL},
        {"placement", cal_read_word, &placement, CAL_OPTIONAL},
        {"channels", cal_read_any, &channels, CAL_OPTIONAL},
        {"rescale", cal_read_word, &rescale, CAL_OPTIONAL},
        {"reads_logits", cal_read_bool, &rule->reads_logits, CAL_OPTIONAL},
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

static int read_rules(msgpack_object_array list, struct cal_arena *arena, struct cal_target *out,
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

static int find_builtin(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_text name;
    int rc = cal_read_name(value, &name, err);
    return rc ? rc : cal_target_find(name, out, err);
}

static int read_table(const msgpack_object *map, struct cal_arena *arena, struct cal_target *out,
                      struct cal_error *err)
{
    const struct cal_target *base = &cal_float_target;
    const msgpack_object *named = cal_map_find(map, "base"), *activations = NULL, *weights = NULL;
    int rc = named ? find_builtin(named, &base, err) : 0;
    if (rc)
        return CAL_FAIL_AT(err, rc, "base");
    *out = *base;
    out->base = base;
    struct cal_text name = cal_text_of("custom");
    msgpack_object_array rules = {0};
    const struct cal_field fields[] = {
        {"name", cal_read_name, &name, CAL_OPTIONAL},
        {"base", cal_read_any, &named, CAL_OPTIONAL},
        {"activations", cal_read_any, &activations, CAL_OPTIONAL},
        {"weights", cal_read_any, &weights, CAL_OPTIONAL},
        {"bias", read_storage, &out->bias, CAL_OPTIONAL},
        {"floor_db", cal_read_floor, &out->floor_db, CAL_OPTIONAL},
        {"requantize", cal_read_bool, &out->requantizes, CAL_OPTIONAL},
        {"one_width", cal_read_bool, &out->one_width, CAL_OPTIONAL},
        {"integer_only", cal_read_bool, &out->integer_only, CAL_OPTIONAL},
        {"rules", cal_read_array, &rules, CAL_OPTIONAL},
    };
    rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    out->name = cal_arena_printf(arena, "%.*s", CAL_TEXT_ARG(name));
    if (!rc)
        rc = read_candidates(activations, false, arena, &out->activations, err);
    if (!rc)
        rc = read_candidates(weights, true, arena, &out->weights, err);
    if (!rc && !out->activations.n && !out->weights.n)
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "it has no candidates; give a base, activations or weights");
    if (!rc && !out->bias.is_signed)
        rc = CAL_FAIL(err, CAL_EINVALID, "bias: the storage must be signed");
    return rc ? rc : read_rules(rules, arena, out, err);
}

int cal_read_floor(const msgpack_object *value, void *out, struct cal_error *err)
{
    double db = 0;
    if (cal_read_real(value, &db, NULL) || !(db <= 150))
        return cal_read_mismatch(value, "a number of dB up to 150", err);
    *(double *)out = db;
    return 0;
}

int cal_target_read(const msgpack_object *value, struct cal_arena *arena, struct cal_target *out,
                    struct cal_error *err)
{
    const struct cal_target *builtin = NULL;
    if (value->type == MSGPACK_OBJECT_MAP) {
        int rc = read_table(value, arena, out, err);
        return !rc && arena->failed ? CAL_FAIL_NOMEM(err) : rc;
    }
    int rc = find_builtin(value, &builtin, err);
    if (!rc)
        *out = *builtin;
    return rc;
}
