/* Checks a JPEG without decoding it, and gives its luma at 1/8 scale.
 *
 * Every error that libjpeg can find after the headers lies in the Huffman stream, and following that stream takes
 * only the length of each symbol. The DC coefficients that are met on the way are the image at 1/8 scale.
 *
 *   headers.c   reads the segments before the scan
 *   tables.c    turns the Huffman tables into a machine that takes several symbols a step
 *   walk.c      runs that machine over the stream, in several places at once
 *   scan.c      prepares the stream, and makes pixels of what the walk found
 *   sha256.c    takes the digests of a batch of files
 *   signature.c makes the signature by which copies are found
 *   batch.c     does all of these for a batch of files
 *   module.c    has the Python functions
 *
 * A function that returns false means "not sure", never "damaged": libjpeg then decides. So the kernel may doubt
 * any file, but must never vouch for one of which libjpeg would so much as warn. Section numbers are ITU-T T.81's.
 */
#ifndef SHARDSMITH_KERNEL_H
#define SHARDSMITH_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    MOST_COMPONENTS = 3,
    MOST_BLOCKS = 6, /* in an MCU, the group of blocks that the scan repeats: four of luma and two of chroma */
    LONGEST_CODE = 16,
};

/* Inlined and unrolled, loops that do several things at once keep them in registers. */
#ifdef __GNUC__
#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define RARELY(condition) __builtin_expect(condition, 0)
#else
#define INLINE inline
#define UNROLLED
#define RARELY(condition) (condition)
#endif

static inline size_t divide_up(size_t number, size_t divisor) { return (number + divisor - 1) / divisor; }

/* headers.c */

typedef struct {
    const uint8_t *counts; /* the number of codes of each length, then their symbols; NULL if never defined */
} Huffman;

typedef struct {
    uint32_t height, width;
    bool has_metadata;              /* EXIF, XMP or Photoshop's, which Python reads */
    uint32_t rows, columns;         /* of luma blocks, and so of pixels at 1/8 scale */
    uint32_t mcu_rows, mcu_columns; /* MCUs in the image */
    uint32_t down, across;          /* luma blocks in an MCU */
    uint32_t restart_interval;      /* MCUs between restart markers, or 0 */
    uint32_t dc_quantum;            /* what luma's DC coefficients were divided by */
    int components;
    Huffman dc[MOST_COMPONENTS], ac[MOST_COMPONENTS];
    const uint8_t *scan; /* the rest of the file */
    size_t scan_size;
} Jpeg;

bool read_headers(const uint8_t *data, size_t size, Jpeg *jpeg);
bool read_plain_headers(const uint8_t *data, size_t size, Jpeg *jpeg); /* doubts metadata, and bytes after the end */

/* tables.c */

enum {
    WINDOW_BITS = 11, /* a table is indexed by so many bits of the stream; with more, they outgrow the L1 cache */
    WINDOWS = 1 << WINDOW_BITS,
    LONGEST_VALUE = 11, /* in bits, after a code */
    END_OF_BLOCK = 80,  /* the advance of that symbol: further than any run of zeros can overshoot */
    STATES_PER_BLOCK = 64 + END_OF_BLOCK,
    STATES = MOST_BLOCKS * STATES_PER_BLOCK,
};

/* The effect of one symbol, or of several in a row. */
typedef struct {
    uint8_t bits;    /* of codes and values; 0 if the window starts with no whole, valid code */
    uint8_t advance; /* in coefficients */
} Step;

/* One Huffman table. */
typedef struct {
    Step single[WINDOWS];              /* the first symbol in each window */
    uint8_t code_length[WINDOWS];      /* the length of its code alone; over WINDOW_BITS if it does not fit */
    uint32_t ends[LONGEST_CODE + 1];   /* by length: the first 16 bits that start with no code so short */
    int32_t offsets[LONGEST_CODE + 1]; /* by length: from a code to its symbol's index */
    const uint8_t *symbols;
    bool is_dc;
} Code;

/* A component's two Huffman tables. */
typedef struct {
    Code dc, ac;
    Step from_dc[WINDOWS], from_ac[WINDOWS]; /* as many symbols as each window holds */
} Tables;

/* A state is a place in the MCU: block * STATES_PER_BLOCK + coefficient. A step leads to `origin[state] + advance`.
 * That may lie past the block's last coefficient. Such a state stands for the start of the next block, which is its
 * origin, or else it has no steps. So a walk never has to ask whether a block has ended. */
typedef struct {
    uint16_t origin[STATES];
    uint8_t starts_luma[STATES]; /* 1 if a luma block starts here, else 0 */
    const Step *steps[STATES];   /* by window */
    const Code *code[STATES];    /* for codes that are longer than a window; NULL if the block has overrun */
    uint32_t lumas;              /* luma blocks in an MCU */
    Tables tables[MOST_COMPONENTS];
} Machine;

bool build_machine(const Jpeg *jpeg, Machine *machine);
Step read_long_symbol(const Code *code, uint64_t bits, uint32_t *code_length);

/* walk.c */

enum {
    LANES = 4,           /* more gain nothing, for lack of registers */
    SPARE_MARKS = 64,    /* room that a list of marks needs beyond one for each luma block */
    STREAM_PADDING = 16, /* bytes that must be readable after the stream */
};

/* The scan from one marker to the next, which must hold exactly so many MCUs. */
typedef struct {
    const uint8_t *stream;
    uint32_t bits, mcus;
} Interval;

bool walk_interval(const Machine *machine, Interval interval, uint32_t *marks, uint32_t *scratch);

/* The stream from bit `position` on, at the top of the result. At least 57 bits are valid. */
static inline uint64_t peek(const uint8_t *stream, size_t position) {
    const uint8_t *at = stream + position / 8;
    /* Compilers make one load of this. */
    uint64_t word = (uint64_t)at[0] << 56 | (uint64_t)at[1] << 48 | (uint64_t)at[2] << 40 | (uint64_t)at[3] << 32 |
                    (uint64_t)at[4] << 24 | (uint64_t)at[5] << 16 | (uint64_t)at[6] << 8 | (uint64_t)at[7];
    return word << position % 8;
}

/* scan.c */

/* Gives `rows` by `columns` bytes for the caller to free, or NULL if it is not sure that the scan is sound. */
uint8_t *checked_luma(const Jpeg *jpeg);

/* signature.c */

enum { SIGNATURE_BYTES = 258, LEAST_SIDE = 8 };

typedef struct {
    const uint8_t *values;
    size_t rows, columns, channels; /* at least LEAST_SIDE by LEAST_SIDE, and 1 or 3 */
    size_t height, width;           /* of the image, which they may show reduced */
} Pixels;

bool sign(const Pixels *pixels, uint8_t *signature); /* false for lack of memory */

/* batch.c */

typedef struct {
    const uint8_t *data;
    size_t size;
    bool is_sound; /* if not, the rest means nothing */
    uint32_t height, width;
    int components;
    uint8_t range; /* from the darkest of its luma to the lightest */
    uint8_t signature[SIGNATURE_BYTES], digest[32];
} File;

typedef struct {
    size_t shortest_side, longest_side, pixels;
} Limits;

/* Passes over a file that is outside the limits. */
void inspect_files(File *files, size_t count, Limits limits, bool hashes);

/* sha256.c */

bool can_hash(void); /* if not, `hash_files` must not be called */
void hash_files(File *files, size_t count);

/* shrink.c */

/* Makes `count` rows of `width` values. Each is the mean of `taps` rows of `pixels`, by weights that sum to 256. */
void average_rows(const uint8_t *pixels, size_t width, const int64_t *rows, const uint16_t *weights, size_t taps,
                  size_t count, uint8_t *out);

/* Swaps the rows and columns of an image that has three bytes to a pixel. */
void transpose_rgb(const uint8_t *pixels, size_t height, size_t width, uint8_t *out);

#endif
