#include "proto/solving/override.h"

#include <inttypes.h>

#include "proto/read.h"
#include "proto/solving/usable_type.h"
#include "proto/solving/word.h"

/* A solution gives a tensor in float a type of nil, so an override may too. */
static bool has_nil_type(const msgpack_object *map)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        struct cal_text key;
        if (!cal_read_text(&map->via.map.ptr[i].key, &key, NULL) && cal_text_is(key, "type"))
            return map->via.map.ptr[i].val.type == MSGPACK_OBJECT_NIL;
    }
    return false;
}

static int read_type(struct cal_text text, struct cal_arena *arena, struct cal_override *out,
                     struct cal_error *err)
{
    if (cal_text_is(text, "float")) {
        out->in_float = true;
        return 0;
    }
    struct cal_type *type = CAL_NEW(arena, struct cal_type, 1);
    int rc = type ? cal_usable_type_read(text, arena, type, err) : CAL_FAIL_NOMEM(err);
    if (rc)
        return rc;
    if (type->kind != CAL_TYPE_CALIBRATED) {
        out->type = type;
        return 0;
    }
    if (!cal_range_is_empty(out->range))
        return CAL_FAIL(err, CAL_EINVALID, "it gives a range, and so does the key \"range\"");
    return cal_range_make(type->min, type->max, &out->range, err);
}

static int check_parts(const struct cal_override *o, struct cal_error *err)
{
    bool ranged = !cal_range_is_empty(o->range),
         shaped = ranged || o->range_of.size || o->has_scheme;
    const char *why = NULL;
    if (!o->match.size == !o->op.size)
        why = "give one of \"match\", for tensors, and \"op\"";
    else if (o->op.size && !o->in_float)
        why = "an op can only be left in float, by \"type\": \"float\"";
    else if (!o->in_float && !o->type && !shaped && !o->same_as.size)
        why = "it forces nothing; give a type, range, range_of, scheme or same_as";
    else if (shaped && (o->in_float || (o->type && o->type->kind != CAL_TYPE_ANY)))
        why = "a whole type, or float, leaves no range or scheme to force";
    else if (o->in_float && o->same_as.size)
        why = "a tensor in float has no type to share";
    else if (ranged && o->range_of.size)
        why = "give a range or range_of, not both";
    else if (o->has_axis && (!o->has_scheme || o->scheme == CAL_PER_LAYER))
        why = "an axis needs the scheme per-axis or sub-channel";
    else if (o->block_size && (o->scheme != CAL_SUB_CHANNEL || o->block_size > INT32_MAX))
        why = "a block_size, below 2^31, needs the scheme sub-channel";
    return why ? CAL_FAIL(err, CAL_EINVALID, "%s", why) : 0;
}

static int read_override(const msgpack_object *map, struct cal_arena *arena,
                         struct cal_override *out, struct cal_error *err)
{
    struct cal_text type = {0};
    struct cal_word scheme = {CAL_SCHEME_WORDS, -1};
    int64_t axis = 0;
    out->range = CAL_RANGE_EMPTY;
    const struct cal_field fields[] = {
        {"match", cal_read_name, &out->match, CAL_OPTIONAL},
        {"op", cal_read_name, &out->op, CAL_OPTIONAL},
        {"type", cal_read_text, &type, CAL_OPTIONAL},
        {"range", cal_read_range, &out->range, CAL_OPTIONAL},
        {"range_of", cal_read_name, &out->range_of, CAL_OPTIONAL},
        {"same_as", cal_read_name, &out->same_as, CAL_OPTIONAL},
        {"scheme", cal_read_word, &scheme, CAL_OPTIONAL},
        {"axis", cal_read_int, &axis, CAL_OPTIONAL},
        {"block_size", cal_read_natural, &out->block_size, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    if (axis < -CAL_MAX_RANK || axis >= CAL_MAX_RANK)
        return CAL_FAIL(err, CAL_EINVALID, "no tensor has an axis %" PRId64, axis);
    out->axis = (int)axis;
    out->has_axis = cal_map_find(map, "axis");
    out->has_scheme = scheme.index >= 0;
    out->scheme = out->has_scheme ? (enum cal_scheme)scheme.index : CAL_PER_LAYER;
    out->in_float = has_nil_type(map);
    if (type.bytes && (rc = read_type(type, arena, out, err)))
        return CAL_FAIL_AT(err, rc, "type");
    return check_parts(out, err);
}

int cal_overrides_read(const msgpack_object *stored, const msgpack_object *with_solve,
                       struct cal_arena *arena, struct cal_overrides *out, struct cal_error *err)
{
    msgpack_object_array lists[2] = {{0}, {0}};
    if ((stored && cal_read_array(stored, &lists[0], err)) ||
        (with_solve && cal_read_array(with_solve, &lists[1], err)))
        return CAL_FAIL_AT(err, CAL_EINVALID, "overrides");
    *out = (struct cal_overrides){
        CAL_NEW(arena, struct cal_override, (size_t)lists[0].size + lists[1].size), 0};
    if (!out->items)
        return CAL_FAIL_NOMEM(err);
    for (int list = 0; list < 2; list++) {
        for (uint32_t i = 0; i < lists[list].size; i++) {
            struct cal_override *o = &out->items[out->n++];
            o->with_solve = list;
            int rc = read_override(&lists[list].ptr[i], arena, o, err);
            if (rc && o->match.size)
                return CAL_FAIL_AT(err, rc, "override for \"%.*s\"", CAL_TEXT_ARG(o->match));
            if (rc)
                return CAL_FAIL_AT(err, rc, "override %" PRIu32, i);
        }
    }
    return 0;
}
