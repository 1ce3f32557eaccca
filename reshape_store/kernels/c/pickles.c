// Follows a pickle's opcodes, and records what they make as nodes. kernels/pickles.py describes the nodes.
// A call is only recorded, except that the usual calls for NumPy's arrays and numbers, and for dates and
// durations, become one node each.

#include "common.h"

// The same as in kernels/pickles.py.
enum {
    NONE, BOOL, INT, FLOAT, DATE, DATETIME, TIMEDELTA, TEXT, BYTES, STRING, SPAN, STRING_SPAN,
    ZONED, NUMBER, ARRAY, TUPLE, LIST, DICT, SET, ALIAS, APPEND, SET_ITEMS, ADD_ITEMS,
    LITERAL, GLOBAL, CALL, INSTANCE, OBJECT_ARRAY, PERSISTENT, BUILD, DISCARD,
};
enum { DONE, NEEDS_INPUT, NEEDS_ROOM, CUT_SHORT, DAMAGED, UNKNOWN_OPCODE, OUT_OF_BAND, GO_ON };
// A node's flags. A container is SCATTERED if several opcodes gave it items, until those have been MOVED together.
enum { NEEDED = 1, RECALLED = 2, SCATTERED = 4, MOVED = 8 };
// The upper half of the flags says which name a GLOBAL is.
enum {
    RECONSTRUCT = 16, NDARRAY = 32, DTYPE = 48, SCALAR = 64, FROM_BUFFER = 80, ORDERED_DICT = 96,
    DATE_CLASS = 112, DATETIME_CLASS = 128, TIMEDELTA_CLASS = 144, TIMEZONE_CLASS = 160, NAME = 240,
};

enum { MAX_RANK = 32, MAX_KEY = 64, KEY_SLOTS = 2048, DTYPE_SLOTS = 16, MAX_COMPARED = 32, MAX_CONSTANT = 8 };
// No opcode adds more than this many entries to an array, beside its text and what it takes from the stack.
enum { HEADROOM = 8 };

typedef struct { int64_t used, capacity, wanted; } Extent;

// Lasts from one call to the next, and starts as zeros. Its tables hold a node plus one, or 0 for none.
typedef struct {
    Extent nodes, edges, pool, stack, marks, memo;
    int64_t position, scattered_items, shares, dtype_count, next_slot;
    // How many nodes there were when the memo last got a node other than the newest.
    int64_t nodes_at_odd_put;
    int32_t constants[3 + 256], keys[KEY_SLOTS], dtypes[DTYPE_SLOTS], dtype_states[DTYPE_SLOTS];
} State;

typedef struct { uint32_t slot; int32_t node; } MemoEntry;

typedef struct {
    State *state;
    uint8_t *kinds, *flags;
    int64_t *values, *lengths;
    int32_t *edges;
    uint8_t *pool;
    int32_t *stack;
    int64_t *marks;
    MemoEntry *memo;
} Machine;

static bool has_room(Extent *extent, int64_t count) {
    if (count <= extent->capacity - extent->used) return true;
    extent->wanted = extent->used + count;
    return false;
}

static int32_t add(Machine *m, int kind, int64_t value, int64_t length) {
    int64_t node = m->state->nodes.used++;
    m->kinds[node] = kind, m->flags[node] = 0, m->values[node] = value, m->lengths[node] = length;
    return (int32_t)node;
}

static int32_t add_parent(Machine *m, int kind, const int32_t *children, int64_t count) {
    int64_t start = m->state->edges.used;
    for (int64_t at = 0; at < count; at++) m->edges[start + at] = children[at];
    m->state->edges.used += count;
    return add(m, kind, start, count);
}

static int32_t add_pair(Machine *m, int kind, int32_t first, int32_t second) {
    return add_parent(m, kind, (int32_t[]){first, second}, 2);
}

static int32_t add_constant(Machine *m, int index, int kind, int64_t value) {
    int32_t *known = m->state->constants + index;
    if (!*known) *known = add(m, kind, value, 0) + 1;
    return *known - 1;
}

static int32_t add_integer(Machine *m, int64_t value) {
    return (uint64_t)value < 256 ? add_constant(m, 3 + (int)value, INT, value) : add(m, INT, value, 0);
}

static int64_t to_pool(Machine *m, const void *data, int64_t length) {
    memcpy(m->pool + m->state->pool.used, data, length);
    return (m->state->pool.used += length) - length;
}

static int32_t add_literal(Machine *m, uint8_t opcode, const uint8_t *data, int64_t length) {
    int64_t start = to_pool(m, &opcode, 1);
    to_pool(m, data, length);
    return add(m, LITERAL, start, 1 + length);
}

static bool is_utf8(const uint8_t *text, int64_t length) {
    for (int64_t at = 0; at < length;) {
        uint8_t first = text[at++];
        if (first < 0x80) continue;
        int more = first < 0xE0 ? 1 : first < 0xF0 ? 2 : 3;
        if (first < 0xC2 || first > 0xF4 || more > length - at) return false;
        // These bounds leave out overlong forms, surrogates and what lies past U+10FFFF.
        if (text[at] < (first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80)) return false;
        if (text[at] > (first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF)) return false;
        while (more--)
            if ((text[at++] & 0xC0) != 0x80) return false;
    }
    return true;
}

static int32_t add_text(Machine *m, const uint8_t *text, int64_t length) {
    return is_utf8(text, length) ? add(m, TEXT, to_pool(m, text, length), length) : add_literal(m, 'X', text, length);
}

static int32_t *children(const Machine *m, int32_t node) { return m->edges + m->values[node]; }

static bool is_tuple(const Machine *m, int32_t node, int64_t length) {
    return m->kinds[node] == TUPLE && m->lengths[node] == length;
}

static bool is_text(const Machine *m, int32_t node) { return m->kinds[node] == TEXT || m->kinds[node] == STRING; }

static bool has_bytes(const Machine *m, int32_t node, const void *data, int64_t length) {
    return m->lengths[node] == length && !memcmp(m->pool + m->values[node], data, length);
}

static bool spells(const Machine *m, int32_t node, const char *text) {
    return is_text(m, node) && has_bytes(m, node, text, strlen(text));
}

static int32_t add_global(Machine *m, int32_t module, int32_t name) {
    static const struct { const char *module, *name; int flag; } known[] = {
        {"numpy._core.multiarray", "_reconstruct", RECONSTRUCT}, {"numpy.core.multiarray", "_reconstruct", RECONSTRUCT},
        {"numpy._core.multiarray", "scalar", SCALAR}, {"numpy.core.multiarray", "scalar", SCALAR},
        {"numpy._core.numeric", "_frombuffer", FROM_BUFFER}, {"numpy.core.numeric", "_frombuffer", FROM_BUFFER},
        {"numpy", "ndarray", NDARRAY}, {"numpy", "dtype", DTYPE}, {"collections", "OrderedDict", ORDERED_DICT},
        {"datetime", "date", DATE_CLASS}, {"datetime", "datetime", DATETIME_CLASS},
        {"datetime", "timedelta", TIMEDELTA_CLASS}, {"datetime", "timezone", TIMEZONE_CLASS},
    };
    int32_t node = add_pair(m, GLOBAL, module, name);
    for (size_t at = 0; at < sizeof known / sizeof *known; at++)
        if (spells(m, module, known[at].module) && spells(m, name, known[at].name)) m->flags[node] = known[at].flag;
    return node;
}

static int name_of(const Machine *m, int32_t node) { return m->flags[node] & NAME; }

// The first argument of a call of the function with this name, or -1 if the node is no such call.
static int32_t first_argument(const Machine *m, int32_t node, int name) {
    if (m->kinds[node] != CALL || name_of(m, children(m, node)[0]) != name) return -1;
    int32_t arguments = children(m, node)[1];
    return m->kinds[arguments] == TUPLE && m->lengths[arguments] ? children(m, arguments)[0] : -1;
}

// Whether a node is a dtype whose code, such as `f8`, starts with one of these letters.
static bool is_dtype(const Machine *m, int32_t node, const char *letters) {
    int32_t code = first_argument(m, node, DTYPE);
    if (code < 0 || !is_text(m, code) || !m->lengths[code]) return false;
    return memchr(letters, m->pool[m->values[code]], strlen(letters));
}

static const char NUMERIC[] = "biufcmM";

// Makes the node for an array of numbers in C order. Returns -1 if these parts are anything else.
static int32_t add_array(Machine *m, int32_t data, int32_t dtype, int32_t shape) {
    int kind = m->kinds[data];
    if (kind < BYTES || kind > STRING_SPAN || !is_dtype(m, dtype, NUMERIC)) return -1;
    if (m->kinds[shape] != TUPLE || m->lengths[shape] < 1 || m->lengths[shape] > MAX_RANK) return -1;
    int64_t count = 1, bound = 1;
    for (int64_t axis = 0; axis < m->lengths[shape]; axis++) {
        int32_t edge = children(m, shape)[axis];
        int64_t size = m->values[edge];
        if (m->kinds[edge] != INT || size < 0) return -1;
        if (__builtin_mul_overflow(bound, size ? size : 1, &bound) || bound >> 56) return -1;
        count *= size;
    }
    if (kind == BYTES || kind == STRING) {
        int64_t start = m->values[data] - 8, size = m->lengths[data], offset = (int64_t)load64(m->pool + start);
        // The elements are read from the file later, so their copy is given up. Python shares the shortest bytes.
        if (size > 1 && !m->flags[data] && start + 8 + size == m->state->pool.used) {
            m->state->pool.used = start;
            m->kinds[data] = kind == BYTES ? SPAN : STRING_SPAN, m->values[data] = offset;
        } else {
            data = add(m, SPAN, offset, size);
        }
    }
    int32_t node = add_parent(m, ARRAY, (int32_t[]){data, dtype, shape}, 3);
    m->lengths[node] = count;
    return node;
}

static int64_t microseconds(int64_t days, int64_t seconds, int64_t rest) {
    return (days * 86400 + seconds) * 1000000 + rest;
}

// Makes the node for a date, or for a datetime with no zone and no fold. Returns -1 unless the state is a valid one.
static int32_t add_date(Machine *m, int kind, int32_t state) {
    static const int16_t DAYS_BEFORE[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    if (m->kinds[state] != BYTES && m->kinds[state] != STRING) return -1;
    if (m->lengths[state] != (kind == DATE ? 4 : 10)) return -1;
    const uint8_t *data = m->pool + m->values[state];
    int year = data[0] << 8 | data[1], month = data[2], day = data[3], past = year - 1;
    if (year < 1 || year > 9999 || month < 1 || month > 12 || day < 1) return -1;
    bool is_leap = year % 4 == 0 && (year % 100 || year % 400 == 0);
    if (day > DAYS_BEFORE[month] - DAYS_BEFORE[month - 1] + (is_leap && month == 2)) return -1;
    int64_t days = 365 * past + past / 4 - past / 100 + past / 400 + DAYS_BEFORE[month - 1] + (is_leap && month > 2);
    days += day - 719163;  // The ordinal of 1 January 1970.
    if (kind == DATE) return add(m, DATE, days, 0);
    int fraction = data[7] << 16 | data[8] << 8 | data[9];
    if (data[4] > 23 || data[5] > 59 || data[6] > 59 || fraction > 999999) return -1;
    return add(m, DATETIME, microseconds(days, data[4] * 3600 + data[5] * 60 + data[6], fraction), 0);
}

// Makes the node for a timedelta. Returns -1 unless its three parts are normalized, and it fits in 64 bits.
static int32_t add_timedelta(Machine *m, const int32_t *parts) {
    if (m->kinds[parts[0]] != INT || m->kinds[parts[1]] != INT || m->kinds[parts[2]] != INT) return -1;
    int64_t days = m->values[parts[0]], seconds = m->values[parts[1]], rest = m->values[parts[2]];
    if (days < -100000000 || days > 100000000 || (uint64_t)seconds >= 86400 || (uint64_t)rest >= 1000000) return -1;
    return add(m, TIMEDELTA, microseconds(days, seconds, rest), 0);
}

static int32_t add_call(Machine *m, int32_t callee, int32_t arguments) {
    int name = name_of(m, callee);
    int32_t made = -1;
    if (name == ORDERED_DICT && is_tuple(m, arguments, 0)) return add(m, DICT, 0, 0);
    if (name == SCALAR && is_tuple(m, arguments, 2)) {
        int32_t dtype = children(m, arguments)[0], data = children(m, arguments)[1];
        if (is_dtype(m, dtype, NUMERIC) && (m->kinds[data] == BYTES || m->kinds[data] == STRING))
            return add_pair(m, NUMBER, data, dtype);
    }
    if (name == FROM_BUFFER && is_tuple(m, arguments, 4)) {
        const int32_t *parts = children(m, arguments);
        if (spells(m, parts[3], "C")) made = add_array(m, parts[0], parts[1], parts[2]);
    }
    if ((name == DATE_CLASS || name == DATETIME_CLASS) && is_tuple(m, arguments, 1))
        made = add_date(m, name == DATE_CLASS ? DATE : DATETIME, children(m, arguments)[0]);
    if (name == DATETIME_CLASS && is_tuple(m, arguments, 2)) {
        int32_t state = children(m, arguments)[0], zone = children(m, arguments)[1];
        if (first_argument(m, zone, TIMEZONE_CLASS) >= 0 && (made = add_date(m, DATETIME, state)) >= 0)
            made = add_pair(m, ZONED, made, zone);
    }
    if (name == TIMEDELTA_CLASS && is_tuple(m, arguments, 3)) made = add_timedelta(m, children(m, arguments));
    return made >= 0 ? made : add_pair(m, CALL, callee, arguments);
}

// Whether two nodes are equal numbers, text or tuples of those. Gives up when `steps` runs out.
static bool are_equal(const Machine *m, int32_t a, int32_t b, int *steps) {
    int kind = m->kinds[a];
    if (--*steps < 0 || kind != m->kinds[b] || m->lengths[a] != m->lengths[b]) return false;
    if (kind <= TIMEDELTA) return m->values[a] == m->values[b];
    if (kind <= STRING) return m->lengths[a] <= MAX_KEY && has_bytes(m, a, m->pool + m->values[b], m->lengths[b]);
    if (kind != TUPLE) return false;
    for (int64_t at = 0; at < m->lengths[a]; at++)
        if (!are_equal(m, children(m, a)[at], children(m, b)[at], steps)) return false;
    return true;
}

// Finds an earlier dtype with the same arguments and state. Otherwise remembers this one, and returns -1.
static int32_t earlier_dtype(Machine *m, int32_t call, int32_t state) {
    State *s = m->state;
    for (int at = 0; at < DTYPE_SLOTS && s->dtypes[at]; at++) {
        int32_t earlier = s->dtypes[at] - 1;
        int steps = MAX_COMPARED;
        if (are_equal(m, children(m, call)[1], children(m, earlier)[1], &steps) &&
            are_equal(m, state, s->dtype_states[at] - 1, &steps))
            return earlier;
    }
    int at = s->dtype_count++ % DTYPE_SLOTS;
    s->dtypes[at] = call + 1, s->dtype_states[at] = state + 1;
    return -1;
}

// Makes the newest node, an array, again without the call and the tuples that led to it, which halves its memory.
// No pickler refers to those tuples again. Returns the array's node, or -1 if any other node lies among these.
static int32_t compacted(Machine *m, int32_t call, int32_t state, int32_t array) {
    State *s = m->state;
    int32_t first = call - 2, arguments = call - 1;
    int32_t span = children(m, array)[0], dtype = children(m, array)[1], shape = children(m, array)[2];
    if (first < s->nodes_at_odd_put || children(m, call)[1] != arguments || !is_tuple(m, arguments, 3)) return -1;
    if (children(m, arguments)[1] != first || !is_tuple(m, first, 1) || m->flags[first] | m->flags[arguments]) return -1;
    if (span < call || shape < call || dtype >= first) return -1;
    for (int32_t node = call + 1; node < array; node++) {
        bool is_own_size = m->kinds[node] == INT && m->values[node] > 255;
        if (m->flags[node] || !(node == span || node == shape || node == state || is_own_size)) return -1;
    }
    int64_t rank = m->lengths[shape], count = m->lengths[array], sizes[MAX_RANK];
    int64_t offset = m->values[span], length = m->lengths[span];
    int32_t axes[MAX_RANK];
    for (int64_t at = 0; at < rank; at++) sizes[at] = m->values[axes[at] = children(m, shape)[at]];
    s->nodes.used = first, s->edges.used = m->values[first];
    int32_t new_span = add(m, m->kinds[span], offset, length);
    for (int64_t at = 0; at < rank; at++)
        if (axes[at] >= first) axes[at] = add(m, INT, sizes[at], 0);
    array = add_parent(m, ARRAY, (int32_t[]){new_span, dtype, add_parent(m, TUPLE, axes, rank)}, 3);
    m->lengths[array] = count;
    int64_t end = s->memo.used;
    while (s->memo.used && m->memo[s->memo.used - 1].node >= first) s->memo.used--;
    for (int64_t at = s->memo.used; at < end; at++) {
        MemoEntry entry = m->memo[at];
        if (entry.node == call || entry.node == span)
            m->memo[s->memo.used++] = (MemoEntry){entry.slot, entry.node == call ? array : new_span};
    }
    return array;
}

// Gives a node its state, and returns the node that stands for it from now on.
static int32_t build(Machine *m, int32_t target, int32_t state) {
    // Once something has referred to a call, it can no longer be replaced.
    int32_t made = -1, cls = m->flags[target] ? -1 : first_argument(m, target, RECONSTRUCT);
    if (cls >= 0 && name_of(m, cls) == NDARRAY && is_tuple(m, state, 5)) {
        const int32_t *parts = children(m, state);
        int32_t shape = parts[1], dtype = parts[2], is_fortran = parts[3], data = parts[4];
        bool has_order = m->kinds[is_fortran] == BOOL || m->kinds[is_fortran] == INT;
        if (has_order && m->kinds[data] == LIST && is_dtype(m, dtype, "O"))
            made = add_parent(m, OBJECT_ARRAY, (int32_t[]){shape, dtype, data}, 3);
        else if (has_order && !m->values[is_fortran])
            made = add_array(m, data, dtype, shape);
    } else if (!m->flags[target] && is_dtype(m, target, NUMERIC)) {
        made = earlier_dtype(m, target, state);
    }
    if (made >= 0) {
        int32_t smaller = m->kinds[made] == ARRAY ? compacted(m, target, state, made) : -1;
        if (smaller >= 0) return smaller;
        m->kinds[target] = ALIAS, m->values[target] = made;
        return made;
    }
    m->flags[target] |= NEEDED;
    add_pair(m, BUILD, target, state);
    return target;
}

// Replaces a short key by an earlier one with the same text, so that few nodes stand for the keys of many rows.
static int32_t interned(Machine *m, int32_t key) {
    if (!is_text(m, key) || m->lengths[key] > MAX_KEY) return key;
    const uint8_t *text = m->pool + m->values[key];
    uint32_t hash = 2166136261u;  // FNV-1a
    for (int64_t at = 0; at < m->lengths[key]; at++) hash = (hash ^ text[at]) * 16777619u;
    int32_t *slot = NULL;
    for (int probe = 0; probe < 4; probe++) {
        slot = m->state->keys + (hash + probe) % KEY_SLOTS;
        if (!*slot) break;
        int32_t earlier = *slot - 1;
        if (earlier == key) return key;
        if (m->kinds[earlier] == m->kinds[key] && has_bytes(m, earlier, text, m->lengths[key])) {
            m->flags[earlier] |= RECALLED;
            return earlier;
        }
    }
    *slot = key + 1;
    return key;
}

static int container_of(int extension) { return LIST + extension - APPEND; }

// Adds items to a container, or to the result of a call.
static void extend(Machine *m, int extension, int32_t target, int32_t *items, int64_t count) {
    if (extension == SET_ITEMS)
        for (int64_t at = 0; at < count; at += 2) items[at] = interned(m, items[at]);
    m->edges[m->state->edges.used++] = target;
    int32_t node = add_parent(m, extension, items, count);
    if (m->kinds[target] != container_of(extension)) {
        m->flags[target] |= NEEDED;
        return;
    }
    if (!m->lengths[target]) {
        m->values[target] = m->values[node];
    } else {
        m->state->scattered_items += count + (m->flags[target] & SCATTERED ? 0 : m->lengths[target]);
        m->flags[target] |= SCATTERED;
    }
    m->lengths[target] += count;
}

// Whether a node is a short tuple of numbers and text. Python shares such constants, and no program can tell.
static bool is_constant(const Machine *m, int32_t node) {
    if (m->kinds[node] != TUPLE || m->lengths[node] > MAX_CONSTANT) return false;
    for (int64_t at = 0; at < m->lengths[node]; at++)
        if (m->kinds[children(m, node)[at]] > NUMBER) return false;
    return true;
}

static inline int32_t recalled(Machine *m, int32_t node) {
    if (m->kinds[node] == ALIAS) node = (int32_t)m->values[node];
    int kind = m->kinds[node];
    m->flags[node] |= RECALLED;
    if (kind < ARRAY) return node;
    if (is_constant(m, node)) {
        for (int64_t at = 0; at < m->lengths[node]; at++) m->flags[children(m, node)[at]] |= RECALLED;
    } else {
        m->flags[node] |= NEEDED;
        m->state->shares |= kind <= SET || kind == OBJECT_ARRAY;
    }
    return node;
}

// The node in a slot of the memo, or -1. Slots rise, and mostly by one.
static int32_t from_memo(const Machine *m, int64_t slot) {
    int64_t low = 0, high = m->state->memo.used, at = high ? slot - m->memo[0].slot : 0;
    for (; low < high; at = low + (high - low) / 2) {
        if (at < low || at >= high) continue;
        if (m->memo[at].slot == slot) return m->memo[at].node;
        if (m->memo[at].slot < slot) low = at + 1;
        else high = at;
    }
    return -1;
}

// The number that a line of digits gives, or -1.
static int64_t decimal(const uint8_t *text, int64_t length) {
    int64_t number = 0;
    if (length && text[length - 1] == '\r') length--;
    for (int64_t at = 0; at < length; at++) {
        if (text[at] < '0' || text[at] > '9' || at > 10) return -1;
        number = 10 * number + text[at] - '0';
    }
    return length ? number : -1;
}

// What follows an opcode: a number of `width` bytes, which may be the length of data after it, or lines of text.
typedef struct { uint8_t width, has_data, lines, operands, takes_mark; } Syntax;

static const Syntax SYNTAX[256] = {
    ['K'] = {.width = 1}, ['M'] = {.width = 2}, ['J'] = {.width = 4}, ['G'] = {.width = 8},
    ['h'] = {.width = 1}, ['j'] = {.width = 4}, ['g'] = {.lines = 1}, [0x80] = {.width = 1}, [0x95] = {.width = 8},
    ['q'] = {.width = 1, .operands = 1}, ['r'] = {.width = 4, .operands = 1}, ['p'] = {.lines = 1, .operands = 1},
    [0x8C] = {.width = 1, .has_data = 1}, ['X'] = {.width = 4, .has_data = 1}, [0x8D] = {.width = 8, .has_data = 1},
    ['C'] = {.width = 1, .has_data = 1}, ['B'] = {.width = 4, .has_data = 1}, [0x8E] = {.width = 8, .has_data = 1},
    ['U'] = {.width = 1, .has_data = 1}, ['T'] = {.width = 4, .has_data = 1}, [0x96] = {.width = 8, .has_data = 1},
    [0x8A] = {.width = 1, .has_data = 1}, [0x8B] = {.width = 4, .has_data = 1},
    ['I'] = {.lines = 1}, ['L'] = {.lines = 1}, ['F'] = {.lines = 1}, ['S'] = {.lines = 1}, ['V'] = {.lines = 1},
    ['c'] = {.lines = 2}, ['i'] = {.lines = 2, .takes_mark = 1},
    [0x94] = {.operands = 1}, ['0'] = {.operands = 1}, ['2'] = {.operands = 1}, ['Q'] = {.operands = 1},
    [0x85] = {.operands = 1}, [0x86] = {.operands = 2}, [0x87] = {.operands = 3},
    ['R'] = {.operands = 2}, ['b'] = {.operands = 2}, ['a'] = {.operands = 2}, ['s'] = {.operands = 3},
    [0x81] = {.operands = 2}, [0x92] = {.operands = 3}, [0x93] = {.operands = 2},
    ['e'] = {.takes_mark = 1}, ['u'] = {.takes_mark = 1}, [0x90] = {.takes_mark = 1}, ['t'] = {.takes_mark = 1},
    ['l'] = {.takes_mark = 1}, ['d'] = {.takes_mark = 1}, [0x91] = {.takes_mark = 1}, ['o'] = {.takes_mark = 1},
    ['1'] = {.takes_mark = 1},
};

static bool gives_bytes(uint8_t code) {
    return code == 'C' || code == 'B' || code == 0x8E || code == 0x96 || code == 'U' || code == 'T';
}

// Where the stack above the latest mark begins.
static int64_t stack_floor(const Machine *m) { return m->state->marks.used ? m->marks[m->state->marks.used - 1] : 0; }

// Follows one opcode. The window has `left` bytes from `at` on, and the file ends at `end`.
// Nothing changes unless the whole opcode is in the window and all that it makes has room.
__attribute__((always_inline)) static inline int step(Machine *m, uint8_t code, const uint8_t *at, int64_t left,
                                                      int64_t end) {
    State *s = m->state;
    Syntax syntax = SYNTAX[code];
    int64_t size = 1 + syntax.width, length = 0, first_line = 0;
    uint64_t number = 0;
    if (size > left) return NEEDS_INPUT;
    for (int byte = 0; byte < syntax.width; byte++) number |= (uint64_t)at[1 + byte] << 8 * byte;
    const uint8_t *data = at + size;
    int64_t offset = s->position + size;
    bool is_skipped = number > 255 && gives_bytes(code);
    if (syntax.has_data) {
        if (number > (uint64_t)(end - offset)) return CUT_SHORT;
        size += length = (int64_t)number;
        if (size > left && !is_skipped) return NEEDS_INPUT;
    }
    for (int line = 0; line < syntax.lines; line++) {
        const uint8_t *newline = memchr(at + size, '\n', left - size);
        if (!newline) return NEEDS_INPUT;
        size = newline + 1 - at, length = newline - data;
        if (!line) first_line = length;
    }
    int64_t count = syntax.operands, available = s->stack.used - stack_floor(m);
    if (count > available || (syntax.takes_mark && !s->marks.used)) return DAMAGED;
    if (syntax.takes_mark) count = available;
    if (!(has_room(&s->nodes, HEADROOM) && has_room(&s->edges, count + HEADROOM) && has_room(&s->stack, 1) &&
          has_room(&s->marks, 1) && has_room(&s->memo, 1) && has_room(&s->pool, is_skipped ? 0 : length + HEADROOM)))
        return NEEDS_ROOM;

    // The opcode's operands leave the stack, and `made` joins it.
    int32_t *taken = m->stack + (s->stack.used -= count), made = -1;
    s->marks.used -= syntax.takes_mark;
    switch (code) {
    case 0x94: case 'q': case 'r': case 'p': {  // MEMOIZE, BINPUT, LONG_BINPUT, PUT
        int64_t slot = code == 0x94 ? s->next_slot : code == 'p' ? decimal(data, length) : (int64_t)number;
        if (slot < s->next_slot || slot > UINT32_MAX) return DAMAGED;  // Picklers count upwards.
        if (taken[0] != s->nodes.used - 1) s->nodes_at_odd_put = s->nodes.used;
        s->next_slot = slot + 1;
        m->memo[s->memo.used++] = (MemoEntry){(uint32_t)slot, made = taken[0]};
        break;
    }
    case 'h': case 'j': case 'g':  // BINGET, LONG_BINGET, GET
        if ((made = from_memo(m, code == 'g' ? decimal(data, length) : (int64_t)number)) < 0) return DAMAGED;
        made = recalled(m, made);
        break;
    case 'N': made = add_constant(m, 2, NONE, 0); break;
    case 0x88: case 0x89: made = add_constant(m, code == 0x88, BOOL, code == 0x88); break;  // NEWTRUE, NEWFALSE
    case 'K': case 'M': case 'J': made = add_integer(m, (int32_t)number); break;  // BININT1, BININT2, BININT
    case 'G': made = add(m, FLOAT, (int64_t)__builtin_bswap64(number), 0); break;  // BINFLOAT
    case 0x8A: case 0x8B:  // LONG1, LONG4
        if (length <= 8) {
            int64_t value = length && data[length - 1] >= 0x80 ? -1 : 0;
            memcpy(&value, data, length);
            made = add_integer(m, value);
        } else {
            made = add_literal(m, 0x8A, data, length);
        }
        break;
    case 'I': case 'L': case 'F': case 'S': case 'V': made = add_literal(m, code, data, length); break;
    case 0x8C: case 'X': case 0x8D: made = add_text(m, data, length); break;  // The three forms of BINUNICODE
    case 'C': case 'B': case 0x8E: case 0x96: case 'U': case 'T': {  // Bytes, and Python 2's strings
        bool is_string = code == 'U' || code == 'T';
        if (is_skipped) {
            made = add(m, is_string ? STRING_SPAN : SPAN, offset, length);
        } else {
            to_pool(m, &offset, 8);  // For `add_array`.
            made = add(m, is_string ? STRING : BYTES, to_pool(m, data, length), length);
        }
        break;
    }
    case '(': m->marks[s->marks.used++] = s->stack.used; break;  // MARK
    case ')': case 0x85: case 0x86: case 0x87: case 't': made = add_parent(m, TUPLE, taken, count); break;
    case ']': case '}': case 0x8F: case 'l': case 'd': case 0x91: {  // A list, dictionary or set, empty or not
        int extension = code == ']' || code == 'l' ? APPEND : code == '}' || code == 'd' ? SET_ITEMS : ADD_ITEMS;
        if (extension == SET_ITEMS && count % 2) return DAMAGED;
        made = add(m, container_of(extension), 0, 0);
        if (count) extend(m, extension, made, taken, count);
        break;
    }
    case 'a': case 's':  // APPEND, SETITEM
        extend(m, code == 'a' ? APPEND : SET_ITEMS, made = taken[0], taken + 1, count - 1);
        break;
    case 'e': case 'u': case 0x90:  // APPENDS, SETITEMS, ADDITEMS
        if (s->stack.used == stack_floor(m) || (code == 'u' && count % 2)) return DAMAGED;
        extend(m, code == 'e' ? APPEND : code == 'u' ? SET_ITEMS : ADD_ITEMS, taken[-1], taken, count);
        break;
    case 'c': case 'i': {  // GLOBAL, INST
        int32_t module = add_text(m, data, first_line);
        made = add_global(m, module, add_text(m, data + first_line + 1, length - first_line - 1));
        if (code == 'i') made = add_pair(m, INSTANCE, made, add_parent(m, TUPLE, taken, count));
        break;
    }
    case 0x93: made = add_global(m, taken[0], taken[1]); break;  // STACK_GLOBAL
    case 'R': made = add_call(m, taken[0], taken[1]); break;  // REDUCE
    case 'b': made = build(m, taken[0], taken[1]); break;  // BUILD
    case 0x81: made = add_parent(m, INSTANCE, taken, 2); break;  // NEWOBJ
    case 0x92: case 'o':  // NEWOBJ_EX, OBJ
        if (!count) return DAMAGED;
        made = add_pair(m, INSTANCE, taken[0], add_parent(m, TUPLE, taken + 1, count - 1));
        break;
    case 'Q': made = add_parent(m, PERSISTENT, taken, 1); break;  // BINPERSID
    case '0':  // POP
        if (m->kinds[taken[0]] >= CALL) add_parent(m, DISCARD, taken, 1);
        break;
    case '2':  // DUP
        s->stack.used++;
        made = recalled(m, taken[0]);
        break;
    case '1': case 0x80: case 0x95: break;  // POP_MARK, PROTO, FRAME
    case '.':  // STOP
        s->position++;
        return s->marks.used || s->stack.used != 1 ? DAMAGED : DONE;
    case 0x97: return OUT_OF_BAND;  // NEXT_BUFFER
    default: return UNKNOWN_OPCODE;
    }
    if (made >= 0) m->stack[s->stack.used++] = made;
    s->position += size;
    return GO_ON;
}

// Follows the opcodes from the state's position until there is a reason to stop, and returns that reason.
// The window has the bytes of the file from `base` on, and the file ends at `end`.
int64_t follow_pickle(const Machine *machine, const uint8_t *window, int64_t size, int64_t base, int64_t end) {
    Machine m = *machine;
    int status = GO_ON;
    while (status == GO_ON) {
        int64_t at = m.state->position - base;
        if (at < 0 || at >= size) return NEEDS_INPUT;
        // Each frequent opcode gets a copy of `step`, from which the compiler removes what does not apply to it.
#define FREQUENT(code) case code: status = step(&m, code, window + at, size - at, end); break
        switch (window[at]) {
            FREQUENT(0x94); FREQUENT('r'); FREQUENT('h'); FREQUENT('j'); FREQUENT('('); FREQUENT('}'); FREQUENT('u');
            FREQUENT('K'); FREQUENT('M'); FREQUENT('J'); FREQUENT('G'); FREQUENT(0x8C); FREQUENT('X');
        default: status = step(&m, window[at], window + at, size - at, end);
        }
    }
    return status;
}

// Puts each container's items next to each other, for which the edges need room for `scattered_items` more.
// Flags as NEEDED the nodes that must be evaluated: calls, literals and shared objects, and all that those hold.
// One backward pass is enough, since a node that is not shared gets all its items before its holder is made.
void finish_pickle(const Machine *m) {
    for (int32_t node = (int32_t)m->state->nodes.used - 1; node >= 0; node--) {
        int kind = m->kinds[node];
        int64_t count = m->lengths[node];
        if (kind >= APPEND && kind <= ADD_ITEMS) {
            int32_t target = children(m, node)[-1];
            m->flags[node] |= m->flags[target] & NEEDED;
            if (m->flags[target] & SCATTERED && m->kinds[target] == container_of(kind)) {
                if (!(m->flags[target] & MOVED)) m->values[target] = m->state->edges.used += m->lengths[target];
                m->flags[target] |= MOVED;
                memcpy(m->edges + (m->values[target] -= count), children(m, node), count * sizeof *m->edges);
            }
        } else if (kind >= LITERAL) {
            // An array of objects is always made, but its items only if something needs the array.
            count = kind == LITERAL ? 0 : kind == OBJECT_ARRAY && !(m->flags[node] & NEEDED) ? 2 : count;
            m->flags[node] |= NEEDED;
        } else if (kind != TUPLE) {
            continue;
        }
        if (m->flags[node] & NEEDED)
            for (int64_t at = 0; at < count; at++) m->flags[children(m, node)[at]] |= NEEDED;
    }
}
