// Copy many ranges of one buffer end to end.

#include "common.h"

// Returns false unless the ranges lie inside `data` and fill `target` exactly.
bool gather(const uint8_t *data, int64_t size, const int64_t *starts, const int64_t *lengths, int64_t count,
            uint8_t *target, int64_t total) {
    int64_t used = 0;
    for (int64_t row = 0; row < count; row++) {
        int64_t start = starts[row], length = lengths[row];
        prefetch(data, size, starts, row, count);
        if (length == 0) continue;
        if (!is_inside(start, length, size) || !is_inside(used, length, total)) return false;
        // A copy of a fixed size needs no call. The ranges that follow overwrite its excess.
        if (length <= 16 && size - start >= 16 && total - used >= 16)
            memcpy(target + used, data + start, 16);
        else
            memcpy(target + used, data + start, length);
        used += length;
    }
    return used == total;
}
