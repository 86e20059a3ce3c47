/* Applies post-ops to a tile, in pieces that stay in L1 and that the scratch can hold. */
#include <string.h>

#include "epilogue/post_ops.h"
#include "tensor/copy.h"

enum {
    CHANNELS = 1,                /* the axis */
    SPARE_AXIS = POST_TILE_AXES, /* of size 1; an operand may have it, to hold a block */
    PIECE_ELEMENTS = POST_SCRATCH_BYTES / ELEMENT,
    PIECE_CHANNELS = 256,
    ROWS_AT_ONCE = 12, /* the kernels are fastest on a multiple of this many rows */
};

typedef struct {
    const backend *kernels;
    const post_step *steps;
    int count;
    void *const *data;
    float *scratch;
    int64_t row_stride; /* of the tile, in elements */
} job;

typedef struct {
    float *data;
    int64_t rows, origin[SPARE_AXIS + 1], extent[SPARE_AXIS + 1];
} piece;

void post_operand_broadcast(drupe_md *operand) {
    operand->dims[SPARE_AXIS] = 1;
    int kept = 0;
    for (int b = 0; b < operand->block_count; b++) {
        if (operand->dims[operand->blocks[b].axis] == 1) {
            if (!kept) continue;
            /* It spaces out the elements of the blocks around it, and so must stay. */
            operand->blocks[b].axis = SPARE_AXIS;
            operand->ndims = SPARE_AXIS + 1;
        }
        operand->blocks[kept++] = operand->blocks[b];
    }
    operand->block_count = kept;
    for (int axis = 0; axis < operand->ndims; axis++)
        if (operand->dims[axis] == 1) operand->strides[axis] = 0, operand->padded_dims[axis] = 1;
}

/* Whether the piece's elements are evenly spaced along `axis` of `md`, and if so how far apart. */
static bool is_even(const drupe_md *md, const piece *box, int axis, int64_t *stride) {
    *stride = box->extent[axis] == 1 ? 0 : md->strides[axis];
    for (int b = 0; b < md->block_count && box->extent[axis] > 1; b++) {
        if (md->blocks[b].axis != axis) continue;
        int64_t size = md->blocks[b].size;
        bool one_block = box->origin[axis] % size + box->extent[axis] <= size;
        if (b != md->block_count - 1 || !(one_block || *stride == size)) return false;
        *stride = 1;
    }
    return true;
}

/* Points `input` at the operand where it lies, if a kernel can read it there. */
static bool read_in_place(const drupe_md *md, const float *data, const piece *box,
                          step_input *input) {
    int64_t rows = 1, row_stride = 0, stride;
    if (md->dtype != DRUPE_F32) return false;
    for (int axis = POST_TILE_AXES - 1; axis >= 0; axis--) {
        if (!is_even(md, box, axis, &stride)) return false;
        if (axis == CHANNELS) {
            if (stride != 0 && stride != 1) return false;
            input->scalar = stride == 0;
        } else if (box->extent[axis] > 1) {
            if (rows == 1) row_stride = stride;
            if (stride != rows * row_stride) return false;
            rows *= box->extent[axis];
        }
        if (box->origin[axis]) data += md_axis_offset(md, axis, box->origin[axis]);
    }
    input->data = data;
    input->stride = row_stride;
    return true;
}

/* Copies the operand's part to scratch, as real values in f32. */
static step_input gather(const job *work, const post_step *step, const piece *box) {
    int64_t extent[SPARE_AXIS + 1];
    memcpy(extent, box->extent, sizeof extent);
    bool scalar = step->operand.dims[CHANNELS] == 1;
    if (scalar) extent[CHANNELS] = 1;

    drupe_md matrix = {.kind = MD_STRIDED, .ndims = step->operand.ndims, .strides[CHANNELS] = 1};
    int64_t columns = extent[CHANNELS], stride = columns;
    for (int axis = POST_TILE_AXES - 1; axis >= 0; axis--) {
        if (axis == CHANNELS) continue;
        matrix.strides[axis] = stride;
        stride *= extent[axis];
    }
    copy_box(work->kernels, extent, &step->operand, work->data[step->arg], box->origin, &matrix,
             work->scratch, NULL);
    if (dtype_size(step->operand.dtype) == 1)
        step_apply_eltwise(work->kernels, DRUPE_ELTWISE_DEQUANTIZE,
                           step->type == POST_SUM ? 1 : step->alpha, step->beta,
                           (step_output){work->scratch, box->rows, columns, columns});
    return (step_input){work->scratch, columns, scalar};
}

static void apply(const job *work, const post_step *step, const piece *box) {
    drupe_step plain = post_op_step(step->type, step->kind, step->alpha, step->beta);
    step_input from[2] = {{.data = box->data, .stride = work->row_stride}};
    if (plain.arity == 2 && !read_in_place(&step->operand, work->data[step->arg], box, &from[1]))
        from[1] = gather(work, step, box);
    step_output to = {box->data, box->rows, box->extent[CHANNELS], work->row_stride};
    step_apply(work->kernels, &plain, to, from);
}

/* Cuts the box along its slowest axis until the parts are small enough. */
static void apply_to_rows(const job *work, const piece *box) {
    int64_t channels = box->extent[CHANNELS];
    if (box->rows * channels <= PIECE_ELEMENTS) {
        for (const post_step *step = work->steps; step < work->steps + work->count; step++)
            apply(work, step, box);
        return;
    }
    int axis = 0;
    while (axis == CHANNELS || box->extent[axis] == 1) axis++;
    int64_t inner_rows = box->rows / box->extent[axis];
    int64_t most = max64(1, PIECE_ELEMENTS / (inner_rows * channels));
    if (most > ROWS_AT_ONCE) most -= most % ROWS_AT_ONCE;

    piece part = *box;
    for (int64_t done = 0; done < box->extent[axis]; done += most) {
        part.data = box->data + done * inner_rows * work->row_stride;
        part.origin[axis] = box->origin[axis] + done;
        part.extent[axis] = min64(most, box->extent[axis] - done);
        part.rows = part.extent[axis] * inner_rows;
        apply_to_rows(work, &part);
    }
}

void post_steps_apply(const backend *kernels, const post_step *steps, int count,
                      const post_tile *tile, void *const *data, void *scratch) {
    job work = {kernels, steps, count, data, scratch, tile->row_stride};
    piece box = {.rows = 1, .extent[SPARE_AXIS] = 1};
    for (int axis = 0; axis < POST_TILE_AXES; axis++) {
        box.origin[axis] = tile->origin[axis];
        box.extent[axis] = tile->extent[axis];
        if (axis != CHANNELS) box.rows *= tile->extent[axis];
    }
    if (count == 0 || box.rows == 0) return;
    for (int64_t done = 0; done < tile->extent[CHANNELS]; done += PIECE_CHANNELS) {
        box.data = tile->data + done;
        box.origin[CHANNELS] = tile->origin[CHANNELS] + done;
        box.extent[CHANNELS] = min64(PIECE_CHANNELS, tile->extent[CHANNELS] - done);
        apply_to_rows(&work, &box);
    }
}
