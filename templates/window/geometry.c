#include "window/geometry.h"

bool axis_is_pointwise(const conv_axis *axis) {
    return axis->taps == 1 && axis->stride == 1 && axis->pad == 0 && axis->in == axis->out;
}

int64_t axis_span(const conv_axis *axis, int64_t outs) {
    int64_t reach = (axis->taps - 1) * axis->dilation;
    int64_t span =
        axis->transposed ? (outs - 1 + reach) / axis->stride : (outs - 1) * axis->stride + reach;
    return min64(axis->in, span + 1);
}

int64_t inputs_seen(const conv_axis *axis, int64_t outs) {
    return min64(axis_span(axis, outs), axis->taps * outs);
}

int64_t output_pixels(const conv_axis *axes) {
    return axes[0].out * axes[1].out * axes[2].out * axes[3].out;
}

int64_t kernel_taps(const conv_axis *axes) {
    return axes[0].taps * axes[1].taps * axes[2].taps * axes[3].taps;
}

pixel_box first_box(const conv_axis *axes, range pixels, int64_t most) {
    pixel_box box = {.pixels = 1};
    int64_t rest = pixels.begin, left = pixels.end - pixels.begin;
    bool grows = true;
    for (int j = LAST_AXIS; j >= 0; j--) {
        box.begin[j] = rest % axes[j].out;
        rest /= axes[j].out;
        box.size[j] = 1;
        if (!grows) continue;
        int64_t count = min64(axes[j].out - box.begin[j], left / box.pixels);
        box.size[j] = even_piece(count, most / box.pixels);
        if (j == LAST_AXIS && round_up(box.size[j], WHOLE_TILES) <= min64(count, most))
            box.size[j] = round_up(box.size[j], WHOLE_TILES);
        box.pixels *= box.size[j];
        grows = box.size[j] == axes[j].out;
    }
    return box;
}

pixel_box inputs_of(const conv_axis *axes, const pixel_box *outputs) {
    pixel_box box = {.pixels = 1};
    for (int j = 0; j < PIXEL_AXES; j++) {
        const conv_axis *axis = &axes[j];
        int64_t first = outputs->begin[j], last = first + outputs->size[j] - 1;
        int64_t reach = (axis->taps - 1) * axis->dilation, begin, end;
        if (axis->transposed) {
            begin = div_up(max64(first + axis->pad - reach, 0), axis->stride);
            end = (last + axis->pad) / axis->stride + 1;
        } else {
            begin = first * axis->stride - axis->pad;
            end = last * axis->stride - axis->pad + reach + 1;
        }
        box.begin[j] = clamp64(begin, 0, axis->in);
        box.size[j] = clamp64(end, box.begin[j], axis->in) - box.begin[j];
        box.pixels *= box.size[j];
    }
    return box;
}

pixel_box largest_box(const conv_axis *axes, int64_t most) {
    pixel_box box = {.pixels = 1};
    for (int j = LAST_AXIS; j >= 0; j--) {
        box.size[j] = clamp64(most / box.pixels, 1, max64(axes[j].out, 1));
        box.pixels *= box.size[j];
    }
    return box;
}

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

/* A transposed stride deals the outputs into that many phases, each with taps of its own. */
static int64_t phase_count(const conv_axis *axis, int64_t outs) {
    return axis->transposed ? min64(axis->stride, outs) : 1;
}

segment phase_from(const conv_axis *axis, int64_t out, int64_t end) {
    if (!axis->transposed)
        return (segment){.outs = end - out,
                         .out = out,
                         .out_step = 1,
                         .taps = axis->taps,
                         .tap = 0,
                         .tap_step = 1,
                         .in = out * axis->stride - axis->pad,
                         .in_per_out = axis->stride,
                         .in_per_tap = axis->dilation};

    /* Taps are taken from the last, so that inputs ascend. */
    int64_t common = gcd(axis->stride, axis->dilation), period = axis->stride / common;
    segment phase = {.outs = div_up(end - out, axis->stride),
                     .out = out,
                     .out_step = axis->stride,
                     .tap_step = -period,
                     .in_per_out = 1,
                     .in_per_tap = axis->dilation / common};
    for (int64_t tap = axis->taps - 1; tap >= max64(0, axis->taps - period); tap--) {
        int64_t position = out + axis->pad - tap * axis->dilation;
        if (position % axis->stride) continue;
        phase.taps = tap / period + 1;
        phase.tap = tap;
        phase.in = position / axis->stride;
        break;
    }
    return phase;
}

/* The n below `count` for which first + n * step is one of `size` inputs. */
static range inside(int64_t first, int64_t step, int64_t count, int64_t size) {
    if (first >= 0 && first + (count - 1) * step < size) return (range){0, count};
    range valid = {first < 0 ? div_up(-first, step) : 0,
                   first < size ? min64(count, div_up(size - first, step)) : 0};
    return valid.begin < valid.end ? valid : (range){0, 0};
}

/* Steps that are never taken become 0: they may be too large to multiply by a stride. */
static segment narrow(const segment *phase, range outs, range taps) {
    segment part = {.outs = outs.end - outs.begin,
                    .taps = taps.end - taps.begin,
                    .out = phase->out + outs.begin * phase->out_step};
    if (part.outs > 1) part.out_step = phase->out_step;
    if (part.taps == 0) return part;
    part.tap = phase->tap + taps.begin * phase->tap_step;
    part.in = phase->in + outs.begin * phase->in_per_out + taps.begin * phase->in_per_tap;
    if (part.outs > 1) part.in_per_out = phase->in_per_out;
    if (part.taps > 1) part.tap_step = phase->tap_step, part.in_per_tap = phase->in_per_tap;
    return part;
}

static range taps_of_output(const segment *phase, int64_t n, int64_t size) {
    return inside(phase->in + n * phase->in_per_out, phase->in_per_tap, phase->taps, size);
}

static range outputs_of_tap(const segment *phase, int64_t u, int64_t size) {
    return inside(phase->in + u * phase->in_per_tap, phase->in_per_out, phase->outs, size);
}

static segment *cut_by_output(const segment *phase, int64_t size, segment *next) {
    for (int64_t n = 0, end; n < phase->outs; n = end) {
        range taps = taps_of_output(phase, n, size);
        end = n + 1;
        if (phase->taps == 0) {
            end = phase->outs;
        } else if (taps.end - taps.begin == phase->taps) {
            end = outputs_of_tap(phase, phase->taps - 1, size).end; /* the whole interior */
        } else {
            for (; end < phase->outs; end++) {
                range other = taps_of_output(phase, end, size);
                if (other.begin != taps.begin || other.end != taps.end) break;
            }
        }
        *next++ = narrow(phase, (range){n, end}, taps);
    }
    return next;
}

static segment *cut_by_tap(const segment *phase, int64_t size, segment *next) {
    for (int64_t u = 0; u < phase->taps; u++) {
        range outs = outputs_of_tap(phase, u, size);
        if (outs.end > outs.begin) *next++ = narrow(phase, outs, (range){u, u + 1});
    }
    return next;
}

/* How many outputs, at the two ends, may see padding through some tap. */
static int64_t edge_outputs(const conv_axis *axis) {
    int64_t reach = (axis->taps - 1) * axis->dilation;
    if (axis->transposed)
        return max64(reach - axis->pad, 0) +
               max64(axis->out - 1 + axis->pad - (axis->in - 1) * axis->stride, 0);
    int64_t after = (axis->out - 1) * axis->stride + reach + 1 - axis->pad - axis->in;
    return div_up(axis->pad, axis->stride) + div_up(max64(after, 0), axis->stride);
}

static int64_t most_along(const conv_axis *axis, int64_t outs, cut_style style) {
    if (style == CUT_BY_TAP) return axis->taps;
    if (axis_is_pointwise(axis)) return 1;
    /* A segment ends where a tap enters or leaves the input. */
    return min64(outs, phase_count(axis, outs) + min64(2 * axis->taps, edge_outputs(axis)));
}

int64_t most_segments(const conv_axis *axes, const pixel_box *box, cut_style style) {
    int64_t sum = 0;
    for (int j = 0; j < PIXEL_AXES; j++) sum += most_along(&axes[j], box->size[j], style);
    return sum;
}

int64_t most_pieces(const conv_axis *axes, const pixel_box *box, cut_style style) {
    int64_t product = 1;
    for (int j = 0; j < PIXEL_AXES; j++) product *= most_along(&axes[j], box->size[j], style);
    return product;
}

int64_t pixels_within_tables(const conv_axis *axes, int64_t most, int64_t rows_per_tap) {
    enum { MOST_ROWS = 1 << 20, FEW_PIECES = 8 };
    int64_t most_fitting = MOST_ROWS / kernel_taps(axes) / rows_per_tap;
    for (; most > 1; most /= 2) {
        pixel_box box = largest_box(axes, most);
        if (most_pieces(axes, &box, CUT_BY_OUTPUT) <= max64(most_fitting, FEW_PIECES)) break;
    }
    return most;
}

box_cut cut_box(const conv_axis *axes, const pixel_box *box, cut_style style, segment *room) {
    box_cut cut = {.pieces = 1};
    for (int j = 0; j < PIXEL_AXES; j++) {
        cut.segments[j] = room;
        for (int64_t p = 0; p < phase_count(&axes[j], box->size[j]); p++) {
            segment phase = phase_from(&axes[j], box->begin[j] + p, box->begin[j] + box->size[j]);
            room = (style == CUT_BY_TAP ? cut_by_tap : cut_by_output)(&phase, axes[j].in, room);
        }
        cut.counts[j] = room - cut.segments[j];
        cut.pieces *= cut.counts[j];
    }
    return cut;
}

piece piece_at(const box_cut *cut, int64_t index) {
    piece part = {.pixels = 1, .taps = 1};
    for (int j = LAST_AXIS; j >= 0; j--) {
        part.along[j] = cut->segments[j];
        if (cut->counts[j] > 1) {
            part.along[j] += index % cut->counts[j];
            index /= cut->counts[j];
        }
        part.pixels *= part.along[j]->outs;
        part.taps *= part.along[j]->taps;
    }
    return part;
}

bool same_shape(const lattice *a, const lattice *b) {
    for (int j = 0; j < PIXEL_AXES; j++)
        if (a->count[j] != b->count[j] || a->step[j] != b->step[j]) return false;
    return true;
}

int64_t list_points(const lattice *points, int64_t shift, int64_t *out, int spacing) {
    typedef int64_t two __attribute__((vector_size(16), aligned(8), may_alias));
    const lattice p = *points;
    for (int64_t n = 0; n < p.count[0]; n++)
        for (int64_t d = 0; d < p.count[1]; d++)
            for (int64_t h = 0; h < p.count[2]; h++) {
                int64_t point = p.first + shift + n * p.step[0] + d * p.step[1] + h * p.step[2];
                int64_t left = p.count[3], step = p.step[3];
                for (two pair = {point, point + step}; spacing == 1 && left >= 4; left -= 4) {
                    *(two *)out = pair, *(two *)(out + 2) = pair + 2 * step;
                    pair += 4 * step, point += 4 * step, out += 4;
                }
                for (; left > 0; left--, point += step, out += spacing) *out = point;
            }
    return p.count[0] * p.count[1] * p.count[2] * p.count[3];
}
