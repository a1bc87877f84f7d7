#include "solver/apply/inputs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "solver/base/array.h"
#include "solver/kernels/float_mode.h"
#include "solver/kernels/halves.h"
#include "solver/types/element.h"
#include "solver/types/slabs.h"

/* The widest matrix that stays whole, and the blocks that a wider one is cut into. Most of what a
 * kernel gains is among the taps of a few channels, so its blocks are narrower. */
enum { WIDEST_WHOLE = 1024, BLOCK = 768, KERNEL_BLOCK = 384 };
/* Of the sample. Twice as many rows gain 0.2 dB, for twice the time. */
enum { ROWS_A_COLUMN = 8, LEAST_ROWS = 512, MOST_ROWS = 2048 };

/* Of a row's columns, the sample's rows, and a batch's rows or places on an axis. */
#define MOST_COUNT INT32_MAX

static int verify(const struct cal_inputs_options *o, uint64_t *n_taps, struct cal_error *err)
{
    if (o->channels < 1 || o->groups < 1 || o->channels % o->groups)
        return CAL_FAIL(err, CAL_EINVALID, "%" PRId64 " channels do not make %" PRId64 " groups",
                        o->channels, o->groups);
    if (o->kernel.n > CAL_MAX_KERNEL_RANK ||
        cal_shape_count(o->kernel.values, (int)o->kernel.n, n_taps, NULL) || !*n_taps)
        return CAL_FAIL(err, CAL_EINVALID, "a kernel has up to %d axes, of positive sizes",
                        CAL_MAX_KERNEL_RANK);
    if (*n_taps > (uint64_t)(MOST_COUNT / o->channels) || (uint64_t)o->max_rows > MOST_COUNT ||
        (uint64_t)o->block > MOST_COUNT)
        return CAL_FAIL(err, CAL_ELIMIT, "max_rows, block and a row's columns are 0 to %d",
                        MOST_COUNT);
    return cal_reading_verify(&o->reading, (size_t)o->channels, o->groups, o->kernel.n, err);
}

static void *allocate(struct cal_inputs *inputs, size_t n, size_t size)
{
    inputs->bytes += n * size;
    return cal_arena_alloc(&inputs->arena, n, size);
}

static const void *copy(struct cal_inputs *inputs, const void *items, size_t n, size_t size)
{
    void *room = n ? allocate(inputs, n, size) : NULL;
    return room ? memcpy(room, items, n * size) : NULL;
}

#define OWN(list) ((list).values = copy(inputs, (list).values, (list).n, sizeof *(list).values))

static void own_options(struct cal_inputs *inputs)
{
    struct cal_reading *reading = &inputs->options.reading;
    OWN(inputs->options.kernel);
    OWN(reading->strides);
    OWN(reading->dilations);
    OWN(reading->pads);
    OWN(reading->scales);
    OWN(reading->shifts);
    OWN(reading->float_channels);
    if (reading->type) {
        struct cal_type type = *reading->type;
        type.scales = copy(inputs, type.scales, 1, sizeof *type.scales);
        type.zero_points = copy(inputs, type.zero_points, 1, sizeof *type.zero_points);
        reading->type = copy(inputs, &type, 1, sizeof type);
    }
}

static bool init(struct cal_inputs *inputs)
{
    struct cal_inputs_options *o = &inputs->options;
    size_t channels = (size_t)o->channels;
    inputs->n_columns = channels * inputs->n_taps;
    int64_t width = (int64_t)inputs->n_columns / o->groups;
    if (!o->block)
        o->block = inputs->n_taps > 1 ? KERNEL_BLOCK : width > WIDEST_WHOLE ? BLOCK : width;
    int64_t rows = ROWS_A_COLUMN * CAL_MIN(o->block, width);
    o->max_rows = o->max_rows ? o->max_rows : CAL_MAX(CAL_MIN(rows, MOST_ROWS), LEAST_ROWS);
    own_options(inputs);
    inputs->shifts = allocate(inputs, channels, sizeof(float));
    inputs->factors = allocate(inputs, channels, sizeof(float));
    inputs->quantized = allocate(inputs, channels, sizeof(float));
    inputs->sums = allocate(inputs, inputs->n_columns, sizeof(double));
    inputs->errors = allocate(inputs, inputs->n_columns, sizeof(double));
    if (o->blas)
        inputs->bytes += (size_t)o->max_rows * inputs->n_columns * sizeof *inputs->sample;
    if (inputs->arena.failed)
        return false;

    const struct cal_reading *reading = &o->reading;
    inputs->step = reading->type ? (float)reading->type->scales[0] : 1;
    for (size_t c = 0; c < channels; c++) {
        inputs->shifts[c] = cal_float_at(reading->shifts, c, 0);
        inputs->factors[c] = 1 / cal_float_at(reading->scales, c, 1) / inputs->step;
        inputs->quantized[c] = reading->type != NULL;
    }
    for (size_t i = 0; i < reading->float_channels.n; i++)
        inputs->quantized[reading->float_channels.values[i]] = 0;
    return true;
}

int cal_inputs_new(const struct cal_inputs_options *options, struct cal_inputs **out,
                   struct cal_error *err)
{
    uint64_t n_taps;
    int rc = verify(options, &n_taps, err);
    if (rc)
        return rc;
    struct cal_inputs *inputs = malloc(sizeof *inputs);
    if (!inputs)
        return CAL_FAIL_NOMEM(err);
    *inputs = (struct cal_inputs){*options, .n_taps = n_taps, .bytes = sizeof *inputs};
    if (!init(inputs)) {
        cal_inputs_free(inputs);
        return CAL_FAIL_NOMEM(err);
    }
    *out = inputs;
    return 0;
}

void cal_inputs_free(struct cal_inputs *inputs)
{
    if (inputs) {
        free(inputs->factored);
        free(inputs->sample);
        cal_arena_fini(&inputs->arena);
    }
    free(inputs);
}

/* `outer` items, each with `inner` places for every channel. Without a kernel, the places are one
 * axis that a single tap slides. */
struct batch {
    size_t outer, channels, inner;
    struct cal_int_list kernel;
    struct cal_slide slides[CAL_MAX_KERNEL_RANK];
    uint64_t item_rows;
    const float *values;
    uint16_t *steps;       /* the values as read, if there is a sample */
    double *sums, *errors; /* by channel */
    ptrdiff_t *places;     /* room for one for each tap */
    uint64_t *takers;      /* for each row of the sample, the last one that replaces it */
};

static int measure(const struct cal_inputs_options *o, const struct cal_tensor *x, struct batch *b,
                   struct cal_error *err)
{
    static const int64_t one_tap = 1;
    int axis = o->channel_axis + (o->channel_axis < 0 ? x->rank : 0);
    if (axis < 0 || axis >= x->rank || x->shape[axis] != o->channels ||
        (o->kernel.n && axis + 1 + (int)o->kernel.n != x->rank))
        return CAL_FAIL(err, CAL_EINVALID,
                        "the batch must have %" PRId64 " channels on axis %d, for a kernel of %zu "
                        "axes",
                        o->channels, o->channel_axis, o->kernel.n);
    *b = (struct batch){1, (size_t)o->channels, 1, o->kernel, .item_rows = 1};
    for (int d = 0; d < x->rank; d++)
        *(d < axis ? &b->outer : &b->inner) *= d == axis ? 1 : (size_t)x->shape[d];
    if (!b->kernel.n)
        b->kernel = (struct cal_int_list){&one_tap, 1};
    if (b->inner > MOST_COUNT)
        return CAL_FAIL(err, CAL_ELIMIT, "a channel has more than %d places", MOST_COUNT);
    double n_rows = (double)b->outer;
    for (size_t d = 0; d < b->kernel.n; d++) {
        int64_t size = o->kernel.n ? x->shape[(size_t)axis + 1 + d] : (int64_t)b->inner;
        b->slides[d] = cal_slide_of(&o->reading, b->kernel, d, size);
        b->item_rows *= (uint64_t)b->slides[d].n_outputs;
        n_rows *= (double)b->slides[d].n_outputs;
    }
    if (n_rows > MOST_COUNT)
        return CAL_FAIL(err, CAL_ELIMIT, "the batch has more than %d rows; split it", MOST_COUNT);
    return 0;
}

/* The batch itself if it is dense float32, or else a copy. NULL without memory. */
static const float *densify(const struct cal_tensor *x, size_t n, struct cal_arena *arena)
{
    struct cal_slabs slabs;
    if (cal_slabs_init(&slabs, cal_kernels_get(0), x, cal_dtype_size(x->dtype), n, NULL))
        return NULL;
    if (!slabs.buffer && x->dtype == CAL_F32 && (uintptr_t)x->data % sizeof(float) == 0)
        return x->data;
    float *values = CAL_NEW(arena, float, n);
    while (values && cal_slabs_next(&slabs))
        for (size_t i = 0; i < slabs.n; i++)
            values[slabs.start + i] = (float)cal_real_load(x->dtype, slabs.data, i);
    cal_slabs_fini(&slabs);
    return values;
}

static inline float quantize(float exact, float quantized, float low, float high)
{
    float steps = rintf(exact);
    steps = steps < low ? low : steps;
    steps = steps > high ? high : steps;
    return quantized != 0 ? steps : exact;
}

static inline uint16_t to_bfloat16(float value)
{
    return (uint16_t)(((union cal_pun){value}.bits + 0x7FFF) >> 16);
}

/* Reads each value as the product will. The loops run along whichever axis is adjacent. */
CAL_WIDE static void read_values(const struct cal_inputs *inputs, const struct batch *b)
{
    const struct cal_type *type = inputs->options.reading.type;
    const float low =
        type ? (float)cal_storage_least(type->storage) - (float)type->zero_points[0] : 0;
    const float high =
        type ? (float)cal_storage_greatest(type->storage) - (float)type->zero_points[0] : 0;
    const float *shifts = inputs->shifts, *factors = inputs->factors;
    const float *quantized = inputs->quantized;
    const size_t channels = b->channels, inner = b->inner;
    double *sums = b->sums, *errors = b->errors;
    for (size_t item = 0; item < b->outer; item++) {
        const float *x = b->values + item * channels * inner;
        uint16_t *steps = b->steps + (inputs->sample ? item * channels * inner : 0);
        if (inner == 1) {
#pragma omp simd
            for (size_t c = 0; c < channels; c++) {
                float exact = (x[c] - shifts[c]) * factors[c];
                float read = quantize(exact, quantized[c], low, high);
                steps[c] = to_bfloat16(read);
                sums[c] += read;
                errors[c] += exact - read;
            }
            continue;
        }
        for (size_t c = 0; c < channels; c++, x += inner, steps += inner) {
            const float shift = shifts[c], factor = factors[c], is_quantized = quantized[c];
            double sum = 0, error = 0;
#pragma omp simd reduction(+ : sum, error)
            for (size_t i = 0; i < inner; i++) {
                float exact = (x[i] - shift) * factor;
                float read = quantize(exact, is_quantized, low, high);
                steps[i] = to_bfloat16(read);
                sum += read;
                error += exact - read;
            }
            sums[c] += sum;
            errors[c] += error;
        }
    }
}

/* A tap is taken to see its channel's mean wherever it does not read a zero. */
static void add_sums(struct cal_inputs *inputs, const struct batch *b)
{
    for (size_t k = 0; k < inputs->n_taps; k++) {
        double share = 1; /* the times that this tap reads an average place */
        for (size_t d = b->kernel.n, rest = k; d-- > 0; rest /= (size_t)b->kernel.values[d]) {
            int64_t tap = (int64_t)rest % b->kernel.values[d], reads = 0;
            for (int64_t output = 0; output < b->slides[d].n_outputs; output++)
                reads += cal_slide_place(&b->slides[d], output, tap) >= 0;
            share *= (double)reads / (double)b->slides[d].size;
        }
        for (size_t c = 0; c < b->channels; c++) {
            inputs->sums[c * inputs->n_taps + k] += share * b->sums[c];
            inputs->errors[c * inputs->n_taps + k] += share * b->errors[c];
        }
    }
}

/* The place in a channel that each tap reads for one of an item's rows, or a negative number. */
static void find_places(const struct batch *b, uint64_t row)
{
    size_t n = 1;
    b->places[0] = 0;
    for (ptrdiff_t d = (ptrdiff_t)b->kernel.n - 1, stride = 1; d >= 0; d--) {
        const struct cal_slide *slide = &b->slides[d];
        for (int64_t tap = b->kernel.values[d]; tap-- > 0;) {
            int64_t place = cal_slide_place(slide, (int64_t)row % slide->n_outputs, tap);
            for (size_t k = 0; k < n; k++)
                b->places[(size_t)tap * n + k] =
                    place < 0 || b->places[k] < 0 ? -1 : b->places[k] + place * stride;
        }
        n *= (size_t)b->kernel.values[d];
        row /= (uint64_t)slide->n_outputs;
        stride *= slide->size;
    }
}

static void copy_row(const struct batch *b, size_t n_taps, uint64_t row, uint16_t *to)
{
    const uint16_t *item = b->steps + row / b->item_rows * b->channels * b->inner;
    find_places(b, row % b->item_rows);
    if (n_taps == 1 && b->inner == 1 && b->places[0] == 0) {
        memcpy(to, item, b->channels * sizeof *to);
        return;
    }
    for (size_t c = 0; c < b->channels; c++, item += b->inner)
        for (size_t k = 0; k < n_taps; k++)
            *to++ = b->places[k] < 0 ? 0 : item[b->places[k]];
}

/* Reservoir sampling: the row of the sample that the `i`-th of all rows replaces, if it has one. */
static uint64_t slot_of(uint64_t i, uint64_t n_slots)
{
    uint64_t hash = i * UINT64_C(0x9E3779B97F4A7C15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return i < n_slots ? i : (hash ^ hash >> 32) % (i + 1);
}

static void add_to_sample(struct cal_inputs *inputs, const struct batch *b, uint64_t n_rows)
{
    uint64_t n_slots = (uint64_t)inputs->options.max_rows, slot;
    for (uint64_t row = 0; row < n_rows; row++)
        if ((slot = slot_of(inputs->n_rows + row, n_slots)) < n_slots)
            b->takers[slot] = row;
    for (uint64_t row = 0; row < n_rows; row++)
        if ((slot = slot_of(inputs->n_rows + row, n_slots)) < n_slots && b->takers[slot] == row)
            copy_row(b, inputs->n_taps, row, inputs->sample + slot * inputs->n_columns);
}

static int add(struct cal_inputs *inputs, const struct cal_tensor *x, size_t n, struct batch *b,
               struct cal_arena *arena, struct cal_error *err)
{
    const struct cal_inputs_options *o = &inputs->options;
    if (o->blas && !inputs->sample &&
        !(inputs->sample = malloc((size_t)o->max_rows * inputs->n_columns * sizeof(uint16_t))))
        return CAL_FAIL_NOMEM(err);
    b->values = densify(x, n, arena);
    b->steps = CAL_NEW(arena, uint16_t, o->blas ? n : n / b->outer);
    b->sums = CAL_NEW(arena, double, b->channels);
    b->errors = CAL_NEW(arena, double, b->channels);
    b->places = CAL_NEW(arena, ptrdiff_t, inputs->n_taps);
    b->takers = CAL_NEW(arena, uint64_t, (size_t)o->max_rows);
    if (!b->values || arena->failed)
        return CAL_FAIL_NOMEM(err);
    read_values(inputs, b);
    for (size_t c = 0; c < b->channels; c++)
        if (!isfinite(b->errors[c]))
            return CAL_FAIL(err, CAL_EINVALID, "channel %zu of the batch holds NaN or infinities",
                            c);
    add_sums(inputs, b);
    if (o->blas)
        add_to_sample(inputs, b, b->outer * b->item_rows);
    inputs->n_rows += b->outer * b->item_rows;
    free(inputs->factored);
    inputs->factored = NULL;
    return 0;
}

int cal_inputs_add(struct cal_inputs *inputs, const struct cal_tensor *batch, struct cal_error *err)
{
    uint64_t n;
    struct batch b;
    int rc = cal_tensor_verify(batch, &n, err);
    if (rc || !n || (rc = measure(&inputs->options, batch, &b, err)) || !b.item_rows)
        return rc;
    struct cal_arena arena = {0};
    cal_float_mode host = cal_float_mode_enter();
    rc = add(inputs, batch, n, &b, &arena, err);
    cal_float_mode_leave(host);
    cal_arena_fini(&arena);
    return rc;
}
