/* size.c: what a model's float constants take in a file, with the selected types and without. */
#include "solver/passes/parts/selected.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/passes.h"

enum { SCALE_BYTES = 4, WIDEST_BITS = 32 };

/* A constant is taken to be stored once for each width in which it is read. Float is width 0. */
struct copies {
    double elements, float_bytes;
    double bytes[WIDEST_BITS + 1];
};

static double bytes_as(const struct cal_solver *s, uint32_t t, const struct cal_choice *choice,
                       double elements)
{
    const struct cal_type *type = &choice->type;
    /* The scales of an open type are found later, along its axis. */
    double n_scales = type->kind == CAL_TYPE_ANY && choice->scheme != CAL_PER_LAYER
                          ? fmax((double)cal_tensor_size(s, t, type->axis), 1)
                          : (double)type->n;
    if (choice->format)
        return elements * cal_format_bits(choice->format, elements / n_scales, type->expressed) / 8;
    return elements * cal_storage_bits(type->storage) / 8 + n_scales * SCALE_BYTES;
}

static void add_copy(const struct cal_solver *s, uint32_t t, const struct cal_choice *choice,
                     struct copies *copies)
{
    if (choice)
        copies->bytes[cal_storage_bits(choice->type.storage)] =
            bytes_as(s, t, choice, copies->elements);
    else
        copies->bytes[0] = copies->float_bytes;
}

static double float_width(enum cal_float expressed)
{
    return expressed == CAL_FLOAT_F16 || expressed == CAL_FLOAT_BF16 ? 2
           : expressed == CAL_FLOAT_F64                              ? 8
                                                                     : 4;
}

/* `stack` has room for all tensors. It holds the views whose readers are yet to be looked at. */
static void add_constant(const struct cal_solver *s, uint32_t source, uint32_t *stack,
                         struct cal_prediction *out)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[source];
    double elements = tensor->values ? (double)tensor->n_values : cal_tensor_elements(s, source);
    struct copies copies = {elements, .float_bytes = elements * float_width(tensor->expressed)};
    size_t n = 0;
    stack[n++] = source;
    while (n > 0 && elements != 0) {
        uint32_t t = stack[--n];
        if (cal_tensor_choice(s, t) || !s->graph->tensors[t].n_readers) {
            add_copy(s, t, cal_tensor_choice(s, t), &copies);
            continue;
        }
        CAL_EACH_READER (s, t, use) {
            uint32_t op = s->graph->uses[use].op;
            /* A view is of its op's first operand alone, so none is stacked twice. */
            if (s->plans[op].state == CAL_OP_VIEW && use == s->graph->ops[op].first_use)
                stack[n++] = s->graph->ops[op].outputs[0];
            else
                add_copy(s, t, cal_use_anchor(s, use)->choice, &copies);
        }
    }
    out->float_bytes += copies.float_bytes;
    for (int bits = 0; bits <= WIDEST_BITS; bits++)
        out->bytes += copies.bytes[bits];
}

void cal_predict_size(struct cal_solver *s, struct cal_prediction *out)
{
    uint32_t *stack = CAL_NEW(&s->arena, uint32_t, s->graph->n_tensors);
    for (uint32_t t = 0; stack && t < s->graph->n_tensors; t++)
        if (s->facts[t].constant && s->facts[t].expressed &&
            s->graph->tensors[t].producer == CAL_NO_ID)
            add_constant(s, t, stack, out);
}
