"""Shape strings, and the files that list them."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe.bench import kinds, selection
from drupe.bench.kinds.layers import networks
from drupe.shapes import ConvShape, LSTMShape, parse_shape, read_shapes

STRIDED = ConvShape(1, 64, (56, 56), 128, (3, 3), (2, 2), ((1, 1), (1, 1)), (1, 1))
LISTED = "# two layers\nstrided: 1x64x56x56,o128,k3,s2,p1  # the first\nlstm,t50,c53,h256,d2\n"


@pytest.mark.parametrize(
    "text",
    [
        "1x64x56x56,o128,k3,s2,p1",
        "  1X64X56X56 O128 K3 S2 P1 ",
        "1 x 64 x 56 x 56, p = 1, s=2x2, k3x3,\to128,",
        "1\xd764\xd756\xd756;o128;k3;s2;p1+1x1;d1;g1",
    ],
)
def test_spellings_of_one_convolution(text):
    assert parse_shape(text) == STRIDED
    assert str(parse_shape(text)) == "1x64x56x56,o128,k3,s2,p1"


def test_dims_and_arithmetic():
    shape = parse_shape("2x6x5x20x9,o9,k1x3x2,s1x2x1,p0x0+1x2,d1x2x1,g3")
    assert shape.src_dims == (2, 6, 5, 20, 9)
    assert shape.weights_dims == (3, 3, 2, 1, 3, 2)
    assert shape.dst_dims == (2, 9, 5, 9, 12)
    assert shape.flops == 2 * (2 * 9 * 5 * 9 * 12) * (2 * 3 * 2)


def test_same_padding_and_the_default_of_output_channels():
    shape = parse_shape("1x8x10,k4,psame")
    assert (shape.padding, shape.dst_dims) == (((1, 2),), (1, 8, 10))


def test_lstm():
    shape = parse_shape("LSTM t5 n2 c16 h32 l3 p16 d2")
    assert shape == LSTMShape(5, 2, 16, 32, directions=2, layers=3, projection=16)
    assert shape.weights_iter_dims == (3, 2, 16, 4, 32)
    assert shape.dst_dims == (5, 2, 32)
    assert parse_shape(str(shape)) == shape


def test_spelling_reads_back():
    for _, shape in networks.random_layers(100, seed=3):
        assert parse_shape(str(shape)) == shape


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected batch x channels"),
        ("1x64", "expected batch x channels"),
        ("1x2x3x4x5x6", "expected batch x channels"),
        ("0x8x8", "from 1 to"),
        ("1x8x8,o-1", "output channels must be"),
        ("1x8x8,o" + "9" * 5000, "output channels must be"),
        ("1x8x8,q3", "'q3' is no field"),
        ("1x8x8,k3,k3", "given twice"),
        ("1x8x8,k3x3", "2 values for 1 spatial"),
        ("1x8x8,g3", "3 groups must divide"),
        ("1x8x8,k9", "larger than the padded input"),
        ("1x8x8,p1+", "padding must be"),
        ("lstm,t5,c3", r"h \(cells\) is missing"),
        ("lstm,t5,c3,h4,d3", "1 or 2"),
        ("lstm,t5,c3,h4,l2", "as many inputs as outputs"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(drupe.InvalidArgument, match=cause):
        parse_shape(text)


@given(st.sampled_from(["", "1x8x9,", "lstm,t2,c2,h2,"]), st.text("0123x, +=okspdglnx\xb2\0"))
def test_any_text_is_read_or_refused(start, rest):
    try:
        shape = parse_shape(start + rest)
    except drupe.InvalidArgument:
        return
    assert parse_shape(str(shape)) == shape


@pytest.mark.parametrize(
    "data",
    [
        LISTED.encode(),
        LISTED.replace("\n", "\r\n").encode("utf-8-sig"),
        LISTED.replace("\n", "\r").encode("utf-16"),
        LISTED.replace("\n", " \t\n\n  ").encode(),
        LISTED.upper().replace("STRIDED", "strided").rstrip().encode(),
        LISTED.replace("two", "tw\xf6").encode("latin-1"),
    ],
)
def test_files_read_the_same_however_they_were_saved(tmp_path, data):
    (tmp_path / "shapes").write_bytes(data)
    assert read_shapes(tmp_path / "shapes") == [
        ("strided", STRIDED),
        ("lstm,t50,n1,c53,h256,d2", LSTMShape(50, 1, 53, 256, 2)),
    ]


def test_a_file_takes_the_types_that_the_command_line_does(tmp_path):
    words = ["int8:1x8x8x8,o8", "fused:1x8x8x8,o8", "f16:matmul:2x3x4", "lstm,t2,c3,h4,f16"]
    lines = [*words, *(f"mine: {word}" for word in words), "int8: 1x8x8x8,o8"]
    (tmp_path / "shapes").write_text("\n".join(lines))
    *cases, named_int8 = read_shapes(tmp_path / "shapes", selection._listed_case)
    expected = [kinds.parse(word)[0] for word in words]
    assert cases == [*expected, *(replace(case, name="mine") for case in expected)]
    assert (named_int8.name, type(named_int8).__name__) == ("int8", "LayerCase")


def test_bad_files(tmp_path):
    path = tmp_path / "shapes"
    with pytest.raises(drupe.InvalidArgument, match="cannot read"):
        read_shapes(path)
    path.write_text("# nothing\n")
    with pytest.raises(drupe.InvalidArgument, match="lists no shapes"):
        read_shapes(path)
    path.write_bytes(b"1x8x8\r\n\r\n1x8x8,k0\r\n")
    with pytest.raises(drupe.InvalidArgument, match=r"line 3: .*kernel must be"):
        read_shapes(path)
