#ifndef CAL_TYPES_PUBLIC_H
#define CAL_TYPES_PUBLIC_H

#include "solver/base/public.h"

/* Quantized types, as MLIR's `quant` dialect has them: real = (stored - zero point) * scale. */
enum cal_type_kind {
    CAL_TYPE_ANY,
    CAL_TYPE_PER_LAYER,
    CAL_TYPE_PER_AXIS,
    CAL_TYPE_SUB_CHANNEL,
    CAL_TYPE_CALIBRATED,
};

/* The expressed type: any of MLIR's floats. Only `any` may have none. */
enum cal_float {
    CAL_FLOAT_NONE,
    CAL_FLOAT_F32,
    CAL_FLOAT_F16,
    CAL_FLOAT_BF16,
    CAL_FLOAT_F64,
    /* The rest serve in types and casts, but not for values. */
    CAL_FLOAT_TF32,
    CAL_FLOAT_F80,
    CAL_FLOAT_F128,
    CAL_FLOAT_F8E5M2,
    CAL_FLOAT_F8E4M3,
    CAL_FLOAT_F8E4M3FN,
    CAL_FLOAT_F8E5M2FNUZ,
    CAL_FLOAT_F8E4M3FNUZ,
    CAL_FLOAT_F8E4M3B11FNUZ,
    CAL_FLOAT_F8E3M4,
    CAL_FLOAT_F8E8M0FNU,
    CAL_FLOAT_F6E2M3FN,
    CAL_FLOAT_F6E3M2FN,
    CAL_FLOAT_F4E2M1FN,
};

/* MLIR's name, such as "bf16"; "" for CAL_FLOAT_NONE, and NULL past the last. */
CAL_API const char *cal_float_name(enum cal_float expressed);

/* What a stored value stands for: itself, a small float whose bits it is, or an item of a table. */
struct cal_storage {
    int bits; /* 1 to 32; with a table at most 8 */
    bool is_signed;
    int64_t min, max;    /* of the integers, of the floats' values, or of a table's indices */
    enum cal_float real; /* the float that is stored, or that a table holds; else CAL_FLOAT_NONE */
    const double *table; /* an item for each index from `min` to `max`; or NULL */
};

/* Integer storage with the default bounds of its width. Both are 0 if the width is not 1 to 32. */
CAL_API struct cal_storage cal_storage_of(int bits, bool is_signed);

/* The same for f8E4M3FN, f8E5M2 or f4E2M1FN. Any other float gives a width of 0. */
CAL_API struct cal_storage cal_storage_of_float(enum cal_float real);

/* The bytes of the narrowest integer that holds a stored value: 1, 2 or 4. */
CAL_API size_t cal_storage_size(struct cal_storage storage);

struct cal_block {
    int32_t axis;
    int64_t size;
};

/* Read the fields freely. To construct a type, fill them in and call `cal_type_verify` or
 * `cal_type_new`. Fields that a kind lacks are 0. The struct only points to its arrays. */
struct cal_type {
    enum cal_type_kind kind;
    enum cal_float expressed;
    struct cal_storage storage;
    size_t n; /* pairs of scale and zero point */
    const double *scales;
    const int64_t *zero_points;
    int32_t axis; /* per-axis */
    int rank;     /* sub-channel: the pairs have this rank and `shape`, last axis fastest */
    const int64_t *shape;
    size_t n_blocks; /* sub-channel */
    const struct cal_block *blocks;
    double min, max; /* calibrated */
};

/* Checks MLIR's rules. Every call that cannot fail takes only types that pass. */
CAL_API int cal_type_verify(const struct cal_type *type, struct cal_error *err);

/* Checks that each zero point lies within the storage bounds, as runtimes need and MLIR does not.
 */
CAL_API int cal_type_verify_zero_points(const struct cal_type *type, struct cal_error *err);

/* Each makes a verified type that owns its arrays. Sub-channel scales are rounded to the expressed
 * type, as in MLIR. A refusal of `size` bytes of `text` gives the column and the rule. */
CAL_API int cal_type_new(const struct cal_type *fields, struct cal_type **out,
                         struct cal_error *err);
CAL_API int cal_type_parse(const char *text, size_t size, struct cal_type **out,
                           struct cal_error *err);
CAL_API void cal_type_free(struct cal_type *type);

/* The text that MLIR prints. Release it with `free`. */
CAL_API int cal_type_print(const struct cal_type *type, char **out, struct cal_error *err);

/* Compares by value. */
CAL_API bool cal_type_equal(const struct cal_type *a, const struct cal_type *b);

/* Whether the type has scales, signed storage and only zero points of 0. */
CAL_API bool cal_type_is_fixed_point(const struct cal_type *type);

/* The MLIR type of a value, such as `f32` or `tensor<?x3xi8>`: an element in a container. */
enum cal_container { CAL_SCALAR, CAL_RANKED_TENSOR, CAL_UNRANKED_TENSOR, CAL_VECTOR, CAL_MEMREF };
enum cal_element {
    CAL_ELEMENT_FLOAT,
    CAL_ELEMENT_SIGNLESS, /* iN, which is what all storage is */
    CAL_ELEMENT_SIGNED,   /* siN */
    CAL_ELEMENT_UNSIGNED, /* uiN */
    CAL_ELEMENT_QUANTIZED,
};
enum { CAL_DYNAMIC = -1 };

struct cal_value_type {
    enum cal_container container;
    int rank;                    /* 0 for a scalar and an unranked tensor */
    int64_t shape[CAL_MAX_RANK]; /* sizes, or CAL_DYNAMIC */
    enum cal_element element;
    enum cal_float real;              /* of a float */
    int bits;                         /* of an integer */
    const struct cal_type *quantized; /* borrowed; NULL unless the element is quantized */
};

/* `*owned` becomes `out->quantized`, which may be NULL, for the caller to `cal_type_free`. */
CAL_API int cal_value_type_parse(const char *text, size_t size, struct cal_value_type *out,
                                 struct cal_type **owned, struct cal_error *err);
/* Release the text with `free`. */
CAL_API int cal_value_type_print(const struct cal_value_type *value, char **out,
                                 struct cal_error *err);

/* Casts. Q is `type` or the quantized element of `from`, S its storage and E its expressed type.
 * Each takes a scalar, a tensor or a vector, keeps the shape without checking it, and fails with
 * CAL_EINVALID for any other element or container. `out` may be `from`. */
CAL_API int cal_cast_from_expressed(const struct cal_type *type, const struct cal_value_type *from,
                                    struct cal_value_type *out, struct cal_error *err); /* E to Q */
CAL_API int cal_cast_from_storage(const struct cal_type *type, const struct cal_value_type *from,
                                  struct cal_value_type *out, struct cal_error *err); /* S to Q */
CAL_API int cal_cast_expressed_to_storage(const struct cal_type *type,
                                          const struct cal_value_type *from,
                                          struct cal_value_type *out,
                                          struct cal_error *err); /* E to S */
CAL_API int cal_cast_to_expressed(const struct cal_value_type *from, struct cal_value_type *out,
                                  struct cal_error *err); /* Q to E */
CAL_API int cal_cast_to_storage(const struct cal_value_type *from, struct cal_value_type *out,
                                struct cal_error *err); /* Q to S */
/* As `cal_cast_from_expressed`, but a container may hold any float. */
CAL_API int cal_cast_from_float(const struct cal_type *type, const struct cal_value_type *from,
                                struct cal_value_type *out, struct cal_error *err);

/* Whether the element is the type's expressed type, in any container. */
CAL_API bool cal_type_is_compatible_expressed(const struct cal_type *type,
                                              const struct cal_value_type *value);

/* The Q of a scalar, a tensor or a vector, or NULL. */
CAL_API const struct cal_type *cal_value_type_quantized(const struct cal_value_type *value);

/* Checks the type's axis or blocks against the container and shape of `value`, as MLIR's cast
 * operations do. The element of `value` does not matter. */
CAL_API int cal_type_check_shape(const struct cal_type *type, const struct cal_value_type *value,
                                 struct cal_error *err);

/* Values. All three roundings saturate. NaN becomes the least stored value, or an 8-bit NaN. */
enum cal_rounding {
    CAL_ROUND_EVEN,  /* ONNX's QuantizeLinear */
    CAL_ROUND_AWAY,  /* LiteRT's reference kernel */
    CAL_ROUND_TRUNC, /* MLIR's --lower-quant-ops */
};

/* A view of the caller's integers, laid out as a `cal_tensor` is. */
struct cal_int_tensor {
    const void *data;
    int size; /* of an element in bytes: 1, 2, 4 or 8 */
    bool is_signed;
    int rank;
    const int64_t *shape, *strides;
};

/* Both write as many elements as the tensor has, which must be `n`, densely and last axis fastest.
 * `out` must not overlap the tensor. The type must have scales and fit the tensor's shape. */

/* Rounds each value to the expressed type first. Writes integers of `cal_storage_size` bytes,
 * signed as the storage is; a float's bits have no sign. Floats and tables round only to even. */
CAL_API int cal_quantize(const struct cal_type *type, const struct cal_tensor *tensor,
                         enum cal_rounding rounding, void *out, size_t n, struct cal_error *err);

/* Computes in the expressed type, and writes `dtype`. Fails with CAL_EINVALID if a value does not
 * fit the storage's width. */
CAL_API int cal_dequantize(const struct cal_type *type, const struct cal_int_tensor *tensor,
                           enum cal_dtype dtype, void *out, size_t n, struct cal_error *err);

#endif
