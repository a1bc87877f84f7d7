/* ops.h: what ONNX's ops mean under any target. Python reads its lists of ops from here too. */
#ifndef CAL_OPS_H
#define CAL_OPS_H

#include "solver/base/text.h"

/* The operand at whose 0 the result is infinite. */
enum cal_pole {
    CAL_POLE_NONE,
    CAL_POLE_FIRST,
    CAL_POLE_SECOND,
    CAL_POLE_PASSED, /* none, but a 0 stays a 0 for the next op */
};

/* How an op sums the products of its first two operands. */
enum cal_product {
    CAL_PRODUCT_NONE,
    CAL_PRODUCT_MATRIX,      /* by the attributes `transA` and `transB` */
    CAL_PRODUCT_CONVOLUTION, /* its weight is [output, input of a group, kernel...] */
    CAL_PRODUCT_TRANSPOSED,  /* its weight is [input, output of a group, kernel...] */
};

/* How the noise in an operand reaches the result, where no gain was measured. */
enum cal_flow {
    CAL_FLOW_RELATIVE, /* the result keeps the operand's signal-to-noise ratio */
    CAL_FLOW_ADDS,     /* it arrives as it is */
    CAL_FLOW_MULTIPLIES,
    CAL_FLOW_AVERAGES,
    CAL_FLOW_NORMALIZES, /* to a mean square of 1, times operand 1 and plus operand 2 */
};

struct cal_traits {
    const char *ops; /* names, with a space between them */
    enum cal_pole pole;
    enum cal_product product;
    enum cal_flow flow;
    bool keeps_channels;  /* a positive factor on a channel of its operand passes to its result */
    bool last_axis;       /* of a norm: its scale and bias lie along that */
    bool view;            /* its result holds its operand's values, so exporters add it freely */
    bool joins;           /* its result holds the values of all its operands */
    bool attends;         /* its operands 1 and 2 are keys and values */
    bool looks_up;        /* it picks parts of its first operand along the attribute `axis` */
    bool recurrent;       /* operands 1 and 2 weigh its input and its state */
    bool reads_shape;     /* and no values */
    bool takes_positions; /* a small error in its operand turns its result over */
    bool gives_probabilities;
    bool interpolates;  /* by `mode` and `cubic_coeff_a`, to the size in its further operands */
    const char *filler; /* an attribute with a value that it adds to its operand's, or NULL */
    /* All its attributes, where a misspelt one would pass for its default and change a type. */
    const char *attributes;
};

/* The rows, of which the last has no `ops` and no traits. */
extern const struct cal_traits cal_op_table[];

/* Never NULL: an op of which nothing is known has the last row. */
const struct cal_traits *cal_traits_of(struct cal_text op);

#endif
