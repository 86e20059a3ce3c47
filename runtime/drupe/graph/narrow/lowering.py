"""Steps for the narrow operators. A conversion joins the step before it wherever it can."""

import math
from typing import Any

from ...errors import Unsupported
from ..constants import Constant
from ..ir import Node
from ..lowering import products
from ..lowering.elementwise import convert_index
from ..lowering.fusion import apply
from ..planner import Operand, Planner, lowers, require_f32
from ..steps import DTYPE_NAMES, F32, I32, Step, Struct, struct
from ..tensors import Tensor
from .operators import BF16, I8, U8, Code

_OPTIONS = "drupe_narrow_options"
_PRODUCTS: dict[str, Any] = {
    "NarrowConv": products.conv,
    "NarrowConvTranspose": products.conv_transpose,
    "NarrowMatMul": products.matmul,
}


def _stored_as(code: Code) -> dict[str, Any]:
    name = f"DRUPE_{DTYPE_NAMES[code.dtype]}".upper()
    return {"dst_dtype": name, "dst_scale": code.scale, "dst_zero_point": code.zero}


@lowers(*_PRODUCTS)
def product(p: Planner, node: Node, x: Operand, w: Operand, *more: Any) -> Any:
    bias, scale, zero = (*more, None, None, None)[:3]
    to, arguments = node.attributes["to"], {}
    source = {"src_zero_point": node.attributes["zero_point"]}
    if scale:
        arguments["scale"] = p.arranged(scale)
    if zero and math.prod(zero.shape) != 1:
        raise Unsupported("each of its rows has a zero point of its own")
    if isinstance(zero, Constant):
        source["src_zero_point"] = zero.array.item()
    elif zero:
        source["src_zero_point_is_arg"] = 1
        arguments["src_zero_point"] = p.reshape(convert_index(p, apply(p, None, zero), I32), (1,))
    options = struct(_OPTIONS, **source, **_stored_as(Code(to)))
    types = products.Types(to, options, tuple(arguments.items()))
    return _PRODUCTS[node.op](p, node, x, w, bias, types)


def _narrow_product(p: Planner, x: Operand) -> Step | None:
    """The one that writes x in f32, for nothing else to read."""
    step = p.writer(x)
    if not (step and step.post_ops is not None and x.dtype == F32 and p.allows("fuse")):
        return None
    return step if step.arguments["src"].dtype != F32 and "weights" in step.arguments else None


def _with_options(parameter: Any, changes: dict[str, Any]) -> Any:
    """The narrow options are a parameter, or a member of one."""
    if type(parameter) is not Struct:
        return parameter
    fields = {name: _with_options(each, changes) for name, each in parameter.fields}
    return struct(parameter.type, **fields | (changes if parameter.type == _OPTIONS else {}))


@lowers("Narrow")
def narrow(p: Planner, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    code = node.attributes["code"]
    step = _narrow_product(p, x)
    if step and (step.arguments["src"].dtype == BF16) == (code.dtype == BF16):
        y = Tensor.dense(x.shape, code.dtype, x.order)
        changes = _stored_as(code)
        step.parameters = tuple(y if e is x else _with_options(e, changes) for e in step.parameters)
        step.arguments["dst"], y.step, step.in_place, step.sums = y, step, (), False
        p.extend(step)
        return y
    kind = "quantize" if code.is_integer else None
    return apply(p, kind, x, alpha=code.scale, beta=code.zero, dtype=code.dtype)


@lowers("Widen")
def widen(p: Planner, node: Node, q: Operand) -> Tensor:
    return _widened(p, node.attributes["code"], q)


def _widened(p: Planner, code: Code, q: Operand) -> Tensor:
    return apply(p, "dequantize" if code.is_integer else None, q, alpha=code.scale, beta=code.zero)


@lowers("Rounded")
def rounded(p: Planner, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    code = node.attributes["code"]
    low, high = code.bounds
    x = apply(p, "quantize", x, alpha=code.scale, beta=code.zero)
    return _widened(p, code, apply(p, "clip", x, alpha=low, beta=high))


@lowers("AddWidened")
def add_widened(p: Planner, node: Node, x: Operand, q: Operand) -> Operand:
    code = node.attributes["code"]
    if (step := _narrow_product(p, x)) and isinstance(q, Tensor) and q.shape == x.shape:
        parameters = "DRUPE_BINARY_ADD", q, code.scale, code.zero
        step.add_post_op("drupe_post_ops_add_binary_quantized", *parameters, src=q)
        p.extend(step)
        return x
    return apply(p, "add", x, _widened(p, code, q))


@lowers("Translate")
def translate(p: Planner, node: Node, q: Tensor, table: Operand) -> Tensor:
    order = q.order
    y = Tensor.dense(q.shape, table.dtype, order)
    y.buffer.pinned = True
    src, dst = (
        p.reshape(x.transpose(order), (math.prod(q.shape),)) for x in (p.arranged(q, order), y)
    )
    arguments = {"src": src, "src1": p.tensor(table), "dst": dst}
    p.emit(Step("drupe_translate_create", (*arguments.values(),), arguments, in_place=("src",)))
    return y.with_rank(node.attributes["rank"])


def _along_axis(p: Planner, node: Node, x: Operand, given: Operand) -> Tensor:
    if math.prod(given.shape) == 1:
        return p.reshape(p.tensor(given), ())
    if node.attributes.get("block_size"):
        raise Unsupported("it has a scale for each block")
    axis = range(len(x.shape))[node.attributes.get("axis", 1)]
    return p.reshape(p.tensor(given), (x.shape[axis], *[1] * (len(x.shape) - 1 - axis)))


@lowers("QuantizeLinear")
def quantize(p: Planner, node: Node, x: Operand, scale: Operand, zero: Any = None) -> Tensor:
    """With scales that vary, from call to call or along an axis."""
    require_f32(x, scale)
    dtype = node.output.dtype
    if dtype is None or dtype not in (U8, I8):
        raise Unsupported(f"the library has no dtype {dtype}")
    y = apply(p, "div", x, _along_axis(p, node, x, scale), dtype=F32 if zero else dtype)
    if not zero:
        return y
    return apply(p, "add", apply(p, "round", y), _along_axis(p, node, x, zero), dtype=dtype)


@lowers("DequantizeLinear")
def dequantize(p: Planner, node: Node, q: Operand, scale: Operand, zero: Any = None) -> Tensor:
    require_f32(scale)
    if node.output.dtype != F32:
        raise Unsupported(f"the library does not compute it in {node.output.dtype}")
    centred = apply(p, "sub", q, _along_axis(p, node, q, zero)) if zero else q
    return apply(p, "mul", centred, _along_axis(p, node, q, scale))
