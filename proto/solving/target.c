#include "proto/solving/target.h"

#include <inttypes.h>

#include "proto/read.h"
#include "proto/solving/rules.h"
#include "proto/solving/usable_type.h"
#include "proto/solving/word.h"

static int read_candidate(const msgpack_object *map, bool for_weights, struct cal_candidate *out,
                          struct cal_error *err)
{
    struct cal_word scheme = {for_weights ? CAL_SCHEME_WORDS : "per-layer per-axis", CAL_PER_LAYER};
    int64_t accumulator_bits = 0;
    out->symmetric = for_weights;
    const struct cal_field fields[] = {
        {"storage", cal_read_storage, &out->storage, CAL_REQUIRED},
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
    out->accumulator_bits = accumulator_bits                     ? (int)accumulator_bits
                            : cal_storage_bits(out->storage) > 8 ? 64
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

/* Leaves `out` as it is without a list. */
static int read_formats(const msgpack_object *list, const char *key, struct cal_arena *arena,
                        const char **out, struct cal_error *err)
{
    msgpack_object_array items;
    if (!list)
        return 0;
    if (cal_read_array(list, &items, NULL) || !items.size || items.size > CAL_MAX_CANDIDATES)
        return CAL_FAIL(err, CAL_EINVALID, "%s: give a list of 1 to %d formats", key,
                        CAL_MAX_CANDIDATES);
    *out = "";
    for (uint32_t i = 0; i < items.size; i++) {
        struct cal_text name;
        const struct cal_format *format = NULL;
        if (cal_read_name(&items.ptr[i], &name, err) || cal_format_find(name, &format, err))
            return CAL_FAIL_AT(err, CAL_EINVALID, "%s", key);
        *out = cal_arena_printf(arena, "%s %s", *out, format->name);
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
    const msgpack_object *formats = NULL, *mixes = NULL;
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
        {"formats", cal_read_any, &formats, CAL_OPTIONAL},
        {"mixes", cal_read_any, &mixes, CAL_OPTIONAL},
        {"bias", cal_read_storage, &out->bias, CAL_OPTIONAL},
        {"floor_db", cal_read_floor, &out->floor_db, CAL_OPTIONAL},
        {"requantize", cal_read_bool, &out->requantizes, CAL_OPTIONAL},
        {"one_width", cal_read_bool, &out->one_width, CAL_OPTIONAL},
        {"wide_biases", cal_read_bool, &out->wide_biases, CAL_OPTIONAL},
        {"integer_only", cal_read_bool, &out->integer_only, CAL_OPTIONAL},
        {"avx2_safe", cal_read_bool, &out->avx2_safe, CAL_OPTIONAL},
        {"goal_db", cal_read_floor, &out->goal_db, CAL_OPTIONAL},
        {"rewrites", cal_read_bool, &out->rewrites, CAL_OPTIONAL},
        {"widens_halves", cal_read_bool, &out->widens_halves, CAL_OPTIONAL},
        {"plain_qdq", cal_read_bool, &out->plain_qdq, CAL_OPTIONAL},
        {"embeddings", cal_read_bool, &out->embeddings, CAL_OPTIONAL},
        {"rules", cal_read_array, &rules, CAL_OPTIONAL},
    };
    rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    out->name = cal_arena_printf(arena, "%.*s", CAL_TEXT_ARG(name));
    if (!rc)
        rc = read_candidates(activations, false, arena, &out->activations, err);
    if (!rc)
        rc = read_candidates(weights, true, arena, &out->weights, err);
    if (!rc && (base->formats ? activations || weights : formats || mixes))
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "formats and mixes go with a base that has them, such as w4a16, and "
                      "activations and weights with any other");
    if (!rc)
        rc = read_formats(formats, "formats", arena, &out->formats, err);
    if (!rc)
        rc = read_formats(mixes, "mixes", arena, &out->mixes, err);
    if (!rc && !out->activations.n && !out->weights.n && !out->formats)
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "it has no candidates; give a base, activations or weights");
    if (!rc && !cal_storage_is_signed(out->bias))
        rc = CAL_FAIL(err, CAL_EINVALID, "bias: the storage must be signed");
    return rc ? rc : cal_rules_read(rules, arena, out, err);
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
