// oneDNN's side of `drupe bench`. scripts/install-onednn compiles it, and
// runtime/drupe/bench/sides/onednn.py declares and calls its C functions.
#include <algorithm>
#include <cstring>
#include <dnnl.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

extern "C" void omp_set_num_threads(int);

using namespace dnnl;
using desc = memory::desc;
using dims = memory::dims;
using tag = memory::format_tag;

// The caller owns all memory, so that both sides get the same alignment and page size.
typedef void *(*allocator)(size_t bytes);

struct conv_shape {
    int64_t axes, groups, src[5], weights[6], dst[5];
    int64_t stride[3], dilation[3], before[3], after[3];
};

struct lstm_shape {
    int64_t steps, batch, inputs, cells, directions, layers, projection;
};

namespace {

const engine cpu(engine::kind::cpu, 0);
stream queue(cpu);
std::string last_error;

desc f32(const dims &sizes, tag format = tag::any) {
    return {sizes, memory::data_type::f32, format};
}

primitive_attr attributes(const post_ops &ops = {}) {
    primitive_attr attr;
    attr.set_scratchpad_mode(scratchpad_mode::user);
    attr.set_post_ops(ops);
    return attr;
}

post_ops relu() {
    post_ops ops;
    ops.append_eltwise(algorithm::eltwise_relu, 0, 0);
    return ops;
}

}  // namespace

// A list of primitives over named tensors. The first layout in which a tensor is met is its
// master copy; a primitive that wants another gets it from a reorder, which is timed.
struct work {
    using bindings = std::vector<std::pair<int, std::string>>;

    allocator allocate;
    std::vector<std::pair<std::string, memory>> tensors;
    std::vector<std::pair<primitive, std::vector<dnnl_exec_arg_t>>> steps;
    std::vector<memory> zeroed;  // before each run
    std::string description;

    memory declare(const std::string &name, const desc &md) {
        tensors.emplace_back(name, memory(md, cpu, allocate(md.get_size())));
        return tensors.back().second;
    }

    memory master(const std::string &name) const {
        for (auto &[known, tensor] : tensors)
            if (known == name) return tensor;
        return {};
    }

    memory in_layout(const std::string &name, const desc &md) {
        for (auto &[known, tensor] : tensors)
            if (known == name && tensor.get_desc() == md) return tensor;
        memory original = master(name), copy = declare(name, md);
        if (original) {
            steps.push_back({reorder(original, copy),
                             {{DNNL_ARG_FROM, original.get()}, {DNNL_ARG_TO, copy.get()}}});
            describe("reorder " + name);
        }
        return copy;
    }

    void add(const primitive_desc &pd, const bindings &names) {
        std::vector<dnnl_exec_arg_t> args;
        for (auto &[arg, name] : names) {
            desc md = pd.query_md(query::exec_arg_md, arg);
            if (!md.is_zero()) args.push_back({arg, in_layout(name, md).get()});
        }
        if (pd.scratchpad_desc().get_size())
            args.push_back({DNNL_ARG_SCRATCHPAD, declare("", pd.scratchpad_desc()).get()});
        steps.push_back({primitive(pd), args});
        describe(pd.impl_info_str());
    }

    void describe(const std::string &part) {
        description += (description.empty() ? "" : " + ") + part;
    }
};

namespace {

tag activation_tag(const std::string &layout, int64_t axes) {
    static const std::unordered_map<std::string, std::vector<tag>> tags = {
        {"any", {tag::any, tag::any, tag::any}},
        {"nhwc", {tag::nwc, tag::nhwc, tag::ndhwc}},
        {"nchw", {tag::ncw, tag::nchw, tag::ncdhw}},
        {"nChw8c", {tag::nCw8c, tag::nChw8c, tag::nCdhw8c}},
        {"nChw16c", {tag::nCw16c, tag::nChw16c, tag::nCdhw16c}},
    };
    return tags.at(layout).at(axes - 1);
}

struct conv {
    desc src, weights, bias, dst;
    dims stride, dilation, before, after;

    conv(const conv_shape &s, const char *layout)
        : src(f32(dims(s.src, s.src + 2 + s.axes), activation_tag(layout, s.axes))),
          weights(f32(dims(s.weights, s.weights + 2 + s.axes + (s.groups > 1)))),
          bias(f32({s.dst[1]}, tag::a)),
          dst(f32(dims(s.dst, s.dst + 2 + s.axes), activation_tag(layout, s.axes))),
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
}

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

// Exceptions stop here: a failed call returns 0 or NULL, and peer_error() says why.
template <typename Body>
auto guarded(Body body) -> decltype(body()) {
    try {
        return body();
    } catch (const std::exception &error) {
        last_error = error.what();
        return {};
    }
}

template <typename Fill>
work *make(allocator allocate, Fill fill) {
    return guarded([&] {
        auto w = std::make_unique<work>();
        w->allocate = allocate;
        fill(*w);
        return w.release();
    });
}

}  // namespace

extern "C" {

int peer_interface(void) { return 1; }
const char *peer_error(void) { return last_error.c_str(); }
void peer_set_threads(int count) { omp_set_num_threads(count); }

const char *peer_version(void) {
    static const std::string text = std::to_string(version()->major) + "." +
                                    std::to_string(version()->minor) + "." +
                                    std::to_string(version()->patch);
    return text.c_str();
}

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

work *peer_lstm(allocator allocate, const lstm_shape *shape, int pass) {
    return make(allocate, [&](work &w) { lstm(w, *shape, lstm_pass(pass)); });
}

// Creates a primitive and drops it.
int peer_conv_create(const conv_shape *shape, const char *layout) {
    return guarded([&] { return convolution_forward(conv(*shape, layout).forward()) ? 1 : 0; });
}

// Copies between a tensor's master copy and an array of its dims. `strides` count elements.
int peer_copy(work *w, const char *name, float *array, const int64_t *strides, int into_peer) {
    return guarded([&] {
        memory tensor = w->master(name);
        if (!tensor) throw std::invalid_argument(std::string("no tensor is named ") + name);
        dims sizes = tensor.get_desc().get_dims();
        desc md(sizes, memory::data_type::f32, dims(strides, strides + sizes.size()));
        memory plain(md, cpu, array);
        memory from = into_peer ? plain : tensor, to = into_peer ? tensor : plain;
        reorder(from, to).execute(queue, from, to);
        queue.wait();
        return 1;
    });
}

int peer_run(work *w) {
    for (auto &tensor : w->zeroed) memset(tensor.get_data_handle(), 0, tensor.get_desc().get_size());
    for (auto &[step, args] : w->steps)
        if (dnnl_primitive_execute(step.get(), queue.get(), args.size(), args.data())) return 0;
    return dnnl_stream_wait(queue.get()) == dnnl_success;
}

// Whether two works are the same primitives on the same layouts.
int peer_same(const work *a, const work *b) {
    auto same = [](auto &x, auto &y) { return x.second.get_desc() == y.second.get_desc(); };
    return a->description == b->description &&
           std::equal(a->tensors.begin(), a->tensors.end(), b->tensors.begin(), b->tensors.end(),
                      same);
}

const char *peer_describe(const work *w) { return w->description.c_str(); }
void peer_destroy(work *w) { delete w; }

}  // extern "C"
