/* data.h: Fashion-MNIST (Han Xiao, Kashif Rasul and Roland Vollgraf, Zalando Research). */
#ifndef FASHION_DATA_H
#define FASHION_DATA_H

#include <stdint.h>

enum { N_PIXELS = 28 * 28, N_CLASSES = 10 };

struct data {
    int n;
    uint8_t *pixels, *labels;
};

/* `part` is "train" or "t10k". */
struct data data_load(const char *folder, const char *part);
void data_fini(struct data *data);

/* Writes an image as N_PIXELS values from 0 to 1. */
void data_image(const struct data *data, int index, float *out);

#endif
