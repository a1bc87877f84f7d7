#include "client/cli/diff.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "client/cli/print.h"
#include "client/cli/table.h"
#include "proto/read.h"
#include "solver/stats/range.h"

enum { N_SIDES = 2, TENSORS_SHOWN = 20 };
static const char *const sides[N_SIDES] = {"before", "after"};

static const struct figure {
    const char *label, *key;
    double factor; /* on a key of `predicted`; 0 for one of the solution */
    int decimals;
    const char *unit;
} figures[] = {
    {"Target", .key = "target"},
    {"Method", .key = "method"},
    {"Steps", .key = "steps"},
    {"Output SNR", "snr_db", 1, 1, " dB"},
    {"Goal", "goal_db", 1, 1, " dB"},
    {"Gains", "gains", .factor = 1},
    {"Weights", "bytes", 1e-6, 3, " MB"},
    {"Bits per weight", "bits_per_weight", 1, 2, ""},
    {"Integer work", "integer_share", 100, 1, "%"},
    {"Time, of float's", "time", 100, 1, "%"},
    {"Ops in float", .key = "float_ops"},
    {"Rewrites", .key = "rewrites"},
};

static void add_figure(struct cal_table *table, const msgpack_object *answer,
                       const struct figure *figure)
{
    const msgpack_object *maps[N_SIDES];
    for (int i = 0; i < N_SIDES; i++) {
        maps[i] = cal_map_find(answer, sides[i]);
        maps[i] = figure->factor ? cal_map_find(maps[i], "predicted") : maps[i];
    }
    if (!cal_map_find(maps[0], figure->key) && !cal_map_find(maps[1], figure->key))
        return;
    cal_table_text(table, cal_text_of(figure->label));
    for (int i = 0; i < N_SIDES; i++) {
        double value = cal_real_at(maps[i], figure->key) * figure->factor;
        if (figure->unit && !isnan(value))
            cal_table_printf(table, "%.*f%s", figure->decimals, value, figure->unit);
        else
            cal_table_value(table, cal_map_find(maps[i], figure->key));
    }
}

static void add_state(struct cal_table *table, const msgpack_object *state)
{
    struct cal_range range;
    const msgpack_object *given = cal_map_find(state, "range");
    if (given && !cal_read_range(given, &range, NULL))
        cal_table_printf(table, "%.*s [%.4g, %.4g]",
                         CAL_TEXT_ARG(cal_text_in(cal_map_find(state, "type"))), range.min,
                         range.max);
    else
        cal_table_value(table, cal_map_find(state, "type"));
}

static int print_tensors(msgpack_object_array tensors, uint32_t n, struct cal_error *err)
{
    struct cal_table table;
    cal_table_init(&table, "TENSOR CHANGE NOISE BEFORE AFTER");
    for (const msgpack_object *row = tensors.ptr; row < tensors.ptr + n; row++) {
        cal_table_value(&table, cal_map_find(row, "tensor"));
        cal_table_value(&table, cal_map_find(row, "change"));
        if (cal_real_at(row, "noise_change") != 0)
            cal_table_printf(&table, "%+.2f%%", 100 * cal_real_at(row, "noise_change"));
        else
            cal_table_value(&table, NULL);
        for (int i = 0; i < N_SIDES; i++)
            add_state(&table, cal_map_find(row, sides[i]));
    }
    putchar('\n');
    return cal_table_finish(&table, err);
}

static void print_counts(const msgpack_object *counts)
{
    static const char *const words[][2] = {
        {"added", "added"},
        {"removed", "removed"},
        {"type", "of another type"},
        {"range", "of another range"},
        {"scales", "of other scales"},
        {"noise", "of other noise"},
    };
    fputs("\nTensors: ", stdout);
    for (size_t i = 0; i < CAL_COUNT(words); i++)
        if (cal_real_at(counts, words[i][0]) > 0)
            printf("%.0f %s, ", cal_real_at(counts, words[i][0]), words[i][1]);
    printf("%.0f the same.\n", cal_real_at(counts, "same"));
}

int cal_print_diff(const msgpack_object *answer, bool whole, struct cal_error *err)
{
    struct cal_table table;
    cal_table_init(&table, "SOLUTION BEFORE AFTER");
    for (size_t i = 0; i < CAL_COUNT(figures); i++)
        add_figure(&table, answer, &figures[i]);
    int rc = cal_table_finish(&table, err);
    if (rc)
        return rc;
    print_counts(cal_map_find(answer, "counts"));
    msgpack_object_array tensors = cal_array_at(answer, "tensors");
    uint32_t n = whole ? tensors.size : CAL_MIN(tensors.size, TENSORS_SHOWN);
    if (n > 0 && !(rc = print_tensors(tensors, n, err)) && n < tensors.size)
        printf("--detail lists the other %" PRIu32 ".\n", tensors.size - n);
    return rc;
}
