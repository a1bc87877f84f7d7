/* entry.h: the msgpack form of one tensor, op or use in a solution or an explanation. */
#ifndef CAL_PROTO_ENTRY_H
#define CAL_PROTO_ENTRY_H

#include "proto/pack.h"
#include "solver/solve/solver.h"

/* What stands for the text, scales and zero points of a type that has several. */
enum cal_channel_detail { CAL_CHANNELS_LISTED, CAL_CHANNELS_COUNTED, CAL_CHANNELS_NIL };

/* Writes entries to `out`. Its `text` starts empty, and is for `cal_buffer_fini`. */
struct cal_entries {
    const struct cal_solver *solver;
    const struct cal_graph *graph;
    struct cal_buffer *out;
    struct cal_buffer text; /* of the type of `spelt`, which the members of a cluster share */
    const struct cal_choice *spelt;
    enum cal_channel_detail detail;
};

/* Each starts an entry, to which the caller may add keys. */
struct cal_record cal_entries_open_tensor(struct cal_entries *w, uint32_t t);
struct cal_record cal_entries_open_op(const struct cal_entries *w, uint32_t op);
struct cal_record cal_entries_open_use(const struct cal_entries *w, uint32_t use);

/* A use with its type; nothing for one that has its tensor's. */
void cal_entries_pack_use(struct cal_entries *w, uint32_t use);

#endif
