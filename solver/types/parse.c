/* parse.c: the text of a quantized type. docs/types.md has the grammar. */
#include <inttypes.h>

#include "solver/base/array.h"
#include "solver/kernels/float_mode.h"
#include "solver/types/floats.h"
#include "solver/types/lexer.h"
#include "solver/types/rules.h"

struct draft {
    struct cal_type type;
    struct cal_buffer scales, zero_points;
    int64_t shape[CAL_MAX_RANK];
    struct cal_block blocks[CAL_MAX_RANK + 1]; /* one more, for the rules to refuse */
    double table[1 << CAL_MAX_TABLE_BITS];
};

static enum cal_float read_expressed(struct cal_lexer *lexer)
{
    size_t place = cal_lexer_place(lexer);
    enum cal_float expressed = cal_float_named(cal_lexer_name(lexer));
    if (!expressed)
        cal_lexer_expected(lexer, place, "a float as the expressed type, such as f32 or bf16");
    return expressed;
}

static struct cal_storage read_number(struct cal_lexer *lexer, bool may_be_float)
{
    static const char *const prefixes[] = {"i", "si", "u", "ui"};
    size_t place = cal_lexer_place(lexer), i = 0;
    struct cal_text name = cal_lexer_name(lexer);
    struct cal_storage real = cal_storage_of_float(cal_float_named(name));
    if (real.bits && may_be_float)
        return real;
    int64_t bits = -1;
    while (bits < 0 && i < CAL_COUNT(prefixes))
        bits = cal_width_in(name, prefixes[i++]);
    if (bits < 0)
        cal_lexer_expected(lexer, place,
                           may_be_float ? "a storage type, such as i8, u4 or f8E4M3FN"
                                        : "an integer type for the indices, such as ui4");
    CAL_LEXER_CHECK(lexer, place, cal_check_width(bits, lexer->err));
    return cal_storage_of((int)CAL_MIN(bits, 32), i <= 2);
}

/* After the "<". */
static void read_bounds(struct cal_lexer *lexer, struct cal_storage *storage)
{
    size_t place = cal_lexer_place(lexer);
    storage->min = cal_lexer_integer(lexer, "the storage minimum");
    cal_lexer_need(lexer, ':', "\":\" and the storage maximum");
    storage->max = cal_lexer_integer(lexer, "the storage maximum");
    CAL_LEXER_CHECK(lexer, place, cal_check_storage(*storage, lexer->err));
    cal_lexer_need(lexer, '>', "\">\" after the storage bounds");
}

/* After the "!". */
static struct cal_storage read_table(struct cal_lexer *lexer, struct draft *draft)
{
    size_t place = cal_lexer_place(lexer), n = 0;
    if (!cal_text_is(cal_lexer_name(lexer), "quant.quantile"))
        cal_lexer_expected(lexer, place, "quant.quantile");
    cal_lexer_need(lexer, '<', "\"<\" and the table's types");
    struct cal_storage storage = read_number(lexer, false);
    cal_lexer_need(lexer, ':', "\":\" and the type of the table's items");
    enum cal_float real = read_expressed(lexer);
    cal_lexer_need(lexer, ',', "\",\" and the table's items");
    place = cal_lexer_place(lexer);
    cal_lexer_need(lexer, '{', "\"{\" and the table's items");
    do
        draft->table[n++ % CAL_COUNT(draft->table)] = cal_lexer_real(lexer, "an item");
    while (cal_lexer_take(lexer, ','));
    cal_lexer_need(lexer, '}', "\",\" or \"}\"");
    if (cal_lexer_take(lexer, ',')) {
        cal_lexer_need(lexer, '<', "\"<\" and the bounds of the indices");
        read_bounds(lexer, &storage);
    }
    storage.real = real;
    storage.table = draft->table;
    CAL_LEXER_CHECK(lexer, place, cal_check_storage(storage, lexer->err));
    if (!lexer->rc && n != cal_table_size(storage))
        CAL_LEXER_REFUSE(lexer, place, "the table has %zu items, and there are %zu indices", n,
                         cal_table_size(storage));
    cal_lexer_need(lexer, '>', "\">\" after the table");
    return storage;
}

static struct cal_storage read_storage(struct cal_lexer *lexer, struct draft *draft)
{
    if (cal_lexer_take(lexer, '!'))
        return read_table(lexer, draft);
    struct cal_storage storage = read_number(lexer, true);
    if (cal_lexer_take(lexer, '<'))
        read_bounds(lexer, &storage);
    return storage;
}

static int32_t read_axis(struct cal_lexer *lexer)
{
    size_t place = cal_lexer_place(lexer);
    int64_t axis = cal_lexer_integer(lexer, "an axis");
    CAL_LEXER_CHECK(lexer, place, cal_check_axis(axis, lexer->err));
    return lexer->rc ? 0 : (int32_t)axis;
}

static int64_t read_zero_point(struct cal_lexer *lexer, const struct cal_type *type)
{
    size_t place = cal_lexer_place(lexer);
    int64_t zero_point = cal_lexer_integer(lexer, "a zero point");
    if (!lexer->rc && type->kind == CAL_TYPE_SUB_CHANNEL &&
        (zero_point == cal_storage_spell(type->storage, zero_point) || zero_point == -1))
        return cal_storage_wrap(zero_point, type->storage.bits, type->storage.is_signed);
    CAL_LEXER_CHECK(lexer, place, cal_check_zero_point(type, zero_point, lexer->err));
    return zero_point;
}

static void read_pair(struct cal_lexer *lexer, struct draft *draft)
{
    size_t place = cal_lexer_place(lexer);
    double scale = cal_lexer_real(lexer, "a scale");
    CAL_LEXER_CHECK(lexer, place, cal_check_scale(scale, draft->type.expressed, lexer->err));
    int64_t zero_point = cal_lexer_take(lexer, ':') ? read_zero_point(lexer, &draft->type) : 0;
    cal_buffer_append(&draft->scales, &scale, sizeof scale);
    cal_buffer_append(&draft->zero_points, &zero_point, sizeof zero_point);
    draft->type.n++;
}

/* The first pair fixes the rank, and the first list at each depth its size. */
static void read_list(struct cal_lexer *lexer, struct draft *draft, int depth)
{
    struct cal_type *type = &draft->type;
    size_t place = cal_lexer_place(lexer);
    if (depth == CAL_MAX_RANK) {
        CAL_LEXER_CHECK(lexer, place,
                        CAL_FAIL(lexer->err, CAL_ELIMIT, "lists nest over %d deep", CAL_MAX_RANK));
        return;
    }
    cal_lexer_need(lexer, '{',
                   depth ? "\"{\", since all scales nest equally deep"
                         : "\"{\" and a list of scales");
    if (!type->rank && (type->kind == CAL_TYPE_PER_AXIS || !cal_lexer_sees(lexer, '{')))
        type->rank = depth + 1;
    int64_t n = 0;
    do {
        if (type->rank == depth + 1)
            read_pair(lexer, draft);
        else
            read_list(lexer, draft, depth + 1);
        n++;
    } while (cal_lexer_take(lexer, ','));
    cal_lexer_need(lexer, '}', "\",\" or \"}\"");
    if (draft->shape[depth] && draft->shape[depth] != n)
        CAL_LEXER_REFUSE(lexer, place,
                         "this list has length %" PRId64 " and those before it %" PRId64
                         "; lists at one depth must be equally long",
                         n, draft->shape[depth]);
    draft->shape[depth] = n;
}

static void read_blocks(struct cal_lexer *lexer, struct draft *draft)
{
    if (cal_lexer_take(lexer, '}'))
        return;
    do {
        size_t place = cal_lexer_place(lexer), i = draft->type.n_blocks++;
        draft->blocks[i].axis = read_axis(lexer);
        cal_lexer_need(lexer, ':', "\":\" and a block size");
        draft->blocks[i].size = cal_lexer_integer(lexer, "a block size");
        CAL_LEXER_CHECK(lexer, place, cal_check_block(draft->blocks, i, lexer->err));
    } while (cal_lexer_take(lexer, ','));
    cal_lexer_need(lexer, '}', "\",\" or \"}\"");
}

static void read_uniform(struct cal_lexer *lexer, struct draft *draft)
{
    struct cal_type *type = &draft->type;
    type->storage = read_storage(lexer, draft);
    cal_lexer_need(lexer, ':', "\":\" and the expressed type");
    type->expressed = read_expressed(lexer);
    if (!cal_lexer_take(lexer, ':')) {
        type->kind = CAL_TYPE_PER_LAYER;
    } else if (cal_lexer_take(lexer, '{')) {
        type->kind = CAL_TYPE_SUB_CHANNEL;
        read_blocks(lexer, draft);
    } else {
        type->kind = CAL_TYPE_PER_AXIS;
        type->axis = read_axis(lexer);
    }
    cal_lexer_need(lexer, ',', "\",\" and a scale");
    if (type->kind != CAL_TYPE_PER_LAYER) {
        read_list(lexer, draft, 0);
        type->rank = type->kind == CAL_TYPE_SUB_CHANNEL ? type->rank : 0;
        return;
    }
    if (!cal_lexer_sees(lexer, '{'))
        read_pair(lexer, draft);
    if (!type->n || cal_lexer_sees(lexer, ','))
        CAL_LEXER_REFUSE(lexer, lexer->at,
                         "a list of scales needs an axis, as in i8:f32:0, {0.5,0.25}");
}

static void read_any(struct cal_lexer *lexer, struct draft *draft)
{
    draft->type.kind = CAL_TYPE_ANY;
    draft->type.storage = read_storage(lexer, draft);
    if (cal_lexer_take(lexer, ':'))
        draft->type.expressed = read_expressed(lexer);
}

static void read_calibrated(struct cal_lexer *lexer, struct draft *draft)
{
    struct cal_type *type = &draft->type;
    type->kind = CAL_TYPE_CALIBRATED;
    type->expressed = read_expressed(lexer);
    cal_lexer_need(lexer, '<', "\"<\" and a range");
    size_t place = cal_lexer_place(lexer);
    type->min = cal_lexer_real(lexer, "the minimum");
    cal_lexer_need(lexer, ':', "\":\" and the maximum");
    type->max = cal_lexer_real(lexer, "the maximum");
    CAL_LEXER_CHECK(lexer, place, cal_check_calibration(type->min, type->max, lexer->err));
    cal_lexer_need(lexer, '>', "\">\" after the range");
}

static void need_no_blank(struct cal_lexer *lexer)
{
    size_t place = lexer->at;
    if (cal_lexer_place(lexer) > place && place < lexer->text.size)
        CAL_LEXER_REFUSE(lexer, place, "no blank may stand before the first \"<\"");
}

/* Reads `!quant.KIND<BODY>` or `!quant<KIND<BODY>>`. */
static void read_type(struct cal_lexer *lexer, struct draft *draft)
{
    static const struct {
        const char *name;
        void (*read)(struct cal_lexer *lexer, struct draft *draft);
    } kinds[] = {{"quant.any", read_any},
                 {"quant.uniform", read_uniform},
                 {"quant.calibrated", read_calibrated}};
    cal_lexer_need(lexer, '!', "\"!quant\"");
    need_no_blank(lexer);
    size_t place = lexer->at, i = 0;
    struct cal_text name = cal_lexer_name(lexer);
    need_no_blank(lexer);
    bool wrapped = cal_text_is(name, "quant") && cal_lexer_take(lexer, '<');
    if (wrapped) {
        place = cal_lexer_place(lexer);
        name = cal_lexer_name(lexer);
    }
    size_t dialect = wrapped ? strlen("quant.") : 0;
    while (i < CAL_COUNT(kinds) && !cal_text_is(name, kinds[i].name + dialect))
        i++;
    if (i == CAL_COUNT(kinds)) {
        cal_lexer_expected(lexer, place,
                           wrapped ? "any, uniform or calibrated"
                                   : "quant.any, quant.uniform or quant.calibrated");
        return;
    }
    cal_lexer_need(lexer, '<', "\"<\" and the type's parameters");
    kinds[i].read(lexer, draft);
    for (int depth = wrapped ? 2 : 1; depth > 0; depth--)
        cal_lexer_need(lexer, '>', "\">\" to end the type");
}

struct cal_type *cal_type_read(struct cal_lexer *lexer)
{
    struct draft draft = {.type = {.shape = draft.shape, .blocks = draft.blocks}};
    struct cal_type *type = NULL;
    cal_float_mode host = cal_float_mode_enter();
    read_type(lexer, &draft);
    cal_float_mode_leave(host);
    if (!lexer->rc && (draft.scales.failed || draft.zero_points.failed))
        lexer->rc = CAL_FAIL_NOMEM(lexer->err);
    draft.type.scales = (void *)draft.scales.bytes;
    draft.type.zero_points = (void *)draft.zero_points.bytes;
    if (!lexer->rc)
        lexer->rc = cal_type_new(&draft.type, &type, lexer->err);
    cal_buffer_fini(&draft.zero_points);
    cal_buffer_fini(&draft.scales);
    return type;
}

int cal_type_parse(const char *text, size_t size, struct cal_type **out, struct cal_error *err)
{
    struct cal_lexer lexer = {.text = {text, size}, .err = err};
    struct cal_type *type = cal_type_read(&lexer);
    cal_lexer_need_end(&lexer);
    if (lexer.rc)
        cal_type_free(type);
    else
        *out = type;
    return lexer.rc;
}
