/* The sums of one share of backward weights, on one thread. */
#include "ops/conv/gradient/gradient.h"

#include <string.h>

#include "gemm/paired.h"
#include "ops/conv/depthwise/strips.h"
#include "tensor/copy.h"

/* What a piece's kernel calls share. */
typedef struct {
    const int64_t *a_rows, *c_rows, *batch;
    int64_t rows, batch_count, k, a_k, b_k;
} piece_tables;

typedef struct {
    const gradient_plan *plan;
    input src, diff_dst;
    fetch_list ahead;
    paired_operands paired;
    segment *segments;
    piece_tables *pieces, whole_box;
    int64_t piece_count, *a_rows, *c_rows, *batch;
} gradient_thread;

const float ONES[GEMM_MAX_VECTORS * LINE] = {[0 ... GEMM_MAX_VECTORS * LINE - 1] = 1};

static void open_thread(gradient_thread *t, const gradient_plan *plan, scratch_area *scratch) {
    const conv_axis *axes = plan->view.axes;
    int64_t pieces = most_pieces(axes, &plan->box, plan->cut);
    int64_t taps = kernel_taps(axes), lines = plan->box.pixels / plan->box.size[LAST_AXIS];
    int64_t rows = taps * (plan->cut == CUT_BY_TAP ? 1 : pieces), pairs = (pieces + 1) * lines;
    /* Strips list one piece at a time, whose rows are the box's and whose batch is the taps. */
    if (plan->strips) pieces = 0, rows = lines, pairs = taps;
    *t = (gradient_thread){.plan = plan};
    input_open(&t->src, &plan->src, scratch);
    input_open(&t->diff_dst, &plan->diff_dst, scratch);
    t->segments = area_take(scratch, most_segments(axes, &plan->box, plan->cut), sizeof(segment));
    t->pieces = area_take(scratch, pieces, sizeof(piece_tables));
    t->a_rows = area_take(scratch, rows, plan->slab_depth * sizeof(int64_t));
    t->c_rows = area_take(scratch, rows, plan->slab_depth * sizeof(int64_t));
    t->batch = area_take(scratch, pairs, 2 * sizeof(int64_t));
    if (is_paired(&plan->view))
        paired_open(&t->paired, plan->view.backend, plan->slab_depth, plan->box.pixels, scratch);
}

int64_t gradient_thread_scratch(const gradient_plan *plan) {
    gradient_thread unused;
    scratch_area counter = {0};
    open_thread(&unused, plan, &counter);
    return counter.used;
}

/* Tables of offsets, made once for each box */

/* The reduction runs along the innermost axis that has several pixels, and on through each next
 * one that continues it in both inputs. The batch is the other axes. */
static int64_t *list_batch(piece_tables *tables, lattice a, lattice b, int64_t *pairs) {
    tables->k = 1;
    tables->a_k = tables->b_k = 0;
    for (int j = LAST_AXIS; j >= 0; j--) {
        if (a.count[j] == 1) continue;
        if (tables->k == 1) tables->a_k = a.step[j], tables->b_k = b.step[j];
        if (a.step[j] != tables->k * tables->a_k || b.step[j] != tables->k * tables->b_k) break;
        tables->k *= a.count[j];
        a.count[j] = b.count[j] = 1;
    }
    tables->batch = pairs;
    list_points(&a, 0, pairs, 2);
    tables->batch_count = list_points(&b, 0, pairs + 1, 2);
    return pairs + 2 * tables->batch_count;
}

static lattice diff_dst_pixels(const input *diff_dst, const piece *part) {
    lattice points = output_lattice(part, diff_dst->per_in, NULL);
    points.first += diff_dst->origin;
    return points;
}

/* Row tap * count + i is channel i, counted from `first`, through that tap. */
static int64_t list_rows(const gradient_thread *t, const piece *part, int64_t first, int64_t count,
                         int64_t *a_rows, int64_t *c_rows) {
    const gradient_plan *plan = t->plan;
    const addressing *at = &plan->src.at;
    int64_t a_step = plan->view.channels.lanewise ? plan->src.pixel.pitch * ELEMENT : at->channel;
    int64_t c_step = plan->sum.strides[DEPTH_AXIS] * ELEMENT;
    lattice a = input_taps(&t->src, part), c = weights_lattice(part, &plan->sum);
    list_points(&a, 0, a_rows, (int)count);
    list_points(&c, 0, c_rows, (int)count);
    for (int64_t row = 0; row < part->taps * count; row += count) {
        for (int64_t i = 1; i < count; i++) c_rows[row + i] = c_rows[row] + i * c_step;
        if (at->block == UNBLOCKED)
            for (int64_t i = 1; i < count; i++) a_rows[row + i] = a_rows[row] + i * a_step;
        else
            for (int64_t i = 1; i < count; i++)
                a_rows[row + i] =
                    a_rows[row] + channel_offset(at, first + i) - channel_offset(at, first);
    }
    return part->taps * count;
}

static void list_pieces(gradient_thread *t, const pixel_box *box, range channels) {
    const gradient_plan *plan = t->plan;
    segment whole[PIXEL_AXES];
    box_cut outputs = cut_box(plan->diff_dst.axes, box, CUT_BY_OUTPUT, whole);
    box_cut cut = cut_box(plan->view.axes, box, plan->cut, t->segments);

    static const int64_t row_zero = 0;
    piece all = piece_at(&outputs, 0);
    lattice b = diff_dst_pixels(&t->diff_dst, &all), still = {0};
    memcpy(still.count, b.count, sizeof still.count);
    t->whole_box = (piece_tables){.a_rows = &row_zero, .c_rows = &row_zero, .rows = 1};
    int64_t row = 0, *pairs = list_batch(&t->whole_box, still, b, t->batch);

    t->piece_count = 0;
    for (int64_t p = 0; p < cut.pieces && channels.end > channels.begin; p++) {
        piece part = piece_at(&cut, p);
        if (part.taps == 0) continue;
        piece_tables *tables = &t->pieces[t->piece_count++];
        tables->a_rows = t->a_rows + row;
        tables->c_rows = t->c_rows + row;
        row += tables->rows = list_rows(t, &part, channels.begin, channels.end - channels.begin,
                                        t->a_rows + row, t->c_rows + row);
        pairs = list_batch(tables, input_pixels(&t->src, &part),
                           diff_dst_pixels(&t->diff_dst, &part), pairs);
    }
}

/* The sums of one share */

static void multiply(const gemm_kind *kind, gemm_product *product, const piece_tables *p) {
    product->rows = p->rows;
    product->k = p->k;
    product->a.rows = p->a_rows;
    product->a.step = p->a_k;
    product->b.step = p->b_k;
    product->c.rows = p->c_rows;
    product->batch = p->batch;
    product->batch_count = p->batch_count;
    gemm_multiply(kind, product);
}

static char *sum_at(const gradient_plan *plan, char *sum, const panel *part, int64_t layer,
                    int64_t depth) {
    const int64_t *strides = plan->sum.strides;
    return sum + ELEMENT * (part->first_vector * strides[COLUMN_AXIS] +
                            layer * strides[OUTER_AXIS] + depth * strides[DEPTH_AXIS]);
}

/* For the paired product: a row for each channel of src, along the box's pixels. */
static void pack_channels(gradient_thread *t, const pixel_box *box, range depth) {
    const gradient_plan *plan = t->plan;
    drupe_md from = plan->view.src, to = {.ndims = ACTIVATION_AXES};
    int64_t origin[ACTIVATION_AXES], extent[ACTIVATION_AXES], pixels = 1;
    for (int j = LAST_AXIS; j >= 0; j--) {
        int axis = tensor_axis(j);
        origin[axis] = box->begin[j], extent[axis] = box->size[j];
        from.strides[axis] *= plan->view.axes[j].stride;
        to.strides[axis] = pixels;
        pixels *= box->size[j];
    }
    int64_t rows = extent[CHANNEL_AXIS] = depth.end - depth.begin;
    origin[CHANNEL_AXIS] = depth.begin;
    to.strides[CHANNEL_AXIS] = t->paired.row_pitch / ELEMENT;
    char *first = paired_row(&t->paired, 0);
    copy_box(plan->view.backend, extent, &from, t->src.tensor, origin, &to, first, NULL);
    for (int64_t r = 0; r < rows; r++) t->a_rows[r] = r * t->paired.row_pitch;
    paired_pack_rows(&t->paired, 0,
                     &(gemm_product){.rows = rows, .k = pixels, .a = {first, t->a_rows}});
}

static void add_panel(gradient_thread *t, const panel *part, range depth, share_sums sums) {
    const gradient_plan *plan = t->plan;
    const channel_plan *channels = &plan->view.channels;
    int64_t vector_bytes = channels->lanes * ELEMENT;
    const char *a = input_fetch(&t->src, input_channels(channels, part, depth));
    const char *b = input_fetch(&t->diff_dst, output_channels(channels, part));
    gemm_product product = {.columns = part->columns,
                            .b = {.vector = vector_stride(&plan->diff_dst.at, channels->lanes),
                                  .ragged = channels->lanewise || !plan->diff_dst.staged}};

    for (int64_t layer = 0; layer < channels->layers; layer++) {
        product.b.data = b + layer * plan->diff_dst.pixel.pitch * ELEMENT;
        /* The bias's gradient is that of a weight whose input is always 1. Its sums wait for each
         * other, so it goes first: bringing the panel into L1 then costs nothing more. */
        if (plan->bias && depth.begin == 0) {
            gemm_kind plain = gemm_plain(plan->view.backend, DRUPE_F32);
            char *c = sums.bias + (layer * channels->vectors + part->first_vector) * vector_bytes;
            product.a.data = ONES;
            product.c = (gemm_c){c, .vector = vector_bytes};
            product.ends = gemm_add_to(c);
            product.ahead = NULL;
            multiply(&plain, &product, &t->whole_box);
        }
        char *c = sum_at(plan, sums.weights, part, layer, depth.begin);
        product.a.data = a;
        product.c = (gemm_c){c, .vector = plan->sum.strides[COLUMN_AXIS] * ELEMENT};
        product.ends = gemm_add_to(sums.fresh ? NULL : c);
        product.ahead = &t->ahead;
        for (int64_t p = 0; p < t->piece_count; p++)
            multiply(&channels->kind, &product, &t->pieces[p]);
        if (!is_paired(&plan->view)) continue;
        product.rows = depth.end - depth.begin;
        product.k = t->diff_dst.box.pixels;
        product.b.step = vector_bytes;
        product.c.row = plan->sum.strides[DEPTH_AXIS] * ELEMENT;
        paired_pack_panel(&t->paired, &product);
        paired_multiply(&t->paired, 0, &product);
    }
}

static void clear_slab(const gradient_plan *plan, const panel *slab, range depth, char *sum) {
    const channel_plan *channels = &plan->view.channels;
    int64_t vector_bytes = channels->lanes * ELEMENT;
    int64_t runs = slab->vectors * channels->layers * kernel_taps(plan->view.axes);
    char *first = sum_at(plan, sum, slab, 0, depth.begin);
    if (depth.end - depth.begin == channels->depth) depth.end *= runs, runs = 1;
    for (int64_t run = 0; run < runs; run++)
        memset(first + run * channels->depth * vector_bytes, 0,
               (size_t)((depth.end - depth.begin) * vector_bytes));
}

/* Has both inputs of the next box fetched during this one. */
static void foresee_box(gradient_thread *t, const pixel_box *box, range pixels, const panel *slab,
                        range depth) {
    const gradient_plan *plan = t->plan;
    const conv_view *view = &plan->view;
    t->ahead.count = 0;
    if (pixels.begin == pixels.end || !plan->fetches || plan->strips) return;
    pixel_box next = first_box(view->axes, pixels, plan->box_pixels);
    int64_t bytes =
        fetch_inputs(&t->ahead, &t->src, &next, input_channels(&view->channels, slab, depth)) +
        fetch_inputs(&t->ahead, &t->diff_dst, &next, output_channels(&view->channels, slab));
    int width = (int)min64(plan->vectors, slab->vectors);
    int64_t turns =
        div_up(slab->vectors, width) * kernel_taps(view->axes) *
        gemm_turns(&view->channels.kind, max64(depth.end - depth.begin, 1), width, box->pixels);
    t->ahead.step = div_up(bytes, turns);
}

/* A depthwise panel, on the strip kernels. */
static void add_strips(gradient_thread *t, const pixel_box *box, const panel *part,
                       share_sums sums) {
    const gradient_plan *plan = t->plan;
    const conv_view *view = &plan->view;
    int lanes = view->channels.lanes;
    range channels = output_channels(&view->channels, part);
    depthwise_args args = {
        .a = input_fetch(&t->src, channels),
        .c = (void *)input_fetch(&t->diff_dst, channels),
        .b = sum_at(plan, sums.weights, part, 0, 0),
        .bias = plan->bias ? (float *)sums.bias + part->column : NULL,
        .a_rows = t->a_rows,
        .c_rows = t->c_rows,
        .batch = t->batch,
        .a_pixel = t->src.per_in[LAST_AXIS],
        .c_pixel = t->diff_dst.per_in[LAST_AXIS],
        .b_tap = lanes * ELEMENT,
        .b_vector = plan->sum.strides[COLUMN_AXIS] * ELEMENT,
        .a_vector = vector_stride(&plan->src.at, lanes),
        .c_vector = vector_stride(&plan->diff_dst.at, lanes),
    };
    strip_rows rows = {.columns = part->columns,
                       .fetches_a = plan->fetches && !plan->src.staged,
                       .fetches_c = plan->fetches && !plan->diff_dst.staged};
    segment phases[MOST_PHASES];
    box_cut cut = cut_box(view->axes, box, CUT_BY_OUTPUT, t->segments);
    cut_into_rows(&cut, &view->axes[LAST_AXIS], box, phases);
    for (int64_t p = 0; p < cut.pieces; p++) {
        piece some = piece_at(&cut, p);
        lattice a = input_pixels(&t->src, &some), c = diff_dst_pixels(&t->diff_dst, &some);
        lattice a_taps = input_taps(&t->src, &some), b_taps = weights_lattice(&some, &plan->sum);
        list_points(&a, 0, t->a_rows, 1);
        list_points(&a_taps, 0, t->batch, 2);
        args.rows = list_points(&c, 0, t->c_rows, 1);
        args.batch_count = list_points(&b_taps, 0, t->batch + 1, 2);
        segment phase = strip_phase(view->axes, box, &some);
        rows.phase = &phase;
        run_strips(view->backend->f32_depthwise_gradient, view, args, rows);
    }
}

static void add_slab(gradient_thread *t, range pixels, const panel *slab, range depth,
                     share_sums sums) {
    const gradient_plan *plan = t->plan;
    const channel_plan *channels = &plan->view.channels;
    range rows = channels->lanewise || plan->src.staged ? (range){0, depth.end - depth.begin}
                                                        : input_channels(channels, slab, depth);
    bool fresh = sums.fresh, paired = is_paired(&plan->view);
    while (pixels.begin < pixels.end) {
        pixel_box box = first_box(plan->view.axes, pixels, plan->box_pixels);
        input_enter(&t->diff_dst, &box);
        input_enter(&t->src, &box);
        if (!plan->strips) list_pieces(t, &box, paired ? (range){0, 0} : rows);
        if (paired) pack_channels(t, &box, depth);
        pixels.begin += box.pixels;
        foresee_box(t, &box, pixels, slab, depth);
        /* The first box may store instead of adding, if it visits each row exactly once. */
        bool once = plan->cut == CUT_BY_TAP
                        ? t->piece_count == kernel_taps(plan->view.axes)
                        : t->piece_count == 1 && kernel_taps(plan->view.axes) == 1;
        once |= paired;
        if (fresh && !once) clear_slab(plan, slab, depth, sums.weights);
        sums.fresh = fresh && once;
        for (range left = {slab->first_vector, slab->first_vector + slab->vectors};
             left.begin < left.end;) {
            panel part = first_panel(channels, left, plan->vectors);
            if (plan->strips) add_strips(t, &box, &part, sums);
            else add_panel(t, &part, depth, sums);
            left.begin += part.vectors;
        }
        fresh = false;
    }
    if (fresh) clear_slab(plan, slab, depth, sums.weights);
}

void gradient_add_share(const gradient_plan *plan, void *const *data, int share, range vectors,
                        range depth, share_sums sums, scratch_area scratch) {
    gradient_thread t;
    open_thread(&t, plan, &scratch);
    t.src.tensor = data[plan->swapped ? DRUPE_ARG_DIFF_DST : DRUPE_ARG_SRC];
    t.diff_dst.tensor = data[plan->swapped ? DRUPE_ARG_SRC : DRUPE_ARG_DIFF_DST];
    const conv_axis *axes = plan->view.axes;
    /* Whole rows, where there are many. */
    int64_t row = axes[LAST_AXIS].out, all = output_pixels(axes);
    int64_t granule = row && all / row >= 16 * plan->shares ? row : 1;
    if (plan->strips) granule = strip_granule(axes, plan->shares);
    range pixels = balance211(all / granule, plan->shares, share);
    pixels = (range){pixels.begin * granule, pixels.end * granule};
    while (vectors.begin < vectors.end) {
        panel slab = first_panel(&plan->view.channels, vectors, plan->slab_vectors);
        range rows = {depth.begin, depth.begin};
        do {
            rows = (range){rows.end, rows.end + even_piece(depth.end - rows.end, plan->slab_depth)};
            add_slab(&t, pixels, &slab, rows, sums);
        } while (rows.end < depth.end);
        vectors.begin += slab.vectors;
    }
}
