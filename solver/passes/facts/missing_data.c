#include "solver/passes/facts/missing_data.h"

#include <inttypes.h>

#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/verdicts.h"
#include "solver/passes/parts/wording.h"
#include "solver/stats/slices.h"

static const char *why_incomplete(struct cal_solver *s, const struct cal_summary *summary)
{
    uint64_t seen = summary->count + summary->nan + summary->pos_inf + summary->neg_inf;
    if (summary->whole > seen)
        return CAL_SAY(s,
                       "a shard is missing: %" PRIu64 " of its %" PRIu64
                       " values were observed; let every rank send its shard",
                       seen, summary->whole);
    if (summary->uneven)
        return "a shard is missing, or some came more often than others; let every rank send its "
               "shard, and declare the ranks";
    struct cal_slicing slicing = cal_summary_slicing(summary);
    size_t empty = cal_first_empty_slice(summary);
    if (empty == cal_slicing_count(slicing))
        return NULL;
    return CAL_SAY(
        s, "channel %zu of %" PRIu32 " has no finite values, or the shard that holds it is missing",
        empty / slicing.n_blocks, slicing.n_channels);
}

static const char *why_no_data(struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_graph_tensor *tensor = &s->graph->tensors[t];
    const struct cal_summary *summary = facts->summary;
    if (tensor->n_values || (summary && (summary->nan || summary->pos_inf || summary->neg_inf)))
        return "no finite values, only NaN or infinity";
    if (summary || tensor->values)
        return "only empty tensors were observed";
    if (facts->observed)
        return "never observed in the chosen steps";
    if (s->problem->window)
        return CAL_SAY(s, "never observed%s", cal_accent_hint(cal_names_text(&s->graph->names, t)));
    return "never observed, and the graph gives no range or values";
}

/* As of an expert that no token reached. Float is safe for it, unless an override wants a type. */
static bool is_unreached(const struct cal_solver *s, uint32_t t)
{
    const struct cal_facts *facts = &s->facts[t];
    const struct cal_summary *summary = facts->summary;
    return !facts->origin && !facts->constant && !facts->forced && !s->target->integer_only &&
           summary && summary->batches && !summary->nan && !summary->pos_inf && !summary->neg_inf;
}

bool cal_require_data(struct cal_solver *s, uint32_t tensor)
{
    uint32_t t = s->facts[tensor].origin == CAL_ORIGIN_OVERRIDE ? tensor : s->facts[tensor].source;
    struct cal_facts *facts = &s->facts[t];
    if (is_unreached(s, t)) {
        cal_bar_tensor(s, t, "no value reached it, as only empty tensors were observed");
        return false;
    }
    if (!facts->checked) {
        facts->checked = true;
        if (!facts->origin)
            facts->lack = why_no_data(s, t);
        else if (facts->summary && facts->origin <= CAL_ORIGIN_GRAPH)
            facts->lack = why_incomplete(s, facts->summary);
    }
    if (facts->lack)
        cal_fault(s, t, facts->lack);
    return !facts->lack;
}
