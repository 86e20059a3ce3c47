/* Stages boxes of src: channels last, in the kernels' form, and with padding where a plan has it.
 */
#include <string.h>

#include "ops/conv/narrow/worker.h"
#include "tensor/convert.h"
#include "tensor/copy.h"

bool has_channel_rows(const drupe_md *view) {
    return !view->block_count &&
           (view->strides[CHANNEL_AXIS] == 1 || view->dims[CHANNEL_AXIS] <= 1);
}

double staged_pixels(const narrow_plan *plan) {
    double pixels = 1;
    for (int j = 0; j < PIXEL_AXES; j++)
        pixels *= (double)axis_span(&plan->view.axes[j], plan->box.size[j]);
    return pixels;
}

/* The byte that a true zero is made of. Widening takes the zero point off, but VNNI's bytes keep
 * it. */
static int zero_byte(const narrow_worker *w) {
    return w->plan->forms.src_size == 1 ? w->zero_point : 0;
}

void source_open(narrow_worker *w, scratch_area *scratch, int64_t channels) {
    const narrow_plan *plan = w->plan;
    const conv_view *view = &plan->view;
    if (!plan->stages_src) return;
    int64_t pixels = (int64_t)staged_pixels(plan);
    w->stage =
        area_take(scratch, pixels + ELEMENT, plan->pixel_bytes); /* a last step may overrun */
    if (!has_channel_rows(&view->src))
        w->gathered_src = area_take(scratch, pixels, channels * dtype_size(view->src.dtype));
    if (w->stage && plan->matrix_bytes > view->channels.depth * plan->forms.src_size)
        memset(w->stage, zero_byte(w), pixels * plan->pixel_bytes); /* for the ends of the runs */
}

static input_place dense_place(const char *data, const pixel_box *box, int64_t pixel_bytes) {
    input_place at = {.data = data};
    for (int j = LAST_AXIS; j >= 0; pixel_bytes *= box->size[j--]) {
        at.step[j] = pixel_bytes;
        at.first -= box->begin[j] * pixel_bytes;
    }
    return at;
}

/* Where `channels` of a box of src lie as rows: in src, or else in a copy. */
static input_place find_rows(narrow_worker *w, const pixel_box *box, range channels) {
    const conv_view *view = &w->plan->view;
    int64_t size = dtype_size(view->src.dtype), count = channels.end - channels.begin;
    input_place at = {w->data[DRUPE_ARG_SRC], .first = channels.begin * size};
    if (has_channel_rows(&view->src)) {
        for (int j = 0; j < PIXEL_AXES; j++) at.step[j] = view->src.strides[tensor_axis(j)] * size;
        return at;
    }
    at = dense_place(w->gathered_src, box, count * size);
    drupe_md copy = {
        .dtype = view->src.dtype, .ndims = ACTIVATION_AXES, .strides[CHANNEL_AXIS] = 1};
    int64_t origin[ACTIVATION_AXES] = {0, channels.begin}, extent[ACTIVATION_AXES] = {0, count};
    for (int j = 0; j < PIXEL_AXES; j++) {
        origin[tensor_axis(j)] = box->begin[j], extent[tensor_axis(j)] = box->size[j];
        copy.strides[tensor_axis(j)] = at.step[j] / size;
    }
    copy_box(view->backend, extent, &view->src, w->data[DRUPE_ARG_SRC], origin, &copy,
             w->gathered_src, NULL);
    return at;
}

static void convert_pixels(const narrow_worker *w, convert_args args, int64_t groups) {
    const narrow_plan *plan = w->plan;
    const backend *kernels = plan->view.backend;
    drupe_dtype dtype = plan->view.src.dtype;
    int64_t size = dtype_size(dtype), length = args.length;
    if (args.from_row == length * size && args.to_row == length * plan->forms.src_size)
        args.length *= args.rows, args.rows = 1;
    for (int64_t g = 0; g < groups; g++) {
        if (plan->forms.src != (int)dtype) convert_rows(kernels, dtype, plan->forms.src, &args);
        else
            convert_matrix(&(copier){kernels, .from = dtype, .to = dtype},
                           (loop){args.rows, args.from_row, args.to_row},
                           (loop){args.length, size, size}, args.from, args.to);
        args.from = (const char *)args.from + length * size;
        args.to = (char *)args.to + plan->matrix_bytes;
    }
}

/* Fills all of the stage that lies outside `real`, from axis `j` inward. */
static void fill_around(const narrow_worker *w, const pixel_box *all, const range *real,
                        const int64_t *step, int j, char *to) {
    int64_t before = real[j].begin - all->begin[j], after = real[j].end - all->begin[j];
    if (before) memset(to, zero_byte(w), before * step[j]);
    if (after < all->size[j])
        memset(to + after * step[j], zero_byte(w), (all->size[j] - after) * step[j]);
    for (int64_t i = before; i < after && j < LAST_AXIS; i++)
        fill_around(w, all, real, step, j + 1, to + i * step[j]);
}

input_place stage_inputs(narrow_worker *w, const pixel_box *inputs, int64_t channel, int64_t groups,
                         int64_t length, bool is_padded) {
    const narrow_plan *plan = w->plan;
    input_place to = dense_place(w->stage, inputs, plan->pixel_bytes);
    range real[PIXEL_AXES];        /* counted as `inputs` is */
    pixel_box box = {.pixels = 1}; /* the same, in src */
    for (int j = 0; j < PIXEL_AXES; j++) {
        int64_t pad = plan->staged_padding[j], end = inputs->begin[j] + inputs->size[j];
        real[j].begin = clamp64(pad, inputs->begin[j], end);
        real[j].end = clamp64(pad + plan->view.src.dims[tensor_axis(j)], real[j].begin, end);
        box.begin[j] = real[j].begin - pad;
        box.pixels *= box.size[j] = real[j].end - real[j].begin;
    }
    if (!is_padded && box.pixels < inputs->pixels)
        fill_around(w, inputs, real, to.step, 0, w->stage);
    if (box.pixels == 0 || length == 0) return to;

    input_place from = find_rows(w, &box, (range){channel, channel + groups * length});
    if (plan->matrix_bytes == length * plan->forms.src_size) length *= groups, groups = 1;
    int64_t source = from.first, into = to.first, count[PIXEL_AXES], rows = box.size[LAST_AXIS];
    bool continues = true; /* whether an axis goes on where the rows so far end */
    for (int j = LAST_AXIS; j >= 0; j--) {
        source += box.begin[j] * from.step[j], into += real[j].begin * to.step[j];
        count[j] = box.size[j];
        if (j == LAST_AXIS || count[j] == 1) continue;
        continues &=
            from.step[j] == rows * from.step[LAST_AXIS] && to.step[j] == rows * plan->pixel_bytes;
        if (continues) rows *= count[j], count[j] = 1;
    }
    convert_args args = {.length = length,
                         .rows = rows,
                         .from_row = from.step[LAST_AXIS],
                         .to_row = plan->pixel_bytes,
                         .zero_point = w->zero_point};
    for (int64_t n = 0; n < count[0]; n++)
        for (int64_t d = 0; d < count[1]; d++)
            for (int64_t h = 0; h < count[2]; h++) {
                args.from =
                    from.data + (source + n * from.step[0] + d * from.step[1] + h * from.step[2]);
                args.to = w->stage + (into + n * to.step[0] + d * to.step[1] + h * to.step[2]);
                convert_pixels(w, args, groups);
            }
    return to;
}
