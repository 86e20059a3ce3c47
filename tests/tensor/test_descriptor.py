"""Descriptors: tags, queries, equality and limits."""

import copy
import itertools
import pickle

import numpy as np
import pytest

from drupe import InvalidArgument, MemoryDesc
from drupe._library import ffi, lib
from support.layouts import random_layout, random_tag, strided, tagged

ALIASES = """
    x=a nc=ab cn=ba ncw=abc nwc=acb nchw=abcd nhwc=acdb chwn=bcda ncdhw=abcde ndhwc=acdeb
    nCw8c=aBc8b nChw8c=aBcd8b nCdhw16c=aBcde16b NChw16n16c=ABcd16a16b oi=ab io=ba oiw=abc wio=cba
    owi=acb oihw=abcd hwio=cdba ohwi=acdb iohw=bacd dhwio=cdeba goiw=abcd wigo=dcab goihw=abcde
    hwigo=decab goidhw=abcdef dhwigo=defcab OIhw8i8o=ABcd8b8a Ohwi16o=Acdb16a
    OIhw4i16o4i=ABcd4b16a4b gOIhw16i16o=aBCde16c16b Goihw16g=Abcde16a tn=ab nt=ba tnc=abc ntc=bac
    ldnc=abcd ldigo=abcde ldgoi=abdec ldio=abcd ldoi=abdc ldgo=abcd ldgOi32o=abdEc32e
"""


def test_aliases():
    for alias, letters in (pair.split("=") for pair in ALIASES.split()):
        dims = (35, 37, 41, 43, 47, 53)[: len(set(filter(str.isalpha, letters.lower())))]
        md = MemoryDesc(dims, format=alias)
        assert md == MemoryDesc(dims, format=letters), alias
        assert md.format == alias


def test_queries():
    md = MemoryDesc([2, 19, 3, 5], "i32", "nChw8c")
    assert (md.ndims, md.dims, md.dtype) == (4, (2, 19, 3, 5), "i32")
    assert (md.padded_dims, md.inner_blocks) == ((2, 24, 3, 5), ((1, 8),))
    assert (md.strides, md.size) == ((360, 120, 40, 8), 2880)
    assert repr(md) == "MemoryDesc((2, 19, 3, 5), 'i32', 'nChw8c')"
    undecided = MemoryDesc((2, 3))
    assert (undecided.format, undecided.strides, undecided.size) == ("any", (), 0)
    gapped = MemoryDesc.from_strides((2, 3), (10, 2))
    assert (gapped.format, gapped.strides, gapped.size) == ("strided", (10, 2), 60)
    assert MemoryDesc.from_strides((2, 3, 1, 5), (15, 1, 77, 3)).format == "acdb"
    assert MemoryDesc(np.array([2, 3]), np.float32, "ab") == MemoryDesc((2, 3), "f32", "ab")


def test_equality_is_that_of_every_offset():
    rng = np.random.default_rng(0)
    equal_pairs = 0
    for _ in range(60):
        dims = rng.choice([0, 1, 1, 2, 2, 3, 4, 4, 6, 8], rng.integers(1, 4)).tolist()
        layouts = [tagged(dims, random_tag(rng, len(dims), (1, 2, 3, 4))) for _ in range(30)]
        layouts += [strided(dims, rng.integers(0, 7, len(dims)).tolist()) for _ in range(15)]
        for a, b in itertools.combinations(layouts, 2):
            same = a.count == b.count and np.array_equal(a.offsets, b.offsets)
            assert (a.md == b.md) == same, (a.md, b.md)
            assert (hash(a.md) == hash(b.md)) == same, (a.md, b.md)
            equal_pairs += same and a.md.size > 0 and a.md.format != b.md.format
    assert equal_pairs > 1000


def test_what_else_equality_compares():
    plain = MemoryDesc((1, 4), format="ab")
    assert plain != MemoryDesc((1, 4), "i32", "ab")
    assert plain != MemoryDesc((4, 1), format="ab")
    assert plain != MemoryDesc((4,), format="a")
    assert plain != "ab"
    assert plain != MemoryDesc((1, 4)) == MemoryDesc((1, 4)) != MemoryDesc((1, 5))
    assert MemoryDesc((0, 4), format="ab") != MemoryDesc((0, 4))
    for stride in (0, 7, -3, 2**62):
        assert plain == MemoryDesc.from_strides((1, 4), (stride, 1))


def test_format_repr_and_pickle_give_the_same_layout():
    rng = np.random.default_rng(1)
    for _ in range(300):
        layout = random_layout(rng, rng.integers(0, 7, rng.integers(1, 5)).tolist())
        md = layout.md
        assert md.size == 4 * layout.count
        assert eval(repr(md)) == pickle.loads(pickle.dumps(md)) == copy.deepcopy(md) == md
        if layout.dense and not md.inner_blocks:
            assert MemoryDesc.from_strides(md.dims, md.strides).format != "strided"


def test_a_tag_too_long_to_keep_is_worked_out():
    md = MemoryDesc((64, 64, 3), format="AcB2b2a2b2a2b2a2b2a2b2a2b2a")
    assert MemoryDesc(md.dims, format=md.format) == md


def test_immutable():
    md = MemoryDesc((2, 3), format="ab")
    for name in ("dims", "dtype", "format", "size", "strides", "other"):
        with pytest.raises(AttributeError):
            setattr(md, name, 1)


def test_sizes_beyond_32_bits():
    md = MemoryDesc((2**20, 2**20 + 1, 8), format="aBc8b")
    assert md.size == 4 * 2**20 * (2**20 + 8) * 8
    assert MemoryDesc.from_strides((2**40,), (16,)).size == 2**46 - 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((),), "limit is 1 to 12"),
        (((1,) * 13,), "limit is 12"),
        ((itertools.count(),), "limit is 12"),
        (((2, -1),), r"dims\[1\] is -1"),
        (((2**40 + 1,),), r"limit is 0 to 2\^40"),
        (((2**64,),), r"dims\[0\] does not fit 64 bits"),
        (((2**32, 2**32),), r"2\^46 bytes"),
        (((0, 2**40, 2**40),), r"2\^46 bytes"),
        (((1, 1), "f32", "AB1099511627776a1099511627776b"), r"2\^46 bytes"),
        ((5,), "dims must be a sequence of integers"),
        (((2.0, 3),), "dims must be a sequence of integers"),
        (((True, 3),), "dims must be a sequence of integers"),
        (({2, 3},), "dims must be a sequence of integers"),
        (((2,), "f64"), "dtype must be 'f32' or 'i32'"),
        (((2,), ["f32"]), "dtype must be 'f32' or 'i32'"),
        (((2,), "f32", None), "format must be a tag"),
        (((2,), "f32", "a\0b"), "format must be a tag"),
        (((2,), "f32", ""), "unknown"),
        (((2, 2), "f32", "aa"), "unknown"),
        (((2, 2), "f32", "nchw"), "has 4 axes, but dims has 2"),
        (((2, 2), "f32", "NC"), "wrong case"),
        (((2, 2), "f32", "ab8b"), "wrong case"),
        (((2, 2), "f32", "aB0b"), "size of 1 to"),
        (((2, 2), "f32", "aB" + "9" * 30 + "b"), "size of 1 to"),
        (((2, 2), "f32", "aB8"), "letter of an axis"),
        (((2, 2), "f32", "aB8c"), "letter of an axis"),
        (((2, 2), "f32", "aB" + "1b" * 13), "too many blocks"),
    ],
)
def test_bad_descriptors(arguments, message):
    with pytest.raises(InvalidArgument, match=message):
        MemoryDesc(*arguments)


@pytest.mark.parametrize(
    ("dims", "strides", "message"),
    [
        ((2, 3), (1,), "strides has 1 entries"),
        ((2, 3), (3, -1), r"strides\[1\] is -1"),
        ((2, 3), (2**62, 1), r"limit is 0 to 2\^44"),
        ((2**40,), (2**40,), r"2\^46 bytes"),
        ((2, 2), (2**43, 2**43), r"2\^46 bytes"),
        ((2,), None, "strides must be a sequence"),
    ],
)
def test_bad_strides(dims, strides, message):
    with pytest.raises(InvalidArgument, match=message):
        MemoryDesc.from_strides(dims, strides)


def test_random_tags_are_refused_or_understood():
    rng = np.random.default_rng(2)
    pieces = ["a", "b", "A", "B", "aB", "Ba", "ab", "2b", "3a", "1b", "0", "8", "c", " ", "-"]
    understood = 0
    for _ in range(5000):
        tag = "".join(rng.choice(pieces, rng.integers(5)))
        try:
            md = MemoryDesc((5, 7), format=tag)
        except InvalidArgument:
            continue
        understood += 1
        assert md.size == 4 * tagged((5, 7), tag).count
    assert understood > 50


def test_bad_calls_from_c():
    out, null, md = ffi.new("drupe_md **"), ffi.NULL, MemoryDesc((2,), format="x")
    for function, *arguments in [
        (lib.drupe_md_create, null, 1, [2], lib.DRUPE_F32, b"a"),
        (lib.drupe_md_create, out, 1, null, lib.DRUPE_F32, b"a"),
        (lib.drupe_md_create, out, 1, [2], lib.DRUPE_F32, null),
        (lib.drupe_md_create, out, 1, [2], 7, b"a"),
        (lib.drupe_md_create, out, 13, [2], lib.DRUPE_F32, b"a"),
        (lib.drupe_md_create, out, -1, [2], lib.DRUPE_F32, b"a"),
        (lib.drupe_md_create_strided, out, 1, [2], lib.DRUPE_F32, null),
        (lib.drupe_md_clone, out, null),
        (lib.drupe_md_pack, out, null, 0, null, null, null),
        (lib.drupe_md_pack, out, md._handle, 1, null, null, null),
        (lib.drupe_md_pack, out, md._handle, -1, [0], [2], null),
    ]:
        out[0] = md._handle
        assert function(*arguments) == lib.DRUPE_INVALID_ARGUMENT
        assert out[0] == null or arguments[0] == null
    for query in ("ndims", "dtype", "dims", "padded_dims", "strides", "size", "hash"):
        assert not getattr(lib, f"drupe_md_{query}")(null)
    assert lib.drupe_md_inner_blocks(null, null, null) == lib.drupe_md_format(null, null, 0) == 0
    assert not lib.drupe_md_equal(null, null)


def test_format_is_cut_to_the_buffer():
    md, buffer = MemoryDesc((1, 8, 2, 2), format="nChw8c"), ffi.new("char[]", b"........")
    assert lib.drupe_md_format(md._handle, buffer, 4) == 6
    assert bytes(ffi.buffer(buffer)) == b"nCh\0....\0"
