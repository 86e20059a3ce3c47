"""The operators of detectors, each as an ONNX model of one node, from and to row-major arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import drupe
from drupe.bench import sides
from drupe.bench.cases import Array, Case, Contender, Suite, Tensors

# An input is given, as a filling (see `_filled`) and a shape; or stored, as {integers} or a float.
_NODES = {
    "top 300 of 8400": "TopK(float[1,8400], {300})",
    "top 300 of 24000": "TopK(float[1,24000], {300})",
    "top 1000 of 180000": "TopK(float[1,180000], {1000})",
    "top 5 of 1000": "TopK(float[32,1000], {5})",
    "top 1 of 80": "TopK(float[8400,80], {1})",
    "top 1 across planes": "TopK<axis=1>(float[1,80,8400], {1})",
    "suppress 80 classes": "NonMaxSuppression(boxes[1,8400,4], float[1,80,8400], {100}, .45, .995)",
    "suppress proposals": "NonMaxSuppression(boxes[1,4000,4], float[1,1,4000], {1000}, .7)",
    "nonzero, sparse": "NonZero(rare[1,80,8400])",
    "nonzero, dense": "NonZero(mask[512,512])",
    "compress": "Compress<axis=0>(float[8400,84], mask[8400])",
    "scatter rows": "ScatterND(float[1000,256], index[500,1], float[500,256])",
    # No row comes twice, as ONNX Runtime's threads would race to add to it and fail the check.
    "add rows": 'ScatterND<reduction="add">(float[1000,1280], index[1000,1], float[1000,1280])',
    "scatter elements": 'ScatterElements<reduction="max">(float[1000,64], index[4000,64], '
    "float[4000,64])",
    "sample attention": "GridSample(float[8,32,80,80], grid[8,300,4,2])",
    "sample features": "GridSample(float[1,64,96,96], grid[1,96,96,2])",
    "sample an image": "GridSample(float[1,3,256,256], grid[1,256,256,2])",
    "sample, nearest": 'GridSample<mode="nearest">(float[1,3,256,256], grid[1,256,256,2])',
    "sample, cubic": 'GridSample<mode="cubic">(float[1,3,256,256], grid[1,256,256,2])',
    "sample a volume": 'GridSample<padding_mode="border">(float[1,32,16,32,32], '
    "grid[1,16,32,32,3])",
    "align 300 regions": "RoiAlign<output_height=7, output_width=7, sampling_ratio=2, "
    "spatial_scale=0.125>(float[1,256,80,80], boxes[300,4], zeros[300])",
    "align, adaptive": "RoiAlign<output_height=14, output_width=14, spatial_scale=0.25>"
    "(float[1,64,160,160], boxes[50,4], zeros[50])",
    "align, max": 'RoiAlign<mode="max", output_height=7, output_width=7, spatial_scale=0.125>'
    "(float[1,256,80,80], boxes[50,4], zeros[50])",
    "cubic, an image": 'Resize<mode="cubic">(float[1,3,240,320], , , {1,3,480,640})',
    "cubic, a depth map": 'Resize<mode="cubic">(float[1,1,256,256], , , {1,1,720,1280})',
    "cubic, positions": 'Resize<mode="cubic">(float[1,384,37,37], , , {1,384,16,16})',
    "antialiased": 'Resize<mode="cubic", antialias=1>(float[1,3,720,1280], , , {1,3,224,224})',
}


def _filled(word: str, random: np.random.Generator) -> Array:
    kind, _, sizes = word.rstrip("]").partition("[")
    shape = [*map(int, sizes.split(","))]
    uniform = random.random(shape, np.float32)
    match kind:
        case "boxes":  # two corners, in an image of 640 by 640
            first = 500 * uniform[..., :2]
            return np.concatenate([first, first + 20 + 120 * uniform[..., 2:]], -1)
        case "mask" | "rare":
            return uniform < (0.5 if kind == "mask" else 0.001)
        case "index":  # of 1000 rows, none twice until all have come
            return np.resize(random.permutation(1000), shape)
        case "zeros":
            return np.zeros(shape, np.int64)
    return 2 * uniform - 1 if kind == "grid" else uniform


@dataclass(frozen=True)
class NodeCase(Case):
    witness = "onnxruntime"

    def _operands(self) -> list[str]:
        return _NODES[self.name].rstrip(")").partition("(")[2].split(", ")

    def inputs(self) -> Tensors:
        random, words = np.random.default_rng(0), enumerate(self._operands())
        return {f"x{n}": _filled(word, random) for n, word in words if "[" in word}

    def _serialised(self, inputs: Tensors) -> bytes:
        import onnx

        call, words = _NODES[self.name].partition("(")[0], self._operands()
        names = ", ".join(f"x{n}" if word else '""' for n, word in enumerate(words))
        results = ["y", "indices"] if call.startswith("TopK") else ["y"]
        node = onnx.parser.parse_node(f"{', '.join(results)} = {call}({names})")
        graph = onnx.GraphProto(node=[node], name="one")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
        for name, word in zip(node.input, words, strict=True):
            if (x := inputs.get(name)) is not None:
                dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
                graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, x.shape))
            elif word:
                stored = np.array(word.strip("{}").split(","), "i8" if "{" in word else "f4")
                graph.initializer.append(onnx.numpy_helper.from_array(stored, name))
        opsets = [onnx.helper.make_opsetid("", 20)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())

    def own(self, inputs: Tensors) -> Iterator[Contender]:
        run = partial(drupe.load(self._serialised(inputs)).run, inputs)
        yield Contender("drupe.load", run, run)

    def onnxruntime(self, inputs: Tensors) -> Iterator[Contender]:
        run = partial(sides.load("onnxruntime").session(self._serialised(inputs)).run, None, inputs)
        yield Contender("ONNX Runtime", run, partial(_named, run))


def _named(run: Callable[[], Any]) -> Tensors:
    return dict(zip(("y", "indices"), run(), strict=False))


SUITES = [
    Suite(
        "detector-operators",
        "searches, scatters, sampling and cubic resizing, each as a model of one node",
        lambda: [NodeCase(name, text.split("(")[0].split("<")[0]) for name, text in _NODES.items()],
        {"onnxruntime": (None, 1.0)},
        seconds=0.2,
    )
]
