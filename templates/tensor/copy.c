/* Cuts a copy between two layouts into pieces that are plain nests of loops. */
#include "tensor/copy.h"

#include "target/target.h"
#include "tensor/nest.h"
#include "threads/threads.h"

/* One of the two tensors. */
typedef struct {
    const drupe_md *md;
    const int64_t *origin;
    unsigned blocked; /* a bit for each axis that has a block */
} side;

typedef struct {
    const copier *by;
    const int64_t *extent;
    side from, to;
    loop loops[MAX_LOOPS];
} box;

/* A place along one axis of a side, from which a piece grows by repeating itself. */
typedef struct {
    digit digits[MAX_DIGITS];
    int64_t values[MAX_DIGITS]; /* of the digits, at the piece's first element */
    int size;                   /* of an element */
    int level;                  /* the digit that a repeat advances */
    int64_t step;               /* and by how much */
    int64_t room;               /* how many repeats fit before that digit wraps */
} cursor;

static const int64_t NO_ORIGIN[DRUPE_MAX_DIMS];

static side side_of(const drupe_md *md, const int64_t *origin) {
    side made = {md, origin ? origin : NO_ORIGIN, 0};
    for (int b = 0; b < md->block_count; b++) made.blocked |= 1u << md->blocks[b].axis;
    return made;
}

static void enter_level(cursor *at, int level) {
    at->level = level;
    at->step = 1;
    at->room = at->digits[level].radix - at->values[level];
}

/* Starts a piece at `index`, and returns that element's offset in bytes. */
static int64_t start_piece(cursor *at, int64_t index) {
    int64_t offset = 0;
    for (int level = 0;; level++) {
        digit d = at->digits[level];
        at->values[level] = index < d.radix ? index : index % d.radix;
        offset += at->values[level] * d.stride;
        if (d.radix == INT64_MAX) break;
        index = index < d.radix ? 0 : index / d.radix;
    }
    enter_level(at, 0);
    return offset * at->size;
}

static int64_t repeat_stride(const cursor *at) {
    return at->digits[at->level].stride * at->step * at->size;
}

/* A piece that has come to fill a whole block goes on to repeat from block to block. */
static void repeat_piece(cursor *at, int64_t count) {
    at->step *= count;
    if (at->step == at->digits[at->level].radix) enter_level(at, at->level + 1);
    else if (at->room < INT64_MAX / 2) at->room /= count;
}

/* Copies the axes in `axes`, inside the `depth` loops made so far. Along each, a piece is as long
 * as both sides' blocks let it be: usually a ragged head, the whole blocks, and a ragged tail. */
static void copy_pieces(box *b, unsigned axes, int depth, const char *from, char *to) {
    if (!axes) {
        copy_nest(b->by, b->loops, depth, from, to);
        return;
    }
    int axis = __builtin_ctz(axes);
    cursor source, into;
    source.size = dtype_size(b->by->from), into.size = dtype_size(b->by->to);
    md_axis_digits(b->from.md, axis, source.digits);
    md_axis_digits(b->to.md, axis, into.digits);
    for (int64_t done = 0, length; done < b->extent[axis]; done += length) {
        int64_t from_offset = start_piece(&source, b->from.origin[axis] + done);
        int64_t to_offset = start_piece(&into, b->to.origin[axis] + done);
        int64_t left = b->extent[axis] - done, count; /* in lengths of the piece */
        int inside = depth;
        for (length = 1; (count = min64(left, min64(source.room, into.room))) > 1;) {
            b->loops[inside++] = (loop){count, repeat_stride(&source), repeat_stride(&into)};
            length *= count;
            if (left < 2 * count) break;
            left /= count;
            repeat_piece(&source, count);
            repeat_piece(&into, count);
        }
        copy_pieces(b, axes & (axes - 1), inside, from + from_offset, to + to_offset);
    }
}

static void copy_share(const copier *by, const int64_t *extent, side from, const char *from_data,
                       side to, char *to_data) {
    for (int axis = 0; axis < to.md->ndims; axis++)
        if (extent[axis] <= 0) return;
    box b; /* no initialiser, which would clear all the loops */
    b.by = by, b.extent = extent, b.from = from, b.to = to;
    unsigned blocked = from.blocked | to.blocked;
    int depth = 0;
    for (int axis = 0; axis < to.md->ndims; axis++) {
        if (blocked >> axis & 1) continue;
        loop along = {extent[axis], from.md->strides[axis] * dtype_size(by->from),
                      to.md->strides[axis] * dtype_size(by->to)};
        from_data += from.origin[axis] * along.from;
        to_data += to.origin[axis] * along.to;
        if (along.count > 1) b.loops[depth++] = along;
    }
    copy_pieces(&b, blocked, depth, from_data, to_data);
}

void copy_box(const backend *kernels, const int64_t *extent, const drupe_md *from,
              const void *from_data, const int64_t *from_origin, const drupe_md *to, void *to_data,
              const int64_t *to_origin) {
    copier alone = {kernels, .parts = 1, .from = from->dtype, .to = to->dtype};
    copy_share(&alone, extent, side_of(from, from_origin), from_data, side_of(to, to_origin),
               to_data);
}

static const uint64_t ZERO = 0;
const drupe_md ONE_ELEMENT = {.dtype = DRUPE_F32};

static void fill_padding_share(copier by, const drupe_md *md, void *data, const void *value) {
    by.from = by.to = md->dtype;
    int64_t origin[DRUPE_MAX_DIMS] = {0}, extent[DRUPE_MAX_DIMS];
    for (int axis = 0; axis < md->ndims; axis++) extent[axis] = md->padded_dims[axis];
    for (int axis = 0; axis < md->ndims && md->block_count; axis++) {
        origin[axis] = md->dims[axis];
        extent[axis] -= md->dims[axis];
        copy_share(&by, extent, side_of(&ONE_ELEMENT, NULL), value, side_of(md, origin), data);
        origin[axis] = 0;
        extent[axis] = md->dims[axis];
    }
}

void fill_padding(const drupe_md *md, void *data, const void *value) {
    fill_padding_share((copier){this_target()->backend, .parts = 1}, md, data, value);
}

void zero_padding(const drupe_md *md, void *data) { fill_padding(md, data, &ZERO); }

typedef struct {
    const backend *kernels;
    const drupe_md *from, *to;
    const void *from_data;
    void *to_data;
} tensor_copy;

static void copy_tensor_share(void *context, const worker *me) {
    const tensor_copy *c = context;
    int64_t bytes_touched =
        (dtype_size(c->from->dtype) + dtype_size(c->to->dtype)) * md_element_count(c->to);
    copier by = {c->kernels,
                 me->index,
                 me->count,
                 c->from->dtype,
                 c->to->dtype,
                 .prefetch = bytes_touched > this_target()->l2 * me->count,
                 .stream = bytes_touched > clamp64(this_target()->l3, 8 << 20, 32 << 20)};
    copy_share(&by, c->to->dims, side_of(c->from, NULL), c->from_data, side_of(c->to, NULL),
               c->to_data);
    fill_padding_share(by, c->to, c->to_data, &ZERO);
}

void copy_tensor(const backend *kernels, const drupe_md *from, const void *from_data,
                 const drupe_md *to, void *to_data) {
    const double cycles_per_element = 0.4;
    tensor_copy job = {kernels, from, to, from_data, to_data};
    parallel(threads_for(cycles_per_element * md_element_count(to)), copy_tensor_share, &job);
}
