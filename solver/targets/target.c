#include "solver/targets/target.h"

const char *cal_scheme_name(enum cal_scheme scheme)
{
    static const char *const names[] = {"per-layer", "per-axis", "sub-channel", "explicit-scale"};
    return names[scheme];
}

struct cal_text cal_next_word(const char **list)
{
    if (!*list)
        return (struct cal_text){0};
    const char *start = *list + strspn(*list, " ");
    size_t size = strcspn(start, " ");
    *list = start + size;
    return (struct cal_text){start, size};
}

const struct cal_rule *cal_target_rule(const struct cal_target *target, struct cal_text op)
{
    for (; target; target = target->base) {
        for (size_t i = 0; i < target->n_rules; i++) {
            const char *ops = target->rules[i].ops;
            for (struct cal_text word = cal_next_word(&ops); word.size; word = cal_next_word(&ops))
                if (cal_text_equal(word, op))
                    return &target->rules[i];
        }
    }
    return NULL;
}
