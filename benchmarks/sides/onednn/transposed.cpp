// Transposed convolution, which oneDNN calls deconvolution.
#include "peer.hpp"

// The weights' dims are oneDNN's, with the output channels first. `after` is less output padding.
extern "C" work *peer_transposed(allocator allocate, int axes, int grouped, const int64_t *src,
                                 const int64_t *weights, const int64_t *dst, const int64_t *stride,
                                 const int64_t *gaps, const int64_t *before, const int64_t *after,
                                 const char *layouts) {
    auto take = [&](const int64_t *values, int more = 0) { return dims(values, values + axes + more); };
    return make(allocate, [&](work &w) {
        deconvolution_forward::primitive_desc forward(
            cpu, prop_kind::forward_inference, algorithm::deconvolution_direct,
            f32(take(src, 2), src_tag(layouts, axes)), f32(take(weights, 2 + grouped)),
            f32({dst[1]}, tag::a), f32(take(dst, 2), dst_tag(layouts, axes)), take(stride),
            take(gaps), take(before), take(after), attributes());
        w.add(forward, {{DNNL_ARG_SRC, "src"},
                        {DNNL_ARG_WEIGHTS, "weights"},
                        {DNNL_ARG_BIAS, "bias"},
                        {DNNL_ARG_DST, "dst"}});
    });
}
