#include "proto/solving/explanation.h"

#include "proto/solving/entry.h"
#include "solver/export/explain.h"
#include "solver/solve/parts/selected.h"

static void pack_own_uses(struct cal_entries *w, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &w->graph->tensors[t];
    const uint32_t *readers = w->graph->readers + tensor->first_reader;
    size_t n = 0;
    for (uint32_t r = 0; r < tensor->n_readers; r++)
        n += cal_use_choice(w->solver, readers[r]) != NULL;
    cal_pack_array(w->out, n);
    for (uint32_t r = 0; r < tensor->n_readers; r++)
        cal_entries_pack_use(w, readers[r]);
}

/* The other tensors in the clusters of a tensor and of its uses. */
static void pack_tied(struct cal_solver *s, uint32_t t, struct cal_buffer *out)
{
    const struct cal_graph *graph = s->graph;
    const struct cal_graph_tensor *tensor = &graph->tensors[t];
    bool *own = CAL_NEW(&s->arena, bool, s->n_anchors);
    bool *tied = CAL_NEW(&s->arena, bool, graph->n_tensors);
    if (!own || !tied) {
        out->failed = true;
        return;
    }
    size_t n = 0;
    for (uint32_t r = 0; r <= tensor->n_readers; r++) {
        uint32_t anchor = r ? graph->n_tensors + graph->readers[tensor->first_reader + r - 1] : t;
        uint32_t cluster = s->anchors[anchor].cluster;
        if (cluster == CAL_NO_ID || own[cluster] || !s->anchors[anchor].choice)
            continue;
        own[cluster] = true;
        CAL_EACH_MEMBER (s, cluster, a) {
            uint32_t member = cal_anchor_tensor(s, a);
            n += member != t && !tied[member];
            tied[member] = member != t;
        }
    }
    cal_pack_array(out, n);
    for (uint32_t member = 0; member < graph->n_tensors; member++)
        if (tied[member])
            cal_pack_string(out, cal_graph_name(graph, member));
}

void cal_explanation_pack(struct cal_solver *solver, uint32_t tensor, struct cal_buffer *out)
{
    struct cal_entries w = {.solver = solver, .graph = solver->graph, .out = out};
    struct cal_record record = cal_entries_open_tensor(&w, tensor);
    cal_pack_string(cal_record_key(&record, "tensor"), cal_graph_name(solver->graph, tensor));
    cal_record_key(&record, "uses");
    pack_own_uses(&w, tensor);
    pack_tied(solver, tensor, cal_record_key(&record, "tied"));
    w.text.size = 0;
    cal_explain(solver, tensor, &w.text);
    out->failed |= w.text.failed;
    /* A list, because a name may hold a line end itself. */
    size_t n = 0;
    for (size_t i = 0; i < w.text.size; i++)
        n += w.text.bytes[i] == '\0';
    cal_pack_array(cal_record_key(&record, "explanation"), n);
    for (const char *line = w.text.bytes; n-- > 0; line += strlen(line) + 1)
        cal_pack_string(out, line);
    cal_buffer_fini(&w.text);
}
