// What every kernel shares. A kernel allocates nothing and calls nothing of Python's, so it runs without the GIL.
// Offsets come from files that may be damaged, so a kernel checks each against its buffer itself.

#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "reshape-store needs a little-endian processor"
#endif

// Whether a range lies inside a buffer of `size` bytes. Negative numbers, viewed as unsigned, are too large.
static inline bool is_inside(int64_t start, int64_t length, int64_t size) {
    return (uint64_t)start <= (uint64_t)size && (uint64_t)length <= (uint64_t)(size - start);
}

// Asks for the bytes of a later row. Rows lie too far apart for the processor to guess the next one.
static inline void prefetch(const uint8_t *data, int64_t size, const int64_t *starts, int64_t row, int64_t count) {
    if (row + 16 < count && is_inside(starts[row + 16], 64, size)) {
        __builtin_prefetch(data + starts[row + 16]);
        __builtin_prefetch(data + starts[row + 16] + 64);
    }
}

static inline uint32_t load32(const uint8_t *at) {
    uint32_t number;
    memcpy(&number, at, sizeof number);
    return number;
}

static inline uint64_t load64(const uint8_t *at) {
    uint64_t number;
    memcpy(&number, at, sizeof number);
    return number;
}
