/* explain.c: says in plain words why a tensor has its type. */
#include <inttypes.h>

#include "solver/methods/noise.h"
#include "solver/passes/facts/tensors.h"
#include "solver/passes/goal/noise.h"
#include "solver/passes/goal/rewrites.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/prediction.h"
#include "solver/passes/parts/selected.h"
#include "solver/passes/parts/wishes.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/passes.h"
#include "solver/passes/rounds/clusters.h"
#include "solver/passes/rounds/tie_chains.h"
#include "solver/types/type.h"

enum { LISTED_READERS = 8 }; /* the rest are counted */

#define SENTENCE(out, ...) (cal_buffer_printf(out, __VA_ARGS__), cal_buffer_append(out, ".", 2))

static const char *name_of(const struct cal_solver *s, uint32_t anchor)
{
    return cal_graph_name(s->graph, cal_anchor_tensor(s, anchor));
}

static const char *origin_of(struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    switch (facts->origin) {
    case CAL_ORIGIN_OBSERVED:
        return "observed";
    case CAL_ORIGIN_GRAPH:
        return tensor->values   ? "from its values in the graph"
               : facts->summary ? "given in the graph, and observed"
                                : "given in the graph";
    case CAL_ORIGIN_OVERRIDE:
        return CAL_SAY(s, "forced by the override for \"%.*s\"",
                       CAL_TEXT_ARG(facts->forced->range->match));
    case CAL_ORIGIN_DERIVED:
        return facts->fused ? "not observed, but known from the op that reads it"
                            : CAL_SAY(s, "not observed, but known through %s",
                                      cal_op_label(s, tensor->producer));
    default:
        return "not observed, so all that its type can hold";
    }
}

static void tell_type(struct cal_solver *s, const struct cal_choice *choice, struct cal_buffer *out)
{
    const struct cal_type *type = &choice->type;
    double least = INFINITY, most = 0;
    for (size_t i = 0; i < type->n; i++) {
        least = fmin(least, type->scales[i]);
        most = fmax(most, type->scales[i]);
    }
    if (type->kind == CAL_TYPE_ANY) {
        cal_storage_write(type->storage, out);
        SENTENCE(out,
                 ", %s. Its layer is rewritten, so its scales are found when the model is written",
                 cal_scheme_name(choice->scheme));
        return;
    }
    if (type->kind == CAL_TYPE_PER_LAYER) {
        SENTENCE(out, "%s: %s, scale %g, zero point %" PRId64, cal_type_label(s, type),
                 cal_scheme_name(choice->scheme), least, type->zero_points[0]);
        return;
    }
    cal_storage_write(type->storage, out);
    cal_buffer_printf(out, ", %s, with %zu scales from %g to %g", cal_scheme_name(choice->scheme),
                      type->n, least, most);
    if (type->kind == CAL_TYPE_PER_AXIS)
        cal_buffer_printf(out, " on axis %" PRId32, type->axis);
    cal_buffer_append(out, ".", 2);
}

static void tell_observations(const struct cal_observed *observed, struct cal_buffer *out)
{
    const struct cal_summary *summary = &observed->summary;
    /* A bare range comes without a count. */
    if (summary->count == 0 && !cal_range_is_empty(summary->range))
        cal_buffer_puts(out, "The run has only ranges of it");
    else
        cal_buffer_printf(out, "The run has %" PRIu64 " finite values of it", summary->count);
    cal_buffer_printf(out, ", in %" PRIu64 " batch%s", summary->batches,
                      summary->batches == 1 ? "" : "es");
    if (!cal_span_is_empty(observed->steps))
        cal_buffer_printf(out, " from step %" PRId64 " to %" PRId64 "%s", observed->steps.first,
                          observed->steps.last,
                          observed->widened ? ", as the last steps held too little" : "");
    cal_buffer_append(out, ".", 2);
}

static void tell_data(struct cal_solver *s, uint32_t t, struct cal_buffer *out)
{
    const struct cal_facts *facts = &s->facts[t];
    if (!facts->origin) {
        SENTENCE(out, "It has no data, and needs none");
        return;
    }
    SENTENCE(out, "Its range is [%g, %g]: %s", facts->range.min, facts->range.max, origin_of(s, t));
    if (facts->observed && facts->observed->summary.batches)
        tell_observations(facts->observed, out);
    struct cal_nonfinite odd = cal_count_nonfinite(s, t);
    if (odd.nan || odd.pos_inf || odd.neg_inf)
        SENTENCE(out, "Its %" PRIu64 " NaN, %" PRIu64 " +inf and %" PRIu64 " -inf are left out",
                 odd.nan, odd.pos_inf, odd.neg_inf);
    float limit = cal_outlier_limit_of(facts);
    if (isfinite(limit))
        SENTENCE(out,
                 "But for a few outliers it lies within %.3g of 0, and a type must serve that too",
                 limit);
    if (facts->fused) {
        uint32_t use = s->graph->readers[s->graph->tensors[t].first_reader];
        SENTENCE(out, "That range is cut to what its only reader, %s, lets through",
                 cal_op_label(s, s->graph->uses[use].op));
    }
}

/* Such as `"b", through Concat "cat"`. */
static const char *member_label(struct cal_solver *s, uint32_t anchor, uint32_t member)
{
    if (anchor == member)
        return "this tensor";
    return CAL_SAY(s, "\"%s\", tied to it through %s", name_of(s, member),
                   cal_tie_chain(s, anchor, member));
}

static void tell_end(struct cal_solver *s, uint32_t anchor, bool greatest, struct cal_buffer *out)
{
    uint32_t member = cal_find_extreme(s, s->anchors[anchor].cluster, greatest);
    if (member == CAL_NO_ID)
        return;
    uint32_t t = cal_anchor_tensor(s, member);
    float end = greatest ? s->facts[t].range.max : s->facts[t].range.min;
    struct cal_range own = s->facts[cal_anchor_tensor(s, anchor)].range;
    struct cal_range chosen = s->anchors[anchor].choice->range;
    const char *word = greatest ? "maximum" : "minimum";
    if (end != (greatest ? own.max : own.min) ||
        (member != anchor && cal_has_forced_range(s, member)))
        SENTENCE(out, "The %s, %g, is that of %s; it is %s", word, end,
                 member_label(s, anchor, member), origin_of(s, t));
    if (greatest ? chosen.max < end : chosen.min > end)
        SENTENCE(out, "The method %s clips the %s to %g", cal_method_name(s->problem->method.kind),
                 word, greatest ? chosen.max : chosen.min);
    if (s->refines && (greatest ? chosen.max > fmaxf(end, 0) : chosen.min < fminf(end, 0)))
        SENTENCE(out, "The type reaches %g, as new inputs may pass that %s",
                 greatest ? chosen.max : chosen.min, word);
    if (greatest ? end < 0 : end > 0)
        SENTENCE(out,
                 "The range was widened from %g to hold zero, which must be exact for "
                 "padding and for the zero point",
                 end);
}

/* Gives false if the cluster's type was solved from ranges. */
static bool tell_pin(struct cal_solver *s, uint32_t anchor, struct cal_buffer *out)
{
    const struct cal_choice *choice = s->anchors[anchor].choice;
    uint32_t pinned = CAL_NO_ID;
    CAL_EACH_MEMBER (s, s->anchors[anchor].cluster, a) {
        const struct cal_choice *pin = cal_tensor_pin(s, cal_anchor_tensor(s, a));
        if (pin && pin->type.scales == choice->type.scales && pinned != anchor)
            pinned = a;
    }
    if (pinned == CAL_NO_ID)
        return false;
    uint32_t t = cal_anchor_tensor(s, pinned);
    if (choice->salience == CAL_SALIENCE_FORCED)
        SENTENCE(out, "The override for \"%.*s\" forces this type on %s",
                 CAL_TEXT_ARG(s->facts[t].forced->type->match), member_label(s, anchor, pinned));
    else
        SENTENCE(out, "The kernel of %s requires this type of %s",
                 cal_op_label(s, s->graph->tensors[t].producer), member_label(s, anchor, pinned));
    return true;
}

static void tell_wishes(struct cal_solver *s, uint32_t anchor, uint32_t member,
                        struct cal_buffer *out)
{
    const struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, member)];
    struct cal_wish wish = cal_wish_of(facts);
    if (wish.storage)
        SENTENCE(out, "The override for \"%.*s\" forces the storage of %s",
                 CAL_TEXT_ARG(facts->forced->type->match), member_label(s, anchor, member));
    if (wish.scheme)
        SENTENCE(out, "The override for \"%.*s\" forces the scheme of %s",
                 CAL_TEXT_ARG(wish.scheme->match), member_label(s, anchor, member));
}

static void tell_cluster(struct cal_solver *s, uint32_t anchor, struct cal_buffer *out)
{
    size_t n = 0;
    uint32_t wisher = CAL_NO_ID;
    CAL_EACH_MEMBER (s, s->anchors[anchor].cluster, a) {
        struct cal_wish wish = cal_wish_of(&s->facts[cal_anchor_tensor(s, a)]);
        if ((wish.storage || wish.scheme) && cal_bears_overrides(s, a) && wisher != anchor)
            wisher = a;
        n++;
    }
    if (n > 1)
        SENTENCE(out, "It is one of %zu tensors and operands that share this type", n);
    if (wisher != CAL_NO_ID)
        tell_wishes(s, anchor, wisher, out);
    if (tell_pin(s, anchor, out))
        return;
    tell_end(s, anchor, false, out);
    tell_end(s, anchor, true, out);
    struct cal_range range = s->anchors[anchor].choice->range;
    if (range.min == 0 && range.max == 0)
        SENTENCE(out, "It holds only zeros, so its scale is a small placeholder");
}

static void tell_constant(struct cal_solver *s, uint32_t use, struct cal_buffer *out)
{
    uint32_t op = s->graph->uses[use].op;
    if (s->plans[op].state == CAL_OP_VIEW)
        SENTENCE(out, "It has the scales of \"%s\", which %s makes of it",
                 cal_graph_name(s->graph, s->graph->ops[op].outputs[0]), cal_op_label(s, op));
    else if (cal_op_table_of(s, op) != CAL_NO_ID)
        SENTENCE(out, "It is a table whose rows %s looks up, so each has a scale",
                 cal_op_label(s, op));
    else if (cal_use_role(s, use) == CAL_OPERAND_BIAS)
        SENTENCE(out,
                 "It is the bias of %s, whose kernel requires the scale of \"%s\" times "
                 "that of \"%s\"",
                 cal_op_label(s, op), cal_graph_name(s->graph, cal_graph_input(s->graph, op, 0)),
                 cal_graph_name(s->graph, cal_graph_input(s->graph, op, 1)));
    else
        SENTENCE(out, "It is the weight of %s, so each scale holds its slice's values",
                 cal_op_label(s, op));
}

static void tell_damage(const struct cal_solver *s, uint32_t anchor, struct cal_buffer *out)
{
    const struct cal_type *type = &s->anchors[anchor].choice->type;
    struct cal_range range = s->facts[cal_anchor_tensor(s, anchor)].range;
    if (type->n == 1 && cal_storage_is_integer(type->storage) && !cal_range_is_empty(range) &&
        !cal_rewrite_of(&s->facts[cal_anchor_tensor(s, anchor)])) {
        double least = cal_storage_least(type->storage) - (double)type->zero_points[0];
        double most = cal_storage_greatest(type->storage) - (double)type->zero_points[0];
        double low = rint(range.min / type->scales[0]), high = rint(range.max / type->scales[0]);
        SENTENCE(out, "It uses %.0f of %.0f codes%s",
                 fmin(fmax(high, least), most) - fmin(fmax(low, least), most) + 1, most - least + 1,
                 low < least || high > most ? ", and saturates" : "");
    }
    if (s->anchors[anchor].snr_db >= CAL_EXACT_DB)
        SENTENCE(out, "It is predicted to lose nothing");
    else
        SENTENCE(out, "Its predicted signal-to-noise ratio is %.1f dB",
                 cal_tenths(s->anchors[anchor].snr_db));
}

static void tell_effect(const struct cal_solver *s, uint32_t anchor, uint32_t home,
                        struct cal_buffer *out)
{
    double noise = s->anchors[home].cluster == CAL_NO_ID ? s->anchors[anchor].noise : 0;
    CAL_EACH_MEMBER (s, s->anchors[home].cluster, a)
        noise += s->anchors[a].noise;
    if (noise > 0)
        SENTENCE(out,
                 "Rounding it causes %.3g%% of the outputs' noise, which leaves them %.1f dB in "
                 "all; its gain is %s",
                 100 * noise / s->noise, cal_predicted_db(s),
                 s->measured ? "measured" : "estimated through the graph");
}

static void tell_rewrite(struct cal_solver *s, const struct cal_site *site, struct cal_buffer *out)
{
    const struct cal_rewrite *rewrite = site->chosen;
    if (rewrite->scales)
        SENTENCE(out, "The type is that of its channels once they are %s, %s",
                 rewrite->shifts ? "shifted and scaled" : "scaled",
                 site->weight == CAL_NO_ID
                     ? "by ops of their own"
                     : CAL_SAY(s, "which is folded into %s",
                               cal_op_label(s, s->graph->uses[site->weight].op)));
    if (rewrite->n_float)
        SENTENCE(out, "%" PRIu32 " of its channels go through a product in float",
                 rewrite->n_float);
    SENTENCE(out, "This rewrite lowers the noise from it and its layers' weights by %.1f dB",
             10 * log10(cal_site_noise(s, site, NULL) / cal_site_noise(s, site, rewrite)));
}

static void tell_reasons(struct cal_solver *s, uint32_t anchor, struct cal_buffer *out)
{
    uint32_t n = s->graph->n_tensors;
    uint32_t home =
        anchor >= n && cal_use_role(s, anchor - n) == CAL_OPERAND_DATA && s->anchors[anchor].live
            ? cal_use_home(s, anchor - n)
            : anchor;
    const struct cal_facts *facts = &s->facts[cal_anchor_tensor(s, anchor)];
    if (cal_rewrite_of(facts)) {
        tell_rewrite(s, facts->site, out);
    } else if (s->anchors[home].cluster != CAL_NO_ID) {
        tell_cluster(s, home, out);
    } else {
        if (anchor >= n)
            tell_constant(s, anchor - n, out);
        tell_wishes(s, anchor, anchor, out);
    }
    if (s->anchors[anchor].choice->notes)
        SENTENCE(out, "On the way: %s", s->anchors[anchor].choice->notes);
    tell_damage(s, anchor, out);
    tell_effect(s, anchor, home, out);
}

/* The anchor at which a tensor's own type was decided. */
static uint32_t deciding_anchor(const struct cal_solver *s, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    for (uint32_t r = 0; !s->anchors[t].live && r < tensor->n_readers; r++) {
        uint32_t use = s->graph->readers[tensor->first_reader + r];
        if (cal_use_anchor(s, use)->choice == s->anchors[t].choice)
            return s->graph->n_tensors + use;
    }
    return t;
}

static void tell_readers(struct cal_solver *s, uint32_t t, struct cal_buffer *out)
{
    size_t n = 0;
    CAL_EACH_READER (s, t, use) {
        uint32_t op = s->graph->uses[use].op;
        const struct cal_choice *choice = cal_use_choice(s, use);
        if ((!choice && s->plans[op].state != CAL_OP_FLOAT) || n++ >= LISTED_READERS)
            continue;
        if (!choice) {
            SENTENCE(out, "Its reader %s stays in float: %s", cal_op_label(s, op),
                     cal_float_reason(&s->plans[op]));
            continue;
        }
        cal_buffer_printf(out, "As operand %" PRIu32 " of %s it is %s ",
                          use - s->graph->ops[op].first_use, cal_op_label(s, op),
                          s->facts[t].typed && !s->facts[t].constant ? "requantized to"
                                                                     : "quantized to");
        tell_type(s, choice, out);
        tell_reasons(s, s->graph->n_tensors + use, out);
    }
    if (n > LISTED_READERS)
        SENTENCE(out, "%zu more ops read it in float or in a type of their own",
                 n - LISTED_READERS);
}

static void tell_format(struct cal_solver *s, uint32_t t, const struct cal_choice *choice,
                        struct cal_buffer *out)
{
    const struct cal_format *format = choice->format;
    if (choice->type.n)
        tell_type(s, choice, out);
    else if (format->block)
        SENTENCE(out, "%s, with a scale%s for each %d values of a row", format->name,
                 format->zero_points ? " and a zero point" : "", format->block);
    else
        SENTENCE(out, "%s, with a scale for each row", format->name);
    SENTENCE(out, "%s", choice->notes);
    if (choice->global_scale)
        SENTENCE(out, "Its global scale, %g, holds twice the greatest value that shares it",
                 choice->global_scale);
    if (s->anchors[t].noise > 0)
        SENTENCE(out, "Rounding it causes %.2g%% of the outputs' noise, by %s gains",
                 100 * cal_noise_share(s, t), s->measured ? "measured" : "estimated");
}

/* Appends sentences, each closed by a NUL. */
static void tell(struct cal_solver *solver, uint32_t tensor, struct cal_buffer *out)
{
    const struct cal_facts *facts = &solver->facts[tensor];
    const struct cal_choice *choice = cal_tensor_choice(solver, tensor);
    uint32_t producer = solver->graph->tensors[tensor].producer;
    cal_buffer_printf(out, "\"%s\" ", cal_graph_name(solver->graph, tensor));
    if (!facts->expressed) {
        SENTENCE(out, "%s, so it is left alone",
                 facts->position ? "stands for a size or a position"
                                 : "holds integers or booleans");
        return;
    }
    if (choice) {
        cal_buffer_puts(out, "is ");
        if (choice->format) {
            tell_format(solver, tensor, choice, out);
            return;
        }
        tell_type(solver, choice, out);
    } else {
        SENTENCE(out, "stays in float: %s",
                 facts->barred ? facts->barred
                               : "no op must give it quantized, and not all take it so");
    }
    tell_data(solver, tensor, out);
    if (choice)
        tell_reasons(solver, deciding_anchor(solver, tensor), out);
    if (producer != CAL_NO_ID && solver->plans[producer].state == CAL_OP_FLOAT)
        SENTENCE(out, "Its producer %s stays in float: %s", cal_op_label(solver, producer),
                 cal_float_reason(&solver->plans[producer]));
    tell_readers(solver, tensor, out);
}

/* The other tensors in the clusters of a tensor and of its uses. */
static void list_tied(struct cal_solver *s, uint32_t t, struct cal_solution *out)
{
    const struct cal_graph *graph = s->graph;
    const struct cal_graph_tensor *tensor = &graph->tensors[t];
    bool *own = CAL_NEW(&s->arena, bool, s->n_anchors);
    bool *tied = CAL_NEW(&s->arena, bool, graph->n_tensors);
    out->tied.items = CAL_NEW(&out->arena, const char *, graph->n_tensors);
    if (!own || !tied || !out->tied.items)
        return;
    for (uint32_t r = 0; r <= tensor->n_readers; r++) {
        uint32_t anchor = r ? graph->n_tensors + graph->readers[tensor->first_reader + r - 1] : t;
        uint32_t cluster = s->anchors[anchor].cluster;
        if (cluster == CAL_NO_ID || own[cluster] || !s->anchors[anchor].choice)
            continue;
        own[cluster] = true;
        CAL_EACH_MEMBER (s, cluster, a)
            tied[cal_anchor_tensor(s, a)] = true;
    }
    for (uint32_t member = 0; member < graph->n_tensors; member++)
        if (tied[member] && member != t)
            out->tied.items[out->tied.n++] = out->tensors[member].name;
}

void cal_explain(struct cal_solver *s, uint32_t tensor, struct cal_solution *out)
{
    struct cal_buffer text = {0};
    tell(s, tensor, &text);
    size_t n = 0;
    for (size_t i = 0; i < text.size; i++)
        n += text.bytes[i] == '\0';
    const char *line = CAL_COPY(&out->arena, text.bytes, text.size);
    out->explanation.items = CAL_NEW(&out->arena, const char *, n);
    out->arena.failed |= text.failed;
    for (; !out->arena.failed && out->explanation.n < n; line += strlen(line) + 1)
        out->explanation.items[out->explanation.n++] = line;
    cal_buffer_fini(&text);
    list_tied(s, tensor, out);
}
