#include "proto/solving/diff.h"

#include <stdlib.h>

#include "proto/read.h"
#include "solver/base/arena.h"
#include "solver/base/names.h"
#include "solver/base/words.h"
#include "solver/stats/range.h"

enum { BEFORE, AFTER, N_SIDES };
static const char *const side_keys[N_SIDES] = {"before", "after"};

/* Of those that hold for a tensor, the first is told. */
enum change { ADDED, REMOVED, TYPE, RANGE, SCALES, NOISE, SAME, N_CHANGES };
#define CHANGE_WORDS "added removed type range scales noise same"

/* A solution gives the outputs' ratio in tenths of a dB, and each share in millionths. Noise that
 * differs by less than these may be the same. */
#define NOISE_TOLERANCE 0.03
#define SHARE_TOLERANCE 2e-6

/* An operand with a type of its own, in the list of its tensor's. */
struct use {
    const msgpack_object *entry;
    const struct use *next;
};

/* What one solution says of a tensor. */
struct state {
    const msgpack_object *entry; /* NULL if it has no such tensor */
    const struct use *uses;
    const char *kind;
    struct cal_range range;
    double share;
};

struct row {
    struct cal_text name;
    struct state sides[N_SIDES];
    enum change change;
    double noise_change; /* over the noise of the noisier solution */
    double drift;        /* of the range's ends, over the width of both ranges */
};

struct comparison {
    struct cal_arena arena;
    struct cal_names names;
    struct row *rows; /* by id in `names`, until they are sorted */
};

static struct cal_text text_at(const msgpack_object *map, const char *key)
{
    struct cal_text text = cal_text_of("");
    const msgpack_object *value = cal_map_find(map, key);
    return value && !cal_read_text(value, &text, NULL) && text.size ? text : cal_text_of("");
}

static double share_of(const msgpack_object *entry)
{
    return fmin(fmax(cal_real_at(entry, "noise_share"), 0), 1);
}

static int read_side(struct comparison *c, const msgpack_object *solution, int side,
                     struct cal_error *err)
{
    msgpack_object_map tensors = cal_map_at(solution, "tensors");
    for (const msgpack_object_kv *at = tensors.ptr; tensors.size--; at++) {
        struct cal_text name;
        uint32_t id = 0;
        if (cal_read_name(&at->key, &name, NULL))
            continue;
        if (cal_names_add(&c->names, name, &id, err))
            return CAL_ENOMEM;
        c->rows[id].name = name;
        c->rows[id].sides[side].entry = &at->val;
    }
    msgpack_object_array uses = cal_array_at(solution, "uses");
    struct use *links = CAL_NEW(&c->arena, struct use, uses.size);
    for (uint32_t i = uses.size; links && i-- > 0;) {
        uint32_t id = cal_names_find(&c->names, text_at(&uses.ptr[i], "tensor"));
        if (id == CAL_NO_ID)
            continue;
        links[i] = (struct use){&uses.ptr[i], c->rows[id].sides[side].uses};
        c->rows[id].sides[side].uses = &links[i];
    }
    return 0;
}

/* A type without its numbers, such as "i8 per-axis". */
static const char *kind_of(struct cal_arena *arena, const msgpack_object *entry)
{
    struct cal_text format = text_at(entry, "format"), scheme = text_at(entry, "scheme");
    if (!scheme.size)
        return "float";
    bool is_sliced =
        !format.size && (cal_text_is(scheme, "per-axis") || cal_text_is(scheme, "sub-channel"));
    struct cal_text storage = format.size ? format : text_at(entry, "storage");
    return cal_arena_printf(arena, "%.*s%s%.*s%s", CAL_TEXT_ARG(storage), is_sliced ? " " : "",
                            is_sliced ? (int)scheme.size : 0, scheme.bytes,
                            cal_map_find(entry, "rewritten") ? " rewritten" : "");
}

static void describe(struct cal_arena *arena, struct state *state)
{
    enum { LONGEST_KIND = 200 };
    const msgpack_object *range = cal_map_find(state->entry, "range");
    if (!range || cal_read_range(range, &state->range, NULL))
        state->range = CAL_RANGE_EMPTY;
    state->kind = kind_of(arena, state->entry);
    state->share = share_of(state->entry);
    double last_share = 0;
    for (const struct use *use = state->uses; use; use = use->next) {
        const char *read = cal_arena_printf(arena, ", read as %s", kind_of(arena, use->entry));
        if (!strstr(state->kind, read) && strlen(state->kind) < LONGEST_KIND)
            state->kind = cal_arena_printf(arena, "%s%s", state->kind, read);
        /* Uses that share one rounding each show all of its noise. */
        state->share += share_of(use->entry) == last_share ? 0 : share_of(use->entry);
        last_share = share_of(use->entry);
    }
}

static bool same_type(const msgpack_object *a, const msgpack_object *b)
{
    return cal_text_equal(text_at(a, "type"), text_at(b, "type")) &&
           fmax(cal_real_at(a, "global_scale"), 0) == fmax(cal_real_at(b, "global_scale"), 0);
}

static bool same_scales(const struct state *a, const struct state *b)
{
    const struct use *x = a->uses, *y = b->uses;
    while (x && y && same_type(x->entry, y->entry)) {
        x = x->next;
        y = y->next;
    }
    return !x && !y && same_type(a->entry, b->entry);
}

static double drift_of(struct cal_range a, struct cal_range b)
{
    if (cal_range_is_empty(a) || cal_range_is_empty(b))
        return cal_range_is_empty(a) != cal_range_is_empty(b);
    struct cal_range both = cal_range_hull(a, b);
    double moved = fabs((double)a.min - b.min) + fabs((double)a.max - b.max);
    return moved > 0 ? fmin(moved / ((double)both.max - both.min), 1) : 0;
}

/* `noises` are those of the two solutions over the greater, or 0 unless both predict one. */
static void compare(struct cal_arena *arena, struct row *row, const double noises[N_SIDES])
{
    struct state *a = &row->sides[BEFORE], *b = &row->sides[AFTER];
    describe(arena, a);
    describe(arena, b);
    double before = a->share * noises[BEFORE], after = b->share * noises[AFTER];
    if (fabs(after - before) > NOISE_TOLERANCE * fmax(before, after) + SHARE_TOLERANCE)
        row->noise_change = after - before;
    row->drift = drift_of(a->range, b->range);
    row->change = !a->entry                       ? ADDED
                  : !b->entry                     ? REMOVED
                  : strcmp(a->kind, b->kind) != 0 ? TYPE
                  : row->drift > 0                ? RANGE
                  : !same_scales(a, b)            ? SCALES
                  : row->noise_change != 0        ? NOISE
                                                  : SAME;
}

static int by_weight(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    if (fabs(a->noise_change) != fabs(b->noise_change))
        return fabs(a->noise_change) > fabs(b->noise_change) ? -1 : 1;
    if (a->change != b->change)
        return a->change < b->change ? -1 : 1;
    if (a->drift != b->drift)
        return a->drift > b->drift ? -1 : 1;
    int order = memcmp(a->name.bytes, b->name.bytes, CAL_MIN(a->name.size, b->name.size));
    return order ? order : (a->name.size > b->name.size) - (a->name.size < b->name.size);
}

static void copy_key(struct cal_record *record, const msgpack_object *map, const char *key)
{
    cal_pack_object(cal_record_key(record, key), cal_map_find(map, key));
}

static void pack_totals(const msgpack_object *solution, struct cal_buffer *out)
{
    static const char *const copied[] = {"target", "method", "steps", "graph", "predicted"};
    struct cal_record record = cal_record_open(out);
    for (size_t i = 0; i < CAL_COUNT(copied); i++)
        copy_key(&record, solution, copied[i]);
    cal_pack_int(cal_record_key(&record, "float_ops"), cal_array_at(solution, "float_ops").size);
    cal_pack_int(cal_record_key(&record, "rewrites"), cal_array_at(solution, "rewrites").size);
}

static void pack_state(const struct state *state, struct cal_buffer *out)
{
    if (!state->entry) {
        cal_pack_nil(out);
        return;
    }
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "type"), state->kind);
    copy_key(&record, cal_range_is_empty(state->range) ? NULL : state->entry, "range");
    cal_pack_double(cal_record_key(&record, "noise_share"), rint(state->share * 1e6) / 1e6);
}

static void pack_changes(const struct row *rows, size_t n, struct cal_record *answer)
{
    int64_t counts[N_CHANGES] = {0};
    struct cal_list list = cal_list_open(cal_record_key(answer, "tensors"));
    for (const struct row *row = rows; row < rows + n; row++) {
        counts[row->change]++;
        if (row->change == SAME)
            continue;
        struct cal_record record = cal_record_open(cal_list_item(&list));
        cal_pack_text(cal_record_key(&record, "tensor"), row->name);
        cal_pack_text(cal_record_key(&record, "change"),
                      cal_word_at(CHANGE_WORDS, (int)row->change));
        cal_pack_double(cal_record_key(&record, "noise_change"),
                        rint(row->noise_change * 1e6) / 1e6 + 0.0);
        for (int side = 0; side < N_SIDES; side++)
            pack_state(&row->sides[side], cal_record_key(&record, side_keys[side]));
    }
    struct cal_record record = cal_record_open(cal_record_key(answer, "counts"));
    for (int change = 0; change < N_CHANGES; change++)
        cal_pack_int(cal_record_text_key(&record, cal_word_at(CHANGE_WORDS, change)),
                     counts[change]);
}

int cal_diff_pack(const msgpack_object *before, const msgpack_object *after, struct cal_buffer *out,
                  struct cal_error *err)
{
    const msgpack_object *solutions[N_SIDES] = {before, after};
    struct comparison c = {0};
    c.rows =
        CAL_NEW(&c.arena, struct row,
                (size_t)cal_map_at(before, "tensors").size + cal_map_at(after, "tensors").size);
    int rc = c.rows ? 0 : CAL_FAIL_NOMEM(err);
    for (int side = 0; side < N_SIDES && !rc; side++)
        rc = read_side(&c, solutions[side], side, err);
    double gain_db = cal_real_at(cal_map_find(after, "predicted"), "snr_db") -
                     cal_real_at(cal_map_find(before, "predicted"), "snr_db");
    double noises[N_SIDES] = {0};
    if (!isnan(gain_db)) {
        noises[BEFORE] = pow(10, fmin(gain_db, 0) / 10);
        noises[AFTER] = pow(10, fmin(-gain_db, 0) / 10);
    }
    for (size_t i = 0; i < c.names.n && !rc; i++)
        compare(&c.arena, &c.rows[i], noises);
    if (!rc && c.arena.failed)
        rc = CAL_FAIL_NOMEM(err);
    if (!rc) {
        qsort(c.rows, c.names.n, sizeof *c.rows, by_weight);
        struct cal_record answer = cal_record_open(out);
        for (int side = 0; side < N_SIDES; side++)
            pack_totals(solutions[side], cal_record_key(&answer, side_keys[side]));
        pack_changes(c.rows, c.names.n, &answer);
        rc = cal_buffer_check(out, err);
    }
    cal_names_fini(&c.names);
    cal_arena_fini(&c.arena);
    return rc;
}
