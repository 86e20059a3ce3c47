"""Loading packs the weights whose layout is the same at all sizes, and releases the originals."""

import numpy as np
import pytest

import drupe
from drupe._library import ffi
from drupe.compile.coverage import cover
from drupe.compile.inputs import read_inputs
from drupe.compile.layout import Layout
from drupe.model import packing
from support.back_ends import environment
from support.graphs import Builder, assert_same


def product(b):
    return b.MatMul(b.input(b.normal(3, 5, 256)), b.normal(256, 256, scale=0.1))


def pointwise(b):
    return b.Conv(b.input(b.normal(1, 256, 3, 4)), b.normal(256, 128, 1, 1, scale=0.1), group=2)


def strided(b):
    x, w = b.input(b.normal(1, 64, 9, 9)), b.normal(64, 64, 3, 3, scale=0.1)
    return b.Conv(x, w, strides=(2, 2), dilations=(2, 2))


def transposed(b):
    return b.ConvTranspose(b.input(b.normal(1, 128, 6)), b.normal(128, 64, 4), strides=(2,))


def lstm(b):
    weights = [b.normal(1, 512, 128, scale=0.1) for _ in range(2)]
    return b.LSTM(b.input(b.normal(4, 2, 128)), *weights, hidden_size=128)


def integers(b):
    x = b.input(b.rng.integers(0, 256, (3, 512), np.uint8))
    return b.MatMulInteger(x, b.rng.integers(-128, 128, (512, 256), np.int8))


def large_constants(model):
    return [each for each in model.engine.subject.constants.values() if each.nbytes > 100_000]


def packings(constant):
    held = [h for each in (constant, *constant._derived.values()) for h in each._packed.values()]
    return [int(ffi.cast("intptr_t", each.handle.packings)) for each in held]


@pytest.mark.parametrize("opens", [drupe.load, lambda x: drupe.onnx.InferenceSession(x).model])
@pytest.mark.parametrize("layer", [product, pointwise, strided, transposed, lstm, integers])
def test_a_call_finds_its_weights_packed(layer, opens, isa):
    y = layer(b := Builder())
    model = opens(b.proto(y).SerializeToString())
    constants = large_constants(model)
    before = [*map(packings, constants)]
    assert before and all(found and all(found) for found in before)
    assert all(each._array is None for each in constants)
    assert_same([*model.run(b.feeds).values()], b.expected(y))
    assert [*map(packings, constants)] == before


@pytest.mark.parametrize("layer", [product, transposed, lstm, integers])
def test_released_weights_can_be_read_back(layer):
    y = layer(b := Builder())
    model = drupe.load(b.proto(y).SerializeToString())
    stored = [np.frombuffer(each.raw_data, np.uint8) for each in b.graph(y).initializer]
    for constant, original in zip(large_constants(model), stored, strict=True):
        assert constant.array.tobytes() == original.tobytes()
    with environment(DRUPE_ISA="portable"):
        assert_same([*model.run(b.feeds).values()], b.expected(y))


@pytest.mark.parametrize("layer", [product, pointwise, transposed, integers])
def test_released_weights_can_be_compiled(layer):
    y = layer(b := Builder())
    model = drupe.load(b.proto(y).SerializeToString())
    words = ["x".join(map(str, x.shape)) for x in b.feeds.values()]
    layout = Layout(cover(model.engine, read_inputs(model.inputs, words)), model.outputs)
    assert b.graph(y).initializer[0].raw_data in layout.weights.blocks()


def test_a_large_program_releases_each_layer_before_it_packs_the_next(monkeypatch):
    b = Builder()
    y = b.input(b.normal(1, 128, 5))
    for _ in range(3):
        y = b.Conv(y, b.normal(128, 128, 3, scale=0.05), pads=(1, 1))
    made = b.proto(y)
    made.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "n"
    model, bind_only, held = drupe.load(made.SerializeToString()), packing.bind_only, []

    def counting(*given):
        held.append(sum(each.held_bytes > 0 for each in large_constants(model)))
        return bind_only(*given)

    for name, value in {"bind_only": counting, "_BATCH_BYTES": 1, "_MOST_AT_ONCE": 0}.items():
        monkeypatch.setattr(packing, name, value)
    assert_same([*model.run(b.feeds).values()], b.expected(y))
    assert held == [3, 2, 1]
