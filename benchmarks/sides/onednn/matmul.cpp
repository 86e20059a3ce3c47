// A batch of matrix products with a bias.
#include "peer.hpp"

extern "C" {

// The weights are packed as oneDNN likes them, or else row-major or transposed.
work *peer_matmul(allocator allocate, int64_t batch, int64_t m, int64_t k, int64_t n, int layout) {
    const tag layouts[] = {tag::any, tag::abc, tag::acb};
    return make(allocate, [&](work &w) {
        matmul::primitive_desc product(cpu, f32({batch, m, k}, tag::abc),
                                       f32({batch, k, n}, layouts[layout]), f32({1, 1, n}, tag::abc),
                                       f32({batch, m, n}, tag::abc), attributes());
        w.add(product, {{DNNL_ARG_SRC, "src"},
                        {DNNL_ARG_WEIGHTS, "weights"},
                        {DNNL_ARG_BIAS, "bias"},
                        {DNNL_ARG_DST, "dst"}});
    });
}

}  // extern "C"
