#include "solver/targets/target.h"

#include "solver/base/words.h"

const char *cal_scheme_name(enum cal_scheme scheme)
{
    static const char *const names[] = {"per-layer",      "per-axis", "sub-channel",
                                        "explicit-scale", "dynamic",  NULL};
    return names[scheme];
}

static const struct cal_rule *find_rule(const struct cal_target *target, struct cal_text *op,
                                        bool (*matches)(struct cal_text, struct cal_text))
{
    for (; target; target = target->base) {
        for (size_t i = 0; i < target->n_rules; i++) {
            const char *ops = target->rules[i].ops;
            for (struct cal_text word = cal_next_word(&ops); word.size;
                 word = cal_next_word(&ops)) {
                if (matches(word, *op)) {
                    *op = word;
                    return &target->rules[i];
                }
            }
        }
    }
    return NULL;
}

const struct cal_rule *cal_target_rule(const struct cal_target *target, struct cal_text op)
{
    return find_rule(target, &op, cal_text_equal);
}

/* The next letter or digit from `*at` on, in lower case; 0 at the end. */
static int next_letter(struct cal_text text, size_t *at)
{
    while (*at < text.size && strchr(" \t._-", text.bytes[*at]))
        ++*at;
    return *at < text.size ? text.bytes[(*at)++] | 0x20 : 0;
}

/* Equal but for case, spaces and punctuation. */
static bool looks_like(struct cal_text a, struct cal_text b)
{
    size_t i = 0, k = 0;
    for (int letter = 1; letter;) {
        letter = next_letter(a, &i);
        if (letter != next_letter(b, &k))
            return false;
    }
    return true;
}

struct cal_text cal_target_spelling(const struct cal_target *target, struct cal_text op)
{
    return find_rule(target, &op, looks_like) ? op : (struct cal_text){0};
}
