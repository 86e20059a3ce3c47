// The small operators. `layout` names one for images, or is "plain" for row-major tensors.
#include "peer.hpp"

namespace {

struct shape {
    int count;
    int64_t sizes[5];
};

dims sizes_of(const shape &s) { return {s.sizes, s.sizes + s.count}; }

desc tensor(const shape &s, const std::string &layout) {
    const tag plain[] = {tag::a, tag::ab, tag::abc, tag::abcd, tag::abcde};
    return f32(sizes_of(s), layout == "plain" ? plain[s.count - 1] : src_tag(layout, s.count - 2));
}

algorithm named(const std::string &name) {
    using a = algorithm;
    static const std::unordered_map<std::string, a> known = {
        {"relu", a::eltwise_relu},         {"tanh", a::eltwise_tanh},
        {"exp", a::eltwise_exp},           {"logistic", a::eltwise_logistic},
        {"swish", a::eltwise_swish},       {"hardswish", a::eltwise_hardswish},
        {"gelu_erf", a::eltwise_gelu_erf}, {"gelu_tanh", a::eltwise_gelu_tanh},
        {"add", a::binary_add},            {"mul", a::binary_mul},
        {"sum", a::reduction_sum},         {"mean", a::reduction_mean},
        {"max", a::reduction_max},         {"l2", a::reduction_norm_lp_sum},
    };
    return known.at(name);
}

const work::bindings ONE_TO_ONE = {{DNNL_ARG_SRC, "src"}, {DNNL_ARG_DST, "dst"}};
const prop_kind INFERENCE = prop_kind::forward_inference;

}  // namespace

extern "C" {

work *peer_pooling(allocator allocate, const char *layout, shape src, shape dst, int average,
                   shape kernel, int64_t stride, int64_t padding) {
    return make(allocate, [&](work &w) {
        dims strides(kernel.count, stride), dense(kernel.count, 0), pads(kernel.count, padding);
        auto kind = average ? algorithm::pooling_avg_exclude_padding : algorithm::pooling_max;
        w.add(pooling_forward::primitive_desc(cpu, INFERENCE, kind, tensor(src, layout),
                                              tensor(dst, layout), strides, sizes_of(kernel), dense,
                                              pads, pads, attributes()),
              ONE_TO_ONE);
    });
}

work *peer_reduction(allocator allocate, const char *layout, shape src, shape dst,
                     const char *kind) {
    return make(allocate, [&](work &w) {
        float p = named(kind) == algorithm::reduction_norm_lp_sum ? 2 : 0;
        w.add(reduction::primitive_desc(cpu, named(kind), tensor(src, layout), tensor(dst, layout),
                                        p, 0, attributes()),
              ONE_TO_ONE);
    });
}

work *peer_softmax(allocator allocate, const char *layout, shape src, int axis, int log) {
    return make(allocate, [&](work &w) {
        auto kind = log ? algorithm::softmax_log : algorithm::softmax_accurate;
        desc md = tensor(src, layout);
        w.add(softmax_forward::primitive_desc(cpu, INFERENCE, kind, md, md, axis, attributes()),
              ONE_TO_ONE);
    });
}

// With no groups, a layer norm.
work *peer_normalization(allocator allocate, const char *layout, shape src, int64_t groups) {
    return make(allocate, [&](work &w) {
        auto flags = normalization_flags::use_scale | normalization_flags::use_shift;
        work::bindings names = ONE_TO_ONE;
        names.insert(names.end(), {{DNNL_ARG_SCALE, "scale"}, {DNNL_ARG_SHIFT, "bias"}});
        for (auto name : {"scale", "bias"})
            w.declare(name, f32({src.sizes[groups ? 1 : src.count - 1]}, tag::a));
        desc md = tensor(src, layout);
        if (groups)
            w.add(group_normalization_forward::primitive_desc(cpu, INFERENCE, md, md, groups, 1e-5f,
                                                              flags, attributes()),
                  names);
        else
            w.add(layer_normalization_forward::primitive_desc(cpu, INFERENCE, md, md, 1e-5f, flags,
                                                              attributes()),
                  names);
    });
}

work *peer_resize(allocator allocate, const char *layout, shape src, shape dst, int linear) {
    return make(allocate, [&](work &w) {
        auto kind = linear ? algorithm::resampling_linear : algorithm::resampling_nearest;
        w.add(resampling_forward::primitive_desc(cpu, INFERENCE, kind, tensor(src, layout),
                                                 tensor(dst, layout), attributes()),
              ONE_TO_ONE);
    });
}

// A binary step with `other`, then an eltwise one. Either may be "".
work *peer_elementwise(allocator allocate, const char *layout, shape src, const char *first,
                       shape other, const char *then, float alpha, float beta) {
    return make(allocate, [&](work &w) {
        desc md = tensor(src, layout);
        if (!*first)
            return w.add(eltwise_forward::primitive_desc(cpu, INFERENCE, named(then), md, md, alpha,
                                                         beta, attributes()),
                         ONE_TO_ONE);
        post_ops ops;
        if (*then) ops.append_eltwise(named(then), alpha, beta);
        w.add(binary::primitive_desc(cpu, named(first), md, tensor(other, layout), md,
                                     attributes(ops)),
              {{DNNL_ARG_SRC_0, "src"}, {DNNL_ARG_SRC_1, "src1"}, {DNNL_ARG_DST, "dst"}});
    });
}

}  // extern "C"
