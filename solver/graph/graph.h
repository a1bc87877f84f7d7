/* graph.h: a model's tensors and ops, with ONNX's op names and attributes.
 * Tensors are numbered in the order of their names and ops in that of their first results, so no
 * pass over a graph can depend on the order in which it was written. */
#ifndef CAL_GRAPH_H
#define CAL_GRAPH_H

#include "solver/base/arena.h"
#include "solver/base/names.h"
#include "solver/stats/range.h"
#include "solver/types/public.h"

enum { CAL_UNKNOWN = -1 }; /* a rank, a size or an axis */

struct cal_graph_tensor {
    const int64_t *shape;
    const float *values; /* or NULL */
    size_t n_values;
    struct cal_range range;   /* empty unless the graph gives one */
    enum cal_float expressed; /* CAL_FLOAT_NONE if it is not given, or an integer */
    int rank;
    uint8_t integer_bits; /* 1 for a boolean, 0 for a float; an integer tensor is left alone */
    bool weight, input, output;
    uint32_t producer;                /* an op, or CAL_NO_ID */
    uint32_t first_reader, n_readers; /* in the graph's `readers` */
};

/* One number, a list of numbers, or a text. */
struct cal_attribute {
    struct cal_text name;
    struct cal_text text; /* or absent */
    const double *numbers;
    size_t n;
};

struct cal_op {
    uint32_t kind;        /* in the graph's `kinds` */
    struct cal_text name; /* with a closing NUL; may be absent or repeated */
    uint32_t first_use, n_inputs;
    const uint32_t *outputs; /* at least one; any but the first may be CAL_NO_ID */
    uint32_t n_outputs, n_attributes;
    const struct cal_attribute *attributes;
};

/* One operand of one op. */
struct cal_use {
    uint32_t tensor; /* CAL_NO_ID for an optional operand that is left out */
    uint32_t op;
};

/* A zeroed graph is empty. Its arrays lie in `arena`; names and texts of attributes are borrowed.
 */
struct cal_graph {
    struct cal_arena arena;
    struct cal_names names, kinds;
    struct cal_graph_tensor *tensors; /* by id in `names` */
    struct cal_op *ops;
    struct cal_use *uses;
    uint32_t n_tensors, n_ops, n_uses;
    uint32_t *readers; /* uses, grouped by tensor */
    uint32_t *order;   /* ops, each after those that it reads from */
};

void cal_graph_fini(struct cal_graph *graph);

/* Gives an empty graph its tensors, about which nothing is known yet. Sorts `names`, in which a
 * name may repeat. */
int cal_graph_add_tensors(struct cal_graph *graph, struct cal_text *names, size_t n,
                          struct cal_error *err);

/* Once tensors, ops and the tensor of each use are set: renumbers the ops and fills in the rest.
 * Fails with CAL_EINVALID if a tensor has two sources or depends on itself. */
int cal_graph_link(struct cal_graph *graph, struct cal_error *err);

static inline const char *cal_graph_name(const struct cal_graph *graph, uint32_t tensor)
{
    return cal_names_text(&graph->names, tensor).bytes;
}

static inline const char *cal_graph_kind(const struct cal_graph *graph, uint32_t op)
{
    return cal_names_text(&graph->kinds, graph->ops[op].kind).bytes;
}

/* An op without a name goes by that of its first result. */
struct cal_text cal_graph_op_name(const struct cal_graph *graph, uint32_t op);

/* The tensor of operand `input`, or CAL_NO_ID. */
static inline uint32_t cal_graph_input(const struct cal_graph *graph, uint32_t op, uint32_t input)
{
    const struct cal_op *node = &graph->ops[op];
    return input < node->n_inputs ? graph->uses[node->first_use + input].tensor : CAL_NO_ID;
}

/* A hash of the ops' kinds, operands and results, and of the weights' shapes. */
struct cal_fingerprint {
    char text[17];
};

struct cal_fingerprint cal_graph_fingerprint(const struct cal_graph *graph);

/* NULL if the op lacks it. */
const struct cal_attribute *cal_op_attribute(const struct cal_op *op, const char *name);

/* Reads the attribute `perm` of an op whose operand has `rank` axes, or CAL_UNKNOWN; without it the
 * axes are reversed. Returns the rank, or CAL_UNKNOWN if they give no permutation. */
int cal_op_permutation(const struct cal_op *op, int rank, uint8_t perm[CAL_MAX_RANK]);

/* The value of an attribute that is one number, or else `otherwise`. */
double cal_op_number(const struct cal_op *op, const char *name, double otherwise);

#endif
