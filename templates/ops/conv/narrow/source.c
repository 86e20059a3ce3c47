/* Stages boxes of src: channels last, in the kernels' form, and with padding where a plan has it.
 */
#include <string.h>

#include "ops/conv/narrow/narrow.h"
#include "tensor/copy.h"

bool has_channel_rows(const drupe_md *view) {
    return !view->block_count &&
           (view->strides[CHANNEL_AXIS] == 1 || view->dims[CHANNEL_AXIS] <= 1);
}

/* Where inputs lie, in bytes: at first + the sum of index[j] * step[j]. */
typedef struct {
    const char *data;
    int64_t first, step[PIXEL_AXES];
} input_place;

/* Where `channels` of a box of src lie as rows: in src, or else in a copy. */
static input_place find_rows(sweeper *s, const pixel_box *box, range channels) {
    const conv_view *view = &s->plan->view;
    int64_t size = dtype_size(view->src.dtype), count = channels.end - channels.begin;
    input_place at = {s->src.tensor, .first = channels.begin * size};
    if (has_channel_rows(&view->src)) {
        for (int j = 0; j < PIXEL_AXES; j++) at.step[j] = view->src.strides[tensor_axis(j)] * size;
        return at;
    }
    at = (input_place){.data = s->narrow.gathered_src};
    drupe_md copy = {
        .dtype = view->src.dtype, .ndims = ACTIVATION_AXES, .strides[CHANNEL_AXIS] = 1};
    int64_t origin[ACTIVATION_AXES] = {0, channels.begin}, extent[ACTIVATION_AXES] = {0, count};
    for (int64_t j = LAST_AXIS, step = count * size; j >= 0; step *= box->size[j--]) {
        at.step[j] = step, at.first -= box->begin[j] * step;
        origin[tensor_axis(j)] = box->begin[j], extent[tensor_axis(j)] = box->size[j];
        copy.strides[tensor_axis(j)] = at.step[j] / size;
    }
    copy_box(view->backend, extent, &view->src, s->src.tensor, origin, &copy,
             s->narrow.gathered_src, NULL);
    return at;
}

static void pack_pixels(const sweep_plan *plan, convert_args args, int64_t groups) {
    const gemm_kind *kind = &plan->view.channels.kind;
    int64_t run = args.length * dtype_size(plan->view.src.dtype);
    if (args.from_row == run && args.to_row == args.length * kind->a_size)
        args.length *= args.rows, args.rows = 1;
    for (int64_t g = 0; g < groups; g++) {
        kind->pack_a(kind, plan->view.src.dtype, &args);
        args.from = (const char *)args.from + run;
        args.to = (char *)args.to + plan->narrow.matrix_bytes;
    }
}

/* Fills all of the stage that lies outside `real`, from axis `j` inward. */
static void fill_around(const sweeper *s, const range *real, int j, char *to) {
    const pixel_box *all = &s->src.window;
    const int64_t *step = s->src.per_in;
    int64_t before = real[j].begin - all->begin[j], after = real[j].end - all->begin[j];
    if (before) memset(to, zero_byte(s), before * step[j]);
    if (after < all->size[j])
        memset(to + after * step[j], zero_byte(s), (all->size[j] - after) * step[j]);
    for (int64_t i = before; i < after && j < LAST_AXIS; i++)
        fill_around(s, real, j + 1, to + i * step[j]);
}

void stage_inputs(sweeper *s, int64_t channel, int64_t groups, int64_t length, bool is_padded) {
    const sweep_plan *plan = s->plan;
    const pixel_box *inputs = &s->src.window;
    const int64_t *step = s->src.per_in; /* in the stage */
    range real[PIXEL_AXES];              /* counted as `inputs` is */
    pixel_box box = {.pixels = 1};       /* the same, in src */
    for (int j = 0; j < PIXEL_AXES; j++) {
        int64_t pad = plan->narrow.staged_padding[j], end = inputs->begin[j] + inputs->size[j];
        real[j].begin = clamp64(pad, inputs->begin[j], end);
        real[j].end = clamp64(pad + plan->view.src.dims[tensor_axis(j)], real[j].begin, end);
        box.begin[j] = real[j].begin - pad;
        box.pixels *= box.size[j] = real[j].end - real[j].begin;
    }
    if (!is_padded && box.pixels < inputs->pixels) fill_around(s, real, 0, s->src.stage);
    if (box.pixels == 0 || length == 0) return;

    input_place from = find_rows(s, &box, (range){channel, channel + groups * length});
    if (plan->narrow.matrix_bytes == length * plan->view.channels.kind.a_size)
        length *= groups, groups = 1;
    int64_t source = from.first, into = s->src.origin, count[PIXEL_AXES],
            rows = box.size[LAST_AXIS];
    bool continues = true; /* whether an axis goes on where the rows so far end */
    for (int j = LAST_AXIS; j >= 0; j--) {
        source += box.begin[j] * from.step[j], into += real[j].begin * step[j];
        count[j] = box.size[j];
        if (j == LAST_AXIS || count[j] == 1) continue;
        continues &=
            from.step[j] == rows * from.step[LAST_AXIS] && step[j] == rows * plan->src.pixel_bytes;
        if (continues) rows *= count[j], count[j] = 1;
    }
    convert_args args = {.length = length,
                         .rows = rows,
                         .from_row = from.step[LAST_AXIS],
                         .to_row = plan->src.pixel_bytes,
                         .zero_point = s->narrow.zero_point};
    for (int64_t n = 0; n < count[0]; n++)
        for (int64_t d = 0; d < count[1]; d++)
            for (int64_t h = 0; h < count[2]; h++) {
                args.from =
                    from.data + (source + n * from.step[0] + d * from.step[1] + h * from.step[2]);
                args.to = s->src.stage + (into + n * step[0] + d * step[1] + h * step[2]);
                pack_pixels(plan, args, groups);
            }
}
