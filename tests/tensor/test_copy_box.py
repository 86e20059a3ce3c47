"""The driver's private copy of a box, which primitives call for each tile, at any origins."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from drupe._library import ffi
from drupe_gen.library import compile_objects, run_compiler
from support.layouts import guarded, random_layout

BUILD = Path(__file__).parents[2] / "build"

EXPORT = """
#include "tensor/copy.h"

extern const backend backend_avx2 __attribute__((weak)), backend_avx512 __attribute__((weak));

void copy(int which, const int64_t *extent, const drupe_md *from, const void *from_data,
          const int64_t *from_origin, const drupe_md *to, void *to_data, const int64_t *to_origin) {
    const backend *kernels[] = {&backend_avx512_twin, &backend_avx2, &backend_avx512};
    copy_box(kernels[which], extent, from, from_data, from_origin, to, to_data, to_origin);
}
"""


@pytest.fixture(scope="module")
def copy_box(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy_box")
    (folder / "export.c").write_text(EXPORT)
    options = ["-shared", "-fPIC", "-pthread", f"-I{BUILD / 'c'}", f"-I{BUILD / 'c/include'}"]
    objects = compile_objects(BUILD.parent, BUILD, ["-Werror"])
    run_compiler(*options, folder / "export.c", *objects, "-lm", "-ldl", "-o", folder / "box.so")
    function = ctypes.CDLL(folder / "box.so", mode=ctypes.RTLD_LOCAL).copy
    function.argtypes = [ctypes.c_int] + [ctypes.c_void_p] * 7
    return function


def test_a_box_is_copied_and_nothing_else(isa, copy_box):
    rng = np.random.default_rng(0)
    for _ in range(400):
        ndims = rng.integers(1, 4)
        extent = rng.choice([0, 1, 2, 3, 4, 5, 8, 9, 16, 19, 32, 37], ndims)
        arguments, storages, boxes = [], [], []
        for reads in (True, False):
            origin = rng.choice([0, 0, 1, 3, 4, 8, 16, 21], ndims)
            dims = origin + extent + rng.integers(0, 2, ndims)
            layout = random_layout(rng, dims.tolist(), broadcast=reads)
            storage = guarded(layout.count, np.uint32, at_end=True)
            storage[:] = rng.integers(2**32, size=storage.size, dtype=np.uint32)
            handle = int(ffi.cast("uintptr_t", layout.md._handle))
            arguments += [handle, storage.ctypes, origin.ctypes]
            storages.append((storage, layout))
            boxes.append(layout.offsets[tuple(map(slice, origin, origin + extent))])
        (src, source), (dst, target) = storages
        expected = dst.copy()
        expected[boxes[1]] = src[boxes[0]]
        copy_box(["portable", "avx2", "avx512"].index(isa), extent.ctypes, *arguments)
        assert np.array_equal(dst, expected), (extent, source.md, target.md)
