// The loops over HDF5's small structures: checksums, comparing object headers, and walking global heaps.

#include "common.h"

static inline uint32_t rotated(uint32_t word, int shift) { return word << shift | word >> (32 - shift); }

#define MIX(x, y, shift, z) (x -= y, x ^= rotated(y, shift), y += z)
#define FINAL(x, y, shift) (x ^= y, x -= rotated(y, shift))

// Bob Jenkins's lookup3 hash with the seed 0, which is the checksum of HDF5's metadata.
uint32_t lookup3(const uint8_t *data, int64_t length) {
    uint32_t a = 0xDEADBEEF + (uint32_t)length, b = a, c = a;
    if (length == 0) return c;
    for (; length > 12; length -= 12, data += 12) {
        a += load32(data), b += load32(data + 4), c += load32(data + 8);
        MIX(a, c, 4, b), MIX(b, a, 6, c), MIX(c, b, 8, a), MIX(a, c, 16, b), MIX(b, a, 19, c), MIX(c, b, 4, a);
    }
    uint64_t low = 0, high = 0;
    for (int at = 0; at < length && at < 8; at++) low |= (uint64_t)data[at] << 8 * at;
    for (int at = 8; at < length; at++) high |= (uint64_t)data[at] << 8 * (at - 8);
    a += (uint32_t)low, b += (uint32_t)(low >> 32), c += (uint32_t)high;
    FINAL(c, b, 14), FINAL(a, c, 11), FINAL(b, a, 25), FINAL(c, b, 16), FINAL(a, c, 4), FINAL(b, a, 14);
    FINAL(c, b, 24);
    return c;
}

static inline bool ends_with_checksum(const uint8_t *text, int64_t length) {
    return length > 4 && lookup3(text, length - 4) == load32(text + length - 4);
}

static inline bool is_like(const uint8_t *text, const uint8_t *model, const uint8_t *mask, int64_t length) {
    int64_t at = 0;
    for (; at + 8 <= length; at += 8)
        if ((load64(text + at) ^ load64(model + at)) & load64(mask + at)) return false;
    for (; at < length; at++)
        if ((text[at] ^ model[at]) & mask[at]) return false;
    return true;
}

// Whether every range lies inside `data` and ends with the checksum of its other bytes.
bool are_intact(const uint8_t *data, int64_t size, const int64_t *starts, const int64_t *lengths, int64_t count) {
    for (int64_t row = 0; row < count; row++)
        if (!is_inside(starts[row], lengths[row], size) || !ends_with_checksum(data + starts[row], lengths[row]))
            return false;
    return true;
}

// Finds the headers that equal the model wherever the mask has a bit, and end with their checksum.
// `same` says which they are. Each gets a column of `fields`, which has `count` columns and a row for each
// of the `offsets`, with the 64-bit number at that offset of the header. Returns how many there are,
// or -1 if an offset lies outside the model.
int64_t match(const uint8_t *data, int64_t size, const int64_t *starts, int64_t count, const uint8_t *model,
              const uint8_t *mask, int64_t length, const int64_t *offsets, int64_t field_count, bool *same,
              int64_t *fields) {
    int64_t used = 0;
    for (int64_t field = 0; field < field_count; field++)
        if (!is_inside(offsets[field], 8, length)) return -1;
    for (int64_t row = 0; row < count; row++) {
        prefetch(data, size, starts, row, count);
        same[row] = is_inside(starts[row], length, size) && is_like(data + starts[row], model, mask, length) &&
                    ends_with_checksum(data + starts[row], length);
        if (!same[row]) continue;
        for (int64_t field = 0; field < field_count; field++)
            fields[field * count + used] = load64(data + starts[row] + offsets[field]);
        used++;
    }
    return used;
}

enum { HEAP_HEADER = 16 };  // The bytes before a heap's first object, and before each object's data.

// Lists the objects of global heaps, each of which is a range of `data`, and returns how many there are.
// `found` has three rows of `capacity` columns, and each object gets a column. Its key is its heap's label times
// 2^32 plus its number. Then come its start, which counts from its heap's origin, and its size.
// Returns -1 if a heap lies outside `data` or `found` has too few columns.
int64_t heap_objects(const uint8_t *data, int64_t size, const int64_t *starts, const int64_t *lengths,
                     int64_t count, const int64_t *labels, const int64_t *origins, int64_t *found,
                     int64_t capacity) {
    int64_t used = 0;
    for (int64_t heap = 0; heap < count; heap++) {
        int64_t end = lengths[heap];
        if (!is_inside(starts[heap], end, size)) return -1;
        for (int64_t at = HEAP_HEADER; at + HEAP_HEADER <= end;) {
            const uint8_t *header = data + starts[heap] + at;
            int64_t number = load32(header) & 0xFFFF, length = load64(header + 8);
            // The number 0 marks the free space at a heap's end.
            if (number == 0 || !is_inside(at + HEAP_HEADER, length, end)) break;
            if (used == capacity) return -1;
            found[used] = (uint64_t)labels[heap] << 32 | number;
            found[capacity + used] = origins[heap] + at + HEAP_HEADER;
            found[2 * capacity + used++] = length;
            at += HEAP_HEADER + (length + 7) / 8 * 8;
        }
    }
    return used;
}

// The index of `wanted` among sorted values, or -1. It is mostly at `guess`.
static inline int64_t find(const int64_t *values, int64_t count, int64_t wanted, int64_t guess) {
    if (guess < count && values[guess] == wanted) return guess;
    int64_t low = 0, high = count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (values[middle] < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && values[low] == wanted ? low : -1;
}

// Finds the data that pointers into global heaps lead to. A pointer is a count of items, a heap's address and
// an object's number. `heaps` are the sorted addresses, whose indices are the labels in the sorted `keys`.
// Returns the index of the first pointer whose object is missing or has another size, or else -1.
// With `is_prefix`, an object may be longer than its pointer says.
int64_t follow_heap_pointers(const uint8_t *pointers, int64_t count, int64_t itemsize, bool is_prefix,
                             const int64_t *heaps, int64_t heap_count, const int64_t *keys,
                             const int64_t *object_starts, const int64_t *object_sizes, int64_t object_count,
                             int64_t *starts, int64_t *sizes) {
    int64_t heap = 0, object = -1;
    for (int64_t row = 0; row < count; row++, pointers += 16) {
        uint64_t size = (uint64_t)load32(pointers) * (uint64_t)itemsize;
        starts[row] = 0, sizes[row] = size;
        if (size == 0) continue;
        if ((heap = find(heaps, heap_count, load64(pointers + 4), heap)) < 0) return row;
        if ((object = find(keys, object_count, heap << 32 | load32(pointers + 12), object + 1)) < 0) return row;
        uint64_t stored = object_sizes[object];
        if (is_prefix ? stored < size : stored != size) return row;
        starts[row] = object_starts[object];
    }
    return -1;
}
