// Convolution: forward, a training step, and a 1x1 with a depthwise after it.
#include "peer.hpp"

struct conv_shape {
    int64_t axes, groups, src[5], weights[6], dst[5];
    int64_t stride[3], dilation[3], before[3], after[3];
};

namespace {

struct conv {
    desc src, weights, bias, dst;
    dims stride, dilation, before, after;

    conv(const conv_shape &s, const std::string &layouts)
        : src(f32(dims(s.src, s.src + 2 + s.axes), src_tag(layouts, s.axes))),
          weights(f32(dims(s.weights, s.weights + 2 + s.axes + (s.groups > 1)))),
          bias(f32({s.dst[1]}, tag::a)),
          dst(f32(dims(s.dst, s.dst + 2 + s.axes), dst_tag(layouts, s.axes))),
          stride(s.stride, s.stride + s.axes),
          dilation(s.dilation, s.dilation + s.axes),
          before(s.before, s.before + s.axes),
          after(s.after, s.after + s.axes) {
        for (auto &d : dilation) d -= 1;  // oneDNN counts the gap
    }

    convolution_forward::primitive_desc forward(
        const post_ops &ops = {}, prop_kind kind = prop_kind::forward_inference,
        algorithm method = algorithm::convolution_direct) const {
        return {cpu, kind, method, src, weights, bias, dst, stride, dilation, before, after,
                attributes(ops)};
    }
};

work::bindings conv_names(const std::string &src, const std::string &prefix,
                          const std::string &dst) {
    return {{DNNL_ARG_SRC, src},
            {DNNL_ARG_WEIGHTS, prefix + "weights"},
            {DNNL_ARG_BIAS, prefix + "bias"},
            {DNNL_ARG_DST, dst}};
}

void conv_training(work &w, conv c) {
    const auto direct = algorithm::convolution_direct;
    auto forward = c.forward({}, prop_kind::forward_training);
    c.src = forward.src_desc(), c.dst = forward.dst_desc();
    convolution_backward_data::primitive_desc data(cpu, direct, c.src, c.weights, c.dst, c.stride,
                                                   c.dilation, c.before, c.after, forward,
                                                   attributes());
    convolution_backward_weights::primitive_desc gradient(cpu, direct, c.src, c.weights, c.bias,
                                                          c.dst, c.stride, c.dilation, c.before,
                                                          c.after, forward, attributes());
    // With the master copy in the gradient's layout, each other layout costs one reorder.
    w.declare("weights", gradient.diff_weights_desc());
    w.add(forward, conv_names("src", "", "dst"));
    w.add(data, {{DNNL_ARG_DIFF_DST, "diff_dst"},
                 {DNNL_ARG_WEIGHTS, "weights"},
                 {DNNL_ARG_DIFF_SRC, "diff_src"}});
    w.add(gradient, {{DNNL_ARG_SRC, "src"},
                     {DNNL_ARG_DIFF_DST, "diff_dst"},
                     {DNNL_ARG_DIFF_WEIGHTS, "diff_weights"},
                     {DNNL_ARG_DIFF_BIAS, "diff_bias"}});
}

void conv_pair(work &w, const conv &first, conv second, bool fused) {
    if (!fused) {
        auto pointwise = first.forward(relu());
        second.src = pointwise.dst_desc();
        w.add(pointwise, conv_names("src", "", "middle"));
        w.add(second.forward(relu()), conv_names("middle", "depthwise_", "dst"));
        return;
    }
    const auto type = memory::data_type::f32;
    post_ops ops = relu();
    ops.append_dw(type, type, type, second.weights.get_dims().back(), second.stride[0],
                  second.before[0]);
    ops.append_eltwise(algorithm::eltwise_relu, 0, 0);
    auto names = conv_names("src", "", "dst");
    names.push_back({DNNL_ARG_ATTR_POST_OP_DW | DNNL_ARG_WEIGHTS, "depthwise_weights"});
    names.push_back({DNNL_ARG_ATTR_POST_OP_DW | DNNL_ARG_BIAS, "depthwise_bias"});
    w.add(first.forward(ops), names);
    // One implementation for channels-first tensors accepts the post-op, and then ignores it.
    if (!w.master("depthwise_weights")) throw std::invalid_argument("the depthwise is left out");
}

}  // namespace

extern "C" {

work *peer_conv(allocator allocate, const conv_shape *shape, const char *layout, int automatic) {
    auto method = automatic ? algorithm::convolution_auto : algorithm::convolution_direct;
    return make(allocate, [&](work &w) {
        w.add(conv(*shape, layout).forward({}, prop_kind::forward_inference, method),
              conv_names("src", "", "dst"));
    });
}

work *peer_conv_training(allocator allocate, const conv_shape *shape, const char *layout) {
    return make(allocate, [&](work &w) { conv_training(w, conv(*shape, layout)); });
}

// A 1x1 convolution, ReLU, a depthwise convolution and ReLU.
work *peer_conv_pair(allocator allocate, const conv_shape *first, const conv_shape *second,
                     const char *layout, int fused) {
    return make(allocate, [&](work &w) {
        conv_pair(w, conv(*first, layout), conv(*second, layout), fused);
    });
}

// Creates a primitive and drops it.
int peer_conv_create(const conv_shape *shape, const char *layout) {
    return guarded([&] { return convolution_forward(conv(*shape, layout).forward()) ? 1 : 0; });
}

}  // extern "C"
