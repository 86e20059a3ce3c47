"""Damaged copies of models either run or are refused with one of Drupe's errors.

As a program, this takes "models" or "nodes", a first seed and a count, and goes on for as long as
that takes.
"""

import faulthandler
import functools
import random
import resource
import subprocess
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import drupe

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.onnx_draws import RECIPES
from support.onnx_draws.draw import Draw
from support.onnx_draws.forms import FORMS
from support.onnx_draws.peers import NoAnswer, model_of
from support.onnx_support import model, noise

ODD_NUMBERS = [0, 1, -1, 2, 3, -2, 5, 64, 1000, 2**31, -(2**31), 2**62, -(2**63)]
HUGE_NUMBERS = [2**40, 2**62, 2**63 - 1, -(2**40), -(2**63), -1, 0]
OPERATORS = sorted(RECIPES.keys() & FORMS.keys())
MEMORY, SECONDS = 4 << 30, 20  # the caps: of address space, and for one copy


@functools.cache
def originals():
    """Each with its inputs."""
    vision = model(
        """(float[1, 4, 8, 8] x) => (y) {
            p = Pad(x, pads)
            a = Conv <strides = [1, 1], dilations = [1, 1], pads = [0, 0, 0, 0]> (p, w, b)
            n = BatchNormalization <epsilon = 0.1> (a, b, b, b, v)
            r = Relu(n)
            d = Conv <group = 4, auto_pad = "SAME_UPPER", kernel_shape = [3, 3]> (r, dw)
            s = Add(d, x)
            m = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (s)
            u = Resize <mode = "linear"> (m, , scales)
            t = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1],
                output_padding = [1, 1]> (m, w)
            c = Concat <axis = 1> (u, t)
            e = DepthToSpace <blocksize = 2> (c)
            g = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (e)
            f = Flatten <axis = 1> (g)
            l = Gemm <transB = 1, alpha = 0.5> (f, fc)
            y = Softmax <axis = 1> (l)
        }""",
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
        w=noise(4, 4, 3, 3),
        dw=noise(4, 1, 3, 3),
        b=noise(4),
        v=abs(noise(4)),
        scales=np.float32([1, 1, 2, 2]),
        fc=noise(5, 8),
    )
    text = model(
        """(int64[5, 2] ids, bool flag) => (y, z) {
            e = Gather <axis = 0> (table, ids)
            o, h = LSTM <hidden_size = 3, direction = "forward"> (e, lw, lr)
            s = Squeeze(o, one)
            g = GRU <hidden_size = 3, linear_before_reset = 1> (s, gw, gr)
            shape = Shape(s)
            r = Reshape(g, shape)
            t = Transpose <perm = [1, 0, 2]> (r)
            n = LayerNormalization <axis = -1> (t, k, k)
            a, b = Split <axis = 1> (n, parts)
            ones = ConstantOfShape(shape)
            cut = Slice(ones, zero, one, zero, one)
            wide = Expand(cut, shape)
            tiled = Tile(k, one)
            m = MatMul(wide, tiled)
            y = If <then_branch = first () => (p) { p = ReduceMean <axes = [1]> (a) },
                    else_branch = second () => (q) { q = own.twice(b) }> (flag)
            steps = Constant <value = int64 {3}> ()
            z = Loop <body = again (int64 i, bool go, float[] v) => (go, w) { w = Tanh(v) }>
                (steps, , m)
        }""",
        functions='<domain: "own", opset_import: ["": 17]> twice (x) => (y) { y = Add(x, x) }',
        domains=["own"],
        table=noise(7, 4),
        lw=noise(1, 12, 4),
        lr=noise(1, 12, 3),
        gw=noise(1, 9, 3),
        gr=noise(1, 9, 3),
        k=noise(3),
        zero=[0],
        one=[1],
        parts=[2, 3],
    )
    quantised = model(
        """(float[1, 4, 5, 5] x) => (y, z) {
            q = QuantizeLinear(x, scale, zero)
            c = QLinearConv <pads = [1, 1, 1, 1]> (q, scale, zero, w, scales, zeros, scale, zero, b)
            r = own.QLinearAdd(c, scale, zero, q, scale, zero, scale, zero)
            y = DequantizeLinear <axis = 1> (r, scale, zero)
            d, d_scale, d_zero = DynamicQuantizeLinear(y)
            z = MatMulInteger(d, m, d_zero)
        }""".replace("own", "com.microsoft"),
        domains=["com.microsoft"],
        scale=np.float32(0.05),
        zero=np.uint8(128),
        w=np.int8(20 * noise(4, 4, 3, 3)),
        scales=abs(noise(4)) / 100,
        zeros=np.zeros(4, np.int8),
        b=np.int32([1, -200, 3, 40]),
        m=np.int8(20 * noise(5, 3)),
    )
    return [
        (vision, {"x": noise(1, 4, 8, 8)}),
        (text, {"ids": np.arange(10).reshape(5, 2) % 7, "flag": np.array(False)}),
        (quantised, {"x": noise(1, 4, 5, 5)}),
    ]


def damage_bytes(data, chance):
    data = bytearray(data)
    at = chance.randrange(len(data))
    replacements = [chance.randbytes(1), bytes([data[at] ^ 1 << chance.randrange(8)]), b""]
    data[at : chance.choice([at + 1] * 9 + [len(data)])] = chance.choice(replacements)
    return bytes(data)


def damage_fields(made, chance):
    """The file still parses, so the damage reaches the passes and the planner."""
    made = onnx.ModelProto.FromString(made.SerializeToString())
    nodes, tensor = made.graph.node, chance.choice(made.graph.initializer)
    node, other, odd = chance.choice(nodes), chance.choice(nodes), chance.choice(ODD_NUMBERS)
    array = onnx.numpy_helper.to_array(tensor).copy()
    match chance.randrange(8):
        case 0 | 1 | 2:
            attribute = chance.choice([each for node in nodes for each in node.attribute])
            attribute.i, attribute.f, attribute.s = odd, odd, attribute.s[::-1]
            at = chance.randrange(len(attribute.ints) + 1)
            attribute.ints[at : at + 1] = [odd] * chance.choice([0, 1, 1, 1])
        case 3 if node.input:
            name = chance.choice([tensor.name, other.output[0], ""])
            node.input[chance.randrange(len(node.input))] = name
        case 4:
            node.op_type = other.op_type
        case 5 if array.size:
            array.flat[chance.randrange(array.size)] = np.int64(odd).astype(array.dtype)
        case 6:
            array = chance.choice([array.ravel(), array[None], array.T, np.atleast_1d(array)[1:]])
        case _:
            made.opset_import[0].version = chance.randrange(30)
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return made.SerializeToString()


def damaged_model(seed):
    chance = random.Random(seed)
    made, feeds = chance.choice(originals())
    data = damage_fields(made, chance)
    return damage_bytes(data, chance) if seed % 3 == 0 else data, feeds


def places_of_integers(draw):
    """Each as its container and its key. Lists and arrays are made the node's own first."""
    for name, value in draw.attributes.items():
        if type(value) is int:
            yield draw.attributes, name
        elif isinstance(value, list | tuple) and {*map(type, value)} == {int}:
            draw.attributes[name] = list(value)
            yield from ((draw.attributes[name], at) for at in range(len(value)))
    for n, x in enumerate(draw.inputs):
        if type(x) is np.ndarray and x.dtype == np.int64:
            draw.inputs[n] = x.copy()
            yield from ((draw.inputs[n].flat, at) for at in range(min(x.size, 8)))


def damaged_node(seed):
    """Of any operator, with huge numbers among its attributes and its inputs of int64."""
    chance, rng, places = random.Random(seed), np.random.default_rng(seed), []
    while not places:
        name = chance.choice(OPERATORS)
        draw = Draw(chance.choice(FORMS[name]), rng)
        with suppress(NoAnswer, ImportError), np.errstate(all="ignore"):
            draw.finish(RECIPES[name][0](draw))
            places = [*places_of_integers(draw)]
    for container, key in chance.choices(places, k=chance.choice([1, 1, 2])):
        container[key] = chance.choice(HUGE_NUMBERS)
    made, feeds = model_of(draw, stored=range(1, chance.choice([0, len(draw.inputs)])))
    for port in made.graph.input if chance.random() < 0.5 else ():
        for dim in port.type.tensor_type.shape.dim:  # the executor then works the sizes out
            dim.Clear()
    return made.SerializeToString(), feeds


def main(kind, first, count):
    damaged, ran, faults = {"models": damaged_model, "nodes": damaged_node}[kind], 0, 0
    for made, feeds in originals():
        drupe.load(made.SerializeToString()).run(feeds)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MEMORY,) * 2)
    faulthandler.enable()
    sys.modules["torch"] = None  # a few draws would take seconds to import it, for their results
    warnings.simplefilter("ignore", drupe.FallbackWarning)
    for seed in range(first, first + count):
        print("seed", seed, flush=True)
        data, feeds = damaged(seed)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            drupe.load(data).run(feeds)
            ran += 1
        except (drupe.Error, MemoryError):
            pass
        except Exception:
            faults += 1
            print(f"seed {seed}: {traceback.format_exc(-2)}", file=sys.stderr)
    print(ran, "ran")
    return int(faults > 0)


@pytest.mark.parametrize(("kind", "count"), [("models", 400), ("nodes", 200)])
def test_damaged_copies_run_or_are_refused(kind, count):
    command = [sys.executable, __file__, kind, "0", str(count)]
    done = subprocess.run(command, capture_output=True, text=True)
    last = done.stdout.splitlines()[-1:]
    assert done.returncode == 0, f"{last}\n{done.stderr}"
    assert 0.05 * count < int(last[0].split()[0]) < 0.8 * count


@pytest.mark.parametrize(
    "node",
    [
        f"MaxPool<kernel_shape = [2], pads = [{2**62}, {2**62}]>(x)",
        f"RandomUniform<shape = [{2**62}, 0]>()",
        f"""TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
            max_skip_count = 0, ngram_counts = [{-(2**62)}], ngram_indexes = [0],
            pool_int64s = [1]>(ids)""",
    ],
    ids=lambda node: node.partition("<")[0],
)
def test_what_fuzzing_found(node):
    made = model(f"(float[1, 1, n] x, int64[2] ids) => (y) {{ y = {node} }}")
    with pytest.raises(drupe.InvalidArgument):
        drupe.load(made.SerializeToString())(noise(1, 1, 4), np.int64([1, 2]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
