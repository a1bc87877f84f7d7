/* target.h: the msgpack form of a target, which docs/targets.md describes. */
#ifndef CAL_PROTO_TARGET_H
#define CAL_PROTO_TARGET_H

#include <msgpack.h>

#include "solver/base/arena.h"
#include "solver/targets/target.h"

/* Reads the name of a built-in target, or a table, whose parts go in `arena`. */
int cal_target_read(const msgpack_object *value, struct cal_arena *arena, struct cal_target *out,
                    struct cal_error *err);

/* Reads a type in MLIR's syntax that values can be stored in: a uniform one with its zero points
 * inside its storage, `any` or `calibrated`. Its arrays go in `arena`. */
int cal_usable_type_read(struct cal_text text, struct cal_arena *arena, struct cal_type *out,
                         struct cal_error *err);

/* Reads one of `words`, which have a space between them, as its place among them. */
struct cal_word {
    const char *words;
    int index;
};

int cal_read_word(const msgpack_object *value, void *word, struct cal_error *err);

/* Reads a floor in dB into a double. */
int cal_read_floor(const msgpack_object *value, void *out, struct cal_error *err);

#define CAL_SCHEME_WORDS "per-layer per-axis sub-channel"

#endif
