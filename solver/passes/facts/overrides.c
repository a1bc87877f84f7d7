#include "solver/passes/facts/overrides.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "solver/base/array.h"
#include "solver/passes/parts/candidates.h"
#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"

/* Each glob is tried on each name, which takes a few seconds at this many pairs. */
#define MAX_GLOB_TRIALS (UINT64_C(1) << 27)

static uint64_t precedence(const struct cal_solver *s, const struct cal_override *o)
{
    uint64_t plain = 0;
    for (size_t i = 0; i < o->match.size; i++)
        plain += o->match.bytes[i] != '*' && o->match.bytes[i] != '?';
    bool exact = o->match.size && cal_names_find(&s->graph->names, o->match) != CAL_NO_ID;
    return (uint64_t)o->with_solve << 33 | (uint64_t)exact << 32 | plain;
}

struct ranked {
    uint64_t precedence;
    const struct cal_override *override;
};

static int by_precedence(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->precedence != b->precedence)
        return a->precedence > b->precedence ? -1 : 1;
    return (a->override > b->override) - (a->override < b->override);
}

static struct cal_forced *forced_of(struct cal_solver *s, uint32_t t)
{
    struct cal_facts *facts = &s->facts[t];
    if (!facts->forced && (facts->forced = CAL_NEW(&s->arena, struct cal_forced, 1)))
        facts->forced->leader = facts->forced->first_follower = facts->forced->next_follower =
            CAL_NO_ID;
    return facts->forced;
}

static bool is_plain_range(const struct cal_override *o)
{
    return !cal_range_is_empty(o->range);
}

enum { TYPE, RANGE, SCHEME, TIE, N_PARTS };

static bool agree(const struct cal_override *a, const struct cal_override *b, int part)
{
    bool same_type = a->in_float == b->in_float &&
                     (a->type && b->type ? cal_type_equal(a->type, b->type) : a->type == b->type);
    if (part == TIE)
        return cal_text_equal(a->same_as, b->same_as);
    if (part == TYPE || cal_override_is_whole(a) || cal_override_is_whole(b))
        return same_type;
    if (part == RANGE)
        return cal_text_equal(a->range_of, b->range_of);
    return a->scheme == b->scheme && a->has_axis == b->has_axis && a->axis == b->axis &&
           a->block_size == b->block_size;
}

/* Overrides come in falling precedence. A whole type, or float, settles every part at once. */
static void claim(struct cal_solver *s, uint32_t t, const struct cal_override *o)
{
    struct cal_forced *forced = forced_of(s, t);
    if (!forced)
        return;
    const struct cal_override **parts[] = {&forced->type, &forced->range, &forced->scheme,
                                           &forced->tie};
    bool whole = cal_override_is_whole(o), beaten = false;
    bool sets[] = {whole || o->type, whole || is_plain_range(o) || o->range_of.size,
                   whole || o->has_scheme, o->same_as.size};
    for (int part = 0; part < N_PARTS; part++) {
        const struct cal_override *rival = *parts[part];
        if (!sets[part] || !rival)
            continue;
        bool equal = precedence(s, rival) == precedence(s, o);
        if (equal && !agree(rival, o, part))
            cal_refuse(s, t,
                       CAL_SAY(s, "the overrides for \"%.*s\" and \"%.*s\" disagree; remove one",
                               CAL_TEXT_ARG(rival->match), CAL_TEXT_ARG(o->match)));
        else if (equal && part == RANGE && is_plain_range(o))
            s->facts[t].range = cal_range_hull(s->facts[t].range, o->range);
        beaten |= whole && part != TIE;
    }
    for (int part = 0; part < N_PARTS; part++)
        if (sets[part] && !*parts[part] && (!beaten || part == TIE))
            *parts[part] = o;
    if (forced->range == o && is_plain_range(o)) {
        s->facts[t].range = o->range;
        s->facts[t].origin = CAL_ORIGIN_OVERRIDE;
    }
}

static bool matches(const char *glob, const char *name)
{
    return strcmp(glob, name) == 0 || fnmatch(glob, name, FNM_NOESCAPE) == 0;
}

static size_t float_ops(struct cal_solver *s, const char *glob, bool by_kind)
{
    size_t n = 0;
    for (uint32_t op = 0; op < s->graph->n_ops; op++) {
        /* Under `match`, the name of an unnamed op would mean its result. */
        bool named = by_kind || s->graph->ops[op].name.size;
        if ((named && matches(glob, cal_graph_op_name(s->graph, op).bytes)) ||
            (by_kind && matches(glob, cal_graph_kind(s->graph, op)))) {
            s->plans[op].barred = "an override leaves it in float";
            s->plans[op].overridden = true;
            n++;
        }
    }
    return n;
}

static int apply(struct cal_solver *s, const struct cal_override *o, uint64_t *trials,
                 struct cal_error *err)
{
    struct cal_text pattern = o->op.size ? o->op : o->match;
    const char *glob = CAL_SAY(s, "%.*s", CAL_TEXT_ARG(pattern));
    uint32_t exact = o->op.size ? CAL_NO_ID : cal_names_find(&s->graph->names, pattern);
    if (exact != CAL_NO_ID && !s->facts[exact].expressed && !o->in_float)
        return CAL_FAIL(err, CAL_EINVALID,
                        "override for \"%s\": the tensor holds integers, which are left alone",
                        glob);
    if (exact != CAL_NO_ID) {
        claim(s, exact, o);
        return 0;
    }
    *trials += s->graph->n_tensors;
    if (*trials > MAX_GLOB_TRIALS)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "the number of tensors times that of overrides with a glob or an op may be "
                        "at most %" PRIu64,
                        MAX_GLOB_TRIALS);
    size_t n = o->in_float ? float_ops(s, glob, o->op.size) : 0;
    for (uint32_t t = 0; !o->op.size && t < s->graph->n_tensors; t++) {
        if (s->facts[t].expressed && matches(glob, cal_graph_name(s->graph, t))) {
            claim(s, t, o);
            n++;
        }
    }
    if (!n && !s->arena.failed)
        return CAL_FAIL(err, CAL_EINVALID, "override for \"%s\": it matches no %s%s", glob,
                        o->op.size    ? "op"
                        : o->in_float ? "float tensor and no op"
                                      : "float tensor",
                        cal_accent_hint(pattern));
    return 0;
}

/* What keeps a type from being this tensor's, or NULL. */
static const char *misfit(struct cal_solver *s, uint32_t t, const struct cal_type *type)
{
    enum cal_float given = s->graph->tensors[t].expressed;
    if (given && type->expressed && given != type->expressed)
        return CAL_SAY(s, "the expressed type is %s, and the tensor is %s",
                       cal_float_name(type->expressed), cal_float_name(given));
    struct cal_value_type value = {.container = CAL_RANKED_TENSOR, .rank = s->facts[t].rank};
    if (value.rank == CAL_UNKNOWN)
        value.rank = CAL_MAX(type->rank, CAL_MIN(type->axis, CAL_MAX_RANK - 1) + 1);
    for (int axis = 0; axis < value.rank; axis++) {
        int64_t size = cal_tensor_channels(s, t, axis);
        value.shape[axis] = size == CAL_UNKNOWN ? CAL_DYNAMIC : size;
    }
    struct cal_error why;
    return cal_type_check_shape(type, &value, &why) ? CAL_SAY(s, "%s", why.message) : NULL;
}

static void force_type(struct cal_solver *s, uint32_t t, const struct cal_override *o)
{
    struct cal_facts *facts = &s->facts[t];
    if (o->in_float) {
        facts->barred = "an override leaves it in float";
        return;
    }
    const char *why = misfit(s, t, o->type);
    if (why) {
        cal_refuse(s, t, CAL_SAY(s, "its override does not fit: %s", why));
        return;
    }
    struct cal_choice *pin =
        cal_override_is_whole(o) ? CAL_NEW(&s->arena, struct cal_choice, 1) : NULL;
    if (!pin)
        return;
    *pin = (struct cal_choice){
        .type = *o->type,
        .scheme = o->type->kind == CAL_TYPE_PER_LAYER  ? CAL_PER_LAYER
                  : o->type->kind == CAL_TYPE_PER_AXIS ? CAL_PER_AXIS
                                                       : CAL_SUB_CHANNEL,
        .salience = CAL_SALIENCE_FORCED,
        .range = cal_type_reach(o->type),
        .accumulator_bits = cal_accumulator_bits(s->target, o->type->storage),
    };
    facts->pin = pin;
}

static int find_other(const struct cal_solver *s, const struct cal_override *o,
                      struct cal_text name, uint32_t *other, struct cal_error *err)
{
    *other = cal_names_find(&s->graph->names, name);
    if (*other == CAL_NO_ID || !s->facts[*other].expressed)
        return CAL_FAIL(err, CAL_EINVALID,
                        "override for \"%.*s\": there is no float tensor \"%.*s\"%s",
                        CAL_TEXT_ARG(o->match), CAL_TEXT_ARG(name), cal_accent_hint(name));
    return 0;
}

static void borrow_range(struct cal_solver *s, uint32_t t, uint32_t other)
{
    const struct cal_facts *lender = &s->facts[other];
    if (other == t)
        return;
    if (!lender->origin ||
        (lender->forced && lender->forced->range && lender->forced->range->range_of.size &&
         !cal_text_is(lender->forced->range->range_of, cal_graph_name(s->graph, other)))) {
        cal_refuse(s, t,
                   CAL_SAY(s, "it borrows the range of \"%s\", which has none of its own",
                           cal_graph_name(s->graph, other)));
        return;
    }
    s->facts[t].range = lender->range;
    s->facts[t].origin = CAL_ORIGIN_OVERRIDE;
}

static void follow(struct cal_solver *s, uint32_t t, uint32_t leader)
{
    struct cal_forced *lead = forced_of(s, leader), *forced = s->facts[t].forced;
    if (!lead || leader == t)
        return;
    const struct cal_facts *a = &s->facts[t], *b = &s->facts[leader];
    /* Under a target with formats, weights share a format. */
    bool weights = s->target->formats && a->constant && b->constant;
    if (weights && (cal_is_left_in_float(a) || cal_is_left_in_float(b)))
        return;
    if ((!weights && (a->constant || b->constant)) || cal_is_left_in_float(a) ||
        cal_is_left_in_float(b)) {
        cal_refuse(s, t,
                   CAL_SAY(s, "it cannot share a type with \"%s\": one is a constant or in float",
                           cal_graph_name(s->graph, leader)));
        return;
    }
    forced->leader = leader;
    forced->next_follower = lead->first_follower;
    lead->first_follower = t;
}

static int settle(struct cal_solver *s, uint32_t t, struct cal_error *err)
{
    const struct cal_forced *forced = s->facts[t].forced;
    uint32_t other = 0;
    if (forced->type)
        force_type(s, t, forced->type);
    if (forced->range && forced->range->range_of.size) {
        if (find_other(s, forced->range, forced->range->range_of, &other, err))
            return CAL_EINVALID;
        borrow_range(s, t, other);
    }
    if (forced->tie) {
        if (find_other(s, forced->tie, forced->tie->same_as, &other, err))
            return CAL_EINVALID;
        follow(s, t, other);
    }
    return 0;
}

int cal_apply_overrides(struct cal_solver *s, struct cal_error *err)
{
    struct cal_overrides overrides = s->problem->overrides;
    struct ranked *ranked = CAL_NEW(&s->arena, struct ranked, overrides.n);
    if (!ranked)
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < overrides.n; i++)
        ranked[i] = (struct ranked){precedence(s, &overrides.items[i]), &overrides.items[i]};
    qsort(ranked, overrides.n, sizeof *ranked, by_precedence);
    int rc = 0;
    uint64_t trials = 0;
    for (size_t i = 0; i < overrides.n && !rc; i++)
        rc = apply(s, ranked[i].override, &trials, err);
    for (uint32_t t = 0; overrides.n && t < s->graph->n_tensors && !rc; t++)
        if (s->facts[t].forced && s->facts[t].expressed)
            rc = settle(s, t, err);
    return rc;
}
