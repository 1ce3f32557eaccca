// Shorten a message without changing its CRC32C, using XOR alone.
//
// x^209 + x^144 + x^54 + x^39 + x^14 + 1 is a multiple of the CRC32C polynomial, and stays one if x stands
// for a word of 2^k bits. So a word can be dropped after XORing it into five later ones.

#include "common.h"

typedef uint64_t Word __attribute__((vector_size(64)));
enum { DEGREE = 209, RING = 256 };

// What earlier words add to the word at `index`. `dropped` is a ring of the latest ones.
#define CARRIED(dropped, index)                                                                              \
    (dropped[(uint8_t)(index - 65)] ^ dropped[(uint8_t)(index - 155)] ^ dropped[(uint8_t)(index - 170)] ^    \
     dropped[(uint8_t)(index - 195)] ^ dropped[(uint8_t)(index - DEGREE)])

// Fills `rest` with DEGREE words. From a zero register, they give the CRC that `data` gives from `start`.
// Returns false unless `data` is whole words, and at least as many as `rest`.
bool fold_crc32c(const uint8_t *data, int64_t size, uint32_t start, uint8_t *rest, int64_t rest_size) {
    if (rest_size != DEGREE * sizeof(Word) || size < rest_size || size % sizeof(Word)) return false;
    Word dropped[RING] = {0}, word, first = {start};
    int64_t count = size / sizeof(Word), index = 0;
    // A register's content acts as if it were XORed into the first bytes. This slot reaches only those.
    dropped[RING - DEGREE] = first;
    for (; index < count - DEGREE; index++) {
        memcpy(&word, data + index * sizeof word, sizeof word);
        dropped[(uint8_t)index] = word ^ CARRIED(dropped, index);
    }
    for (; index < count; index++, rest += sizeof word) {
        memcpy(&word, data + index * sizeof word, sizeof word);
        word ^= CARRIED(dropped, index);
        memcpy(rest, &word, sizeof word);
        dropped[(uint8_t)index] = (Word){0};
    }
    return true;
}
