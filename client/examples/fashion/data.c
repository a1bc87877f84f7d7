#include "data.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "fail.h"

/* An IDX file of bytes is 0x0800 + rank, the sizes, all in 32 big-endian bits, then the items. */
static uint8_t *read_idx(const char *folder, const char *part, const char *kind, int rank,
                         int item_size, int *n)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", folder, part, kind, rank);
    gzFile file = gzopen(path, "rb");
    if (!file)
        err(1, "%s", path);
    uint32_t header[4];
    if (gzread(file, header, 4 + 4 * rank) != 4 + 4 * rank || ntohl(header[0]) != 0x0800u + rank ||
        ntohl(header[1]) == 0 || ntohl(header[1]) > (uint32_t)(INT_MAX / item_size))
        errx(1, "%s: not a file of Fashion-MNIST", path);
    *n = (int)ntohl(header[1]);
    int size = *n * item_size;
    uint8_t *items = allocated(malloc(size));
    if (gzread(file, items, size) != size)
        errx(1, "%s: the file is cut short", path);
    gzclose(file);
    return items;
}

struct data data_load(const char *folder, const char *part)
{
    struct data data;
    int n_labels;
    data.pixels = read_idx(folder, part, "images", 3, N_PIXELS, &data.n);
    data.labels = read_idx(folder, part, "labels", 1, 1, &n_labels);
    if (n_labels != data.n)
        errx(1, "%s: %d images have %d labels", folder, data.n, n_labels);
    return data;
}

void data_fini(struct data *data)
{
    free(data->pixels);
    free(data->labels);
}

void data_image(const struct data *data, int index, float *out)
{
    for (int i = 0; i < N_PIXELS; i++)
        out[i] = data->pixels[index * N_PIXELS + i] / 255.0f;
}
