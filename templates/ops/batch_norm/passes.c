/* An item is summed in cells, in f32, and the cells are added up in double precision. Forward, a
 * cell's deviations are from the mean of its first elements, so one pass gives the variance however
 * far the mean is from 0. */
#include "ops/batch_norm/passes.h"

#include <inttypes.h>
#include <string.h>

#include "tensor/copy.h"
#include "threads/scratch_area.h"

enum {
    CELL_ROWS = 512,       /* with the channels last */
    CELL_ELEMENTS = 8192,  /* with the channels first */
    SHARE_ROWS = 128,      /* at least, to pay for adding the sums up */
    SAMPLE_ROWS = 16,      /* of a cell, whose mean is its shift */
    PIECE_ELEMENTS = 1024, /* that a kernel walks down the columns of, while it fetches the next */
    LEAST_PIECE_ROWS = 4,
    AHEAD_BYTES = 2048, /* with the channels first */
    WIDEST_ROW = 1024,
    BLOCK = 4 * LINE, /* the columns that a kernel takes at once */
    SHORT_PLANE = 8,  /* leaves so many lanes empty that a transposition pays */
    ITEM_ELEMENTS = 16384,
    MOST_ITEMS = 64,
};

static bool is_planar(const batch_plan *plan) { return plan->plane > 1; }

static int64_t fold_pixels(int64_t channels, int64_t pixels) {
    int64_t folded = 1;
    for (int64_t width = channels; width % (width < 4 * BLOCK ? BLOCK : LINE); width *= 2) {
        if (2 * width > WIDEST_ROW || 2 * folded * SHARE_ROWS > pixels) break;
        folded *= 2;
    }
    return folded;
}

drupe_status batch_plan_init(batch_plan *plan, const drupe_md *src) {
    int64_t channels = plan->channels = src->dims[1], elements = md_element_count(src);
    int64_t pixels = plan->pixels = elements ? elements / channels : 0;
    TRY(operator_scratch_md(&plan->layout, src, 0, false));
    plan->plane = channels > 1 && pixels ? plan->layout.strides[1] : pixels;
    if (plan->plane < SHORT_PLANE) {
        TRY(operator_scratch_md(&plan->layout, src, 1u << 1, true));
        plan->plane = 1;
    }

    /* With one share, the second pass finds a slab where the first left it: in the cache. */
    int64_t shares = 1;
    plan->folded = 1;
    if (is_planar(plan)) {
        plan->slab = div_up(ITEM_ELEMENTS, pixels);
        if (channels < MOST_ITEMS / 4)
            shares = min64(pixels / ITEM_ELEMENTS, MOST_ITEMS / channels);
    } else if (pixels < 2 * CELL_ROWS && channels >= 4 * BLOCK) {
        plan->slab = round_up(even_piece(channels, 2 * BLOCK), BLOCK);
    } else {
        plan->slab = round_up(even_piece(max64(channels, 1), 2 * WIDEST_ROW), BLOCK);
        if (channels <= plan->slab) plan->folded = fold_pixels(channels, pixels);
        shares = min64(elements / ITEM_ELEMENTS, pixels / plan->folded / SHARE_ROWS / 2);
        shares = shares > 2 ? min64(shares & ~1, MOST_ITEMS) : 1 + (elements > 4 * ITEM_ELEMENTS);
    }
    plan->slab = clamp64(channels, 1, plan->slab);
    plan->share = round_up(div_up(max64(pixels, 1), max64(shares, 1)), plan->folded);
    plan->shares = div_up(max64(pixels, 1), plan->share);
    plan->load = (workload){div_up(channels, plan->slab) * plan->shares, 0.5 * elements,
                            3 * round_up(plan->folded * plan->slab, LINE) * ELEMENT};
    return DRUPE_OK;
}

/* A matrix for the kernels. Its lines are the columns or, if it is planar, all of it is one. */
typedef struct {
    int64_t offset, rows, columns, row; /* in elements */
    int64_t pixels, lines;
} cell;

static cell first_cell(const batch_plan *plan, range channels, range pixels) {
    int64_t left = pixels.end - pixels.begin, plane = plan->plane;
    if (is_planar(plan)) {
        int64_t column = pixels.begin % plane, most = min64(left, CELL_ELEMENTS);
        int64_t columns = min64(plane - column, most), rows = columns == plane ? most / plane : 1;
        return (cell){(pixels.begin - column) * plan->channels + channels.begin * plane + column,
                      rows,
                      columns,
                      plan->channels * plane,
                      rows * columns,
                      1};
    }
    int64_t folded = min64(left, plan->folded), rows = min64(left / folded, CELL_ROWS);
    int64_t columns = folded * (channels.end - channels.begin);
    return (cell){pixels.begin * plan->channels + channels.begin,
                  rows,
                  columns,
                  folded * plan->channels,
                  rows * folded,
                  columns};
}

/* Whether the result is stored past the caches, which the pass's tensors together would overrun. */
static bool streams(const batch_job *job) {
    const batch_plan *plan = job->plan;
    return (2 + job->is_backward) * plan->layout.size > job->primitive->target->budget.dst &&
           plan->folded * plan->channels % LINE == 0 && (uintptr_t)job->to % CACHE_LINE == 0;
}

/* The caller sets the numbers and the sums. */
static void run_kernel(const batch_job *job, int pass, const cell *c, batch_norm_args args) {
    const batch_plan *plan = job->plan;
    bool planar = is_planar(plan);
    /* Pieces keep the reads nearly in order, which only tensors beyond the caches need. */
    bool is_cached = 3 * plan->layout.size <= job->primitive->target->budget.dst;
    int64_t piece = max64(PIECE_ELEMENTS / c->columns, LEAST_PIECE_ROWS);
    int64_t most = planar || is_cached ? c->rows : piece;
    args.columns = c->columns, args.row = c->row * ELEMENT;
    args.ahead = planar ? AHEAD_BYTES : (is_cached ? 1 : piece) * args.row;
    args.numbers_row = (job->numbers[1] - job->numbers[0]) * ELEMENT;
    args.streams = streams(job);
    args.low = plan->low, args.high = plan->high;
    for (int64_t row = 0; row < c->rows; row += most) {
        int64_t at = c->offset + row * c->row;
        args.from = job->from + at, args.rows = min64(most, c->rows - row);
        if (job->gradient) args.gradient = job->gradient + at;
        if (job->to) args.to = job->to + at;
        plan->kernels->f32_batch_norm[pass][planar ? CHANNELS_FIRST : CHANNELS_LAST](&args);
    }
}

static void choose_shifts(const batch_job *job, const cell *c, float *shifts) {
    const backend *kernels = job->plan->kernels;
    if (is_planar(job->plan)) {
        int64_t count = min64(c->columns, SAMPLE_ROWS * LINE);
        kernels->f32_row_fold[FOLD_SUM](
            &(row_fold_args){job->from + c->offset, 1, count, 0, shifts, 1.0f / count});
        return;
    }
    int64_t count = min64(c->rows, SAMPLE_ROWS);
    kernels->f32_fold[FOLD_SUM](&(fold_args){.from = job->from + c->offset,
                                             .rows = 1,
                                             .columns = c->columns,
                                             .to = shifts,
                                             .taps = count,
                                             .tap_step = c->row * ELEMENT,
                                             .tap_rows = 1,
                                             .divisor = count});
}

/* These two take one channel if the tensors are planar, and otherwise a slab. */
static void sum_share(const batch_job *job, range channels, range pixels, float *scratch) {
    const batch_plan *plan = job->plan;
    int64_t width = channels.end - channels.begin, room = plan->load.scratch / ELEMENT / 3;
    float *sums = scratch, *products = sums + room, *shifts = products + room;
    moments *totals = job->totals + pixels.begin / plan->share * plan->channels + channels.begin;
    for (bool is_first = true; pixels.begin < pixels.end; is_first = false) {
        cell c = first_cell(plan, channels, pixels);
        memset(sums, 0, c.lines * ELEMENT), memset(products, 0, c.lines * ELEMENT);
        batch_norm_args args = {.numbers = shifts, .sums = sums, .products = products};
        if (job->is_backward) args.numbers = job->numbers[0] + channels.begin;
        else choose_shifts(job, &c, shifts);
        run_kernel(job, job->is_backward ? BATCH_CORRELATE : BATCH_MEASURE, &c, args);

        double count = is_planar(plan) ? c.pixels : c.rows;
        for (int64_t first = 0; first < c.lines; first += width)
            for (int64_t i = 0, line = first; i < width; i++, line++) {
                moments part = {job->is_backward ? 0 : shifts[line], sums[line], products[line]};
                if (is_first && !first) totals[i] = part;
                else absorb(&totals[i], part, count);
            }
        pixels.begin += c.pixels;
    }
}

static void write_share(const batch_job *job, range channels, range pixels) {
    while (job->to && pixels.begin < pixels.end) {
        cell c = first_cell(job->plan, channels, pixels);
        run_kernel(job, job->is_backward ? BATCH_PROPAGATE : BATCH_NORMALIZE, &c,
                   (batch_norm_args){.numbers = job->numbers[0] + channels.begin});
        pixels.begin += c.pixels;
    }
}

/* Repeats a row of numbers for each folded pixel. */
static void repeat_numbers(const batch_job *job, int first, int last) {
    int64_t channels = job->plan->channels;
    for (int number = first; number <= last; number++)
        for (int64_t i = 1; i < job->plan->folded; i++)
            memcpy(job->numbers[number] + i * channels, job->numbers[number], channels * ELEMENT);
}

static range piece_of(int64_t count, int64_t size, int64_t index) {
    return (range){index * size, min64(count, (index + 1) * size)};
}

static void settle_channels(const batch_job *job, range channels) {
    const batch_plan *plan = job->plan;
    if (!job->needs_sums || !plan->pixels)
        memset(job->totals + channels.begin, 0, (channels.end - channels.begin) * sizeof(moments));
    for (int64_t share = 1; share < plan->shares && job->needs_sums; share++) {
        range pixels = piece_of(plan->pixels, plan->share, share);
        for (int64_t i = channels.begin; i < channels.end; i++)
            absorb(&job->totals[i], job->totals[share * plan->channels + i],
                   pixels.end - pixels.begin);
    }
    job->settle(job, channels);
    if (job->is_backward) repeat_numbers(job, NUMBER_SLOPE, NUMBER_BASE);
    else repeat_numbers(job, NUMBER_MEAN, NUMBER_OFFSET);
}

enum { SUM = 1, SETTLE = 2, WRITE = 4 };

typedef struct {
    const batch_job *job;
    unsigned phases;
} batch_round;

static void run_items(const void *context, range items, void *scratch) {
    const batch_round *round = context;
    const batch_job *job = round->job;
    const batch_plan *plan = job->plan;
    for (int64_t i = items.begin; i < items.end; i++) {
        /* A pass of sums goes backwards, so that it ends where the next pass starts. */
        int64_t item = round->phases == SUM ? items.end - 1 - (i - items.begin) : i;
        int64_t shares = round->phases == SETTLE ? 1 : plan->shares;
        range slab = piece_of(plan->channels, plan->slab, item / shares);
        range pixels = piece_of(plan->pixels, plan->share, item % shares);
        int64_t step = is_planar(plan) ? 1 : slab.end - slab.begin;
        for (int64_t first = slab.begin; first < slab.end; first += step) {
            range channels = {first, first + step};
            if (round->phases & SUM && job->needs_sums) sum_share(job, channels, pixels, scratch);
            if (round->phases & SETTLE) settle_channels(job, channels);
            if (round->phases & WRITE) write_share(job, channels, pixels);
        }
    }
}

static bool is_staged(const batch_plan *plan, const drupe_md *md) {
    return md && md->ndims > 1 && !md_equal(md, &plan->layout);
}

/* Where the kernels find a tensor: in its own buffer, or else in scratch. */
static float *place(const batch_job *job, int arg, scratch_area *area) {
    if (!job->data[arg] || !is_staged(job->plan, drupe_query_md(job->primitive, arg)))
        return job->data[arg];
    return area_take(area, job->plan->layout.size, 1);
}

static void *lay_out(batch_job *job, int result, int threads, scratch_area *area) {
    const batch_plan *plan = job->plan;
    job->from = place(job, DRUPE_ARG_SRC, area);
    job->gradient = place(job, DRUPE_ARG_DIFF_DST, area);
    job->to = place(job, result, area);
    job->totals = area_take(area, plan->shares * plan->channels, sizeof(moments));
    for (int number = 0; number <= NUMBER_BASE; number++)
        job->numbers[number] = area_take(area, plan->folded * plan->channels, ELEMENT);
    return area_take(area, workload_scratch(&plan->load, threads), 1);
}

static void stage(const batch_job *job, int arg, const float *copy) {
    if (copy != job->data[arg])
        copy_tensor(job->plan->kernels, drupe_query_md(job->primitive, arg), job->data[arg],
                    &job->plan->layout, (float *)copy);
}

drupe_status batch_run(batch_job *job, const float *saved) {
    const batch_plan *plan = job->plan;
    const workload *load = &plan->load;
    if (!load->items) return DRUPE_OK;
    int threads = workload_threads(load);
    int result = job->is_backward ? DRUPE_ARG_DIFF_SRC : DRUPE_ARG_DST;
    scratch_area area = {0};
    lay_out(job, result, threads, &area);
    void *memory;
    TRY(scratch_take(area.used, &memory));
    void *own = lay_out(job, result, threads, &(scratch_area){memory, 0});

    stage(job, DRUPE_ARG_SRC, job->from);
    stage(job, DRUPE_ARG_DIFF_DST, job->gradient);
    if (job->is_backward) {
        for (int number = NUMBER_MEAN; number <= NUMBER_OFFSET; number++)
            memcpy(job->numbers[number], saved + number * plan->channels, plan->channels * ELEMENT);
        repeat_numbers(job, NUMBER_MEAN, NUMBER_OFFSET);
    }
    if (plan->shares == 1) {
        workload_run(load, threads, own, run_items, &(batch_round){job, SUM | SETTLE | WRITE});
    } else {
        workload slabs = {.items = load->items / plan->shares};
        if (job->needs_sums) workload_run(load, threads, own, run_items, &(batch_round){job, SUM});
        workload_run(&slabs, 1, own, run_items, &(batch_round){job, SETTLE});
        if (job->to) workload_run(load, threads, own, run_items, &(batch_round){job, WRITE});
    }
    if (job->to != job->data[result])
        copy_tensor(plan->kernels, &plan->layout, job->to, drupe_query_md(job->primitive, result),
                    job->data[result]);
    return DRUPE_OK;
}

void batch_explain(const batch_plan *plan, const drupe_primitive *primitive, text *out) {
    if (is_planar(plan)) text_add(out, "in the lanes: the pixels of a channel\n");
    else text_add(out, "in the lanes: the channels of %" PRId64 " pixel(s)\n", plan->folded);
    text_add(out,
             "items: slabs of %" PRId64 " channel(s), over %" PRId64 " share(s) of the pixels\n",
             plan->slab, plan->shares);
    for (int i = 0; i < primitive->arg_count; i++)
        if (is_staged(plan, &primitive->args[i].md))
            text_add(out, "staged in scratch: %s\n", name_of_arg(primitive->args[i].id).chars);
    workload_explain(&plan->load, "items", out);
}
