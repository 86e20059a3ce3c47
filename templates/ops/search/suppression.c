/* Non-maximum suppression. Each class of each image is an item, which writes its own rows of dst.
 * The rows that were used are then moved together. */
#include <inttypes.h>
#include <math.h>

#include "base/quads.h"
#include "ops/search/ranking.h"
#include "ops/search/search.h"

enum { BOXES, SCORES, DST };

typedef struct {
    drupe_primitive base;
    drupe_suppression_options options; /* max_per_class is at most the count of boxes */
    workload load;
} suppression;

typedef struct {
    const suppression *self;
    void *const *data;
    drupe_suppression_options limits; /* of this call */
    int64_t *counts;                  /* of each item */
} job;

typedef struct {
    float low[2], high[2];
} box;

/* Four boxes that have been chosen. An unused lane holds NaNs, and so intersects no box. */
typedef struct {
    quad low[2], high[2];
} four_boxes;

static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }
static inline float area(box b) { return (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]); }

static box box_at(const float *at, int64_t step, bool centered) {
    box b;
    for (int axis = 0; axis < 2; axis++) {
        float first = at[axis * step], second = at[(axis + 2) * step];
        b.low[axis] = centered ? first - second / 2 : first < second ? first : second;
        b.high[axis] = centered ? first + second / 2 : first < second ? second : first;
    }
    return b;
}

static bool is_suppressed(box b, const four_boxes *chosen, int64_t count, float threshold) {
    for (const four_boxes *four = chosen; four < chosen + div_up(count, QUAD); four++) {
        int_quad meets = (four->low[0] < b.high[0]) & (four->high[0] > b.low[0]) &
                         (four->low[1] < b.high[1]) & (four->high[1] > b.low[1]);
        if (!any_lane(meets)) continue;
        quad sides[2];
        for (int axis = 0; axis < 2; axis++)
            for (int i = 0; i < QUAD; i++)
                sides[axis][i] = lesser(four->high[axis][i], b.high[axis]) -
                                 greater(four->low[axis][i], b.low[axis]);
        quad areas = (four->high[0] - four->low[0]) * (four->high[1] - four->low[1]);
        quad common = sides[0] * sides[1], overlap = common / (areas + area(b) - common);
        if (any_lane(meets & (sides[0] > 0) & (sides[1] > 0) & (overlap > threshold))) return true;
    }
    return false;
}

/* Lists the boxes whose scores pass, in no order yet. A NaN's key makes it the last. */
static int64_t find_candidates(const drupe_suppression_options *limits, const float *scores,
                               int64_t step, int64_t length, ranked *list) {
    const bool takes_all = !limits->has_score_threshold;
    const float least = limits->score_threshold;
    int64_t count = 0;
    for (int64_t i = 0, end; i < length; i = end) {
        end = min64(i + 2 * QUAD, length);
        const quad *block = (const quad *)(scores + i);
        bool is_whole = !takes_all && step == 1 && end - i == 2 * QUAD;
        if (is_whole && !any_lane((block[0] > least) | (block[1] > least))) continue;
        for (int64_t k = i; k < end; k++) {
            float score = scores[k * step];
            list[count] = (ranked){isnan(score) ? UINT32_MAX : ~key_of_f32(scores + k * step), k};
            count += takes_all | (score > least);
        }
    }
    return count;
}

static void choose_boxes(const void *context, range items, void *scratch) {
    const job *all = context;
    const primitive_arg *args = all->self->base.args;
    const drupe_md *boxes = &args[BOXES].md, *scores = &args[SCORES].md;
    const int64_t *to_strides = args[DST].md.strides, length = boxes->dims[1];
    ranked *list = scratch;
    four_boxes *chosen = (four_boxes *)(list + 2 * length);
    for (int64_t item = items.begin; item < items.end; item++) {
        const int64_t image = item / scores->dims[1], class = item % scores->dims[1];
        const float *corners = (const float *)all->data[DRUPE_ARG_SRC] + image * boxes->strides[0];
        const float *line = (const float *)all->data[DRUPE_ARG_SRC1] + image * scores->strides[0] +
                            class * scores->strides[1];
        int64_t *row = (int64_t *)all->data[DRUPE_ARG_DST] +
                       item * all->self->options.max_per_class * to_strides[0];
        int64_t listed = find_candidates(&all->limits, line, scores->strides[2], length, list);
        int64_t count = 0;
        sort_ranked(list, list + length, listed);
        for (int64_t i = 0; i < listed && count < all->limits.max_per_class; i++) {
            box b = box_at(corners + list[i].index * boxes->strides[1], boxes->strides[2],
                           all->limits.centered);
            if (is_suppressed(b, chosen, count, all->limits.iou_threshold)) continue;
            four_boxes *four = chosen + count / QUAD;
            if (count % QUAD == 0) *four = (four_boxes){.low = {{NAN, NAN, NAN, NAN}}};
            for (int axis = 0; axis < 2; axis++) {
                four->low[axis][count % QUAD] = b.low[axis];
                four->high[axis][count % QUAD] = b.high[axis];
            }
            row[0] = image, row[to_strides[1]] = class, row[2 * to_strides[1]] = list[i].index;
            row += to_strides[0], count++;
        }
        all->counts[item] = count;
    }
}

static drupe_status check_threshold(float iou) {
    REQUIRE(0 <= iou && iou <= 1, "iou_threshold is %g, but must be from 0 to 1", iou);
    return DRUPE_OK;
}

static drupe_status run(const drupe_primitive *base, void *const *data) {
    const suppression *self = (const suppression *)base;
    const int64_t room = self->options.max_per_class, *most = data[DRUPE_ARG_SRC2];
    const float *iou = data[DRUPE_ARG_SRC3], *score = data[DRUPE_ARG_SRC4];
    job all = {self, data, self->options, NULL};
    if (most) all.limits.max_per_class = min64(*most, room);
    if (iou) TRY(check_threshold(all.limits.iou_threshold = *iou));
    if (score) all.limits.has_score_threshold = true, all.limits.score_threshold = *score;

    int threads = workload_threads(&self->load);
    int64_t own = workload_scratch(&self->load, threads), total = 0;
    void *scratch;
    TRY(scratch_take(own + self->load.items * sizeof *all.counts, &scratch));
    all.counts = (int64_t *)((char *)scratch + own);
    workload_run(&self->load, threads, scratch, choose_boxes, &all);

    const int64_t *strides = base->args[DST].md.strides;
    int64_t *rows = data[DRUPE_ARG_DST];
    for (int64_t item = 0; item < self->load.items; item++)
        for (int64_t i = 0; i < all.counts[item]; i++, total++)
            for (int64_t at = 0; at < 3 * strides[1]; at += strides[1])
                rows[total * strides[0] + at] = rows[(item * room + i) * strides[0] + at];
    *(int64_t *)data[DRUPE_ARG_DST_COUNT] = total;
    return DRUPE_OK;
}

static void explain(const drupe_primitive *base, text *out) {
    workload_explain(&((const suppression *)base)->load, "classes of images", out);
}

static drupe_status add_limit(drupe_primitive *self, int id, drupe_dtype dtype) {
    drupe_md md;
    TRY(md_init(&md, "a limit", 1, (int64_t[]){1}, dtype, "a"));
    primitive_add_arg(self, id, ARG_INPUT | ARG_OPTIONAL, &md);
    return DRUPE_OK;
}

static drupe_status plan(suppression *self, const drupe_md *dst) {
    const int64_t *dims = self->base.args[SCORES].md.dims;
    int64_t room = self->options.max_per_class = clamp64(self->options.max_per_class, 0, dims[2]);
    int64_t items = room ? dims[0] * dims[1] : 0;
    self->load = (workload){items, 2.0 * items * dims[2],
                            2 * dims[2] * sizeof(ranked) + div_up(room, QUAD) * sizeof(four_boxes)};
    TRY(search_add_counted(&self->base, dst, items * room, 3));
    TRY(add_limit(&self->base, DRUPE_ARG_SRC2, DRUPE_I64));
    TRY(add_limit(&self->base, DRUPE_ARG_SRC3, DRUPE_F32));
    return add_limit(&self->base, DRUPE_ARG_SRC4, DRUPE_F32);
}

drupe_status drupe_suppression_create(drupe_primitive **out, const drupe_md *src,
                                      const drupe_md *dst,
                                      const drupe_suppression_options *options) {
    static const primitive_class class = {"suppression", run, operator_describe,
                                          EXPLAINER(explain)};
    CHECK_OPTIONS(out, options);
    TRY(check_threshold(options->iou_threshold));
    drupe_md boxes, scores;
    TRY(operator_f32_input(&boxes, src, "src", false));
    TRY(operator_f32_input(&scores, options->scores, "scores", false));
    REQUIRE(boxes.ndims == 3 && boxes.dims[2] == 4, "src must be (images, boxes, 4)");
    REQUIRE(scores.ndims == 3 && scores.dims[0] == boxes.dims[0] && scores.dims[2] == boxes.dims[1],
            "scores must be (%" PRId64 ", classes, %" PRId64 ")", boxes.dims[0], boxes.dims[1]);
    TRY(primitive_new(out, &class, sizeof(suppression), 7));
    primitive_add_arg(*out, DRUPE_ARG_SRC, ARG_INPUT, &boxes);
    primitive_add_arg(*out, DRUPE_ARG_SRC1, ARG_INPUT, &scores);
    ((suppression *)*out)->options = *options;
    return primitive_finish(out, plan((suppression *)*out, dst));
}
