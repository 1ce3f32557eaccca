// The links of groups, from the messages in their object headers.

#include "common.h"

enum { NIL = 0, LINK_INFO = 2, LINK = 6, GROUP_INFO = 10 };
enum { HAS_ORDER = 4, HAS_TYPE = 8, HAS_CHARSET = 16 };

// Whether a link info message says that the links are in the header, and not in an index.
static bool has_no_index(const uint8_t *body, int64_t size) {
    if (size < 2) return false;
    int64_t at = body[1] & 1 ? 10 : 2;
    return is_inside(at, 8, size) && load64(body + at) == UINT64_MAX;
}

// The offset of a hard link's name in its message, or -1 for any other link. Its address follows the name.
static int64_t hard_link(const uint8_t *body, int64_t size, int64_t *length) {
    if (size < 3 || (body[1] & HAS_TYPE && body[2])) return -1;
    int flags = body[1], width = 1 << (flags & 3);
    int64_t at = 2 + !!(flags & HAS_TYPE) + 8 * !!(flags & HAS_ORDER) + !!(flags & HAS_CHARSET);
    if (!is_inside(at, width, size)) return -1;
    *length = 0;
    memcpy(length, body + at, width);
    at += width;
    return is_inside(at, *length, size - 8) && size >= 8 && !memchr(body + at, 0, *length) ? at : -1;
}

// Lists the links in ranges of `data` that hold messages with heads of 4 bytes. A range's entry in `counts` is its
// number of links, or -1 if it has anything but a group's hard links. For each link, `targets` gets the offset of
// its address in `data`, and `names` gets its name and a NUL.
// Returns the bytes used of `names`, or -1 if a range lies outside `data` or an output is too small.
int64_t hard_links(const uint8_t *data, int64_t size, const int64_t *starts, const int64_t *lengths, int64_t count,
                   int64_t *counts, int64_t *targets, int64_t target_room, uint8_t *names, int64_t name_room) {
    int64_t links = 0, used = 0;
    for (int64_t row = 0; row < count; row++) {
        if (!is_inside(starts[row], lengths[row], size)) return -1;
        int64_t first_link = links, first_byte = used, end = starts[row] + lengths[row];
        bool is_plain = true;
        for (int64_t at = starts[row]; is_plain && at + 4 <= end;) {
            int type = data[at];
            int64_t body_size = data[at + 1] | data[at + 2] << 8, name_at, length;
            const uint8_t *body = data + (at += 4);
            if (body_size > end - at) {
                is_plain = false;
            } else if (type != LINK) {
                is_plain = type == NIL || type == GROUP_INFO || (type == LINK_INFO && has_no_index(body, body_size));
            } else if ((is_plain = (name_at = hard_link(body, body_size, &length)) >= 0)) {
                if (links == target_room || !is_inside(used, length + 1, name_room)) return -1;
                targets[links++] = at + name_at + length;
                memcpy(names + used, body + name_at, length);
                used += length;
                names[used++] = 0;
            }
            at += body_size;
        }
        counts[row] = is_plain ? links - first_link : -1;
        if (!is_plain) links = first_link, used = first_byte;
    }
    return used;
}
