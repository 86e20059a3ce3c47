"""Fused attention, and rotary embeddings.

Between the rules' steps, queries, keys and values are (batch, heads, tokens, a head's size).
"""

from typing import Any

import numpy as np

from ...errors import InvalidArgument, Unsupported
from ...graph.ir import Node, Value
from ..builder import Builder, integers
from ..opsets import operand
from .quantised import scaled_product
from .rules import by_rank, index, plus, refuse, rule, size_of

_LEAST = float(np.finfo(np.float32).min)


def _heads(add: Builder, node: Node, x: Value) -> Value:
    """Of (batch, tokens, all heads' sizes)."""
    if (count := node.attributes["num_heads"]) < 1:
        raise InvalidArgument(f"num_heads is {count}")
    return add("Transpose", add("Reshape", x, integers(0, 0, count, -1)), perm=(0, 2, 1, 3))


def _joined(add: Builder, x: Value) -> Value:
    return add("Reshape", add("Transpose", x, perm=(0, 2, 1, 3)), integers(0, 0, -1))


def _count(add: Builder, end: Value) -> Value:
    return add("Range", index(0), end, index(1))


def _kept(add: Builder, mask: Value, k: Value) -> Value:
    """Which keys a mask leaves, as bools that broadcast to the scores."""

    def by_lengths(add: Builder) -> list[Value]:
        """An end for each sequence, and perhaps then a start for each. A start of 0 is appended.

        In a mask of 3 * batch + 2 numbers, those after the ends are offsets that only GPUs read.
        """
        batch, places = add("Shape", k, end=1), add.cast(_count(add, size_of(add, k, 2)), "f4")
        size = add("Shape", mask)
        has_offsets = add("Equal", size, add("Add", add("Mul", batch, index(3)), index(2)))
        rows = add("Slice", mask, integers(0), add("Where", has_offsets, batch, size))
        rows = add("Reshape", add.cast(rows, "f4"), add("Concat", integers(-1), batch, axis=0))
        rows = add("Unsqueeze", add("Pad", rows, integers(0, 0, 1, 0)), integers(2, 3, 4))
        end, start = (add("Gather", rows, index(row)) for row in (0, 1))
        return [add("And", add("Less", places, end), add("GreaterOrEqual", places, start))]

    def by_flags(add: Builder) -> list[Value]:
        """One for each key, or for each query and key."""
        ends = add("Shape", mask, end=1), integers(1, -1), add("Shape", mask, start=-1)
        flags = add.cast(add("Reshape", mask, add("Concat", *ends, axis=0)), "f4")
        return [add("Greater", flags, add.number(0, flags))]

    return by_rank(add, mask, 1, by_lengths, by_flags)[0]


def _attend(
    add: Builder, node: Node, qkv: list[Value], past: list[Any], mask: Any, bias: Any
) -> list[Value]:
    """Returns the result, all the keys, all the values, and the scores before their softmax."""
    q, k, v = qkv
    if past[0]:
        k, v = (add("Concat", old, new, axis=2) for old, new in zip(past, (k, v), strict=True))
    if mask:
        dropped = add.number(node.attributes.get("mask_filter_value", -10000.0), q)
        bias = plus(add, add("Where", _kept(add, mask, k), add.number(0, q), dropped), bias)
    if node.attributes.get("unidirectional"):
        count, keys = size_of(add, q, 2), size_of(add, k, 2)
        last = plus(add, _count(add, count), past[0] and size_of(add, past[0], 2))
        # A single query sees all keys.
        last = add("Add", last, add("Where", add("Equal", count, index(1)), keys, index(0)))
        places = (add.cast(each, "f4") for each in (_count(add, keys), last))
        is_seen = add("LessOrEqual", next(places), add("Unsqueeze", next(places), integers(1)))
        bias = add("Where", is_seen, bias or add.number(0, q), add.number(_LEAST, q))
    scores = add("MatMul", q, add("Transpose", k, perm=(0, 1, 3, 2)))
    if scale := node.attributes.get("scale"):
        scores = add("Mul", scores, add.number(scale, q))
    else:
        scores = add("Div", scores, add("Sqrt", add.cast(size_of(add, q, 3), q.dtype)))
    scores = plus(add, scores, bias)
    return [_joined(add, add("MatMul", add("Softmax", scores, axis=-1), v)), k, v, scores]


@rule("Attention", "QAttention")
def _attention(add: Builder, node: Node) -> list[Value]:
    """One product gives the queries, keys and values. `past` stacks the keys and the values."""
    refuse(node, "do_rotary", "past_present_share_buffer")
    x, weights, bias = operand(node), operand(node, 1), node.input(2)
    if node.op == "QAttention":
        operands, scales = (x, weights, node.input(6), node.input(7)), node.inputs[3:5]
        projected = scaled_product(add, operands, scales, bias)
        mask, past, added = node.input(5), node.input(8), None
    else:
        projected = plus(add, add("MatMul", x, weights), bias)
        mask, past, added = map(node.input, (3, 4, 5))
    if sizes := node.attributes.get("qkv_hidden_sizes"):
        parts = add.several(3, "Split", projected, integers(*sizes), axis=2, num_outputs=3)
    else:
        parts = add.several(3, "Split", projected, axis=2, num_outputs=3)
    pasts = [past and add("Gather", past, index(n)) for n in range(2)]
    y, k, v, _ = _attend(add, node, [_heads(add, node, x) for x in parts], pasts, mask, added)
    if not any(node.outputs[1:]):
        return [y]
    return [y, add("Concat", *(add("Unsqueeze", x, integers(0)) for x in (k, v)), axis=0)]


@rule("MultiHeadAttention")
def _multi_head(add: Builder, node: Node) -> list[Value]:
    """Keys and values that come in heads already have their bias."""
    refuse(node, past_sequence_length=8, cache_indirection=9)
    if not node.input(2):
        raise Unsupported("queries, keys or values that are packed together are not offered")
    given, bias = [operand(node, place) for place in range(3)], node.input(3)
    biases: list[Any] = [None] * 3
    if bias:
        # Queries and keys are equally wide, and the values take the rest.
        width = add("Shape", given[0], start=-1)
        rest = add("Sub", add("Shape", bias), add("Add", width, width))
        sizes = add("Concat", width, width, rest, axis=0)
        biases = add.several(3, "Split", bias, sizes, num_outputs=3)

    def in_heads(add: Builder, places: tuple[int, ...] = (1, 2)) -> list[Value]:
        return [_heads(add, node, plus(add, given[n], biases[n])) for n in places]

    def as_given(add: Builder) -> list[Value]:
        return [add("Identity", each) for each in given[1:]]

    qkv = in_heads(add, (0,)) + by_rank(add, given[1], 4, as_given, in_heads)
    if bool(node.input(6)) != bool(node.input(7)):
        raise InvalidArgument("past_key and past_value go together")
    return _attend(add, node, qkv, [node.input(6), node.input(7)], node.input(4), node.input(5))


@rule("RotaryEmbedding")
def _rotary(add: Builder, node: Node) -> list[Value]:
    """Turns pairs of a head's first elements, by angles that depend on the token's position."""
    refuse(node, "is_packed_batching")
    x, positions, cosines, sines = (operand(node, place) for place in range(4))
    turned = node.attributes.get("rotary_embedding_dim")
    half = integers(turned // 2) if turned else add("Shape", cosines, start=1)
    whole = add("Add", half, half)

    def from_offset(add: Builder) -> list[Value]:
        places = add("Add", _count(add, size_of(add, x, -2)), positions)
        return [add("Unsqueeze", places, integers(0))]

    def listed(add: Builder) -> list[Value]:
        return [add("Identity", positions)]

    def part(add: Builder, of: Value, start: Value, end: Value, step: int = 1) -> Value:
        return add("Slice", of, start, end, integers(-1), integers(step))

    places = add("Unsqueeze", by_rank(add, positions, 2, listed, from_offset)[0], integers(1))
    cos, sin = (part(add, add("Gather", t, places), integers(0), half) for t in (cosines, sines))

    def rotated(add: Builder, heads: Value = x) -> list[Value]:
        if interleaved := node.attributes.get("interleaved"):
            a, b = (part(add, heads, integers(start), whole, 2) for start in (0, 1))
        else:
            a, b = part(add, heads, integers(0), half), part(add, heads, half, whole)
        pair = [
            add("Sub", add("Mul", a, cos), add("Mul", b, sin)),
            add("Add", add("Mul", b, cos), add("Mul", a, sin)),
        ]
        if interleaved:
            stacked = add("Concat", *(add("Unsqueeze", n, integers(4)) for n in pair), axis=4)
            pair = [add("Reshape", stacked, integers(0, 0, 0, -1))]
        rest = [part(add, heads, whole, add("Shape", heads, start=-1))] if turned else []
        return [add("Concat", *pair, *rest, axis=3)]

    def of_tokens(add: Builder) -> list[Value]:
        count = node.attributes.get("num_heads", 0)
        sizes = (integers(0, 0, count, -1),) if turned else (integers(0, 0, -1), whole)
        heads = add("Reshape", x, add("Concat", *sizes, axis=0))
        return [_joined(add, *rotated(add, add("Transpose", heads, perm=(0, 2, 1, 3))))]

    if turned and not node.attributes.get("num_heads"):
        raise InvalidArgument("rotary_embedding_dim needs num_heads")
    return by_rank(add, x, 4, rotated, of_tokens)
