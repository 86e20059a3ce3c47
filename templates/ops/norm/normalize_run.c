/* Computes the means and variances of a normalisation's tiles, and writes the results.
 *
 * A line is measured in cells. The kernels sum a cell's deviations from a shift, which is the mean
 * of its first elements, and their squares. Cells are then added up in double precision. So one
 * pass gives the variance, and nothing cancels however far the mean is from 0. */
#include <math.h>
#include <string.h>

#include "ops/norm/moments.h"
#include "ops/norm/normalize.h"
#include "tensor/copy.h"

enum {
    PIECE_ELEMENTS = 2048, /* that a kernel takes at once, and the next then finds in L1 */
    ROW_CELL = 8192,       /* elements of a row in a cell */
    COLUMN_CELL = 512,     /* elements of a column */
    LEAST_ROWS = 16,       /* in a piece of columns */
    TILE_COLUMNS = 512,
    MAX_PARTS = 16,
};

/* A thread's scratch: each array has an entry for each line of a tile. */
typedef struct {
    moments *totals;
    union {
        struct {
            float *shifts, *sums, *squares;
        };
        struct {
            float *means, *gains, *offsets;
        };
    };
} line_arrays;

enum { BYTES_PER_LINE = sizeof(moments) + 3 * sizeof(float) };

typedef struct {
    const normalization *self;
    const float *from, *scale, *bias;
    float *to;
    moments *measured; /* of every tile, if lines have several parts */
} norm_job;

static int64_t tile_lines(const normalization *self) {
    return round_up(self->plan.nest.tile[self->plan.across], LINE);
}

void normalization_plan_tiles(normalization *self) {
    lines *plan = &self->plan;
    int64_t length = plan->nest.extent[plan->along];
    int64_t wanted = plan->vertical ? TILE_COLUMNS : div_up(PIECE_ELEMENTS, length);
    int64_t count = min64(round_up(wanted, self->run), plan->nest.extent[plan->across]);
    /* A tile that L2 cannot keep from one pass to the next may as well be shared by threads. */
    int64_t parts = count * length * ELEMENT / (self->base.target->l2 / 2);
    parts = clamp64(min64(2 * parts, length / (plan->vertical ? 64 : 256)), 1, MAX_PARTS);
    plan->nest.tile[plan->across] = count;
    plan->nest.tile[plan->along] = parts > 1 ? round_up(div_up(length, parts), LINE) : length;
    self->parts = div_up(length, plan->nest.tile[plan->along]);

    double cost = 0.6;
    for (int s = 0; s < self->fused_count; s++) cost += step_cost(&self->fused[s]);
    self->load = (workload){loops_tile_count(&plan->nest), cost * md_element_count(self->src),
                            tile_lines(self) * BYTES_PER_LINE};
}

static line_arrays arrays_in(const normalization *self, void *scratch) {
    int64_t count = tile_lines(self);
    float *first = (float *)((moments *)scratch + count);
    return (line_arrays){scratch, .shifts = first, .sums = first + count,
                         .squares = first + 2 * count};
}

static int64_t piece_rows(const lines *plan, int64_t columns) {
    return max64(PIECE_ELEMENTS / columns, plan->vertical ? LEAST_ROWS : 1);
}

static void measure_cell(const normalization *self, const lines_matrix *cell, int64_t count,
                         const line_arrays *a) {
    const backend *kernels = self->base.backend;
    bool vertical = self->plan.vertical;
    int64_t rows = cell->to.rows, columns = cell->to.columns;
    memset(a->sums, 0, count * ELEMENT), memset(a->squares, 0, count * ELEMENT);
    if (self->rms) {
        memset(a->shifts, 0, count * ELEMENT);
    } else if (vertical) {
        lines_matrix sample = lines_part(cell, 0, 0, LEAST_ROWS, columns);
        lines_fold_columns(kernels, FOLD_SUM, &sample, sample.to.rows, false, a->shifts);
    } else {
        lines_matrix sample = lines_part(cell, 0, 0, rows, round_up(columns / 16 + 1, 2 * LINE));
        kernels->f32_row_fold[FOLD_SUM](
            &(row_fold_args){FROM_MATRIX(sample), a->shifts, 1.0f / sample.to.columns});
    }
    int64_t most = vertical ? piece_rows(&self->plan, columns) : rows;
    for (int64_t row = 0; row < rows; row += most) {
        lines_matrix piece = lines_part(cell, row, 0, most, columns);
        kernels->f32_moments[vertical ? LINES_COLUMNS : LINES_ROWS](
            &(moments_args){FROM_MATRIX(piece), a->shifts, a->sums, a->squares});
    }
}

static void measure(const normalization *self, const lines_matrix *m, const line_arrays *a) {
    bool vertical = self->plan.vertical;
    int64_t count = vertical ? m->to.columns : m->to.rows;
    int64_t length = vertical ? m->to.rows : m->to.columns,
            most = vertical ? COLUMN_CELL : ROW_CELL;
    for (int64_t done = 0; done < length; done += most) {
        lines_matrix cell =
            vertical ? lines_part(m, done, 0, most, count) : lines_part(m, 0, done, count, most);
        measure_cell(self, &cell, count, a);
        for (int64_t i = 0; i < count; i++) {
            moments part = {a->shifts[i], a->sums[i], a->squares[i]};
            if (done) absorb(&a->totals[i], part, min64(most, length - done));
            else a->totals[i] = part;
        }
    }
}

/* Adds up the parts of a tile's lines, in order. */
static void gather_parts(const norm_job *job, int64_t number, const loops_tile *tile,
                         moments *totals) {
    const normalization *self = job->self;
    const loops *nest = &self->plan.nest;
    int along = self->plan.along;
    int64_t size = nest->tile[along], apart = along ? div_up(nest->extent[0], nest->tile[0]) : 1;
    int64_t count = tile->extent[self->plan.across],
            first = number - tile->origin[along] / size * apart;
    memcpy(totals, job->measured + first * tile_lines(self), count * sizeof *totals);
    for (int64_t p = 1; p < self->parts; p++) {
        const moments *part = job->measured + (first + p * apart) * tile_lines(self);
        double length = min64(size, nest->extent[along] - p * size);
        for (int64_t i = 0; i < count; i++) absorb(&totals[i], part[i], length);
    }
}

/* Turns the lines' totals into the kernel's means, gains and offsets. */
static void make_coefficients(const normalization *self, int64_t count, const float *scale,
                              const float *bias, const line_arrays *a) {
    static const float one = 1, zero = 0;
    const loops *nest = &self->plan.nest;
    int64_t scale_step = 0, bias_step = 0, run = self->run;
    if (self->scale == PER_LINE) scale_step = nest->of[LINES_EXTRA].stride[self->plan.across];
    else scale = &one;
    if (self->bias == PER_LINE) bias_step = nest->of[LINES_EXTRA + 1].stride[self->plan.across];
    else bias = &zero;

    double length = nest->extent[self->plan.along], share = 1 / (length * run);
    for (int64_t first = 0; first < count; first += run) {
        moments total = a->totals[first];
        for (int64_t i = first + 1; i < first + run; i++) absorb(&total, a->totals[i], length);
        double rest = self->rms ? 0 : total.sum * share;
        double variance = total.squares * share - rest * rest;
        float gain = 1 / sqrtf((variance < 0 ? 0 : (float)variance) + self->epsilon);
        float mean = total.shift + rest, lost = (total.shift - mean) + rest;
        for (int64_t i = first; i < first + run; i++) {
            a->means[i] = mean;
            a->gains[i] = gain * scale[i * scale_step];
            a->offsets[i] = bias[i * bias_step] - lost * a->gains[i];
        }
    }
}

static void write_tile(const normalization *self, const lines_matrix *m, const float *scale,
                       const float *bias, const line_arrays *a) {
    const backend *kernels = self->base.backend;
    bool vertical = self->plan.vertical;
    int mode = vertical ? NORMALIZE_COLUMNS : NORMALIZE_ROWS;
    if (self->scale == ALONG_LINE) mode = self->bias ? NORMALIZE_SCALED_SHIFTED : NORMALIZE_SCALED;
    int64_t columns =
        vertical || !self->fused_count ? m->to.columns : min64(m->to.columns, PIECE_ELEMENTS);
    int64_t rows = vertical || self->fused_count ? piece_rows(&self->plan, columns) : m->to.rows;

    for (int64_t row = 0; row < m->to.rows; row += rows)
        for (int64_t column = 0; column < m->to.columns; column += columns) {
            lines_matrix piece = lines_part(m, row, column, rows, columns);
            int64_t line = vertical ? column : row;
            kernels->f32_normalize[mode](
                &(normalize_args){FROM_MATRIX(piece), TO_MATRIX(piece), a->means + line,
                                  a->gains + line, a->offsets + line, scale + column, bias + column,
                                  piece.from.data + m->to.rows * m->from.stride});
            for (const drupe_step *step = self->fused; step < self->fused + self->fused_count;
                 step++)
                step_apply_eltwise(kernels, step->kind, step->alpha, step->beta, piece.to);
        }
}

static void measure_tiles(const void *context, range tiles, void *scratch) {
    const norm_job *job = context;
    line_arrays a = arrays_in(job->self, scratch);
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile tile;
        loops_seek(&job->self->plan.nest, number, &tile);
        lines_matrix m = lines_at(&job->self->plan, &tile, job->from, job->to);
        a.totals = job->measured + number * tile_lines(job->self);
        measure(job->self, &m, &a);
    }
}

static void write_tiles(const void *context, range tiles, void *scratch) {
    const norm_job *job = context;
    const normalization *self = job->self;
    const loops *nest = &self->plan.nest;
    line_arrays a = arrays_in(self, scratch);
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile tile;
        loops_seek(nest, number, &tile);
        lines_matrix m = lines_at(&self->plan, &tile, job->from, job->to);
        if (self->parts > 1) gather_parts(job, number, &tile, a.totals);
        else measure(self, &m, &a);
        const float *scale =
            self->scale ? loops_at(nest, LINES_EXTRA, job->scale, &tile) : m.to.data;
        const float *bias =
            self->bias ? loops_at(nest, LINES_EXTRA + 1, job->bias, &tile) : m.to.data;
        make_coefficients(self, tile.extent[self->plan.across], scale, bias, &a);
        write_tile(self, &m, scale, bias, &a);
    }
}

drupe_status normalization_run(const drupe_primitive *base, void *const *data) {
    const normalization *self = (const normalization *)base;
    if (!self->load.items) return DRUPE_OK;
    int threads = workload_threads(&self->load), rest_threads = workload_threads(&self->rest.load);
    int64_t copy_bytes = lines_copy_bytes(&self->plan);
    int64_t measured_bytes =
        self->parts > 1 ? self->load.items * tile_lines(self) * sizeof(moments) : 0;
    int64_t own_bytes = max64(workload_scratch(&self->load, threads),
                              workload_scratch(&self->rest.load, rest_threads));
    void *copy;
    TRY(scratch_take(copy_bytes + measured_bytes + own_bytes, &copy));
    char *measured = (char *)copy + copy_bytes, *own = measured + measured_bytes;

    norm_job job = {self, .scale = data[DRUPE_ARG_SCALE], .bias = data[DRUPE_ARG_BIAS],
                    .measured = (moments *)measured};
    lines_begin(&self->plan, base->backend, self->src, data, copy, &job.from, &job.to);
    if (self->parts > 1) workload_run(&self->load, threads, own, measure_tiles, &job);
    workload_run(&self->load, threads, own, write_tiles, &job);

    if (self->rest.step_count) {
        map_job rest = {&self->rest, {data[DRUPE_ARG_DST], job.to}};
        for (int i = 1; i < self->rest.input_count; i++)
            rest.data[1 + i] = data[self->rest_args[i]];
        workload_run(&self->rest.load, rest_threads, own, map_tiles, &rest);
    } else if (self->plan.stages_dst) {
        copy_tensor(base->backend, &self->plan.copy, copy, self->dst, data[DRUPE_ARG_DST]);
    }
    return DRUPE_OK;
}
