// Finds the strings in the items of a pickled list, without making a Python object of each.

#include <math.h>

#include "common.h"

enum {
    MARK = '(', APPEND = 'a', APPENDS = 'e', NONE = 'N', BINFLOAT = 'G', BINGET = 'h', LONG_BINGET = 'j',
    BINUNICODE = 'X', SHORT_BINUNICODE = 0x8C, MEMOIZE = 0x94, FRAME = 0x95,
};

// Pickle encodes a lone surrogate in a way that is not UTF-8.
static bool has_surrogate(const uint8_t *text, int64_t length) {
    for (int64_t at = 1; at < length; at++)
        if (text[at - 1] == 0xED && text[at] >= 0xA0) return true;
    return false;
}

static bool is_nan(const uint8_t *big_endian) {
    uint64_t bits = __builtin_bswap64(load64(big_endian));
    double number;
    memcpy(&number, &bits, sizeof number);
    return isnan(number);
}

// Follows the opcodes from `at`, for as long as they give strings, None or NaN, and returns where they end.
// Returns -1 unless they give `count` items. Each item gets its range in `data`, or the start -1 if it is no string.
// The memo has `first_slot` entries so far. `memo` is scratch space for `count` more.
int64_t pickled_strings(const uint8_t *data, int64_t size, int64_t at, int64_t first_slot, int64_t count,
                        int64_t *starts, int64_t *lengths, int64_t *memo) {
    int64_t items = 0, slots = 0;
    while (at >= 0 && at < size) {
        uint8_t code = data[at];
        int64_t left = size - at - 1, start = -1, length = 0, next;
        if (code == MARK || code == APPEND || code == APPENDS || code == FRAME) {
            at += code == FRAME ? 9 : 1;
            continue;
        }
        if (items == count) break;
        if (code == NONE) {
            next = at + 1;
        } else if (code == BINFLOAT && left >= 8 && is_nan(data + at + 1)) {
            next = at + 9;
        } else if ((code == SHORT_BINUNICODE && left >= 1) || (code == BINUNICODE && left >= 4)) {
            length = code == BINUNICODE ? load32(data + at + 1) : data[at + 1];
            start = at + (code == BINUNICODE ? 5 : 2);
            next = start + length + 1;
            if (next > size || data[next - 1] != MEMOIZE || has_surrogate(data + start, length)) break;
            memo[slots++] = items;
        } else if ((code == BINGET && left >= 1) || (code == LONG_BINGET && left >= 4)) {
            int64_t slot = (int64_t)(code == BINGET ? data[at + 1] : load32(data + at + 1)) - first_slot;
            if (slot < 0 || slot >= slots) break;
            start = starts[memo[slot]], length = lengths[memo[slot]];
            next = at + (code == BINGET ? 2 : 5);
        } else {
            break;
        }
        starts[items] = start, lengths[items++] = length;
        at = next;
    }
    return items == count ? at : -1;
}
