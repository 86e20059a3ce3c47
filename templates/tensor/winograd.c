#include "tensor/winograd.h"

#include <string.h>

#include "base/quads.h"
#include "target/target.h"
#include "tensor/convert.h"
#include "tensor/fixed.h"
#include "threads/threads.h"

enum { TAPS = WINOGRAD_TAPS, SPAN = WINOGRAD_MAX_SPAN, MAX_LANES = 16 };

/* Lanes that are transformed at once, and input channels whose points are then written at once. */
enum { OCTET = 8, RUN = 8 };

/* Pickles hold these names. Other points, or another order in memory, need a new version. */
static const struct {
    const char *name;
    int tile;
    bool line;
} FORMS[] = {
    {"winograd2x2", 2, false}, {"winograd4x4", 4, false}, {"winograd4", 4, true},
    {"winograd5", 5, true},    {"winograd6", 6, true},    {"winograd7", 7, true},
};

/* What may follow any of them. */
static const struct {
    const char *name;
    winograd_layout layout;
} ENDINGS[] = {
    {"v1_8o", {.lanes = 8}},
    {"v1_16o", {.lanes = 16}},
    {"v1_8o_int16", {.lanes = 8, .rounded = true}},
    {"v1_16o_int16", {.lanes = 16, .rounded = true}},
    {"v2_8o", {.lanes = 8, .gauged = true}},
    {"v2_16o", {.lanes = 16, .gauged = true}},
};

winograd_layout winograd_layout_of(const char *format) {
    for (size_t f = 0; format && f < sizeof FORMS / sizeof *FORMS; f++) {
        size_t length = strlen(FORMS[f].name);
        if (strncmp(format, FORMS[f].name, length) != 0) continue;
        for (size_t e = 0; e < sizeof ENDINGS / sizeof *ENDINGS; e++) {
            if (strcmp(format + length, ENDINGS[e].name) != 0) continue;
            winograd_layout layout = ENDINGS[e].layout;
            layout.tile = FORMS[f].tile, layout.line = FORMS[f].line;
            return layout;
        }
    }
    return (winograd_layout){0};
}

void winograd_format(winograd_layout layout, text *out) {
    int f = 0, e = 0;
    while (FORMS[f].tile != layout.tile || FORMS[f].line != layout.line) f++;
    while (ENDINGS[e].layout.lanes != layout.lanes || ENDINGS[e].layout.rounded != layout.rounded ||
           ENDINGS[e].layout.gauged != layout.gauged)
        e++;
    text_add(out, "%s%s", FORMS[f].name, ENDINGS[e].name);
}

line_shape line_shape_of(const drupe_md *weights, int tile) {
    line_shape shape = {.lines = 1};
    for (int axis = weights->ndims - 1; axis >= 2; axis--) {
        if (!shape.axis && weights->dims[axis] > 1) shape.axis = axis;
        else shape.lines *= weights->dims[axis];
    }
    shape.segments = div_up(weights->dims[shape.axis], line_taps(tile));
    shape.lines *= shape.segments;
    return shape;
}

drupe_status winograd_lay_out(drupe_md *md, const char *name, winograd_layout layout) {
    int oc = layout.line ? 0 : md->ndims - 4;
    int64_t points, lines = 1;
    if (layout.line) {
        line_shape shape = line_shape_of(md, layout.tile);
        REQUIRE(md->dtype == DRUPE_F32 && md->ndims <= 5 && shape.axis && md_element_count(md),
                "%s: Winograd's formats for lines are for the f32 weights of a convolution with "
                "several taps",
                name);
        points = LINE_SPAN, lines = shape.lines;
    } else {
        REQUIRE(md->dtype == DRUPE_F32 && (oc == 0 || oc == 1) && md->dims[oc + 2] == TAPS &&
                    md->dims[oc + 3] == TAPS,
                "%s: Winograd's formats are for the f32 weights of a 3x3 convolution", name);
        points = winograd_span(layout.tile) * winograd_span(layout.tile);
    }
    int64_t padded = round_up(md->dims[oc], layout.lanes), depth = md->dims[oc + 1] * lines;
    REQUIRE(!layout.rounded || (depth > 0 && depth <= FIXED_MAX_TERMS),
            "%s: an int16 sum has 1 to 2^20 terms", name);
    int64_t words = layout.rounded ? fixed_vector_bytes(1, depth) / ELEMENT : depth;
    int64_t gauges = layout.gauged && padded ? md->dims[oc + 1] : 0;
    int64_t size = (oc ? md->dims[0] : 1) * (padded * words * points + gauges) * ELEMENT;
    REQUIRE(size <= MAX_BYTES, "%s is too large: a tensor may take at most 2^46 bytes", name);
    md->kind = MD_WINOGRAD;
    md->winograd = layout;
    md->padded_dims[oc] = padded;
    md->size = size;
    return DRUPE_OK;
}

/* The extents of transformed weights. */
typedef struct {
    winograd_layout layout;
    int oc_axis;
    int64_t groups, vectors, depth;
    int64_t point_count, terms; /* `terms`: the depth, times the lines of taps */
} points_shape;

static points_shape points_shape_of(const drupe_md *md) {
    winograd_layout layout = md->winograd;
    int oc = layout.line ? 0 : md->ndims - 4, span = winograd_span(layout.tile);
    int64_t lines = layout.line ? line_shape_of(md, layout.tile).lines : 1;
    return (points_shape){layout,
                          oc,
                          .groups = oc ? md->dims[0] : 1,
                          .vectors = md->padded_dims[oc] / layout.lanes,
                          .depth = md->dims[oc + 1],
                          .point_count = layout.line ? LINE_SPAN : span * span,
                          .terms = md->dims[oc + 1] * lines};
}

/* The count of one group's points, in f32. */
static int64_t group_floats(const points_shape *shape) {
    return shape->point_count * shape->vectors * shape->terms * shape->layout.lanes;
}

static int64_t gauges_offset(const points_shape *shape, int64_t group) {
    return shape->groups * group_floats(shape) + group * shape->depth;
}

/* Finds a group's gauges in its points. */
static void measure(const points_shape *shape, const float *points, int64_t group,
                    int32_t *gauges) {
    const int_quad *at = (const int_quad *)(points + group * group_floats(shape));
    const int_quad *end = at + group_floats(shape) / 4;
    memset(gauges, 0, shape->depth * sizeof *gauges);
    for (int64_t c = 0; at < end; c = c + 1 < shape->depth ? c + 1 : 0) {
        for (int left = shape->layout.lanes; left; left -= OCTET, at += 2) {
            int_quad low = at[0] & INT32_MAX, high = at[1] & INT32_MAX;
            if (!any_lane((low > gauges[c]) | (high > gauges[c]))) continue; /* nearly always */
            for (int l = 0; l < 4; l++) gauges[c] = max64(gauges[c], max64(low[l], high[l]));
        }
    }
}

static void append_gauges(const points_shape *shape, float *points) {
    for (int64_t group = 0; group < shape->groups; group++)
        measure(shape, points, group, (int32_t *)points + gauges_offset(shape, group));
}

bool winograd_upgrade(const drupe_md *from, const float *old, const drupe_md *to, float *points) {
    if (to->kind != MD_WINOGRAD || !to->winograd.gauged) return false;
    drupe_md first = *to;
    first.winograd.gauged = false;
    if (winograd_lay_out(&first, "dst", first.winograd) != DRUPE_OK || !md_equal(from, &first))
        return false;
    if (to->size == 0) return true;
    points_shape shape = points_shape_of(to);
    memcpy(points, old, from->size);
    append_gauges(&shape, points);
    return true;
}

void winograd_gauges(const drupe_md *md, const float *points, int64_t group, int32_t *gauges) {
    points_shape shape = points_shape_of(md);
    size_t bytes = shape.depth * sizeof *gauges;
    if (shape.layout.gauged) memcpy(gauges, points + gauges_offset(&shape, group), bytes);
    else if (shape.layout.rounded) memset(gauges, 0, bytes);
    else measure(&shape, points, group, gauges);
}

typedef struct {
    const drupe_md *from;
    const float *weights;
    float *points;
    points_shape to;
    char *scratch; /* for rounding the points to 16 bits */
    int64_t scratch_each;
} fill_job;

/* Eight filters, from lane `first`. Doubles make the last rounding the only one. */
static void transform_filters(int tile, double taps[TAPS][TAPS][MAX_LANES], int first, float *to,
                              int64_t point_stride) {
    const double (*g)[SPAN] = WINOGRAD_WEIGHTS[tile];
    int span = winograd_span(tile);
    for (int y = 0; y < span; y++) {
        double row[TAPS][OCTET];
        for (int x = 0; x < TAPS; x++) {
            const double *a = taps[0][x] + first, *b = taps[1][x] + first, *c = taps[2][x] + first;
            for (int l = 0; l < OCTET; l++)
                row[x][l] = g[y][0] * a[l] + g[y][1] * b[l] + g[y][2] * c[l];
        }
        for (int x = 0; x < span; x++, to += point_stride)
            for (int l = 0; l < OCTET; l++)
                to[l] = (float)(g[x][0] * row[0][l] + g[x][1] * row[1][l] + g[x][2] * row[2][l]);
    }
}

static void fill_vector(const fill_job *job, int64_t group, int64_t vector, float *to,
                        int64_t point_stride) {
    const drupe_md *from = job->from;
    int oc = job->to.oc_axis, lanes = job->to.layout.lanes,
        span = winograd_span(job->to.layout.tile);
    int64_t used = min64(lanes, from->dims[oc] - vector * lanes);
    int64_t lane_at[MAX_LANES], tap_at[TAPS][TAPS];
    for (int l = 0; l < used; l++) lane_at[l] = md_axis_offset(from, oc, vector * lanes + l);
    for (int y = 0; y < TAPS; y++)
        for (int x = 0; x < TAPS; x++)
            tap_at[y][x] = md_axis_offset(from, oc + 2, y) + md_axis_offset(from, oc + 3, x);

    const float *weights = job->weights + (oc ? md_axis_offset(from, 0, group) : 0);
    double taps[TAPS][TAPS][MAX_LANES] = {0};
    float run[SPAN * SPAN * RUN * MAX_LANES]; /* the points lie too far apart to write by turns */
    for (int64_t channel = 0; channel < job->to.depth; channel++) {
        const float *filters = weights + md_axis_offset(from, oc + 1, channel);
        for (int l = 0; l < used; l++)
            for (int y = 0; y < TAPS; y++)
                for (int x = 0; x < TAPS; x++) taps[y][x][l] = filters[lane_at[l] + tap_at[y][x]];
        int64_t held = channel % RUN;
        for (int first = 0; first < lanes; first += OCTET)
            transform_filters(job->to.layout.tile, taps, first, run + held * lanes + first,
                              RUN * MAX_LANES);
        if (held < RUN - 1 && channel < job->to.depth - 1) continue;
        for (int p = 0; p < span * span; p++)
            memcpy(to + p * point_stride + (channel - held) * lanes, run + p * RUN * MAX_LANES,
                   (size_t)(held + 1) * lanes * sizeof(float));
    }
}

/* The offsets of a segment's taps. Returns how many there are: the last may be short. */
static int list_taps(const drupe_md *from, line_shape shape, int tile, int64_t line,
                     int64_t *tap_at) {
    int64_t first = line % shape.segments * line_taps(tile), offset = 0;
    line /= shape.segments;
    for (int axis = shape.axis - 1; axis >= 2; line /= from->dims[axis--])
        offset += md_axis_offset(from, axis, line % from->dims[axis]);
    int count = (int)min64(line_taps(tile), from->dims[shape.axis] - first);
    for (int t = 0; t < count; t++)
        tap_at[t] = offset + md_axis_offset(from, shape.axis, first + t);
    return count;
}

static void fill_vector_of_lines(const fill_job *job, int64_t vector, float *to,
                                 int64_t point_stride) {
    const drupe_md *from = job->from;
    int tile = job->to.layout.tile, lanes = job->to.layout.lanes;
    line_shape shape = line_shape_of(from, tile);
    int64_t used = min64(lanes, from->dims[0] - vector * lanes), lane_at[MAX_LANES],
            tap_at[LINE_SPAN];
    for (int l = 0; l < used; l++) lane_at[l] = md_axis_offset(from, 0, vector * lanes + l);
    double taps[LINE_SPAN][MAX_LANES] = {0};
    for (int64_t line = 0; line < shape.lines; line++) {
        int count = list_taps(from, shape, tile, line, tap_at);
        for (int64_t channel = 0; channel < job->to.depth; channel++, to += lanes) {
            const float *filters = job->weights + md_axis_offset(from, 1, channel);
            for (int l = 0; l < used; l++)
                for (int t = 0; t < count; t++) taps[t][l] = filters[lane_at[l] + tap_at[t]];
            for (int p = 0; p < LINE_SPAN; p++) {
                double sums[MAX_LANES] = {0};
                for (int t = 0; t < count; t++)
                    for (int l = 0; l < MAX_LANES; l++)
                        sums[l] += LINE_WEIGHTS[tile - LINE_MIN_TILE][p][t] * taps[t][l];
                for (int l = 0; l < lanes; l++) to[p * point_stride + l] = (float)sums[l];
            }
        }
    }
}

/* Vector `v` of all groups' vectors. */
static void transform_vector(const fill_job *job, int64_t v, float *to, int64_t point_stride) {
    if (job->to.layout.line) fill_vector_of_lines(job, v, to, point_stride);
    else fill_vector(job, v / job->to.vectors, v % job->to.vectors, to, point_stride);
}

/* The index, among the result's vectors, of vector v's first point. */
static int64_t place_of(const fill_job *job, int64_t v) {
    return v / job->to.vectors * job->to.point_count * job->to.vectors + v % job->to.vectors;
}

static void fill_vectors(void *context, const worker *me) {
    const fill_job *job = context;
    int64_t stream = job->to.terms * job->to.layout.lanes;
    range mine = balance211(job->to.groups * job->to.vectors, me->count, me->index);
    for (int64_t v = mine.begin; v < mine.end; v++)
        transform_vector(job, v, job->points + place_of(job, v) * stream, job->to.vectors * stream);
}

/* Returns room for one vector's points in f32. */
static float *open_rounding(const fill_job *job, scratch_area *scratch, fixed_packer *packer) {
    *packer = fixed_packer_open(scratch, job->to.layout.lanes, job->to.terms);
    return area_take(scratch, job->to.point_count * (job->to.terms + 1),
                     job->to.layout.lanes * ELEMENT);
}

static void round_vectors(void *context, const worker *me) {
    const fill_job *job = context;
    int lanes = job->to.layout.lanes;
    int64_t stride = (job->to.terms + 1) * lanes, bytes = fixed_vector_bytes(lanes, job->to.terms);
    fixed_packer packer;
    float *points = open_rounding(
        job, &(scratch_area){job->scratch + me->index * job->scratch_each, 0}, &packer);
    range mine = balance211(job->to.groups * job->to.vectors, me->count, me->index);
    for (int64_t v = mine.begin; v < mine.end; v++) {
        transform_vector(job, v, points, stride);
        char *to = (char *)job->points + place_of(job, v) * bytes;
        for (int64_t p = 0; p < job->to.point_count; p++, to += job->to.vectors * bytes) {
            convert_matrix(&(copier){this_target()->backend, .from = DRUPE_F32, .to = DRUPE_F32},
                           (loop){lanes, ELEMENT, packer.pitch * ELEMENT},
                           (loop){job->to.terms, lanes * ELEMENT, ELEMENT},
                           (const char *)(points + p * stride), (char *)packer.columns);
            fixed_pack_vector(&packer, lanes, to);
        }
    }
}

static drupe_status fill_rounded(fill_job *job, int threads) {
    scratch_area counter = {0};
    open_rounding(job, &counter, &(fixed_packer){0});
    void *scratch;
    TRY(scratch_take(threads * counter.used, &scratch));
    job->scratch = scratch, job->scratch_each = counter.used;
    parallel(threads, round_vectors, job);
    return DRUPE_OK;
}

drupe_status winograd_fill(const drupe_md *from, const float *weights, const drupe_md *to,
                           float *points) {
    if (to->size == 0) return DRUPE_OK;
    points_shape shape = points_shape_of(to);
    fill_job job = {from, weights, points, .to = shape};
    int threads = (int)min64(threads_for((double)to->size), shape.groups * shape.vectors);
#ifndef WITHOUT_INT16
    if (shape.layout.rounded) return fill_rounded(&job, threads);
#endif
    parallel(threads, fill_vectors, &job);
    if (shape.layout.gauged) append_gauges(&shape, points);
    return DRUPE_OK;
}
