#include "solver/passes/parts/wording.h"

#include "solver/passes/parts/prediction.h"
#include "solver/types/type.h"

const char *cal_accent_hint(struct cal_text name)
{
    for (size_t i = 0; i < name.size; i++)
        if (name.bytes[i] & 0x80)
            return " (names that look alike may have their accents in another Unicode form, NFC or "
                   "NFD)";
    return "";
}

const char *cal_op_label(struct cal_solver *s, uint32_t op)
{
    return CAL_SAY(s, "%s \"%.*s\"", cal_graph_kind(s->graph, op),
                   CAL_TEXT_ARG(cal_graph_op_name(s->graph, op)));
}

const char *cal_type_label(struct cal_solver *s, const struct cal_type *type)
{
    if (type->kind != CAL_TYPE_PER_LAYER)
        return CAL_SAY(s, "a type of %zu scales", type->n);
    struct cal_buffer text = {0};
    cal_type_write(type, &text);
    s->arena.failed |= text.failed;
    const char *label = text.failed ? "" : CAL_SAY(s, "%.*s", (int)text.size, text.bytes);
    cal_buffer_fini(&text);
    return label;
}

const char *cal_float_reason(const struct cal_plan *plan)
{
    return plan->barred ? plan->barred : "it is not between quantized ops";
}

const char *cal_note_loss(struct cal_solver *s, const char *notes,
                          const struct cal_candidate *candidate, const char *why)
{
    return CAL_SAY(s, "%s%s%s %s lost: %s", notes ? notes : "", notes ? "; " : "",
                   cal_storage_name(candidate->storage).text, cal_scheme_name(candidate->scheme),
                   why);
}

const char *cal_under_floor(struct cal_solver *s, uint32_t tensor, double db, double step)
{
    struct cal_range range = s->facts[tensor].range;
    float limit = cal_outlier_limit_of(&s->facts[tensor]);
    const char *outliers =
        isinf(limit) ? "" : CAL_SAY(s, " but within %.3g of 0 without its outliers", limit);
    return CAL_SAY(s, "a step of %.4g leaves \"%s\", in [%g, %g]%s, %.1f dB, under the floor of %g",
                   step, cal_graph_name(s->graph, tensor), range.min, range.max, outliers,
                   cal_tenths(db), s->target->floor_db);
}
