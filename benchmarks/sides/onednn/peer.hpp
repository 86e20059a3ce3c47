// What oneDNN's sides of `drupe bench` share. scripts/install-onednn makes a library of each .cpp
// file beside this one, and driver.py loads them.
#pragma once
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

namespace {

const engine cpu(engine::kind::cpu, 0);
stream queue(cpu);
std::string last_error;

inline desc f32(const dims &sizes, tag format = tag::any) {
    return {sizes, memory::data_type::f32, format};
}

inline primitive_attr attributes(const post_ops &ops = {}) {
    primitive_attr attr;
    attr.set_scratchpad_mode(scratchpad_mode::user);
    attr.set_post_ops(ops);
    return attr;
}

inline post_ops relu() {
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

// By NumPy's name.
inline memory::data_type data_type(const std::string &name) {
    using type = memory::data_type;
    static const std::unordered_map<std::string, type> types = {
        {"float32", type::f32}, {"bfloat16", type::bf16}, {"float16", type::f16},
        {"int32", type::s32},   {"int8", type::s8},       {"uint8", type::u8},
    };
    return types.at(name);
}

inline tag activation_tag(const std::string &layout, int64_t axes) {
    static const std::unordered_map<std::string, std::vector<tag>> tags = {
        {"any", {tag::any, tag::any, tag::any}},
        {"nhwc", {tag::nwc, tag::nhwc, tag::ndhwc}},
        {"nchw", {tag::ncw, tag::nchw, tag::ncdhw}},
        {"nChw8c", {tag::nCw8c, tag::nChw8c, tag::nCdhw8c}},
        {"nChw16c", {tag::nCw16c, tag::nChw16c, tag::nCdhw16c}},
    };
    return tags.at(layout).at(axes - 1);
}

// `layouts` names one for both tensors, or one for each, as in "nchw nChw8c".
inline tag src_tag(const std::string &layouts, int64_t axes) {
    return activation_tag(layouts.substr(0, layouts.find(' ')), axes);
}

inline tag dst_tag(const std::string &layouts, int64_t axes) {
    return activation_tag(layouts.substr(layouts.find(' ') + 1), axes);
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

const char *peer_error(void) { return last_error.c_str(); }
void peer_set_threads(int count) { omp_set_num_threads(count); }

const char *peer_version(void) {
    static const std::string text = std::to_string(version()->major) + "." +
                                    std::to_string(version()->minor) + "." +
                                    std::to_string(version()->patch);
    return text.c_str();
}

// Copies between a tensor's master copy and an array of its dims. `strides` count elements.
int peer_copy(work *w, const char *name, void *array, const char *type, const int64_t *strides,
              int into_peer) {
    return guarded([&] {
        memory tensor = w->master(name);
        if (!tensor) throw std::invalid_argument(std::string("no tensor is named ") + name);
        dims sizes = tensor.get_desc().get_dims();
        desc md(sizes, data_type(type), dims(strides, strides + sizes.size()));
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
