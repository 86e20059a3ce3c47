"""oneDNN's side, through the driver that scripts/install-onednn compiles."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from functools import cache, partial
from pathlib import Path
from typing import Any

import cffi

import drupe

from ...errors import Error, Unsupported
from ...shapes import ConvShape
from ..cases import Array, Case, Contender, Tensors

_INTERFACE = 1
_INFERENCE, _OVERWRITING, _ZEROING = range(3)  # the driver's lstm_pass
_DECLARATIONS = """
typedef void *(*allocator)(size_t bytes);
typedef struct work work;
typedef struct {
    int64_t axes, groups, src[5], weights[6], dst[5];
    int64_t stride[3], dilation[3], before[3], after[3];
} conv_shape;
typedef struct { int64_t steps, batch, inputs, cells, directions, layers, projection; } lstm_shape;

int peer_interface(void);
const char *peer_error(void);
const char *peer_version(void);
void peer_set_threads(int count);
work *peer_conv(allocator, const conv_shape *, const char *layout, int automatic);
work *peer_conv_training(allocator, const conv_shape *, const char *layout);
work *peer_conv_pair(allocator, const conv_shape *, const conv_shape *, const char *, int fused);
work *peer_lstm(allocator, const lstm_shape *, int pass);
int peer_conv_create(const conv_shape *, const char *layout);
int peer_copy(work *, const char *name, float *array, const int64_t *strides, int into_peer);
int peer_run(work *);
int peer_same(const work *, const work *);
const char *peer_describe(const work *);
void peer_destroy(work *);
"""
_ffi = cffi.FFI()
_ffi.cdef(_DECLARATIONS)


def driver_path() -> Path:
    checkout = Path(__file__).resolve().parents[4]
    prefix = Path(os.environ.get("DRUPE_ONEDNN") or checkout / ".peers/onednn")
    path = prefix.absolute() / "lib/libdrupe_peer.so"
    if not path.is_file():
        raise Unsupported(
            f"oneDNN is not in {prefix}: run scripts/install-onednn in Drupe's source tree, and "
            "from elsewhere set DRUPE_ONEDNN to the folder that it names"
        )
    return path


@cache
def _driver() -> Any:
    driver: Any = _ffi.dlopen(str(driver_path()))
    if driver.peer_interface() != _INTERFACE:
        raise Unsupported("oneDNN's driver is out of date: run scripts/install-onednn again")
    return driver


def prepare(threads: int) -> str:
    _driver().peer_set_threads(threads)
    return _text(_driver().peer_version())


def forward(case: Case, inputs: Tensors) -> Iterator[Contender]:
    shape, automatic = _conv_shape(case.conv), case.algorithm != "direct"
    works = [_Work("conv", shape, layout, automatic) for layout in _layouts(case)]
    return _contenders(case, inputs, works)


def training(case: Case, inputs: Tensors) -> Iterator[Contender]:
    works = [_Work("conv_training", _conv_shape(case.conv), layout) for layout in _layouts(case)]
    return _contenders(case, inputs, works)


def fused(case: Case, inputs: Tensors) -> Iterator[Contender]:
    """oneDNN truly fuses the two only in a blocked layout, which "any" does not choose."""
    pair = _conv_shape(case.conv), _conv_shape(case.depthwise)
    layouts = *_layouts(case), b"nChw16c" if drupe.isa() == "avx512" else b"nChw8c"
    works = [_Work("conv_pair", *pair, layout, fuse) for layout in layouts for fuse in (0, 1)]
    return _contenders(case, inputs, works)


def create(case: Case, inputs: Tensors) -> Iterator[Contender]:
    """Each call has a batch of its own, so that no cache can answer."""
    shape, layout = _conv_shape(case.conv), case.layout.encode()

    def run() -> None:
        shape.src[0] = shape.dst[0] = shape.src[0] + 1
        _require(_driver().peer_conv_create(shape, layout))

    yield Contender("primitive and its descriptor", run, dict)


def lstm(case: Case, inputs: Tensors) -> Iterator[Contender]:
    shape = _ffi.new("lstm_shape *", astuple(case.lstm))
    return _contenders(case, inputs, [_Work("lstm", shape, _INFERENCE)])


def lstm_training(case: Case, inputs: Tensors) -> Iterator[Contender]:
    shape = _ffi.new("lstm_shape *", astuple(case.lstm))
    return _contenders(
        case, inputs, [_Work("lstm", shape, way) for way in (_OVERWRITING, _ZEROING)]
    )


class _Work:
    """Primitives and their tensors, which are allocated as Drupe's are."""

    def __init__(self, kind: str, *arguments: object) -> None:
        memories = self._memories = list[drupe.Memory]()

        def allocate(size: int) -> Any:
            memories.append(drupe.Memory(drupe.MemoryDesc((size // 4 + 1,), format="a")))
            return _ffi.cast("void *", memories[-1].data.ctypes.data)

        handle = getattr(_driver(), f"peer_{kind}")(
            _ffi.callback("allocator", allocate), *arguments
        )
        self.handle = _ffi.gc(handle, _driver().peer_destroy)
        self.label = _text(_driver().peer_describe(handle)) if handle else ""

    def copy(self, name: str, array: Array, into_peer: bool) -> Array:
        data = _ffi.cast("float *", array.ctypes.data)
        strides = [stride // 4 for stride in array.strides]
        _require(_driver().peer_copy(self.handle, name.encode(), data, strides, into_peer))
        return array

    def results(self, case: Case) -> Tensors:
        _require(_driver().peer_run(self.handle))
        outputs = case.tensors()[1].items()
        return {name: self.copy(name, case.empty(name, dims), False) for name, dims in outputs}


def _contenders(case: Case, inputs: Tensors, works: Iterable[_Work]) -> Iterator[Contender]:
    """Leaves out what oneDNN refused, repeats and, if there is a choice, its reference code."""
    distinct: list[_Work] = []
    for work in works:
        if work.handle and not any(_driver().peer_same(work.handle, w.handle) for w in distinct):
            distinct.append(work)
    for work in [work for work in distinct if "ref:" not in work.label] or distinct:
        for name, array in inputs.items():
            work.copy(name, array, True)
        run = partial(_driver().peer_run, work.handle)
        yield Contender(work.label, run, partial(work.results, case))


def _layouts(case: Case) -> tuple[bytes, bytes]:
    return case.layout.encode(), b"any"


def _conv_shape(shape: ConvShape) -> Any:
    dims = shape.src_dims, shape.weights_dims, shape.dst_dims
    before, after = zip(*shape.padding, strict=True)
    fields = (len(shape.size), shape.groups, *dims, shape.stride, shape.dilation, before, after)
    return _ffi.new("conv_shape *", fields)


def _require(succeeded: int) -> None:
    if not succeeded:
        raise Error(f"oneDNN failed: {_text(_driver().peer_error())}")


def _text(pointer: Any) -> str:
    return bytes(_ffi.string(pointer)).decode()
