/* Does for a batch all that a sound baseline JPEG needs if it is stored as it is. */
#include <stdlib.h>

#include "kernel.h"

static bool is_within(const Jpeg *jpeg, Limits limits) {
    size_t height = jpeg->height, width = jpeg->width;
    bool is_too_small = height < limits.shortest_side || width < limits.shortest_side;
    bool is_too_large = height > limits.longest_side || width > limits.longest_side || height * width > limits.pixels;
    return !is_too_small && !is_too_large && jpeg->rows >= LEAST_SIDE && jpeg->columns >= LEAST_SIDE;
}

static uint8_t range_of(const uint8_t *values, size_t count) {
    uint8_t darkest = 255, lightest = 0;
    for (size_t at = 0; at < count; at++) {
        darkest = values[at] < darkest ? values[at] : darkest;
        lightest = values[at] > lightest ? values[at] : lightest;
    }
    return (uint8_t)(lightest - darkest);
}

static void inspect_file(File *file, Limits limits) {
    Jpeg jpeg;
    if (!read_plain_headers(file->data, file->size, &jpeg) || !is_within(&jpeg, limits)) return;
    uint8_t *luma = checked_luma(&jpeg);
    if (!luma) return;
    file->height = jpeg.height, file->width = jpeg.width, file->components = jpeg.components;
    file->range = range_of(luma, (size_t)jpeg.rows * jpeg.columns);
    file->is_sound = sign(&(Pixels){luma, jpeg.rows, jpeg.columns, 1, jpeg.height, jpeg.width}, file->signature);
    free(luma);
}

void inspect_files(File *files, size_t count, Limits limits, bool hashes) {
    for (File *file = files; file < files + count; file++) {
        inspect_file(file, limits);
        if (!file->is_sound) file->size = 0; /* no one wants its digest */
    }
    if (hashes) hash_files(files, count);
}
