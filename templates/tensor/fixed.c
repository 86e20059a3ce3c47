#include "tensor/fixed.h"

#include <string.h>

#include "target/target.h"
#include "tensor/convert.h"
#include "tensor/copy.h"
#include "threads/threads.h"

/* Pickles hold this name. Another order in memory needs a new version. */
#define PREFIX "int16v1_"

char *fixed_take_rows(scratch_area *scratch, int64_t rows, int64_t terms) {
    area_take(scratch, 1, CACHE_LINE); /* ends with the first row's scale */
    return area_take(scratch, rows, fixed_pitch(terms));
}

fixed_layout fixed_layout_of(const char *format) {
    if (!format || strncmp(format, PREFIX, strlen(PREFIX)) != 0) return (fixed_layout){0};
    format += strlen(PREFIX);
    int lanes = *format == '8' ? 8 : strncmp(format, "16", 2) == 0 ? 16 : 0;
    format += lanes / 8; /* its digits */
    if (!lanes || strlen(format) != 2) return (fixed_layout){0};
    return (fixed_layout){lanes, format[0] - 'a', format[1] - 'a'};
}

void fixed_format(fixed_layout layout, text *out) {
    text_add(out, PREFIX "%d%c%c", layout.lanes, 'a' + layout.column_axis, 'a' + layout.depth_axis);
}

static int first_tap_axis(fixed_layout layout) {
    return (int)max64(layout.column_axis, layout.depth_axis) + 1;
}

static int64_t terms_of(const drupe_md *md, fixed_layout layout) {
    int64_t terms = md->dims[layout.depth_axis];
    for (int axis = first_tap_axis(layout); axis < md->ndims; axis++) terms *= md->dims[axis];
    return terms;
}

drupe_status fixed_lay_out(drupe_md *md, const char *name, fixed_layout layout) {
    int column = layout.column_axis, depth = layout.depth_axis;
    REQUIRE(column != depth && min64(column, depth) >= 0 && max64(column, depth) < md->ndims,
            "%s: an int16 format ends with the letters of two of its %d axes", name, md->ndims);
    REQUIRE(md->dtype == DRUPE_F32 && md_element_count(md),
            "%s: the int16 formats are for f32 weights that are not empty", name);
    int64_t terms = terms_of(md, layout), padded = round_up(md->dims[column], layout.lanes);
    REQUIRE(terms <= FIXED_MAX_TERMS, "%s: an int16 sum may have at most 2^20 terms", name);
    int64_t matrices = md_element_count(md) / terms / md->dims[column];
    int64_t size = matrices * padded / layout.lanes * fixed_vector_bytes(layout.lanes, terms);
    REQUIRE(size <= MAX_BYTES, "%s is too large: a tensor may take at most 2^46 bytes", name);
    md->kind = MD_FIXED;
    md->fixed = layout;
    md->padded_dims[column] = padded;
    md->size = size;
    /* Only the matrices have strides, by which a batch of products moves. */
    int64_t stride = size / matrices / ELEMENT;
    for (int axis = first_tap_axis(layout) - 1; axis >= 0; axis--)
        if (axis != column && axis != depth) md->strides[axis] = stride, stride *= md->dims[axis];
    return DRUPE_OK;
}

fixed_packer fixed_packer_open(scratch_area *scratch, int lanes, int64_t terms) {
    fixed_packer packer = {lanes, terms, .pitch = round_up(terms, LINE) | LINE};
    packer.columns = area_take(scratch, lanes, packer.pitch * ELEMENT);
    packer.rounded = fixed_take_rows(scratch, lanes, terms);
    return packer;
}

/* A scale and a pair of terms are both 32 bits, so transposing the rounded rows gives the
 * vector. */
void fixed_pack_vector(const fixed_packer *packer, int64_t count, void *to) {
    const backend *kernels = this_target()->backend;
    int64_t lanes = packer->lanes, terms = packer->terms, pitch = fixed_pitch(terms), rows[LINE];
    for (int64_t l = 0; l < count; l++) rows[l] = l * packer->pitch * ELEMENT;
    kernels->fixed_round(&(fixed_round_args){packer->columns, rows, &(int64_t){0}, packer->rounded,
                                             count, 1, terms, pitch});
    char *words = packer->rounded - ELEMENT;
    memset(words + count * pitch, 0, (lanes - count) * pitch);
    convert_matrix(&(copier){kernels, .from = DRUPE_I32, .to = DRUPE_I32},
                   (loop){lanes, pitch, ELEMENT},
                   (loop){1 + div_up(terms, 2), ELEMENT, lanes * ELEMENT}, words, to);
}

typedef struct {
    const drupe_md *from, *to;
    const void *weights;
    char *data, *scratch;
    int64_t terms, vectors, scratch_each;
} fill_job;

/* Copies the columns of vector `index` to the packer, and returns how many there are. */
static int64_t gather_columns(const fill_job *job, int64_t index, const fixed_packer *packer) {
    const drupe_md *from = job->from;
    fixed_layout layout = job->to->fixed;
    int column = layout.column_axis, depth = layout.depth_axis;
    int64_t origin[DRUPE_MAX_DIMS] = {0}, extent[DRUPE_MAX_DIMS];
    drupe_md rows = {.dtype = DRUPE_F32, .ndims = from->ndims};
    int64_t across = job->to->padded_dims[column] / layout.lanes;
    int64_t matrix = index / across, stride = from->dims[depth];
    for (int axis = from->ndims - 1; axis >= 0; axis--) {
        extent[axis] = from->dims[axis];
        if (axis >= first_tap_axis(layout)) rows.strides[axis] = stride, stride *= extent[axis];
        else if (axis != column && axis != depth)
            origin[axis] = matrix % extent[axis], matrix /= extent[axis], extent[axis] = 1;
    }
    origin[column] = index % across * layout.lanes;
    extent[column] = min64(layout.lanes, extent[column] - origin[column]);
    rows.strides[column] = packer->pitch, rows.strides[depth] = 1;
    copy_box(this_target()->backend, extent, from, job->weights, origin, &rows, packer->columns,
             NULL);
    return extent[column];
}

static void fill_vectors(void *context, const worker *me) {
    const fill_job *job = context;
    int lanes = job->to->fixed.lanes;
    scratch_area scratch = {job->scratch + me->index * job->scratch_each, 0};
    fixed_packer packer = fixed_packer_open(&scratch, lanes, job->terms);
    range mine = balance211(job->vectors, me->count, me->index);
    for (int64_t v = mine.begin; v < mine.end; v++)
        fixed_pack_vector(&packer, gather_columns(job, v, &packer),
                          job->data + v * fixed_vector_bytes(lanes, job->terms));
}

drupe_status fixed_fill(const drupe_md *from, const void *weights, const drupe_md *to, void *data) {
    int64_t terms = terms_of(to, to->fixed);
    int64_t vectors = to->size / fixed_vector_bytes(to->fixed.lanes, terms);
    int threads = (int)min64(threads_for((double)to->size / 2), vectors);
    scratch_area counter = {0};
    fixed_packer_open(&counter, to->fixed.lanes, terms);
    void *scratch;
    TRY(scratch_take(threads * counter.used, &scratch));
    parallel(threads, fill_vectors,
             &(fill_job){from, to, weights, data, scratch, terms, vectors, counter.used});
    return DRUPE_OK;
}
