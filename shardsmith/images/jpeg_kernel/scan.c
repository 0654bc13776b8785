/* Checks the scan from marker to marker, and makes pixels of the luma blocks' DC coefficients. */
#include <stdlib.h>

#include "kernel.h"

enum { RST0 = 0xD0, EOI = 0xD9 };

typedef struct {
    Machine *machine;
    uint8_t *stream;   /* one interval's bytes, without their stuffing */
    uint32_t *marks;   /* where its luma blocks start */
    uint32_t *scratch; /* the lanes' marks */
} Workspace;

/* Copies the bytes before the next marker, less the zero that follows each 0xFF among them (B.1.1.5).
 * Moves `*from` past the marker and returns its code, or returns 0 if there is none. */
static int unstuff(const uint8_t **from, const uint8_t *end, uint8_t *stream, size_t *size) {
    const uint8_t *at = *from, *found;
    uint8_t *to = stream;
    while ((found = memchr(at, 0xFF, (size_t)(end - at))) && end - found >= 2) {
        size_t count = (size_t)(found - at) + 1;
        memcpy(to, at, count);
        to += count;
        at = found + 2;
        if (found[1]) {
            memset(--to, 0, STREAM_PADDING);
            *size = (size_t)(to - stream);
            *from = at;
            return found[1];
        }
    }
    return 0;
}

/* The difference between a block's DC coefficient and the last one's (F.2.2.1). The walk has found it valid. */
static int32_t dc_difference(const Code *code, uint64_t bits) {
    size_t window = (size_t)(bits >> (64 - WINDOW_BITS));
    uint32_t length = code->code_length[window];
    Step step = length <= WINDOW_BITS ? code->single[window] : read_long_symbol(code, bits, &length);
    uint32_t size = step.bits - length;
    int32_t value = (int32_t)(bits << length >> 1 >> (63 - size)), range = 1 << size;
    return value - (2 * value < range) * (range - 1); /* the lower half of the values are the negative ones */
}

/* Gives each block the level that libjpeg's inverse transform does at 1/8 scale. */
static bool paint(const Jpeg *jpeg, const Workspace *work, uint32_t first_mcu, uint32_t mcus, uint8_t *restrict luma) {
    const Code *code = &work->machine->tables[0].dc;
    const uint32_t *mark = work->marks;
    uint32_t top = first_mcu / jpeg->mcu_columns * jpeg->down, left = first_mcu % jpeg->mcu_columns * jpeg->across;
    int64_t dc = 0;
    for (; mcus; mcus--) {
        for (uint32_t row = top; row < top + jpeg->down; row++) {
            for (uint32_t column = left; column < left + jpeg->across; column++) {
                dc += dc_difference(code, peek(work->stream, *mark++));
                int64_t eighths = dc * jpeg->dc_quantum + 8 * 128 + 4;
                if (eighths < 8 * -256 || eighths >= 8 * 512) return false; /* further out, libjpeg wraps around */
                int64_t level = eighths < 0 ? 0 : eighths / 8;
                if (row < jpeg->rows && column < jpeg->columns)
                    luma[(size_t)row * jpeg->columns + column] = (uint8_t)(level > 255 ? 255 : level);
            }
        }
        left += jpeg->across;
        if (left >= jpeg->columns) left = 0, top += jpeg->down;
    }
    return true;
}

static bool check_intervals(const Jpeg *jpeg, const Workspace *work, uint32_t period, uint8_t *luma) {
    const uint8_t *at = jpeg->scan, *end = at + jpeg->scan_size;
    uint32_t total = jpeg->mcu_rows * jpeg->mcu_columns;
    for (uint32_t done = 0, number = 0; done < total; done += period, number++) {
        bool is_last = total - done <= period;
        size_t size = 0;
        if (unstuff(&at, end, work->stream, &size) != (is_last ? EOI : RST0 + (int)(number % 8))) return false;
        Interval interval = {work->stream, (uint32_t)(8 * size), is_last ? total - done : period};
        if (!walk_interval(work->machine, interval, work->marks, work->scratch)) return false;
        if (!paint(jpeg, work, done, interval.mcus, luma)) return false;
    }
    return true;
}

/* Like libjpeg, it ignores what follows the end marker. */
uint8_t *checked_luma(const Jpeg *jpeg) {
    uint32_t period = jpeg->mcu_rows * jpeg->mcu_columns;
    if (jpeg->restart_interval && jpeg->restart_interval < period) period = jpeg->restart_interval;
    size_t mark_bytes = ((size_t)period * jpeg->across * jpeg->down + SPARE_MARKS) * sizeof(uint32_t);
    Workspace work = {
        .machine = malloc(sizeof(Machine)),
        .stream = malloc(jpeg->scan_size + STREAM_PADDING),
        .marks = malloc(mark_bytes),
        .scratch = malloc(LANES * mark_bytes),
    };
    uint8_t *luma = malloc((size_t)jpeg->rows * jpeg->columns);
    bool is_sound = luma && work.machine && work.stream && work.marks && work.scratch &&
                    build_machine(jpeg, work.machine) && check_intervals(jpeg, &work, period, luma);
    free(work.machine);
    free(work.stream);
    free(work.marks);
    free(work.scratch);
    if (is_sound) return luma;
    free(luma);
    return NULL;
}
