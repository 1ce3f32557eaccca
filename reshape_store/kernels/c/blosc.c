// Find the blocks of Blosc chunks, and shuffle them. A shuffled block has the first byte of every item, then the
// second byte of every item, and so on.

#include "common.h"

enum { FLAGS = 2, ITEM_SIZE = 3, CHUNK_SIZE = 4, BLOCK_SIZE = 8, COMMON_HEADER = 12, HEADER = 16, SHUFFLED = 1 };

// Copies the compressed bytes of blocks to `frames`, which is as large as `data`, and returns their size.
// `blocks` has pairs of a chunk's start and a block's number. `shapes` gets pairs as `shuffle` takes them.
// Returns -1 unless each chunk starts with `header`, with or without the shuffle's flag, and has that block.
int64_t blosc_frames(const uint8_t *data, int64_t size, const int64_t *blocks, int64_t count,
                     const uint8_t *header, uint8_t *frames, int64_t *shapes) {
    int64_t used = 0, chunk_size = load32(header + CHUNK_SIZE), block_size = load32(header + BLOCK_SIZE);
    for (; count > 0; count--, blocks += 2, shapes += 2) {
        if (!is_inside(blocks[0], HEADER, size) || !is_inside(0, blocks[1], INT32_MAX)) return -1;
        const uint8_t *chunk = data + blocks[0];
        uint8_t own[COMMON_HEADER];
        memcpy(own, chunk, sizeof own);
        own[FLAGS] &= ~SHUFFLED;
        int64_t stored = load32(chunk + COMMON_HEADER), entry = HEADER + 4 * blocks[1];
        int64_t left = chunk_size - blocks[1] * block_size;
        if (memcmp(own, header, sizeof own) || left <= 0) return -1;
        if (!is_inside(blocks[0], stored, size) || !is_inside(entry, 4, stored)) return -1;
        int64_t start = load32(chunk + entry);
        if (!is_inside(start, 4, stored)) return -1;
        int64_t length = load32(chunk + start);
        if (!is_inside(start + 4, length, stored) || !is_inside(used, length, size)) return -1;
        memcpy(frames + used, chunk + start + 4, length);
        used += length;
        shapes[0] = left < block_size ? left : block_size;
        shapes[1] = chunk[FLAGS] & SHUFFLED ? chunk[ITEM_SIZE] : 1;
    }
    return used;
}

typedef uint8_t Vector __attribute__((vector_size(16)));
enum { LANES = sizeof(Vector), MAX_WIDTH = 16 };

// Interleaves the first half of the bytes with the second, which rotates the bits of each byte's index by one.
static inline __attribute__((always_inline)) void interleave(Vector *vectors, int count) {
    Vector before[MAX_WIDTH];
#pragma unroll
    for (int i = 0; i < count; i++) before[i] = vectors[i];
#pragma unroll
    for (int i = 0; i < count / 2; i++) {
        Vector a = before[i], b = before[i + count / 2];
        vectors[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        vectors[2 * i + 1] =
            __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
}

// Inlined, so that `width` and `undo` are constants and the vectors stay in registers.
static inline __attribute__((always_inline)) void transpose(const uint8_t *data, uint8_t *target, int64_t items,
                                                            int width, bool undo) {
    int64_t item = 0;
    for (; item + LANES <= items; item += LANES) {
        Vector vectors[MAX_WIDTH];
#pragma unroll
        for (int i = 0; i < width; i++)
            memcpy(vectors + i, data + (undo ? i * items + item : item * width + i * LANES), LANES);
#pragma unroll
        for (int step = 1; step < (undo ? width : LANES); step *= 2) interleave(vectors, width);
#pragma unroll
        for (int i = 0; i < width; i++)
            memcpy(target + (undo ? item * width + i * LANES : i * items + item), vectors + i, LANES);
    }
    for (; item < items; item++)
        for (int i = 0; i < width; i++) {
            int64_t plain = item * width + i, shuffled = i * items + item;
            target[undo ? plain : shuffled] = data[undo ? shuffled : plain];
        }
}

#define TRANSPOSE(width) \
    (undo ? transpose(data, target, length / width, width, true) : transpose(data, target, length / width, width, false))

// Shuffles consecutive blocks, or undoes that. `shapes` has pairs of a block's size and its item size.
// Returns false unless the blocks are whole items, and fill the `size` bytes that `data` and `target` each have.
bool shuffle(const uint8_t *data, uint8_t *target, int64_t size, const int64_t *shapes, int64_t count, bool undo) {
    for (int64_t block = 0; block < count; block++) {
        int64_t length = shapes[2 * block], width = shapes[2 * block + 1];
        if (!is_inside(0, length, size) || width < 1 || length % width) return false;
        switch (width) {
        case 1: memcpy(target, data, length); break;
        case 2: TRANSPOSE(2); break;
        case 4: TRANSPOSE(4); break;
        case 8: TRANSPOSE(8); break;
        case 16: TRANSPOSE(16); break;
        default: return false;
        }
        data += length, target += length, size -= length;
    }
    return size == 0;
}
