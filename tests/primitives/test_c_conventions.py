"""What docs/c.md promises of every call in drupe.h."""

import re
from pathlib import Path

import numpy as np
import pytest

import drupe
from drupe import MemoryDesc
from drupe._library import PREFIX, check, ffi, last_error, lib
from support.programs import ROOT

HEADER = re.sub(r"/\*.*?\*/", "", Path(PREFIX, "include/drupe.h").read_text(), flags=re.S)
OPTIONS = re.compile(r"\w+_(?:options|extras)")
CALLS = {
    name: [re.fullmatch(r"\s*(.*?)(\w+)", each, re.S).groups() for each in parameters.split(",")]
    for name, parameters in re.findall(r"drupe_status\s+(\w+)\(([^)]*_options \*[^)]*)\)", HEADER)
}
IMAGE, SIGNAL = MemoryDesc((2, 4, 4, 4)), MemoryDesc((2, 8, 2))
# By the start of a function's name. Any other dst is NULL, and any other tensor is IMAGE.
TENSORS = {
    "lstm": {"src_layer": SIGNAL, "weights": MemoryDesc((1, 1, 2, 4, 2))},
    "gru": {"src_layer": SIGNAL, "weights": MemoryDesc((1, 1, 2, 3, 2))},
    "conv_transpose": {"weights": MemoryDesc((4, 2, 1, 1))},
    "dft": {"src": SIGNAL},
    "stft": {"src": SIGNAL},
    "suppression": {"src": MemoryDesc((2, 8, 4))},
    **{name: {"dst": IMAGE} for name in ("random", "resize", "scatter")},
}
WITH_NO_DEFAULT = {
    "gather": "indices",
    "scatter": "indices",
    "grid_sample": "grid",
    "roi_align": "output_size",
    "suppression": "scores",
    "stft": "length|hop",
}


def create(name, options, **tensors):
    """Returns the plan. `options` makes an argument of each such type."""
    out, arguments = ffi.new("drupe_primitive **"), []
    for ctype, parameter in CALLS[name][1:]:
        if OPTIONS.search(ctype):
            arguments.append(options(ctype.replace("const ", "")))
        elif "drupe_md" in ctype:
            md = next((md for start, md in tensors.items() if parameter.startswith(start)), None)
            arguments.append(ffi.NULL if parameter == "dst" and not md else (md or IMAGE)._handle)
        else:
            arguments.append(0)
    check(getattr(lib, name)(out, *arguments))
    text = ffi.new("char[]", 4096)
    lib.drupe_primitive_explain(out[0], text, len(text))
    lib.drupe_primitive_destroy(out[0])
    return ffi.string(text).decode()


def sized(size):
    def options(ctype):
        made = ffi.new(ctype)
        if hasattr(made, "size"):
            made.size = size or ffi.sizeof(made[0])
        return made

    return options


DEFAULTS = (lambda ctype: ffi.NULL, ffi.new, sized(None))


def test_every_struct_of_options_is_walked():
    taken = {each for call in CALLS.values() for t, _ in call for each in OPTIONS.findall(t)}
    assert taken == set(re.findall(rf"}} ({OPTIONS.pattern});", HEADER))
    assert len(taken) > 20


@pytest.mark.parametrize("name", CALLS)
def test_null_or_zeroed_options_are_the_defaults(name):
    stem = re.fullmatch(r"drupe_(\w+?)_create\w*", name)[1]
    tensors = next((mds for start, mds in TENSORS.items() if stem.startswith(start)), {})
    if stem in WITH_NO_DEFAULT:
        for options in DEFAULTS:
            with pytest.raises(drupe.InvalidArgument, match=WITH_NO_DEFAULT[stem]):
                create(name, options, **tensors)
        return
    null, zeroed, with_size = (create(name, options, **tensors) for options in DEFAULTS)
    assert null == zeroed
    assert zeroed == with_size or stem == "random"
    if any(hasattr(ffi.new(t), "size") for t, _ in CALLS[name] if OPTIONS.search(t)):
        with pytest.raises(drupe.InvalidArgument, match="size is 3"):
            create(name, sized(3), **tensors)


@pytest.mark.parametrize(("src", "weights"), [("bf16", "bf16"), ("u8", "i8"), ("i32", "i32")])
def test_zeroed_narrow_options_give_the_default_dtype(src, weights):
    tensors = {"src": MemoryDesc(IMAGE.dims, src), "weights": MemoryDesc(IMAGE.dims, weights)}
    assert len({create("drupe_conv_forward_create_into", o, **tensors) for o in DEFAULTS}) == 1


def test_members_count_without_a_size():
    def options(ctype):
        return ffi.new(ctype, {"axis": 9})

    with pytest.raises(drupe.InvalidArgument, match="axis 9 is out of range"):
        create("drupe_softmax_create", options)


def described(array):
    dtype = "i32" if array.dtype == np.int32 else "f32"
    return MemoryDesc(array.shape, dtype, "abcd"[: array.ndim])


def result_of(function, *arguments, shape, **inputs):
    arrays = inputs | {"dst": np.empty(shape, np.float32)}
    mds, out = {name: described(a) for name, a in arrays.items()}, ffi.new("drupe_primitive **")
    check(function(out, *(mds[a]._handle if isinstance(a, str) else a for a in arguments)))
    buffers = [
        (getattr(lib, f"DRUPE_ARG_{name.upper()}"), mds[name]._handle, ffi.from_buffer(array))
        for name, array in arrays.items()
    ]
    check(lib.drupe_execute(out[0], len(buffers), buffers))
    lib.drupe_primitive_destroy(out[0])
    return arrays["dst"]


def test_random_numbers_are_from_0_to_1_by_default():
    y = result_of(lib.drupe_random_create, "dst", ffi.NULL, shape=1000)
    assert 0 <= y.min() < 0.1 < 0.9 < y.max() < 1


def test_an_epsilon_is_0_only_beside_a_size():
    x = np.float32([[0, 0], [-1e-3, 1e-3]])
    call = lib.drupe_normalization_create, "src", "dst"
    y = result_of(*call, ffi.NULL, shape=x.shape, src=x)
    np.testing.assert_allclose(y, x / np.sqrt(1e-6 + 1e-5), rtol=1e-5)
    y = result_of(*call, sized(None)("drupe_normalization_options *"), shape=x.shape, src=x)
    np.testing.assert_allclose(y[1], [-1, 1], rtol=1e-5)


def test_regions_are_in_pixels_by_default():
    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    given = {"src1": np.float32([[1, 1, 3, 3]]), "indices": np.int32([0])}
    mds = [*map(described, given.values())]
    members = {"regions": mds[0]._handle, "indices": mds[1]._handle, "output_size": [1, 1]}
    options = ffi.new("drupe_roi_align_options *", members | {"kind": lib.DRUPE_POOLING_AVERAGE})
    call = lib.drupe_roi_align_create, "src", "dst", options
    assert result_of(*call, shape=(1, 1, 1, 1), src=x, **given) == x[0, 0, 2, 2]


def test_no_text_in_the_driver_speaks_python():
    python = re.compile(
        r"Python|\bnp\.|\bdrupe\.[a-z]\w|(?<!drupe_)query_md|\b(None|True|False|fwd|MemoryDesc)\b"
        r"|\b(Eltwise|Sum|Binary|Depthwise)\b|'(direct|winograd|auto|paired|inference|training|int16)'"
    )
    found = [
        (path.name, text)
        for path in ROOT.glob("build/c/**/*.[ch]")
        for text in re.findall(r'"(?:[^"\\\n]|\\.)*"', path.read_text())
        if python.search(text)
    ]
    assert not found


def conv(**options):
    return drupe.ConvForward(IMAGE, MemoryDesc((4, 4, 3, 3), format="any"), **options)


@pytest.mark.parametrize(
    ("refused", "in_c", "in_python"),
    [
        (lambda: drupe.Sum(np.inf), "the sum post-op needs", "Sum needs"),
        (lambda: drupe.Eltwise("clip", 1, 0), "the eltwise kind clip needs", "Eltwise clip needs"),
        (
            lambda: conv(post_ops=[drupe.Sum(), drupe.Depthwise()]),
            "dst is the depthwise post-op's output",
            "a Sum before a Depthwise",
        ),
        (
            lambda: drupe.ConvBackwardData(conv(post_ops=[drupe.Sum()])),
            "forward: a backward",
            "fwd: a backward",
        ),
        (
            lambda: drupe.ConvForward(IMAGE, conv(algorithm="winograd").query_md("weights")),
            "not DRUPE_ALGORITHM_DIRECT",
            "not 'direct'",
        ),
        (
            lambda: conv().execute(weights=np.ones((4, 4, 3, 3), np.float32)),
            "copy weights with drupe_reorder",
            'pass drupe.reorder(weights, primitive.query_md("weights"))',
        ),
        (
            lambda: conv().execute(src=np.ones(IMAGE.dims, np.int64)),
            "to f32 with drupe_cast_create",
            "convert it with .astype(np.float32)",
        ),
    ],
)
def test_each_language_gets_its_own_words(refused, in_c, in_python):
    with pytest.raises(drupe.Error, match=re.escape(in_python)):
        refused()
    assert in_c in ffi.string(lib.drupe_last_error()).decode()
    assert not re.search("drupe_|DRUPE_", last_error())
