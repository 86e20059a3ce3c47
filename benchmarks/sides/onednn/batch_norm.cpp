// Batch normalisation with a fused ReLU, forward for training and then backward.
#include "peer.hpp"

extern "C" {

work *peer_batch_norm(allocator allocate, const char *layout, int count, const int64_t *sizes) {
    using flag = normalization_flags;
    const flag flags = flag::use_scale | flag::use_shift | flag::fuse_norm_relu;
    return make(allocate, [&](work &w) {
        desc md = f32({sizes, sizes + count}, count == 2 ? tag::ab : src_tag(layout, count - 2));
        batch_normalization_forward::primitive_desc forward(cpu, prop_kind::forward_training, md, md,
                                                            1e-5f, flags, attributes());
        work::bindings shared = {{DNNL_ARG_SRC, "src"},
                                 {DNNL_ARG_SCALE, "scale"},
                                 {DNNL_ARG_MEAN, "mean"},
                                 {DNNL_ARG_VARIANCE, "variance"},
                                 {DNNL_ARG_WORKSPACE, "workspace"}};
        auto with = [&](work::bindings own) {
            own.insert(own.end(), shared.begin(), shared.end());
            return own;
        };
        w.add(forward, with({{DNNL_ARG_SHIFT, "bias"}, {DNNL_ARG_DST, "dst"}}));
        w.add(batch_normalization_backward::primitive_desc(cpu, prop_kind::backward, md, md, md,
                                                           1e-5f, flags, forward, attributes()),
              with({{DNNL_ARG_DIFF_DST, "diff_dst"},
                    {DNNL_ARG_DIFF_SRC, "diff_src"},
                    {DNNL_ARG_DIFF_SCALE, "diff_scale"},
                    {DNNL_ARG_DIFF_SHIFT, "diff_bias"}}));
    });
}

}  // extern "C"
