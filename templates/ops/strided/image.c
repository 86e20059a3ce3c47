#include "ops/strided/image.h"

#include <inttypes.h>

#include "tensor/copy.h"

enum {
    TILE_ELEMENTS = 32768, /* of src or dst, so that both stay in L2 when they are staged */
    ROW_ELEMENTS = 4096,   /* of a buffer, which should stay in L1 */
    STAGED_WIDTH = 128,    /* pixels; a tile that is taller has less overlap with the next */
    PLANAR_ROW = 512,      /* elements that make a call of a kernel worth while */
};

drupe_md image_view(const drupe_md *md) {
    drupe_md view = {.kind = MD_STRIDED, .dtype = md->dtype, .ndims = IMAGE_AXES, .size = md->size};
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        int own = axis < IMAGE_D ? axis : axis - (IMAGE_AXES - md->ndims);
        bool missing = axis >= IMAGE_D && own < IMAGE_D;
        view.dims[axis] = view.padded_dims[axis] = missing ? 1 : md->dims[own];
        view.strides[axis] = view.dims[axis] == 1 ? 1 : md->strides[own];
    }
    return view;
}

void image_add_args(image_operator *self, const drupe_md *src, const drupe_md *dst) {
    self->src = image_view(primitive_add_arg(&self->base, DRUPE_ARG_SRC, ARG_INPUT, src));
    self->dst = image_view(primitive_add_arg(&self->base, DRUPE_ARG_DST, ARG_OUTPUT, dst));
}

static int loop_of(int axis) { return IMAGE_W - axis; }

static int64_t choose_channels(const image_operator *self) {
    int64_t width = max64(self->src.dims[IMAGE_W], 1);
    if (self->planar) return div_up(PLANAR_ROW, max64(width, self->dst.dims[IMAGE_W]));
    if (self->src.strides[IMAGE_C] != 1 || self->dst.strides[IMAGE_C] != 1) return LINE;
    if (self->uses_buffers) return round_up(div_up(ROW_ELEMENTS, width), 4 * LINE);
    return self->stages_src ? 16 * LINE : ROW_ELEMENTS;
}

static void choose_tiles(image_operator *self) {
    const int64_t *dims = self->dst.dims;
    int64_t tile[IMAGE_AXES] = {[IMAGE_C] = min64(dims[IMAGE_C], choose_channels(self))};
    bool staged = self->stages_src || self->stages_dst;
    double room = (double)TILE_ELEMENTS / (staged ? 1 : 2) / tile[IMAGE_C];
    for (int axis = IMAGE_W; axis >= IMAGE_D; axis--)
        if (self->src.dims[axis] > dims[axis]) room *= (double)dims[axis] / self->src.dims[axis];
    bool whole = true;
    for (int axis = IMAGE_W; axis >= IMAGE_D; axis--) {
        int64_t most = max64((int64_t)room, axis == IMAGE_W ? LINE : 1);
        if (axis == IMAGE_W && self->stages_src && dims[IMAGE_H] > 1)
            most = min64(most, STAGED_WIDTH);
        tile[axis] = even_piece(dims[axis], most);
        room /= tile[axis];
        whole &= tile[axis] == dims[axis];
    }
    if (whole && !self->planar && room >= 2) {
        int64_t more = min64((int64_t)room, div_up(dims[IMAGE_C], tile[IMAGE_C]));
        tile[IMAGE_C] = min64(dims[IMAGE_C], more * tile[IMAGE_C]);
        room /= more;
    }
    tile[IMAGE_N] = whole ? clamp64((int64_t)room, 1, dims[IMAGE_N]) : 1;

    self->grid.count = IMAGE_AXES;
    for (int axis = 0; axis < IMAGE_AXES; axis++)
        self->grid.extent[loop_of(axis)] = dims[axis], self->grid.tile[loop_of(axis)] = tile[axis];
}

/* The most pixels of src that a tile needs along a spatial axis. */
static int64_t widest_reach(const image_operator *self, int axis) {
    int64_t tile = self->grid.tile[loop_of(axis)], size = self->dst.dims[axis], widest = 0;
    for (int64_t first = 0; first < size; first += tile) {
        range needed = self->reach(self, axis, (range){first, min64(first + tile, size)});
        widest = max64(widest, needed.end - needed.begin);
    }
    return widest;
}

/* In scratch, channels are padded to whole vectors, whose loads and stores are the fastest. */
static int64_t padded_channels(const image_operator *self, int64_t channels) {
    return self->planar ? channels : round_up(channels, self->base.backend->lanes);
}

void image_plan(image_operator *self) {
    if (!self->dst.size) return;
    int unit = self->planar ? IMAGE_W : IMAGE_C;
    self->stages_src = self->src.dtype != DRUPE_F32 || self->src.strides[unit] != 1;
    self->stages_dst = self->dst.dtype != DRUPE_F32 || self->dst.strides[unit] != 1;
    choose_tiles(self);

    const int64_t *tile = self->grid.tile;
    int64_t channels = padded_channels(self, tile[loop_of(IMAGE_C)]);
    int64_t src = channels * tile[loop_of(IMAGE_N)], dst = src;
    for (int axis = IMAGE_D; axis <= IMAGE_W; axis++) {
        if (self->stages_src) src *= widest_reach(self, axis);
        dst *= tile[loop_of(axis)];
    }
    if (self->stages_src) self->src_elements = round_up(src, LINE);
    if (self->stages_dst) self->dst_elements = round_up(dst, LINE);
    if (self->uses_buffers)
        self->buffer_elements = round_up(channels * widest_reach(self, IMAGE_W), LINE);
    self->load = (workload){
        .items = loops_tile_count(&self->grid),
        .cycles = self->cycles_per_element * md_element_count(&self->dst),
        .scratch = (self->src_elements + self->dst_elements + 2 * self->buffer_elements) * ELEMENT};
}

/* Points the box at its place in a tensor, or with `staged` at `data` as dense scratch. Then
 * `dense` describes that. */
static void place_box(const image_operator *self, image_box *box, const drupe_md *md, void *data,
                      bool staged, drupe_md *dense) {
    static const int orders[2][IMAGE_AXES] = {{IMAGE_C, IMAGE_W, IMAGE_H, IMAGE_D, IMAGE_N},
                                              {IMAGE_W, IMAGE_H, IMAGE_D, IMAGE_C, IMAGE_N}};
    box->data = data;
    dense->dtype = DRUPE_F32, dense->ndims = IMAGE_AXES, dense->block_count = 0;
    int64_t stride = 1;
    for (int i = 0; i < IMAGE_AXES; i++) {
        int axis = orders[self->planar][i];
        box->strides[axis] = dense->strides[axis] = staged ? stride : md->strides[axis];
        if (!staged) box->data += box->origin[axis] * md->strides[axis];
        stride *= axis == IMAGE_C ? padded_channels(self, box->extent[axis]) : box->extent[axis];
    }
}

static void compute_tile(const image_operator *self, image_tile tile) {
    const image_box *out = &tile.dst;
    /* What lies in the padded channels is computed on, and never stored. */
    if (self->stages_src && self->stages_dst)
        tile.src.extent[IMAGE_C] = tile.dst.extent[IMAGE_C] =
            padded_channels(self, out->extent[IMAGE_C]);
    for (int64_t n = 0; n < out->extent[IMAGE_N]; n++) {
        for (int64_t d = 0; d < out->extent[IMAGE_D]; d++)
            for (int64_t h = 0; h < out->extent[IMAGE_H]; h++)
                self->compute_row(
                    self, &tile, out->origin[IMAGE_D] + d, out->origin[IMAGE_H] + h,
                    out->data + d * out->strides[IMAGE_D] + h * out->strides[IMAGE_H]);
        tile.src.data += tile.src.strides[IMAGE_N];
        tile.dst.data += tile.dst.strides[IMAGE_N];
    }
}

typedef struct {
    const image_operator *self;
    void *src, *dst;
} image_job;

static void run_tiles(const void *context, range tiles, void *scratch) {
    const image_job *job = context;
    const image_operator *self = job->self;
    float *src_copy = scratch, *dst_copy = src_copy + self->src_elements;
    image_tile tile = {.buffers[0] = dst_copy + self->dst_elements};
    tile.buffers[1] = tile.buffers[0] + self->buffer_elements;
    image_box *in = &tile.src, *out = &tile.dst;

    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile place;
        loops_seek(&self->grid, number, &place);
        for (int axis = 0; axis < IMAGE_AXES; axis++) {
            int64_t origin = out->origin[axis] = place.origin[loop_of(axis)];
            range needed = {origin, origin + (out->extent[axis] = place.extent[loop_of(axis)])};
            if (axis >= IMAGE_D) needed = self->reach(self, axis, needed);
            in->origin[axis] = needed.begin, in->extent[axis] = needed.end - needed.begin;
        }
        drupe_md dense;
        place_box(self, in, &self->src, self->stages_src ? src_copy : job->src, self->stages_src,
                  &dense);
        if (self->stages_src)
            copy_box(self->base.backend, in->extent, &self->src, job->src, in->origin, &dense,
                     src_copy, NULL);
        place_box(self, out, &self->dst, self->stages_dst ? dst_copy : job->dst, self->stages_dst,
                  &dense);
        compute_tile(self, tile);
        if (self->stages_dst)
            copy_box(self->base.backend, out->extent, &dense, dst_copy, NULL, &self->dst, job->dst,
                     out->origin);
    }
}

drupe_status image_run(const drupe_primitive *base, void *const *data) {
    image_job job = {(const image_operator *)base, data[DRUPE_ARG_SRC], data[DRUPE_ARG_DST]};
    return workload_execute(&job.self->load, run_tiles, &job);
}

void image_explain(const drupe_primitive *base, text *out) {
    const image_operator *self = (const image_operator *)base;
    text_add(out, "in the lanes: %s\n", self->planar ? "the pixels of a row" : "channels");
    if (self->load.items) loops_explain(&self->grid, out);
    if (self->stages_src) text_add(out, "staged in scratch: src\n");
    if (self->stages_dst) text_add(out, "staged in scratch: dst\n");
    workload_explain(&self->load, "tiles", out);
}
