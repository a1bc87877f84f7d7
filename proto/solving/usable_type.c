#include "proto/solving/usable_type.h"

#include <float.h>

#include "solver/plan/solution.h"
#include "solver/types/type.h"

static int check_usable(const struct cal_type *type, struct cal_error *err)
{
    struct cal_storage storage = type->storage;
    if (!cal_storage_is_integer(storage))
        return CAL_FAIL(err, CAL_EINVALID,
                        "the storage must be an integer; floats and tables come with a target's "
                        "formats");
    if (type->kind == CAL_TYPE_ANY && cal_storage_is_signed(storage) &&
        !(cal_storage_least(storage) < 0 && cal_storage_greatest(storage) > 0))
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

int cal_usable_type_read(struct cal_text text, struct cal_arena *arena, struct cal_type *out,
                         struct cal_error *err)
{
    struct cal_type *type = NULL;
    int rc = cal_type_parse(text.bytes, text.size, &type, err);
    if (rc)
        return rc;
    const struct cal_type *kept = cal_type_keep(arena, type);
    if (kept)
        *out = *kept;
    rc = kept ? check_usable(type, err) : CAL_FAIL_NOMEM(err);
    cal_type_free(type);
    return rc;
}

int cal_read_storage(const msgpack_object *value, void *out, struct cal_error *err)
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
