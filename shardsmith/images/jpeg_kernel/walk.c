/* Follows the Huffman stream, and marks where each luma block starts.
 *
 * One walk leaves most of a core idle, because each look-up waits for the one before. But a walk that starts at a
 * wrong place soon falls in step with the true one. So several lanes set out from evenly spaced guesses, in one loop.
 * The true walk then goes from the start, and whenever it begins an MCU at the very bit where a lane began one, it
 * takes over the rest of that lane's marks. Nothing that a lane found counts in any other way.
 */
#include "kernel.h"

enum {
    STRIDE = 3,            /* steps that one `peek` has the bits for */
    BURST = 16 * STRIDE,   /* steps that the lanes take between checks of their bounds */
    BURST_BITS = BURST * (LONGEST_CODE + LONGEST_VALUE),
    LEAST_BITS_FOR_LANES = 8192, /* on fewer, they would hardly fall in step */
};

_Static_assert((STRIDE - 1) * (WINDOW_BITS + LONGEST_VALUE) + WINDOW_BITS <= 57, "a stride outruns its bits");
_Static_assert(BURST + 1 <= SPARE_MARKS && BURST_BITS < LEAST_BITS_FOR_LANES, "a burst outruns its buffers");

typedef struct {
    size_t position; /* in bits */
    size_t state;
    uint32_t *mark; /* where the next one goes */
} Walker;

typedef struct {
    Walker walker;
    uint32_t *marks; /* the first of them starts an MCU */
    size_t end;
} Lane;

/* Takes one step, or returns false if the stream cannot go on like this. `bits` is what lies ahead of the walker. */
static INLINE bool take_step(const Machine *machine, const uint8_t *stream, Walker *walker, uint64_t *bits) {
    size_t state = walker->state;
    const Step *step = &machine->steps[state][*bits >> (64 - WINDOW_BITS)];
    size_t length = step->bits, advance = step->advance;
    *bits <<= length;
    if (RARELY(!length)) { /* the only branch that depends on the data */
        uint32_t unused;
        if (!machine->code[state]) return false;
        Step symbol = read_long_symbol(machine->code[state], peek(stream, walker->position), &unused);
        if (!symbol.bits) return false;
        length = symbol.bits;
        advance = symbol.advance;
        *bits = peek(stream, walker->position + length);
    }
    size_t is_kept = machine->starts_luma[state];
    walker->state = machine->origin[state] + advance;
    *walker->mark = (uint32_t)walker->position; /* always written, to spare a branch */
    walker->mark += is_kept;
    walker->position += length;
    return true;
}

static INLINE void run_burst(const Machine *machine, const uint8_t *stream, Lane *const *lanes, int count) {
    Walker walkers[LANES] = {{0}};
    uint64_t bits[LANES] = {0};
    UNROLLED for (int lane = 0; lane < count; lane++) walkers[lane] = lanes[lane]->walker;
    for (int stride = 0; stride < BURST / STRIDE; stride++) {
        UNROLLED for (int step = 0; step < STRIDE; step++) {
            UNROLLED for (int lane = 0; lane < count; lane++) {
                Walker *walker = &walkers[lane];
                if (step == 0) bits[lane] = peek(stream, walker->position);
                if (!take_step(machine, stream, walker, &bits[lane])) {
                    /* A wrong guess, or damage that the true walk will meet. The lane forgets all, and guesses anew. */
                    *walker = (Walker){walker->position + 1, 0, lanes[lane]->marks};
                    bits[lane] = peek(stream, walker->position);
                }
            }
        }
    }
    UNROLLED for (int lane = 0; lane < count; lane++) lanes[lane]->walker = walkers[lane];
}

/* Advances every lane to the end of its stretch, or until it has `most_marks`. */
static void run_lanes(const Machine *machine, const uint8_t *stream, Lane *lanes, uint32_t most_marks) {
    Lane *running[LANES];
    int count = LANES;
    for (int index = 0; index < LANES; index++) running[index] = &lanes[index];
    while (count) {
        if (count == LANES) /* the compiler must see a constant */
            run_burst(machine, stream, running, LANES);
        else
            run_burst(machine, stream, running, count);
        for (int index = count - 1; index >= 0; index--) {
            const Lane *lane = running[index];
            if (lane->walker.position >= lane->end || lane->walker.mark >= lane->marks + most_marks)
                running[index] = running[--count];
        }
    }
}

static bool walk_mcu(const Machine *machine, Interval interval, Walker *walker) {
    Walker own = *walker;
    do {
        uint64_t bits = peek(interval.stream, own.position);
        if (!take_step(machine, interval.stream, &own, &bits) || own.position > interval.bits) return false;
    } while (machine->origin[own.state] != 0);
    *walker = own;
    return true;
}

/* Walks on until it meets the lane or has passed it. The walker is at the start of an MCU before and after. */
static bool follow_lane(const Machine *machine, Interval interval, Walker *walker, const Lane *lane, uint32_t *full) {
    size_t lumas = machine->lumas, count = (size_t)(lane->walker.mark - lane->marks), index = 0;
    while (index < count && walker->mark < full) {
        if (lane->marks[index] < walker->position) {
            index += lumas;
        } else if (lane->marks[index] > walker->position) {
            if (!walk_mcu(machine, interval, walker)) return false;
        } else {
            size_t last = (count - 1) / lumas * lumas; /* the MCU that the lane may have left unfinished */
            if (last - index > (size_t)(full - walker->mark)) return false;
            memcpy(walker->mark, lane->marks + index, (last - index) * sizeof *lane->marks);
            walker->mark += last - index;
            walker->position = lane->marks[last];
            break;
        }
    }
    return true;
}

/* Writes the position of each luma block to `marks`, which needs room for SPARE_MARKS more than that.
 * `scratch` needs as much room for each lane. */
bool walk_interval(const Machine *machine, Interval interval, uint32_t *marks, uint32_t *scratch) {
    uint32_t blocks = interval.mcus * machine->lumas;
    Walker walker = {0, 0, marks};
    if (interval.bits >= LEAST_BITS_FOR_LANES) {
        Lane lanes[LANES];
        size_t stretch = (interval.bits - BURST_BITS) / LANES; /* so that not even the last burst leaves the stream */
        for (size_t index = 0; index < LANES; index++) {
            uint32_t *own = scratch + index * (blocks + SPARE_MARKS);
            lanes[index] = (Lane){{index * stretch, 0, own}, own, (index + 1) * stretch};
        }
        run_lanes(machine, interval.stream, lanes, blocks);
        for (size_t index = 0; index < LANES; index++)
            if (!follow_lane(machine, interval, &walker, &lanes[index], marks + blocks)) return false;
    }
    while (walker.mark < marks + blocks)
        if (!walk_mcu(machine, interval, &walker)) return false;
    return interval.bits - walker.position < 8; /* only the last byte's padding may be left */
}
