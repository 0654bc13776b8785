/* Makes an image's signature. likeness.py defines it, and gives the same bytes by the same steps. */
#include <math.h>
#include <stdlib.h>

#include "kernel.h"

enum {
    SIDE = 16,
    LOW_SIDE = 8, /* of the coefficients that give the contrast */
    MOST_VALUES = 16000,
    LEAST_CELLS = 32,
    /* Bits after the point. A grey value has 14 in all and a cosine's cells add up to 17, so their sums fit 31. */
    CELL_BITS = 8, GREY_BITS = 6, COSINE_BITS = 17, WAVE_BITS = 14,
    VECTOR = 8, /* cosines end in zeros up to a multiple of it, so that no loop has a remainder */
};

static const double PI = 3.14159265358979323846;

/* How the rows, or the columns, are gathered into cells. */
typedef struct {
    size_t run, cells; /* the last run may be short */
    double extent;     /* how many cells the image really spans */
} Axis;

static size_t least(size_t first, size_t second) { return first < second ? first : second; }
static size_t padded(size_t count) { return divide_up(count, VECTOR) * VECTOR; }

static Axis axis_of(size_t count, size_t length, bool is_large) {
    double extent = (double)count;
    for (size_t factor = 2; factor <= 8; factor *= 2)
        if (divide_up(length, factor) == count) extent = (double)length / (double)factor;
    size_t run = is_large && count > LEAST_CELLS ? count / LEAST_CELLS : 1;
    return (Axis){run, divide_up(count, run), extent / (double)run};
}

static bool average(const Pixels *pixels, Axis down, Axis across, uint16_t *restrict cells) {
    size_t channels = pixels->channels, width = pixels->columns * channels;
    if (down.run == 1 && across.run == 1) {
        for (size_t at = 0; at < pixels->rows * width; at++) cells[at] = (uint16_t)(pixels->values[at] << CELL_BITS);
        return true;
    }
    uint32_t *sums = malloc(width * sizeof *sums);
    if (!sums) return false;
    for (size_t top = 0; top < pixels->rows; top += down.run) {
        size_t bottom = least(top + down.run, pixels->rows);
        memset(sums, 0, width * sizeof *sums);
        for (const uint8_t *row = pixels->values + top * width; row < pixels->values + bottom * width; row += width)
            for (size_t at = 0; at < width; at++) sums[at] += row[at];
        for (size_t left = 0; left < pixels->columns; left += across.run) {
            size_t right = least(left + across.run, pixels->columns);
            for (size_t channel = 0; channel < channels; channel++) {
                uint64_t sum = 0;
                for (size_t column = left; column < right; column++) sum += sums[column * channels + channel];
                *cells++ = (uint16_t)((sum << CELL_BITS) / ((bottom - top) * (right - left)));
            }
        }
    }
    free(sums);
    return true;
}

static uint8_t plainness(const uint16_t *cells, size_t count, size_t step) {
    uint32_t equal = 0;
    for (size_t at = step; at < count; at++) equal += cells[at] == cells[at - step];
    return (uint8_t)((200 * equal / (count - step) + 1) / 2);
}

static void make_grey(const uint16_t *cells, size_t count, size_t channels, int16_t *restrict grey) {
    enum { DROPPED = CELL_BITS - GREY_BITS };
    if (channels == 1)
        for (size_t at = 0; at < count; at++) grey[at] = (int16_t)(cells[at] >> DROPPED);
    else
        for (size_t at = 0; at < count; at++, cells += 3)
            grey[at] = (int16_t)((19595u * cells[0] + 38470u * cells[1] + 7471u * cells[2]) >> (16 + DROPPED));
}

/* Fills a row for each frequency with its cosine's integral over each cell. */
static void integrate_cosines(Axis axis, int16_t *cosines) {
    const double one = 1 << COSINE_BITS, offset = one + 0.5; /* so that a cast rounds */
    size_t stride = padded(axis.cells);
    int32_t before[SIDE];
    for (int frequency = 0; frequency < SIDE; frequency++) before[frequency] = (int32_t)offset;
    memset(cosines, 0, SIDE * stride * sizeof *cosines);
    for (size_t cell = 0; cell < axis.cells; cell++) {
        double edge = cell + 1 < axis.cells ? (double)(cell + 1) / axis.extent : 1;
        double sine = sin(PI * edge), lower = 0, twice_cosine = 2 * cos(PI * edge), integral = one * edge;
        UNROLLED for (int frequency = 0; frequency < SIDE; frequency++) {
            int32_t rounded = (int32_t)(integral + offset);
            cosines[frequency * stride + cell] = (int16_t)(rounded - before[frequency]);
            before[frequency] = rounded;
            integral = sine * (one / (PI * (frequency + 1)));
            double higher = twice_cosine * sine - lower; /* the sine of the angle's next multiple */
            lower = sine, sine = higher;
        }
    }
}

/* Gives a row for each frequency, with a value for each line. VECTOR more values must be readable after the last. */
static void transform(const int16_t *lines, size_t count, Axis axis, int16_t *cosines, int dropped, int32_t *waves) {
    enum { AT_ONCE = 8 };
    size_t stride = padded(axis.cells);
    integrate_cosines(axis, cosines);
    for (size_t line = 0; line < count; line++, lines += axis.cells) {
        for (size_t first = 0; first < SIDE; first += AT_ONCE) {
            int32_t sums[AT_ONCE] = {0};
            for (size_t at = 0; at < stride; at++)
                UNROLLED for (size_t own = 0; own < AT_ONCE; own++)
                    sums[own] += lines[at] * cosines[(first + own) * stride + at];
            UNROLLED for (size_t own = 0; own < AT_ONCE; own++)
                waves[(first + own) * count + line] = (sums[own] + (1 << (dropped - 1))) >> dropped;
        }
    }
}

static void quantise(const int32_t *waves, uint8_t plain, uint8_t *signature) {
    int64_t energy = 0;
    for (int at = 0; at < LOW_SIDE * LOW_SIDE - 1; at++) {
        int64_t down = at / LOW_SIDE, across = at % LOW_SIDE, wave = waves[down * SIDE + across];
        energy += wave * wave * (down * down + across * across);
    }
    double contrast = sqrt((double)energy), scale;
    memset(signature, 0, SIGNATURE_BYTES);
    if (contrast <= 1 << WAVE_BITS) return;
    scale = 127 / contrast;
    signature[0] = (uint8_t)((waves[0] + (1 << (WAVE_BITS - 1))) >> WAVE_BITS);
    signature[1] = (uint8_t)rint(16 * log2(contrast / (1 << WAVE_BITS)));
    signature[2] = plain;
    for (int at = 1; at < SIDE * SIDE; at++) {
        int down = at / SIDE, across = at % SIDE;
        double value = rint(waves[at] * sqrt(down * down + across * across) * scale);
        signature[2 + at] = (uint8_t)(int)(value < -127 ? -127 : value > 127 ? 127 : value);
    }
}

typedef struct {
    uint16_t cells[MOST_VALUES];
    int16_t lines[2 * MOST_VALUES + VECTOR], cosines[SIDE * MOST_VALUES / LEAST_SIDE];
    int32_t waves[SIDE * MOST_VALUES / LEAST_SIDE];
} Workspace;

bool sign(const Pixels *pixels, uint8_t *signature) {
    size_t channels = pixels->channels;
    bool is_large = pixels->rows * pixels->columns * channels > MOST_VALUES;
    Axis down = axis_of(pixels->rows, pixels->height, is_large);
    Axis across = axis_of(pixels->columns, pixels->width, is_large);
    size_t count = down.cells * across.cells;
    Workspace *work = malloc(sizeof *work);
    bool has_room = work && average(pixels, down, across, work->cells);
    if (has_room) {
        make_grey(work->cells, count, channels, work->lines);
        memset(work->lines + count, 0, VECTOR * sizeof *work->lines);
        transform(work->lines, down.cells, across, work->cosines, COSINE_BITS, work->waves);
        for (size_t at = 0; at < SIDE * down.cells; at++) work->lines[at] = (int16_t)work->waves[at];
        memset(work->lines + SIDE * down.cells, 0, VECTOR * sizeof *work->lines);
        transform(work->lines, SIDE, down, work->cosines, GREY_BITS + COSINE_BITS - WAVE_BITS, work->waves);
        quantise(work->waves, plainness(work->cells, count * channels, (across.cells + 1) * channels), signature);
    }
    free(work);
    return has_room;
}
