/* Turns a file's Huffman tables (annex C) into a machine whose every step is one look-up. */
#include "kernel.h"

/* A block also ends, with no symbol to say so, at its 64th coefficient. So several symbols make one step only if
 * all but the last advance by less than this, and only where the block has this many coefficients left. */
enum { ROOM = 8 };

static const Step NO_STEPS[WINDOWS];

/* What a symbol does (F.1.2), or no step if baseline coding has no such symbol. */
static Step step_of(const Code *code, uint32_t length, uint32_t symbol) {
    uint32_t zeros = symbol >> 4, value_bits = symbol & 15;
    Step step = {(uint8_t)(length + value_bits), (uint8_t)(zeros + 1)};
    if (code->is_dc) return symbol <= LONGEST_VALUE ? step : (Step){0};
    if (symbol == 0) step.advance = END_OF_BLOCK;
    return value_bits < LONGEST_VALUE && (value_bits || zeros == 0 || zeros == 15) ? step : (Step){0};
}

/* The first symbol in `bits` if its code is longer than a window, and otherwise no step. */
Step read_long_symbol(const Code *code, uint64_t bits, uint32_t *code_length) {
    uint32_t top = (uint32_t)(bits >> (64 - LONGEST_CODE)), length = WINDOW_BITS;
    while (length <= LONGEST_CODE && top >= code->ends[length]) length++;
    *code_length = length;
    if (length == WINDOW_BITS || length > LONGEST_CODE) return (Step){0};
    return step_of(code, length, code->symbols[(int32_t)(top >> (LONGEST_CODE - length)) + code->offsets[length]]);
}

static bool build_code(Huffman huffman, bool is_dc, Code *code) {
    code->symbols = huffman.counts + LONGEST_CODE;
    code->is_dc = is_dc;
    uint32_t next = 0, index = 0, window = 0; /* codes count up, and double when they grow by a bit */
    for (uint32_t length = 1; length <= LONGEST_CODE; length++, next *= 2) {
        uint32_t count = huffman.counts[length - 1];
        code->offsets[length] = (int32_t)index - (int32_t)next;
        next += count;
        if (next >= 1u << length) return false; /* no code may be all ones */
        code->ends[length] = next << (LONGEST_CODE - length);
        for (; count; count--, index++) {
            if (is_dc && code->symbols[index] > 15) return false; /* libjpeg refuses it, used or not */
            if (length > WINDOW_BITS) continue;
            Step step = step_of(code, length, code->symbols[index]);
            size_t windows = (size_t)WINDOWS >> length;
            Step *single = code->single + window;
            for (size_t each = 0; each < windows; each++) single[each] = step;
            memset(code->code_length + window, (int)length, windows);
            window += (uint32_t)windows;
        }
    }
    memset(code->single + window, 0, (WINDOWS - window) * sizeof(Step));
    memset(code->code_length + window, UINT8_MAX, WINDOWS - window);
    return true;
}

/* Fills the 2^`unread` windows at `steps`, which all start with the symbols of `so_far`, by trying each symbol of
 * `code` after those. A symbol counts if its code is inside the window: its value need not be. */
static void join_symbols(Step *steps, uint32_t unread, Step so_far, const Code *code, const Code *ac) {
    size_t count = (size_t)1 << unread, index = 0;
    while (index < count && so_far.advance < ROOM) {
        size_t window = index << (WINDOW_BITS - unread);
        uint32_t length = code->code_length[window];
        if (length > unread) break;
        Step next = code->single[window];
        Step joined = {(uint8_t)(so_far.bits + next.bits), (uint8_t)(so_far.advance + next.advance)};
        size_t end = index + (count >> length), first = index;
        if (next.bits && next.bits < unread) {
            /* What follows is the same after each value of this symbol. */
            size_t period = count >> next.bits;
            join_symbols(steps + index, unread - next.bits, joined, ac, ac);
            for (index += period; index < end; index += index - first)
                memcpy(steps + index, steps + first, (index - first) * sizeof(Step));
        } else {
            for (; index < end; index++) steps[index] = joined;
        }
    }
    for (; index < count; index++) steps[index] = so_far;
}

static bool build_tables(Huffman dc, Huffman ac, Tables *tables) {
    if (!build_code(dc, true, &tables->dc) || !build_code(ac, false, &tables->ac)) return false;
    join_symbols(tables->from_dc, WINDOW_BITS, (Step){0}, &tables->dc, &tables->ac);
    join_symbols(tables->from_ac, WINDOW_BITS, (Step){0}, &tables->ac, &tables->ac);
    return true;
}

static void set_state(Machine *machine, uint32_t state, uint32_t origin, const Step *steps, const Code *code) {
    machine->origin[state] = (uint16_t)origin;
    machine->starts_luma[state] = origin % STATES_PER_BLOCK == 0 && origin / STATES_PER_BLOCK < machine->lumas;
    machine->steps[state] = steps;
    machine->code[state] = code;
}

static void build_states(Machine *machine, const Tables *const *by_block, uint32_t blocks) {
    for (uint32_t block = 0; block < blocks; block++) {
        uint32_t first = block * STATES_PER_BLOCK, next_block = (block + 1) % blocks;
        const Tables *own = by_block[block], *next = by_block[next_block];
        set_state(machine, first, first, own->from_dc, &own->dc);
        for (uint32_t index = 1; index < STATES_PER_BLOCK; index++) {
            uint32_t state = first + index;
            if (index < 64)
                set_state(machine, state, state, index <= 64 - ROOM ? own->from_ac : own->ac.single, &own->ac);
            else if (index == 64 || index > END_OF_BLOCK)
                set_state(machine, state, next_block * STATES_PER_BLOCK, next->from_dc, &next->dc);
            else
                set_state(machine, state, state, NO_STEPS, NULL);
        }
    }
}

bool build_machine(const Jpeg *jpeg, Machine *machine) {
    const Tables *by_block[MOST_BLOCKS];
    uint32_t blocks = 0;
    machine->lumas = jpeg->across * jpeg->down;
    for (int index = 0; index < jpeg->components; index++) {
        Huffman dc = jpeg->dc[index], ac = jpeg->ac[index];
        bool is_shared = index && dc.counts == jpeg->dc[index - 1].counts && ac.counts == jpeg->ac[index - 1].counts;
        if (!is_shared && !build_tables(dc, ac, &machine->tables[index])) return false;
        const Tables *tables = is_shared ? by_block[blocks - 1] : &machine->tables[index];
        while (blocks < machine->lumas + (uint32_t)index) by_block[blocks++] = tables;
    }
    build_states(machine, by_block, blocks);
    return true;
}
