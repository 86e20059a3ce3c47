// Convolutions and matrix products in 8 and 16 bits, with a bias and a ReLU.
#include "peer.hpp"

namespace {

// With 8 bits, each output channel has a scale.
primitive_attr layer_attributes(work &w, const char *type, int channel_bits, int64_t channels) {
    primitive_attr attr = attributes(relu());
    if (data_type(type) != memory::data_type::s8) return attr;
    attr.set_scales_mask(DNNL_ARG_WEIGHTS, channel_bits);
    w.declare("scale", f32({channels}, tag::a));
    return attr;
}

void add_layer(work &w, const primitive_desc &layer) {
    w.add(layer, {{DNNL_ARG_SRC, "src"},
                  {DNNL_ARG_WEIGHTS, "weights"},
                  {DNNL_ARG_BIAS, "bias"},
                  {DNNL_ARG_DST, "dst"}});
    if (memory scale = w.master("scale"))
        w.steps.back().second.push_back({DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, scale.get()});
}

}  // namespace

extern "C" {

// A 2D convolution. `steps` holds the stride, the dilation and the two paddings, for each axis.
work *peer_narrow_conv(allocator allocate, const char *type, const char *weights_type,
                       const int64_t *src, const int64_t *weights, int grouped, const int64_t *dst,
                       const int64_t *steps, const char *layout) {
    return make(allocate, [&](work &w) {
        add_layer(w, convolution_forward::primitive_desc(
                         cpu, prop_kind::forward_inference, algorithm::convolution_direct,
                         {dims(src, src + 4), data_type(type), src_tag(layout, 2)},
                         {dims(weights, weights + 4 + grouped), data_type(weights_type), tag::any},
                         f32({dst[1]}, tag::a),
                         {dims(dst, dst + 4), data_type(type), dst_tag(layout, 2)},
                         dims(steps, steps + 2), {steps[2] - 1, steps[3] - 1},
                         dims(steps + 4, steps + 6), dims(steps + 6, steps + 8),
                         layer_attributes(w, weights_type, grouped ? 3 : 1, dst[1])));
    });
}

// The weights are packed as oneDNN likes them, or else row-major or transposed.
work *peer_narrow_matmul(allocator allocate, const char *type, const char *weights_type, int64_t m,
                         int64_t k, int64_t n, int layout) {
    const tag layouts[] = {tag::any, tag::ab, tag::ba};
    return make(allocate, [&](work &w) {
        add_layer(w, matmul::primitive_desc(cpu, {{m, k}, data_type(type), tag::ab},
                                            {{k, n}, data_type(weights_type), layouts[layout]},
                                            f32({1, n}, tag::ab), {{m, n}, data_type(type), tag::ab},
                                            layer_attributes(w, weights_type, 2, n)));
    });
}

}  // extern "C"
