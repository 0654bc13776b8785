/* Reads the segments before the scan (annex B), and doubts whatever is not plain baseline grey or YCbCr. */
#include "kernel.h"

enum {
    SOF0 = 0xC0, SOF1 = 0xC1, DHT = 0xC4, SOI = 0xD8, SOS = 0xDA, DQT = 0xDB, DRI = 0xDD,
    APP0 = 0xE0, APP1 = 0xE1, APP2 = 0xE2, APP13 = 0xED, APP14 = 0xEE, APP15 = 0xEF, COM = 0xFE,
};

enum {
    TABLE_SLOTS = 4,
    SHORTEST_SIDE = 8,           /* below it, TurboJPEG may take another scale for 1/8 */
    LONGEST_SIDE = 65500,        /* libjpeg's limit */
    MOST_PIXELS = (1 << 29) / 3, /* TensorFlow's */
    MOST_BYTES = 1 << 28,        /* so that a position in bits fits 32 of them */
};

typedef struct {
    const uint8_t *at;
    size_t size;
} Bytes;

/* What the segments have said so far. */
typedef struct {
    const uint8_t *components; /* the frame's: an id, sampling factors and a quantisation slot for each */
    Huffman huffman[2][TABLE_SLOTS]; /* DC, then AC */
    uint32_t dc_quanta[TABLE_SLOTS]; /* 0 if never defined */
    bool is_not_ycbcr;
    uint32_t profile_parts, profile_parts_seen;
} Seen;

static uint32_t word_at(const uint8_t *at) { return (uint32_t)at[0] << 8 | at[1]; }

/* Takes `count` bytes off the front, or gives NULL if there are fewer. */
static const uint8_t *take(Bytes *bytes, size_t count) {
    if (count > bytes->size) return NULL;
    bytes->at += count;
    bytes->size -= count;
    return bytes->at - count;
}

static bool starts_with(Bytes bytes, const char *name, size_t size) {
    return bytes.size >= size && memcmp(bytes.at, name, size) == 0;
}

static bool read_frame(Bytes body, Seen *seen, Jpeg *jpeg) {
    const uint8_t *frame = take(&body, 6);
    if (!frame || seen->components) return false;
    uint32_t precision = frame[0], height = word_at(frame + 1), width = word_at(frame + 3), count = frame[5];
    if (precision != 8 || (count != 1 && count != 3) || body.size != 3 * count) return false;
    if (height < SHORTEST_SIDE || width < SHORTEST_SIDE || height > LONGEST_SIDE || width > LONGEST_SIDE) return false;
    if (height * width > MOST_PIXELS) return false;

    const uint8_t *luma = body.at;
    uint32_t across = luma[1] >> 4, down = luma[1] & 15;
    if (across < 1 || across > 2 || down < 1 || down > 2) return false;
    if (count == 1) {
        across = down = 1; /* a lone component's factors mean nothing (A.2.2) */
    } else {
        const uint8_t *blue = luma + 3, *red = luma + 6;
        if (blue[1] != 0x11 || red[1] != 0x11) return false;
        if (luma[0] == blue[0] || luma[0] == red[0] || blue[0] == red[0]) return false;
        seen->is_not_ycbcr |= luma[0] == 'R';
    }
    seen->components = body.at;
    jpeg->components = (int)count;
    jpeg->height = height;
    jpeg->width = width;
    jpeg->down = down;
    jpeg->across = across;
    jpeg->rows = divide_up(height, 8);
    jpeg->columns = divide_up(width, 8);
    jpeg->mcu_rows = divide_up(jpeg->rows, down);
    jpeg->mcu_columns = divide_up(jpeg->columns, across);
    return true;
}

static bool read_huffman_tables(Bytes body, Seen *seen) {
    while (body.size) {
        const uint8_t *head = take(&body, 1 + LONGEST_CODE);
        if (!head) return false;
        uint32_t is_ac = head[0] >> 4, slot = head[0] & 15, symbols = 0;
        for (int length = 1; length <= LONGEST_CODE; length++) symbols += head[length];
        if (is_ac > 1 || slot >= TABLE_SLOTS || symbols > 256 || !take(&body, symbols)) return false;
        seen->huffman[is_ac][slot].counts = head + 1;
    }
    return true;
}

static bool read_quantisation_tables(Bytes body, Seen *seen) {
    while (body.size) {
        uint32_t kind = *take(&body, 1), is_wide = kind >> 4, slot = kind & 15;
        const uint8_t *values = take(&body, is_wide ? 128 : 64);
        if (!values || is_wide > 1 || slot >= TABLE_SLOTS) return false;
        seen->dc_quanta[slot] = is_wide ? word_at(values) : values[0];
    }
    return true;
}

/* libjpeg looks into three kinds of application segment, and can warn of each. */
static bool read_application(int marker, Bytes body, Seen *seen) {
    if (marker == APP0 && starts_with(body, "JFIF", 5)) return body.size >= 14 && body.at[5] == 1; /* the version */
    if (marker == APP14 && starts_with(body, "Adobe", 5)) seen->is_not_ycbcr |= body.size < 12 || body.at[11] != 1;
    if (marker == APP2 && starts_with(body, "ICC_PROFILE", 12)) { /* its parts are numbered: 1 of 3, 2 of 3 */
        if (body.size <= 14 || body.at[12] != ++seen->profile_parts_seen) return false;
        if (!seen->profile_parts) seen->profile_parts = body.at[13];
        return body.at[13] && body.at[13] == seen->profile_parts;
    }
    return true;
}

/* The scan must hold every coefficient of every component, in the frame's order. */
static bool read_scan_header(Bytes body, const Seen *seen, Jpeg *jpeg) {
    int count = jpeg->components;
    if (!seen->components || body.size != (size_t)(2 * count + 4) || body.at[0] != count) return false;
    for (int index = 0; index < count; index++) {
        const uint8_t *in_scan = body.at + 1 + 2 * index, *in_frame = seen->components + 3 * index;
        uint32_t dc = in_scan[1] >> 4, ac = in_scan[1] & 15, quantisation = in_frame[2];
        if (in_scan[0] != in_frame[0] || dc >= TABLE_SLOTS || ac >= TABLE_SLOTS) return false;
        if (quantisation >= TABLE_SLOTS || !seen->dc_quanta[quantisation]) return false;
        jpeg->dc[index] = seen->huffman[0][dc];
        jpeg->ac[index] = seen->huffman[1][ac];
        if (!jpeg->dc[index].counts || !jpeg->ac[index].counts) return false;
    }
    jpeg->dc_quantum = seen->dc_quanta[seen->components[2]];
    const uint8_t *range = body.at + 1 + 2 * count;
    if (range[0] != 0 || range[1] != 63 || range[2] != 0) return false;
    return !(count == 3 && seen->is_not_ycbcr) && seen->profile_parts_seen == seen->profile_parts;
}

static bool read_segment(int marker, Bytes body, Seen *seen, Jpeg *jpeg) {
    jpeg->has_metadata |= marker == APP1 || marker == APP13;
    switch (marker) {
    case SOF0:
    case SOF1: return read_frame(body, seen, jpeg);
    case DHT: return read_huffman_tables(body, seen);
    case DQT: return read_quantisation_tables(body, seen);
    case SOS: return read_scan_header(body, seen, jpeg);
    case COM: return true;
    case DRI:
        if (body.size != 2) return false;
        jpeg->restart_interval = word_at(body.at);
        return true;
    default: return marker >= APP0 && marker <= APP15 && read_application(marker, body, seen);
    }
}

/* Fills `jpeg`, which then points into `data`. */
bool read_headers(const uint8_t *data, size_t size, Jpeg *jpeg) {
    Bytes file = {data, size};
    Seen seen = {0};
    *jpeg = (Jpeg){0};
    const uint8_t *head = take(&file, 2);
    if (!head || head[0] != 0xFF || head[1] != SOI || size > MOST_BYTES) return false;
    do {
        head = take(&file, 4);
        if (!head || head[0] != 0xFF || word_at(head + 2) < 2) return false;
        size_t length = word_at(head + 2) - 2;
        Bytes body = {take(&file, length), length};
        if (!body.at || !read_segment(head[1], body, &seen, jpeg)) return false;
    } while (head[1] != SOS);
    jpeg->scan = file.at;
    jpeg->scan_size = file.size;
    /* A block takes two bits at least. This keeps a small file from asking for much memory. */
    return (size_t)jpeg->rows * jpeg->columns <= 4 * file.size;
}

bool read_plain_headers(const uint8_t *data, size_t size, Jpeg *jpeg) {
    if (!read_headers(data, size, jpeg) || jpeg->has_metadata) return false;
    return jpeg->scan_size >= 2 && memcmp(data + size - 2, "\xFF\xD9", 2) == 0;
}
