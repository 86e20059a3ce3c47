// The LSTM: inference, and a training step.
#include "peer.hpp"

struct lstm_shape {
    int64_t steps, batch, inputs, cells, directions, layers, projection;
};

namespace {

// oneDNN adds to an LSTM's gradients, so they must be zeroed. A flag makes it overwrite them, but
// not every implementation takes the flag.
enum lstm_pass { inference, training_overwriting, training_zeroing };

void lstm(work &w, const lstm_shape &s, lstm_pass pass) {
    const bool training = pass != inference;
    const int64_t l = s.layers, d = s.directions, p = s.projection ? s.projection : s.cells;
    const auto direction = d == 2 ? rnn_direction::bidirectional_concat
                                  : rnn_direction::unidirectional_left2right;
    const desc x = f32({s.steps, s.batch, s.inputs}, tag::tnc), none;
    const desc y = f32({s.steps, s.batch, d * p}, tag::tnc);
    const desc h = f32({l, d, s.batch, p}, tag::ldnc), c = f32({l, d, s.batch, s.cells}, tag::ldnc);
    const desc layer = f32({l, d, s.inputs, 4, s.cells}), iter = f32({l, d, p, 4, s.cells});
    const desc projection = s.projection ? f32({l, d, s.cells, p}) : none;
    const desc bias = f32({l, d, 4, s.cells}, tag::ldgo);
    lstm_forward::primitive_desc forward(
        cpu, training ? prop_kind::forward_training : prop_kind::forward_inference, direction, x, h,
        c, layer, iter, none, projection, bias, y, h, c, attributes());
#define NAMES(ARG, prefix)                                                              \
    {ARG##_SRC_LAYER, prefix "src_layer"}, {ARG##_SRC_ITER, prefix "src_iter"},         \
    {ARG##_SRC_ITER_C, prefix "src_iter_c"}, {ARG##_BIAS, prefix "bias"},               \
    {ARG##_WEIGHTS_LAYER, prefix "weights_layer"},                                      \
    {ARG##_WEIGHTS_ITER, prefix "weights_iter"},                                        \
    {ARG##_WEIGHTS_PROJECTION, prefix "weights_projection"},                            \
    {ARG##_DST_LAYER, prefix "dst_layer"}, {ARG##_DST_ITER, prefix "dst_iter"},         \
    {ARG##_DST_ITER_C, prefix "dst_iter_c"}
    if (!training) return w.add(forward, {NAMES(DNNL_ARG, "")});

    // Only the C API takes the flag.
    unsigned flags = pass == training_overwriting ? dnnl_rnn_flags_diff_weights_overwrite : 0;
    dnnl_primitive_desc_t handle;
#define TENSORS                                                                              \
    x.get(), h.get(), c.get(), layer.get(), iter.get(), none.get(), projection.get(),        \
        bias.get(), y.get(), h.get(), c.get()
    error::wrap_c_api(dnnl_lstm_backward_primitive_desc_create(
                          &handle, cpu.get(), dnnl_backward, convert_to_c(direction), TENSORS,
                          TENSORS, flags, forward.get(), attributes().get()),
                      "no LSTM backward pass");
    lstm_backward::primitive_desc backward(handle);
    dnnl_primitive_desc_destroy(handle);
    w.declare("weights_layer", backward.diff_weights_layer_desc());
    w.declare("weights_iter", backward.diff_weights_iter_desc());
    if (s.projection) w.declare("weights_projection", backward.diff_weights_projection_desc());
    w.add(forward, {NAMES(DNNL_ARG, ""), {DNNL_ARG_WORKSPACE, "workspace"}});
    w.add(backward,
          {NAMES(DNNL_ARG, ""), NAMES(DNNL_ARG_DIFF, "diff_"), {DNNL_ARG_WORKSPACE, "workspace"}});
    if (flags) return;
    for (std::string name : {"weights_layer", "weights_iter", "weights_projection", "bias"})
        if (memory gradient = w.master("diff_" + name)) w.zeroed.push_back(gradient);
    w.describe("zeroing");
}

}  // namespace

extern "C" work *peer_lstm(allocator allocate, const lstm_shape *shape, int pass) {
    return make(allocate, [&](work &w) { lstm(w, *shape, lstm_pass(pass)); });
}
