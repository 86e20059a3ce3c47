// The GRU, in both forms: inference, and a training step.
#include "peer.hpp"

struct gru_shape {
    int64_t steps, batch, inputs, cells, directions, layers, reset_first;
};

namespace {

// As for the LSTM, gradients are either overwritten, by a flag, or zeroed and added to.
enum gru_pass { inference, training_overwriting, training_zeroing };

work::bindings gru_names(bool diff) {
    const std::string prefix = diff ? "diff_" : "";
#define NAMED(ARG, name) {diff ? DNNL_ARG_DIFF_##ARG : DNNL_ARG_##ARG, prefix + name}
    return {NAMED(SRC_LAYER, "src_layer"),         NAMED(SRC_ITER, "src_iter"),
            NAMED(WEIGHTS_LAYER, "weights_layer"), NAMED(WEIGHTS_ITER, "weights_iter"),
            NAMED(DST_LAYER, "dst_layer"),         NAMED(DST_ITER, "dst_iter"),
            NAMED(BIAS, "bias")};
}

// Only the C API takes the flag, and it has one signature for both forms.
template <typename Forward, typename Backward, typename Create>
void gru(work &w, const gru_shape &s, gru_pass pass, Create create_backward) {
    const int64_t l = s.layers, d = s.directions, n = s.batch, cells = s.cells;
    const auto direction = d == 2 ? rnn_direction::bidirectional_concat
                                  : rnn_direction::unidirectional_left2right;
    const desc x = f32({s.steps, n, s.inputs}, tag::tnc), y = f32({s.steps, n, d * cells}, tag::tnc);
    const desc h = f32({l, d, n, cells}, tag::ldnc);
    const desc layer = f32({l, d, s.inputs, 3, cells}), iter = f32({l, d, cells, 3, cells});
    const desc bias = f32({l, d, s.reset_first ? 3 : 4, cells}, tag::ldgo);
    const auto kind = pass == inference ? prop_kind::forward_inference : prop_kind::forward_training;
    Forward forward(cpu, kind, direction, x, h, layer, iter, bias, y, h, attributes());
    auto names = gru_names(false);
    if (pass == inference) return w.add(forward, names);

    unsigned flags = pass == training_overwriting ? dnnl_rnn_flags_diff_weights_overwrite : 0;
    dnnl_primitive_desc_t handle;
#define TENSORS x.get(), h.get(), layer.get(), iter.get(), bias.get(), y.get(), h.get()
    error::wrap_c_api(create_backward(&handle, cpu.get(), dnnl_backward, convert_to_c(direction),
                                      TENSORS, TENSORS, flags, forward.get(), attributes().get()),
                      "no GRU backward pass");
    Backward backward(handle);
    dnnl_primitive_desc_destroy(handle);
    w.declare("weights_layer", backward.diff_weights_layer_desc());
    w.declare("weights_iter", backward.diff_weights_iter_desc());
    names.push_back({DNNL_ARG_WORKSPACE, "workspace"});
    w.add(forward, names);
    for (auto &name : gru_names(true)) names.push_back(name);
    w.add(backward, names);
    if (flags) return;
    for (auto name : {"diff_weights_layer", "diff_weights_iter", "diff_bias"})
        w.zeroed.push_back(w.master(name));
    w.describe("zeroing");
}

}  // namespace

extern "C" work *peer_gru(allocator allocate, const gru_shape *shape, int pass) {
    return make(allocate, [&](work &w) {
        if (shape->reset_first)
            gru<gru_forward::primitive_desc, gru_backward::primitive_desc>(
                w, *shape, gru_pass(pass), dnnl_gru_backward_primitive_desc_create);
        else
            gru<lbr_gru_forward::primitive_desc, lbr_gru_backward::primitive_desc>(
                w, *shape, gru_pass(pass), dnnl_lbr_gru_backward_primitive_desc_create);
    });
}
