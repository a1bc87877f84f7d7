/* loops.c: calls libcalibrant again and again, so that a benchmark in Python times the C interface
 * and not ctypes. Each function returns 0 or the first error's code. */
#include <stdlib.h>
#include <string.h>

#include "solver/stats/public.h"
#include "solver/types/public.h"

/* A running summary of one tensor, or a type to convert it by. */
struct subject {
    struct cal_tensor tensor;
    struct cal_observe_options options;
    struct cal_summary summary;
    struct cal_type *type;
    size_t n;
};

CAL_API struct subject *subject_new(const void *data, int dtype, int rank, const int64_t *shape,
                                    const int64_t *strides);
CAL_API void subject_free(struct subject *subject);
CAL_API void subject_slice(struct subject *subject, int axis, int block_size);
CAL_API int subject_moments(struct subject *subject, int axis, int repeats);
CAL_API int subject_gain(struct subject *subject, int axis, int repeats);
CAL_API int subject_pairs(struct subject *subject, int n_axes, const int *axes, int repeats);
CAL_API int subject_type(struct subject *subject, const char *text);
CAL_API int subject_observe(struct subject *subject, int histogram, int repeats);
CAL_API int subject_quantize(struct subject *subject, int rounding, int repeats);
CAL_API int subject_dequantize(struct subject *subject, int repeats);

struct subject *subject_new(const void *data, int dtype, int rank, const int64_t *shape,
                            const int64_t *strides)
{
    struct subject *subject = malloc(sizeof *subject);
    if (!subject)
        abort();
    *subject = (struct subject){{data, (enum cal_dtype)dtype, rank, shape, strides}, .n = 1};
    for (int d = 0; d < rank; d++)
        subject->n *= (size_t)shape[d];
    cal_summary_init(&subject->summary);
    return subject;
}

void subject_free(struct subject *subject)
{
    cal_type_free(subject->type);
    cal_summary_fini(&subject->summary);
    free(subject);
}

void subject_slice(struct subject *subject, int axis, int block_size)
{
    subject->options = (struct cal_observe_options){
        .per_axis = true, .axis = axis, .block_axis = -1, .block_size = block_size};
}

int subject_type(struct subject *subject, const char *text)
{
    return cal_type_parse(text, strlen(text), &subject->type, NULL);
}

int subject_observe(struct subject *subject, int histogram, int repeats)
{
    int rc = 0;
    subject->options.histogram = histogram;
    while (!rc && repeats--)
        rc = cal_summary_add(&subject->summary, &subject->tensor, &subject->options, NULL);
    return rc;
}

int subject_moments(struct subject *subject, int axis, int repeats)
{
    subject->options.moments = true;
    subject->options.moments_axis = axis;
    return subject_observe(subject, false, repeats);
}

int subject_gain(struct subject *subject, int axis, int repeats)
{
    int rc = 0;
    while (!rc && repeats--)
        rc = cal_summary_add_gain(&subject->summary, &subject->tensor, true, axis, NULL);
    return rc;
}

int subject_pairs(struct subject *subject, int n_axes, const int *axes, int repeats)
{
    subject->options.n_pair_axes = n_axes;
    memcpy(subject->options.pair_axes, axes, (size_t)n_axes * sizeof *axes);
    return subject_observe(subject, false, repeats);
}

/* Like their peers, both conversions allocate their output at each call. */
int subject_quantize(struct subject *subject, int rounding, int repeats)
{
    int rc = 0;
    while (!rc && repeats--) {
        void *out = malloc(subject->n * cal_storage_size(subject->type->storage));
        rc = cal_quantize(subject->type, &subject->tensor, (enum cal_rounding)rounding, out,
                          subject->n, NULL);
        free(out);
    }
    return rc;
}

/* From int8 to float32. */
int subject_dequantize(struct subject *subject, int repeats)
{
    const struct cal_tensor *view = &subject->tensor;
    struct cal_int_tensor tensor = {view->data, 1, true, view->rank, view->shape, view->strides};
    int rc = 0;
    while (!rc && repeats--) {
        float *out = malloc(subject->n * sizeof *out);
        rc = cal_dequantize(subject->type, &tensor, CAL_F32, out, subject->n, NULL);
        free(out);
    }
    return rc;
}
