"""Recipes for recurrent layers, attention, and what only the standard's stored cases show."""

import numpy as np
import onnx

from ..onnx_node_cases import cases_of
from .draw import F32, code_of, is_float, recipe
from .peers import like, pytorch

_GATES = {"RNN": 1, "GRU": 3}
_FUNCTIONS = {"RNN": 1, "GRU": 2}
_TWO_NUMBERS = ["Affine", "ScaledTanh", "HardSigmoid"]


def recurrent_inputs(d):
    """Time first."""
    gates, (steps, batch, channels, cells) = _GATES.get(d.op, 4), d.shape(4, 4)
    ways = 1 + (d.option("direction", "forward", "reverse", "bidirectional") == "bidirectional")
    d.set(hidden_size=cells), d.flags("linear_before_reset")
    if d.chance(0.4):
        d.maybe("clip", 0.8), d.flags("input_forget")
        count = ways * _FUNCTIONS.get(d.op, 3)
        if d.chance():
            d.set(activations=[d.pick(*_TWO_NUMBERS) for _ in range(count)])
            d.set(
                activation_alpha=d.reals(count, 0.1, 0.5), activation_beta=d.reals(count, 0.1, 0.5)
            )
        elif d.chance():
            d.set(activations=[d.pick("Tanh", "Sigmoid", "Softsign") for _ in range(count)])
    weights = [d.data([ways, gates * cells, n]).astype(F32) / n**0.5 for n in (channels, cells)]
    others = [d.data([ways, 2 * gates * cells]), d.numbers(0, steps, batch)]
    others += [d.data([ways, batch, cells]) for _ in range(1 + (gates == 4))]
    others += [d.data([ways, 3 * cells])] * (gates == 4)
    d.tolerance = 1e-4
    return [d.data([steps, batch, channels]), *weights, *map(d.optional, others)]


@recipe("GRU LSTM RNN", cases=10)
def recurrent(d):
    inputs = recurrent_inputs(d)
    if not d.option("layout", 0, 1):
        return inputs
    # ONNX Runtime has only time first.
    d.results = [np.moveaxis(y, -2, 0) for y in like(d, inputs, layout=None)]
    return [
        x.swapaxes(0, 1) if n in (0, 5, 6) and x is not None else x for n, x in enumerate(inputs)
    ]


@recipe("Attention", cases=10)
def attention(d):
    d.tie("T1", "T2")
    batch, queries, keys, shared = d.number(1, 2), d.number(1, 4), d.number(2, 4), d.number(1, 2)
    has_past = d.chance()
    keys = queries if has_past else keys
    d.tolerance = 0.04 if d.dtype().itemsize == 2 else d.tolerance  # each step may round to 16 bits
    heads, size, value_size = shared * d.number(1, 2), d.pick(2, 4), d.pick(2, 3)
    q, k = d.data([batch, heads, queries, size]), d.data([batch, shared, keys, size])
    v = d.data([batch, shared, keys, value_size])
    if d.chance():
        d.set(q_num_heads=heads, kv_num_heads=shared)
        q, k, v = (x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in (q, k, v))
    d.flags("is_causal"), d.maybe("scale", 0.3), d.maybe("softcap", 2.0)
    d.option("softmax_precision", 1)
    d.maybe("left_window_size", d.number(3, 4)), d.maybe("right_window_size", d.number(0, 2))
    past, lengths, d.outputs = [None, None], None, 1
    if has_past:
        earlier, d.outputs = d.number(1, 3), d.number(3, 4)
        past = [d.data([batch, shared, earlier, n]) for n in (size, value_size)]
        keys += earlier
        if d.outputs == 4:
            d.option("qk_matmul_output_mode", 0, 1, 2, 3)
    elif d.version >= 24 and queries <= keys:
        lengths = d.optional(d.numbers(queries, keys, batch))
    if d.focus != "U":
        d.types["U"] = d.pick(d.dtype(), np.dtype(bool))
    elif is_float(d.types["U"]):
        d.tie("U", "T1", "T2")
    mask = d.data([*d.pick([], [batch, 1], [batch, heads]), queries, keys], 3)
    d.refused = mask.dtype.kind in "iu"
    mask[..., 0] = 1  # each query sees some key
    inputs = q, k, v, mask if d.focus == "U" else d.optional(mask), *past, lengths
    d.can_hide = d.outputs < 4
    if d.outputs == 4 and not d.refused:  # ONNX Runtime masks with the least finite number
        d.results = [np.where(y < -1e38, -np.inf, y) for y in like(d, inputs, types=_in_f32(d))]
    return inputs


def _in_f32(d):
    return {variable: F32 for variable, dtype in d.types.items() if is_float(dtype)}


@recipe("RotaryEmbedding", cases=6)
def rotary(d):
    batch, heads, steps = d.numbers(1, 3, 3)
    x = d.data([batch, heads, steps, 8])
    if d.chance():
        d.set(num_heads=heads)
        x = x.reshape(batch, steps, -1)
    d.flags("interleaved")
    half = (d.option("rotary_embedding_dim", 0, 4) or 8) // 2
    positions = d.optional(d.indices(7, [batch, steps], False))
    table = [batch, steps, half] if positions is None else [7, half]
    return x, d.data(table), d.data(table), positions


@recipe("CausalConvWithState")
def causal_conv(d):
    batch, channels, length, taps = d.shape(4, 4)
    gap = d.maybe("dilation", d.number(1, 3), 1)
    activation = d.option("activation", "none", "silu", "swish")
    past = d.optional(d.data([batch, channels, (taps - 1) * gap]))

    def layer(torch, x, w, bias=None, past=None):
        functional, kept = torch.nn.functional, (taps - 1) * gap
        whole = functional.pad(x, (kept, 0)) if past is None else torch.cat([past, x], 2)
        y = functional.conv1d(whole, w, bias, dilation=gap, groups=channels)
        return y if activation == "none" else functional.silu(y), whole[..., length:]

    d.peer = pytorch(layer)
    x, w = d.data([batch, channels, length]), d.data([channels, 1, taps])
    return x, w, d.optional(d.data([channels])), past


@recipe("GroupedMatMul")
def experts(d):
    rows, groups, k, n = d.shape(4, 4)
    turned = d.option("transB", 0, 1)

    def layer(torch, x, w, chosen, bias=None):
        y = torch.einsum("mk,mskn->msn", x, (w.mT if turned else w)[chosen])
        return y if bias is None else y + bias[chosen]

    d.peer = pytorch(layer)
    w, chosen = (
        d.data([groups, n, k] if turned else [groups, k, n]),
        d.indices(groups, [rows, 2], 0),
    )
    return d.data([rows, k]), w, chosen, d.optional(d.data([groups, n]))


@recipe("LinearAttention")
def linear_attention(d):
    d.tie("T", "S")
    batch, steps, shared, key_size, value_size = d.numbers(1, 3, 5)
    values = d.maybe("v_num_heads", 2 * shared, shared)
    heads = shared * (1 if "v_num_heads" in d.attributes else d.number(1, 2))
    d.set(q_num_heads=heads, kv_num_heads=shared), d.maybe("scale", 0.4), d.maybe("chunk_size", 2)
    rule = d.option("update_rule", "gated_delta", "linear", "gated", "delta")
    widths = heads * key_size, shared * key_size, values * value_size
    past = d.data([batch, values, key_size, value_size])
    decay = -d.positive([batch, steps, values * d.pick(1, key_size)]) if "gated" in rule else None
    beta = d.positive([batch, steps, d.pick(1, values)], 0.1, 0.5) if "delta" in rule else None
    q, k, v = (d.data([batch, steps, n]) for n in widths)
    others = v, past if d.focus else d.optional(past), decay, beta
    # ONNX Runtime lacks opset 29, which lets heads of values share a query and a key.
    shares, d.outputs = values // shared, min(d.outputs, 2)
    repeated = [x.reshape(batch, steps, -1, 1, key_size).repeat(shares, 3) for x in (q, k)]
    changes = {"q_num_heads": heads * shares, "kv_num_heads": values, "v_num_heads": None}
    d.results = like(d, [*(x.reshape(batch, steps, -1) for x in repeated), *others], **changes)
    return q, k, *others


@recipe("FlexAttention", "ai.onnx.preview")
def flex_attention(d):
    scale = d.maybe("scale", 0.3)
    d.option("softmax_precision", 1, 11)
    unchanged = onnx.parser.parse_graph("same (float[] a) => (float[] b) { b = Identity(a) }")
    if d.chance(0.3):
        d.set(**{d.pick("score_mod", "prob_mod"): unchanged})
        d.refused = True
    d.peer = pytorch(
        lambda torch, *operands: torch.nn.functional.scaled_dot_product_attention(
            *operands, scale=scale, enable_gqa=True
        )
    )
    return d.data([2, d.pick(2, 4), 3, 4]), d.data([2, 2, 5, 4]), d.data([2, 2, 5, 3])


def _stored_case(d):
    """Takes the attributes of one of the standard's cases. Returns its inputs and outputs."""
    case = d.pick(*cases_of([d.op])[d.op])
    (node,) = case.model.graph.node
    d.set(**{each.name: onnx.helper.get_attribute_value(each) for each in node.attribute})
    d.outputs = len(node.output)
    return [
        [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
        for side in case.data_sets[0]
    ]


@recipe("ImageDecoder Pack Unpack", cases=10)
def by_stored_cases(d):
    inputs, outputs = _stored_case(d)
    d.types[d.variable(0)], d.peer = inputs[0].dtype, lambda *_: outputs
    d.types[d.form.outputs[0].variable] = outputs[0].dtype
    return inputs


@recipe("DequantizePacked", cases=30)
def packed(d):
    inputs, outputs = _stored_case(d)
    if outputs[0].dtype == F32:
        d.set(output_dtype=code_of(d.output_type("output_dtype")))
    d.peer = lambda *_: outputs
    return inputs


@recipe("Adagrad Adam Momentum", "ai.onnx.preview.training")
def optimiser(d):
    d.tie("T1", "T3")
    d.asked.add("T3")
    inputs, outputs = _stored_case(d)
    decay = (
        0 if "norm_coefficient_post" in d.attributes else d.maybe("norm_coefficient_post", 0.25, 0)
    )
    weights = len(inputs) - 2 - len(outputs)
    d.peer = lambda *_: [y * (1 - decay * (n < weights)) for n, y in enumerate(outputs)]
    d.tolerance = 1e-4
    return inputs
