#include "client/cli/solution.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "client/cli/print.h"
#include "client/cli/table.h"
#include "proto/read.h"

enum { SCALES_SHOWN = 2, MOST_SCALES_IN_FULL = 4 };

/* A type may have thousands of scales, of which the table shows the first. */
static void add_type(struct cal_table *table, const msgpack_object *selected)
{
    cal_table_value(table, cal_map_find(selected, "scheme"));
    const msgpack_object *format = cal_map_find(selected, "format");
    struct cal_text type = cal_text_in(format ? format : cal_map_find(selected, "type"));
    uint32_t n_scales = cal_array_at(selected, "scales").size;
    const char *end = type.bytes + type.size, *cut = NULL;
    if (n_scales > MOST_SCALES_IN_FULL) {
        cut = memmem(type.bytes, type.size, ", {", 3);
        for (int i = 0; i < SCALES_SHOWN && cut; i++)
            cut = memchr(cut + 1, ',', end - cut - 1);
    }
    if (cut)
        cal_table_printf(table, "%.*s, ... %" PRIu32 " more}>", (int)(cut - type.bytes), type.bytes,
                         n_scales - SCALES_SHOWN);
    else
        cal_table_text(table, type.size ? type : cal_text_of("float"));
}

static int print_types(const msgpack_object *solution, struct cal_error *err)
{
    struct cal_table table;
    cal_table_init(&table, "TENSOR SCHEME TYPE");
    msgpack_object_map tensors = cal_map_at(solution, "tensors");
    for (uint32_t i = 0; i < tensors.size; i++) {
        cal_table_value(&table, &tensors.ptr[i].key);
        add_type(&table, &tensors.ptr[i].val);
    }
    return cal_table_finish(&table, err);
}

struct ranked {
    double share;  /* of the outputs' noise, or 0 unless the order is by that */
    double snr_db; /* infinite in float */
    size_t place;
    const msgpack_object *name, *op, *entry;
};

static int by_damage(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->share != b->share)
        return a->share > b->share ? -1 : 1;
    if (a->snr_db != b->snr_db)
        return a->snr_db < b->snr_db ? -1 : 1;
    return a->place < b->place ? -1 : 1;
}

static struct ranked rank(const msgpack_object *name, const msgpack_object *entry, size_t place)
{
    double snr_db = fmin(cal_real_at(entry, "snr_db"), INFINITY);
    return (struct ranked){0, snr_db, place, name, cal_map_find(entry, "op"), entry};
}

/* Operands with a type of their own are ranked too: their tensors may be in float. */
static int print_damage(const msgpack_object *solution, bool by_share, struct cal_error *err)
{
    msgpack_object_map tensors = cal_map_at(solution, "tensors");
    msgpack_object_array uses = cal_array_at(solution, "uses");
    struct ranked *rows = calloc((size_t)tensors.size + uses.size + 1, sizeof *rows);
    if (!rows)
        return CAL_FAIL_NOMEM(err);
    size_t n = 0;
    for (uint32_t i = 0; i < tensors.size; i++, n++)
        rows[n] = rank(&tensors.ptr[i].key, &tensors.ptr[i].val, n);
    for (uint32_t i = 0; i < uses.size; i++, n++)
        rows[n] = rank(cal_map_find(&uses.ptr[i], "tensor"), &uses.ptr[i], n);
    for (size_t i = 0; by_share && i < n; i++)
        rows[i].share = fmax(cal_real_at(rows[i].entry, "noise_share"), 0);
    qsort(rows, n, sizeof *rows, by_damage);
    struct cal_table table;
    cal_table_init(&table, by_share ? "TENSOR NOISE SNR_DB AT_OP SCHEME TYPE"
                                    : "TENSOR SNR_DB AT_OP SCHEME TYPE");
    for (size_t i = 0; i < n; i++) {
        cal_table_value(&table, rows[i].name);
        if (by_share)
            cal_table_printf(&table, "%.2f%%", 100 * rows[i].share);
        if (isfinite(rows[i].snr_db))
            cal_table_printf(&table, "%.1f", rows[i].snr_db);
        else
            cal_table_value(&table, NULL);
        cal_table_value(&table, rows[i].op);
        add_type(&table, rows[i].entry);
    }
    free(rows);
    return cal_table_finish(&table, err);
}

/* A table of the three `keys` of each entry and, if it has one, its type. */
static int print_list(msgpack_object_array entries, const char *title, const char *headings,
                      const char *const keys[3], struct cal_error *err)
{
    if (!entries.size)
        return 0;
    struct cal_table table;
    cal_table_init(&table, headings);
    for (uint32_t i = 0; i < entries.size; i++) {
        for (int k = 0; k < 3; k++)
            cal_table_value(&table, cal_map_find(&entries.ptr[i], keys[k]));
        if (table.n_columns > 3)
            add_type(&table, &entries.ptr[i]);
    }
    printf("\n%s:\n", title);
    return cal_table_finish(&table, err);
}

static int print_nonfinite(msgpack_object_map tensors, struct cal_error *err)
{
    static const char *const keys[] = {"nan", "pos_inf", "neg_inf"};
    struct cal_table table;
    bool any = false;
    for (uint32_t i = 0; i < tensors.size; i++) {
        const msgpack_object *counts[3];
        for (int k = 0; k < 3; k++)
            counts[k] = cal_map_find(&tensors.ptr[i].val, keys[k]);
        if (!counts[0] && !counts[1] && !counts[2])
            continue;
        if (!any)
            cal_table_init(&table, "TENSOR NAN +INF -INF");
        any = true;
        cal_table_value(&table, &tensors.ptr[i].key);
        for (int k = 0; k < 3; k++)
            cal_table_value(&table, counts[k]);
    }
    if (!any)
        return 0;
    puts("\nValues that are not finite, which the ranges leave out:");
    return cal_table_finish(&table, err);
}

static int print_steps(const msgpack_object *solution, struct cal_error *err)
{
    struct cal_span steps;
    const msgpack_object *used = cal_map_find(solution, "steps");
    if (used && !cal_read_span(used, &steps, NULL))
        printf("\nSolved from steps %" PRId64 " to %" PRId64 ".\n", steps.first, steps.last);
    msgpack_object_map widened = cal_map_at(solution, "widened");
    if (!widened.size)
        return 0;
    struct cal_table table;
    cal_table_init(&table, "TENSOR STEPS");
    for (uint32_t i = 0; i < widened.size; i++) {
        cal_table_value(&table, &widened.ptr[i].key);
        cal_table_value(&table, &widened.ptr[i].val);
    }
    puts("These tensors had too little data there, and used more:");
    return cal_table_finish(&table, err);
}

static void print_prediction(const msgpack_object *predicted)
{
    double snr_db = cal_real_at(predicted, "snr_db"), goal_db = cal_real_at(predicted, "goal_db");
    double bits = cal_real_at(predicted, "bits_per_weight");
    if (isnan(snr_db))
        return;
    printf("\nThe outputs' predicted signal-to-noise ratio is %.1f dB, by %.*s gains.", snr_db,
           CAL_TEXT_ARG(cal_text_in(cal_map_find(predicted, "gains"))));
    if (!isnan(goal_db))
        printf(" The goal is %g dB.", goal_db);
    if (!isnan(bits))
        printf(" The quantized weights take %g bits each.", bits);
    putchar('\n');
}

static int print_rewrites(msgpack_object_array rewrites, struct cal_error *err)
{
    if (!rewrites.size)
        return 0;
    struct cal_table table;
    cal_table_init(&table, "TENSOR LAYERS CHANNELS IN_FLOAT FOLDED_INTO");
    for (const msgpack_object *at = rewrites.ptr; at < rewrites.ptr + rewrites.size; at++) {
        cal_table_value(&table, cal_map_find(at, "tensor"));
        cal_table_printf(&table, "%" PRIu32, cal_array_at(at, "layers").size);
        cal_table_printf(&table, "%s",
                         cal_map_find(at, "shifts")   ? "shifted and scaled"
                         : cal_map_find(at, "scales") ? "scaled"
                                                      : "unchanged");
        cal_table_printf(&table, "%" PRIu32, cal_array_at(at, "float_channels").size);
        msgpack_object_array folds = cal_array_at(at, "folds");
        cal_table_value(&table, folds.size ? cal_map_find(folds.ptr, "op") : NULL);
    }
    puts("\nThe types hold only with these rewrites, which --no-rewrites turns off. The scales of\n"
         "a !quant.any are found when the model is written.");
    return cal_table_finish(&table, err);
}

int cal_print_solution(const msgpack_object *solution, enum cal_tensor_order order,
                       struct cal_error *err)
{
    int rc = order == CAL_BY_NAME ? print_types(solution, err)
                                  : print_damage(solution, order == CAL_BY_NOISE, err);
    if (!rc)
        rc = print_rewrites(cal_array_at(solution, "rewrites"), err);
    if (!rc)
        rc = print_list(cal_array_at(solution, "uses"), "Operands that an op takes in another type",
                        "OP INPUT TENSOR SCHEME TYPE", (const char *[]){"op", "input", "tensor"},
                        err);
    if (!rc)
        rc = print_list(cal_array_at(solution, "float_ops"), "Ops left in float", "OP KIND REASON",
                        (const char *[]){"op", "kind", "reason"}, err);
    if (!rc)
        rc = print_nonfinite(cal_map_at(solution, "tensors"), err);
    if (!rc)
        rc = print_steps(solution, err);
    /* The verdict comes last, as the tables of a large model scroll off the screen. */
    if (!rc)
        print_prediction(cal_map_find(solution, "predicted"));
    return rc;
}

int cal_print_explanation(const msgpack_object *answer, struct cal_error *err)
{
    struct cal_buffer text = {0};
    msgpack_object_array sentences = cal_array_at(answer, "explanation");
    for (uint32_t i = 0; i < sentences.size; i++) {
        cal_escape(cal_text_in(&sentences.ptr[i]), &text);
        cal_buffer_puts(&text, "\n");
    }
    int rc = cal_buffer_check(&text, err);
    if (!rc && text.size)
        fwrite(text.bytes, 1, text.size, stdout);
    cal_buffer_fini(&text);
    return rc;
}

/* The error's message has room for only the first faults, so this prints it and then the rest. */
void cal_print_faults(msgpack_object_array faults, struct cal_error *err)
{
    if (faults.size < 2)
        return;
    cal_print_error(err->message);
    for (uint32_t i = 0; i < faults.size; i++) {
        struct cal_text tensor = cal_text_in(cal_map_find(&faults.ptr[i], "tensor"));
        struct cal_text cause = cal_text_in(cal_map_find(&faults.ptr[i], "cause"));
        struct cal_error fault;
        cal_error_set(&fault, CAL_EUNSOLVABLE, "tensor \"%.*s\": %.*s", CAL_TEXT_ARG(tensor),
                      CAL_TEXT_ARG(cause));
        if (!strstr(err->message, fault.message))
            cal_print_error(fault.message);
    }
    cal_error_set(err, CAL_EUNSOLVABLE, "no solution: %" PRIu32 " tensors are at fault",
                  faults.size);
}
