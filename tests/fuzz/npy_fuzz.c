/* Any bytes are refused, or give an array that can be read to its end and written again. */
#include "tests/fuzz/fuzz.h"

#include "client/cli/npy.h"

static void check_array(const struct cal_npy *array, enum cal_npy_numbers numbers)
{
    bool floats = numbers == CAL_NPY_FLOATS;
    struct cal_type type = {.kind = CAL_TYPE_PER_LAYER,
                            .expressed = CAL_FLOAT_F32,
                            .storage = cal_storage_of(16, true),
                            .n = 1,
                            .scales = &(double){0.5},
                            .zero_points = &(int64_t){3}};
    struct cal_npy_element element = {floats ? 'i' : 'f', floats ? 2 : 4};
    struct cal_buffer file = {0};
    cal_npy_write_header(element, array->rank, array->shape, &file);
    void *out = cal_buffer_extend(&file, array->n * element.size);
    struct cal_tensor reals = cal_npy_tensor(array);
    struct cal_int_tensor integers = cal_npy_int_tensor(array);
    struct cal_error err;
    int rc = floats ? cal_quantize(&type, &reals, CAL_ROUND_EVEN, out, array->n, &err)
                    : cal_dequantize(&type, &integers, CAL_F32, out, array->n, &err);
    REQUIRE(!rc || (!floats && strstr(err.message, "i16 holds")));

    /* An empty array's other sizes may be too large for wider elements. */
    struct cal_npy again = {0};
    rc = cal_npy_read(cal_buffer_text(&file), floats ? CAL_NPY_INTEGERS : CAL_NPY_FLOATS, &again,
                      NULL);
    REQUIRE(rc ? rc == CAL_ELIMIT && !array->n
               : again.rank == array->rank &&
                     !memcmp(again.shape, array->shape, sizeof again.shape));
    cal_npy_fini(&again);
    cal_buffer_fini(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int numbers = CAL_NPY_FLOATS; numbers <= CAL_NPY_INTEGERS; numbers++) {
        struct cal_npy array;
        struct cal_error err;
        int rc = cal_npy_read((struct cal_text){(const char *)data, size}, numbers, &array, &err);
        if (rc) {
            REQUIRE(err.code == rc && *err.message);
        } else {
            check_array(&array, numbers);
            cal_npy_fini(&array);
        }
    }
    return 0;
}
