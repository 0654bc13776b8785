/* The inner loops of shrinking.py and stretching.py. The compiler vectorises the first. */
#include <string.h>

#include "kernel.h"

enum { RUN = 1024 }; /* values whose sums stay in the first cache */

void average_rows(const uint8_t *pixels, size_t width, const int64_t *rows, const uint16_t *weights, size_t taps,
                  size_t count, uint8_t *out) {
    for (size_t row = 0; row < count; row++) {
        for (size_t start = 0; start < width; start += RUN) {
            size_t length = width - start < RUN ? width - start : RUN;
            uint16_t sums[RUN] = {0};
            for (size_t tap = 0; tap < taps; tap++) {
                const uint8_t *old = pixels + (size_t)rows[tap * count + row] * width + start;
                uint16_t weight = weights[tap * count + row];
                /* The test also keeps GCC from merging two taps into one loop, which it then does not vectorise. */
                if (!weight) continue;
                for (size_t at = 0; at < length; at++) sums[at] += old[at] * weight;
            }
            uint8_t *averages = out + row * width + start;
            /* The weights sum to 256. A tie rounds to the even number. */
            for (size_t at = 0; at < length; at++) averages[at] = (uint16_t)(sums[at] + 127 + (sums[at] >> 8 & 1)) >> 8;
        }
    }
}

enum { STRIP = 16 }; /* rows that are read side by side, so that each write fills a cache line */

void transpose_rgb(const uint8_t *pixels, size_t height, size_t width, uint8_t *out) {
    for (size_t top = 0; top < height; top += STRIP) {
        size_t bottom = top + STRIP < height ? top + STRIP : height;
        for (size_t column = 0; column < width; column++)
            for (size_t row = top; row < bottom; row++)
                memcpy(out + (column * height + row) * 3, pixels + (row * width + column) * 3, 3);
    }
}
