"""Writes a small classifier with random weights, which needs no download: small.py OUT.onnx"""

import sys
from pathlib import Path

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 17]>
    small (float[1,3,32,32] x) => (float[1,5] scores) {
        first = Conv<pads = [1, 1, 1, 1]>(x, spatial)
        active = Relu(first)
        second = Conv(active, pointwise)
        pooled = GlobalAveragePool(second)
        flat = Flatten(pooled)
        logits = Gemm(flat, dense)
        scores = Softmax(logits)
    }""")
random = np.random.default_rng(0)
for name, dims in {"spatial": (16, 3, 3, 3), "pointwise": (32, 16, 1, 1), "dense": (32, 5)}.items():
    weights = random.standard_normal(dims, np.float32) / 4
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
Path(sys.argv[1]).parent.mkdir(parents=True, exist_ok=True)
onnx.save(model, sys.argv[1])
